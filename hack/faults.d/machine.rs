//! The truth about one machine, and what its Node must therefore look like.

use k8s_openapi::api::core::v1::Node;

use crate::support::{Instance, Nic, NodeFixture, NodeView};

/// Tells apart the Nodes that have borne one name.
const ID_ANNOTATION: &str = "example.com/machine";

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind {
    Private,
    Vlan,
    VlanWithNodeIp,
    Vpc,
    VpcBehindNat,
    /// Its node-ip is not on its instance.
    Refused,
    /// Not a Linode, with no providerID.
    OnPremises,
    /// Not a Linode, with another provider's ID.
    OtherProvider,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Life {
    Running,
    ShutDown,
    /// The instance is deleted, but the Node's Ready condition does not show it yet.
    Dying,
    Dead,
    /// The run itself deletes the Node, to reuse its name.
    Replaced,
}

#[derive(Debug, Clone)]
pub struct Machine {
    pub id: u64,
    pub name: String,
    pub kind: Kind,
    pub linode_interfaces: bool,
    pub life: Life,
    pub was_shut_down: bool,
    pub added_ips: Vec<String>,
    /// Added once, and released since.
    pub released_ips: Vec<String>,
    pub foreign_taints: Vec<String>,
}

impl Machine {
    pub fn id_of(node: &Node) -> u64 {
        node.annotation(ID_ANNOTATION).and_then(|id| id.parse().ok()).unwrap_or_default()
    }

    pub fn is_linode(&self) -> bool {
        !matches!(self.kind, Kind::OnPremises | Kind::OtherProvider)
    }

    /// Whether the controller must initialize its Node.
    pub fn is_accepted(&self) -> bool {
        self.is_linode() && self.kind != Kind::Refused
    }

    pub fn provider_id(&self) -> String {
        format!("linode://{}", self.id)
    }

    pub fn internal_ip(&self) -> String {
        match self.kind {
            Kind::Private => Instance::private_ipv4(self.id),
            Kind::Vlan | Kind::VlanWithNodeIp => self.vlan_ip(),
            Kind::Vpc | Kind::VpcBehindNat => Instance::nth_address([10, 7, 0, 0], self.id),
            Kind::Refused | Kind::OnPremises | Kind::OtherProvider => Instance::nth_address([172, 16, 0, 0], self.id),
        }
    }

    fn vlan_ip(&self) -> String {
        Instance::nth_address([10, 9, 0, 0], self.id)
    }

    pub fn has_released(&self, address: &str) -> bool {
        self.released_ips.iter().any(|released| released == address)
    }

    /// The instance as it was created.
    pub fn instance(&self) -> Instance {
        let instance = Instance { linode_interfaces: self.linode_interfaces, ..Instance::new(self.id) };
        let instance = instance.label(&self.name);
        let foreign_range = format!("{}/32", Instance::nth_address([10, 7, 64, 0], self.id));
        let in_vpc = Nic::vpc(&self.internal_ip()).range(&foreign_range);
        match self.kind {
            Kind::Private => instance.private(),
            Kind::Vpc => instance.nics([Nic::public(), in_vpc]),
            Kind::VpcBehindNat => instance.nics([in_vpc.nat(&Instance::public_ipv4(self.id))]),
            _ => instance.on_vlan(&format!("{}/16", self.vlan_ip())),
        }
    }

    /// The Node as its kubelet registers it.
    pub fn node(&self) -> Node {
        let node = NodeFixture::new(&self.name).annotation(ID_ANNOTATION, &self.id.to_string()).ready("True");
        let node = match self.kind {
            Kind::VlanWithNodeIp | Kind::Refused => node.node_ip(&self.internal_ip()),
            Kind::OnPremises => node.untainted().internal_ip(&self.internal_ip()),
            Kind::OtherProvider => node.untainted().internal_ip(&self.internal_ip()).provider_id("metal://rack"),
            _ => node,
        };
        self.foreign_taints.iter().fold(node, |node, key| node.taint(key)).build()
    }

    /// Every address that the Node must end up with, in order, as (type, address).
    pub fn addresses(&self) -> Vec<(&'static str, String)> {
        let public = Instance::public_ipv4(self.id);
        let external = match self.kind {
            _ if !self.is_accepted() => vec![],
            // No interface carries its IPv6 address or an added one.
            Kind::VpcBehindNat => vec![public],
            _ => [public].into_iter().chain(self.added_ips.clone()).chain(Instance::new(self.id).ipv6).collect(),
        };
        let mut addresses = vec![("InternalIP", self.internal_ip())];
        addresses.extend(external.into_iter().map(|address| ("ExternalIP", address)));
        addresses.push(("Hostname", self.name.clone()));
        addresses
    }
}
