//! Histories: a claim is published, and then changed.

use super::*;
use crate::model::{Field, Power};

fn open_vlan() -> Scene {
    plain().private().vlan("k8s", "")
}

fn addressed_vlan() -> Scene {
    plain().vlan("k8s", "10.9.0.1/24")
}

impl Scene {
    fn without(self, field: Field) -> Self {
        self.with(|s| s.node.fields[field as usize] = None)
    }

    fn unwired(self) -> Self {
        self.with(|s| s.interfaces.rows = Box::default())
    }

    fn sources(self) -> String {
        self.written().node.field(Field::AddressSources).unwrap_or("absent").into()
    }

    fn copy(self) -> String {
        self.written().node.field(Field::VlanIp).unwrap_or("absent").into()
    }
}

table! {
    a_corrected_declaration_replaces_a_typo_outside_the_prefix:
        addressed_vlan().declare("10.90.0.5").written().declare("10.9.0.5") => "I 10.9.0.5, E 203.0.113.10";
    so_it_does_on_a_node_that_has_no_sources_yet:
        addressed_vlan().initialized("I 10.90.0.5").declare("10.9.0.5") => "I 10.9.0.5, E 203.0.113.10";
    a_verified_node_ip_wins_after_the_vlan_is_renumbered:
        plain().vlan("k8s", "10.20.0.1/24").initialized("I 10.9.0.1").node_ip("10.20.0.1") => "I 10.20.0.1, E 203.0.113.10";
    a_verified_node_ip_wins_after_a_move_to_a_vpc:
        addressed_vlan().node_ip("10.9.0.1").written().unwired().vpc(BLUE, "10.8.0.2").node_ip("10.8.0.2")
        => "I 10.8.0.2, E 203.0.113.10";
    a_claim_that_does_not_come_first_excuses_no_unproven_address:
        addressed_vlan().initialized("I 10.5.0.1").node_ip("203.0.113.10") => "refused: AddressNotOnInstance";
    a_correction_that_is_held_is_refused_for_that:
        addressed_vlan().initialized("I 10.5.0.1").declare("10.9.0.5").held("10.9.0.5") => "refused: AddressInUse";

    a_removed_declaration_takes_its_address_along:
        open_vlan().declare("10.90.0.5").written().without(Field::VlanIp) => "I 192.168.140.7, E 203.0.113.10";
    so_it_does_beside_an_ipam_address:
        addressed_vlan().declare("10.90.0.5").written().without(Field::VlanIp) => "I 10.9.0.1, E 203.0.113.10";
    so_it_does_inside_a_trusted_network:
        open_vlan().trust("10.0.0.0/8").declare("10.90.0.5").written().declare("10.9.0.5")
        => "I 10.9.0.5, I 192.168.140.7, E 203.0.113.10";
    so_it_does_once_a_node_of_an_earlier_release_has_been_seen:
        open_vlan().initialized("I 10.90.0.5").declare("10.90.0.5").written().without(Field::VlanIp)
        => "I 192.168.140.7, E 203.0.113.10";
    one_family_can_be_withdrawn_alone:
        open_vlan().declare("10.9.0.5,fd00::5").written().declare("10.9.0.5")
        => "I 10.9.0.5, I 192.168.140.7, E 203.0.113.10";
    a_replaced_node_ip_is_no_secondary_address:
        open_vlan().keep_secondary().node_ip("10.90.0.5").written().node_ip("10.9.0.5")
        => "I 10.9.0.5, I 192.168.140.7, E 203.0.113.10";
    a_public_node_ip_replaces_one_too:
        open_vlan().node_ip("10.90.0.5").written().node_ip("203.0.113.10") => "E 203.0.113.10, I 192.168.140.7";
    a_removed_node_ip_leaves_its_address:
        open_vlan().node_ip("10.9.0.5").written().without(Field::NodeIp).written()
        => "I 10.9.0.5, I 192.168.140.7, E 203.0.113.10";
    the_next_node_ip_still_replaces_it:
        open_vlan().keep_secondary().node_ip("10.9.0.5").written().without(Field::NodeIp).written().node_ip("10.9.0.6")
        => "I 10.9.0.6, I 192.168.140.7, E 203.0.113.10";
    an_address_stays_while_another_claim_names_it:
        open_vlan().node_ip("10.9.0.5").declare("10.9.0.5").written().without(Field::VlanIp)
        => "I 10.9.0.5, E 203.0.113.10";
    an_address_that_came_before_its_declaration_outlives_it:
        open_vlan().initialized("I 10.9.0.5").written().declare("10.9.0.5").written().restarted().written()
            .without(Field::VlanIp)
        => "I 10.9.0.5, I 192.168.140.7, E 203.0.113.10";
    so_does_one_that_a_new_node_reported:
        open_vlan().reports("I 10.9.0.5").declare("10.9.0.5").written().without(Field::VlanIp)
        => "I 10.9.0.5, I 192.168.140.7, E 203.0.113.10";
    a_change_during_a_reboot_is_not_forgotten:
        open_vlan().declare("10.90.0.5").written().without(Field::VlanIp).power(Power::Changing).written()
            .power(Power::Running)
        => "I 192.168.140.7, E 203.0.113.10";

    forged_sources_vouch_for_nothing:
        addressed_vlan().initialized("I 10.5.0.1").field(Field::AddressSources, "status=10.5.0.1,node-ip=10.5.0.1")
        => "refused: AddressNotOnInstance";
    forged_sources_remove_no_listed_address:
        addressed_vlan().initialized("I 10.9.0.1").field(Field::AddressSources, "vlan-ip=10.9.0.1")
        => "I 10.9.0.1, E 203.0.113.10";
    unknown_entries_among_the_sources_are_skipped:
        open_vlan().initialized("I 10.9.0.5, I 10.9.0.6")
            .field(Field::AddressSources, "dhcp=10.9.0.6,,=,vlan-ip=ten, vlan-ip = 10.9.0.5 ")
        => "I 192.168.140.7, I 10.9.0.6, E 203.0.113.10";

    a_corrected_private_ip_moves_the_node_that_it_had_placed:
        open_vlan().field(Field::PrivateIp, "10.90.0.5").written().field(Field::PrivateIp, "10.9.0.5")
        => "I 10.9.0.5, I 192.168.140.7, E 203.0.113.10";
}

table! { by sources;
    listed_claims_need_no_sources: addressed_vlan().node_ip("10.9.0.1").declare("10.9.0.1") => "absent";
    nor_does_what_kubelet_reports: open_vlan().reports("I 10.9.0.1") => "absent";
    the_stored_format_is_fixed:
        open_vlan().node_ip("10.9.0.1,FD00::01").field(Field::PrivateIp, "10.9.0.1/24")
        => "node-ip=10.9.0.1,node-ip=fd00::1,vlan-ip=10.9.0.1,private-ip=10.9.0.1";
    an_earlier_report_is_stored_with_the_claim:
        open_vlan().reports("I 10.9.0.1").declare("10.9.0.1") => "vlan-ip=10.9.0.1,status=10.9.0.1";
    the_sources_go_with_their_address: open_vlan().declare("10.9.0.1").written().without(Field::VlanIp) => "absent";
    a_refusal_leaves_the_sources_alone: open_vlan().declare("10.9.0.1").written().declare("ten") => "vlan-ip=10.9.0.1";
}

fn copied() -> Scene {
    addressed_vlan().private().field(Field::PrivateIp, "10.90.0.5").written()
}

table! { by copy;
    the_copy_follows_a_corrected_private_ip: copied().field(Field::PrivateIp, "10.9.0.5/24") => "10.9.0.5";
    the_copy_goes_when_the_correction_is_listed: copied().field(Field::PrivateIp, "10.9.0.1") => "absent";
    the_copy_survives_the_go_ccm_s_value: copied().field(Field::PrivateIp, "192.168.140.7") => "10.90.0.5";
    the_copy_follows_again_after_that:
        copied().field(Field::PrivateIp, "192.168.140.7").written().field(Field::PrivateIp, "10.9.0.5") => "10.9.0.5";
    a_user_s_vlan_ip_follows_nothing:
        copied().declare("10.9.0.7").written().field(Field::PrivateIp, "10.9.0.5") => "10.9.0.7";
}
