//! The one table of who has, and who wants, each first InternalIP.
//!
//! Between Nodes that would gain one address, the higher level wins and then the older Node. Reads finish in any
//! order, so a Node holds back while a rival that could still outrank it is undecided.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, VecDeque},
    net::IpAddr,
    sync::Arc,
    time::Duration,
};

use crate::{
    inventory::Stamp,
    model::{
        AddressType, Field, Node,
        address::{is_public, parse_host},
    },
    nodes::rules::{Choice, Level, claims},
    runtime::Index,
};

/// An undecided Node that names the address holds a rival back this long at most.
const WAIT_FOR_RIVAL: Duration = Duration::from_secs(30);
/// One without a node-ip could turn out to want any address, so it holds others back only briefly.
const WAIT_FOR_POSSIBLE_RIVAL: Duration = Duration::from_secs(2);

/// How far a Node has come in gaining a first InternalIP.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Claim {
    /// It keeps what it has.
    None,
    /// Its facts have been on their way since then.
    Undecided(Stamp),
    /// It has waited for a rival since then.
    Wants(IpAddr, Level, Stamp),
    /// Its write is queued or under way. That settles its instance too, so a Node with no InternalIP can have this.
    Reserved(Option<IpAddr>),
}

struct Stake {
    created: i64,
    claim: Claim,
    established: Option<IpAddr>,
    second_family: Option<IpAddr>,
    /// See [`Choice::carried`].
    carried: Box<[IpAddr]>,
    has_node_ip: bool,
    /// Sorted: each address that the Node names or could be given.
    interests: Box<[IpAddr]>,
}

impl Stake {
    fn held(&self) -> impl Iterator<Item = IpAddr> + use<> {
        let reserved = if let Claim::Reserved(ip) = self.claim { ip } else { None };
        self.established.into_iter().chain(reserved)
    }
}

#[derive(Default)]
pub(super) struct Claims {
    stakes: BTreeMap<Arc<str>, Stake>,
    holders: Index<IpAddr>,
    interested: Index<IpAddr>,
    /// The Nodes that could want any address, oldest first.
    could_want_any: BTreeSet<(i64, Arc<str>)>,
    /// The same, in the order in which they became undecided.
    expiry: VecDeque<(Stamp, Arc<str>)>,
}

impl Claims {
    pub fn of(&self, name: &str) -> Claim {
        self.stakes.get(name).map_or(Claim::None, |stake| stake.claim)
    }

    /// The Nodes whose first InternalIP this is, or is about to be.
    pub fn holders(&self, ip: IpAddr) -> impl Iterator<Item = &Arc<str>> {
        self.holders.get(ip)
    }

    pub fn interested(&self, ip: IpAddr) -> impl Iterator<Item = &Arc<str>> {
        self.interested.get(ip)
    }

    pub fn second_family_holders(&self, ip: IpAddr) -> impl Iterator<Item = &Arc<str>> {
        self.interested(ip).filter(move |name| self.stakes[*name].second_family == Some(ip))
    }

    /// The Nodes whose instance has the address on an active interface.
    pub fn carriers(&self, ip: IpAddr) -> impl Iterator<Item = &Arc<str>> {
        self.interested(ip).filter(move |name| self.stakes[*name].carried.contains(&ip))
    }

    /// Returns the addresses that it has gained or lost.
    pub fn set_carried(&mut self, name: &str, carried: &[IpAddr]) -> Vec<IpAddr> {
        let Some(stake) = self.stakes.get_mut(name) else { return Vec::new() };
        let before = std::mem::replace(&mut stake.carried, carried.into());
        before.iter().chain(carried).copied().filter(|ip| before.contains(ip) != carried.contains(ip)).collect()
    }

    pub fn second_family_of(&self, name: &str) -> Option<IpAddr> {
        self.stakes.get(name)?.second_family
    }

    pub fn held_by(&self, name: &str) -> Vec<IpAddr> {
        self.stakes.get(name).into_iter().flat_map(Stake::held).collect()
    }

    /// Without a `choice`, the candidates of the last one stand.
    pub fn put(&mut self, node: &Node, claim: Claim, choice: Option<&Choice>) {
        let old = self.remove(&node.name);
        // Every Node has public addresses, and they are contested only as a node-ip or an InternalIP.
        let mut interests = Vec::from_iter(claims::mentioned(node).filter(|ip| node.is_new() || !is_public(*ip)));
        // A node-ip keeps the Linode private address out of the status, so only this shows whose it may be.
        interests.extend(node.field(Field::PrivateIp).and_then(parse_host).map(|host| host.addr()));
        match (choice, &old) {
            (Some(choice), _) => {
                let relevant = choice.candidates.iter().filter(|c| c.is_internal() || !c.is_published());
                interests.extend(relevant.map(crate::nodes::rules::Candidate::ip));
            }
            (None, Some(old)) => interests.extend(&old.interests),
            (None, None) => {}
        }
        let second_family = node.established_in_second_family();
        let carried = old.map(|old| old.carried).unwrap_or_default();
        interests.extend(second_family.iter().chain(&carried));
        interests.sort_unstable();
        interests.dedup();
        let stake = Stake {
            created: node.created,
            claim,
            established: node.established(AddressType::Internal),
            second_family,
            carried,
            has_node_ip: node.field(Field::NodeIp).is_some(),
            interests: interests.into(),
        };
        self.holders.add(stake.held(), &node.name);
        self.interested.add(stake.interests.iter().copied(), &node.name);
        if let (Claim::Undecided(since), false) = (claim, stake.has_node_ip) {
            self.could_want_any.insert((stake.created, node.name.clone()));
            self.expiry.push_back((since, node.name.clone()));
        }
        self.stakes.insert(node.name.clone(), stake);
    }

    fn remove(&mut self, name: &Arc<str>) -> Option<Stake> {
        let stake = self.stakes.remove(name)?;
        self.holders.remove(stake.held(), name);
        self.interested.remove(stake.interests.iter().copied(), name);
        self.could_want_any.remove(&(stake.created, name.clone()));
        Some(stake)
    }

    pub fn forget(&mut self, name: &Arc<str>) {
        self.remove(name);
    }

    /// Keeps [`Self::rival`] from looking through Nodes that have long been undecided.
    pub fn expire(&mut self, now: Stamp) {
        while let Some((since, name)) =
            self.expiry.pop_front_if(|(since, _)| now.since(*since) >= WAIT_FOR_POSSIBLE_RIVAL)
        {
            if let Some(stake) = self.stakes.get(&name).filter(|stake| stake.claim == Claim::Undecided(since)) {
                self.could_want_any.remove(&(stake.created, name));
            }
        }
        if self.expiry.is_empty() {
            self.expiry.shrink_to(64);
        }
    }

    /// A Node that this one must wait for before it gains `ip`, and until when.
    pub fn rival(&self, node: &Node, ip: IpAddr, level: Level, now: Stamp) -> Option<(Arc<str>, Stamp)> {
        let waiting_since = match self.of(&node.name) {
            Claim::Reserved(reserved) if reserved == Some(ip) => return None,
            Claim::Wants(.., since) => since,
            _ => now,
        };
        let own_rank = (Reverse(level), node.created, &node.name);
        let deadline = |name: &Arc<str>, patience: Duration| {
            let stake = self.stakes.get(name).filter(|stake| *name != node.name && stake.established != Some(ip))?;
            let (best_level, since) = match stake.claim {
                Claim::Undecided(since) => (Level::Verified, since.min(waiting_since)),
                Claim::Wants(wanted, level, _) if wanted == ip => (level, now),
                _ => return None,
            };
            let outranks = (Reverse(best_level), stake.created, name) < own_rank;
            (outranks && now.since(since) < patience)
                .then(|| (name.clone(), now.plus(patience.saturating_sub(now.since(since)))))
        };
        // Reads go oldest first, so waiting for the youngest rival spares a wake-up for each of the others.
        let end = if level == Level::Verified { (node.created, node.name.clone()) } else { (i64::MAX, Arc::default()) };
        let mut could_outrank = self.could_want_any.range(..end).rev();
        self.interested(ip).find_map(|name| deadline(name, WAIT_FOR_RIVAL)).or_else(|| {
            let is_patient = now.since(waiting_since) < WAIT_FOR_POSSIBLE_RIVAL;
            is_patient.then(|| could_outrank.find_map(|(_, name)| deadline(name, WAIT_FOR_POSSIBLE_RIVAL)))?
        })
    }
}
