//! Joins the Nodes with the inventory: it assesses a Node whenever something that it rests on changes, and asks for
//! the facts that it lacks.
//!
//! It writes nothing. The controller carries assessments out, and `plan` and `explain` print them.

use std::{sync::Arc, time::Duration};

use futures::FutureExt;
use tokio::time::Instant;

use super::{
    assessment::{Assessment, Outcome},
    claims::Claim,
    cluster::Cluster,
    entry::{Entry, Phase},
};
use crate::{
    inventory::{Inventory, MissingRead, News, Read, Record, Stamp},
    linode::Lane,
    model::{Node, Power, Provider, Ready},
    nodes::rules::{Problem, lifecycle},
    runtime::{Index, allowance::Allowance, backoff, timers::Timers},
    settings::Rules,
};

/// Of the Nodes that join or change, 16 at once and then one a second count as lone. More are a wave, which a lone
/// Node that comes later overtakes.
const MOST_LONE_AT_ONCE: u32 = 16;
const LONE_COST: Duration = Duration::from_secs(1);
/// A new Node that has waited this long gets an Event with the cause.
const WAIT_WORTH_TELLING: Duration = Duration::from_secs(15);
const FIRST_RECHECK: Duration = Duration::from_secs(2);
const LONGEST_RECHECK: Duration = Duration::from_secs(120);
const SHORTEST_POLL: Duration = Duration::from_secs(3);
const LONGEST_POLL: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Alarm {
    LookAgain,
    /// Read again what a refusal rests on, since the fix may raise no event.
    Recheck,
    /// Read an instance whose power state may change with no event: see [`Tracker::power_in_doubt_since`].
    Poll,
    /// Stop waiting for a watch that may be broken.
    Reopen,
}

pub struct Tracker<'a> {
    pub cluster: Cluster,
    inventory: &'a Inventory,
    rules: &'a Rules,
    /// Nodes by the reads that they wait for.
    waiting: Index<Read>,
    alarms: Timers<(Arc<str>, Alarm)>,
    /// Nodes that have joined or changed, and have yet to be given a lane.
    pressing: Vec<Arc<str>>,
    lone: Allowance,
    /// The entries of flags that have been warned of.
    unknown_networks: Vec<String>,
}

impl<'a> Tracker<'a> {
    pub fn new(inventory: &'a Inventory, rules: &'a Rules) -> Self {
        Self {
            cluster: Cluster::default(),
            inventory,
            rules,
            waiting: Index::default(),
            alarms: Timers::default(),
            pressing: Vec::new(),
            lone: Allowance::default(),
            unknown_networks: Vec::new(),
        }
    }

    /// Takes in a Node as it was at `seen`. One that was replaced under the same name must be forgotten first.
    pub fn observe(&mut self, node: Node, version: Box<str>, seen: Stamp) {
        let name = node.name.clone();
        let is_pressing = if self.cluster.get(&name).is_some() {
            self.cluster.update(node, version, seen)
        } else {
            let is_pressing = node.is_new() || self.cluster.is_listed();
            let entry = Entry::new(node, version, seen);
            if let Some(id) = entry.instance {
                self.inventory.retain(id);
            }
            self.cluster.insert(entry);
            self.read_ahead(seen);
            is_pressing
        };
        if is_pressing {
            self.pressing.push(name);
        }
    }

    /// A large first list will need the network listings, which can be read while its other pages arrive.
    fn read_ahead(&self, snapshot: Stamp) {
        let has_turned_out_large = !self.cluster.is_listed() && self.cluster.len() == MOST_LONE_AT_ONCE as usize + 1;
        if has_turned_out_large && self.rules.controllers.settle_addresses() {
            for read in Read::LISTINGS {
                self.inventory.want(MissingRead { read, after: snapshot }, Lane::Backlog);
            }
        }
    }

    /// Ends a list of all Nodes.
    pub fn mark_listed(&mut self) {
        self.cluster.mark_listed();
        // With the names at hand, the first Node in a VPC need not wait for them. Asked for before the list,
        // they would be too old for its Nodes and be read twice.
        if self.rules.controllers.settle_addresses() {
            for read in [Read::Vpcs].into_iter().chain(self.rules.policy.names_networks().then_some(Read::Vlans)) {
                self.inventory.want(MissingRead { read, after: Stamp::ANY }, Lane::Backlog);
            }
        }
    }

    pub fn forget(&mut self, name: &Arc<str>) {
        if let Some(id) = self.cluster.remove(name).and_then(|entry| entry.instance) {
            self.inventory.release(id);
        }
        for alarm in [Alarm::LookAgain, Alarm::Recheck, Alarm::Poll, Alarm::Reopen] {
            self.alarms.cancel(&(name.clone(), alarm));
        }
    }

    pub fn hear(&mut self, news: &News) {
        match news {
            News::Answered(read) => self.cluster.wake_each(self.waiting.take(read)),
            News::Updated(id) => drop(self.cluster.wake_instance(*id)),
            News::Outdated(id) => self.pressing.append(&mut self.cluster.wake_instance(*id)),
            News::AllOutdated => self.cluster.wake_all(),
            News::Label(label) => self.reconsider_namesakes(label),
            News::NetworkNames if self.rules.policy.names_networks() => {
                self.warn_of_unknown_networks();
                self.cluster.wake_all();
            }
            News::NetworkNames | News::Event(_) | News::FeedWorks(_) => {}
        }
    }

    /// Takes the Nodes that found no instance, or were refused on one, as if they had just appeared.
    fn reconsider_namesakes(&mut self, label: &str) {
        let is_open = |entry: &&Entry| entry.rechecks.is_some() && entry.node.provider == Provider::Unset;
        let names = Vec::from_iter(self.cluster.named_like(label).filter(is_open).map(|entry| entry.node.name.clone()));
        for name in names {
            if let Some(entry) = self.cluster.get_mut(&name) {
                entry.since = self.inventory.now();
            }
            self.cluster.wake(&name);
            self.pressing.push(name);
        }
    }

    fn warn_of_unknown_networks(&mut self) {
        let store = self.inventory.store();
        let Some((vpcs, vlans)) = store.last_vpcs().zip(store.last_vlans()) else { return };
        let vlans = Vec::from_iter(vlans.labels.iter().map(String::as_str));
        let unknown = self.rules.policy.unknown_networks(&vpcs.vpcs, &vlans);
        for entry in unknown.iter().filter(|entry| !self.unknown_networks.contains(entry)) {
            tracing::warn!("{entry}: the token sees no such network; check the spelling and the token's grants");
        }
        self.unknown_networks = unknown;
    }

    /// Waits until an alarm has rung. Safe to cancel.
    pub async fn alarm(&mut self) {
        let (name, alarm) = self.alarms.next().await;
        self.ring(&name, alarm);
    }

    fn ring(&mut self, name: &Arc<str>, alarm: Alarm) {
        let Some(entry) = self.cluster.get(name) else { return };
        let after = self.inventory.now();
        match alarm {
            Alarm::LookAgain => self.cluster.wake(name),
            Alarm::Reopen if matches!(entry.phase, Phase::CatchingUp { .. }) => {
                self.cluster.set_phase(name, Phase::Open);
            }
            Alarm::Reopen => {}
            Alarm::Recheck => {
                for read in self.assessment_of(entry).basis {
                    self.want(name, MissingRead { read, after }, Lane::Recheck);
                }
            }
            Alarm::Poll => {
                let Some(id) = entry.instance else { return };
                let is_gone = self.inventory.store().record(id).is_some_and(Record::is_gone);
                let lane = if is_gone { Lane::Recheck } else { Lane::FollowUp };
                self.want(name, MissingRead { read: Read::Instance(id), after }, lane);
            }
        }
    }

    fn want(&mut self, name: &Arc<str>, lack: MissingRead, lane: Lane) {
        self.waiting.add([lack.read.clone()], name);
        self.inventory.want(lack, lane);
    }

    pub fn look_again(&mut self, name: &Arc<str>, at: Instant) {
        let key = (name.clone(), Alarm::LookAgain);
        if self.alarms.due(&key).is_none_or(|due| at < due) {
            self.alarms.set(key, at);
        }
    }

    /// Keeps a Node from being assessed, until `reopen` at the latest.
    pub(super) fn hold(&mut self, name: &Arc<str>, phase: Phase, reopen: Option<Instant>) {
        self.cluster.set_phase(name, phase);
        let is_held = self.cluster.get(name).is_some_and(|entry| !matches!(entry.phase, Phase::Open));
        match reopen.filter(|_| is_held) {
            Some(at) => self.alarms.set((name.clone(), Alarm::Reopen), at),
            None => self.alarms.cancel(&(name.clone(), Alarm::Reopen)),
        }
    }

    /// For a command: has these Nodes assessed without delay, and no others.
    pub fn narrow_to(&mut self, is_wanted: impl Fn(&Node) -> bool) {
        let nodes = Vec::from_iter(self.cluster.entries().map(|entry| entry.node.clone()));
        self.pressing.clear();
        for node in nodes {
            if is_wanted(&node) {
                self.pressing.push(node.name.clone());
            } else {
                self.cluster.set_phase(&node.name, Phase::SetAside);
                self.cluster.set_claim(&node.name, Claim::None, None);
            }
        }
    }

    /// The next Node to assess: new ones first, and oldest first.
    pub fn next_due(&mut self) -> Option<Arc<str>> {
        while let Some((name, alarm)) = self.alarms.next().now_or_never() {
            self.ring(&name, alarm);
        }
        if self.cluster.is_listed() {
            self.assign_lanes();
        }
        self.cluster.next_due()
    }

    fn assign_lanes(&mut self) {
        let mut names = std::mem::take(&mut self.pressing);
        names.retain(|name| self.cluster.get(name).is_some_and(|entry| entry.lane != Lane::Urgent));
        names.sort_unstable();
        names.dedup();
        let cost = LONE_COST.saturating_mul(names.len().try_into().unwrap_or(u32::MAX));
        let is_lone = self.lone.debt() + cost <= LONE_COST * MOST_LONE_AT_ONCE;
        if is_lone {
            self.lone.spend(cost);
        }
        for name in names {
            if let Some(entry) = self.cluster.get_mut(&name) {
                entry.lane = if is_lone { Lane::Urgent } else { Lane::Backlog };
            }
        }
    }

    fn assessment_of(&self, entry: &Entry) -> Assessment {
        Assessment::of(entry, &self.cluster, &self.inventory.store(), self.rules, self.inventory.now())
    }

    /// Assesses a Node, and arranges for it to come up again when that may change. `None` unless it is open.
    pub fn assess(&mut self, name: &Arc<str>) -> Option<Assessment> {
        let now = self.inventory.now();
        self.cluster.claims.expire(now);
        let entry = self.cluster.get(name).filter(|entry| matches!(entry.phase, Phase::Open))?;
        let lane = entry.lane;
        let assessment = self.assessment_of(entry);
        for lack in &assessment.lacks {
            // A wave's refusals must not use up the paged budget that its other Nodes need.
            let is_coming_refusal = lane == Lane::Backlog && matches!(lack.read, Read::CompleteWiring(_));
            self.want(name, lack.clone(), if is_coming_refusal { Lane::FollowUp } else { lane });
        }
        if let Some(at) = assessment.look_again {
            self.look_again(name, self.inventory.instant_of(at));
        }
        if let Outcome::Contested { rival, .. } = &assessment.outcome {
            self.cluster.wait_for_rival(name, rival.clone());
        }
        self.cluster.set_claim(name, assessment.claim(self.cluster.claims.of(name), now), assessment.choice.as_ref());
        self.follow_instance(name, &assessment);
        self.remember(name, &assessment);
        self.schedule_rereads(name, &assessment, now);
        Some(assessment)
    }

    /// Keeps what later assessments, of this Node or of others, need to know of this one.
    fn remember(&mut self, name: &Arc<str>, assessment: &Assessment) {
        let Some(entry) = self.cluster.get_mut(name) else { return };
        if let Some(choice) = &assessment.choice {
            entry.history.record(&entry.node, choice);
        }
        let power = entry.instance.and_then(|id| Some(self.inventory.store().record(id)?.last_known()?.power));
        match (&assessment.choice, power) {
            (Some(choice), Some(Power::Running)) => self.cluster.set_carried(name, &choice.carried),
            (_, Some(Power::Off) | None) => self.cluster.set_carried(name, &[]),
            // A reboot must not let another Node in.
            _ => {}
        }
    }

    fn follow_instance(&mut self, name: &Arc<str>, assessment: &Assessment) {
        let Some(entry) = self.cluster.get(name) else { return };
        let earlier_match = entry.instance.filter(|_| assessment.outcome == Outcome::Lacking);
        let instance = assessment.matched.map(|(id, _)| id).or(earlier_match).or(lifecycle::subject(&entry.node));
        if instance != entry.instance {
            if let Some(id) = instance {
                self.inventory.retain(id);
            }
            if let Some(id) = self.cluster.set_instance(name, instance) {
                self.inventory.release(id);
            }
        }
    }

    fn schedule_rereads(&mut self, name: &Arc<str>, assessment: &Assessment, now: Stamp) {
        // Evidence for a deletion that cannot be read must not keep a refusal from being looked at again.
        let is_stuck_on_lifecycle = assessment.failure.is_some() && assessment.outcome != Outcome::Lacking;
        let is_concluded = assessment.lacks.is_empty() || is_stuck_on_lifecycle;
        let Some(entry) = self.cluster.get_mut(name).filter(|_| is_concluded) else { return };
        let is_troubled = assessment.outcome.may_be_mended_unannounced();
        if is_troubled || !entry.node.is_new() && assessment.change.is_empty() {
            entry.lane = if entry.node.is_new() { Lane::FollowUp } else { Lane::Background };
        }
        let recheck = (name.clone(), Alarm::Recheck);
        if !is_troubled {
            entry.rechecks = None;
            self.alarms.cancel(&recheck);
        } else if self.alarms.due(&recheck).is_none() {
            let rechecks = entry.rechecks.map_or(0, |count| count.saturating_add(1));
            entry.rechecks = Some(rechecks);
            let longest = LONGEST_RECHECK.min(self.rules.refresh_interval);
            self.alarms.set(recheck, Instant::now() + backoff::delay(FIRST_RECHECK.min(longest), longest, rechecks));
        }

        let poll = (name.clone(), Alarm::Poll);
        match self.power_in_doubt_since(name) {
            // A deletion that is being confirmed makes reads of its own.
            Some(since) if assessment.outcome != Outcome::Gone => {
                let at = Instant::now() + (now.since(since) / 4).clamp(SHORTEST_POLL, LONGEST_POLL);
                if self.alarms.due(&poll).is_none_or(|due| at < due) {
                    self.alarms.set(poll, at);
                }
            }
            _ => self.alarms.cancel(&poll),
        }
    }

    /// A shutdown from inside the guest may raise no event, and a status such as `rebooting` can outlast the last one.
    fn power_in_doubt_since(&self, name: &str) -> Option<Stamp> {
        let (entry, store) = (self.cluster.get(name)?, self.inventory.store());
        let is_silent = entry.node.ready == Ready::Unknown;
        let silent_since = (is_silent && self.rules.controllers.lifecycle).then_some(entry.unready_since);
        let record = entry.instance.and_then(|id| store.record(id));
        let passing_since = record.and_then(|record| {
            let is_passing = match record.last_known()?.power {
                Power::Running => false,
                // `shutting_down` is a step of a reboot too.
                Power::Off => !is_silent,
                Power::Changing => true,
            };
            is_passing.then(|| record.in_present_state_since().max(entry.appeared))
        });
        silent_since.max(passing_since)
    }

    /// Why a new Node is still waiting, once that is worth an Event.
    pub(super) fn delay(&mut self, name: &Arc<str>, assessment: &Assessment) -> Option<Problem> {
        let is_waiting = matches!(assessment.outcome, Outcome::Lacking | Outcome::Contested { .. });
        let entry = self.cluster.get(name).filter(|entry| is_waiting && entry.node.is_new())?;
        if let Some(failure) = assessment.failure.as_ref().filter(|failure| failure.is_lasting()) {
            return Some(Problem::unavailable(&failure.error));
        }
        // A refused Node that is being looked at again has its Event already.
        let overdue = self.inventory.instant_of(entry.appeared) + WAIT_WORTH_TELLING;
        let lane = entry.lane;
        if entry.rechecks.is_some() {
            return None;
        }
        if Instant::now() < overdue {
            self.look_again(name, overdue);
            return None;
        }
        Some(match &assessment.outcome {
            Outcome::Contested { rival, .. } => Problem::contested(rival),
            _ if self.inventory.client().is_rate_limited(lane.max(Lane::FollowUp)) => Problem::rate_limited(),
            _ => Problem::unavailable(&"its replies are slow, or many Nodes are ahead of this one"),
        })
    }
}
