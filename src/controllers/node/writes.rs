//! Sends the changes that assessments ask for: a bounded number at once, and one at a time per Node.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt, future::LocalBoxFuture, stream::FuturesUnordered};
use tokio::time::Instant;

use super::{
    entry::{Entry, Phase},
    tracker::Tracker,
};
use crate::{
    backoff,
    controllers::Shared,
    decision::Change,
    kubernetes::{Action, PodCidrs, Write, Written},
    linode::Lane,
    model::Node,
};

const FIRST_REST: Duration = Duration::from_millis(200);
const LONGEST_REST: Duration = Duration::from_secs(10);

/// Writes go in this order, and among equals the oldest Node's first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Priority {
    Lone,
    Initialization,
    Rest,
}

pub(super) struct Done {
    /// As it was before the write.
    pub node: Rc<Node>,
    pub appeared: Instant,
    pub action: Action,
    pub written: Written,
}

pub(super) struct Writes<'a> {
    shared: &'a Shared,
    line: BTreeSet<(Priority, i64, Arc<str>)>,
    running: FuturesUnordered<LocalBoxFuture<'a, Done>>,
    failures: BTreeMap<Arc<str>, u32>,
}

impl<'a> Writes<'a> {
    pub fn new(shared: &'a Shared) -> Self {
        Self { shared, line: BTreeSet::new(), running: FuturesUnordered::new(), failures: BTreeMap::new() }
    }

    pub fn queue(&mut self, entry: &Entry, action: &Action) {
        let priority = match action {
            _ if entry.lane == Lane::Urgent => Priority::Lone,
            Action::Change(change) if change.initialize => Priority::Initialization,
            _ => Priority::Rest,
        };
        self.line.insert((priority, entry.node.created, entry.node.name.clone()));
    }

    /// `None` while there is no room for another write.
    pub fn next_in_line(&mut self) -> Option<Arc<str>> {
        let has_room = self.running.len() < self.shared.settings.concurrent_writes;
        has_room.then(|| self.line.pop_first()).flatten().map(|(.., name)| name)
    }

    pub fn start(&mut self, name: &Arc<str>, action: Action, tracker: &mut Tracker<'_>) {
        let Some(entry) = tracker.cluster.get(name) else { return };
        let pod_cidrs = self.pod_cidrs(&entry.node, &action);
        let send = Write::new(&entry.node, &entry.version, &action).send(self.shared.kube.clone(), pod_cidrs);
        let (node, appeared) = (entry.node.clone(), self.shared.inventory.instant_of(entry.appeared));
        tracker.hold(name, Phase::Writing(change_of(&action).into()), None);
        self.running.push(Box::pin(async move { Done { node, appeared, action, written: send.await } }));
    }

    /// They go in the write that removes the taint, which saves one.
    fn pod_cidrs(&self, node: &Rc<Node>, action: &Action) -> Option<PodCidrs<'a>> {
        let (shared, node) = (self.shared, node.clone());
        let is_due = matches!(action, Action::Change(change) if change.initialize) && node.pod_cidrs.is_empty();
        let allocator = shared.allocator.as_ref().filter(|_| is_due)?;
        Some(Box::pin(async move { allocator.offer(shared, &node).await }))
    }

    pub fn is_busy(&self) -> bool {
        !self.running.is_empty()
    }

    /// Safe to cancel.
    pub async fn next(&mut self) -> Done {
        match self.running.next().await {
            Some(done) => done,
            None => std::future::pending().await,
        }
    }

    pub fn finish(&mut self, done: Done, tracker: &mut Tracker<'_>) {
        let name = &done.node.name;
        let Written { superseded, result } = done.written;
        let has_changed = match &result {
            Ok(()) => !superseded.is_empty(),
            Err(error) => error.is_outdated(),
        };
        if has_changed {
            self.failures.remove(name);
            let phase = Phase::CatchingUp { change: change_of(&done.action).into(), superseded };
            return tracker.hold(name, phase, Some(Instant::now() + LONGEST_REST));
        }
        // A write that an admission webhook turned into none would be repeated at once, so it rests too.
        let failures = self.failures.entry(name.clone()).or_default();
        let rest = backoff::delay(FIRST_REST, LONGEST_REST, *failures);
        *failures = failures.saturating_add(1);
        if let Some(error) = result.err().filter(|_| failures.is_power_of_two()) {
            tracing::warn!(node = %name, %error, "cannot write the Node; retrying");
        }
        tracker.hold(name, Phase::Resting, Some(Instant::now() + rest));
    }

    pub fn forget(&mut self, name: &str) {
        self.failures.remove(name);
    }
}

fn change_of(action: &Action) -> Change {
    match action {
        Action::Change(change) => change.clone(),
        Action::Delete(_) => Change::default(),
    }
}
