use super::*;
use crate::nodes::rules::Networks;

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

fn vlan(label: &str) -> Networks {
    Networks::Vlan(Some(label.into()))
}

fn two_open_vlans() -> Scene {
    plain().private().vlan("k8s", "").vlan("backup", "")
}

table! {
    excluding_one_of_two_open_vlans_keeps_the_node_ip:
        two_open_vlans().node_ip("10.9.0.1").exclude_networks(vlan("backup")) => "I 10.9.0.1, E 203.0.113.10";
    so_it_does_a_status_address:
        two_open_vlans().initialized("I 10.9.0.1").exclude_networks(vlan("backup"))
        => "I 10.9.0.1, I 192.168.140.7, E 203.0.113.10";
    excluding_both_excludes_it:
        two_open_vlans().reports("I 10.9.0.1").exclude_networks(vlan("backup")).exclude_networks(vlan("k8s"))
        => "I 192.168.140.7, E 203.0.113.10";
    naming_one_of_two_open_vlans_prefers_no_status_address:
        two_open_vlans().reports("I 10.9.0.1").prefer(vlan("backup"))
        => "I 192.168.140.7, I 10.9.0.1, E 203.0.113.10; warning: PreferredNetworkMissing";
    naming_both_does:
        two_open_vlans().reports("I 10.9.0.1").prefer(Networks::Vlan(None))
        => "I 10.9.0.1, I 192.168.140.7, E 203.0.113.10";
    naming_one_keeps_an_initialized_node_on_it:
        two_open_vlans().initialized("I 10.9.0.1").prefer(vlan("k8s")).prefer(Networks::Private)
        => "I 10.9.0.1, I 192.168.140.7, E 203.0.113.10";
    a_vlan_behind_a_better_preference_needs_no_address:
        two_open_vlans().prefer(Networks::Private).prefer(vlan("k8s")) => "I 192.168.140.7, E 203.0.113.10";

    a_required_network_comes_first:
        wired().require(vlan("k8s")) => "I 10.9.0.1, I 192.168.140.7, I 10.8.0.2, E 203.0.113.10, E 2001:db8::10";
    a_new_node_waits_for_its_required_network: two_open_vlans().require(vlan("k8s")) => "refused: RequiredNetworkMissing";
    a_declaration_ends_the_wait:
        two_open_vlans().require(vlan("k8s")).declare("10.9.0.1") => "I 10.9.0.1, I 192.168.140.7, E 203.0.113.10";
    so_does_a_node_ip: two_open_vlans().require(vlan("k8s")).node_ip("10.9.0.1") => "I 10.9.0.1, E 203.0.113.10";
    a_declaration_outside_the_ipam_prefix_is_on_the_vlan_too:
        plain().vlan("k8s", "10.9.0.1/24").require(vlan("k8s")).declare("10.5.0.1")
        => "I 10.5.0.1, I 10.9.0.1, E 203.0.113.10";
    a_node_ip_on_another_network_is_refused:
        wired().require(vlan("k8s")).node_ip("10.8.0.2") => "refused: RequiredNetworkMissing";
    a_preference_comes_before_the_requirement:
        wired().require(vlan("k8s")).prefer(Networks::Private) => "refused: RequiredNetworkMissing";
    a_public_node_ip_gets_its_required_network:
        plain().vlan("k8s", "10.9.0.1/24").require(vlan("k8s")).node_ip("203.0.113.10") => "E 203.0.113.10, I 10.9.0.1";
    required_public_addresses_are_internal_and_stay_so:
        plain().require(Networks::Public).written() => "I 203.0.113.10, E 203.0.113.10";
    a_requirement_neither_moves_nor_refuses_an_initialized_node:
        wired().require(vlan("k8s")).require(Networks::Public).initialized("I 10.8.0.2")
        => "I 10.8.0.2, I 10.9.0.1, I 192.168.140.7, E 203.0.113.10, E 2001:db8::10";
    a_named_vpc_takes_no_node_off_its_required_network:
        wired().require(vlan("k8s")).vpc_name("blue").written()
        => "I 10.9.0.1, I 10.8.0.2, I 192.168.140.7, E 203.0.113.10, E 2001:db8::10";
}

#[test]
fn labels_that_no_network_has_are_named() {
    let scene = (plain().prefer(Networks::Vpc(Some("BLUE".into()))).prefer(Networks::Vlan(Some("blue".into()))))
        .prefer(Networks::Vlan(None))
        .require(vlan("k9s"))
        .exclude_networks(Networks::Vlan(Some("K8s".into())))
        .exclude_networks(Networks::Vpc(Some("red".into())));
    let unknown = scene.policy.unknown_networks(&scene.vpcs, &["k8s"]);
    assert_eq!(unknown, ["--prefer-networks=vlan:blue", "--require-networks=vlan:k9s", "--exclude-networks=vpc:red"]);
    assert!(scene.policy.names_networks() && !public().policy.names_networks());
}

#[test]
fn an_excluded_vpc_label_needs_the_vpcs_names() {
    assert!(plain().exclude_networks(Networks::Vpc(Some("red".into()))).policy.uses_vpc_labels());
}
