//! The operator's settings that bear on a decision.

use std::net::IpAddr;

use ipnet::IpNet;

use super::{Candidate, Network};
use crate::model::{Family, Subnet, Vpc};

/// One entry of `--prefer-networks`, `--require-networks` or `--exclude-networks`. Without a label it means every VPC
/// or VLAN.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Networks {
    Vpc(Option<String>),
    Vlan(Option<String>),
    Private,
    Public,
    Cidr(IpNet),
}

impl Networks {
    /// The place in a list of each network that the address may be on.
    pub(super) fn places(list: &[Self], candidate: &Candidate, vpcs: &[Vpc]) -> Vec<Option<usize>> {
        let place_on = |network: &Network| list.iter().position(|entry| entry.hold(candidate, network, vpcs));
        match &candidate.network {
            Network::AnyVlan(labels) => labels.iter().map(|label| place_on(&Network::Vlan(label.clone()))).collect(),
            network => vec![place_on(network)],
        }
    }

    pub(super) fn name_vlan(&self, label: &str) -> bool {
        matches!(self, Self::Vlan(wanted) if wanted.as_ref().is_none_or(|wanted| label.eq_ignore_ascii_case(wanted)))
    }

    fn hold(&self, candidate: &Candidate, network: &Network, vpcs: &[Vpc]) -> bool {
        match (self, network) {
            (Self::Cidr(net), _) => net.contains(&candidate.ip()),
            (Self::Public, _) => candidate.is_public(),
            (Self::Private, Network::Private) | (Self::Vpc(None), Network::Vpc(_)) => true,
            (_, Network::Vlan(label)) => self.name_vlan(label),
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
    pub required: Vec<Networks>,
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

    /// An address that may be on any of several VLANs is excluded only with them all.
    pub fn excludes(&self, candidate: &Candidate, vpcs: &[Vpc]) -> bool {
        Networks::places(&self.excluded, candidate, vpcs).iter().all(Option::is_some)
    }

    pub fn is_external(&self, ip: IpAddr) -> bool {
        self.external_subnet.is_some_and(|subnet| subnet.contains(&ip))
    }

    /// Whether a decision about a VPC address depends on what VPCs and subnets are called.
    pub fn uses_vpc_labels(&self) -> bool {
        self.vpcs.iter().any(|selector| matches!(selector, Selector::Name(_)) || !self.subnets.is_empty())
            || self
                .network_lists()
                .into_iter()
                .flat_map(|(_, list)| list)
                .any(|it| matches!(it, Networks::Vpc(Some(_))))
    }

    fn network_lists(&self) -> [(&'static str, &[Networks]); 3] {
        [
            ("--prefer-networks", &self.preferences),
            ("--require-networks", &self.required),
            ("--exclude-networks", &self.excluded),
        ]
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
        for (flag, entries) in self.network_lists() {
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
