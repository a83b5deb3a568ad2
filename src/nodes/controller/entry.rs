//! One Node, and what the controller remembers about it.

use std::{rc::Rc, sync::Arc};

use crate::{
    inventory::Stamp,
    kubernetes::Superseded,
    linode::Lane,
    model::{Field, InstanceId, Node, Provider, Ready, node::SHUTDOWN_TAINT},
    nodes::rules::{Change, lifecycle, sources::History},
};

/// A Node is assessed only while it is [`Phase::Open`]. In the others, our copy of it is about to be outdated.
#[derive(Debug)]
pub enum Phase {
    Open,
    Writing(Box<Change>),
    /// Until the watch shows a version that is none of these.
    CatchingUp {
        change: Box<Change>,
        superseded: Superseded,
    },
    /// `explain` is about another Node.
    SetAside,
}

pub struct Entry {
    pub node: Rc<Node>,
    /// The resource version.
    pub version: Box<str>,
    pub phase: Phase,
    pub appeared: Stamp,
    /// When it appeared, or somebody else last changed a field that we read or keep. Every decision rests on facts
    /// newer than this: a cached label may be a replaced machine's, and the other writer may know better.
    pub since: Stamp,
    /// When Ready last changed to `False` or `Unknown`, as far as we saw.
    pub unready_since: Stamp,
    /// When Ready last changed to `True`, as far as we saw.
    pub ready_since: Stamp,
    pub history: History,
    /// The latest match, or else the instance that the Node names.
    pub instance: Option<InstanceId>,
    /// How pressing its reads are.
    pub lane: Lane,
    /// While it is refused or unmatched, how often its facts have been read again.
    pub rechecks: Option<u32>,
}

impl Entry {
    pub fn new(node: Node, version: Box<str>, seen: Stamp) -> Self {
        Self {
            instance: lifecycle::subject(&node),
            node: Rc::new(node),
            version,
            phase: Phase::Open,
            appeared: seen,
            since: seen,
            unready_since: seen,
            ready_since: seen,
            history: History::default(),
            lane: Lane::Background,
            rechecks: None,
        }
    }

    /// Returns whether somebody else has changed a field that we read or keep.
    pub fn update(&mut self, node: Node, seen: Stamp) -> bool {
        let is_foreign = self.is_foreign_change(&node);
        if is_foreign {
            self.since = seen;
        }
        match node.ready {
            ready if ready == self.node.ready => {}
            Ready::True => self.ready_since = seen,
            Ready::False | Ready::Unknown => self.unready_since = seen,
        }
        self.node = Rc::new(Node { name: Arc::clone(&self.node.name), ..node });
        is_foreign
    }

    fn is_foreign_change(&self, new: &Node) -> bool {
        let nothing = Change::default();
        let ours = match &self.phase {
            Phase::Writing(change) | Phase::CatchingUp { change, .. } => change,
            _ => &nothing,
        };
        let old = &self.node;
        let is_foreign_field = |field: &Field| {
            let value = new.field(*field);
            value != old.field(*field) && !ours.fields.iter().any(|(f, v)| f == field && v.as_deref() == value)
        };
        let kept_labels = Field::LABELS.iter().filter(|field| **field != Field::ExcludeFromLoadBalancers);
        let is_shut_down = new.has_taint(SHUTDOWN_TAINT);

        (new.addresses != old.addresses && Some(&new.addresses) != ours.addresses.as_ref())
            || kept_labels.chain(&Field::ANNOTATIONS).any(is_foreign_field)
            || (is_shut_down != old.has_taint(SHUTDOWN_TAINT) && Some(is_shut_down) != ours.shutdown_taint)
            || (new.is_new() && !old.is_new())
    }

    /// Its instance, if seeing that would show that the token is for this cluster's account.
    pub fn witness(&self) -> Option<InstanceId> {
        match self.node.provider {
            Provider::Linode(id) if self.node.ready == Ready::True => Some(id),
            _ => None,
        }
    }
}
