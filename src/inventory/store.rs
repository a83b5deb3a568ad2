//! The facts. Plain state: no I/O and no clock.
//!
//! Each lookup takes the stamp that the fact must be newer than, and adds what the store itself knows of changes.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    net::IpAddr,
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use super::{Basis, Fact, Failure, Finding, MissingRead, News, Read, Record, Stamp, Wiring, record::BootHint};
use crate::{
    linode::{VlanListing, VpcListing},
    model::{Instance, InstanceId, Routes, Vpc},
};

/// An instance without a Node is kept this long, in case one joins, and this many of them at most.
const SPARE_LIFETIME: Duration = Duration::from_mins(30);
const MOST_SPARES: usize = 2000;
/// Even past that number: a read that is under way must still find that an event has outdated it.
const SHORTEST_SPARE_LIFETIME: Duration = Duration::from_secs(60);
/// A Node that still depends on a finding has it renewed well within this time.
const FINDING_LIFETIME: Duration = Duration::from_mins(5);

/// A value that a read brought.
pub(super) enum Learned {
    Instance(Instance),
    Gone(InstanceId),
    Wiring(InstanceId, Wiring),
    BootHint(InstanceId, BootHint),
    Routes(InstanceId, Routes),
    Finding(Read, Finding),
    DeletionAnnounced(InstanceId),
    Vlans(VlanListing),
    Vpcs(VpcListing),
    Restricted(bool),
}

#[derive(Default)]
pub struct Store {
    records: BTreeMap<InstanceId, Box<Record>>,
    by_label: BTreeMap<Arc<str>, InstanceId>,
    /// Records that had no user when they were put here.
    spares: VecDeque<(Stamp, InstanceId)>,
    findings: BTreeMap<Read, Fact<Finding>>,
    vlans: Option<Fact<VlanListing>>,
    vpcs: Option<Fact<Rc<VpcListing>>>,
    restricted: Option<Fact<bool>>,
    /// The last time that events may have been missed.
    all_changed: Stamp,
    pub(super) failures: BTreeMap<Read, Failure>,
}

/// Lookups.
impl Store {
    /// The inner `None` is Linode's own 404.
    pub fn instance(&self, id: InstanceId, after: Stamp) -> Result<&Fact<Option<Instance>>, MissingRead> {
        self.newer(self.record(id).and_then(|record| record.instance.as_ref()), Read::Instance(id), after)
    }

    pub fn wiring(&self, id: InstanceId, after: Stamp) -> Result<&Fact<Wiring>, MissingRead> {
        self.newer(self.record(id).and_then(|record| record.wiring.as_ref()), Read::Wiring(id), after)
    }

    pub fn complete_wiring(&self, id: InstanceId, after: Stamp) -> Result<&Fact<Wiring>, MissingRead> {
        let wiring = self.record(id).and_then(|record| record.wiring.as_ref());
        self.newer(wiring.filter(|wiring| wiring.value.basis == Basis::Complete), Read::CompleteWiring(id), after)
    }

    pub fn routes(&self, id: InstanceId, after: Stamp) -> Result<&Fact<Routes>, MissingRead> {
        self.newer(self.record(id).and_then(|record| record.routes.as_deref()), Read::Routes(id), after)
    }

    /// For a search, a scan, an owner or a deletion.
    pub fn finding(&self, read: Read, after: Stamp) -> Result<&Fact<Finding>, MissingRead> {
        self.newer(self.findings.get(&read), read, after)
    }

    pub fn vlans(&self, after: Stamp) -> Result<&Fact<VlanListing>, MissingRead> {
        self.newer(self.vlans.as_ref(), Read::Vlans, after)
    }

    pub fn vpcs(&self, after: Stamp) -> Result<&Fact<Rc<VpcListing>>, MissingRead> {
        self.newer(self.vpcs.as_ref(), Read::Vpcs, after)
    }

    pub fn restricted(&self, after: Stamp) -> Result<&Fact<bool>, MissingRead> {
        self.newer(self.restricted.as_ref(), Read::Profile, after)
    }

    fn newer<'a, T>(&self, fact: Option<&'a Fact<T>>, read: Read, after: Stamp) -> Result<&'a Fact<T>, MissingRead> {
        let after = after.max(self.last_change(&read));
        fact.filter(|fact| fact.is_newer_than(after)).ok_or(MissingRead { read, after })
    }

    /// The last sign that the answer to a read has changed.
    pub fn last_change(&self, read: &Read) -> Stamp {
        let own = match (read, read.instance().and_then(|id| self.record(id))) {
            (_, None) => Stamp::ANY,
            (Read::Instance(_), Some(record)) => record.changed,
            (_, Some(record)) => record.changed.max(record.rewired),
        };
        own.max(self.all_changed)
    }

    pub(super) fn has(&self, read: &Read, after: Stamp) -> bool {
        match *read {
            Read::Search(_) | Read::Scan(_) | Read::Owner(_) | Read::Deletion(..) => {
                self.finding(read.clone(), after).is_ok()
            }
            Read::Instance(id) => self.instance(id, after).is_ok(),
            Read::Wiring(id) => self.wiring(id, after).is_ok(),
            Read::CompleteWiring(id) => self.complete_wiring(id, after).is_ok(),
            Read::Routes(id) => self.routes(id, after).is_ok(),
            Read::VpcAddresses(_) => false,
            Read::Vlans => self.vlans(after).is_ok(),
            Read::Vpcs => self.vpcs(after).is_ok(),
            Read::Profile => self.restricted(after).is_ok(),
        }
    }

    pub fn failure(&self, read: &Read) -> Option<&Failure> {
        self.failures.get(read)
    }
}

/// What is known however old it is. It can suggest what to read, and supply names, but decides nothing.
impl Store {
    pub fn record(&self, id: InstanceId) -> Option<&Record> {
        self.records.get(&id).map(|record| &**record)
    }

    /// The instance that last had this label. It may have been replaced since.
    pub fn labelled(&self, label: &str) -> Option<InstanceId> {
        self.by_label.get(label).copied()
    }

    /// Looks through every record.
    pub fn with_slaac(&self, ip: IpAddr) -> Option<&Instance> {
        self.records.values().filter_map(|record| record.last_known()).find(|instance| instance.slaac == Some(ip))
    }

    pub fn vpc_names(&self) -> &[Vpc] {
        self.vpcs.as_ref().map_or(&[], |listing| &listing.value.vpcs)
    }

    pub fn last_vlans(&self) -> Option<&VlanListing> {
        self.vlans.as_ref().map(|listing| &listing.value)
    }

    pub fn last_vpcs(&self) -> Option<&VpcListing> {
        self.vpcs.as_ref().map(|listing| &*listing.value)
    }

    /// Whether the instance was in a VLAN or VPC when we last looked.
    pub(super) fn was_on_private_network(&self, id: InstanceId) -> bool {
        self.record(id).is_some_and(Record::has_private_network)
            || self.last_vlans().is_some_and(|listing| listing.members.contains(&id))
            || self.last_vpcs().is_some_and(|listing| listing.vpcs_of(id).next().is_some())
    }

    pub(super) fn in_use(&self) -> impl Iterator<Item = (InstanceId, &Record)> {
        self.records.iter().filter(|(_, record)| record.users > 0).map(|(id, record)| (*id, &**record))
    }
}

/// Changes.
impl Store {
    pub(super) fn put(&mut self, learned: Learned, read: &Fact<()>) -> Option<News> {
        match learned {
            Learned::Instance(instance) => return self.put_instance(instance.id, read.with(Some(instance))),
            Learned::Gone(id) => return self.put_instance(id, read.with(None)),
            Learned::Wiring(id, wiring) => return self.track(id, read.answered).put_wiring(id, read.with(wiring)),
            Learned::Vlans(listing) => {
                let renamed = self.last_vlans().is_none_or(|old| old.labels != listing.labels);
                read.with(listing).put_in(&mut self.vlans);
                return renamed.then_some(News::NetworkNames);
            }
            Learned::Vpcs(listing) => {
                let renamed = self.last_vpcs().is_none_or(|old| old.vpcs != listing.vpcs);
                read.with(Rc::new(listing)).put_in(&mut self.vpcs);
                return renamed.then_some(News::NetworkNames);
            }
            Learned::BootHint(id, hint) => self.track(id, read.answered).boot_hint = hint,
            Learned::Routes(id, routes) => self.track(id, read.answered).routes = Some(Box::new(read.with(routes))),
            Learned::Finding(question, finding) => drop(self.findings.insert(question, read.with(finding))),
            Learned::DeletionAnnounced(id) => {
                let record = self.track(id, read.answered);
                if record.deletion_announced < read.asked.start_of_token() || record.deletion_announced == Stamp::ANY {
                    record.deletion_announced = read.answered;
                }
            }
            Learned::Restricted(restricted) => read.with(restricted).put_in(&mut self.restricted),
        }
        None
    }

    fn put_instance(&mut self, id: InstanceId, row: Fact<Option<Instance>>) -> Option<News> {
        self.unlabel(id);
        let record = self.track(id, row.answered);
        let news = record.put_instance(id, row);
        let label = record.last_known().map(|instance| instance.label.clone());
        self.by_label.extend(label.map(|label| (label, id)));
        news
    }

    fn unlabel(&mut self, id: InstanceId) {
        let label = self.records.get(&id).and_then(|record| record.last_known()).map(|instance| &instance.label);
        if let Some(label) = label.filter(|label| self.by_label.get(*label) == Some(&id)) {
            self.by_label.remove(label);
        }
    }

    pub(super) fn outdate(&mut self, id: InstanceId, now: Stamp) {
        self.track(id, now).changed = now;
    }

    pub(super) fn outdate_all(&mut self, now: Stamp) {
        self.all_changed = now;
    }

    fn track(&mut self, id: InstanceId, now: Stamp) -> &mut Record {
        self.records.entry(id).or_insert_with(|| {
            self.spares.push_back((now, id));
            Box::default()
        })
    }

    pub(super) fn retain(&mut self, id: InstanceId) {
        self.records.entry(id).or_default().users += 1;
    }

    pub(super) fn release(&mut self, id: InstanceId, now: Stamp) {
        if let Some(record) = self.records.get_mut(&id) {
            record.users -= 1;
            self.spares.push_back((now, id));
        }
    }

    pub(super) fn forget_unused(&mut self, now: Stamp) {
        self.findings.retain(|_, finding| now.since(finding.answered) < FINDING_LIFETIME);
        let mut expired = BTreeSet::new();
        loop {
            let lifetime = if self.spares.len() > MOST_SPARES { SHORTEST_SPARE_LIFETIME } else { SPARE_LIFETIME };
            let Some((_, id)) = self.spares.pop_front_if(|(since, _)| now.since(*since) > lifetime) else { break };
            expired.insert(id);
        }
        for id in expired {
            let Some(record) = self.record(id).filter(|record| record.users == 0) else { continue };
            if now.since(record.changed) < SHORTEST_SPARE_LIFETIME {
                self.spares.push_back((now, id));
            } else {
                self.unlabel(id);
                self.records.remove(&id);
            }
        }
    }
}
