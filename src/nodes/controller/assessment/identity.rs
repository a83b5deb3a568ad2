//! Finds the instance of a Node that has no providerID, on reads made after the Node appeared.

use std::{collections::BTreeSet, net::IpAddr, sync::Arc};

use super::{
    addresses,
    facts::{Facts, Lacking},
};
use crate::{
    inventory::Read,
    model::{Instance, InstanceId, Provider},
    nodes::{
        controller::claims::Claim,
        rules::{
            Problem, claims,
            matching::{self, Clues, MatchedBy, Suspect},
        },
    },
};

type Match = Result<(InstanceId, MatchedBy), Problem>;

pub(super) fn identify(facts: &Facts<'_>) -> Result<Match, Lacking> {
    let clues = Arc::new(Clues::of(facts.node));
    let since = facts.entry.since;
    let search = Read::Search(clues.clone());
    // Knowing whom to ask about lets every read go in one round trip.
    if let Some(id) = likely_instance(facts, &search) {
        let instance = addresses::read_together(facts, id)?;
        if instance.is_some_and(|instance| clues.agree_with(instance))
            && let found @ Ok((_, MatchedBy::Label)) = weigh(facts, &clues, &[id])?
        {
            return Ok(found);
        }
    }
    let searched = facts.finding(search, since)?;
    let found = weigh(facts, &clues, &searched.ids)?;
    let is_final = match found {
        Ok((id, MatchedBy::Label)) => !may_report_another_s_ipv6(facts, &clues, id)?,
        Ok((_, way)) => way == MatchedBy::Address,
        Err(_) => false,
    };
    if searched.thorough || is_final {
        return Ok(found);
    }
    let scanned = facts.finding(Read::Scan(clues.clone()), since)?;
    weigh(facts, &clues, &scanned.ids)
}

/// No filter finds the owner of an IPv6 address. A node-ip needs no such search, since it must belong to the instance.
fn may_report_another_s_ipv6(facts: &Facts<'_>, clues: &Clues, id: InstanceId) -> Result<bool, Lacking> {
    let instance = facts.instance(id, facts.entry.since)?.value.as_ref();
    let is_explained = instance.is_some_and(|instance| clues.agree_with(instance));
    let is_unchecked = |ip: &IpAddr| !clues.from_node_ip.contains(ip) || facts.rules.policy.trusts(*ip);
    Ok(!is_explained && clues.public.iter().any(|ip| ip.is_ipv6() && is_unchecked(ip)))
}

/// The instance that last had the Node's name, unless asking about it would only be a detour.
fn likely_instance(facts: &Facts<'_>, search: &Read) -> Option<InstanceId> {
    let (store, since) = (facts.store, facts.entry.since);
    let id = store.labelled(&facts.node.name)?;
    let is_detour = store.finding(search.clone(), since).is_ok() || store.failure(&Read::Instance(id)).is_some();
    (store.instance(id, since).is_ok() || !is_detour).then_some(id)
}

fn weigh(facts: &Facts<'_>, clues: &Clues, ids: &[InstanceId]) -> Result<Match, Lacking> {
    let mut suspects = Vec::new();
    for &id in ids {
        if let Some(instance) = &facts.instance(id, facts.entry.since)?.value {
            let in_named_vpc = is_in_named_vpc(facts, id)?;
            let is_in_doubt = ids.len() > 1 && instance.label == clues.name && !clues.agree_with(instance);
            let has_reported_address = is_in_doubt && has_reported_address(facts, instance)?;
            suspects.push(Suspect {
                instance,
                in_named_vpc,
                held_by: other_node_on(facts, instance),
                has_reported_address,
            });
        }
    }
    Ok(matching::identify(clues, &suspects, &facts.rules.policy))
}

fn has_reported_address(facts: &Facts<'_>, instance: &Instance) -> Result<bool, Lacking> {
    let interfaces = &facts.wiring(instance.id, facts.entry.since)?.value.interfaces;
    let listed = BTreeSet::from_iter(instance.addresses().chain(interfaces.addresses()));
    Ok(claims::reported(facts.node).any(|ip| listed.contains(&ip)))
}

fn other_node_on(facts: &Facts<'_>, instance: &Instance) -> Option<Arc<str>> {
    let cluster = facts.cluster;
    let settled = cluster.on_instance(instance.id).filter(|other| {
        other.node.provider == Provider::Linode(instance.id)
            || matches!(cluster.claims.of(&other.node.name), Claim::Wants(..) | Claim::Reserved(_))
    });
    let namesake = cluster.get(&instance.label).filter(|other| other.node.provider == Provider::Unset);
    settled.chain(namesake).map(|other| other.node.name.clone()).find(|name| *name != facts.node.name)
}

fn is_in_named_vpc(facts: &Facts<'_>, id: InstanceId) -> Result<bool, Lacking> {
    let (policy, store, since) = (&facts.rules.policy, facts.store, facts.entry.since);
    if policy.vpcs.is_empty() {
        return Ok(true);
    }
    let is_named = |vpc| policy.vpc_rank(vpc, store.vpc_names()).is_some();
    if facts.wiring(id, since)?.value.interfaces.subnets().any(|subnet| is_named(subnet.vpc)) {
        return Ok(true);
    }
    // The VPC may be newer than our names, or on a profile that was not read.
    facts.consult(Read::Vpcs);
    Ok(facts.need(store.vpcs(since))?.value.vpcs_of(id).any(is_named))
}
