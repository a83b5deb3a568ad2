//! Waiting before the next try, for work that is retried by a loop and not inside one future.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};

/// `first`, doubled for each earlier try, up to `longest`.
pub fn delay(first: Duration, longest: Duration, earlier_tries: u32) -> Duration {
    let delays = ExponentialBuilder::new().with_min_delay(first).with_max_delay(longest).with_max_times(16);
    delays.build().nth(earlier_tries as usize).unwrap_or(longest)
}
