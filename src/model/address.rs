//! IP addresses and the ranges that the rules tell apart.

use std::{
    fmt,
    net::{IpAddr, Ipv4Addr},
};

use ipnet::{IpNet, Ipv4Net};
use serde::Serialize;

pub const LINODE_PRIVATE: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(192, 168, 128, 0), 17);
pub const CARRIER_NAT: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(100, 64, 0, 0), 10);

/// Variants are in the order of a Node's address list.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub enum AddressType {
    #[serde(rename = "InternalIP")]
    Internal,
    #[serde(rename = "ExternalIP")]
    External,
}

impl fmt::Display for AddressType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// One IP entry of `Node.status.addresses`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Address {
    #[serde(rename = "type")]
    pub kind: AddressType,
    #[serde(rename = "address")]
    pub ip: IpAddr,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    V4,
    V6,
}

impl Family {
    pub fn of(ip: IpAddr) -> Self {
        if ip.is_ipv4() { Self::V4 } else { Self::V6 }
    }
}

pub fn first_of(addresses: &[Address], kind: AddressType) -> Option<IpAddr> {
    addresses.iter().find(|address| address.kind == kind).map(|address| address.ip)
}

/// Orders the addresses of several machines: the leading family, then by number.
pub fn sort_across_machines(ips: &mut Vec<IpAddr>, leading: Family) {
    ips.sort_unstable_by_key(|&ip| (Family::of(ip) != leading, ip));
    ips.dedup();
}

/// Reads `10.0.0.1/24`, or a bare address as a network of one. The host bits are kept.
pub fn parse_host(text: &str) -> Option<IpNet> {
    let text = text.trim();
    text.parse().ok().or_else(|| text.parse::<IpAddr>().ok().map(IpNet::from))
}

/// The block that Linode assigns its legacy private addresses from.
pub fn is_linode_private(ip: IpAddr) -> bool {
    matches!(ip, IpAddr::V4(ip) if LINODE_PRIVATE.contains(&ip))
}

pub fn is_private(ip: IpAddr) -> bool {
    match ip {
        IpAddr::V4(ip) => ip.is_private() || CARRIER_NAT.contains(&ip),
        IpAddr::V6(ip) => ip.is_unique_local(),
    }
}

pub fn is_link_local(ip: IpAddr) -> bool {
    match ip {
        IpAddr::V4(ip) => ip.is_link_local(),
        IpAddr::V6(ip) => ip.is_unicast_link_local(),
    }
}

/// True for an address at which no other machine could ever reach this one.
pub fn is_unusable(ip: IpAddr) -> bool {
    is_link_local(ip) || ip == Ipv4Addr::BROADCAST || ip.is_loopback() || ip.is_multicast() || ip.is_unspecified()
}

pub fn is_public(ip: IpAddr) -> bool {
    !is_private(ip) && !is_unusable(ip)
}
