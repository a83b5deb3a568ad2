//! Keys that miss.

use super::{
    annotations::created,
    stage::{HTTPS, OFFICE, Stage},
};
use crate::load_balancers::{
    model::{ANNOTATION_PREFIX, Protocol},
    rules::{Reason, is_stray_key},
};

/// Gives the Service an annotation by its whole key, as reading it from Kubernetes does.
fn with_key(mut stage: Stage, key: &str, value: &str) -> Stage {
    if let Some(suffix) = key.strip_prefix(ANNOTATION_PREFIX) {
        stage.annotate(suffix, value);
    } else if is_stray_key(key) {
        stage.service.stray_keys.push(key.into());
    }
    stage
}

/// Ways to miss one setting.
fn misses(suffix: &str) -> Vec<String> {
    let prefixes = [
        "service.beta.kubernetes.io/linode-load-balancer-",
        "service.beta.kubernetes.io/Linode-LoadBalancer-",
        "Service.Beta.Kubernetes.io/linode-loadbalancer-",
        "service.beta.kubernetes.io/linode-loadbalancer",
        "service.beta.kubernetes.io/linode-nodebalancer-",
        "service.beta.kubernetes.io/linode-",
        "service.beta.kubernetes.io.linode-loadbalancer-",
        "service.beta.kuberentes.io/linode-loadbalancer-",
        "service.kubernetes.io/linode-loadbalancer-",
        "linode-loadbalancer-",
    ];
    let slips =
        [suffix.to_uppercase(), format!("{suffix}s"), suffix[1..].into(), format!("_{}", suffix.replace('-', "_"))];
    let in_prefix = prefixes.iter().map(|prefix| format!("{prefix}{suffix}"));
    in_prefix.chain(slips.iter().map(|slip| format!("{ANNOTATION_PREFIX}{slip}"))).collect()
}

#[test]
fn a_missed_setting_that_guards_a_port_or_an_address_holds_a_new_service() {
    for suffix in [
        "firewall-acl",
        "firewall-id",
        "nodebalancer-id",
        "nodebalancer-type",
        "reserved-ipv4",
        "frontend-subnet-id",
        "frontend-vpc-name",
        "frontend-subnet-name",
        "frontend-ipv4-range",
        "backend-subnet-id",
    ] {
        for key in misses(suffix) {
            let stage = with_key(Stage::new(&["80"], &[]), &key, "7");
            assert_eq!(stage.writes(), [""; 0], "{key}");
            stage.assert_problem(Reason::InvalidAnnotation, &format!("Write {ANNOTATION_PREFIX}{suffix}."));
        }
    }
    for key in ["service.beta.kubernetes.io/loadbalancer-source-ranges", &format!("{ANNOTATION_PREFIX}source-ranges")] {
        let stage = with_key(Stage::new(&["80"], &[]), key, "198.51.100.0/24");
        assert_eq!(stage.writes(), [""; 0], "{key}");
        stage.assert_problem(Reason::InvalidAnnotation, "Write service.beta.kubernetes.io/load-balancer-source-ranges");
    }
}

#[test]
fn a_missed_guard_keeps_what_it_guards() {
    for key in misses("firewall-acl") {
        let mut stage = with_key(Stage::serving(&["80"], &[("firewall-acl", OFFICE)]), &key, OFFICE);
        stage.assert_problem(Reason::UnknownAnnotation, "firewall-acl");
        assert_eq!(stage.unannotate("firewall-acl").set_ports(&["80", "81"]).writes(), [""; 0], "{key}");
    }
    for key in misses("preserve") {
        let mut stage = with_key(Stage::new(&["80"], &[]), &key, "true");
        stage.settle();
        stage.delete().assert_problem(Reason::InvalidAnnotation, "Write service.beta");
        stage.settle();
        assert_eq!(stage.account.balancers.len(), 1, "{key}");
    }
}

#[test]
fn any_other_missed_setting_is_named_and_not_read() {
    for key in misses("throttle") {
        let stage = with_key(Stage::new(&["80"], &[]), &key, "5");
        assert_eq!(created(&stage).throttle, 0, "{key}");
        stage.assert_problem(Reason::UnknownAnnotation, &format!("Write {ANNOTATION_PREFIX}throttle"));
    }
    for suffix in ["port-080", "port80", "ports-80", "Port-80"] {
        Stage::new(&["80"], &[(suffix, "{}")]).assert_problem(Reason::UnknownAnnotation, "loadbalancer-port-80");
    }
    let stage = Stage::new(&["80"], &[("port-80", r#"{"algoritm": "source"}"#), ("port-81", "{}")]);
    stage.assert_problem(Reason::UnknownAnnotation, "Write algorithm");
    stage.assert_problem(Reason::SettingIgnored, "no port 81");
    created(&stage);
}

#[test]
fn a_running_port_keeps_what_a_key_in_other_letters_gave_it() {
    let mut stage = Stage::serving(&["443"], &[("port-443", HTTPS), ("throttle", "5")]);
    stage.unannotate("port-443").annotate("Port-443", HTTPS).unannotate("throttle").annotate("Throttle", "9");
    assert_eq!(stage.settle(), [""; 0]);
    assert_eq!(stage.config("443").settings.protocol, Protocol::Https);
    stage.assert_problem(Reason::UnknownAnnotation, "stays as it is");
}

#[test]
fn an_old_name_gets_its_successor_and_a_far_one_no_suggestion() {
    for (suffix, ending) in [
        ("tls", r#""my-tls"}'"#),
        ("protocol", "-default-protocol"),
        ("algorithm", "-default-algorithm"),
        ("vpc-name", "-backend-vpc-name"),
        ("subnet-name", "-backend-subnet-name"),
        ("hostname", "so it has no effect"),
        ("ttl", "so it has no effect"),
    ] {
        let stage = Stage::new(&["80"], &[(suffix, "x")]);
        let problems = stage.plan().problems;
        assert!(matches!(&problems[..], [only] if only.message.ends_with(ending)), "{problems:?}");
        created(&stage);
    }
}

#[test]
fn other_peoples_keys_are_left_alone() {
    for key in [
        "service.beta.kubernetes.io/aws-load-balancer-proxy-protocol",
        "service.beta.kubernetes.io/do-loadbalancer-protocol",
        "service.beta.kubernetes.io/vultr-loadbalancer-firewall-id",
        "service.beta.kubernetes.io/load-balancer-source-ranges",
        "kubernetes.civo.com/firewall-id",
        "example.test/linode-loadbalancer-firewall-id",
        "node.k8s.linode.com/nodebalancer",
        "node.k8s.linode.com/node-selector",
        "kubectl.kubernetes.io/last-applied-configuration",
        "é",
    ] {
        assert!(!is_stray_key(key), "{key}");
    }
}

#[test]
fn a_firewall_that_a_missed_key_may_name_is_not_deleted() {
    let mut stage = Stage::serving(&["80"], &[]);
    stage.add_firewall(7, &[1]).marked = true;
    assert_eq!(stage.annotate("Firewall-ID", "7").delete().settle(), ["delete NodeBalancer 1"]);
}
