//! A Node as a possible backend.

use std::{fmt, net::IpAddr, sync::Arc};

use crate::{
    decision::{Candidate, LeftOut, Level, Network, eligibility},
    model::{
        Field, LabelSelector, Labels, Node, Ready,
        address::{is_linode_private, parse_host},
    },
};

const LABEL_LENGTHS: std::ops::RangeInclusive<usize> = 3..=32;

/// The network over which a NodeBalancer reaches its backends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Path {
    Private,
    Ipv6,
    Subnet(u64),
}

impl Path {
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

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    pub name: Arc<str>,
    pub(super) backend_label: Arc<str>,
    eligible: bool,
    labels: Labels,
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
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum Absence {
    #[strum(to_string = "it is not initialized, is leaving or has the exclusion label")]
    Ineligible,
    #[strum(to_string = "the node-selector leaves it out")]
    Unselected,
    #[strum(to_string = "its instance has not been read")]
    Unknown,
    #[strum(to_string = "its instance is gone")]
    Gone,
    #[strum(to_string = "it is in another region")]
    OtherRegion,
    #[strum(to_string = "it has no address of that kind")]
    NoAddress,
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
            eligible: eligibility::counts(node, &LabelSelector::default()),
            labels: node.labels.clone(),
            instance,
            unverified: Vec::new(),
        }
    }

    pub fn is_eligible(&self) -> bool {
        self.eligible
    }

    pub fn is_unknown(&self) -> bool {
        self.eligible && self.instance == Instance::Unknown
    }

    pub(super) fn counts(&self, selector: &LabelSelector) -> bool {
        self.eligible && selector.matches(&self.labels)
    }

    pub(super) fn region(&self) -> Option<&str> {
        if let Instance::Known { region, .. } = &self.instance { Some(region) } else { None }
    }

    pub(super) fn paths(&self) -> impl Iterator<Item = Path> {
        let addresses = if let Instance::Known { addresses, .. } = &self.instance { addresses.as_slice() } else { &[] };
        addresses.iter().map(|(path, _)| *path)
    }

    pub(super) fn address(&self, selector: &LabelSelector, region: &str, path: Path) -> Result<IpAddr, Absence> {
        match &self.instance {
            _ if !self.eligible => Err(Absence::Ineligible),
            _ if !self.counts(selector) => Err(Absence::Unselected),
            Instance::Unknown => Err(Absence::Unknown),
            Instance::Gone => Err(Absence::Gone),
            Instance::Known { region: own, .. } if **own != *region => Err(Absence::OtherRegion),
            Instance::Known { addresses, .. } => {
                addresses.iter().find(|(on, _)| *on == path).map(|(_, ip)| *ip).ok_or(Absence::NoAddress)
            }
        }
    }
}

fn claimed(node: &Node) -> Vec<IpAddr> {
    node.addresses.iter().map(|address| address.ip).chain(annotated(node)).collect()
}

fn annotated(node: &Node) -> impl Iterator<Item = IpAddr> {
    [Field::PrivateIp, Field::PublicIpv6].into_iter().filter_map(|field| Some(parse_host(node.field(field)?)?.addr()))
}
