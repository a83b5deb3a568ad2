//! The end of a NodeBalancer: its Service is deleted, has changed type or has moved to another.

use super::{
    Need, Plan, Problem, Reason, Scene, Transfer, Write, moving,
    ownership::{Fate, Ownership},
};
use crate::load_balancers::model::{Lock, Marks};

/// A Service that no longer wants a NodeBalancer keeps its marks until nothing is left to do.
pub(super) fn release(scene: &Scene<'_>, ownership: &Ownership<'_>, plan: &mut Plan) {
    // In a wrong account everything looks absent. A NodeBalancer in question that the token sees shows the right one.
    let sees_one = plan.involved.iter().any(|id| scene.account.balancers.contains_key(id));
    if sees_one {
        plan.needs.insert(Need::Balancers);
    } else if scene.service.marks.finalizer {
        plan.needs.insert(Need::Witness);
    }
    let is_blocked = !retire(scene, ownership, plan);
    moving::undo(scene, ownership, plan);
    for (spare, _) in ownership.spare_firewalls() {
        plan.needs.insert(Need::Firewalls);
        plan.add_chain(vec![Write::DeleteFirewall(spare)]);
    }
    if plan.chains.is_empty() && !is_blocked {
        // When a Service with a status goes, the Go CCM deletes what its `nodebalancer-id` names, whatever its class.
        // The deletion shows the Service as it was before its last write, so the status needs a write of its own.
        if scene.service.class.is_default() || plan.marks.ingress.is_empty() {
            plan.marks = Marks::default();
            return;
        }
        plan.marks.ingress.clear();
    }
    // Once the NodeBalancer is gone, only the record leads to a firewall that the Go CCM made.
    if plan.marks.finalizer {
        let record = &mut plan.marks.record;
        *record = ownership.record.clone();
        // If the type changes back, the tag that we are about to set must not read as a loss to somebody else.
        if plan.marks.ingress.is_empty() && ownership.serving.is_some() {
            record.leaving.extend(record.id.take());
        }
    }
}

/// Adds a chain for each NodeBalancer that the Service is done with. Returns false if a lock holds one back.
pub(super) fn retire(scene: &Scene<'_>, ownership: &Ownership<'_>, plan: &mut Plan) -> bool {
    let mut is_unhindered = true;
    for (balancer, fate) in ownership.retiring(scene) {
        plan.needs.insert(Need::Balancers);
        let firewalls = Vec::from_iter(ownership.firewalls_on(balancer).map(|(own, _)| own));
        let mut chain = Vec::new();
        match fate {
            Fate::Shared => {}
            Fate::PassesTo(successor) => chain.push(moving::transfer(balancer, Transfer::to(successor))),
            Fate::Preserved => {
                let firewall = scene.account.firewalls_of(balancer.id).next().map(|firewall| firewall.id);
                chain.push(moving::transfer(balancer, Transfer::Preserve { address: balancer.ipv4, firewall }));
            }
            Fate::Deleted(_) if balancer.lock != Lock::None => {
                let message = format!("{balancer} has a lock against deletion. Lift the lock, or set preserve to true");
                plan.problems.push(Problem::new(Reason::NodeBalancerLocked, message));
                is_unhindered = false;
            }
            Fate::Deleted(doomed) => {
                // First, because nothing names the address afterwards. It stays in use until the NodeBalancer goes.
                if !scene.desired.retain_address && balancer.frontend_subnet.is_none() {
                    chain.extend(balancer.ipv4.map(|address| Write::Unreserve(doomed, address)));
                }
                chain.push(Write::Delete(doomed));
                if !firewalls.is_empty() {
                    plan.needs.insert(Need::Firewalls);
                }
                chain.extend(firewalls.into_iter().map(Write::DeleteFirewall));
            }
        }
        plan.add_chain(chain);
    }
    is_unhindered
}
