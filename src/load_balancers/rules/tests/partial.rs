use super::stage::{OFFICE, Stage, key};
use crate::load_balancers::{
    model::{BalancerId, Config, FirewallId, Tally},
    rules::{Cause, Need, Outcome, Part, Urgency},
};

const ID: BalancerId = BalancerId(1);
const NOTHING: [&str; 0] = [];

/// A new leader, which has only the listing and the Service's record.
fn after_failover(annotations: &[(&str, &str)]) -> Stage {
    let mut stage = Stage::serving(&["80", "443"], annotations);
    stage.account.details.clear();
    stage.account.recall(&stage.service.marks.record);
    stage.members_at_start = stage.members.clone();
    stage
}

/// The reads that somebody waits for.
fn awaited(stage: &Stage) -> Vec<(Part, Urgency)> {
    stage.plan().unread.into_iter().filter(|(_, urgency)| *urgency != Urgency::Background).collect()
}

fn both_lists(urgency: Urgency) -> [(Part, Urgency); 2] {
    ["80", "443"].map(|port| (Part::Backends(ID, key(port)), urgency))
}

#[test]
fn a_new_leader_writes_nothing_and_reads_everything_in_the_background() {
    let stage = after_failover(&[("default-proxy-protocol", "v2"), ("firewall-acl", OFFICE)]);
    let plan = stage.plan();
    assert_eq!((stage.writes(), awaited(&stage), plan.problems), (vec![], vec![], vec![]));
    assert_eq!((plan.marks, plan.unread.len(), plan.needs.len()), (stage.service.marks, 3, 0));
}

#[test]
fn a_joining_node_is_added_once_without_a_read() {
    for (annotations, address) in [
        (&[][..], "192.168.130.3:30080"),
        (&[("backend-subnet-id", "70")], "10.7.0.3:30080"),
        (&[("enable-ipv6-backends", "true")], "[2001:db8::3]:30080"),
    ] {
        let mut stage = after_failover(annotations);
        stage.set_nodes(1..=3).cause = Cause::Drift;
        assert_eq!((awaited(&stage), stage.plan().needs.len()), (vec![], 0));
        let writes = stage.settle();
        assert!(writes.len() == 2 && writes[0].starts_with(&format!("add backend {address}")), "{writes:?}");
        assert_eq!(stage.set_nodes(1..=2).settle().len(), 2, "its ID came with the reply");
    }
}

#[test]
fn a_leaving_node_or_a_large_wave_waits_for_the_lists_of_backends_alone() {
    for (nodes, stopgaps) in [(1..=1, 0), (1..=12, 4)] {
        let mut stage = after_failover(&[]);
        assert_eq!(stage.set_nodes(nodes).writes().len(), stopgaps);
        assert_eq!(awaited(&stage), both_lists(Urgency::Backends));
    }
}

#[test]
fn a_port_with_fewer_backends_than_presumed_is_read_early() {
    let mut stage = after_failover(&[]);
    stage.config("80").tally = Tally::new(1, 0);
    stage.config("443").tally = Tally::new(1, 1);
    assert_eq!(awaited(&stage), both_lists(Urgency::Backends)[..1]);
}

#[test]
fn a_new_source_list_takes_no_paged_read() {
    let mut stage = after_failover(&[("firewall-acl", OFFICE)]);
    stage.annotate("firewall-acl", r#"{"allowList": {}}"#).cause = Cause::AccessEdit;
    assert_eq!((stage.writes(), awaited(&stage)), (vec!["set firewall 1001 to allow nobody".into()], vec![]));
    assert_eq!(Vec::from_iter(stage.plan().needs), [Need::Balancers, Need::Firewall(FirewallId(1001))]);
}

#[test]
fn any_other_edit_waits_for_the_ports() {
    let deny = r#"{"denyList": {"ipv4": ["192.0.2.0/24"]}}"#;
    let edits: [fn(&mut Stage) -> &mut Stage; 3] = [
        |stage| stage.annotate("default-algorithm", "source"),
        |stage| stage.unannotate("firewall-acl"),
        // The record may lack a port that the rules must go on covering.
        |stage| {
            stage.account.details.values_mut().for_each(|details| _ = details.configs.remove(&key("443")));
            stage.set_ports(&["80"])
        },
    ];
    for edit in edits {
        let mut stage = after_failover(&[("firewall-acl", deny)]);
        edit(&mut stage).cause = Cause::Edit;
        assert_eq!(stage.writes(), NOTHING);
        assert!(awaited(&stage).contains(&(Part::Ports(ID), Urgency::Change)));
    }
}

#[test]
fn after_a_create_a_joining_node_waits_for_one_read() {
    let mut stage = Stage::new(&["80", "443"], &[]);
    let plan = stage.plan();
    stage.service.marks = plan.marks;
    let mut made = stage.clone();
    made.settle();
    stage.account.apply(&plan.chains[0][0], Outcome::Balancer(made.balancer().clone()));
    stage.cause = Cause::Edit;
    assert_eq!((stage.settle(), awaited(&stage)), (vec![], vec![]));

    stage.set_nodes(1..=3).cause = Cause::Drift;
    assert_eq!((stage.writes(), awaited(&stage)), (vec![], vec![(Part::Ports(ID), Urgency::Backends)]));
    let read =
        made.account.details[&ID].configs.iter().map(|(port, it)| (*port, Config::new(it.id, it.settings.clone())));
    stage.account.set_ports(ID, read.collect());
    assert_eq!((stage.writes().len(), awaited(&stage)), (2, vec![]));
}

#[test]
fn ports_that_differ_from_the_record_are_read_whole() {
    let mut stage = after_failover(&[]);
    let mut read = stage.account.details[&ID].configs.clone();
    read.get_mut(&key("80")).unwrap().id += 1;
    stage.account.set_ports(ID, read);
    assert_eq!(stage.account.unread(ID), [Part::Whole(ID)]);
}
