//! Decides when an instance's ranges are looked at.

mod node_route;
mod outcome;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use futures::{FutureExt, StreamExt, future::LocalBoxFuture, stream::FuturesUnordered};
use ipnet::Ipv4Net;
use tokio::time::{Instant, sleep, sleep_until};

use super::{
    BACKOFF,
    conditions::Conditions,
    ranges::{Outcome, RangeWriter, Writes},
};
use crate::{
    inventory::{News, Stamp},
    kubernetes::Problems,
    linode::{Error, Lane},
    model::{InstanceId, Node, Provider, node::NetworkCondition},
    nodes::{KnownNode, Standing},
    pod_network::rules::{
        Seniority,
        routes::{Demand, Departed, Resident, Route},
    },
    runtime::{Queue, Step, backoff, term::Shared},
};
use node_route::NodeRoute;
use outcome::held_elsewhere;

/// Leaves connections for the other work in [`Lane::Change`].
const PARALLEL_INSTANCES: usize = 48;
/// When events name this many instances at once, a survey is cheaper than a read of each.
const MANY_INSTANCES: usize = 32;
/// Between surveys while the event feed is down.
const INTERVAL_WITHOUT_EVENTS: Duration = Duration::from_secs(30);
/// For one from another allocator. Some CNIs have their own, and their Nodes never get a pod CIDR.
const LONGEST_WAIT_FOR_POD_CIDR: Duration = Duration::from_secs(60);

/// The look that an instance is due.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Look {
    /// In a survey that began after this moment. It is read only if that shows something new.
    InSurvey(Stamp),
    Read,
}

/// The instance of one of our Nodes, or of a deleted Node whose range may still be on it.
#[derive(Default)]
struct Tracked {
    nodes: Vec<Arc<str>>,
    departed: Vec<Departed>,
    due: Option<Look>,
}

struct Controller<'a> {
    shared: &'a Shared,
    cluster: Ipv4Net,
    writer: &'a RangeWriter<'a>,
    members: BTreeMap<Arc<str>, NodeRoute>,
    seniority: Seniority,
    instances: BTreeMap<InstanceId, Tracked>,
    queue: Queue<'a, InstanceId, (Demand, Result<Outcome, Error>)>,
    /// Empty, or the one wait for a survey.
    surveying: FuturesUnordered<LocalBoxFuture<'a, ()>>,
    reading_ahead: FuturesUnordered<LocalBoxFuture<'a, ()>>,
    failed_surveys: u32,
    last_survey_of_all: Instant,
    survey_interval: Duration,
    conditions: Conditions<'a>,
    problems: Problems<Arc<str>>,
}

pub async fn run(shared: &Shared, cluster: Ipv4Net) {
    let mut news = shared.inventory.subscribe();
    shared.nodes.listed().await;
    let mut changes = shared.nodes.subscribe();
    let writer = RangeWriter::new(shared, cluster);
    let mut controller = Controller::new(shared, cluster, &writer);
    let mut heard = Vec::new();
    loop {
        tokio::select! {
            biased;
            Some(()) = controller.reading_ahead.next() => {}
            Some(name) = changes.recv() => {
                controller.observe(&name, Look::Read);
                controller.read_ahead(&name);
            }
            Some(()) = controller.surveying.next() => controller.surveyed(),
            1.. = news.recv_many(&mut heard, 4096) => controller.hear(&std::mem::take(&mut heard)),
            step = controller.queue.next() => match step {
                Step::Due(id) => controller.start(id),
                Step::Ended(id, (demand, result)) => controller.finish(id, &demand, result),
            },
            () = controller.conditions.step() => {}
            () = sleep_until(controller.last_survey_of_all + controller.survey_interval) => controller.survey_all(),
        }
    }
}

impl<'a> Controller<'a> {
    fn new(shared: &'a Shared, cluster: Ipv4Net, writer: &'a RangeWriter<'a>) -> Self {
        let mut controller = Self {
            shared,
            cluster,
            writer,
            members: BTreeMap::new(),
            seniority: Seniority::default(),
            instances: BTreeMap::new(),
            queue: Queue::new(PARALLEL_INSTANCES, BACKOFF),
            surveying: FuturesUnordered::new(),
            reading_ahead: FuturesUnordered::new(),
            failed_surveys: 0,
            last_survey_of_all: Instant::now(),
            survey_interval: shared.settings.rules.refresh_interval,
            conditions: Conditions::new(shared),
            problems: Problems::new(shared.recorder.clone()),
        };
        let mut nodes = Vec::from_iter(shared.nodes.all().values().cloned());
        // Of two Nodes that were created in one second, the lower resource version is the likelier to be the older.
        nodes.sort_by_key(|known| known.version.parse::<u64>().ok());
        for known in nodes {
            controller.observe(&known.node.name, Look::InSurvey(Stamp::ANY));
        }
        // Even with no Node yet: the first to join should find the VPC's names known.
        controller.await_survey(Stamp::ANY);
        controller
    }

    fn observe(&mut self, name: &Arc<str>, look: Look) {
        let node = self.shared.nodes.all().get(name).map(|known| known.node.clone());
        let pod_cidr = node.as_ref().and_then(|node| Some((node.ipv4_pod_cidr()?, node.created)));
        for other in self.seniority.set(name, pod_cidr.filter(|(cidr, _)| self.cluster.contains(cidr))) {
            if let Some(member) = self.members.get(&other) {
                self.look_at(member.instance, look);
            }
        }
        let mut was_member = false;
        if let Some(member) = self.members.get_mut(name) {
            let same = node.as_ref().filter(|node| node.uid == member.node.uid);
            if let Some(node) = same.filter(|node| node.pod_cidrs == member.node.pod_cidrs) {
                member.node = node.clone();
                return self.conditions.node_changed(name);
            }
            was_member = same.is_some();
            self.remove(name);
        }
        let Some(node) = node.filter(|node| was_member || !node.is_new()) else { return };
        let Provider::Linode(id) = node.provider else { return };
        if node.ipv4_pod_cidr().is_none() {
            self.expect_no_route(&node);
        }
        self.members.insert(name.clone(), NodeRoute::new(node, id, &self.shared.metrics.pod_network));
        let nodes = &mut self.instances.entry(id).or_default().nodes;
        nodes.reserve_exact(1);
        nodes.push(name.clone());
        self.look_at(id, look);
    }

    /// Takes back the `NetworkUnavailable` of a Node without an IPv4 pod CIDR, unless one is still to come.
    fn expect_no_route(&mut self, node: &Node) {
        if !node.pod_cidrs.is_empty() {
            self.conditions.want(&node.name, Some(NetworkCondition::Absent));
        } else if self.shared.allocator.is_none() {
            self.conditions.want_after(&node.name, Some(NetworkCondition::Absent), LONGEST_WAIT_FOR_POD_CIDR);
        }
    }

    fn read_ahead(&mut self, name: &str) {
        let shared = self.shared;
        let nodes = shared.nodes.all();
        let has_just_joined = |known: &&KnownNode| known.node.is_new() && known.standing == Standing::Unknown;
        let Some(KnownNode { node, .. }) = nodes.get(name).filter(has_just_joined) else { return };
        // A wrong guess costs only the read.
        let likely =
            if let Provider::Linode(id) = node.provider { Some(id) } else { shared.inventory.store().labelled(name) };
        let will_have_block = node.ipv4_pod_cidr().is_some() || shared.allocator.is_some();
        if let Some(id) = likely.filter(|id| will_have_block && !self.instances.contains_key(id)) {
            let read = self.writer.read_ahead.start(&shared.inventory, id);
            self.reading_ahead.extend(read.map(FutureExt::boxed_local));
        }
    }

    fn remove(&mut self, name: &Arc<str>) {
        let Some(member) = self.members.remove(name) else { return };
        self.conditions.want(name, None);
        self.problems.clear(name);
        let tracked = self.instances.entry(member.instance).or_default();
        tracked.nodes.retain(|other| other != name);
        if let Some(pod_cidr) = member.node.ipv4_pod_cidr().filter(|cidr| self.cluster.contains(cidr)) {
            tracked.departed.push(Departed { name: name.clone(), pod_cidr, was_added_by_us: member.was_added_by_us });
        }
        self.look_at(member.instance, Look::Read);
    }

    fn hear(&mut self, news: &[News]) {
        let mut changed = BTreeSet::new();
        let mut concerns_all = false;
        for item in news {
            match item {
                News::FeedWorks(works) => {
                    let usual = self.shared.settings.rules.refresh_interval;
                    self.survey_interval = if *works { usual } else { usual.min(INTERVAL_WITHOUT_EVENTS) };
                }
                News::AllOutdated => concerns_all = true,
                News::Event(event) if event.action.starts_with("vpc_") || event.action.starts_with("subnet_") => {
                    concerns_all = true;
                }
                News::Event(event) if event.concerns_addresses() => changed.extend(event.instances()),
                _ => {}
            }
        }
        if concerns_all {
            return self.survey_all();
        }
        if changed.is_empty() {
            return;
        }
        let is_held_by_changed = |id: &InstanceId| self.obstacles(*id).any(|(holder, _)| changed.contains(&holder));
        let unblocked: Vec<_> = self.queue.failing().copied().filter(is_held_by_changed).collect();
        for id in unblocked {
            self.look_at(id, Look::Read);
        }
        changed.retain(|id| self.instances.contains_key(id));
        let look =
            if changed.len() < MANY_INSTANCES { Look::Read } else { Look::InSurvey(self.shared.inventory.now()) };
        for id in changed {
            self.look_at(id, look);
        }
    }

    fn survey_all(&mut self) {
        self.last_survey_of_all = Instant::now();
        let look = Look::InSurvey(self.shared.inventory.now());
        for id in Vec::from_iter(self.instances.keys().copied()) {
            self.look_at(id, look);
        }
    }

    fn look_at(&mut self, id: InstanceId, look: Look) {
        let Some(tracked) = self.instances.get_mut(&id) else { return };
        match look {
            Look::InSurvey(moment) if tracked.due != Some(Look::Read) => {
                tracked.due = Some(look);
                self.await_survey(moment);
            }
            _ => {
                tracked.due = Some(Look::Read);
                self.queue.add_now(id);
            }
        }
    }

    fn await_survey(&mut self, moment: Stamp) {
        if !self.surveying.is_empty() {
            return;
        }
        let vpc_cache = &self.shared.vpc_cache;
        let pause = self
            .failed_surveys
            .checked_sub(1)
            .map(|earlier| backoff::delay(BACKOFF.first, BACKOFF.longest, earlier))
            .unwrap_or_default();
        let survey = async move {
            sleep(pause).await;
            // It succeeds without a new survey while they come too fast.
            while vpc_cache.refresh(moment, Lane::Change).await.is_ok() && !vpc_cache.is_newer_than(moment) {
                sleep(BACKOFF.first).await;
            }
        };
        self.surveying.push(survey.boxed_local());
    }

    fn surveyed(&mut self) {
        let vpc_cache = &self.shared.vpc_cache;
        self.failed_surveys = if vpc_cache.has_failed() { self.failed_surveys + 1 } else { 0 };
        let mut latest_unserved = None;
        for (id, tracked) in &mut self.instances {
            let Some(Look::InSurvey(moment)) = tracked.due else { continue };
            if vpc_cache.is_newer_than(moment) {
                self.queue.add(*id);
            } else if tracked.nodes.iter().any(|name| self.members[name].is_unexplained()) {
                tracked.due = Some(Look::Read);
                self.queue.add(*id);
            } else {
                latest_unserved = latest_unserved.max(Some(moment));
            }
        }
        if let Some(moment) = latest_unserved {
            self.await_survey(moment);
        }
    }

    fn members_of(&self, id: InstanceId) -> impl Iterator<Item = &NodeRoute> {
        self.instances.get(&id).into_iter().flat_map(|tracked| &tracked.nodes).map(|name| &self.members[name])
    }

    fn demand(&self, id: InstanceId) -> Demand {
        let resident = |NodeRoute { node, .. }: &NodeRoute| Resident {
            name: node.name.clone(),
            pod_cidr: node.ipv4_pod_cidr(),
            older: self.seniority.older_than(&node.name),
        };
        Demand {
            nodes: self.members_of(id).map(resident).collect(),
            label: None,
            departed: self.instances.get(&id).map(|tracked| tracked.departed.clone()).unwrap_or_default(),
        }
    }

    /// The other instances that keep this one's routes from being made, with what they hold.
    fn obstacles(&self, id: InstanceId) -> impl Iterator<Item = (InstanceId, Ipv4Net)> {
        self.members_of(id).filter_map(|member| held_elsewhere(member.route()?))
    }

    fn start(&mut self, id: InstanceId) {
        let demand = self.demand(id);
        let is_served = |look: &mut Look| match look {
            Look::InSurvey(moment) => self.shared.vpc_cache.is_newer_than(*moment),
            Look::Read => true,
        };
        let due = self.instances.get_mut(&id).and_then(|tracked| tracked.due.take_if(is_served));
        let Some(look) = due else { return self.queue.done(id) };
        if demand.nodes.is_empty() && demand.departed.is_empty() {
            return self.finish(id, &demand, Ok(Outcome { routes: Vec::new(), writes: Writes::Finished }));
        }
        if look != Look::Read {
            let plan = self.writer.plan(id, &demand);
            let is_known =
                |route: &Route| *route == Route::Present || self.members_of(id).any(|it| it.route() == Some(route));
            if plan.edits.is_empty() && plan.routes.iter().all(is_known) && !self.writer.needs_label(id, &demand) {
                return self.finish(id, &demand, Ok(Outcome { routes: plan.routes, writes: Writes::Finished }));
            }
        }
        let writer = self.writer;
        self.queue.start(id, async move {
            let result = writer.sync(id, &demand).await;
            (demand, result)
        });
    }
}
