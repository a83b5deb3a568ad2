//! What the address decision may ask about other machines.

use std::{cell::Cell, iter, net::IpAddr, sync::Arc};

use super::{
    addresses,
    facts::{Facts, Lacking},
};
use crate::{
    inventory::{MissingRead, Read, Record, Stamp},
    model::{
        AddressType, Instance, InstanceId, Interfaces, Power, Provider, Ready,
        address::{is_linode_private, is_public},
    },
    nodes::{
        controller::entry::Entry,
        rules::{Level, Need, NoOthers, Others, Owner, Source, sources::Sources},
    },
};

/// Hundreds of Nodes may have been given one wrong node-ip, and each need not ask about all the others.
const MOST_ASKED_ABOUT: usize = 8;
/// How many Nodes one assessment follows to see whether they move, which bounds a cycle of swaps.
const MOST_FOLLOWED: usize = 64;

pub(super) struct Neighbours<'a> {
    facts: &'a Facts<'a>,
    /// The Node that asks: the one being assessed, or a holder whose move is being worked out.
    entry: &'a Entry,
    own: &'a Instance,
    interfaces: &'a Interfaces,
    /// An address may have come from another instance, so that one's facts must be as new as our own.
    after: Stamp,
    /// For a holder, the Node that wants its address.
    claimant: Option<&'a Self>,
    /// These two are kept by the Node being assessed. A cycle is a chain of moves that ends on its own address.
    followed: Cell<usize>,
    is_cycle: Cell<bool>,
}

impl<'a> Neighbours<'a> {
    pub fn new(facts: &'a Facts<'a>, own: &'a Instance, interfaces: &'a Interfaces) -> Self {
        Self::of(facts, facts.entry, own, interfaces)
    }

    fn of(facts: &'a Facts<'a>, entry: &'a Entry, own: &'a Instance, interfaces: &'a Interfaces) -> Self {
        let after = entry.since.max(facts.store.last_change(&Read::Wiring(own.id)));
        Self {
            facts,
            entry,
            own,
            interfaces,
            after,
            claimant: None,
            followed: Cell::new(0),
            is_cycle: Cell::new(false),
        }
    }

    /// From this Node back to the one being assessed.
    fn chain(&self) -> impl Iterator<Item = &Self> {
        iter::successors(Some(self), |link| link.claimant)
    }

    fn assessed(&self) -> &Self {
        self.chain().last().unwrap_or(self)
    }

    fn is_in_chain(&self, name: &str) -> bool {
        self.chain().any(|link| &*link.entry.node.name == name)
    }

    /// Those of these Nodes that are not on our own instance.
    fn elsewhere(&self, names: impl Iterator<Item = &'a Arc<str>>) -> impl Iterator<Item = &'a Entry> {
        let others =
            names.filter(|name| **name != self.entry.node.name).filter_map(|name| self.facts.cluster.get(name));
        others.filter(|other| instance_of(other) != Some(self.own.id))
    }

    fn find_holder(&self, ip: IpAddr, counts_moves: bool) -> Result<Option<Arc<str>>, Need> {
        for other in self.elsewhere(self.facts.cluster.claims.holders(ip)) {
            let holds = match instance_of(other) {
                Some(id) => self.holds(other, id, ip, counts_moves).map_err(|Lacking| Need::Peer(id))?,
                // Of a machine elsewhere, only its kubelet can tell.
                None => other.node.ready == Ready::True,
            };
            if holds {
                return Ok(Some(other.node.name.clone()));
            }
        }
        Ok(None)
    }

    fn holds(&self, other: &Entry, id: InstanceId, ip: IpAddr, counts_moves: bool) -> Result<bool, Lacking> {
        let Some(instance) = &self.facts.instance(id, self.after.max(other.unready_since))?.value else {
            return self.confirm_gone(id).map(|()| false);
        };
        if instance.power == Power::Off && other.node.ready != Ready::True {
            return Ok(false);
        }
        // Its write of this address is under way.
        if other.node.established(AddressType::Internal) != Some(ip) {
            return Ok(true);
        }
        if lists(self.own, self.interfaces, ip) && self.has_lost(other, instance, ip)? {
            return Ok(false);
        }
        Ok(!(counts_moves && self.moves(other, instance, ip)?))
    }

    /// Whether a holder's own assessment gives it another first InternalIP than `ip`, and nothing can thwart that.
    fn moves(&self, other: &Entry, instance: &Instance, ip: IpAddr) -> Result<bool, Lacking> {
        let (facts, assessed) = (self.facts, self.assessed());
        if other.node.name == facts.node.name {
            assessed.is_cycle.set(true);
            return Ok(true);
        }
        let is_written = facts.rules.controllers.node && instance.power == Power::Running;
        let is_readable =
            [Read::Wiring, Read::CompleteWiring].iter().all(|read| facts.store.failure(&read(instance.id)).is_none());
        // A cycle of other Nodes uses up all the addresses that it frees.
        if !is_written || !is_readable || self.is_in_chain(&other.node.name) || assessed.followed.get() >= MOST_FOLLOWED
        {
            return Ok(false);
        }
        assessed.followed.update(|count| count + 1);

        let interfaces = &facts.wiring(instance.id, other.since)?.value.interfaces;
        let holder = Neighbours { claimant: Some(self), ..Neighbours::of(facts, other, instance, interfaces) };
        let choice = addresses::choose(facts, &other.node, instance, interfaces, other.since, &holder)?;
        let Some(next) = choice.first_internal().filter(|first| first.ip() != ip && choice.refusal.is_none()) else {
            return Ok(false);
        };
        if addresses::rests_on_absence(&other.node, &choice) {
            facts.need(facts.store.complete_wiring(instance.id, other.since))?;
        }
        // If another Node could win that address, wait and see. Only a cycle cannot afford to.
        let claims = &facts.cluster.claims;
        let is_rival = |name: &Arc<str>| *name != other.node.name && !claims.held_by(name).contains(&next.ip());
        Ok(assessed.is_cycle.get() || !claims.interested(next.ip()).any(is_rival))
    }

    /// An API that has lost everything answers 404 too, so our own instance must be seen between two of them.
    fn confirm_gone(&self, id: InstanceId) -> Result<(), Lacking> {
        let facts = self.facts;
        let Some((absence, first_miss)) = facts.store.record(id).and_then(|record| record.absence(facts.now)) else {
            return Err(facts.lack(MissingRead { read: Read::Instance(id), after: facts.now }));
        };
        if !absence.announced {
            let own = facts.instance(self.own.id, first_miss)?;
            facts.instance(id, own.answered)?;
        }
        Ok(())
    }

    /// Whether the API once listed a Node's first InternalIP for it, and has no row with it now.
    fn has_lost(&self, other: &Entry, instance: &Instance, ip: IpAddr) -> Result<bool, Lacking> {
        let facts = self.facts;
        if lists(instance, &facts.wiring(instance.id, self.after)?.value.interfaces, ip) {
            return Ok(false);
        }
        let interfaces = &facts.need(facts.store.complete_wiring(instance.id, self.after))?.value.interfaces;
        if lists(instance, interfaces, ip) {
            return Ok(false);
        }
        if other.history.was_listed(ip) {
            return Ok(true);
        }
        if Sources::of(&other.node).is_claimed(ip) {
            return Ok(false);
        }
        // It may have changed before we started. Then only the API can have vouched for what nothing else does.
        let choice = addresses::choose(facts, &other.node, instance, interfaces, self.after, &NoOthers)?;
        let candidate = choice.candidates.iter().find(|it| it.ip() == ip && it.source != Source::Api);
        Ok(candidate
            .is_some_and(|it| it.level.is_none() || (it.level == Some(Level::Inferred) && is_linode_private(ip))))
    }

    /// No filter finds a VLAN or VPC address, so this looks at the Nodes that name it.
    fn owner_among_nodes(&self, ip: IpAddr) -> Result<Option<&'a Instance>, Lacking> {
        let (facts, cluster) = (self.facts, self.facts.cluster);
        let names = cluster.claims.holders(ip).chain(cluster.claims.interested(ip));
        let ids = names.filter_map(|name| instance_of(cluster.get(name)?)).filter(|id| *id != self.own.id);
        for id in ids.take(MOST_ASKED_ABOUT) {
            // One bad instance must hold nobody up.
            if [Read::Instance(id), Read::Wiring(id)].iter().any(|read| facts.store.failure(read).is_some()) {
                continue;
            }
            if let Some(instance) = &facts.need(facts.store.instance(id, Stamp::ANY))?.value
                && lists(instance, &facts.need(facts.store.wiring(id, Stamp::ANY))?.value.interfaces, ip)
            {
                return Ok(Some(instance));
            }
        }
        Ok(None)
    }

    fn owning_instance(&self, ip: IpAddr) -> Result<Option<&'a Instance>, Lacking> {
        let store = self.facts.store;
        let is_other = |instance: &&Instance| instance.id != self.own.id;
        let assigned = if ip.is_ipv6() {
            is_public(ip).then(|| store.with_slaac(ip)).flatten().filter(is_other)
        } else if is_public(ip) || is_linode_private(ip) {
            let ids = &self.facts.finding(Read::Owner(ip), self.after)?.ids;
            // Each region has its own private addresses.
            let counts = |instance: &&Instance| is_public(ip) || instance.region == self.own.region;
            ids.iter().filter_map(|id| store.record(*id).and_then(Record::last_known)).filter(is_other).find(counts)
        } else {
            None
        };
        if assigned.is_some() { Ok(assigned) } else { self.owner_among_nodes(ip) }
    }
}

impl Others for Neighbours<'_> {
    fn holder(&self, ip: IpAddr) -> Result<Option<Arc<str>>, Need> {
        self.find_holder(ip, false)
    }

    fn staying_holder(&self, ip: IpAddr) -> Result<Option<Arc<str>>, Need> {
        self.find_holder(ip, true)
    }

    fn second_family_holder(&self, ip: IpAddr) -> Option<Arc<str>> {
        self.elsewhere(self.facts.cluster.claims.second_family_holders(ip)).next().map(|other| other.node.name.clone())
    }

    fn carrier(&self, ip: IpAddr) -> Option<Owner> {
        self.elsewhere(self.facts.cluster.claims.carriers(ip)).find_map(|other| {
            let instance = self.facts.store.record(instance_of(other)?)?.last_known()?;
            let node = Some(other.node.name.clone());
            (instance.region == self.own.region).then(|| Owner { id: instance.id, label: instance.label.clone(), node })
        })
    }

    fn owner(&self, ip: IpAddr) -> Result<Option<Owner>, Need> {
        let instance = self.owning_instance(ip).map_err(|Lacking| Need::Owner(ip))?;
        Ok(instance.map(|instance| {
            let node = self.facts.cluster.on_instance(instance.id).next().map(|entry| entry.node.name.clone());
            Owner { id: instance.id, label: instance.label.clone(), node }
        }))
    }
}

fn instance_of(entry: &Entry) -> Option<InstanceId> {
    if let Provider::Linode(id) = entry.node.provider { Some(id) } else { entry.instance }
}

fn lists(instance: &Instance, interfaces: &Interfaces, ip: IpAddr) -> bool {
    instance.addresses().chain(interfaces.addresses()).any(|listed| listed == ip)
}
