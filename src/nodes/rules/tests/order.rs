use super::*;
use crate::{
    model::{Family, Link},
    nodes::rules::Networks,
};

/// One address of each class, listed in the reverse of their rank.
fn wired() -> Scene {
    plain().vlan("k8s", "10.9.0.1/24").vpc(BLUE, "10.8.0.2").private()
}

fn two_vlans() -> Scene {
    plain().vlan("b", "10.9.0.1/24").vlan("a", "10.6.0.1/24")
}

table! {
    a_single_node_ip_is_alone_in_its_type:
        wired().vpc(BLUE, "fd08::2").slaac().node_ip("10.9.0.1") => "I 10.9.0.1, E 203.0.113.10, E 2001:db8::10";
    a_pair_displaces_only_its_own_type_and_family:
        wired().slaac().node_ip("10.9.0.1,2001:db8::10") => "I 10.9.0.1, E 2001:db8::10, E 203.0.113.10";
    a_pair_stays_as_given:
        wired().slaac().node_ip("2001:db8::10,10.9.0.1").leading(Family::V4)
        => "E 2001:db8::10, I 10.9.0.1, E 203.0.113.10";
    keep_secondary_displaces_nothing:
        wired().node_ip("10.9.0.1").keep_secondary() => "I 10.9.0.1, I 192.168.140.7, I 10.8.0.2, E 203.0.113.10";
    the_node_ip_s_family_leads:
        plain().slaac().vlan("k8s", "").node_ip("fd00::1") => "I fd00::1, E 2001:db8::10, E 203.0.113.10";
    the_family_flag_beats_a_declaration:
        plain().slaac().vlan("k8s", "").vpc(BLUE, "fd08::2").declare("10.9.0.1").leading(Family::V6)
        => "I fd08::2, I 10.9.0.1, E 2001:db8::10, E 203.0.113.10";

    private_then_vpc_then_vlan_then_kept:
        wired().trust("100.64.0.0/10").reports("I 100.64.0.1")
        => "I 192.168.140.7, I 10.8.0.2, I 10.9.0.1, I 100.64.0.1, E 203.0.113.10";
    the_present_first_address_beats_the_classes:
        wired().initialized("I 10.9.0.1") => "I 10.9.0.1, I 192.168.140.7, I 10.8.0.2, E 203.0.113.10";
    a_named_vpc_beats_the_present_first_address:
        wired().vpc_name("blue").initialized("I 10.9.0.1") => "I 10.8.0.2, I 192.168.140.7, I 10.9.0.1, E 203.0.113.10";
    a_preference_beats_a_named_vpc:
        wired().vpc_name("blue").prefer(Networks::Vlan(None))
        => "I 10.9.0.1, I 10.8.0.2, I 192.168.140.7, E 203.0.113.10";
    a_declaration_beats_a_preference:
        wired().declare("10.9.0.1").prefer(Networks::Vpc(None))
        => "I 10.9.0.1, I 10.8.0.2, I 192.168.140.7, E 203.0.113.10";
    preferences_go_in_their_order:
        wired().prefer(Networks::Cidr(net("10.9.0.0/16"))).prefer(Networks::Private).vpc_name("blue")
        => "I 10.9.0.1, I 192.168.140.7, I 10.8.0.2, E 203.0.113.10";
    a_vlan_label_matches_in_any_case:
        two_vlans().prefer(Networks::Vlan(Some("A".into()))) => "I 10.6.0.1, I 10.9.0.1, E 203.0.113.10";
    a_vpc_label_picks_one_vpc:
        plain().vpc(BLUE, "10.8.0.2").vpc(GREEN, "10.7.0.2").prefer(Networks::Vpc(Some("green".into())))
        => "I 10.7.0.2, I 10.8.0.2, E 203.0.113.10";
    named_vpcs_go_in_the_flag_s_order:
        plain().vpc(BLUE, "10.8.0.2").vpc(GREEN, "10.7.0.2").vpc_name("green").vpc_name("blue")
        => "I 10.7.0.2, I 10.8.0.2, E 203.0.113.10";
    a_subnet_flag_narrows_its_vpc:
        plain().private().vpc(BLUE_SPARE, "10.8.1.2").vpc(BLUE, "10.8.0.2").vpc_name("blue").subnet_name("nodes")
        => "I 10.8.0.2, I 192.168.140.7, I 10.8.1.2, E 203.0.113.10";

    equals_keep_the_api_s_order: two_vlans() => "I 10.9.0.1, I 10.6.0.1, E 203.0.113.10";
    the_primary_flag_beats_the_api_s_order:
        plain().ipv4("203.0.113.11").link(Link::Public { address: Some(ip("203.0.113.11")) }).primary()
        => "E 203.0.113.11, E 203.0.113.10";
    the_order_on_the_node_beats_the_primary_flag:
        plain().private().vpc(BLUE, "10.8.0.2").primary().vpc(BLUE, "10.8.0.3")
            .initialized("I 192.168.140.7, I 10.8.0.3, I 10.8.0.2")
        => "I 192.168.140.7, I 10.8.0.3, I 10.8.0.2, E 203.0.113.10";
    the_first_external_ip_stays_first:
        plain().ipv4("203.0.113.11").initialized("E 203.0.113.11") => "E 203.0.113.11, E 203.0.113.10";
    an_address_on_two_networks_ranks_as_the_better_class:
        plain().vlan("a", "10.6.0.1/24").vlan("b", "10.8.0.2/24").vpc(BLUE, "10.8.0.2")
        => "I 10.8.0.2, I 10.6.0.1, E 203.0.113.10";
}
