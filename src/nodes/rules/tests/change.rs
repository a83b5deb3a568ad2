use super::*;
use crate::{
    model::{
        Field, Power, Provider, Taint,
        node::{SHUTDOWN_TAINT, UNINITIALIZED_TAINT},
    },
    nodes::rules::Change,
};

impl Scene {
    fn private_ip(self) -> String {
        self.written().node.field(Field::PrivateIp).unwrap_or("absent").into()
    }
}

table! { by private_ip;
    private_ip_is_written_whatever_the_node_ip: plain().private().node_ip("203.0.113.10") => "192.168.140.7";
    private_ip_follows_the_instance: plain().private().field(Field::PrivateIp, "192.168.140.9") => "192.168.140.7";
    private_ip_stays_while_it_is_right:
        plain().private().ipv4("192.168.140.9").field(Field::PrivateIp, "192.168.140.9") => "192.168.140.9";
    private_ip_goes_when_the_instance_lacks_it: plain().field(Field::PrivateIp, "192.168.140.7") => "absent";
    private_ip_goes_in_the_same_write_as_its_address:
        plain().field(Field::PrivateIp, "192.168.140.7").initialized("I 192.168.140.7") => "absent";
    private_ip_stays_when_it_is_the_node_s_vlan_address:
        plain().vlan("k8s", "192.168.200.1/24").field(Field::PrivateIp, "192.168.200.1").initialized("I 192.168.200.1")
        => "192.168.200.1";
    a_user_s_private_ip_stays_as_written: plain().private().field(Field::PrivateIp, " 10.9.0.1/24") => " 10.9.0.1/24";
    an_address_in_the_external_subnet_is_no_private_ip: plain().private().external_subnet("192.168.0.0/16") => "absent";
}

#[test]
fn a_new_node_gets_everything_at_once() {
    let fields = [
        (Field::Region, "us-ord"),
        (Field::BetaRegion, "us-ord"),
        (Field::Plan, "g6-standard-2"),
        (Field::BetaPlan, "g6-standard-2"),
        (Field::HostUuid, "3a3ddd59"),
        (Field::PublicIpv6, "2001:db8::10/128"),
        (Field::PrivateIp, "192.168.140.7"),
    ];
    let expected = Change {
        addresses: Some(addresses("I 192.168.140.7, E 203.0.113.10, E 2001:db8::10")),
        hostname: Some("node-a".into()),
        fields: fields.map(|(field, value)| (field, Some(value.into()))).into(),
        provider: Some(ID),
        initialize: true,
        shutdown_taint: None,
    };
    assert_eq!(plain().private().slaac().change(), expected);
}

#[test]
fn a_resize_changes_only_the_plan_labels() {
    let change = plain().written().with(|s| s.instance.plan = "g6-standard-4".into()).change();
    let fields = [Field::Plan, Field::BetaPlan].map(|field| (field, Some("g6-standard-4".into()))).into();
    assert_eq!(change, Change { fields, ..Change::default() });
}

#[test]
fn a_value_that_is_no_label_value_leaves_the_label_alone() {
    for value in ["", "has space", "-edge", &"x".repeat(64)] {
        assert_eq!(plain().written().with(|s| s.instance.plan = value.into()).change(), Change::default(), "{value:?}");
    }
}

#[test]
fn the_hostname_is_kubelet_s_or_else_the_label() {
    let relabelled = || plain().with(|s| s.instance.label = "Linode-A.example".into());
    assert_eq!(relabelled().change().hostname.as_deref(), Some("node-a"));
    assert_eq!(relabelled().with(|s| s.node.hostname = None).change().hostname.as_deref(), Some("Linode-A.example"));
}

#[test]
fn a_label_that_is_no_dns_name_is_no_hostname() {
    for label in ["linode_a", "a..b", "a.-b", "", &"x".repeat(64)] {
        let scene = plain().with(|s| (s.instance.label, s.node.hostname) = (label.into(), None));
        assert_eq!(scene.written().node.hostname, None, "{label:?}");
    }
}

#[test]
fn the_order_of_types_is_no_difference() {
    let settled = || plain().private().slaac().written();
    assert_eq!(settled().reports("E 203.0.113.10, I 192.168.140.7, E 2001:db8::10").change(), Change::default());
    assert!(settled().reports("I 192.168.140.7, E 2001:db8::10, E 203.0.113.10").change().addresses.is_some());
}

#[test]
fn an_irregular_list_is_rewritten() {
    let change = plain().written().with(|s| s.node.irregular_addresses = true).change();
    assert_eq!(change.addresses, Some(addresses("E 203.0.113.10")));
}

#[test]
fn addresses_stand_still_unless_the_instance_runs() {
    let grown = |power| plain().written().slaac().power(power).change().addresses;
    assert_eq!(grown(Power::Off), None);
    assert_eq!(grown(Power::Changing), None);
    assert_eq!(grown(Power::Running), Some(addresses("E 203.0.113.10, E 2001:db8::10")));
}

#[test]
fn an_accepted_private_ip_is_copied_to_vlan_ip() {
    let node = plain().vlan("k8s", "").field(Field::PrivateIp, "10.9.0.1/24").written().node;
    assert_eq!((node.field(Field::VlanIp), node.field(Field::PrivateIp)), (Some("10.9.0.1"), Some("10.9.0.1/24")));
}

#[test]
fn a_refusal_records_the_match_until_the_fix() {
    let refused = plain().vlan("k8s", "10.9.0.1/24").node_ip("10.5.0.1");
    assert_eq!(refused.change(), Change { fields: vec![(Field::InstanceId, Some("101".into()))], ..Change::default() });
    let fixed = refused.written().declare("10.5.0.1").written().node;
    assert_eq!((fixed.field(Field::InstanceId), fixed.is_new()), (None, false));
    assert_eq!(fixed.provider, Provider::Linode(ID));
}

fn refused(status: &str) -> Scene {
    plain().slaac().written().node_ip("10.5.0.1").reports(status)
}

impl Scene {
    fn status_after(self) -> String {
        assert!(self.choose().unwrap().refusal.is_some());
        show(&self.written().node.addresses)
    }
}

table! { by status_after;
    a_refused_node_gives_up_a_released_public_address:
        refused("I 10.5.0.1, I 192.168.140.9, E 198.51.100.7, E 2001:db8::10")
        => "I 10.5.0.1, I 192.168.140.9, E 203.0.113.10, E 2001:db8::10";
    a_refused_node_gains_no_internal_ip:
        refused("I 10.5.0.1").private().keep_secondary() => "I 10.5.0.1, E 203.0.113.10, E 2001:db8::10";
    an_unreadable_annotation_does_not_freeze_the_external_ips:
        refused("I 10.5.0.1, E 198.51.100.7").declare("ten") => "I 10.5.0.1, E 203.0.113.10, E 2001:db8::10";
    a_released_public_node_ip_goes_too:
        refused("E 198.51.100.7").node_ip("198.51.100.7") => "E 203.0.113.10, E 2001:db8::10";
    a_flag_that_gets_a_node_refused_takes_no_address_from_it:
        refused("E 203.0.113.10").node_ip("203.0.113.10").exclude("0.0.0.0/0") => "E 203.0.113.10";
    a_refused_node_stands_still_unless_its_instance_runs:
        refused("I 10.5.0.1, E 198.51.100.7").power(Power::Changing) => "I 10.5.0.1, E 198.51.100.7";
    a_refused_node_without_a_provider_id_is_not_adopted:
        refused("E 198.51.100.7").with(|s| s.node.provider = Provider::Unset) => "E 198.51.100.7";
}

#[test]
fn a_refused_node_keeps_its_hostname_and_follows_its_instance_s_labels() {
    let node = refused("I 10.5.0.1").with(|s| s.instance.region = "us-sea".into()).written().node;
    assert_eq!((node.hostname.as_deref(), node.field(Field::Region)), (Some("node-a"), Some("us-sea")));
}

#[test]
fn a_private_ip_that_the_api_lists_is_not_copied() {
    let node = plain().vlan("k8s", "10.9.0.1/24").field(Field::PrivateIp, "10.9.0.1").written().node;
    assert_eq!(node.field(Field::VlanIp), None);
}

/// Work that grew with the square of this would not finish.
#[test]
fn a_node_with_very_many_addresses_is_decided() {
    const MANY: usize = 50_000;
    let many = (0x0a00_0000..).take(MANY).map(|bits| format!("I {}", std::net::Ipv4Addr::from_bits(bits)));
    let scene = plain().vlan("k8s", "").initialized(&Vec::from_iter(many).join(", "));
    let choice = scene.choose().unwrap();
    assert_eq!(choice.removed_from(&scene.node).count(), 0);
    assert_eq!(choice.places().filter_map(|(_, place)| place).max(), Some(MANY));
    assert!(scene.change().summary(&scene.node).contains(&"ExternalIP none -> 203.0.113.10".into()));
}

#[test]
fn other_taints_come_back_unchanged() {
    let theirs = Taint { value: Some("gpu".into()), effect: "NoExecute".into(), ..Taint::no_schedule("dedicated") };
    let (uninitialized, shutdown) = (Taint::no_schedule(UNINITIALIZED_TAINT), Taint::no_schedule(SHUTDOWN_TAINT));
    let taints_after = |before: &[&Taint], initialize, shut_down| {
        let node = plain().with(|s| s.node.taints = before.iter().copied().cloned().collect()).node;
        let mut change = Change { initialize, ..Change::default() };
        change.mark_shut_down(&node, shut_down);
        change.taints(&node)
    };
    assert_eq!(taints_after(&[&uninitialized, &theirs], true, false), Some(vec![theirs.clone()]));
    assert_eq!(taints_after(&[&theirs], false, true), Some(vec![theirs.clone(), shutdown.clone()]));
    assert_eq!(taints_after(&[&shutdown, &theirs], false, false), Some(vec![theirs.clone()]));
    assert_eq!(taints_after(&[&shutdown, &theirs], false, true), None);
}
