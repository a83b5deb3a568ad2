//! Instances, and Nodes about as large as a real kubelet's.

use k8s_openapi::api::core::v1::{ContainerImage, Node, NodeStatus};
use serde_json::{Value, json};

use crate::support::{
    Instance, Nic, NodeFixture, NodeView,
    node::{PRIVATE_IP, PUBLIC_IPV6},
};

const FIRST_ID: u64 = 1000;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Network {
    Private,
    Vpc,
    Vlan,
}

/// An account of legacy-interface instances, the costlier kind to read, of which some or all are Nodes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Fleet {
    pub nodes: u64,
    pub instances: u64,
    pub network: Network,
}

impl Fleet {
    /// The ids of all instances.
    pub fn ids(self) -> impl Iterator<Item = u64> {
        FIRST_ID..FIRST_ID + self.instances
    }

    /// The ids of the Nodes' instances, spread over the account.
    pub fn members(self) -> impl Iterator<Item = u64> {
        (0..self.nodes).map(move |position| FIRST_ID + position * (self.instances / self.nodes))
    }

    /// Ids that the account does not have yet.
    pub fn newcomers<const COUNT: usize>(self) -> [u64; COUNT] {
        std::array::from_fn(|position| FIRST_ID + self.instances + position as u64)
    }

    pub fn internal_ip(self, id: u64) -> String {
        match self.network {
            Network::Private => Instance::private_ipv4(id),
            Network::Vpc => Instance::nth_address([10, 7, 0, 0], id),
            Network::Vlan => Instance::nth_address([10, 9, 0, 0], id),
        }
    }

    pub fn external_ips(self, id: u64) -> [String; 2] {
        [Instance::public_ipv4(id), self.instance(id).ipv6.unwrap_or_default()]
    }

    pub fn instance(self, id: u64) -> Instance {
        let (instance, address) = (Instance::new(id).private(), self.internal_ip(id));
        match self.network {
            Network::Private => instance,
            Network::Vpc => instance.nics([Nic::vpc(&address), Nic::public()]),
            Network::Vlan => instance.on_vlan(&format!("{address}/16")),
        }
    }

    pub fn new_node(self, id: u64) -> Node {
        with_kubelet_status(NodeFixture::new(&name(id)).node_ip(&self.internal_ip(id)), id, "False")
    }

    /// A Node on which there is nothing to change.
    pub fn settled_node(self, id: u64) -> Node {
        let Instance { label, region, plan, host_uuid, ipv6, .. } = self.instance(id);
        let ipv6 = ipv6.unwrap_or_default();
        let fixture = NodeFixture::initialized(&label, id)
            .node_ip(&self.internal_ip(id))
            .external_ip(&Instance::public_ipv4(id))
            .external_ip(&ipv6)
            .annotation(PRIVATE_IP, &Instance::private_ipv4(id))
            .annotation(PUBLIC_IPV6, &format!("{ipv6}/128"))
            .label("node.k8s.linode.com/host-uuid", &host_uuid)
            .label("node.kubernetes.io/instance-type", &plan)
            .label("beta.kubernetes.io/instance-type", &plan)
            .label("topology.kubernetes.io/region", &region)
            .label("failure-domain.beta.kubernetes.io/region", &region);
        let mut node = with_kubelet_status(fixture, id, "True");
        node.status.get_or_insert_default().images = Some((0..30).map(image).collect());
        node
    }

    /// The whole job: a Node that still lacks its ExternalIPs is not done.
    pub fn is_initialized(self, id: u64, node: &Node) -> bool {
        node.is_initialized()
            && node.provider_id() == Some(&format!("linode://{id}"))
            && node.internal_ips().first() == Some(&self.internal_ip(id).as_str())
            && node.external_ips() == self.external_ips(id)
    }
}

pub fn name(id: u64) -> String {
    format!("node-{id}")
}

pub fn id_of(node: &Node) -> Option<u64> {
    node.metadata.name.as_ref()?.strip_prefix("node-")?.parse().ok()
}

pub fn conditions(ready: &str, heartbeat: &str) -> Value {
    let condition = |kind, status, reason, message| {
        json!({"type": kind, "status": status, "reason": reason, "message": message,
            "lastHeartbeatTime": heartbeat, "lastTransitionTime": "2026-01-01T00:00:00Z"})
    };
    json!([
        condition("MemoryPressure", "False", "KubeletHasSufficientMemory", "kubelet has sufficient memory available"),
        condition("DiskPressure", "False", "KubeletHasNoDiskPressure", "kubelet has no disk pressure"),
        condition("PIDPressure", "False", "KubeletHasSufficientPID", "kubelet has sufficient PID available"),
        condition("Ready", ready, "KubeletReady", "kubelet is posting ready status"),
    ])
}

fn with_kubelet_status(fixture: NodeFixture, id: u64, ready: &str) -> Node {
    let mut node = (fixture.label("kubernetes.io/arch", "amd64").label("kubernetes.io/os", "linux"))
        .annotation("volumes.kubernetes.io/controller-managed-attach-detach", "true")
        .build();
    let resources = json!({"cpu": "2", "memory": "4015584Ki", "ephemeral-storage": "82486728Ki", "pods": "110"});
    let status = json!({
        "capacity": resources,
        "allocatable": resources,
        "conditions": conditions(ready, "2026-01-01T00:00:00Z"),
        "daemonEndpoints": {"kubeletEndpoint": {"Port": 10250}},
        "nodeInfo": {
            "machineID": format!("{id:032x}"), "systemUUID": format!("{id:032x}"), "bootID": format!("{id:032x}"),
            "architecture": "amd64", "operatingSystem": "linux", "osImage": "Debian GNU/Linux 12 (bookworm)",
            "kernelVersion": "6.1.0-30-cloud-amd64", "containerRuntimeVersion": "containerd://2.1.4",
            "kubeletVersion": "v1.34.3", "kubeProxyVersion": "",
        },
    });
    let addresses = node.status.take().and_then(|status| status.addresses);
    node.status = Some(NodeStatus { addresses, ..serde_json::from_value(status).expect("a valid status") });
    node
}

fn image(number: i64) -> ContainerImage {
    let repository = format!("registry.example.com/platform/service-{number}");
    let names = vec![format!("{repository}@sha256:{number:064x}"), format!("{repository}:v2.{number}.0")];
    ContainerImage { names: Some(names), size_bytes: Some(80_000_000 + number) }
}
