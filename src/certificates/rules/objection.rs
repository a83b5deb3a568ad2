//! Why a request stays pending, in the words of the Warning Event.

use std::{net::IpAddr, sync::Arc};

use crate::{certificates::model::Flaw, nodes::rules::problem::quote};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Objection {
    #[error("{0}. Kubelet makes no such request; find out who did")]
    Flaw(#[from] Flaw),
    #[error("it comes from {}, who is not a system:node:NAME in the group system:nodes", quote(.0))]
    Requester(String),
    #[error(
        "its subject, {} in {}, is not the requester in system:nodes. Kubelet makes no such request; find out who did",
        quote(.common_name),
        quote(.organization)
    )]
    Subject { common_name: String, organization: String },
    #[error("its usages must be server auth, digital signature and at most key encipherment")]
    Usages,
    #[error("it has neither a DNS name nor an IP address")]
    NoNames,
    #[error("the requester has no Node")]
    NoNode,
    #[error("the Node is not initialized yet")]
    NotInitialized,
    #[error("the Node's addresses are refused. `linode-node-ccm explain` says why")]
    Refused,
    #[error("the Node has no Linode that can be read now. `linode-node-ccm explain` says why")]
    NoInstance,
    #[error("the Node's name does not match the label of {instance}. Give the Linode the Node's name as its label")]
    Label { instance: String },
    #[error("{instance} {why}, so it may not be a machine of this cluster. Correct the Linode or that flag")]
    OutsideCluster { instance: String, why: String },
    #[error("Node {other} has {instance} too. Delete the Node that is left over")]
    SharedInstance { instance: String, other: Arc<str> },
    #[error("it names {ip}, which Node {other} has")]
    SharedAddress { ip: IpAddr, other: Arc<str> },
    #[error("it names {ip}, which is not an address of {instance}")]
    ForeignAddress { ip: IpAddr, instance: String },
    #[error(
        "it names {ip}, which only the Node says that it has. Set it as the IPAM address of the VLAN interface of \
         {instance}, or add the Nodes' network to --trusted-node-cidrs"
    )]
    Unverified { ip: IpAddr, instance: String },
    #[error("it names {}, which is neither the Node's name nor its Linode's label", quote(.0))]
    DnsName(String),
    #[error("it names {}, which the cluster's DNS could give to a Service or a pod. Rename the Node", quote(.0))]
    ClusterDnsName(String),
}

impl Objection {
    /// Every Node that joins meets these for a moment, so they are worth a Warning only if they last.
    pub fn usually_passes(&self) -> bool {
        matches!(self, Self::NoNode | Self::NotInitialized | Self::NoInstance)
    }

    /// Another Node, whose change can lift the objection.
    pub fn other_node(&self) -> Option<&Arc<str>> {
        match self {
            Self::SharedInstance { other, .. } | Self::SharedAddress { other, .. } => Some(other),
            _ => None,
        }
    }
}
