//! Sends the changes that assessments ask for: a bounded number at once, and one at a time per Node.

use std::{rc::Rc, sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{
    entry::{Entry, Phase},
    tracker::Tracker,
};
use crate::{
    linode::Lane,
    model::Node,
    nodes::{
        rules::Change,
        writer::{Action, PodCidrs, Write, Written},
    },
    pod_network::controller::awaits_route,
    runtime::{Backoff, Priority, Queue, Step, term::Shared},
};

const BACKOFF: Backoff = Backoff { first: Duration::from_millis(200), longest: Duration::from_secs(10) };
/// A watch that has not shown our write by then may be broken.
const LONGEST_CATCH_UP: Duration = Duration::from_secs(10);

/// Writes go in this order, and among equals the oldest Node's first.
enum Class {
    Lone,
    Initialization,
    Other,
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
    queue: Queue<'a, Arc<str>, Done>,
}

impl<'a> Writes<'a> {
    pub fn new(shared: &'a Shared) -> Self {
        Self { shared, queue: Queue::new(shared.settings.concurrent_writes, BACKOFF) }
    }

    pub fn queue(&mut self, entry: &Entry, action: &Action) {
        let class = match action {
            _ if entry.lane == Lane::Urgent => Class::Lone,
            Action::Change(change) if change.initialize => Class::Initialization,
            _ => Class::Other,
        };
        self.queue.add_with(entry.node.name.clone(), Priority::Ranked(class as u8, entry.node.created));
    }

    /// Safe to cancel.
    pub async fn next(&mut self) -> Step<Arc<str>, Done> {
        self.queue.next().await
    }

    /// For a Node that needs no write any more, or has gone.
    pub fn skip(&mut self, name: &Arc<str>) {
        self.queue.done(name.clone());
    }

    pub fn start(&mut self, name: &Arc<str>, action: Action, tracker: &mut Tracker<'_>) {
        let Some(entry) = tracker.cluster.get(name) else { return self.skip(name) };
        let pod_cidrs = self.pod_cidrs(&entry.node, &action);
        let mut write = Write::new(&entry.node, &entry.version, &action);
        if matches!(&action, Action::Change(change) if change.initialize) && awaits_route(self.shared, &entry.node) {
            write.await_route();
        }
        let send = write.send(self.shared.kube.clone(), pod_cidrs);
        let (node, appeared) = (entry.node.clone(), self.shared.inventory.instant_of(entry.appeared));
        tracker.hold(name, Phase::Writing(change_of(&action).into()), None);
        self.queue.start(name.clone(), async move { Done { node, appeared, action, written: send.await } });
    }

    /// They go in the write that removes the taint, which saves one.
    fn pod_cidrs(&self, node: &Rc<Node>, action: &Action) -> Option<PodCidrs<'a>> {
        let (shared, node) = (self.shared, node.clone());
        let is_due = matches!(action, Action::Change(change) if change.initialize) && node.pod_cidrs.is_empty();
        let allocator = shared.allocator.as_ref().filter(|_| is_due)?;
        Some(Box::pin(async move { allocator.offer(shared, &node).await }))
    }

    pub fn finish(&mut self, done: Done, tracker: &mut Tracker<'_>) {
        let name = &done.node.name;
        let Written { superseded, result } = done.written;
        let has_changed = match &result {
            Ok(()) => !superseded.is_empty(),
            Err(error) => error.is_outdated(),
        };
        if has_changed {
            self.queue.done(name.clone());
            let phase = Phase::CatchingUp { change: change_of(&done.action).into(), superseded };
            return tracker.hold(name, phase, Some(Instant::now() + LONGEST_CATCH_UP));
        }
        // A write that an admission webhook turned into none would be repeated at once, so it backs off too.
        let failures = self.queue.failed(name.clone());
        if let Err(error) = result
            && failures.is_power_of_two()
        {
            tracing::warn!(node = %name, %error, "cannot write the Node; retrying");
        }
        tracker.hold(name, Phase::Open, None);
    }
}

fn change_of(action: &Action) -> Change {
    match action {
        Action::Change(change) => change.clone(),
        Action::Delete(_) => Change::default(),
    }
}
