//! Keeps each Node's `NetworkUnavailable` condition at what its route says.

use std::{collections::BTreeMap, sync::Arc};

use super::BACKOFF;
use crate::{
    controllers::Shared,
    kubernetes::{self, Superseded, pod_network::set_network_condition},
    model::node::NetworkCondition,
    runtime::{Queue, Step},
};

struct Wanted {
    condition: NetworkCondition,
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

    /// `None` leaves the condition to others.
    pub fn want(&mut self, name: &Arc<str>, condition: Option<NetworkCondition>) {
        match condition {
            None => drop(self.wanted.remove(name)),
            Some(condition) if self.wanted.get(name).is_some_and(|wanted| wanted.condition == condition) => {}
            Some(condition) => {
                self.wanted.insert(name.clone(), Wanted { condition, superseded: Superseded::default() });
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
        if known.node.network == wanted.condition || wanted.superseded.contains(&known.version) {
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
