//! VLAN and VPC listings, and an instance's routed ranges.

use ipnet::IpNet;
use serde::Deserialize;
use serde_json::Value;

use super::{
    Host, OddRow,
    interfaces::{subnet, vpc_ipv4},
};
use crate::{
    linode::VpcListing,
    model::{InstanceId, Interface, Link, Routes, Subnet, Vpc},
    pod_network::linode::wire::Block,
};

#[derive(Debug, Deserialize)]
pub struct Vlan {
    pub label: String,
    pub linodes: Vec<InstanceId>,
}

#[derive(Deserialize)]
pub struct VpcRow {
    id: u64,
    label: String,
    vpc_type: Option<String>,
    subnets: Option<Vec<SubnetRow>>,
}

#[derive(Deserialize)]
struct SubnetRow {
    id: u64,
    label: Option<Box<str>>,
    /// Parsed apart from the row, so that an odd range does not hide the subnet's name and members.
    #[serde(default)]
    ipv4: Value,
    linodes: Option<Vec<Member>>,
    nodebalancers: Option<Vec<BalancerRange>>,
}

#[derive(Deserialize)]
struct BalancerRange {
    id: u64,
    #[serde(default)]
    ipv4_range: Value,
}

#[derive(Deserialize)]
struct Member {
    id: InstanceId,
    interfaces: Option<Vec<MemberInterface>>,
}

#[derive(Deserialize)]
struct MemberInterface {
    config_id: Option<u64>,
    active: Option<bool>,
}

/// Also returns the ranges that could not be read.
pub fn from_vpcs(rows: Vec<VpcRow>) -> (VpcListing, Vec<OddRow>) {
    let mut listing = VpcListing::default();
    let mut odd = Vec::new();
    for row in rows.into_iter().filter(|row| row.vpc_type.as_deref() != Some("rdma")) {
        let mut subnets = Vec::new();
        for subnet in row.subnets.into_iter().flatten() {
            let mut parse = |range: &Value| {
                let block = Block::deserialize(range).map_err(|error| {
                    let name = format!("id {}, subnet {}", row.id, subnet.id);
                    odd.push(OddRow { name, error: error.to_string(), text: range.to_string() });
                });
                block.ok()?.0
            };
            listing.subnets.extend(parse(&subnet.ipv4).map(|cidr| (Subnet { vpc: row.id, id: subnet.id }, cidr)));
            for balancer in subnet.nodebalancers.iter().flatten() {
                listing.balancer_ranges.extend(parse(&balancer.ipv4_range).map(|range| (row.id, range, balancer.id)));
            }
            for member in subnet.linodes.into_iter().flatten() {
                listing.members.insert((member.id, row.id));
                let active = member.interfaces.into_iter().flatten().filter(|interface| interface.active == Some(true));
                listing.booted_profiles.extend(active.filter_map(|interface| Some((member.id, interface.config_id?))));
            }
            subnets.push((subnet.id, subnet.label.unwrap_or_default()));
        }
        listing.vpcs.push(Vpc { id: row.id, label: row.label.into(), subnets });
    }
    listing.vpcs.sort_by_key(|vpc| vpc.id);
    (listing, odd)
}

/// A routed range has no `address`, and a NodeBalancer's row no `linode_id`.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct VpcIp {
    linode_id: Option<InstanceId>,
    vpc_id: Option<u64>,
    subnet_id: Option<u64>,
    active: Option<bool>,
    address: Host,
    prefix: Option<u8>,
    nat_1_1: Host,
    ipv6_range: Host,
    ipv6_is_public: Option<bool>,
    ipv6_addresses: Option<Vec<VpcSlaac>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct VpcSlaac {
    slaac_address: Host,
}

impl VpcIp {
    pub fn interfaces(self) -> impl Iterator<Item = (InstanceId, Interface)> {
        let (subnet, public) = (subnet(self.vpc_id, self.subnet_id), self.ipv6_is_public == Some(true));
        let ipv6 = self.ipv6_addresses.into_iter().flatten().filter_map(|row| row.slaac_address.ip());
        let ipv6 = ipv6.map(move |address| Link::Vpc { subnet, address, nat: None, public });
        vpc_ipv4(subnet, self.address, self.nat_1_1).into_iter().chain(ipv6).filter_map(move |link| {
            Some((self.linode_id?, Interface { link, active: self.active == Some(true), primary: false }))
        })
    }
}

#[derive(Deserialize)]
pub struct Ips {
    ipv4: IpsFamily,
    ipv6: Option<IpsFamily>,
}

#[derive(Default, Deserialize)]
struct IpsFamily {
    vpc: Option<Vec<VpcIp>>,
    slaac: Option<Slaac>,
    global: Option<Vec<Range>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Slaac {
    address: Host,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Range {
    #[serde(rename = "range")]
    start: Host,
    prefix: Option<u8>,
    route_target: Host,
}

impl From<Ips> for Routes {
    fn from(Ips { ipv4, ipv6 }: Ips) -> Self {
        let ipv6 = ipv6.unwrap_or_default();
        let network = |host: Host, prefix: Option<u8>| IpNet::new(host.ip()?, prefix?).ok();
        let slaac = ipv6.slaac.and_then(|slaac| slaac.address.ip());
        // A range that is shared with this instance is routed to another.
        let own = ipv6.global.into_iter().flatten().filter(|row| slaac.is_some() && row.route_target.ip() == slaac);
        let mut routes =
            Self { ipv6_ranges: own.filter_map(|r| network(r.start, r.prefix)).collect(), ..Self::default() };
        for row in ipv4.vpc.into_iter().chain(ipv6.vpc).flatten().filter(|row| row.active == Some(true)) {
            routes.vpc_prefixes.extend(network(row.address, row.prefix));
            if row.ipv6_addresses.is_some_and(|addresses| !addresses.is_empty()) {
                routes.vpc_prefixes.extend(row.ipv6_range.0);
            } else {
                routes.ipv6_ranges.extend(row.ipv6_range.0);
            }
        }
        routes
    }
}
