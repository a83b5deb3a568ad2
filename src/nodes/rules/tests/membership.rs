use super::*;
use crate::{
    model::{Field, Link},
    nodes::rules::Level,
};

fn open_vlan() -> Scene {
    plain().vlan("k8s", "")
}

fn addressed_vlan() -> Scene {
    plain().vlan("k8s", "10.9.0.1/24")
}

impl Scene {
    fn first_level(&self) -> Option<Level> {
        self.choose().unwrap().first_internal()?.level
    }
}

table! { by first_level;
    a_listed_address_is_verified: addressed_vlan().declare("10.9.0.1").trust("10.0.0.0/8") => Some(Level::Verified);
    a_routed_address_is_verified: plain().routed("2001:db8:5::/64").node_ip("2001:db8:5::1") => Some(Level::Verified);
    declared_beats_inferred: open_vlan().declare("10.9.0.1") => Some(Level::Declared);
    inferred_beats_trusted: open_vlan().node_ip("10.9.0.1").trust("10.0.0.0/8") => Some(Level::Inferred);
    an_overlay_address_is_trusted: plain().node_ip("100.64.0.1").trust("100.64.0.0/10") => Some(Level::Trusted);
}

table! {
    a_listed_vlan_node_ip_passes: addressed_vlan().node_ip("10.9.0.1") => "I 10.9.0.1, E 203.0.113.10";
    a_neighbour_of_the_listed_address_does_not: addressed_vlan().node_ip("10.9.0.2") => "refused: AddressNotOnInstance";
    kubelet_s_copy_in_the_status_proves_nothing:
        plain().node_ip("10.9.0.1").reports("I 10.9.0.1") => "refused: AddressNotOnInstance";
    both_of_a_pair_must_pass: addressed_vlan().node_ip("10.9.0.1,2001:db8:9::1") => "refused: AddressNotOnInstance";
    an_unspecified_node_ip_is_absent: plain().private().node_ip("::") => "I 192.168.140.7, E 203.0.113.10";
    an_unreadable_node_ip_is_a_refusal: plain().node_ip("eth1") => "refused: AnnotationInvalid";
    an_address_in_a_routed_range_is_internal:
        plain().routed("2001:db8:5::/64").node_ip("2001:db8:5::1") => "I 2001:db8:5::1, E 203.0.113.10";
    an_unlisted_ipv6_address_waits_for_the_ranges: plain().unread().node_ip("2001:db8:5::1") => "needs Routes";

    a_private_address_is_inferred_on_an_open_vlan: open_vlan().node_ip("172.16.0.1") => "I 172.16.0.1, E 203.0.113.10";
    carrier_nat_space_is_private: open_vlan().node_ip("100.64.0.1") => "I 100.64.0.1, E 203.0.113.10";
    a_public_address_is_never_inferred: open_vlan().node_ip("198.51.100.1") => "refused: AddressNotOnInstance";
    inference_goes_by_family: addressed_vlan().node_ip("10.9.0.1,fd00::1") => "I 10.9.0.1, I fd00::1, E 203.0.113.10";
    an_unbooted_open_vlan_does_not_excuse_the_booted_one:
        open_vlan().inactive().vlan("k8s", "10.9.0.1/24").node_ip("10.5.0.1") => "refused: AddressNotOnInstance";
    a_status_address_is_inferred_too: open_vlan().reports("I 10.9.0.1") => "I 10.9.0.1, E 203.0.113.10";
    a_trusted_address_needs_no_vlan:
        plain().node_ip("198.51.100.1").trust("198.51.100.0/24") => "I 198.51.100.1, E 203.0.113.10";

    loopback_is_never_accepted: plain().node_ip("127.0.0.1").trust("0.0.0.0/0") => "refused: AddressUnusable";
    link_local_is_never_accepted: open_vlan().declare("fe80::1") => "refused: AddressUnusable";
    multicast_is_never_accepted: open_vlan().declare("224.0.0.1") => "refused: AddressUnusable";
    a_shared_address_is_never_accepted:
        open_vlan().link(Link::Shared { address: ip("203.0.113.99") }).declare("203.0.113.99")
        => "refused: AddressUnusable";

    a_new_node_s_failing_status_address_is_dropped: plain().reports("I 10.5.0.1") => "E 203.0.113.10";
    a_failing_first_internal_ip_is_a_refusal: plain().initialized("I 10.5.0.1") => "refused: AddressNotOnInstance";
    a_failing_later_internal_ip_is_dropped:
        addressed_vlan().initialized("I 10.9.0.1, I 10.5.0.1") => "I 10.9.0.1, E 203.0.113.10";

    another_node_s_address_is_refused_as_node_ip:
        addressed_vlan().node_ip("10.9.0.1").held("10.9.0.1") => "refused: AddressInUse";
    another_node_s_address_is_refused_where_it_would_lead: addressed_vlan().held("10.9.0.1") => "refused: AddressInUse";
    another_node_s_address_is_left_out_elsewhere:
        addressed_vlan().private().held("10.9.0.1") => "I 192.168.140.7, E 203.0.113.10";
    an_initialized_node_keeps_a_contested_address:
        addressed_vlan().initialized("I 10.9.0.1").held("10.9.0.1")
        => "I 10.9.0.1, E 203.0.113.10; warning: AddressInUse";
    a_contested_address_goes_once_another_leads:
        addressed_vlan().declare("10.5.0.1").initialized("I 10.9.0.1").held("10.9.0.1") => "I 10.5.0.1, E 203.0.113.10";
    a_contest_waits_for_the_other_instance: addressed_vlan().held("10.9.0.1").unread() => "needs Peer(InstanceId(202))";

    a_declaration_needs_a_vlan: plain().declare("10.9.0.1") => "refused: AddressNotOnInstance";
    a_declaration_may_have_a_prefix_spaces_and_any_spelling:
        open_vlan().declare(" FD00:0:0::01/64 , 10.9.0.1/24\r\n") => "I 10.9.0.1, I fd00::1, E 203.0.113.10";
    a_mapped_address_is_its_ipv4_address: open_vlan().declare("::ffff:10.9.0.1") => "I 10.9.0.1, E 203.0.113.10";
    a_blank_declaration_is_absent: addressed_vlan().declare(" ") => "I 10.9.0.1, E 203.0.113.10";
    an_unreadable_declaration_is_a_refusal: open_vlan().declare("10.9.0") => "refused: AnnotationInvalid";
    two_of_one_family_are_a_refusal: open_vlan().declare("10.9.0.1,10.9.0.2") => "refused: AnnotationInvalid";
    an_unowned_public_address_may_be_declared: open_vlan().declare("198.51.100.1") => "I 198.51.100.1, E 203.0.113.10";
    another_instance_s_address_may_not:
        open_vlan().declare("198.51.100.1").owned("198.51.100.1", "node-b") => "refused: AddressNotOnInstance";
    nor_may_another_instance_s_ipv6_address:
        open_vlan().declare("2001:db8::20").owned("2001:db8::20", "node-b") => "refused: AddressNotOnInstance";
    a_refusal_waits_for_the_owner: plain().node_ip("10.9.0.1").unread() => "needs Owner(10.9.0.1)";
    an_accepted_private_address_asks_for_no_owner:
        open_vlan().declare("10.9.0.1").reports("I 198.51.100.1").unread() => "I 10.9.0.1, E 203.0.113.10";
    a_public_declaration_waits_for_its_owner:
        open_vlan().declare("198.51.100.1").unread() => "needs Owner(198.51.100.1)";
    a_declared_address_that_is_listed_keeps_its_type: open_vlan().declare("203.0.113.10") => "E 203.0.113.10";
    a_declaration_displaces_the_api_s_address_in_its_prefix:
        addressed_vlan().vlan("storage", "10.6.0.1/24").declare("10.9.0.2") => "I 10.9.0.2, I 10.6.0.1, E 203.0.113.10";
    a_declaration_displaces_inferred_addresses_of_its_family:
        open_vlan().declare("10.9.0.2").initialized("I 10.5.0.1, I fd00::1") => "I 10.9.0.2, I fd00::1, E 203.0.113.10";
    a_declaration_does_not_displace_the_node_ip:
        addressed_vlan().node_ip("10.9.0.1").declare("10.9.0.2") => "I 10.9.0.1, E 203.0.113.10; warning: DeclarationUnused";
    an_excluded_declaration_is_told_too:
        open_vlan().declare("10.9.0.2").exclude("10.0.0.0/8") => "E 203.0.113.10; warning: DeclarationUnused";
    a_network_address_is_no_declaration: open_vlan().declare("10.9.0.0/24") => "refused: AnnotationInvalid";
    nor_is_a_broadcast_address: open_vlan().declare("fd00::1,10.9.0.3/30") => "refused: AnnotationInvalid";
    a_31_has_neither: open_vlan().declare("10.9.0.0/31") => "I 10.9.0.0, E 203.0.113.10";
    a_host_may_end_in_zero: open_vlan().declare("10.9.1.0/16") => "I 10.9.1.0, E 203.0.113.10";

    another_node_s_secondary_address_is_not_inferred:
        open_vlan().node_ip("10.6.0.2").carried("10.6.0.2") => "refused: AddressNotOnInstance";
    nor_can_it_be_declared: open_vlan().declare("10.6.0.2").carried("10.6.0.2") => "refused: AddressNotOnInstance";
    nor_does_it_stay_in_the_status:
        open_vlan().initialized("I 10.9.0.1, I 10.6.0.2").carried("10.6.0.2") => "I 10.9.0.1, E 203.0.113.10";
    an_initialized_node_keeps_it_as_its_first:
        open_vlan().initialized("I 10.6.0.2").carried("10.6.0.2") => "I 10.6.0.2, E 203.0.113.10";
    an_inferred_address_in_the_linode_private_block_is_doubted:
        open_vlan().node_ip("192.168.140.9") => "I 192.168.140.9, E 203.0.113.10; warning: AddressDoubtful";
    a_declaration_ends_the_doubt:
        open_vlan().node_ip("192.168.140.9").declare("192.168.140.9") => "I 192.168.140.9, E 203.0.113.10";
    a_shared_first_address_of_the_second_family_is_told:
        open_vlan().declare("10.9.0.1,fd00::1").with(|s| s.others.second_family.push(ip("fd00::1")))
        => "I 10.9.0.1, I fd00::1, E 203.0.113.10; warning: AddressInUse";
    a_moving_holder_frees_the_address_that_would_lead:
        addressed_vlan().held("10.9.0.1").with(|s| s.others.moving = true) => "I 10.9.0.1, E 203.0.113.10";
    a_secondary_address_waits_until_its_holder_has_moved:
        addressed_vlan().private().held("10.9.0.1").with(|s| s.others.moving = true)
        => "I 192.168.140.7, E 203.0.113.10";

    a_user_s_private_ip_is_a_declaration:
        open_vlan().field(Field::PrivateIp, "10.9.0.1") => "I 10.9.0.1, E 203.0.113.10";
    private_ip_declares_nothing_without_a_vlan: plain().field(Field::PrivateIp, "10.9.0.1") => "E 203.0.113.10";
    private_ip_declares_nothing_inside_the_linode_block:
        open_vlan().field(Field::PrivateIp, "192.168.140.7") => "E 203.0.113.10";
    private_ip_declares_nothing_that_the_api_lists:
        addressed_vlan().private().field(Field::PrivateIp, "10.9.0.1") => "I 192.168.140.7, I 10.9.0.1, E 203.0.113.10";
    private_ip_moves_no_initialized_node:
        addressed_vlan().private().initialized("I 192.168.140.7").field(Field::PrivateIp, "10.9.0.200")
        => "I 192.168.140.7, I 10.9.0.1, E 203.0.113.10";
    private_ip_takes_no_initialized_node_off_its_public_address:
        open_vlan().initialized("E 203.0.113.10").field(Field::PrivateIp, "10.9.0.1") => "E 203.0.113.10";
    private_ip_gets_no_initialized_node_refused:
        addressed_vlan().initialized("I 10.9.0.1").field(Field::PrivateIp, "10.9.0.2").held("10.9.0.2")
        => "I 10.9.0.1, E 203.0.113.10";
    private_ip_vouches_for_an_initialized_node_s_first_address:
        addressed_vlan().initialized("I 10.9.0.2").field(Field::PrivateIp, "10.9.0.2") => "I 10.9.0.2, E 203.0.113.10";
    an_unreadable_private_ip_is_a_refusal: open_vlan().field(Field::PrivateIp, "eth1") => "refused: AnnotationInvalid";
    vlan_ip_wins_over_private_ip:
        open_vlan().field(Field::PrivateIp, "10.9.0.1").declare("10.9.0.2") => "I 10.9.0.2, E 203.0.113.10";
}

#[test]
fn an_instance_carries_its_active_addresses_but_for_those_that_the_declaration_displaces() {
    let scene = addressed_vlan().private().vlan("b", "10.6.0.1/24").vlan("c", "10.5.0.1/24").inactive();
    let carried = scene.node_ip("10.9.0.2").declare("10.9.0.2").choose().unwrap().carried;
    assert_eq!(carried, [ip("192.168.140.7"), ip("10.6.0.1")]);
}
