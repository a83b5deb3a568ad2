//! The Nodes as backends. Their changes are gathered, so that a wave of them costs one write for each port.

use std::{collections::BTreeMap, future::pending, sync::Arc, time::Duration};

use tokio::time::{Instant, sleep_until};

use crate::{
    load_balancers::rules::Member,
    model::{Labels, Node, Ready},
    nodes::{Nodes, Standing},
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
pub(super) struct Members {
    pub now: BTreeMap<Arc<str>, Member>,
    /// Those that an earlier leader may have made backends, each as it was first known.
    pub at_start: BTreeMap<Arc<str>, Member>,
}

/// Which Services a wave concerns.
pub(super) enum Reach {
    All,
    /// Those whose node-selector tells a Node's old labels from its new ones.
    Relabelled(Vec<(Labels, Labels)>),
}

impl Members {
    /// Call it once all Nodes are listed.
    pub fn start(&mut self, nodes: &Nodes) {
        let all = nodes.all();
        let members = all.iter().map(|(name, known)| (name.clone(), member(&known.node, &known.standing)));
        self.at_start = members.filter(|(_, member)| !member.is_new()).collect();
    }

    pub fn apply(&mut self, changes: Changes) -> Reach {
        // A wave without a change tells of the first Ready Node.
        let mut concerns_all = changes.is_empty();
        let mut relabelled = Vec::new();
        for (name, member) in changes {
            let Some(member) = member else {
                self.now.remove(&name);
                concerns_all = true;
                continue;
            };
            if let Some(first) = self.at_start.get_mut(&name).filter(|first| first.is_unknown()) {
                first.clone_from(&member);
            }
            match self.now.get(&name) {
                Some(before) if before.differs_only_in_labels(&member) => {
                    relabelled.push((before.labels.clone(), member.labels.clone()));
                }
                _ => concerns_all = true,
            }
            self.now.insert(name, member);
        }
        if concerns_all { Reach::All } else { Reach::Relabelled(relabelled) }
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
        let before = self.changes.get(&name).map_or(members.now.get(&name), Option::as_ref);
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
