//! Why a Node has no route or no pod CIDR, in the words of its Event. The reasons are public interface.

use std::{fmt, sync::Arc};

use ipnet::Ipv4Net;

use crate::{
    model::InstanceId,
    pod_network::model::{Holder, VpcInterface},
};

/// The message of `NetworkUnavailable` until the route exists, or a cause is known.
pub const NO_ROUTE_YET: &str = "The Node waits for its pod CIDR's VPC route. If this lasts, its Events say why.";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum NoRoute {
    OutsideClusterCidr(Ipv4Net),
    OutsideVpc(InstanceId),
    InterfaceNotActive(InstanceId),
    OutsideSubnet(Ipv4Net),
    /// With the pod CIDR of this older Node.
    Overlaps(Arc<str>),
    InUse {
        network: Ipv4Net,
        holder: Holder,
    },
    /// With Linode's answer.
    WriteFailed(Box<str>),
    /// A write to this instance changed its address or NAT.
    WritesStopped(InstanceId),
}

impl NoRoute {
    pub fn reason(&self) -> &'static str {
        match self {
            Self::OutsideClusterCidr(_) => "PodCIDROutsideCluster",
            Self::OutsideVpc(_) | Self::InterfaceNotActive(_) => "NodeOutsideVPC",
            Self::WritesStopped(_) => Damage::REASON,
            Self::OutsideSubnet(_) | Self::Overlaps(_) | Self::InUse { .. } | Self::WriteFailed(_) => "NoRouteCreated",
        }
    }

    /// Such a Node's pods may be reached in some other way, so we do not call its network unavailable.
    pub fn is_outside(&self) -> bool {
        matches!(self, Self::OutsideClusterCidr(_) | Self::OutsideVpc(_) | Self::InterfaceNotActive(_))
    }

    /// Whether it can end without an event about the Node's instance.
    pub fn may_end_unannounced(&self) -> bool {
        match self {
            Self::InUse { holder, .. } => !matches!(holder, Holder::SubnetEdge(_)),
            Self::InterfaceNotActive(_) => true,
            _ => false,
        }
    }

    pub fn message(&self, cidr: Ipv4Net) -> String {
        format!("Pod CIDR {cidr} has no VPC route: {}.", self.cause())
    }

    pub fn cause(&self) -> String {
        match self {
            Self::OutsideClusterCidr(cluster) => {
                format!(
                    "it is outside --cluster-cidr={cluster}. Correct that flag, or delete the Node and restart kubelet"
                )
            }
            Self::OutsideVpc(id) => format!(
                "Linode {id} has no interface in the cluster's VPC and subnet. Add one, or correct --vpc-names, \
                 --vpc-ids, --subnet-names or --subnet-ids"
            ),
            Self::InterfaceNotActive(id) => {
                format!("the VPC interface of Linode {id} is not active. Boot it with the config profile that has it")
            }
            Self::OutsideSubnet(subnet) => format!(
                "Linode routes only ranges inside the interface's subnet, {subnet}. Use a subnet that contains \
                 --cluster-cidr"
            ),
            Self::Overlaps(older) => format!(
                "it overlaps the pod CIDR of Node {older}, which is older. Delete the Node that is left over, or give this \
                 one another pod CIDR by deleting it and restarting kubelet"
            ),
            Self::InUse { holder: Holder::SubnetEdge(subnet), .. } => format!(
                "it includes the first or last two addresses of subnet {subnet}, which Linode reserves. Give the Node \
                 another pod CIDR by deleting it and restarting kubelet"
            ),
            Self::InUse { network, holder } => format!(
                "{network} is in use by {holder}. Remove it there, or give the Node another pod CIDR by deleting it and \
                 restarting kubelet"
            ),
            Self::WriteFailed(answer) => format!("the write failed: {answer}"),
            Self::WritesStopped(id) => format!(
                "all route writes are stopped, because one changed the address or NAT of Linode {id}. Repair that \
                 interface, then restart this controller"
            ),
        }
    }
}

/// A write of ranges alone has changed an interface's address or NAT, or taken an IPv6 range off it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Damage {
    pub instance: InstanceId,
    before: String,
    after: String,
}

impl Damage {
    pub const REASON: &str = "RouteWritesStopped";

    pub fn between(instance: InstanceId, before: &VpcInterface, after: &VpcInterface) -> Option<Self> {
        let list = |interface: &VpcInterface| {
            let ipv6 = interface.ipv6.iter().map(ToString::to_string);
            Vec::from_iter(interface.addresses.iter().map(ToString::to_string).chain(ipv6)).join(", ")
        };
        let differs = before.addresses != after.addresses || !after.has_ipv6_of(before);
        differs.then(|| Self { instance, before: list(before), after: list(after) })
    }
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { instance, before, after } = self;
        write!(
            f,
            "Writing a range changed the VPC addresses or NAT of Linode {instance} from {before} to {after}. All route \
             writes are stopped. Repair that interface and report this as a bug; a restart of this controller resumes \
             the writes."
        )
    }
}

#[derive(Clone, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum NoBlock {
    #[strum(serialize = "no_block_left")]
    Exhausted { cluster: Ipv4Net, size: u8 },
    #[strum(serialize = "no_ipv6_range")]
    NoIpv6Range(InstanceId),
    /// With the read's error.
    LinodeUnavailable(Box<str>),
}

impl NoBlock {
    pub fn reason(&self) -> &'static str {
        match self {
            Self::Exhausted { .. } => "CIDRNotAvailable",
            Self::NoIpv6Range(_) => "NoIPv6Range",
            Self::LinodeUnavailable(_) => "LinodeUnavailable",
        }
    }

    pub fn message(&self) -> String {
        let cause = match self {
            Self::Exhausted { cluster, size } => {
                format!("no free /{size} block is left in --cluster-cidr={cluster}. Widen it, or delete unused Nodes")
            }
            Self::NoIpv6Range(id) => format!(
                "Linode {id} has no IPv6 /64 on an active interface in the cluster's VPC. Add one, or set \
                 --disable-ipv6-node-cidr-allocation=true"
            ),
            Self::LinodeUnavailable(error) => format!("the VPC could not be read: {error}"),
        };
        format!("The Node waits for a pod CIDR: {cause}.")
    }
}
