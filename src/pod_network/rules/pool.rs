//! Hands out the IPv4 blocks of the cluster CIDR. One pass over it serves any number of Nodes.

use std::{collections::VecDeque, net::Ipv4Addr, ops::Range};

use ipnet::Ipv4Net;

use crate::model::networks::{Networks, overlap};

pub struct Pool {
    cluster: Ipv4Net,
    size: u8,
    /// The Nodes' pod CIDRs, and the blocks that are promised to Nodes.
    held: Networks<()>,
    /// Given back, oldest first. Stale routes and connections may still point at these, so they go last.
    freed: VecDeque<Ipv4Net>,
    /// The same, for look-up.
    resting: Networks<()>,
    /// The addresses that this pass has yet to look at. `None` before it starts.
    ahead: Option<VecDeque<Range<u64>>>,
}

impl Pool {
    pub fn new(cluster: Ipv4Net, size: u8) -> Self {
        Self {
            cluster,
            size,
            held: Networks::default(),
            freed: VecDeque::new(),
            resting: Networks::default(),
            ahead: None,
        }
    }

    /// For a pod CIDR of any size and from any source.
    pub fn hold(&mut self, network: Ipv4Net) {
        self.held.insert(network, ());
    }

    /// Undoes one [`Self::hold`] or [`Self::take`].
    pub fn release(&mut self, network: Ipv4Net) {
        self.held.remove(network, &());
        let is_resting = self.resting.overlapping(network).any(|(resting, ())| resting == network.trunc());
        if overlap(network, self.cluster) && !is_resting {
            self.freed.push_back(network);
            self.resting.insert(network, ());
        }
    }

    /// Whether anyone besides the one who took `block` holds a part of it.
    pub fn is_contested(&self, block: Ipv4Net) -> bool {
        self.held.overlapping(block).nth(1).is_some()
    }

    /// Makes the next [`Self::take`] look again at the blocks that were passed over.
    pub fn start_over(&mut self) {
        self.ahead = None;
    }

    /// Holds and returns a free block. `in_vpc` names a network of the VPC that overlaps a block, if one does.
    pub fn take(&mut self, in_vpc: impl Fn(Ipv4Net) -> Option<Ipv4Net>) -> Option<Ipv4Net> {
        let mut ahead = self.ahead.take().unwrap_or_else(|| self.whole_pass());
        let block = loop {
            let Some(stretch) = ahead.front_mut() else {
                let Some(oldest) = self.freed.pop_front() else { break None };
                self.resting.remove(oldest, &());
                ahead.push_back(self.blocks_of(oldest));
                continue;
            };
            if let Some(block) = self.scan(stretch, &in_vpc) {
                self.hold(block);
                break Some(block);
            }
            ahead.pop_front();
        };
        self.ahead = Some(ahead);
        block
    }

    /// Starts above the highest pod CIDR: after a restart, the gaps below it are the blocks that were freed.
    fn whole_pass(&self) -> VecDeque<Range<u64>> {
        let all = self.blocks_of(self.cluster);
        let middle = self.held.last_within(self.cluster).map_or(all.start, |highest| self.blocks_of(highest).end);
        VecDeque::from([middle..all.end, all.start..middle])
    }

    /// Moves the start of `stretch` past its first free block.
    fn scan(&self, stretch: &mut Range<u64>, in_vpc: impl Fn(Ipv4Net) -> Option<Ipv4Net>) -> Option<Ipv4Net> {
        while !stretch.is_empty() {
            let block = Ipv4Net::new_assert(Ipv4Addr::from_bits(stretch.start.try_into().ok()?), self.size);
            let ours = self.held.overlapping(block).chain(self.resting.overlapping(block)).next();
            let obstacle = ours.map(|(network, ())| network).or_else(|| in_vpc(block));
            stretch.start = self.blocks_of(obstacle.unwrap_or(block)).end;
            if obstacle.is_none() {
                return Some(block);
            }
        }
        None
    }

    /// The addresses of the cluster's blocks that `network` touches.
    fn blocks_of(&self, network: Ipv4Net) -> Range<u64> {
        let length = network.prefix_len().clamp(self.cluster.prefix_len(), self.size);
        let inside = network.network().max(self.cluster.network());
        let blocks = Ipv4Net::new_assert(inside, length);
        u64::from(blocks.network().to_bits())..u64::from(blocks.broadcast().to_bits()) + 1
    }
}
