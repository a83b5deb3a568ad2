//! Pod CIDRs and their VPC routes.

pub mod ipv6;
mod pool;
pub mod routes;
mod seniority;
#[cfg(test)]
mod tests;
mod trouble;

use ipnet::Ipv4Net;
pub use pool::Pool;
pub use seniority::Seniority;
pub use trouble::{Damage, NoBlock, NoRoute};

/// The operator's settings. At least one of routes and allocation is on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PodNetwork {
    pub cluster_cidr: Ipv4Net,
    pub routes: bool,
    pub allocation: Option<BlockSizes>,
}

/// The prefix lengths of a Node's pod CIDRs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BlockSizes {
    /// No shorter than that of the cluster CIDR.
    pub ipv4: u8,
    /// From 64 to 128. `None` gives no IPv6 block.
    pub ipv6: Option<u8>,
}
