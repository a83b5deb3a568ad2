//! The topic of Service addresses: Services, endpoints and labels that change while Nodes come and go.

use std::{collections::BTreeSet, net::Ipv4Addr};

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::{
    api_server::Write,
    nodes::{View, WITNESS},
    support::seconds,
    topic::{Topic, Unsettled},
    trace,
    world::World,
};

const CLASS: &str = "node.k8s.linode.com/node-addresses";
const ADDRESS_TYPE: &str = "node.k8s.linode.com/address-type";
const NODE_SELECTOR: &str = "node.k8s.linode.com/node-selector";
pub const EXCLUDED: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
const NAMES: [&str; 4] = ["a", "b", "c", "d"];

#[derive(Default)]
pub struct ServiceAddresses {
    /// Every address that an initialized Node has had.
    known: BTreeSet<String>,
}

impl ServiceAddresses {
    pub fn new(world: &mut World) -> Self {
        for name in NAMES {
            replace_service(world, name);
        }
        let mut topic = Self::default();
        for node in world.cluster.list("nodes") {
            topic.learn(View(&node));
        }
        topic
    }

    fn learn(&mut self, node: View) {
        if node.is_initialized() {
            let addresses = [node.addresses("InternalIP"), node.addresses("ExternalIP")].concat();
            self.known.extend(addresses.into_iter().map(String::from));
        }
    }
}

impl Topic for ServiceAddresses {
    fn flags(&mut self, _: &mut World) -> Vec<String> {
        vec!["--controllers=*,service-addresses".into()]
    }

    fn act(&mut self, world: &mut World) {
        let name = NAMES[world.random.usize(..NAMES.len())];
        let nodes: Vec<_> = world.cluster.list("nodes").iter().map(|node| node["metadata"]["name"].clone()).collect();
        match world.random.u8(..10) {
            0 => replace_service(world, name),
            1 => {
                let spoiled = json!({"status": {"loadBalancer": {"ingress": [{"ip": "192.0.2.1"}]}}});
                change(world, "services", &format!("default/{name}"), &spoiled);
            }
            2..4 => {
                let wishes = random_wishes(world, name);
                change(world, "services", &format!("default/{name}"), &wishes);
            }
            4..7 => replace_slice(world, name, &nodes),
            _ => {
                let node = nodes[world.random.usize(..nodes.len())].as_str().unwrap_or_default();
                // A NodeBalancer rightly keeps its last backend.
                let may_be_excluded = node != format!("node-{WITNESS}");
                let labels = json!({
                    "pool": world.chance(50).then_some("edge"),
                    EXCLUDED: ([None, None, Some(""), Some("false")][world.random.usize(..4)]).filter(|_| may_be_excluded),
                });
                change(world, "nodes", node, &json!({"metadata": {"labels": labels}}));
            }
        }
    }

    fn check_write(&mut self, _: &World, write: &Write) -> Result<()> {
        let (Some(before), Some(after)) = (&write.before, &write.after) else { return Ok(()) };
        if write.collection == "nodes" {
            self.learn(View(after));
        } else if write.collection == "services" && NAMES.iter().any(|it| before["metadata"]["name"] == *it) {
            ensure!(before["spec"]["loadBalancerClass"] == CLASS, "it is not of our class");
            ensure!(address_type(before).is_some(), "its annotation is unreadable");
            ensure!(listed(after).iter().all(|ip| self.known.contains(*ip)), "no Node had all of {:?}", listed(after));
        }
        Ok(())
    }

    fn unsettled(&self, world: &World) -> Vec<Unsettled> {
        let mut unsettled = vec![];
        for service in world.cluster.list("services").iter().filter(|it| it["spec"]["loadBalancerClass"] == CLASS) {
            let Some(kind) = address_type(service) else { continue };
            let (found, due) = (listed(service), due(world, service, kind));
            let name = &service["metadata"]["name"];
            let is_about_it = |event: &Value| event["regarding"]["uid"] == service["metadata"]["uid"];
            let what = if found != due {
                format!("Service {name} lists {found:?}, not {due:?}")
            } else if due.is_empty() && !world.cluster.list("events").iter().any(|event| is_about_it(event)) {
                format!("Service {name} is empty without an Event")
            } else {
                continue;
            };
            // The list follows the Nodes, and learning that a silent Node's instance is gone takes longest.
            unsettled.push(Unsettled { what, limit: seconds(110) });
        }
        unsettled
    }
}

fn change(world: &World, collection: &str, name: &str, patch: &Value) {
    trace::note("SERVICES", format_args!("{collection}/{name} gets {patch}"));
    world.cluster.patch(collection, name, patch);
}

fn replace_service(world: &mut World, name: &str) {
    let class = if world.chance(80) { CLASS } else { "example.com/other" };
    trace::note("SERVICES", format_args!("{name} is created with the class {class}"));
    let key = format!("default/{name}");
    world.cluster.delete("services", &key);
    let spec = json!({"type": "LoadBalancer", "loadBalancerClass": class, "ipFamilies": ["IPv4"],
 "ports": [{"port": 80}], "allocateLoadBalancerNodePorts": false});
    let metadata = json!({"namespace": "default", "name": name});
    world
        .cluster
        .create("services", json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec}));
    let wishes = random_wishes(world, name);
    change(world, "services", &key, &wishes);
}

fn random_wishes(world: &mut World, name: &str) -> Value {
    let kind = [None, None, Some("InternalIP"), Some("InternalIP"), Some("Public")][world.random.usize(..5)];
    let is_local = world.chance(50);
    // A real server would pick one, perhaps among those that the other topic's Services ask for.
    let check_port = NAMES.iter().position(|it| *it == name).filter(|_| is_local).map(|index| 32_500 + index);
    json!({
        "metadata": {"annotations": {ADDRESS_TYPE: kind, NODE_SELECTOR: world.chance(30).then_some("pool=edge")}},
        "spec": {"externalTrafficPolicy": if is_local { "Local" } else { "Cluster" }, "healthCheckNodePort": check_port},
    })
}

fn replace_slice(world: &mut World, service: &str, nodes: &[Value]) {
    let name = format!("{service}-{}", world.random.u8(..2));
    let mut endpoints = vec![];
    for _ in 0..world.random.u8(..3) {
        let serving = world.chance(70);
        let conditions = json!({"serving": serving, "ready": serving && world.chance(60)});
        endpoints
            .push(json!({"addresses": ["10.2.0.1"], "nodeName": world.random.choice(nodes), "conditions": conditions}));
    }
    trace::note("SERVICES", format_args!("slice {name} has {}", json!(endpoints)));
    world.cluster.delete("endpointslices", &format!("default/{name}"));
    let slice = json!({
        "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "addressType": "IPv4", "endpoints": endpoints,
        "metadata": {"namespace": "default", "name": name, "labels": {"kubernetes.io/service-name": service}},
    });
    world.cluster.create("endpointslices", slice);
}

fn address_type(service: &Value) -> Option<&'static str> {
    match service["metadata"]["annotations"][ADDRESS_TYPE].as_str() {
        None => Some("ExternalIP"),
        Some("InternalIP") => Some("InternalIP"),
        Some(_) => None,
    }
}

fn listed(service: &Value) -> Vec<&str> {
    let entries = service["status"]["loadBalancer"]["ingress"].as_array().into_iter().flatten();
    entries.filter_map(|entry| entry["ip"].as_str()).collect()
}

/// What the rules give, worked out without the product's code.
fn due(world: &World, service: &Value, kind: &str) -> Vec<String> {
    let first = |node: &View| node.addresses(kind).iter().find_map(|ip| ip.parse::<Ipv4Addr>().ok());
    let selects_edge = service["metadata"]["annotations"][NODE_SELECTOR].is_string();
    let stored = world.cluster.list("nodes");
    let mut nodes: Vec<_> = stored.iter().map(|node| View(node)).collect();
    nodes.retain(|node| node.is_initialized() && node.label(EXCLUDED) != Some("") && first(node).is_some());
    nodes.retain(|node| !selects_edge || node.label("pool").is_some());

    let hosts = (service["spec"]["externalTrafficPolicy"] == "Local").then(|| endpoint_nodes(world, service));
    if hosts.as_ref().is_some_and(Vec::is_empty) {
        nodes.retain(|node| node.addresses(kind).iter().any(|ip| listed(service).contains(ip)));
    } else {
        nodes.retain(|node| hosts.as_ref().is_none_or(|hosts| hosts.contains(&node.0["metadata"]["name"])));
        let runs = |id| world.linode.account(|account| account.get(id).is_some_and(|it| it.status == "running"));
        let any_ready = nodes.iter().any(|node| node.ready() == "True");
        nodes.retain(|node| if any_ready { node.ready() == "True" } else { node.machine().is_none_or(runs) });
    }
    let ips: BTreeSet<_> = nodes.iter().filter_map(first).collect();
    ips.iter().map(ToString::to_string).collect()
}

/// The Nodes of the ready endpoints, or else of the serving ones.
fn endpoint_nodes(world: &World, service: &Value) -> Vec<Value> {
    let mut slices = world.cluster.list("endpointslices");
    slices.retain(|slice| slice["metadata"]["labels"]["kubernetes.io/service-name"] == service["metadata"]["name"]);
    let with = |condition: &str| -> Vec<Value> {
        let endpoints = slices.iter().flat_map(|slice| slice["endpoints"].as_array().into_iter().flatten());
        endpoints.filter(|it| it["conditions"][condition] == true).map(|it| it["nodeName"].clone()).collect()
    };
    if with("ready").is_empty() { with("serving") } else { with("ready") }
}
