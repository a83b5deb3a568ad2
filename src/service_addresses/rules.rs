//! The Node addresses that a Service of our load balancer class publishes.
//!
//! DNS records follow the list, so an empty one takes a site down. It is the last resort.

#[cfg(test)]
mod tests;

use std::{collections::BTreeSet, net::IpAddr};

use crate::{
    model::{
        AddressType, Family, LabelSelector, Node, Ready, address::sort_across_machines, node::SHUTDOWN_TAINT,
        selector::SelectorError,
    },
    nodes::rules::{
        eligibility::{self, NODE_SELECTOR},
        problem::quote,
    },
};

pub const CLASS: &str = "node.k8s.linode.com/node-addresses";
pub const ADDRESS_TYPE: &str = "node.k8s.linode.com/address-type";

/// What a Service asks for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Selection {
    kind: AddressType,
    /// The Service's `spec.ipFamilies`. Only these are served, so only these are published.
    families: Vec<Family>,
    selector: LabelSelector,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadAnnotation {
    #[error("Annotation {ADDRESS_TYPE} must be InternalIP or ExternalIP, not {}. The addresses stay as they are.", quote(.0))]
    AddressType(String),
    #[error(
        "Annotation {NODE_SELECTOR} must be a label selector, such as \"pool in (edge, dmz)\". The addresses stay as \
         they are, because {0}."
    )]
    Selector(#[from] SelectorError),
}

impl Selection {
    /// An absent annotation is the same as an empty one.
    pub fn parse(address_type: &str, selector: &str, families: Vec<Family>) -> Result<Self, BadAnnotation> {
        let kind = match &*address_type.trim().to_ascii_lowercase() {
            "" | "externalip" => AddressType::External,
            "internalip" => AddressType::Internal,
            _ => return Err(BadAnnotation::AddressType(address_type.into())),
        };
        Ok(Self { kind, families, selector: selector.parse()? })
    }

    fn first_addresses(&self, node: &Node) -> impl Iterator<Item = IpAddr> {
        self.families.iter().filter_map(|family| {
            let mut of_kind = node.addresses.iter().filter(|address| address.kind == self.kind);
            Some(of_kind.find(|address| Family::of(address.ip) == *family)?.ip)
        })
    }
}

#[derive(Clone, Copy)]
pub struct Host<'a> {
    pub node: &'a Node,
    /// Whether its instance runs, if Linode has said.
    pub running: Option<bool>,
}

impl Host<'_> {
    /// Not knowing removes nothing. The taint keeps what was known before a restart.
    pub fn may_be_running(self) -> bool {
        self.running.unwrap_or_else(|| !self.node.has_taint(SHUTDOWN_TAINT))
    }
}

/// The Nodes at which a Service's traffic can arrive.
pub enum Reach<'a> {
    AnyNode,
    Nodes(BTreeSet<&'a str>),
    /// Nothing serves, so the Nodes that have these addresses stay listed.
    AsListed(BTreeSet<IpAddr>),
}

impl<'a> Reach<'a> {
    /// For `externalTrafficPolicy: Local`, from the Nodes of the ready and of the serving endpoints.
    pub fn local(ready: BTreeSet<&'a str>, serving: BTreeSet<&'a str>, listed: &[IpAddr]) -> Self {
        match [ready, serving].into_iter().find(|names| !names.is_empty()) {
            Some(names) => Self::Nodes(names),
            None => Self::AsListed(listed.iter().copied().collect()),
        }
    }

    fn includes(&self, node: &Node) -> bool {
        match self {
            Self::AnyNode => true,
            Self::Nodes(names) => names.contains(&*node.name),
            Self::AsListed(ips) => node.addresses.iter().any(|address| ips.contains(&address.ip)),
        }
    }
}

/// Why no address is listed, in the order in which Nodes are sifted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum Empty {
    #[error(
        "No Node counts: each is uninitialized, is being removed, or has the label \
         node.kubernetes.io/exclude-from-external-load-balancers. Remove that label, or add a Node."
    )]
    NoNode,
    #[error("No Node that counts matches annotation {NODE_SELECTOR}. Correct it, or label the Nodes.")]
    NoMatch,
    #[error(
        "No Node that counts has a serving endpoint, which externalTrafficPolicy: Local needs. Check the Service's \
         pods, or set externalTrafficPolicy: Cluster."
    )]
    NoEndpoint,
    #[error(
        "No Node that counts has an {0} of a family in spec.ipFamilies. Choose InternalIP or ExternalIP with annotation \
         {ADDRESS_TYPE}, or change the families."
    )]
    NoAddress(AddressType),
    #[error("No Node that counts is Ready, and none of their Linodes is running. Boot one.")]
    NoneRunning,
}

pub fn ingress<'a>(
    hosts: impl Iterator<Item = Host<'a>>,
    selection: &Selection,
    reach: &Reach<'_>,
) -> Result<Vec<IpAddr>, Empty> {
    let mut healthy = Vec::new();
    let mut unready = Vec::new();
    // The Node that came closest names the cause.
    let mut cause = Empty::NoNode;
    for host in hosts {
        match standing(host, selection, reach) {
            Ok(Standing::Healthy) => healthy.extend(selection.first_addresses(host.node)),
            Ok(Standing::Unready) => unready.extend(selection.first_addresses(host.node)),
            Err(failed) => cause = cause.max(failed),
        }
    }
    // When every kubelet is silent, it is the control plane that has most likely failed.
    let mut ips = if healthy.is_empty() { unready } else { healthy };
    sort_across_machines(&mut ips, selection.families.first().copied().unwrap_or(Family::V4));
    if ips.is_empty() { Err(cause) } else { Ok(ips) }
}

enum Standing {
    Healthy,
    Unready,
}

fn standing(host: Host<'_>, selection: &Selection, reach: &Reach<'_>) -> Result<Standing, Empty> {
    let node = host.node;
    if !eligibility::counts(node, &selection.selector) {
        let fails_only_selector = eligibility::counts(node, &LabelSelector::default());
        Err(if fails_only_selector { Empty::NoMatch } else { Empty::NoNode })
    } else if !reach.includes(node) {
        Err(Empty::NoEndpoint)
    } else if selection.first_addresses(node).next().is_none() {
        Err(Empty::NoAddress(selection.kind))
    } else if node.ready == Ready::True || matches!(reach, Reach::AsListed(_)) {
        Ok(Standing::Healthy)
    } else if host.may_be_running() {
        Ok(Standing::Unready)
    } else {
        Err(Empty::NoneRunning)
    }
}
