//! A Service that has or wants a NodeBalancer, trimmed to the fields that we read.

use std::{collections::BTreeMap, fmt, net::IpAddr};

use super::{BalancerId, Class, Duty, PortKey, Record, StoredRecord};

pub const ANNOTATION_PREFIX: &str = "service.beta.kubernetes.io/linode-loadbalancer-";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Service {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub version: String,
    /// Seconds since the epoch.
    pub created: i64,
    /// Of the controller that is in charge of it. `wants_balancer` and `marks` are as that one sees them.
    pub class: Class,
    pub duty: Duty,
    /// False once it is being deleted, or has another type or class.
    pub wants_balancer: bool,
    /// By what follows [`ANNOTATION_PREFIX`].
    pub annotations: BTreeMap<String, String>,
    /// Keys that narrowly miss that prefix.
    pub stray_keys: Vec<String>,
    pub node_selector: Option<String>,
    pub ports: Vec<ServicePort>,
    /// kube-proxy opens the node ports only in these.
    pub families: Vec<crate::model::Family>,
    /// Only with `externalTrafficPolicy: Local`.
    pub health_check_node_port: Option<u16>,
    pub source_ranges: Vec<String>,
    pub requested_ip: Option<String>,
    pub marks: Marks,
    /// A patch replaces the list, and must give these back.
    pub other_finalizers: Vec<String>,
    /// These too.
    pub other_conditions: Vec<serde_json::Value>,
    /// The bytes that its annotations take, but for our hint.
    pub annotation_bytes: usize,
}

impl Service {
    /// Whether this process has work to do for it.
    pub fn is_ours(&self) -> bool {
        self.duty != Duty::Leave && self.concerns_balancers()
    }

    /// False for one of which only the node ports matter.
    pub fn concerns_balancers(&self) -> bool {
        self.wants_balancer || self.marks.finalizer || self.marks.void_record.is_some()
    }

    pub fn has_node_port(&self, number: u16) -> bool {
        self.ports.iter().any(|port| port.node_port == Some(number))
    }

    /// The NodeBalancer of the Service that this one may be a copy of.
    pub fn copied_id(&self) -> Option<BalancerId> {
        if !self.marks.record.is_empty() {
            return None;
        }
        let stored = self.marks.void_record.iter().chain(&self.marks.hint);
        stored.filter(|stored| stored.uid != self.uid).find_map(|stored| stored.record.id)
    }

    /// The hint, while it is all that the Service has: 0.2.0 wrote no other record.
    pub fn sole_hint(&self) -> Option<&Record> {
        let hint = self.marks.hint.as_ref()?;
        (hint.uid == self.uid && self.marks.record.is_empty()).then_some(&hint.record)
    }

    /// A hint is believed here, since it can only keep something from being deleted.
    pub fn has_preserved(&self, id: BalancerId) -> bool {
        self.sole_hint().unwrap_or(&self.marks.record).preserved.contains(&id)
    }
}

impl fmt::Display for Service {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ServicePort {
    pub key: PortKey,
    pub sctp: bool,
    pub node_port: Option<u16>,
}

/// All that we write on a Service.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Marks {
    pub finalizer: bool,
    /// From the status condition, which no editor of the Service can write.
    pub record: Record,
    /// A condition that does not count: it has another UID, or the finalizer is gone.
    pub void_record: Option<StoredRecord>,
    /// From the annotation. Anyone who may edit the Service can write it, so it only says where to look.
    pub hint: Option<StoredRecord>,
    pub ingress: Vec<Ingress>,
}

/// One entry of `status.loadBalancer.ingress`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Ingress {
    pub hostname: Option<String>,
    pub ip: Option<IpAddr>,
    /// `ipMode: Proxy`, which stops kube-proxy from sending traffic inside the cluster past the NodeBalancer.
    pub proxy: bool,
}

impl fmt::Display for Ingress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.ip {
            Some(ip) => ip.fmt(f),
            None => self.hostname.as_deref().unwrap_or_default().escape_debug().fmt(f),
        }
    }
}
