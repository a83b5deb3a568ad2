//! A Service that has a NodeBalancer: what differs, and the order in which it is safe to change.

use std::collections::BTreeSet;

use super::{
    FirewallRef, Need, Part, Path, Plan, PortWrite, Problem, Reason, Scene, Urgency, Write,
    backends::Pool,
    desired::DesiredPort,
    firewalls::{self, Goal},
    frontend, health, labels, locks, networks, other_firewalls,
    ownership::{Held, Ownership},
    partial, ports,
    problem::quote,
    read_back,
};
use crate::load_balancers::model::{Balancer, Connectivity, Details, Ingress, Origin, PortKey};

pub(super) fn serve(scene: &Scene<'_>, ownership: &Ownership<'_>, balancer: Held<'_>, plan: &mut Plan) {
    let earlier_problems = plan.problems.len();
    converge(scene, ownership, balancer, plan);
    // The settings are meant for the target now, and need not fit the NodeBalancer that the Service is leaving.
    if ownership.target.is_some() {
        plan.problems.truncate(earlier_problems);
    }
    let mut update = Vec::from_iter(update(scene, balancer));
    read_back::drop_repeats(scene.account, &mut update, &mut plan.problems);
    if !update.is_empty() {
        // It replaces all tags, and somebody may just have set one that takes the NodeBalancer from us.
        plan.needs.insert(Need::Balancers);
        plan.add_chain(update);
    }
    if other_firewalls::may_have_got_default(scene, &balancer) {
        plan.needs.insert(Need::DefaultFirewall);
    }
    if frontend::may_publish(scene, &balancer) {
        plan.marks.ingress = ingress(scene, &balancer);
    }
}

fn update(scene: &Scene<'_>, balancer: Held<'_>) -> Option<Write> {
    let folded = |tags: &[String]| BTreeSet::from_iter(tags.iter().map(|tag| tag.trim().to_lowercase()));
    let holder = balancer.tags.iter().filter(|tag| labels::is_ownership_tag(tag));
    let tags = match &scene.desired.tags {
        Some(tags) => Vec::from_iter(tags.iter().chain(holder).cloned()),
        None => balancer.tags.clone(),
    };
    let throttle = scene.desired.throttle.unwrap_or(balancer.throttle);
    let differs = throttle != balancer.throttle || folded(&tags) != folded(&balancer.tags);
    differs.then(|| Write::Update { balancer: balancer.right(), tags, throttle })
}

/// Adds the writes for ports and firewall. Returns whether every port is open, and protected, after them.
pub(super) fn converge(scene: &Scene<'_>, ownership: &Ownership<'_>, balancer: Held<'_>, plan: &mut Plan) -> bool {
    let Some(details) = scene.account.details.get(&balancer.id) else {
        plan.read(Part::Whole(balancer.id), scene.cause.urgency());
        return false;
    };
    let path = path(scene, &balancer, details);
    plan.placement = Some((balancer.region.clone(), path));
    if let Some(problem) = frontend::unconfirmed(scene, &balancer) {
        plan.problems.push(problem);
        return false;
    }
    plan.problems.extend(fixed_for_life(scene, &balancer, path));
    health::report(scene, details, plan);
    if Some(balancer) == ownership.serving {
        partial::record_ports(details, path, &mut plan.marks.record);
    }
    let Some(wanted) = &scene.desired.ports else { return false };
    let pool = Pool::new(scene, &balancer.region, path, balancer.kind, &mut plan.problems).under(balancer.lock);
    let on_port = |port: PortKey, writes: Vec<PortWrite>| {
        Vec::from_iter(writes.into_iter().map(|write| Write::Port { balancer: balancer.right(), port, write }))
    };

    let (staying, closing): (Vec<PortKey>, Vec<_>) = details.configs.keys().partition(|key| stays(**key, wanted));
    let keys = wanted.iter().map(|port| port.key).chain(staying).collect();
    let mut goal = Goal::new(scene, Some(balancer.id), keys, &mut plan.problems);
    let is_shielding = goal.shield(&closing);
    let guarding = guarding(scene, ownership, balancer, &goal, plan);
    let may_open = guarding.is_some() && !pool.is_empty();
    let mut guarding = guarding.unwrap_or_default();

    let mut all_open = may_open;
    let mut openings = Vec::new();
    let mut updates = Vec::new();
    for port in wanted {
        if let Some(config) = details.configs.get(&port.key) {
            let spec = ports::next_spec(scene, port, config);
            let mut backend_writes = Vec::new();
            if let Some(node_port) = port.node_port {
                let current = partial::backends(scene, &balancer, path, config, node_port);
                let change =
                    pool.change(&current, node_port, ports::rebuild_spec(&spec, config), config.has_all_backends);
                if details.origin != Origin::Creation {
                    let part = Part::Backends(balancer.id, port.key);
                    partial::hurry_backends(scene, part, config, current.len(), change.awaits_ids, plan);
                } else if change.awaits_ids {
                    plan.read(Part::Ports(balancer.id), scene.cause.urgency().min(Urgency::Backends));
                }
                backend_writes = change.writes;
            }
            let mut update = on_port(port.key, ports::updating(&spec, config, backend_writes));
            read_back::drop_repeats(scene.account, &mut update, &mut plan.problems);
            // A port that a target already has does not lead to the Service yet, so its backends open it.
            if ownership.target != Some(balancer) {
                updates.push(update);
            } else if may_open && !update.is_empty() {
                openings.push(update);
            }
        } else if let Some(spec) = ports::new_spec(scene, port, balancer.kind, &mut plan.problems)
            && let Some(node_port) = port.node_port.filter(|_| may_open)
        {
            openings.push(on_port(port.key, ports::opening(&spec, node_port, &pool)));
        } else {
            all_open = false;
        }
    }
    if !openings.is_empty() && !matches!(goal, Goal::Open) {
        plan.needs.insert(Need::Firewalls);
    }
    // Without the event feed, a tag that takes the NodeBalancer from us would show only in the next listing.
    if !openings.is_empty() || !closing.is_empty() || !guarding.is_empty() {
        plan.needs.insert(Need::Balancers);
    }

    let mut closings = Vec::from_iter(closing.into_iter().map(|port| on_port(port, vec![PortWrite::Close])));
    if !guarding.is_empty() {
        // A port opens after it is in the rules, and closes before any that would expose it.
        guarding.extend(openings.drain(..).flatten());
        if !is_shielding {
            guarding.splice(0..0, closings.drain(..).flatten());
        }
    }
    let mut chains = Vec::from_iter([guarding].into_iter().chain(openings).chain(closings).chain(updates));
    partial::hold_back(scene, balancer.id, details, &mut chains, plan);
    locks::hold_back(&balancer, &mut chains, plan);
    for chain in chains {
        plan.add_chain(chain);
    }
    all_open
}

/// An unreadable protocol leaves open whether the port is UDP.
fn stays(key: PortKey, wanted: &[DesiredPort]) -> bool {
    wanted.iter().any(|port| port.key == key || (port.protocol.is_none() && port.key.number == key.number))
}

/// The writes for the firewall. `None` if the NodeBalancer cannot be protected as asked.
fn guarding(
    scene: &Scene<'_>,
    ownership: &Ownership<'_>,
    balancer: Held<'_>,
    goal: &Goal,
    plan: &mut Plan,
) -> Option<Vec<Write>> {
    let writes = plan.accept(firewalls::writes(scene, ownership, balancer, goal));
    if writes.as_ref().is_none_or(Vec::is_empty) {
        other_firewalls::report(scene, ownership, &balancer, goal, plan);
    }
    let Some(mut writes) = writes else {
        // The firewall that is in the way may be gone, or be the default, which gives way.
        plan.needs.extend([Need::DefaultFirewall, Need::Firewalls]);
        return None;
    };
    let count = writes.len();
    read_back::drop_repeats(scene.account, &mut writes, &mut plan.problems);
    // Rules that do not read back protect nothing for certain, so no port opens behind them.
    if matches!(goal, Goal::Unknown) || writes.len() < count {
        return None;
    }
    match &writes[..] {
        [] => {}
        [Write::SetRules(own, _)] => _ = plan.needs.insert(Need::Firewall(own.id())),
        _ => _ = plan.needs.insert(Need::Firewalls),
    }
    if let Goal::Users(id) = goal
        && writes.iter().any(|write| attaches(write, &FirewallRef::Existing(*id)))
    {
        plan.marks.record.attached_firewalls.insert(*id);
    }
    Some(writes)
}

fn attaches(write: &Write, firewall: &FirewallRef) -> bool {
    match write {
        Write::AttachFirewall(_, attached) => attached == firewall,
        Write::ReplaceFirewalls(_, attached) => *attached == [firewall.clone()],
        _ => false,
    }
}

/// The kind of backend that the NodeBalancer has. One of which nothing shows it gets the kind that is asked for.
fn path(scene: &Scene<'_>, balancer: &Balancer, details: &Details) -> Path {
    if let Some(path) = details.recorded_path {
        return path;
    }
    match (details.backends().next(), details.backend_subnet, balancer.connectivity) {
        (Some(backend), ..) if backend.ip.is_ipv6() => Path::Ipv6,
        (_, Some(subnet), _) => Path::Subnet(subnet),
        (None, None, Some(Connectivity::Ipv6)) => Path::Ipv6,
        (None, None, None) if networks::asked_path(scene) == Ok(Some(Path::Ipv6)) => Path::Ipv6,
        (_, None, _) => Path::Private,
    }
}

fn fixed_for_life(scene: &Scene<'_>, balancer: &Balancer, path: Path) -> Vec<Problem> {
    let mut problems = Vec::new();
    let mut compare = |what: &str, asked: Option<String>, actual: String| {
        if let Some(asked) = asked.filter(|asked| *asked != actual) {
            let message = format!(
                "the {what} of {balancer} is fixed for life and stays {actual}, not {}. For that, make a new Service",
                quote(&asked)
            );
            problems.push(Problem::new(Reason::SettingFixedForLife, message));
        }
    };
    let desired = scene.desired;
    let address = balancer.ipv4.map(|ip| ip.to_string()).unwrap_or_default();
    let frontend = |subnet: Option<u64>| subnet.map_or("public".into(), |id| format!("in VPC subnet {id}"));
    // Flags are defaults for new NodeBalancers, and ask nothing of this one.
    let asked_path = match desired.ipv6_backends {
        Some(false) if path == Path::Ipv6 => Some(networks::natural_path(scene, &balancer.region)),
        Some(true) => Some(Path::Ipv6),
        _ if desired.backend.vpc.is_some() || desired.backend.subnet.is_some() => {
            networks::asked_path(scene).ok().flatten()
        }
        _ => None,
    };
    compare("type", desired.kind.map(|kind| kind.to_string()), balancer.kind.to_string());
    compare("region", scene.options.region.clone(), balancer.region.clone());
    compare("address", desired.reserved_ipv4.map(|ip| ip.to_string()), address.clone());
    compare("kind of backend", asked_path.map(|path| path.to_string()), path.to_string());
    let asked_frontend = networks::frontend_subnet(scene).ok().flatten().map(|id| frontend(Some(id)));
    compare("frontend", asked_frontend, frontend(balancer.frontend_subnet));
    problems
}

pub(super) fn ingress(scene: &Scene<'_>, balancer: &Balancer) -> Vec<Ingress> {
    let details = scene.account.details.get(&balancer.id).filter(|details| details.origin != Origin::Record);
    let (desired, now) = (scene.desired, &scene.service.marks.ingress);
    let was_proxy = now.iter().any(|entry| entry.proxy);
    let proxy = desired.ports.as_ref().map_or(was_proxy, |ports| {
        ports.iter().any(|port| match details.and_then(|details| details.configs.get(&port.key)) {
            Some(config) => ports::next_spec(scene, port, config).settings.alters_traffic(),
            None => port.settings(None).map_or(was_proxy, |settings| settings.alters_traffic()),
        })
    });
    let had_no_address = !now.is_empty() && now.iter().all(|entry| entry.ip.is_none());
    let had_ipv6 = now.iter().any(|entry| entry.ip.is_some_and(|ip| ip.is_ipv6()));
    if desired.hostname_only.unwrap_or(had_no_address) && balancer.hostname.is_some() {
        return vec![Ingress { hostname: balancer.hostname.clone(), ip: None, proxy: false }];
    }
    let ipv6 = balancer.ipv6.filter(|_| desired.ipv6_ingress.unwrap_or(had_ipv6));
    let entry = |ip| Ingress { hostname: balancer.hostname.clone(), ip: Some(ip), proxy };
    balancer.ipv4.into_iter().chain(ipv6).map(entry).collect()
}
