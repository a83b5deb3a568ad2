//! A Node, trimmed to the fields that we read.

use std::{net::IpAddr, sync::Arc};

use ipnet::{IpNet, Ipv4Net};
use serde::{Deserialize, Serialize};

use super::{Address, AddressType, InstanceId, Labels, address::first_of};

pub const UNINITIALIZED_TAINT: &str = "node.cloudprovider.kubernetes.io/uninitialized";
pub const SHUTDOWN_TAINT: &str = "node.cloudprovider.kubernetes.io/shutdown";
const SCHEME: &str = "linode://";

/// A parsed `spec.providerID`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Provider {
    #[default]
    Unset,
    Linode(InstanceId),
    /// Our scheme, followed by something that is no ID.
    Malformed(Box<str>),
    Foreign(Box<str>),
}

impl Provider {
    pub fn parse(text: &str) -> Self {
        match text.strip_prefix(SCHEME).map(str::parse) {
            Some(Ok(id @ 1..)) => Self::Linode(InstanceId(id)),
            Some(_) => Self::Malformed(text.into()),
            None if text.is_empty() => Self::Unset,
            None => Self::Foreign(text.into()),
        }
    }

    /// The CSI driver, the autoscaler and the Go CCM all parse this format.
    pub fn format(id: InstanceId) -> String {
        format!("{SCHEME}{id}")
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Ready {
    True,
    /// Kubelet says so, or there is no condition yet.
    #[default]
    False,
    /// Kubelet has stopped reporting.
    Unknown,
}

/// Condition `NetworkUnavailable`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum NetworkCondition {
    #[default]
    Absent,
    Available,
    /// For want of a route, with its message.
    Unavailable(Box<str>),
    /// Somebody else, such as the CNI, has given another reason.
    UnavailableByOthers,
}

/// Kept whole, because a patch replaces the list and must give others' taints back unchanged.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Taint {
    pub key: Box<str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<Box<str>>,
    pub effect: Box<str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_added: Option<Box<str>>,
}

impl Taint {
    pub fn no_schedule(key: &str) -> Self {
        Self { key: key.into(), value: None, effect: "NoSchedule".into(), time_added: None }
    }
}

/// The labels and annotations that we read or write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Field {
    Region,
    BetaRegion,
    Plan,
    BetaPlan,
    HostUuid,
    ExcludeFromLoadBalancers,
    NodeIp,
    VlanIp,
    PrivateIp,
    PublicIpv6,
    InstanceId,
    AddressSources,
}

impl Field {
    pub const LABELS: [Self; 6] =
        [Self::Region, Self::BetaRegion, Self::Plan, Self::BetaPlan, Self::HostUuid, Self::ExcludeFromLoadBalancers];
    pub const ANNOTATIONS: [Self; 6] =
        [Self::NodeIp, Self::VlanIp, Self::PrivateIp, Self::PublicIpv6, Self::InstanceId, Self::AddressSources];

    pub fn key(self) -> &'static str {
        match self {
            Self::Region => "topology.kubernetes.io/region",
            Self::BetaRegion => "failure-domain.beta.kubernetes.io/region",
            Self::Plan => "node.kubernetes.io/instance-type",
            Self::BetaPlan => "beta.kubernetes.io/instance-type",
            Self::HostUuid => "node.k8s.linode.com/host-uuid",
            Self::ExcludeFromLoadBalancers => "node.kubernetes.io/exclude-from-external-load-balancers",
            Self::NodeIp => "alpha.kubernetes.io/provided-node-ip",
            Self::VlanIp => "node.k8s.linode.com/vlan-ip",
            Self::PrivateIp => "node.k8s.linode.com/private-ip",
            Self::PublicIpv6 => "node.k8s.linode.com/public-ipv6",
            Self::InstanceId => "node.k8s.linode.com/instance-id",
            Self::AddressSources => "node.k8s.linode.com/address-sources",
        }
    }

    pub fn is_label(self) -> bool {
        Self::LABELS.contains(&self)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Node {
    pub name: Arc<str>,
    pub uid: Box<str>,
    /// Seconds since the epoch.
    pub created: i64,
    pub deleting: bool,
    pub provider: Provider,
    pub ready: Ready,
    pub network: NetworkCondition,
    pub pod_cidrs: Box<[IpNet]>,
    pub taints: Vec<Taint>,
    pub addresses: Vec<Address>,
    pub hostname: Option<Box<str>>,
    /// The stored list is not how we would write `addresses` and `hostname`: other entries or spelling.
    pub irregular_addresses: bool,
    pub fields: [Option<Box<str>>; Field::LABELS.len() + Field::ANNOTATIONS.len()],
    /// For selectors only. Empty when no controller needs them, so read our own labels with [`Self::field`].
    pub labels: Labels,
}

impl Node {
    pub fn field(&self, field: Field) -> Option<&str> {
        self.fields[field as usize].as_deref()
    }

    pub fn has_taint(&self, key: &str) -> bool {
        self.taints.iter().any(|taint| &*taint.key == key)
    }

    /// A new Node waits for us. Every other Node counts as initialized.
    pub fn is_new(&self) -> bool {
        self.has_taint(UNINITIALIZED_TAINT)
    }

    pub fn ipv4_pod_cidr(&self) -> Option<Ipv4Net> {
        self.pod_cidrs.iter().find_map(|cidr| if let IpNet::V4(cidr) = cidr { Some(cidr.trunc()) } else { None })
    }

    pub fn first(&self, kind: AddressType) -> Option<IpAddr> {
        first_of(&self.addresses, kind)
    }

    /// The first address of a type that others already rely on. A new Node's status proves nothing.
    pub fn established(&self, kind: AddressType) -> Option<IpAddr> {
        self.first(kind).filter(|_| !self.is_new())
    }

    /// Whether the status has just these addresses, in this order within each type. No reader minds the order of types.
    pub fn has_addresses(&self, addresses: &[Address]) -> bool {
        [AddressType::Internal, AddressType::External].into_iter().all(|kind| {
            let is_of_kind = |address: &&Address| address.kind == kind;
            self.addresses.iter().filter(is_of_kind).eq(addresses.iter().filter(is_of_kind))
        })
    }

    /// An initialized dual-stack Node's first InternalIP of the other family than its very first.
    pub fn established_in_second_family(&self) -> Option<IpAddr> {
        let first = self.established(AddressType::Internal)?;
        let internal = self.addresses.iter().filter(|address| address.kind == AddressType::Internal);
        internal.map(|address| address.ip).find(|ip| ip.is_ipv4() != first.is_ipv4())
    }

    /// Where `ip` stands in the status.
    pub fn position(&self, ip: IpAddr) -> Option<usize> {
        self.addresses.iter().position(|address| address.ip == ip)
    }

    /// The match that was recorded when this Node was refused.
    pub fn recorded_instance(&self) -> Option<InstanceId> {
        self.field(Field::InstanceId)?.trim().parse().ok().map(InstanceId)
    }
}
