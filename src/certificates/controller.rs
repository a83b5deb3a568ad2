//! Approves the kubelet serving certificates that [`crate::certificates::rules`] allows, and never denies one.

mod request;
mod verdict;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use tokio::{sync::mpsc::UnboundedReceiver, time::Instant};

use super::rules::{Holdings, Objection};
use crate::{
    inventory::{News, Stamp},
    kubernetes::{self, Key, Notice, Problems},
    linode::Lane,
    runtime::{Backoff, Index, Queue, Step, term::Shared},
};
use request::Requests;
use verdict::Verdict;

const CONCURRENT_WRITES: usize = 32;
const BACKOFF: Backoff = Backoff { first: Duration::from_millis(250), longest: Duration::from_secs(30) };
/// For an objection that usually passes, before it becomes a Warning.
const WARN_AFTER: Duration = Duration::from_secs(15);

struct Approver<'a> {
    shared: &'a Shared,
    requests: Requests,
    /// One for each of `requests`, until we have approved it.
    cases: BTreeMap<Key, Case>,
    /// By Node, the requests to judge again when it changes.
    concerned: Index<Arc<str>, Key>,
    changed_nodes: UnboundedReceiver<Arc<str>>,
    holdings: Holdings,
    /// A write gives back the version that it approved.
    queue: Queue<'a, Key, Result<Box<str>, kubernetes::Error>>,
    problems: Problems<Key>,
}

struct Case {
    arrived: Stamp,
    /// Since when it has met only objections that usually pass.
    waiting_since: Option<Instant>,
    /// The one that has been reported.
    objection: Option<Objection>,
    /// Its entries in [`Approver::concerned`].
    nodes: BTreeSet<Arc<str>>,
}

pub async fn run(shared: &Shared) {
    shared.nodes.listed().await;
    let mut news = shared.inventory.subscribe();
    let mut approver = Approver::new(shared);
    loop {
        tokio::select! {
            biased;
            Some(name) = approver.changed_nodes.recv() => approver.observe_node(&name),
            Some(news) = news.recv() => approver.hear(&news),
            step = approver.queue.next() => match step {
                Step::Due(key) => approver.judge(key),
                Step::Ended(key, result) => approver.finish(key, result),
            },
            changes = approver.requests.changed() => {
                for change in changes {
                    approver.observe_request(change.key);
                }
            }
        }
        shared.metrics.serving_csrs_pending.set(approver.cases.len().try_into().unwrap_or(i64::MAX));
    }
}

impl<'a> Approver<'a> {
    fn new(shared: &'a Shared) -> Self {
        let mut approver = Self {
            shared,
            requests: request::follow(shared.kube.clone()),
            cases: BTreeMap::new(),
            concerned: Index::default(),
            changed_nodes: shared.nodes.subscribe(),
            holdings: Holdings::default(),
            queue: Queue::new(CONCURRENT_WRITES, BACKOFF),
            problems: Problems::new(shared.recorder.clone()),
        };
        for name in shared.nodes.all().keys() {
            approver.observe_node(name);
        }
        approver
    }

    fn observe_request(&mut self, key: Key) {
        self.close(&key);
        if self.requests.get(&key).is_some() {
            let arrived = self.shared.inventory.now();
            self.cases
                .insert(key.clone(), Case { arrived, waiting_since: None, objection: None, nodes: BTreeSet::new() });
            self.queue.add_now(key);
        }
    }

    fn close(&mut self, key: &Key) {
        self.problems.clear(key);
        if let Some(case) = self.cases.remove(key) {
            self.concerned.remove(case.nodes, key);
        }
    }

    fn observe_node(&mut self, name: &Arc<str>) {
        match self.shared.nodes.all().get(name) {
            Some(known) => {
                let settled = known.settled();
                self.holdings.record(&known.node, settled.map(|it| it.instance.id), settled.map(|it| &it.choice));
            }
            None => self.holdings.forget(name),
        }
        self.reconsider(name);
    }

    fn hear(&mut self, news: &News) {
        if let News::Answered(read) = news
            && let Some(id) = read.instance()
        {
            for name in self.holdings.nodes_on(id) {
                self.reconsider(&name);
            }
        }
        // A VPC that was renamed may now be the one that --vpc-names means.
        if matches!(news, News::NetworkNames) {
            for key in self.cases.keys() {
                self.queue.add(key.clone());
            }
        }
    }

    fn reconsider(&mut self, node: &Arc<str>) {
        for key in self.concerned.get(node.clone()) {
            self.queue.add(key.clone());
        }
    }

    fn judge(&mut self, key: Key) {
        // The holdings must not lag behind the Nodes, and a busy task can be kept from a channel that has messages.
        while let Ok(name) = self.changed_nodes.try_recv() {
            self.observe_node(&name);
        }
        let (Some(request), Some(case)) = (self.requests.get(&key), self.cases.get_mut(&key)) else {
            return self.queue.done(key);
        };
        let objection = match verdict::of(&request.application, case.arrived, &self.holdings, self.shared) {
            Verdict::Approve => {
                let approval = request::approve(self.shared.kube.clone(), key.clone(), request.version.clone());
                return self.queue.start(key, approval);
            }
            Verdict::Object(objection) => objection,
            Verdict::Read { lack, after } => {
                if after.is_zero() {
                    self.shared.inventory.want(lack, Lane::FollowUp);
                } else {
                    self.queue.add_after(key.clone(), after);
                }
                Objection::NoInstance
            }
        };
        for node in request.application.node.iter().chain(objection.other_node()) {
            case.nodes.insert(node.clone());
            self.concerned.add([node.clone()], &key);
        }
        self.report(&key, objection);
        self.queue.done(key);
    }

    fn report(&mut self, key: &Key, objection: Objection) {
        let (Some(request), Some(case)) = (self.requests.get(key), self.cases.get_mut(key)) else { return };
        if objection.usually_passes() {
            let waited = case.waiting_since.get_or_insert_with(Instant::now).elapsed();
            if waited < WARN_AFTER {
                return self.queue.add_after(key.clone(), WARN_AFTER.saturating_sub(waited));
            }
        } else {
            case.waiting_since = None;
        }
        // Kubelet keeps asking under new names. Without the request's name, they all share one Event.
        let note = format!("A request for a kubelet serving certificate stays pending: {objection}.");
        let nodes = self.shared.nodes.all();
        let known = request.application.node.as_ref().and_then(|name| nodes.get(name));
        self.problems
            .set(key.clone(), known.map(|it| Notice::warning(&*it.node, "ServingCertificateNotApproved", &note)));
        if case.objection.as_ref() != Some(&objection) {
            tracing::info!(csr = %key, %objection, "left a serving certificate pending");
            case.objection = Some(objection);
        }
    }

    fn finish(&mut self, key: Key, result: Result<Box<str>, kubernetes::Error>) {
        match result {
            Ok(version) => {
                tracing::info!(csr = %key, "approved a serving certificate");
                self.shared.metrics.serving_csrs_approved.inc();
                self.requests.wrote(&key, &version, None);
                // The watch may have shown a new request of this name already.
                if self.requests.get(&key).is_none() {
                    self.close(&key);
                }
                self.queue.done(key);
            }
            Err(error) => {
                if !error.is_outdated() {
                    tracing::warn!(csr = %key, %error, "cannot approve a serving certificate; retrying");
                }
                self.queue.failed(key);
            }
        }
    }
}
