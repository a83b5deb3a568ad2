use std::{collections::BTreeMap, future::poll_fn, task::Poll};

use tokio::time::Instant;
use tokio_util::time::{DelayQueue, delay_queue::Key};

/// At most one alarm for each key.
pub struct Timers<K> {
    alarms: DelayQueue<K>,
    keys: BTreeMap<K, Key>,
}

impl<K> Default for Timers<K> {
    fn default() -> Self {
        Self { alarms: DelayQueue::new(), keys: BTreeMap::new() }
    }
}

impl<K: Ord + Clone> Timers<K> {
    /// Replaces any alarm that the key has.
    pub fn set(&mut self, key: K, at: Instant) {
        self.cancel(&key);
        self.keys.insert(key.clone(), self.alarms.insert_at(key, at));
    }

    pub fn due(&self, key: &K) -> Option<Instant> {
        self.keys.get(key).map(|alarm| self.alarms.deadline(alarm))
    }

    pub fn cancel(&mut self, key: &K) {
        if let Some(alarm) = self.keys.remove(key) {
            self.alarms.remove(&alarm);
        }
    }

    /// Waits for the next alarm, for ever if there is none. Safe to cancel.
    pub async fn next(&mut self) -> K {
        let key = poll_fn(|context| match self.alarms.poll_expired(context) {
            Poll::Ready(Some(alarm)) => Poll::Ready(alarm.into_inner()),
            _ => Poll::Pending,
        });
        let key = key.await;
        self.keys.remove(&key);
        key
    }
}
