//! Decides which request may go now.

use std::{cell::RefCell, rc::Rc, time::Duration};

use strum::EnumCount;
use tokio::{sync::Notify, time::Instant};

use super::{
    Lane, RequestOutcome,
    ledger::{Ledger, Report, WINDOW},
};

pub const EVENT_POLL_INTERVAL: Duration = Duration::from_secs(5);
/// After this many failures in a row, lanes below [`Lane::Urgent`] send one request a second.
const OUTAGE_FAILURES: u32 = 10;

/// Linode limits these two kinds of request apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Bucket {
    Paged,
    Single,
}

impl Bucket {
    /// Requests a minute.
    pub fn documented_limit(self) -> u32 {
        match self {
            Self::Paged => 200,
            Self::Single => 1600,
        }
    }
}

struct State {
    ledgers: [Ledger; 2],
    /// How many wait in [`Budget::acquire`], by bucket and lane.
    waiting: [[u32; Lane::COUNT]; 2],
    /// By lane. Each counts the lanes above it too, but none below.
    failures_in_a_row: [u32; Lane::COUNT],
    last_sent: [Instant; Lane::COUNT],
}

pub(super) struct Budget {
    state: RefCell<State>,
    freed: Notify,
}

/// Counts one request as in flight until it is dropped.
pub(super) struct Permit {
    budget: Rc<Budget>,
    pub bucket: Bucket,
    /// Whose share it counts against.
    pub lane: Lane,
    waited_in: Lane,
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.budget.state.borrow_mut().ledgers[self.bucket as usize].in_flight[self.waited_in as usize] -= 1;
        self.budget.freed.notify_waiters();
    }
}

struct Waiter<'a>(&'a Budget, Bucket, Lane);

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        self.0.state.borrow_mut().waiting[self.1 as usize][self.2 as usize] -= 1;
    }
}

impl Budget {
    /// Starts from the documented limits.
    pub fn new() -> Rc<Self> {
        let ledgers = [Bucket::Paged, Bucket::Single].map(|bucket| Ledger::new(bucket.documented_limit()));
        let state = State {
            ledgers,
            waiting: Default::default(),
            failures_in_a_row: Default::default(),
            last_sent: [Instant::now(); Lane::COUNT],
        };
        Rc::new(Self { state: RefCell::new(state), freed: Notify::new() })
    }

    /// For starting a call. Those of its lane that are half done, and waiting in [`Self::acquire`], go first.
    pub fn try_acquire(self: &Rc<Self>, bucket: Bucket, lane: Lane) -> Option<Permit> {
        let yields = lane > Lane::Urgent && self.state.borrow().waiting[bucket as usize][lane as usize] > 0;
        if yields { None } else { self.take(bucket, lane, lane) }
    }

    /// Waits in one lane, for a request that counts against the share of `charged`.
    pub async fn acquire(self: &Rc<Self>, bucket: Bucket, lane: Lane, charged: Lane) -> Permit {
        self.state.borrow_mut().waiting[bucket as usize][lane as usize] += 1;
        let _waiter = Waiter(self, bucket, lane);
        loop {
            if let Some(permit) = self.take(bucket, lane, charged) {
                return permit;
            }
            // Time frees budget too.
            let _ = tokio::time::timeout(Duration::from_millis(200), self.freed.notified()).await;
        }
    }

    fn take(self: &Rc<Self>, bucket: Bucket, lane: Lane, charged: Lane) -> Option<Permit> {
        let mut state = self.state.borrow_mut();
        let now = Instant::now();
        let outage = state.failures_in_a_row[lane as usize] >= OUTAGE_FAILURES
            && now - state.last_sent[lane as usize] < Duration::from_secs(1);
        let connections: u32 = state.ledgers.iter().map(|ledger| ledger.in_flight_down_to(lane)).sum();
        let ledger = &mut state.ledgers[bucket as usize];
        if (outage && lane > Lane::Urgent) || connections >= lane.connections() || !ledger.has_room(lane, now) {
            return None;
        }
        ledger.in_flight[lane as usize] += 1;
        ledger.charge(charged, 1);
        state.last_sent[lane as usize..].fill(now);
        Some(Permit { budget: self.clone(), bucket, lane: charged, waited_in: lane })
    }

    pub fn is_spent(&self, lane: Lane) -> bool {
        self.state.borrow().ledgers.iter().any(|ledger| !ledger.has_budget(lane, Instant::now()))
    }

    /// Returns what is left in the bucket.
    pub fn record(&self, permit: &Permit, report: Option<Report>, outcome: RequestOutcome, failed: bool) -> u32 {
        let mut state = self.state.borrow_mut();
        let now = Instant::now();
        if failed {
            for failures in &mut state.failures_in_a_row[permit.waited_in as usize..] {
                *failures = failures.saturating_add(1);
            }
        } else {
            state.failures_in_a_row.fill(0);
        }
        let ledger = &mut state.ledgers[permit.bucket as usize];
        if outcome != RequestOutcome::Throttled {
            ledger.count(now);
        }
        if let Some(report) = report {
            ledger.believe(report, now);
        }
        // Only failures use up this share, so that recovering from an outage is not held to it.
        if permit.lane == Lane::Retry && outcome == RequestOutcome::Ok {
            ledger.charge(Lane::Retry, -1);
        }
        ledger.remaining(now)
    }

    /// After a 429. One that the headers do not explain may be for a limit over both buckets, so it pauses both.
    pub fn throttled(&self, bucket: Bucket, report: Option<Report>, retry_after: Option<Duration>) {
        let now = Instant::now();
        let ledgers = &mut self.state.borrow_mut().ledgers;
        // `X-RateLimit-Reset` depends on our clock, so it can only lengthen the guess.
        let reset = report.and_then(|report| report.ends_in).unwrap_or_default();
        let pause = retry_after.unwrap_or_else(|| ledgers[bucket as usize].guess_pause(now).max(reset));
        let until = now + pause.clamp(Duration::from_secs(1), 2 * WINDOW);
        if report.is_some_and(|report| report.remaining == 0) {
            ledgers[bucket as usize].pause(until);
        } else {
            ledgers[bucket as usize].learn_limit(now);
            for ledger in ledgers {
                ledger.pause(until);
            }
        }
    }
}

#[cfg(test)]
mod tests;
