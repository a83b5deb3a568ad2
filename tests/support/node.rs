//! Building Nodes as kubelet registers them, and reading them back.

use k8s_openapi::api::core::v1::{Node, NodeAddress, NodeCondition, NodeSpec, NodeStatus, Taint};
use kube::ResourceExt;

pub const UNINITIALIZED_TAINT: &str = "node.cloudprovider.kubernetes.io/uninitialized";
pub const SHUTDOWN_TAINT: &str = "node.cloudprovider.kubernetes.io/shutdown";
pub const NODE_IP: &str = "alpha.kubernetes.io/provided-node-ip";
pub const VLAN_IP: &str = "node.k8s.linode.com/vlan-ip";
pub const PRIVATE_IP: &str = "node.k8s.linode.com/private-ip";
pub const PUBLIC_IPV6: &str = "node.k8s.linode.com/public-ipv6";
pub const ADDRESS_SOURCES: &str = "node.k8s.linode.com/address-sources";
pub const INSTANCE_ID: &str = "node.k8s.linode.com/instance-id";

#[derive(Clone)]
pub struct NodeFixture(Box<Node>);

impl NodeFixture {
    /// A Node fresh from `kubelet --cloud-provider=external`: tainted, not Ready, with only a Hostname.
    pub fn new(name: &str) -> Self {
        let mut node = Node::default();
        node.metadata.name = Some(name.into());
        Self(node.into())
            .label("kubernetes.io/hostname", name)
            .taint(UNINITIALIZED_TAINT)
            .ready("False")
            .hostname(Some(name))
    }

    /// A Ready Node that was initialized earlier, for the instance `id`.
    pub fn initialized(name: &str, id: u64) -> Self {
        Self::new(name).untainted().provider_id(&format!("linode://{id}")).ready("True")
    }

    /// kubelet's `--node-ip`, which it puts in both an annotation and the status.
    pub fn node_ip(self, addresses: &str) -> Self {
        addresses.split(',').fold(self.annotation(NODE_IP, addresses), Self::internal_ip)
    }

    pub fn internal_ip(self, address: &str) -> Self {
        self.address("InternalIP", address)
    }

    pub fn external_ip(self, address: &str) -> Self {
        self.address("ExternalIP", address)
    }

    pub fn hostname(mut self, hostname: Option<&str>) -> Self {
        self.status().addresses.get_or_insert_default().retain(|address| address.type_ != "Hostname");
        hostname.into_iter().fold(self, |node, hostname| node.address("Hostname", hostname))
    }

    pub fn provider_id(mut self, provider_id: &str) -> Self {
        self.spec().provider_id = Some(provider_id.into());
        self
    }

    pub fn pod_cidr(mut self, cidr: &str) -> Self {
        self.spec().pod_cidr = Some(cidr.into());
        self.spec().pod_cidrs = Some(vec![cidr.into()]);
        self
    }

    /// The status of the Ready condition: `True`, `False` or `Unknown`.
    pub fn ready(mut self, status: &str) -> Self {
        let condition = NodeCondition { type_: "Ready".into(), status: status.into(), ..Default::default() };
        self.status().conditions = Some(vec![condition]);
        self
    }

    /// Adds a NoSchedule taint.
    pub fn taint(mut self, key: &str) -> Self {
        let taint = Taint { key: key.into(), effect: "NoSchedule".into(), ..Default::default() };
        self.spec().taints.get_or_insert_default().push(taint);
        self
    }

    pub fn untainted(mut self) -> Self {
        self.spec().taints = None;
        self
    }

    pub fn label(mut self, key: &str, value: &str) -> Self {
        self.0.labels_mut().insert(key.into(), value.into());
        self
    }

    pub fn annotation(mut self, key: &str, value: &str) -> Self {
        self.0.annotations_mut().insert(key.into(), value.into());
        self
    }

    pub fn build(self) -> Node {
        *self.0
    }

    /// Keeps the Hostname last.
    fn address(mut self, kind: &str, address: &str) -> Self {
        let addresses = self.status().addresses.get_or_insert_default();
        addresses.push(NodeAddress { type_: kind.into(), address: address.into() });
        addresses.sort_by_key(|address| address.type_ == "Hostname");
        self
    }

    fn spec(&mut self) -> &mut NodeSpec {
        self.0.spec.get_or_insert_default()
    }

    fn status(&mut self) -> &mut NodeStatus {
        self.0.status.get_or_insert_default()
    }
}

/// Shorthand for the fields that the controller writes.
pub trait NodeView {
    /// Every address in order, as (type, address).
    fn addresses(&self) -> Vec<(&str, &str)>;
    fn has_taint(&self, key: &str) -> bool;
    fn provider_id(&self) -> Option<&str>;
    fn label(&self, key: &str) -> Option<&str>;
    fn annotation(&self, key: &str) -> Option<&str>;

    fn addresses_of(&self, kind: &str) -> Vec<&str> {
        self.addresses().into_iter().filter(|(found, _)| *found == kind).map(|(_, address)| address).collect()
    }

    fn internal_ips(&self) -> Vec<&str> {
        self.addresses_of("InternalIP")
    }

    fn external_ips(&self) -> Vec<&str> {
        self.addresses_of("ExternalIP")
    }

    fn is_initialized(&self) -> bool {
        !self.has_taint(UNINITIALIZED_TAINT)
    }
}

impl NodeView for Node {
    fn addresses(&self) -> Vec<(&str, &str)> {
        let addresses = self.status.iter().flat_map(|status| status.addresses.iter().flatten());
        addresses.map(|entry| (entry.type_.as_str(), entry.address.as_str())).collect()
    }

    fn has_taint(&self, key: &str) -> bool {
        self.spec.iter().flat_map(|spec| spec.taints.iter().flatten()).any(|taint| taint.key == key)
    }

    fn provider_id(&self) -> Option<&str> {
        self.spec.as_ref()?.provider_id.as_deref()
    }

    fn label(&self, key: &str) -> Option<&str> {
        self.labels().get(key).map(String::as_str)
    }

    fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations().get(key).map(String::as_str)
    }
}
