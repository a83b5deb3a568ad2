//! A VLAN cluster whose operator clones, renumbers and mistypes, and then puts it all right.
//!
//! Whatever came before, right claims must give each Node the addresses of a fresh registration.

mod host;
mod operator;

use std::time::Duration;

use anyhow::{Context, Result, ensure};

use self::{host::Host, operator::Operator};
use super::View;
use crate::{
    api_server::Write,
    support::seconds,
    topic::{Topic, Unsettled},
    world::World,
};

/// The slowest poll of a rebooting instance, and the reads and writes that follow.
const LIMIT: Duration = seconds(60 + 15);
/// From a change to the last write that may still rest on what was true before it.
const IN_FLIGHT: Duration = seconds(60);

pub struct Corrections {
    operator: Operator,
}

impl Corrections {
    pub fn new(world: &mut World) -> Self {
        Self { operator: Operator::new(world) }
    }

    fn host_of(&self, node: View) -> Result<&Host> {
        self.operator.hosts.iter().find(|host| Some(host.id) == node.machine()).context("it is no host's Node")
    }

    fn check_gain(&self, write: &Write) -> Result<()> {
        let (before, after) = write.before.as_ref().zip(write.after.as_ref()).context("a Node came or went")?;
        let (before, after) = (View(before), View(after));
        let Some(address) = after.first().filter(|first| Some(*first) != before.first()) else { return Ok(()) };
        let host = self.host_of(after)?;
        ensure!(host.history.iter().any(|moment| moment.could_lead(address)), "nothing ever gave it {address}");
        if self.operator.requires_vlan && !before.is_initialized() {
            let is_claimed = host.history.iter().any(|moment| moment.claim.as_deref() == Some(address));
            ensure!(address != host.private_ip() || is_claimed, "it was initialized off the required network");
        }
        for holder in write.all.iter().map(|node| View(node)).filter(|node| node.first() == Some(address)) {
            let holder = self.host_of(holder)?;
            let lets_go = holder.since(write.at - IN_FLIGHT).any(|moment| !moment.keeps(address));
            ensure!(
                holder.id == host.id || lets_go || holder.has_lost(address),
                "it took {address} from {}",
                holder.id
            );
        }
        Ok(())
    }

    /// `explain` prints the same message, and as its command the annotation of the first fix.
    fn check_advice(&self, write: &Write) -> Result<()> {
        let Some(event) = &write.after else { return Ok(()) };
        let first_fix = event["note"].as_str().unwrap_or_default().split(". ").nth(1).unwrap_or_default();
        let pinned = first_fix.split_once("vlan-ip=").and_then(|(_, rest)| rest.split([';', ' ']).next());
        let host = self.operator.hosts.iter().find(|host| event["regarding"]["name"] == host.name());
        if let Some((address, host)) = pinned.filter(|it| *it != "ADDRESS").zip(host) {
            ensure!(!host.refuted.contains(address), "its first fix pins {address}, which the API shows to be wrong");
        }
        Ok(())
    }

    fn check_end(host: &Host, node: View) -> Result<()> {
        ensure!(node.is_initialized(), "is not initialized");
        let (found, mut due) = (node.addresses("InternalIP"), host.fresh_internal_ips());
        // With no claim to say otherwise, any of its own addresses stays first for stability.
        if host.claim().is_none() {
            due.sort_by_key(|address| Some(&**address) != node.first());
        }
        ensure!(found == due, "has the InternalIPs {found:?}, not {due:?}");
        Ok(())
    }
}

impl Topic for Corrections {
    fn flags(&mut self, _: &mut World) -> Vec<String> {
        if self.operator.requires_vlan { vec!["--require-networks=vlan".into()] } else { vec![] }
    }

    fn act(&mut self, world: &mut World) {
        self.operator.act(world);
    }

    fn finish(&mut self, world: &mut World) {
        self.operator.finish_reboots(world);
        // Mistakes that stand for an episode are published, and meet the next one's troubles.
        if world.chance(60) {
            self.operator.correct_all(world);
        }
    }

    fn check_write(&mut self, _: &World, write: &Write) -> Result<()> {
        if write.collection == "nodes" {
            self.check_gain(write)
        } else if write.collection == "events" {
            self.check_advice(write)
        } else {
            Ok(())
        }
    }

    fn has_one_outcome(&self) -> bool {
        self.operator.is_all_right()
    }

    fn unsettled(&self, world: &World) -> Vec<Unsettled> {
        if !self.operator.is_all_right() {
            return vec![];
        }
        let check = |host: &Host| {
            let node = world.cluster.get("nodes", &host.name()).context("does not exist")?;
            Self::check_end(host, View(&node))
        };
        let unsettled = |host: &Host| {
            let error = check(host).err()?;
            Some(Unsettled { what: format!("the Node of machine {} {error}", host.id), limit: LIMIT })
        };
        self.operator.hosts.iter().filter_map(unsettled).collect()
    }
}
