//! The operator's mistakes, and their corrections.

use serde_json::json;

use super::host::{Habit, Host};
use crate::{
    nodes::{View, view::MACHINE},
    support::{
        Instance, NodeFixture,
        node::{NODE_IP, VLAN_IP},
    },
    trace,
    world::World,
};

const MOST_HOSTS: usize = 9;
const VLAN: [u8; 4] = [10, 9, 0, 0];
const RENUMBERED_VLAN: [u8; 4] = [10, 20, 0, 0];
const NO_NETWORK: [u8; 4] = [10, 90, 0, 0];

pub struct Operator {
    pub hosts: Vec<Host>,
    pub requires_vlan: bool,
    addresses_used: u64,
}

impl Operator {
    pub fn new(world: &mut World) -> Self {
        let mut operator = Self { hosts: vec![], requires_vlan: world.chance(30), addresses_used: 0 };
        for _ in 0..world.random.u8(3..=5) {
            operator.join(world, None);
        }
        operator
    }

    pub fn act(&mut self, world: &mut World) {
        let index = world.random.usize(..self.hosts.len());
        match world.random.u8(..12) {
            0 if self.hosts.len() < MOST_HOSTS => self.join(world, None),
            1 if self.hosts.len() < MOST_HOSTS && self.hosts[index].has_ipam => self.join(world, Some(index)),
            2 | 3 => self.cross(world),
            4 | 5 => self.correct(world, index),
            6 => self.renumber(world, index),
            7 => self.start_reboot(world, index),
            8 => self.finish_reboots(world),
            _ => {
                let typo = self.typo(world, index);
                self.claim(world, index, typo);
            }
        }
    }

    fn unused_address(&mut self, network: [u8; 4]) -> String {
        self.addresses_used += 1;
        Instance::nth_address(network, self.addresses_used)
    }

    /// A clone inherits the IPAM address of its `original`.
    fn join(&mut self, world: &mut World, original: Option<usize>) {
        let address = match original {
            Some(original) => self.hosts[original].address.clone(),
            None => self.unused_address(VLAN),
        };
        let has_ipam = original.is_some() || world.chance(50);
        let has_private_ip = world.chance(50);
        let needs_no_claim = has_ipam || (has_private_ip && !self.requires_vlan);
        let habit = match world.random.u8(..3) {
            0 if needs_no_claim => Habit::Nothing,
            1 => Habit::NodeIp,
            _ => Habit::Annotation,
        };
        let id = 101 + self.hosts.len() as u64;
        let mut host = Host {
            id,
            address,
            has_ipam,
            has_private_ip,
            is_rebooting: false,
            habit,
            node_ip: None,
            declared: None,
            refuted: Default::default(),
            history: vec![],
        };
        // Kubelet cannot register with the annotation.
        host.node_ip = host.right_claims().0;
        let mut node = NodeFixture::new(&host.name()).annotation(MACHINE, &id.to_string()).ready("True");
        if let Some(node_ip) = &host.node_ip {
            node = node.node_ip(node_ip);
        }
        self.hosts.push(host);
        let index = self.hosts.len() - 1;
        self.change(world, index, if original.is_some() { "is a clone" } else { "joins" }, |_| {});
        world.announce("linode_boot", id);
        world.cluster.create("nodes", node.build());
        if world.chance(70) {
            self.correct_claims(world, index);
        }
    }

    /// Changes the truth and the account, and raises no event.
    fn change(&mut self, world: &World, index: usize, what: &str, change: impl FnOnce(&mut Host)) {
        let host = &mut self.hosts[index];
        change(host);
        host.record();
        world.linode.add(host.instance());
        let Host { id, address, has_ipam, node_ip, declared, .. } = host;
        let claims = format_args!("node-ip {node_ip:?}, declared {declared:?}");
        trace::note("MACHINE", format_args!("{id} {what}: has {address}, IPAM {has_ipam}, {claims}"));
    }

    fn set_claims(&mut self, world: &World, index: usize, claims: (Option<String>, Option<String>)) {
        let patch = json!({"metadata": {"annotations": {NODE_IP: claims.0, VLAN_IP: claims.1}}});
        self.change(world, index, "has new claims", |host| (host.node_ip, host.declared) = claims);
        world.cluster.patch("nodes", &self.hosts[index].name(), &patch);
    }

    fn claim(&mut self, world: &World, index: usize, address: String) {
        let is_node_ip = self.hosts[index].habit == Habit::NodeIp;
        self.set_claims(world, index, if is_node_ip { (Some(address), None) } else { (None, Some(address)) });
    }

    fn typo(&mut self, world: &mut World, index: usize) -> String {
        let other = &self.hosts[world.random.usize(..self.hosts.len())];
        match world.random.u8(..5) {
            0 | 1 => other.address.clone(),
            2 if other.has_private_ip => other.private_ip(),
            3 => self.unused_address(VLAN),
            _ => {
                let address = self.unused_address(NO_NETWORK);
                // Without IPAM, nothing shows which network the VLAN is.
                if self.hosts[index].has_ipam {
                    self.hosts[index].refuted.insert(address.clone());
                }
                address
            }
        }
    }

    /// Two or three Nodes each claim the address of the next.
    fn cross(&mut self, world: &mut World) {
        let mut indexes = Vec::from_iter(0..self.hosts.len());
        world.random.shuffle(&mut indexes);
        indexes.truncate(world.random.usize(2..=3));
        let addresses = Vec::from_iter(indexes.iter().map(|index| self.hosts[*index].address.clone()));
        for (index, address) in indexes.into_iter().zip(addresses.into_iter().cycle().skip(1)) {
            self.claim(world, index, address);
        }
    }

    /// The machine gets another address, and the claims lag behind.
    fn renumber(&mut self, world: &mut World, index: usize) {
        let address = self.unused_address(if world.chance(50) { VLAN } else { RENUMBERED_VLAN });
        let node = world.cluster.get("nodes", &self.hosts[index].name());
        let first = node.as_ref().and_then(|node| View(node).first());
        self.change(world, index, "is renumbered", |host| {
            let old = std::mem::replace(&mut host.address, address);
            if host.has_ipam && first == Some(&old) && host.claim().is_none_or(|claim| *claim == old) {
                host.refuted.insert(old);
            }
            // An old first address outside the new prefix is a refusal, until a claim names the new one.
            if host.has_ipam && host.habit == Habit::Nothing {
                host.habit = Habit::Annotation;
            }
        });
        if !self.hosts[index].is_rebooting {
            world.announce("linode_config_update", self.hosts[index].id);
        }
    }

    /// Its only event is over before the instance runs again.
    fn start_reboot(&mut self, world: &mut World, index: usize) {
        self.change(world, index, "starts to reboot", |host| host.is_rebooting = true);
        world.announce("linode_reboot", self.hosts[index].id);
    }

    pub fn finish_reboots(&mut self, world: &mut World) {
        for index in 0..self.hosts.len() {
            if self.hosts[index].is_rebooting {
                self.change(world, index, "has rebooted", |host| host.is_rebooting = false);
            }
        }
    }

    fn is_clone(&self, index: usize) -> bool {
        self.hosts[..index].iter().any(|earlier| earlier.address == self.hosts[index].address)
    }

    fn has_right_claims(&self, index: usize) -> bool {
        let host = &self.hosts[index];
        host.right_claims() == (host.node_ip.clone(), host.declared.clone())
    }

    fn correct_claims(&mut self, world: &World, index: usize) {
        if !self.has_right_claims(index) {
            self.set_claims(world, index, self.hosts[index].right_claims());
        }
    }

    fn correct(&mut self, world: &mut World, index: usize) {
        if self.is_clone(index) {
            self.renumber(world, index);
        }
        self.correct_claims(world, index);
    }

    pub fn correct_all(&mut self, world: &mut World) {
        for index in 0..self.hosts.len() {
            self.correct(world, index);
        }
    }

    pub fn is_all_right(&self) -> bool {
        (0..self.hosts.len()).all(|index| self.has_right_claims(index) && !self.is_clone(index))
    }
}
