//! The keys that a controller has yet to work on.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use futures::FutureExt;
use tokio::time::Instant;

use crate::{backoff, timers::Timers};

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Waiting,
    Running,
    /// It was added again while it ran.
    RunningAndWaiting,
    /// After a failure, until its timer.
    Resting,
}

/// First come, first served, and a key that is added again keeps its place. A key is never handed out twice at once:
/// each one from [`Self::next`] must come back through [`Self::done`] or [`Self::failed`].
pub struct Queue<K> {
    order: VecDeque<K>,
    states: BTreeMap<K, State>,
    failures: BTreeMap<K, u32>,
    timers: Timers<K>,
    first_rest: Duration,
    longest_rest: Duration,
}

impl<K: Ord + Clone> Queue<K> {
    /// A key that fails rests for `first_rest`, doubled each time up to `longest_rest`.
    pub fn new(first_rest: Duration, longest_rest: Duration) -> Self {
        Self {
            order: VecDeque::new(),
            states: BTreeMap::new(),
            failures: BTreeMap::new(),
            timers: Timers::default(),
            first_rest,
            longest_rest,
        }
    }

    /// A key that rests after a failure goes on resting.
    pub fn add(&mut self, key: K) {
        match self.states.get_mut(&key) {
            Some(state @ State::Running) => *state = State::RunningAndWaiting,
            Some(_) => {}
            None => {
                self.states.insert(key.clone(), State::Waiting);
                self.order.push_back(key);
            }
        }
    }

    /// Ends a rest too, for a change that may have mended the failure. A run that is under way still rests if it fails.
    pub fn add_now(&mut self, key: K) {
        if self.states.get(&key) == Some(&State::Resting) {
            self.states.remove(&key);
            self.timers.cancel(&key);
        }
        self.add(key);
    }

    /// Safe to cancel.
    pub async fn next(&mut self) -> K {
        loop {
            // Keys whose time has come join the line even when it never empties.
            while let Some(key) = self.timers.next().now_or_never() {
                self.add_now(key);
            }
            if let Some(key) = self.order.pop_front() {
                self.states.insert(key.clone(), State::Running);
                return key;
            }
            let key = self.timers.next().await;
            self.add_now(key);
        }
    }

    pub fn done(&mut self, key: K) {
        self.failures.remove(&key);
        if self.states.remove(&key) == Some(State::RunningAndWaiting) {
            self.add(key);
        }
    }

    /// Returns how often in a row the key has failed.
    pub fn failed(&mut self, key: K) -> u32 {
        let failures = self.failures.entry(key.clone()).or_default();
        let rest = backoff::delay(self.first_rest, self.longest_rest, *failures);
        *failures = failures.saturating_add(1);
        self.states.insert(key.clone(), State::Resting);
        self.timers.set(key, Instant::now() + rest);
        *failures
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[tokio::test(start_paused = true)]
    async fn a_key_that_keeps_changing_goes_behind_the_others() {
        let mut queue = Queue::new(SECOND, SECOND);
        for key in ["busy", "quiet", "busy"] {
            queue.add(key);
        }
        assert_eq!(queue.next().await, "busy");
        queue.add("busy");
        assert_eq!(queue.next().await, "quiet");
        assert_eq!(queue.next().now_or_never(), None);
        queue.done("busy");
        assert_eq!(queue.next().await, "busy");
    }

    #[tokio::test(start_paused = true)]
    async fn failures_back_off_until_a_change_ends_the_rest() {
        let mut queue = Queue::new(SECOND, 4 * SECOND);
        let started = Instant::now();
        let mut times = Vec::new();
        for _ in 0..5 {
            queue.add("key");
            let key = queue.next().await;
            times.push(started.elapsed().as_secs());
            queue.failed(key);
        }
        assert_eq!(times, [0, 1, 3, 7, 11]);
        queue.add_now("key");
        assert_eq!(queue.next().now_or_never(), Some("key"));
    }
}
