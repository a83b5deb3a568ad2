//! What every Node must come to, and how soon.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Context, Result, ensure};

use super::{
    fleet::Fleet,
    machine::{Life, Machine},
    view::View,
};
use crate::{
    api_server::Object,
    support::{
        node::{INSTANCE_ID, PRIVATE_IP, SHUTDOWN_TAINT},
        seconds,
    },
    topic::Unsettled,
    world::World,
};

/// Two polls of the feed, and the reads and writes that follow.
const CHANGE_LIMIT: Duration = seconds(15);
/// The slowest poll of a silent Node's instance, the deletion grace, and the reads that follow.
const LIFECYCLE_LIMIT: Duration = seconds(60 + 30 + 15);

pub fn unsettled(fleet: &Fleet, world: &World) -> Vec<Unsettled> {
    let stored = world.cluster.list("nodes");
    let cluster = Cluster { fleet, nodes: stored.iter().map(|node| View(node)).collect(), world };
    let mut unsettled = vec![];
    for (id, machine) in &fleet.machines {
        let node = cluster.nodes.iter().copied().find(|node| node.machine() == Some(*id));
        let addresses = if machine.life == Life::Running { cluster.check_node(machine, node) } else { Ok(()) };
        for (result, limit) in [(addresses, CHANGE_LIMIT), (check_lifecycle(machine, node), LIFECYCLE_LIMIT)] {
            if let Err(error) = result {
                unsettled.push(Unsettled { what: format!("the Node of machine {id} {error}"), limit });
            }
        }
    }
    unsettled
}

fn check_lifecycle(machine: &Machine, node: Option<View>) -> Result<()> {
    let Some(node) = node else { return Ok(()) };
    if !machine.exists() {
        // Only an event can tie a Node to an instance that died before the two were matched, and events get lost.
        ensure!(node.provider_id().or(node.annotation(INSTANCE_ID)).is_none(), "still exists");
    } else if node.is_initialized() {
        let is_off = machine.life == Life::Off;
        ensure!(
            node.has_taint(SHUTDOWN_TAINT) == is_off,
            "{} the shutdown taint",
            if is_off { "lacks" } else { "has" }
        );
    }
    Ok(())
}

struct Cluster<'a> {
    fleet: &'a Fleet,
    nodes: Vec<View<'a>>,
    world: &'a World,
}

impl Cluster<'_> {
    fn check_node(&self, machine: &Machine, node: Option<View>) -> Result<()> {
        let node = node.context("does not exist")?;
        let wanted = machine.wanted();
        let internal = wanted.internal_after(node.first());
        let is_blocked = |first: &&str| {
            node.first() != Some(first) && (self.is_kept_from(machine, first) || self.is_another_s(machine, first))
        };
        if internal.first().is_none_or(is_blocked) {
            ensure!(self.has_warning(node), "is refused without a Warning Event");
        } else {
            ensure!(node.is_initialized(), "is not initialized");
            // Another Node's first address is left out, unless this one had it before.
            let found = node.addresses("InternalIP");
            let is_due = |address: &&str| found.contains(address) || !self.is_kept_from(machine, address);
            let due: Vec<_> = internal.into_iter().filter(is_due).collect();
            ensure!(found == due, "has the InternalIPs {found:?}, not {due:?}");
            let (found, due) = (node.annotation(PRIVATE_IP), machine.private_ip());
            ensure!(found == due.as_deref(), "has the private-ip annotation {found:?}, not {due:?}");
        }
        if node.is_initialized() {
            let found: BTreeSet<_> = node.addresses("ExternalIP").into_iter().collect();
            let due: BTreeSet<_> = wanted.external.iter().map(String::as_str).collect();
            ensure!(found == due, "has the ExternalIPs {found:?}, not {due:?}");
            let plan = node.label("node.kubernetes.io/instance-type");
            ensure!(plan == Some(&machine.instance.plan), "has the plan {plan:?}, not {}", machine.instance.plan);
        }
        Ok(())
    }

    /// Whether the address is the first of another Node, which need not give it up.
    fn is_kept_from(&self, claimant: &Machine, address: &str) -> bool {
        let holders = self.nodes.iter().filter(|node| node.first() == Some(address)).filter_map(|node| node.machine());
        holders.filter(|id| *id != claimant.instance.id).any(|id| {
            let holder = self.fleet.machines[&id].wanted();
            holder.exists
                && !holder.is_off
                && (holder.lists(address) || !claimant.wanted().lists(address) || self.is_claimed_by(id, address))
        })
    }

    fn is_claimed_by(&self, id: u64, address: &str) -> bool {
        self.fleet.machines[&id].wanted().internal.iter().any(|it| it == address)
    }

    /// Whether the API lists the address for another running machine that has not declared a different one, and not
    /// for the claimant.
    fn is_another_s(&self, claimant: &Machine, address: &str) -> bool {
        let has_it = |other: &Machine| {
            let is_displaced =
                other.declared.as_ref().is_some_and(|it| it != address) && other.node_ip.as_deref() != Some(address);
            other.life == Life::Running && other.wanted().lists(address) && !is_displaced
        };
        !claimant.wanted().lists(address) && self.fleet.machines.values().any(has_it)
    }

    fn has_warning(&self, node: View) -> bool {
        let is_about_it = |event: &Object| event["regarding"]["uid"] == node.0["metadata"]["uid"];
        self.world.cluster.list("events").iter().any(|event| event["type"] == "Warning" && is_about_it(event))
    }
}
