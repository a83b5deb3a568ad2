//! Backs off when another writer keeps undoing our addresses, labels or annotations.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use tokio::time::Instant;

use super::writes::Done;
use crate::{
    backoff,
    decision::{Change, Problem},
    fingerprint,
    kubernetes::Action,
    model::Node,
};

/// Writing the same thing this often is a fight, not an accident.
const PATIENCE: u32 = 3;
const FIRST_REST: Duration = Duration::from_secs(5);
const LONGEST_REST: Duration = Duration::from_mins(5);
const FORGIVEN_AFTER: Duration = Duration::from_mins(10);

struct History {
    written: u64,
    times: u32,
    last: Instant,
}

pub(super) struct Restraint {
    pub problem: Problem,
    /// `None` once it is time for another try.
    pub until: Option<Instant>,
}

#[derive(Default)]
pub(super) struct Reverts(BTreeMap<Arc<str>, History>);

impl Reverts {
    pub fn wrote(&mut self, done: &Done) {
        let (Action::Change(change), Ok(())) = (&done.action, &done.written.result) else { return };
        let Some(written) = revertible_part(change).filter(|_| !change.initialize) else { return };
        let times = self.repeats(&done.node.name, written).map_or(1, |history| history.times.saturating_add(1));
        self.0.insert(done.node.name.clone(), History { written, times, last: Instant::now() });
    }

    /// Takes out of a change what must not be written again yet.
    pub fn restrain(&self, node: &Node, change: &mut Change) -> Option<Restraint> {
        let written = revertible_part(change).filter(|_| !node.is_new())?;
        let history = self.repeats(&node.name, written).filter(|history| history.times >= PATIENCE)?;
        let until = history.last + backoff::delay(FIRST_REST, LONGEST_REST, history.times - PATIENCE);
        let until = Some(until).filter(|until| Instant::now() < *until);
        let problem = Problem::reverted(change);
        if until.is_some() {
            change.addresses = None;
            change.hostname = None;
            change.fields.clear();
        }
        Some(Restraint { problem, until })
    }

    fn repeats(&self, name: &str, written: u64) -> Option<&History> {
        self.0.get(name).filter(|history| history.written == written && history.last.elapsed() < FORGIVEN_AFTER)
    }

    pub fn forget(&mut self, name: &str) {
        self.0.remove(name);
    }
}

fn revertible_part(change: &Change) -> Option<u64> {
    let fields = Vec::from_iter(change.fields.iter().map(|(field, value)| (field.key(), value)));
    (change.addresses.is_some() || !fields.is_empty()).then(|| fingerprint(&(&change.addresses, fields)))
}
