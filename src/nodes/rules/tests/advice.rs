use super::*;
use crate::nodes::rules::Problem;

fn on_vlan() -> Scene {
    plain().vlan("k8s", "10.9.0.1/24")
}

impl Scene {
    fn problem(&self) -> Problem {
        self.choose().unwrap().refusal.unwrap()
    }

    /// The sentence after the diagnosis, and the command.
    fn advice(&self) -> String {
        let Problem { message, command, .. } = self.problem();
        let (_, fixes) = message.split_once("(public). ").unwrap();
        let first = fixes.split(". ").next().unwrap().trim_end_matches('.');
        format!("{first} | {}", command.as_deref().unwrap_or("no command"))
    }
}

const CORRECT: &str = "To fix it, correct kubelet's --node-ip | no command";

fn trust(step: &str) -> String {
    format!(
        "If it is an overlay address, {step} (flag --trusted-node-cidrs), or the overlay's real network | no command"
    )
}

table! { by advice;
    an_address_on_the_vlan_is_to_be_declared:
        on_vlan().node_ip("10.9.0.2")
        => "If the machine has it on a VLAN, annotate the Node with node.k8s.linode.com/vlan-ip=10.9.0.2; we cannot \
            tell whether a Linode outside the cluster has it too | \
            kubectl annotate --overwrite node node-a node.k8s.linode.com/vlan-ip=10.9.0.2";
    a_tailscale_address_gets_the_chart_value_even_beside_a_vlan:
        on_vlan().node_ip("100.101.2.3") => trust(r#"set the chart value trustedNodeCIDRs: ["100.64.0.0/10"]"#);
    a_tailscale_ipv6_address_gets_its_block:
        plain().node_ip("fd7a:115c:a1e0:ab12::1")
        => trust(r#"set the chart value trustedNodeCIDRs: ["fd7a:115c:a1e0::/48"]"#);
    another_overlay_gets_the_usual_subnet_and_keeps_what_is_trusted:
        plain().node_ip("10.44.0.7").trust("100.64.0.0/10")
        => trust(r#"add "10.44.0.0/24" to the chart value trustedNodeCIDRs"#);
    a_public_address_may_be_a_stranger_s: on_vlan().node_ip("198.51.100.1") => CORRECT;
    a_linode_private_address_may_be_a_stranger_s: on_vlan().node_ip("192.168.140.9") => CORRECT;
    an_address_in_the_vpc_is_linode_s_to_assign:
        on_vlan().vpc(BLUE, "10.8.0.2").vpc_prefix("10.8.0.0/24").node_ip("10.8.0.9") => CORRECT;
    an_address_outside_the_vlan_s_prefix_is_not_pinned: on_vlan().node_ip("10.90.0.1") => CORRECT;
    nor_is_a_node_ip_that_the_api_has_replaced: on_vlan().initialized("I 10.9.0.2").node_ip("10.9.0.2") => CORRECT;
    nor_is_one_from_before_a_move_to_a_vpc:
        plain().vpc(BLUE, "10.8.0.2").initialized("I 10.9.0.2").node_ip("10.9.0.2") => CORRECT;
    nor_is_a_first_address_from_before_a_renumbering:
        on_vlan().initialized("I 10.5.0.1")
        => "To fix it, name the machine's present address in kubelet's --node-ip or annotation vlan-ip | no command";
    a_declaration_without_a_vlan_is_to_be_removed:
        plain().declare("10.9.0.1")
        => "Remove annotation node.k8s.linode.com/vlan-ip, which needs a VLAN interface, or give the Linode one | \
            kubectl annotate node node-a node.k8s.linode.com/vlan-ip-";
}

#[test]
fn another_instance_s_address_is_named_with_its_owner_and_one_fix() {
    let problem = on_vlan().node_ip("10.9.0.2").owned("10.9.0.2", "Worker_B").problem();
    assert_eq!(
        problem.message,
        "node-ip 10.9.0.2 is refused: it belongs to Linode 202 (Worker_B), which is Node node-b. Linode 101 (node-a) \
         has 10.9.0.1 (VLAN k8s), 203.0.113.10 (public). To fix it, correct kubelet's --node-ip."
    );
    assert_eq!(problem.command, None);
}

#[test]
fn another_node_s_unlisted_address_is_not_offered_either() {
    for address in ["10.9.0.2", "100.64.0.2"] {
        let scene = on_vlan().node_ip(address).held(address);
        assert!(scene.problem().message.contains("the first InternalIP of Node node-b"));
        assert_eq!(scene.advice(), CORRECT);
    }
}

#[test]
fn a_name_and_node_ip_that_agree_against_the_provider_id_mean_a_new_node() {
    let scene = |label| plain().node_ip("192.168.140.9").owned("192.168.140.9", label);
    for label in ["node-a", "Node_A"] {
        let scene = scene(label).initialized("I 192.168.140.9");
        assert_eq!(scene.outcome(), "refused: InstanceMismatch");
        let Problem { message, command, .. } = scene.problem();
        assert!(message.contains("Linode 202") && message.contains("delete the Node and restart kubelet"), "{message}");
        assert_eq!(command.unwrap(), "kubectl delete node node-a");
    }
    assert_eq!(scene("node-b").initialized("").outcome(), "refused: AddressNotOnInstance");
    assert_eq!(scene("Node_A").outcome(), "refused: AddressNotOnInstance");
}

#[test]
fn a_clone_is_told_to_change_its_ipam_address() {
    let Problem { message, command, .. } = on_vlan().held("10.9.0.1").problem();
    assert!(message.contains("change the IPAM address") && !message.contains("vlan-ip"), "{message}");
    assert_eq!(command, None);
}

#[test]
fn a_vlan_without_ipam_is_among_what_the_instance_has() {
    let message = on_vlan().vlan("backup", "").node_ip("198.51.100.1").problem().message;
    assert!(message.contains("has VLAN backup without IPAM, 10.9.0.1 (VLAN k8s), 203.0.113.10"), "{message}");
}

#[test]
fn an_unreadable_annotation_is_to_be_corrected_before_it_is_removed() {
    let Problem { message, command, .. } = on_vlan().declare("10.9.0.0/24").problem();
    assert!(message.contains(r#""10.9.0.0/24", which is the network or broadcast address"#), "{message}");
    assert!(message.ends_with("remove it."), "{message}");
    assert!(command.unwrap().contains(r#"vlan-ip="${VLAN_IP:?"#));
}
