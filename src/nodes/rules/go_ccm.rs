//! What the Go CCM would make of a Node, for users who may go back to it.
//!
//! It lists the addresses in the VPCs of its flags, then the instance's own, then any other InternalIP that the Node
//! has. It knows nothing of VLANs or of which interfaces are active, and does not try to keep the first address.

use std::net::IpAddr;

use super::{Machine, Policy, policy::Selector};
use crate::model::{Address, AddressType, Link, address::first_of};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Return {
    Keeps,
    /// The first InternalIP would become this one.
    Moves(Option<IpAddr>),
    /// Its flags hide the instance from it, so it would delete the Node as soon as that is not Ready.
    LosesTheInstance,
}

/// `addresses` are those that the Node will have by then, and `node_ips` those of kubelet's `--node-ip`.
pub fn on_return(addresses: &[Address], node_ips: &[IpAddr], machine: &Machine<'_>, flags: &Policy) -> Return {
    let in_vpcs = vpc_addresses(machine, flags);
    let has_tag =
        |wanted: &String| machine.instance.tags.iter().any(|tag| tag.to_lowercase().contains(&wanted.to_lowercase()));
    if (!flags.vpcs.is_empty() && in_vpcs.is_empty()) || !flags.tag.as_ref().is_none_or(has_tag) {
        return Return::LosesTheInstance;
    }

    let (mut listed, vpc_ipv6): (Vec<_>, Vec<_>) = in_vpcs.into_iter().partition(|address| address.ip.is_ipv4());
    for &ip in &machine.instance.ipv4 {
        let is_internal = matches!(ip, IpAddr::V4(v4) if v4.is_private()) && !flags.is_external(ip);
        listed.push(Address { kind: if is_internal { AddressType::Internal } else { AddressType::External }, ip });
    }
    listed.extend(vpc_ipv6);
    listed.extend(machine.instance.slaac.map(|ip| Address { kind: AddressType::External, ip }));
    for address in addresses.iter().filter(|address| address.kind == AddressType::Internal) {
        if !listed.iter().any(|known| known.ip == address.ip) {
            listed.push(*address);
        }
    }

    // With a node-ip that is not in that list, it writes nothing.
    let enforced = node_ips.iter().map(|ip| listed.iter().find(|address| address.ip == *ip).copied());
    let Some(enforced) = enforced.collect::<Option<Vec<_>>>() else { return Return::Keeps };
    let first = first_of(&enforced, AddressType::Internal).or(first_of(&listed, AddressType::Internal));
    if first == first_of(addresses, AddressType::Internal) { Return::Keeps } else { Return::Moves(first) }
}

/// In the order of the flag. Its `--subnet-names` defaults to `default`.
fn vpc_addresses(machine: &Machine<'_>, flags: &Policy) -> Vec<Address> {
    let mut flags = flags.clone();
    if flags.subnets.is_empty() {
        flags.subnets.push(Selector::Name("default".into()));
    }
    let mut ranked = Vec::new();
    for row in &machine.interfaces.rows {
        if let Link::Vpc { subnet, address, public, .. } = row.link
            && let Some(rank) = flags.subnet_rank(subnet, machine.vpcs)
        {
            let kind = if public { AddressType::External } else { AddressType::Internal };
            ranked.push((rank, Address { kind, ip: address }));
        }
    }
    ranked.sort_by_key(|(rank, _)| *rank);
    ranked.into_iter().map(|(_, address)| address).collect()
}
