//! The `service` controller: a NodeBalancer for each Service of type LoadBalancer.
//!
//! This loop only decides when a Service is reconciled and when the account is read again. What is written comes
//! from [`crate::load_balancers::rules`].

mod cache;
mod certificates;
mod expectations;
mod hints;
mod members;
mod reconcile;
mod reports;
mod rereads;
mod resolver;
mod services;
mod writer;

use std::{cell::RefCell, collections::BTreeSet, pin::pin, rc::Rc, time::Duration};

pub use cache::Cache;
use cache::{Aspect, Entity};
use certificates::Certificates;
pub use certificates::certificates_of;
use expectations::Expectations;
use futures::{StreamExt, stream};
pub use members::member;
use members::{Members, Reach, Wave};
use reconcile::{Findings, Outcome, Report, Retry};
use reports::Reports;
use rereads::{Reread, Rereads};
pub use resolver::{Resolver, Unmet, witness};
use services::{Change, Pending, Services, Uid};
use tokio::time::sleep;
use writer::Writer;

use super::{
    model::{BalancerId, FirewallId, Service},
    rules::{Cause, Part, Reason, Urgency, named_id},
};
use crate::{
    inventory::News,
    kubernetes::{Changed, Notice},
    linode::Event,
    runtime::{Backoff, Priority, Queue, Reverts, Step, term::Shared},
};

const CONCURRENT_RECONCILES: usize = 128;
const BACKOFF: Backoff = Backoff { first: Duration::from_secs(1), longest: Duration::from_secs(300) };
/// For a failure that is no refusal, such as an outage.
const LONGEST_BACKOFF_AFTER_OUTAGE: Duration = Duration::from_secs(60);
const SECRET_POLL_INTERVAL: Duration = Duration::from_secs(20);

/// What the reconciles share. No borrow is held across an `await`.
struct State<'a> {
    shared: &'a Shared,
    cache: Cache<'a>,
    services: Services,
    members: RefCell<Members>,
    reverts: RefCell<Reverts>,
    certificates: Certificates<'a>,
    writer: Writer,
}

struct Controller<'a> {
    state: &'a State<'a>,
    queue: Queue<'a, Uid, Report>,
    rereads: Rereads<'a>,
    reports: Reports<'a>,
    /// Those for which Linode refuses a NodeBalancer. A Node that joins is no reason to ask again.
    refused: BTreeSet<Uid>,
}

pub async fn run(shared: &Shared) {
    let mut news = shared.inventory.subscribe();
    let mut node_names = shared.nodes.subscribe();
    let state = State {
        shared,
        cache: Cache::new(&shared.inventory, &shared.settings.rules.load_balancers),
        services: Services::new(shared.services.for_load_balancers(shared.settings.rules.load_balancers.class.clone())),
        members: RefCell::default(),
        reverts: RefCell::default(),
        certificates: Certificates::new(&shared.kube),
        writer: Writer::default(),
    };
    let mirror = &state.services.mirror;
    let mut controller = Controller::new(&state);
    let mut wave = Wave::default();
    let mut nodes_listed = false;
    let mut secret_polls = pin!(stream::repeat(()).then(async |()| {
        sleep(SECRET_POLL_INTERVAL).await;
        state.certificates.poll().await
    }));
    let mut has_nodes = false;
    loop {
        // With part of the Nodes or Services, an absence would look like a reason to write.
        let can_start = has_nodes && mirror.is_listed() && state.cache.listing().is_some();
        let is_first_list = !mirror.is_listed();
        tokio::select! {
            biased;
            Some(item) = news.recv() => controller.hear(&item),
            Some(name) = node_names.recv() => wave.note(&state.members.borrow(), &shared.nodes, name),
            () = shared.nodes.listed(), if !nodes_listed => {
                nodes_listed = true;
                state.members.borrow_mut().start(&shared.nodes);
                wave.note_all(&shared.nodes);
            }
            changes = wave.gathered(), if nodes_listed => {
                let reach = state.members.borrow_mut().apply(changes);
                controller.follow_nodes(&reach, if has_nodes { Cause::Drift } else { Cause::Routine });
                has_nodes = true;
            }
            changes = mirror.changed() => {
                for change in changes {
                    controller.observe(change, is_first_list);
                }
            }
            Some(renewed) = secret_polls.next() => {
                for uid in renewed {
                    controller.wake(uid, Cause::Edit);
                }
                controller.prune();
            }
            reread = controller.rereads.next() => controller.follow_reread(reread),
            step = controller.queue.next_if(can_start) => match step {
                Step::Due(uid) => controller.start(uid),
                Step::Ended(uid, report) => controller.end(&uid, report),
            },
        }
    }
}

impl<'a> Controller<'a> {
    fn new(state: &'a State<'a>) -> Self {
        Self {
            state,
            queue: Queue::new(CONCURRENT_RECONCILES, BACKOFF),
            rereads: Rereads::new(&state.cache),
            reports: Reports::new(state.shared),
            refused: BTreeSet::new(),
        }
    }

    fn observe(&mut self, changed: Changed<Service>, is_first_list: bool) {
        let before = changed.before.clone();
        let was_wanted = before.as_deref().and_then(named_id).into_iter();
        let was_held = before.iter().flat_map(|before| before.marks.record.balancers());
        for change in self.state.services.observe(changed) {
            match change {
                Change::Incidental(uid) => self.queue.add(uid),
                Change::Edit(uid, _) if is_first_list => self.queue.add(uid),
                Change::Edit(uid, cause) => self.wake(uid, cause),
                Change::Missing(service) => self.report_missing(&service),
            }
        }
        // Another Service may have been waiting for a NodeBalancer that this one had, or was first in line for.
        for id in was_wanted.chain(was_held) {
            for uid in self.tied_to(id) {
                self.queue.add(uid);
            }
        }
    }

    fn report_missing(&self, service: &Rc<Service>) {
        let address = service.marks.ingress.first().map_or(String::new(), |entry| format!(" at {entry}"));
        let id = service.marks.record.id.map_or(String::new(), |id| format!(" {id}"));
        let note = format!(
            "the Service is gone, and its last state was not seen. Its NodeBalancer{id}{address} is left as it is: \
             delete it yourself if nothing uses it"
        );
        let reason = Reason::NodeBalancerLeft.into();
        tracing::warn!(%service, reason, "{note}");
        self.state.shared.recorder.record(Notice::warning(&**service, reason, &note));
    }

    /// The Services that hold or ask for a NodeBalancer.
    fn tied_to(&self, id: BalancerId) -> Vec<Uid> {
        let (account, services) = (self.state.cache.account(), self.state.services.directory());
        let tied = account.balancers.get(&id).map_or_else(|| services.naming(id), |known| services.tied_to(known));
        tied.into_iter().map(|service| service.uid.as_str().into()).collect()
    }

    /// Ends any backoff. What a user has just changed goes before everything else.
    fn wake(&mut self, uid: Uid, cause: Cause) {
        self.state.services.add_pending(&uid, Pending { cause, ..Pending::default() });
        let priority = if cause.urgency() == Urgency::Change { Priority::Pressing } else { Priority::Normal };
        self.queue.add_now_with(uid, priority);
    }

    fn wake_services_of(&mut self, id: BalancerId) {
        for uid in self.tied_to(id) {
            self.wake(uid, Cause::Drift);
        }
    }

    fn follow_nodes(&mut self, reach: &Reach, cause: Cause) {
        let concerned = match reach {
            Reach::All => self.state.services.uids(),
            Reach::Relabelled(changes) => {
                let services = self.state.services.directory();
                let selecting = changes.iter().flat_map(|(old, new)| services.telling_apart(old, new));
                selecting.map(|service| service.uid.as_str().into()).collect()
            }
        };
        for uid in concerned {
            if !self.refused.contains(&uid) {
                self.wake(uid, cause);
            }
        }
    }

    fn hear(&mut self, news: &News) {
        match news {
            // The backends that kept a NodeBalancer from being adopted may have been on that Linode.
            News::Event(event) if event.action == "linode_delete" => {
                for id in self.state.cache.forget_hosts() {
                    self.wake_services_of(id);
                }
            }
            News::Event(event) if !self.state.writer.expectations.explain(event) => self.notice_drift(event),
            News::AllOutdated => {
                self.rereads.everything();
                for uid in self.state.services.uids() {
                    self.queue.add_now(uid);
                }
            }
            _ => {}
        }
    }

    fn notice_drift(&mut self, event: &Event) {
        let cache = &self.state.cache;
        match Entity::of(event) {
            Some(Entity::Balancer(id)) if !self.tied_to(id).is_empty() => {
                tracing::debug!(nodebalancer = id.0, event.action, "changed by somebody else");
                cache.distrust(id);
                self.rereads.add(Reread::Missing(Part::Whole(id)), Urgency::Backends);
                self.wake_services_of(id);
            }
            Some(Entity::Firewall(id)) if self.concerns_balancers(event, id) => {
                cache.note_change(Entity::Firewall(id), Aspect::Everything);
                self.rereads.add(Reread::Firewall(id), Urgency::Change);
            }
            _ => {}
        }
    }

    fn concerns_balancers(&self, event: &Event, id: FirewallId) -> bool {
        let account = self.state.cache.account();
        let is_in_use = account.firewalls.get(&id).is_some_and(|known| known.marked || !known.balancers.is_empty());
        let to_balancer = event.secondary_entity.as_ref().is_none_or(|entity| entity.kind == "nodebalancer");
        // `firewall_apply` follows every change, ours too, and is none itself.
        event.action != "firewall_apply" && (is_in_use || (event.action == "firewall_device_add" && to_balancer))
    }

    fn prune(&self) {
        self.state.writer.expectations.prune();
        self.state.cache.forget_hosts();
        self.state.cache.prune(&self.state.services.directory());
    }

    fn follow_reread(&mut self, reread: Reread) {
        let concerned = match reread {
            Reread::Listing | Reread::Firewall(_) => self.state.services.uids(),
            Reread::Missing(part) | Reread::Audit(part) => self.tied_to(part.balancer()),
            Reread::Recount(id) => self.tied_to(id),
        };
        // A read that follows a failed write must not cut that Service's backoff short.
        for uid in concerned {
            self.queue.add(uid);
        }
    }

    fn start(&mut self, uid: Uid) {
        let state = self.state;
        self.queue.start(uid.clone(), async move { reconcile::run(state, &uid).await });
    }

    fn end(&mut self, uid: &Uid, report: Report) {
        self.refused.remove(uid);
        match report.outcome {
            Outcome::Gone => {
                self.reports.clear(uid);
                self.state.certificates.forget(uid);
                self.state.reverts.borrow_mut().forget(uid);
                self.queue.done(uid.clone());
            }
            Outcome::Overtaken => self.queue.done(uid.clone()),
            Outcome::Outdated => {
                self.queue.add(uid.clone());
                self.queue.done(uid.clone());
            }
            Outcome::Made(findings) => self.act_on(uid.clone(), &findings),
        }
        for id in report.let_go {
            for other in self.tied_to(id).into_iter().filter(|other| other != uid) {
                self.queue.add_now(other);
            }
        }
    }

    fn act_on(&mut self, uid: Uid, findings: &Findings) {
        for (part, urgency) in &findings.unread {
            self.rereads.add(Reread::Missing(*part), *urgency);
        }
        if let Some((id, after)) = findings.recheck {
            self.rereads.recount(id, after);
        }
        self.reports.set(&uid, findings);
        match findings.retry {
            Retry::Never => self.queue.done(uid.clone()),
            Retry::Patiently => _ = self.queue.failed(uid.clone()),
            Retry::Soon => _ = self.queue.failed_with(uid.clone(), |wait| wait.min(LONGEST_BACKOFF_AFTER_OUTAGE)),
            Retry::RefusedCreation => {
                self.refused.insert(uid.clone());
                self.queue.failed(uid.clone());
            }
        }
        // Nobody can mend a Service that no longer exists, so its problem is said once.
        if let Some(service) = self.state.services.get(&uid).filter(|_| self.state.services.has_vanished(&uid))
            && findings.retry < Retry::Soon
            && findings.unread.is_empty()
        {
            self.state.services.give_up(&service);
            self.queue.add_now(uid);
        } else if let Some(delay) = findings.again_after {
            self.queue.add_after(uid, delay);
        }
    }
}
