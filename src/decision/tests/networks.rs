use super::*;
use crate::decision::Networks;

fn wired() -> Scene {
    plain().slaac().private().vlan("k8s", "10.9.0.1/24").vpc(BLUE, "10.8.0.2")
}

fn public() -> Scene {
    plain().private().prefer(Networks::Public)
}

table! {
    preferred_public_addresses_are_internal_too:
        public().slaac() => "I 203.0.113.10, I 192.168.140.7, I 2001:db8::10, E 203.0.113.10, E 2001:db8::10";
    public_takes_its_place_in_the_list:
        plain().private().vlan("k8s", "10.9.0.1/24").prefer(Networks::Vlan(None)).prefer(Networks::Public)
        => "I 10.9.0.1, I 203.0.113.10, I 192.168.140.7, E 203.0.113.10";
    a_public_node_ip_is_then_alone_in_both_types:
        public().slaac().node_ip("203.0.113.10") => "I 203.0.113.10, E 203.0.113.10";
    a_private_node_ip_displaces_the_public_internal_ip:
        public().node_ip("192.168.140.7") => "I 192.168.140.7, E 203.0.113.10";
    a_public_address_that_nothing_carries_is_not_internal_either:
        public().no_public_interface().vlan("k8s", "10.9.0.1/24") => "I 10.9.0.1";
    a_released_public_address_goes_from_both_types:
        public().initialized("I 198.51.100.7, E 198.51.100.7") => "I 203.0.113.10, I 192.168.140.7, E 203.0.113.10";
    an_unproven_public_internal_ip_is_still_a_refusal:
        public().initialized("I 198.51.100.7, E 203.0.113.10") => "refused: AddressNotOnInstance";
    an_excluded_public_address_is_in_neither_type:
        public().slaac().exclude("::/0") => "I 203.0.113.10, I 192.168.140.7, E 203.0.113.10";

    public_excludes_a_public_vpc_address_too:
        wired().public_vpc(GREEN, "2001:db8:2::2").exclude_networks(Networks::Public)
        => "I 192.168.140.7, I 10.8.0.2, I 10.9.0.1";
    networks_are_excluded_by_kind:
        wired().exclude_networks(Networks::Private).exclude_networks(Networks::Vpc(None))
        => "I 10.9.0.1, E 203.0.113.10, E 2001:db8::10";
    networks_are_excluded_by_label:
        plain().vlan("k8s", "10.9.0.1/24").vlan("storage", "10.6.0.1/24").vpc(BLUE, "10.8.0.2").vpc(GREEN, "10.7.0.2")
            .exclude_networks(Networks::Vlan(Some("Storage".into())))
            .exclude_networks(Networks::Vpc(Some("blue".into())))
        => "I 10.7.0.2, I 10.9.0.1, E 203.0.113.10";
    an_inferred_address_is_excluded_with_its_vlan:
        plain().vlan("k8s", "").reports("I 10.9.0.1").exclude_networks(Networks::Vlan(None)) => "E 203.0.113.10";
}

#[test]
fn labels_that_no_network_has_are_named() {
    let scene = (plain().prefer(Networks::Vpc(Some("BLUE".into()))).prefer(Networks::Vlan(Some("blue".into()))))
        .prefer(Networks::Vlan(None))
        .exclude_networks(Networks::Vlan(Some("K8s".into())))
        .exclude_networks(Networks::Vpc(Some("red".into())));
    let unknown = scene.policy.unknown_networks(&scene.vpcs, &["k8s"]);
    assert_eq!(unknown, ["--prefer-networks=vlan:blue", "--exclude-networks=vpc:red"]);
    assert!(scene.policy.names_networks() && !public().policy.names_networks());
}

#[test]
fn an_excluded_vpc_label_needs_the_vpcs_names() {
    assert!(plain().exclude_networks(Networks::Vpc(Some("red".into()))).policy.uses_vpc_labels());
}
