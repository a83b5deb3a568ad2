//! VLANs, VPCs and the addresses in VPCs.

use super::{
    Account, Call, Reply, Route,
    Scalar::{self, Flag, Number, Text},
};
use crate::support::linode::{
    Instance, Vpc,
    instance::Attachment,
    render::{self, VpcAddress},
};

pub const ROUTES: &[Route] = &[
    Route::paged("/networking/vlans", vlans).scope("linodes").filterable(&["label", "region"]),
    Route::paged("/vpcs", vpcs).filterable(&["id", "label"]),
    Route::single("/vpcs/{id}", vpc),
    Route::paged("/vpcs/{id}/subnets", subnets),
    Route::paged("/vpcs/ips", addresses).scope("ips").filterable(ADDRESS_FIELDS),
    Route::paged("/vpcs/ipv6s", addresses).scope("ips").filterable(ADDRESS_FIELDS),
    Route::paged("/vpcs/{id}/ips", addresses).scope("ips").filterable(ADDRESS_FIELDS),
    Route::paged("/vpcs/{id}/ipv6s", addresses).scope("ips").filterable(ADDRESS_FIELDS),
];

const ADDRESS_FIELDS: &[&str] = &["linode_id", "vpc_id", "region", "active", "config_id"];

fn vlans(account: &mut Account, call: &Call) -> Option<Reply> {
    Some(call.page(
        account.vlans.iter().filter(|(_, members)| !members.is_empty()),
        |((region, label), _), field| vec![Text(if field == "region" { region } else { label })],
        |((region, label), members)| render::vlan(region, label, members),
    ))
}

fn vpcs(account: &mut Account, call: &Call) -> Option<Reply> {
    Some(call.page(
        account.vpcs.iter(),
        |vpc, field| vec![if field == "id" { Number(vpc.id) } else { Text(&vpc.label) }],
        |vpc| render::vpc(vpc, &vpc_interfaces(account)),
    ))
}

fn vpc(account: &mut Account, call: &Call) -> Option<Reply> {
    Some(Reply::json(render::vpc(named_vpc(account, call)?, &vpc_interfaces(account))))
}

fn subnets(account: &mut Account, call: &Call) -> Option<Reply> {
    Some(call.page_of_json(render::subnets(named_vpc(account, call)?, &vpc_interfaces(account))))
}

fn addresses(account: &mut Account, call: &Call) -> Option<Reply> {
    let ipv6 = call.request.path.ends_with("/ipv6s");
    let candidates = account.candidates(&call.filter, "linode_id").into_iter();
    let rows = (candidates.filter(|stored| account.vpc_members.contains(&stored.instance.id)))
        .flat_map(|stored| VpcAddress::all(&stored.instance, ipv6))
        .filter(|row| call.ids.first().is_none_or(|id| row.attached.nic.vpc_id == *id));
    Some(call.page(rows, vpc_address_field, render::vpc_address))
}

fn named_vpc<'a>(account: &'a Account, call: &Call) -> Option<&'a Vpc> {
    account.vpcs.iter().find(|vpc| vpc.id == call.ids[0])
}

fn vpc_interfaces(account: &Account) -> Vec<Attachment<'_>> {
    account.vpc_members.iter().filter_map(|id| account.get(*id)).flat_map(Instance::attachments).collect()
}

fn vpc_address_field<'a>(row: &VpcAddress<'a>, field: &str) -> Vec<Scalar<'a>> {
    let attached = row.attached;
    vec![match field {
        "linode_id" => Number(attached.instance.id),
        "vpc_id" => Number(attached.nic.vpc_id),
        "config_id" => Number(attached.config_id),
        "active" => Flag(attached.active),
        _ => Text(&attached.instance.region),
    }]
}
