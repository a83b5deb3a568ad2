use serde_json::{Value, json};

use super::*;
use crate::model::{self, Generation, InstanceId, Interface, Interfaces, Link, Power, Routes, Subnet, Vpc};

const SUBNET: Subnet = Subnet { vpc: 7, id: 8 };

fn decode<T: DeserializeOwned>(reply: impl std::fmt::Display) -> serde_json::Result<T> {
    serde_json::from_str(&reply.to_string())
}

fn ip(text: &str) -> IpAddr {
    text.parse().unwrap()
}

fn net(text: &str) -> IpNet {
    text.parse().unwrap()
}

fn instance(reply: Value) -> model::Instance {
    decode::<Instance>(reply).unwrap().into()
}

/// One list of rows per config profile.
fn configs(profiles: &[Value]) -> Interfaces {
    from_configs(profiles.iter().map(|rows| decode(json!({ "id": 55, "interfaces": rows })).unwrap()).collect())
}

fn interfaces(rows: impl Into<Value>) -> Interfaces {
    decode::<InterfaceList>(json!({ "interfaces": rows.into() })).unwrap().into()
}

fn active(link: Link) -> Interface {
    Interface { link, active: true, primary: false }
}

fn vlan(address: Option<&str>) -> Interface {
    active(Link::Vlan { label: "k8s".into(), address: address.map(net) })
}

fn vpc(address: &str, nat: Option<&str>, public: bool) -> Interface {
    active(Link::Vpc { subnet: SUBNET, address: ip(address), nat: nat.map(ip), public })
}

/// `object` with `key` absent, null and empty.
fn without(object: Value, key: &str) -> [Value; 3] {
    let set = |value| {
        let mut object = object.clone();
        object[key] = value;
        object
    };
    [set(Value::Null), set(json!("")), object]
}

#[test]
fn an_instance_is_read_whole_and_unknown_keys_are_ignored() {
    let reply = json!({
        "id": 101, "label": "Node_a", "region": "us-ord", "type": "g6-standard-2", "status": "running",
        "ipv4": ["203.0.113.10", "192.168.140.7"], "ipv6": "2001:db8::10/128", "tags": ["k8s"], "host_uuid": "3a3d",
        "interface_generation": "linode", "placement_group": null, "created": "2026-01-02T03:04:05",
    });
    let expected = model::Instance {
        id: InstanceId(101),
        label: "Node_a".into(),
        region: "us-ord".into(),
        plan: "g6-standard-2".into(),
        host_uuid: "3a3d".into(),
        tags: ["k8s".into()].into(),
        power: Power::Running,
        generation: Generation::LinodeInterfaces,
        ipv4: [ip("203.0.113.10"), ip("192.168.140.7")].into(),
        slaac: Some(ip("2001:db8::10")),
    };
    assert_eq!(instance(reply), expected);
}

#[test]
fn an_old_or_sparse_instance_is_a_legacy_one() {
    for reply in without(json!({ "id": 1, "type": null, "tags": 7, "ipv4": ["", null, "203.0.113.10"] }), "ipv6") {
        let instance = instance(reply);
        assert_eq!(Vec::from_iter(instance.addresses()), [ip("203.0.113.10")]);
        assert_eq!((instance.generation, &*instance.plan), (Generation::ConfigProfiles, ""));
    }
}

#[test]
fn an_unreadable_address_fails_its_instance_and_no_other() {
    for odd in
        [json!({ "id": 2, "ipv4": ["203.0.113.2", "not-an-address"] }), json!({ "id": 2, "ipv6": "2001:db8::/200" })]
    {
        let body = json!({ "data": [{ "id": 1 }, odd, { "id": 3 }], "pages": 1 }).to_string();
        let page = Page::<Instance>::decode(body.as_bytes(), true).unwrap();
        assert_eq!(Vec::from_iter(page.rows.into_iter().map(|row| model::Instance::from(row).id.0)), [1, 3]);
        assert!(decode::<Instance>(odd).err().unwrap().to_string().contains("is not an IP address"));
    }
}

#[test]
fn an_unreadable_address_fails_the_interfaces_and_routes_that_hold_it() {
    let config = json!({ "interfaces": [{ "purpose": "vlan", "ipam_address": "10.9.0/24" }] });
    assert!(decode::<interfaces::Config>(config).is_err());
    let vpc = json!({ "vpc": { "ipv4": { "addresses": [{ "address": "10.8.0.2", "nat_1_1_address": "?" }] } } });
    assert!(decode::<InterfaceList>(json!({ "interfaces": [vpc] })).is_err());
    assert!(decode::<Ips>(json!({ "ipv4": {}, "ipv6": { "global": [{ "range": "x", "prefix": 64 }] } })).is_err());
}

#[test]
fn only_offline_and_shutting_down_are_off() {
    let power = |status| instance(json!({ "id": 1, "ipv4": [], "status": status })).power;
    assert_eq!(["offline", "shutting_down"].map(power), [Power::Off; 2]);
    assert_eq!(["booting", "stopped", "migrating", "not_yet_invented"].map(power), [Power::Changing; 4]);
}

#[test]
fn an_odd_row_is_skipped_or_fails_the_page_as_asked() {
    let rows = json!([{ "id": 1, "ipv4": [] }, { "id": "x", "ipv4": [] }, null, { "id": 3, "ipv4": 7 }, { "id": 4 }]);
    let body = json!({ "data": rows, "page": 1, "pages": 3, "results": 5 }).to_string();
    let page = Page::<Instance>::decode(body.as_bytes(), true).unwrap();
    assert_eq!(page.pages, 3);
    assert_eq!(Vec::from_iter(page.rows.into_iter().map(|row| model::Instance::from(row).id.0)), [1, 4]);
    assert!(Page::<Instance>::decode(body.as_bytes(), false).is_err());
}

#[test]
fn a_body_that_is_no_page_is_not_an_empty_one() {
    let rows = |body: &str| Page::<Instance>::decode(body.as_bytes(), true).ok().map(|page| page.rows.len());
    assert_eq!(rows(r#"{"data":[],"page":1,"pages":0,"results":0}"#), Some(0));
    for body in ["", "{}", "<html>", r#"{"data":null,"pages":1}"#, r#"{"data":[]}"#, r#"{"data":[{"id":1"#] {
        assert_eq!(rows(body), None, "{body}");
    }
}

#[test]
fn only_linode_s_envelope_has_a_reason() {
    let body = br#"{"errors":[{"reason":"Not found","field":null},{"reason":"Second","field":"label"}]}"#;
    assert_eq!(Vec::from_iter(error_entries(body).iter().map(ToString::to_string)), ["Not found", "label: Second"]);
    for body in ["<html>404</html>", "{}", r#"{"errors":[]}"#] {
        assert_eq!(error_entries(body.as_bytes()), [], "{body}");
    }
}

#[test]
fn config_rows_of_each_purpose_are_read() {
    let booted = json!([
        { "purpose": "public", "active": true, "label": null, "ipam_address": null, "ipv4": null, "ip_ranges": null },
        { "purpose": "vlan", "active": true, "label": "k8s", "ipam_address": "10.20.0.5/24",
          "ipv4": { "vpc": "", "nat_1_1": "" } },
        { "purpose": "vpc", "active": true, "primary": true, "vpc_id": 7, "subnet_id": 8, "ip_ranges": ["10.8.1.0/28"],
          "ipv4": { "vpc": "10.8.0.2", "nat_1_1": "203.0.113.10" },
          "ipv6": { "slaac": [{ "range": "2001:db8:8::/64", "address": "2001:db8:8::2" }], "is_public": true } },
        { "purpose": "rdma_vpc", "active": true, "ipv4": { "vpc": "192.168.0.2" } },
    ]);
    let spare = json!([{ "purpose": "vlan", "active": false, "label": "k8s", "ipam_address": "10.20.0.6/24" }]);
    let expected = [
        active(Link::Public { address: None }),
        vlan(Some("10.20.0.5/24")),
        Interface { primary: true, ..vpc("10.8.0.2", Some("203.0.113.10"), false) },
        Interface { primary: true, ..vpc("2001:db8:8::2", None, true) },
        Interface { active: false, ..vlan(Some("10.20.0.6/24")) },
    ];
    assert_eq!(configs(&[booted, spare]), Interfaces { rows: expected.into(), has_public: true });
}

#[test]
fn the_booted_profile_or_else_any_profile_gives_the_public_interface() {
    let only = |purpose, active| json!([{ "purpose": purpose, "active": active }]);
    assert!(!configs(&[only("vlan", true), only("public", false), json!([])]).has_public);
    assert!(!configs(&[only("vlan", false), only("vpc", false)]).has_public);
    assert!(configs(&[only("vlan", false), only("public", false)]).has_public);
    assert!(configs(&[only("vlan", false), json!([])]).has_public);
    assert!(configs(&[]).has_public);
}

#[test]
fn a_reply_of_the_other_generation_is_an_error_not_an_empty_list() {
    assert!(decode::<interfaces::Config>(json!({ "id": 55, "interfaces": null })).is_err());
    assert!(decode::<InterfaceList>(json!({ "data": [], "pages": 1 })).is_err());
}

#[test]
fn absent_null_and_empty_addresses_are_alike() {
    for row in without(json!({ "purpose": "vlan", "label": "k8s", "active": true }), "ipam_address") {
        assert_eq!(*configs(&[json!([row])]).rows, [vlan(None)]);
    }
    for part in without(json!({ "vlan_label": "k8s" }), "ipam_address") {
        assert_eq!(*interfaces(json!([{ "vlan": part }])).rows, [vlan(None)]);
    }
    for ipv4 in without(json!({ "vpc": "10.8.0.2" }), "nat_1_1") {
        let row = json!({ "purpose": "vpc", "active": true, "vpc_id": 7, "subnet_id": 8, "ipv4": ipv4 });
        assert_eq!(*configs(&[json!([row])]).rows, [vpc("10.8.0.2", None, false)]);
    }
    for address in without(json!({ "address": "10.8.0.2" }), "nat_1_1_address") {
        let part = json!({ "vpc_id": 7, "subnet_id": 8, "ipv4": { "addresses": [address] } });
        assert_eq!(*interfaces(json!([{ "vpc": part }])).rows, [vpc("10.8.0.2", None, false)]);
    }
}

#[test]
fn linode_interfaces_of_each_kind_are_read() {
    let rows = json!([
        { "default_route": null, "vpc": null, "vlan": null, "public": {
            "ipv4": { "addresses": [{ "address": "203.0.113.10", "primary": true }],
                      "shared": [{ "address": "203.0.113.99", "linode_id": 202 }] },
            "ipv6": { "slaac": [{ "address": "2001:db8::10", "prefix": "64" }] } } },
        { "default_route": {}, "vlan": { "vlan_label": "k8s", "ipam_address": "10.20.0.5/32" } },
        { "vpc": { "vpc_id": 7, "subnet_id": 8,
            "ipv4": { "addresses": [{ "address": "10.8.0.2", "primary": false, "nat_1_1_address": "203.0.113.11" }],
                      "ranges": [{ "range": "10.8.1.0/28" }] },
            "ipv6": { "slaac": [{ "range": "2001:db8:8::/64", "address": "2001:db8:8::2" }], "is_public": false } } },
    ]);
    let expected = [
        Interface { primary: true, ..active(Link::Public { address: Some(ip("203.0.113.10")) }) },
        active(Link::Shared { address: ip("203.0.113.99") }),
        vlan(Some("10.20.0.5/32")),
        vpc("10.8.0.2", Some("203.0.113.11"), false),
        vpc("2001:db8:8::2", None, false),
    ];
    assert_eq!(interfaces(rows), Interfaces { rows: expected.into(), has_public: true });
}

#[test]
fn rdma_interfaces_give_no_address_and_no_public_interface() {
    let part = |address| json!({ "vpc_id": 7, "subnet_id": 8, "ipv4": { "addresses": [{ "address": address }] } });
    let rows = json!([
        { "public": null, "vpc": null, "vlan": null, "rdma_vpc": part("192.168.0.3") },
        { "public": null, "vpc": part("192.168.0.2"), "vlan": null, "rdma_vpc": null },
    ]);
    assert_eq!(interfaces(rows), Interfaces { rows: [vpc("192.168.0.2", None, false)].into(), has_public: false });
}

#[test]
fn the_vpc_listing_gives_names_and_members_but_no_rdma_fabric() {
    let subnets =
        json!([{ "id": 8, "label": "nodes", "linodes": [{ "id": 101, "interfaces": [{ "active": false }] }] }]);
    let rows = json!([
        { "id": 9, "label": "fabric", "vpc_type": "rdma", "subnets": subnets },
        { "id": 7, "label": "blue", "subnets": subnets },
    ]);
    let (listing, _) = from_vpcs(decode(rows).unwrap());
    assert_eq!(listing.vpcs, [Vpc { id: 7, label: "blue".into(), subnets: vec![(8, "nodes".into())] }]);
    assert_eq!(Vec::from_iter(listing.members), [(InstanceId(101), 7)]);
}

#[test]
fn vpc_address_rows_give_only_the_host_addresses_of_instances() {
    let rows = json!([
        { "linode_id": 101, "vpc_id": 7, "subnet_id": 8, "active": false, "address": "10.8.0.2",
          "nat_1_1": "203.0.113.10" },
        { "linode_id": 101, "vpc_id": 7, "subnet_id": 8, "active": true, "address": null,
          "address_range": "10.8.1.0/28" },
        { "linode_id": null, "nodebalancer_id": 5, "vpc_id": 7, "subnet_id": 8, "active": true, "address": "10.8.0.9" },
        { "linode_id": 102, "vpc_id": 7, "subnet_id": 8, "active": true, "address": null, "nat_1_1": "",
          "ipv6_range": "2001:db8:8::/64", "ipv6_is_public": true,
          "ipv6_addresses": [{ "slaac_address": "2001:db8:8::2" }] },
    ]);
    let found = Vec::from_iter(decode::<Vec<VpcIp>>(rows).unwrap().into_iter().flat_map(VpcIp::interfaces));
    let unbooted = Interface { active: false, ..vpc("10.8.0.2", Some("203.0.113.10"), false) };
    assert_eq!(found, [(InstanceId(101), unbooted), (InstanceId(102), vpc("2001:db8:8::2", None, true))]);
}

#[test]
fn routes_are_the_ranges_routed_here_and_the_prefixes_of_booted_vpc_rows() {
    let reply = json!({
        "ipv4": { "public": [], "vpc": [
            { "active": true, "address": "10.8.0.2", "prefix": 24 },
            { "active": false, "address": "10.7.0.2", "prefix": 24 },
        ] },
        "ipv6": {
            "slaac": { "address": "2001:db8::10", "prefix": 64 },
            "global": [
                { "range": "2001:db8:5::", "prefix": 64, "route_target": "2001:db8::10" },
                { "range": "2001:db8:6::", "prefix": 64, "route_target": "2001:db8::20" },
                { "range": "2001:db8:7::", "prefix": 116, "route_target": null },
            ],
            "vpc": [
                { "active": true, "ipv6_range": "2001:db8:8::/64",
                  "ipv6_addresses": [{ "slaac_address": "2001:db8:8::2" }] },
                { "active": true, "ipv6_range": "2001:db8:9::/64", "ipv6_addresses": [] },
            ],
        },
    });
    let expected = Routes {
        ipv6_ranges: vec![net("2001:db8:5::/64"), net("2001:db8:9::/64")],
        vpc_prefixes: vec![net("10.8.0.2/24"), net("2001:db8:8::/64")],
    };
    assert_eq!(Routes::from(decode::<Ips>(reply).unwrap()), expected);
    assert_eq!(Routes::from(decode::<Ips>(json!({ "ipv4": {} })).unwrap()), Routes::default());
}

#[test]
fn an_event_names_its_instance_as_either_entity() {
    let instances = |entity: &Value, secondary: &Value| {
        let event = json!({ "id": 1, "action": "any", "entity": entity, "secondary_entity": secondary });
        Vec::from_iter(decode::<Event>(event).unwrap().instances().map(|id| id.0))
    };
    let linode = json!({ "id": 101, "type": "linode", "label": "node-a" });
    assert_eq!(instances(&linode, &json!({ "id": "linode/debian12", "type": "image" })), [101]);
    assert_eq!(instances(&json!({ "id": 3, "type": "linode_interface" }), &linode), [101]);
    assert!(instances(&Value::Null, &Value::Null).is_empty());
}

#[test]
fn a_failed_or_canceled_deletion_announces_nothing() {
    let announces = |(action, status)| {
        decode::<Event>(json!({ "id": 1, "action": action, "status": status })).unwrap().announces_deletion()
    };
    assert!(announces(("linode_delete", "finished")));
    let others = [("linode_delete", "failed"), ("linode_delete", "canceled"), ("linode_deleteip", "finished")];
    assert_eq!(others.map(announces), [false; 3]);
}
