//! Tells operators what happened, once: Events, log lines and the Node gauges.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use super::{Outcome, writes::Done};
use crate::{
    kubernetes::{Notice, Problems},
    model::{AddressType, Node, address::first_of},
    nodes::{
        rules::{Change, Problem, lifecycle::Blocker, problem::Reason},
        writer::Action,
    },
    runtime::{
        telemetry::{NodeState, WriteOutcome},
        term::Shared,
    },
};

/// A new Node whose writes have failed for this long gets an Event.
const FAILING_WORTH_TELLING: Duration = Duration::from_secs(15);

/// The labels that a Node is counted under.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Tally {
    state: NodeState,
    reason: Option<Reason>,
    blocker: Option<Blocker>,
}

pub(super) struct Reports<'a> {
    shared: &'a Shared,
    problems: Problems<Arc<str>>,
    failing_writes: Problems<Arc<str>>,
    tallies: BTreeMap<Arc<str>, Tally>,
}

impl<'a> Reports<'a> {
    pub fn new(shared: &'a Shared) -> Self {
        let problems = || Problems::new(shared.recorder.clone());
        Self { shared, problems: problems(), failing_writes: problems(), tallies: BTreeMap::new() }
    }

    pub fn report(&mut self, node: &Node, outcome: &Outcome, problem: Option<&Problem>) {
        let before = self.tallies.get(&node.name).copied();
        // While a Node is being looked at again, what was said about it stands.
        let is_open = matches!(outcome, Outcome::Lacking | Outcome::Contested { .. } | Outcome::Gone);
        let was_said = |said: Tally| said.reason.is_some() && (*outcome != Outcome::Gone || said.blocker.is_some());
        if is_open && problem.is_none() && before.is_some_and(was_said) {
            return;
        }
        let state = match outcome {
            Outcome::Refused(_) => NodeState::Refused,
            Outcome::NotOurs(_) | Outcome::Unclaimed => NodeState::Ignored,
            _ if node.is_new() => NodeState::Pending,
            _ => NodeState::Initialized,
        };
        let blocker = if let Outcome::Kept(blocker, _) = outcome { Some(*blocker) } else { None };
        let tally = Tally { state, reason: problem.map(|problem| problem.reason), blocker };
        if before != Some(tally) {
            self.count(before, -1);
            self.count(Some(tally), 1);
            self.tallies.insert(node.name.clone(), tally);
        }
        let warning = problem.map(|problem| Notice::warning(node, problem.reason.into(), &problem.message));
        self.problems.set(node.name.clone(), warning);
    }

    pub fn wrote(&mut self, done: &Done) {
        let (node, metrics) = (&*done.node, &self.shared.metrics);
        match &done.written.result {
            Ok(()) => metrics.node_write(WriteOutcome::Ok),
            Err(error) if error.is_outdated() => return metrics.node_write(WriteOutcome::Conflict),
            Err(error) => {
                metrics.node_write(WriteOutcome::Error);
                if node.is_new()
                    && done.appeared.elapsed() >= FAILING_WORTH_TELLING
                    && self.tallies.contains_key(&node.name)
                {
                    let note = format!("The Node waits because it cannot be written: {error}");
                    self.failing_writes.set(node.name.clone(), [Notice::warning(node, "NodeWriteFailing", &note)]);
                }
                return;
            }
        }
        self.failing_writes.clear(&*node.name);
        match &done.action {
            Action::Change(change) if change.initialize => {
                metrics.node_initialized(done.appeared.elapsed());
                tracing::info!(node = %node.name, "initialized: {}", change.summary(node).join("; "));
            }
            Action::Change(change) => {
                tracing::info!(node = %node.name, "updated: {}", change.summary(node).join("; "));
                self.record_move(node, change);
            }
            Action::Delete(id) => {
                let note = format!("Deleted the Node: Linode {id} no longer exists and its kubelet is silent.");
                metrics.deleted.inc();
                tracing::info!(node = %node.name, "{note}");
                self.shared.recorder.record(Notice::normal(node, "DeletingNode", &note));
            }
        }
    }

    fn record_move(&self, node: &Node, change: &Change) {
        let Some((before, addresses)) = node.established(AddressType::Internal).zip(change.addresses.as_ref()) else {
            return;
        };
        let after = first_of(addresses, AddressType::Internal);
        if after != Some(before) {
            let after = after.map_or("none".into(), |ip| ip.to_string());
            let note = format!(
                "The first InternalIP moved from {before} to {after}. Programs that read it only at start-up, as most \
                 CNIs do, need a restart on this Node."
            );
            self.shared.recorder.record(Notice::warning(node, "InternalIPMoved", &note));
        }
    }

    pub fn forget(&mut self, name: &str) {
        self.problems.clear(name);
        self.failing_writes.clear(name);
        let tally = self.tallies.remove(name);
        self.count(tally, -1);
    }

    fn count(&self, tally: Option<Tally>, delta: i64) {
        if let Some(Tally { state, reason, blocker }) = tally {
            self.shared.metrics.count_node(state, reason, blocker, delta);
        }
    }
}
