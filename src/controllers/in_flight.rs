//! The writes that a controller has under way.

use std::{collections::BTreeSet, time::Duration};

use futures::{FutureExt, StreamExt, future::LocalBoxFuture, stream::FuturesUnordered};
use tokio::time::Instant;

use crate::timers::Timers;

const SLOW_AFTER: Duration = Duration::from_secs(2);

/// Limits how many writes run at once. A slow one goes on but gives up its place, so that a few objects whose writes
/// hang, in an admission webhook for example, cannot hold up all the others.
pub struct InFlight<K, T> {
    writes: FuturesUnordered<LocalBoxFuture<'static, (K, T)>>,
    places: BTreeSet<K>,
    slow: Timers<K>,
    limit: usize,
}

impl<K: Ord + Clone + 'static, T> InFlight<K, T> {
    pub fn new(limit: usize) -> Self {
        Self { writes: FuturesUnordered::new(), places: BTreeSet::new(), slow: Timers::default(), limit }
    }

    pub fn has_room(&self) -> bool {
        self.places.len() < self.limit
    }

    pub fn start(&mut self, key: K, write: impl Future<Output = T> + 'static) {
        self.places.insert(key.clone());
        self.slow.set(key.clone(), Instant::now() + SLOW_AFTER);
        self.writes.push(write.map(|result| (key, result)).boxed_local());
    }

    /// The next write to end, or `None` when one has only given up its place. Safe to cancel.
    pub async fn next(&mut self) -> Option<(K, T)> {
        tokio::select! {
            biased;
            Some((key, result)) = self.writes.next() => {
                self.places.remove(&key);
                self.slow.cancel(&key);
                Some((key, result))
            }
            key = self.slow.next() => {
                self.places.remove(&key);
                None
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_slow_write_makes_room_and_still_ends() {
        let mut writes = InFlight::new(1);
        writes.start("slow", tokio::time::sleep(10 * SLOW_AFTER));
        assert!(!writes.has_room());
        assert_eq!(writes.next().await, None);
        assert!(writes.has_room());
        writes.start("quick", async {});
        assert_eq!(writes.next().await, Some(("quick", ())));
        assert_eq!(writes.next().await, Some(("slow", ())));
    }
}
