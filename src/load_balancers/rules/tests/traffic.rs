//! A Service with an address carries traffic, or says why not.

use super::{
    annotations::{PREMIUM, created},
    stage::{Stage, candidates, node},
};
use crate::{
    load_balancers::{
        model::Stickiness,
        rules::{Desired, Member, PodRanges, Reason, settings},
    },
    model::{Family, Field, Node, Taint},
};

fn addresses(stage: &Stage) -> Vec<String> {
    stage.service.marks.ingress.iter().map(ToString::to_string).collect()
}

#[test]
fn a_new_ipv6_service_gets_ipv6_backends_and_an_ipv6_address() {
    let mut stage = Stage::new(&["80"], &[]);
    stage.service.families = vec![Family::V6];
    stage.settle();
    assert_eq!(stage.backends("80"), ["2001:db8::1", "2001:db8::2"]);
    assert_eq!(addresses(&stage), ["203.0.113.1", "2001:db8:1b::1"]);
    assert_eq!(settings(&stage.service, &stage.options).iter().filter(|it| it.source == "spec.ipFamilies").count(), 2);
    assert_eq!((stage.plan().problems, stage.plan().marks), (vec![], stage.service.marks));
}

#[test]
fn backends_of_a_family_that_the_service_lacks_hold_a_new_one_and_degrade_a_running_one() {
    for (family, ipv6_backends) in [(Family::V4, "true"), (Family::V6, "false")] {
        let mut stage = Stage::new(&["80"], &[("enable-ipv6-backends", ipv6_backends)]);
        stage.service.families = vec![family];
        assert_eq!(stage.writes(), [""; 0]);
        stage.assert_problem(Reason::WrongIpFamily, "spec.ipFamilies");

        stage.service.families = vec![Family::V6, Family::V4];
        stage.settle();
        assert_eq!(stage.plan().problems, []);
        stage.service.families = vec![family];
        assert_eq!(stage.set_nodes(1..=3).settle().len(), 1);
        assert_eq!(addresses(&stage), ["203.0.113.1"]);
        stage.assert_problem(Reason::WrongIpFamily, "RequireDualStack");
    }
}

#[test]
fn a_local_udp_port_is_checked_on_the_health_check_node_port_unless_somebody_chose() {
    let table: &[(&[(&str, &str)], &str)] = &[
        (&[], "check=http check_interval=5 check_timeout=3 check_attempts=2 check_path=/healthz udp_check_port=32000"),
        (&[("port-80", r#"{"check-type": "http"}"#), ("check-path", "/ping")], "/healthz udp_check_port=32000"),
        (&[("check-type", "none")], "check=none udp_check_port=80"),
        (&[("udp-check-port", "8080")], "check=none udp_check_port=8080"),
    ];
    for (annotations, expected) in table {
        let mut stage = Stage::new(&["53/UDP", "80"], &[PREMIUM, annotations].concat());
        stage.service.health_check_node_port = Some(32000);
        stage.settle();
        let settings = stage.config("53/UDP").settings.to_string();
        assert!(settings.ends_with(expected), "{annotations:?} gives {settings}");
        assert_ne!(stage.config("80").settings.check_path, "/healthz");
    }
}

#[test]
fn each_port_can_have_its_own_check() {
    let own = r#"{"check-type": "http_body", "check-body": "ok", "check-interval": 20, "check-timeout": "10",
        "check-attempts": 5, "check-passive": false}"#;
    let annotations = [
        ("check-type", "http"),
        ("check-path", "/ping"),
        ("port-81", own),
        ("port-1433", r#"{"check-type": "connection"}"#),
    ];
    let mut stage = Stage::serving(&["80", "81", "1433"], &annotations);
    for (port, expected) in [
        ("80", "check=http check_interval=5 check_timeout=3 check_attempts=2 check_path=/ping check_passive=true"),
        (
            "81",
            "=http_body check_interval=20 check_timeout=10 check_attempts=5 check_path=/ping check_body=ok check_passive=false",
        ),
        ("1433", "check=connection check_interval=5 check_timeout=3 check_attempts=2 check_passive=true"),
    ] {
        let settings = stage.config(port).settings.to_string();
        assert!(settings.ends_with(expected), "{settings}");
    }
    stage.annotate("port-1433", r#"{"check-type": "connection", "check-timeout": 5}"#);
    stage.assert_problem(Reason::InvalidAnnotation, "must be below check-interval");
    assert_eq!(stage.writes(), [""; 0]);
}

#[test]
fn load_balancer_ip_is_a_reserved_address_unless_the_annotation_names_one() {
    let mut stage = Stage::new(&["80"], &[]);
    stage.service.requested_ip = Some("203.0.113.50".into());
    assert_eq!(created(&stage).reserved_ipv4, "203.0.113.50".parse().ok());
    stage.service.requested_ip = Some("2001:db8::1".into());
    assert_eq!(stage.writes(), [""; 0]);
    stage.assert_problem(Reason::InvalidAnnotation, "spec.loadBalancerIP is \"2001:db8::1\"");
    assert_eq!(created(stage.annotate("reserved-ipv4", "203.0.113.9")).reserved_ipv4, "203.0.113.9".parse().ok());
    stage.assert_problem(Reason::SettingIgnored, "spec.loadBalancerIP has no effect");
}

#[test]
fn source_ranges_that_mean_everyone_need_no_firewall() {
    let table: &[(&[&str], usize)] = &[
        (&["0.0.0.0/0"], 0),
        (&["198.51.100.0/24", " 0.0.0.0/0"], 0),
        (&["0.0.0.0/0", "::/0"], 0),
        (&["0.0.0.0/0", "2001:db8::/32"], 1),
        (&["::/0"], 1),
    ];
    for (ranges, firewalls) in table {
        let mut stage = Stage::serving(&["80"], &[("firewall-acl", r#"{"allowList": {"ipv4": ["0.0.0.0/0"]}}"#)]);
        assert_eq!(stage.account.firewalls.len(), 1);
        stage.service.source_ranges = ranges.iter().map(ToString::to_string).collect();
        stage.unannotate("firewall-acl").settle();
        assert_eq!(stage.account.firewalls.len(), *firewalls, "{ranges:?}");
    }
}

#[test]
fn without_backends_each_node_has_its_own_reason() {
    let mut labelled = node(1);
    labelled.fields[Field::ExcludeFromLoadBalancers as usize] = Some("".into());
    let tainted = Node { taints: vec![Taint::no_schedule("ToBeDeletedByClusterAutoscaler")], ..node(2) };
    for mut stage in [Stage::new(&["80"], &[]), Stage::serving(&["80"], &[])] {
        stage.put(Member::known(&labelled, "us-ord", &candidates(1)));
        stage.put(Member::known(&tainted, "us-ord", &candidates(2))).put(Member::gone(&node(3)));
        for reason in ["exclude-from-external-load-balancers (w1)", "ClusterAutoscaler (w2)", "is gone (w3)"] {
            stage.assert_problem(Reason::NoBackends, reason);
        }
        let reason = stage.plan().backend(&Desired::of(&stage.service, &stage.options), &stage.members["w1"]);
        assert!(matches!(reason, Some(Err(absence)) if absence.to_string().contains("the label")), "{reason:?}");
        assert!(stage.plan().problems.iter().all(|problem| !problem.message.contains("private")));
    }
}

#[test]
fn a_backend_range_takes_at_most_one_block_of_the_pod_network() {
    for (range, is_allowed) in [
        ("10.7.200.0/30", true),
        ("10.7.200.0/24", true),
        ("10.7.200.0/23", false),
        ("10.7.128.0/17", false),
        ("10.7.0.0/16", false),
        ("10.7.0.0/18", true),
    ] {
        let mut stage = Stage::new(&["80"], &[("backend-subnet-id", "70"), ("backend-ipv4-range", range)]);
        stage.options.pod_ranges = Some(PodRanges { cluster: "10.7.128.0/17".parse().unwrap(), block_length: 24 });
        assert_eq!(stage.writes().len(), usize::from(is_allowed), "{range}");
        if !is_allowed {
            stage.assert_problem(Reason::InvalidAnnotation, "--cluster-cidr, 10.7.128.0/17");
        }
    }
}

#[test]
fn a_service_that_is_no_load_balancer_any_more_hears_nothing_about_its_ports() {
    let mut stage = Stage::serving(&["80"], &[("throttle", "lots")]);
    stage.service.ports[0].node_port = None;
    assert_eq!(stage.delete().plan().problems, []);
}

#[test]
fn an_old_stickiness_on_tcp_is_cleared_only_by_a_change_of_protocol_or_on_request() {
    let mut stage = Stage::serving(&["80"], &[("default-protocol", "http")]);
    let writes = stage.unannotate("default-protocol").settle();
    assert!(matches!(&writes[..], [clear, _] if clear.contains("protocol=http algorithm=roundrobin stickiness=none")));

    stage.config("80").settings.stickiness = Stickiness::Table;
    assert_eq!(stage.writes(), [""; 0]);
    assert_eq!(stage.annotate("default-stickiness", "none").settle().len(), 1);
}

#[test]
fn a_changed_default_asks_nothing_of_a_balancer_that_exists() {
    let mut stage = Stage::serving(&["80"], &[]);
    stage.options.ipv6_backends = true;
    assert_eq!((stage.writes(), stage.plan().problems), (vec![], vec![]));

    let mut stage = Stage::serving(&["80"], &[("enable-ipv6-backends", "true")]);
    assert_eq!(stage.unannotate("enable-ipv6-backends").plan().problems, []);
    stage.annotate("enable-ipv6-backends", "false").assert_problem(Reason::SettingFixedForLife, "kind of backend");
}
