//! What we keep of a Service of our class.

use std::net::IpAddr;

use k8s_openapi::{
    NamespaceResourceScope,
    api::core::v1::{LoadBalancerIngress, Service},
};
use kube::api::ObjectMeta;
use serde::Deserialize;

use crate::{
    decision::{
        eligibility::NODE_SELECTOR,
        service::{ADDRESS_TYPE, BadAnnotation, Wish},
    },
    fingerprint,
    model::Family,
};

const CLASS: &str = "node.k8s.linode.com/node-addresses";
/// With any other mode, kube-proxy would capture traffic to the Nodes' own addresses.
pub const IP_MODE: &str = "Proxy";

#[derive(Clone, Debug, PartialEq)]
pub struct OurService {
    pub uid: Box<str>,
    pub version: Box<str>,
    pub wish: Result<Wish, BadAnnotation>,
    pub policy: TrafficPolicy,
    pub asks_for_ip: bool,
    /// Stands in for a list as long as the cluster is large. `None` when it has an entry that we would not write.
    published: Option<u64>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum TrafficPolicy {
    Cluster,
    Local { listed: Vec<IpAddr> },
}

impl OurService {
    pub fn publishes(&self, ips: &[IpAddr]) -> bool {
        self.published == Some(fingerprint(&ips))
    }

    fn of(Service { metadata, spec, status }: Service) -> Option<Self> {
        // The API server allows a class only on a LoadBalancer.
        let spec = spec.filter(|spec| spec.load_balancer_class.as_deref() == Some(CLASS))?;
        let annotations = metadata.annotations.unwrap_or_default();
        let annotation = |key| annotations.get(key).map_or("", String::as_str);
        let family = |name: String| if name == "IPv6" { Family::V6 } else { Family::V4 };
        let families = spec.ip_families.into_iter().flatten().map(family).collect();

        let entries = status.and_then(|status| status.load_balancer?.ingress).unwrap_or_default();
        let listed: Vec<IpAddr> = entries.iter().filter_map(|entry| entry.ip.as_ref()?.parse().ok()).collect();
        let is_plain =
            |entry: &LoadBalancerIngress| entry.ip_mode.as_deref() == Some(IP_MODE) && entry.hostname.is_none();
        let regular = listed.len() == entries.len() && entries.iter().all(is_plain);
        Some(Self {
            uid: metadata.uid.unwrap_or_default().into(),
            version: metadata.resource_version?.into(),
            wish: Wish::parse(annotation(ADDRESS_TYPE), annotation(NODE_SELECTOR), families),
            asks_for_ip: spec.load_balancer_ip.is_some_and(|ip| !ip.is_empty()),
            published: regular.then(|| fingerprint(&listed.as_slice())),
            policy: match spec.external_traffic_policy.as_deref() {
                Some("Local") => TrafficPolicy::Local { listed },
                _ => TrafficPolicy::Cluster,
            },
        })
    }
}

/// Trimmed as it is decoded. A page of whole Services that each list 3,000 Nodes would take 60 MB.
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "Service")]
pub struct ServiceObject {
    metadata: ObjectMeta,
    pub ours: Option<OurService>,
}

impl From<Service> for ServiceObject {
    fn from(service: Service) -> Self {
        let metadata = ObjectMeta {
            namespace: service.metadata.namespace.clone(),
            name: service.metadata.name.clone(),
            resource_version: service.metadata.resource_version.clone(),
            ..ObjectMeta::default()
        };
        Self { metadata, ours: OurService::of(service) }
    }
}

impl k8s_openapi::Resource for ServiceObject {
    const API_VERSION: &str = Service::API_VERSION;
    const GROUP: &str = Service::GROUP;
    const KIND: &str = Service::KIND;
    const VERSION: &str = Service::VERSION;
    const URL_PATH_SEGMENT: &str = Service::URL_PATH_SEGMENT;
    type Scope = NamespaceResourceScope;
}

impl k8s_openapi::Metadata for ServiceObject {
    type Ty = ObjectMeta;

    fn metadata(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn metadata_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}
