use super::stage::{OFFICE, Stage};
use crate::load_balancers::{
    model::{BalancerId, FirewallId, Record},
    rules::{Need, Reason, Write},
};

const CREATE: &str = "create firewall ccm-0123456789ab to allow only 198.51.100.0/24 on 80/TCP";

fn attached(stage: &Stage) -> Vec<u64> {
    stage.account.firewalls_of(stage.service.marks.record.id.unwrap()).map(|firewall| firewall.id.0).collect()
}

#[test]
fn a_list_is_read_as_people_write_it_and_exists_before_the_balancer() {
    for acl in [
        OFFICE,
        "{\r\n  \"allowlist\": {\r\n    \"IPv4\": [\" 198.51.100.7/24 \", \"198.51.100.0/24\"]\r\n  }\r\n}\r\n",
        r#"{"allowList": {"ipv4": "198.51.100.0/24", "ipv6": null}, "denyList": null}"#,
    ] {
        let writes = Stage::new(&["80"], &[("firewall-acl", acl)]).writes();
        assert_eq!(writes[0], CREATE);
        assert!(writes[1].ends_with("behind firewall ccm-0123456789ab"), "{writes:?}");
    }
    let mut stage = Stage::new(&["80"], &[]);
    stage.service.source_ranges = vec![" 2001:DB8::1".into(), "198.51.100.7".into()];
    assert!(stage.writes()[0].ends_with("allow only 198.51.100.7/32, 2001:db8::1/128 on 80/TCP"));
    stage.annotate("firewall-acl", r#"{"allowList": {"ipv4": ["198.51.100.7"], "ipv6": ["2001:db8::1"]}}"#);
    assert_eq!(stage.plan().problems, []);
    stage.annotate("firewall-acl", r#"{"allowList": {"ipv4": []}}"#);
    assert!(stage.writes()[0].ends_with("allow nobody"));
    stage.assert_problem(Reason::SettingIgnored, "loadBalancerSourceRanges has no effect");
    stage.annotate("firewall-id", "7").assert_problem(Reason::SettingIgnored, "firewall-acl has no effect");
    assert!(matches!(&stage.writes()[..], [only] if only.ends_with("behind firewall 7")));
}

#[test]
fn a_prefix_that_no_firewall_may_have_is_not_used() {
    for prefix in ["1st", "a-", "a__b"] {
        let mut stage = Stage::new(&["80"], &[("firewall-acl", OFFICE)]);
        stage.options.prefix = prefix.into();
        assert_eq!(stage.writes()[0], CREATE);
    }
}

#[test]
fn a_list_past_the_limits_is_refused_whole_and_opens_no_port() {
    let mut stage = Stage::serving(&["80"], &[]);
    let sources = |count: u16| (0..count).map(|n| format!("10.0.{}.{}", n / 256, n % 256)).collect();
    stage.service.source_ranges = sources(6375);
    assert_eq!(stage.settle().len(), 2);
    stage.service.source_ranges = sources(6376);
    assert_eq!(stage.set_ports(&["80", "81"]).writes(), [""; 0]);
    stage.assert_problem(Reason::FirewallNotApplied, "need 26 firewall rules");
}

#[test]
fn a_port_opens_after_it_is_in_the_rules_and_closes_before_the_firewall_goes() {
    let verbs = |chain: &[Write]| Vec::from_iter(chain.iter().map(|write| write.to_string()[..3].to_owned()));
    let mut stage = Stage::serving(&["80"], &[("firewall-acl", OFFICE)]);
    let plan = stage.set_ports(&["81"]).plan();
    assert_eq!(verbs(&plan.chains[0]), ["set", "ope", "add", "add"]);
    assert_eq!(verbs(&plan.chains[1]), ["clo"]);
    assert!(plan.needs.contains(&Need::Firewalls));
    assert_eq!(verbs(&stage.unannotate("firewall-acl").plan().chains[0])[..2], ["clo", "del"]);
}

#[test]
fn our_firewall_is_repaired_and_goes_with_its_annotation() {
    let mut stage = Stage::serving(&["80"], &[("firewall-acl", OFFICE)]);
    let firewall = stage.account.firewalls.values_mut().next().unwrap();
    firewall.enabled = false;
    firewall.marked = false;
    firewall.filter = None;
    assert_eq!(stage.settle(), ["set firewall 1001 to allow only 198.51.100.0/24 on 80/TCP", "enable firewall 1001"]);
    stage.account.attach_only(BalancerId(1), &[]);
    assert_eq!(stage.settle(), ["attach firewall 1001 to NodeBalancer 1"]);
    assert_eq!(stage.unannotate("firewall-acl").settle(), ["delete firewall 1001"]);
    assert_eq!(stage.service.marks.record.hint(), Record { id: Some(BalancerId(1)), ..Record::default() });
}

#[test]
fn the_users_firewall_is_swapped_and_detached_and_never_deleted() {
    let mut stage = Stage::serving(&["80"], &[("firewall-acl", OFFICE)]);
    stage.add_firewall(7, &[]).marked = true;
    stage.add_firewall(8, &[]);
    let writes = stage.annotate("firewall-id", "7").settle();
    assert_eq!(writes, ["leave only firewall 7 on NodeBalancer 1", "delete firewall 1001"]);
    assert_eq!(stage.annotate("firewall-id", "8").plan().marks.record.attached_firewalls.len(), 2);
    assert_eq!(stage.settle(), ["leave only firewall 8 on NodeBalancer 1"]);
    stage.annotate("firewall-id", "7").settle();
    assert_eq!(stage.clone().delete().settle(), ["delete NodeBalancer 1"]);
    let writes = stage.unannotate("firewall-id").unannotate("firewall-acl").settle();
    assert_eq!(writes, ["detach the firewall of NodeBalancer 1"]);
    assert_eq!(stage.account.firewalls.len(), 2);
}

#[test]
fn a_firewall_attached_by_hand_stays_whatever_the_annotations_do() {
    let mut stage = Stage::serving(&["80"], &[]);
    stage.add_firewall(7, &[1]);
    for (suffix, value) in [("firewall-id", "7"), ("firewall-id", "8"), ("firewall-acl", OFFICE)] {
        assert_eq!(stage.annotate(suffix, value).settle(), [""; 0]);
        assert_eq!(stage.unannotate(suffix).settle(), [""; 0]);
    }
    assert_eq!(stage.annotate("firewall-acl", OFFICE).set_ports(&["80", "81"]).settle(), [""; 0]);
    stage.assert_problem(Reason::FirewallNotApplied, "firewall 7 (office-7) was attached by someone else");
    assert_eq!(attached(&stage), [7]);
}

#[test]
fn what_the_go_ccm_attached_or_made_is_taken_over() {
    let taken_over = |annotations: &[(&str, &str)], marked| {
        let mut stage = Stage::serving(&["80"], annotations);
        let mut firewall = stage.account.firewalls.pop_first().unwrap().1;
        firewall.id = FirewallId(7);
        firewall.label = "ccm-078e9a9d687a".into();
        firewall.marked = marked;
        stage.account.firewalls.insert(firewall.id, firewall);
        stage.service.marks.record = Record::default();
        stage
    };
    let mut stage = taken_over(&[("firewall-id", "7")], false);
    assert_eq!(stage.settle(), [""; 0]);
    assert_eq!(stage.unannotate("firewall-id").settle(), ["detach the firewall of NodeBalancer 1"]);

    let mut stage = taken_over(&[("firewall-acl", OFFICE)], true);
    assert_eq!(stage.clone().settle(), [""; 0]);
    // A leader that stops between the two deletions leaves the record to the next.
    let plan = stage.delete().plan();
    stage.service.marks = plan.marks;
    stage.apply(&plan.chains[0][0]);
    assert_eq!(stage.settle(), ["delete firewall 7"]);
}

#[test]
fn a_firewall_that_protects_something_else_is_neither_changed_nor_deleted() {
    let mut stage = Stage::serving(&["80"], &[("firewall-acl", OFFICE)]);
    stage.account.firewalls.values_mut().next().unwrap().has_other_devices = true;
    assert_eq!(stage.set_ports(&["80", "81"]).settle(), [""; 0]);
    stage.assert_problem(Reason::FirewallNotApplied, "protects other things too");
    assert_eq!(stage.clone().delete().settle(), ["delete NodeBalancer 1"]);
    assert_eq!(stage.unannotate("firewall-acl").settle()[0], "detach the firewall of NodeBalancer 1");
}

#[test]
fn a_firewall_from_an_interrupted_create_is_used_or_deleted() {
    let mut stage = Stage::new(&["80"], &[("firewall-acl", OFFICE)]);
    let plan = stage.plan();
    stage.service.marks = plan.marks;
    stage.apply(&plan.chains[0][0]);
    assert!(matches!(&stage.writes()[..], [only] if only.ends_with("behind firewall 1001")));
    assert_eq!(stage.clone().delete().settle(), ["delete firewall 1001"]);
    assert_eq!(stage.unannotate("firewall-acl").settle()[1], "delete firewall 1001");
}
