use std::{net::IpAddr, sync::Arc};

use crate::{model::InstanceId, nodes::rules::matching::Clues};

/// One question about the account. The driver chooses the requests, and equal or similar reads share them.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Read {
    /// The instances with exactly a Node's name or one of its public IPv4 addresses, which the API can filter on.
    Search(Arc<Clues>),
    /// Those that could be a Node, out of the whole account: for a loose label or an IPv6 address.
    Scan(Arc<Clues>),
    /// The instance that has an IPv4 address.
    Owner(IpAddr),
    /// The instances that were deleted under a label, at or after a time in seconds since the epoch.
    Deletion(Arc<str>, i64),
    /// The instance, or Linode's own 404 to a direct GET.
    Instance(InstanceId),
    /// Its interfaces, on the cheapest [`super::Basis`].
    Wiring(InstanceId),
    /// Its interfaces, on [`super::Basis::Complete`].
    CompleteWiring(InstanceId),
    Routes(InstanceId),
    /// Its VPC addresses, only to check them against its wiring.
    VpcAddresses(InstanceId),
    Vlans,
    Vpcs,
    /// Whether the token's user is restricted.
    Profile,
}

impl Read {
    /// Those that tell which instances are in no VLAN and no VPC.
    pub const LISTINGS: [Self; 3] = [Self::Vlans, Self::Vpcs, Self::Profile];

    pub fn instance(&self) -> Option<InstanceId> {
        match *self {
            Self::Instance(id)
            | Self::Wiring(id)
            | Self::CompleteWiring(id)
            | Self::Routes(id)
            | Self::VpcAddresses(id) => Some(id),
            _ => None,
        }
    }
}
