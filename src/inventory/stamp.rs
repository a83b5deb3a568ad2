//! The one order in which reads, events and changes to Nodes happen.

use std::{cell::Cell, time::Duration};

use tokio::time::Instant;

/// A moment, and the token that was in use then. Everything under a later token is later.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stamp {
    token: u32,
    nanos: u64,
}

impl Stamp {
    /// Every fact is newer than this.
    pub const ANY: Self = Self { token: 0, nanos: 0 };

    /// Only what the same token, or a later one, has shown is newer than this.
    pub fn start_of_token(self) -> Self {
        Self { nanos: 0, ..self }
    }

    pub fn plus(self, duration: Duration) -> Self {
        Self { nanos: self.nanos.saturating_add(nanos(duration)), ..self }
    }

    /// Under the same token, so it is never older than [`Self::start_of_token`].
    pub fn minus(self, duration: Duration) -> Self {
        Self { nanos: self.nanos.saturating_sub(nanos(duration)), ..self }
    }

    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.nanos.saturating_sub(earlier.nanos))
    }
}

/// Never gives one stamp twice, even while time stands still.
pub(super) struct Clock {
    started: Instant,
    last: Cell<u64>,
}

impl Clock {
    pub fn start() -> Self {
        Self { started: Instant::now(), last: Cell::new(0) }
    }

    pub fn now(&self, token: u32) -> Stamp {
        self.last.set(nanos(self.started.elapsed()).max(self.last.get() + 1));
        Stamp { token, nanos: self.last.get() }
    }

    pub fn instant_of(&self, stamp: Stamp) -> Instant {
        self.started + Duration::from_nanos(stamp.nanos)
    }
}

fn nanos(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}
