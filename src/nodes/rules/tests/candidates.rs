use super::*;
use crate::{model::Link, nodes::rules::Networks};

table! {
    a_plain_instance_has_its_public_addresses: plain().slaac() => "E 203.0.113.10, E 2001:db8::10";
    the_linode_private_address_is_internal: plain().private() => "I 192.168.140.7, E 203.0.113.10";
    a_public_block_next_to_rfc_1918_is_external: plain().ipv4("172.104.0.9") => "E 203.0.113.10, E 172.104.0.9";
    a_vlan_address_loses_its_prefix: plain().vlan("k8s", "10.9.0.1/24") => "I 10.9.0.1, E 203.0.113.10";
    a_vlan_address_need_not_be_private: plain().vlan("k8s", "198.51.100.1/24") => "I 198.51.100.1, E 203.0.113.10";
    vpc_ipv6_takes_its_type_from_is_public:
        plain().vpc(BLUE, "2001:db8:1::2").public_vpc(GREEN, "2001:db8:2::2")
        => "I 2001:db8:1::2, E 203.0.113.10, E 2001:db8:2::2";
    assigned_addresses_need_a_public_interface:
        plain().private().slaac().no_public_interface().vlan("k8s", "10.9.0.1/24") => "I 10.9.0.1";
    a_nat_carries_only_its_own_public_address:
        plain().ipv4("203.0.113.11").slaac().no_public_interface().natted_vpc(BLUE, "10.8.0.2", "203.0.113.11")
        => "I 10.8.0.2, E 203.0.113.11";
    an_unbooted_nat_carries_nothing:
        plain().no_public_interface().vlan("k8s", "10.9.0.1/24").natted_vpc(BLUE, "10.8.0.2", "203.0.113.10").inactive()
        => "I 10.9.0.1";
    a_shared_address_is_no_candidate:
        plain().ipv4("203.0.113.99").link(Link::Shared { address: ip("203.0.113.99") }) => "E 203.0.113.10";
    a_link_local_address_is_no_candidate: plain().vlan("k8s", "169.254.0.1/16") => "E 203.0.113.10";
    an_address_on_two_networks_appears_once:
        plain().vlan("k8s", "10.8.0.2/24").vpc(BLUE, "10.8.0.2") => "I 10.8.0.2, E 203.0.113.10";
    nothing_to_publish_is_a_refusal: plain().no_public_interface().vlan("k8s", "") => "refused: NoAddress";

    unbooted_rows_volunteer_nothing:
        plain().vlan("k8s", "10.9.0.1/24").inactive().vpc(BLUE, "10.8.0.2").inactive() => "E 203.0.113.10";
    an_unbooted_row_vouches_for_the_node_ip:
        plain().vlan("k8s", "10.9.0.1/24").inactive().node_ip("10.9.0.1") => "I 10.9.0.1, E 203.0.113.10";
    an_unbooted_row_vouches_for_a_status_address:
        plain().vlan("k8s", "10.9.0.1/24").inactive().initialized("I 10.9.0.1") => "I 10.9.0.1, E 203.0.113.10";
    an_unbooted_row_vouches_inside_the_linode_private_block_too:
        plain().vlan("k8s", "192.168.200.1/24").inactive().initialized("I 192.168.200.1")
        => "I 192.168.200.1, E 203.0.113.10";
    a_booted_row_wins_over_its_unbooted_twin:
        plain().vlan("k8s", "10.9.0.1/24").inactive().vlan("k8s", "10.9.0.1/24") => "I 10.9.0.1, E 203.0.113.10";

    a_public_node_ip_is_external_only: plain().node_ip("203.0.113.10").reports("I 203.0.113.10") => "E 203.0.113.10";
    an_unlisted_external_ip_is_dropped: plain().initialized("E 198.51.100.7") => "E 203.0.113.10";
    the_external_subnet_makes_private_addresses_external:
        plain().private().external_subnet("192.168.128.0/17") => "E 203.0.113.10, E 192.168.140.7";
    the_external_subnet_moves_no_vpc_address_that_is_already_internal:
        plain().vpc(BLUE, "10.8.0.2").external_subnet("10.0.0.0/8").initialized("I 10.8.0.2")
        => "I 10.8.0.2, E 203.0.113.10";
    the_external_subnet_takes_an_address_that_the_node_ip_displaces:
        plain().private().vpc(BLUE, "10.8.0.2").external_subnet("10.0.0.0/8").node_ip("192.168.140.7")
            .initialized("I 10.8.0.2")
        => "I 192.168.140.7, E 203.0.113.10, E 10.8.0.2";
    excluded_addresses_are_dropped:
        plain().private().slaac().exclude("192.168.0.0/16").exclude("::/0") => "E 203.0.113.10";
    an_excluded_node_ip_is_a_refusal:
        plain().private().node_ip("192.168.140.7").exclude("192.168.0.0/16") => "refused: AddressUnusable";

    a_removed_linode_private_address_is_stale:
        plain().vlan("k8s", "").initialized("I 192.168.140.7, E 203.0.113.10") => "E 203.0.113.10";
    a_renumbered_vlan_address_is_stale_although_trusted:
        plain().vlan("k8s", "10.9.0.2/24").trust("10.0.0.0/8").initialized("I 10.9.0.1")
        => "I 10.9.0.2, E 203.0.113.10";
    an_equal_trusted_prefix_saves_no_address:
        plain().vlan("k8s", "10.9.0.2/24").trust("10.9.0.0/24").initialized("I 10.9.0.1")
        => "I 10.9.0.2, E 203.0.113.10";
    a_longer_trusted_prefix_saves_an_address_inside_a_vlan:
        plain().vlan("k8s", "10.0.0.5/11").trust("10.8.0.0/24").initialized("I 10.8.0.4")
        => "I 10.8.0.4, I 10.0.0.5, E 203.0.113.10";
    a_longer_trusted_prefix_saves_an_address_inside_a_vpc:
        plain().vpc(BLUE, "10.8.0.3").vpc_prefix("10.8.0.0/16").trust("10.8.9.0/24").initialized("I 10.8.9.2")
        => "I 10.8.9.2, I 10.8.0.3, E 203.0.113.10";
    a_longer_trusted_prefix_saves_an_address_inside_the_linode_private_block:
        plain().trust("192.168.200.0/24").initialized("I 192.168.200.4") => "I 192.168.200.4, E 203.0.113.10";
    a_trusted_prefix_must_be_longer_than_every_other:
        plain().vlan("k8s", "192.168.200.1/24").trust("192.168.192.0/18").initialized("I 192.168.200.4")
        => "I 192.168.200.1, E 203.0.113.10";
    a_renumbered_vpc_address_is_stale:
        plain().vpc(BLUE, "10.8.0.3").vpc_prefix("10.8.0.0/24").initialized("I 10.8.0.2")
        => "I 10.8.0.3, E 203.0.113.10";
    an_unbooted_row_does_not_vouch_against_the_booted_one:
        plain().vlan("k8s", "10.9.0.1/24").inactive().vlan("k8s", "10.9.0.2/24").initialized("I 10.9.0.1")
        => "I 10.9.0.2, E 203.0.113.10";
    an_unbooted_row_makes_nothing_stale:
        plain().vlan("k8s", "10.9.0.2/24").inactive().trust("10.0.0.0/8").initialized("I 10.9.0.1")
        => "I 10.9.0.1, E 203.0.113.10";
    prefixes_read_after_a_boot_make_no_unbooted_row_stale:
        plain().vpc(BLUE, "10.8.0.2").inactive().vpc_prefix("10.8.0.2/24").initialized("I 10.8.0.2")
        => "I 10.8.0.2, E 203.0.113.10";
    staleness_in_a_vpc_waits_for_the_prefixes:
        plain().vpc(BLUE, "10.8.0.3").unread().initialized("I 10.8.0.2") => "needs Routes";
    listed_addresses_need_no_further_read:
        plain().slaac().vpc(BLUE, "10.8.0.2").unread().initialized("I 10.8.0.2")
        => "I 10.8.0.2, E 203.0.113.10, E 2001:db8::10";

    a_public_node_ip_keeps_vlans_and_vpcs_out:
        plain().vlan("k8s", "10.9.0.1/24").vpc(BLUE, "10.8.0.2").node_ip("203.0.113.10") => "E 203.0.113.10";
    a_public_node_ip_keeps_the_linode_private_address:
        plain().private().vlan("k8s", "10.9.0.1/24").node_ip("203.0.113.10") => "E 203.0.113.10, I 192.168.140.7";
    an_initialized_public_node_stays_public:
        plain().vlan("k8s", "10.9.0.1/24").initialized("E 203.0.113.10") => "E 203.0.113.10";
    a_node_that_loses_its_public_interface_takes_its_vlan:
        plain().no_public_interface().vlan("k8s", "10.9.0.1/24").initialized("E 203.0.113.10") => "I 10.9.0.1";
    a_new_node_s_public_status_decides_nothing:
        plain().vlan("k8s", "10.9.0.1/24").reports("E 203.0.113.10") => "I 10.9.0.1, E 203.0.113.10";
    a_public_cluster_takes_a_declared_address:
        plain().vlan("k8s", "").declare("10.9.0.1").node_ip("203.0.113.10") => "E 203.0.113.10, I 10.9.0.1";
    a_public_cluster_takes_a_named_vpc:
        plain().vpc(BLUE, "10.8.0.2").vpc(GREEN, "10.7.0.2").vpc_name("Green").node_ip("203.0.113.10")
        => "E 203.0.113.10, I 10.7.0.2";
    a_public_cluster_takes_a_preferred_vlan:
        plain().vlan("k8s", "10.9.0.1/24").prefer(Networks::Vlan(None)).initialized("E 203.0.113.10")
        => "I 10.9.0.1, E 203.0.113.10";
    a_public_node_ip_takes_away_no_vpc_address_in_use:
        plain().vpc(BLUE, "10.8.0.2").node_ip("203.0.113.10").initialized("E 203.0.113.10, I 10.8.0.2")
        => "E 203.0.113.10, I 10.8.0.2";
}
