//! The Node controller: it feeds the watch to the [`Tracker`], and carries out each [`Assessment`].

mod assessment;
mod claims;
mod cluster;
mod entry;
mod reports;
mod reverts;
mod tracker;
mod writes;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

pub use assessment::{Assessment, Outcome};
use futures::StreamExt;
use kube::{Api, runtime::watcher::Event};
use tokio::time::{MissedTickBehavior, interval};
pub use tracker::Tracker;

use super::writer::Action;
use crate::{
    inventory::{News, Stamp},
    kubernetes::{NodeObject, Watch},
    model::Labels,
    runtime::{
        Step,
        term::{Context, Shared},
    },
};
use reports::Reports;
use reverts::Reverts;
use writes::{Done, Writes};

const HEARTBEAT: Duration = Duration::from_secs(10);

struct Controller<'a> {
    shared: &'a Shared,
    tracker: Tracker<'a>,
    writes: Writes<'a>,
    reverts: Reverts,
    reports: Reports<'a>,
    listing: Listing,
}

/// A list of all Nodes that is under way.
#[derive(Default)]
struct Listing {
    /// Every page is a part of the snapshot that the first one fixed, so no Node in it is younger than this.
    snapshot: Option<Stamp>,
    unseen: BTreeSet<Arc<str>>,
}

pub async fn run(shared: &Shared, context: &Context) {
    let mut controller = Controller {
        shared,
        tracker: Tracker::new(&shared.inventory, &shared.settings.rules),
        writes: Writes::new(shared),
        reverts: Reverts::default(),
        reports: Reports::new(shared),
        listing: Listing::default(),
    };
    let watch = Watch { outage: context.node_outage.clone(), ..Watch::default() };
    let mut events = watch.follow(Api::<NodeObject>::all(shared.kube.clone())).ready_chunks(256);
    let mut news = shared.inventory.subscribe();
    let mut heartbeat = interval(HEARTBEAT);
    heartbeat.set_missed_tick_behavior(MissedTickBehavior::Skip);
    loop {
        let mut due = None;
        tokio::select! {
            biased;
            _ = heartbeat.tick() => context.health.beat(),
            step = controller.writes.next() => match step {
                Step::Due(name) => due = Some(name),
                Step::Ended(_, done) => controller.finish(done),
            },
            Some(events) = events.next() => {
                if controller.observe_all(events) {
                    context.health.mark_ready();
                }
            }
            Some(item) = news.recv() => controller.hear(&item),
            () = controller.tracker.alarm() => {}
        }
        while let Ok(item) = news.try_recv() {
            controller.hear(&item);
        }
        controller.step();
        if let Some(name) = due {
            controller.write(&name);
        }
    }
}

impl Controller<'_> {
    fn hear(&mut self, news: &News) {
        if let News::FeedWorks(works) = news {
            self.shared.metrics.event_feed_up.set((*works).into());
        }
        self.tracker.hear(news);
    }

    fn step(&mut self) {
        while let Some(name) = self.tracker.next_due() {
            if let Some(action) = self.review(&name)
                && let Some(entry) = self.tracker.cluster.get(&name)
            {
                self.writes.queue(entry, &action);
            }
        }
    }

    /// A Node is assessed again when its turn comes, so that no write rests on what was true when it was queued.
    fn write(&mut self, name: &Arc<str>) {
        match self.review(name) {
            Some(action) => self.writes.start(name, action, &mut self.tracker),
            None => self.writes.skip(name),
        }
        self.step();
    }

    /// Assesses a Node, tells those who should know, and returns what should be done to it.
    fn review(&mut self, name: &Arc<str>) -> Option<Action> {
        let mut assessment = self.tracker.assess(name)?;
        let node = self.tracker.cluster.get(name)?.node.clone();
        let restraint = self.reverts.restrain(&node, &mut assessment.change);
        if let Some(until) = restraint.as_ref().and_then(|restraint| restraint.until) {
            self.tracker.look_again(name, until);
        }
        let problem = assessment.problem().cloned();
        let problem = problem.or(restraint.map(|restraint| restraint.problem));
        let problem = problem.or_else(|| self.tracker.delay(name, &assessment));
        self.reports.report(&node, &assessment.outcome, problem.as_ref());
        if self.shared.settings.rules.controllers.read_nodes() {
            self.shared.nodes.put_standing(name, assessment.standing(&self.shared.inventory.store()));
        }
        match assessment.outcome {
            Outcome::Delete(id) => Some(Action::Delete(id)),
            _ => (!assessment.change.is_empty()).then_some(Action::Change(assessment.change)),
        }
    }

    fn finish(&mut self, done: Done) {
        self.reports.wrote(&done);
        let is_present = self.tracker.cluster.get(&done.node.name).is_some_and(|entry| entry.node.uid == done.node.uid);
        if is_present {
            self.reverts.wrote(&done);
            self.writes.finish(done, &mut self.tracker);
        } else {
            self.writes.skip(&done.node.name);
        }
    }

    /// Returns whether a list of all Nodes has ended.
    fn observe_all(&mut self, events: Vec<Event<NodeObject>>) -> bool {
        let mut is_listed = false;
        for event in events {
            is_listed |= matches!(event, Event::InitDone);
            self.observe(event);
        }
        is_listed
    }

    fn observe(&mut self, event: Event<NodeObject>) {
        let now = self.shared.inventory.now();
        match event {
            Event::Init => {
                let unseen = self.tracker.cluster.entries().map(|entry| entry.node.name.clone()).collect();
                self.listing = Listing { snapshot: None, unseen };
            }
            Event::InitApply(object) => {
                let snapshot = *self.listing.snapshot.get_or_insert(now);
                self.apply(object, snapshot);
            }
            Event::InitDone => {
                for name in std::mem::take(&mut self.listing).unseen {
                    self.forget(&name);
                }
                self.tracker.mark_listed();
                self.shared.nodes.mark_listed();
            }
            Event::Apply(object) => self.apply(object, now),
            Event::Delete(object) => self.forget(&object.into_parts().0.name),
        }
    }

    fn apply(&mut self, object: NodeObject, seen: Stamp) {
        let (mut node, version) = object.into_parts();
        let controllers = self.shared.settings.rules.controllers;
        if !controllers.service && !controllers.service_addresses {
            node.labels = Labels::default();
        }
        let name = node.name.clone();
        self.listing.unseen.remove(&name);
        if self.tracker.cluster.get(&name).is_some_and(|entry| entry.node.uid != node.uid) {
            self.forget(&name);
        }
        self.tracker.observe(node, version, seen);
        if let Some(entry) = self.tracker.cluster.get(&name).filter(|_| controllers.read_nodes()) {
            self.shared.nodes.put_node(&entry.node, &entry.version);
        }
    }

    fn forget(&mut self, name: &Arc<str>) {
        self.tracker.forget(name);
        self.reverts.forget(name);
        self.reports.forget(name);
        self.shared.nodes.remove(name);
    }
}
