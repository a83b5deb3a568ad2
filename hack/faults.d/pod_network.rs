//! Has the controllers allocate and route pod CIDRs, and checks every block, foreign range and NAT each second.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use futures::future::LocalBoxFuture;
use k8s_openapi::api::core::v1::Node;
use kube::{Api, Client, ResourceExt};

use crate::{
    fleet::Truth,
    machine::{Life, Machine},
    support::{Launch, Linode, Nic},
    topic::{Stage, Topic},
};

const FLAGS: &[&str] = &[
    // The base role has no right to the Go CCM's Lease, which these flags make the default.
    "--leader-elect-resource-name=linode-node-ccm",
    "--vpc-names=cluster",
    "--enable-route-controller",
    "--allocate-node-cidrs",
    "--disable-ipv6-node-cidr-allocation",
    // 1,024 blocks, so that a long run gives some of them twice.
    "--cluster-cidr=10.7.128.0/18",
    "--node-cidr-mask-size-ipv4=28",
];

pub struct PodNetwork<'a> {
    linode: &'a Linode,
    truth: Truth,
    nodes: Api<Node>,
    /// The machines whose Nodes have been seen with a block.
    served: BTreeSet<u64>,
}

impl<'a> PodNetwork<'a> {
    pub fn new(client: Client, stage: &Stage<'a>) -> Self {
        Self { linode: stage.linode, truth: stage.truth.clone(), nodes: Api::all(client), served: BTreeSet::new() }
    }

    fn vpc_nic(&self, id: u64) -> Option<Nic> {
        self.linode.account(|account| account.get(id)?.nics.last().cloned())
    }

    fn check(&mut self, nodes: &[Node]) -> Result<()> {
        let mut holders = BTreeMap::new();
        for node in nodes {
            let Some(block) = pod_cidr(node) else { continue };
            let other = holders.insert(block, node.name_any());
            ensure!(other.is_none(), "{} and {other:?} both have {block}", node.name_any());
            self.served.insert(Machine::id_of(node));
        }
        for machine in self.truth.machines().values() {
            let created = machine.instance().nics.pop();
            let Some((now, created)) = self.vpc_nic(machine.id).zip(created) else { continue };
            ensure!(now.nat == created.nat, "Linode {} has lost its NAT", machine.id);
            let is_whole = created.ranges.iter().all(|range| now.ranges.contains(range));
            ensure!(is_whole, "Linode {} has lost a foreign range, and has {:?}", machine.id, now.ranges);
        }
        Ok(())
    }

    fn is_routed(&self, node: &Node) -> bool {
        let mut conditions = node.status.iter().flat_map(|status| status.conditions.iter().flatten());
        let is_available = conditions.any(|it| it.type_ == "NetworkUnavailable" && it.status == "False");
        let ranges = self.vpc_nic(Machine::id_of(node)).map(|nic| nic.ranges).unwrap_or_default();
        is_available && pod_cidr(node).is_some_and(|block| ranges.contains(block))
    }
}

impl Topic for PodNetwork<'_> {
    fn launch(&self, launch: Launch) -> Launch {
        launch.args(FLAGS)
    }

    fn change(&mut self) -> LocalBoxFuture<'_, Result<()>> {
        Box::pin(async {
            // The API server may be down.
            let nodes = self.nodes.list(&Default::default()).await.map(|list| list.items).unwrap_or_default();
            self.check(&nodes)
        })
    }

    fn unsettled(&mut self) -> LocalBoxFuture<'_, Result<Vec<String>>> {
        Box::pin(async {
            let nodes = self.nodes.list(&Default::default()).await?.items;
            self.check(&nodes)?;
            let runs = |node: &&Node| self.truth.machines()[&Machine::id_of(node)].life == Life::Running;
            let unrouted = nodes.iter().filter(runs).filter(|node| !self.is_routed(node));
            Ok(unrouted.map(|node| format!("{} is not routed", node.name_any())).collect())
        })
    }

    fn conclude(&self) -> Result<String> {
        let writes = self.linode.writes();
        let lost = writes.iter().filter(|write| write.status == 504).count();
        ensure!(lost > 0, "no reply to a write was lost");
        Ok(format!("Pods:     {} blocks, {} writes of ranges, {lost} replies lost", self.served.len(), writes.len()))
    }
}

fn pod_cidr(node: &Node) -> Option<&String> {
    node.spec.as_ref()?.pod_cidr.as_ref()
}
