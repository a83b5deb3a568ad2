//! Learns an instance's interfaces with as few requests as will do, and runs the address decision on them.

use std::{net::IpAddr, sync::Arc};

use tokio::time::Instant;

use super::assessment::{Assessment, Pending};
use crate::{
    decision::{
        self, Choice, LeftOut, Machine, Need, Others,
        early::{self, BulkFacts},
        problem::Reason,
    },
    inventory::Read,
    linode::Scope,
    model::{Instance, InstanceId, Interface, Interfaces, Link, Power, Provider, Ready},
};

/// What the account's VLAN and VPC listings say about one instance.
#[derive(Clone, Copy)]
struct Membership {
    maybe_vlan: bool,
    vpc: bool,
}

enum Wiring<'a> {
    Read(&'a Interfaces),
    /// In no VLAN and no VPC.
    Plain,
    /// Only the per-instance read tells all. `None` when the listings fail.
    Unread(Option<Membership>),
}

impl<'a> Assessment<'a> {
    /// While the instance is on its way, asks for what will be needed next.
    pub(super) fn instance_and_wiring(
        &mut self,
        id: InstanceId,
        after: Option<Instant>,
    ) -> Result<Option<&'a Instance>, Pending> {
        self.instance(id, after).inspect_err(|_| {
            if !self.record(id).is_some_and(|record| record.is_gone()) {
                let _ = self.wiring(id, after, true);
            }
        })
    }

    /// Asks for the account's listings. `Ok(false)` when one of them fails.
    pub(super) fn survey(&mut self, after: Option<Instant>) -> Result<bool, Pending> {
        let facts = &self.inventory.facts;
        let listings = [
            (Read::Vlans, facts.vlan_members.as_ref().is_some_and(|fact| fact.since(after).is_some())),
            (Read::Vpcs, facts.vpcs.as_ref().is_some_and(|fact| fact.since(after).is_some())),
            (Read::Profile, facts.restricted.as_ref().is_some_and(|fact| fact.asked >= facts.token_since)),
        ];
        let (mut complete, mut waiting) = (true, false);
        for (read, _) in listings.into_iter().filter(|(_, known)| !known) {
            match self.inventory.failure(&read) {
                Some(_) => complete = false,
                None => waiting = true,
            }
            self.request(read);
        }
        if waiting && complete { Err(Pending) } else { Ok(complete) }
    }

    /// `ahead` is true while the instance itself has yet to be read afresh.
    fn wiring(&mut self, id: InstanceId, after: Option<Instant>, ahead: bool) -> Result<Wiring<'a>, Pending> {
        let (inventory, record) = (self.inventory, self.record(id));
        if let Some(interfaces) = record.and_then(|record| record.interfaces_since(after)) {
            return Ok(Wiring::Read(interfaces));
        }
        if let Some((record, instance)) = record.and_then(|record| Some((record, record.last_known()?))) {
            let read = Read::Interfaces(id, instance.generation);
            let in_flight = inventory.is_running(&read) && inventory.failure(&read).is_none();
            if in_flight || (record.has_private_network() && !self.node.is_new()) {
                return Err(self.wait_for(read));
            }
            let likely = || record.has_private_network() || ahead && inventory.facts.mostly_on_private_networks();
            if self.node.is_new() && likely() && inventory.can_start(&read) {
                return Err(self.start_now(read));
            }
        }
        if !self.survey(after)? {
            return Ok(Wiring::Unread(None));
        }
        let facts = &inventory.facts;
        // A restricted user's listings leave out the networks that it has no grant on.
        let maybe_vlan = facts.restricted.as_ref().is_some_and(|restricted| restricted.value) || facts.is_in_vlan(id);
        let vpc = facts.is_in_vpc(id);
        Ok(if maybe_vlan || vpc { Wiring::Unread(Some(Membership { maybe_vlan, vpc })) } else { Wiring::Plain })
    }

    pub(super) fn choose(&mut self, instance: &'a Instance, after: Option<Instant>) -> Result<Choice, Pending> {
        let read = Read::Interfaces(instance.id, instance.generation);
        match self.wiring(instance.id, after, false)? {
            Wiring::Read(interfaces) => self.decide(instance, interfaces, after),
            Wiring::Plain if self.node.is_new() && self.inventory.facts.predates_networks(instance.id) => {
                Err(self.wait_for(Read::Instance(instance.id)))
            }
            Wiring::Plain => {
                let choice = self.decide(instance, &Interfaces::public_only(), after)?;
                self.double_check(choice, read)
            }
            Wiring::Unread(Some(_)) if self.node.is_new() && self.inventory.can_start(&read) => {
                Err(self.start_now(read))
            }
            Wiring::Unread(Some(membership)) if self.node.is_new() && !self.inventory.is_one_off() => {
                self.decide_early(instance, membership, after)?.ok_or_else(|| self.wait_for(read))
            }
            Wiring::Unread(_) => Err(self.wait_for(read)),
        }
    }

    /// A listing can be incomplete. That must not cost a Node an address, and should not get one refused.
    fn double_check(&mut self, choice: Choice, read: Read) -> Result<Choice, Pending> {
        match &choice.refusal {
            Some(problem)
                if problem.reason == Reason::AddressNotOnInstance
                    && self.inventory.is_calm()
                    && self.inventory.can_start(&read) =>
            {
                return Err(self.start_now(read));
            }
            None if !self.node.is_new()
                && choice.candidates.iter().any(|c| c.left_out == Some(LeftOut::NotOnInstance)) =>
            {
                return Err(self.wait_for(read));
            }
            _ => {}
        }
        Ok(choice)
    }

    fn decide(
        &mut self,
        instance: &Instance,
        interfaces: &Interfaces,
        after: Option<Instant>,
    ) -> Result<Choice, Pending> {
        self.require_vpc_names(interfaces, after)?;
        let (id, vpcs) = (instance.id, self.inventory.facts.vpc_names());
        let routes = self.record(id).and_then(|record| record.routes.as_ref()?.since(after));
        let others = Neighbours { assessment: self, own: id, after };
        let choice =
            decision::choose(self.node, Machine { instance, interfaces, routes, vpcs }, &others, &self.rules.policy);
        choice.map_err(|need| match need {
            Need::Routes => self.wait_for(Read::Routes(id)),
            Need::Owner(ip) => self.wait_for(Read::Owner(ip)),
            Need::Peer(peer) => self.wait_for(Read::instance_or_direct(peer, self.record(peer))),
        })
    }

    fn decide_early(
        &mut self,
        instance: &Instance,
        membership: Membership,
        after: Option<Instant>,
    ) -> Result<Option<Choice>, Pending> {
        let (id, read) = (instance.id, Read::VpcAddresses(instance.id));
        // The VPC listing leaves RDMA networks out, which that of addresses may not.
        let is_listed = |row: &Interface| match row.link {
            Link::Vpc { subnet, .. } => self.inventory.facts.vpcs_of(id).any(|vpc| vpc == subnet.vpc),
            _ => false,
        };
        let vpc_rows = match self.record(id).and_then(|record| record.vpc_addresses.as_ref()?.since(after)) {
            _ if !membership.vpc => &[],
            Some(rows) if rows.iter().any(|row| row.active) && rows.iter().all(is_listed) => &**rows,
            None if !self.inventory.lacks(Scope::Ips) && self.inventory.failure(&read).is_none() => {
                return Err(self.wait_for(read));
            }
            _ => return Ok(None),
        };
        let facts =
            BulkFacts { instance, vpc_rows, in_vlan: membership.maybe_vlan, vpcs: self.inventory.facts.vpc_names() };
        Ok(early::settle(self.node, &facts, &Neighbours { assessment: self, own: id, after }, &self.rules.policy))
    }

    /// Names may come from an older listing, as long as it has the subnets in question.
    fn require_vpc_names(&mut self, interfaces: &Interfaces, after: Option<Instant>) -> Result<(), Pending> {
        let facts = &self.inventory.facts;
        let is_named = |id| facts.vpc_names().iter().flat_map(|vpc| &vpc.subnets).any(|(subnet, _)| *subnet == id);
        if self.rules.policy.uses_vpc_labels() && !interfaces.subnets().all(|subnet| is_named(subnet.id)) {
            self.need(facts.vpcs.as_ref(), after, Read::Vpcs)?;
        }
        Ok(())
    }
}

struct Neighbours<'a> {
    assessment: &'a Assessment<'a>,
    own: InstanceId,
    after: Option<Instant>,
}

impl Others for Neighbours<'_> {
    fn holder(&self, ip: IpAddr) -> Result<Option<Arc<str>>, Need> {
        let this = self.assessment;
        for other in this.cluster.holders(ip).filter(|other| other.node.name != this.node.name) {
            let instance = if let Provider::Linode(id) = other.node.provider { Some(id) } else { other.instance };
            let runs = match instance {
                Some(id) if id == self.own => false,
                Some(id) => {
                    let row = this
                        .record(id)
                        .and_then(|record| record.instance.as_ref()?.since(self.after.max(record.changed)));
                    row.ok_or(Need::Peer(id))?.as_ref().is_some_and(|instance| instance.power == Power::Running)
                }
                // Of a machine elsewhere, only its kubelet can tell.
                None => other.node.ready == Ready::True,
            };
            if runs {
                return Ok(Some(other.node.name.clone()));
            }
        }
        Ok(None)
    }

    fn owner(&self, ip: IpAddr) -> Result<Option<decision::Owner>, Need> {
        if ip.is_ipv6() || !crate::model::address::is_public(ip) {
            return Ok(None);
        }
        let known = self.assessment.inventory.facts.owners.get(&ip).and_then(|owner| owner.since(self.after));
        let id = known.ok_or(Need::Owner(ip))?.filter(|id| *id != self.own);
        Ok(id.map(|id| decision::Owner { id, label: id.to_string().into(), node: None }))
    }
}
