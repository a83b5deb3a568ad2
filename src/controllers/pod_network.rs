//! Pod CIDRs and their VPC routes: two controllers that share one survey of the VPC.
//!
//! [`allocation`] gives blocks through the [`Allocator`], which the Node controller also asks as it initializes a Node.
//! [`routes`] decides which instance to look at, [`ranges`] reads and writes it, and [`conditions`] tells the Node.

pub mod allocation;
mod allocator;
mod conditions;
mod ledger;
mod ranges;
mod read_ahead;
pub mod routes;
mod surveyor;

use std::time::Duration;

pub use allocator::{Allocator, ipv6_block};
pub use surveyor::Surveyor;

use crate::backoff;

const FIRST_REST: Duration = Duration::from_millis(500);
const LONGEST_REST: Duration = Duration::from_secs(60);

/// The wait before another try. `stuck` is how many wait for a person to act: together they try once a second at most.
fn rest(earlier_tries: u32, stuck: usize) -> Duration {
    let others = Duration::from_secs(stuck.saturating_sub(1) as u64);
    backoff::delay(FIRST_REST, LONGEST_REST, earlier_tries).max(others)
}
