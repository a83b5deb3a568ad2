//! The one source of dates for simulated servers.

use k8s_openapi::jiff::Timestamp;
use tokio::time::Instant;

/// Dates that advance with tokio's clock, paused or not.
#[derive(Debug, Clone, Copy)]
pub struct Calendar {
    first_date: Timestamp,
    started: Instant,
}

impl Calendar {
    /// Agrees with the dates of real processes.
    pub fn today() -> Self {
        Self::starting_at(Timestamp::now())
    }

    pub fn starting_at(first_date: Timestamp) -> Self {
        Self { first_date, started: Instant::now() }
    }

    pub fn now(&self) -> Timestamp {
        self.first_date + self.started.elapsed()
    }
}
