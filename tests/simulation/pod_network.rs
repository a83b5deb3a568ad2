//! The pod network's topic: Nodes that come and go in a VPC with few blocks, while others edit its ranges.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use anyhow::{Result, ensure};
use ipnet::Ipv4Net;
use serde_json::Value;

use crate::{
    api_server::Write,
    support::{Instance, Nic, NodeFixture, node::UNINITIALIZED_TAINT, seconds},
    topic::{Topic, Unsettled},
    trace,
    weather::Trouble,
    world::World,
};

/// Eight blocks, so that they run out and are used again.
const CLUSTER_CIDR: &str = "10.7.128.0/21";
/// Three polls of the feed, a paced survey, and the reads and writes that follow.
const LIMIT: Duration = seconds(40);

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Node,
    /// Its Node was deleted under the present leader, which must remove the range.
    Departed,
    /// Its ranges may stay.
    Stranded,
    /// Its ranges must stay.
    Stranger,
}

struct Machine {
    role: Role,
    /// The ranges that nobody may remove.
    foreign: Vec<String>,
}

#[derive(Default)]
pub struct PodNetwork {
    machines: BTreeMap<u64, Machine>,
    last_id: u64,
    /// The API may call a live instance gone, or a new leader may not have listed the Nodes yet.
    may_strand: bool,
}

impl PodNetwork {
    pub fn new(world: &mut World) -> Self {
        let mut topic = Self::default();
        for _ in 0..world.random.u8(..5) {
            topic.join(world);
        }
        topic
    }

    fn create(&mut self, world: &mut World, role: Role, foreign: Vec<String>) -> u64 {
        self.last_id += 1;
        let id = self.last_id;
        let nic = Nic { ranges: foreign.clone(), ..Nic::vpc(&format!("10.7.0.{id}")).nat(&Instance::public_ipv4(id)) };
        world.linode.add(Instance { linode_interfaces: world.random.bool(), ..Instance::new(id).nics([nic]) });
        world.announce("linode_create", id);
        self.machines.insert(id, Machine { role, foreign });
        id
    }

    fn join(&mut self, world: &mut World) {
        let foreign = Vec::from_iter(world.random.bool().then(|| format!("10.7.64.{}/32", self.last_id)));
        let id = self.create(world, Role::Node, foreign);
        trace::note("PODS", format_args!("node-{id} joins"));
        world.cluster.create("nodes", NodeFixture::new(&name(id)).ready("True").build());
    }

    fn pick(&self, world: &mut World, wanted: impl Fn(Role) -> bool) -> Option<u64> {
        let ids: Vec<_> = self.machines.iter().filter(|(_, it)| wanted(it.role)).map(|(id, _)| *id).collect();
        world.random.choice(ids)
    }

    fn delete_node(&mut self, world: &mut World) -> Option<()> {
        let id = self.pick(world, |role| role == Role::Node)?;
        trace::note("PODS", format_args!("node-{id} is deleted, and its instance stays"));
        world.cluster.delete("nodes", &name(id));
        self.machines.get_mut(&id)?.role = if self.may_strand { Role::Stranded } else { Role::Departed };
        Some(())
    }

    fn destroy(&mut self, world: &mut World) -> Option<()> {
        let id = self.pick(world, |_| true)?;
        trace::note("PODS", format_args!("instance {id} and its Node are deleted"));
        self.machines.remove(&id);
        world.cluster.delete("nodes", &name(id));
        world.linode.remove(id);
        world.announce("linode_delete", id);
        Some(())
    }

    fn remove_route(&self, world: &mut World, id: u64) {
        trace::note("PODS", format_args!("someone removes the route of node-{id}"));
        world.linode.update(id, |instance| instance.nics[0].ranges.clone_from(&self.machines[&id].foreign));
        world.announce("linode_config_update", id);
    }

    /// It may be a block that a Node has just been given.
    fn stranger_takes_block(&mut self, world: &mut World) -> Option<()> {
        let routed = routed(world);
        let unrouted: Vec<_> = blocks().filter(|block| !routed.contains_key(block)).collect();
        let block = world.random.choice(unrouted)?;
        let id = self.create(world, Role::Stranger, vec![block.clone()]);
        trace::note("PODS", format_args!("stranger {id} takes {block}"));
        Some(())
    }

    fn strand_departed(&mut self) {
        self.may_strand = true;
        for machine in self.machines.values_mut().filter(|machine| machine.role == Role::Departed) {
            machine.role = Role::Stranded;
        }
    }

    fn check_interfaces(&self, world: &World) -> Result<()> {
        for (id, machine) in &self.machines {
            let nic = nic(world, *id);
            ensure!(nic.nat == Some(Instance::public_ipv4(*id)), "instance {id} has lost its NAT");
            let is_whole = machine.foreign.iter().all(|range| nic.ranges.contains(range));
            ensure!(is_whole, "instance {id} has {:?}, and so has lost one of {:?}", nic.ranges, machine.foreign);
        }
        Ok(())
    }

    fn check_machine(world: &World, id: u64, machine: &Machine) -> Result<()> {
        let mut ours = nic(world, id).ranges;
        ours.retain(|range| !machine.foreign.contains(range));
        ensure!(machine.role != Role::Departed || ours.is_empty(), "instance {id} still has {ours:?}");
        let Some(node) = world.cluster.get("nodes", &name(id)) else { return Ok(()) };
        ensure!(!node["spec"]["taints"].to_string().contains(UNINITIALIZED_TAINT), "node-{id} is not initialized");

        let routed = routed(world);
        let Some(block) = pod_cidr(&node) else {
            let given: BTreeSet<_> = world.cluster.list("nodes").iter().filter_map(|node| pod_cidr(node)).collect();
            let free = blocks().find(|block| !given.contains(block) && !routed.contains_key(block));
            ensure!(free.is_none(), "node-{id} has no block, although {free:?} is free");
            return Ok(());
        };
        let mut conditions = node["status"]["conditions"].as_array().into_iter().flatten();
        let status = conditions.find(|it| it["type"] == "NetworkUnavailable").and_then(|it| it["status"].as_str());
        let is_blocked = routed.get(&block).is_some_and(|holder| *holder != id);
        ensure!(is_blocked || ours == [block.clone()], "node-{id} has {block}, and its instance {ours:?}");
        ensure!(
            status == Some(if is_blocked { "True" } else { "False" }),
            "node-{id} has NetworkUnavailable {status:?}"
        );
        Ok(())
    }
}

impl Topic for PodNetwork {
    fn flags(&mut self, _: &mut World) -> Vec<String> {
        self.strand_departed();
        let flags = "--enable-route-controller --allocate-node-cidrs --disable-ipv6-node-cidr-allocation --vpc-ids=7";
        flags.split(' ').map(String::from).chain([format!("--cluster-cidr={CLUSTER_CIDR}")]).collect()
    }

    /// All is settled now, so no PUT is on its way that could undo a range which is added here.
    fn begin(&mut self, world: &mut World) {
        self.may_strand = false;
        if world.weather.has(Trouble::Amnesia) {
            self.strand_departed();
        }
        if let Some(id) = self.pick(world, |role| role == Role::Node) {
            let foreign = &mut self.machines.get_mut(&id).expect("it was picked").foreign;
            foreign.push(format!("10.7.{}.{id}/32", 65 + foreign.len()));
            self.remove_route(world, id);
        }
    }

    fn act(&mut self, world: &mut World) {
        match world.random.u8(..10) {
            0..4 => {
                for _ in 0..world.random.u8(1..=3) {
                    self.join(world);
                }
            }
            4 | 5 => drop(self.delete_node(world)),
            6 | 7 => drop(self.destroy(world)),
            8 => drop(self.stranger_takes_block(world)),
            _ => {
                if let Some(id) = self.pick(world, |role| role == Role::Node) {
                    self.remove_route(world, id);
                }
            }
        }
    }

    fn check_write(&mut self, world: &World, write: &Write) -> Result<()> {
        let mut given = BTreeSet::new();
        for block in write.all.iter().filter_map(|node| pod_cidr(node)) {
            ensure!(given.insert(block.clone()), "two Nodes have {block}");
        }
        let is_new = |node: &Value| node["spec"]["taints"].to_string().contains(UNINITIALIZED_TAINT);
        if let (Some(before), Some(after)) = (&write.before, &write.after)
            && is_new(before)
            && !is_new(after)
        {
            let conditions = after["status"]["conditions"].to_string();
            ensure!(conditions.contains("NoRouteCreated"), "{} takes pods before it has a route", write.name);
        }
        self.check_interfaces(world)
    }

    fn unsettled(&self, world: &World) -> Vec<Unsettled> {
        let machines = self.machines.iter().map(|(id, machine)| Self::check_machine(world, *id, machine));
        let errors = machines.chain([self.check_interfaces(world)]).filter_map(Result::err);
        errors.map(|error| Unsettled { what: error.to_string(), limit: LIMIT }).collect()
    }
}

fn name(id: u64) -> String {
    format!("node-{id}")
}

fn pod_cidr(node: &Value) -> Option<String> {
    node["spec"]["podCIDRs"][0].as_str().map(String::from)
}

fn blocks() -> impl Iterator<Item = String> {
    let cluster: Ipv4Net = CLUSTER_CIDR.parse().expect("it is a CIDR");
    cluster.subnets(24).expect("it is wider").map(|block| block.to_string())
}

fn nic(world: &World, id: u64) -> Nic {
    world.linode.account(|account| account.get(id).expect("a machine has an instance").nics[0].clone())
}

/// Every range in the account, with the instance that has it.
fn routed(world: &World) -> BTreeMap<String, u64> {
    world.linode.account(|account| {
        let ranges_of =
            |instance: &Instance| instance.nics[0].ranges.clone().into_iter().zip(std::iter::repeat(instance.id));
        account.instances().flat_map(ranges_of).collect()
    })
}
