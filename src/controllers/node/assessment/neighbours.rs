//! What the address decision may ask about other machines.

use std::{net::IpAddr, sync::Arc};

use super::{
    addresses,
    facts::{Facts, Lacking},
};
use crate::{
    controllers::node::entry::Entry,
    decision::{Need, NoOthers, Others, Owner, Source},
    inventory::{Fact, Lack, Read, Record, Stamp, Wiring},
    model::{
        AddressType, Instance, InstanceId, Interfaces, Power, Provider, Ready,
        address::{is_linode_private, is_public},
    },
};

/// Hundreds of Nodes may have been given one wrong node-ip, and each need not ask about all the others.
const MOST_ASKED_ABOUT: usize = 8;

pub(super) struct Neighbours<'a> {
    facts: &'a Facts<'a>,
    own: &'a Instance,
    interfaces: &'a Interfaces,
    /// An address may have come from another instance, so that one's facts must be as new as our own.
    after: Stamp,
}

impl<'a> Neighbours<'a> {
    pub fn new(facts: &'a Facts<'a>, own: &'a Instance, wiring: &'a Fact<Wiring>) -> Self {
        let after = facts.entry.since.max(facts.store.last_change(&Read::Wiring(own.id)));
        Self { facts, own, interfaces: &wiring.value.interfaces, after }
    }

    fn holds(&self, other: &Entry, id: InstanceId, ip: IpAddr) -> Result<bool, Lacking> {
        let Some(instance) = &self.facts.instance(id, self.after)?.value else {
            return self.confirm_gone(id).map(|()| false);
        };
        let could_have_moved =
            other.node.established(AddressType::Internal) == Some(ip) && lists(self.own, self.interfaces, ip);
        Ok(instance.power == Power::Running && !(could_have_moved && self.has_given_up(other, instance, ip)?))
    }

    /// An API that has lost everything answers 404 too, so our own instance must be seen between two of them.
    fn confirm_gone(&self, id: InstanceId) -> Result<(), Lacking> {
        let facts = self.facts;
        let Some((absence, first_miss)) = facts.store.record(id).and_then(|record| record.absence(facts.now)) else {
            return Err(facts.lack(Lack { read: Read::Instance(id), after: facts.now }));
        };
        if !absence.announced {
            let own = facts.instance(self.own.id, first_miss)?;
            facts.instance(id, own.answered)?;
        }
        Ok(())
    }

    /// Whether the API no longer lists a Node's first InternalIP for it, and nothing else vouches for that.
    fn has_given_up(&self, other: &Entry, instance: &Instance, ip: IpAddr) -> Result<bool, Lacking> {
        let facts = self.facts;
        if lists(instance, &facts.wiring(instance.id, self.after)?.value.interfaces, ip) {
            return Ok(false);
        }
        let wiring = facts.need(facts.store.complete_wiring(instance.id, self.after))?;
        let choice = addresses::choose(facts, &other.node, instance, &wiring.value.interfaces, self.after, &NoOthers)?;
        let candidate =
            choice.candidates.iter().find(|candidate| candidate.ip() == ip && candidate.source != Source::Api);
        Ok(candidate.is_some_and(|candidate| candidate.level.is_none() || is_linode_private(ip)))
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
        let cluster = self.facts.cluster;
        let others = cluster.claims.holders(ip).filter(|name| **name != self.facts.node.name);
        for other in others.filter_map(|name| cluster.get(name)) {
            let holds = match instance_of(other) {
                Some(id) if id == self.own.id => false,
                Some(id) => self.holds(other, id, ip).map_err(|Lacking| Need::Peer(id))?,
                // Of a machine elsewhere, only its kubelet can tell.
                None => other.node.ready == Ready::True,
            };
            if holds {
                return Ok(Some(other.node.name.clone()));
            }
        }
        Ok(None)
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
