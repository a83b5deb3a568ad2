//! The reconcile loop: one task that feeds the planner and carries out its verdicts.

mod process;
mod reports;
mod reverts;
mod writes;

use std::{collections::HashSet, rc::Rc, sync::Arc, time::Duration};

use futures::StreamExt;
use kube::{Api, runtime::watcher::Event};
pub use process::{lead_alone, run};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use self::{reports::Reports, reverts::Reverts, writes::Writes};
use crate::{
    inventory::Inventory,
    kubernetes::{self, Action, NodeObject},
    linode,
    planner::Planner,
    service_addresses::ServiceAddresses,
    settings::Settings,
    telemetry::{Health, Metrics},
};

const DRAIN_DEADLINE: Duration = Duration::from_secs(5);

/// What outlives a term as leader.
struct Context {
    settings: Settings,
    kube: kube::Client,
    linode: Rc<linode::Client>,
    identity: String,
    metrics: Arc<Metrics>,
    health: Arc<Health>,
}

/// Owns every request that it makes, so dropping it stops all writes at once.
struct Controller<'a> {
    context: &'a Context,
    planner: Planner,
    writes: Writes,
    reverts: Reverts,
    reports: Reports,
    services: ServiceAddresses,
    listing: Listing,
}

/// A list of all Nodes that is under way.
#[derive(Default)]
struct Listing {
    /// Every page is a part of the snapshot that the first one fixed, so no Node in it is younger than this.
    snapshot: Option<Instant>,
    unseen: HashSet<Arc<str>>,
}

impl<'a> Controller<'a> {
    fn new(context: &'a Context) -> Self {
        let Context { settings, kube, metrics, .. } = context;
        let (rules, linode) = (settings.rules.clone(), context.linode.clone());
        let reads_linode = rules.controllers.node || rules.controllers.lifecycle;
        let inventory = if reads_linode {
            Inventory::kept_current(linode, rules.refresh_interval)
        } else {
            Inventory::one_off(linode)
        };
        Self {
            context,
            writes: Writes::new(kube.clone(), settings.concurrent_writes, metrics.clone()),
            reverts: Reverts::default(),
            reports: Reports::new(kube.clone(), context.identity.clone(), metrics.clone()),
            services: ServiceAddresses::new(kube.clone(), rules.controllers.service_addresses),
            planner: Planner::new(inventory, rules),
            listing: Listing::default(),
        }
    }

    async fn run(mut self, stop: &CancellationToken) {
        let mut nodes = kubernetes::follow(Api::<NodeObject>::all(self.context.kube.clone())).ready_chunks(256);
        let recorder = self.reports.recorder.clone();
        let mut recording = std::pin::pin!(recorder.run());
        let mut stopped = std::pin::pin!(stop.cancelled());
        loop {
            self.context.health.beat();
            tokio::select! {
                () = &mut stopped => break,
                Some(events) = nodes.next() => self.observe_all(events),
                () = self.planner.wait() => {}
                done = self.writes.next() => self.finish(done),
                () = &mut recording => {}
                () = self.services.wait() => {}
            }
            self.step();
        }
        let drain = async {
            while self.writes.is_busy() {
                let done = self.writes.next().await;
                self.finish(done);
            }
        };
        let _ = tokio::time::timeout(DRAIN_DEADLINE, drain).await;
    }

    fn step(&mut self) {
        let now = Instant::now();
        self.writes.release_rested(&mut self.planner.cluster, now);
        self.reverts.wake_rested(&mut self.planner.cluster, now);
        self.planner.step(|entry, mut verdict| {
            self.reverts.restrain(&entry.node, &mut verdict, now);
            self.reports.report(&entry.node, &verdict);
            let change = (!verdict.change.is_empty()).then_some(Action::Change(verdict.change));
            self.writes.propose(&entry.node, verdict.delete.map(Action::Delete).or(change));
        });
        self.writes.start(&mut self.planner.cluster);
        self.services.step(&self.planner.cluster, now);
    }

    fn finish(&mut self, done: writes::Done) {
        let cluster = &mut self.planner.cluster;
        if done.written.result.is_ok() {
            if cluster.get(&done.node.name).is_some() {
                self.reverts.wrote(&done.node.name, &done.action);
            }
            self.reports.wrote(&done);
        }
        self.writes.finish(done, cluster);
    }

    fn observe_all(&mut self, events: Vec<Event<NodeObject>>) {
        let first_page = self.listing.snapshot.is_none();
        events.into_iter().for_each(|event| self.observe(event));
        if first_page && !self.planner.cluster.is_listed() {
            self.planner.read_ahead();
        }
    }

    fn observe(&mut self, event: Event<NodeObject>) {
        match event {
            Event::Init => {
                let unseen = self.planner.cluster.entries().map(|entry| entry.node.name.clone()).collect();
                self.listing = Listing { snapshot: None, unseen };
            }
            Event::InitApply(object) => {
                let seen = *self.listing.snapshot.get_or_insert_with(Instant::now);
                self.apply(object, seen);
            }
            Event::InitDone => {
                std::mem::take(&mut self.listing).unseen.iter().for_each(|name| self.forget(name));
                self.planner.cluster.mark_listed();
                self.services.nodes_changed();
                self.context.health.mark_ready();
            }
            Event::Apply(object) => self.apply(object, Instant::now()),
            Event::Delete(object) => self.forget(&object.into_parts().0.name),
        }
    }

    fn apply(&mut self, object: NodeObject, seen: Instant) {
        let (node, version) = object.into_parts();
        let name = node.name.clone();
        self.listing.unseen.remove(&name);
        if self.planner.cluster.get(&name).is_some_and(|entry| entry.node.uid != node.uid) {
            self.forget(&name);
        }
        if self.planner.observe(node, version, seen) {
            self.services.nodes_changed();
        }
        self.writes.release_if_current(&name, &mut self.planner.cluster);
    }

    fn forget(&mut self, name: &str) {
        self.planner.forget(name);
        self.writes.forget(name);
        self.reverts.forget(name);
        self.reports.forget(name);
        self.services.nodes_changed();
    }
}
