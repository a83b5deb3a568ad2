//! Which of two Nodes with overlapping pod CIDRs came first. Kubelet can register with any pod CIDR.

use std::{collections::BTreeMap, sync::Arc};

use ipnet::Ipv4Net;

use crate::model::networks::Networks;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    created: i64,
    /// Creation times are in whole seconds, so the Node that was recorded first wins a tie.
    arrival: u64,
    node: Arc<str>,
}

/// It holds new Nodes too, or a younger one could take the route while the older is being initialized.
#[derive(Default)]
pub struct Seniority {
    by_node: BTreeMap<Arc<str>, (Ipv4Net, Rank)>,
    by_cidr: Networks<Rank>,
    arrivals: u64,
}

impl Seniority {
    /// Records a Node's pod CIDR and creation time. Returns the Nodes whose [`Self::older_than`] may have changed.
    pub fn set(&mut self, node: &Arc<str>, now: Option<(Ipv4Net, i64)>) -> Vec<Arc<str>> {
        if self.by_node.get(node).map(|(cidr, rank)| (*cidr, rank.created)) == now {
            return Vec::new();
        }
        let mut concerned = Vec::new();
        if let Some((cidr, rank)) = self.by_node.remove(node) {
            self.by_cidr.remove(cidr, &rank);
            concerned.extend(self.younger(cidr, &rank));
        }
        if let Some((cidr, created)) = now {
            self.arrivals += 1;
            let rank = Rank { created, arrival: self.arrivals, node: node.clone() };
            concerned.extend(self.younger(cidr, &rank));
            self.by_cidr.insert(cidr, rank.clone());
            self.by_node.insert(node.clone(), (cidr, rank));
        }
        concerned
    }

    /// The oldest Node that came before this one and overlaps its pod CIDR.
    pub fn older_than(&self, node: &str) -> Option<Arc<str>> {
        let (cidr, rank) = self.by_node.get(node)?;
        let oldest = self.by_cidr.overlapping(*cidr).map(|(_, other)| other).min()?;
        (oldest < rank).then(|| oldest.node.clone())
    }

    fn younger(&self, cidr: Ipv4Net, rank: &Rank) -> impl Iterator<Item = Arc<str>> {
        self.by_cidr.overlapping(cidr).filter(move |(_, other)| *other > rank).map(|(_, other)| other.node.clone())
    }
}
