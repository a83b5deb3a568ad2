//! From a Service, the Nodes and the account to what should be written.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::Arc,
};

use super::{
    Account, Member, Options, Path, Problem, Reason, Wish, Write, creation, identity, member::Absence, networks,
    retirement, serving, wish::Access,
};
use crate::model::balancing::{Balancer, BalancerId, Certificate, FirewallId, Marks, Service};

#[derive(Clone, Copy)]
pub struct Scene<'a> {
    pub service: &'a Service,
    pub wish: &'a Wish,
    pub options: &'a Options,
    /// Every Service that has or wants a NodeBalancer.
    pub services: &'a [&'a Service],
    pub members: &'a BTreeMap<Arc<str>, Member>,
    pub account: &'a Account,
    /// For each of [`Wish::secrets`], its certificate or why there is none.
    pub certificates: &'a BTreeMap<String, Result<Arc<Certificate>, String>>,
}

/// A read that must come before a plan is carried out. After the read, plan again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    /// A name is not among the VPCs and subnets that are known.
    Vpcs,
    /// The NodeBalancers that the Service names by ID, each read directly.
    Balancers,
    /// A search by status and label, since an absence from an old listing proves nothing.
    Search,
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
    /// The ports of `balancer`, or the IDs of their backends, are still to be read. The writes do not depend on that.
    pub lacks_details: bool,
    /// To be on the Service before any write, so that the next leader finds whatever was begun.
    pub marks: Marks,
    /// The writes of a chain go in order; see [`Write::depends_on`]. Chains do not depend on each other.
    pub chains: Vec<Vec<Write>>,
    /// The end of the NodeBalancers that the Service has left. A later plan has these as a chain.
    pub afterwards: Vec<Write>,
    pub problems: Vec<Problem>,
    /// After this long, the ports of `balancer` are to be counted for [`Account::set_tallies`].
    pub recheck: Option<std::time::Duration>,
}

impl Plan {
    /// In an order that is safe to carry out one by one.
    pub fn writes(&self) -> impl Iterator<Item = &Write> {
        self.chains.iter().flatten().chain(&self.afterwards)
    }

    pub fn has_failure(&self) -> bool {
        self.problems.iter().any(|problem| problem.reason.is_failure())
    }

    /// A Node's address as a backend, or why it has none. `None` while the kind of backend is not known.
    pub fn backend(&self, wish: &Wish, member: &Member) -> Option<Result<IpAddr, Absence>> {
        let (region, path) = self.placement.as_ref()?;
        Some(member.address(&wish.selector.clone().unwrap_or_default(), region, *path))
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
    let mut plan = plan_writes(scene);
    super::marks::complete(scene.service, &mut plan);
    plan
}

fn plan_writes(scene: &Scene<'_>) -> Plan {
    let (service, wish) = (scene.service, scene.wish);
    let mut plan = Plan { marks: service.marks.clone(), problems: wish.problems.clone(), ..Plan::default() };
    let record = &service.marks.record;
    let mut named_by_id = record.id.iter().chain(&record.leaving).chain(&wish.named);
    if named_by_id.any(|id| !scene.account.balancers.contains_key(id)) {
        plan.needs.insert(Need::Balancers);
    }
    let unwanted = |id: &&FirewallId| wish.access != Some(Access::Firewall(**id));
    if record
        .own_firewalls
        .iter()
        .chain(record.attached_firewalls.iter().filter(unwanted))
        .any(|id| !scene.account.firewalls.contains_key(id))
    {
        plan.needs.insert(Need::Firewalls);
    }
    if record.id.is_none() && networks::frontend_subnet(scene).is_err() {
        plan.needs.insert(Need::Vpcs);
    }
    let Some(held) = plan.accept(identity::held(scene)) else { return plan };
    // An ID in the record is read directly. Without one, only a search shows that an earlier attempt left nothing.
    if held.is_none() && (service.marks.finalizer || !service.marks.ingress.is_empty()) {
        plan.needs.insert(Need::Search);
    }
    if !service.wants_balancer {
        retirement::release(scene, held, &mut plan);
        return plan;
    }
    for (name, certificate) in scene.certificates {
        if let Err(why) = certificate {
            plan.problems.push(Problem::new(Reason::InvalidCertificate, format!("TLS Secret {name}: {why}")));
        }
    }

    if let Some(origin) = abandoned_move(scene) {
        serving::serve(scene, origin, None, &mut plan);
        return plan;
    }
    let named = wish.named.and_then(|id| plan.accept(named_balancer(scene, id)));
    let was_refused = held.is_some_and(|held| Some(held.id) == wish.named);
    let own = held.map(|held| identity::available(scene, held));
    match (named, own) {
        (Some(named), own) => serving::serve(scene, named, own.and_then(Result::ok), &mut plan),
        (None, Some(Ok(own))) => serving::serve(scene, own, Some(own), &mut plan),
        (None, Some(Err(problem))) if !was_refused => plan.problems.push(problem),
        (None, None) if wish.named.is_none() => creation::create(scene, &mut plan),
        (None, _) => {}
    }
    plan
}

fn named_balancer<'a>(scene: &Scene<'a>, id: BalancerId) -> Result<&'a Balancer, Problem> {
    let Some(balancer) = scene.account.balancers.get(&id) else {
        let message =
            format!("nodebalancer-id is \"{id}\", and the token sees no such NodeBalancer. Correct or remove it");
        return Err(Problem::new(Reason::NodeBalancerNotFound, message));
    };
    identity::available(scene, balancer)
}

/// The NodeBalancer that still has the traffic, when `nodebalancer-id` no longer names the one that was to take over.
/// That one never served the Service, and is left as it is.
fn abandoned_move<'a>(scene: &Scene<'a>) -> Option<&'a Balancer> {
    let marks = &scene.service.marks;
    let origin = retirement::leaving(scene).into_iter().find(|old| identity::is_in_status(old, &marks.ingress))?;
    let target_exists = marks.record.id.is_some_and(|id| scene.account.balancers.contains_key(&id));
    (scene.wish.named != marks.record.id || !target_exists).then_some(origin)
}
