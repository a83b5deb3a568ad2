//! What should happen to one Node: a pure function of the Node, the store and the claims.
//!
//! It gathers facts that are new enough and hands them to the rules in [`crate::nodes::rules`]. It never waits: a fact that
//! is missing is noted as a lack, and the Node is assessed again when that has been read.

mod addresses;
mod facts;
mod identity;
mod lifecycle;
mod neighbours;
mod outcome;

use std::rc::Rc;

pub use outcome::Outcome;

use super::{claims::Claim, cluster::Cluster, entry::Entry};
use crate::{
    inventory::{Failure, MissingRead, Read, Stamp, Store},
    model::{InstanceId, Provider, Ready},
    nodes::{
        Settled, Standing,
        rules::{Change, Choice, Level, Problem, matching::MatchedBy, problem::Reason},
    },
    settings::Rules,
};
use facts::{Facts, Lacking};

#[derive(Debug)]
pub struct Assessment {
    pub outcome: Outcome,
    pub matched: Option<(InstanceId, MatchedBy)>,
    pub choice: Option<Choice>,
    /// Safe to write whatever the outcome: each part rests on facts that are new enough.
    pub change: Change,
    /// The addresses and the lifecycle are judged apart, so any outcome can come with these.
    pub lacks: Vec<MissingRead>,
    /// Why one of them could not be read.
    pub failure: Option<Failure>,
    /// When the outcome may change by time alone.
    pub look_again: Option<Stamp>,
    /// The reads that the outcome of the addresses rests on.
    pub(super) basis: Vec<Read>,
}

impl Assessment {
    pub(super) fn of(entry: &Entry, cluster: &Cluster, store: &Store, rules: &Rules, now: Stamp) -> Self {
        let facts = Facts::new(entry, cluster, store, rules, now);
        let mut this = Self {
            outcome: Outcome::Lacking,
            matched: None,
            choice: None,
            change: Change::default(),
            lacks: Vec::new(),
            failure: None,
            look_again: None,
            basis: Vec::new(),
        };
        this.outcome = this.match_and_address(&facts).unwrap_or(Outcome::Lacking);
        this.basis = facts.consulted();
        let matches_nothing = this.problem().is_some_and(|problem| problem.reason == Reason::InstanceNotFound);
        if !rules.controllers.node {
            this.change = Change::default();
            this.outcome = this.outcome.without_addresses();
        }
        if rules.controllers.lifecycle {
            let matched = this.matched.map(|(id, _)| id);
            if let Ok(Some(outcome)) = lifecycle::assess(&facts, matched, matches_nothing, &mut this.change) {
                this.outcome = outcome;
            }
        }
        (this.lacks, this.look_again) = facts.into_lacks();
        this.failure = this.lacks.iter().find_map(|lack| store.failure(&lack.read)).cloned();
        this
    }

    fn match_and_address(&mut self, facts: &Facts<'_>) -> Result<Outcome, Lacking> {
        let (node, controllers) = (facts.node, facts.rules.controllers);
        let could_be_deleted = controllers.lifecycle && node.is_new() && node.ready == Ready::Unknown;
        let (id, way) = match &node.provider {
            _ if !controllers.read_linode() => return Ok(Outcome::NotOurs(None)),
            Provider::Linode(id) => (*id, MatchedBy::ProviderId),
            Provider::Foreign(text) => return Ok(Outcome::NotOurs(node.is_new().then(|| Problem::foreign(text)))),
            Provider::Malformed(text) => return Ok(Outcome::Refused(Problem::malformed(node, text))),
            Provider::Unset if !controllers.node && !could_be_deleted => return Ok(Outcome::NotOurs(None)),
            Provider::Unset => match identity::identify(facts)? {
                Ok(found) => found,
                // Such a Node is probably no Linode at all.
                Err(problem) if !node.is_new() && problem.reason == Reason::InstanceNotFound => {
                    return Ok(Outcome::Unclaimed);
                }
                Err(problem) => return Ok(Outcome::Refused(problem)),
            },
        };
        self.matched = Some((id, way));
        if !controllers.settle_addresses() {
            return Ok(Outcome::Accepted { gains: None, warning: None });
        }
        let (outcome, choice) = addresses::assess(facts, id, &mut self.change)?;
        self.choice = choice;
        Ok(outcome)
    }

    /// What the Node's Warning Event says.
    pub fn problem(&self) -> Option<&Problem> {
        self.outcome.problem()
    }

    /// Whether the Node would gain a first InternalIP that any other Node's instance could turn out to have.
    pub fn gains_unlisted_vlan_address(&self) -> bool {
        let level = self.choice.as_ref().and_then(|choice| choice.first_internal()?.level);
        matches!(self.outcome, Outcome::Accepted { gains: Some(_), .. })
            && matches!(level, Some(Level::Declared | Level::Inferred))
    }

    /// The Node's next entry in the table of claims.
    pub(super) fn claim(&self, present: Claim, now: Stamp) -> Claim {
        match (&self.outcome, present) {
            (&Outcome::Accepted { gains, .. }, _) if gains.is_some() || self.change.provider.is_some() => {
                Claim::Reserved(gains)
            }
            (&Outcome::Contested { ip, level, .. }, Claim::Wants(.., since)) => Claim::Wants(ip, level, since),
            (&Outcome::Contested { ip, level, .. }, _) => Claim::Wants(ip, level, now),
            // Its write may be half done.
            (Outcome::Lacking, Claim::Reserved(_)) => present,
            // One bad instance must hold nobody up.
            (Outcome::Lacking, _) if self.failure.is_some() => Claim::None,
            (Outcome::Lacking, Claim::Undecided(_)) => present,
            (Outcome::Lacking, _) => Claim::Undecided(now),
            _ => Claim::None,
        }
    }

    /// What the other controllers are told. `None` while facts are lacking.
    pub fn standing(&self, store: &Store) -> Option<Standing> {
        if self.outcome == Outcome::Lacking {
            return None;
        }
        let Some((id, _)) = self.matched else { return Some(Standing::NoInstance) };
        let row = store.instance(id, Stamp::ANY).ok()?;
        let Some(instance) = row.value.clone() else { return Some(Standing::Gone) };
        let wiring = store.wiring(id, Stamp::ANY).ok()?;
        let (interfaces, as_of) = (wiring.value.interfaces.clone(), row.asked.min(wiring.asked));
        Some(Standing::Settled(Rc::new(Settled { instance, interfaces, choice: self.choice.clone()?, as_of })))
    }
}
