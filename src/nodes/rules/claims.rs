//! What kubelet and the operator say that a Node's addresses are.

use std::net::IpAddr;

use ipnet::IpNet;

use super::{Machine, candidate, sources::Sources};
use crate::model::{
    Field, Node,
    address::{is_linode_private, parse_host},
};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Claims {
    pub node_ips: Vec<IpAddr>,
    pub declared: Vec<IpAddr>,
    /// The declaration came from `private-ip`, which the Go CCM overwrites, so `vlan-ip` holds our copy of it.
    pub from_private_ip: bool,
    /// An annotation that is not one address or one per family. It claims nothing, and the Node is refused.
    pub unreadable: Option<Field>,
}

impl Claims {
    pub(super) fn read(node: &Node, sources: &Sources, machine: &Machine<'_>) -> Self {
        let mut claims = Self::default();
        match addresses_in(node, Field::VlanIp) {
            Some(declared) => claims.declared = declared,
            None => claims.unreadable = Some(Field::VlanIp),
        }
        if sources.is_copy(&claims.declared) {
            claims.from_private_ip = true;
            if users_private_ip(node).is_some() {
                claims.declare_private_ip(node, machine);
            }
        }
        match addresses_in(node, Field::NodeIp) {
            Some(node_ips) => claims.node_ips = node_ips.into_iter().filter(|ip| !ip.is_unspecified()).collect(),
            None => claims.unreadable = Some(Field::NodeIp),
        }
        claims
    }

    /// These claims with the user's `private-ip` as the declaration, if it can be one.
    pub(super) fn with_private_ip(&self, node: &Node, machine: &Machine<'_>) -> Option<Self> {
        users_private_ip(node)?;
        if !machine.interfaces.has_vlan() || !self.declared.is_empty() || self.unreadable.is_some() {
            return None;
        }
        let mut claims = Self { from_private_ip: true, ..self.clone() };
        claims.declare_private_ip(node, machine);
        (!claims.declared.is_empty() || claims.unreadable.is_some()).then_some(claims)
    }

    fn declare_private_ip(&mut self, node: &Node, machine: &Machine<'_>) {
        let Some(mut declared) = addresses_in(node, Field::PrivateIp) else {
            self.unreadable = Some(Field::PrivateIp);
            return;
        };
        // A new copy of a listed address would outlive the API's, and pin the Node to it.
        let listed = candidate::listed(machine);
        declared.retain(|ip| self.declared.contains(ip) || listed.iter().all(|candidate| candidate.ip() != *ip));
        self.declared = declared;
    }

    pub fn contains(&self, ip: IpAddr) -> bool {
        self.node_ips.contains(&ip) || self.declared.contains(&ip)
    }

    /// Whether there is a node-ip of this address's family.
    pub(super) fn has_node_ip_like(&self, ip: IpAddr) -> bool {
        self.node_ips.iter().any(|node_ip| node_ip.is_ipv4() == ip.is_ipv4())
    }

    /// The annotation in which the declaration is corrected.
    pub(super) fn declaring_field(&self, node: &Node) -> Field {
        if self.from_private_ip && users_private_ip(node).is_some() { Field::PrivateIp } else { Field::VlanIp }
    }
}

/// The `private-ip` annotation, when it is not one that a controller wrote.
pub fn users_private_ip(node: &Node) -> Option<&str> {
    let value = node.field(Field::PrivateIp).filter(|value| !value.trim().is_empty())?;
    (!parse_host(value).is_some_and(|host| is_linode_private(host.addr()))).then_some(value)
}

/// Every address that kubelet gives for this Node, as node-ip or in the status.
pub fn reported(node: &Node) -> impl Iterator<Item = IpAddr> {
    node_ips(node).into_iter().chain(node.addresses.iter().map(|address| address.ip))
}

/// Empty when the annotation is unreadable.
pub fn node_ips(node: &Node) -> Vec<IpAddr> {
    let mut ips = addresses_in(node, Field::NodeIp).unwrap_or_default();
    ips.retain(|ip| !ip.is_unspecified());
    ips
}

/// What kubelet reports, and the addresses of the `vlan-ip` annotation.
pub fn mentioned(node: &Node) -> impl Iterator<Item = IpAddr> {
    reported(node).chain(addresses_in(node, Field::VlanIp).unwrap_or_default())
}

/// One address, or one per family. `None` for anything else.
fn addresses_in(node: &Node, field: Field) -> Option<Vec<IpAddr>> {
    let mut ips = Vec::<IpAddr>::new();
    for part in node.field(field).unwrap_or_default().split(',').filter(|part| !part.trim().is_empty()) {
        let ip = parse_host(part).filter(|host| !is_subnet(*host))?.addr().to_canonical();
        match ips.iter().find(|other| other.is_ipv4() == ip.is_ipv4()) {
            Some(other) if *other != ip => return None,
            Some(_) => {}
            None => ips.push(ip),
        }
    }
    Some(ips)
}

/// Whether this is the network or broadcast address of its own prefix. A /31 has neither.
pub(super) fn is_subnet(host: IpNet) -> bool {
    matches!(host, IpNet::V4(net) if net.prefix_len() <= 30 && [net.network(), net.broadcast()].contains(&net.addr()))
}
