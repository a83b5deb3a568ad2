//! Keeps each Node's `NetworkUnavailable` condition at what its route says.

use std::{collections::BTreeMap, sync::Arc};

use super::{FIRST_REST, LONGEST_REST};
use crate::{
    controllers::{InFlight, Queue, Shared},
    kubernetes::{self, pod_network::set_network_condition},
    model::node::NetworkCondition,
};

struct Wanted {
    condition: NetworkCondition,
    /// The Node's version when we last wrote it. While the watch still shows that one, it is behind.
    written_over: Option<Box<str>>,
}

pub struct Conditions<'a> {
    shared: &'a Shared,
    wanted: BTreeMap<Arc<str>, Wanted>,
    queue: Queue<Arc<str>>,
    running: InFlight<Arc<str>, Result<(), kubernetes::Error>>,
}

impl<'a> Conditions<'a> {
    pub fn new(shared: &'a Shared) -> Self {
        let queue = Queue::new(FIRST_REST, LONGEST_REST);
        Self { shared, wanted: BTreeMap::new(), queue, running: InFlight::new(shared.settings.concurrent_writes) }
    }

    /// `None` leaves the condition to others.
    pub fn want(&mut self, name: &Arc<str>, condition: Option<NetworkCondition>) {
        match condition {
            None => drop(self.wanted.remove(name)),
            Some(condition) if self.wanted.get(name).is_some_and(|wanted| wanted.condition == condition) => {}
            Some(condition) => {
                self.wanted.insert(name.clone(), Wanted { condition, written_over: None });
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
        tokio::select! {
            biased;
            ended = self.running.next() => {
                if let Some((name, result)) = ended {
                    self.finish(name, result);
                }
            }
            name = self.queue.next(), if self.running.has_room() => self.start(name),
        }
    }

    fn start(&mut self, name: Arc<str>) {
        let shared = self.shared;
        let nodes = shared.nodes.all();
        let (Some(known), Some(wanted)) = (nodes.get(&name), self.wanted.get_mut(&name)) else {
            return self.queue.done(name);
        };
        if known.node.network == wanted.condition || wanted.written_over.as_ref() == Some(&known.version) {
            return self.queue.done(name);
        }
        wanted.written_over = Some(known.version.clone());
        let kube = shared.kube.clone();
        let node = known.node.clone();
        let condition = wanted.condition.clone();
        self.running.start(name, async move { set_network_condition(&kube, &node, &condition).await });
    }

    fn finish(&mut self, name: Arc<str>, result: Result<(), kubernetes::Error>) {
        let Err(error) = result else { return self.queue.done(name) };
        if let Some(wanted) = self.wanted.get_mut(&name) {
            wanted.written_over = None;
        }
        if self.queue.failed(name.clone()).is_power_of_two() && !error.is_outdated() {
            tracing::warn!(node = %name, %error, "cannot write condition NetworkUnavailable; retrying");
        }
    }
}
