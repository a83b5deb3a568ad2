//! Finds the instance of a Node that has no providerID, on reads made after the Node appeared.

use std::sync::Arc;

use super::{
    addresses,
    facts::{Facts, Lacking},
};
use crate::{
    controllers::node::claims::Claim,
    decision::{
        Problem,
        matching::{self, Clues, MatchedBy, Suspect},
    },
    inventory::Read,
    model::{Instance, InstanceId, Provider},
};

type Match = Result<(InstanceId, MatchedBy), Problem>;

pub(super) fn identify(facts: &Facts<'_>) -> Result<Match, Lacking> {
    let clues = Arc::new(Clues::of(facts.node));
    let since = facts.entry.since;
    let search = Read::Search(clues.clone());
    // Knowing whom to ask about lets every read go in one round trip.
    if let Some(id) = likely_instance(facts, &search) {
        addresses::read_together(facts, id)?;
        if let found @ Ok((_, MatchedBy::Label)) = weigh(facts, &clues, &[id])? {
            return Ok(found);
        }
    }
    let searched = facts.finding(search, since)?;
    let found = weigh(facts, &clues, &searched.ids)?;
    if searched.thorough || matches!(found, Ok((_, MatchedBy::Label | MatchedBy::Address))) {
        return Ok(found);
    }
    let scanned = facts.finding(Read::Scan(clues.clone()), since)?;
    weigh(facts, &clues, &scanned.ids)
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
            suspects.push(Suspect { instance, in_named_vpc, held_by: other_node_on(facts, instance) });
        }
    }
    Ok(matching::identify(clues, &suspects, &facts.rules.policy))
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
