//! Chooses a Node's addresses, and records why each candidate is in or out.

use std::{collections::BTreeSet, net::IpAddr};

use super::{
    Candidate, LeftOut, Level, Network, Networks, Others, Policy, Problem, Source, advice::Rejection, candidate,
    claims::Claims, sources::Sources, status::Status,
};
use crate::model::{
    Address, AddressType, Instance, InstanceId, Interfaces, Node, Routes, Vpc,
    address::{is_private, is_public},
};

#[derive(Clone, Copy)]
pub struct Machine<'a> {
    pub instance: &'a Instance,
    pub interfaces: &'a Interfaces,
    pub routes: Option<&'a Routes>,
    pub vpcs: &'a [Vpc],
}

/// A fact that few decisions depend on, so it is read only when one does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    Routes,
    Owner(IpAddr),
    /// Whether this instance, whose Node holds an address, still has a right to it.
    Peer(InstanceId),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Choice {
    pub claims: Claims,
    /// In order of rank, with those left out among them. A public address can appear once for each type.
    pub candidates: Vec<Candidate>,
    /// The non-public addresses that the API lists on the instance's active interfaces, published or not, but for those
    /// that the declaration displaces. No other Node may infer or declare them.
    pub carried: Vec<IpAddr>,
    /// When set, only [`super::Change::refuse`] may use the candidates.
    pub refusal: Option<Problem>,
    /// Worth a Warning, but the candidates stand.
    pub warning: Option<Problem>,
}

impl Choice {
    pub fn published(&self) -> impl Iterator<Item = &Candidate> {
        self.candidates.iter().filter(|candidate| candidate.is_published())
    }

    pub fn addresses(&self) -> Vec<Address> {
        self.published().map(|candidate| candidate.address).collect()
    }

    pub fn first_internal(&self) -> Option<&Candidate> {
        self.published().find(|candidate| candidate.is_internal())
    }

    /// Each candidate, with its place from 1 among the published addresses of its type.
    pub fn places(&self) -> impl Iterator<Item = (&Candidate, Option<usize>)> {
        let (mut internal, mut external) = (1.., 1..);
        self.candidates.iter().map(move |candidate| {
            let counter = if candidate.is_internal() { &mut internal } else { &mut external };
            (candidate, if candidate.is_published() { counter.next() } else { None })
        })
    }

    /// The entries of the Node's status that this choice would remove.
    pub fn removed_from<'a>(&'a self, node: &'a Node) -> impl Iterator<Item = &'a Address> {
        let published: BTreeSet<_> = self.published().map(Candidate::ip).collect();
        node.addresses.iter().filter(move |address| !published.contains(&address.ip))
    }
}

pub fn choose(node: &Node, machine: Machine<'_>, others: &dyn Others, policy: &Policy) -> Result<Choice, Need> {
    let status = Status::of(node);
    let sources = &Sources::of(node);
    let decide = |claims: &Claims| Case { node, status: &status, sources, machine, others, policy, claims }.choose();
    let claims = Claims::read(node, sources, &machine);
    let Some(with_private_ip) = claims.with_private_ip(node, &machine) else { return decide(&claims) };
    let declared = decide(&with_private_ip)?;
    if node.is_new() || with_private_ip.unreadable.is_some() {
        return Ok(declared);
    }

    // `private-ip` may have been set for NodeBalancers alone, so it must not disturb a Node that works.
    let present = status.established(AddressType::Internal);
    let first = |choice: &Choice| match choice.refusal {
        Some(_) => present,
        None => choice.first_internal().map(Candidate::ip),
    };
    let undeclared = decide(&claims)?;
    let moves = first(&declared) != present && first(&declared) != first(&undeclared);
    Ok(if moves || declared.refusal.is_some() { undeclared } else { declared })
}

/// The inputs of one decision.
pub(super) struct Case<'a> {
    pub node: &'a Node,
    pub status: &'a Status,
    pub sources: &'a Sources,
    pub machine: Machine<'a>,
    pub others: &'a dyn Others,
    pub policy: &'a Policy,
    pub claims: &'a Claims,
}

impl Case<'_> {
    pub fn routes(&self) -> Result<&Routes, Need> {
        self.machine.routes.ok_or(Need::Routes)
    }

    /// The place of an address in a flag's list. One that may be on any of several VLANs takes the best of their
    /// places if a claim names it or it is the Node's first already. Otherwise the list must name them all.
    pub fn place(&self, list: &[Networks], candidate: &Candidate, is_first: bool) -> Option<usize> {
        let places = Networks::places(list, candidate, self.machine.vpcs);
        if is_first || self.claims.contains(candidate.ip()) {
            places.into_iter().flatten().min()
        } else {
            places.into_iter().try_fold(0, |worst, place| Some(worst.max(place?)))
        }
    }

    /// Whether public addresses are InternalIPs as well. `--require-networks` adds them only to a new Node.
    pub fn has_public_internal_ips(&self) -> bool {
        let has_one = || {
            let listed = candidate::listed(&self.machine);
            let public = Vec::from_iter(listed.iter().filter(|candidate| candidate.is_public()).map(Candidate::ip));
            let was_public = |ip| is_public(ip) && self.status.has(Address { kind: AddressType::External, ip });
            let mut internal = self.node.addresses.iter().filter(|address| address.kind == AddressType::Internal);
            internal.any(|address| public.contains(&address.ip) || was_public(address.ip))
        };
        self.policy.preferences.contains(&Networks::Public)
            || (self.policy.required.contains(&Networks::Public) && (self.node.is_new() || has_one()))
    }

    pub fn rejection<'a>(&'a self, ip: IpAddr, candidates: &'a [Candidate]) -> Rejection<'a> {
        let Self { node, claims, machine, policy, .. } = *self;
        Rejection { ip, node, claims, machine, policy, candidates }
    }

    fn choose(&self) -> Result<Choice, Need> {
        let listed = candidate::listed(&self.machine);
        let is_carried = |c: &&Candidate| c.is_published() && c.is_internal() && !self.is_displaced_by_declaration(c);
        let carried = listed.iter().filter(is_carried).map(Candidate::ip).collect();

        let mut candidates = self.gather(listed)?;
        self.apply_external_subnet(&mut candidates);
        for candidate in &mut candidates {
            if self.policy.excludes(candidate, self.machine.vpcs) {
                candidate.left_out = Some(LeftOut::Excluded);
            } else if self.is_displaced_by_declaration(candidate) {
                candidate.leave_out(LeftOut::DisplacedByDeclaration);
            }
        }
        self.stay_on_public_addresses(&mut candidates);
        candidates.extend(self.internal_copies(&candidates));
        self.sort(&mut candidates);
        let node_ips = self.typed_node_ips(&candidates);
        for candidate in candidates.iter_mut().filter(|c| self.is_displaced_by_node_ip(c.address, &node_ips)) {
            candidate.leave_out(LeftOut::DisplacedByNodeIp);
        }
        let failed = self.failed_claim(&candidates);
        let contested = self.yield_to_holders(&mut candidates)?;

        let refusal = if let Some(field) = self.claims.unreadable {
            Some(Problem::unreadable(self.node, field))
        } else if let Some(failed) = failed {
            Some(self.reject(failed, &mut candidates)?)
        } else if contested.is_some() {
            contested
        } else if let Some(unmet) = self.unmet_requirement(&candidates) {
            Some(unmet)
        } else if !candidates.iter().any(Candidate::is_published) {
            Some(Problem::no_address(self.node, &self.machine, &candidates))
        } else {
            None
        };
        let warning = if refusal.is_none() { self.warning(&candidates)? } else { None };
        Ok(Choice { claims: self.claims.clone(), candidates, carried, refusal, warning })
    }

    fn gather(&self, mut candidates: Vec<Candidate>) -> Result<Vec<Candidate>, Need> {
        for candidate in &mut candidates {
            let ip = candidate.ip();
            match candidate.left_out {
                Some(LeftOut::Inactive | LeftOut::NoPublicInterface) if self.claims.contains(ip) => {
                    candidate.left_out = None;
                }
                // An unbooted row volunteers nothing, but vouches for what the Node reports.
                Some(LeftOut::Inactive) if self.status.has_ip(ip) => {
                    candidate.left_out = self.is_replaced(ip)?.then_some(LeftOut::Stale);
                }
                _ => {}
            }
        }
        let in_status = self.node.addresses.iter().filter(|address| address.kind == AddressType::Internal);
        let reported = (self.claims.declared.iter().map(|ip| (*ip, Source::Annotation)))
            .chain(self.claims.node_ips.iter().map(|ip| (*ip, Source::NodeIp)))
            .chain(in_status.map(|address| (address.ip, Source::Status)));
        let mut seen: BTreeSet<_> = candidates.iter().map(Candidate::ip).collect();
        for (ip, source) in reported {
            if seen.insert(ip) {
                candidates.push(self.unlisted(ip, source)?);
            }
        }
        Ok(candidates)
    }

    /// The node-ips, under each type that they have.
    fn typed_node_ips(&self, candidates: &[Candidate]) -> Vec<Address> {
        candidates.iter().filter(|c| self.claims.node_ips.contains(&c.ip())).map(|c| c.address).collect()
    }

    /// The Go CCM applies the subnet to no VPC or VLAN address, so one that can stay internal does.
    fn apply_external_subnet(&self, candidates: &mut [Candidate]) {
        let apply = |candidate: &mut Candidate, node_ips: &[Address]| {
            let ip = candidate.ip();
            let inside = candidate.source == Source::Api && is_private(ip) && self.policy.is_external(ip);
            let relied_on = candidate.network != Network::Private
                && !self.node.is_new()
                && self.status.has(candidate.address)
                && !self.is_displaced_by_node_ip(candidate.address, node_ips);
            if inside && !relied_on {
                candidate.address.kind = AddressType::External;
            }
        };
        // The node-ips go first, because what they displace depends on their type.
        for candidate in candidates.iter_mut().filter(|c| self.claims.node_ips.contains(&c.ip())) {
            apply(candidate, &[]);
        }
        let mut node_ips = self.typed_node_ips(candidates);
        node_ips.extend(self.typed_node_ips(&self.internal_copies(candidates)));
        for candidate in candidates {
            apply(candidate, &node_ips);
        }
    }

    /// What `public` in `--prefer-networks` adds.
    fn internal_copies(&self, candidates: &[Candidate]) -> Vec<Candidate> {
        if !self.has_public_internal_ips() {
            return Vec::new();
        }
        (candidates.iter().filter(|c| c.is_published() && c.is_public()))
            .map(|candidate| Candidate {
                address: Address { kind: AddressType::Internal, ip: candidate.ip() },
                network: Network::Public,
                ..candidate.clone()
            })
            .collect()
    }

    fn is_displaced_by_declaration(&self, candidate: &Candidate) -> bool {
        let ip = candidate.ip();
        let displaces = |declared: &IpAddr| match candidate.level {
            Some(Level::Inferred) => declared.is_ipv4() == ip.is_ipv4() && !self.policy.trusts(ip),
            _ => (self.machine.interfaces.vlans())
                .any(|(.., net)| net.is_some_and(|net| net.addr() == ip && net.contains(declared))),
        };
        !self.claims.contains(ip) && self.claims.declared.iter().any(displaces)
    }

    /// Volunteering a VLAN or VPC address would move a cluster that runs on public addresses.
    fn stay_on_public_addresses(&self, candidates: &mut [Candidate]) {
        let external: BTreeSet<_> = candidates.iter().filter(|c| !c.is_internal()).map(Candidate::ip).collect();
        let unasked = |candidate: &Candidate| {
            let ip = candidate.ip();
            matches!(candidate.network, Network::Vlan(_) | Network::Vpc(_))
                && !self.claims.contains(ip)
                && !self.status.has_ip(ip)
                && self.named_vpc(candidate).is_none()
                && self.place(&self.policy.preferences, candidate, false).is_none()
                && !(self.node.is_new() && self.required_place(candidate, false).is_some())
        };
        let (node_ips, status) = (&self.claims.node_ips, &self.node.addresses);
        let by_node_ip = !node_ips.is_empty() && node_ips.iter().all(|ip| external.contains(ip));
        // A Node that gains an InternalIP in any case has left the public addresses; a second pass would see that.
        let by_status = !self.node.is_new()
            && !status.is_empty()
            && candidates.iter().any(|c| c.is_published() && !c.is_internal() && !unasked(c))
            && status.iter().all(|address| address.kind == AddressType::External || external.contains(&address.ip))
            && candidates.iter().filter(|c| c.is_published() && c.is_internal()).all(unasked);
        if by_node_ip || by_status {
            for candidate in candidates.iter_mut().filter(|c| unasked(c)) {
                candidate.leave_out(LeftOut::PublicCluster);
            }
        }
    }

    fn is_displaced_by_node_ip(&self, address: Address, node_ips: &[Address]) -> bool {
        let single = self.claims.node_ips.len() == 1;
        let displaces = |node_ip: &Address| {
            node_ip.kind == address.kind && (single || node_ip.ip.is_ipv4() == address.ip.is_ipv4())
        };
        !self.policy.keep_secondary && !node_ips.contains(&address) && node_ips.iter().any(displaces)
    }

    /// The place of an address that may not be dropped in silence, and cannot be published.
    fn failed_claim(&self, candidates: &[Candidate]) -> Option<usize> {
        let first = candidates.iter().find(|c| c.is_published() && c.is_internal());
        // Whoever names a new first InternalIP means the old one to go.
        let is_corrected = first.is_some_and(|first| self.claims.contains(first.ip()));
        let relied_on = if is_corrected { None } else { self.status.established(AddressType::Internal) };
        candidates.iter().position(|candidate| {
            let ip = candidate.ip();
            match candidate.left_out {
                Some(LeftOut::NotOnInstance | LeftOut::OwnedBy(_) | LeftOut::Unusable | LeftOut::Shared) => {
                    self.claims.contains(ip) || relied_on == Some(ip)
                }
                Some(LeftOut::Excluded) => self.claims.node_ips.contains(&ip),
                _ => false,
            }
        })
    }

    /// Finds out whose address it is, since that decides which fixes are safe to offer.
    fn reject(&self, failed: usize, candidates: &mut [Candidate]) -> Result<Problem, Need> {
        let ip = candidates[failed].ip();
        if candidates[failed].left_out == Some(LeftOut::NotOnInstance) {
            if let Some(owner) = self.others.owner(ip)? {
                candidates[failed].left_out = Some(LeftOut::OwnedBy(Box::new(owner)));
            } else if let Some(holder) = self.others.holder(ip)? {
                candidates[failed].left_out = Some(LeftOut::HeldBy(holder));
            }
        }
        let rejection = self.rejection(ip, candidates);
        Ok(match &candidates[failed].left_out {
            Some(LeftOut::NotOnInstance) | None => rejection.unproven(self.vpc_prefix_around(ip)?.is_some()),
            Some(why) => rejection.ruled_out(why),
        })
    }

    /// Leaves out other Nodes' first InternalIPs. That is a problem if one is a node-ip or would have come first.
    fn yield_to_holders(&self, candidates: &mut [Candidate]) -> Result<Option<Problem>, Need> {
        let first = candidates.iter().find(|c| c.is_published() && c.is_internal()).map(Candidate::ip);
        let kept = first.filter(|_| first == self.status.established(AddressType::Internal));
        let mut contested = None;
        for candidate in candidates.iter_mut().filter(|c| c.is_published() && Some(c.ip()) != kept) {
            let ip = candidate.ip();
            let holder = if first == Some(ip) { self.others.staying_holder(ip)? } else { self.others.holder(ip)? };
            if let Some(holder) = holder {
                if first == Some(ip) || self.claims.node_ips.contains(&ip) {
                    contested.get_or_insert((ip, holder.clone()));
                }
                candidate.leave_out(LeftOut::HeldBy(holder));
            }
        }
        Ok(contested.map(|(ip, holder)| self.rejection(ip, candidates).in_use(&holder)))
    }
}
