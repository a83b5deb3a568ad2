//! The work queue of every controller: which key is reconciled when, and the reconciles that are running.

#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::Hash,
    time::Duration,
};

use futures::{FutureExt, StreamExt, future::LocalBoxFuture, stream::FuturesUnordered};
use tokio::{task::yield_now, time::Instant};

use super::{backoff, drain, timers::Timers};
use crate::fingerprint;

/// Then an item gives up its slot, so that a few that hang, in an admission webhook for example, block no others.
const SLOW_AFTER: Duration = Duration::from_secs(2);
/// Bounds the memory, and the load on a server, when every item hangs.
const MOST_ITEMS_PER_SLOT: usize = 16;

/// The wait after a failure: `first`, doubled each time up to `longest`, less up to a quarter of jitter.
#[derive(Clone, Copy)]
pub struct Backoff {
    pub first: Duration,
    pub longest: Duration,
}

/// Keys are handed out in this order, and equals in the order in which they came.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    /// Somebody waits for it. It has slots of its own, so it does not wait for the others to end either.
    Pressing,
    /// For a controller with an order of its own. Lower goes first.
    Ranked(u8, i64),
    Normal,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Step<K, T> {
    /// It is this key's turn. Answer with [`Queue::start`], [`Queue::done`] or [`Queue::failed`].
    Due(K),
    /// What was started has ended. Answer with [`Queue::done`] or [`Queue::failed`].
    Ended(K, T),
}

#[derive(Clone, Copy)]
enum State {
    Waiting(Priority, u64),
    Running { again: Option<Again> },
    BackingOff(Priority),
}

/// A key was added while it ran.
#[derive(Clone, Copy)]
struct Again {
    priority: Priority,
    skips_backoff: bool,
}

/// A key is never handed out twice at once, and none is after the stop of the term.
pub struct Queue<'a, K, T> {
    limit: usize,
    backoff: Backoff,
    states: BTreeMap<K, State>,
    waiting: BTreeMap<(Priority, u64), K>,
    tickets: u64,
    failures: BTreeMap<K, u32>,
    timers: Timers<K>,
    running: FuturesUnordered<LocalBoxFuture<'a, (K, T)>>,
    /// The running keys that count against the limit, and when each stops counting.
    slots: BTreeSet<K>,
    slow: Timers<K>,
    must_yield: bool,
}

/// Adding work.
impl<'a, K: Ord + Hash + Clone + 'a, T> Queue<'a, K, T> {
    pub fn new(limit: usize, backoff: Backoff) -> Self {
        Self {
            limit,
            backoff,
            states: BTreeMap::new(),
            waiting: BTreeMap::new(),
            tickets: 0,
            failures: BTreeMap::new(),
            timers: Timers::default(),
            running: FuturesUnordered::new(),
            slots: BTreeSet::new(),
            slow: Timers::default(),
            must_yield: false,
        }
    }

    /// A key that is waiting keeps its place, and one that is backing off goes on doing so.
    pub fn add(&mut self, key: K) {
        self.add_with(key, Priority::Normal);
    }

    /// Like [`Self::add`]. Of several priorities the highest counts.
    pub fn add_with(&mut self, key: K, priority: Priority) {
        self.insert(key, priority, false);
    }

    /// For a change that may have mended a failure. It ends the backoff, or skips that of a run which is under way.
    pub fn add_now(&mut self, key: K) {
        self.add_now_with(key, Priority::Normal);
    }

    pub fn add_now_with(&mut self, key: K, priority: Priority) {
        self.insert(key, priority, true);
    }

    /// Of several such times the earliest counts. It neither ends nor lengthens a backoff.
    pub fn add_after(&mut self, key: K, delay: Duration) {
        let at = Instant::now() + delay;
        let is_backing_off = matches!(self.states.get(&key), Some(State::BackingOff(_)));
        if !is_backing_off && self.timers.due(&key).is_none_or(|due| at < due) {
            self.timers.set(key, at);
        }
    }

    fn insert(&mut self, key: K, priority: Priority, skips_backoff: bool) {
        match self.states.get_mut(&key) {
            Some(State::Running { again }) => {
                let again = again.get_or_insert(Again { priority, skips_backoff });
                again.priority = again.priority.min(priority);
                again.skips_backoff |= skips_backoff;
            }
            Some(State::BackingOff(earlier)) if !skips_backoff => *earlier = priority.min(*earlier),
            Some(&mut State::BackingOff(earlier)) => {
                self.timers.cancel(&key);
                self.line_up(key, priority.min(earlier));
            }
            Some(&mut State::Waiting(earlier, ticket)) if priority < earlier => {
                self.waiting.remove(&(earlier, ticket));
                self.line_up(key, priority);
            }
            Some(State::Waiting(..)) => {}
            None => self.line_up(key, priority),
        }
    }

    fn line_up(&mut self, key: K, priority: Priority) {
        self.tickets += 1;
        self.states.insert(key.clone(), State::Waiting(priority, self.tickets));
        self.waiting.insert((priority, self.tickets), key);
    }

    fn timer_expired(&mut self, key: K) {
        let ends_backoff = matches!(self.states.get(&key), Some(State::BackingOff(_)));
        self.insert(key, Priority::Normal, ends_backoff);
    }
}

/// Running it.
impl<'a, K: Ord + Hash + Clone + 'a, T> Queue<'a, K, T> {
    /// What was started makes progress only while this is awaited. Safe to cancel.
    pub async fn next(&mut self) -> Step<K, T> {
        self.next_if(true).await
    }

    /// Hands out no key unless `may_start`, for a controller that lacks something which every key needs.
    pub async fn next_if(&mut self, may_start: bool) -> Step<K, T> {
        loop {
            let can_start = may_start && self.has_slot() && !drain::is_stopping();
            // All controllers share one thread, so a long line must not keep it.
            let must_yield = can_start && std::mem::take(&mut self.must_yield);
            let turn = async {
                if must_yield {
                    yield_now().await;
                }
            };
            tokio::select! {
                biased;
                Some((key, result)) = self.running.next() => {
                    self.slots.remove(&key);
                    self.slow.cancel(&key);
                    return Step::Ended(key, result);
                }
                key = self.slow.next() => drop(self.slots.remove(&key)),
                key = self.timers.next() => self.timer_expired(key),
                () = turn, if can_start => {
                    if let Some((_, key)) = self.waiting.pop_first() {
                        self.states.insert(key.clone(), State::Running { again: None });
                        self.must_yield = true;
                        return Step::Due(key);
                    }
                }
            }
        }
    }

    fn has_slot(&self) -> bool {
        let Some(((priority, _), _)) = self.waiting.first_key_value() else { return false };
        let limit = if *priority == Priority::Pressing { self.limit.saturating_mul(2) } else { self.limit };
        self.slots.len() < limit && self.running.len() < limit.saturating_mul(MOST_ITEMS_PER_SLOT)
    }

    pub fn start(&mut self, key: K, work: impl Future<Output = T> + 'a) {
        self.slots.insert(key.clone());
        self.slow.set(key.clone(), Instant::now() + SLOW_AFTER);
        self.running.push(work.map(|result| (key, result)).boxed_local());
    }

    pub fn done(&mut self, key: K) {
        self.failures.remove(&key);
        if let Some(State::Running { again: Some(again) }) = self.states.remove(&key) {
            self.line_up(key, again.priority);
        }
    }

    /// The key comes again after its backoff. Returns how often in a row it has failed.
    pub fn failed(&mut self, key: K) -> u32 {
        self.failed_with(key, |backoff| backoff)
    }

    /// `adjust` caps or lengthens this one backoff.
    pub fn failed_with(&mut self, key: K, adjust: impl FnOnce(Duration) -> Duration) -> u32 {
        let earlier = self.failures(&key);
        self.failures.insert(key.clone(), earlier.saturating_add(1));
        let again = if let Some(State::Running { again }) = self.states.get(&key) { *again } else { None };
        let priority = again.map_or(Priority::Normal, |again| again.priority);
        if again.is_some_and(|again| again.skips_backoff) {
            self.line_up(key, priority);
        } else {
            // Jitter from a hash spreads the keys, and lets a simulation be replayed.
            let jitter = u32::from(fingerprint(&(&key, earlier)).to_le_bytes()[0]);
            let delay = backoff::delay(self.backoff.first, self.backoff.longest, earlier);
            self.timers.set(key.clone(), Instant::now() + adjust(delay.saturating_sub(delay * jitter / 1024)));
            self.states.insert(key, State::BackingOff(priority));
        }
        earlier.saturating_add(1)
    }

    /// How often in a row the key has failed.
    pub fn failures(&self, key: &K) -> u32 {
        self.failures.get(key).copied().unwrap_or_default()
    }

    /// The keys whose last run failed.
    pub fn failing(&self) -> impl ExactSizeIterator<Item = &K> {
        self.failures.keys()
    }

    /// Runs the key now, and its next backoff is the first again. For when the cause of its failures has gone.
    pub fn reset(&mut self, key: K) {
        self.failures.remove(&key);
        self.add_now(key);
    }
}
