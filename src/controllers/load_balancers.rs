//! The `service` controller: a NodeBalancer for each Service of type LoadBalancer.
//!
//! This loop only decides when a Service gets a [`pass`] and when the account is read again. What is written comes
//! from [`crate::decision::load_balancers`].

mod certificates;
mod echoes;
mod hints;
mod knowledge;
mod members;
mod pass;
mod reports;
mod rereads;
mod services;
mod witness;
mod writer;

use std::{cell::RefCell, collections::BTreeSet, rc::Rc, time::Duration};

use certificates::Certificates;
pub use certificates::certificates_of;
use echoes::Echoes;
use futures::{StreamExt, future::LocalBoxFuture, stream::FuturesUnordered};
use knowledge::Entity;
pub use knowledge::Knowledge;
pub use members::member;
use members::{Members, Wave};
use pass::{Findings, Outcome, Report, Retry};
use reports::Reports;
use rereads::{Reread, Rereads};
use services::{Change, Services, Uid};
use tokio::time::{Instant, MissedTickBehavior, interval_at};
pub use witness::{Witness, witnesses};
use writer::Writer;

use super::Shared;
use crate::{
    decision::load_balancers::{Reason, named_id},
    inventory::News,
    kubernetes::{Changed, Notice},
    linode::{Error, Event},
    model::balancing::{BalancerId, FirewallId, Service},
    runtime::{Backoff, Priority, Queue, Reverts, Step},
};

const CONCURRENT_PASSES: usize = 128;
const BACKOFF: Backoff = Backoff { first: Duration::from_secs(1), longest: Duration::from_secs(300) };
/// For a failure that is no refusal, such as an outage.
const LONGEST_BACKOFF_AFTER_OUTAGE: Duration = Duration::from_secs(60);
const SECRET_POLL_INTERVAL: Duration = Duration::from_secs(20);

/// What the passes share. No borrow is held across an `await`.
struct State<'a> {
    shared: &'a Shared,
    knowledge: Knowledge<'a>,
    services: Services,
    members: RefCell<Members>,
    reverts: RefCell<Reverts>,
    certificates: Certificates<'a>,
    witness: Witness<'a>,
    writer: Writer,
}

enum Ended {
    Reread(Reread, Result<(), Error>),
    /// With the Services whose Secrets have changed.
    SecretPoll(Vec<Uid>),
}

struct Controller<'a> {
    state: &'a State<'a>,
    queue: Queue<'a, Uid, Report>,
    rereads: Rereads,
    reports: Reports<'a>,
    running: FuturesUnordered<LocalBoxFuture<'a, Ended>>,
    is_polling_secrets: bool,
    /// Those for which Linode refuses a NodeBalancer. A Node that joins is no reason to ask again.
    refused: BTreeSet<Uid>,
}

pub async fn run(shared: &Shared) {
    let mut news = shared.inventory.subscribe();
    let mut node_names = shared.nodes.subscribe();
    let client = shared.inventory.client();
    let state = State {
        shared,
        knowledge: Knowledge::new(client, &shared.settings.rules.load_balancers),
        services: Services::new(shared.services.for_load_balancers(shared.settings.rules.load_balancers.class.clone())),
        members: RefCell::default(),
        reverts: RefCell::default(),
        certificates: Certificates::new(&shared.kube),
        witness: Witness::new(client),
        writer: Writer::default(),
    };
    let mirror = &state.services.mirror;
    let mut controller = Controller::new(&state);
    let mut wave = Wave::default();
    let mut nodes_listed = false;
    let mut secret_polls = interval_at(Instant::now() + SECRET_POLL_INTERVAL, SECRET_POLL_INTERVAL);
    secret_polls.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut has_nodes = false;
    loop {
        // With part of the Nodes or Services, an absence would look like a reason to write.
        let can_pass = has_nodes && mirror.is_listed() && state.knowledge.listing().is_some();
        // What a user has just changed goes before the first reading of all the others.
        let priority = if mirror.is_listed() { Priority::Pressing } else { Priority::Normal };
        tokio::select! {
            biased;
            Some(ended) = controller.running.next() => controller.end(ended),
            Some(item) = news.recv() => controller.hear(&item),
            Some(name) = node_names.recv() => wave.note(&state.members.borrow(), &shared.nodes, name),
            () = shared.nodes.listed(), if !nodes_listed => {
                nodes_listed = true;
                wave.note_all(&shared.nodes);
            }
            changes = wave.gathered(), if nodes_listed => {
                state.members.borrow_mut().apply(changes);
                has_nodes = true;
                controller.follow_nodes();
            }
            changes = mirror.changed() => {
                for change in changes {
                    controller.observe(change, priority);
                }
            }
            _ = secret_polls.tick(), if !controller.is_polling_secrets => controller.poll_secrets(),
            reread = controller.rereads.next(&state.knowledge) => controller.start_reread(reread),
            step = controller.queue.next_if(can_pass) => match step {
                Step::Due(uid) => controller.start_pass(uid),
                Step::Ended(uid, report) => controller.end_pass(&uid, report),
            },
        }
    }
}

impl<'a> Controller<'a> {
    fn new(state: &'a State<'a>) -> Self {
        Self {
            state,
            queue: Queue::new(CONCURRENT_PASSES, BACKOFF),
            rereads: Rereads::new(),
            reports: Reports::new(state.shared),
            running: FuturesUnordered::new(),
            is_polling_secrets: false,
            refused: BTreeSet::new(),
        }
    }

    fn observe(&mut self, changed: Changed<Service>, priority: Priority) {
        let before = changed.before.clone();
        let was_wanted = before.as_deref().and_then(named_id).into_iter();
        let was_held = before.iter().flat_map(|before| before.marks.record.balancers());
        for change in self.state.services.observe(changed) {
            match change {
                Change::Incidental(uid) => self.queue.add(uid),
                Change::Edit(uid) => self.queue.add_now_with(uid, priority),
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
        let (account, services) = (self.state.knowledge.account(), self.state.services.directory());
        let tied = account.balancers.get(&id).map_or_else(|| services.naming(id), |known| services.tied_to(known));
        tied.into_iter().map(|service| service.uid.as_str().into()).collect()
    }

    fn wake_services_of(&mut self, id: BalancerId) {
        for uid in self.tied_to(id) {
            self.queue.add_now(uid);
        }
    }

    fn follow_nodes(&mut self) {
        for uid in self.state.services.uids() {
            if !self.refused.contains(&uid) {
                self.queue.add_now(uid);
            }
        }
    }

    fn hear(&mut self, news: &News) {
        match news {
            // The backends that kept a NodeBalancer from being adopted may have been on that Linode.
            News::Event(event) if event.action == "linode_delete" => {
                for id in self.state.knowledge.forget_hosts() {
                    self.wake_services_of(id);
                }
            }
            News::Event(event) if !self.state.writer.echoes.explain(event) => self.notice_drift(event),
            News::AllOutdated => {
                self.rereads.everything(&self.state.knowledge);
                for uid in self.state.services.uids() {
                    self.queue.add_now(uid);
                }
            }
            _ => {}
        }
    }

    fn notice_drift(&mut self, event: &Event) {
        let knowledge = &self.state.knowledge;
        match Entity::of(event) {
            Some(Entity::Balancer(id)) if !self.tied_to(id).is_empty() => {
                tracing::debug!(nodebalancer = id.0, event.action, "changed by somebody else");
                knowledge.distrust(id);
                self.rereads.details(id, true);
                self.wake_services_of(id);
            }
            Some(Entity::Firewall(id)) if self.concerns_balancers(event, id) => {
                knowledge.touch(Entity::Firewall(id));
                self.rereads.firewall(id);
            }
            _ => {}
        }
    }

    fn concerns_balancers(&self, event: &Event, id: FirewallId) -> bool {
        let account = self.state.knowledge.account();
        let is_in_use = account.firewalls.get(&id).is_some_and(|known| known.marked || !known.balancers.is_empty());
        let to_balancer = event.secondary_entity.as_ref().is_none_or(|entity| entity.kind == "nodebalancer");
        // `firewall_apply` follows every change, ours too, and is none itself.
        event.action != "firewall_apply" && (is_in_use || (event.action == "firewall_device_add" && to_balancer))
    }

    /// Also prunes what has expired, and the details of NodeBalancers that no Service holds.
    fn poll_secrets(&mut self) {
        self.state.writer.echoes.prune();
        self.state.knowledge.forget_hosts();
        self.state.knowledge.keep_details_of(&self.state.services.directory());
        self.is_polling_secrets = true;
        let certificates = &self.state.certificates;
        self.running.push(Box::pin(async { Ended::SecretPoll(certificates.poll().await) }));
    }

    fn start_reread(&mut self, reread: Reread) {
        let knowledge = &self.state.knowledge;
        self.running.push(Box::pin(async move { Ended::Reread(reread, reread.make(knowledge).await) }));
    }

    fn start_pass(&mut self, uid: Uid) {
        let state = self.state;
        self.queue.start(uid.clone(), async move { pass::run(state, &uid).await });
    }

    fn end(&mut self, ended: Ended) {
        match ended {
            Ended::Reread(reread, result) => {
                self.rereads.end(reread, &result);
                let concerned = reread.balancer().map_or_else(|| self.state.services.uids(), |id| self.tied_to(id));
                // A read that follows a failed write must not cut that Service's backoff short.
                for uid in concerned {
                    self.queue.add(uid);
                }
            }
            Ended::SecretPoll(uids) => {
                self.is_polling_secrets = false;
                for uid in uids {
                    self.queue.add_now(uid);
                }
            }
        }
    }

    fn end_pass(&mut self, uid: &Uid, report: Report) {
        self.refused.remove(uid);
        match report.outcome {
            Outcome::Gone => {
                self.reports.clear(uid);
                self.state.certificates.forget(uid);
                self.state.reverts.borrow_mut().forget(uid);
                self.queue.done(uid.clone());
            }
            Outcome::Overtaken => self.queue.done(uid.clone()),
            Outcome::Made(findings) => self.act_on(uid.clone(), &findings),
        }
        for id in report.let_go {
            for other in self.tied_to(id).into_iter().filter(|other| other != uid) {
                self.queue.add_now(other);
            }
        }
    }

    fn act_on(&mut self, uid: Uid, findings: &Findings) {
        for id in &findings.unread {
            self.rereads.details(*id, self.queue.is_pressing(&uid));
        }
        if let Some((id, after)) = findings.recheck {
            self.rereads.recheck(id, after);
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
