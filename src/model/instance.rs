//! What the Linode API says about a machine, the same for both interface generations.

use std::{collections::BTreeSet, fmt, net::IpAddr, sync::Arc};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize, Serialize)]
pub struct InstanceId(pub u64);

impl fmt::Display for InstanceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Power {
    Running,
    /// `offline` or `shutting_down`.
    Off,
    /// Any other status: booting, migrating, resizing and so on.
    Changing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Generation {
    ConfigProfiles,
    LinodeInterfaces,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Instance {
    pub id: InstanceId,
    pub label: Arc<str>,
    pub region: Box<str>,
    pub plan: Box<str>,
    pub host_uuid: Box<str>,
    pub tags: Box<[Box<str>]>,
    pub power: Power,
    pub generation: Generation,
    /// Public, NAT and Linode private addresses. Listed even when no interface carries them.
    pub ipv4: Box<[IpAddr]>,
    pub slaac: Option<IpAddr>,
}

impl Instance {
    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.ipv4.iter().copied().chain(self.slaac)
    }
}

impl fmt::Display for Instance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Linode {} ({})", self.id, self.label.escape_debug())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Subnet {
    pub vpc: u64,
    pub id: u64,
}

/// What an interface is attached to. An interface with several addresses is several [`Interface`]s.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Link {
    /// Config profiles do not say which addresses a public interface carries.
    Public {
        address: Option<IpAddr>,
    },
    /// A failover address that belongs to another instance.
    Shared {
        address: IpAddr,
    },
    Vlan {
        label: Arc<str>,
        address: Option<IpNet>,
    },
    Vpc {
        subnet: Subnet,
        address: IpAddr,
        nat: Option<IpAddr>,
        public: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Interface {
    pub link: Link,
    /// False for a row of a config profile that is not booted.
    pub active: bool,
    pub primary: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Interfaces {
    pub rows: Box<[Interface]>,
    pub has_public: bool,
}

impl Interfaces {
    /// An instance that is in no VLAN and no VPC can only have a public interface.
    pub fn public_only() -> Self {
        Self { rows: Box::default(), has_public: true }
    }

    /// Each VLAN row, with its label and address.
    pub fn vlans(&self) -> impl Iterator<Item = (&Interface, &Arc<str>, Option<IpNet>)> {
        self.rows.iter().filter_map(|row| match &row.link {
            Link::Vlan { label, address } => Some((row, label, *address)),
            _ => None,
        })
    }

    /// The label and address of each active VLAN row, or of every one when none is active.
    pub fn booted_vlans(&self) -> impl Iterator<Item = (&Arc<str>, Option<IpNet>)> {
        let any_active = self.vlans().any(|(row, ..)| row.active);
        self.vlans().filter(move |(row, ..)| row.active == any_active).map(|(_, label, address)| (label, address))
    }

    pub fn vlans_without_ipam(&self) -> BTreeSet<&Arc<str>> {
        self.booted_vlans().filter(|(_, address)| address.is_none()).map(|(label, _)| label).collect()
    }

    /// The VLAN and VPC addresses, of active rows or not.
    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.rows.iter().filter_map(|row| match row.link {
            Link::Vlan { address, .. } => address.map(|address| address.addr()),
            Link::Vpc { address, .. } => Some(address),
            Link::Public { .. } | Link::Shared { .. } => None,
        })
    }

    pub fn subnets(&self) -> impl Iterator<Item = Subnet> {
        self.rows.iter().filter_map(|row| match row.link {
            Link::Vpc { subnet, .. } => Some(subnet),
            _ => None,
        })
    }

    pub fn is_unbooted(&self) -> bool {
        !self.rows.is_empty() && self.rows.iter().all(|row| !row.active)
    }

    pub fn has_vlan(&self) -> bool {
        self.vlans().next().is_some()
    }

    pub fn has_vpc(&self) -> bool {
        self.subnets().next().is_some()
    }
}

/// The prefixes around an instance. They cost a request, and matter only for an address that no interface lists.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Routes {
    pub ipv6_ranges: Vec<IpNet>,
    /// The prefixes of its active VPC interfaces.
    pub vpc_prefixes: Vec<IpNet>,
}

/// The names in a VPC, which flags refer to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Vpc {
    pub id: u64,
    pub label: Arc<str>,
    pub subnets: Vec<(u64, Box<str>)>,
}
