//! Pod CIDRs and their VPC routes: two controllers that share one survey of the VPC.
//!
//! [`allocation`] gives blocks through the [`Allocator`], which the Node controller also asks as it initializes a Node.
//! [`routes`] decides which instance to look at, [`ranges`] reads and writes it, and [`conditions`] tells the Node.

pub mod allocation;
mod allocator;
mod assignments;
mod conditions;
mod ranges;
mod read_ahead;
pub mod routes;
mod vpc_cache;

use std::time::Duration;

pub use allocator::{Allocator, ipv6_block};
pub use conditions::awaits_route;
pub use vpc_cache::VpcCache;

use crate::runtime::Backoff;

const BACKOFF: Backoff = Backoff { first: Duration::from_millis(500), longest: Duration::from_secs(60) };

/// Lengthens a backoff, so that `stuck` keys which wait for a person to act try once a second at most, all together.
fn shared_among(stuck: usize) -> impl FnOnce(Duration) -> Duration {
    move |backoff| backoff.max(Duration::from_secs(stuck.saturating_sub(1) as u64))
}
