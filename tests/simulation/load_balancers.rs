//! The topic of NodeBalancers: Services come, change, move and go in an account that they share with strangers.

mod always;
mod in_the_end;
mod neighbours;
mod operations;
mod service;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::mpsc::Receiver,
    time::Duration,
};

use anyhow::Result;
use neighbours::Neighbours;
use service::{Service, Story};

use crate::{
    api_server::Write,
    nodes::View,
    support::{linode::Budget, seconds, services::ENABLED},
    topic::{Topic, Unsettled},
    world::World,
};

/// Three polls of the feed or one of the Secrets, and the reads and writes that follow.
const LIMIT: Duration = seconds(30);
/// Backends follow the Nodes, and learning that a silent Node's instance is gone takes longest.
const BACKENDS_LIMIT: Duration = seconds(120);
/// The paged budget of one minute does not always cover an episode's reads.
const BUDGET_WINDOW: Duration = seconds(62);

pub struct LoadBalancers {
    /// Every one that there has been, by serial number.
    services: Vec<Service>,
    neighbours: Neighbours,
    /// The Service for which a NodeBalancer was made or last published.
    holders: BTreeMap<u64, usize>,
    /// NodeBalancers that are promised to a Service, and must not be deleted before it has them.
    promised: BTreeSet<u64>,
    /// The NodeBalancers and firewalls that nobody here may write to.
    untouchable: BTreeSet<u64>,
    /// Whether the leader may miss a deletion in this episode.
    may_miss_deletions: bool,
    changes: Receiver<always::Change>,
    unchecked: Vec<always::Change>,
}

impl LoadBalancers {
    pub fn new(world: &mut World) -> Self {
        let neighbours = Neighbours::new(world);
        let mut topic = Self {
            services: vec![],
            holders: BTreeMap::new(),
            promised: BTreeSet::new(),
            untouchable: neighbours.balancers.into_iter().chain(neighbours.firewalls()).collect(),
            neighbours,
            may_miss_deletions: true,
            changes: always::observe(world),
            unchecked: vec![],
        };
        for _ in 0..3 {
            topic.create(world, |_| {});
        }
        topic
    }
}

impl Topic for LoadBalancers {
    fn weight(&self) -> usize {
        6
    }

    fn may_miss_deletions(&mut self) {
        self.may_miss_deletions = true;
        for service in self.services.iter_mut().filter(|service| service.story == Story::Vanished) {
            service.may_leak = true;
        }
    }

    fn flags(&mut self, world: &mut World) -> Vec<String> {
        if world.chance(50) {
            self.run_other_controller(world);
        }
        let shared_ips = self.neighbours.has_shared_ips.then_some("--load-balancer-type=cilium-bgp");
        [ENABLED].into_iter().chain(shared_ips).map(String::from).collect()
    }

    fn begin(&mut self, world: &mut World) {
        self.may_miss_deletions = !world.weather.is_calm();
        for service in &mut self.services {
            if service.story == Story::HandedOver {
                self.untouchable.extend(service.balancer);
            }
            service.settle();
        }
        if world.chance(25) {
            self.hand_over(world);
        }
    }

    fn act(&mut self, world: &mut World) {
        self.operate(world);
    }

    fn finish(&mut self, world: &mut World) {
        for service in self.services.iter_mut().filter(|service| service.story == Story::Stuck) {
            if service.balancer.is_none() && world.chance(60) {
                service.delete(world);
            } else {
                service.call_off(world);
            }
        }
    }

    fn check_write(&mut self, _: &World, write: &Write) -> Result<()> {
        if write.collection == "services" { self.check_service_write(write) } else { Ok(()) }
    }

    fn check_account(&mut self, _: &World) -> Result<()> {
        self.receive_changes()?;
        std::mem::take(&mut self.unchecked).iter().try_for_each(|change| self.check_change(change))
    }

    fn unsettled(&self, world: &World) -> Vec<Unsettled> {
        let paged = world.linode.count(|it| it.budget == Budget::Paged && it.at.elapsed() < 2 * BUDGET_WINDOW);
        let limit = if paged > 150 { LIMIT + BUDGET_WINDOW } else { LIMIT };
        let has_lost_instance = world.cluster.list("nodes").iter().any(|node| {
            View(node).machine().is_some_and(|id| world.linode.account(|account| account.get(id).is_none()))
        });
        let limit = if has_lost_instance { BACKENDS_LIMIT } else { limit };
        self.faults(world).into_iter().map(|what| Unsettled { what, limit }).collect()
    }
}
