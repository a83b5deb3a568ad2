//! Services of type LoadBalancer.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::linode::balancing::{Balancer, Balancing};

pub const ROLE: &str = "manifests/components/load-balancers/rbac.yaml";
pub const ENABLED: &str = "--controllers=*,service";
pub const PREFIX: &str = "service.beta.kubernetes.io/linode-loadbalancer-";
pub const FINALIZER: &str = "service.kubernetes.io/load-balancer-cleanup";
pub const RECORD: &str = "node.k8s.linode.com/nodebalancer";

/// A merge patch. The keys lack [`PREFIX`], and null removes one.
pub fn annotations(given: &Value) -> Value {
    let pairs = given.as_object().into_iter().flatten();
    let full: serde_json::Map<_, _> =
        pairs.map(|(suffix, value)| (format!("{PREFIX}{suffix}"), value.clone())).collect();
    json!({"metadata": {"annotations": full}})
}

/// Each like `80/tcp` or `53/udp`. The API server picks the node ports.
pub fn ports(ports: &[impl AsRef<str>]) -> Value {
    let port = |text: &str| {
        let (number, protocol) = text.split_once('/').expect("a port like 80/tcp");
        let number: u16 = number.parse().expect("a port like 80/tcp");
        json!({"name": format!("{protocol}-{number}"), "port": number, "protocol": protocol.to_uppercase()})
    };
    ports.iter().map(|text| port(text.as_ref())).collect()
}

/// In the namespace `default`.
pub fn load_balancer(name: &str, exposed: &[impl AsRef<str>], given: &Value) -> Value {
    let metadata =
        json!({"name": name, "namespace": "default", "annotations": annotations(given)["metadata"]["annotations"]});
    json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": {"type": "LoadBalancer", "ports": ports(exposed)}})
}

/// The one that the Service's status names.
pub fn balancer_of<'a>(account: &'a Balancing, service: &Value) -> Result<&'a Balancer> {
    let hostname = &service["status"]["loadBalancer"]["ingress"][0]["hostname"];
    let named = account.balancers.values().find(|balancer| balancer.row["hostname"] == *hostname);
    named.with_context(|| format!("the status of {} names no NodeBalancer", service["metadata"]["name"]))
}
