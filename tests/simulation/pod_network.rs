//! The pod network's topic: few blocks for the fleet's Nodes, in a VPC whose ranges others edit too.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use anyhow::{Result, ensure};
use ipnet::Ipv4Net;
use serde_json::Value;

use crate::{
    api_server::Write,
    nodes::{View, foreign_range},
    support::{Instance, Nic, linode::Purpose, seconds},
    topic::{Topic, Unsettled},
    trace,
    weather::Trouble,
    world::World,
};

/// Three polls of the feed, a paced survey, and the reads and writes that follow.
const LIMIT: Duration = seconds(40);
const FIRST_STRANGER: u64 = 5000;

pub struct PodNetwork {
    /// A few more than there are Nodes at first, so that they run out and are used again.
    blocks: Vec<String>,
    cluster_cidr: Ipv4Net,
    /// The ranges that others have added, and nobody may remove, with their instances.
    foreign: Vec<(u64, String)>,
    /// Instances whose Nodes were deleted unseen, so that their ranges may stay.
    stranded: BTreeSet<u64>,
    /// In this episode the API may call a live instance gone, or a new leader may not have listed the Nodes yet.
    may_strand: bool,
}

/// The VPC interface of each instance that has one.
fn nics(world: &World) -> BTreeMap<u64, Nic> {
    let in_vpc = |it: &Instance| Some((it.id, it.nics.iter().find(|nic| nic.purpose == Purpose::Vpc)?.clone()));
    world.linode.account(|account| account.instances().filter_map(in_vpc).collect())
}

/// Every range in the account, with the instance that has it.
fn routed(nics: &BTreeMap<u64, Nic>) -> BTreeMap<&str, u64> {
    nics.iter().flat_map(|(id, nic)| nic.ranges.iter().map(|range| (range.as_str(), *id))).collect()
}

fn pod_cidr(node: &Value) -> Option<&str> {
    node["spec"]["podCIDRs"][0].as_str()
}

fn without_node(world: &World) -> BTreeSet<u64> {
    let with_node = BTreeSet::from_iter(world.cluster.list("nodes").iter().filter_map(|node| View(node).machine()));
    nics(world).into_keys().filter(|id| *id < FIRST_STRANGER && !with_node.contains(id)).collect()
}

impl PodNetwork {
    pub fn new(world: &World) -> Self {
        let bits = u8::try_from(world.size.ilog2() + 1).expect("it is small");
        let cluster_cidr = Ipv4Net::new_assert([10, 7, 128, 0].into(), 28 - bits);
        let blocks = cluster_cidr.subnets(28).expect("it is wider").map(|block| block.to_string()).collect();
        Self { blocks, cluster_cidr, foreign: vec![], stranded: BTreeSet::new(), may_strand: true }
    }

    fn remove_route(&self, world: &mut World, added: Option<&str>) -> Option<u64> {
        let nodes = world.cluster.list("nodes");
        let machines = BTreeSet::from_iter(nodes.iter().filter_map(|node| View(node).machine()));
        let id = world.random.choice(Vec::from_iter(nics(world).into_keys().filter(|id| machines.contains(id))))?;
        trace::note("PODS", format_args!("someone removes the route of machine {id}, and adds {added:?}"));
        world.linode.update(id, |instance| {
            for nic in instance.nics.iter_mut().filter(|nic| nic.purpose == Purpose::Vpc) {
                nic.ranges.retain(|range| !self.blocks.contains(range));
                nic.ranges.extend(added.map(String::from));
            }
        });
        world.announce("linode_config_update", id);
        Some(id)
    }

    /// It may be a block that a Node has just been given.
    fn stranger_takes_block(&mut self, world: &mut World) -> Option<()> {
        let nics = nics(world);
        let routed = routed(&nics);
        let block =
            world.random.choice(Vec::from_iter(self.blocks.iter().filter(|it| !routed.contains_key(&***it))))?;
        let id = FIRST_STRANGER + self.foreign.len() as u64;
        trace::note("PODS", format_args!("stranger {id} takes {block}"));
        let nic = Nic::vpc(&Instance::nth_address([10, 7, 0, 0], id)).range(&foreign_range(id)).range(block);
        world.linode.add(Instance::new(id).nics([Nic::public(), nic]));
        world.announce("linode_create", id);
        self.foreign.push((id, block.clone()));
        Some(())
    }

    fn stranger_goes(world: &mut World) -> Option<()> {
        let id = world.random.choice(Vec::from_iter(nics(world).into_keys().filter(|id| *id >= FIRST_STRANGER)))?;
        trace::note("PODS", format_args!("stranger {id} is deleted"));
        world.linode.remove(id);
        world.announce("linode_delete", id);
        Some(())
    }

    fn check_node(&self, node: View, nic: &Nic, routed: &BTreeMap<&str, u64>, free: Option<&String>) -> Result<()> {
        let Some(block) = pod_cidr(node.0) else {
            ensure!(free.is_none(), "has no block, although {free:?} is free");
            return Ok(());
        };
        let ours = Vec::from_iter(nic.ranges.iter().filter(|range| self.blocks.contains(range)));
        let is_blocked = routed.get(block).is_some_and(|holder| Some(*holder) != node.machine());
        ensure!(is_blocked || ours == [block], "has {block}, and its instance {ours:?}");
        let status = node.condition("NetworkUnavailable");
        ensure!(status == if is_blocked { "True" } else { "False" }, "has NetworkUnavailable {status:?}");
        Ok(())
    }
}

impl Topic for PodNetwork {
    fn flags(&mut self, _: &mut World) -> Vec<String> {
        let flags = "--enable-route-controller --allocate-node-cidrs --disable-ipv6-node-cidr-allocation \
                     --node-cidr-mask-size-ipv4=28";
        flags.split(' ').map(String::from).chain([format!("--cluster-cidr={}", self.cluster_cidr)]).collect()
    }

    fn may_miss_deletions(&mut self) {
        self.may_strand = true;
    }

    /// All is settled now, so no PUT is on its way that could undo a range which is added here.
    fn begin(&mut self, world: &mut World) {
        if self.may_strand {
            self.stranded = without_node(world);
        }
        self.may_strand = world.weather.has(Trouble::Amnesia);
        let range = format!("10.7.100.{}/32", self.foreign.len());
        if let Some(id) = self.remove_route(world, Some(&range)) {
            self.foreign.push((id, range));
        }
    }

    fn act(&mut self, world: &mut World) {
        match world.random.u8(..5) {
            0 => _ = self.stranger_takes_block(world),
            1 => _ = Self::stranger_goes(world),
            _ => _ = self.remove_route(world, None),
        }
    }

    fn check_write(&mut self, _: &World, write: &Write) -> Result<()> {
        let (Some(before), Some(after), "nodes") = (&write.before, &write.after, &*write.collection) else {
            return Ok(());
        };
        if let Some(block) = pod_cidr(after).filter(|_| pod_cidr(before).is_none()) {
            let holders = write.all.iter().filter(|node| pod_cidr(node) == Some(block));
            ensure!(holders.count() == 1, "two Nodes have {block}");
        }
        if !View(before).is_initialized() && View(after).is_initialized() {
            ensure!(View(after).condition("NetworkUnavailable") == "True", "it takes pods before it has a route");
        }
        Ok(())
    }

    fn check_account(&mut self, world: &World) -> Result<()> {
        world.linode.account(|account| {
            for instance in account.instances() {
                let Some(nic) = instance.nics.iter().find(|nic| nic.purpose == Purpose::Vpc) else { continue };
                let id = instance.id;
                ensure!(instance.nics.len() > 1 || nic.nat.is_some(), "instance {id} has lost its NAT");
                let mut added = self.foreign.iter().filter(|(holder, _)| *holder == id).map(|(_, range)| range);
                let is_whole = nic.ranges.contains(&foreign_range(id)) && added.all(|it| nic.ranges.contains(it));
                ensure!(is_whole, "instance {id} has lost a foreign range, and has {:?}", nic.ranges);
            }
            Ok(())
        })
    }

    fn unsettled(&self, world: &World) -> Vec<Unsettled> {
        let (nics, nodes) = (nics(world), world.cluster.list("nodes"));
        let routed = routed(&nics);
        let given = BTreeSet::from_iter(nodes.iter().filter_map(|node| pod_cidr(node)));
        let free = self.blocks.iter().find(|block| !given.contains(&***block) && !routed.contains_key(&***block));
        let mut faults = vec![];
        for node in nodes.iter().map(|node| View(node)).filter(|node| node.is_initialized()) {
            let runs = |id: &u64| world.linode.account(|it| it.get(*id).is_some_and(|it| it.status == "running"));
            let Some(id) = node.machine().filter(runs) else { continue };
            let fault = self.check_node(node, &nics[&id], &routed, free).err();
            faults.extend(fault.map(|fault| format!("the Node of machine {id} {fault}")));
        }
        for id in without_node(world).difference(&self.stranded).filter(|_| !self.may_strand) {
            let left = nics[id].ranges.iter().find(|range| self.blocks.contains(range));
            faults.extend(left.map(|range| format!("instance {id} has no Node, and still has {range}")));
        }
        faults.into_iter().map(|what| Unsettled { what, limit: LIMIT }).collect()
    }
}
