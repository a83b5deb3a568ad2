//! The Nodes and their settled addresses, as the Node controller publishes them for the others.
//!
//! Kubelet can write its own Node's status, so a controller that needs a verified address takes it from here.

use std::{
    cell::{Cell, Ref, RefCell},
    collections::BTreeMap,
    rc::Rc,
    sync::Arc,
};

use tokio::sync::{Notify, mpsc::UnboundedReceiver};

use super::rules::Choice;
use crate::{
    inventory::Stamp,
    model::{Instance, Interfaces, Node},
    runtime::subscribers::Subscribers,
};

#[derive(Debug, PartialEq, Eq)]
pub struct Settled {
    pub instance: Instance,
    pub interfaces: Interfaces,
    /// Every candidate with its level, and the refusal if there is one.
    pub choice: Choice,
    /// The instance and its interfaces were both asked for at this stamp or later.
    pub as_of: Stamp,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Standing {
    /// The first reads have not come yet.
    Unknown,
    /// Another provider's Node, or one that matches no instance.
    NoInstance,
    /// Its instance answers Linode's own 404.
    Gone,
    Settled(Rc<Settled>),
}

#[derive(Clone, Debug)]
pub struct KnownNode {
    pub node: Rc<Node>,
    /// The resource version. A change to it alone is not announced.
    pub version: Box<str>,
    pub standing: Standing,
    /// False while the Node or its instance has changed, and `standing` is the last that was known.
    pub is_current: bool,
}

impl KnownNode {
    pub fn settled(&self) -> Option<&Settled> {
        if let Standing::Settled(settled) = &self.standing { Some(settled) } else { None }
    }
}

/// It stays empty unless a controller that reads it is on.
#[derive(Default)]
pub struct Nodes {
    known: RefCell<BTreeMap<Arc<str>, KnownNode>>,
    is_listed: Cell<bool>,
    listed: Notify,
    subscribers: Subscribers<Arc<str>>,
}

impl Nodes {
    /// Let go of it before awaiting anything.
    pub fn all(&self) -> Ref<'_, BTreeMap<Arc<str>, KnownNode>> {
        self.known.borrow()
    }

    /// Waits until every Node is here.
    pub async fn listed(&self) {
        if !self.is_listed.get() {
            self.listed.notified().await;
        }
    }

    /// The name of each Node that comes, changes or goes from now on.
    pub fn subscribe(&self) -> UnboundedReceiver<Arc<str>> {
        self.subscribers.add()
    }

    pub fn mark_listed(&self) {
        self.is_listed.set(true);
        self.listed.notify_waiters();
    }

    pub fn put_node(&self, node: &Rc<Node>, version: &str) {
        let mut all = self.known.borrow_mut();
        if let Some(known) = all.get_mut(&node.name) {
            known.version = version.into();
            if Rc::ptr_eq(&known.node, node) {
                return;
            }
            known.node = node.clone();
            known.is_current = false;
        } else {
            let standing = Standing::Unknown;
            all.insert(
                node.name.clone(),
                KnownNode { node: node.clone(), version: version.into(), standing, is_current: false },
            );
        }
        self.subscribers.tell(&node.name);
    }

    /// `None` while facts are lacking.
    pub fn put_standing(&self, name: &Arc<str>, standing: Option<Standing>) {
        let mut all = self.known.borrow_mut();
        let Some(known) = all.get_mut(name) else { return };
        let was_current = std::mem::replace(&mut known.is_current, standing.is_some());
        match standing.filter(|standing| *standing != known.standing) {
            Some(standing) => known.standing = standing,
            None if was_current == known.is_current => return,
            None => {}
        }
        self.subscribers.tell(name);
    }

    pub fn remove(&self, name: &str) {
        if let Some((name, _)) = self.known.borrow_mut().remove_entry(name) {
            self.subscribers.tell(&name);
        }
    }
}
