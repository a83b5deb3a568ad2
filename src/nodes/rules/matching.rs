//! Which instance a Node without a providerID is.

use std::{net::IpAddr, sync::Arc};

use super::{Policy, Problem, claims};
use crate::model::{Address, AddressType, Instance, InstanceId, Node, address::is_public};

/// Each public address is a condition in a search, and kubelet can report any number. It reports two at most by itself.
const MOST_ADDRESSES: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
pub enum MatchedBy {
    #[strum(serialize = "providerID")]
    ProviderId,
    #[strum(serialize = "exact label")]
    Label,
    #[strum(serialize = "public address")]
    Address,
    #[strum(serialize = "loose label")]
    LooseLabel,
}

/// What a Node offers to be recognized by.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Clues {
    pub name: Arc<str>,
    pub public: Vec<IpAddr>,
    /// Those of them that are a node-ip, or kubelet's copy of an earlier one.
    pub from_node_ip: Vec<IpAddr>,
    /// A Node that never asked for a cloud provider may be anyone's, so a similar name is not enough.
    pub loose: bool,
}

impl Clues {
    pub fn of(node: &Node) -> Self {
        let mut public: Vec<_> = claims::reported(node).filter(|ip| is_public(*ip)).take(MOST_ADDRESSES).collect();
        public.sort_unstable();
        public.dedup();
        let node_ips = claims::node_ips(node);
        let is_copy = |ip| {
            let address = Address { kind: AddressType::Internal, ip };
            node.is_new() && !node_ips.is_empty() && node.addresses.contains(&address)
        };
        let from_node_ip = public.iter().copied().filter(|ip| node_ips.contains(ip) || is_copy(*ip)).collect();
        Self { name: node.name.clone(), public, from_node_ip, loose: node.is_new() }
    }

    /// Whether an instance with the Node's name is the Node, whoever else may have the addresses that it reports.
    pub fn agree_with(&self, namesake: &Instance) -> bool {
        self.public.is_empty() || self.address_of(namesake).is_some()
    }

    fn address_of(&self, instance: &Instance) -> Option<IpAddr> {
        self.public.iter().copied().find(|ip| instance.addresses().any(|listed| listed == *ip))
    }
}

/// The values of [`loose_label`] that could stand for a Node. Node names are lower case and have no `_`.
pub fn loose_names(name: &str) -> impl Iterator<Item = &str> {
    std::iter::once(name).chain(name.split_once('.').map(|(host, _)| host))
}

pub fn loose_label(label: &str) -> String {
    label.to_ascii_lowercase().replace('_', "-")
}

/// Whether a Node's name matches a label, exactly or loosely.
pub fn resembles(name: &str, label: &str) -> bool {
    let label = loose_label(label);
    loose_names(name).any(|name| name == label)
}

/// An instance that a search turned up.
pub struct Suspect<'a> {
    pub instance: &'a Instance,
    /// True too when no flag names a VPC.
    pub in_named_vpc: bool,
    /// Another Node that is this instance.
    pub held_by: Option<Arc<str>>,
    /// The Node reports one of its private, VLAN or VPC addresses. That identifies nothing, but it backs a name.
    pub has_reported_address: bool,
}

impl Suspect<'_> {
    /// Why a matching name does not count. The tag is a substring, as in the Go CCM's `+contains` filter.
    pub fn narrowed_out(&self, policy: &Policy) -> Option<String> {
        let has_tag = |tag: &String| self.instance.tags.iter().any(|t| t.to_lowercase().contains(&tag.to_lowercase()));
        match &policy.tag {
            Some(tag) if !has_tag(tag) => Some(format!("lacks the tag {tag:?} of --linode-tag-filter")),
            _ if !self.in_named_vpc => Some("is in no VPC that --vpc-names or --vpc-ids names".into()),
            _ => None,
        }
    }
}

pub fn identify(clues: &Clues, suspects: &[Suspect<'_>], policy: &Policy) -> Result<(InstanceId, MatchedBy), Problem> {
    let resembles = |suspect: &Suspect<'_>| resembles(&clues.name, &suspect.instance.label);
    let fits = |suspect: &Suspect<'_>, way| match way {
        MatchedBy::ProviderId => false,
        MatchedBy::Label => suspect.instance.label == clues.name && suspect.narrowed_out(policy).is_none(),
        MatchedBy::Address => clues.address_of(suspect.instance).is_some(),
        MatchedBy::LooseLabel => {
            clues.loose && resembles(suspect) && suspect.held_by.is_none() && suspect.narrowed_out(policy).is_none()
        }
    };
    for way in [MatchedBy::Label, MatchedBy::Address, MatchedBy::LooseLabel] {
        let mut found: Vec<_> = suspects.iter().filter(|s| fits(s, way)).collect();
        found.sort_by_key(|suspect| suspect.instance.id);
        match found[..] {
            [] => {}
            [only] => return contradiction(clues, only, suspects, policy).map_or(Ok((only.instance.id, way)), Err),
            _ => return Err(Problem::ambiguous(clues, &Vec::from_iter(found.iter().map(|it| it.instance)))),
        }
    }
    let near_miss = suspects.iter().filter(|suspect| resembles(suspect)).find_map(|suspect| {
        let why = suspect.narrowed_out(policy).or_else(|| Some(format!("is Node {}", suspect.held_by.as_ref()?)))?;
        Some(format!("{} {why}", suspect.instance))
    });
    Err(Problem::not_found(clues, near_miss))
}

/// A hostname is easily copied from another machine, and a providerID cannot be changed.
fn contradiction(clues: &Clues, found: &Suspect<'_>, suspects: &[Suspect<'_>], policy: &Policy) -> Option<Problem> {
    if found.has_reported_address || clues.agree_with(found.instance) {
        return None;
    }
    let owners = suspects.iter().filter_map(|other| Some((clues.address_of(other.instance)?, other.instance)));
    // Another instance's node-ip is refused anyway, with better advice, unless it is trusted unchecked.
    let owners = owners.filter(|(ip, _)| !clues.from_node_ip.contains(ip) || policy.trusts(*ip));
    let (ip, owner) = owners.min_by_key(|(ip, _)| *ip)?;
    Some(Problem::name_against_address(clues, found.instance, ip, owner))
}
