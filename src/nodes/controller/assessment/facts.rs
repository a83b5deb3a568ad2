//! One assessment's view of the store. It notes each read that is consulted, and each that is lacking.

use std::cell::{Cell, RefCell};

use crate::{
    inventory::{Fact, Finding, MissingRead, Read, Stamp, Store, Wiring},
    model::{Instance, InstanceId, Node},
    nodes::controller::{cluster::Cluster, entry::Entry},
    settings::Rules,
};

/// A fact is missing, and has been noted as a lack.
#[derive(Clone, Copy)]
pub(super) struct Lacking;

pub(super) struct Facts<'a> {
    pub entry: &'a Entry,
    pub node: &'a Node,
    pub cluster: &'a Cluster,
    pub store: &'a Store,
    pub rules: &'a Rules,
    pub now: Stamp,
    consulted: RefCell<Vec<Read>>,
    lacks: RefCell<Vec<MissingRead>>,
    look_again: Cell<Option<Stamp>>,
}

impl<'a> Facts<'a> {
    pub fn new(entry: &'a Entry, cluster: &'a Cluster, store: &'a Store, rules: &'a Rules, now: Stamp) -> Self {
        let (consulted, lacks, look_again) = Default::default();
        Self { entry, node: &entry.node, cluster, store, rules, now, consulted, lacks, look_again }
    }

    /// The inner `None` is Linode's own 404.
    pub fn instance(&self, id: InstanceId, after: Stamp) -> Result<&'a Fact<Option<Instance>>, Lacking> {
        self.consult(Read::Instance(id));
        self.need(self.store.instance(id, after))
    }

    pub fn wiring(&self, id: InstanceId, after: Stamp) -> Result<&'a Fact<Wiring>, Lacking> {
        self.consult(Read::Wiring(id));
        self.need(self.store.wiring(id, after))
    }

    pub fn finding(&self, read: Read, after: Stamp) -> Result<&'a Finding, Lacking> {
        self.consult(read.clone());
        self.need(self.store.finding(read, after)).map(|finding| &finding.value)
    }

    pub fn need<T>(&self, lookup: Result<T, MissingRead>) -> Result<T, Lacking> {
        lookup.map_err(|lack| self.lack(lack))
    }

    pub fn lack(&self, lack: MissingRead) -> Lacking {
        self.lacks.borrow_mut().push(lack);
        Lacking
    }

    /// If the Node ends up refused, this is read again from time to time.
    pub fn consult(&self, read: Read) {
        self.consulted.borrow_mut().push(read);
    }

    pub fn look_again_at(&self, stamp: Stamp) {
        self.look_again.set(Some(self.look_again.get().map_or(stamp, |earlier| earlier.min(stamp))));
    }

    pub fn consulted(&self) -> Vec<Read> {
        let mut reads = self.consulted.take();
        reads.sort_unstable();
        reads.dedup();
        // One answers the other.
        let complete = Vec::from_iter(reads.iter().filter(|read| matches!(read, Read::CompleteWiring(_))).cloned());
        reads.retain(|read| !matches!(read, Read::Wiring(id) if complete.contains(&Read::CompleteWiring(*id))));
        reads
    }

    pub fn into_lacks(self) -> (Vec<MissingRead>, Option<Stamp>) {
        (self.lacks.into_inner(), self.look_again.get())
    }
}
