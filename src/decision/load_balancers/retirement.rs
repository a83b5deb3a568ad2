//! The end of a NodeBalancer: its Service is deleted, has changed type or has moved to another.

use super::{Need, Plan, Problem, Reason, Scene, Write, firewalls, identity};
use crate::model::balancing::{Balancer, Marks};

/// A Service that no longer wants a NodeBalancer keeps its marks until nothing is left to delete.
pub(super) fn release(scene: &Scene<'_>, held: Option<&Balancer>, plan: &mut Plan) {
    plan.needs.insert(Need::Witness);
    if scene.wish.preserve {
        plan.needs.retain(|need| *need == Need::Witness);
        plan.marks = Marks::default();
        return;
    }
    let held = held.filter(|held| !scene.service.marks.record.preserved.contains(&held.id));
    let held = held.and_then(|held| plan.accept(identity::available(scene, held)));
    let mut doomed = leaving(scene);
    doomed.extend(held.filter(|held| !doomed.contains(held)));
    let ids = Vec::from_iter(doomed.iter().map(|balancer| balancer.id));
    let own_firewalls = firewalls::own_on(scene, &ids);
    if doomed.is_empty() && own_firewalls.is_empty() {
        plan.marks = Marks::default();
        return;
    }
    // Once the NodeBalancer is gone, nothing else leads to a firewall that the Go CCM made.
    plan.marks.record.own_firewalls.extend(own_firewalls.iter().map(|firewall| firewall.id));
    plan.marks.record.id = held.map(|held| held.id).or(plan.marks.record.id);
    plan.needs.insert(Need::Balancers);
    if !own_firewalls.is_empty() {
        plan.needs.insert(Need::Firewalls);
    }
    if let Some(mut chain) = plan.accept(deletions(scene, &doomed)) {
        chain.extend(own_firewalls.iter().map(|firewall| Write::DeleteFirewall(firewall.id)));
        plan.add_chain(chain);
    }
}

/// Those that the record lists as left behind, that still exist and that no other Service has taken up.
pub(super) fn leaving<'a>(scene: &Scene<'a>) -> Vec<&'a Balancer> {
    let existing = scene.service.marks.record.leaving.iter().filter_map(|id| scene.account.balancers.get(id));
    existing.filter_map(|balancer| identity::available(scene, balancer).ok()).collect()
}

pub(super) fn deletions(scene: &Scene<'_>, doomed: &[&Balancer]) -> Result<Vec<Write>, Problem> {
    let mut writes = Vec::new();
    for balancer in doomed {
        if balancer.locked {
            let message = format!("{balancer} has a lock against deletion. Lift the lock, or set preserve to true");
            return Err(Problem::new(Reason::NodeBalancerLocked, message));
        }
        // First, because nothing names the address afterwards. It stays in use until the NodeBalancer goes.
        if !scene.wish.retain_address && balancer.frontend_subnet.is_none() {
            writes.extend(balancer.ipv4.map(Write::Unreserve));
        }
        writes.push(Write::Delete(balancer.id));
    }
    Ok(writes)
}
