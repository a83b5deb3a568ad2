//! Which NodeBalancer is a Service's, and which Service a NodeBalancer's.

use std::cmp::Reverse;

use super::{Account, Options, Problem, Reason, Scene, networks, problem::some_of};
use crate::model::balancing::{Balancer, BalancerId, Ingress, Service};

const UID_DIGITS: usize = 12;

/// The last group of a UID.
fn uid_tail(service: &Service) -> &str {
    &service.uid[service.uid.ceil_char_boundary(service.uid.len().saturating_sub(UID_DIGITS))..]
}

/// Linode refuses a second NodeBalancer with one label, so a repeated create is harmless.
pub fn balancer_label(service: &Service, options: &Options) -> String {
    format!("{}-{}", options.prefix, uid_tail(service))
}

fn has_prefix(balancer: &Balancer, options: &Options) -> bool {
    balancer.label.strip_prefix(&options.prefix).is_some_and(|rest| rest.starts_with('-'))
}

/// Whatever the prefix, which may have changed since.
pub(super) fn has_label_of(label: &str, service: &Service) -> bool {
    label.strip_suffix(uid_tail(service)).is_some_and(|prefix| prefix.ends_with('-'))
}

/// The first is the NodeBalancer's, where Linode allows that for a firewall. The second is for when it is taken, as
/// during a move.
pub fn firewall_labels(service: &Service, options: &Options, balancer: Option<BalancerId>) -> [String; 2] {
    let label = balancer_label(service, options);
    let legal = label.starts_with(|c: char| c.is_ascii_alphabetic()) && !label.contains("--") && !label.contains("__");
    let first = if legal { label } else { format!("ccm-{}", uid_tail(service)) };
    [first, format!("nb{}-{}", balancer.map_or(0, |id| id.0), uid_tail(service))]
}

/// The value of `nodebalancer-id`.
pub fn named_id(service: &Service) -> Option<BalancerId> {
    service.annotations.get("nodebalancer-id")?.trim().parse().ok().map(BalancerId)
}

pub(super) fn is_in_status(balancer: &Balancer, ingress: &[Ingress]) -> bool {
    ingress.iter().any(|entry| {
        let by_name = entry.hostname.is_some() && entry.hostname == balancer.hostname;
        let by_address = entry.ip.is_some() && [balancer.ipv4, balancer.ipv6].contains(&entry.ip);
        let address_tells = balancer.frontend_subnet.is_none() || entry.hostname.is_none();
        by_name || (by_address && address_tells)
    })
}

/// How a Service is tied to a NodeBalancer. Greater is stronger.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Claim {
    Annotation,
    Status,
    Label,
    Record,
    RecordAndStatus,
}

fn claim(service: &Service, balancer: &Balancer) -> Option<Claim> {
    let record = &service.marks.record;
    let in_status = || is_in_status(balancer, &service.marks.ingress);
    if record.id == Some(balancer.id) || record.leaving.contains(&balancer.id) {
        return Some(if in_status() { Claim::RecordAndStatus } else { Claim::Record });
    }
    if has_label_of(&balancer.label, service) && !record.preserved.contains(&balancer.id) {
        return Some(Claim::Label);
    }
    // The record tells which of several in different VPCs is meant.
    if (record.id.is_none() || balancer.frontend_subnet.is_none()) && in_status() {
        return Some(Claim::Status);
    }
    (service.wants_balancer && named_id(service) == Some(balancer.id)).then_some(Claim::Annotation)
}

/// The one that the Service has been using: by its record, else its status, else the label.
pub(super) fn held<'a>(scene: &Scene<'a>) -> Result<Option<&'a Balancer>, Problem> {
    let (service, balancers) = (scene.service, &scene.account.balancers);
    if let Some(recorded) = service.marks.record.id.and_then(|id| balancers.get(&id)) {
        return Ok(Some(recorded));
    }
    let mut in_status = Vec::from_iter(balancers.values().filter(|known| is_in_status(known, &service.marks.ingress)));
    // The recorded one is gone, and its address may have passed to a stranger. The Go CCM may have made a new one, too.
    if service.marks.record.id.is_some() {
        in_status.retain(|known| has_prefix(known, scene.options));
    }
    // The same address in another VPC is a stranger's.
    if let Ok(Some(subnet)) = networks::frontend_subnet(scene) {
        in_status.retain(|known| known.frontend_subnet.is_none_or(|own| own == subnet));
    }
    match in_status[..] {
        [] => Ok(balancers.values().find(|known| has_label_of(&known.label, service))),
        [only] => Ok(Some(only)),
        _ if in_status.iter().any(|known| Some(known.id) == scene.wish.named) => {
            Ok(scene.wish.named.and_then(|id| balancers.get(&id)))
        }
        _ => {
            let message = format!("the status fits {}. Set the annotation nodebalancer-id", some_of(&in_status));
            Err(Problem::new(Reason::NodeBalancerInUse, message))
        }
    }
}

/// Refuses a NodeBalancer that somebody else has a better claim to. Of equals, the older Service wins.
pub(super) fn available<'a>(scene: &Scene<'a>, balancer: &'a Balancer) -> Result<&'a Balancer, Problem> {
    let in_use = |by: &dyn std::fmt::Display| {
        let message =
            format!("{balancer} belongs to {by}, and is left alone. Name another in nodebalancer-id, or none");
        Err(Problem::new(Reason::NodeBalancerInUse, message))
    };
    if balancer.of_lke_cluster {
        return in_use(&"an LKE cluster");
    }
    let standing = |service: &'a Service, claim| (claim, Reverse((service.created, &service.uid)));
    let own = standing(scene.service, claim(scene.service, balancer).unwrap_or(Claim::Status));
    let others = scene.services.iter().filter(|other| other.uid != scene.service.uid);
    let claims = others.filter_map(|other| Some((standing(other, claim(other, balancer)?), other)));
    match claims.max_by_key(|(standing, _)| *standing) {
        Some((best, owner)) if best > own => in_use(&format!("Service {owner}")),
        _ => Ok(balancer),
    }
}

/// Those that look like this cluster's and that no Service names. They are reported, and never deleted.
pub fn unnamed_balancers<'a>(account: &'a Account, services: &[&Service], options: &Options) -> Vec<&'a Balancer> {
    let looks_ours = |balancer: &&Balancer| {
        let tagged = balancer.tags.iter().any(|tag| tag.eq_ignore_ascii_case(&options.cluster_name));
        has_prefix(balancer, options) && (tagged || options.cluster_name.is_empty())
    };
    let is_unnamed = |balancer: &&Balancer| services.iter().all(|service| claim(service, balancer).is_none());
    account.balancers.values().filter(looks_ours).filter(is_unnamed).collect()
}
