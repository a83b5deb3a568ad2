//! The JSON shapes of the API, with the nulls, empty strings and spare fields that the real one sends.

use std::{collections::BTreeSet, net::Ipv4Addr};

use ipnet::{Ipv4Net, Ipv6Net};
use serde_json::{Value, json};

use super::{
    account::Vpc,
    instance::{Attachment, Instance, Nic, Purpose},
};

const CREATED: &str = "2026-01-02T03:04:05";

fn with(mut object: Value, more: Value) -> Value {
    if let (Some(object), Value::Object(more)) = (object.as_object_mut(), more) {
        object.extend(more);
    }
    object
}

pub fn instance(instance: &Instance) -> Value {
    let object = json!({
        "id": instance.id,
        "label": instance.label,
        "region": instance.region,
        "type": instance.plan,
        "status": instance.status,
        "host_uuid": instance.host_uuid,
        "tags": instance.tags,
        "ipv4": instance.ipv4,
        "ipv6": instance.ipv6.as_ref().map(|address| format!("{address}/128")),
        "interface_generation": if instance.linode_interfaces { "linode" } else { "legacy_config" },
        "created": CREATED,
        "updated": CREATED,
        "group": "",
        "image": "linode/debian12",
        "hypervisor": "kvm",
        "watchdog_enabled": true,
        "placement_group": null,
        "lke_cluster_id": null,
        "specs": {"vcpus": 2, "memory": 4096, "disk": 81920, "gpus": 0, "transfer": 4000},
        "alerts": {"cpu": 180, "io": 10000, "network_in": 10, "network_out": 10, "transfer_quota": 80},
        "backups": {"available": false, "enabled": false, "last_successful": null, "schedule": null},
    });
    with(object, instance.overrides.clone().into())
}

fn is_linode_private(address: &str) -> bool {
    let block = Ipv4Net::new_assert(Ipv4Addr::new(192, 168, 128, 0), 17);
    address.parse().is_ok_and(|address: Ipv4Addr| block.contains(&address))
}

pub fn ips(instance: &Instance) -> Value {
    let row = |address: &String, owner: u64| {
        let public = !is_linode_private(address);
        let nat = instance.nics.iter().find(|nic| nic.nat.as_ref() == Some(address));
        let nat = nat.map(|nic| json!({"vpc_id": nic.vpc_id, "subnet_id": nic.subnet_id, "address": nic.address}));
        json!({
            "address": address, "type": "ipv4", "public": public, "prefix": if public { 24 } else { 17 },
            "linode_id": owner, "region": instance.region, "interface_id": null, "gateway": null, "rdns": null,
            "reserved": false, "vpc_nat_1_1": nat,
        })
    };
    let (public, private): (Vec<_>, Vec<_>) =
        instance.ipv4.iter().map(|address| row(address, instance.id)).partition(|row| row["public"] == true);
    let shared: Vec<_> = instance.shared.iter().map(|(address, owner)| row(address, *owner)).collect();
    let vpc = |ipv6| VpcAddress::all(instance, ipv6).map(vpc_address).collect::<Vec<_>>();
    let routed = instance.ipv6_ranges.iter().map(|range| {
        let range: Ipv6Net = range.parse().expect("an IPv6 range is a CIDR");
        json!({
            "range": range.addr(), "prefix": range.prefix_len(), "region": instance.region,
            "route_target": instance.ipv6,
        })
    });
    json!({
        "ipv4": {"public": public, "private": private, "shared": shared, "reserved": [], "vpc": vpc(false)},
        "ipv6": {
            "slaac": instance.ipv6.as_ref().map(|address| json!({"address": address, "prefix": 64, "public": true})),
            "link_local": {"address": "fe80::f03c:91ff:fe24:3a2f", "prefix": 64, "public": false},
            "global": routed.collect::<Vec<_>>(),
            "vpc": vpc(true),
        },
    })
}

pub fn configs(instance: &Instance) -> Vec<Value> {
    let config = |(id, _)| {
        let rows = instance.attachments().filter(|attached| attached.config_id == id).map(config_interface);
        let interfaces = (!instance.linode_interfaces).then(|| rows.collect::<Vec<_>>());
        json!({"id": id, "label": format!("profile-{id}"), "helpers": {"network": true}, "interfaces": interfaces})
    };
    instance.profiles().map(config).collect()
}

fn config_interface(Attachment { id, nic, active, .. }: Attachment) -> Value {
    let common = json!({
        "id": id, "active": active, "primary": nic.primary, "label": null, "ipam_address": null,
        "vpc_id": null, "subnet_id": null, "ipv4": null, "ipv6": null, "ip_ranges": null,
    });
    let specific = match nic.purpose {
        Purpose::Public => json!({"purpose": "public"}),
        Purpose::Vlan => json!({"purpose": "vlan", "label": nic.vlan_label, "ipam_address": nic.address}),
        Purpose::Vpc => json!({
            "purpose": "vpc", "vpc_id": nic.vpc_id, "subnet_id": nic.subnet_id, "ip_ranges": nic.ranges,
            "ipv4": {"vpc": nic.address, "nat_1_1": nic.nat}, "ipv6": vpc_ipv6(nic),
        }),
        Purpose::Rdma => json!({"purpose": "rdma_vpc"}),
    };
    with(common, specific)
}

fn slaac_range(address: &str) -> Ipv6Net {
    Ipv6Net::new_assert(address.parse().expect("a SLAAC address is IPv6"), 64).trunc()
}

fn vpc_ipv6(nic: &Nic) -> Option<Value> {
    let (address, is_public) = nic.ipv6.as_ref()?;
    Some(json!({"slaac": [{"range": slaac_range(address), "address": address}], "ranges": [], "is_public": is_public}))
}

pub fn interfaces(instance: &Instance) -> Value {
    let row = |Attachment { id, nic, .. }| {
        let common = json!({
            "id": id, "version": 1, "mac_address": "22:00:5e:00:53:01", "created": CREATED, "updated": CREATED,
            "default_route": if nic.primary { json!({"ipv4": true}) } else { json!({}) },
            "public": null, "vlan": null, "vpc": null, "rdma_vpc": null,
        });
        let ipam_address = Some(&nic.address).filter(|address| !address.is_empty());
        let specific = match nic.purpose {
            Purpose::Public => json!({"public": public_interface(instance)}),
            Purpose::Vlan => json!({"vlan": {"vlan_label": nic.vlan_label, "ipam_address": ipam_address}}),
            Purpose::Vpc => json!({"vpc": vpc_interface(nic)}),
            Purpose::Rdma => json!({"rdma_vpc": vpc_interface(nic)}),
        };
        with(common, specific)
    };
    json!({"interfaces": instance.attachments().map(row).collect::<Vec<_>>()})
}

fn public_interface(instance: &Instance) -> Value {
    let is_nat = |address: &String| instance.nics.iter().any(|nic| nic.nat.as_ref() == Some(address));
    let own = instance.ipv4.iter().filter(|address| !is_nat(address) && !is_linode_private(address));
    let own = own.enumerate().map(|(index, address)| json!({"address": address, "primary": index == 0}));
    let shared = instance.shared.iter().map(|(address, owner)| json!({"address": address, "linode_id": owner}));
    let slaac = instance.ipv6.iter().map(|address| json!({"address": address, "prefix": 64}));
    let ranges = instance.ipv6_ranges.iter().map(|range| json!({"range": range, "route_target": instance.ipv6}));
    json!({
        "ipv4": {"addresses": own.collect::<Value>(), "shared": shared.collect::<Value>()},
        "ipv6": {"slaac": slaac.collect::<Value>(), "ranges": ranges.collect::<Value>(), "shared": []},
    })
}

fn vpc_interface(nic: &Nic) -> Value {
    let address = json!({"address": nic.address, "primary": true, "nat_1_1_address": nic.nat});
    let ranges = nic.ranges.iter().map(|range| json!({"range": range})).collect::<Value>();
    json!({
        "vpc_id": nic.vpc_id, "subnet_id": nic.subnet_id,
        "ipv4": {"addresses": [address], "ranges": ranges}, "ipv6": vpc_ipv6(nic),
    })
}

/// A row of `/vpcs/ips` or `/vpcs/ipv6s`.
pub struct VpcAddress<'a> {
    pub attached: Attachment<'a>,
    kind: VpcAddressKind<'a>,
}

enum VpcAddressKind<'a> {
    Host,
    Range(&'a str),
    Slaac(&'a str, bool),
}

impl<'a> VpcAddress<'a> {
    pub fn all(instance: &'a Instance, ipv6: bool) -> impl Iterator<Item = Self> {
        instance.attachments().filter(|attached| attached.nic.purpose == Purpose::Vpc).flat_map(move |attached| {
            let nic = attached.nic;
            let kinds: Vec<_> = if ipv6 {
                nic.ipv6.iter().map(|(address, is_public)| VpcAddressKind::Slaac(address, *is_public)).collect()
            } else {
                nic.ranges.iter().map(|range| VpcAddressKind::Range(range)).chain([VpcAddressKind::Host]).collect()
            };
            kinds.into_iter().map(move |kind| Self { attached, kind })
        })
    }
}

fn config_id(attached: &Attachment) -> Option<u64> {
    (!attached.instance.linode_interfaces).then_some(attached.config_id)
}

pub fn vpc_address(VpcAddress { attached, kind }: VpcAddress) -> Value {
    let nic = attached.nic;
    let common = json!({
        "linode_id": attached.instance.id, "region": attached.instance.region, "config_id": config_id(&attached),
        "interface_id": attached.id, "active": attached.active, "vpc_id": nic.vpc_id, "subnet_id": nic.subnet_id,
        "address": null, "address_range": null, "nat_1_1": null, "gateway": null, "prefix": 16,
        "subnet_mask": "255.255.0.0", "nodebalancer_id": null, "database_id": null,
    });
    let specific = match kind {
        VpcAddressKind::Host => json!({"address": nic.address, "nat_1_1": nic.nat}),
        VpcAddressKind::Range(range) => json!({"address_range": range}),
        VpcAddressKind::Slaac(address, is_public) => json!({
            "ipv6_range": slaac_range(address), "ipv6_is_public": is_public,
            "ipv6_addresses": [{"slaac_address": address}], "prefix": 64, "nat_1_1": "", "subnet_mask": "",
        }),
    };
    with(common, specific)
}

pub fn vpc(vpc: &Vpc, interfaces: &[Attachment]) -> Value {
    json!({
        "id": vpc.id, "label": vpc.label, "region": "us-ord", "vpc_type": "regular", "description": "",
        "created": CREATED, "updated": CREATED, "subnets": subnets(vpc, interfaces),
    })
}

pub fn subnets(vpc: &Vpc, interfaces: &[Attachment]) -> Vec<Value> {
    let subnet = |(id, label, cidr): &(u64, String, String)| {
        let inside: Vec<_> = interfaces.iter().filter(|attached| attached.nic.subnet_id == *id).collect();
        let linodes = inside.chunk_by(|a, b| a.instance.id == b.instance.id).map(|own| {
            let rows = own.iter().map(|it| json!({"id": it.id, "config_id": config_id(it), "active": it.active}));
            json!({"id": own[0].instance.id, "interfaces": rows.collect::<Value>()})
        });
        with(
            json!({"id": id, "label": label, "ipv4": cidr, "ipv6": []}),
            json!({"linodes": linodes.collect::<Value>()}),
        )
    };
    vpc.subnets.iter().map(subnet).collect()
}

pub fn vlan(region: &str, label: &str, members: &BTreeSet<u64>) -> Value {
    json!({"region": region, "label": label, "linodes": members, "created": CREATED})
}
