//! Whether the address in a Service's status is that of a NodeBalancer that it holds.

use super::{objection::Objection, occupants, ties::Ties};
use crate::load_balancers::{
    model::Balancer,
    rules::{Need, Plan, Problem, Reason, Scene, labels, partial, problem::some_of},
};

pub(super) enum Verdict<'a> {
    /// The status is empty, or its address has passed to a stranger.
    Nothing,
    Held(&'a Balancer),
    Lost(&'a Balancer, Objection),
}

/// Whom a NodeBalancer serves, by its backends. Greater is more in favour.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Serves {
    Strangers,
    Nobody,
    Us,
}

/// An address that no NodeBalancer has, from a controller that is not us.
pub(super) fn foreign_address(scene: &Scene<'_>, ties: &Ties<'_>) -> Option<Problem> {
    let marks = &scene.service.marks;
    if marks.ingress.is_empty() || !ties.in_status.is_empty() || ties.copied.is_some() {
        return None;
    }
    let address = some_of(&marks.ingress);
    let message = if !marks.finalizer {
        format!(
            "the address {address} is no NodeBalancer's, so the Service is left to the controller that set it. Give \
             it a loadBalancerClass, or for a NodeBalancer change its type to NodePort and back"
        )
    } else if scene.options.had_shared_ips && marks.record.is_empty() {
        format!(
            "the address {address} is a shared IP from --load-balancer-type=cilium-bgp, which nothing looks after \
             now. The Service is left as it is. For a NodeBalancer with a new address, change its type to NodePort \
             and back. To delete it, remove its finalizer"
        )
    } else {
        return None;
    };
    Some(Problem::new(Reason::ForeignAddress, message))
}

/// `None` while that cannot be told.
pub(super) fn judge<'a>(scene: &Scene<'a>, ties: &Ties<'a>, plan: &mut Plan) -> Option<Verdict<'a>> {
    let record = &scene.service.marks.record;
    // Linode gives the address of a deleted NodeBalancer to the next customer, or the next NodeBalancer.
    let own_is_gone = !record.is_empty() && record.id.is_none_or(|id| !scene.account.balancers.contains_key(&id));
    let mut verdict = Verdict::Nothing;
    let mut fitting = Vec::new();
    for &balancer in &ties.in_status {
        let is_recorded = record.balancers().any(|id| id == balancer.id);
        let may_be_reused = own_is_gone && !is_recorded;
        if let Some(objection) = ties.objection(scene, balancer) {
            if !may_be_reused {
                verdict = Verdict::Lost(balancer, objection);
            }
            continue;
        }
        let evidence = if is_recorded { Serves::Us } else { evidence(scene, balancer, plan)? };
        let is_named = scene.desired.named == Some(balancer.id) || labels::is_for(&balancer.label, scene.service);
        let is_plausible = !may_be_reused || is_named || labels::has_prefix(&balancer.label, scene.options);
        if evidence == Serves::Us || (evidence == Serves::Nobody && is_plausible) {
            fitting.push(((evidence, is_named), balancer));
        }
    }
    let best = fitting.iter().map(|(fit, _)| *fit).max();
    let best = Vec::from_iter(fitting.into_iter().filter(|(fit, _)| Some(*fit) == best).map(|(_, balancer)| balancer));
    match best[..] {
        [] => Some(verdict),
        [only] => Some(Verdict::Held(only)),
        _ => {
            let message = format!("the status fits {}. Set the annotation nodebalancer-id", some_of(&best));
            plan.problems.push(Problem::new(Reason::NodeBalancerInUse, message));
            None
        }
    }
}

fn evidence(scene: &Scene<'_>, balancer: &Balancer, plan: &mut Plan) -> Option<Serves> {
    let details = partial::whole(scene, balancer.id, plan)?;
    if details.backends().next().is_none() {
        return Some(Serves::Nobody);
    }
    // The usual takeover, which must not cost a search for the backends' Linodes.
    if details.backends().all(|backend| scene.service.has_node_port(backend.port))
        || details.backends().any(|backend| occupants::is_node(scene, balancer, details, backend))
    {
        return Some(Serves::Us);
    }
    plan.needs.insert(Need::Occupants(balancer.id));
    let occupants = occupants::of(scene, balancer, plan)?;
    Some(match occupants.iter().any(|occupant| occupant.is_at_own_port(scene)) {
        true => Serves::Us,
        false if occupants.is_empty() => Serves::Nobody,
        false => Serves::Strangers,
    })
}
