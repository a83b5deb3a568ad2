//! Which Node has, or has been promised, which IPv4 block.

use std::{collections::BTreeMap, sync::Arc};

use ipnet::Ipv4Net;

use crate::{
    model::{Field, Node, Provider},
    pod_network::rules::Pool,
};

struct Assignment {
    uid: Box<str>,
    blocks: Blocks,
}

enum Blocks {
    /// A write of any of these may still land. The last is the one that we offer now.
    Promised(Vec<Ipv4Net>),
    /// The Node has its pod CIDRs, which never change.
    Given(Option<Ipv4Net>),
}

pub struct Assignments {
    pub pool: Pool,
    by_node: BTreeMap<Arc<str>, Assignment>,
}

impl Assignments {
    pub fn new(pool: Pool) -> Self {
        Self { pool, by_node: BTreeMap::new() }
    }

    pub fn knows(&self, node: &Node) -> bool {
        self.by_node.get(&node.name).is_some_and(|assignment| assignment.uid == node.uid)
    }

    /// Returns whether this is the first sight of a promise that was kept.
    pub fn observe(&mut self, node: &Node) -> bool {
        if !self.knows(node) {
            self.forget(&node.name);
        }
        let open = || Assignment { uid: node.uid.clone(), blocks: Blocks::Promised(Vec::new()) };
        let assignment = self.by_node.entry(node.name.clone()).or_insert_with(open);
        let Blocks::Promised(promised) = &assignment.blocks else { return false };
        if node.pod_cidrs.is_empty() {
            return false;
        }
        let given = node.ipv4_pod_cidr();
        for unused in promised.iter().filter(|block| Some(**block) != given) {
            self.pool.release(*unused);
        }
        let is_kept = given.is_some_and(|block| promised.contains(&block));
        if let Some(block) = given.filter(|_| !is_kept) {
            self.pool.hold(block);
        }
        assignment.blocks = Blocks::Given(given);
        is_kept
    }

    pub fn forget(&mut self, name: &str) {
        let blocks = match self.by_node.remove(name).map(|assignment| assignment.blocks) {
            Some(Blocks::Promised(blocks)) => blocks,
            Some(Blocks::Given(block)) => Vec::from_iter(block),
            None => return,
        };
        for block in blocks {
            self.pool.release(block);
        }
    }

    pub fn needs_block(&self, node: &Node) -> bool {
        self.knows(node) && matches!(self.by_node[&node.name].blocks, Blocks::Promised(_))
    }

    /// The same block each time, unless someone else has begun to use it.
    pub fn promise(&mut self, name: &str, in_vpc: impl Fn(Ipv4Net) -> Option<Ipv4Net>) -> Option<Ipv4Net> {
        let Blocks::Promised(promised) = &mut self.by_node.get_mut(name)?.blocks else { return None };
        let is_free = |block: &Ipv4Net| !self.pool.is_contested(*block) && in_vpc(*block).is_none();
        if !promised.last().is_some_and(is_free) {
            promised.push(self.pool.take(&in_vpc)?);
        }
        promised.last().copied()
    }
}

/// Whether an earlier leader may have sent this Node a block that has yet to land.
///
/// A new Node's block goes in its second write, which is sent only once the first has set the region label.
pub fn may_await_block(node: &Node) -> bool {
    let could_be_served = match node.provider {
        Provider::Foreign(_) | Provider::Malformed(_) => false,
        _ if node.is_new() => node.field(Field::Region).is_some(),
        Provider::Linode(_) => true,
        Provider::Unset => false,
    };
    could_be_served && node.pod_cidrs.is_empty()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn node(name: &str, uid: &str, pod_cidr: Option<Ipv4Net>) -> Node {
        let pod_cidrs = pod_cidr.into_iter().map(Into::into).collect();
        Node { name: name.into(), uid: uid.into(), pod_cidrs, ..Node::default() }
    }

    fn assignments(cluster: &str, names: &[&str]) -> Assignments {
        let mut assignments = Assignments::new(Pool::new(cluster.parse().unwrap(), 24));
        for name in names {
            assignments.observe(&node(name, "1", None));
        }
        assignments
    }

    #[test]
    fn a_promise_holds_until_its_node_is_replaced() {
        let mut assignments = assignments("10.0.0.0/24", &["a", "b"]);
        let block = assignments.promise("a", |_| None);
        assert!(block.is_some());
        assert_eq!(assignments.promise("a", |_| None), block);
        assert_eq!(assignments.promise("b", |_| None), None);
        assert!(assignments.observe(&node("a", "1", block)));
        // The watch may be behind a reply.
        assignments.observe(&node("a", "1", None));
        assert_eq!(assignments.promise("b", |_| None), None);
        assignments.observe(&node("a", "2", None));
        assert_eq!(assignments.promise("b", |_| None), block);
    }

    #[test]
    fn a_promise_that_was_overtaken_stays_held_until_one_write_has_landed() {
        let mut assignments = assignments("10.0.0.0/23", &["a", "b"]);
        let first = assignments.promise("a", |_| None);
        let second = assignments.promise("a", |block| first.filter(|first| *first == block));
        assert!(second.is_some() && second != first);
        assert_eq!(assignments.promise("b", |_| None), None);
        assignments.observe(&node("a", "1", first));
        assert_eq!(assignments.promise("b", |_| None), second);
    }
}
