//! What owners, editors, another cluster and another controller do to Services and their NodeBalancers.

use serde_json::{Value, json};

use super::{
    LoadBalancers,
    neighbours::{self, send},
    service::{Access, CLIENT_OF_OTHER_CLUSTER, Service, Story, random_ports},
};
use crate::{
    nodes::WITNESS,
    support::{
        Instance,
        services::{FINALIZER, RECORD},
    },
    world::World,
};

const MOST_AT_ONCE: usize = 7;
/// Of a Service in the other cluster.
const OTHER_UID: &str = "00000000-0000-4000-8000-fedcba987654";

fn is_settled(service: &Service) -> bool {
    service.story == Story::Settled
}

/// A firewall that is the user's stays on a NodeBalancer that changes hands, and is in the next holder's way.
fn can_pass_on(service: &Service) -> bool {
    is_settled(service) && !matches!(service.access, Access::UsersFirewall(_))
}

impl LoadBalancers {
    /// Does nothing if no Service is fit for the operation that it draws.
    pub(super) fn operate(&mut self, world: &mut World) {
        if world.chance(30) && self.continue_story(world).is_some() {
            return;
        }
        let has_room = self.has_room();
        match world.random.u8(..20) {
            0 | 1 if has_room => _ = self.create(world, |_| {}),
            2..5 if has_room => self.restore(world),
            5 | 6 if has_room => _ = self.add_successor(world),
            0..8 => _ = self.delete(world),
            8 | 9 => _ = self.change_type(world),
            10 | 11 => _ = self.start_move(world),
            12 | 13 => _ = self.mistype(world),
            14 => _ = self.forge_record(world),
            15 => _ = self.edit_by_hand(world),
            _ => _ = self.edit(world),
        }
    }

    fn has_room(&self) -> bool {
        self.services.iter().filter(|service| service.exists()).count() < MOST_AT_ONCE
    }

    fn pick(&mut self, world: &mut World, is_fit: impl Fn(&Service) -> bool) -> Option<&mut Service> {
        world.random.choice(Vec::from_iter(self.services.iter_mut().filter(|service| is_fit(service))))
    }

    pub(super) fn create(&mut self, world: &mut World, prepare: impl FnOnce(&mut Service)) -> usize {
        let mut service = Service::new(self.services.len(), &mut world.random);
        prepare(&mut service);
        service.create(world, &json!({}));
        self.services.push(service);
        self.services.len() - 1
    }

    fn continue_story(&mut self, world: &mut World) -> Option<()> {
        let is_open =
            |it: &Service| matches!(it.story, Story::Moving | Story::Stuck | Story::NodePort | Story::Awaited { .. });
        let service = self.pick(world, is_open)?;
        match service.story {
            Story::NodePort => {
                service.story = Story::Settling;
                if !service.preserves {
                    service.entitlement += 1;
                }
                service.apply(world, "is a LoadBalancer again");
            }
            Story::Awaited { successor } => {
                service.delete(world);
                self.services[successor].story = Story::Settling;
            }
            _ => service.call_off(world),
        }
        Some(())
    }

    fn edit(&mut self, world: &mut World) -> Option<()> {
        let users_firewall = self.neighbours.users_firewall;
        let service = self.pick(world, |it| it.exists() && it.story != Story::Stuck)?;
        match world.random.u8(..10) {
            0..3 => service.ports = random_ports(&mut world.random),
            3..5 => service.access = Access::List(world.random.u8(..4)),
            5 => service.access = Access::Open,
            6 if is_settled(service) && !service.preserves => {
                service.access = Access::UsersFirewall(users_firewall);
                service.story = Story::Settling;
            }
            7 => service.renew_certificate(world),
            _ => {
                service.algorithm = world.random.choice(["roundrobin", "leastconn", "source"])?;
                service.throttle = world.random.u8(..20);
            }
        }
        // The user's firewall may still be attached.
        if is_settled(service) && service.lately_allowed.len() > 1 {
            service.story = Story::Settling;
        }
        service.apply(world, "is edited");
        Some(())
    }

    fn delete(&mut self, world: &mut World) -> Option<()> {
        let may_miss_it = self.may_miss_deletions;
        let service =
            self.pick(world, |it| it.exists() && !matches!(it.story, Story::Waiting | Story::Awaited { .. }))?;
        let vanishes = is_settled(service) && world.chance(40);
        let key = service.key();
        let strip = |world: &World| world.cluster.patch("services", &key, &json!({"metadata": {"finalizers": null}}));
        if vanishes && world.chance(50) {
            strip(world);
        }
        service.delete(world);
        if vanishes {
            service.story = Story::Vanished;
            service.may_leak = may_miss_it;
            service.note("loses its finalizer");
            strip(world);
        }
        Some(())
    }

    /// It loses its record. On its return only its annotation and its label lead to a NodeBalancer that it had.
    fn change_type(&mut self, world: &mut World) -> Option<()> {
        let labels = world.linode.account(|account| {
            Vec::from_iter(account.balancing.balancers.values().map(|it| (it.id, it.text("label").to_owned())))
        });
        let is_predictable = |service: &Service| {
            let mut labelled = labels.iter().filter(|(_, label)| label.ends_with(&service.digits)).map(|(id, _)| *id);
            if service.preserves {
                service.named.is_some() || labelled.eq(service.balancer)
            } else {
                labelled.all(|id| Some(id) == service.balancer)
            }
        };
        let service = self.pick(world, |it| is_settled(it) && is_predictable(it))?;
        service.story = Story::NodePort;
        service.due = service.balancer.filter(|_| service.preserves);
        if !service.preserves {
            service.named = None;
        }
        service.apply(world, "becomes a NodePort");
        Some(())
    }

    /// The target may still have a port from its last use.
    fn start_move(&mut self, world: &mut World) -> Option<()> {
        let service = self.pick(world, is_settled)?;
        let leftover = world.random.choice(service.ports.iter()).map(|port| (*port, neighbours::nowhere(8080)));
        let ports = Vec::from_iter(leftover.filter(|_| world.random.bool()));
        service.named = Some(neighbours::balancer(world, "terraform", &ports, None));
        if world.chance(50) {
            service.hold_up_move();
        } else {
            service.story = Story::Moving;
            service.due = service.named;
        }
        service.apply(world, "is to move");
        Some(())
    }

    fn add_successor(&mut self, world: &mut World) -> Option<()> {
        let successor = self.services.len();
        let holder = self.pick(world, can_pass_on)?;
        holder.story = Story::Awaited { successor };
        let balancer = holder.balancer;
        self.promised.extend(balancer);
        self.create(world, |service| {
            service.story = Story::Waiting;
            service.named = balancer;
            service.due = balancer;
            service.entitlement = 0;
        });
        Some(())
    }

    fn mistype(&mut self, world: &mut World) -> Option<()> {
        let stranger = world.random.choice(self.neighbours.balancers)?;
        let typos = [
            json!({"nodebalancer-id": stranger.to_string()}),
            json!({"nodebalancer-id": stranger.to_string()}),
            json!({"firewall-id": self.neighbours.others_firewall.to_string()}),
            json!({"tags": "ccm-released, Held-By-fedcba987654"}),
        ];
        let typos = world.random.choice(typos)?;
        let mistype = |service: &mut Service| {
            service.story = Story::Stuck;
            service.typos = typos.clone();
        };
        let has_room = self.has_room();
        match self.pick(world, is_settled).filter(|_| world.chance(70)) {
            Some(service) => {
                mistype(service);
                service.apply(world, "is mistyped");
            }
            None if has_room => _ = self.create(world, mistype),
            None => {}
        }
        Some(())
    }

    /// On a Service of any type, which is often deleted next.
    fn forge_record(&mut self, world: &mut World) -> Option<()> {
        let strangers = self.neighbours.balancers.into_iter().chain([self.neighbours.idle]);
        let siblings = self.services.iter().filter(|it| is_settled(it)).filter_map(|it| it.balancer);
        let victim = world.random.choice(Vec::from_iter(strangers.chain(siblings)))?;
        let firewalls = self.neighbours.firewalls();
        let existing = self.pick(world, |it| it.exists() && it.balancer != Some(victim)).map(|it| it.serial);
        let story = world.random.choice([Story::NodePort, Story::Settling])?;
        let serial = existing
            .filter(|_| world.chance(40) || !self.has_room())
            .unwrap_or_else(|| self.create(world, |it| it.story = story));
        let service = &mut self.services[serial];
        let mut record = json!({"uid": service.uid(world), "id": victim, "ownFirewalls": firewalls});
        if world.chance(30) {
            record["id"] = json!(service.balancer);
            record["leaving"] = json!([victim]);
        }
        service.type_record(world, &record);
        Some(())
    }

    /// From a backup of the other cluster, which lives on or is lost.
    fn restore(&mut self, world: &mut World) {
        let mut service = Service::new(self.services.len(), &mut world.random);
        let host = neighbours::linode(world);
        let keeps_node_ports = world.chance(50);
        let backend = |port: &u16| {
            let node_port = if keeps_node_ports { service.node_port(*port) } else { 32_600 + port };
            (*port, format!("{}:{node_port}", Instance::private_ipv4(host)))
        };
        let firewall = neighbours::marked_firewall(world, CLIENT_OF_OTHER_CLUSTER);
        let original =
            neighbours::balancer(world, "ccm", &Vec::from_iter(service.ports.iter().map(backend)), Some(firewall));
        if world.chance(50) {
            neighbours::set_health(world, original, true);
            self.untouchable.extend([original, firewall]);
            if world.chance(50) {
                service.story = Story::Stuck;
                service.typos = json!({"nodebalancer-id": original.to_string()});
            }
            service.note(&format!("is restored beside its original on {original}"));
        } else {
            world.linode.remove(host);
            self.promised.insert(original);
            service.due = Some(original);
            service.entitlement = 0;
            service.note(&format!("is restored after the loss of its original on {original}"));
        }
        let record = json!({"uid": OTHER_UID, "id": original, "ownFirewalls": [firewall]}).to_string();
        let mut backup = json!({"metadata": {"annotations": {RECORD: record}, "finalizers": [FINALIZER]}});
        if world.chance(50) {
            let condition = json!({
                "type": RECORD, "status": "True", "reason": "Recorded", "message": record,
                "lastTransitionTime": "2026-01-01T00:00:00Z",
            });
            backup["status"] = json!({"conditions": [condition], "loadBalancer": neighbours::ingress(world, original)});
        }
        service.create(world, &backup);
        self.services.push(service);
    }

    /// The other cluster adopts one of ours. That is only safe while no write of ours to its tags is on its way.
    pub(super) fn hand_over(&mut self, world: &mut World) -> Option<()> {
        let service = self.pick(world, is_settled).filter(|_| world.has_feed())?;
        let tag = world.random.choice(["ccm-released", "held-by-fedcba987654"])?;
        service.story = Story::HandedOver;
        service.note(&format!("has its NodeBalancer tagged {tag}"));
        let id = service.balancer?;
        send(world, "PUT", &format!("/nodebalancers/{id}"), &json!({"tags": [tag]}));
        self.holders.remove(&id);
        Some(())
    }

    /// Between two of our terms, the Go CCM gives a Service another NodeBalancer, and leaves our record as it is.
    pub(super) fn run_other_controller(&mut self, world: &mut World) -> Option<()> {
        let service = self.pick(world, |it| can_pass_on(it) && it.named.is_none())?;
        let backend = |port: &u16| (*port, format!("{}:{}", Instance::private_ipv4(WITNESS), service.node_port(*port)));
        let firewall = match service.access {
            Access::List(client) => Some(neighbours::marked_firewall(world, client)),
            _ => None,
        };
        let new = neighbours::balancer(world, "ccm", &Vec::from_iter(service.ports.iter().map(backend)), firewall);
        service.story = Story::Settling;
        service.note(&format!("is moved to {new} by another controller"));
        let status = json!({"status": {"loadBalancer": neighbours::ingress(world, new)}});
        world.cluster.patch("services", &service.key(), &status);
        service.due = Some(new);
        let old = service.balancer.replace(new)?;
        let serial = service.serial;
        self.holders.insert(new, serial);
        self.holders.remove(&old);
        self.untouchable.insert(old);
        Some(())
    }

    /// Only while events arrive: the slow pass takes longer than an episode.
    fn edit_by_hand(&mut self, world: &mut World) -> Option<()> {
        let service = self.pick(world, is_settled).filter(|_| world.has_feed())?;
        let balancer = world.linode.account(|account| account.balancing.balancers.get(&service.balancer?).cloned())?;
        let (config_id, config) = world.random.choice(&balancer.configs)?;
        let whole = format!("/nodebalancers/{}", balancer.id);
        let port = format!("{whole}/configs/{config_id}");
        let (method, path, body) = match world.random.u8(..5) {
            0 if service.named.is_none() => {
                service.story = Story::Settling;
                service.due = None;
                service.entitlement += 1;
                ("DELETE", whole, Value::Null)
            }
            1 => ("DELETE", port, Value::Null),
            2 => ("DELETE", format!("{port}/nodes/{}", world.random.choice(config.nodes.keys())?), Value::Null),
            3 => {
                let subnet = balancer.vpcs.first().map(|link| &link["subnet_id"]);
                (
                    "POST",
                    format!("{port}/nodes"),
                    json!({"address": neighbours::nowhere(1), "label": "stray", "subnet_id": subnet}),
                )
            }
            _ => ("PUT", port, json!({"algorithm": "source"})),
        };
        service.note(&format!("has someone send {method} {path}"));
        send(world, method, &path, &body);
        Some(())
    }
}
