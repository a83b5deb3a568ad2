//! Gathers the evidence for the shutdown taint and for deletion.

use super::{
    Outcome,
    facts::{Facts, Lacking},
};
use crate::{
    inventory::{Fact, MissingRead, Read, Stamp},
    model::{Instance, InstanceId, Provider, Ready},
    nodes::rules::{
        Change, Problem,
        lifecycle::{self, Deletion, TokenView},
    },
};

/// Returns an outcome only where it replaces that of the addresses.
pub(super) fn assess(
    facts: &Facts<'_>,
    matched: Option<InstanceId>,
    matches_nothing: bool,
    change: &mut Change,
) -> Result<Option<Outcome>, Lacking> {
    let node = facts.node;
    let after = facts.entry.since.max(facts.entry.unready_since);
    let is_silent = node.ready == Ready::Unknown && !node.deleting;
    let id = match matched.or(lifecycle::subject(node)) {
        None if matches_nothing && is_silent && node.is_new() => deleted_namesake(facts, after)?,
        known => known,
    };
    let Some(id) = id else { return Ok(None) };
    let row = if node.ready == Ready::True { None } else { Some(facts.instance(id, after)?) };
    let power = row.and_then(|row| row.value.as_ref()).map(|instance| instance.power);
    if let Some(shut_down) = lifecycle::is_shut_down(node.ready, power) {
        change.mark_shut_down(node, shut_down);
    }
    let is_deletable = is_silent && (node.provider == Provider::Linode(id) || matches_nothing);
    match row.filter(|row| row.value.is_none() && is_deletable) {
        Some(miss) => judge(facts, id, miss).map(Some),
        None => Ok(None),
    }
}

/// For a Node whose instance died before we ever matched it.
fn deleted_namesake(facts: &Facts<'_>, after: Stamp) -> Result<Option<InstanceId>, Lacking> {
    let read = Read::Deletion(facts.node.name.clone(), facts.node.created);
    Ok(facts.finding(read, after)?.ids.first().copied())
}

/// Proof takes reads in this order, all under one token: 404s, a witness, and a last 404.
fn judge(facts: &Facts<'_>, id: InstanceId, miss: &Fact<Option<Instance>>) -> Result<Outcome, Lacking> {
    let (store, grace) = (facts.store, facts.rules.deletion_grace);
    let read_again = |after| facts.lack(MissingRead { read: Read::Instance(id), after });
    let absence = store.record(id).and_then(|record| record.absence(facts.now));
    let (absence, first_miss) = absence.ok_or_else(|| read_again(miss.answered))?;

    let confirmed = if absence.announced { first_miss } else { first_miss.plus(grace) };
    // A Node whose instance is gone is refused, and so has it read again from time to time.
    let witness = store.witness(facts.cluster.witnesses(), confirmed, Stamp::ANY, facts.now);
    let restricted = store.restricted(first_miss);
    let seen = witness.clone().ok().flatten();
    let view = TokenView {
        sees_ready_node: witness.as_ref().ok().map(Option::is_some),
        missed_since: seen.is_some_and(|seen| miss.is_newer_than(seen)),
        restricted: restricted.as_ref().ok().map(|restricted| restricted.value),
    };
    match lifecycle::judge(facts.node.ready, absence, view, grace) {
        Deletion::Delete => Ok(Outcome::Delete(id)),
        Deletion::Blocked(blocker) => Ok(Outcome::Kept(blocker, Problem::deletion_blocked(facts.node, id, blocker))),
        Deletion::KubeletAlive => Ok(Outcome::Gone),
        Deletion::Confirm if confirmed > facts.now => {
            facts.look_again_at(confirmed);
            Ok(Outcome::Gone)
        }
        Deletion::Confirm | Deletion::NeedLastMiss => Err(read_again(facts.now)),
        Deletion::NeedWitness => facts.need(witness).map(|_| Outcome::Gone),
        Deletion::NeedProfile => facts.need(restricted).map(|_| Outcome::Gone),
    }
}
