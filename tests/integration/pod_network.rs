//! Pod CIDRs and their VPC routes.

mod allocation;
mod commands;
mod routes;
mod writes;

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::{Node, NodeCondition};
use serde_json::json;

use crate::support::{Instance, Nic, NodeFixture, World, eventually};

/// The upper half of the simulator's subnet 70.
const CLUSTER_CIDR: &str = "--cluster-cidr=10.7.128.0/17";
const ROUTING: &[&str] = &["--enable-route-controller", "--vpc-names=cluster", CLUSTER_CIDR];
const POD_1: &str = "10.7.129.0/24";
const POD_2: &str = "10.7.130.0/24";
/// Outside the cluster CIDR.
const FOREIGN: &str = "10.7.50.0/28";

/// At `10.7.0.ID` behind a 1:1 NAT.
fn in_vpc(id: u64, ranges: &[&str]) -> Instance {
    let nic = Nic::vpc(&format!("10.7.0.{id}")).nat(&Instance::public_ipv4(id));
    Instance::new(id).nics([ranges.iter().fold(nic, |nic, range| nic.range(range))])
}

fn joining(id: u64) -> NodeFixture {
    NodeFixture::new(&format!("node-{id}")).ready("True")
}

/// Adds an instance, and registers its Node with a pod CIDR.
async fn join(world: &World, instance: Instance, pod_cidr: &str) -> Result<Node> {
    let node = joining(instance.id).pod_cidr(pod_cidr);
    world.linode.add(instance);
    world.register(node).await
}

async fn give_pod_cidr(world: &World, name: &str, cidr: &str) -> Result<Node> {
    world.patch(name, json!({"spec": {"podCIDR": cidr, "podCIDRs": [cidr]}})).await
}

fn first_nic(world: &World, id: u64) -> Nic {
    world.linode.account(|account| account.get(id).expect("the instance exists").nics[0].clone())
}

async fn gets_ranges(world: &World, id: u64, wanted: &[&str]) -> Result<()> {
    eventually(async || {
        let ranges = first_nic(world, id).ranges;
        ensure!(ranges == wanted, "Linode {id} has {ranges:?}, not {wanted:?}");
        Ok(())
    })
    .await
}

fn network_condition(node: &Node) -> Option<&NodeCondition> {
    node.status.as_ref()?.conditions.as_ref()?.iter().find(|condition| condition.type_ == "NetworkUnavailable")
}

async fn gets_condition(world: &World, name: &str, status: &str, reason: &str) -> Result<Node> {
    let matches = |found: &NodeCondition| found.status == status && found.reason.as_deref() == Some(reason);
    world.until(name, |node| network_condition(node).is_some_and(matches)).await
}

async fn is_routed(world: &World, name: &str) -> Result<Node> {
    gets_condition(world, name, "False", "RouteCreated").await
}

async fn is_unrouted(world: &World, name: &str, mention: &str) -> Result<Node> {
    world.warned(name, "NoRouteCreated", &[mention]).await?;
    gets_condition(world, name, "True", "NoRouteCreated").await?;
    world
        .until(name, |node| {
            network_condition(node).and_then(|it| it.message.as_ref()).is_some_and(|it| it.contains(mention))
        })
        .await
}
