//! Brings one instance's ranges in line: read, plan, write, and check what the write did.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use ipnet::Ipv4Net;
use tokio::{
    sync::{Mutex, MutexGuard},
    time::timeout,
};

use super::{read_ahead::ReadAhead, vpc_cache::VpcCache};
use crate::{
    inventory::{Inventory, Stamp},
    linode::{Bucket, Client, Error, Lane, Turn, Written},
    model::InstanceId,
    nodes::rules::Policy,
    pod_network::{
        metrics::PodNetworkMetrics,
        model::{Holder, VpcInterface},
        rules::{
            Damage, NoRoute,
            routes::{Demand, Edit, Plan, Route, Router},
        },
    },
    runtime::term::Shared,
};

const LANE: Lane = Lane::Change;
/// A list that was asked for longer ago is read again, since a PUT undoes whatever was added meanwhile.
const MAX_LIST_AGE: Duration = Duration::from_millis(1800);
const TOO_SLOW: &str = "Linode takes so long to list the ranges that a write could undo another's. It is tried again";
const RUNNING_INTERFACE: &str = ". Linode may refuse to change the interface of a running instance, and this controller \
    never powers one off. Turn off its Network Helper, or add the range yourself while it is off";
/// How long other writes wait for the first of their kind.
const MAX_TRIAL: Duration = Duration::from_secs(5);
const MAX_READS: usize = 6;

pub struct Outcome {
    /// One for each pod CIDR of the demand. [`Route::ToAdd`] means that no write was tried for it.
    pub routes: Vec<Route>,
    pub writes: Writes,
}

/// What the writes to one instance have changed.
#[derive(Default)]
pub struct Changes {
    pub added: Vec<Ipv4Net>,
    pub removed: Vec<Ipv4Net>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Writes {
    /// Nothing is left to write.
    Finished,
    Postponed,
    Failed {
        why: NoRoute,
        /// Trying again will not help until somebody changes something.
        is_lasting: bool,
    },
}

impl Writes {
    fn failed(answer: &impl ToString, is_lasting: bool) -> Self {
        Self::Failed { why: NoRoute::WriteFailed(answer.to_string().into()), is_lasting }
    }
}

/// Interfaces that Linode may treat differently: by generation, and by whether there is a NAT or IPv6 to lose.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Kind {
    in_profile: bool,
    has_nat: bool,
    has_ipv6: bool,
}

impl Kind {
    fn of(interface: &VpcInterface) -> Self {
        let has_nat = interface.addresses.iter().any(|address| address.nat.is_some());
        Self { in_profile: interface.id.config.is_some(), has_nat, has_ipv6: !interface.ipv6.is_empty() }
    }
}

/// The caller never works on one instance twice at once.
pub struct RangeWriter<'a> {
    pub read_ahead: ReadAhead,
    inventory: &'a Inventory,
    client: &'a Client,
    vpc_cache: &'a VpcCache,
    policy: &'a Policy,
    cluster: Ipv4Net,
    metrics: &'a PodNetworkMetrics,
    /// Kinds for which a write has been seen to keep the address and NAT.
    proven: RefCell<BTreeSet<Kind>>,
    trial: Mutex<()>,
    /// Interfaces as they were before a write whose reply was lost.
    in_doubt: RefCell<BTreeMap<InstanceId, VpcInterface>>,
    damage: RefCell<Vec<Damage>>,
    changes: RefCell<BTreeMap<InstanceId, Changes>>,
}

impl<'a> RangeWriter<'a> {
    pub fn new(shared: &'a Shared, cluster: Ipv4Net) -> Self {
        Self {
            read_ahead: ReadAhead::default(),
            inventory: &shared.inventory,
            client: shared.inventory.client(),
            vpc_cache: &shared.vpc_cache,
            policy: &shared.settings.rules.policy,
            cluster,
            metrics: &shared.metrics.pod_network,
            proven: RefCell::default(),
            trial: Mutex::new(()),
            in_doubt: RefCell::default(),
            damage: RefCell::default(),
            changes: RefCell::default(),
        }
    }

    /// From what is known now, which may be old.
    pub fn plan(&self, id: InstanceId, demand: &Demand) -> Plan {
        Router { cluster: self.cluster, policy: self.policy, survey: &self.vpc_cache.survey() }.plan(id, demand)
    }

    pub fn needs_label(&self, id: InstanceId, demand: &Demand) -> bool {
        Router { cluster: self.cluster, policy: self.policy, survey: &self.vpc_cache.survey() }.needs_label(id, demand)
    }

    /// Those since the last call.
    pub fn take_changes(&self, id: InstanceId) -> Changes {
        self.changes.borrow_mut().remove(&id).unwrap_or_default()
    }

    pub fn damage_to(&self, id: InstanceId) -> Option<Damage> {
        self.damage.borrow().iter().find(|damage| damage.instance == id).cloned()
    }

    /// An error is that of a read.
    pub async fn sync(&self, id: InstanceId, demand: &Demand) -> Result<Outcome, Error> {
        let demand = &mut demand.clone();
        let began = self.inventory.now();
        self.vpc_cache.have_one(LANE).await?;
        let mut asked = match self.read_ahead.take(id, self.inventory.now()) {
            Some((interfaces, asked)) => {
                self.vpc_cache.record(id, interfaces);
                asked
            }
            None => self.read(id).await?,
        };
        if self.recheck(id, demand, began).await? {
            asked = self.read(id).await?;
        }
        let mut trial = None;
        let mut unfinished = Writes::Postponed;
        for round in 0..MAX_READS {
            if round > 0 {
                asked = self.read(id).await?;
            }
            if self.needs_label(id, demand) {
                let instance = self.client.instance(&Turn::waiting(LANE), id).await?;
                demand.label = Some(instance.ok_or(Error::NotFound)?.label);
                continue;
            }
            // Nothing was awaited since the read, so no survey, which may be old or incomplete, has replaced it.
            let Some(edit) = self.plan(id, demand).edits.into_iter().next() else { break };
            if self.age(asked) > MAX_LIST_AGE {
                unfinished = Writes::failed(&TOO_SLOW, false);
                continue;
            }
            if trial.is_none() {
                trial = Some(self.wait_for_trial(Kind::of(&edit.interface)).await);
            }
            let turn = self.client.turn(Bucket::Single, LANE).await;
            let stopped_by = self.damage.borrow().first().map(|damage| damage.instance);
            if let Some(instance) = stopped_by {
                let stopped = Writes::Failed { why: NoRoute::WritesStopped(instance), is_lasting: true };
                return Ok(self.outcome(id, demand, stopped));
            }
            if self.age(asked) > MAX_LIST_AGE {
                continue;
            }
            let writes = self.write(&turn, id, &edit).await?;
            if writes != Writes::Finished || self.plan(id, demand).edits.is_empty() {
                return Ok(self.outcome(id, demand, writes));
            }
        }
        drop(trial);
        Ok(self.outcome(id, demand, unfinished))
    }

    fn age(&self, asked: Stamp) -> Duration {
        self.inventory.now().since(asked)
    }

    /// `otherwise` counts only if something is left to write.
    fn outcome(&self, id: InstanceId, demand: &Demand, otherwise: Writes) -> Outcome {
        let Plan { edits, mut routes } = self.plan(id, demand);
        let writes = if edits.is_empty() { Writes::Finished } else { otherwise };
        if let Writes::Failed { why, .. } = &writes {
            for route in routes.iter_mut().filter(|route| **route == Route::ToAdd) {
                *route = Route::Missing(why.clone());
            }
        }
        Outcome { routes, writes }
    }

    /// Returns when it was asked for.
    async fn read(&self, id: InstanceId) -> Result<Stamp, Error> {
        let turn = self.client.turn(Bucket::Single, LANE).await;
        let asked = self.inventory.now();
        let result = self.client.vpc_interfaces(&turn, id).await;
        if result == Err(Error::NotFound) {
            self.vpc_cache.record(id, Vec::new());
            self.in_doubt.borrow_mut().remove(&id);
        }
        let interfaces = result?;
        let before = self.in_doubt.borrow_mut().remove(&id);
        if let Some(before) = before
            && let Some(after) = interfaces.iter().find(|interface| interface.id == before.id)
            && after.ranges != before.ranges
        {
            self.compare(id, &before, after);
        }
        self.vpc_cache.record(id, interfaces);
        Ok(asked)
    }

    /// The survey may be minutes old, so what it holds against a route is read again. False if there is nothing.
    async fn recheck(&self, id: InstanceId, demand: &Demand, began: Stamp) -> Result<bool, Error> {
        let mut holders = BTreeSet::new();
        let mut needs_survey = {
            let survey = self.vpc_cache.survey();
            survey.interfaces(id).iter().any(|interface| survey.subnet(interface.subnet).is_none())
        };
        for route in self.plan(id, demand).routes {
            match route {
                Route::Missing(NoRoute::InUse { holder: Holder::Instance(other), .. }) if other != id => {
                    holders.insert(other);
                }
                Route::Missing(NoRoute::InUse { holder: Holder::NodeBalancer(_) | Holder::OtherService, .. }) => {
                    needs_survey = true;
                }
                _ => {}
            }
        }
        if needs_survey {
            self.vpc_cache.refresh(began, LANE).await?;
        }
        for holder in &holders {
            match self.client.vpc_interfaces(&Turn::waiting(LANE), *holder).await {
                Err(Error::NotFound) => self.vpc_cache.record(*holder, Vec::new()),
                result => self.vpc_cache.record(*holder, result?),
            }
        }
        Ok(needs_survey || !holders.is_empty())
    }

    /// The first write of each kind goes alone. If Linode mishandles it, one Node suffers and not a whole wave.
    async fn wait_for_trial(&self, kind: Kind) -> Option<MutexGuard<'_, ()>> {
        let is_proven = || self.proven.borrow().contains(&kind);
        if is_proven() {
            return None;
        }
        timeout(MAX_TRIAL, self.trial.lock()).await.ok().filter(|_| !is_proven())
    }

    async fn write(&self, turn: &Turn, id: InstanceId, edit: &Edit) -> Result<Writes, Error> {
        let written = self.client.set_ranges(turn, id, &edit.interface, &edit.ranges).await;
        self.metrics.route_write(&written);
        let failure = match written {
            // Not every version of the API shows IPv6 in this reply, so a read says whether it has gone.
            Written::Done(after) if after.ipv6.is_empty() && !edit.interface.ipv6.is_empty() => {
                let with_ipv6 = VpcInterface { ipv6: edit.interface.ipv6.clone(), ..after };
                if let Some(damage) = Damage::between(id, &edit.interface, &with_ipv6) {
                    self.stop_writes(damage);
                }
                self.in_doubt.borrow_mut().insert(id, edit.interface.clone());
                self.read(id).await?;
                Writes::failed(&"Linode accepted the ranges, but lists others", false)
            }
            Written::Done(after) => {
                self.compare(id, &edit.interface, &after);
                let mut interfaces = self.vpc_cache.survey().interfaces(id).to_vec();
                interfaces.retain(|interface| interface.id != after.id);
                interfaces.push(after);
                self.vpc_cache.record(id, interfaces);
                Writes::failed(&"Linode accepted the ranges, but its reply lists others", true)
            }
            Written::Unknown(error) => {
                self.in_doubt.borrow_mut().insert(id, edit.interface.clone());
                self.read(id).await?;
                Writes::failed(&error, false)
            }
            Written::Refused(error @ Error::Refused { status: 400, .. }) if !error.is_transient() => {
                // Linode does not say who has the range. Without a survey, its own words still explain the failure.
                self.vpc_cache.refresh(self.inventory.now(), LANE).await.ok();
                self.read(id).await?;
                let hint = if edit.interface.id.config.is_none() { RUNNING_INTERFACE } else { "" };
                return Ok(Writes::failed(&format!("{error}{hint}"), true));
            }
            Written::Refused(error) => {
                return Ok(Writes::failed(&error, matches!(error, Error::MissingScope(_) | Error::Forbidden(_))));
            }
        };
        if !self.vpc_cache.survey().interfaces(id).iter().any(|interface| edit.is_done_in(interface)) {
            return Ok(failure);
        }
        tracing::info!("Linode {id}: {edit}");
        let mut changes = self.changes.borrow_mut();
        let changes = changes.entry(id).or_default();
        changes.added.extend(edit.added());
        changes.removed.extend(edit.removed());
        Ok(Writes::Finished)
    }

    fn compare(&self, instance: InstanceId, before: &VpcInterface, after: &VpcInterface) {
        match Damage::between(instance, before, after) {
            Some(damage) => self.stop_writes(damage),
            None => drop(self.proven.borrow_mut().insert(Kind::of(before))),
        }
    }

    fn stop_writes(&self, damage: Damage) {
        tracing::error!("{damage}");
        self.metrics.route_writes_stopped.set(1);
        self.damage.borrow_mut().push(damage);
    }
}
