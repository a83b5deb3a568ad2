//! A Node as a possible backend.

use std::{fmt, net::IpAddr, sync::Arc};

use crate::{
    load_balancers::model::Path,
    model::{
        Field, LabelSelector, Labels, Node, Ready,
        address::{is_linode_private, parse_host},
    },
    nodes::rules::{
        Candidate, LeftOut, Level, Network,
        eligibility::{self, Exclusion},
    },
};

const LABEL_LENGTHS: std::ops::RangeInclusive<usize> = 3..=32;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    pub name: Arc<str>,
    pub(super) backend_label: Arc<str>,
    exclusion: Option<Exclusion>,
    pub labels: Labels,
    instance: Instance,
    /// A backend at one of these stays, but none is added: nothing verifies them at present.
    pub(super) unverified: Vec<IpAddr>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Instance {
    Unknown,
    Gone,
    Known { region: Box<str>, addresses: Vec<(Path, IpAddr)> },
}

/// Why a Node is no backend.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Absence {
    Excluded(Exclusion),
    Unselected,
    Unknown,
    Gone,
    OtherRegion,
    NoAddress(Path),
}

impl fmt::Display for Absence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Excluded(exclusion) => exclusion.fmt(f),
            Self::Unselected => f.write_str("the node-selector leaves it out"),
            Self::Unknown => f.write_str("its instance has not been read"),
            Self::Gone => f.write_str("its instance is gone"),
            Self::OtherRegion => f.write_str("it is in another region"),
            Self::NoAddress(path) => write!(f, "its instance has no active {path}"),
        }
    }
}

impl Member {
    /// A Node whose instance has not been read.
    pub fn unknown(node: &Node) -> Self {
        Self { unverified: claimed(node), ..Self::new(node, Instance::Unknown) }
    }

    /// A kubelet that still reports outweighs a 404.
    pub fn gone(node: &Node) -> Self {
        let unverified = if node.ready == Ready::True { claimed(node) } else { Vec::new() };
        Self { unverified, ..Self::new(node, Instance::Gone) }
    }

    /// Whether an address is published on the Node does not matter, only that the instance has it.
    pub fn known(node: &Node, region: &str, candidates: &[Candidate]) -> Self {
        let mut addresses = Vec::new();
        let mut unverified = Vec::new();
        for candidate in candidates.iter().filter(|candidate| candidate.level == Some(Level::Verified)) {
            let ip = candidate.ip();
            let path = match candidate.network {
                Network::Private if is_linode_private(ip) => Path::Private,
                Network::Public if ip.is_ipv6() => Path::Ipv6,
                Network::Vpc(subnet) if ip.is_ipv4() => Path::Subnet(subnet.id),
                _ => continue,
            };
            match candidate.left_out {
                // An instance that is off has no active interface, and will be back on the same address.
                Some(LeftOut::Inactive) => unverified.push(ip),
                Some(LeftOut::NoPublicInterface | LeftOut::Shared | LeftOut::Unusable) => {}
                _ => addresses.push((path, ip)),
            }
        }
        // Of several, the Go CCM uses the one that an annotation names, and in a VPC the first in the status.
        let preferred = Vec::from_iter(annotated(node));
        addresses.sort_by_key(|(_, ip)| (!preferred.contains(ip), node.position(*ip).unwrap_or(usize::MAX), *ip));
        Self { unverified, ..Self::new(node, Instance::Known { region: region.into(), addresses }) }
    }

    fn new(node: &Node, instance: Instance) -> Self {
        let backend_label = match node.name.len() {
            length if length < *LABEL_LENGTHS.start() => format!("node-{}", node.name).into(),
            length if length > *LABEL_LENGTHS.end() => node.name[..*LABEL_LENGTHS.end()].into(),
            _ => node.name.clone(),
        };
        Self {
            name: node.name.clone(),
            backend_label,
            exclusion: eligibility::exclusion(node),
            labels: node.labels.clone(),
            instance,
            unverified: Vec::new(),
        }
    }

    pub fn is_eligible(&self) -> bool {
        self.exclusion.is_none()
    }

    pub fn differs_only_in_labels(&self, other: &Self) -> bool {
        (self.exclusion, &self.instance, &self.unverified) == (other.exclusion, &other.instance, &other.unverified)
    }

    pub fn is_new(&self) -> bool {
        self.exclusion == Some(Exclusion::New)
    }

    pub fn is_unknown(&self) -> bool {
        self.is_eligible() && self.instance == Instance::Unknown
    }

    pub(super) fn counts(&self, selector: &LabelSelector) -> bool {
        self.is_eligible() && selector.matches(&self.labels)
    }

    /// Why it can be no backend in any region and on any network.
    pub(super) fn absence(&self, selector: &LabelSelector) -> Option<Absence> {
        if let Some(exclusion) = self.exclusion {
            return Some(Absence::Excluded(exclusion));
        }
        match self.instance {
            _ if !selector.matches(&self.labels) => Some(Absence::Unselected),
            Instance::Unknown => Some(Absence::Unknown),
            Instance::Gone => Some(Absence::Gone),
            Instance::Known { .. } => None,
        }
    }

    pub(super) fn region(&self) -> Option<&str> {
        if let Instance::Known { region, .. } = &self.instance { Some(region) } else { None }
    }

    pub(super) fn has_address(&self, region: &str, path: Path, ip: IpAddr) -> bool {
        let Instance::Known { region: own, addresses } = &self.instance else { return false };
        addresses.contains(&(path, ip)) && **own == *region
    }

    pub(super) fn paths(&self) -> impl Iterator<Item = Path> {
        let addresses = if let Instance::Known { addresses, .. } = &self.instance { addresses.as_slice() } else { &[] };
        addresses.iter().map(|(path, _)| *path)
    }

    pub(super) fn address(&self, selector: &LabelSelector, region: &str, path: Path) -> Result<IpAddr, Absence> {
        if let Some(absence) = self.absence(selector) {
            return Err(absence);
        }
        match &self.instance {
            Instance::Known { region: own, addresses } if **own == *region => {
                addresses.iter().find(|(on, _)| *on == path).map(|(_, ip)| *ip).ok_or(Absence::NoAddress(path))
            }
            _ => Err(Absence::OtherRegion),
        }
    }
}

fn claimed(node: &Node) -> Vec<IpAddr> {
    node.addresses.iter().map(|address| address.ip).chain(annotated(node)).collect()
}

fn annotated(node: &Node) -> impl Iterator<Item = IpAddr> {
    [Field::PrivateIp, Field::PublicIpv6].into_iter().filter_map(|field| Some(parse_host(node.field(field)?)?.addr()))
}
