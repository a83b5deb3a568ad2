//! VPC interfaces with their routed ranges.
//!
//! A range that cannot be parsed fails the read, since a list that was built without it would remove it.

use std::{collections::BTreeMap, net::Ipv4Addr};

use ipnet::{IpNet, Ipv4Net};
use serde::Deserialize;

use crate::{
    linode::{
        VpcListing,
        wire::{Host, interfaces::subnet},
    },
    model::{InstanceId, address::parse_host},
    pod_network::model::{Holder, InterfaceId, Survey, VpcAddress, VpcInterface},
};

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(try_from = "Option<String>")]
pub struct Block(pub Option<Ipv4Net>);

impl TryFrom<Option<String>> for Block {
    type Error = String;

    fn try_from(text: Option<String>) -> Result<Self, String> {
        let Some(text) = text.filter(|text| !text.is_empty()) else { return Ok(Self(None)) };
        match parse_host(&text) {
            Some(IpNet::V4(block)) => Ok(Self(Some(block))),
            _ => Err(format!("{text:?} is not an IPv4 range")),
        }
    }
}

impl Block {
    fn ip(self) -> Option<Ipv4Addr> {
        self.0.map(|block| block.addr())
    }

    fn behind(self, nat: Self) -> Option<VpcAddress> {
        Some(VpcAddress { address: self.ip()?, nat: nat.ip() })
    }
}

/// One address or one range, in `/vpcs/{id}/ips` or in an instance's `/ips`.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct UseRow {
    linode_id: Option<InstanceId>,
    nodebalancer_id: Option<u64>,
    config_id: Option<u64>,
    interface_id: Option<u64>,
    vpc_id: Option<u64>,
    subnet_id: Option<u64>,
    active: Option<bool>,
    address: Block,
    address_range: Block,
    nat_1_1: Block,
    ipv6_range: Host,
    ipv6_addresses: Option<Vec<serde::de::IgnoredAny>>,
}

impl UseRow {
    /// Rows may repeat, since pages shift while they are read.
    fn add_to(self, interfaces: &mut Vec<VpcInterface>) {
        let Some(id) = self.interface_id else { return };
        let id = InterfaceId { config: self.config_id, id };
        let position = interfaces.iter().position(|interface| interface.id == id).unwrap_or_else(|| {
            interfaces.reserve_exact(1);
            interfaces.push(VpcInterface {
                id,
                subnet: subnet(self.vpc_id, self.subnet_id),
                // A Linode interface is in no config profile that could be unbooted.
                active: id.config.is_none() || self.active == Some(true),
                addresses: Vec::with_capacity(1),
                ranges: Vec::new(),
                ipv6: Vec::new(),
            });
            interfaces.len() - 1
        });
        let interface = &mut interfaces[position];
        interface.addresses.extend(self.address.behind(self.nat_1_1));
        interface.addresses.sort_unstable();
        interface.addresses.dedup();
        interface.ranges.extend(self.address_range.0.filter(|range| !interface.ranges.contains(range)));
        let is_slaac = self.ipv6_addresses.is_some_and(|addresses| !addresses.is_empty());
        if let Some(IpNet::V6(prefix)) = self.ipv6_range.0
            && !interface.ipv6.contains(&prefix)
        {
            interface.ipv6.insert(if is_slaac { 0 } else { interface.ipv6.len() }, prefix);
        }
    }
}

/// `/linode/instances/{id}/ips`.
#[derive(Deserialize)]
pub struct InstanceUse {
    ipv4: FamilyUse,
    ipv6: Option<FamilyUse>,
}

#[derive(Deserialize)]
struct FamilyUse {
    vpc: Option<Vec<UseRow>>,
}

impl From<InstanceUse> for Vec<VpcInterface> {
    fn from(InstanceUse { ipv4, ipv6 }: InstanceUse) -> Self {
        let mut interfaces = Vec::new();
        for row in [Some(ipv4), ipv6].into_iter().filter_map(|family| family?.vpc).flatten() {
            row.add_to(&mut interfaces);
        }
        interfaces
    }
}

/// Everything in some VPCs.
#[derive(Default)]
pub struct VpcUse {
    pub instances: BTreeMap<InstanceId, Vec<VpcInterface>>,
    services: Vec<(u64, Ipv4Net, Holder)>,
}

impl VpcUse {
    pub fn add(&mut self, vpc: u64, row: UseRow) {
        if let (Some(id), Some(_)) = (row.linode_id, row.interface_id) {
            return row.add_to(self.instances.entry(id).or_default());
        }
        let holder = row.nodebalancer_id.map(Holder::NodeBalancer).or(row.linode_id.map(Holder::Instance));
        for network in [row.address.ip().map(Ipv4Net::from), row.address_range.0].into_iter().flatten() {
            self.services.push((vpc, network, holder.unwrap_or(Holder::OtherService)));
        }
    }
}

pub fn survey(listing: &VpcListing, used: VpcUse) -> Survey {
    let mut survey = Survey::default();
    survey.vpcs.clone_from(&listing.vpcs);
    for &(subnet, cidr) in &listing.subnets {
        survey.add_subnet(subnet, cidr);
    }
    for &(vpc, range, balancer) in &listing.balancer_ranges {
        survey.add_use(vpc, range, Holder::NodeBalancer(balancer));
    }
    for (id, interfaces) in used.instances {
        survey.record(id, interfaces);
    }
    for (vpc, network, holder) in used.services {
        survey.add_use(vpc, network, holder);
    }
    survey
}

/// The reply to a PUT. One that shows no address is no proof that the address was kept, and does not parse.
#[derive(Deserialize)]
#[serde(untagged, expecting = "a VPC interface with an address")]
pub enum WrittenInterface {
    Linode { vpc: WrittenVpc },
    ConfigProfile { ipv4: WrittenAddress, ip_ranges: Option<Vec<Ipv4Net>>, ipv6: Option<WrittenIpv6> },
}

#[derive(Deserialize)]
pub struct WrittenVpc {
    ipv4: WrittenIpv4,
    ipv6: Option<WrittenIpv6>,
}

#[derive(Deserialize)]
pub struct WrittenIpv6 {
    slaac: Option<Vec<WrittenRange<Host>>>,
    ranges: Option<Vec<WrittenRange<Host>>>,
}

#[derive(Deserialize)]
struct WrittenIpv4 {
    addresses: Vec<WrittenAddress>,
    ranges: Option<Vec<WrittenRange<Ipv4Net>>>,
}

#[derive(Deserialize)]
pub struct WrittenAddress {
    #[serde(alias = "vpc")]
    address: Ipv4Addr,
    #[serde(default, alias = "nat_1_1_address")]
    nat_1_1: Block,
}

#[derive(Deserialize)]
struct WrittenRange<T> {
    range: T,
}

impl WrittenInterface {
    pub fn replacing(self, before: &VpcInterface) -> VpcInterface {
        let (addresses, ranges, ipv6) = match self {
            Self::ConfigProfile { ipv4, ip_ranges, ipv6 } => (vec![ipv4], ip_ranges.unwrap_or_default(), ipv6),
            Self::Linode { vpc: WrittenVpc { ipv4, ipv6 } } => {
                (ipv4.addresses, ipv4.ranges.into_iter().flatten().map(|row| row.range).collect(), ipv6)
            }
        };
        let ipv6 = ipv6.into_iter().flat_map(|ipv6| [ipv6.slaac, ipv6.ranges]).flatten().flatten();
        let ipv6 =
            ipv6.filter_map(|row| if let IpNet::V6(range) = row.range.0? { Some(range) } else { None }).collect();
        let mut addresses: Vec<_> =
            addresses.into_iter().map(|row| VpcAddress { address: row.address, nat: row.nat_1_1.ip() }).collect();
        addresses.sort_unstable();
        VpcInterface { addresses, ranges, ipv6, ..before.clone() }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;
    use crate::linode::wire::from_vpcs;

    fn interfaces(ipv4: &Value, ipv6: &Value) -> serde_json::Result<Vec<VpcInterface>> {
        from_value::<InstanceUse>(json!({"ipv4": {"vpc": ipv4}, "ipv6": {"vpc": ipv6}})).map(Vec::from)
    }

    #[test]
    fn rows_are_gathered_by_config_profile_and_interface() {
        let ipv4 = json!([
            {"config_id": 5, "interface_id": 1, "active": false, "address": "10.0.0.4", "nat_1_1": ""},
            {"config_id": 6, "interface_id": 1, "active": true, "address": null, "address_range": "10.1.0.0/24"},
            {"config_id": 6, "interface_id": 1, "active": true, "address": "10.0.0.5", "nat_1_1": "203.0.113.5"},
            {"config_id": null, "interface_id": 2, "active": false, "address": "10.0.0.6"},
        ]);
        let ipv6 = json!([
            {"config_id": 6, "interface_id": 1, "ipv6_range": "fd00:1::/64", "ipv6_addresses": []},
            {"config_id": 6, "interface_id": 1, "ipv6_range": "fd00:2::/64", "ipv6_addresses": [{}]},
        ]);
        let [unbooted, booted, modern] = &interfaces(&ipv4, &ipv6).unwrap()[..] else { panic!("not three") };
        assert_eq!([unbooted.active, booted.active, modern.active], [false, true, true]);
        assert_eq!(booted.addresses[0].to_string(), "10.0.0.5 (1:1 NAT 203.0.113.5)");
        assert_eq!(booted.ranges, ["10.1.0.0/24".parse().unwrap()]);
        assert_eq!(booted.ipv6, ["fd00:2::/64", "fd00:1::/64"].map(|range| range.parse().unwrap()));
    }

    #[test]
    fn a_survey_has_what_subnets_balancers_and_other_services_use() {
        let subnet =
            json!({"id": 70, "ipv4": "10.0.0.0/16", "nodebalancers": [{"id": 41, "ipv4_range": "10.0.1.4/30"}]});
        let subnets = json!([subnet, {"id": 71, "ipv4": "pending"}]);
        let (listing, odd) =
            from_vpcs(vec![from_value(json!({"id": 7, "label": "cluster", "subnets": subnets})).unwrap()]);
        assert_eq!(Vec::from_iter(odd.into_iter().map(|row| row.name)), ["id 7, subnet 71"]);
        let mut used = VpcUse::default();
        used.add(7, from_value(json!({"linode_id": null, "database_id": 3, "address": "10.0.2.9"})).unwrap());
        let survey = survey(&listing, used);
        let holders: Vec<_> = survey.uses(7, "10.0.0.0/22".parse().unwrap()).map(|(_, holder)| holder).collect();
        let edge = Holder::SubnetEdge("10.0.0.0/16".parse().unwrap());
        assert_eq!(holders, [edge, Holder::NodeBalancer(41), Holder::OtherService]);
    }

    #[test]
    fn an_unreadable_range_fails_the_read() {
        let error = interfaces(&json!([{"interface_id": 1, "address_range": "10.1/16"}]), &Value::Null).unwrap_err();
        assert!(error.to_string().contains("10.1/16"), "{error}");
    }

    #[test]
    fn a_reply_without_an_address_proves_nothing() {
        for reply in [json!({}), json!({"ipv4": null, "ip_ranges": []}), json!({"vpc": {"ipv4": {"ranges": []}}})] {
            assert!(from_value::<WrittenInterface>(reply.clone()).is_err(), "{reply}");
        }
    }
}
