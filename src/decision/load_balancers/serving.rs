//! A Service that has a NodeBalancer: what differs, and the order in which it is safe to change.

use std::collections::BTreeSet;

use super::{
    FirewallRef, Need, Path, Plan, PortWrite, Problem, Reason, Scene, Write,
    backends::Pool,
    firewalls::{self, Goal},
    labels, networks,
    ownership::{Held, Ownership},
    ports,
    problem::quote,
};
use crate::model::balancing::{Balancer, Details, Ingress, PortKey};

pub(super) fn serve(scene: &Scene<'_>, ownership: &Ownership<'_>, balancer: Held<'_>, plan: &mut Plan) {
    let earlier_problems = plan.problems.len();
    converge(scene, ownership, balancer, plan);
    // The settings are meant for the target now, and need not fit the NodeBalancer that the Service is leaving.
    if ownership.target.is_some() {
        plan.problems.truncate(earlier_problems);
    }
    if let Some(write) = update(scene, balancer) {
        // It replaces all tags, and somebody may just have set one that takes the NodeBalancer from us.
        plan.needs.insert(Need::Balancers);
        plan.add_chain(vec![write]);
    }
    plan.marks.ingress = ingress(scene, &balancer);
}

fn update(scene: &Scene<'_>, balancer: Held<'_>) -> Option<Write> {
    let folded = |tags: &[String]| BTreeSet::from_iter(tags.iter().map(|tag| tag.trim().to_lowercase()));
    let holder = balancer.tags.iter().filter(|tag| labels::is_ownership_tag(tag));
    let tags = match &scene.wish.tags {
        Some(tags) => Vec::from_iter(tags.iter().chain(holder).cloned()),
        None => balancer.tags.clone(),
    };
    let throttle = scene.wish.throttle.unwrap_or(balancer.throttle);
    let differs = throttle != balancer.throttle || folded(&tags) != folded(&balancer.tags);
    differs.then(|| Write::Update { balancer: balancer.right(), tags, throttle })
}

/// Adds the writes for ports and firewall. Returns whether every port is open, and protected, after them.
pub(super) fn converge(scene: &Scene<'_>, ownership: &Ownership<'_>, balancer: Held<'_>, plan: &mut Plan) -> bool {
    if !scene.account.has_details(balancer.id) {
        plan.unread.insert(balancer.id);
    }
    let Some(details) = scene.account.details.get(&balancer.id) else { return false };
    let path = path(scene, details);
    plan.placement = Some((balancer.region.clone(), path));
    plan.problems.extend(fixed_for_life(scene, &balancer, path));
    super::health::report(scene, balancer.id, details, plan);
    let Some(wanted) = &scene.wish.ports else { return false };
    let pool = Pool::new(scene, &balancer.region, path, balancer.kind, &mut plan.problems);
    let on_port = |port: PortKey, writes: Vec<PortWrite>| {
        Vec::from_iter(writes.into_iter().map(|write| Write::Port { balancer: balancer.right(), port, write }))
    };

    // An unreadable protocol leaves open whether the port is UDP.
    let stays = |key: &PortKey| {
        wanted.iter().any(|port| port.key == *key || (port.protocol.is_none() && port.key.number == key.number))
    };
    let (staying, closing): (Vec<PortKey>, Vec<_>) = details.configs.keys().partition(|key| stays(key));
    let keys = wanted.iter().map(|port| port.key).chain(staying).collect();
    let goal = Goal::new(scene, Some(balancer.id), keys, &mut plan.problems);
    let guarding = plan.accept(firewalls::writes(scene, ownership, balancer, &goal));
    let is_protected = guarding.is_some() && !matches!(goal, Goal::Unknown);
    if guarding.as_ref().is_none_or(|writes| !writes.is_empty()) {
        plan.needs.insert(Need::Firewalls);
    }
    let guarding = guarding.unwrap_or_default();
    if let Goal::Users(id) = goal
        && guarding.iter().any(|write| attaches(write, &FirewallRef::Existing(id)))
    {
        plan.marks.record.attached_firewalls.insert(id);
    }

    let mut all_open = is_protected && !pool.is_empty();
    let mut openings = Vec::new();
    let mut updates = Vec::new();
    for port in wanted {
        if let Some(config) = details.configs.get(&port.key) {
            let spec = ports::next_spec(scene, port, config);
            updates.push(on_port(port.key, ports::updating(&spec, port.node_port, config, &pool)));
        } else if let Some(spec) = ports::new_spec(scene, port, balancer.kind, &mut plan.problems)
            && let Some(node_port) = port.node_port.filter(|_| is_protected && !pool.is_empty())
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

    let closings = closing.into_iter().map(|port| on_port(port, vec![PortWrite::Close]));
    if guarding.is_empty() {
        for chain in openings.into_iter().chain(closings) {
            plan.add_chain(chain);
        }
    } else {
        // New rules cover neither a port that closes nor, until they are written, one that opens.
        plan.add_chain(closings.flatten().chain(guarding).chain(openings.into_iter().flatten()).collect());
    }
    for chain in updates {
        plan.add_chain(chain);
    }
    all_open
}

fn attaches(write: &Write, firewall: &FirewallRef) -> bool {
    match write {
        Write::AttachFirewall(_, attached) => attached == firewall,
        Write::ReplaceFirewalls(_, attached) => *attached == [firewall.clone()],
        _ => false,
    }
}

/// The kind of backend that the NodeBalancer has. Only one with no backend and no VPC has yet to get one.
fn path(scene: &Scene<'_>, details: &Details) -> Path {
    match (details.backends().next(), details.backend_subnet) {
        (Some(backend), _) if backend.ip.is_ipv6() => Path::Ipv6,
        (_, Some(subnet)) => Path::Subnet(subnet),
        (None, None) if networks::asked_path(scene) == Ok(Some(Path::Ipv6)) => Path::Ipv6,
        (_, None) => Path::Private,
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
    let wish = scene.wish;
    let address = balancer.ipv4.map(|ip| ip.to_string()).unwrap_or_default();
    let frontend = |subnet: Option<u64>| subnet.map_or("public".into(), |id| format!("in VPC subnet {id}"));
    let asked_path = match networks::asked_path(scene) {
        Ok(None) if path == Path::Ipv6 => Some(networks::natural_path(scene, &balancer.region)),
        asked => asked.ok().flatten(),
    };
    compare("type", wish.kind.map(|kind| kind.to_string()), balancer.kind.to_string());
    compare("region", scene.options.region.clone(), balancer.region.clone());
    compare("address", wish.reserved_ipv4.map(|ip| ip.to_string()), address.clone());
    compare("kind of backend", asked_path.map(|path| path.to_string()), path.to_string());
    let asked_frontend = networks::frontend_subnet(scene).ok().flatten().map(|id| frontend(Some(id)));
    compare("frontend", asked_frontend, frontend(balancer.frontend_subnet));
    problems
}

pub(super) fn ingress(scene: &Scene<'_>, balancer: &Balancer) -> Vec<Ingress> {
    let details = scene.account.details.get(&balancer.id);
    let (wish, now) = (scene.wish, &scene.service.marks.ingress);
    let was_proxy = now.iter().any(|entry| entry.proxy);
    let proxy = wish.ports.as_ref().map_or(was_proxy, |ports| {
        ports.iter().any(|port| match details.and_then(|details| details.configs.get(&port.key)) {
            Some(config) => ports::next_spec(scene, port, config).settings.alters_traffic(),
            None => port.settings(None).map_or(was_proxy, |settings| settings.alters_traffic()),
        })
    });
    let had_no_address = !now.is_empty() && now.iter().all(|entry| entry.ip.is_none());
    let had_ipv6 = now.iter().any(|entry| entry.ip.is_some_and(|ip| ip.is_ipv6()));
    if wish.hostname_only.unwrap_or(had_no_address) && balancer.hostname.is_some() {
        return vec![Ingress { hostname: balancer.hostname.clone(), ip: None, proxy: false }];
    }
    let ipv6 = balancer.ipv6.filter(|_| wish.ipv6_ingress.unwrap_or(had_ipv6));
    let entry = |ip| Ingress { hostname: balancer.hostname.clone(), ip: Some(ip), proxy };
    balancer.ipv4.into_iter().chain(ipv6).map(entry).collect()
}
