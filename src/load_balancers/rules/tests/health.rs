//! Ports whose backends are all down, and ports that nothing checks.

use std::time::Duration;

use super::{
    annotations::PREMIUM,
    stage::{Stage, key},
};
use crate::load_balancers::{
    model::{BalancerId, Tally},
    rules::Reason,
};

/// The read that the plan asks for, of a NodeBalancer with one port.
fn look(stage: &mut Stage, port: &str, up: u32, down: u32) {
    assert!(stage.plan().recheck.is_some());
    stage.account.set_tallies(BalancerId(1), &[(key(port), Tally::new(up, down))].into());
}

#[test]
fn a_port_is_looked_at_once_after_its_creation_and_after_a_change() {
    let mut stage = Stage::serving(&["80"], &[]);
    assert_eq!(stage.plan().recheck, Some(Duration::from_secs(20)));
    look(&mut stage, "80", 1, 1);
    stage.set_nodes(1..=9).settle();
    assert_eq!((stage.plan().recheck, stage.plan().problems), (None, vec![]));
    stage.annotate("check-interval", "60").settle();
    assert_eq!(stage.plan().recheck, Some(Duration::from_secs(130)));
    look(&mut stage, "80", 9, 0);
    stage.service.ports[0].node_port = Some(31000);
    stage.set_nodes([1]).settle();
    assert!(stage.plan().recheck.is_some());
}

#[test]
fn backends_that_stay_down_degrade_the_service_until_one_is_up() {
    let mut stage = Stage::serving(&["80"], &[("check-type", "http"), ("check-path", "/ping")]);
    look(&mut stage, "80", 0, 2);
    assert_eq!(stage.plan().problems, [], "a new backend counts as down");
    look(&mut stage, "80", 0, 2);
    for mention in ["every backend of port 80/TCP down", "no ready endpoint", "firewall", "\"/ping\""] {
        stage.assert_problem(Reason::BackendsDown, mention);
    }
    assert!(stage.plan().has_failure());
    stage.assert_problem(Reason::BackendsDown, "--nodeport-addresses");

    let mut read = stage.config("80").clone();
    read.tally = Tally::new(0, 2);
    stage.config("80").set_settings(read);
    stage.assert_problem(Reason::BackendsDown, "down");

    let details = stage.account.details[&BalancerId(1)].clone();
    stage.account.details.extend((2..=30).map(|id| (BalancerId(id), details.clone())));
    assert_eq!(stage.plan().recheck, Some(Duration::from_secs(600)), "thirty share three reads a minute");
    look(&mut stage, "80", 1, 1);
    assert_eq!((stage.plan().recheck, stage.plan().problems), (None, vec![]));
}

#[test]
fn a_local_port_that_is_open_without_a_check_stays_so_and_says_what_it_costs() {
    let mut stage = Stage::serving(&["53/UDP"], PREMIUM);
    assert_eq!((stage.plan().recheck, stage.plan().problems), (None, vec![]));
    stage.service.health_check_node_port = Some(32000);
    assert_eq!(stage.writes(), [""; 0]);
    let advice = r#"{"check-type": "http", "check-path": "/healthz", "udp-check-port": 32000}"#;
    stage.assert_problem(Reason::NoHealthCheck, advice);
    stage.annotate("port-53", advice).settle();
    assert_eq!(stage.plan().problems, []);
    assert_eq!(stage.unannotate("port-53").writes(), [""; 0]);
}
