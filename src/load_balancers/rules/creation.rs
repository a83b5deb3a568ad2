//! A Service that has no NodeBalancer. It gets one with all its ports, behind its firewall, or it waits.

use super::{
    FirewallRef, Need, Path, Plan, Problem, Reason, Scene, Write,
    backends::Pool,
    firewalls::{self, Goal},
    labels, marks, networks,
    ownership::Ownership,
    ports,
};
use crate::load_balancers::model::{Balancer, Kind, NewBalancer, VpcLink};

pub(super) fn create(scene: &Scene<'_>, ownership: &Ownership<'_>, plan: &mut Plan) {
    let keys = scene.desired.ports.iter().flatten().map(|port| port.key).collect();
    let goal = Goal::new(scene, None, keys, &mut plan.problems);
    check_address(scene, plan);
    let Some(new) = new_balancer(scene, plan).filter(|_| !plan.problems.iter().any(|it| it.holds_creation)) else {
        return;
    };

    if matches!(goal, Goal::Unknown) {
        return;
    }

    marks::set_record(plan, ownership);
    plan.marks.record.id = None;
    plan.marks.record.label = Some(new.label.clone());
    let mut chain = Vec::new();
    let firewall = match goal {
        Goal::Unknown | Goal::Open => None,
        Goal::Users(id) => {
            // It may be another Service's own.
            if !scene.account.firewalls.contains_key(&id) {
                plan.needs.insert(Need::Firewalls);
            }
            plan.marks.record.attached_firewalls.insert(id);
            Some(FirewallRef::Existing(id))
        }
        Goal::Own(filter) => Some(firewalls::prepare(scene, ownership, &filter, &mut chain)),
    };
    // Rules that an earlier attempt left may have been edited since.
    if ownership.spare_firewalls().next().is_some() {
        plan.needs.insert(Need::Firewalls);
    }
    chain.push(Write::Create(Box::new(new), firewall));
    plan.add_chain(chain);
    plan.needs.insert(Need::Witness);
}

/// Linode refuses a second NodeBalancer with one label, so a repeated create is harmless.
fn free_label(scene: &Scene<'_>) -> Option<String> {
    let recorded = scene.service.marks.record.label.clone();
    let mut candidates = recorded.into_iter().chain(labels::for_balancer(scene.service, scene.options));
    candidates.find(|label| scene.account.balancers.values().all(|balancer| balancer.label != *label))
}

fn new_balancer(scene: &Scene<'_>, plan: &mut Plan) -> Option<NewBalancer> {
    let desired = scene.desired;
    let kind = desired.kind.unwrap_or(scene.options.kind);
    let asked_path = plan.accept(networks::asked_path(scene));
    let frontend = plan.accept(networks::frontend_subnet(scene));
    let (Some(asked_path), Some(frontend)) = (asked_path, frontend) else {
        plan.needs.insert(Need::Vpcs);
        return None;
    };
    let region = plan.accept(networks::region(scene))??;
    let path = asked_path.unwrap_or_else(|| networks::natural_path(scene, region));
    plan.placement = Some((region.into(), path));
    let pool = Pool::new(scene, region, path, kind, &mut plan.problems);
    let wanted = desired.ports.as_ref()?;
    let specs = Vec::from_iter(wanted.iter().map(|port| ports::new_spec(scene, port, kind, &mut plan.problems)));
    if pool.is_empty() {
        return None;
    }
    if kind != Kind::Common && path == Path::Private {
        plan.problems.push(Problem::new(
            Reason::NoBackends,
            "a premium NodeBalancer cannot send to Linode private addresses. Name the Nodes' VPC in --vpc-names or \
             backend-vpc-name, or set enable-ipv6-backends",
        ));
    }
    if kind == Kind::Common && frontend.is_some() {
        let message = "a frontend in a VPC needs a premium NodeBalancer. Set nodebalancer-type to premium";
        plan.problems.push(Problem::new(Reason::InvalidAnnotation, message));
    }
    let port_with_backends =
        |(port, spec): (&super::desired::DesiredPort, Option<_>)| Some((port.key, spec?, pool.fresh(port.node_port?)));
    let mut ports = Vec::from_iter(wanted.iter().zip(specs).filter_map(port_with_backends));
    if ports.is_empty() {
        return None;
    }
    // They open once Linode shows that it has not made the NodeBalancer public instead.
    if frontend.is_some() {
        ports.clear();
    }
    let frontend_link =
        |subnet| VpcLink { subnet, ipv4: desired.frontend.ipv4, ipv6: desired.frontend.ipv6, cut: false };
    Some(NewBalancer {
        label: free_label(scene)?,
        region: region.into(),
        kind,
        tags: desired.first_tags(scene.options),
        throttle: desired.throttle.unwrap_or(0),
        reserved_ipv4: desired.reserved_ipv4,
        backend_vpc: path.subnet().map(|subnet| networks::backend_link(scene, subnet)),
        frontend_vpc: frontend.map(frontend_link),
        ports,
    })
}

/// Linode would refuse the address without saying who has it.
fn check_address(scene: &Scene<'_>, plan: &mut Plan) {
    let Some(ip) = scene.desired.reserved_ipv4 else { return };
    let has_it = |balancer: &&Balancer| balancer.ipv4 == Some(ip) && balancer.frontend_subnet.is_none();
    let Some(holder) = scene.account.balancers.values().find(has_it) else { return };
    let service = scene.services.tied_to(holder).into_iter().find(|it| it.marks.record.id == Some(holder.id));
    let fix = match service {
        Some(service) => format!(", which serves Service {service}. Ask for another address, or delete that Service"),
        None => format!(". Ask for another address, or set nodebalancer-id to {} to use that one", holder.id),
    };
    plan.problems.push(Problem::new(Reason::AddressInUse, format!("{ip} is in use by {holder}{fix}")));
    plan.involved.insert(holder.id);
    plan.needs.insert(Need::Balancers);
    plan.awaits_silent_change = true;
}
