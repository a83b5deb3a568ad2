//! Which NodeBalancers and firewalls a Service may write to.
//!
//! Whoever may edit a Service can write its annotations, and backups copy them. So an annotation only says where to
//! look. The right to write comes from the status, which an editor cannot set, or from Linode.

mod adoption;
mod firewalls;
mod objection;
mod occupants;
mod reports;
mod rights;
mod status;
mod ties;

use std::collections::{BTreeMap, BTreeSet};

pub use adoption::Acquisition;
pub use firewalls::other_owner;
use objection::Objection;
pub use occupants::is_node;
pub use reports::{unnamed_balancers, unnamed_firewalls};
pub use rights::{DeletableId, Held, HeldId, OwnFirewallId};
use status::Verdict;
pub use ties::is_in_status;
use ties::{Tie, Ties};

use super::{
    Need, Plan, Scene,
    annotations::{self, Given, Lookup, Reader},
    directory::named_id,
    labels,
};
use crate::load_balancers::model::{Balancer, BalancerId, Firewall, Record, Service, Target};

pub struct Ownership<'a> {
    /// It is in the status, or was made for the Service.
    pub serving: Option<Held<'a>>,
    /// Adopted, and to be published once it is ready.
    pub target: Option<Held<'a>>,
    /// The target of a move that was called off.
    pub abandoned: Option<Held<'a>>,
    /// They served the Service before it moved.
    pub leaving: Vec<Held<'a>>,
    pub acquisition: Acquisition<'a>,
    /// All of this, as it is to be stored.
    pub record: Record,
    /// The Service's status is another Service's, as after a restore.
    pub is_copy: bool,
    firewalls: Vec<&'a Firewall>,
}

/// What becomes of a NodeBalancer that the Service is done with.
pub enum Fate<'a> {
    /// Another Service's status names it too, as the Go CCM allowed.
    Shared,
    PassesTo(&'a Service),
    Preserved,
    Deleted(DeletableId),
}

impl<'a> Ownership<'a> {
    /// `None` while it cannot be told, or if the Service is another controller's. The plan then says why.
    pub fn of(scene: &Scene<'a>, plan: &mut Plan) -> Option<Self> {
        let service = scene.service;
        let mut ties = Ties::of(service, scene.account);
        if let Some(problem) = status::foreign_address(scene, &ties) {
            plan.problems.push(problem);
            return None;
        }
        plan.involved.extend(ties.in_status.iter().map(|balancer| balancer.id).chain(ties.copied));
        let is_status_unknown = !service.marks.ingress.is_empty() && ties.in_status.is_empty() && ties.copied.is_none();
        let lost = settle_status(scene, &mut ties, plan)?;

        let mut ownership = Self::holding(scene, &ties);
        // An ID in the record is read directly. Without one, only a search shows that an earlier attempt left nothing.
        let has_begun = service.marks.finalizer || !service.marks.ingress.is_empty();
        if has_begun && ownership.held().next().is_none() && lost.is_none() {
            plan.needs.insert(Need::Search);
        }
        // The record counts only unless the status names another NodeBalancer, which may be missing from the listing.
        if is_status_unknown && ownership.held().next().is_some() {
            plan.needs.extend([Need::Search, Need::Witness]);
        }
        plan.involved.extend(ownership.held().map(|balancer| balancer.id));
        if service.wants_balancer {
            ownership.acquisition = ownership.acquire(scene, &ties, lost.as_ref(), plan);
        }
        let held = Vec::from_iter(ownership.held().map(|balancer| balancer.id));
        ownership.firewalls = firewalls::own(scene, &held);
        ownership.record = ownership.record(scene, &ties, &held, lost.is_some());
        plan.notices.extend(reports::left_behind(scene, &ties, &ownership));
        Some(ownership)
    }

    /// Gives each NodeBalancer that the Service holds its role.
    fn holding(scene: &Scene<'a>, ties: &Ties<'a>) -> Self {
        let record = &scene.service.marks.record;
        let tied = scene.account.balancers.values().filter_map(|balancer| Some((ties.claim(balancer)?, balancer)));
        let held = Vec::from_iter(tied.filter(|(_, balancer)| ties.objection(scene, balancer).is_none()));
        let by_id = |id: Option<BalancerId>| held.iter().find(|(_, it)| Some(it.id) == id).map(|(_, it)| Held(it));
        let by_claim = |wanted: Tie| held.iter().rfind(|(claim, _)| *claim == wanted).map(|(_, it)| Held(it));

        let mut leaving = Vec::from_iter(record.leaving.iter().filter_map(|id| by_id(Some(*id))));
        let serving = by_id(ties.in_status.first().map(|balancer| balancer.id))
            .or(by_id(record.id))
            .or(by_claim(Tie::Created))
            .or(by_claim(Tie::Label).filter(|_| by_claim(Tie::Tag).is_none()))
            .or(leaving.last().copied());
        leaving.retain(|old| Some(*old) != serving);
        leaving.extend(left_by_earlier_release(scene, ties, serving));

        let adopted = by_id(record.target_id()).or(by_claim(Tie::Tag)).filter(|it| Some(*it) != serving);
        let wanted = match scene.desired.named {
            _ if !scene.service.wants_balancer => None,
            Some(id) => by_id(Some(id)).filter(|named| Some(*named) != serving),
            None => adopted.filter(|_| serving.is_none() || has_unreadable_id(scene.service)),
        };
        // One that has served the Service is retired like any other.
        let abandoned = adopted.filter(|it| Some(*it) != wanted && !leaving.contains(it));
        Self {
            serving,
            // The record has room for one target, so the old move is undone first.
            target: wanted.filter(|_| abandoned.is_none()),
            abandoned,
            leaving,
            acquisition: Acquisition::Nothing,
            record: Record::default(),
            is_copy: ties.copied.is_some(),
            firewalls: Vec::new(),
        }
    }

    fn acquire(
        &self,
        scene: &Scene<'a>,
        ties: &Ties<'a>,
        lost: Option<&(&Balancer, Objection)>,
        plan: &mut Plan,
    ) -> Acquisition<'a> {
        if let Some((balancer, objection)) = lost {
            plan.problems.push(objection.loss(balancer));
        }
        let is_settled = |id| self.held().any(|it| it.id == id) || lost.is_some_and(|(it, _)| it.id == id);
        match scene.desired.named {
            _ if self.abandoned.is_some() => Acquisition::Nothing,
            Some(id) if !is_settled(id) => adoption::named(scene, ties, id, plan),
            None if self.held().next().is_none() && lost.is_none() => adoption::unnamed(scene, ties, plan),
            _ => Acquisition::Nothing,
        }
    }

    pub fn held(&self) -> impl Iterator<Item = Held<'a>> {
        self.serving.into_iter().chain(self.target).chain(self.abandoned).chain(self.leaving.iter().copied())
    }

    fn record(&self, scene: &Scene<'a>, ties: &Ties<'a>, held: &[BalancerId], has_lost: bool) -> Record {
        let (service, before) = (scene.service, &scene.service.marks.record);
        let serving = self.serving.map(|balancer| balancer.id);
        let target = match self.target.or(self.abandoned) {
            Some(target) if before.target_id() != Some(target.id) => Some(Target::new(target.id)),
            Some(_) => before.target.clone(),
            // One that was lost by a tag stays, so that it is not adopted back.
            None => before.target.clone().filter(|target| {
                let balancer = scene.account.balancers.get(&target.id);
                scene.desired.named == Some(target.id) && balancer.is_some_and(|it| ties.barred_from(it).is_some())
            }),
        };
        // Once the record names no other, a label or tag would make these the Service's again.
        let is_left = |balancer: &&Balancer| {
            let is_marked = labels::is_for(&balancer.label, service) || labels::is_tagged_for(balancer, service);
            is_marked && ties.barred_from(balancer).is_none()
        };
        let left = scene.account.balancers.values().filter(is_left).map(|balancer| balancer.id);
        let taken_over = serving.filter(|_| serving != before.id && !ties.in_status.is_empty());
        let is_gone = before.id.is_some_and(|id| !scene.account.balancers.contains_key(&id));
        let is_same = serving.is_some() && serving == before.id;
        Record {
            id: serving.or(before.id.filter(|_| has_lost || is_gone)),
            label: before.label.clone().filter(|_| serving.is_none()),
            target,
            leaving: self.leaving.iter().map(|balancer| balancer.id).collect(),
            preserved: before.preserved.iter().copied().chain(left).filter(|id| !held.contains(id)).collect(),
            own_firewalls: BTreeSet::from_iter(self.firewalls.iter().map(|firewall| firewall.id)),
            attached_firewalls: firewalls::attached(scene, held, taken_over),
            backends: before.backends.filter(|_| is_same),
            ports: if is_same { before.ports.clone() } else { BTreeMap::new() },
        }
    }

    /// Each that has served the Service, or was made for it, and is no longer needed.
    pub fn retiring(&self, scene: &Scene<'a>) -> Vec<(Held<'a>, Fate<'a>)> {
        let unwanted = self.serving.filter(|_| !scene.service.wants_balancer);
        let leaving = self.leaving.iter().copied().filter(|old| Some(*old) != self.target);
        unwanted.into_iter().chain(leaving).map(|balancer| (balancer, fate(scene, balancer))).collect()
    }
}

/// Leaves in `claims` only what the status bears out. Returns the NodeBalancer that the Service has lost, if any.
#[expect(clippy::option_option, reason = "the outer one is for when it cannot be told")]
fn settle_status<'a>(
    scene: &Scene<'a>,
    ties: &mut Ties<'a>,
    plan: &mut Plan,
) -> Option<Option<(&'a Balancer, Objection)>> {
    let recorded = scene.service.marks.record.id;
    let verdict = status::judge(scene, ties, plan)?;
    ties.in_status.clear();
    Some(match verdict {
        Verdict::Held(balancer) => {
            ties.in_status.push(balancer);
            ties.record_is_outdated = recorded != Some(balancer.id);
            None
        }
        Verdict::Lost(balancer, objection) => Some((balancer, objection)),
        Verdict::Nothing => {
            // A stranger's address in the status is put right. But nothing is deleted on such a record.
            ties.record_is_outdated &= !scene.service.wants_balancer;
            let recorded = recorded.and_then(|id| scene.account.balancers.get(&id));
            recorded.and_then(|balancer| Some((balancer, ties.barred_from(balancer)?)))
        }
    })
}

/// Such a `nodebalancer-id` may still be meant for the target of a move.
fn has_unreadable_id(service: &Service) -> bool {
    Reader::new(service).read("nodebalancer-id", annotations::id) == Given::Unreadable
}

/// 0.2.0 kept its record in the annotation. What that lists as left behind counts where Linode's label bears it out.
fn left_by_earlier_release<'a>(scene: &Scene<'a>, ties: &Ties<'a>, serving: Option<Held<'a>>) -> Vec<Held<'a>> {
    let Some(hint) = scene.service.sole_hint() else { return Vec::new() };
    if serving.is_none_or(|serving| hint.id != Some(serving.id)) {
        return Vec::new();
    }
    let is_borne_out = |old: &&Balancer| {
        labels::is_for(&old.label, scene.service) && hint.id != Some(old.id) && ties.objection(scene, old).is_none()
    };
    hint.leaving.iter().filter_map(|id| scene.account.balancers.get(id)).filter(is_borne_out).map(Held).collect()
}

fn fate<'a>(scene: &Scene<'a>, balancer: Held<'a>) -> Fate<'a> {
    let others = Vec::from_iter(ties::of_others(scene, &balancer));
    if others.iter().any(|other| other.service.wants_balancer && other.claim(&balancer) >= Some(Tie::Status)) {
        return Fate::Shared;
    }
    let is_successor = |other: &&Ties<'a>| {
        other.service.namespace == scene.service.namespace && named_id(other.service) == Some(balancer.id)
    };
    let waiting = others.iter().filter(|other| other.service.wants_balancer).filter(is_successor);
    match waiting.max_by_key(|other| other.seniority()) {
        Some(successor) => Fate::PassesTo(successor.service),
        None if scene.desired.preserve => Fate::Preserved,
        None => Fate::Deleted(DeletableId::grant(balancer.id)),
    }
}
