//! What no write may do. A decision can rest on any read that the rules allow, so each is held against history.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, Result, ensure};
use tokio::time::Instant;

use super::{fleet::Fleet, machine::Machine, view::View};
use crate::{
    api_server::Write,
    support::{
        node::{SHUTDOWN_TAINT, UNINITIALIZED_TAINT},
        seconds,
    },
};

/// From the moment that Linode answers to the write that rests on it: slow replies, a late watch and a slow write.
const IN_FLIGHT: Duration = seconds(60);
/// Longer than any episode. What was true before that excuses nothing.
const EXCUSE_LASTS: Duration = seconds(15 * 60);
const TYPES: [&str; 2] = ["InternalIP", "ExternalIP"];

/// What earlier writes did.
#[derive(Default)]
pub struct Ledger {
    /// When a machine's Node last gained an address.
    gained: BTreeMap<(u64, String), Instant>,
    /// When a machine's Node got its first InternalIP.
    led_since: BTreeMap<u64, Instant>,
}

/// One write of one machine's Node.
struct Case<'a> {
    id: u64,
    machine: &'a Machine,
    before: View<'a>,
    after: View<'a>,
    at: Instant,
}

impl Ledger {
    pub fn check(&mut self, fleet: &Fleet, write: &Write) -> Result<()> {
        let before = View(write.before.as_ref().context("a Node was created")?);
        let id = before.machine().context("a Node that is no Linode was touched")?;
        let machine = &fleet.machines[&id];
        let Some(after) = &write.after else {
            ensure!(!machine.exists(), "its instance exists");
            ensure!(before.ready() == "Unknown", "its kubelet was alive");
            return Ok(());
        };
        ensure!(write.before != write.after, "the write changed nothing");
        let case = Case { id, machine, before, after: View(after), at: write.at };
        check_identity_and_taints(&case)?;
        self.check_gains(&case)?;
        self.check_losses(&case, fleet)?;
        if case.after.first() != before.first() {
            self.check_first(&case)?;
            check_holders(&case, fleet, write)?;
            self.led_since.insert(id, write.at);
        }
        Ok(())
    }

    fn check_gains(&mut self, case: &Case) -> Result<()> {
        let Case { id, machine, before, after, at } = *case;
        // A new Node rests on reads made after it appeared, an initialized one on any.
        let since = machine.registered.filter(|_| !before.is_initialized()).unwrap_or(machine.history[0].0);
        for kind in TYPES {
            for address in after.addresses(kind).into_iter().filter(|it| !before.addresses(kind).contains(it)) {
                let was_right = machine.wanted_since(since).any(|it| it.of_type(kind).iter().any(|it| it == address));
                ensure!(was_right, "it gained {kind} {address}, which was never right for it");
                self.gained.insert((id, address.into()), at);
            }
        }
        Ok(())
    }

    fn check_losses(&self, case: &Case, fleet: &Fleet) -> Result<()> {
        let Case { id, machine, before, after, .. } = *case;
        for kind in TYPES {
            for address in before.addresses(kind).into_iter().filter(|it| !after.addresses(kind).contains(it)) {
                let gained = self.gained.get(&(id, address.into())).copied().unwrap_or(machine.history[0].0);
                // A refused Node keeps its InternalIPs, so a refusal excuses no loss.
                let mut accepted = machine.wanted_since(gained - IN_FLIGHT).filter(|it| !it.of_type(kind).is_empty());
                let was_wrong = accepted.any(|it| it.of_type(kind).iter().all(|it| it != address));
                ensure!(
                    was_wrong || is_contested(fleet, id, address, case.at - EXCUSE_LASTS),
                    "it lost {kind} {address}, which was right throughout"
                );
            }
        }
        Ok(())
    }

    fn check_first(&self, case: &Case) -> Result<()> {
        let Case { id, machine, before, after, .. } = *case;
        let first = after.first();
        if let Some(old) = before.first() {
            let mut history = machine.wanted_since(self.led_since[&id] - IN_FLIGHT);
            let had_cause = history.any(|it| it.moves_off(old));
            ensure!(had_cause, "its first InternalIP moved from {old} to {first:?} without cause");
            return Ok(());
        }
        let history: Vec<_> = machine.wanted_since(machine.registered.context("it never registered")?).collect();
        // An instance and its interfaces are two reads, and a change can fall between them.
        let is_right = match history[..] {
            [only] => only.internal.first().map(String::as_str) == first,
            _ => history.iter().flat_map(|wanted| &wanted.internal).any(|address| Some(&**address) == first),
        };
        ensure!(is_right, "it was initialized with {first:?} as its first InternalIP");
        Ok(())
    }
}

/// Whether it may be, or be about to be, the first InternalIP of another Node. It is then left out.
fn is_contested(fleet: &Fleet, id: u64, address: &str, since: Instant) -> bool {
    let others = fleet.machines.values().filter(|other| other.instance.id != id);
    others.flat_map(|other| other.wanted_since(since)).any(|wanted| wanted.internal.iter().any(|it| it == address))
}

fn check_identity_and_taints(case: &Case) -> Result<()> {
    let Case { id, machine, before, after, .. } = *case;
    if after.is_initialized() || after.provider_id().is_some() {
        ensure!(after.provider_id() == Some(&format!("linode://{id}")), "its providerID is {:?}", after.provider_id());
        ensure!(!after.addresses("InternalIP").is_empty(), "it is initialized and has no InternalIP");
    }
    for taint in before.taints().filter(|taint| ![UNINITIALIZED_TAINT, SHUTDOWN_TAINT].contains(taint)) {
        ensure!(after.has_taint(taint), "it lost the taint {taint}");
    }
    if after.has_taint(SHUTDOWN_TAINT) && !before.has_taint(SHUTDOWN_TAINT) {
        let was_off = machine.wanted_since(case.at - EXCUSE_LASTS).any(|wanted| wanted.is_off);
        ensure!(was_off && before.ready() != "True", "it got the shutdown taint without cause");
    }
    Ok(())
}

/// A Node may gain another's first InternalIP only if that one is off or gone, or moves, or the API has moved the address.
fn check_holders(case: &Case, fleet: &Fleet, write: &Write) -> Result<()> {
    let Some(address) = case.after.first() else { return Ok(()) };
    let since = case.at - IN_FLIGHT;
    let is_listed_here = case.machine.wanted_since(since).any(|wanted| wanted.lists(address));
    let holders = write.all.iter().map(|node| View(node)).filter(|node| node.first() == Some(address));
    for holder in holders.filter_map(View::machine).filter(|holder| *holder != case.id) {
        let mut history = fleet.machines[&holder].wanted_since(since);
        let gave_way = history.any(|wanted| {
            !wanted.exists || wanted.is_off || wanted.moves_off(address) || (is_listed_here && !wanted.lists(address))
        });
        ensure!(gave_way, "it took {address}, the first InternalIP of machine {holder}");
    }
    Ok(())
}
