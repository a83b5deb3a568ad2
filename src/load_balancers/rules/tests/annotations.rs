use super::stage::{HTTPS, OFFICE, Stage, certificate};
use crate::{
    load_balancers::{
        model::{Kind, NewBalancer, SecretError},
        rules::{Need, Reason, Write, settings},
    },
    nodes::rules::policy::Selector,
};

type Annotations<'a> = &'a [(&'a str, &'a str)];

#[track_caller]
pub fn created(stage: &Stage) -> NewBalancer {
    match stage.plan().writes().last() {
        Some(Write::Create(new, _)) => (**new).clone(),
        _ => panic!("nothing is created: {:?}", stage.plan().problems),
    }
}

pub const PREMIUM: Annotations = &[("nodebalancer-type", "premium"), ("backend-subnet-id", "70")];

#[test]
fn each_port_setting_reaches_its_port_however_it_is_typed() {
    let table: &[(&str, Annotations, &str)] = &[
        (
            "80",
            &[],
            "protocol=tcp proxy_protocol=none algorithm=roundrobin check=connection check_interval=5 check_timeout=3 \
             check_attempts=2 check_passive=true",
        ),
        ("53/UDP", &[], "protocol=udp algorithm=roundrobin stickiness=session check=none udp_check_port=80"),
        ("80", &[("default-protocol", " HTTP\r\n")], "protocol=http algorithm=roundrobin stickiness=table"),
        ("80", &[("default-protocol", "")], "protocol=tcp"),
        ("80", &[("proxy-protocol", "V1")], "proxy_protocol=v1"),
        ("80", &[("proxy-protocol", "v1"), ("default-proxy-protocol", "v2")], "proxy_protocol=v2"),
        ("80", &[("default-proxy-protocol", "v2"), ("port-80", r#"{"proxy-protocol":"none"}"#)], "proxy_protocol=none"),
        ("80", &[("default-algorithm", "Source")], "algorithm=source"),
        ("80", &[("default-stickiness", "http_cookie")], "algorithm=roundrobin check=connection"),
        ("80", &[("default-stickiness", "http_cookie"), ("default-protocol", "http")], "stickiness=http_cookie"),
        ("80", &[("port-80", "{\n  \"Protocol\": \" HTTP \",\n  \"stickiness\": \"none\"\n}\n")], "stickiness=none"),
        ("80", &[("port-80", r#"{"protocol": null, "algorithm": "leastconn"}"#)], "algorithm=leastconn"),
        ("443", &[("port-443", HTTPS)], "protocol=https"),
        ("80", &[("check-type", "HTTP")], "check_path=/ check_passive"),
        ("80", &[("check-type", "http"), ("check-path", "/Ready?a=1\n")], "check_path=/Ready?a=1 "),
        ("80", &[("check-type", "http_body"), ("check-body", "All OK\n")], "check_body=All OK "),
        ("80", &[("check-type", "none"), ("check-path", "/not used_")], "check=none check_passive"),
        ("80", &[("check-interval", "+10"), ("check-timeout", " 9")], "check_interval=10 check_timeout=9"),
        ("80", &[("check-attempts", "30"), ("check-passive", "No")], "check_attempts=30 check_passive=false"),
        (
            "53/UDP",
            &[("default-algorithm", "ring_hash"), ("default-stickiness", "source_ip")],
            "ring_hash stickiness=source_ip",
        ),
        ("53/UDP", &[("udp-check-port", "8080"), ("check-passive", "true")], "check=none udp_check_port=8080"),
        ("53/UDP", &[("udp-check-port", "1"), ("port-53", r#"{"udp-check-port": 81}"#)], "udp_check_port=81"),
        ("53/UDP", &[("port-53", r#"{"udp-check-port": "81"}"#)], "udp_check_port=81"),
    ];
    for (port, annotations, expected) in table {
        let stage = Stage::new(&[port], &[PREMIUM, annotations].concat());
        let settings = created(&stage).ports[0].1.settings.to_string();
        assert!(settings.contains(expected), "{annotations:?} gives {settings}");
        assert_eq!(stage.plan().problems, [], "{annotations:?}");
    }
}

#[test]
fn a_default_goes_only_to_the_ports_that_can_have_it() {
    let defaults = [("default-protocol", "tcp"), ("default-proxy-protocol", "v2"), ("default-algorithm", "ring_hash")];
    let stage = Stage::new(&["53", "53/UDP", "443"], &[PREMIUM, &defaults, &[("port-443", HTTPS)]].concat());
    let ports = created(&stage).ports.into_iter().map(|(_, spec, _)| spec.settings);
    let found = Vec::from_iter(ports.map(|it| format!("{} {} {}", it.protocol, it.proxy_protocol, it.algorithm)));
    assert_eq!(found, ["tcp v2 roundrobin", "udp none ring_hash", "https none roundrobin"]);
}

#[test]
fn each_setting_of_the_whole_balancer_is_applied() {
    for (throttle, expected) in [("7\n", 7), ("-1", 0), ("21", 20), ("99999999999999999999", 20), ("-999", 0)] {
        assert_eq!(created(&Stage::new(&["80"], &[("throttle", throttle)])).throttle, expected, "{throttle}");
    }
    let mut stage = Stage::new(&["80"], &[("tags", " a\"b , Fleet,,\nprod\n"), ("reserved-ipv4", " 203.0.113.9/32")]);
    stage.options.tags = vec!["fleet".into()];
    let new = created(&stage);
    assert_eq!(new.tags, ["kubernetes", "fleet", "a\"b", "prod"]);
    assert_eq!((new.label.as_str(), new.reserved_ipv4), ("ccm-0123456789ab", "203.0.113.9".parse().ok()));

    let mut stage = Stage::new(&["80"], &[("enable-ipv6-backends", "T")]);
    stage.options.kind = Kind::Premium;
    assert_eq!(created(&stage).kind, Kind::Premium);
    let new = created(stage.annotate("nodebalancer-type", "Premium_40GB"));
    assert_eq!(new.kind.to_string(), "premium_40gb");
    assert_eq!(new.ports[0].2[0].address().to_string(), "[2001:db8::1]:30080");
}

#[test]
fn annotations_and_flags_choose_the_networks() {
    let name = |text: &str| Some(Selector::Name(text.into()));
    let link = |stage: &Stage| {
        let link = created(stage).backend_vpc?;
        Some(format!("{} {:?} {}", link.subnet, link.ipv4, link.cut))
    };
    let mut stage = Stage::new(&["80"], &[]);
    assert_eq!(link(&stage), None);
    stage.options.vpc = name("Cluster");
    assert_eq!(link(&stage).unwrap(), "70 None false");
    stage.options.backend_range = "10.7.200.0/24".parse().ok();
    assert_eq!(link(&stage).unwrap(), "70 Some(10.7.200.0/24) true");
    assert_eq!(link(stage.annotate("backend-ipv4-range", "10.7.200.5/30")).unwrap(), "70 Some(10.7.200.4/30) false");
    stage.annotate("backend-ipv4-range", "10.7.200.0/23").assert_problem(Reason::InvalidAnnotation, "10.7.200.0/24");
    stage.unannotate("backend-ipv4-range");

    stage.options.cluster_subnet = name("other");
    stage.assert_problem(Reason::NoBackends, "subnet 71");
    stage.options.backend_subnet = Some(Selector::Id(70));
    assert!(link(&stage).is_some());
    stage.annotate("backend-vpc-name", "storage").annotate("backend-subnet-name", "disks");
    stage.assert_problem(Reason::NoBackends, "subnet 90");
    stage.annotate("backend-subnet-name", "nope").assert_problem(Reason::InvalidAnnotation, "Name one of: disks");
    assert!(stage.plan().needs.contains(&Need::Vpcs));
    assert!(link(stage.annotate("backend-subnet-id", "70")).is_some());
    stage.options.vpc_backends = false;
    assert_eq!(link(&stage), None);

    let by_name = [("frontend-vpc-name", "storage"), ("frontend-subnet-name", "disks")];
    let ranges = [("frontend-ipv4-range", "10.90.0.9"), ("frontend-ipv6-range", "fd00::1/64")];
    let frontend = created(&Stage::new(&["80"], &[PREMIUM, &by_name, &ranges].concat())).frontend_vpc.unwrap();
    assert_eq!(
        format!("{} {:?}", frontend.subnet, frontend.ipv4.zip(frontend.ipv6)),
        "90 Some((10.90.0.9/32, fd00::/64))"
    );
    Stage::new(&["80"], &[("frontend-subnet-id", "90")]).assert_problem(Reason::InvalidAnnotation, "premium");
    Stage::new(&["80"], &ranges).assert_problem(Reason::InvalidAnnotation, "name no subnet");
}

const BAD_VALUES: &[(&str, &str, &str)] = &[
    ("default-protocol", "h2", "tcp, udp, http, https"),
    ("default-proxy-protocol", "v3", "none, v1, v2"),
    ("default-algorithm", "ring_hash", "tcp takes roundrobin, leastconn, source"),
    ("default-stickiness", "other", "use one of"),
    ("check-type", "tcp", "connection"),
    ("check-type", "http_body", "check-body"),
    ("check-path", "/_health", "%5F"),
    ("check-interval", "5s", "2 to 3600"),
    ("check-interval", "3", "must be below"),
    ("check-timeout", "31", "1 to 30"),
    ("check-attempts", "0", "1 to 30"),
    ("check-passive", "off", "true or false"),
    ("udp-check-port", "65536", "1 to 65535"),
    ("throttle", "4.0", "0 (off) to 20"),
    ("throttle", "1.5", "0 (off) to 20"),
    ("tags", "a-tag-that-is-longer-than-the-fifty-characters-allowed", "50 characters"),
    ("nodebalancer-type", "basic", "common, premium"),
    ("nodebalancer-id", "-4", "numeric ID"),
    ("reserved-ipv4", "203.0.113.0/24", "one reserved IPv4"),
    ("retain-reserved-ipv4", "never", "true or false"),
    ("preserve", "yes please", "true or false"),
    ("preserve", "", "true or false"),
    ("hostname-only-ingress", "maybe", "true or false"),
    ("enable-ipv6-ingress", "on", "true or false"),
    ("enable-ipv6-backends", "2", "true or false"),
    ("backend-subnet-id", "default", "numeric ID"),
    ("backend-ipv4-range", "fd00::/64", "10.100.0.0/30"),
    ("frontend-subnet-id", "1e3", "numeric ID"),
    ("frontend-ipv4-range", "10.0.0.0/33", "write a network"),
    ("frontend-ipv6-range", "10.0.0.0/8", "2001:db8::/64"),
    ("firewall-id", "office", "numeric ID"),
    ("firewall-id", "", "numeric ID"),
    ("firewall-acl", "", "write it like"),
    ("firewall-acl", "allowList: {}", "write it like"),
    ("firewall-acl", "{}", "exactly one"),
    ("port-80", "{protocol: http}", "write it like"),
    ("port-80", "[]", "write it like"),
];

#[test]
fn a_bad_value_is_quoted_holds_a_new_service_only_if_it_must_and_costs_a_running_one_nothing() {
    let harmless = [
        "default-algorithm",
        "default-stickiness",
        "udp-check-port",
        "throttle",
        "tags",
        "retain-reserved-ipv4",
        "preserve",
        "hostname-only-ingress",
        "enable-ipv6-ingress",
    ];
    let unusual = [
        ("default-proxy-protocol", "v2"),
        ("default-algorithm", "source"),
        ("check-type", "http"),
        ("check-path", "/ok"),
        ("check-interval", "9"),
        ("check-timeout", "7"),
        ("check-attempts", "4"),
        ("check-passive", "false"),
        ("throttle", "5"),
        ("tags", "a"),
        ("enable-ipv6-ingress", "true"),
        ("firewall-acl", OFFICE),
    ];
    let running = Stage::serving(&["80"], &unusual);
    for (suffix, value, fix) in BAD_VALUES {
        let mut new = Stage::new(&["80"], &unusual);
        new.annotate(suffix, value).assert_problem(Reason::InvalidAnnotation, fix);
        new.assert_problem(Reason::InvalidAnnotation, &format!("{value:?}"));
        let goes_ahead = harmless.contains(suffix) || suffix.starts_with("check-");
        new.settle();
        assert_eq!(new.service.marks.ingress.is_empty(), !goes_ahead, "{suffix}");
        assert_eq!(new.service.marks.finalizer, goes_ahead, "{suffix}");

        let mut stage = running.clone();
        stage.annotate(suffix, value).set_nodes(1..=3);
        assert_eq!(
            stage.writes(),
            ["add backend 192.168.130.3:30080 (node-w3) to port 80/TCP of NodeBalancer 1"],
            "{suffix}"
        );
        assert_eq!(stage.plan().marks, running.service.marks, "{suffix}");
    }
}

#[test]
fn the_other_settings_still_apply_beside_a_bad_one() {
    let mut stage = Stage::serving(&["80"], &[("default-proxy-protocol", "v2")]);
    stage.annotate("default-proxy-protocol", "v3").annotate("default-algorithm", "leastconn").settle();
    assert!(stage.config("80").settings.to_string().contains("proxy_protocol=v2 algorithm=leastconn"));
    // The kept setting does not suit this protocol.
    assert_eq!(stage.annotate("default-protocol", "http").writes(), [""; 0]);
}

#[test]
fn mistakes_inside_json_name_their_key() {
    for (suffix, value, mention) in [
        (
            "port-80",
            r#"{"protocol": "quic"}"#,
            "protocol in service.beta.kubernetes.io/linode-loadbalancer-port-80 is \"quic\"",
        ),
        ("port-80", r#"{"protocol": "http", "proxy-protocol": "v1"}"#, "http takes none"),
        ("port-80", r#"{"protocol": "https"}"#, "tls-secret-name"),
        ("port-80", r#"{"protocol": "https", "tls-secret-name": "../other/tls"}"#, "the Service's namespace"),
        ("firewall-acl", r#"{"allowList": {"ipv4": ["10.0.0.300"]}}"#, "\"10.0.0.300\" is not an address"),
        ("firewall-acl", r#"{"denyList": {"ip4": ["10.0.0.0/8"]}}"#, "\"ip4\" is neither"),
        ("firewall-acl", r#"{"whiteList": {}}"#, "\"whiteList\" is neither"),
        ("firewall-acl", r#"{"allowList": {}, "denyList": {}}"#, "exactly one"),
        ("firewall-acl", r#"{"denyList": {"ipv4": ["10.0.0.1"], "ipv4": ["10.0.0.2"]}}"#, "\"ipv4\" is repeated"),
        ("firewall-acl", r#"{"denyList": {"ipv4": ["10.0.0.1"]}, "denyList": {}}"#, "\"denyList\" is repeated"),
        ("port-80", r#"{"protocol": "http", "Protocol": "tcp"}"#, "\"Protocol\" is repeated"),
        ("firewall-acl", &"[".repeat(100_000), "..."),
    ] {
        let stage = Stage::new(&["80"], &[(suffix, value)]);
        stage.assert_problem(Reason::InvalidAnnotation, mention);
        assert_eq!(stage.writes(), [""; 0], "{value}");
    }
}

#[test]
fn a_port_that_cannot_be_served_blocks_no_other() {
    Stage::new(&["53/UDP"], &[]).assert_problem(Reason::UnsupportedPort, "premium");
    assert_eq!(Stage::new(&["53/UDP"], &[]).writes(), [""; 0]);
    for stage in [Stage::new(&["80"], &[]), Stage::serving(&["80"], &[])] {
        serves_only_the_good_ports(stage);
    }
}

fn serves_only_the_good_ports(mut stage: Stage) {
    stage.set_ports(&["80", "81", "53/UDP", "82", "83", "443"]).annotate("port-443", HTTPS);
    stage.service.ports[3].sctp = true;
    stage.service.ports[4].node_port = None;
    stage.secret = Err(SecretError::Unavailable("it does not exist".into()));
    stage.settle();
    assert_eq!(
        Vec::from_iter(stage.account.details.values().flat_map(|it| it.configs.keys().map(|key| key.number))),
        [80, 81]
    );
    for mention in ["53/UDP needs a premium", "SCTP. Remove port 82", "83/TCP has no nodePort"] {
        stage.assert_problem(Reason::UnsupportedPort, mention);
    }
    stage.assert_problem(Reason::SecretUnavailable, "tls: it does not exist");

    stage.service.ports = vec![stage.service.ports[1]; 1001];
    stage.assert_problem(Reason::UnsupportedPort, "the limit is 1000");
    assert_eq!(stage.writes(), [""; 0]);
}

#[test]
fn a_renewed_leaf_or_chain_is_sent_and_a_missing_secret_keeps_the_certificate() {
    let mut stage = Stage::serving(&["443"], &[("port-443", HTTPS)]);
    for renewed in [certificate("bb", ""), certificate("bb", "another intermediate")] {
        stage.secret = Ok(renewed);
        let writes = stage.settle();
        assert!(
            matches!(&writes[..], [only] if only.ends_with("certificate=bb") && !only.contains("PRIVATE")),
            "{writes:?}"
        );
    }
    stage.secret = Err(SecretError::Unavailable("gone".into()));
    let writes = stage.set_nodes(1..=9).settle();
    assert!(writes.len() == 7 && writes.iter().all(|write| write.starts_with("add backend")), "{writes:?}");
}

#[test]
fn the_status_follows_its_settings() {
    let table: &[(Annotations, &[&str])] = &[
        (&[], &["203.0.113.1 false"]),
        (&[("enable-ipv6-ingress", "yes")], &["203.0.113.1 false", "2001:db8:1b::1 false"]),
        (&[("hostname-only-ingress", "1"), ("proxy-protocol", "v1")], &["nb-1.example.test false"]),
        (&[("port-443", HTTPS)], &["203.0.113.1 true"]),
        (&[("port-80", r#"{"proxy-protocol": "v2"}"#)], &["203.0.113.1 true"]),
    ];
    for (annotations, expected) in table {
        let ingress = Stage::serving(&["80", "443"], annotations).service.marks.ingress;
        assert_eq!(Vec::from_iter(ingress.iter().map(|entry| format!("{entry} {}", entry.proxy))), *expected);
        assert!(ingress.iter().all(|entry| entry.hostname.is_some()));
    }
}

#[test]
fn each_setting_names_its_source() {
    let mut stage = Stage::new(&["80"], &[("throttle", "5"), ("port-80", "{}")]);
    stage.options.kind = Kind::Premium;
    let found = settings(&stage.service, &stage.options);
    let lines = Vec::from_iter(found.iter().map(|it| format!("{} {} {}", it.name, it.value, it.source)));
    for line in [
        "throttle \"5\" annotation",
        "port-80 \"{}\" annotation",
        "nodebalancer-type premium --default-nodebalancer-type",
        "check-interval 5 default",
    ] {
        assert!(lines.contains(&line.into()), "{lines:#?}");
    }
}
