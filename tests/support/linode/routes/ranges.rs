//! PUTs of a VPC interface in either generation, with the checks and the traps that Linode documents.

use ipnet::Ipv4Net;
use serde_json::Value;

use super::{Account, Call, Reply, Route};
use crate::support::linode::{Instance, Nic, instance::Purpose, render};

pub const ROUTES: &[Route] = &[
    Route::write("PUT", "/linode/instances/{id}/configs/{id}/interfaces/{id}", put_in_profile).scope("linodes"),
    Route::write("PUT", "/linode/instances/{id}/interfaces/{id}", put_linode_interface).scope("linodes"),
];

/// What a body asks for. A part that it leaves out stays as it is.
struct Wanted<'a> {
    ranges: Option<Vec<&'a Value>>,
    /// A body that has an address without a NAT removes the NAT.
    nat: Option<&'a Value>,
}

fn put_in_profile(account: &mut Account, call: &Call) -> Option<Reply> {
    let [id, config, interface] = call.ids[..] else { return None };
    let body = &call.request.body;
    let ranges = body["ip_ranges"].as_array().map(|ranges| ranges.iter().collect());
    let wanted = Wanted { ranges, nat: body.get("ipv4").map(|ipv4| &ipv4["nat_1_1"]) };
    account.get(id).filter(|instance| !instance.linode_interfaces)?;
    if let Err(refusal) = put(account, id, config, interface, &wanted)? {
        return Some(Reply::bad_field("ip_ranges", refusal));
    }
    account.record_event("linode_config_update", id, "notification");
    let config = render::configs(account.get(id)?).into_iter().find(|row| row["id"] == config)?;
    row_of(&config, interface)
}

fn put_linode_interface(account: &mut Account, call: &Call) -> Option<Reply> {
    let [id, interface] = call.ids[..] else { return None };
    let ipv4 = &call.request.body["vpc"]["ipv4"];
    let ranges = ipv4["ranges"].as_array().map(|rows| rows.iter().map(|row| &row["range"]).collect());
    let wanted = Wanted { ranges, nat: ipv4["addresses"].get(0).map(|row| &row["nat_1_1_address"]) };
    let config = account.get(id).filter(|instance| instance.linode_interfaces)?.booted_profile_id();
    if let Err(refusal) = put(account, id, config, interface, &wanted)? {
        return Some(Reply::bad_field("vpc.ipv4.ranges", refusal));
    }
    account.record_event("interface_update", id, "notification");
    row_of(&render::interfaces(account.get(id)?), interface)
}

fn row_of(parent: &Value, interface: u64) -> Option<Reply> {
    parent["interfaces"].as_array()?.iter().find(|row| row["id"] == interface).map(Reply::json)
}

/// `None` if there is no such interface.
fn put(
    account: &mut Account,
    id: u64,
    config: u64,
    interface: u64,
    wanted: &Wanted,
) -> Option<Result<(), &'static str>> {
    let mut instance = account.get(id).filter(|instance| instance.is_accessible())?.clone();
    let nic = nic_mut(&mut instance, config, interface)?;
    if nic.purpose != Purpose::Vpc {
        return Some(Err("Not a VPC interface"));
    }
    if let Some(ranges) = &wanted.ranges {
        match checked(account, nic, interface, ranges) {
            Ok(ranges) => nic.ranges = ranges.iter().map(Ipv4Net::to_string).collect(),
            Err(refusal) => return Some(Err(refusal)),
        }
    }
    if let Some(nat) = wanted.nat {
        nic.nat = nat.as_str().map(String::from);
    }
    account.add(instance);
    Some(Ok(()))
}

fn nic_mut(instance: &mut Instance, config: u64, interface: u64) -> Option<&mut Nic> {
    let position = instance.attachments().position(|it| it.config_id == config && it.id == interface)?;
    instance.unbooted_profiles.iter_mut().chain([&mut instance.nics]).flatten().nth(position)
}

fn checked(account: &Account, nic: &Nic, interface: u64, ranges: &[&Value]) -> Result<Vec<Ipv4Net>, &'static str> {
    let parse = |text: &str| text.parse().or_else(|_| format!("{text}/32").parse::<Ipv4Net>()).ok();
    let mut subnets = account.vpcs.iter().flat_map(|vpc| &vpc.subnets);
    let subnet = subnets.find(|(id, ..)| *id == nic.subnet_id).and_then(|(.., cidr)| parse(cidr)).ok_or("No subnet")?;
    let edges = [subnet.network(), subnet.broadcast()].map(|end| Ipv4Net::new_assert(end, 31));

    let mut used = Vec::new();
    for other in account.instances().flat_map(Instance::attachments) {
        if other.nic.purpose == Purpose::Vpc && other.nic.vpc_id == nic.vpc_id {
            let ranges = other.nic.ranges.iter().filter(|_| other.id != interface);
            used.extend(ranges.chain([&other.nic.address]).filter_map(|text| parse(text)));
        }
    }

    let mut accepted = Vec::new();
    for range in ranges {
        let range = range.as_str().and_then(parse).ok_or("Must be a CIDR")?;
        let overlaps = |other: &Ipv4Net| other.contains(&range) || range.contains(other);
        let is_new = !nic.ranges.contains(&range.to_string());
        if is_new && (!subnet.contains(&range) || edges.iter().any(overlaps)) {
            return Err("The range must lie in the usable part of the subnet");
        }
        if accepted.iter().any(overlaps) || (is_new && used.iter().any(overlaps)) {
            return Err("The range is already in use");
        }
        accepted.push(range);
    }
    Ok(accepted)
}
