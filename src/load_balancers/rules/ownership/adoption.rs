//! Taking on a NodeBalancer that the Service does not hold: it must be released, or free.

use std::time::Duration;

use super::{
    Held,
    objection::Objection,
    occupants,
    ties::{self, Ties},
};
use crate::load_balancers::{
    model::{Balancer, BalancerId},
    rules::{Need, Plan, Problem, Reason, Scene, labels, networks},
};

/// Linode goes on reporting a backend as up for a while after its Linode is gone.
const LONGEST_WAIT_OF_A_COPY: Duration = Duration::from_mins(5);
const LOOK_AGAIN_AFTER: Duration = Duration::from_secs(20);

/// What a Service does to get a NodeBalancer, besides any that it holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Acquisition<'a> {
    Nothing,
    /// Once it has the Service's tag, the Service holds it.
    Adopt(Held<'a>),
    Create,
}

/// For the one in `nodebalancer-id`.
pub(super) fn named<'a>(scene: &Scene<'a>, ties: &Ties<'a>, id: BalancerId, plan: &mut Plan) -> Acquisition<'a> {
    let Some(balancer) = scene.account.balancers.get(&id) else {
        let message =
            format!("nodebalancer-id is \"{id}\", and the token sees no such NodeBalancer. Correct or remove it");
        plan.problems.push(Problem::new(Reason::NodeBalancerNotFound, message));
        return Acquisition::Nothing;
    };
    if let Some(objection) = ties.barred_from(balancer).filter(|_| ties.names(balancer)) {
        plan.problems.push(objection.loss(balancer));
        return Acquisition::Nothing;
    }
    match judge(scene, ties, balancer, plan) {
        Some(Ok(held)) => return Acquisition::Adopt(held),
        Some(Err(objection)) => {
            // Nothing announces that a backend has gone down.
            plan.awaits_silent_change = matches!(objection, Objection::Serves { .. });
            plan.problems.push(objection.refusal(balancer));
        }
        None => {}
    }
    Acquisition::Nothing
}

/// For a Service that holds none and names none. It gets its old address back if it can.
pub(super) fn unnamed<'a>(scene: &Scene<'a>, ties: &Ties<'a>, plan: &mut Plan) -> Acquisition<'a> {
    let balancers = &scene.account.balancers;
    let is_preserved = |it: &&Balancer| labels::is_for(&it.label, scene.service) && labels::is_released(it);
    let preserved = balancers.values().rev().find(is_preserved).map(|balancer| balancer.id);
    let Some(id) = preserved.or(ties.copied) else { return Acquisition::Create };
    plan.involved.insert(id);
    plan.needs.insert(Need::Balancers);
    let Some(balancer) = balancers.get(&id) else {
        return create_instead(&format!("NodeBalancer {id} no longer exists"), plan);
    };
    match judge(scene, ties, balancer, plan) {
        None => Acquisition::Nothing,
        Some(Ok(held)) => Acquisition::Adopt(held),
        Some(Err(objection @ Objection::Serves { linode: None, .. })) if scene.age < LONGEST_WAIT_OF_A_COPY => {
            let message = format!(
                "{}. The token sees no Linode with that address, so this restored Service waits up to five minutes to \
                 keep its address, and then gets a new one. To keep waiting, set nodebalancer-id to {id}",
                objection.cause(balancer)
            );
            plan.problems.push(Problem::new(Reason::NodeBalancerInUse, message));
            plan.again_after = Some(LOOK_AGAIN_AFTER.min(LONGEST_WAIT_OF_A_COPY.saturating_sub(scene.age)));
            Acquisition::Nothing
        }
        Some(Err(objection)) => {
            if matches!(objection, Objection::Serves { .. }) {
                plan.needs.insert(Need::Occupants(id));
            }
            create_instead(&objection.cause(balancer), plan)
        }
    }
}

fn create_instead<'a>(cause: &str, plan: &mut Plan) -> Acquisition<'a> {
    let message = format!(
        "this Service, or the one that it is a copy of, had a NodeBalancer before. But {cause}, so it gets a new one \
         with another address"
    );
    plan.notices.push(Problem::new(Reason::NodeBalancerLeft, message));
    Acquisition::Create
}

/// `None` while that cannot be told.
fn judge<'a>(
    scene: &Scene<'a>,
    ties: &Ties<'a>,
    balancer: &'a Balancer,
    plan: &mut Plan,
) -> Option<Result<Held<'a>, Objection>> {
    if balancer.of_lke_cluster {
        return Some(Err(Objection::LkeCluster));
    }
    if let Some(rival) = ties::holder_among_others(scene, balancer).or_else(|| first_in_line(scene, ties, balancer)) {
        return Some(Err(Objection::service(rival.service, scene.service)));
    }
    if !is_in_the_nodes_region(scene, balancer, plan)? {
        return Some(Err(Objection::OtherRegion));
    }
    if labels::is_released(balancer) {
        plan.needs.insert(Need::Balancers);
        return Some(Ok(Held(balancer)));
    }
    let occupants = occupants::of(scene, balancer, plan)?;
    let strangers = occupants.iter().filter(|occupant| !occupant.may_be_replaced(scene));
    // One on a Linode is the better reason, and the one that ends a copy's wait.
    if let Some(stranger) = strangers.min_by_key(|occupant| occupant.linode.is_none()) {
        return Some(Err(stranger.objection()));
    }
    plan.needs.insert(Need::Occupants(balancer.id));
    Some(Ok(Held(balancer)))
}

/// Another Service that asks for it and goes first: it was handed over to that one, or that one is older.
fn first_in_line<'a>(scene: &Scene<'a>, own: &Ties<'a>, balancer: &Balancer) -> Option<Ties<'a>> {
    let rank = |ties: &Ties<'a>| (labels::is_tagged_for(balancer, ties.service), ties.seniority());
    let is_waiting = |other: &Ties<'a>| other.asks_for() == Some(balancer.id) && !other.names(balancer);
    let first = ties::of_others(scene, balancer).filter(is_waiting).max_by_key(rank)?;
    (rank(&first) > rank(own)).then_some(first)
}

fn is_in_the_nodes_region(scene: &Scene<'_>, balancer: &Balancer, plan: &mut Plan) -> Option<bool> {
    match networks::region(scene) {
        Err(problem) if problem.reason == Reason::NoRegion => {
            Some(scene.members.values().any(|member| member.region() == Some(&balancer.region)))
        }
        region => Some(plan.accept(region)?? == balancer.region),
    }
}
