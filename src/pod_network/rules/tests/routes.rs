use std::net::Ipv4Addr;

use proptest::{prelude::*, sample::subsequence, test_runner::RngSeed};

use super::*;
use crate::{
    model::{InstanceId, networks::overlap},
    pod_network::{
        model::{Holder, InterfaceId, Survey, VpcAddress, VpcInterface},
        rules::{
            NoRoute, Seniority,
            routes::{Demand, Departed, Plan, Resident, Route, Router},
        },
    },
};

const OURS: InstanceId = InstanceId(1);
const STRANGER: InstanceId = InstanceId(9);
const CLUSTER: &str = "10.192.0.0/10";
const POD: &str = "10.192.1.0/24";

fn booted(id: u8, ranges: &str) -> VpcInterface {
    VpcInterface {
        id: InterfaceId { config: Some(id.into()), id: id.into() },
        subnet: SUBNET,
        active: true,
        addresses: vec![VpcAddress { address: Ipv4Addr::new(10, 7, 0, id), nat: None }],
        ranges: nets(ranges),
        ipv6: Vec::new(),
    }
}

fn unbooted(id: u8, ranges: &str) -> VpcInterface {
    VpcInterface { active: false, ..booted(id, ranges) }
}

fn elsewhere(subnet: Subnet, id: u8, ranges: &str) -> VpcInterface {
    VpcInterface { subnet, ..booted(id, ranges) }
}

fn survey(interfaces: Vec<VpcInterface>) -> Survey {
    let mut survey = Survey::default();
    survey.vpcs = vpcs();
    survey.add_subnet(SUBNET, net("10.0.0.0/8"));
    survey.record(OURS, interfaces);
    survey
}

fn node(pod_cidrs: &str) -> Demand {
    nodes_with(nets(pod_cidrs))
}

fn nodes_with(pod_cidrs: Vec<Ipv4Net>) -> Demand {
    let nodes = pod_cidrs.into_iter().map(|cidr| Resident { name: "w1.lan".into(), pod_cidr: Some(cidr), older: None });
    Demand { nodes: nodes.collect(), departed: vec![], label: Some("W1".into()) }
}

fn plan(survey: &Survey, demand: &Demand) -> Plan {
    Router { cluster: net(CLUSTER), policy: &policy(), survey }.plan(OURS, demand)
}

/// Each edit as its interface and new list.
fn edits(plan: &Plan) -> Vec<(u64, Vec<Ipv4Net>)> {
    plan.edits.iter().map(|edit| (edit.interface.id.id, edit.ranges.clone())).collect()
}

#[test]
fn the_pod_cidr_goes_on_the_active_interface_in_the_clusters_subnet() {
    let outside = Route::Missing(NoRoute::OutsideVpc(OURS));
    for (case, interfaces, route, wanted) in [
        ("added", vec![booted(1, "")], Route::ToAdd, vec![(1, POD)]),
        ("already there", vec![booted(1, "10.192.1.0/24 10.50.0.0/28")], Route::Present, vec![]),
        ("foreign kept", vec![booted(1, "10.50.0.0/28")], Route::ToAdd, vec![(1, "10.50.0.0/28 10.192.1.0/24")]),
        ("stale removed", vec![booted(1, "10.192.7.0/24 10.192.1.0/24")], Route::Present, vec![(1, POD)]),
        ("wider replaced", vec![booted(1, "10.192.0.0/23")], Route::ToAdd, vec![(1, POD)]),
        ("unbooted left", vec![unbooted(1, "10.50.0.0/28"), booted(2, "")], Route::ToAdd, vec![(2, POD)]),
        ("moved", vec![booted(1, ""), unbooted(2, POD)], Route::ToAdd, vec![(2, ""), (1, POD)]),
        ("powered off", vec![unbooted(1, POD)], Route::Dormant, vec![]),
        ("never booted", vec![unbooted(1, "")], Route::Missing(NoRoute::InterfaceNotActive(OURS)), vec![]),
        ("no interface", vec![], outside.clone(), vec![]),
        ("other VPC", vec![elsewhere(OTHER_VPC, 1, "10.192.7.0/24")], outside.clone(), vec![]),
        ("other subnet", vec![elsewhere(SIBLING_SUBNET, 1, "")], outside, vec![]),
        ("two VPCs", vec![elsewhere(OTHER_VPC, 1, POD), booted(2, "")], Route::ToAdd, vec![(2, POD)]),
    ] {
        let plan = plan(&survey(interfaces), &node(POD));
        let wanted: Vec<_> = wanted.into_iter().map(|(id, ranges)| (id, nets(ranges))).collect();
        assert_eq!((edits(&plan), plan.routes), (wanted, vec![route]), "{case}");
    }
}

#[test]
fn what_linode_would_refuse_is_not_planned_but_stale_ranges_still_go() {
    let mut survey = survey(vec![booted(1, "10.192.7.0/24")]);
    survey.record(STRANGER, vec![unbooted(9, "10.192.0.0/23")]);
    survey.add_use(7, net("10.192.2.4/30"), Holder::NodeBalancer(41));
    let in_use = |network, holder| NoRoute::InUse { network: net(network), holder };
    for (cidr, wanted) in [
        (POD, in_use("10.192.0.0/23", Holder::Instance(STRANGER))),
        ("10.192.2.0/24", in_use("10.192.2.4/30", Holder::NodeBalancer(41))),
        ("10.255.255.0/24", in_use("10.255.255.254/31", Holder::SubnetEdge(net("10.0.0.0/8")))),
        ("10.50.0.0/24", NoRoute::OutsideClusterCidr(net(CLUSTER))),
    ] {
        let plan = plan(&survey, &node(cidr));
        assert_eq!((edits(&plan), plan.routes), (vec![(1, vec![])], vec![Route::Missing(wanted)]), "{cidr}");
    }
    survey.record(STRANGER, vec![]);
    assert_eq!(plan(&survey, &node(POD)).routes, [Route::ToAdd]);
    survey.add_subnet(SUBNET, net("10.7.0.0/16"));
    assert_eq!(plan(&survey, &node(POD)).routes, [Route::Missing(NoRoute::OutsideSubnet(net("10.7.0.0/16")))]);
}

#[test]
fn an_instance_without_a_node_loses_only_its_deleted_nodes_range() {
    let survey = survey(vec![unbooted(1, "10.192.1.0/24 10.192.2.0/24 10.50.0.0/28")]);
    for (label, was_added_by_us, is_removed) in [("w1", false, true), ("db", true, true), ("db", false, false)] {
        let departed = |pod_cidr| Departed { name: "w1".into(), pod_cidr, was_added_by_us };
        let departed = nets("10.192.1.0/24 10.50.0.0/28").into_iter().map(departed).collect();
        let demand = Demand { nodes: vec![], departed, label: Some(label.into()) };
        let wanted = Vec::from_iter(is_removed.then(|| (1, nets("10.192.2.0/24 10.50.0.0/28"))));
        assert_eq!(edits(&plan(&survey, &demand)), wanted, "{label} {was_added_by_us}");
    }
}

#[test]
fn a_node_whose_name_is_not_the_label_gets_its_route_and_removes_nothing() {
    let survey = survey(vec![booted(1, "10.192.7.0/24")]);
    for label in [None, Some("database".into())] {
        let demand = Demand { label, ..node(POD) };
        assert_eq!(edits(&plan(&survey, &demand)), [(1, nets("10.192.7.0/24 10.192.1.0/24"))]);
        let router = Router { cluster: net(CLUSTER), policy: &policy(), survey: &survey };
        assert_eq!(router.needs_label(OURS, &demand), demand.label.is_none());
    }
}

#[test]
fn the_younger_of_two_overlapping_nodes_gets_no_new_route() {
    let mut seniority = Seniority::default();
    let mut set = |name: &str, now: Option<(&str, i64)>| {
        let concerned = seniority.set(&name.into(), now.map(|(cidr, created)| (net(cidr), created)));
        format!("{concerned:?} {:?}", ["wide", "old", "tied"].map(|name| seniority.older_than(name)))
    };
    assert_eq!(set("wide", Some(("10.192.0.0/16", 9))), "[] [None, None, None]");
    assert_eq!(set("old", Some((POD, 5))), r#"["wide"] [Some("old"), None, None]"#);
    assert_eq!(set("tied", Some((POD, 5))), r#"["wide"] [Some("old"), None, Some("old")]"#);
    assert_eq!(set("old", None), r#"["wide", "tied"] [Some("tied"), None, None]"#);

    let mut demand = node(POD);
    demand.nodes[0].older = Some("old".into());
    for (ranges, route) in [("", Route::Missing(NoRoute::Overlaps("old".into()))), (POD, Route::Present)] {
        assert_eq!(plan(&survey(vec![booted(1, ranges)]), &demand), Plan { edits: vec![], routes: vec![route] });
    }
}

#[test]
fn two_nodes_of_one_instance_both_have_their_route() {
    let plan = plan(&survey(vec![booted(1, POD)]), &node("10.192.1.0/24 10.192.2.0/24"));
    assert_eq!(plan.routes, [Route::Present, Route::ToAdd]);
    assert_eq!(edits(&plan), [(1, nets("10.192.1.0/24 10.192.2.0/24"))]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(10), ..ProptestConfig::default() })]

    /// Each range is put on one of three own interfaces, on a stranger, or nowhere.
    #[test]
    fn a_plan_keeps_foreign_ranges_makes_no_overlap_and_leaves_nothing_to_do(
        places in prop::collection::vec(0..6_usize, 6),
        active in any::<[bool; 2]>(),
        pod_cidrs in subsequence(nets("10.192.1.0/24 10.192.2.0/24 10.192.2.0/25 10.192.4.0/24 10.60.0.0/24"), 0..3),
    ) {
        let ranges = nets("10.192.1.0/24 10.192.2.0/24 10.192.3.0/24 10.192.4.0/23 10.50.0.0/28 10.60.0.0/24");
        let mut all = [booted(1, ""), booted(2, ""), elsewhere(SIBLING_SUBNET, 3, ""), booted(9, "")];
        all[0].active = active[0];
        all[1].active = active[1];
        for (range, place) in ranges.into_iter().zip(places) {
            if let Some(interface) = all.get_mut(place) {
                interface.ranges.push(range);
            }
        }
        let mut survey = survey(all[..3].to_vec());
        survey.record(STRANGER, all[3..].to_vec());
        let demand = nodes_with(pod_cidrs);

        for edit in plan(&survey, &demand).edits {
            prop_assert!(edit.removed().all(|range| net(CLUSTER).contains(&range)));
            prop_assert!(edit.interface.active || edit.added().next().is_none());
            all[..2].iter_mut().find(|interface| interface.id == edit.interface.id).unwrap().ranges = edit.ranges;
        }
        let after: Vec<_> = all.iter().flat_map(|interface| &interface.ranges).collect();
        for range in &after {
            prop_assert_eq!(after.iter().filter(|other| overlap(***other, **range)).count(), 1);
        }
        survey.record(OURS, all[..3].to_vec());
        prop_assert_eq!(plan(&survey, &demand).edits, []);
    }
}
