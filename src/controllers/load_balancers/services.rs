//! The Services that are ours, with our own patches applied before the watch reports them.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
};

use crate::{
    decision::load_balancers::{Need, named_id},
    kubernetes::Key,
    model::balancing::{BalancerId, Service},
};

pub(super) enum Change {
    /// The watch reports a patch of ours that is applied already.
    Ours,
    /// Nothing that the Service asks for has changed.
    Incidental,
    Edit,
}

struct Entry {
    service: Rc<Service>,
    /// Versions that our patches made, and that the watch has yet to report. They may be older than `service`.
    unreported: Vec<String>,
    /// Reads that a failed write has made necessary.
    doubts: BTreeSet<Need>,
}

#[derive(Default)]
pub(super) struct Services(RefCell<BTreeMap<Key, Entry>>);

impl Services {
    pub fn get(&self, key: &Key) -> Option<Rc<Service>> {
        self.0.borrow().get(key).map(|entry| entry.service.clone())
    }

    pub fn keys(&self) -> Vec<Key> {
        self.0.borrow().keys().cloned().collect()
    }

    pub fn with_all<T>(&self, action: impl FnOnce(&[&Service]) -> T) -> T {
        action(&Vec::from_iter(self.0.borrow().values().map(|entry| &*entry.service)))
    }

    /// Those that hold or ask for this NodeBalancer by its ID.
    pub fn naming(&self, id: BalancerId) -> Vec<Key> {
        let names = |service: &Service| service.marks.record.id == Some(id) || named_id(service) == Some(id);
        self.0.borrow().iter().filter(|(_, entry)| names(&entry.service)).map(|(key, _)| key.clone()).collect()
    }

    pub fn recorded_ids(&self) -> BTreeSet<BalancerId> {
        self.0.borrow().values().filter_map(|entry| entry.service.marks.record.id).collect()
    }

    pub fn observe(&self, key: &Key, service: Option<Rc<Service>>) -> Change {
        let mut entries = self.0.borrow_mut();
        let Some(service) = service else {
            entries.remove(key);
            return Change::Edit;
        };
        let Some(entry) = entries.get_mut(key).filter(|entry| entry.service.uid == service.uid) else {
            entries.insert(key.clone(), Entry { service, unreported: Vec::new(), doubts: BTreeSet::new() });
            return Change::Edit;
        };
        if let Some(position) = entry.unreported.iter().position(|version| *version == service.version) {
            entry.unreported.drain(..=position);
            return Change::Ours;
        }
        entry.unreported.clear();
        let before = std::mem::replace(&mut entry.service, service.clone());
        let like_before =
            Service { version: before.version.clone(), marks: before.marks.clone(), ..(*service).clone() };
        if like_before == *before { Change::Incidental } else { Change::Edit }
    }

    /// Does nothing if the watch has been faster.
    pub fn patched(&self, key: &Key, before: &Service, after: Rc<Service>) {
        let mut entries = self.0.borrow_mut();
        let Some(entry) = entries.get_mut(key).filter(|entry| entry.service.version == before.version) else { return };
        if after.version != before.version {
            entry.unreported.push(after.version.clone());
        }
        entry.service = after;
    }

    pub fn doubts(&self, key: &Key) -> BTreeSet<Need> {
        self.0.borrow().get(key).map(|entry| entry.doubts.clone()).unwrap_or_default()
    }

    pub fn set_doubt(&self, key: &Key, need: Need, stands: bool) {
        if let Some(entry) = self.0.borrow_mut().get_mut(key) {
            if stands {
                entry.doubts.insert(need);
            } else {
                entry.doubts.remove(&need);
            }
        }
    }
}
