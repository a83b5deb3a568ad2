//! Every machine that there has been. The truth changes first, then the two APIs.

use std::collections::BTreeMap;

use serde_json::json;
use tokio::time::Instant;

use super::{
    machine::{Life, Machine},
    view::MACHINE,
};
use crate::{
    support::{Instance, Nic, NodeFixture, linode::Purpose},
    trace,
    world::World,
};

/// Stays up and Ready, since no Node is deleted unless the token sees the instance of a Ready one.
pub const WITNESS: u64 = 101;

pub struct Fleet {
    pub machines: BTreeMap<u64, Machine>,
    prefers_vlan: bool,
    addresses_used: u64,
}

impl Fleet {
    pub fn new(world: &mut World) -> Self {
        let mut fleet = Self { machines: BTreeMap::new(), prefers_vlan: false, addresses_used: 0 };
        for _ in 0..world.size {
            let id = fleet.create(world, None);
            fleet.register(world, id);
        }
        let outsider = |name, address| NodeFixture::new(name).untainted().internal_ip(address).ready("Unknown");
        world.cluster.create("nodes", outsider("on-premises", "172.16.0.1").build());
        world.cluster.create("nodes", outsider("other-provider", "172.16.0.2").provider_id("metal://rack").build());
        fleet
    }

    pub fn prefer_vlan(&mut self, prefers_vlan: bool) {
        self.prefers_vlan = prefers_vlan;
        for machine in self.machines.values_mut() {
            machine.record(prefers_vlan);
        }
    }

    fn unused_address(&mut self, base: [u8; 4]) -> String {
        self.addresses_used += 1;
        Instance::nth_address(base, self.addresses_used)
    }

    pub fn unused_private_ip(&mut self) -> String {
        self.unused_address([192, 168, 140, 0])
    }

    pub fn unused_public_ip(&mut self) -> String {
        self.unused_address([198, 19, 0, 0])
    }

    pub fn unused_ip_on(&mut self, purpose: Purpose) -> String {
        self.unused_address(if purpose == Purpose::Vlan { [10, 9, 0, 0] } else { [10, 7, 1, 0] })
    }

    /// A running instance of a random kind, whose Node is still to be registered.
    pub fn create(&mut self, world: &mut World, label: Option<String>) -> u64 {
        let id = WITNESS + self.machines.len() as u64;
        let (private, vlan, vpc) =
            (self.unused_private_ip(), self.unused_ip_on(Purpose::Vlan), self.unused_ip_on(Purpose::Vpc));
        let on_vlan = |instance: Instance| instance.on_vlan(&format!("{vlan}/16"));
        let plain = Instance::new(id).label(&label.unwrap_or(format!("node-{id}")));
        let modern = Instance { linode_interfaces: world.chance(40), ..plain.clone() };
        let (mut instance, node_ip) = match world.random.u8(..16) {
            _ if id == WITNESS => (plain.private(), None),
            0..3 => (plain.ip(&private), None),
            3..6 => (on_vlan(modern), None),
            6..8 => (on_vlan(plain.ip(&private)), None),
            8..10 if world.is_in_vpc => (on_vlan(plain), None),
            8..10 => {
                let spare = format!("{}/16", self.unused_ip_on(Purpose::Vlan));
                (on_vlan(plain).unbooted_profile([Nic::public(), Nic::vlan(&spare)]), None)
            }
            10 => (modern.nics([Nic::public(), Nic::vpc(&vpc)]), None),
            11 => (modern.nics([Nic::vpc(&vpc).nat(&Instance::public_ipv4(id))]), None),
            12 => (on_vlan(modern), Some(vlan.clone())),
            13 => (plain.ip(&private), Some(private)),
            14 => (modern.on_vlan(""), Some(vlan.clone())),
            _ => (on_vlan(modern), Some(self.unused_ip_on(Purpose::Vlan))),
        };
        if world.is_in_vpc {
            join_vpc(&mut instance, &vpc);
        }
        let machine = Machine {
            leads_with_vpc: world.is_in_vpc,
            instance,
            life: Life::Joining,
            node_ip,
            declared: None,
            registered: None,
            history: vec![],
        };
        self.machines.insert(id, machine);
        self.change(world, id, "is created", |_| {});
        world.announce("linode_create", id);
        world.announce("linode_boot", id);
        id
    }

    pub fn register(&mut self, world: &mut World, id: u64) {
        self.change(world, id, "registers", |machine| {
            machine.life = Life::Running;
            machine.registered = Some(Instant::now());
        });
        let machine = &self.machines[&id];
        let mut node = NodeFixture::new(&machine.instance.label).annotation(MACHINE, &id.to_string()).ready("True");
        if let Some(node_ip) = &machine.node_ip {
            node = node.node_ip(node_ip);
        }
        world.cluster.create("nodes", node.build());
    }

    /// Changes the truth and the account, and raises no event.
    pub fn change(&mut self, world: &World, id: u64, what: &str, change: impl FnOnce(&mut Machine)) {
        let machine = self.machines.get_mut(&id).expect("machines are never forgotten");
        change(machine);
        machine.instance.status = match machine.life {
            Life::Rebooting(_) => "rebooting".into(),
            Life::Off => "offline".into(),
            _ => "running".into(),
        };
        machine.record(self.prefers_vlan);
        if machine.exists() {
            world.linode.account(|account| {
                // The ranges are the controllers' and others' to change.
                let routed = account.get(id).into_iter().flat_map(|it| &it.nics);
                for (nic, before) in machine.instance.nics.iter_mut().zip(routed) {
                    nic.ranges.clone_from(&before.ranges);
                }
                account.add(machine.instance.clone());
            });
        } else {
            world.linode.remove(id);
        }
        let Machine { instance, node_ip, declared, .. } = &*machine;
        let (name, wanted) = (&instance.label, machine.wanted());
        let claims = format_args!("node-ip {node_ip:?}, declared {declared:?}");
        trace::note(
            "MACHINE",
            format_args!("{id} ({name}) {what}: {:?} {:?}, {claims}", wanted.listed, wanted.external),
        );
    }

    pub fn set_ready(&self, world: &World, id: u64, status: &str) {
        let name = &self.machines[&id].instance.label;
        trace::note("MACHINE", format_args!("{id} ({name}) has Ready={status}"));
        world.cluster.edit("nodes", name, |node| {
            let others =
                node["status"]["conditions"].as_array().into_iter().flatten().filter(|it| it["type"] != "Ready");
            let conditions = others.cloned().chain([json!({"type": "Ready", "status": status})]);
            json!({"status": {"conditions": Vec::from_iter(conditions)}})
        });
    }

    /// Often the newest machine, whose Node the controller may still be working on.
    pub fn pick(&self, world: &mut World, is_eligible: impl Fn(&Machine) -> bool) -> Option<u64> {
        let eligible = self.machines.values().filter(|machine| is_eligible(machine));
        let ids: Vec<_> = eligible.map(|machine| machine.instance.id).collect();
        if world.chance(25) { ids.last().copied() } else { world.random.choice(ids) }
    }

    pub fn pick_two(&self, world: &mut World, is_eligible: impl Fn(&Machine) -> bool) -> Option<[u64; 2]> {
        let one = self.pick(world, &is_eligible)?;
        Some([one, self.pick(world, |machine| machine.instance.id != one && is_eligible(machine))?])
    }
}

/// Every VPC interface has one from the start, outside the cluster's CIDR.
pub fn foreign_range(id: u64) -> String {
    format!("{}/32", Instance::nth_address([10, 7, 64, 0], id))
}

fn join_vpc(instance: &mut Instance, address: &str) {
    if instance.nics.is_empty() {
        instance.nics.push(Nic::public());
    }
    if instance.nics.iter().all(|nic| nic.purpose != Purpose::Vpc) {
        instance.nics.push(Nic::vpc(address));
    }
    for nic in instance.nics.iter_mut().filter(|nic| nic.purpose == Purpose::Vpc) {
        nic.ranges.push(foreign_range(instance.id));
    }
}
