//! What others have in the account and the cluster.

use serde_json::{Value, json};

use super::service::{CLIENT_OF_OTHER_CLUSTER, CLIENT_OF_USERS_FIREWALL, PORTS, network};
use crate::{
    nodes::WITNESS,
    support::{Instance, services::FINALIZER},
    world::World,
};

/// A Service whose address comes from another controller.
pub const FOREIGN_SERVICE: &str = "default/foreign";
/// Strangers' Linodes are numbered from here, and their private addresses begin alike.
const FIRST_LINODE: u64 = 70 * 256;
pub const STRANGERS_NETWORK: &str = "192.168.200.";

pub struct Neighbours {
    /// A database's, the API server's, and one of the other cluster's.
    pub balancers: [u64; 3],
    /// It protects the database, and Services may ask for it too.
    pub users_firewall: u64,
    /// Made for a Service of the other cluster.
    pub others_firewall: u64,
    /// Nobody has asked for it, and nobody will.
    pub idle: u64,
    /// Whether the Go CCM ran with `--load-balancer-type=cilium-bgp`.
    pub has_shared_ips: bool,
}

impl Neighbours {
    pub fn new(world: &mut World) -> Self {
        let users_firewall = firewall(world, CLIENT_OF_USERS_FIREWALL, "By hand");
        let others_firewall = marked_firewall(world, CLIENT_OF_OTHER_CLUSTER);
        let stranger = Instance::private_ipv4(linode(world));
        let balancers = [
            balancer(world, "database", &[(80, format!("{stranger}:5432"))], Some(users_firewall)),
            balancer(world, "api-server", &[(6443, format!("{}:6443", Instance::private_ipv4(WITNESS)))], None),
            balancer(world, "ccm", &[(81, format!("{stranger}:32700"))], Some(others_firewall)),
        ];
        for id in balancers {
            set_health(world, id, true);
        }

        let has_shared_ips = world.chance(30);
        let service = json!({
            "apiVersion": "v1", "kind": "Service",
            "metadata": {"namespace": "default", "name": "foreign", "finalizers": Vec::from_iter(has_shared_ips.then_some(FINALIZER))},
            "spec": {"type": "LoadBalancer", "ports": [{"port": 80, "nodePort": 32_767}]},
            "status": {"loadBalancer": {"ingress": [{"ip": "192.0.2.7"}]}},
        });
        world.cluster.create("services", service);
        Self { balancers, users_firewall, others_firewall, idle: balancer(world, "idle", &[], None), has_shared_ips }
    }

    pub fn firewalls(&self) -> [u64; 2] {
        [self.users_firewall, self.others_firewall]
    }
}

pub fn send(world: &World, method: &str, path: &str, body: &Value) -> u64 {
    world.linode.account(|account| account.edit(method, path, body))["id"].as_u64().unwrap_or_default()
}

/// A new instance with a private address, which is no Node.
pub fn linode(world: &World) -> u64 {
    let id = FIRST_LINODE + world.linode.account(|account| account.balancing.created.len()) as u64;
    world.linode.add(Instance::new(id).private());
    id
}

/// An address that has never been a Linode's.
pub fn nowhere(port: u16) -> String {
    format!("{STRANGERS_NETWORK}254:{port}")
}

/// With one backend for each port.
pub fn balancer(world: &World, prefix: &str, ports: &[(u16, String)], firewall: Option<u64>) -> u64 {
    let number = world.linode.account(|account| account.balancing.created.len());
    let config = |(port, address): &(u16, String)| json!({"port": port, "protocol": "tcp", "nodes": [{"address": address, "label": "theirs"}]});
    let body = json!({
        "label": format!("{prefix}-f{number:011x}"), "region": "us-ord", "tags": ["kubernetes"], "firewall_id": firewall,
        "configs": Vec::from_iter(ports.iter().map(config)),
    });
    send(world, "POST", "/nodebalancers", &body)
}

/// Whether Linode reports the backends that a NodeBalancer has now as up.
pub fn set_health(world: &World, id: u64, is_up: bool) {
    world.linode.account(|account| {
        let configs = account.balancing.balancers.get_mut(&id).into_iter().flat_map(|it| it.configs.values_mut());
        for backend in configs.flat_map(|config| config.nodes.values_mut()) {
            backend.is_up = is_up;
        }
    });
}

/// As the Go CCM makes them.
pub fn marked_firewall(world: &World, client: u8) -> u64 {
    firewall(world, client, "Created by linode-ccm: a, for b")
}

fn firewall(world: &World, client: u8, description: &str) -> u64 {
    let number = world.linode.account(|account| account.balancing.created.len());
    let rule = json!({
        "action": "ACCEPT", "protocol": "TCP", "description": description, "addresses": {"ipv4": [network(client)]},
        "ports": Vec::from_iter(PORTS.map(|port| port.to_string())).join(","),
    });
    let rules = json!({"inbound": [rule], "inbound_policy": "DROP", "outbound_policy": "ACCEPT"});
    send(
        world,
        "POST",
        "/networking/firewalls",
        &json!({"label": format!("f{client}-{number}"), "tags": [], "rules": rules}),
    )
}

/// The status of a Service that a NodeBalancer serves.
pub fn ingress(world: &World, id: u64) -> Value {
    let row = world.linode.account(|account| account.balancing.balancers[&id].row.clone());
    json!({"ingress": [{"hostname": row["hostname"], "ip": row["ipv4"]}]})
}
