//! Tells operators what happened, once: Events, log lines and the Node gauges.

use std::{collections::HashMap, sync::Arc};

use super::writes::Done;
use crate::{
    decision::{lifecycle::Blocker, problem::Reason},
    kubernetes::{Action, Notice, Problems, Recorder},
    model::Node,
    planner::Verdict,
    telemetry::{Metrics, NodeState},
};

#[derive(Clone, Copy, PartialEq, Eq)]
struct Standing {
    state: NodeState,
    reason: Option<Reason>,
    blocker: Option<Blocker>,
}

pub(super) struct Reports {
    pub recorder: Recorder,
    problems: Problems<Arc<str>>,
    metrics: Arc<Metrics>,
    nodes: HashMap<Arc<str>, Standing>,
}

impl Reports {
    pub fn new(client: kube::Client, reporter: String, metrics: Arc<Metrics>) -> Self {
        let recorder = Recorder::new(client, reporter);
        Self { problems: Problems::new(recorder.clone()), recorder, metrics, nodes: HashMap::new() }
    }

    pub fn report(&mut self, node: &Node, verdict: &Verdict) {
        let previous = self.nodes.get(&node.name);
        // While a Node is being looked at again, what was said about it stands.
        if verdict.pending && verdict.problem.is_none() && previous.is_some_and(|said| said.reason.is_some()) {
            return;
        }
        let state = match verdict {
            Verdict { refused: true, .. } => NodeState::Refused,
            Verdict { ignored: true, .. } => NodeState::Ignored,
            _ if node.is_new() => NodeState::Pending,
            _ => NodeState::Initialized,
        };
        let standing = Standing { state, reason: verdict.problem.as_ref().map(|p| p.reason), blocker: verdict.blocker };
        let before = previous.copied();
        if before != Some(standing) {
            before.into_iter().for_each(|before| self.count(before, -1));
            self.count(standing, 1);
        }
        let warning = verdict.problem.as_ref().map(|p| Notice::warning(node, p.reason.into(), &p.message));
        self.problems.set(node.name.clone(), warning);
        self.nodes.insert(node.name.clone(), standing);
    }

    pub fn wrote(&mut self, done: &Done) {
        let node = &done.node;
        match &done.action {
            Action::Change(change) if change.initialize => {
                self.metrics.node_initialized(done.appeared.elapsed());
                tracing::info!(node = %node.name, "initialized: {}", change.summary(node).join("; "));
            }
            Action::Change(change) => tracing::info!(node = %node.name, "updated: {}", change.summary(node).join("; ")),
            Action::Delete(id) => {
                let note = format!("Deleted the Node: Linode {id} no longer exists and its kubelet is silent.");
                self.metrics.deleted.inc();
                tracing::info!(node = %node.name, "{note}");
                self.recorder.record(Notice::normal(node, "DeletingNode", &note));
            }
        }
    }

    pub fn forget(&mut self, name: &str) {
        self.problems.clear(name);
        if let Some(said) = self.nodes.remove(name) {
            self.count(said, -1);
        }
    }

    fn count(&self, standing: Standing, delta: i64) {
        self.metrics.count_node(standing.state, standing.reason, standing.blocker, delta);
    }
}
