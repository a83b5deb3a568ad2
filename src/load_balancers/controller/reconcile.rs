//! One reconcile of one Service: plan, read what the plan needs, mark the Service, write, and plan again.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt, stream};
use tokio::time::Instant;

use super::{
    Resolver, State, Unmet,
    services::{Pending, Uid},
    witness, writer,
};
use crate::{
    fingerprint,
    kubernetes::{Notice, Subject},
    load_balancers::{
        model::{BalancerId, Certificate, Duty, Ingress, SecretError, Service},
        rules::{self, Cause, Desired, MOST_ROUNDS, Need, Part, Plan, Problem, Reason, Scene, Urgency, Write},
    },
    runtime::telemetry::BalancerState,
};

const CONCURRENT_CHAINS: usize = 8;

pub(super) struct Report {
    pub outcome: Outcome,
    /// NodeBalancers that the Service may have let go of. Others may be waiting for them.
    pub let_go: BTreeSet<BalancerId>,
}

pub(super) enum Outcome {
    Gone,
    /// The Service has changed, and the watch brings the next reconcile.
    Overtaken,
    /// The Service has changed, and its new state is here already.
    Outdated,
    Made(Findings),
}

pub(super) struct Findings {
    pub subject: Subject,
    pub state: BalancerState,
    pub problems: Vec<Problem>,
    pub unread: BTreeMap<Part, Urgency>,
    pub again_after: Option<Duration>,
    pub recheck: Option<(BalancerId, std::time::Duration)>,
    pub retry: Retry,
}

/// For problems whose end nothing announces. Of several, the greatest counts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Retry {
    Never,
    /// Somebody has to mend something first.
    Patiently,
    RefusedCreation,
    /// A request went unanswered.
    Soon,
}

struct Reconcile<'a> {
    state: &'a State<'a>,
    uid: &'a Uid,
    service: Rc<Service>,
    desired: Desired,
    certificates: BTreeMap<String, Result<Arc<Certificate>, SecretError>>,
    cause: Cause,
    failures: Vec<Problem>,
    retry: Retry,
    let_go: BTreeSet<BalancerId>,
}

pub(super) async fn run(state: &State<'_>, uid: &Uid) -> Report {
    let Some(service) = state.services.get(uid) else {
        return Report { outcome: Outcome::Gone, let_go: BTreeSet::new() };
    };
    let desired = Desired::of(&service, &state.shared.settings.rules.load_balancers);
    let secrets = if service.wants_balancer { Vec::from_iter(desired.secrets()) } else { Vec::new() };
    let certificates = state.certificates.get(uid, &service.namespace, &secrets).await;
    let Pending { cause, doubts } = state.services.take_pending(uid);
    let witnesses = || state.shared.nodes.all().values().filter_map(|known| witness(&known.node)).collect();
    let mut resolver = Resolver::new(&state.cache, &witnesses);
    resolver.doubts = doubts;
    let mut reconcile = Reconcile {
        state,
        uid,
        service,
        desired,
        certificates,
        cause,
        failures: Vec::new(),
        retry: Retry::Never,
        let_go: BTreeSet::new(),
    };
    let last_plan = match state.cache.listing() {
        // The listing is retried by itself, and wakes every Service.
        Some(Err(error)) => Some(Plan { problems: vec![Unmet::Read(error).problem()], ..Plan::default() }),
        _ => reconcile.rounds(&mut resolver).await,
    };
    // The cause lasts for as long as a read is awaited for it.
    let is_awaiting = |plan: &Plan| plan.unread.values().any(|urgency| *urgency != Urgency::Background);
    let cause = if last_plan.as_ref().is_none_or(is_awaiting) { reconcile.cause } else { Cause::Routine };
    state.services.add_pending(uid, Pending { cause, doubts: resolver.doubts });
    let outcome = match (state.services.get(uid), last_plan) {
        (None, _) => Outcome::Gone,
        (_, Some(plan)) => Outcome::Made(reconcile.findings(plan)),
        (Some(latest), None) if latest == reconcile.service => Outcome::Overtaken,
        (Some(_), None) => Outcome::Outdated,
    };
    Report { outcome, let_go: reconcile.let_go }
}

impl Reconcile<'_> {
    /// Returns the last plan, or `None` if the Service has changed meanwhile.
    async fn rounds(&mut self, resolver: &mut Resolver<'_>) -> Option<Plan> {
        self.state.cache.recall(&self.service.marks.record);
        let mut rounds = 0;
        loop {
            // After a failed write, only the marks are brought up to date. Further reads wait for the backoff.
            if !self.failures.is_empty() {
                let plan = self.plan()?;
                if resolver.first_unmet(&plan).is_some() {
                    return Some(plan);
                }
            }
            let mut plan = match resolver.resolve(&self.service, || self.plan()).await {
                Ok(plan) => plan?,
                Err(unmet) => return self.follow_nodes_only(&unmet, resolver).await,
            };
            let must_mark = plan.marks != self.service.marks && !self.is_held_back(&mut plan);
            if must_mark && !self.mark(&plan).await? {
                // These leave nothing behind that the record would have to name.
                let needs_no_record = |write: &Write| write.is_routine() || matches!(write, Write::SetRules(..));
                for chain in &mut plan.chains {
                    chain.truncate(chain.iter().take_while(|write| needs_no_record(write)).count());
                }
                self.write(&plan, resolver).await;
                return Some(plan);
            }
            if (plan.chains.is_empty() && !must_mark) || !self.failures.is_empty() {
                return Some(plan);
            }
            rounds += 1;
            if rounds > MOST_ROUNDS {
                let problem = Problem::new(Reason::LinodeRequestFailed, "the writes do not have their effect");
                self.fail(problem, Retry::Patiently);
                return Some(plan);
            }
            self.write(&plan, resolver).await;
        }
    }

    fn plan(&self) -> Option<Plan> {
        let state = self.state;
        state.services.get(self.uid).filter(|latest| **latest == *self.service)?;
        if let Some(id) = self.service.marks.record.id {
            state.cache.account_mut().recognize(id, self.certificates.values().flatten().map(|it| &**it));
        }
        let members = state.members.borrow();
        Some(rules::plan(&Scene {
            service: &self.service,
            desired: &self.desired,
            options: &state.shared.settings.rules.load_balancers,
            age: state.services.age(self.uid),
            services: &state.services.directory(),
            members: &members.now,
            members_at_start: &members.at_start,
            cause: self.cause,
            account: &state.cache.account(),
            certificates: &self.certificates,
        }))
    }

    /// Backs off when another writer keeps undoing the marks, unless a write to Linode must be recorded first.
    fn is_held_back(&self, plan: &mut Plan) -> bool {
        let Some(fight) = self.state.reverts.borrow().fight(self.uid, fingerprint(&plan.marks)) else { return false };
        let message = "another writer keeps changing the Service's status, finalizer or annotation \
                       node.k8s.linode.com/nodebalancer, so we put them back less and less often. `kubectl get service \
                       --show-managed-fields -o yaml` names that writer. Stop it, or have it ignore these fields";
        plan.problems.push(Problem::new(Reason::ChangeReverted, message));
        let needs_record = plan.marks.record != self.service.marks.record && !plan.writes().all(Write::is_routine);
        let Some(until) = fight.until.filter(|_| !needs_record) else { return false };
        plan.again_after = Some(until - Instant::now());
        true
    }

    /// The backends of a NodeBalancer that is beyond doubt follow the Nodes, even when a read has failed.
    async fn follow_nodes_only(&mut self, unmet: &Unmet, resolver: &mut Resolver<'_>) -> Option<Plan> {
        self.fail(unmet.problem(), Retry::Soon);
        let mut plan = self.plan()?;
        if plan.balancer.is_some() && plan.balancer == self.service.marks.record.id {
            plan.chains.retain(|chain| chain.iter().all(Write::is_routine));
            self.write(&plan, resolver).await;
        }
        self.plan()
    }

    /// Returns whether it worked, or `None` if the Service has changed meanwhile.
    async fn mark(&mut self, plan: &Plan) -> Option<bool> {
        let before = self.service.clone();
        match self.state.services.set_marks(&self.state.shared.kube, &before, plan.marks.clone()).await {
            Ok(after) => self.service = after,
            Err(error) if error.is_outdated() => return None,
            Err(error) => {
                let message = format!("cannot write the Service: {error}. We need `patch` on services/status");
                self.fail(Problem::new(Reason::ServiceUpdateFailed, message), Retry::Soon);
                return Some(false);
            }
        }
        self.state.reverts.borrow_mut().wrote(self.uid, fingerprint(&plan.marks));
        self.let_go.extend(plan.involved.iter().filter(|id| plan.marks.record.balancers().all(|held| held != **id)));
        if before.marks.record != plan.marks.record || !self.service.is_ours() {
            for notice in &plan.notices {
                self.warn(notice.reason.into(), &notice.message);
            }
        }
        if let (Some(old), Some(new)) = (before.marks.ingress.first(), plan.marks.ingress.first())
            && is_elsewhere(old, new)
        {
            let note = format!("the address was {old} and is now {new}, on another NodeBalancer. Update DNS");
            self.warn("AddressChanged", &note);
        }
        Some(true)
    }

    fn warn(&self, reason: &'static str, note: &str) {
        tracing::warn!(service = %self.service, reason, "{note}");
        self.state.shared.recorder.record(Notice::warning(self.subject(), reason, note));
    }

    async fn write(&mut self, plan: &Plan, resolver: &mut Resolver<'_>) {
        let chains = plan.chains.iter().map(|chain| writer::carry_out(self.state, &self.service, chain));
        let failures: Vec<Vec<_>> = stream::iter(chains).buffered(CONCURRENT_CHAINS).collect().await;
        let mut writes = plan.chains.iter().flatten();
        if failures.iter().all(Vec::is_empty) && writes.any(|write| matches!(write, Write::Delete(_))) {
            resolver.note_deletion();
        }
        for failure in failures.into_iter().flatten() {
            let retry = match plan.balancer {
                _ if !failure.is_invalid => Retry::Soon,
                None if self.service.wants_balancer => Retry::RefusedCreation,
                _ => Retry::Patiently,
            };
            self.fail(failure.problem, retry);
            if let Some(id) = failure.suspect {
                self.state.cache.distrust(id);
            }
            for need in failure.doubts {
                resolver.doubt(need);
            }
        }
    }

    fn fail(&mut self, problem: Problem, retry: Retry) {
        self.failures.push(problem);
        self.cause = self.cause.min(Cause::Drift);
        self.retry = self.retry.max(retry);
    }

    fn subject(&self) -> Subject {
        Subject::from(&*self.service)
    }

    fn findings(&self, mut plan: Plan) -> Findings {
        /// An outage fails every write of a wave, and a few of them tell the story.
        const FAILURES_SHOWN: usize = 4;
        let is_unannounced = |problem: &Problem| {
            matches!(
                problem.reason,
                Reason::InvalidCertificate
                    | Reason::SecretUnavailable
                    | Reason::NodeBalancerLocked
                    | Reason::NodeBalancerNotFound
            )
        };
        let is_waiting =
            plan.awaits_silent_change || plan.needs.contains(&Need::Vpcs) || plan.problems.iter().any(is_unannounced);
        let retry = self.retry.max(if is_waiting { Retry::Patiently } else { Retry::Never });
        plan.problems.extend(self.failures.iter().take(FAILURES_SHOWN).cloned());
        let unreadable = plan.unread.keys().find_map(|part| self.state.cache.failure(part.balancer()));
        plan.problems.extend(unreadable.map(|error| Unmet::Read(error).problem()));
        let state = if !self.service.wants_balancer && self.service.duty == Duty::Manage {
            BalancerState::Deleting
        } else if self.service.marks.ingress.is_empty() {
            BalancerState::Waiting
        } else if plan.has_failure() {
            BalancerState::Degraded
        } else {
            BalancerState::Ready
        };
        Findings {
            subject: self.subject(),
            state,
            problems: plan.problems,
            unread: plan.unread,
            again_after: plan.again_after,
            recheck: plan.balancer.zip(plan.recheck),
            retry,
        }
    }
}

/// `hostname-only-ingress` changes an entry, and not the NodeBalancer that it names.
fn is_elsewhere(old: &Ingress, new: &Ingress) -> bool {
    if old.ip.is_some() && new.ip.is_some() { old.ip != new.ip } else { old.hostname != new.hostname }
}
