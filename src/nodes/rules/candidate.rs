//! An address under consideration, and the candidates that the Linode API offers.

use std::{collections::BTreeMap, fmt, net::IpAddr, sync::Arc};

use super::{Machine, Owner, policy::vpc_label};
use crate::model::{
    Address, AddressType, Link, Subnet, Vpc,
    address::{is_public, is_unusable},
};

/// How well an address is known to belong to the machine. Greater is better.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Level {
    Trusted,
    Inferred,
    Declared,
    Verified,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Network {
    Public,
    Private,
    Vpc(Subnet),
    Vlan(Arc<str>),
    /// One of several VLANs for which the API has no address.
    AnyVlan(Box<[Arc<str>]>),
    Unknown,
}

impl Network {
    pub fn describe(&self, vpcs: &[Vpc]) -> String {
        match self {
            Self::Public => "public".into(),
            Self::Private => "Linode private".into(),
            Self::Vpc(subnet) => match vpc_label(subnet.vpc, vpcs) {
                Some(label) => format!("VPC {}", label.escape_debug()),
                None => format!("VPC {}", subnet.vpc),
            },
            Self::Vlan(label) => format!("VLAN {}", label.escape_debug()),
            Self::AnyVlan(labels) => format!("VLAN {}", labels.join(" or ").escape_debug()),
            Self::Unknown => "unlisted".into(),
        }
    }
}

/// Who vouches for the address first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Api,
    NodeIp,
    Annotation,
    Status,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LeftOut {
    Inactive,
    NoPublicInterface,
    Shared,
    Unusable,
    NotOnInstance,
    OwnedBy(Box<Owner>),
    Stale,
    Withdrawn,
    Excluded,
    PublicCluster,
    DisplacedByDeclaration,
    DisplacedByNodeIp,
    HeldBy(Arc<str>),
}

impl fmt::Display for LeftOut {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Inactive => f.write_str("its interface is not active"),
            Self::NoPublicInterface => f.write_str("no public interface carries it"),
            Self::Shared => f.write_str("it is a shared (failover) address"),
            Self::Unusable => f.write_str("it is a loopback, link-local or multicast address"),
            Self::NotOnInstance => f.write_str("it does not belong to the instance"),
            Self::OwnedBy(owner) => write!(f, "it belongs to {owner}"),
            Self::Stale => f.write_str("it is stale: the API no longer lists it on that network"),
            Self::Withdrawn => f.write_str("the node-ip or declaration that named it no longer does"),
            Self::Excluded => f.write_str("--exclude-networks names it"),
            Self::PublicCluster => f.write_str("the Node runs on public addresses and no flag names this network"),
            Self::DisplacedByDeclaration => f.write_str("the declared address displaces it"),
            Self::DisplacedByNodeIp => f.write_str("the node-ip displaces it"),
            Self::HeldBy(node) => write!(f, "it is the first InternalIP of Node {node}"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Candidate {
    pub address: Address,
    pub source: Source,
    pub network: Network,
    pub level: Option<Level>,
    pub primary: bool,
    pub left_out: Option<LeftOut>,
}

impl Candidate {
    pub fn ip(&self) -> IpAddr {
        self.address.ip
    }

    pub fn is_published(&self) -> bool {
        self.left_out.is_none()
    }

    pub fn is_internal(&self) -> bool {
        self.address.kind == AddressType::Internal
    }

    /// What `public` stands for in a flag.
    pub fn is_public(&self) -> bool {
        match self.network {
            Network::Public => true,
            Network::Vpc(_) => !self.is_internal() && is_public(self.ip()),
            _ => false,
        }
    }

    /// The first reason stands.
    pub(super) fn leave_out(&mut self, reason: LeftOut) {
        self.left_out.get_or_insert(reason);
    }
}

/// Each address that the API lists for the machine, once, in the API's order.
pub(super) fn listed(machine: &Machine<'_>) -> Vec<Candidate> {
    let mut found = Vec::<Candidate>::new();
    let from_rows = machine.interfaces.rows.iter().filter_map(|row| {
        let (ip, kind, network) = match &row.link {
            Link::Vlan { label, address } => ((*address)?.addr(), AddressType::Internal, Network::Vlan(label.clone())),
            &Link::Vpc { subnet, address, public, .. } => {
                (address, if public { AddressType::External } else { AddressType::Internal }, Network::Vpc(subnet))
            }
            Link::Public { .. } | Link::Shared { .. } => return None,
        };
        Some(verified(Address { kind, ip }, network, row.primary, (!row.active).then_some(LeftOut::Inactive)))
    });
    // Which of two listings of one address counts must not depend on the API's order.
    let standing = |c: &Candidate| (!c.is_published(), c.network.clone(), !c.primary);
    let mut places = BTreeMap::new();
    for candidate in machine.instance.addresses().map(|ip| assigned(ip, machine)).chain(from_rows) {
        let place = *places.entry(candidate.ip()).or_insert(found.len());
        match found.get_mut(place) {
            Some(earlier) if standing(&candidate) < standing(earlier) => *earlier = candidate,
            Some(_) => {}
            None => found.push(candidate),
        }
    }
    found
}

/// An address of the instance object, which lists it whether or not an interface carries it.
fn assigned(ip: IpAddr, machine: &Machine<'_>) -> Candidate {
    let (rows, has_public) = (&machine.interfaces.rows, machine.interfaces.has_public);
    let nat = rows
        .iter()
        .filter(|row| matches!(row.link, Link::Vpc { nat, .. } if nat == Some(ip)))
        .max_by_key(|row| row.active);
    let left_out = match nat {
        _ if rows.iter().any(|row| row.link == Link::Shared { address: ip }) => Some(LeftOut::Shared),
        _ if has_public => None,
        Some(row) => (!row.active).then_some(LeftOut::Inactive),
        None => Some(LeftOut::NoPublicInterface),
    };
    let primary = match nat.filter(|row| row.active) {
        Some(row) => row.primary,
        None => rows.iter().any(|row| {
            row.active && row.primary && matches!(row.link, Link::Public { address } if address.is_none_or(|a| a == ip))
        }),
    };
    let (kind, network) = match ip {
        IpAddr::V4(ip) if ip.is_private() => (AddressType::Internal, Network::Private),
        _ => (AddressType::External, Network::Public),
    };
    verified(Address { kind, ip }, network, primary, left_out)
}

fn verified(address: Address, network: Network, primary: bool, left_out: Option<LeftOut>) -> Candidate {
    let left_out = is_unusable(address.ip).then_some(LeftOut::Unusable).or(left_out);
    // The API lists these, but they are not this machine's.
    let level = (!matches!(left_out, Some(LeftOut::Unusable | LeftOut::Shared))).then_some(Level::Verified);
    Candidate { address, source: Source::Api, network, level, primary, left_out }
}
