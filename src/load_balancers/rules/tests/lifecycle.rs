use super::stage::{OFFICE, Stage, candidates, node};
use crate::load_balancers::{
    model::{BalancerId, Marks, Record, Service},
    rules::{Member, Need, Reason, unnamed_balancers},
};

#[test]
fn a_balancer_is_found_by_record_status_or_label() {
    let serving = Stage::serving(&["80"], &[]);
    let forget: [fn(&mut Stage); 4] = [
        |stage| stage.service.marks.ingress.clear(),
        |stage| stage.service.marks.record = Record::default(),
        |stage| {
            stage.service.marks.record = Record { id: Some(BalancerId(99)), ..Record::default() };
            stage.service.marks.ingress[0].ip = None;
        },
        |stage| {
            stage.service.marks = Marks { finalizer: true, ..Marks::default() };
            stage.balancer().label = "earlier-prefix-0123456789ab".into();
        },
    ];
    for forget in forget {
        let mut stage = serving.clone();
        stage.balancer().label = "ccm-078cfde0c41f".into();
        forget(&mut stage);
        assert_eq!(stage.clone().delete().settle(), ["delete NodeBalancer 1"]);
        assert_eq!(stage.settle(), [""; 0]);
        assert_eq!(stage.service.marks, serving.service.marks);
    }
}

#[test]
fn an_address_that_has_passed_to_a_stranger_is_not_followed() {
    let mut stage = Stage::serving(&["80"], &[]);
    let address = stage.balancer().ipv4;
    stage.account.forget(BalancerId(1));
    stage.add_balancer(2).ipv4 = address;
    assert_eq!(stage.plan().balancer, None);
    assert_eq!(stage.delete().settle(), [""; 0]);
}

#[test]
fn a_vpc_address_alone_names_no_balancer() {
    let annotations = [("nodebalancer-type", "premium"), ("backend-subnet-id", "70"), ("frontend-subnet-id", "90")];
    let mut stage = Stage::serving(&["80"], &annotations);
    stage.service.marks.record = Record::default();
    let own = stage.balancer().clone();
    let twin = stage.add_balancer(2);
    twin.ipv4 = own.ipv4;
    twin.hostname = own.hostname;
    twin.frontend_subnet = Some(71);
    assert_eq!(stage.plan().balancer, Some(own.id));
    assert_eq!(stage.annotate("frontend-subnet-id", "71").plan().balancer, Some(own.id));
    stage.balancer().label = "ccm-078cfde0c41f".into();
    let alike = stage.account.details[&own.id].clone();
    stage.account.details.insert(BalancerId(2), alike);
    stage.assert_problem(Reason::NodeBalancerInUse, "the status fits");
    assert_eq!(stage.delete().writes(), [""; 0]);
}

#[test]
fn creation_recreation_and_release_rest_on_fresh_reads() {
    let needs = |stage: &Stage| Vec::from_iter(stage.plan().needs);
    let mut stage = Stage::new(&["80"], &[]);
    assert_eq!(needs(&stage), [Need::Witness]);
    assert!(stage.plan().marks.finalizer);
    stage.settle();
    assert_eq!(needs(&stage), []);
    assert_eq!(needs(stage.clone().delete()), [Need::Balancers]);
    stage.account.forget(BalancerId(1));
    assert_eq!(needs(&stage), [Need::Balancers, Need::Search, Need::Witness]);
    assert_eq!(needs(stage.clone().delete()), [Need::Balancers, Need::Search, Need::Witness]);
    stage.settle();
    assert_eq!(stage.service.marks.ingress[0].to_string(), "203.0.113.2");
}

#[test]
fn deletion_keeps_whatever_is_preserved_or_in_doubt() {
    const BOTH: &[&str] = &["delete NodeBalancer 1", "delete firewall 1001"];
    const KEPT: &[&str] = &["preserve NodeBalancer 1 at 203.0.113.1 behind firewall 1001 with the tag ccm-released"];
    let table: &[(&str, &str, &[&str])] = &[
        ("preserve", "false", BOTH),
        ("preserve", "True", KEPT),
        ("preserve", "yes please", KEPT),
        ("retain-reserved-ipv4", "nope", BOTH),
        ("retain-reserved-ipv4", "no", &["give up the reserved address 203.0.113.1", BOTH[0], BOTH[1]]),
    ];
    for (suffix, value, expected) in table {
        let mut stage = Stage::serving(&["80"], &[("firewall-acl", OFFICE)]);
        stage.annotate(suffix, value).delete();
        assert!(stage.plan().marks.finalizer);
        assert_eq!(stage.settle(), *expected);
        assert_eq!(stage.service.marks, Marks::default());
    }
    let mut stage = Stage::serving(&["80"], &[("retain-reserved-ipv4", "false")]);
    stage.balancer().lock = crate::load_balancers::model::Lock::Balancer;
    assert_eq!(stage.delete().settle(), [""; 0]);
    assert!(stage.service.marks.finalizer);
    stage.assert_problem(Reason::NodeBalancerLocked, "preserve");
}

#[test]
fn another_services_or_an_lke_clusters_balancer_gets_no_write() {
    let owner = Stage::serving(&["80"], &[]);
    let mut copy = owner.clone();
    copy.others.push(owner.service.clone());
    copy.service = Service { name: "copy".into(), uid: "0-ba9876543210".into(), created: 1, ..owner.service.clone() };
    copy.service.marks.record = Record::default();
    copy.set_ports(&["81"]).annotate("nodebalancer-id", "1");
    for _with_and_without_the_status in 0..2 {
        copy.assert_problem(Reason::NodeBalancerInUse, "belongs to Service default/web");
        assert_eq!(copy.settle(), [""; 0]);
        assert_eq!(copy.clone().delete().settle(), [""; 0]);
        copy.service.marks.ingress.clear();
    }

    let mut stage = Stage::new(&["80"], &[("nodebalancer-id", "5")]);
    stage.assert_problem(Reason::NodeBalancerNotFound, "\"5\"");
    assert_eq!(stage.writes(), [""; 0]);
    stage.add_balancer(5).of_lke_cluster = true;
    stage.assert_problem(Reason::NodeBalancerInUse, "LKE");
    assert_eq!(stage.writes(), [""; 0]);
}

#[test]
fn of_two_new_services_that_name_one_balancer_the_older_gets_it() {
    let mut stage = Stage::new(&["80"], &[("nodebalancer-id", "5")]);
    stage.add_balancer(5);
    for (created, wins) in [(99, false), (101, true)] {
        stage.others = vec![Service { uid: "other".into(), created, ..stage.service.clone() }];
        assert_eq!(stage.writes().is_empty(), !wins);
    }
}

#[test]
fn a_move_readies_the_new_balancer_before_the_status_changes_and_the_old_one_goes() {
    let mut stage = Stage::serving(&["80"], &[("firewall-acl", OFFICE)]);
    stage.annotate("nodebalancer-id", "5").set_nodes(1..=3);
    assert_eq!(stage.settle().len(), 1, "backends follow while the ID is wrong");
    stage.add_balancer(5);
    assert_eq!(stage.plan().marks.ingress[0].to_string(), "203.0.113.1");
    let planned = stage.writes();

    let mut preserving = stage.clone();
    let writes = stage.settle();
    assert_eq!(writes, planned);
    assert!(writes[1].starts_with("create firewall ccm-2-0123456789ab"), "{writes:?}");
    assert_eq!(writes[writes.len() - 2..], ["delete NodeBalancer 1", "delete firewall 1001"]);
    assert_eq!(stage.service.marks.ingress[0].to_string(), "203.0.113.5");
    assert_eq!(stage.unannotate("nodebalancer-id").settle(), [""; 0]);

    preserving.annotate("preserve", "true").settle();
    preserving.unannotate("preserve").delete().settle();
    assert_eq!(Vec::from_iter(preserving.account.balancers.keys()), [&BalancerId(1)]);
    assert_eq!(preserving.account.firewalls_of(BalancerId(1)).count(), 1);
    assert_eq!(unnamed_balancers(&preserving.account, &Default::default(), &preserving.options).len(), 1);
}

#[test]
fn a_move_to_a_balancer_that_cannot_serve_keeps_the_old_one() {
    let mut stage = Stage::serving(&["53/UDP"], &[("nodebalancer-type", "premium"), ("backend-subnet-id", "70")]);
    let before = stage.service.marks.record.clone();
    stage.add_balancer(5);
    assert_eq!(
        stage.annotate("nodebalancer-id", "5").settle(),
        ["adopt NodeBalancer 5 with the tag held-by-0123456789ab"]
    );
    assert_eq!(stage.service.marks.ingress[0].to_string(), "203.0.113.1");
    // Taking the annotation off again calls the move off.
    assert_eq!(
        stage.unannotate("nodebalancer-id").settle(),
        ["let go of NodeBalancer 5, which never served the Service"]
    );
    assert_eq!(stage.service.marks.record, before);
}

#[test]
fn what_is_fixed_for_life_raises_a_problem_and_nothing_else() {
    for (suffix, value, what) in [
        ("nodebalancer-type", "premium", "type"),
        ("reserved-ipv4", "203.0.113.99", "address"),
        ("backend-subnet-id", "70", "kind of backend"),
        ("frontend-subnet-id", "90", "frontend"),
    ] {
        let mut stage = Stage::serving(&["80"], &[]);
        assert_eq!(stage.annotate(suffix, value).writes(), [""; 0]);
        stage.assert_problem(Reason::SettingFixedForLife, &format!("the {what} of NodeBalancer 1"));
    }
}

#[test]
fn the_region_is_the_variables_or_the_one_that_the_nodes_share() {
    let mut stage = Stage::new(&["80"], &[]);
    stage.put(Member::known(&node(3), "us-sea", &candidates(3))).assert_problem(Reason::NoRegion, "us-ord, us-sea");
    stage.options.region = Some("us-sea".into());
    assert!(stage.writes()[0].contains("in us-sea"));
}

#[test]
fn tags_are_a_set_without_case_or_order() {
    let mut stage = Stage::serving(&["80"], &[("tags", "a, b")]);
    stage.balancer().tags = vec![" b".into(), "A".into(), "Kubernetes".into()];
    assert_eq!(stage.writes(), [""; 0]);
    stage.balancer().tags.push("by-hand".into());
    assert_eq!(stage.settle(), [r#"set tags ["kubernetes", "a", "b"] and throttle 0 on NodeBalancer 1"#]);
}
