//! For how long a watch has been failing.

use std::{
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use tokio::time::Instant;

/// Clones share one record.
#[derive(Clone, Default)]
pub struct Outage(Arc<Mutex<Option<Instant>>>);

impl Outage {
    /// Zero while the watch works.
    pub fn duration(&self) -> Duration {
        self.since().map_or(Duration::ZERO, |since| since.elapsed())
    }

    /// Silence is noticed late: it began `ago`. An outage that is under way goes on.
    pub(super) fn begin(&self, ago: Duration) {
        let now = Instant::now();
        self.since().get_or_insert(now.checked_sub(ago).unwrap_or(now));
    }

    pub(super) fn end(&self) {
        *self.since() = None;
    }

    fn since(&self) -> MutexGuard<'_, Option<Instant>> {
        self.0.lock().expect("nothing panics with an outage locked")
    }
}
