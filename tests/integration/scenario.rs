//! Shorthand shared by the topics.

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::Node;
use tokio::time::Instant;

use crate::support::{
    Controller, Instance, NodeFixture, NodeView, Relay, World, audit::ApiRequest, eventually, linode::Request, seconds,
    throughout,
};

/// The public addresses of instances 1 and 2.
pub const PUBLIC_1: &[&str] = &["203.0.113.1", "2001:db8::1"];
pub const PUBLIC_2: &[&str] = &["203.0.113.2", "2001:db8::2"];
pub const REGION: &str = "topology.kubernetes.io/region";
pub const PLAN: &str = "node.kubernetes.io/instance-type";

pub fn new_node() -> NodeFixture {
    NodeFixture::new("node-1")
}

/// Initialized earlier, with the public addresses of its instance and no labels yet.
pub fn settled_node(id: u64) -> NodeFixture {
    let instance = Instance::new(id);
    let addresses = instance.ipv4.iter().chain(&instance.ipv6);
    addresses.fold(NodeFixture::initialized(&instance.label, id), |node, address| node.external_ip(address))
}

/// A controller running over one instance and one Node, `node-1`.
pub struct Scenario {
    pub controller: Controller,
    pub world: World,
    /// As registered.
    pub node: Node,
}

impl Scenario {
    pub async fn start(instance: Instance, node: NodeFixture, flags: &[&str]) -> Result<Self> {
        let world = World::new().await?;
        world.linode.add(instance);
        let node = world.register(node).await?;
        Ok(Self { controller: world.start(flags)?, world, node })
    }

    /// Checks that the controller leaves the Node with these addresses, and never gave it another first InternalIP.
    pub async fn gives(&self, internal: &[&str], external: &[&str]) -> Result<Node> {
        served(&self.world, "node-1").await?;
        self.world.becomes("node-1", internal, external).await?;
        let node = throughout(seconds(1), async || self.world.has("node-1", internal, external).await).await?;
        for version in self.world.history(&self.node).await?.iter().filter(|version| version.is_initialized()) {
            let first = version.internal_ips().first().copied();
            let was_there = self.node.is_initialized() && first == self.node.internal_ips().first().copied();
            ensure!(was_there || first == internal.first().copied(), "the first InternalIP was {first:?} for a time");
        }
        Ok(node)
    }
}

/// Waits until the controller has written the Node, which the region label shows.
pub async fn served(world: &World, name: &str) -> Result<Node> {
    world.until(name, |node| node.label(REGION).is_some()).await
}

/// Starts a controller that reaches the API server through a relay.
pub async fn start_behind_relay(world: &World, flags: &[&str]) -> Result<(Controller, Relay)> {
    let relay = Relay::to(world.cluster.port()).await?;
    let controller = world.launch().args(flags).arg(format!("--master=https://127.0.0.1:{}", relay.port())).spawn()?;
    Ok((controller, relay))
}

/// Waits until Linode has had `count` more requests that match.
pub async fn more_requests(world: &World, count: usize, matching: impl Fn(&Request) -> bool) -> Result<()> {
    let now = Instant::now();
    total_requests(world, count, |request| request.at >= now && matching(request)).await
}

/// Waits until Linode has had `count` requests that match, earlier ones included.
pub async fn total_requests(world: &World, count: usize, matching: impl Fn(&Request) -> bool) -> Result<()> {
    eventually(async || {
        let arrived = world.linode.count(&matching);
        ensure!(arrived >= count, "{arrived} of {count} Linode requests arrived");
        Ok(())
    })
    .await
}

/// Waits until the API server has turned down a write that rested on an outdated Node.
pub async fn conflict(world: &World) -> Result<()> {
    eventually(async || {
        let is_conflict = |request: &ApiRequest| request.is_node_write() && request.status == 409;
        ensure!(world.api_requests()?.iter().any(is_conflict), "no write met a conflict");
        Ok(())
    })
    .await
}

/// Checks that there have been exactly `count` writes of Nodes. A write shows in the Node before it is in the audit log.
pub async fn total_node_writes(world: &World, count: usize) -> Result<()> {
    eventually(async || {
        let logged = world.node_writes()?;
        ensure!(logged == count, "{logged} writes of Nodes, not {count}");
        Ok(())
    })
    .await
}

/// Waits until the cluster has `count` initialized Nodes.
pub async fn initialized_nodes(world: &World, controller: &Controller, count: usize) -> Result<Vec<Node>> {
    // Polling the metric is far cheaper than polling the list.
    controller.reports("nodes", &[("state", "initialized")], u32::try_from(count)?.into()).await?;
    eventually(async || {
        let mut nodes = world.nodes.list(&Default::default()).await?.items;
        nodes.retain(Node::is_initialized);
        ensure!(nodes.len() == count, "{} of {count} Nodes are initialized", nodes.len());
        Ok(nodes)
    })
    .await
}
