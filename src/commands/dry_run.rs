//! Runs the controller's planner once, and writes nothing.

use std::{
    collections::{BTreeMap, HashSet},
    io::IsTerminal,
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use tokio::time::Instant;

use crate::{
    decision::claims,
    inventory::{Inventory, Read},
    kubernetes::{self, Access, AccessError, NodeObject},
    linode::{self, Lane},
    model::{Instance, InstanceId, Node},
    planner::{Planner, Verdict},
    settings::{Flags, Mistakes},
};

/// Once reads of this many instances have failed all their attempts, the API is down. Trying the rest could take hours.
const MOST_FAILING_INSTANCES: usize = 8;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Settings(#[from] Mistakes),
    #[error(transparent)]
    Access(#[from] AccessError),
    #[error("cannot list Nodes: {0}. Check that `kubectl get nodes` works with the same kubeconfig and context")]
    Nodes(#[from] kubernetes::Error),
    #[error("cannot read the Linode API: {0}")]
    Linode(#[from] linode::Error),
    #[error("there is no Node {0:?}; `kubectl get nodes` lists them")]
    NoSuchNode(String),
}

pub(super) struct DryRun {
    pub planner: Planner,
    pub access: Access,
    /// Final, or stopped by a `failure`.
    pub verdicts: BTreeMap<Arc<str>, Verdict>,
}

impl DryRun {
    /// Assesses the Node called `only`, or else all.
    pub async fn of(flags: &Flags, only: Option<&str>) -> Result<Self, Error> {
        let (mut settings, connection) = flags.resolve()?;
        settings.logging.install(true);
        // The controller would go on to wait out the grace; that does not change the outcome.
        settings.rules.deletion_grace = Duration::ZERO;
        let client = Rc::new(linode::Client::new(connection)?);
        let mut planner = Planner::new(Inventory::one_off(client.clone()), settings.rules);
        let (kube, now) = (settings.access.client().await?, Instant::now());
        let observe = |object: NodeObject| {
            let (node, version) = object.into_parts();
            planner.observe(node, version, now);
        };
        kubernetes::list_all(&kube, kubernetes::NODES_PATH, Default::default(), observe).await?;
        planner.cluster.mark_listed();
        let open = match only {
            Some(name) => HashSet::from([narrow(&mut planner, name)?]),
            None => planner.cluster.entries().map(|entry| entry.node.name.clone()).collect(),
        };
        let mut run = Self { planner, access: settings.access, verdicts: BTreeMap::new() };
        run.settle(open, &client).await?;
        Ok(run)
    }

    async fn settle(&mut self, wanted: HashSet<Arc<str>>, client: &linode::Client) -> Result<(), linode::Error> {
        let mut progress = Progress::new(wanted.len());
        let mut failing = HashSet::new();
        loop {
            let mut waiting = Vec::new();
            self.planner.step(|entry, verdict| {
                let name = &entry.node.name;
                waiting.extend(verdict.matched.filter(|_| verdict.pending).map(|(id, _)| id));
                if (verdict.pending && verdict.failure.is_none()) || verdict.unconfirmed {
                    self.verdicts.remove(name);
                } else if wanted.contains(name) {
                    self.verdicts.insert(name.clone(), verdict);
                }
            });
            if let Some(error) = &self.planner.inventory.outage {
                return Err(error.clone());
            }
            for (id, error) in waiting.into_iter().filter_map(|id| Some((id, self.breakdown(id)?))) {
                if failing.insert(id) && failing.len() >= MOST_FAILING_INSTANCES.min(wanted.len()) {
                    return Err(error.clone());
                }
            }
            if self.verdicts.len() == wanted.len() {
                return Ok(());
            }
            progress.show(self.verdicts.len(), client);
            self.planner.wait().await;
        }
    }

    /// Why the API fails to answer about an instance. A rate limit is waited out instead.
    fn breakdown(&self, id: InstanceId) -> Option<&linode::Error> {
        let inventory = &self.planner.inventory;
        let instance = inventory.facts.record(id).and_then(|record| record.last_known());
        let interfaces = instance.map(|instance| Read::Interfaces(id, instance.generation));
        let reads = [Read::Instance(id), Read::Direct(id)].into_iter().chain(interfaces);
        let mut errors = reads.filter_map(|read| Some(&inventory.failure(&read)?.error));
        errors.find(|error| error.is_transient() && **error != linode::Error::Throttled)
    }

    pub fn results(&self) -> impl Iterator<Item = (&Node, &Verdict)> {
        self.verdicts.iter().filter_map(|(name, verdict)| Some((&self.planner.cluster.get(name)?.node, verdict)))
    }

    pub fn instance(&self, verdict: &Verdict) -> Option<&Instance> {
        self.planner.inventory.facts.record(verdict.matched?.0)?.last_known()
    }
}

/// Leaves only one Node to be assessed, and the new Nodes that compete with it for an address.
fn narrow(planner: &mut Planner, name: &str) -> Result<Arc<str>, Error> {
    let name = name.trim().to_lowercase();
    let name = name.strip_prefix("node/").unwrap_or(&name);
    let node = &planner.cluster.get(name).ok_or_else(|| Error::NoSuchNode(name.into()))?.node;
    let (name, wanted) = (node.name.clone(), Vec::from_iter(claims::mentioned(node)));
    let is_rival = |other: &Node| other.is_new() && claims::mentioned(other).any(|ip| wanted.contains(&ip));
    let others =
        planner.cluster.entries().map(|entry| &entry.node).filter(|other| other.name != name && !is_rival(other));
    for other in others.map(|other| other.name.clone()).collect::<Vec<_>>() {
        planner.cluster.set_held(&other, true);
    }
    Ok(name)
}

/// One line on a terminal, from the time that the request budget first holds reads back.
struct Progress {
    total: usize,
    next: Instant,
    shown: bool,
}

impl Progress {
    fn new(total: usize) -> Self {
        Self { total, next: Instant::now() + Duration::from_secs(2), shown: false }
    }

    fn show(&mut self, done: usize, client: &linode::Client) {
        if Instant::now() < self.next {
            return;
        }
        self.next = Instant::now() + Duration::from_millis(500);
        if std::io::stderr().is_terminal() && (self.shown || client.is_rate_limited(Lane::FollowUp)) {
            crate::stderr::write(&format!(
                "\r{done} of {} Nodes checked; keeping within Linode's rate limit\x1b[K",
                self.total
            ));
            self.shown = true;
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.shown {
            crate::stderr::write("\r\x1b[K");
        }
    }
}
