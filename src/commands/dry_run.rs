//! Assesses the Nodes once, as the controller would, and writes nothing.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::IsTerminal,
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use tokio::time::{Instant, interval_at};

use super::target::{self, Origin, Target};
use crate::{
    inventory::{Driver, Inventory},
    kubernetes::{self, AccessError, NodeObject},
    linode::{self, Lane, Scope},
    load_balancers::model::Class,
    model::{Instance, Node},
    nodes::{
        controller::{Assessment, Tracker},
        rules::{Machine, claims},
    },
    settings::{Rules, Settings},
    stderr,
};

/// Once the reads of this many Nodes have failed all their attempts, the API is down. Trying the rest could take hours.
const MOST_FAILING_NODES: usize = 8;
const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);
/// Between the lines that go to a file or a pipe.
const PROGRESS_LINE_INTERVAL: Duration = Duration::from_secs(30);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Target(#[from] target::Error),
    #[error(transparent)]
    Access(#[from] AccessError),
    #[error("cannot list Nodes: {0}. Check that `kubectl get nodes` works with the same kubeconfig and context")]
    Nodes(#[from] kubernetes::Error),
    #[error("cannot read the Linode API: {0}")]
    Linode(#[from] linode::Error),
    #[error("there is no Node {0:?}; `kubectl get nodes` lists them")]
    NoSuchNode(String),
    #[error("cannot list Services: {0}. Check that `kubectl get services -A` works with the same kubeconfig")]
    Services(kubernetes::Error),
    #[error("there is no Service {0:?} of type LoadBalancer {1}; write service/NAMESPACE/NAME")]
    NoSuchService(String, Class),
    #[error("the service controller is off. To see what it would do, add --controllers='*,service'")]
    ServiceControllerOff,
}

/// By name. Each assessment is final, or stopped by its `failure`.
type Results = BTreeMap<Arc<str>, (Rc<Node>, Assessment)>;

pub struct DryRun {
    pub inventory: Rc<Inventory>,
    pub linode: Rc<linode::Client>,
    pub rules: Rules,
    pub kube: kube::Client,
    pub settings: Settings,
    /// The DaemonSet that the settings come from.
    pub origin: Option<Origin>,
    results: Results,
    others: Vec<Rc<Node>>,
}

impl DryRun {
    /// Assesses the Node called `only`, or else all.
    pub async fn of(target: &target::Args, only: Option<&str>) -> Result<Self, Error> {
        let kube = target.begin()?.client().await?;
        let Target { settings, connection, origin, .. } = target.resolve(Some(&kube)).await?;
        Self::with(kube, Rc::new(linode::Client::new(connection)?), settings, origin, only).await
    }

    pub async fn with(
        kube: kube::Client,
        linode: Rc<linode::Client>,
        settings: Settings,
        origin: Option<Origin>,
        only: Option<&str>,
    ) -> Result<Self, Error> {
        // The controller would go on to wait out the grace; that does not change the outcome.
        let rules = Rules { deletion_grace: Duration::ZERO, ..settings.rules.clone() };
        let inventory = Rc::new(Inventory::new(linode.clone()));
        let (results, others) = tokio::select! {
            biased;
            results = assess_among_others(&kube, &inventory, &rules, only) => results?,
            () = Driver::one_off(&inventory).run() => unreachable!("the driver never returns"),
        };
        Ok(Self { inventory, linode, rules, kube, settings, origin, results, others })
    }

    /// Runs something that awaits the inventory, which makes no request by itself.
    pub async fn reading<T>(&self, work: impl Future<Output = T>) -> T {
        tokio::select! {
            biased;
            result = work => result,
            () = Driver::one_off(&self.inventory).run() => unreachable!("the driver never returns"),
        }
    }

    pub fn results(&self) -> impl Iterator<Item = (&Node, &Assessment)> {
        self.results.values().map(|(node, assessment)| (&**node, assessment))
    }

    /// The Nodes that were not asked about.
    pub fn others(&self) -> impl Iterator<Item = &Node> {
        self.others.iter().map(|node| &**node)
    }

    pub fn instance(&self, assessment: &Assessment) -> Option<Instance> {
        self.inventory.store().record(assessment.matched?.0)?.last_known().cloned()
    }

    /// `None` unless the Node's instance and its interfaces have been read.
    pub fn with_machine<T>(&self, assessment: &Assessment, look: impl FnOnce(Machine<'_>) -> T) -> Option<T> {
        let store = self.inventory.store();
        let record = store.record(assessment.matched?.0)?;
        Some(look(Machine {
            instance: record.last_known()?,
            interfaces: &record.last_wiring()?.interfaces,
            routes: record.last_routes(),
            vpcs: store.vpc_names(),
        }))
    }
}

/// The controller has read every Node's instance. For one Node, we do that only where it could change the outcome.
async fn assess_among_others(
    kube: &kube::Client,
    inventory: &Inventory,
    rules: &Rules,
    only: Option<&str>,
) -> Result<(Results, Vec<Rc<Node>>), Error> {
    let (wanted, others) = assess(kube, inventory, rules, only).await?;
    if others.is_empty() || !wanted.values().any(|(_, assessment)| assessment.gains_unlisted_vlan_address()) {
        return Ok((wanted, others));
    }
    let (mut all, _) = assess(kube, inventory, rules, None).await?;
    all.retain(|name, _| wanted.contains_key(name));
    Ok((all, others))
}

async fn assess(
    kube: &kube::Client,
    inventory: &Inventory,
    rules: &Rules,
    only: Option<&str>,
) -> Result<(Results, Vec<Rc<Node>>), Error> {
    let mut news = inventory.subscribe();
    let mut tracker = Tracker::new(inventory, rules);
    let snapshot = inventory.now();
    let observe = |object: NodeObject| {
        let (node, version) = object.into_parts();
        tracker.observe(node, version, snapshot);
    };
    kubernetes::list_all(kube, kubernetes::NODES_PATH, Default::default(), observe).await?;
    tracker.mark_listed();
    let wanted = narrow(&mut tracker, only)?;

    let mut results = Results::new();
    let mut failing = BTreeSet::new();
    let mut progress = Progress { total: wanted.len(), last_shown: None };
    let mut ticks = interval_at(Instant::now() + PROGRESS_INTERVAL, PROGRESS_INTERVAL);
    loop {
        while let Some(name) = tracker.next_due() {
            let Some(assessment) = tracker.assess(&name).filter(|_| wanted.contains(&name)) else { continue };
            // A rate limit is waited out.
            let error =
                assessment.failure.as_ref().map(|failure| &failure.error).filter(|e| **e != linode::Error::Throttled);
            if let Some(error) = error {
                failing.extend(error.is_transient().then(|| name.clone()));
                let is_token = matches!(error, linode::Error::BadToken | linode::Error::MissingScope(Scope::Linodes));
                if is_token || failing.len() >= MOST_FAILING_NODES.min(wanted.len()) {
                    return Err(error.clone().into());
                }
            }
            let is_final = error.is_some() || (assessment.lacks.is_empty() && assessment.look_again.is_none());
            match tracker.cluster.get(&name).filter(|_| is_final) {
                Some(entry) => results.insert(name, (entry.node.clone(), assessment)),
                None => results.remove(&name),
            };
        }
        if results.len() == wanted.len() {
            let others = tracker.cluster.entries().filter(|entry| !wanted.contains(&entry.node.name));
            return Ok((results, others.map(|entry| entry.node.clone()).collect()));
        }
        tokio::select! {
            biased;
            _ = ticks.tick() => progress.show(results.len(), inventory.client()),
            Some(item) = news.recv() => tracker.hear(&item),
            () = tracker.alarm() => {}
        }
        while let Ok(item) = news.try_recv() {
            tracker.hear(&item);
        }
    }
}

/// Returns the Nodes that were asked about. The new Nodes that compete with them for an address are assessed too.
fn narrow(tracker: &mut Tracker<'_>, only: Option<&str>) -> Result<BTreeSet<Arc<str>>, Error> {
    let Some(name) = only.map(|name| name.trim().to_lowercase()) else {
        tracker.narrow_to(|_| true);
        return Ok(tracker.cluster.entries().map(|entry| entry.node.name.clone()).collect());
    };
    let name = name.strip_prefix("node/").unwrap_or(&name);
    let node = tracker.cluster.get(name).ok_or_else(|| Error::NoSuchNode(name.into()))?.node.clone();
    let mentioned = BTreeSet::from_iter(claims::mentioned(&node));
    let is_rival = |other: &Node| other.is_new() && claims::mentioned(other).any(|ip| mentioned.contains(&ip));
    tracker.narrow_to(|other| other.name == node.name || is_rival(other));
    Ok(BTreeSet::from([node.name.clone()]))
}

/// Says on stderr that the rate limit holds reads back. A terminal gets one line that is kept current.
struct Progress {
    total: usize,
    last_shown: Option<Instant>,
}

impl Progress {
    fn show(&mut self, done: usize, client: &linode::Client) {
        let text = format!("{done} of {} Nodes checked; waiting for Linode's rate limit", self.total);
        let is_waiting = client.is_rate_limited(Lane::FollowUp);
        if std::io::stderr().is_terminal() && (is_waiting || self.last_shown.is_some()) {
            stderr::write(&format!("\r{text}\x1b[K"));
        } else if is_waiting && self.last_shown.is_none_or(|shown| shown.elapsed() >= PROGRESS_LINE_INTERVAL) {
            stderr::line(format_args!("{text}"));
        } else {
            return;
        }
        self.last_shown = Some(Instant::now());
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.last_shown.is_some() && std::io::stderr().is_terminal() {
            stderr::write("\r\x1b[K");
        }
    }
}
