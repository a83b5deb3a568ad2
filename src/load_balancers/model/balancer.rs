//! A NodeBalancer as Linode lists it, and as we ask for one.

use std::{collections::BTreeMap, fmt, net::IpAddr};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::{Backend, Config, Path, PortKey, PortSpec};
use crate::model::InstanceId;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize, Serialize)]
pub struct BalancerId(pub u64);

impl fmt::Display for BalancerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
pub enum Kind {
    Common,
    Premium,
    #[strum(serialize = "premium_40gb")]
    Premium40Gb,
    /// One that Linode has added since.
    Other,
}

impl Kind {
    pub const ALL: [Self; 3] = [Self::Common, Self::Premium, Self::Premium40Gb];

    pub fn backends_per_port(self) -> usize {
        match self {
            Self::Common | Self::Other => 1000,
            Self::Premium | Self::Premium40Gb => 2000,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Balancer {
    pub id: BalancerId,
    pub label: String,
    pub region: String,
    pub kind: Kind,
    pub hostname: Option<String>,
    pub ipv4: Option<IpAddr>,
    pub ipv6: Option<IpAddr>,
    pub tags: Vec<String>,
    pub throttle: u8,
    /// With one, the addresses are inside that VPC subnet and not unique in the account.
    pub frontend_subnet: Option<u64>,
    pub of_lke_cluster: bool,
    pub lock: Lock,
    /// `None` where Linode does not show it, or has yet to fix it.
    pub connectivity: Option<Connectivity>,
}

/// What an administrator has forbidden to delete.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lock {
    None,
    Balancer,
    /// Its ports and backends too. It also forbids a rebuild.
    WithParts,
}

/// The kind of its backends, which is fixed for life.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString)]
#[strum(ascii_case_insensitive)]
pub enum Connectivity {
    /// Linode private IPv4.
    Legacy,
    Ipv6,
    Vpc,
}

impl fmt::Display for Balancer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "NodeBalancer {} ({})", self.id, self.label.escape_debug())
    }
}

/// What a listing leaves out. It costs a request, and one more for each port.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Details {
    pub backend_subnet: Option<u64>,
    pub configs: BTreeMap<PortKey, Config>,
    /// Read only when it must be told whose the NodeBalancer is.
    pub hosts: Option<Hosts>,
    pub origin: Origin,
    /// The kind of backend, where the Service's record has told it before any backend was read.
    pub recorded_path: Option<Path>,
}

/// Where the ports in [`Details`] are known from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Origin {
    #[default]
    Read,
    /// Our request that created the NodeBalancer. Its reply has no config IDs.
    Creation,
    /// The Service's record, which has only the config IDs.
    Record,
}

/// The Linodes that have the addresses of a NodeBalancer's backends, in its region or its backend subnet.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Hosts {
    pub linodes: BTreeMap<IpAddr, InstanceId>,
    /// False if the token may not see every Linode.
    pub is_complete: bool,
}

impl Details {
    pub fn backends(&self) -> impl Iterator<Item = &Backend> {
        self.configs.values().flat_map(|config| &config.backends)
    }
}

/// One side of a new NodeBalancer in a VPC subnet.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct VpcLink {
    pub subnet: u64,
    pub ipv4: Option<IpNet>,
    pub ipv6: Option<IpNet>,
    /// Linode takes a /30 out of `ipv4`, and not all of it.
    pub cut: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NewBalancer {
    pub label: String,
    pub region: String,
    pub kind: Kind,
    pub tags: Vec<String>,
    pub throttle: u8,
    pub reserved_ipv4: Option<IpAddr>,
    pub backend_vpc: Option<VpcLink>,
    pub frontend_vpc: Option<VpcLink>,
    pub ports: Vec<(PortKey, PortSpec, Vec<Backend>)>,
}

impl NewBalancer {
    pub fn backend_count(&self) -> usize {
        self.ports.iter().map(|(_, _, backends)| backends.len()).sum()
    }
}
