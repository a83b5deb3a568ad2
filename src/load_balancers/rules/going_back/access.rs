//! What the Go CCM would do to the firewall.
//!
//! With `firewall-id` it leaves that firewall alone. With `firewall-acl` it rewrites whichever is attached. With
//! neither it detaches that one, and deletes it unless it protects something else.

use std::collections::BTreeSet;

use ipnet::IpNet;
use serde_json::{Map, Value, json};

use super::Harm;
use crate::{
    load_balancers::{
        model::{Filter, Firewall, Mode},
        rules::{Plan, Scene, Write, desired::Access},
    },
    model::address::parse_host,
};

pub(super) fn harm(scene: &Scene<'_>, plan: &Plan) -> Option<Harm> {
    let annotations = &scene.service.annotations;
    if annotations.contains_key("firewall-id") {
        return None;
    }
    let acl = annotations.get("firewall-acl");
    let attached = staying_firewall(scene, plan);
    let is_own = |firewall: &Firewall| firewall.marked || plan.marks.record.own_firewalls.contains(&firewall.id);
    match (&scene.desired.access, attached) {
        (None, Some(firewall)) if acl.is_none() => Some(Harm::new(format!(
            "remove {firewall} and leave the Service open to everyone. Correct the setting that it came from"
        ))),
        (Some(Access::Open), Some(firewall)) => {
            Some(name(firewall, format!("remove {firewall} and leave the Service open to everyone")))
        }
        (Some(Access::List(..)), Some(firewall)) if !is_own(firewall) => {
            let verb = if acl.is_some() { "overwrite the rules of" } else { "remove" };
            Some(name(firewall, format!("{verb} {firewall}, which somebody else attached")))
        }
        (Some(Access::List(mode, sources)), _) => list(scene, *mode, sources, attached),
        _ => None,
    }
}

/// One that is attached now, and that the plan leaves there.
fn staying_firewall<'a>(scene: &Scene<'a>, plan: &Plan) -> Option<&'a Firewall> {
    let goes = |firewall: &Firewall| {
        plan.writes().any(|write| match write {
            Write::DeleteFirewall(own) => own.id() == firewall.id,
            Write::ReplaceFirewalls(_, staying) => {
                staying.iter().all(|other| scene.account.firewall_id(other) != Some(firewall.id))
            }
            _ => false,
        })
    };
    scene.account.firewalls_of(plan.balancer?).find(|firewall| !goes(firewall))
}

fn name(firewall: &Firewall, effect: String) -> Harm {
    Harm::new(effect).fixed_by("firewall-id", Some(firewall.id.to_string()))
}

fn list(scene: &Scene<'_>, mode: Mode, sources: &BTreeSet<IpNet>, attached: Option<&Firewall>) -> Option<Harm> {
    const OPENS: &str = "ignore loadBalancerSourceRanges, delete the firewall and leave the Service open to everyone";
    let ports = &scene.service.ports;
    let acl = scene.service.annotations.get("firewall-acl");
    // It writes one TCP rule for all ports.
    let shortfall = if ports.iter().any(|port| port.key.udp) {
        Some("write no firewall rule for UDP")
    } else if ports.len() > Filter::PORTS_PER_RULE {
        Some("fail on a firewall rule with more ports than Linode allows")
    } else {
        None
    };
    if let Some(shortfall) = shortfall {
        let effect = if acl.is_some() { shortfall } else { OPENS };
        return Some(match attached {
            Some(firewall) => name(firewall, format!("{effect}. Once named, {firewall} is yours to keep up")),
            None => Harm::new(format!("{effect}. Once the firewall exists, name it in firewall-id")),
        });
    }
    let effect = match acl {
        None => OPENS,
        Some(text) if is_read_alike(text) => return None,
        Some(_) => "fail on firewall-acl as it is written, or leave out some of its addresses",
    };
    Some(Harm::new(effect).fixed_by("firewall-acl", Some(as_acl(mode, sources))))
}

/// For an ACL that we can read. Go takes keys in any case but with no spaces, and sends each address as it is.
fn is_read_alike(acl: &str) -> bool {
    let is_plain = |family: &str, entries: &Value| {
        let fits = |entry: &Value| {
            let network = entry.as_str().filter(|text| *text == text.trim()).and_then(parse_host);
            network.is_some_and(|network| family.eq_ignore_ascii_case(family_of(network)))
        };
        entries.is_null() || entries.as_array().is_some_and(|entries| entries.iter().all(fits))
    };
    let lists = serde_json::from_str::<Map<String, Value>>(acl).unwrap_or_default();
    let mut families = lists.values().filter_map(Value::as_object).flatten();
    !lists.is_empty()
        && lists.keys().all(|key| key == key.trim())
        && families.all(|(family, entries)| is_plain(family, entries))
}

fn as_acl(mode: Mode, sources: &BTreeSet<IpNet>) -> String {
    let mut families = Map::new();
    for family in ["ipv4", "ipv6"] {
        let networks = Vec::from_iter(sources.iter().filter(|it| family_of(**it) == family).map(ToString::to_string));
        if !networks.is_empty() {
            families.insert(family.into(), networks.into());
        }
    }
    let list = if mode == Mode::Allow { "allowList" } else { "denyList" };
    json!({ list: families }).to_string()
}

fn family_of(network: IpNet) -> &'static str {
    if network.addr().is_ipv4() { "ipv4" } else { "ipv6" }
}
