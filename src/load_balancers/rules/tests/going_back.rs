use std::net::IpAddr;

use super::stage::{OFFICE, Stage, candidates, node};
use crate::{
    load_balancers::{
        model::Mode,
        rules::{GoCcm, Harm, Member, Options, forecast, harms, plan},
    },
    model::Family,
    nodes::rules::policy::Selector,
};

type Annotations<'a> = &'a [(&'a str, &'a str)];

/// Each Node's first InternalIP is in `10.{network}.0.0/24`.
fn harms_under(stage: &Stage, options: &Options, network: u8) -> Vec<Harm> {
    let first = |number| (node(u16::from(number)).name, IpAddr::from([10, network, 0, number]));
    let go = GoCcm { options, first_internal_ips: [1, 2].map(first).into() };
    stage.with_scene(|scene| harms(scene, &forecast(scene, plan(scene)), &go))
}

fn found(stage: &Stage) -> Vec<Harm> {
    harms_under(stage, &stage.options, 7)
}

/// UDP needs a premium NodeBalancer, and that needs a VPC.
fn new(ports: &[&str], annotations: Annotations<'_>) -> Stage {
    let mut stage = Stage::new(ports, annotations);
    if ports.iter().any(|port| port.ends_with("UDP")) {
        stage.annotate("nodebalancer-type", "premium").options.vpc = Some(Selector::Id(7));
    }
    stage
}

fn serving(ports: &[&str], annotations: Annotations<'_>) -> Stage {
    let mut stage = new(ports, annotations);
    stage.settle();
    assert_eq!(stage.account.balancers.len(), 1, "{:?}", stage.plan().problems);
    stage
}

/// The fix must end the harm, and make this program write nothing.
#[track_caller]
fn assert_mended(mut stage: Stage, mention: &str, fix: &str) {
    stage.settle();
    let harms = found(&stage);
    assert!(harms.iter().any(|harm| harm.effect.contains(mention)), "no {mention:?} in {harms:?}");
    let word = |(suffix, value): (&String, &Option<String>)| match value {
        Some(value) => format!("{suffix}={value}"),
        None => format!("{suffix}-"),
    };
    assert_eq!(Vec::from_iter(harms.iter().flat_map(|harm| &harm.fix).map(word)).join(" "), fix);
    for harm in &harms {
        harm.mend(&mut stage.service);
    }
    assert!(found(&stage).is_empty(), "{fix}: {:?}", found(&stage));
    assert_eq!(stage.settle(), [""; 0], "{fix}");
}

#[track_caller]
fn assert_beyond_annotations(harms: &[Harm], mention: &str) {
    assert!(matches!(harms, [harm] if harm.effect.contains(mention) && harm.fix.is_empty()), "{mention}: {harms:?}");
}

#[test]
fn what_both_programs_read_alike_is_no_harm() {
    let cases: [(&[&str], Annotations<'_>); 7] = [
        (&["80", "53/UDP"], &[]),
        (&["80"], &[("firewall-acl", OFFICE), ("preserve", "True"), ("tags", "a,b"), ("throttle", "")]),
        (&["80"], &[("firewall-acl", r#"{"DenyList": {"IPv6": ["2001:db8::1"], "ipv4": null}}"#)]),
        (&["80"], &[("preserve", "no"), ("default-protocol", "HTTP"), ("check-type", "http"), ("check-path", "")]),
        (&["443"], &[("port-443", r#"{"Protocol": "https", "tls-secret-name": "tls", "algorithm": ""}"#)]),
        (&["80"], &[("port-80", r#"{"check-interval": 5}"#), ("proxy-protocol", "v2")]),
        (&["80"], &[("enable-ipv6-backends", "1"), ("enable-ipv6-ingress", "t")]),
    ];
    for (ports, annotations) in cases {
        let harms = found(&serving(ports, annotations));
        assert!(harms.is_empty(), "{annotations:?}: {harms:?}");
    }
}

#[test]
fn a_value_that_the_go_ccm_reads_otherwise_is_respelled() {
    let office = r#"firewall-acl={"allowList":{"ipv4":["198.51.100.0/24"]}}"#;
    for (suffix, value, mention, fix) in [
        ("preserve", "yes", "delete the NodeBalancer", "preserve=true"),
        ("preserve", " true", "delete the NodeBalancer", "preserve=true"),
        ("preserve", "maybe", "delete the NodeBalancer", "preserve=true"),
        ("retain-reserved-ipv4", "yes", "give up the reserved", "retain-reserved-ipv4=true"),
        ("hostname-only-ingress", "tRUE", "status", "hostname-only-ingress=true"),
        ("enable-ipv6-ingress", "yes", "status", "enable-ipv6-ingress=true"),
        ("enable-ipv6-backends", "yes", "other IP family", "enable-ipv6-backends=true"),
        ("default-protocol", "http\n", "fail on default-protocol", "default-protocol=http"),
        ("default-algorithm", "", "fail on default-algorithm", "default-algorithm-"),
        ("check-type", "HTTP", "fail on check-type", "check-type=http"),
        ("check-passive", "no", "fail on check-passive", "check-passive=false"),
        ("throttle", " 5", "misread throttle", "throttle=5"),
        ("tags", "a, b\nc,", "misread tags", "tags=a,b,c"),
        ("firewall-acl", r#"{"allowList": {"ipv4": "198.51.100.0/24"}}"#, "firewall-acl", office),
        ("firewall-acl", r#"{"allowList": {"ipv6": ["198.51.100.0/24"]}}"#, "firewall-acl", office),
        ("firewall-acl", r#"{"allowList ": {"ipv4": ["198.51.100.0/24"]}}"#, "firewall-acl", office),
        ("port-80", r#"{"check-type": "http"}"#, "health check", "check-path=/ check-type=http"),
    ] {
        assert_mended(serving(&["80"], &[(suffix, value)]), mention, fix);
    }
}

#[test]
fn a_port_that_the_go_ccm_sets_up_otherwise_is_spelled_out() {
    let udp = r#"port-53={"algorithm":"roundrobin","protocol":"udp","proxy-protocol":"none","stickiness":"session""#;
    for (suffix, value, mention, more) in [
        ("default-protocol", "http", "change the settings of port 53/UDP", ""),
        ("default-proxy-protocol", "v2", "fail on the settings of port 53/UDP", ""),
        ("port-53", r#"{"udp-check-port": 8080}"#, "fail on", r#","udp-check-port":"8080""#),
    ] {
        assert_mended(serving(&["80", "53/UDP"], &[(suffix, value)]), mention, &format!("{udp}{more}}}"));
    }

    let mut local = new(&["53/UDP"], &[]);
    local.service.health_check_node_port = Some(32000);
    let fix =
        "check-attempts=2 check-interval=5 check-path=/healthz check-timeout=3 check-type=http udp-check-port=32000";
    assert_mended(local, "health check of port 53/UDP", fix);
}

#[test]
fn a_firewall_that_the_go_ccm_would_remove_or_rewrite_is_kept() {
    let ranged = |ports| {
        let mut stage = serving(ports, &[]);
        stage.service.source_ranges = vec!["198.51.100.7/24".into(), " 2001:db8::/32".into()];
        stage
    };
    let acl = r#"firewall-acl={"allowList":{"ipv4":["198.51.100.0/24"],"ipv6":["2001:db8::/32"]}}"#;
    assert_eq!(found(&ranged(&["80"])).len(), 1, "before the firewall exists");
    assert_mended(ranged(&["80"]), "open to everyone", acl);

    assert_beyond_annotations(&found(&ranged(&["53/UDP"])), "Once the firewall exists");
    for (mut stage, mention) in [
        (ranged(&["53/UDP"]), "open to everyone"),
        (serving(&["53/UDP"], &[("firewall-acl", OFFICE)]), "no firewall rule for UDP"),
    ] {
        stage.settle();
        let firewall = stage.account.firewalls.values().next().unwrap();
        assert_eq!(firewall.filter.as_ref().unwrap().mode, Mode::Allow);
        let fix = format!("firewall-id={}", firewall.id);
        assert_mended(stage, mention, &fix);
    }

    let mut by_hand = serving(&["80"], &[]);
    by_hand.add_firewall(7, &[1]);
    assert_mended(by_hand.clone(), "remove firewall 7", "firewall-id=7");
    by_hand.annotate("firewall-acl", OFFICE);
    assert_mended(by_hand, "overwrite the rules of firewall 7", "firewall-id=7");

    let mut leaving = serving(&["80"], &[("firewall-acl", OFFICE)]);
    assert!(found(leaving.unannotate("firewall-acl")).is_empty());
}

#[test]
fn the_go_ccm_is_kept_on_the_nodebalancer_and_the_family_that_serve() {
    let mut stage = serving(&["80"], &[]);
    stage.add_balancer(9).region = "eu-west".into();
    stage.annotate("nodebalancer-id", "9");
    assert_mended(stage, "leave NodeBalancer 1 for 9", "nodebalancer-id-");

    let mut ipv6_only = Stage::new(&["80"], &[]);
    ipv6_only.service.families = vec![Family::V6];
    assert_mended(ipv6_only, "other IP family", "enable-ipv6-ingress=true enable-ipv6-backends=true");
}

#[test]
fn what_no_annotation_mends_is_named_with_what_to_do() {
    assert_beyond_annotations(&found(&serving(&["53", "53/UDP"], &[])), "TCP and UDP on port 53");
    let own_check = serving(&["80", "81"], &[("port-80", r#"{"check-type": "http"}"#)]);
    assert_beyond_annotations(&found(&own_check), "one check for all ports");
    assert_beyond_annotations(&found(serving(&["80"], &[]).annotate("check-interval", "soon")), "invalid value");

    let mut selecting = serving(&["80"], &[]);
    selecting.service.node_selector = Some("pool=odd".into());
    assert_beyond_annotations(&found(&selecting), "node-selector");
    assert!(found(selecting.delete()).is_empty());

    let mut private = serving(&["80"], &[]);
    let in_vpc = Options { vpc: Some(Selector::Id(7)), ..Options::default() };
    assert_beyond_annotations(&harms_under(&private, &in_vpc, 7), "--disable-nodebalancer-vpc-backends");
    private.put(Member::known(&node(3), "us-ord", &candidates(3)[..1]));
    assert_beyond_annotations(&found(&private), "fail on w3");

    let mut vpc = Stage::new(&["80"], &[]);
    vpc.options = in_vpc.clone();
    vpc.settle();
    assert!(found(&vpc).is_empty());
    assert_beyond_annotations(&harms_under(&vpc, &Options::default(), 7), "--vpc-names");
    assert_beyond_annotations(&harms_under(&vpc, &in_vpc, 9), "first InternalIP of w1, w2");
}
