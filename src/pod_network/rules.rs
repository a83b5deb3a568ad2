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
pub use trouble::{Damage, NO_ROUTE_YET, NoBlock, NoRoute};

use crate::{
    model::{Interface, Interfaces, Link, Node, Vpc},
    nodes::rules::Policy,
};

/// The operator's settings. At least one of routes and allocation is on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PodNetwork {
    pub cluster_cidr: Ipv4Net,
    pub routes: bool,
    pub allocation: Option<BlockSizes>,
}

impl PodNetwork {
    /// Whether a Node on these interfaces is due a route, now or once it has its pod CIDR.
    pub fn will_route(self, node: &Node, interfaces: &Interfaces, policy: &Policy, vpcs: &[Vpc]) -> bool {
        let is_in_subnet = |row: &Interface| match row.link {
            Link::Vpc { subnet, .. } => row.active && policy.subnet_rank(subnet, vpcs).is_some(),
            _ => false,
        };
        let is_ours = node.ipv4_pod_cidr().is_some_and(|cidr| self.cluster_cidr.contains(&cidr));
        self.routes && (is_ours || node.pod_cidrs.is_empty()) && interfaces.rows.iter().any(is_in_subnet)
    }
}

/// The prefix lengths of a Node's pod CIDRs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BlockSizes {
    /// No shorter than that of the cluster CIDR.
    pub ipv4: u8,
    /// From 64 to 128. `None` gives no IPv6 block.
    pub ipv6: Option<u8>,
}
