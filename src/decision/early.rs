//! Whether a new Node can be initialized before its interfaces have been read, or must wait although they have.

use std::net::{IpAddr, Ipv4Addr};

use super::{
    Candidate, Choice, LeftOut, Machine, Network, Networks, Others, Policy, Source, addresses::Case, choose,
    claims::users_private_ip,
};
use crate::model::{Address, AddressType, Instance, Interface, Interfaces, Node, Power, Vpc};

/// What the bulk listings say. They leave open the VLAN addresses and whether there is a public interface.
pub struct BulkFacts<'a> {
    pub instance: &'a Instance,
    pub vpc_rows: &'a [Interface],
    pub in_vlan: bool,
    pub vpcs: &'a [Vpc],
}

/// The proven addresses, if no answer to the open questions could change the first InternalIP.
pub fn settle(node: &Node, facts: &BulkFacts<'_>, others: &dyn Others, policy: &Policy) -> Option<Choice> {
    let assuming = |has_public| Interfaces { rows: facts.vpc_rows.into(), has_public };
    let (without, with) = (assuming(false), assuming(true));
    let machine = |interfaces| Machine { instance: facts.instance, interfaces, routes: None, vpcs: facts.vpcs };
    let accepted = |interfaces| choose(node, machine(interfaces), others, policy).ok().filter(|c| c.refusal.is_none());
    let (proven, possible) = (accepted(&without)?, accepted(&with)?);
    let first = |choice: &Choice| choice.first_internal().map(Candidate::ip);
    let status = super::status::Status::of(node);
    let case = Case { node, status: &status, machine: machine(&without), others, policy, claims: &proven.claims };
    let open = first(&proven) != first(&possible)
        || policy.prefers_public()
        || primary_flag_could_matter(&case, &proven)
        || awaits_boot(node, facts.instance, &proven)
        || facts.in_vlan && vlan_could_matter(&case, &proven);
    (!open).then_some(proven)
}

/// Until an instance runs its rows are inactive, and they would volunteer another first address once it does.
pub fn awaits_boot(node: &Node, instance: &Instance, choice: &Choice) -> bool {
    node.is_new()
        && instance.power != Power::Running
        && choice.claims.node_ips.is_empty()
        && choice.candidates.iter().any(|candidate| candidate.left_out == Some(LeftOut::Inactive))
}

/// The bulk listing has no primary flags, and an order of its own.
fn primary_flag_could_matter(case: &Case<'_>, proven: &Choice) -> bool {
    let mut ranks = proven.published().filter(|c| c.is_internal()).map(|c| case.rank(c));
    ranks.next().is_some_and(|first| ranks.next() == Some(first))
}

fn vlan_could_matter(case: &Case<'_>, proven: &Choice) -> bool {
    // A VLAN row could change the standing or the type of these.
    let unproven = |c: &Candidate| {
        c.source == Source::Status && !c.is_published() || c.source != Source::Api && case.policy.is_external(c.ip())
    };
    let unlisted = |address: &Address| proven.candidates.iter().all(|c| c.ip() != address.ip);
    if users_private_ip(case.node).is_some()
        || case.node.addresses.iter().any(unlisted)
        || proven.candidates.iter().any(unproven)
    {
        return true;
    }
    let preference = (case.policy.preferences.iter())
        .position(|preference| matches!(preference, Networks::Vlan(_) | Networks::Cidr(_)));
    let Some(first) = proven.first_internal() else {
        return proven.claims.node_ips.is_empty() || preference.is_some();
    };
    // The best place that any VLAN address could take.
    let mut rival = case.rank(&Candidate {
        address: Address { kind: AddressType::Internal, ip: IpAddr::V4(Ipv4Addr::UNSPECIFIED) },
        source: Source::Api,
        network: Network::Vlan("".into()),
        level: None,
        primary: false,
        left_out: None,
    });
    rival.preference = preference.unwrap_or(usize::MAX);
    rival <= case.rank(first)
}
