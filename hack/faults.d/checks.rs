//! Judges every version of every Node against the truth.

use std::{
    collections::{BTreeMap, BTreeSet},
    pin::pin,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use anyhow::{Context, Error, Result, ensure};
use futures::StreamExt;
use k8s_openapi::api::core::v1::Node;
use kube::{
    Api, Client, ResourceExt,
    runtime::watcher::{Event, watcher},
};
use serde_json::json;
use tokio::{sync::oneshot, task::JoinHandle, time::sleep};

use crate::{
    fleet::Truth,
    machine::{Life, Machine},
    support::{
        NodeView,
        node::{INSTANCE_ID, SHUTDOWN_TAINT, UNINITIALIZED_TAINT},
    },
};

const REGION: &str = "topology.kubernetes.io/region";

/// The controller has made the first of the two writes that initialize it.
pub fn is_half_written(node: &Node) -> bool {
    !node.is_initialized() && node.label(REGION).is_some()
}

/// What must hold at every moment.
fn check_version(machine: &Machine, previous: Option<&Node>, node: &Node) -> Result<()> {
    let (true_addresses, addresses) = (machine.addresses(), node.addresses());
    for (kind, address) in &addresses {
        let is_true = true_addresses.iter().any(|entry| (entry.0, entry.1.as_str()) == (kind, address));
        let was_true = *kind == "ExternalIP" && machine.has_released(address);
        ensure!(is_true || was_true, "it has the wrong address {kind} {address}");
    }
    if let Some(previous) = previous {
        for address in previous.addresses() {
            ensure!(addresses.contains(&address) || machine.has_released(address.1), "it lost the address {address:?}");
        }
        for taint in previous.spec.iter().flat_map(|spec| spec.taints.iter().flatten()) {
            let is_ours = [UNINITIALIZED_TAINT, SHUTDOWN_TAINT].contains(&taint.key.as_str());
            ensure!(is_ours || node.has_taint(&taint.key), "it lost the foreign taint {}", taint.key);
        }
    }
    ensure!(machine.was_shut_down || !node.has_taint(SHUTDOWN_TAINT), "it has the shutdown taint without cause");
    if !machine.is_accepted() {
        let registered = machine.node();
        let is_untouched = (node.provider_id(), node.is_initialized(), node.label(REGION))
            == (registered.provider_id(), registered.is_initialized(), None);
        ensure!(is_untouched, "it was initialized");
    } else if node.is_initialized() || node.provider_id().is_some() {
        ensure!(node.provider_id() == Some(&machine.provider_id()), "it has the wrong providerID");
        ensure!(node.internal_ips() == [machine.internal_ip()], "it was initialized without its InternalIP");
    }
    Ok(())
}

fn check_deletion(machine: &Machine, last: &Node) -> Result<()> {
    let conditions = last.status.iter().flat_map(|status| status.conditions.iter().flatten());
    let is_silent = conditions.filter(|it| it.type_ == "Ready").all(|it| it.status == "Unknown");
    let is_dead = machine.life == Life::Dead || (machine.life == Life::Dying && is_silent);
    ensure!(is_dead || machine.life == Life::Replaced, "it was deleted alive");
    Ok(())
}

/// What must hold once the controller has caught up.
fn check_settled(machine: &Machine, node: Option<&Node>) -> Result<()> {
    if !matches!(machine.life, Life::Running | Life::ShutDown) {
        // Nothing ties a Node to an instance that died before the two were matched.
        let is_tied = |node: &Node| node.provider_id().or(node.annotation(INSTANCE_ID)).is_some();
        ensure!(!node.is_some_and(is_tied), "its Node still exists");
        return Ok(());
    }
    let node = node.context("it has no Node")?;
    ensure!(machine.foreign_taints.iter().all(|key| node.has_taint(key)), "it lacks a foreign taint");
    if machine.life == Life::ShutDown {
        // Its addresses are frozen, and are judged after it boots.
        ensure!(!node.is_initialized() || node.has_taint(SHUTDOWN_TAINT), "it lacks the shutdown taint");
        return Ok(());
    }
    ensure!(!node.has_taint(SHUTDOWN_TAINT), "it still has the shutdown taint");
    ensure!(node.is_initialized() || !machine.is_accepted(), "it is not initialized");
    let (wanted, found) = (machine.addresses(), node.addresses());
    ensure!(wanted.iter().map(|(kind, ip)| (*kind, ip.as_str())).eq(found.clone()), "it has {found:?}");
    Ok(())
}

/// How much was checked.
#[derive(Default, Clone, Copy)]
pub struct Totals {
    pub versions: usize,
    /// Of addresses from Nodes, by the controller.
    pub removals: usize,
    /// Of Nodes, by the controller.
    pub deletions: usize,
}

#[derive(Default)]
struct Seen {
    truth: Truth,
    /// By machine.
    nodes: BTreeMap<u64, Node>,
    /// Known from before the listing in progress, and not yet in it.
    unlisted: BTreeSet<u64>,
    totals: Totals,
    first_write: Option<oneshot::Sender<()>>,
}

impl Seen {
    fn observe(&mut self, event: Event<Node>) -> Result<()> {
        match event {
            Event::Init => self.unlisted = self.nodes.keys().copied().collect(),
            Event::InitApply(node) | Event::Apply(node) => self.changed(node)?,
            Event::Delete(node) => self.deleted(&node)?,
            Event::InitDone => {
                while let Some(id) = self.unlisted.pop_first() {
                    self.deleted(&self.nodes[&id].clone())?;
                }
            }
        }
        Ok(())
    }

    fn changed(&mut self, node: Node) -> Result<()> {
        let id = Machine::id_of(&node);
        let previous = self.nodes.get(&id);
        self.judge(&node, |machine| check_version(machine, previous, &node))?;
        let earlier = previous.map(Node::external_ips).unwrap_or_default();
        self.totals.removals += earlier.iter().filter(|address| !node.external_ips().contains(address)).count();
        self.totals.versions += usize::from(previous.is_none_or(|it| it.resource_version() != node.resource_version()));
        if let Some(waiter) = self.first_write.take_if(|_| is_half_written(&node)) {
            let _ = waiter.send(());
        }
        self.unlisted.remove(&id);
        self.nodes.insert(id, node);
        Ok(())
    }

    fn deleted(&mut self, node: &Node) -> Result<()> {
        let life = self.judge(node, |machine| check_deletion(machine, node).map(|()| machine.life))?;
        self.totals.deletions += usize::from(life != Life::Replaced);
        self.nodes.remove(&Machine::id_of(node));
        Ok(())
    }

    fn judge<T>(&self, node: &Node, check: impl FnOnce(&Machine) -> Result<T>) -> Result<T> {
        let machines = self.truth.machines();
        let machine = machines.get(&Machine::id_of(node));
        let verdict = machine.context("it lost an annotation").and_then(check);
        verdict.with_context(|| {
            format!("Node {} is wrong\n{machine:?}\n{} {:?}", node.name_any(), json!(node.spec), node.addresses())
        })
    }
}

pub struct Watch(Arc<Mutex<Seen>>);

impl Watch {
    /// The task ends with the first violation.
    pub fn start(client: Client, truth: Truth) -> (Self, JoinHandle<Error>) {
        let seen = Arc::new(Mutex::new(Seen { truth, ..Seen::default() }));
        let watch = Self(seen.clone());
        let task = tokio::spawn(async move {
            let mut events = pin!(watcher(Api::<Node>::all(client), Default::default()));
            loop {
                let Some(Ok(event)) = events.next().await else {
                    // Brief, since versions written before the watch is back go unseen.
                    sleep(Duration::from_millis(100)).await;
                    continue;
                };
                if let Err(violation) = watch.seen().observe(event) {
                    return violation;
                }
            }
        });
        (Self(seen), task)
    }

    fn seen(&self) -> MutexGuard<'_, Seen> {
        self.0.lock().expect("no holder panics")
    }

    /// Resolves when a Node is next seen half written.
    pub fn next_first_write(&self) -> oneshot::Receiver<()> {
        let (sender, receiver) = oneshot::channel();
        self.seen().first_write = Some(sender);
        receiver
    }

    /// A line for each machine whose Node has yet to converge.
    pub fn unsettled(&self) -> Vec<String> {
        let seen = self.seen();
        let fault = |machine: &Machine| {
            check_settled(machine, seen.nodes.get(&machine.id)).err().map(|fault| format!("{fault}: {machine:?}"))
        };
        seen.truth.machines().values().filter_map(fault).collect()
    }

    pub fn totals(&self) -> Totals {
        self.seen().totals
    }
}
