//! Never more open than was asked for: locks, other people's firewalls, and a frontend that may be public.

use super::{
    annotations::{PREMIUM, created},
    stage::{OFFICE, Stage, key},
};
use crate::load_balancers::{
    model::{Connectivity, DefaultFirewall, FirewallId, Inbound, InboundRule, Lock},
    rules::{Need, Reason},
};

const CLIENTS: [[u8; 4]; 3] = [[198, 51, 100, 1], [192, 0, 2, 1], [203, 0, 113, 77]];

fn admitted(stage: &Stage, port: &str) -> [bool; 3] {
    CLIENTS.map(|client| stage.admits(key(port), client.into()))
}

#[test]
fn under_a_lock_every_change_of_list_takes_effect_and_the_port_that_cannot_close_is_shut() {
    let lists = [
        OFFICE,
        r#"{"allowList": {"ipv4": ["192.0.2.0/24"]}}"#,
        r#"{"denyList": {"ipv4": ["192.0.2.0/24"]}}"#,
        r#"{"denyList": {"ipv4": ["198.51.100.0/24"]}}"#,
        r#"{"denyList": {}}"#,
    ];
    for (old, new) in lists.iter().flat_map(|old| lists.map(|new| (old, new))) {
        let mut stage = Stage::serving(&["80", "443"], &[("firewall-acl", old)]);
        stage.balancer().lock = Lock::WithParts;
        let writes = stage.set_ports(&["80"]).annotate("firewall-acl", new).settle();
        assert!(writes.iter().all(|write| write.starts_with("set firewall")), "{writes:?}");
        assert_eq!(admitted(&stage, "80"), admitted(&Stage::serving(&["80"], &[("firewall-acl", new)]), "80"));
        assert_eq!(admitted(&stage, "443"), [false; 3], "{old} {new}");
        stage.assert_problem(Reason::NodeBalancerLocked, "cannot close port 443/TCP");
        assert_eq!(stage.unannotate("firewall-acl").writes(), [""; 0]);
    }
}

#[test]
fn under_a_lock_nodes_are_added_one_by_one_and_none_is_removed() {
    let mut stage = Stage::serving(&["80"], &[]);
    stage.balancer().lock = Lock::WithParts;
    let writes = stage.set_nodes(2..=9).settle();
    assert!(writes.len() == 7 && writes.iter().all(|write| write.starts_with("add backend")), "{writes:?}");
    stage.assert_problem(Reason::NodeBalancerLocked, "remove backend 192.168.130.1");
    stage.balancer().lock = Lock::Balancer;
    assert_eq!(stage.settle().len(), 1);
}

/// Lets some sources reach port 80, and nobody any other.
fn only_some_on_80() -> Inbound {
    let rule = InboundRule { accepts: true, udp: Some(false), ports: vec![80..=80], is_for_everyone: false };
    Inbound(vec![rule, InboundRule::for_all_ports(false, true)])
}

#[test]
fn a_firewall_of_anothers_that_shuts_a_port_is_named() {
    for annotations in [&[][..], &[("firewall-id", "7")]] {
        let mut stage = Stage::serving(&["80"], annotations);
        stage.account.firewalls.clear();
        stage.add_firewall(7, &[1]).inbound = only_some_on_80();
        assert_eq!(stage.plan().problems, []);
        stage.set_ports(&["80", "443"]).settle();
        stage.assert_problem(Reason::PortShutByFirewall, "firewall 7 (office-7) lets nobody reach port 443/TCP.");
        stage.add_firewall(7, &[1]).enabled = false;
        assert_eq!(stage.plan().problems, []);
    }
}

#[test]
fn the_accounts_default_firewall_is_reported_and_gives_way_in_one_step() {
    let mut stage = Stage::serving(&["80"], &[]);
    stage.add_firewall(7, &[1]).inbound = only_some_on_80();
    assert!(stage.plan().needs.contains(&Need::DefaultFirewall));
    stage.account.default_firewall = DefaultFirewall::Is(FirewallId(7));
    assert_eq!((stage.writes(), stage.plan().needs), (vec![], [].into()));
    stage.assert_problem(Reason::FilteredByDefaultFirewall, "firewall 7");

    assert_eq!(stage.clone().annotate("firewall-id", "8").settle(), ["leave only firewall 8 on NodeBalancer 1"]);
    let writes = stage.annotate("firewall-acl", OFFICE).settle();
    assert_eq!(writes[1..], ["leave only firewall ccm-0123456789ab on NodeBalancer 1"]);
    stage.delete().settle();
    assert_eq!(Vec::from_iter(stage.account.firewalls.keys()), [&FirewallId(7)]);
}

#[test]
fn a_frontend_in_a_vpc_opens_and_is_published_only_once_linode_shows_it() {
    for (shown, mention) in [(None, "v4beta"), (Some(71), "subnet 71, not 90")] {
        let mut stage = Stage::new(&["80"], &[PREMIUM, &[("frontend-subnet-id", "90")]].concat());
        assert_eq!(created(&stage).ports, []);
        let plan = stage.plan();
        stage.service.marks = plan.marks.clone();
        plan.writes().for_each(|write| stage.apply(write));
        assert_eq!(stage.plan().marks.ingress, [], "it has no port yet");

        stage.balancer().frontend_subnet = shown;
        assert_eq!(stage.settle(), [""; 0]);
        stage.assert_problem(Reason::FrontendNotConfirmed, mention);
        if shown.is_none() {
            assert_eq!(stage.clone().annotate("frontend-subnet-id", "ninety").settle(), [""; 0]);
        }
        assert_eq!(stage.service.marks.ingress, []);

        stage.balancer().frontend_subnet = Some(90);
        stage.settle();
        assert_eq!((stage.backends("80").len(), stage.service.marks.ingress.len()), (2, 1));
    }
}

#[test]
fn a_balancer_without_backends_gets_the_kind_that_linode_shows() {
    let table = [(Connectivity::Ipv6, "false", "2001:db8::1"), (Connectivity::Legacy, "true", "192.168.130.1")];
    for (connectivity, ipv6_backends, first) in table {
        let mut stage = Stage::serving(&["80"], &[]);
        stage.config("80").backends.clear();
        stage.balancer().connectivity = Some(connectivity);
        stage.annotate("enable-ipv6-backends", ipv6_backends).settle();
        assert_eq!(stage.backends("80")[0], first);
        stage.assert_problem(Reason::SettingFixedForLife, "kind of backend");
    }
}

#[test]
fn a_new_service_waits_for_an_address_that_is_in_use() {
    let mut stage = Stage::new(&["80"], &[("firewall-acl", OFFICE)]);
    stage.service.requested_ip = stage.add_balancer(5).ipv4.map(|ip| ip.to_string());
    assert_eq!(stage.writes(), [""; 0]);
    stage.assert_problem(Reason::AddressInUse, "203.0.113.5 is in use by NodeBalancer 5 (balancer5)");
}
