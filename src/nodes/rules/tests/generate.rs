//! Random scenes. Every part draws on a few addresses, so that they often collide.

use proptest::{
    bool::weighted,
    collection::vec,
    option,
    prelude::*,
    sample::{select, subsequence},
};

use super::*;
use crate::{
    model::{Address, AddressType, Family, Field, Interface, Interfaces, Link, Power, Routes},
    nodes::rules::{Candidate, Networks, Policy, policy::Selector},
};

const ASSIGNED: &[&str] = &["203.0.113.10", "203.0.113.11", "192.168.140.7", "192.168.140.8"];
const ON_VLAN: &[&str] = &["", "10.9.0.1/24", "10.9.0.2/24", "10.6.0.1/24", "10.8.0.2/24", "192.168.140.8/24"];
const IN_VPC: &[&str] = &["10.8.0.2", "10.8.0.3", "10.7.0.2", "fd08::2", "2001:db8:8::2"];
const UNLISTED: &[&str] =
    &["10.9.0.9", "10.8.0.9", "100.64.0.1", "198.51.100.1", "fd00::1", "2001:db8:5::1", "127.0.0.1"];
const CIDRS: &[&str] = &["10.0.0.0/8", "10.8.0.0/24", "10.9.0.0/24", "100.64.0.0/10", "192.168.0.0/16", "fc00::/7"];

fn row() -> impl Strategy<Value = Interface> {
    let vlan = (select(&["a", "b"][..]), select(ON_VLAN))
        .prop_map(|(label, text)| Link::Vlan { label: label.into(), address: (!text.is_empty()).then(|| net(text)) });
    let nat = option::weighted(0.3, select(&ASSIGNED[..2]).prop_map(ip));
    let vpc = (select(&[BLUE, BLUE_SPARE, GREEN][..]), select(IN_VPC).prop_map(ip), nat).prop_map(
        |(subnet, address, nat)| {
            let public = address == ip("2001:db8:8::2");
            Link::Vpc { subnet, address, nat: nat.filter(|_| address.is_ipv4()), public }
        },
    );
    let public = option::of(select(&ASSIGNED[..2]).prop_map(ip)).prop_map(|address| Link::Public { address });
    let shared = Just(Link::Shared { address: ip("198.51.100.1") });
    (prop_oneof![6 => vlan, 6 => vpc, 2 => public, 1 => shared], weighted(0.8), weighted(0.3))
        .prop_map(|(link, active, primary)| Interface { link, active, primary })
}

pub fn interfaces() -> impl Strategy<Value = Interfaces> {
    (vec(row(), 0..5), weighted(0.7)).prop_map(|(rows, has_public)| Interfaces { rows: rows.into(), has_public })
}

pub fn routes() -> impl Strategy<Value = Routes> {
    let some_of = |cidrs: &[&str]| subsequence(Vec::from_iter(cidrs.iter().map(|text| net(text))), 0..=cidrs.len());
    (some_of(&["2001:db8:5::/64"]), some_of(&["10.8.0.0/24", "fd08::/64"]))
        .prop_map(|(ipv6_ranges, vpc_prefixes)| Routes { ipv6_ranges, vpc_prefixes })
}

fn policy() -> impl Strategy<Value = Policy> {
    let cidr = || select(CIDRS).prop_map(net);
    let named = [
        Networks::Private,
        Networks::Public,
        Networks::Vlan(None),
        Networks::Vlan(Some("b".into())),
        Networks::Vpc(None),
        Networks::Vpc(Some("green".into())),
    ];
    let preference = prop_oneof![3 => select(named.to_vec()), 1 => cidr().prop_map(Networks::Cidr)];
    let networks = (vec(cidr(), 0..3), option::weighted(0.15, preference.clone()), option::weighted(0.2, cidr()));
    let order =
        (vec(preference.clone(), 0..3), option::weighted(0.3, select(&[Family::V4, Family::V6][..])), weighted(0.3));
    let vpcs = subsequence(vec![Selector::Id(2), Selector::Name("blue".into())], 0..=1);
    let required = option::weighted(0.2, vec(preference, 1..3));
    (networks, order, vpcs, subsequence(vec![Selector::Id(11)], 0..=1), required).prop_map(
        |(
            (trusted, excluded, external_subnet),
            (preferences, leading_family, keep_secondary),
            vpcs,
            subnets,
            required,
        )| Policy {
            trusted,
            excluded: excluded.into_iter().collect(),
            external_subnet,
            preferences,
            required: required.unwrap_or_default(),
            leading_family,
            keep_secondary,
            vpcs,
            subnets,
            tag: None,
        },
    )
}

fn machine() -> impl Strategy<Value = Scene> {
    let power = prop_oneof![8 => Just(Power::Running), 1 => Just(Power::Changing), 1 => Just(Power::Off)];
    (subsequence(ASSIGNED, 1..=4), any::<bool>(), power, interfaces(), routes(), policy()).prop_map(
        |(ipv4, slaac, power, interfaces, routes, policy)| {
            let mut scene = Scene { interfaces, routes: Some(routes), policy, ..plain().power(power) };
            scene.instance.ipv4 = ipv4.into_iter().map(ip).collect();
            if slaac { scene.slaac() } else { scene }
        },
    )
}

/// A machine, and a Node that mostly speaks of that machine's addresses.
pub fn scene() -> impl Strategy<Value = Scene> {
    let pick = || any::<(u8, prop::sample::Index)>();
    let claim = |probability| option::weighted(probability, vec(pick(), 1..3));
    let node = (any::<bool>(), vec((pick(), weighted(0.75)), 0..4), claim(0.4), claim(0.2), claim(0.2));
    let sources = vec((select(&["node-ip", "vlan-ip", "status"][..]), pick()), 0..3);
    let others = (vec(pick(), 0..2), any::<bool>(), vec(pick(), 0..2), sources);
    (machine(), node, others).prop_map(
        |(mut scene, (new, status, node_ip, declared, private), (held, owned, carried, sources))| {
            let listed = Vec::from_iter(scene.choose().unwrap().candidates.iter().map(Candidate::ip));
            let address = |(source, index): (u8, prop::sample::Index)| match source % 8 {
                0 => ip(ASSIGNED[index.index(ASSIGNED.len())]),
                1 | 2 => ip(UNLISTED[index.index(UNLISTED.len())]),
                _ => *index.get(&listed),
            };
            for (field, picks) in [(Field::NodeIp, node_ip), (Field::VlanIp, declared), (Field::PrivateIp, private)] {
                let Some(picks) = picks else { continue };
                let mut ips = Vec::from_iter(picks.into_iter().map(address));
                ips.dedup_by_key(|ip| ip.is_ipv4());
                scene = scene.field(field, &Vec::from_iter(ips.iter().map(ToString::to_string)).join(","));
            }
            scene = if new { scene } else { scene.initialized("") };
            let kind = |internal| if internal { AddressType::Internal } else { AddressType::External };
            scene.node.addresses =
                status.into_iter().map(|(p, internal)| Address { kind: kind(internal), ip: address(p) }).collect();
            scene.others.held = held.into_iter().map(|pick| (address(pick), "node-b".into())).collect();
            scene.others.carried = carried.into_iter().map(address).collect();
            if !new && !sources.is_empty() {
                let entries = sources.into_iter().map(|(origin, pick)| format!("{origin}={}", address(pick)));
                scene = scene.field(Field::AddressSources, &Vec::from_iter(entries).join(","));
            }
            if owned { scene.owned("198.51.100.1", "node-b") } else { scene }
        },
    )
}
