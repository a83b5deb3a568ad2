//! A Node's IPv6 pod CIDR. It is cut from a prefix that Linode already routes to the instance.

use std::net::{IpAddr, Ipv6Addr};

use ipnet::Ipv6Net;

use crate::{
    model::{Interfaces, Link, Subnet, Vpc},
    nodes::rules::Policy,
};

pub const DEFAULT_SIZE: u8 = 112;
pub const INTERFACE_PREFIX: u8 = 64;
/// `PREFIX:0:c::`, as the Go CCM gives it.
const DEFAULT_OFFSET: u128 = 0xc << 32;

/// The /64 around each SLAAC address of an active VPC interface.
pub fn slaac_prefixes(interfaces: &Interfaces) -> impl Iterator<Item = (Subnet, Ipv6Net)> {
    interfaces.rows.iter().filter(|row| row.active).filter_map(|row| match row.link {
        Link::Vpc { subnet, address: IpAddr::V6(slaac), .. } => {
            Some((subnet, Ipv6Net::new_assert(slaac, INTERFACE_PREFIX)))
        }
        _ => None,
    })
}

/// `prefixes` are those of the instance's active VPC interfaces. If flags name the cluster's VPC, no other counts.
pub fn block(
    prefixes: impl IntoIterator<Item = (Subnet, Ipv6Net)>,
    size: u8,
    policy: &Policy,
    vpcs: &[Vpc],
) -> Option<Ipv6Net> {
    let rank = |subnet| if policy.vpcs.is_empty() { Some(0) } else { policy.subnet_rank(subnet, vpcs) };
    let roomy = prefixes.into_iter().filter(|(_, prefix)| prefix.prefix_len() <= INTERFACE_PREFIX);
    let (_, prefix) = roomy.filter_map(|(subnet, prefix)| Some((rank(subnet)?, prefix))).min()?;
    let offset = if size == DEFAULT_SIZE { DEFAULT_OFFSET } else { 0 };
    Ipv6Net::new(Ipv6Addr::from_bits(prefix.network().to_bits() | offset), size).ok()
}
