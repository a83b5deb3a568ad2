use super::*;
use crate::{
    decision::{Networks, early::awaits_boot},
    model::{Field, Power},
};

impl Scene {
    fn early(&self) -> String {
        self.settle().map_or("waits".into(), |choice| show(&choice.addresses()))
    }

    fn awaits_boot(&self) -> bool {
        awaits_boot(&self.node, &self.instance, &self.choose().unwrap())
    }
}

fn in_vpc() -> Scene {
    plain().vpc(BLUE, "10.8.0.2")
}

fn unbooted() -> Scene {
    plain().vlan("k8s", "10.9.0.1/24").inactive().power(Power::Changing)
}

table! { by early;
    a_vpc_address_settles_without_the_unproven_public_ones: in_vpc().slaac() => "I 10.8.0.2";
    a_nat_proves_its_public_address:
        plain().natted_vpc(BLUE, "10.8.0.2", "203.0.113.10") => "I 10.8.0.2, E 203.0.113.10";
    a_linode_private_address_might_lead: in_vpc().private() => "waits";
    a_named_vpc_leads_either_way: in_vpc().private().vpc_name("blue") => "I 10.8.0.2";
    a_listed_node_ip_leads_either_way: in_vpc().private().vlan("k8s", "").node_ip("10.8.0.2") => "I 10.8.0.2";
    a_trusted_node_ip_leads_either_way:
        plain().vlan("k8s", "").node_ip("100.64.0.1").trust("100.64.0.0/10") => "I 100.64.0.1";
    a_public_node_ip_needs_no_vlan_address:
        plain().vlan("k8s", "10.9.0.1/24").node_ip("203.0.113.10") => "E 203.0.113.10";
    a_vlan_node_ip_is_unproven: plain().vlan("k8s", "10.9.0.1/24").node_ip("10.9.0.1") => "waits";
    a_vlan_ranks_below_a_vpc: in_vpc().vlan("k8s", "10.9.0.1/24") => "I 10.8.0.2";
    a_preferred_vlan_might_lead: in_vpc().vlan("k8s", "").prefer(Networks::Vlan(None)) => "waits";
    a_preferred_cidr_might_hold_a_vlan_address:
        in_vpc().vlan("k8s", "").prefer(Networks::Cidr(net("10.9.0.0/16"))) => "waits";
    a_user_s_private_ip_might_be_a_declaration: in_vpc().vlan("k8s", "").field(Field::PrivateIp, "10.9.0.1") => "waits";
    only_the_interfaces_say_which_vpc_address_is_primary: in_vpc().vpc(BLUE, "10.8.0.3").primary() => "waits";
    a_vlan_row_might_move_the_node_ip_into_the_external_subnet:
        plain().vlan("k8s", "10.9.0.1/24").node_ip("10.9.0.1").trust("10.0.0.0/8").external_subnet("10.9.0.0/16")
        => "waits";
    an_unlisted_status_address_might_be_on_the_vlan:
        plain().vlan("k8s", "10.9.0.1/24").node_ip("203.0.113.10").reports("E 10.9.0.1") => "waits";
    a_contested_address_is_not_settled: in_vpc().held("10.8.0.2") => "waits";
    a_booting_instance_is_not_settled: in_vpc().vpc(GREEN, "10.7.0.2").inactive().power(Power::Changing) => "waits";
}

table! { by awaits_boot;
    a_new_node_waits_for_inactive_rows_while_its_instance_boots: unbooted() => true;
    so_it_does_while_its_instance_is_off: unbooted().power(Power::Off) => true;
    a_node_ip_ends_the_wait: unbooted().node_ip("10.9.0.1") => false;
    a_running_instance_ends_the_wait: unbooted().power(Power::Running) => false;
    an_initialized_node_never_waits: unbooted().initialized("E 203.0.113.10") => false;
    active_rows_are_not_waited_for: in_vpc().power(Power::Changing) => false;
}
