//! The Nodes, indexed by how they bear on each other, and those that are due for assessment. Plain state.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    ops::Bound,
    sync::Arc,
};

use super::{
    claims::{Claim, Claims},
    entry::{Entry, Phase},
};
use crate::{
    inventory::Stamp,
    model::{InstanceId, Node},
    nodes::rules::{Choice, matching::loose_label},
    runtime::Index,
};

#[derive(Default)]
pub struct Cluster {
    entries: BTreeMap<Arc<str>, Box<Entry>>,
    pub(super) claims: Claims,
    by_instance: Index<InstanceId>,
    witnesses: Index<InstanceId>,
    /// By the rival that they wait for.
    contenders: Index<Arc<str>>,
    /// New Nodes sort first, and then the oldest.
    due: BTreeSet<(bool, i64, Arc<str>)>,
    is_listed: bool,
}

/// Lookups.
impl Cluster {
    pub fn get(&self, name: &str) -> Option<&Entry> {
        self.entries.get(name).map(|entry| &**entry)
    }

    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.entries.values().map(|entry| &**entry)
    }

    pub(super) fn is_listed(&self) -> bool {
        self.is_listed
    }

    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(super) fn on_instance(&self, id: InstanceId) -> impl Iterator<Item = &Entry> {
        self.by_instance.get(id).filter_map(|name| self.get(name))
    }

    /// The instances of the Ready Nodes.
    pub(super) fn witnesses(&self) -> impl Iterator<Item = InstanceId> {
        self.witnesses.keys().copied()
    }

    /// The Nodes that an instance with this label could match by name.
    pub(super) fn named_like(&self, label: &str) -> impl Iterator<Item = &Entry> {
        let name = loose_label(label);
        let host = format!("{name}.");
        let from_host = self.entries.range::<str, _>((Bound::Included(&*host), Bound::Unbounded));
        let dotted = from_host.take_while(move |(name, _)| name.starts_with(&host)).map(|(_, entry)| &**entry);
        self.get(&name).into_iter().chain(dotted)
    }
}

/// Changes. Each wakes the Nodes that it bears on.
impl Cluster {
    pub(super) fn get_mut(&mut self, name: &str) -> Option<&mut Entry> {
        self.entries.get_mut(name).map(|entry| &mut **entry)
    }

    /// No Node is assessed before this, since any other could hold its address.
    pub(super) fn mark_listed(&mut self) {
        self.is_listed = true;
    }

    pub(super) fn insert(&mut self, entry: Entry) {
        let (name, claim) = (entry.node.name.clone(), Claim::Undecided(entry.appeared));
        self.by_instance.add(entry.instance, &name);
        self.witnesses.add(entry.witness(), &name);
        self.entries.insert(name.clone(), Box::new(entry));
        self.set_claim(&name, claim, None);
        self.wake(&name);
    }

    /// Returns whether somebody else has changed a field that we read or keep.
    pub(super) fn update(&mut self, node: Node, version: Box<str>, seen: Stamp) -> bool {
        let Some(entry) = self.entries.get_mut(&node.name) else { return false };
        let name = entry.node.name.clone();
        entry.version = version;
        let mut is_foreign = false;
        if *entry.node != node {
            self.witnesses.remove(entry.witness(), &name);
            is_foreign = entry.update(node, seen);
            self.witnesses.add(entry.witness(), &name);
            self.set_claim(&name, self.claims.of(&name), None);
            self.wake(&name);
            // Whether it holds its address depends on its being Ready, and on its claims.
            self.wake_interested_in_addresses_of(&name);
        }
        self.open_if_caught_up(&name);
        is_foreign
    }

    pub(super) fn remove(&mut self, name: &Arc<str>) -> Option<Entry> {
        let entry = self.entries.remove(name)?;
        self.by_instance.remove(entry.instance, name);
        self.witnesses.remove(entry.witness(), name);
        self.wake_interested_in_addresses_of(name);
        self.wake_interested(self.claims.second_family_of(name), name);
        self.set_carried(name, &[]);
        self.wake_contenders(name);
        self.claims.forget(name);
        Some(*entry)
    }

    /// Returns the instance that it had.
    pub(super) fn set_instance(&mut self, name: &Arc<str>, instance: Option<InstanceId>) -> Option<InstanceId> {
        let before = std::mem::replace(&mut self.get_mut(name)?.instance, instance);
        self.by_instance.remove(before, name);
        self.by_instance.add(instance, name);
        before
    }

    pub(super) fn set_claim(&mut self, name: &Arc<str>, claim: Claim, choice: Option<&Choice>) {
        let Some(entry) = self.entries.get(name) else { return };
        let (claim_before, held_before) = (self.claims.of(name), self.claims.held_by(name));
        let second_before = self.claims.second_family_of(name);
        self.claims.put(&entry.node, claim, choice);
        let second = self.claims.second_family_of(name);
        if second != second_before && self.is_listed {
            self.wake_interested(second_before.into_iter().chain(second), name);
        }
        let held = self.claims.held_by(name);
        if held != held_before && self.is_listed {
            self.wake_interested(held_before.into_iter().chain(held), name);
        }
        if claim != claim_before {
            self.wake_contenders(name);
        }
    }

    pub(super) fn set_carried(&mut self, name: &Arc<str>, carried: &[IpAddr]) {
        let changed = self.claims.set_carried(name, carried);
        self.wake_interested(changed, name);
    }

    pub(super) fn wait_for_rival(&mut self, name: &Arc<str>, rival: Arc<str>) {
        self.contenders.add([rival], name);
    }

    pub(super) fn set_phase(&mut self, name: &str, phase: Phase) {
        if let Some(entry) = self.get_mut(name) {
            entry.phase = phase;
            self.wake(name);
            self.open_if_caught_up(name);
        }
    }

    fn open_if_caught_up(&mut self, name: &str) {
        if let Some(Entry { phase: Phase::CatchingUp { superseded, .. }, version, .. }) = self.get(name)
            && !superseded.contains(version)
        {
            self.set_phase(name, Phase::Open);
        }
    }

    pub(super) fn next_due(&mut self) -> Option<Arc<str>> {
        if self.is_listed { self.due.pop_first().map(|(.., name)| name) } else { None }
    }

    pub(super) fn wake(&mut self, name: &str) {
        if let Some(Entry { node, phase: Phase::Open, .. }) = self.get(name) {
            self.due.insert((!node.is_new(), node.created, node.name.clone()));
        }
    }

    pub(super) fn wake_each(&mut self, names: Vec<Arc<str>>) {
        for name in names {
            self.wake(&name);
        }
    }

    pub(super) fn wake_all(&mut self) {
        self.wake_each(self.entries.keys().cloned().collect());
    }

    /// Wakes an instance's Nodes, and those who want an address that they hold only while it runs. Returns the former.
    pub(super) fn wake_instance(&mut self, id: InstanceId) -> Vec<Arc<str>> {
        let names = Vec::from_iter(self.by_instance.get(id).cloned());
        for name in &names {
            self.wake(name);
            self.wake_interested_in_addresses_of(name);
        }
        names
    }

    fn wake_interested_in_addresses_of(&mut self, name: &Arc<str>) {
        self.wake_interested(self.claims.held_by(name), name);
    }

    fn wake_interested(&mut self, ips: impl IntoIterator<Item = IpAddr>, except: &Arc<str>) {
        let others = ips.into_iter().flat_map(|ip| self.claims.interested(ip)).filter(|other| *other != except);
        self.wake_each(others.cloned().collect());
    }

    fn wake_contenders(&mut self, rival: &Arc<str>) {
        let contenders = self.contenders.take(rival);
        self.wake_each(contenders);
    }
}
