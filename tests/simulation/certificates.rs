//! The approver's topic: kubelets that ask for what their Node shows, and some that lie.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::{
    api_server::Write,
    nodes::View,
    support::{
        Instance,
        linode::Purpose,
        node::{NODE_IP, VLAN_IP},
        seconds,
        signing_request::signing_request,
    },
    topic::{Topic, Unsettled},
    trace,
    world::World,
};

const REQUESTS: &str = "certificatesigningrequests";

#[derive(Default)]
pub struct Certificates {
    filed: BTreeMap<String, Filed>,
}

struct Filed {
    node: String,
    names: Vec<String>,
    /// A name in it that can never be approved.
    false_name: Option<String>,
}

impl Topic for Certificates {
    fn flags(&mut self, _: &mut World) -> Vec<String> {
        vec!["--controllers=*,serving-csr-approver".into()]
    }

    fn act(&mut self, world: &mut World) {
        if let Some(name) = world.random.choice(self.filed.keys()).filter(|_| world.chance(10)) {
            if is_pending(world, name) {
                trace::note("CSR", format_args!("{name} is denied"));
                let denial = json!({"status": {"conditions": [{"type": "Denied", "status": "True"}]}});
                world.cluster.edit(
                    REQUESTS,
                    name,
                    |it| if conditions(it).is_null() { denial.clone() } else { json!({}) },
                );
            }
            return;
        }
        for _ in 0..world.random.u8(1..=3) {
            self.file(world);
        }
    }

    fn check_write(&mut self, _: &World, write: &Write) -> Result<()> {
        if write.collection != REQUESTS {
            return Ok(());
        }
        let conditions = |object: &Option<_>| object.as_deref().map_or(Value::Null, conditions);
        ensure!(conditions(&write.before).is_null(), "it had been decided already");
        ensure!(conditions(&write.after)[0]["type"] == "Approved", "it is not an approval");
        let false_name = &self.filed[&write.name].false_name;
        ensure!(false_name.is_none(), "it approves {false_name:?}");
        Ok(())
    }

    fn unsettled(&self, world: &World) -> Vec<Unsettled> {
        let mut unsettled = vec![];
        for (name, filed) in self.filed.iter().filter(|(name, _)| is_pending(world, name)) {
            let Some(node) = world.cluster.get("nodes", &filed.node) else { continue };
            let warns = |event: &Value| {
                event["reason"] == "ServingCertificateNotApproved"
                    && event["regarding"]["uid"] == node["metadata"]["uid"]
            };
            if is_beyond_doubt(world, filed, View(&node)) {
                unsettled.push(Unsettled { what: format!("{name} is still pending"), limit: seconds(20) });
            } else if !world.cluster.list("events").iter().any(|event| warns(event)) {
                unsettled.push(Unsettled { what: format!("{name} is pending without a Warning"), limit: seconds(35) });
            }
        }
        unsettled
    }
}

impl Certificates {
    fn file(&mut self, world: &mut World) {
        let Some(object) = world.random.choice(world.cluster.list("nodes")) else { return };
        let node = View(&object);
        let node_name = object["metadata"]["name"].as_str().unwrap_or_default();
        let mut names = [vec![node_name], addresses(node)].concat();
        let mut false_name = match instance_of(world, node) {
            Some(instance) => names[1..].iter().copied().find(|ip| can_never_be_verified(ip, node, &instance)),
            None if node.machine().is_none() => Some(node_name),
            None => None,
        };
        if world.chance(30) {
            // The first machine never gives up its public address.
            let witnesses = Some("203.0.113.101").filter(|_| node_name != "node-101");
            false_name = world.random.choice(["10.96.0.1", "kubernetes.default", witnesses.unwrap_or("node-102")]);
            names.extend(false_name);
        }
        let name = format!("csr-{}", self.filed.len());
        trace::note("CSR", format_args!("{name} asks for {names:?}"));
        world.cluster.create(REQUESTS, signing_request(&name, node_name, &names));
        let names = names.into_iter().map(String::from).collect();
        self.filed.insert(name, Filed { node: node_name.into(), names, false_name: false_name.map(String::from) });
    }
}

/// A released public address never comes back, however long the Node goes on showing it.
fn can_never_be_verified(ip: &str, node: View, instance: &Instance) -> bool {
    let released = node.addresses("ExternalIP").contains(&ip) && !listed(instance).contains(&ip);
    let declared = node.annotation(VLAN_IP) == Some(ip) && node.annotation(NODE_IP).is_none();
    let inferred = node.annotation(NODE_IP) == Some(ip)
        && instance.nics.iter().any(|nic| nic.purpose == Purpose::Vlan && nic.address.is_empty());
    released || declared || inferred
}

/// The Node runs on nothing but its instance's own addresses, which no other Node shows, and asks for no others.
fn is_beyond_doubt(world: &World, filed: &Filed, node: View) -> bool {
    let Some(instance) = instance_of(world, node) else { return false };
    let (own, shown) = (listed(&instance), addresses(node));
    let claims = [NODE_IP, VLAN_IP].into_iter().filter_map(|key| node.annotation(key));
    let shares_an_address = |other: &Value| other != node.0 && addresses(View(other)).iter().any(|ip| own.contains(ip));
    filed.false_name.is_none()
        && node.is_initialized()
        && instance.status == "running"
        && shown.iter().copied().chain(claims).all(|ip| own.contains(&ip))
        && filed.names[1..].iter().all(|ip| shown.contains(&ip.as_str()))
        && !world.cluster.list("nodes").iter().any(|other| shares_an_address(other))
}

fn instance_of(world: &World, node: View) -> Option<Instance> {
    world.linode.account(|account| account.get(node.machine()?).cloned())
}

fn listed(instance: &Instance) -> Vec<&str> {
    let on_interfaces = instance.nics.iter().filter_map(|nic| nic.address.split('/').next());
    instance.ipv4.iter().chain(&instance.ipv6).map(String::as_str).chain(on_interfaces).collect()
}

fn addresses(node: View<'_>) -> Vec<&str> {
    [node.addresses("InternalIP"), node.addresses("ExternalIP")].concat()
}

fn conditions(request: &Value) -> Value {
    request["status"]["conditions"].clone()
}

fn is_pending(world: &World, name: &str) -> bool {
    world.cluster.get(REQUESTS, name).is_some_and(|request| conditions(&request).is_null())
}
