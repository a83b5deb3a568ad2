use std::net::IpAddr;

use super::*;
use crate::{
    model::{Instance, InstanceId},
    nodes::rules::{
        Policy, claims,
        matching::{Clues, Suspect, identify},
    },
};

/// A Node and the instances that a search turned up. Instance N has 203.0.113.N, 192.168.140.N and 2001:db8::N.
struct Search {
    clues: Clues,
    reported: Vec<IpAddr>,
    found: Vec<(Instance, bool, Option<&'static str>)>,
    policy: Policy,
}

fn node(name: &str, scene: Scene) -> Search {
    let node = scene.with(|s| s.node.name = name.into()).node;
    Search {
        clues: Clues::of(&node),
        reported: claims::reported(&node).collect(),
        found: Vec::new(),
        policy: Policy::default(),
    }
}

impl Search {
    fn linode(mut self, label: &str) -> Self {
        let n = self.found.len() as u64 + 1;
        let instance = Instance {
            id: InstanceId(n),
            label: label.into(),
            ipv4: [ip(&format!("203.0.113.{n}")), ip(&format!("192.168.140.{n}"))].into(),
            slaac: Some(ip(&format!("2001:db8::{n}"))),
            ..plain().instance
        };
        self.found.push((instance, true, None));
        self
    }

    fn tagged(mut self, tag: &str) -> Self {
        self.found.last_mut().unwrap().0.tags = [tag.into()].into();
        self
    }

    fn outside_named_vpc(mut self) -> Self {
        self.found.last_mut().unwrap().1 = false;
        self
    }

    fn held(mut self) -> Self {
        self.found.last_mut().unwrap().2 = Some("other");
        self
    }

    fn tag_filter(mut self, tag: &str) -> Self {
        self.policy.tag = Some(tag.into());
        self
    }

    fn outcome(&self) -> String {
        let suspects: Vec<_> = (self.found.iter())
            .map(|(instance, vpc, held)| Suspect {
                instance,
                in_named_vpc: *vpc,
                held_by: held.map(Into::into),
                has_reported_address: instance.addresses().any(|ip| self.reported.contains(&ip)),
            })
            .collect();
        match identify(&self.clues, &suspects, &self.policy) {
            Ok((id, way)) => format!("{id} by {way:?}"),
            Err(problem) => {
                let named = self.found.iter().filter(|(instance, ..)| problem.message.contains(&instance.to_string()));
                format!("{:?} naming {:?}", problem.reason, Vec::from_iter(named.map(|(instance, ..)| instance.id.0)))
            }
        }
    }
}

table! {
    a_label_against_the_only_address_is_a_refusal:
        node("a", plain().reports("I 203.0.113.1")).linode("b").linode("a") => "InstanceAmbiguous naming [1, 2]";
    a_node_ip_is_left_to_the_address_rules:
        node("a", plain().node_ip("203.0.113.1")).linode("b").linode("a") => "2 by Label";
    so_is_kubelet_s_copy_of_an_earlier_one:
        node("a", plain().node_ip("10.9.0.1").reports("I 203.0.113.1")).linode("b").linode("a") => "2 by Label";
    a_label_with_an_address_of_its_own_beats_another_address:
        node("a", plain().reports("I 203.0.113.1, I 192.168.140.2")).linode("b").linode("a") => "2 by Label";
    an_address_of_no_instance_leaves_the_label_alone:
        node("a", plain().reports("I 198.51.100.1")).linode("a") => "1 by Label";
    an_address_beats_a_loose_label:
        node("a", plain().reports("I 203.0.113.2")).linode("A").linode("b") => "2 by Address";
    the_slaac_address_identifies: node("a", plain().node_ip("2001:db8::1")).linode("b") => "1 by Address";
    a_private_address_never_identifies:
        node("a", plain().node_ip("192.168.140.1")).linode("b") => "InstanceNotFound naming []";
    a_declared_address_never_identifies:
        node("a", plain().declare("203.0.113.1")).linode("b") => "InstanceNotFound naming []";
    case_and_underscores_are_loose: node("web-1", plain()).linode("Web_1") => "1 by LooseLabel";
    a_dotted_name_matches_by_its_first_part: node("web.example.com", plain()).linode("web") => "1 by LooseLabel";
    a_loose_label_that_another_node_holds_is_no_match:
        node("web", plain()).linode("Web").held() => "InstanceNotFound naming [1]";
    two_loose_labels_are_a_refusal:
        node("a-1", plain()).linode("A-1").linode("a_1") => "InstanceAmbiguous naming [1, 2]";
    two_addresses_are_a_refusal:
        node("a", plain().node_ip("203.0.113.1,2001:db8::2")).linode("b").linode("c")
        => "InstanceAmbiguous naming [1, 2]";
    an_untainted_node_is_adopted_by_exact_label: node("a", plain().initialized("")).linode("a") => "1 by Label";
    an_untainted_node_is_adopted_by_address:
        node("a", plain().initialized("E 203.0.113.1")).linode("b") => "1 by Address";
    an_untainted_node_is_not_adopted_loosely:
        node("a", plain().initialized("")).linode("A") => "InstanceNotFound naming []";
    the_tag_narrows_labels: node("a", plain()).linode("a").tag_filter("prod") => "InstanceNotFound naming [1]";
    the_tag_is_a_substring_in_any_case:
        node("a", plain()).linode("a").linode("A").tagged("k8s-Prod").tag_filter("prod") => "2 by LooseLabel";
    the_vpc_flags_narrow_labels: node("a", plain()).linode("a").outside_named_vpc() => "InstanceNotFound naming [1]";
    no_flag_narrows_addresses:
        node("a", plain().node_ip("203.0.113.1")).linode("a").outside_named_vpc().tag_filter("prod") => "1 by Address";
}
