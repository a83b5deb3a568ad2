//! The operator's settings that bear on a decision.

use std::net::IpAddr;

use ipnet::IpNet;

use super::{Candidate, Network};
use crate::model::{Family, Subnet, Vpc};

/// One entry of `--prefer-networks` or `--exclude-networks`. Without a label it means every VPC or VLAN.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Networks {
    Vpc(Option<String>),
    Vlan(Option<String>),
    Private,
    Public,
    Cidr(IpNet),
}

impl Networks {
    fn hold(&self, candidate: &Candidate, vpcs: &[Vpc]) -> bool {
        match (self, &candidate.network) {
            (Self::Cidr(net), _) => net.contains(&candidate.ip()),
            (Self::Public, _) => candidate.is_public(),
            (Self::Private, Network::Private)
            | (Self::Vlan(None), Network::Vlan(_))
            | (Self::Vpc(None), Network::Vpc(_)) => true,
            (Self::Vlan(Some(wanted)), Network::Vlan(label)) => label.eq_ignore_ascii_case(wanted),
            (Self::Vpc(Some(wanted)), Network::Vpc(subnet)) => {
                vpc_label(subnet.vpc, vpcs).is_some_and(|label| label.eq_ignore_ascii_case(wanted))
            }
            _ => false,
        }
    }
}

/// A VPC or subnet as a flag gives it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Selector {
    Name(String),
    Id(u64),
}

impl Selector {
    pub fn selects(&self, id: u64, label: Option<&str>) -> bool {
        match self {
            Self::Name(name) => label.is_some_and(|label| label.eq_ignore_ascii_case(name)),
            Self::Id(wanted) => *wanted == id,
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Policy {
    pub trusted: Vec<IpNet>,
    pub excluded: Vec<Networks>,
    pub external_subnet: Option<IpNet>,
    pub preferences: Vec<Networks>,
    pub leading_family: Option<Family>,
    pub keep_secondary: bool,
    pub vpcs: Vec<Selector>,
    pub subnets: Vec<Selector>,
    pub tag: Option<String>,
}

impl Policy {
    pub fn trusts(&self, ip: IpAddr) -> bool {
        self.trusted.iter().any(|net| net.contains(&ip))
    }

    /// Whether a trusted network that is narrower than `prefix` holds the address. As in routing, the longer wins.
    pub fn trusts_within(&self, ip: IpAddr, prefix: IpNet) -> bool {
        self.trusted.iter().any(|net| net.contains(&ip) && net.prefix_len() > prefix.prefix_len())
    }

    pub fn excludes(&self, candidate: &Candidate, vpcs: &[Vpc]) -> bool {
        self.excluded.iter().any(|networks| networks.hold(candidate, vpcs))
    }

    /// Whether public addresses are InternalIPs as well.
    pub fn prefers_public(&self) -> bool {
        self.preferences.contains(&Networks::Public)
    }

    pub fn is_external(&self, ip: IpAddr) -> bool {
        self.external_subnet.is_some_and(|subnet| subnet.contains(&ip))
    }

    /// Whether a decision about a VPC address depends on what VPCs and subnets are called.
    pub fn uses_vpc_labels(&self) -> bool {
        self.vpcs.iter().any(|selector| matches!(selector, Selector::Name(_)) || !self.subnets.is_empty())
            || self.preferences.iter().chain(&self.excluded).any(|entry| matches!(entry, Networks::Vpc(Some(_))))
    }

    /// Whether [`Self::unknown_networks`] has any label to check.
    pub fn names_networks(&self) -> bool {
        !self.unknown_networks(&[], &[]).is_empty()
    }

    /// The entries of flags that name a network which does not exist, each like `--prefer-networks=vlan:k8s`.
    pub fn unknown_networks(&self, vpcs: &[Vpc], vlan_labels: &[&str]) -> Vec<String> {
        let mut unknown = Vec::new();
        for selector in &self.vpcs {
            match selector {
                _ if vpcs.iter().any(|vpc| selector.selects(vpc.id, Some(&vpc.label))) => {}
                Selector::Name(name) => unknown.push(format!("--vpc-names={}", name.escape_debug())),
                Selector::Id(id) => unknown.push(format!("--vpc-ids={id}")),
            }
        }
        for (flag, entries) in [("--prefer-networks", &self.preferences), ("--exclude-networks", &self.excluded)] {
            for entry in entries {
                match entry {
                    Networks::Vpc(Some(label)) if !vpcs.iter().any(|vpc| vpc.label.eq_ignore_ascii_case(label)) => {
                        unknown.push(format!("{flag}=vpc:{}", label.escape_debug()));
                    }
                    Networks::Vlan(Some(label)) if !vlan_labels.iter().any(|vlan| vlan.eq_ignore_ascii_case(label)) => {
                        unknown.push(format!("{flag}=vlan:{}", label.escape_debug()));
                    }
                    _ => {}
                }
            }
        }
        unknown
    }

    /// The place of an address in `--prefer-networks`.
    pub fn preference(&self, candidate: &Candidate, vpcs: &[Vpc]) -> Option<usize> {
        self.preferences.iter().position(|networks| networks.hold(candidate, vpcs))
    }

    /// The place of a VPC in `--vpc-names` or `--vpc-ids`.
    pub fn vpc_rank(&self, vpc: u64, vpcs: &[Vpc]) -> Option<usize> {
        self.vpcs.iter().position(|selector| selector.selects(vpc, vpc_label(vpc, vpcs)))
    }

    /// [`Self::vpc_rank`], unless the subnet flags pick other subnets of that VPC. As in the Go CCM, they do not
    /// narrow a VPC that has none of them.
    pub fn subnet_rank(&self, subnet: Subnet, vpcs: &[Vpc]) -> Option<usize> {
        let picks = |id, label| self.subnets.iter().any(|selector| selector.selects(id, label));
        let siblings = vpcs.iter().filter(|vpc| vpc.id == subnet.vpc).flat_map(|vpc| &vpc.subnets);
        let mut picked = siblings.filter(|(id, label)| picks(*id, Some(&**label))).peekable();
        let named = picked.peek().is_none() || picked.any(|(id, _)| *id == subnet.id);
        self.vpc_rank(subnet.vpc, vpcs).filter(|_| named)
    }
}

pub fn vpc_label(id: u64, vpcs: &[Vpc]) -> Option<&str> {
    vpcs.iter().find(|vpc| vpc.id == id).map(|vpc| &*vpc.label)
}
