use std::time::Duration;

use tokio::time::Instant;

/// Keeps count of recent spending, which time pays off.
#[derive(Clone, Copy, Default)]
pub struct Allowance {
    last_spent: Option<Instant>,
    repaid: Option<Instant>,
}

impl Allowance {
    pub fn debt(self) -> Duration {
        self.repaid.map_or(Duration::ZERO, |repaid| repaid.saturating_duration_since(Instant::now()))
    }

    pub fn idle(self) -> Duration {
        self.last_spent.map_or(Duration::MAX, |last| last.elapsed())
    }

    pub fn spend(&mut self, cost: Duration) {
        let now = Instant::now();
        self.repaid = Some(now + self.debt() + cost);
        self.last_spent = Some(now);
    }
}
