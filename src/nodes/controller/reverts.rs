//! Backs off when another writer keeps undoing our addresses, labels or annotations.

use tokio::time::Instant;

use super::writes::Done;
use crate::{
    fingerprint,
    model::Node,
    nodes::{
        rules::{Change, Problem},
        writer::Action,
    },
    runtime,
};

pub(super) struct Restraint {
    pub problem: Problem,
    /// `None` once it is time for another try.
    pub until: Option<Instant>,
}

#[derive(Default)]
pub(super) struct Reverts(runtime::Reverts);

impl Reverts {
    pub fn wrote(&mut self, done: &Done) {
        let (Action::Change(change), Ok(())) = (&done.action, &done.written.result) else { return };
        let Some(written) = revertible_part(change).filter(|_| !change.initialize) else { return };
        self.0.wrote(&done.node.name, written);
    }

    /// Takes out of a change what must not be written again yet.
    pub fn restrain(&self, node: &Node, change: &mut Change) -> Option<Restraint> {
        let written = revertible_part(change).filter(|_| !node.is_new())?;
        let until = self.0.fight(&node.name, written)?.until;
        let problem = Problem::reverted(change);
        if until.is_some() {
            change.addresses = None;
            change.hostname = None;
            change.fields.clear();
        }
        Some(Restraint { problem, until })
    }

    pub fn forget(&mut self, name: &str) {
        self.0.forget(name);
    }
}

fn revertible_part(change: &Change) -> Option<u64> {
    let fields = Vec::from_iter(change.fields.iter().map(|(field, value)| (field.key(), value)));
    (change.addresses.is_some() || !fields.is_empty()).then(|| fingerprint(&(&change.addresses, fields)))
}
