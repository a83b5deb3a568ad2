//! Who uses which addresses of a VPC.

use std::{collections::BTreeMap, fmt, net::Ipv4Addr};

use ipnet::{Ipv4Net, Ipv6Net};

use crate::model::{InstanceId, Subnet, Vpc, networks::Networks};

/// Where an interface is written, which differs between the generations.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct InterfaceId {
    /// `None` for a Linode interface.
    pub config: Option<u64>,
    pub id: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct VpcAddress {
    pub address: Ipv4Addr,
    pub nat: Option<Ipv4Addr>,
}

impl fmt::Display for VpcAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.nat {
            Some(nat) => write!(f, "{} (1:1 NAT {nat})", self.address),
            None => write!(f, "{} (no NAT)", self.address),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct VpcInterface {
    pub id: InterfaceId,
    pub subnet: Subnet,
    /// False in a config profile that is not booted.
    pub active: bool,
    /// Sorted.
    pub addresses: Vec<VpcAddress>,
    /// The IPv4 blocks that are routed to it.
    pub ranges: Vec<Ipv4Net>,
    /// Its IPv6 ranges, those with a SLAAC address first.
    pub ipv6: Vec<Ipv6Net>,
}

impl VpcInterface {
    pub fn has_ipv6_of(&self, other: &Self) -> bool {
        other.ipv6.iter().all(|range| self.ipv6.iter().any(|own| own.trunc() == range.trunc()))
    }

    pub fn networks(&self) -> impl Iterator<Item = Ipv4Net> {
        self.addresses.iter().map(|own| own.address.into()).chain(self.ranges.iter().copied())
    }
}

/// What keeps a network from being routed to anyone else.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holder {
    Instance(InstanceId),
    NodeBalancer(u64),
    /// The first or last two addresses of this subnet.
    SubnetEdge(Ipv4Net),
    /// Such as a managed database.
    OtherService,
}

impl fmt::Display for Holder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Instance(id) => write!(f, "Linode {id}"),
            Self::NodeBalancer(id) => write!(f, "NodeBalancer {id}"),
            Self::SubnetEdge(subnet) => write!(f, "subnet {subnet} itself"),
            Self::OtherService => f.write_str("another service in the VPC"),
        }
    }
}

/// The names and subnets of the account's VPCs, and the use of those that were surveyed.
#[derive(Clone, Debug, Default)]
pub struct Survey {
    pub vpcs: Vec<Vpc>,
    subnets: BTreeMap<Subnet, Ipv4Net>,
    interfaces: BTreeMap<InstanceId, Vec<VpcInterface>>,
    used: BTreeMap<u64, Networks<Holder>>,
}

impl Survey {
    pub fn add_subnet(&mut self, subnet: Subnet, cidr: Ipv4Net) {
        self.subnets.insert(subnet, cidr);
        for end in [cidr.network(), cidr.broadcast()] {
            self.add_use(subnet.vpc, Ipv4Net::new_assert(end, 31), Holder::SubnetEdge(cidr));
        }
    }

    pub fn add_use(&mut self, vpc: u64, network: Ipv4Net, holder: Holder) {
        self.used.entry(vpc).or_default().insert(network, holder);
    }

    /// Replaces what is known of one instance.
    pub fn record(&mut self, id: InstanceId, interfaces: Vec<VpcInterface>) {
        let holder = Holder::Instance(id);
        for old in self.interfaces.remove(&id).unwrap_or_default() {
            for network in old.networks() {
                self.used.entry(old.subnet.vpc).or_default().remove(network, &holder);
            }
        }
        for new in &interfaces {
            for network in new.networks() {
                self.add_use(new.subnet.vpc, network, holder);
            }
        }
        if !interfaces.is_empty() {
            self.interfaces.insert(id, interfaces);
        }
    }

    pub fn interfaces(&self, id: InstanceId) -> &[VpcInterface] {
        self.interfaces.get(&id).map_or(&[], Vec::as_slice)
    }

    pub fn instance_count(&self) -> usize {
        self.interfaces.len()
    }

    pub fn subnet(&self, subnet: Subnet) -> Option<Ipv4Net> {
        self.subnets.get(&subnet).copied()
    }

    /// Everything in a VPC that overlaps `network`.
    pub fn uses(&self, vpc: u64, network: Ipv4Net) -> impl Iterator<Item = (Ipv4Net, Holder)> {
        let overlapping = self.used.get(&vpc).into_iter().flat_map(move |used| used.overlapping(network));
        overlapping.map(|(found, holder)| (found, *holder))
    }
}
