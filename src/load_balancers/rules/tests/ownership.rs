use std::{net::SocketAddr, time::Duration};

use super::stage::{OFFICE, Stage};
use crate::{
    load_balancers::{
        model::{Backend, BalancerId, FirewallId, Health, Ingress, Marks, Record, Service, ServicePort, StoredRecord},
        rules::{Need, Reason},
    },
    model::InstanceId,
};

const NOTHING: [&str; 0] = [];
const OWN_TAG: &str = "held-by-0123456789ab";
const OTHER_UID: &str = "11111111-2222-3333-4444-ba9876543210";
const ADOPT_1: &str = "adopt NodeBalancer 1 with the tag held-by-ba9876543210";

/// What the account shows of a backend.
#[derive(Clone, Copy, Debug)]
enum Seen {
    OnLinode,
    Reported(Health),
}

impl Stage {
    /// Gives NodeBalancer 1 these backends in place of its own.
    fn set_backends(&mut self, backends: &[(&str, Seen)]) -> &mut Self {
        let details = self.account.details.get_mut(&BalancerId(1)).unwrap();
        let config = details.configs.values_mut().next().unwrap();
        let model = config.backends[0].clone();
        config.backends.clear();
        for (id, (address, seen)) in (1..).zip(backends) {
            let address: SocketAddr = address.parse().unwrap();
            let health = if let Seen::Reported(health) = seen { *health } else { Health::Down };
            let (ip, port) = (address.ip(), address.port());
            config.backends.push(Backend { id: id.try_into().ok(), ip, port, health, ..model.clone() });
            if let Seen::OnLinode = seen {
                details.hosts.as_mut().unwrap().linodes.insert(ip, InstanceId(9));
            }
        }
        self
    }

    /// A new Service on port 81 takes the stage. The present one is gone, or in another cluster.
    fn replace_service(&mut self) -> &mut Self {
        self.service = Service { name: "next".into(), uid: OTHER_UID.into(), created: 200, ..self.service.clone() };
        self.service.marks = Marks::default();
        self.set_ports(&["81"])
    }

    /// The same, and the present one stays in the cluster.
    fn add_service(&mut self) -> &mut Self {
        self.others.push(self.service.clone());
        self.replace_service()
    }

    fn switch_service(&mut self) -> &mut Self {
        std::mem::swap(&mut self.service, &mut self.others[0]);
        self
    }

    /// As a backup tool does: with the hint and the finalizer, and another UID.
    fn restore(&mut self) -> &mut Self {
        let hint = self.service.marks.hint.clone();
        self.replace_service().service.marks = Marks { finalizer: true, hint, ..Marks::default() };
        self
    }

    fn type_hint(&mut self, record: Record) -> &mut Self {
        self.service.marks.hint = StoredRecord::new(&self.service.uid, record);
        self
    }

    fn publish(&mut self, id: u64) -> &mut Self {
        let balancer = &self.account.balancers[&BalancerId(id)];
        self.service.marks.ingress =
            vec![Ingress { hostname: balancer.hostname.clone(), ip: balancer.ipv4, proxy: false }];
        self
    }

    fn address(&self) -> String {
        self.service.marks.ingress.first().map(ToString::to_string).unwrap_or_default()
    }

    fn tags(&self, id: u64) -> &[String] {
        &self.account.balancers[&BalancerId(id)].tags
    }

    #[track_caller]
    fn assert_notice(&self, mention: &str) {
        let notices = self.plan().notices;
        assert!(notices.iter().any(|notice| notice.message.contains(mention)), "{notices:?}");
    }
}

#[test]
fn a_typed_hint_gets_nothing_written_and_is_reported() {
    let (idle, users) = (BalancerId(5), FirewallId(7));
    let typed = [
        Record { id: Some(idle), ..Record::default() },
        Record { id: Some(BalancerId(1)), leaving: [idle].into(), ..Record::default() },
        Record { own_firewalls: [users].into(), ..Record::default() },
        Record { attached_firewalls: [users].into(), ..Record::default() },
    ];
    for record in typed {
        let mut stage = Stage::serving(&["80"], &[]);
        stage.add_balancer(5);
        stage.add_firewall(7, if record.own_firewalls.is_empty() { &[1] } else { &[] });
        assert_eq!(stage.clone().type_hint(record.clone()).settle(), NOTHING);
        stage.service.marks.record = Record::default();
        stage.type_hint(record).assert_notice("is left as it is");
        assert_eq!(stage.clone().settle(), NOTHING);
        assert_eq!(stage.delete().settle(), ["delete NodeBalancer 1"]);
    }
}

#[test]
fn the_annotation_of_0_2_0_is_taken_over_as_far_as_linode_bears_it_out() {
    let mut stage = Stage::serving(&["80"], &[("firewall-acl", OFFICE)]);
    let marks = stage.service.marks.clone();
    stage.service.marks.record = Record::default();
    assert_eq!(stage.plan().notices, []);
    assert_eq!(stage.settle(), NOTHING);
    assert_eq!(stage.service.marks, marks);

    // It had moved to NodeBalancer 5, and the one with its label was still to be deleted, or was preserved.
    for preserved in [false, true] {
        let mut stage = Stage::serving(&["80"], &[]);
        stage.add_balancer(5);
        stage.service.marks.record = Record::default();
        let mut record = Record { id: Some(BalancerId(5)), ..Record::default() };
        if preserved { &mut record.preserved } else { &mut record.leaving }.insert(BalancerId(1));
        stage.publish(5).type_hint(record).settle();
        stage.service.marks.ingress.clear();
        stage.delete().settle();
        assert_eq!(stage.account.balancers.len(), usize::from(preserved));
    }
}

#[test]
fn only_a_free_or_released_balancer_is_adopted() {
    use Health::{Down, Unknown, Up};
    use Seen::{OnLinode, Reported};
    const RESTRICTED: bool = true;
    let table = [
        ("192.168.130.1:30081", OnLinode, false, true),
        ("192.168.130.1:31000", OnLinode, false, true),
        ("192.168.130.1:6443", OnLinode, false, false),
        ("192.168.130.1:30099", OnLinode, false, false),
        ("192.168.140.9:30081", OnLinode, false, false),
        ("192.168.140.9:30081", Reported(Up), false, false),
        ("192.168.140.9:30081", Reported(Unknown), false, true),
        ("192.168.140.9:30081", Reported(Unknown), RESTRICTED, false),
        ("192.168.140.9:30081", Reported(Down), RESTRICTED, true),
        // The same address as a Node's, in no VPC of ours.
        ("10.7.0.1:30081", Reported(Up), false, false),
    ];
    for (backend, seen, is_restricted, is_free) in table {
        let mut stage = Stage::serving(&["80"], &[]);
        let port = ServicePort { node_port: Some(30099), ..stage.service.ports[0] };
        stage.others.push(Service { uid: "node-port".into(), ports: vec![port], ..Service::default() });
        stage.replace_service().annotate("nodebalancer-id", "1").set_backends(&[(backend, seen)]);
        stage.account.details.values_mut().flat_map(|it| &mut it.hosts).for_each(|it| it.is_complete = !is_restricted);
        if is_free {
            assert!(stage.plan().needs.contains(&Need::Occupants(BalancerId(1))));
        } else {
            stage.assert_problem(Reason::NodeBalancerInUse, backend);
            stage.assert_problem(Reason::NodeBalancerInUse, "linode-cli nodebalancers update 1 --tags ccm-released");
            assert_eq!(stage.settle(), NOTHING, "{backend} {seen:?}");
            assert_eq!(stage.clone().delete().settle(), NOTHING);
            stage.balancer().tags = vec!["held-by-00000000000a".into(), "CCM-Released".into()];
        }
        assert_eq!(stage.settle()[0], ADOPT_1, "{backend} {seen:?}");
        assert_eq!(stage.tags(1), ["kubernetes", "held-by-ba9876543210"]);
        assert_eq!(stage.backends("81"), ["192.168.130.1", "192.168.130.2"]);
        assert_eq!(stage.delete().settle(), ["delete NodeBalancer 1"]);
    }
}

#[test]
fn a_balancer_in_another_region_is_not_adopted() {
    let mut stage = Stage::new(&["80"], &[("nodebalancer-id", "5")]);
    stage.add_balancer(5).region = "us-sea".into();
    stage.assert_problem(Reason::NodeBalancerInUse, "region us-sea");
    assert_eq!(stage.settle(), NOTHING);
}

#[test]
fn a_tag_takes_a_balancer_from_its_service_for_good() {
    for tag in ["ccm-released", "held-by-ba9876543210"] {
        for forgets_record in [false, true] {
            let mut stage = Stage::serving(&["80"], &[("firewall-acl", OFFICE)]);
            stage.balancer().tags.push(tag.into());
            if forgets_record {
                stage.service.marks.record = Record::default();
            }
            stage.set_nodes(1..=3).assert_problem(Reason::NodeBalancerInUse, "keeps its status");
            assert_eq!(stage.settle(), NOTHING);
            assert_eq!(stage.annotate("nodebalancer-id", "1").settle(), NOTHING);
            assert_eq!(stage.address(), "203.0.113.1");
            assert_eq!(stage.delete().settle(), NOTHING);
            assert_eq!(stage.service.marks, Marks::default());
        }
    }
}

#[test]
fn no_annotation_sets_a_tag_that_says_whose_it_is() {
    for tag in ["a, CCM-released", "held-by-ba9876543210"] {
        let mut stage = Stage::serving(&["80"], &[]);
        assert_eq!(stage.annotate("tags", tag).settle(), NOTHING);
        stage.assert_problem(Reason::InvalidAnnotation, "says whose");
    }
    let mut stage = Stage::serving(&["80"], &[("tags", "held-by-platform")]);
    assert_eq!(stage.set_nodes(1..=3).settle().len(), 1);
}

#[test]
fn a_status_holds_no_balancer_that_serves_only_strangers() {
    let table = [
        ("192.168.140.9:5432", Seen::OnLinode, false),
        ("192.168.140.9:5432", Seen::Reported(Health::Down), true),
        // Every Node has been replaced, or the node ports have changed.
        ("192.168.140.9:30081", Seen::OnLinode, true),
        ("192.168.130.1:31000", Seen::OnLinode, true),
    ];
    for (backend, seen, is_held) in table {
        let mut stage = Stage::serving(&["80"], &[]);
        stage.replace_service().publish(1).set_backends(&[(backend, seen)]).service.marks.finalizer = true;
        assert_eq!(stage.clone().delete().settle().len(), usize::from(is_held), "{backend}");
        stage.settle();
        assert_eq!(stage.address() == "203.0.113.1", is_held, "{backend}");
    }
}

#[test]
fn a_copy_keeps_the_address_after_a_loss_and_leaves_a_living_original_alone() {
    let restored = |seen, has_status: bool| {
        let mut stage = Stage::serving(&["80"], &[]);
        stage.restore().set_backends(&[("192.168.140.9:30081", seen)]);
        if has_status {
            stage.publish(1);
        }
        stage
    };
    for has_status in [false, true] {
        let mut stage = restored(Seen::Reported(Health::Down), has_status);
        assert_eq!(stage.settle()[0], ADOPT_1);
        assert_eq!((stage.address().as_str(), stage.account.balancers.len()), ("203.0.113.1", 1));

        let mut stage = restored(Seen::OnLinode, has_status);
        assert_eq!(stage.clone().delete().settle(), NOTHING);
        assert_eq!(stage.clone().annotate("nodebalancer-id", "1").settle(), NOTHING);
        stage.assert_notice("NodeBalancer 1 (ccm-0123456789ab) serves 192.168.140.9:30081");
        assert_eq!(stage.plan().marks.ingress, []);
        assert!(matches!(&stage.settle()[..], [only] if only.starts_with("create")));

        let mut stage = restored(Seen::Reported(Health::Up), has_status);
        let marks = stage.service.marks.clone();
        assert_eq!(stage.settle(), NOTHING);
        assert_eq!(stage.service.marks, marks);
        assert!(stage.plan().again_after.is_some());
        stage.age = Duration::from_mins(5);
        assert!(matches!(&stage.settle()[..], [only] if only.starts_with("create")));
    }
}

#[test]
fn the_status_beats_a_record_from_before_another_controller() {
    for was_adopted in [false, true] {
        let mut stage = Stage::serving(&["80"], &[]);
        stage.balancer().tags.extend(was_adopted.then(|| OWN_TAG.into()));
        stage.add_balancer(5);
        stage.publish(5).assert_notice("NodeBalancer 1 (ccm-0123456789ab)");
        assert_eq!(stage.clone().delete().settle(), ["delete NodeBalancer 5"]);
        assert!(stage.settle().iter().all(|write| write.contains("NodeBalancer 5")));

        stage.account.forget(BalancerId(5));
        assert!(matches!(&stage.settle()[..], [only] if only.contains("NodeBalancer ccm-2-0123456789ab")));
        stage.service.marks.ingress.clear();
        assert_eq!(stage.delete().settle(), ["delete NodeBalancer 2"]);
    }
}

#[test]
fn without_the_finalizer_a_record_deletes_nothing() {
    let mut stage = Stage::serving(&["80"], &[]);
    let void_record = StoredRecord::new(&stage.service.uid, stage.service.marks.record.clone());
    stage.service.marks = Marks { void_record, ..Marks::default() };
    stage.delete().assert_notice("NodeBalancer 1");
    assert_eq!(stage.settle(), NOTHING);
    assert_eq!(stage.service.marks, Marks::default());
}

#[test]
fn a_preserved_balancer_comes_back_with_the_type_unless_another_has_adopted_it() {
    for is_interrupted in [false, true] {
        let mut stage = Stage::serving(&["80"], &[("preserve", "true"), ("firewall-acl", OFFICE)]);
        stage.service.marks.ingress.clear();
        let plan = stage.delete().plan();
        stage.service.marks = plan.marks;
        stage.apply(&plan.chains[0][0]);
        if !is_interrupted {
            assert_eq!(stage.settle(), NOTHING);
        }
        stage.service.wants_balancer = true;
        assert_eq!(stage.clone().settle(), ["adopt NodeBalancer 1 with the tag held-by-0123456789ab"]);

        stage.balancer().tags = vec!["held-by-ba9876543210".into()];
        let writes = stage.settle();
        assert!(writes.len() == 2 && writes.iter().all(|write| write.contains("ccm-2-0123456789ab")), "{writes:?}");
    }
}

#[test]
fn a_balancer_passes_to_the_service_of_the_namespace_that_waits_for_it() {
    let mut stage = Stage::serving(&["80"], &[("retain-reserved-ipv4", "false"), ("firewall-acl", OFFICE)]);
    stage.add_service().annotate("nodebalancer-id", "1");
    let stranger = Service { namespace: "other".into(), uid: "older".into(), created: 1, ..stage.service.clone() };
    stage.assert_problem(Reason::NodeBalancerInUse, "passes to this Service");

    let mut elsewhere = stage.clone();
    elsewhere.service = stranger.clone();
    elsewhere.assert_problem(Reason::NodeBalancerInUse, "set preserve");
    assert!(elsewhere.switch_service().delete().settle().contains(&"delete NodeBalancer 1".into()));

    stage.others.push(stranger);
    assert_eq!(stage.switch_service().delete().settle(), ["pass NodeBalancer 1 to Service default/next"]);
    assert_eq!(stage.switch_service().settle()[0], ADOPT_1);
    assert_eq!((stage.address().as_str(), stage.account.firewalls.len()), ("203.0.113.1", 1));
}

#[test]
fn a_balancer_that_two_statuses_name_outlives_either_service() {
    let mut stage = Stage::serving(&["80"], &[]);
    stage.add_service().publish(1).service.marks.finalizer = true;
    assert_eq!(stage.settle(), NOTHING);
    assert_eq!(stage.clone().delete().settle(), NOTHING);
    assert_eq!(stage.switch_service().delete().settle(), NOTHING);
    assert!(!stage.switch_service().settle().is_empty());
}

#[test]
fn a_new_balancer_stays_its_services_although_anothers_status_has_that_address() {
    let mut stage = Stage::serving(&["80"], &[]);
    let old = stage.balancer().clone();
    stage.account.forget(old.id);
    let plan = stage.add_service().plan();
    stage.service.marks = plan.marks;
    stage.add_balancer(2).label = "ccm-ba9876543210".into();
    (stage.balancer().ipv4, stage.balancer().hostname) = (old.ipv4, old.hostname);
    assert_eq!(stage.plan().balancer, Some(BalancerId(2)));
    assert!(matches!(&stage.switch_service().writes()[..], [only] if only.starts_with("create")));
}

#[test]
fn a_move_that_is_called_off_is_undone_after_any_of_its_writes() {
    for (made, is_deleted) in (1..=8).flat_map(|made| [(made, false), (made, true)]) {
        let mut stage = Stage::serving(&["80", "443"], &[("firewall-acl", OFFICE)]);
        stage.add_balancer(5).tags = vec!["terraform".into()];
        let before = stage.clone();
        stage.annotate("nodebalancer-id", "5");
        let mut left = made;
        while left > 0 {
            let plan = stage.plan();
            stage.service.marks = plan.marks.clone();
            for write in plan.writes().take(left) {
                stage.apply(write);
                left -= 1;
            }
        }
        stage.unannotate("nodebalancer-id").service.wants_balancer = !is_deleted;
        stage.settle();
        assert_eq!(stage.tags(5), ["terraform"], "after {made}");
        assert!(stage.account.details[&BalancerId(5)].configs.is_empty(), "after {made}");
        assert_eq!(stage.account.firewalls.len(), usize::from(!is_deleted), "after {made}");
        assert_eq!(stage.service.marks, if is_deleted { Marks::default() } else { before.service.marks });
    }
}

#[test]
fn the_old_balancer_follows_the_service_for_as_long_as_a_move_takes() {
    let premium = [("nodebalancer-type", "premium"), ("backend-subnet-id", "70"), ("firewall-acl", OFFICE)];
    let mut stage = Stage::serving(&["53/UDP"], &premium);
    stage.add_balancer(5);
    stage.annotate("nodebalancer-id", "5").settle();
    let writes = stage.set_nodes(1..=3).annotate("firewall-acl", r#"{"allowList": {}}"#).settle();
    assert_eq!(stage.backends("53/UDP").len(), 3);
    assert!(writes.contains(&"set firewall 1001 to allow nobody".into()), "{writes:?}");
}

#[test]
fn another_controllers_address_is_left() {
    for (finalizer, had_shared_ips, is_left) in [(false, false, true), (true, true, true), (true, false, false)] {
        let mut stage = Stage::new(&["80"], &[]);
        stage.options.had_shared_ips = had_shared_ips;
        stage.service.marks.finalizer = finalizer;
        stage.service.marks.ingress = vec![Ingress { ip: Some([192, 0, 2, 9].into()), ..Ingress::default() }];
        assert_eq!(stage.settle().is_empty(), is_left);
        if is_left {
            stage.assert_problem(Reason::ForeignAddress, "192.0.2.9");
            assert_eq!((stage.address().as_str(), stage.service.marks.finalizer), ("192.0.2.9", finalizer));
        }
    }
}

#[test]
fn another_services_own_firewall_is_not_attached() {
    let mut stage = Stage::serving(&["80"], &[("firewall-acl", OFFICE)]);
    stage.add_service().unannotate("firewall-acl").annotate("firewall-id", "1001");
    stage.assert_problem(Reason::FirewallNotApplied, "was made for Service default/web");
    assert_eq!(stage.settle(), NOTHING);
    stage.others.clear();
    stage.assert_problem(Reason::FirewallNotApplied, "the Service behind NodeBalancer 1");
    assert_eq!(stage.settle(), NOTHING);
}

#[test]
fn a_port_that_the_target_already_has_gets_our_backends_only_behind_the_firewall() {
    let mut stage = Stage::serving(&["80"], &[]);
    stage.set_backends(&[("192.168.9.9:8080", Seen::Reported(Health::Down))]);
    stage.replace_service().set_ports(&["80"]).annotate("nodebalancer-id", "1").annotate("firewall-acl", OFFICE);
    let adoption = stage.plan();
    stage.service.marks = adoption.marks.clone();
    adoption.writes().for_each(|write| stage.apply(write));

    let plan = stage.plan();
    let [chain] = &plan.chains[..] else { panic!("they do not wait for each other: {:?}", stage.writes()) };
    assert!(chain[0].concerns_firewall() && !chain.last().unwrap().concerns_firewall(), "{:?}", stage.writes());
    assert_eq!(stage.annotate("firewall-acl", "{").writes(), NOTHING);
}

#[test]
fn an_address_that_the_listing_lacks_is_searched_for_before_the_record_counts() {
    for wants_balancer in [true, false] {
        let mut stage = Stage::serving(&["80"], &[]);
        stage.add_balancer(5);
        stage.publish(5).account.forget(BalancerId(5));
        stage.service.wants_balancer = wants_balancer;
        assert!(stage.plan().needs.is_superset(&[Need::Search, Need::Witness].into()));
    }
}

#[test]
fn the_original_of_a_copy_is_read_before_its_address_is_called_another_controllers() {
    let mut stage = Stage::serving(&["80"], &[]);
    let Marks { hint, ingress, .. } = stage.service.marks.clone();
    stage.replace_service().service.marks = Marks { hint, ingress, ..Marks::default() };
    stage.account.forget(BalancerId(1));
    let plan = stage.plan();
    assert!(plan.needs.contains(&Need::Balancers) && plan.involved.contains(&BalancerId(1)));
}

#[test]
fn a_firewall_that_the_listing_may_lack_is_read_before_a_creation_or_a_move() {
    assert!(Stage::new(&["80"], &[("firewall-id", "7")]).plan().needs.contains(&Need::Firewalls));

    let mut stage = Stage::serving(&["80"], &[]);
    stage.add_balancer(5).tags = vec![OWN_TAG.into()];
    assert!(stage.annotate("nodebalancer-id", "5").plan().needs.contains(&Need::Firewalls));
}

#[test]
fn a_balancer_that_was_left_can_be_named_again() {
    let mut stage = Stage::serving(&["80"], &[]);
    stage.add_balancer(5);
    stage.publish(5).settle();
    stage.annotate("nodebalancer-id", "1").settle();
    assert_eq!(stage.address(), "203.0.113.1");

    // The status names one that is lost, and the record yet another.
    let mut stage = Stage::serving(&["80"], &[]);
    stage.add_balancer(5).tags = vec!["ccm-released".into()];
    stage.add_balancer(6);
    stage.publish(5).annotate("nodebalancer-id", "6").settle();
    assert_eq!(stage.address(), "203.0.113.6");
}

#[test]
fn an_unreadable_id_calls_no_move_off() {
    let mut stage = Stage::serving(&["53/UDP"], &[("nodebalancer-type", "premium"), ("backend-subnet-id", "70")]);
    stage.add_balancer(5);
    stage.annotate("nodebalancer-id", "5").settle();
    assert_eq!(stage.annotate("nodebalancer-id", "5x").settle(), NOTHING);
}

#[test]
fn a_target_that_is_given_up_keeps_the_firewall_in_front_of_anothers_backends() {
    let mut stage = Stage::serving(&["80"], &[("firewall-acl", OFFICE)]);
    stage.balancer().tags.push("ccm-released".into());
    stage.replace_service().annotate("nodebalancer-id", "1").set_backends(&[("192.168.140.9:5432", Seen::OnLinode)]);
    let plan = stage.plan();
    stage.service.marks = plan.marks;
    stage.apply(&plan.chains[0][0]);
    assert_eq!(stage.delete().settle(), ["let go of NodeBalancer 1, which never served the Service"]);
}

#[test]
fn a_target_is_not_published_on_what_its_last_holder_recorded() {
    let mut stage = Stage::serving(&["80"], &[]);
    stage.account.details.clear();
    stage.account.recall(&stage.service.marks.record);
    stage.members_at_start = stage.members.clone();
    stage.balancer().tags.push("ccm-released".into());
    stage.replace_service().annotate("nodebalancer-id", "1").settle();
    assert_eq!(stage.address(), "");
}
