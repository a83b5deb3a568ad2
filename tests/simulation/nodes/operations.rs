//! What operators, kubelet and Linode do to machines.

use serde_json::json;

use super::{
    fleet::{Fleet, WITNESS},
    machine::{Life, Machine, is_private},
    view::View,
};
use crate::{
    support::{linode::Purpose, node::VLAN_IP},
    world::World,
};

const WAVE: usize = 18;

#[derive(Debug, Clone, Copy, strum::VariantArray)]
pub enum Operation {
    Join,
    /// So many join at once that they share listings. It is costly, so it is rare.
    Wave,
    Delete,
    /// A new instance and a new Node take the name of an old one.
    Replace,
    /// The Node is deleted, and its instance stays.
    Leave,
    Reboot,
    ShutDownOrBoot,
    /// The Ready condition changes, though the instance runs.
    Flap,
    ReaddressVlan,
    ReaddressVpc,
    BootOtherProfile,
    ChangePublicIps,
    AddOrRemovePrivateIp,
    /// An instance takes another's address, and that one gets a new one.
    MoveAddress,
    SwapAddresses,
    /// Two instances get one VLAN address, which the API allows.
    DuplicateVlanIp,
    Resize,
    Declare,
    /// Two Nodes declare one address.
    DeclareTwice,
    AddTaint,
}

fn is_up(machine: &Machine) -> bool {
    machine.life == Life::Running
}

fn is_mortal(machine: &Machine) -> bool {
    is_up(machine) && machine.instance.id != WITNESS
}

fn has_vlan_ip(machine: &Machine) -> bool {
    machine.exists() && machine.address(Purpose::Vlan).is_some()
}

fn can_declare(machine: &Machine) -> bool {
    is_up(machine) && has_vlan_ip(machine)
}

impl Operation {
    /// Does nothing if no machine is fit for it.
    pub fn apply(self, fleet: &mut Fleet, world: &mut World) {
        let _ = match self {
            Self::Join => Some(fleet.create(world, None)).map(|id| register_soon(fleet, world, id)),
            Self::Wave => wave(fleet, world),
            Self::Delete => fleet.pick(world, is_mortal).map(|id| delete(fleet, world, id, Life::Dying)),
            Self::Replace => replace(fleet, world),
            Self::Leave => leave(fleet, world),
            Self::Reboot => start_reboot(fleet, world),
            Self::ShutDownOrBoot => shut_down_or_boot(fleet, world),
            Self::Flap => flap(fleet, world),
            Self::ReaddressVlan => readdress(fleet, world, Purpose::Vlan),
            Self::ReaddressVpc if world.is_in_vpc => None,
            Self::ReaddressVpc => readdress(fleet, world, Purpose::Vpc),
            Self::BootOtherProfile => boot_other_profile(fleet, world),
            Self::ChangePublicIps => change_public_ips(fleet, world),
            Self::AddOrRemovePrivateIp => add_or_remove_private_ip(fleet, world),
            Self::MoveAddress => exchange(fleet, world, false),
            Self::SwapAddresses => exchange(fleet, world, true),
            Self::DuplicateVlanIp => duplicate_vlan_ip(fleet, world),
            Self::Resize => resize(fleet, world),
            Self::Declare => declare_one(fleet, world),
            Self::DeclareTwice => declare_twice(fleet, world),
            Self::AddTaint => fleet.pick(world, is_up).map(|id| add_taint(fleet, world, id)),
        };
    }
}

/// Takes the second step of an operation that has two. Returns whether there was one.
pub fn continue_one(fleet: &mut Fleet, world: &mut World) -> bool {
    let is_halfway = |machine: &Machine| matches!(machine.life, Life::Joining | Life::Rebooting(_) | Life::Dying);
    let Some(id) = fleet.pick(world, is_halfway) else { return false };
    match fleet.machines[&id].life {
        Life::Joining => fleet.register(world, id),
        Life::Rebooting(event) => finish_reboot(fleet, world, id, event),
        _ => {
            fleet.change(world, id, "is missed", |machine| machine.life = Life::Dead);
            fleet.set_ready(world, id, "Unknown");
        }
    }
    true
}

/// A silent Node is the one that a false 404 endangers.
pub fn silence_one(fleet: &Fleet, world: &mut World) {
    if let Some(id) = fleet.pick(world, is_mortal) {
        fleet.set_ready(world, id, "Unknown");
    }
}

/// Has the witness read again and the silent Nodes judged again, perhaps before their own instances are read.
pub fn stir_silent_nodes(fleet: &mut Fleet, world: &mut World) {
    world.announce("linode_update", WITNESS);
    for node in world.cluster.list("nodes") {
        if let Some(id) = View(&node).machine().filter(|_| View(&node).ready() == "Unknown") {
            add_taint(fleet, world, id);
        }
    }
}

fn register_soon(fleet: &mut Fleet, world: &mut World, id: u64) {
    if world.chance(60) {
        fleet.register(world, id);
    }
}

fn wave(fleet: &mut Fleet, world: &mut World) -> Option<()> {
    if fleet.machines.len() > WAVE || !world.chance(15) {
        return None;
    }
    join_at_once(fleet, world, WAVE);
    Some(())
}

pub fn join_at_once(fleet: &mut Fleet, world: &mut World, count: usize) {
    let ids: Vec<_> = (0..count).map(|_| fleet.create(world, None)).collect();
    for id in ids {
        fleet.register(world, id);
    }
}

fn delete(fleet: &mut Fleet, world: &mut World, id: u64, life: Life) {
    fleet.change(world, id, "is deleted", |machine| machine.life = life);
    world.announce("linode_delete", id);
}

fn replace(fleet: &mut Fleet, world: &mut World) -> Option<()> {
    let old = fleet.pick(world, is_mortal)?;
    let name = fleet.machines[&old].instance.label.clone();
    delete(fleet, world, old, Life::Dead);
    world.cluster.delete("nodes", &name);
    let new = fleet.create(world, Some(name));
    register_soon(fleet, world, new);
    Some(())
}

fn leave(fleet: &mut Fleet, world: &mut World) -> Option<()> {
    let id = fleet.pick(world, is_mortal)?;
    fleet.change(world, id, "leaves the cluster", |machine| machine.life = Life::Left);
    world.cluster.delete("nodes", &fleet.machines[&id].instance.label);
    Some(())
}

fn start_reboot(fleet: &mut Fleet, world: &mut World) -> Option<()> {
    let id = fleet.pick(world, is_mortal)?;
    let event = world.announce_start("linode_reboot", id);
    fleet.change(world, id, "starts to reboot", |machine| machine.life = Life::Rebooting(event));
    Some(())
}

/// No new event appears, so the controller must follow the old one to its end.
fn finish_reboot(fleet: &mut Fleet, world: &mut World, id: u64, event: Option<u64>) {
    let address = fleet.unused_ip_on(Purpose::Vlan);
    fleet.change(world, id, "has rebooted", |machine| {
        if has_vlan_ip(machine) {
            set_address(machine, Purpose::Vlan, &address);
        }
        machine.life = Life::Running;
    });
    if let Some(event) = event {
        world.linode.finish_event(event);
    }
}

fn shut_down_or_boot(fleet: &mut Fleet, world: &mut World) -> Option<()> {
    let off = fleet.pick(world, |machine| machine.life == Life::Off).filter(|_| world.chance(70));
    let (id, life, action, ready) = match off {
        Some(id) => (id, Life::Running, "linode_boot", "True"),
        None => (fleet.pick(world, is_mortal)?, Life::Off, "linode_shutdown", "Unknown"),
    };
    fleet.change(world, id, action, |machine| machine.life = life);
    world.announce(action, id);
    fleet.set_ready(world, id, ready);
    Some(())
}

fn flap(fleet: &Fleet, world: &mut World) -> Option<()> {
    let id = fleet.pick(world, is_mortal)?;
    let status = world.random.choice(["True", "False", "Unknown", "Unknown"])?;
    fleet.set_ready(world, id, status);
    Some(())
}

fn set_address(machine: &mut Machine, purpose: Purpose, address: &str) {
    for nic in machine.instance.nics.iter_mut().filter(|nic| nic.purpose == purpose) {
        nic.address = if purpose == Purpose::Vlan { format!("{address}/16") } else { address.into() };
    }
}

fn give_address(fleet: &mut Fleet, world: &mut World, id: u64, purpose: Purpose, address: &str) {
    fleet.change(world, id, "is readdressed", |machine| set_address(machine, purpose, address));
    let is_modern = fleet.machines[&id].instance.linode_interfaces;
    world.announce(if is_modern { "interface_update" } else { "linode_config_update" }, id);
}

fn give_private_ip(fleet: &mut Fleet, world: &mut World, id: u64, address: Option<String>) {
    let action = if address.is_some() { "linode_addip" } else { "linode_deleteip" };
    fleet.change(world, id, action, |machine| {
        machine.instance.ipv4.retain(|address| !is_private(address));
        machine.instance.ipv4.extend(address);
    });
    world.announce(action, id);
}

pub fn readdress(fleet: &mut Fleet, world: &mut World, purpose: Purpose) -> Option<()> {
    let id = fleet.pick(world, |machine| machine.exists() && machine.address(purpose).is_some())?;
    let address = fleet.unused_ip_on(purpose);
    give_address(fleet, world, id, purpose, &address);
    Some(())
}

fn boot_other_profile(fleet: &mut Fleet, world: &mut World) -> Option<()> {
    let id = fleet.pick(world, |machine| is_up(machine) && !machine.instance.unbooted_profiles.is_empty())?;
    fleet.change(world, id, "boots its other profile", |machine| {
        let is_on_first = machine.instance.booted_position == Some(0);
        machine.instance.boot_profile(usize::from(is_on_first));
    });
    world.announce("linode_reboot", id);
    Some(())
}

fn change_public_ips(fleet: &mut Fleet, world: &mut World) -> Option<()> {
    let id = fleet.pick(world, Machine::exists)?;
    let added = fleet.unused_public_ip();
    let ipv4 = &fleet.machines[&id].instance.ipv4;
    let spare = ipv4.iter().rposition(|address| !is_private(address)).filter(|index| *index > 0 && world.chance(60));
    let action = if spare.is_some() { "linode_deleteip" } else { "linode_addip" };
    fleet.change(world, id, action, |machine| match spare {
        Some(index) => drop(machine.instance.ipv4.remove(index)),
        None => machine.instance.ipv4.push(added),
    });
    world.announce(action, id);
    Some(())
}

/// Only where a VLAN address remains, since a Node with no InternalIP rightly stays on its public addresses.
fn add_or_remove_private_ip(fleet: &mut Fleet, world: &mut World) -> Option<()> {
    let id = fleet.pick(world, |machine| has_vlan_ip(machine) && !machine.instance.linode_interfaces)?;
    let address = fleet.machines[&id].private_ip().is_none().then(|| fleet.unused_private_ip());
    give_private_ip(fleet, world, id, address);
    Some(())
}

fn exchange(fleet: &mut Fleet, world: &mut World, is_swap: bool) -> Option<()> {
    let with_private_ips =
        fleet.pick_two(world, |it| it.exists() && it.private_ip().is_some() && it.instance.id != WITNESS);
    if let Some([giver, taker]) = with_private_ips.filter(|_| world.chance(50)) {
        let moved = fleet.machines[&giver].private_ip();
        let returned = if is_swap { fleet.machines[&taker].private_ip() } else { Some(fleet.unused_private_ip()) };
        give_private_ip(fleet, world, giver, returned);
        give_private_ip(fleet, world, taker, moved);
        return Some(());
    }
    let [giver, taker] = fleet.pick_two(world, has_vlan_ip)?;
    let moved = fleet.machines[&giver].address(Purpose::Vlan)?;
    let returned =
        if is_swap { fleet.machines[&taker].address(Purpose::Vlan)? } else { fleet.unused_ip_on(Purpose::Vlan) };
    give_address(fleet, world, giver, Purpose::Vlan, &returned);
    give_address(fleet, world, taker, Purpose::Vlan, &moved);
    Some(())
}

fn duplicate_vlan_ip(fleet: &mut Fleet, world: &mut World) -> Option<()> {
    let [one, other] = fleet.pick_two(world, has_vlan_ip)?;
    if world.chance(60) {
        let address = fleet.unused_ip_on(Purpose::Vlan);
        give_address(fleet, world, one, Purpose::Vlan, &address);
    }
    let address = fleet.machines[&one].address(Purpose::Vlan)?;
    give_address(fleet, world, other, Purpose::Vlan, &address);
    Some(())
}

fn resize(fleet: &mut Fleet, world: &mut World) -> Option<()> {
    let id = fleet.pick(world, Machine::exists)?;
    let plan = format!("g6-standard-{}", world.random.u8(1..32));
    fleet.change(world, id, &format!("is resized to {plan}"), |machine| machine.instance.plan.clone_from(&plan));
    world.announce("linode_resize", id);
    Some(())
}

fn declare(fleet: &mut Fleet, world: &World, id: u64, address: Option<String>) {
    let patch = json!({"metadata": {"annotations": {VLAN_IP: address}}});
    fleet.change(world, id, "is annotated", |machine| machine.declared = address);
    world.cluster.patch("nodes", &fleet.machines[&id].instance.label, &patch);
}

/// Withdraws a declaration or makes one. Declaring the node-ip is the fix for a refusal.
fn declare_one(fleet: &mut Fleet, world: &mut World) -> Option<()> {
    let id = fleet.pick(world, can_declare)?;
    let machine = &fleet.machines[&id];
    let address = if machine.declared.is_some() && world.chance(70) {
        None
    } else {
        Some(machine.node_ip.clone().unwrap_or_else(|| fleet.unused_ip_on(Purpose::Vlan)))
    };
    declare(fleet, world, id, address);
    Some(())
}

fn declare_twice(fleet: &mut Fleet, world: &mut World) -> Option<()> {
    let address = fleet.unused_ip_on(Purpose::Vlan);
    for id in fleet.pick_two(world, |machine| can_declare(machine) && machine.node_ip.is_none())? {
        declare(fleet, world, id, Some(address.clone()));
    }
    Some(())
}

fn add_taint(fleet: &mut Fleet, world: &World, id: u64) {
    let name = fleet.machines[&id].instance.label.clone();
    world.cluster.edit("nodes", &name, |node| {
        let mut taints = node["spec"]["taints"].as_array().cloned().unwrap_or_default();
        taints.push(json!({"key": format!("example.com/taint-{}", node["metadata"]["resourceVersion"].as_str().unwrap_or_default()), "effect": "NoSchedule"}));
        json!({"spec": {"taints": taints}})
    });
    fleet.change(world, id, "is tainted", |_| {});
}
