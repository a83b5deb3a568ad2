//! A Service that has a NodeBalancer: what differs, and the order in which it is safe to change.

use std::collections::BTreeSet;

use super::{
    FirewallRef, Need, Path, Plan, PortWrite, Problem, Reason, Scene, Write,
    backends::Pool,
    firewalls::{self, Goal},
    identity, networks, ports,
    problem::quote,
    retirement,
    wish::Access,
};
use crate::model::balancing::{Balancer, Details, Ingress, PortKey, Record};

/// `held` is the one that the Service has been using, which differs from `balancer` when a move begins.
pub(super) fn serve(scene: &Scene<'_>, balancer: &Balancer, held: Option<&Balancer>, plan: &mut Plan) {
    let mut leaving = retirement::leaving(scene);
    leaving.extend(held.filter(|held| !leaving.contains(held)));
    // One that is preserved stays in the record only for as long as it has the traffic.
    let has_traffic = |old: &Balancer| identity::is_in_status(old, &scene.service.marks.ingress);
    leaving.retain(|old| old.id != balancer.id && (!scene.wish.preserve || has_traffic(old)));
    plan.balancer = Some(balancer.id);
    plan.marks.finalizer = true;
    plan.marks.record = record(scene, balancer, &leaving);

    let details = scene.account.details.get(&balancer.id);
    plan.lacks_details = !scene.account.has_details(balancer.id);
    let all_open = details.is_some_and(|details| converge(scene, balancer, details, plan));
    let is_ready = all_open && plan.chains.is_empty();
    plan.add_chain(Vec::from_iter(update(scene, balancer)));

    // One that was made for the Service is whole from the start. Any other gets traffic only once it is ready.
    let is_made_for_it = balancer.label == identity::balancer_label(scene.service, scene.options) && leaving.is_empty();
    if has_traffic(balancer) || is_made_for_it || is_ready {
        plan.marks.ingress = ingress(scene, balancer, details);
    }
    if scene.wish.preserve && is_ready {
        let record = &mut plan.marks.record;
        record.preserved.append(&mut record.leaving);
    } else if !scene.wish.preserve && !leaving.is_empty() {
        let Some(mut deletions) = plan.accept(retirement::deletions(scene, &leaving)) else { return };
        let ids = Vec::from_iter(leaving.iter().map(|old| old.id));
        let on_old = firewalls::own_on(scene, &ids).into_iter().filter(|firewall| !firewall.balancers.is_empty());
        deletions.extend(on_old.map(|firewall| Write::DeleteFirewall(firewall.id)));
        if is_ready {
            plan.needs.extend([Need::Balancers, Need::Firewalls, Need::Witness]);
            plan.add_chain(deletions);
        } else {
            plan.afterwards = deletions;
        }
    }
}

fn record(scene: &Scene<'_>, balancer: &Balancer, leaving: &[&Balancer]) -> Record {
    let before = &scene.service.marks.record;
    let held = Vec::from_iter(leaving.iter().map(|old| old.id).chain([balancer.id]));
    let attached = Vec::from_iter(scene.account.firewalls_of(balancer.id));
    let mut own_firewalls = BTreeSet::from_iter(firewalls::own_on(scene, &held).iter().map(|firewall| firewall.id));
    let mut attached_firewalls = BTreeSet::new();
    // On a NodeBalancer that is taken over, the named firewall is one that the Go CCM attached.
    let is_taken_over =
        before.id != Some(balancer.id) && identity::is_in_status(balancer, &scene.service.marks.ingress);
    for firewall in attached {
        let is_named = scene.wish.access == Some(Access::Firewall(firewall.id));
        if before.attached_firewalls.contains(&firewall.id) || (is_named && is_taken_over) {
            attached_firewalls.insert(firewall.id);
        } else if firewalls::is_own(scene, firewall, &held) {
            own_firewalls.insert(firewall.id);
        }
    }
    // A write that attaches it may have taken effect unseen.
    if let Some(Access::Firewall(id)) = scene.wish.access
        && before.attached_firewalls.contains(&id)
    {
        attached_firewalls.insert(id);
    }
    Record {
        id: Some(balancer.id),
        leaving: leaving.iter().map(|old| old.id).collect(),
        preserved: before.preserved.iter().copied().filter(|id| !held.contains(id)).collect(),
        own_firewalls,
        attached_firewalls,
        ..Record::default()
    }
}

fn update(scene: &Scene<'_>, balancer: &Balancer) -> Option<Write> {
    let folded = |tags: &[String]| BTreeSet::from_iter(tags.iter().map(|tag| tag.trim().to_lowercase()));
    let tags = scene.wish.tags.as_ref().unwrap_or(&balancer.tags);
    let throttle = scene.wish.throttle.unwrap_or(balancer.throttle);
    let differs = throttle != balancer.throttle || folded(tags) != folded(&balancer.tags);
    differs.then(|| Write::Update { balancer: balancer.id, tags: tags.clone(), throttle })
}

/// Adds the writes for ports and firewall. Returns whether every port is open, and protected, after them.
fn converge(scene: &Scene<'_>, balancer: &Balancer, details: &Details, plan: &mut Plan) -> bool {
    let path = path(scene, details);
    plan.placement = Some((balancer.region.clone(), path));
    plan.problems.extend(fixed_for_life(scene, balancer, path));
    super::health::report(scene, balancer.id, details, plan);
    let Some(wanted) = &scene.wish.ports else { return false };
    let pool = Pool::new(scene, &balancer.region, path, balancer.kind, &mut plan.problems);
    let on_port = |port: PortKey, writes: Vec<PortWrite>| {
        Vec::from_iter(writes.into_iter().map(|write| Write::Port { balancer: balancer.id, port, write }))
    };

    // An unreadable protocol leaves open whether the port is UDP.
    let stays = |key: &PortKey| {
        wanted.iter().any(|port| port.key == *key || (port.protocol.is_none() && port.key.number == key.number))
    };
    let (staying, closing): (Vec<PortKey>, Vec<_>) = details.configs.keys().partition(|key| stays(key));
    let goal = Goal::new(scene, wanted.iter().map(|port| port.key).chain(staying).collect(), &mut plan.problems);
    let guarding = plan.accept(firewalls::writes(scene, balancer.id, &goal));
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

fn ingress(scene: &Scene<'_>, balancer: &Balancer, details: Option<&Details>) -> Vec<Ingress> {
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
