//! Ends a term as leader without abandoning a write.
//!
//! After the stop, the controllers go on running, but no queue hands out work and nothing new is sent to Linode. The
//! term ends when no [`Hold`] is left. The code that sends a write takes the hold, so no controller can forget to.

use std::{sync::Arc, time::Duration};

use tokio::{sync::watch, time::timeout};
use tokio_util::sync::CancellationToken;

/// With [`KUBERNETES_DEADLINE`], it leaves 5 s of kubelet's default grace period for releasing the Lease.
const LINODE_DEADLINE: Duration = Duration::from_secs(20);
/// Short, because a write that is guarded by a resource version does no harm when it lands late.
const KUBERNETES_DEADLINE: Duration = Duration::from_secs(5);

tokio::task_local! {
    static TERM: Arc<Term>;
}

struct Term {
    stop: CancellationToken,
    writes: watch::Sender<Counts>,
}

#[derive(Default)]
struct Counts {
    in_flight: usize,
    /// Those sent to Linode that have no reply. Until the stop, one that fails stops counting.
    unanswered: usize,
    to_linode: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Drained {
    Fully,
    /// It may still land, and Linode has no precondition that would keep it from undoing the next leader's work.
    LinodeWriteUnanswered,
}

/// Runs `controllers` until `stop`, and then until their writes have ended.
pub async fn run(stop: &CancellationToken, controllers: impl Future) -> Drained {
    let term = Arc::new(Term { stop: stop.clone(), writes: watch::Sender::default() });
    let drained = async {
        stop.cancelled().await;
        let mut writes = term.writes.subscribe();
        let _ = timeout(LINODE_DEADLINE, writes.wait_for(|writes| writes.to_linode == 0)).await;
        let _ = timeout(KUBERNETES_DEADLINE, writes.wait_for(|writes| writes.in_flight == 0)).await;
    };
    tokio::select! {
        // The controllers go first, so that the Event of a write that has just ended is counted.
        biased;
        _ = TERM.scope(term.clone(), controllers) => {}
        () = drained => {}
    }
    if term.writes.borrow().unanswered == 0 { Drained::Fully } else { Drained::LinodeWriteUnanswered }
}

pub fn is_stopping() -> bool {
    TERM.try_with(|term| term.stop.is_cancelled()).unwrap_or(false)
}

/// Keeps the term from ending until it is dropped. Outside a term, as in a command, it does nothing.
#[must_use]
pub struct Hold(Option<Arc<Term>>);

/// For a write to Kubernetes.
pub fn hold() -> Hold {
    let hold = Hold(TERM.try_with(Arc::clone).ok());
    hold.update(|writes| writes.in_flight += 1);
    hold
}

impl Hold {
    fn update(&self, change: impl FnOnce(&mut Counts)) {
        if let Some(term) = &self.0 {
            term.writes.send_modify(change);
        }
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.update(|writes| writes.in_flight -= 1);
    }
}

/// Sends one write, for which `Err` means that no reply came. After the stop it sends nothing, and never returns.
pub async fn write_to_linode<T, E>(send: impl Future<Output = Result<T, E>>) -> Result<T, E> {
    struct Sending(Hold);
    impl Drop for Sending {
        fn drop(&mut self) {
            self.0.update(|writes| writes.to_linode -= 1);
        }
    }

    if is_stopping() {
        return std::future::pending().await;
    }
    let sending = Sending(hold());
    sending.0.update(|writes| {
        writes.to_linode += 1;
        writes.unanswered += 1;
    });
    let reply = send.await;
    if reply.is_ok() || !is_stopping() {
        sending.0.update(|writes| writes.unanswered -= 1);
    }
    reply
}

#[cfg(test)]
mod tests {
    use std::{cell::Cell, future::pending};

    use futures::future::join3;
    use tokio::time::{Instant, sleep};

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    /// Stops after a second. Returns how the term ended, and after how many seconds.
    async fn term(work: impl Future) -> (Drained, u64) {
        let (stop, started) = (CancellationToken::new(), Instant::now());
        let stopper = async {
            sleep(SECOND).await;
            stop.cancel();
        };
        (run(&stop, join3(work, stopper, pending::<()>())).await, started.elapsed().as_secs())
    }

    async fn linode_write(seconds: u32, reply: Result<(), ()>) {
        let send = async {
            sleep(seconds * SECOND).await;
            reply
        };
        let _ = write_to_linode(send).await;
    }

    #[tokio::test(start_paused = true)]
    async fn a_write_in_flight_and_its_event_end_but_the_next_write_is_never_sent() {
        let is_sent = Cell::new(false);
        let work = async {
            linode_write(12, Ok(())).await;
            let event = hold();
            sleep(2 * SECOND).await;
            drop(event);
            write_to_linode(async { Ok::<_, ()>(is_sent.replace(true)) }).await
        };
        assert_eq!(term(work).await, (Drained::Fully, 14));
        assert!(!is_sent.get());
    }

    #[tokio::test(start_paused = true)]
    async fn a_write_without_a_reply_is_reported_unless_it_failed_before_the_stop() {
        assert_eq!(term(linode_write(0, Err(()))).await, (Drained::Fully, 1));
        assert_eq!(term(linode_write(15, Err(()))).await, (Drained::LinodeWriteUnanswered, 15));
        assert_eq!(term(linode_write(600, Ok(()))).await, (Drained::LinodeWriteUnanswered, 26));
    }
}
