//! Firewalls on a Service's NodeBalancer whose rules are not ours: the user's, a stranger's, or the account's default.

use super::{
    Need, Plan, Problem, Reason, Scene,
    desired::Access,
    firewalls::Goal,
    ownership::{self, Ownership},
    problem::some_of,
};
use crate::load_balancers::model::{Admits, Balancer, DefaultFirewall, Firewall};

/// Linode attaches the default when a create names no firewall, and its reply does not say so.
pub(super) fn may_have_got_default(scene: &Scene<'_>, balancer: &Balancer) -> bool {
    scene.desired.access == Some(Access::Open)
        && scene.service.marks.record.label.as_ref() == Some(&balancer.label)
        && !ownership::is_in_status(balancer, &scene.service.marks.ingress)
}

pub(super) fn report(scene: &Scene<'_>, ownership: &Ownership<'_>, balancer: &Balancer, goal: &Goal, plan: &mut Plan) {
    let account = scene.account;
    let is_open = matches!(goal, Goal::Open);
    for firewall in account.firewalls_of(balancer.id).filter(|firewall| !ownership.is_own(firewall)) {
        if firewall.is_unread() {
            plan.needs.insert(Need::Firewalls);
        }
        let ports_admitting = |who| {
            let ports = scene.desired.ports.iter().flatten().map(|port| port.key);
            Vec::from_iter(ports.filter(|port| firewall.admits(*port) == who))
        };
        let (shut, filtered) = (ports_admitting(Admits::Nobody), ports_admitting(Admits::Some));
        if is_open && account.default_firewall == DefaultFirewall::Unread && !(shut.is_empty() && filtered.is_empty()) {
            plan.needs.insert(Need::DefaultFirewall);
        }
        if !shut.is_empty() {
            let message = format!("{firewall} lets nobody reach port {}. {}", some_of(&shut), advice(scene, firewall));
            plan.problems.push(Problem::new(Reason::PortShutByFirewall, message));
        } else if is_open && !filtered.is_empty() && is_default(scene, firewall) {
            let message =
                format!("{firewall} lets only some reach port {}. {}", some_of(&filtered), advice(scene, firewall));
            plan.problems.push(Problem::new(Reason::FilteredByDefaultFirewall, message));
        }
    }
}

pub(super) fn is_default(scene: &Scene<'_>, firewall: &Firewall) -> bool {
    scene.account.default_firewall == DefaultFirewall::Is(firewall.id)
}

fn advice(scene: &Scene<'_>, firewall: &Firewall) -> &'static str {
    if is_default(scene, firewall) {
        "It is the account's default for new NodeBalancers. Detach it, or set firewall-acl or firewall-id, to which it \
         gives way"
    } else {
        "We never change its rules. Add one for that port, or detach it"
    }
}
