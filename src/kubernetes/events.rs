//! Events: a [`Notice`] goes into the [`Recorder`]'s outbox, directly or through [`Problems`].

mod notice;
mod problems;
#[cfg(test)]
mod tests;

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex, MutexGuard, Weak},
    time::Duration,
};

use backon::{ExponentialBuilder, Retryable};
use futures::{StreamExt, stream::FuturesUnordered};
use kube::Client;
use tokio::{sync::Notify, time::Instant};

use super::Error;
use crate::runtime::drain::{self, Hold};
use notice::EventsApi;
pub use notice::{Notice, Subject};
pub use problems::Problems;

const CONCURRENT_EVENTS: usize = 4;
/// Two for each Node of the largest cluster that Kubernetes supports.
const OUTBOX_LIMIT: usize = 10_000;
const RETRIES: usize = 6;
/// By default, the API server keeps an Event for an hour.
const RENEW_AFTER: Duration = Duration::from_mins(50);
/// For an Event that could not be created, or that existed already and so may be about to expire.
const TRY_AGAIN_AFTER: Duration = Duration::from_mins(5);
const SWEEP_INTERVAL: Duration = Duration::from_mins(1);

/// Clones share one outbox.
#[derive(Clone)]
pub struct Recorder(Arc<Shared>);

struct Shared {
    client: Client,
    reporter: String,
    filled: Notify,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    outbox: VecDeque<Letter>,
    renewals: Vec<Renewal>,
    /// The one that our role allowed last.
    api: EventsApi,
    /// Set from the first failure to the next success, so that an outage takes one log line.
    failing: bool,
}

struct Letter {
    notice: Arc<Notice>,
    /// How many Events this notice has had before.
    edition: u32,
    _hold: Hold,
}

impl Letter {
    fn new(notice: Arc<Notice>, edition: u32) -> Self {
        Self { notice, edition, _hold: drain::hold() }
    }
}

/// Lapses when [`Problems`] lets go of the notice.
struct Renewal {
    notice: Weak<Notice>,
    edition: u32,
    due: Instant,
}

impl Recorder {
    /// `reporter` names this process in its Events.
    pub fn new(client: Client, reporter: String) -> Self {
        Self(Arc::new(Shared { client, reporter, filled: Notify::new(), state: Mutex::default() }))
    }

    /// Never waits. With a full outbox, the notice is lost.
    pub fn record(&self, notice: Notice) {
        self.post(Letter::new(Arc::new(notice), 0));
    }

    /// Sends what is recorded, and never returns. Dropping it stops all requests.
    pub async fn run(&self) {
        let mut sending = FuturesUnordered::new();
        let mut sweeps = tokio::time::interval(SWEEP_INTERVAL);
        loop {
            while sending.len() < CONCURRENT_EVENTS {
                let Some(letter) = self.state().outbox.pop_front() else { break };
                sending.push(self.deliver(letter));
            }
            tokio::select! {
                biased;
                Some(()) = sending.next() => {}
                () = self.0.filled.notified() => {}
                _ = sweeps.tick() => self.post_renewals(),
            }
        }
    }

    fn post(&self, letter: Letter) {
        let mut state = self.state();
        if state.outbox.len() < OUTBOX_LIMIT {
            state.outbox.push_back(letter);
            self.0.filled.notify_one();
        } else {
            state.report_failure(&letter.notice, &format!("{OUTBOX_LIMIT} others are waiting"));
            state.renew(&letter.notice, letter.edition, TRY_AGAIN_AFTER);
        }
    }

    fn post_renewals(&self) {
        let now = Instant::now();
        let renewals = std::mem::take(&mut self.state().renewals);
        for renewal in renewals {
            let Some(notice) = renewal.notice.upgrade() else { continue };
            if renewal.due <= now {
                self.post(Letter::new(notice, renewal.edition));
            } else {
                self.state().renewals.push(renewal);
            }
        }
    }

    async fn deliver(&self, letter: Letter) {
        let retries = ExponentialBuilder::new().with_max_times(RETRIES);
        let may_pass = |error: &Error| error.code().is_none_or(|code| code >= 429);
        let result = (|| self.create(&letter)).retry(retries).when(may_pass).await;

        let Letter { notice, edition, .. } = letter;
        let mut state = self.state();
        match result {
            Ok(()) => {
                state.failing = false;
                state.renew(&notice, edition + 1, RENEW_AFTER);
            }
            Err(error) => {
                if error.code() != Some(409) {
                    state.report_failure(&notice, &error.to_string());
                }
                state.renew(&notice, edition, TRY_AGAIN_AFTER);
            }
        }
    }

    async fn create(&self, letter: &Letter) -> Result<(), Error> {
        let Shared { client, reporter, .. } = &*self.0;
        let create = |api| letter.notice.create(client, api, reporter, letter.edition);
        let is_forbidden = |result: &Result<(), Error>| result.as_ref().is_err_and(|error| error.code() == Some(403));

        let usual = self.state().api;
        let first = create(usual).await;
        if !is_forbidden(&first) {
            return first;
        }
        let second = create(usual.other()).await;
        if is_forbidden(&second) {
            return first;
        }
        self.state().api = usual.other();
        second
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.state.lock().expect("nothing panics with the outbox locked")
    }
}

impl State {
    fn renew(&mut self, notice: &Arc<Notice>, edition: u32, after: Duration) {
        let still_stands = Arc::strong_count(notice) > 1;
        if still_stands {
            self.renewals.push(Renewal { notice: Arc::downgrade(notice), edition, due: Instant::now() + after });
        }
    }

    fn report_failure(&mut self, notice: &Notice, error: &str) {
        if !self.failing {
            tracing::warn!(object = %notice.subject, error, "cannot record an Event");
        }
        self.failing = true;
    }
}
