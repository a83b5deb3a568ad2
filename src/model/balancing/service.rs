//! A Service that has or wants a NodeBalancer, trimmed to the fields that we read.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    net::IpAddr,
};

use serde::{Deserialize, Serialize};

use super::{BalancerId, FirewallId, PortKey};

pub const ANNOTATION_PREFIX: &str = "service.beta.kubernetes.io/linode-loadbalancer-";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Service {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub version: String,
    /// Seconds since the epoch.
    pub created: i64,
    /// False once it is being deleted, or has another type or a class.
    pub wants_balancer: bool,
    /// By what follows [`ANNOTATION_PREFIX`], in lower case.
    pub annotations: BTreeMap<String, String>,
    pub node_selector: Option<String>,
    pub ports: Vec<ServicePort>,
    pub source_ranges: Vec<String>,
    pub requested_ip: Option<String>,
    pub marks: Marks,
    /// A patch replaces the list, and must give these back.
    pub other_finalizers: Vec<String>,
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
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Marks {
    pub finalizer: bool,
    pub record: Record,
    pub ingress: Vec<Ingress>,
}

/// What a Service holds in the account. This is stored data: see `docs/load-balancers.md` before changing it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Record {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<BalancerId>,
    /// Those that it has moved away from, until they are deleted.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub leaving: BTreeSet<BalancerId>,
    /// Those that it has moved away from under `preserve`. One may still have its label, and must outlive it.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub preserved: BTreeSet<BalancerId>,
    /// Made for this Service, and deleted with it.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub own_firewalls: BTreeSet<FirewallId>,
    /// The user's, which we attached and may detach.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub attached_firewalls: BTreeSet<FirewallId>,
}

#[derive(Deserialize, Serialize)]
struct BoundRecord {
    uid: String,
    #[serde(flatten)]
    record: Record,
}

impl Record {
    /// Empty if the text is unreadable, or was copied from a Service with another UID.
    pub fn parse(text: &str, uid: &str) -> Self {
        match serde_json::from_str::<BoundRecord>(text) {
            Ok(bound) if bound.uid == uid => bound.record,
            _ => Self::default(),
        }
    }

    /// `None` when there is nothing to record.
    pub fn format(&self, uid: &str) -> Option<String> {
        let bound = BoundRecord { uid: uid.into(), record: self.clone() };
        serde_json::to_string(&bound).ok().filter(|_| *self != Self::default())
    }
}

/// One entry of `status.loadBalancer.ingress`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_record_keeps_its_format_and_serves_only_its_own_service() {
        let stored = r#"{"uid":"u1","id":2200000041,"leaving":[40],"preserved":[39],"ownFirewalls":[9],"attachedFirewalls":[7]}"#;
        let record = Record {
            id: Some(BalancerId(2_200_000_041)),
            leaving: [BalancerId(40)].into(),
            preserved: [BalancerId(39)].into(),
            own_firewalls: [FirewallId(9)].into(),
            attached_firewalls: [FirewallId(7)].into(),
        };
        assert_eq!(Record::parse(stored, "u1"), record);
        assert_eq!(record.format("u1").as_deref(), Some(stored));
        assert_eq!(Record::parse(stored, "u2"), Record::default());
        assert_eq!(Record::parse("41", "u1"), Record::default());
        assert_eq!(Record::parse(r#"{"uid":"u1","id":41,"later":true}"#, "u1").id, Some(BalancerId(41)));
        assert_eq!(Record::default().format("u1"), None);
    }
}
