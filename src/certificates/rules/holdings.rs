//! Which Nodes have each instance and each address.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::Arc,
};

use super::is_verified;
use crate::{
    model::{InstanceId, Node, Provider},
    nodes::rules::Choice,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Held {
    Instance(InstanceId),
    Address(IpAddr),
}

#[derive(Default)]
pub struct Holdings {
    by_node: BTreeMap<Arc<str>, Box<[Held]>>,
    holders: BTreeSet<(Held, Arc<str>)>,
}

impl Holdings {
    /// A Node has the instance that it names or was matched with, and the addresses of its status and its instance.
    pub fn record(&mut self, node: &Node, matched: Option<InstanceId>, choice: Option<&Choice>) {
        self.forget(&node.name);
        let mut held: BTreeSet<_> = node.addresses.iter().map(|address| Held::Address(address.ip)).collect();
        held.extend(matched.map(Held::Instance));
        if let Provider::Linode(id) = node.provider {
            held.insert(Held::Instance(id));
        }
        if let Some(choice) = choice {
            let verified = choice.candidates.iter().filter(|candidate| is_verified(candidate));
            held.extend(verified.map(|candidate| Held::Address(candidate.ip())));
        }
        self.holders.extend(held.iter().map(|held| (*held, node.name.clone())));
        self.by_node.insert(node.name.clone(), held.into_iter().collect());
    }

    pub fn forget(&mut self, name: &Arc<str>) {
        for held in self.by_node.remove(name).unwrap_or_default() {
            self.holders.remove(&(held, name.clone()));
        }
    }

    pub fn nodes_on(&self, id: InstanceId) -> Vec<Arc<str>> {
        self.holders(Held::Instance(id)).cloned().collect()
    }

    pub(super) fn other_holder(&self, held: Held, name: &str) -> Option<Arc<str>> {
        self.holders(held).find(|holder| &***holder != name).cloned()
    }

    fn holders(&self, wanted: Held) -> impl Iterator<Item = &Arc<str>> {
        let entries = self.holders.range((wanted, Arc::default())..).take_while(move |(held, _)| *held == wanted);
        entries.map(|(_, holder)| holder)
    }
}
