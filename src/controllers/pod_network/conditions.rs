//! Keeps each Node's `NetworkUnavailable` condition at what its route says.

use std::{collections::BTreeMap, sync::Arc};

use futures::{StreamExt, future::LocalBoxFuture, stream::FuturesUnordered};

use super::{FIRST_REST, LONGEST_REST};
use crate::{
    controllers::{Queue, Shared},
    kubernetes::{self, pod_network::set_network_condition},
    model::node::NetworkCondition,
};

struct Wanted {
    condition: NetworkCondition,
    /// The Node's version when we last wrote it. While the watch still shows that one, it is behind.
    written_over: Option<Box<str>>,
}

type Sent = (Arc<str>, Result<(), kubernetes::Error>);

pub struct Conditions<'a> {
    shared: &'a Shared,
    wanted: BTreeMap<Arc<str>, Wanted>,
    queue: Queue<Arc<str>>,
    running: FuturesUnordered<LocalBoxFuture<'a, Sent>>,
}

impl<'a> Conditions<'a> {
    pub fn new(shared: &'a Shared) -> Self {
        let queue = Queue::new(FIRST_REST, LONGEST_REST);
        Self { shared, wanted: BTreeMap::new(), queue, running: FuturesUnordered::new() }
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
            Some((name, result)) = self.running.next() => self.finish(name, result),
            name = self.queue.next(), if self.running.len() < self.shared.settings.concurrent_writes => self.start(name),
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
        let (node, condition) = (known.node.clone(), wanted.condition.clone());
        self.running
            .push(Box::pin(async move { (name, set_network_condition(&shared.kube, &node, &condition).await) }));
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
