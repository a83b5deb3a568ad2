//! Plays the operator, kubelet and the node lifecycle controller. The truth changes first, then the two APIs.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::{Arc, Mutex, MutexGuard},
};

use anyhow::Result;
use fastrand::Rng;
use futures::{StreamExt, TryStreamExt, future::try_join_all, stream};
use k8s_openapi::{
    api::core::v1::{Node, Taint},
    jiff::Timestamp,
};
use kube::{Api, Client, api::Patch};
use serde_json::json;

use crate::{
    checks::is_half_written,
    machine::{Kind, Life, Machine},
    support::{Instance, Linode, eventually},
};

/// Every machine that there has been, by id.
#[derive(Clone, Default)]
pub struct Truth(Arc<Mutex<BTreeMap<u64, Machine>>>);

impl Truth {
    pub fn machines(&self) -> MutexGuard<'_, BTreeMap<u64, Machine>> {
        self.0.lock().expect("no holder panics")
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
#[strum(serialize_all = "kebab-case")]
enum Change {
    Join,
    Delete,
    Replace,
    ShutDown,
    Boot,
    AddIp,
    ReleaseIp,
    AddTaint,
    Flap,
}

const CHANGES: [Change; 12] = {
    use Change::{AddIp, AddTaint, Boot, Delete, Flap, Join, ReleaseIp, Replace, ShutDown};
    [Join, Delete, Replace, ShutDown, Boot, AddIp, AddIp, ReleaseIp, AddTaint, Flap, Flap, Flap]
};
const KINDS: [Kind; 16] = {
    use Kind::{OnPremises, OtherProvider, Private, Refused, Vlan, VlanWithNodeIp, Vpc, VpcBehindNat};
    let (plain, pinned, nat) = (Private, VlanWithNodeIp, VpcBehindNat);
    [
        plain,
        plain,
        plain,
        plain,
        Vlan,
        Vlan,
        pinned,
        pinned,
        pinned,
        Vpc,
        Vpc,
        nat,
        nat,
        Refused,
        OnPremises,
        OtherProvider,
    ]
};
/// How many changes pass before the Node of a deleted instance turns `Unknown`.
const SILENCE_DELAY: usize = 50;
const WAVE: usize = 20;

pub struct Fleet<'a> {
    /// What new machines are drawn from.
    pub kinds: &'static [Kind],
    nodes: Api<Node>,
    linode: &'a Linode,
    truth: Truth,
    random: Rng,
    /// As (number of the change that deleted it, id).
    dying: VecDeque<(usize, u64)>,
    journal: Vec<(Timestamp, Change, Machine)>,
}

impl<'a> Fleet<'a> {
    pub fn new(client: Client, linode: &'a Linode, random: Rng) -> Self {
        Self {
            kinds: &KINDS,
            nodes: Api::all(client),
            linode,
            truth: Truth::default(),
            random,
            dying: [].into(),
            journal: vec![],
        }
    }

    pub fn truth(&self) -> Truth {
        self.truth.clone()
    }

    pub async fn populate(&mut self, count: usize) -> Result<()> {
        let machines: Vec<_> = (0..count).map(|_| self.create(None)).collect();
        stream::iter(&machines).map(|machine| self.register(machine)).buffer_unordered(16).try_collect().await
    }

    pub async fn change(&mut self) -> Result<()> {
        if let Some((_, id)) = self.dying.pop_front_if(|(at, _)| *at + SILENCE_DELAY <= self.journal.len()) {
            self.silence(id).await?;
        }
        let change = CHANGES[self.random.usize(..CHANGES.len())];
        let Some(id) = self.subject(change) else { return Ok(()) };
        self.apply(change, id).await
    }

    /// Replaces several machines at once, which gives the leader many writes to make.
    pub async fn replace_wave(&mut self) -> Result<()> {
        let mut successors = vec![];
        for _ in 0..WAVE {
            let is_eligible = |it: &Machine| it.is_linode() && successors.iter().all(|new: &Machine| new.id != it.id);
            if let Some(id) = self.pick(|it| it.life == Life::Running && is_eligible(it)) {
                self.record(Change::Replace, id);
                successors.push(self.replace(id).await?);
            }
        }
        try_join_all(successors.iter().map(|machine| self.register(machine))).await.map(drop)
    }

    pub async fn silence_dead(&mut self) -> Result<()> {
        while let Some((_, id)) = self.dying.pop_front() {
            self.silence(id).await?;
        }
        Ok(())
    }

    pub async fn boot_all(&mut self) -> Result<()> {
        while let Some(id) = self.subject(Change::Boot) {
            self.apply(Change::Boot, id).await?;
        }
        Ok(())
    }

    pub async fn half_written(&self) -> Result<BTreeSet<u64>> {
        let nodes = eventually(async || Ok(self.nodes.list(&Default::default()).await?)).await?;
        Ok(nodes.iter().filter(|node| is_half_written(node)).map(Machine::id_of).collect())
    }

    pub fn summary(&self) -> String {
        let count = |wanted| self.journal.iter().filter(|(_, change, _)| *change == wanted).count();
        let counts = BTreeSet::from(CHANGES).into_iter().map(|change| format!("{} {change}", count(change)));
        counts.collect::<Vec<_>>().join(", ")
    }

    pub fn journal(&self) -> String {
        let lines = self.journal.iter().map(|(at, change, machine)| format!("{at:.3} {change} {machine:?}"));
        lines.collect::<Vec<_>>().join("\n")
    }

    fn subject(&mut self, change: Change) -> Option<u64> {
        match change {
            Change::Join => Some(self.create(None).id),
            Change::Replace => self.pick(|it| it.is_linode() && it.life != Life::Replaced),
            Change::Boot => self.pick(|it| it.life == Life::ShutDown),
            Change::ReleaseIp => self.pick(|it| it.life == Life::Running && !it.added_ips.is_empty()),
            Change::Flap | Change::AddTaint => self.pick(|it| it.life == Life::Running),
            Change::Delete | Change::ShutDown | Change::AddIp => {
                self.pick(|it| it.is_linode() && it.life == Life::Running)
            }
        }
    }

    /// Often one of the newest machines, whose Nodes the controller may still be working on.
    fn pick(&mut self, is_eligible: impl Fn(&Machine) -> bool) -> Option<u64> {
        let among = if self.random.u8(..4) == 0 { 5 } else { usize::MAX };
        let machines = self.truth.machines();
        let eligible = machines.values().rev().filter(|machine| is_eligible(machine)).take(among);
        self.random.choice(eligible.map(|machine| machine.id).collect::<Vec<_>>())
    }

    async fn apply(&mut self, change: Change, id: u64) -> Result<()> {
        let machine = self.record(change, id);
        match change {
            Change::Join => self.register(&machine).await,
            Change::Replace => {
                let successor = self.replace(id).await?;
                self.register(&successor).await
            }
            Change::Delete => {
                self.update(id, |machine| machine.life = Life::Dying);
                self.dying.push_back((self.journal.len(), id));
                self.linode.remove(id);
                self.announce("linode_delete", id);
                Ok(())
            }
            Change::ShutDown => {
                self.update(id, |machine| (machine.life, machine.was_shut_down) = (Life::ShutDown, true));
                self.linode.update(id, |instance| instance.status = "offline".into());
                self.announce("linode_shutdown", id);
                self.set_ready(&machine.name, "Unknown").await
            }
            Change::Boot => {
                self.update(id, |machine| machine.life = Life::Running);
                self.linode.update(id, |instance| instance.status = "running".into());
                self.announce("linode_boot", id);
                self.set_ready(&machine.name, "True").await
            }
            Change::AddIp => {
                let address = Instance::nth_address([198, 19, 0, 0], self.journal.len() as u64);
                self.update(id, |machine| machine.added_ips.push(address.clone()));
                self.linode.update(id, |instance| instance.ipv4.push(address));
                self.announce("linode_addip", id);
                Ok(())
            }
            Change::ReleaseIp => {
                self.update(id, |machine| machine.released_ips.push(machine.added_ips.remove(0)));
                self.linode.update(id, |instance| instance.ipv4.retain(|address| *address != machine.added_ips[0]));
                self.announce("linode_deleteip", id);
                Ok(())
            }
            Change::AddTaint => {
                let key = format!("example.com/added-{}", self.journal.len());
                self.update(id, |machine| machine.foreign_taints.push(key.clone()));
                eventually(async || self.add_taint(&machine.name, &key).await).await
            }
            Change::Flap => {
                let status = ["True", "False", "Unknown"][self.random.usize(..3)];
                self.set_ready(&machine.name, status).await
            }
        }
    }

    fn record(&mut self, change: Change, id: u64) -> Machine {
        let machine = self.truth.machines()[&id].clone();
        self.journal.push((Timestamp::now(), change, machine.clone()));
        machine
    }

    fn update(&self, id: u64, change: impl FnOnce(&mut Machine)) {
        change(self.truth.machines().get_mut(&id).expect("machines are never forgotten"));
    }

    /// One event in five is lost.
    fn announce(&mut self, action: &str, id: u64) {
        if self.random.u8(..5) > 0 {
            self.linode.event(action, id);
        }
    }

    fn create(&mut self, name: Option<String>) -> Machine {
        let id = 1000 + self.truth.machines().len() as u64;
        let machine = Machine {
            id,
            name: name.unwrap_or_else(|| format!("node-{id}")),
            kind: self.kinds[self.random.usize(..self.kinds.len())],
            linode_interfaces: self.random.bool(),
            life: Life::Running,
            was_shut_down: false,
            added_ips: vec![],
            released_ips: vec![],
            foreign_taints: Vec::from_iter((self.random.u8(..4) == 0).then(|| "example.com/dedicated".into())),
        };
        self.truth.machines().insert(id, machine.clone());
        if machine.is_linode() {
            self.linode.add(machine.instance());
            self.announce("linode_create", id);
        }
        machine
    }

    /// Returns the successor, whose Node is still to be registered.
    async fn replace(&mut self, id: u64) -> Result<Machine> {
        let name = self.truth.machines()[&id].name.clone();
        self.update(id, |machine| machine.life = Life::Replaced);
        self.linode.remove(id);
        self.announce("linode_delete", id);
        persist(404, async || self.nodes.delete(&name, &Default::default()).await).await?;
        Ok(self.create(Some(name)))
    }

    async fn silence(&self, id: u64) -> Result<()> {
        let machine = self.truth.machines()[&id].clone();
        if machine.life != Life::Dying {
            return Ok(());
        }
        self.update(id, |machine| machine.life = Life::Dead);
        self.set_ready(&machine.name, "Unknown").await
    }

    async fn register(&self, machine: &Machine) -> Result<()> {
        persist(409, async || self.nodes.create(&Default::default(), &machine.node()).await).await
    }

    async fn set_ready(&self, name: &str, status: &str) -> Result<()> {
        let patch = Patch::Merge(json!({"status": {"conditions": [{"type": "Ready", "status": status}]}}));
        persist(404, async || self.nodes.patch_status(name, &Default::default(), &patch).await).await
    }

    async fn add_taint(&self, name: &str, key: &str) -> Result<()> {
        let mut node = self.nodes.get(name).await?;
        let taints = node.spec.get_or_insert_default().taints.get_or_insert_default();
        if taints.iter().all(|taint| taint.key != key) {
            taints.push(Taint { key: key.into(), effect: "NoSchedule".into(), ..Default::default() });
            self.nodes.replace(name, &Default::default(), &node).await?;
        }
        Ok(())
    }
}

/// Repeats a request until it succeeds or gets the status that means there is nothing left to do.
async fn persist<T>(done: u16, request: impl AsyncFn() -> kube::Result<T>) -> Result<()> {
    eventually(async || match request().await {
        Err(kube::Error::Api(status)) if status.code == done => Ok(()),
        outcome => Ok(outcome.map(drop)?),
    })
    .await
}
