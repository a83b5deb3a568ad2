use super::stage::{Stage, candidates, node};
use crate::{
    load_balancers::rules::{Member, PortWrite, Reason, Write},
    model::{Address, AddressType, Field, Node, Ready},
    nodes::rules::{LeftOut, Network},
};

fn verbs(writes: &[String]) -> Vec<&str> {
    writes.iter().map(|write| write.split(' ').next().unwrap()).collect()
}

#[test]
fn a_few_changes_are_single_writes_that_add_first_and_a_wave_is_one_rebuild() {
    let mut stage = Stage::serving(&["80"], &[]);
    let kept = stage.config("80").backends[0].clone();
    assert_eq!(verbs(&stage.set_nodes([1, 3]).settle()), ["add", "remove"]);
    assert_eq!(
        stage.set_nodes(1..=20).settle(),
        ["rebuild port 80/TCP of NodeBalancer 1 with 20 backends, 18 of them new"]
    );
    assert!(stage.config("80").backends.contains(&kept));

    stage.config("80").refuses_rebuild = true;
    assert_eq!(verbs(&stage.set_nodes(1..=10).settle()), ["remove"; 10]);
}

#[test]
fn a_backend_whose_id_is_unknown_is_never_replaced_and_holds_up_no_addition() {
    let mut stage = Stage::serving(&["80"], &[]);
    stage.config("80").backends.iter_mut().for_each(|backend| backend.id = None);
    assert_eq!(verbs(&stage.set_nodes(2..=3).writes()), ["add"]);
    assert_eq!(verbs(&stage.set_nodes(1..=11).writes()), ["add"; 9]);
    assert_eq!(verbs(&stage.set_nodes(1..=20).writes()), ["add"; 2]);
    assert_eq!(verbs(&stage.set_nodes(2..=20).writes()), ["add"; 3]);
    assert_eq!(verbs(&stage.set_nodes(3..=20).writes()), ["rebuild"], "no backend stays");
    assert!(stage.plan().unread.len() == 1);
}

#[test]
fn the_last_backends_stay_and_go_only_after_their_replacement() {
    let mut stage = Stage::serving(&["80"], &[]);
    assert_eq!(stage.set_nodes([]).writes(), [""; 0]);
    stage.assert_problem(Reason::NoBackends, "explain service/default/web");

    let plan = stage.set_nodes([3]).plan();
    let [add, first, second] = &plan.chains[0][..] else { panic!("{plan:?}") };
    assert!(first.depends_on(add) && second.depends_on(add));
    let plan = stage.set_nodes([2, 3]).plan();
    assert!(!plan.chains[0][1].depends_on(&plan.chains[0][0]));
}

#[test]
fn drift_in_the_list_is_repaired() {
    let mut stage = Stage::serving(&["80"], &[]);
    let backends = &mut stage.config("80").backends;
    backends[0].standard = false;
    backends[0].label = "renamed".into();
    let twin = crate::load_balancers::model::Backend { id: std::num::NonZeroU64::new(9), ..backends[1].clone() };
    backends.push(twin);
    assert_eq!(verbs(&stage.settle()), ["restore", "remove"]);
    assert_eq!(&*stage.config("80").backends[0].label, "renamed");

    stage.service.ports[0].node_port = Some(31000);
    assert_eq!(verbs(&stage.settle()), ["add", "add", "remove", "remove"]);
}

#[test]
fn a_node_keeps_its_backend_until_it_is_known_not_to_count() {
    let annotated = |number: u16| {
        let mut node = node(number);
        node.fields[Field::PrivateIp as usize] = Some(format!("192.168.130.{number}").into());
        node
    };
    let in_status = Address { kind: AddressType::Internal, ip: "192.168.130.2".parse().unwrap() };
    let left_out = |reason: LeftOut| {
        let mut all = candidates(2);
        all[1].left_out = Some(reason);
        Member::known(&node(2), "us-ord", &all)
    };
    for (member, stays) in [
        (Member::unknown(&annotated(2)), true),
        (Member::unknown(&Node { addresses: vec![in_status], ..node(2) }), true),
        (left_out(LeftOut::Inactive), true),
        (left_out(LeftOut::DisplacedByNodeIp), true),
        (left_out(LeftOut::Shared), false),
        (Member::gone(&annotated(2)), false),
        (Member::gone(&Node { ready: Ready::True, ..annotated(2) }), true),
        (Member::unknown(&Node { deleting: true, ..annotated(2) }), false),
        (Member::known(&annotated(2), "us-sea", &candidates(2)), false),
        (Member::known(&annotated(2), "us-ord", &[]), false),
    ] {
        let mut stage = Stage::serving(&["80"], &[]);
        stage.put(member.clone()).put(Member::unknown(&annotated(3))).settle();
        assert_eq!(stage.backends("80").len(), 1 + usize::from(stays), "{member:?}");
    }
}

#[test]
fn a_node_without_the_address_is_named_and_blocks_no_other() {
    let mut stage = Stage::new(&["80"], &[]);
    stage.put(Member::known(&node(3), "us-ord", &candidates(3)[..1])).settle();
    assert_eq!(stage.backends("80"), ["192.168.130.1", "192.168.130.2"]);
    stage.assert_problem(Reason::NodesLeftOut, "Node w3 is no backend");
}

#[test]
fn the_selector_narrows_and_an_unreadable_one_only_lets_nodes_go() {
    let mut stage = Stage::serving(&["80"], &[]);
    stage.service.node_selector = Some("pool=odd".into());
    stage.set_nodes(1..=4).settle();
    assert_eq!(stage.backends("80"), ["192.168.130.1", "192.168.130.3"]);
    stage.service.node_selector = Some("pool in odd".into());
    stage.set_nodes(2..=5).settle();
    assert_eq!(stage.backends("80"), ["192.168.130.3"]);
    stage.assert_problem(Reason::InvalidAnnotation, "\"pool in odd\"");
}

#[test]
fn nodes_without_private_addresses_get_their_shared_subnet() {
    let mut stage = Stage::new(&["80"], &[]);
    for number in 1..=2 {
        let mut all = candidates(number);
        all.retain(|candidate| candidate.network != Network::Private);
        stage.put(Member::known(&node(number), "us-ord", &all));
    }
    stage.settle();
    assert_eq!(stage.backends("80"), ["10.7.0.1", "10.7.0.2"]);
    // The kind of backend is fixed for life.
    stage.set_nodes(1..=3).annotate("enable-ipv6-backends", "true").settle();
    assert_eq!(stage.backends("80"), ["10.7.0.1", "10.7.0.2", "10.7.0.3"]);
    stage.assert_problem(Reason::SettingFixedForLife, "kind of backend");
}

#[test]
fn past_the_limit_the_subset_is_stable() {
    let mut stage = Stage::new(&["80"], &[]);
    stage.set_nodes(1..=1100).settle();
    let before = stage.config("80").backends.clone();
    assert_eq!(before.len(), 1000);
    assert_eq!(stage.set_nodes(1..=1200).writes(), [""; 0]);

    stage.members.retain(|_, member| member.backend_label != before[0].label);
    let plan = stage.plan();
    let [Write::Port { write: PortWrite::Rebuild(_, after), .. }] = &plan.chains[0][..] else { panic!("{plan:?}") };
    assert_eq!((after.len(), &after[..999]), (1000, &before[1..]));
}

#[test]
fn labels_fit_linodes_lengths() {
    let label = |name: &str| Member::gone(&Node { name: name.into(), ..Node::default() }).backend_label;
    assert_eq!([&*label("a"), &label("abc"), &label(&"x".repeat(40))], ["node-a", "abc", &"x".repeat(32)]);
}
