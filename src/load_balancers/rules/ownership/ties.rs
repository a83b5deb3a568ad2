//! What ties a Service to NodeBalancers, and which of several Services has the better claim to one.

use std::cmp::Reverse;

use super::objection::Objection;
use crate::load_balancers::{
    model::{Balancer, BalancerId, Ingress, Service},
    rules::{Account, Scene, directory::named_id, labels},
};

/// Greater is stronger. No annotation is among them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Tie {
    Label,
    Tag,
    Record,
    Status,
    /// It has just been made for this Service. Linode may have given it an address that another's status still has.
    Created,
    StatusAndRecord,
}

pub(super) struct Ties<'a> {
    pub service: &'a Service,
    /// Several only when frontends in different VPCs have one address.
    pub in_status: Vec<&'a Balancer>,
    /// The status names another than the record does, so another controller has run in between.
    pub record_is_outdated: bool,
    /// For a copy of a Service, such as a restored backup: the NodeBalancer of the original.
    pub copied: Option<BalancerId>,
}

pub fn is_in_status(balancer: &Balancer, ingress: &[Ingress]) -> bool {
    ingress.iter().any(|entry| {
        let by_name = entry.hostname.is_some() && entry.hostname == balancer.hostname;
        let by_address = entry.ip.is_some() && [balancer.ipv4, balancer.ipv6].contains(&entry.ip);
        let address_tells = balancer.frontend_subnet.is_none() || entry.hostname.is_none();
        by_name || (by_address && address_tells)
    })
}

impl<'a> Ties<'a> {
    pub fn of(service: &'a Service, account: &'a Account) -> Self {
        let (record, ingress) = (&service.marks.record, &service.marks.ingress);
        let recorded = record.id.and_then(|id| account.balancers.get(&id)).filter(|it| is_in_status(it, ingress));
        if let Some(recorded) = recorded {
            return Self { service, in_status: vec![recorded], record_is_outdated: false, copied: None };
        }
        let mut in_status = Vec::from_iter(account.balancers.values().filter(|it| is_in_status(it, ingress)));
        let copied = service.copied_id().filter(|id| ingress.is_empty() || in_status.iter().any(|it| it.id == *id));
        if copied.is_some() {
            in_status.clear();
        }
        Self { service, record_is_outdated: !in_status.is_empty(), in_status, copied }
    }

    /// Whether the status or the record names it, whatever its tags say.
    pub fn names(&self, balancer: &Balancer) -> bool {
        let record = &self.service.marks.record;
        self.in_status.contains(&balancer) || record.id == Some(balancer.id) || record.target_id() == Some(balancer.id)
    }

    /// The one that it asks to adopt.
    pub fn asks_for(&self) -> Option<BalancerId> {
        named_id(self.service).or(self.copied).filter(|_| self.service.wants_balancer)
    }

    pub fn claim(&self, balancer: &Balancer) -> Option<Tie> {
        self.tie(balancer).filter(|_| self.barred_from(balancer).is_none())
    }

    fn would_leave(&self, balancer: &Balancer) -> bool {
        self.record_is_outdated || self.service.has_preserved(balancer.id)
    }

    fn tie(&self, balancer: &Balancer) -> Option<Tie> {
        // Whoever took the finalizer has dealt with the NodeBalancer, and may have preserved it.
        if !self.service.wants_balancer && !self.service.marks.finalizer {
            return None;
        }
        let record = &self.service.marks.record;
        let is_recorded = record.balancers().any(|id| id == balancer.id);
        if self.in_status.iter().any(|known| known.id == balancer.id) {
            return Some(if is_recorded { Tie::StatusAndRecord } else { Tie::Status });
        }
        // It has just been adopted, whatever an outdated record says of it.
        if self.asks_for() == Some(balancer.id)
            && labels::is_tagged_for(balancer, self.service)
            && self.would_leave(balancer)
        {
            return Some(Tie::Tag);
        }
        if is_recorded {
            return (!self.record_is_outdated).then_some(Tie::Record);
        }
        if self.service.has_preserved(balancer.id) {
            return None;
        }
        if labels::is_tagged_for(balancer, self.service) {
            return Some(Tie::Tag);
        }
        if record.id.is_some() || self.record_is_outdated || !labels::is_for(&balancer.label, self.service) {
            return None;
        }
        Some(if record.label.as_ref() == Some(&balancer.label) { Tie::Created } else { Tie::Label })
    }

    /// What Linode shows of a NodeBalancer outweighs all that the cluster does.
    pub fn barred_from(&self, balancer: &Balancer) -> Option<Objection> {
        if balancer.of_lke_cluster {
            return Some(Objection::LkeCluster);
        }
        if labels::is_released(balancer) {
            return Some(Objection::Released);
        }
        labels::holders(balancer).find(|holder| holder != labels::digits(self.service)).map(Objection::HeldBy)
    }

    /// Why the Service does not hold a NodeBalancer that it has a tie to. Of equal claims, the older Service's wins.
    pub fn objection(&self, scene: &Scene<'_>, balancer: &Balancer) -> Option<Objection> {
        if let Some(objection) = self.barred_from(balancer) {
            return Some(objection);
        }
        let rival = holder_among_others(scene, balancer)?;
        let is_stronger = rival.rank(balancer) > self.rank(balancer);
        is_stronger.then(|| Objection::service(rival.service, self.service))
    }

    fn rank(&self, balancer: &Balancer) -> (Option<Tie>, Reverse<(i64, &'a str)>) {
        (self.claim(balancer), self.seniority())
    }

    pub fn seniority(&self) -> Reverse<(i64, &'a str)> {
        Reverse((self.service.created, &self.service.uid))
    }
}

/// The claims of the cluster's other Services that may have to do with this NodeBalancer.
pub(super) fn of_others<'a>(scene: &Scene<'a>, balancer: &Balancer) -> impl Iterator<Item = Ties<'a>> {
    let (own_uid, account) = (&scene.service.uid, scene.account);
    let others = scene.services.tied_to(balancer).into_iter().filter(move |other| other.uid != *own_uid);
    others.map(move |other| Ties::of(other, account))
}

pub(super) fn holder_among_others<'a>(scene: &Scene<'a>, balancer: &Balancer) -> Option<Ties<'a>> {
    of_others(scene, balancer).filter(|other| other.claim(balancer).is_some()).max_by_key(|other| other.rank(balancer))
}
