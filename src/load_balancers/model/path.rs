use std::fmt;

use serde::{Deserialize, Serialize};

use crate::model::Family;

/// The network over which a NodeBalancer reaches its backends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Path {
    Private,
    Ipv6,
    Subnet(u64),
}

impl Path {
    pub fn family(self) -> Family {
        if self == Self::Ipv6 { Family::V6 } else { Family::V4 }
    }

    pub fn subnet(self) -> Option<u64> {
        if let Self::Subnet(id) = self { Some(id) } else { None }
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Private => f.write_str("Linode private IPv4 address"),
            Self::Ipv6 => f.write_str("public IPv6 address"),
            Self::Subnet(id) => write!(f, "IPv4 address in VPC subnet {id}"),
        }
    }
}
