//! Backs off when another writer keeps undoing what we write to an object.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use tokio::time::Instant;

use super::backoff;

/// Writing the same thing this often is a fight, not an accident.
const WRITES_IN_A_FIGHT: u32 = 3;
const FIRST_BACKOFF: Duration = Duration::from_secs(5);
const LONGEST_BACKOFF: Duration = Duration::from_mins(5);
const FORGOTTEN_AFTER: Duration = Duration::from_mins(10);

struct History {
    written: u64,
    times: u32,
    last: Instant,
}

pub struct Fight {
    /// `None` once it is time for another try.
    pub until: Option<Instant>,
}

/// By the object's name or UID. What was written is given as a [`fingerprint`](crate::fingerprint).
#[derive(Default)]
pub struct Reverts(BTreeMap<Arc<str>, History>);

impl Reverts {
    pub fn wrote(&mut self, object: &Arc<str>, written: u64) {
        let times = self.repeats(object, written).map_or(1, |history| history.times.saturating_add(1));
        self.0.insert(object.clone(), History { written, times, last: Instant::now() });
    }

    /// Whether writing this once more would go on with a fight.
    pub fn fight(&self, object: &str, written: u64) -> Option<Fight> {
        let history = self.repeats(object, written).filter(|history| history.times >= WRITES_IN_A_FIGHT)?;
        let until = history.last + backoff::delay(FIRST_BACKOFF, LONGEST_BACKOFF, history.times - WRITES_IN_A_FIGHT);
        Some(Fight { until: (Instant::now() < until).then_some(until) })
    }

    fn repeats(&self, object: &str, written: u64) -> Option<&History> {
        self.0.get(object).filter(|history| history.written == written && history.last.elapsed() < FORGOTTEN_AFTER)
    }

    pub fn forget(&mut self, object: &str) {
        self.0.remove(object);
    }
}
