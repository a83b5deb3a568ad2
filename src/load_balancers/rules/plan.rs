//! From a Service, the Nodes and the account to what should be written.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::Arc,
    time::Duration,
};

use super::{
    Account, Cause, Desired, Directory, Member, Options, Part, Path, Problem, Reason, Urgency, Write, creation,
    desired::Access,
    marks,
    member::Absence,
    moving,
    ownership::{Acquisition, Ownership},
    retirement, serving,
};
use crate::load_balancers::model::{BalancerId, Certificate, Duty, FirewallId, Marks, SecretError, Service};

/// Undoing one move and making another takes ten plans. More would mean that the writes do not have their effect.
pub const MOST_ROUNDS: usize = 12;

#[derive(Clone, Copy)]
pub struct Scene<'a> {
    pub service: &'a Service,
    pub desired: &'a Desired,
    pub options: &'a Options,
    /// How long this leader has known the Service.
    pub age: Duration,
    pub services: &'a Directory,
    pub members: &'a BTreeMap<Arc<str>, Member>,
    /// Those that were initialized when this leader's term began, as they were then.
    pub members_at_start: &'a BTreeMap<Arc<str>, Member>,
    pub cause: Cause,
    pub account: &'a Account,
    /// For each of [`Desired::secrets`], its certificate or why there is none.
    pub certificates: &'a BTreeMap<String, Result<Arc<Certificate>, SecretError>>,
}

/// A read that must come before a plan is carried out. After the read, plan again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    /// A name is not among the VPCs and subnets that are known.
    Vpcs,
    /// Each of [`Plan::involved`], read directly.
    Balancers,
    /// A search by status and label, since an absence from an old listing proves nothing.
    Search,
    /// A NodeBalancer's backends, and the Linodes that have their addresses.
    Occupants(BalancerId),
    /// Which firewall is the account's default, and what that is attached to.
    DefaultFirewall,
    /// One whose rules are about to change. Unlike the next, this is no paged read.
    Firewall(FirewallId),
    /// The firewalls that are attached to its NodeBalancers or are its own.
    Firewalls,
    /// That the token sees the instance of a Ready Node: in a wrong account everything looks absent. It comes last,
    /// so that it vouches for the reads before it.
    Witness,
}

#[derive(Debug, Default)]
pub struct Plan {
    /// The one that serves the Service.
    pub balancer: Option<BalancerId>,
    /// The region and the kind of its backends, or of those that a new one would get.
    pub placement: Option<(String, Path)>,
    pub needs: BTreeSet<Need>,
    /// Those that the Service holds or asks for.
    pub involved: BTreeSet<BalancerId>,
    /// Still to be read, outside the reconcile. The writes do not depend on that.
    pub unread: BTreeMap<Part, Urgency>,
    /// To be on the Service before any write, so that the next leader finds whatever was begun.
    pub marks: Marks,
    /// The writes of a chain go in order; see [`Write::depends_on`]. Chains do not depend on each other.
    pub chains: Vec<Vec<Write>>,
    pub problems: Vec<Problem>,
    /// After this long, the ports of `balancer` are to be counted for [`Account::set_tallies`].
    pub recheck: Option<Duration>,
    /// To be said once, when the new record is written.
    pub notices: Vec<Problem>,
    /// A problem may end without any event, so the Service is retried with backoff.
    pub awaits_silent_change: bool,
    pub again_after: Option<Duration>,
}

impl Plan {
    /// In an order that is safe to carry out one by one.
    pub fn writes(&self) -> impl Iterator<Item = &Write> {
        self.chains.iter().flatten()
    }

    pub fn has_failure(&self) -> bool {
        self.problems.iter().any(|problem| problem.reason.is_failure())
    }

    /// A Node's address as a backend, or why it has none. `None` if that depends on a kind that is not known yet.
    pub fn backend(&self, desired: &Desired, member: &Member) -> Option<Result<IpAddr, Absence>> {
        let selector = desired.selector.clone().unwrap_or_default();
        match &self.placement {
            Some((region, path)) => Some(member.address(&selector, region, *path)),
            None => member.absence(&selector).map(Err),
        }
    }

    pub(super) fn add_chain(&mut self, chain: Vec<Write>) {
        if !chain.is_empty() {
            self.chains.push(chain);
        }
    }

    pub(super) fn accept<T>(&mut self, result: Result<T, Problem>) -> Option<T> {
        result.map_err(|problem| self.problems.push(problem)).ok()
    }
}

pub fn plan(scene: &Scene<'_>) -> Plan {
    let service = scene.service;
    if service.duty == Duty::Wait {
        return Plan { marks: service.marks.clone(), problems: vec![former_class(service)], ..Plan::default() };
    }
    let mut plan = Plan { marks: service.marks.clone(), problems: scene.desired.problems.clone(), ..Plan::default() };
    confirm_absences(scene, &mut plan);
    let Some(ownership) = Ownership::of(scene, &mut plan) else { return plan };
    if service.wants_balancer {
        provide(scene, &ownership, &mut plan);
    } else {
        retirement::release(scene, &ownership, &mut plan);
    }
    marks::complete(service, &mut plan);
    plan
}

fn former_class(service: &Service) -> Problem {
    let message = format!(
        "the controller for Services {} has yet to clean up this one's earlier NodeBalancer. Run it, or remove the \
         finalizer {} and see to that NodeBalancer yourself",
        service.class,
        service.class.finalizer()
    );
    Problem::new(Reason::NodeBalancerInUse, message)
}

/// What the Service names and the last listing lacked is read directly.
fn confirm_absences(scene: &Scene<'_>, plan: &mut Plan) {
    let (service, account) = (scene.service, scene.account);
    let record = &service.marks.record;
    plan.involved.extend(record.balancers().chain(scene.desired.named.filter(|_| service.wants_balancer)));
    plan.involved.extend(service.copied_id());
    if plan.involved.iter().any(|id| !account.balancers.contains_key(id)) {
        plan.needs.insert(Need::Balancers);
    }
    let is_unwanted = |id: &&FirewallId| scene.desired.access != Some(Access::Firewall(**id));
    let mut firewalls = record.own_firewalls.iter().chain(record.attached_firewalls.iter().filter(is_unwanted));
    if firewalls.any(|id| !account.firewalls.contains_key(id)) {
        plan.needs.insert(Need::Firewalls);
    }
}

fn provide(scene: &Scene<'_>, ownership: &Ownership<'_>, plan: &mut Plan) {
    plan.problems.extend(super::ports::certificate_problems(scene));
    plan.balancer = ownership.serving.or(ownership.target).map(|balancer| balancer.id);
    if ownership.held().next().is_some() {
        marks::set_record(plan, ownership);
    }
    if let Some(balancer) = ownership.serving {
        serving::serve(scene, ownership, balancer, plan);
        retirement::retire(scene, ownership, plan);
    }
    moving::undo(scene, ownership, plan);
    if let Some(target) = ownership.target {
        moving::advance(scene, ownership, target, plan);
    }
    match ownership.acquisition {
        Acquisition::Nothing => {}
        Acquisition::Adopt(balancer) => moving::adopt(scene, balancer, plan),
        Acquisition::Create => creation::create(scene, ownership, plan),
    }
}
