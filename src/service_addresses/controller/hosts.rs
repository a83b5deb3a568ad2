//! Tells when the Nodes have changed in a way that can change a Service's list.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use tokio::{
    sync::mpsc::UnboundedReceiver,
    time::{Instant, sleep_until},
};

use crate::{
    fingerprint,
    model::{LabelSelector, Power, Ready},
    nodes::{KnownNode, Nodes, Standing, rules::eligibility},
    service_addresses::rules::Host,
};

/// Every Service is worked out again after a change, so changes that come this close together share one pass.
const PASS_INTERVAL: Duration = Duration::from_millis(250);

pub fn host(known: &KnownNode) -> Host<'_> {
    let running = match &known.standing {
        Standing::Settled(settled) => Some(settled.instance.power == Power::Running),
        Standing::Gone => Some(false),
        Standing::Unknown | Standing::NoInstance => None,
    };
    Host { node: &known.node, running }
}

pub struct HostChanges<'a> {
    nodes: &'a Nodes,
    names: UnboundedReceiver<Arc<str>>,
    /// Of the Nodes that could count for some Service.
    outlines: BTreeMap<Arc<str>, u64>,
    has_changed: bool,
    next_pass: Instant,
}

impl<'a> HostChanges<'a> {
    pub fn new(nodes: &'a Nodes) -> Self {
        let outlines = nodes.all().iter().filter_map(|(name, known)| Some((name.clone(), outline(known)?))).collect();
        Self { nodes, names: nodes.subscribe(), outlines, has_changed: false, next_pass: Instant::now() }
    }

    /// Safe to cancel.
    pub async fn changed(&mut self) {
        loop {
            tokio::select! {
                biased;
                () = sleep_until(self.next_pass), if self.has_changed => break,
                Some(name) = self.names.recv() => self.observe(name),
            }
        }
        self.has_changed = false;
        self.next_pass = Instant::now() + PASS_INTERVAL;
    }

    fn observe(&mut self, name: Arc<str>) {
        let now = self.nodes.all().get(&name).and_then(outline);
        let before = match now {
            Some(outline) => self.outlines.insert(name, outline),
            None => self.outlines.remove(&name),
        };
        self.has_changed |= before != now;
    }
}

/// Stands for all that [`crate::service_addresses::rules::ingress`] reads of a Node.
fn outline(known: &KnownNode) -> Option<u64> {
    let node = &known.node;
    let is_ready = node.ready == Ready::True;
    let is_usable = is_ready || host(known).may_be_running();
    eligibility::counts(node, &LabelSelector::default())
        .then(|| fingerprint(&(is_ready, is_usable, &node.addresses, &node.labels)))
}
