//! Decodes only the parts of a Node that we read. Images and managed fields, most of its bytes, are skipped unbuilt.

use std::{collections::HashMap, sync::Arc};

use k8s_openapi::{ClusterResourceScope, apimachinery::pkg::apis::meta::v1::Time};
use kube::api::ObjectMeta;
use serde::{Deserialize, de::IgnoredAny};

use super::Condition;
use crate::{
    model::{Address, AddressType, Field, Node, Provider, Ready, Taint, address::parse_host, node::NetworkCondition},
    pod_network::kubernetes::NO_ROUTE,
};

#[derive(Clone, Debug, Deserialize)]
#[serde(from = "Wire")]
pub struct NodeObject {
    /// Holds only what kube's watcher needs.
    metadata: Box<ObjectMeta>,
    node: Node,
}

impl NodeObject {
    /// The Node and its resource version.
    pub fn into_parts(self) -> (Node, Box<str>) {
        (self.node, self.metadata.resource_version.unwrap_or_default().into())
    }
}

impl k8s_openapi::Resource for NodeObject {
    const API_VERSION: &str = "v1";
    const GROUP: &str = "";
    const KIND: &str = "Node";
    const VERSION: &str = "v1";
    const URL_PATH_SEGMENT: &str = "nodes";
    type Scope = ClusterResourceScope;
}

impl k8s_openapi::Metadata for NodeObject {
    type Ty = ObjectMeta;

    fn metadata(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn metadata_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Wire {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: Arc<str>,
    uid: Box<str>,
    resource_version: Option<String>,
    creation_timestamp: Option<Time>,
    deletion_timestamp: Option<IgnoredAny>,
    labels: HashMap<Box<str>, Box<str>>,
    annotations: HashMap<Box<str>, Box<str>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    #[serde(rename = "providerID")]
    provider_id: String,
    #[serde(rename = "podCIDRs")]
    pod_cidrs: Vec<String>,
    taints: Vec<Taint>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    addresses: Vec<StatusAddress>,
    conditions: Vec<Condition>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct StatusAddress {
    r#type: String,
    address: String,
}

impl From<Wire> for NodeObject {
    fn from(Wire { mut metadata, mut spec, status }: Wire) -> Self {
        spec.taints.shrink_to_fit();
        let mut node = Node {
            name: metadata.name,
            uid: metadata.uid,
            created: metadata.creation_timestamp.map_or(0, |time| time.0.as_second()),
            deleting: metadata.deletion_timestamp.is_some(),
            provider: Provider::parse(&spec.provider_id),
            ready: match status.conditions.iter().find(|condition| condition.r#type == "Ready").map(|c| &*c.status) {
                Some("True") => Ready::True,
                Some("Unknown") => Ready::Unknown,
                _ => Ready::False,
            },
            network: network_condition(&status.conditions),
            pod_cidrs: spec.pod_cidrs.iter().filter_map(|cidr| parse_host(cidr)).collect(),
            taints: spec.taints,
            labels: metadata.labels.iter().map(|(key, value)| (&**key, &**value)).collect(),
            ..Node::default()
        };
        for field in Field::LABELS {
            node.fields[field as usize] = metadata.labels.remove(field.key());
        }
        for field in Field::ANNOTATIONS {
            node.fields[field as usize] = metadata.annotations.remove(field.key());
        }
        for entry in status.addresses {
            add_address(&mut node, entry);
        }
        Self {
            metadata: Box::new(ObjectMeta { resource_version: metadata.resource_version, ..ObjectMeta::default() }),
            node,
        }
    }
}

fn network_condition(conditions: &[Condition]) -> NetworkCondition {
    match conditions.iter().find(|condition| condition.r#type == "NetworkUnavailable") {
        Some(condition) if condition.status == "False" => NetworkCondition::Available,
        Some(condition) if condition.status == "True" && condition.reason == NO_ROUTE => {
            NetworkCondition::Unavailable(condition.message.as_str().into())
        }
        Some(condition) if condition.status == "True" => NetworkCondition::UnavailableByOthers,
        _ => NetworkCondition::Absent,
    }
}

fn add_address(node: &mut Node, StatusAddress { r#type, address }: StatusAddress) {
    let kind = match &*r#type {
        "InternalIP" => Some(AddressType::Internal),
        "ExternalIP" => Some(AddressType::External),
        "Hostname" => {
            node.irregular_addresses |= node.hostname.is_some();
            node.hostname.get_or_insert(address.into());
            return;
        }
        _ => None,
    };
    let ip = address.trim().parse::<std::net::IpAddr>().ok().map(|ip| ip.to_canonical());
    let parsed = kind.zip(ip).map(|(kind, ip)| Address { kind, ip });
    node.irregular_addresses |= parsed.is_none_or(|parsed| parsed.ip.to_string() != address);
    node.addresses.extend(parsed);
}
