//! Why a Service cannot have a NodeBalancer, and what would change that.

use std::net::SocketAddr;

use crate::{
    load_balancers::{
        model::{Balancer, Service},
        rules::{Problem, Reason, labels::RELEASED},
    },
    model::InstanceId,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Objection {
    LkeCluster,
    Released,
    /// With the digits in the tag.
    HeldBy(String),
    Service {
        name: String,
        same_namespace: bool,
    },
    OtherRegion,
    /// It has a live backend that is not this Service's, on a Linode if the token sees one.
    Serves {
        backend: SocketAddr,
        linode: Option<InstanceId>,
    },
}

impl Objection {
    pub fn service(holder: &Service, asking: &Service) -> Self {
        Self::Service { name: holder.to_string(), same_namespace: holder.namespace == asking.namespace }
    }

    pub fn cause(&self, balancer: &Balancer) -> String {
        match self {
            Self::LkeCluster => format!("{balancer} belongs to an LKE cluster"),
            Self::Released => format!("{balancer} has been given up with the tag {RELEASED}"),
            Self::HeldBy(digits) => format!("{balancer} has been taken over by the Service whose UID ends in {digits}"),
            Self::Service { name, .. } => format!("{balancer} belongs to Service {name}"),
            Self::OtherRegion => {
                format!("{balancer} is in region {}, where the Nodes are not", balancer.region.escape_debug())
            }
            Self::Serves { backend, linode: Some(id) } => format!("{balancer} serves {backend} on Linode {id}"),
            Self::Serves { backend, linode: None } => {
                format!("{balancer} serves {backend}, which Linode does not report as down")
            }
        }
    }

    /// For a NodeBalancer that the Service asks for.
    pub fn refusal(&self, balancer: &Balancer) -> Problem {
        let fix = match self {
            Self::Service { same_namespace: true, .. } => {
                "It passes to this Service when that one is deleted. Or name another in nodebalancer-id".into()
            }
            Self::Service { same_namespace: false, .. } => "To pass it on, set preserve to true on that Service \
                 before you delete it: otherwise it is deleted too. Or name another in nodebalancer-id"
                .into(),
            Self::Serves { .. } => format!(
                "Check nodebalancer-id. If this Service is to replace what it serves, release it: linode-cli \
                 nodebalancers update {} --tags {RELEASED}",
                balancer.id
            ),
            _ => "Name another in nodebalancer-id, or none".into(),
        };
        Problem::new(Reason::NodeBalancerInUse, format!("{}, and is left alone. {fix}", self.cause(balancer)))
    }

    /// For one that the Service's status or record names.
    pub fn loss(&self, balancer: &Balancer) -> Problem {
        let fix = match self {
            Self::Released | Self::HeldBy(_) => ", or remove that tag to take it back",
            _ => "",
        };
        let message = format!(
            "{}. This Service keeps its status, writes nothing to it and gets no other. Delete the Service, or name \
             another NodeBalancer in nodebalancer-id{fix}",
            self.cause(balancer)
        );
        Problem::new(Reason::NodeBalancerInUse, message)
    }
}
