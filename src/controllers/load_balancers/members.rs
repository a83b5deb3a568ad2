//! The Nodes as backends. Their changes are gathered, so that a wave of them costs one write for each port.

use std::{collections::BTreeMap, future::pending, sync::Arc, time::Duration};

use tokio::time::{Instant, sleep_until};

use crate::{
    controllers::{Nodes, Standing},
    decision::load_balancers::Member,
    model::{Node, Ready},
};

/// A wave is over when no Node has changed for this long, and the instances of all in it are known.
const QUIET: Duration = Duration::from_millis(200);
const LONGEST_WAVE: Duration = Duration::from_secs(2);

pub fn member(node: &Node, standing: &Standing) -> Member {
    match standing {
        Standing::Unknown => Member::unknown(node),
        Standing::NoInstance | Standing::Gone => Member::gone(node),
        Standing::Settled(settled) => Member::known(node, &settled.instance.region, &settled.choice.candidates),
    }
}

/// `None` for a Node that is gone, or not yet initialized.
type Changes = BTreeMap<Arc<str>, Option<Member>>;

#[derive(Default)]
pub(super) struct Members(pub BTreeMap<Arc<str>, Member>);

impl Members {
    pub fn apply(&mut self, changes: Changes) {
        for (name, member) in changes {
            match member {
                Some(member) => self.0.insert(name, member),
                None => self.0.remove(&name),
            };
        }
    }
}

#[derive(Default)]
pub(super) struct Wave {
    changes: Changes,
    /// When its first and its latest change came.
    span: Option<(Instant, Instant)>,
    /// A Node that was Ready when last looked at. Services may be waiting for the first.
    ready: Option<Arc<str>>,
}

impl Wave {
    pub fn note(&mut self, members: &Members, nodes: &Nodes, name: Arc<str>) {
        let all = nodes.all();
        let is_ready = |name: &Arc<str>| all.get(name).is_some_and(|known| known.node.ready == Ready::True);
        if is_ready(&name) && !self.ready.as_ref().is_some_and(is_ready) {
            self.ready = Some(name.clone());
            self.extend();
        }
        let now = all.get(&name).map(|known| member(&known.node, &known.standing)).filter(|member| !member.is_new());
        let before = self.changes.get(&name).map_or(members.0.get(&name), Option::as_ref);
        if now.as_ref() != before {
            self.changes.insert(name, now);
            self.extend();
        }
    }

    /// The first wave, which comes even if there is no Node.
    pub fn note_all(&mut self, nodes: &Nodes) {
        let names = Vec::from_iter(nodes.all().keys().cloned());
        for name in names {
            self.note(&Members::default(), nodes, name);
        }
        self.span = None;
        self.extend();
    }

    fn extend(&mut self) {
        let now = Instant::now();
        self.span = Some((self.span.map_or(now, |(first, _)| first), now));
    }

    /// Safe to cancel.
    pub async fn gathered(&mut self) -> Changes {
        let Some((first, latest)) = self.span else { return pending().await };
        sleep_until((latest + QUIET).min(first + LONGEST_WAVE)).await;
        if self.changes.values().flatten().any(Member::is_unknown) {
            sleep_until(first + LONGEST_WAVE).await;
        }
        self.span = None;
        std::mem::take(&mut self.changes)
    }
}
