//! Runs the address decision on facts that are new enough, and certain enough for what it would do.

use std::collections::BTreeSet;

use super::{
    Outcome,
    facts::{Facts, Lacking},
    neighbours::Neighbours,
};
use crate::{
    inventory::{Basis, Fact, Read, Record, Stamp, Wiring},
    model::{AddressType, Instance, InstanceId, Interfaces, Node, Power, Provider, Ready},
    nodes::rules::{self, Change, Choice, LeftOut, Level, Machine, Need, Others, Problem, Source, problem::Reason},
};

pub(super) fn assess(
    facts: &Facts<'_>,
    id: InstanceId,
    change: &mut Change,
) -> Result<(Outcome, Option<Choice>), Lacking> {
    let (node, since, policy) = (facts.node, facts.entry.since, &facts.rules.policy);
    let Some(instance) = read_together(facts, id)? else {
        let is_silent = node.ready == Ready::Unknown;
        return Ok((if is_silent { Outcome::Gone } else { Outcome::Refused(Problem::gone(node, id)) }, None));
    };
    // The others get their labels with their providerID, once the match has passed every check.
    let is_established = !node.is_new() && node.provider != Provider::Unset;
    if is_established {
        change.describe(node, instance, policy);
    }
    // A kubelet that is back suggests that the instance runs again.
    if instance.power != Power::Running {
        facts.instance(id, facts.entry.ready_since)?;
    }
    let wiring = facts.wiring(id, since)?;
    let interfaces = &wiring.value.interfaces;
    let choice = choose(facts, node, instance, interfaces, since, &Neighbours::new(facts, instance, interfaces))?;
    if is_established && instance.power != Power::Running {
        return Ok((Outcome::NotRunning, Some(choice)));
    }
    confirm(facts, id, wiring, &choice)?;

    let outcome = if awaits_boot(node, instance, &choice) {
        Outcome::Booting(Problem::booting(instance))
    } else if let Some(problem) = &choice.refusal {
        change.refuse(node, instance, &choice);
        Outcome::Refused(problem.clone())
    } else {
        contest(facts, instance, &choice)
    };
    if matches!(outcome, Outcome::Accepted { .. }) {
        if !is_established {
            change.describe(node, instance, policy);
        }
        change.accept(node, instance, &choice, &facts.entry.history);
    }
    Ok((outcome, Some(choice)))
}

/// The instance, or `None` if it is gone. While it is on its way its wiring is asked for too, to save a round trip.
pub(super) fn read_together<'a>(facts: &Facts<'a>, id: InstanceId) -> Result<Option<&'a Instance>, Lacking> {
    let since = facts.entry.since;
    let row = facts.instance(id, since);
    if row.is_err()
        && facts.store.record(id).and_then(Record::last_known).is_some()
        && let Err(lack) = facts.store.wiring(id, since)
    {
        facts.lack(lack);
    }
    Ok(row?.value.as_ref())
}

/// `node` may be another than the one being assessed.
pub(super) fn choose(
    facts: &Facts<'_>,
    node: &Node,
    instance: &Instance,
    interfaces: &Interfaces,
    after: Stamp,
    others: &dyn Others,
) -> Result<Choice, Lacking> {
    let (store, policy) = (facts.store, &facts.rules.policy);
    // Names may come from an older listing, as long as it has the subnets in question.
    let is_named = |id| store.vpc_names().iter().flat_map(|vpc| &vpc.subnets).any(|(subnet, _)| *subnet == id);
    // Where only messages use them, a listing that fails holds nobody up.
    let needs_names = policy.uses_vpc_labels() || store.failure(&Read::Vpcs).is_none();
    if needs_names && !interfaces.subnets().all(|subnet| is_named(subnet.id)) {
        facts.need(store.vpcs(after))?;
    }
    let routes = store.routes(instance.id, after);
    if routes.is_ok() {
        facts.consult(Read::Routes(instance.id));
    }
    let machine =
        Machine { instance, interfaces, routes: routes.as_ref().ok().map(|r| &r.value), vpcs: store.vpc_names() };
    rules::choose(node, machine, others, policy).map_err(|need| match (need, routes) {
        (Need::Routes, Err(lack)) => facts.lack(lack),
        // `others` has noted what it lacks.
        _ => Lacking,
    })
}

/// Asks for more where the wiring is too uncertain for what the choice would do.
fn confirm(facts: &Facts<'_>, id: InstanceId, wiring: &Fact<Wiring>, choice: &Choice) -> Result<(), Lacking> {
    let (node, basis) = (facts.node, wiring.value.basis);
    if rests_on_absence(node, choice) {
        facts.consult(Read::CompleteWiring(id));
        // Refusing a new Node takes nothing away. In a wave of them, each is confirmed later from the small share.
        if !(basis == Basis::Listings && node.is_new() && choice.refusal.is_some()) {
            facts.need(facts.store.complete_wiring(id, facts.entry.since))?;
        }
    }
    // The listings may be from before the token could see the instance.
    if basis == Basis::Listings && node.is_new() && facts.entry.rechecks.is_some() && choice.refusal.is_none() {
        facts.need(facts.store.complete_wiring(id, facts.entry.since))?;
    }
    // A deleted instance is in no listing either, and one that has just shut down has no active row either.
    let could_be_outdated = basis == Basis::Listings || wiring.value.interfaces.is_unbooted();
    let has_effect = node.is_new() || choice.refusal.is_some() || !node.has_addresses(&choice.addresses());
    if could_be_outdated && has_effect {
        facts.instance(id, wiring.answered)?;
    }
    Ok(())
}

/// Whether the choice removes or refuses an address because the API does not seem to list it.
pub(super) fn rests_on_absence(node: &Node, choice: &Choice) -> bool {
    let is_certain =
        |reason| matches!(reason, Reason::AddressInUse | Reason::AddressUnusable | Reason::AnnotationInvalid);
    let listed =
        BTreeSet::from_iter(choice.candidates.iter().filter(|c| c.source == Source::Api).map(rules::Candidate::ip));
    choice.refusal.as_ref().is_some_and(|problem| !is_certain(problem.reason))
        || choice.removed_from(node).any(|address| !listed.contains(&address.ip))
}

/// Until an instance runs its rows are inactive, and they would volunteer another first address once it does.
fn awaits_boot(node: &Node, instance: &Instance, choice: &Choice) -> bool {
    node.is_new()
        && instance.power != Power::Running
        && choice.claims.node_ips.is_empty()
        && choice.candidates.iter().any(|candidate| candidate.left_out == Some(LeftOut::Inactive))
}

fn contest(facts: &Facts<'_>, instance: &Instance, choice: &Choice) -> Outcome {
    let node = facts.node;
    let is_written = facts.rules.controllers.node && (node.is_new() || instance.power == Power::Running);
    let gained = choice
        .first_internal()
        .filter(|first| is_written && Some(first.ip()) != node.established(AddressType::Internal));
    if let Some(first) = gained {
        let (ip, level) = (first.ip(), first.level.unwrap_or(Level::Trusted));
        if let Some((rival, until)) = facts.cluster.claims.rival(node, ip, level, facts.now) {
            facts.look_again_at(until);
            return Outcome::Contested { ip, level, rival };
        }
    }
    Outcome::Accepted { gains: gained.map(rules::Candidate::ip), warning: choice.warning.clone() }
}
