//! Keeps each Node's `NetworkUnavailable` condition at what its route says.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use tokio::time::Instant;

use super::BACKOFF;
use crate::{
    kubernetes::{self, Superseded},
    model::{Node, node::NetworkCondition},
    nodes::KnownNode,
    pod_network::kubernetes::set_network_condition,
    runtime::{Queue, Step, term::Shared},
};

/// Whether the write that initializes a Node should call its network unavailable. What the CNI has set is left.
pub fn awaits_route(shared: &Shared, node: &Node) -> bool {
    let rules = &shared.settings.rules;
    let nodes = shared.nodes.all();
    let (Some(network), Some(settled)) = (rules.pod_network, nodes.get(&node.name).and_then(KnownNode::settled)) else {
        return false;
    };
    node.network == NetworkCondition::Absent
        && network.will_route(node, &settled.interfaces, &rules.policy, shared.inventory.store().vpc_names())
}

struct Wanted {
    condition: NetworkCondition,
    from: Instant,
    superseded: Superseded,
}

pub struct Conditions<'a> {
    shared: &'a Shared,
    wanted: BTreeMap<Arc<str>, Wanted>,
    queue: Queue<'a, Arc<str>, Result<(), kubernetes::Error>>,
}

impl<'a> Conditions<'a> {
    pub fn new(shared: &'a Shared) -> Self {
        Self { shared, wanted: BTreeMap::new(), queue: Queue::new(shared.settings.concurrent_writes, BACKOFF) }
    }

    /// `None` leaves the condition as it is. [`NetworkCondition::Absent`] takes back a `True` of ours, and nothing else.
    pub fn want(&mut self, name: &Arc<str>, condition: Option<NetworkCondition>) {
        self.want_after(name, condition, Duration::ZERO);
    }

    pub fn want_after(&mut self, name: &Arc<str>, condition: Option<NetworkCondition>, delay: Duration) {
        match condition {
            None => drop(self.wanted.remove(name)),
            Some(condition) if self.wanted.get(name).is_some_and(|wanted| wanted.condition == condition) => {}
            Some(condition) => {
                let from = Instant::now() + delay;
                self.wanted.insert(name.clone(), Wanted { condition, from, superseded: Superseded::default() });
                self.queue.add_now(name.clone());
            }
        }
    }

    pub fn node_changed(&mut self, name: &Arc<str>) {
        if self.wanted.contains_key(name) {
            self.queue.add(name.clone());
        }
    }

    /// Starts or ends one write. Safe to cancel.
    pub async fn step(&mut self) {
        match self.queue.next().await {
            Step::Due(name) => self.start(name),
            Step::Ended(name, result) => self.finish(name, result),
        }
    }

    fn start(&mut self, name: Arc<str>) {
        let shared = self.shared;
        let nodes = shared.nodes.all();
        let (Some(known), Some(wanted)) = (nodes.get(&name), self.wanted.get_mut(&name)) else {
            return self.queue.done(name);
        };
        let is_right = match wanted.condition {
            NetworkCondition::Absent => !matches!(known.node.network, NetworkCondition::Unavailable(_)),
            _ => known.node.network == wanted.condition,
        };
        if is_right || wanted.superseded.contains(&known.version) {
            return self.queue.done(name);
        }
        if wanted.from > Instant::now() {
            self.queue.add_after(name.clone(), wanted.from - Instant::now());
            return self.queue.done(name);
        }
        wanted.superseded = Superseded::default();
        wanted.superseded.add(&known.version);
        let node = known.node.clone();
        let condition = wanted.condition.clone();
        self.queue.start(name, async move { set_network_condition(&shared.kube, &node, &condition).await });
    }

    fn finish(&mut self, name: Arc<str>, result: Result<(), kubernetes::Error>) {
        let Err(error) = result else { return self.queue.done(name) };
        if let Some(wanted) = self.wanted.get_mut(&name) {
            wanted.superseded = Superseded::default();
        }
        if self.queue.failed(name.clone()).is_power_of_two() && !error.is_outdated() {
            tracing::warn!(node = %name, %error, "cannot write condition NetworkUnavailable; retrying");
        }
    }
}
