//! What we keep of a Service of our class.

use std::net::IpAddr;

use k8s_openapi::api::core::v1::{LoadBalancerIngress, Service};

use crate::{
    fingerprint,
    kubernetes::Versioned,
    model::Family,
    nodes::rules::eligibility::NODE_SELECTOR,
    service_addresses::rules::{ADDRESS_TYPE, BadAnnotation, CLASS, Selection},
};

/// With any other mode, kube-proxy would capture traffic to the Nodes' own addresses.
pub const IP_MODE: &str = "Proxy";

#[derive(Clone, Debug, PartialEq)]
pub struct OurService {
    pub uid: Box<str>,
    pub version: Box<str>,
    pub selection: Result<Selection, BadAnnotation>,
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

    /// As it is after our write of `ips` has made this version.
    pub fn after_write(&self, version: Box<str>, ips: Vec<IpAddr>) -> Self {
        let published = Some(fingerprint(&ips.as_slice()));
        let policy = match self.policy {
            TrafficPolicy::Cluster => TrafficPolicy::Cluster,
            TrafficPolicy::Local { .. } => TrafficPolicy::Local { listed: ips },
        };
        Self { version, published, policy, uid: self.uid.clone(), selection: self.selection.clone(), ..*self }
    }

    pub fn of(Service { metadata, spec, status }: &Service) -> Option<Self> {
        // The API server allows a class only on a LoadBalancer.
        let spec = spec.as_ref().filter(|spec| spec.load_balancer_class.as_deref() == Some(CLASS))?;
        let annotation = |key| metadata.annotations.as_ref().and_then(|all| all.get(key)).map_or("", String::as_str);
        let family = |name: &String| if name == "IPv6" { Family::V6 } else { Family::V4 };
        let families = spec.ip_families.iter().flatten().map(family).collect();

        let entries =
            status.as_ref().and_then(|status| status.load_balancer.as_ref()?.ingress.as_deref()).unwrap_or_default();
        let listed: Vec<IpAddr> = entries.iter().filter_map(|entry| entry.ip.as_ref()?.parse().ok()).collect();
        let is_plain =
            |entry: &LoadBalancerIngress| entry.ip_mode.as_deref() == Some(IP_MODE) && entry.hostname.is_none();
        let regular = listed.len() == entries.len() && entries.iter().all(is_plain);
        Some(Self {
            uid: metadata.uid.as_deref().unwrap_or_default().into(),
            version: metadata.resource_version.as_deref()?.into(),
            selection: Selection::parse(annotation(ADDRESS_TYPE), annotation(NODE_SELECTOR), families),
            asks_for_ip: spec.load_balancer_ip.as_ref().is_some_and(|ip| !ip.is_empty()),
            published: regular.then(|| fingerprint(&listed.as_slice())),
            policy: match spec.external_traffic_policy.as_deref() {
                Some("Local") => TrafficPolicy::Local { listed },
                _ => TrafficPolicy::Cluster,
            },
        })
    }
}

impl Versioned for OurService {
    fn version(&self) -> &str {
        &self.version
    }
}
