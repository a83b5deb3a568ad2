use super::{Applicant, Application, Holdings, judge};
use crate::{
    certificates::model::{Contents, Flaw, SigningRequest},
    model::{InstanceId, Link, Provider},
    nodes::rules::tests::table,
    nodes::rules::{
        policy::Selector,
        tests::scene::{ID, Scene, ip, plain},
    },
};

/// A request of node-a's kubelet.
struct Filed {
    request: SigningRequest,
    scene: Scene,
    others: Vec<Scene>,
}

impl Scene {
    /// What does not parse as an IP address is a DNS name.
    fn asks(self, names: &str) -> Filed {
        let user = format!("system:node:{}", self.node.name);
        let mut contents =
            Contents { common_name: user.clone(), organization: "system:nodes".into(), ..Contents::default() };
        for name in names.split_whitespace() {
            match name.parse() {
                Ok(ip) => contents.ips.push(ip),
                Err(_) => contents.dns_names.push(name.into()),
            }
        }
        let groups = vec!["system:authenticated".into(), "system:nodes".into()];
        let usages = vec!["digital signature".into(), "server auth".into()];
        Filed { request: SigningRequest { user, groups, usages, contents: Ok(contents) }, scene: self, others: vec![] }
    }

    fn called(self, name: &str, label: &str) -> Self {
        self.with(|scene| {
            scene.node.name = name.into();
            scene.instance.label = label.into();
        })
    }
}

fn joined() -> Scene {
    plain().initialized("E 203.0.113.10")
}

fn honest() -> Filed {
    joined().asks("node-a 203.0.113.10")
}

fn on_overlay() -> Scene {
    plain().trust("100.64.0.0/10").initialized("I 100.64.0.1")
}

/// Another Node, on an instance of its own.
fn neighbour(status: &str) -> Scene {
    plain().called("node-b", "node-b").initialized(status).with(|scene| {
        scene.instance.id = InstanceId(202);
        scene.instance.ipv4 = [ip("203.0.113.20")].into();
        scene.node.provider = Provider::Linode(InstanceId(202));
    })
}

impl Filed {
    fn with(mut self, edit: impl FnOnce(&mut SigningRequest)) -> Self {
        edit(&mut self.request);
        self
    }

    fn subject(self, common_name: &str, organization: &str) -> Self {
        self.with(|request| {
            let contents = request.contents.as_mut().unwrap();
            contents.common_name = common_name.into();
            contents.organization = organization.into();
        })
    }

    fn usages(self, usages: &str) -> Self {
        self.with(|request| request.usages = usages.split(", ").map(String::from).collect())
    }

    fn beside(mut self, other: Scene) -> Self {
        self.others.push(other);
        self
    }

    /// `approved`, or the name of the objection.
    fn outcome(&self) -> String {
        let mut holdings = Holdings::default();
        for scene in self.others.iter().chain([&self.scene]) {
            holdings.record(&scene.node, Some(scene.instance.id), Some(&scene.choose().unwrap()));
        }
        let (scene, choice) = (&self.scene, self.scene.choose().unwrap());
        let in_named_vpc = scene.policy.vpcs.is_empty();
        let applicant = Applicant { node: &scene.node, instance: &scene.instance, choice: &choice, in_named_vpc };
        let contents = Application::of(self.request.clone()).contents;
        match contents.and_then(|contents| judge(&contents, applicant, &holdings, &scene.policy)) {
            Ok(()) => "approved".into(),
            Err(objection) => format!("{objection:?}").split(['(', ' ']).next().unwrap().into(),
        }
    }

    fn concerns(&self) -> String {
        Application::of(self.request.clone()).node.as_deref().unwrap_or("nobody").into()
    }
}

// Who asks, and for what.
table! {
    kubelets_own_request: honest() => "approved";
    an_rsa_key_adds_a_usage: honest().usages("key encipherment, server auth, digital signature") => "approved";
    client_auth: honest().usages("server auth, digital signature, client auth") => "Usages";
    no_server_auth: honest().usages("digital signature, key encipherment") => "Usages";
    one_usage_twice: honest().usages("server auth, server auth") => "Usages";
    another_user: honest().with(|request| request.user = "admin".into()).subject("admin", "system:nodes") => "Requester";
    outside_the_group: honest().with(|request| request.groups.truncate(1)) => "Requester";
    for_another_node: honest().subject("system:node:node-b", "system:nodes") => "Subject";
    in_another_letter_case: honest().subject("system:node:NODE-A", "system:nodes") => "Subject";
    for_another_group: honest().subject("system:node:node-a", "system:masters") => "Subject";
    a_flaw: honest().with(|request| request.contents = Err(Flaw::Authority)) => "Flaw";
    no_names: joined().asks("") => "NoNames";
}

table! {
    by concerns;
    the_requesters_node_gets_the_event: honest().subject("system:node:node-b", "system:nodes") => "node-a";
    or_else_the_subjects: honest().with(|request| request.user = "admin".into()) => "node-a";
    or_else_none: honest().with(|request| request.user = "admin".into()).subject("web", "ops") => "nobody";
}

// The Node and its names.
table! {
    a_new_node: plain().asks("node-a") => "NotInitialized";
    a_refused_node: joined().node_ip("10.1.1.1").asks("node-a") => "Refused";
    the_provider_id_of_another_machine: joined().called("node-a", "database").asks("203.0.113.10") => "Label";
    a_label_that_only_starts_alike: joined().called("node-a", "node-a.example.com").asks("node-a") => "Label";
    a_loose_label: joined().called("node-a.example.com", "Node_A").asks("node-a.example.com Node_A") => "approved";
    dns_has_no_letter_case: joined().asks("NODE-A") => "approved";
    the_loose_form_is_no_name: joined().called("node-a.example.com", "Node_A").asks("node-a") => "DnsName";
    a_foreign_name: joined().asks("node-a kubernetes.default.svc") => "DnsName";
    a_subdomain: joined().asks("node-a.example.com") => "DnsName";
    a_wildcard: joined().asks("*.node-a") => "DnsName";
    a_name_with_a_nul: joined().asks("node-a\0.example.com") => "DnsName";
    kubelets_hostname_is_its_own_word:
        joined().with(|scene| scene.node.hostname = Some("bank".into())).asks("bank") => "DnsName";
    another_node_on_the_instance: honest().beside(joined().called("node-a.old", "node-a")) => "SharedInstance";
    a_new_node_matched_with_the_instance: honest().beside(plain().called("node-a.new", "node-a")) => "SharedInstance";
    a_node_that_only_names_the_instance: honest().beside(joined().called("intruder", "node-a")) => "approved";
    an_instance_without_the_tag: joined().with(|scene| scene.policy.tag = Some("prod".into())).asks("node-a") => "OutsideCluster";
    an_instance_outside_the_vpc:
        joined().with(|scene| scene.policy.vpcs = vec![Selector::Id(7)]).asks("node-a") => "OutsideCluster";
    a_services_name: joined().called("vault.vault.svc", "vault").asks("vault.vault.SVC") => "ClusterDnsName";
    a_services_full_name:
        joined().called("db.prod.svc.cluster.local", "db").asks("db.prod.svc.cluster.local") => "ClusterDnsName";
    a_pods_name: joined().called("10-0-0-1.prod.pod", "10-0-0-1").asks("10-0-0-1.prod.pod") => "ClusterDnsName";
    the_api_server: joined().called("kubernetes.default", "kubernetes").asks("kubernetes.default") => "ClusterDnsName";
    the_api_server_as_a_label: joined().called("kubernetes.lan", "Kubernetes").asks("Kubernetes") => "ClusterDnsName";
    a_host_called_svc: joined().called("svc.pods.example.com", "svc").asks("svc.pods.example.com svc") => "approved";
}

// The addresses.
table! {
    every_listed_address:
        joined().private().slaac().vlan("k8s", "10.9.0.1/24")
            .asks("10.9.0.1 192.168.140.7 203.0.113.10 2001:db8::10") => "approved";
    one_that_the_node_ip_displaces:
        joined().private().vlan("k8s", "10.9.0.1/24").node_ip("10.9.0.1").asks("192.168.140.7") => "approved";
    one_that_is_excluded: joined().private().exclude("192.168.128.0/17").asks("192.168.140.7") => "approved";
    one_in_a_routed_range: joined().routed("2001:db8:1::/64").node_ip("2001:db8:1::5").asks("2001:db8:1::5") => "approved";
    one_foreign_among_good_ones: joined().asks("203.0.113.10 10.96.0.1") => "ForeignAddress";
    loopback: joined().trust("0.0.0.0/0").reports("E 203.0.113.10, I 203.0.113.10, I 127.0.0.1").asks("127.0.0.1")
        => "ForeignAddress";
    an_external_ip_that_kubelet_wrote: joined().reports("E 198.51.100.7").asks("198.51.100.7") => "ForeignAddress";
    an_inferred_one: joined().vlan("k8s", "").node_ip("10.96.0.1").asks("10.96.0.1") => "Unverified";
    a_declared_one: joined().vlan("k8s", "").declare("10.96.0.1").asks("10.96.0.1") => "Unverified";
    one_of_an_unbooted_profile: joined().vlan("k8s", "10.9.0.1/24").inactive().asks("10.9.0.1") => "ForeignAddress";
    a_failover_address:
        joined().ipv4("198.51.100.7").link(Link::Shared { address: ip("198.51.100.7") }).asks("198.51.100.7")
            => "ForeignAddress";
    an_excluded_failover_address:
        joined().ipv4("198.51.100.7").link(Link::Shared { address: ip("198.51.100.7") }).exclude("198.51.100.0/24")
            .asks("198.51.100.7") => "ForeignAddress";
    a_neighbours: joined().asks("203.0.113.20").beside(neighbour("")) => "SharedAddress";
    a_neighbour_cannot_block_a_verified_one: honest().beside(neighbour("E 203.0.113.10")) => "approved";
    an_unused_one_that_a_neighbour_uses:
        joined().private().vlan("k8s", "10.9.0.1/24").node_ip("192.168.140.7").asks("10.9.0.1")
            .beside(neighbour("I 10.9.0.1").vlan("k8s", "10.9.0.1/24")) => "SharedAddress";

    a_trusted_one: on_overlay().asks("100.64.0.1").beside(neighbour("I 100.64.0.2")) => "approved";
    an_inferred_one_that_is_trusted_too: on_overlay().vlan("k8s", "").asks("100.64.0.1") => "approved";
    a_trusted_one_that_is_not_on_the_node: on_overlay().asks("100.64.0.9") => "ForeignAddress";
    a_trusted_one_on_two_nodes:
        on_overlay().asks("100.64.0.1").beside(neighbour("I 100.64.0.2, I 100.64.0.1")) => "SharedAddress";
    a_trusted_one_that_linode_lists_for_a_neighbour:
        on_overlay().asks("100.64.0.1").beside(neighbour("E 203.0.113.20").vlan("k8s", "100.64.0.1/24"))
            => "SharedAddress";
}

#[test]
fn a_node_that_changes_or_leaves_holds_nothing_old() {
    let (scene, twin) = (joined(), joined().called("node-a.twin", "node-a"));
    let choice = scene.choose().unwrap();
    let applicant = Applicant { node: &scene.node, instance: &scene.instance, choice: &choice, in_named_vpc: true };
    let approves = |holdings: &Holdings| judge(&Contents::default(), applicant, holdings, &scene.policy).is_ok();
    let mut holdings = Holdings::default();
    holdings.record(&twin.node, Some(ID), None);
    assert!(!approves(&holdings));
    holdings.record(&neighbour("").called("node-a.twin", "node-b").node, None, None);
    assert!(approves(&holdings));
    holdings.record(&twin.node, None, None);
    assert!(!approves(&holdings));
    holdings.forget(&twin.node.name);
    assert!(approves(&holdings));
}
