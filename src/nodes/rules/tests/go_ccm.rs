use super::scene::{BLUE, BLUE_SPARE, GREEN, Scene, ip, plain};
use crate::{
    model::Field,
    nodes::rules::{
        Machine,
        go_ccm::{Return, on_return},
    },
};

fn returned(scene: &Scene) -> Return {
    let node_ips: Vec<_> = scene.node.field(Field::NodeIp).iter().flat_map(|list| list.split(',')).map(ip).collect();
    let machine = Machine { instance: &scene.instance, interfaces: &scene.interfaces, routes: None, vpcs: &scene.vpcs };
    on_return(&scene.node.addresses, &node_ips, &machine, &scene.policy)
}

#[test]
fn the_go_ccm_puts_its_vpcs_then_the_private_address_first_unless_a_node_ip_says_otherwise() {
    let moves = |to| Return::Moves(Some(ip(to)));
    let on_vlan = || plain().vlan("k8s", "10.9.0.1/24").initialized("I 10.9.0.1");
    let in_vpc = || plain().ipv4("192.168.130.1").vpc(BLUE, "10.7.0.1").initialized("I 10.7.0.1");
    let beside_default = || plain().vpc(BLUE_SPARE, "10.7.1.1").with(|it| it.vpcs[0].subnets[0].1 = "default".into());
    let cases = [
        ("it keeps an address that it does not know", on_vlan(), Return::Keeps),
        ("but behind the private one", on_vlan().ipv4("192.168.130.1"), moves("192.168.130.1")),
        ("unless that is external", on_vlan().ipv4("192.168.130.1").external_subnet("192.168.0.0/16"), Return::Keeps),
        ("a node-ip holds", on_vlan().ipv4("192.168.130.1").node_ip("10.9.0.1"), Return::Keeps),
        ("an unknown node-ip stops it", on_vlan().ipv4("192.168.130.1").node_ip("10.1.1.1"), Return::Keeps),
        ("a public node-ip does not", on_vlan().ipv4("192.168.130.1").node_ip("203.0.113.10"), moves("192.168.130.1")),
        ("a public address is never internal", plain().initialized("I 203.0.113.10"), Return::Moves(None)),
        ("a VPC needs a flag", in_vpc(), moves("192.168.130.1")),
        ("with one it comes first", in_vpc().vpc_name("blue"), Return::Keeps),
        ("in the flag's order", in_vpc().vpc(GREEN, "10.8.0.1").vpc_name("green").vpc_name("blue"), moves("10.8.0.1")),
        ("booted or not", on_vlan().vpc(BLUE, "10.7.0.1").inactive().vpc_name("blue"), moves("10.7.0.1")),
        ("outside it there is no instance", on_vlan().vpc_name("blue"), Return::LosesTheInstance),
        ("nor outside subnet default", beside_default().vpc_name("blue"), Return::LosesTheInstance),
        ("nor without the tag", on_vlan().with(|it| it.policy.tag = Some("absent".into())), Return::LosesTheInstance),
    ];
    for (claim, scene, wanted) in cases {
        assert_eq!(returned(&scene), wanted, "{claim}");
    }
}
