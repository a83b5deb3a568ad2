//! What a Service used to name, or what looks like this cluster's, and is left as it is.

use super::{
    Ownership,
    ties::{Ties, is_in_status},
};
use crate::load_balancers::{
    model::{Balancer, Firewall, Service},
    rules::{Account, Directory, Options, Problem, Reason, Scene, labels, problem::some_of},
};

/// Names all that the new record drops although it still exists.
pub(super) fn left_behind(scene: &Scene<'_>, ties: &Ties<'_>, ownership: &Ownership<'_>) -> Option<Problem> {
    let (service, account, now) = (scene.service, scene.account, &ownership.record);
    let marks = &service.marks;
    let unproven = marks.void_record.iter().chain(&marks.hint).find(|stored| stored.uid == service.uid);
    let before = if marks.record.is_empty() { &unproven?.record } else { &marks.record };

    let is_dropped = |balancer: &&Balancer| {
        let is_kept = now.balancers().chain(scene.desired.named).any(|id| id == balancer.id);
        !is_kept && ties.barred_from(balancer).is_none()
    };
    let balancers = before.balancers().filter_map(|id| account.balancers.get(&id)).filter(is_dropped);
    let mut left = Vec::from_iter(balancers.map(ToString::to_string));
    if marks.record.is_empty() {
        let named = before.own_firewalls.union(&before.attached_firewalls);
        let firewalls = named.filter_map(|id| account.firewalls.get(id)).filter(|it| !ownership.may_detach(it));
        left.extend(firewalls.map(ToString::to_string));
    }
    let message = format!(
        "the Service's earlier record names {}, which neither its status nor Linode shows to be its own now. That is \
         left as it is: delete it yourself if nothing uses it",
        some_of(&left)
    );
    (!left.is_empty()).then(|| Problem::new(Reason::NodeBalancerLeft, message))
}

/// Those that look like this cluster's and that no Service names. They are reported, and never deleted.
pub fn unnamed_balancers<'a>(account: &'a Account, services: &Directory, options: &Options) -> Vec<&'a Balancer> {
    let looks_ours = |balancer: &&Balancer| {
        let is_tagged = balancer.tags.iter().any(|tag| tag.eq_ignore_ascii_case(&options.cluster_name));
        labels::has_prefix(&balancer.label, options) && (is_tagged || options.cluster_name.is_empty())
    };
    let is_unnamed = |balancer: &&Balancer| {
        let mut tied = services.tied_to(balancer).into_iter().map(|service| Ties::of(service, account));
        !tied.any(|ties| {
            ties.claim(balancer).is_some()
                || ties.asks_for() == Some(balancer.id)
                || is_in_status(balancer, &ties.service.marks.ingress)
        })
    };
    account.balancers.values().filter(looks_ours).filter(is_unnamed).collect()
}

/// Likewise for firewalls that we or the Go CCM made, and that protect nothing but such NodeBalancers.
pub fn unnamed_firewalls<'a>(account: &'a Account, services: &Directory, options: &Options) -> Vec<&'a Firewall> {
    let orphans = Vec::from_iter(unnamed_balancers(account, services, options).iter().map(|balancer| balancer.id));
    let looks_ours = |firewall: &&Firewall| {
        // An empty list has no rule that could carry the mark.
        let is_empty = firewall.filter.as_ref().is_some_and(|filter| filter.sources.is_empty());
        labels::has_prefix(&firewall.label, options) && (firewall.marked || is_empty)
    };
    let is_unnamed = |firewall: &&Firewall| {
        let names_it = |service: &Service| {
            service.annotations.get("firewall-id").is_some_and(|text| text.trim().parse() == Ok(firewall.id.0))
        };
        firewall.protects_only(&orphans)
            && services.tied_to_firewall(firewall).is_empty()
            && !services.ours().any(|service| names_it(service))
    };
    account.firewalls.values().filter(looks_ours).filter(is_unnamed).collect()
}
