//! The cluster's Services, indexed by whatever can tie one to a NodeBalancer, a firewall or a node port.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    rc::Rc,
    sync::Arc,
};

use super::{annotations, labels};
use crate::{
    load_balancers::model::{Balancer, BalancerId, Firewall, FirewallId, Service},
    model::{LabelSelector, Labels},
    runtime::Index,
};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Handle {
    Balancer(BalancerId),
    Firewall(FirewallId),
    Address(IpAddr),
    Hostname(String),
    Digits(String),
    NodePort(u16),
    AnySelector,
}

#[derive(Default)]
pub struct Directory {
    by_uid: BTreeMap<Arc<str>, Rc<Service>>,
    index: Index<Handle>,
}

/// The value of `nodebalancer-id`.
pub fn named_id(service: &Service) -> Option<BalancerId> {
    annotations::id(service.annotations.get("nodebalancer-id")?.trim()).ok().map(BalancerId)
}

/// The value of `firewall-id`.
pub fn named_firewall(service: &Service) -> Option<FirewallId> {
    annotations::id(service.annotations.get("firewall-id")?.trim()).ok().map(FirewallId)
}

fn handles(service: &Service) -> Vec<Handle> {
    let mut handles = Vec::from_iter(service.ports.iter().filter_map(|port| port.node_port).map(Handle::NodePort));
    if !service.concerns_balancers() {
        return handles;
    }
    handles.extend(service.node_selector.is_some().then_some(Handle::AnySelector));
    let record = &service.marks.record;
    handles.push(Handle::Digits(labels::digits(service).into()));
    handles.extend(record.balancers().chain(named_id(service)).chain(service.copied_id()).map(Handle::Balancer));
    handles.extend(record.own_firewalls.union(&record.attached_firewalls).copied().map(Handle::Firewall));
    for entry in &service.marks.ingress {
        handles.extend(entry.ip.map(Handle::Address));
        handles.extend(entry.hostname.clone().map(Handle::Hostname));
    }
    handles
}

impl Directory {
    pub fn get(&self, uid: &str) -> Option<&Rc<Service>> {
        self.by_uid.get(uid)
    }

    /// Those that have or want a NodeBalancer from this process.
    pub fn ours(&self) -> impl Iterator<Item = &Rc<Service>> {
        self.by_uid.values().filter(|service| service.is_ours())
    }

    pub fn insert(&mut self, service: Rc<Service>) {
        self.remove(&service.uid);
        let uid = Arc::<str>::from(service.uid.as_str());
        self.index.add(handles(&service), &uid);
        self.by_uid.insert(uid, service);
    }

    pub fn remove(&mut self, uid: &str) {
        let Some((uid, service)) = self.by_uid.remove_entry(uid) else { return };
        self.index.remove(handles(&service), &uid);
    }

    /// At least those that hold or ask for this NodeBalancer.
    pub fn tied_to(&self, balancer: &Balancer) -> Vec<&Service> {
        let mut handles = vec![Handle::Balancer(balancer.id)];
        handles.extend(balancer.ipv4.into_iter().chain(balancer.ipv6).map(Handle::Address));
        handles.extend(balancer.hostname.clone().map(Handle::Hostname));
        handles.extend(labels::digits_in(&balancer.label).map(|digits| Handle::Digits(digits.into())));
        handles.extend(labels::holders(balancer).map(Handle::Digits));
        self.find(handles)
    }

    /// For a NodeBalancer of which only the ID is known.
    pub fn naming(&self, id: BalancerId) -> Vec<&Service> {
        self.find([Handle::Balancer(id)])
    }

    /// Those whose record names this firewall, or whose label it has.
    pub(super) fn tied_to_firewall(&self, firewall: &Firewall) -> Vec<&Service> {
        let digits = labels::digits_in(&firewall.label).map(|digits| Handle::Digits(digits.into()));
        self.find(digits.into_iter().chain([Handle::Firewall(firewall.id)]))
    }

    /// Those whose node-selector matches one of these sets of labels and not the other.
    pub fn telling_apart(&self, one: &Labels, other: &Labels) -> Vec<&Service> {
        let tells_apart = |service: &&Service| {
            let selector = service.node_selector.as_ref().and_then(|text| text.parse::<LabelSelector>().ok());
            selector.is_some_and(|selector| selector.matches(one) != selector.matches(other))
        };
        self.find([Handle::AnySelector]).into_iter().filter(tells_apart).collect()
    }

    /// Of any type or class.
    pub(super) fn with_node_port(&self, port: u16) -> Vec<&Service> {
        self.find([Handle::NodePort(port)])
    }

    fn find(&self, handles: impl IntoIterator<Item = Handle>) -> Vec<&Service> {
        let uids = BTreeSet::from_iter(handles.into_iter().flat_map(|handle| self.index.get(handle)));
        uids.into_iter().map(|uid| &*self.by_uid[uid]).collect()
    }
}

impl FromIterator<Service> for Directory {
    fn from_iter<I: IntoIterator<Item = Service>>(services: I) -> Self {
        let mut directory = Self::default();
        for service in services {
            directory.insert(Rc::new(service));
        }
        directory
    }
}
