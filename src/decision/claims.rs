//! What kubelet and the operator say that a Node's addresses are.

use std::net::IpAddr;

use super::{Machine, candidate};
use crate::model::{
    Field, Node,
    address::{is_linode_private, parse_host},
};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Claims {
    pub node_ips: Vec<IpAddr>,
    pub declared: Vec<IpAddr>,
    /// The declaration came from `private-ip`, which the Go CCM overwrites.
    pub from_private_ip: bool,
    /// An annotation that is not one address or one per family. It claims nothing, and the Node is refused.
    pub unreadable: Option<Field>,
}

impl Claims {
    pub(super) fn read(node: &Node) -> Self {
        let mut claims = Self::default();
        match addresses_in(node, Field::VlanIp) {
            Some(declared) => claims.declared = declared,
            None => claims.unreadable = Some(Field::VlanIp),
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
        let Some(mut declared) = addresses_in(node, Field::PrivateIp) else {
            return Some(Self { unreadable: Some(Field::PrivateIp), ..self.clone() });
        };
        // A copy in `vlan-ip` would outlive the API's address, and pin the Node to it.
        let listed = candidate::listed(machine);
        declared.retain(|ip| listed.iter().all(|candidate| candidate.ip() != *ip));
        (!declared.is_empty()).then(|| Self { declared, from_private_ip: true, ..self.clone() })
    }

    pub fn contains(&self, ip: IpAddr) -> bool {
        self.node_ips.contains(&ip) || self.declared.contains(&ip)
    }
}

/// The `private-ip` annotation, when it is not one that a controller wrote.
pub fn users_private_ip(node: &Node) -> Option<&str> {
    let value = node.field(Field::PrivateIp).filter(|value| !value.trim().is_empty())?;
    (!parse_host(value).is_some_and(|host| is_linode_private(host.addr()))).then_some(value)
}

/// Every address that kubelet gives for this Node, as node-ip or in the status.
pub fn reported(node: &Node) -> impl Iterator<Item = IpAddr> {
    addresses_in(node, Field::NodeIp)
        .unwrap_or_default()
        .into_iter()
        .chain(node.addresses.iter().map(|address| address.ip))
}

/// The same, and those of the `vlan-ip` annotation.
pub fn mentioned(node: &Node) -> impl Iterator<Item = IpAddr> {
    reported(node).chain(addresses_in(node, Field::VlanIp).unwrap_or_default())
}

/// One address, or one per family. `None` for anything else.
fn addresses_in(node: &Node, field: Field) -> Option<Vec<IpAddr>> {
    let mut ips = Vec::<IpAddr>::new();
    for part in node.field(field).unwrap_or_default().split(',').filter(|part| !part.trim().is_empty()) {
        let ip = parse_host(part)?.addr().to_canonical();
        match ips.iter().find(|other| other.is_ipv4() == ip.is_ipv4()) {
            Some(other) if *other != ip => return None,
            Some(_) => {}
            None => ips.push(ip),
        }
    }
    Some(ips)
}
