//! Whose a firewall is.

use std::collections::BTreeSet;

use super::{Held, OwnFirewallId, Ownership};
use crate::load_balancers::{
    model::{BalancerId, Firewall, FirewallId, Service},
    rules::{Scene, desired::Access, keys, labels},
};

/// Those that we or the Go CCM made for the Service, whose NodeBalancers are `held`.
pub(super) fn own<'a>(scene: &Scene<'a>, held: &[BalancerId]) -> Vec<&'a Firewall> {
    let record = &scene.service.marks.record;
    // An unreadable `firewall-id` may be meant for any of them.
    let may_be_users = scene.desired.access.is_none() && keys::is_set_or_missed(scene.service, "firewall-id");
    let is_own = |firewall: &&Firewall| {
        let is_users = is_named(scene, firewall) || record.attached_firewalls.contains(&firewall.id);
        let is_inherited =
            firewall.marked && !may_be_users && !firewall.balancers.is_empty() && firewall.protects_only(held);
        !is_users && (is_inherited || was_made_for(firewall, scene.service))
    };
    scene.account.firewalls.values().filter(is_own).collect()
}

fn is_named(scene: &Scene<'_>, firewall: &Firewall) -> bool {
    scene.desired.access == Some(Access::Firewall(firewall.id))
}

fn was_made_for(firewall: &Firewall, service: &Service) -> bool {
    service.marks.record.own_firewalls.contains(&firewall.id) || labels::is_for(&firewall.label, service)
}

/// The user's firewalls that were attached for the Service, and may be detached.
pub(super) fn attached(scene: &Scene<'_>, held: &[BalancerId], taken_over: Option<BalancerId>) -> BTreeSet<FirewallId> {
    let recorded = &scene.service.marks.record.attached_firewalls;
    let on_held = held.iter().flat_map(|id| scene.account.firewalls_of(*id));
    let mut attached = BTreeSet::from_iter(on_held.map(|firewall| firewall.id).filter(|id| recorded.contains(id)));
    if let Some(Access::Firewall(id)) = scene.desired.access {
        let by_go_ccm = taken_over.is_some_and(|balancer| scene.account.firewalls_of(balancer).any(|it| it.id == id));
        // A write that attaches it may have taken effect unseen.
        if by_go_ccm || recorded.contains(&id) {
            attached.insert(id);
        }
    }
    attached
}

/// Whose own this firewall is, if another Service's. A second NodeBalancer behind it would freeze its rules.
pub fn other_owner(scene: &Scene<'_>, firewall: &Firewall) -> Option<String> {
    let tied = scene.services.tied_to_firewall(firewall);
    let is_shared = tied.iter().any(|service| service.marks.record.attached_firewalls.contains(&firewall.id));
    if let Some(owner) = tied.iter().find(|other| other.uid != scene.service.uid && was_made_for(firewall, other)) {
        return Some(format!("Service {owner}"));
    }
    let elsewhere = firewall.balancers.first().filter(|_| firewall.marked && !is_shared)?;
    Some(format!("the Service behind NodeBalancer {elsewhere}"))
}

impl<'a> Ownership<'a> {
    pub fn is_own(&self, firewall: &Firewall) -> bool {
        self.firewalls.iter().any(|own| own.id == firewall.id)
    }

    /// Whether it may be taken off a NodeBalancer of the Service.
    pub fn may_detach(&self, firewall: &Firewall) -> bool {
        self.is_own(firewall) || self.record.attached_firewalls.contains(&firewall.id)
    }

    /// Its own that protect this NodeBalancer and nothing else.
    pub fn firewalls_on(&self, balancer: Held<'_>) -> impl Iterator<Item = (OwnFirewallId, &'a Firewall)> {
        let id = balancer.id;
        self.changeable().filter(move |(_, firewall)| firewall.balancers.iter().eq([&id]))
    }

    /// Its own that protect nothing, as an interrupted attempt leaves them.
    pub fn spare_firewalls(&self) -> impl Iterator<Item = (OwnFirewallId, &'a Firewall)> {
        self.changeable().filter(|(_, firewall)| firewall.balancers.is_empty())
    }

    fn changeable(&self) -> impl Iterator<Item = (OwnFirewallId, &'a Firewall)> {
        let unshared = self.firewalls.iter().filter(|firewall| !firewall.has_other_devices);
        unshared.map(|firewall| (OwnFirewallId::grant(firewall.id), *firewall))
    }
}
