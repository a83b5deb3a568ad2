//! One turn of one Service: plan, read what the plan needs, mark the Service, write, and plan again.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt, stream};
use tokio::time::Instant;

use super::{State, services::Uid, witnesses, writer};
use crate::{
    decision::load_balancers::{self as decision, MOST_ROUNDS, Need, Plan, Problem, Reason, Scene, Wish, Write},
    fingerprint,
    kubernetes::{Notice, Subject},
    linode::Error,
    model::balancing::{BalancerId, Certificate, Duty, Ingress, SecretError, Service},
    telemetry::BalancerState,
};

const CONCURRENT_CHAINS: usize = 8;

pub(super) struct Report {
    pub outcome: Outcome,
    /// NodeBalancers that the Service may have let go of. Others may be waiting for them.
    pub let_go: BTreeSet<BalancerId>,
}

pub(super) enum Outcome {
    Gone,
    /// The Service has changed, and the watch brings the next pass.
    Overtaken,
    Made(Findings),
}

pub(super) struct Findings {
    pub subject: Subject,
    pub state: BalancerState,
    pub problems: Vec<Problem>,
    /// Their details are to be read.
    pub unread: BTreeSet<BalancerId>,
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

struct Pass<'a> {
    state: &'a State<'a>,
    uid: &'a Uid,
    service: Rc<Service>,
    wish: Wish,
    certificates: BTreeMap<String, Result<Arc<Certificate>, SecretError>>,
    satisfied: BTreeSet<Need>,
    failures: Vec<Problem>,
    retry: Retry,
    let_go: BTreeSet<BalancerId>,
}

pub(super) async fn run(state: &State<'_>, uid: &Uid) -> Report {
    let Some(service) = state.services.get(uid) else {
        return Report { outcome: Outcome::Gone, let_go: BTreeSet::new() };
    };
    let wish = Wish::of(&service, &state.shared.settings.rules.load_balancers);
    let secrets = if service.wants_balancer { Vec::from_iter(wish.secrets()) } else { Vec::new() };
    let certificates = state.certificates.get(uid, &service.namespace, &secrets).await;
    let mut pass = Pass {
        state,
        uid,
        service,
        wish,
        certificates,
        satisfied: BTreeSet::new(),
        failures: Vec::new(),
        retry: Retry::Never,
        let_go: BTreeSet::new(),
    };
    let last_plan = match state.knowledge.listing() {
        // The listing is retried by itself, and wakes every Service.
        Some(Err(error)) => Some(Plan { problems: vec![read_failed(&error)], ..Plan::default() }),
        _ => pass.rounds().await,
    };
    let outcome = match last_plan {
        _ if state.services.get(uid).is_none() => Outcome::Gone,
        Some(plan) => Outcome::Made(pass.findings(plan)),
        None => Outcome::Overtaken,
    };
    Report { outcome, let_go: pass.let_go }
}

fn read_failed(error: &Error) -> Problem {
    Problem::new(Reason::LinodeRequestFailed, format!("cannot read from Linode: {error}"))
}

impl Pass<'_> {
    /// Returns the last plan, or `None` if the Service has changed meanwhile.
    async fn rounds(&mut self) -> Option<Plan> {
        let mut rounds = 0;
        loop {
            let mut plan = self.plan()?;
            let doubts = self.state.services.doubts(self.uid);
            let unmet = plan.needs.union(&doubts).find(|need| !self.satisfied.contains(need)).copied();
            match unmet {
                Some(_) if !self.failures.is_empty() => return Some(plan),
                Some(need) => {
                    if self.satisfy(need, &plan).await {
                        continue;
                    }
                    // The backends of a NodeBalancer that is beyond doubt follow the Nodes all the same.
                    plan = self.plan()?;
                    if plan.balancer.is_some() && plan.balancer == self.service.marks.record.id {
                        plan.chains.retain(|chain| chain.iter().all(Write::is_routine));
                        self.write(&plan).await;
                    }
                    return self.plan();
                }
                None => {}
            }
            let must_mark = plan.marks != self.service.marks && !self.is_held_back(&mut plan);
            if must_mark && !self.mark(&plan).await? {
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
            self.write(&plan).await;
        }
    }

    fn plan(&self) -> Option<Plan> {
        let state = self.state;
        state.services.get(self.uid).filter(|latest| **latest == *self.service)?;
        if let Some(id) = self.service.marks.record.id {
            state.knowledge.account_mut().recognize(id, self.certificates.values().flatten().map(|it| &**it));
        }
        Some(decision::plan(&Scene {
            service: &self.service,
            wish: &self.wish,
            options: &state.shared.settings.rules.load_balancers,
            age: state.services.age(self.uid),
            services: &state.services.directory(),
            members: &state.members.borrow().0,
            account: &state.knowledge.account(),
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

    async fn satisfy(&mut self, need: Need, plan: &Plan) -> bool {
        let result = match need {
            Need::Witness => self.witness(!self.satisfied.is_empty()).await,
            // An API that has lost everything may recover at any time, so an absence needs a witness on both sides.
            Need::Search if plan.needs.contains(&Need::Witness) => match self.witness(true).await {
                Ok(()) => self.read(need, plan).await,
                refusal => refusal,
            },
            _ => self.read(need, plan).await,
        };
        if let Err(problem) = result {
            self.fail(problem, Retry::Soon);
            return false;
        }
        self.satisfied.remove(&Need::Witness);
        self.satisfied.insert(need);
        self.state.services.set_doubt(self.uid, need, false);
        true
    }

    async fn read(&self, need: Need, plan: &Plan) -> Result<(), Problem> {
        let result = self.state.knowledge.satisfy(need, &self.service, &plan.involved).await;
        result.map_err(|error| read_failed(&error))
    }

    async fn witness(&self, fresh: bool) -> Result<(), Problem> {
        let nodes = &self.state.shared.nodes;
        let candidates = || witnesses(nodes.all().values().map(|known| (&*known.node, &known.standing)));
        self.state.witness.confirm(fresh, candidates).await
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

    async fn write(&mut self, plan: &Plan) {
        let chains = plan.chains.iter().map(|chain| writer::carry_out(self.state, &self.service, chain));
        let failures: Vec<Vec<_>> = stream::iter(chains).buffered(CONCURRENT_CHAINS).collect().await;
        let mut writes = plan.chains.iter().flatten();
        if failures.iter().all(Vec::is_empty) && writes.any(|write| matches!(write, Write::Delete(_))) {
            // Linode has confirmed the deletion, which says more than any search or witness could.
            self.satisfied.extend([Need::Balancers, Need::Search, Need::Witness]);
        }
        for failure in failures.into_iter().flatten() {
            let retry = match plan.balancer {
                _ if !failure.is_invalid => Retry::Soon,
                None if self.service.wants_balancer => Retry::RefusedCreation,
                _ => Retry::Patiently,
            };
            self.fail(failure.problem, retry);
            for need in failure.doubts {
                self.satisfied.remove(&need);
                self.state.services.set_doubt(self.uid, need, true);
            }
        }
    }

    fn fail(&mut self, problem: Problem, retry: Retry) {
        self.failures.push(problem);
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
        let unreadable = plan.unread.iter().filter_map(|id| self.state.knowledge.failure(*id));
        plan.problems.extend(unreadable.map(|error| read_failed(&error)));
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
