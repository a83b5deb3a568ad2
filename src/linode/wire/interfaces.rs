//! Both generations of interface config.

use serde::Deserialize;

use super::Host;
use crate::model::{Interface, Interfaces, Link, Subnet};

#[derive(Deserialize)]
pub struct Config {
    pub id: Option<u64>,
    /// `null`, and so an error, when the instance has been upgraded to Linode interfaces since we read it.
    interfaces: Vec<ConfigRow>,
}

impl Config {
    pub fn is_booted(&self) -> bool {
        self.interfaces.iter().any(|row| row.active == Some(true))
    }
}

#[derive(Deserialize)]
struct ConfigRow {
    purpose: String,
    active: Option<bool>,
    primary: Option<bool>,
    label: Option<String>,
    #[serde(default)]
    ipam_address: Host,
    vpc_id: Option<u64>,
    subnet_id: Option<u64>,
    ipv4: Option<ConfigIpv4>,
    ipv6: Option<VpcIpv6>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ConfigIpv4 {
    vpc: Host,
    nat_1_1: Host,
}

#[derive(Deserialize)]
struct VpcIpv6 {
    slaac: Option<Vec<AddressRow>>,
    is_public: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct AddressRow {
    address: Host,
    primary: Option<bool>,
    nat_1_1_address: Host,
}

pub fn from_configs(configs: Vec<Config>) -> Interfaces {
    let is_public = |row: &ConfigRow| row.purpose == "public";
    let mut booted =
        configs.iter().flat_map(|config| &config.interfaces).filter(|row| row.active == Some(true)).peekable();
    let has_public = match booted.peek() {
        Some(_) => booted.any(is_public),
        // An empty list is one implicit public interface, which has no row to be active.
        None => {
            configs.is_empty() || configs.iter().any(|c| c.interfaces.is_empty() || c.interfaces.iter().any(is_public))
        }
    };
    let mut rows = Vec::new();
    for row in configs.into_iter().flat_map(|config| config.interfaces) {
        let (active, primary) = (row.active == Some(true), row.primary == Some(true));
        let links = match row.purpose.as_str() {
            "public" => vec![Link::Public { address: None }],
            "vlan" => vec![vlan(row.label, row.ipam_address)],
            "vpc" => {
                let subnet = subnet(row.vpc_id, row.subnet_id);
                let ipv4 = row.ipv4.and_then(|ipv4| vpc_ipv4(subnet, ipv4.vpc, ipv4.nat_1_1));
                ipv4.into_iter().chain(vpc_ipv6(subnet, row.ipv6)).collect()
            }
            _ => Vec::new(),
        };
        rows.extend(links.into_iter().map(|link| Interface { link, active, primary }));
    }
    Interfaces { rows: rows.into(), has_public }
}

#[derive(Deserialize)]
pub struct InterfaceList {
    interfaces: Vec<InterfaceRow>,
}

/// The part that is set gives the kind. RDMA rows and kinds that we do not know have none of the three.
#[derive(Deserialize)]
struct InterfaceRow {
    public: Option<PublicPart>,
    vlan: Option<VlanPart>,
    vpc: Option<VpcPart>,
}

#[derive(Deserialize)]
struct PublicPart {
    ipv4: Option<Ipv4Part>,
}

#[derive(Deserialize)]
struct VlanPart {
    vlan_label: Option<String>,
    #[serde(default)]
    ipam_address: Host,
}

#[derive(Deserialize)]
struct VpcPart {
    vpc_id: Option<u64>,
    subnet_id: Option<u64>,
    ipv4: Option<Ipv4Part>,
    ipv6: Option<VpcIpv6>,
}

#[derive(Default, Deserialize)]
struct Ipv4Part {
    addresses: Option<Vec<AddressRow>>,
    shared: Option<Vec<AddressRow>>,
}

impl From<InterfaceList> for Interfaces {
    fn from(InterfaceList { interfaces }: InterfaceList) -> Self {
        let has_public = interfaces.is_empty() || interfaces.iter().any(|row| row.public.is_some());
        let mut rows = Vec::new();
        // These change only while the instance is off, so each one is active.
        let mut add = |link: Option<Link>, primary: Option<bool>| {
            rows.extend(link.map(|link| Interface { link, active: true, primary: primary == Some(true) }));
        };
        for row in interfaces {
            let public = row.public.and_then(|public| public.ipv4).unwrap_or_default();
            for own in public.addresses.into_iter().flatten() {
                add(own.address.ip().map(|address| Link::Public { address: Some(address) }), own.primary);
            }
            for shared in public.shared.into_iter().flatten() {
                add(shared.address.ip().map(|address| Link::Shared { address }), None);
            }
            add(row.vlan.map(|part| vlan(part.vlan_label, part.ipam_address)), None);
            if let Some(vpc) = row.vpc {
                let subnet = subnet(vpc.vpc_id, vpc.subnet_id);
                for own in vpc.ipv4.and_then(|ipv4| ipv4.addresses).into_iter().flatten() {
                    add(vpc_ipv4(subnet, own.address, own.nat_1_1_address), own.primary);
                }
                vpc_ipv6(subnet, vpc.ipv6).for_each(|link| add(Some(link), None));
            }
        }
        Self { rows: rows.into(), has_public }
    }
}

fn vlan(label: Option<String>, address: Host) -> Link {
    Link::Vlan { label: label.unwrap_or_default().into(), address: address.0 }
}

pub fn subnet(vpc: Option<u64>, id: Option<u64>) -> Subnet {
    Subnet { vpc: vpc.unwrap_or_default(), id: id.unwrap_or_default() }
}

pub fn vpc_ipv4(subnet: Subnet, address: Host, nat: Host) -> Option<Link> {
    Some(Link::Vpc { subnet, address: address.ip()?, nat: nat.ip(), public: false })
}

fn vpc_ipv6(subnet: Subnet, ipv6: Option<VpcIpv6>) -> impl Iterator<Item = Link> {
    ipv6.into_iter().flat_map(move |VpcIpv6 { slaac, is_public }| {
        let addresses = slaac.into_iter().flatten().filter_map(|row| row.address.ip());
        addresses.map(move |address| Link::Vpc { subnet, address, nat: None, public: is_public == Some(true) })
    })
}
