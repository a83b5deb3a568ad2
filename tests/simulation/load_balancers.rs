//! The topic of NodeBalancers: Services and Nodes come, change and go, and somebody edits the account by hand.

use std::{collections::BTreeSet, time::Duration};

use anyhow::Result;
use serde_json::{Value, json};

use crate::{
    api_server::Write,
    support::{
        Instance, NodeFixture, seconds,
        services::{ENABLED, Ledger, Order},
    },
    topic::{Topic, Unsettled},
    trace,
    weather::Trouble,
    world::World,
};

/// Three polls of the feed, and the reads and writes that follow.
const LIMIT: Duration = seconds(30);
/// The paged budget of one minute does not always cover an episode's reads.
const BUDGET_WINDOW: Duration = seconds(62);
const MOST_NODES: usize = 16;

#[derive(Default)]
pub struct LoadBalancers {
    ledger: Ledger,
    nodes: BTreeSet<u64>,
    last_id: u64,
}

impl LoadBalancers {
    pub fn new(world: &mut World) -> Self {
        let mut topic = Self::default();
        topic.join(world);
        topic.change_service(world);
        topic
    }

    fn join(&mut self, world: &mut World) {
        self.last_id += 1;
        let id = self.last_id;
        trace::note("BALANCE", format_args!("node-{id} joins"));
        world.linode.add(Instance::new(id).private());
        world.announce("linode_create", id);
        world.cluster.create("nodes", NodeFixture::new(&format!("node-{id}")).ready("True").build());
        self.nodes.insert(id);
    }

    /// The first stays, since the last backend would.
    fn leave(&mut self, world: &mut World) {
        let Some(id) = world.random.choice(Vec::from_iter(self.nodes.iter().skip(1).copied())) else { return };
        trace::note("BALANCE", format_args!("node-{id} leaves"));
        self.nodes.remove(&id);
        world.cluster.delete("nodes", &format!("node-{id}"));
    }

    fn change_service(&mut self, world: &mut World) {
        let (name, order) = self.ledger.next_order(&mut world.random);
        let name = format!("default/{name}");
        match order {
            Order::Create(service) => {
                trace::note("BALANCE", format_args!("{name} is created: {service}"));
                world.cluster.create("services", with_node_ports(service));
            }
            Order::Patch(mut patch) => {
                trace::note("BALANCE", format_args!("{name} is patched: {patch}"));
                // As the real API server does.
                if patch["spec"]["type"] == "NodePort" {
                    patch["status"] = json!({"loadBalancer": null});
                }
                world.cluster.patch("services", &name, &with_node_ports(patch));
            }
            Order::Delete => {
                trace::note("BALANCE", format_args!("{name} is deleted"));
                world.cluster.delete("services", &name);
            }
        }
    }

    /// Only while events arrive: the slow pass takes longer than an episode.
    fn edit_by_hand(&mut self, world: &mut World) -> Option<()> {
        let mut has_feed = !world.weather.has(Trouble::FeedDown);
        world.linode.configure(|settings| has_feed &= settings.scopes == "*" || settings.scopes.contains("events"));
        let balancers = world.linode.account(|account| Vec::from_iter(account.balancing.balancers.values().cloned()));
        let balancer = world.random.choice(balancers).filter(|_| has_feed)?;
        let (config_id, config) = world.random.choice(&balancer.configs)?;
        let whole = format!("/nodebalancers/{}", balancer.id);
        let port = format!("{whole}/configs/{config_id}");
        let (method, path, body) = match world.random.u8(..5) {
            0 => {
                self.ledger.allow_another(&balancer);
                ("DELETE", whole, Value::Null)
            }
            1 => ("DELETE", port, Value::Null),
            2 => ("DELETE", format!("{port}/nodes/{}", world.random.choice(config.nodes.keys())?), Value::Null),
            3 => ("POST", format!("{port}/nodes"), json!({"address": "192.168.250.1:1", "label": "stray"})),
            _ => ("PUT", port, json!({"algorithm": "source"})),
        };
        trace::note("BALANCE", format_args!("someone sends {method} {path}"));
        world.linode.account(|account| account.edit(method, &path, &body));
        Some(())
    }
}

fn with_node_ports(mut service: Value) -> Value {
    for port in service.pointer_mut("/spec/ports").and_then(Value::as_array_mut).into_iter().flatten() {
        port["nodePort"] = json!(port["port"].as_u64().map(|number| 30_000 + number));
    }
    service
}

impl Topic for LoadBalancers {
    fn flags(&mut self, _: &mut World) -> Vec<String> {
        vec![ENABLED.into()]
    }

    fn act(&mut self, world: &mut World) {
        match world.random.u8(..12) {
            0 | 1 if self.nodes.len() < MOST_NODES => {
                for _ in 0..if world.chance(30) { 6 } else { 1 } {
                    self.join(world);
                }
            }
            0..3 => self.leave(world),
            3 | 4 => _ = self.edit_by_hand(world),
            _ => self.change_service(world),
        }
    }

    fn check_write(&mut self, world: &World, _: &Write) -> Result<()> {
        world.linode.account(|account| self.ledger.check(&account.balancing))
    }

    fn unsettled(&self, world: &World) -> Vec<Unsettled> {
        let services = world.cluster.list("services");
        let services = Vec::from_iter(services.iter().map(|service| &**service));
        let backends = self.nodes.iter().map(|id| Instance::private_ipv4(*id)).collect();
        let paged = world.linode.count(|request| {
            request.budget == crate::support::linode::Budget::Paged && request.at.elapsed() < 2 * BUDGET_WINDOW
        });
        let limit = if paged > 150 { LIMIT + BUDGET_WINDOW } else { LIMIT };
        let faults = world.linode.account(|account| {
            let mut faults = self.ledger.unsettled(&account.balancing, &services, &backends);
            faults.extend(self.ledger.check(&account.balancing).err().map(|error| error.to_string()));
            faults
        });
        faults.into_iter().map(|what| Unsettled { what, limit }).collect()
    }
}
