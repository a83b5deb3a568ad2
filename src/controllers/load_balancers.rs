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
use pass::{Report, Retry};
use reports::Reports;
use rereads::{Reread, Rereads};
use services::Services;
use tokio::time::{Instant, MissedTickBehavior, interval_at};
pub use witness::{Witness, witnesses};
use writer::Writer;

use super::{Queue, Shared};
use crate::{
    inventory::News,
    kubernetes::Key,
    linode::{Error, Event},
    model::balancing::{BalancerId, FirewallId, Service},
    timers::Timers,
};

const CONCURRENT_PASSES: usize = 128;
const FIRST_REST: Duration = Duration::from_secs(1);
const LONGEST_REST: Duration = Duration::from_secs(300);
/// For a failure that is no refusal, such as an outage.
const LONGEST_REST_AFTER_OUTAGE: Duration = Duration::from_secs(60);
const SECRET_POLL_INTERVAL: Duration = Duration::from_secs(20);

/// What the passes share. No borrow is held across an `await`.
struct State<'a> {
    shared: &'a Shared,
    knowledge: Knowledge<'a>,
    services: Services,
    members: RefCell<Members>,
    certificates: Certificates<'a>,
    witness: Witness<'a>,
    writer: Writer,
}

enum Ended {
    Pass(Key, Report),
    Reread(Reread, Result<(), Error>),
    /// With the Secrets that have changed.
    SecretPoll(Vec<Key>),
}

struct Controller<'a> {
    state: &'a State<'a>,
    queue: Queue<Key>,
    /// Cuts a rest short.
    alarms: Timers<Key>,
    rereads: Rereads,
    reports: Reports<'a>,
    running: FuturesUnordered<LocalBoxFuture<'a, Ended>>,
    passes: usize,
    is_polling_secrets: bool,
    /// Services that somebody has changed since their last pass began.
    edited: BTreeSet<Key>,
    /// Those whose reads go before the first reading of all the others.
    pressing: BTreeSet<Key>,
    /// Those for which Linode refuses a NodeBalancer. A Node that joins is no reason to ask again.
    refused: BTreeSet<Key>,
}

pub async fn run(shared: &Shared) {
    let mut news = shared.inventory.subscribe();
    let mut node_names = shared.nodes.subscribe();
    let mirror = shared.services.for_load_balancers();
    let client = shared.inventory.client();
    let state = State {
        shared,
        knowledge: Knowledge::new(client, &shared.settings.rules.load_balancers),
        services: Services::default(),
        members: RefCell::default(),
        certificates: Certificates::new(&shared.kube),
        witness: Witness::new(client),
        writer: Writer::default(),
    };
    let mut controller = Controller::new(&state);
    let mut wave = Wave::default();
    let mut nodes_listed = false;
    let mut secret_polls = interval_at(Instant::now() + SECRET_POLL_INTERVAL, SECRET_POLL_INTERVAL);
    secret_polls.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut has_nodes = false;
    loop {
        // With part of the Nodes or Services, an absence would look like a reason to write.
        let can_pass = has_nodes && mirror.is_listed() && state.knowledge.listing().is_some();
        let is_first_list = !mirror.is_listed();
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
                    let service = mirror.get(&change.key);
                    controller.observe(change.key, service, is_first_list);
                }
            }
            _ = secret_polls.tick(), if !controller.is_polling_secrets => controller.poll_secrets(),
            key = controller.alarms.next() => controller.queue.add_now(key),
            reread = controller.rereads.next(&state.knowledge) => controller.start_reread(reread),
            key = controller.queue.next(), if can_pass && controller.passes < CONCURRENT_PASSES => controller.start_pass(key),
        }
    }
}

impl<'a> Controller<'a> {
    fn new(state: &'a State<'a>) -> Self {
        Self {
            state,
            queue: Queue::new(FIRST_REST, LONGEST_REST),
            alarms: Timers::default(),
            rereads: Rereads::new(),
            reports: Reports::new(state.shared),
            running: FuturesUnordered::new(),
            passes: 0,
            is_polling_secrets: false,
            edited: BTreeSet::new(),
            pressing: BTreeSet::new(),
            refused: BTreeSet::new(),
        }
    }

    fn observe(&mut self, key: Key, service: Option<Rc<Service>>, is_first_list: bool) {
        let released = self.state.services.get(&key).and_then(|before| before.marks.record.id);
        let released = released.filter(|id| service.as_ref().is_none_or(|now| now.marks.record.id != Some(*id)));
        match self.state.services.observe(&key, service) {
            services::Change::Ours => {}
            services::Change::Incidental => self.queue.add(key),
            services::Change::Edit => {
                self.edited.insert(key.clone());
                self.pressing.extend((!is_first_list).then(|| key.clone()));
                self.queue.add_now(key);
            }
        }
        // Another Service may have been waiting for the NodeBalancer that this one has let go of.
        if let Some(id) = released {
            self.wake_services_naming(id);
        }
    }

    fn wake_services_naming(&mut self, id: BalancerId) {
        for key in self.state.services.naming(id) {
            self.queue.add_now(key);
        }
    }

    fn follow_nodes(&mut self) {
        for key in self.state.services.keys() {
            if !self.refused.contains(&key) {
                // Should its present pass fail, the Nodes must not wait out the rest.
                self.edited.insert(key.clone());
                self.queue.add_now(key);
            }
        }
    }

    fn hear(&mut self, news: &News) {
        match news {
            News::Event(event) if !self.state.writer.echoes.explain(event) => self.notice_drift(event),
            News::AllOutdated => {
                self.rereads.everything(&self.state.knowledge);
                for key in self.state.services.keys() {
                    self.queue.add_now(key);
                }
            }
            _ => {}
        }
    }

    fn notice_drift(&mut self, event: &Event) {
        let knowledge = &self.state.knowledge;
        match Entity::of(event) {
            Some(Entity::Balancer(id)) if !self.state.services.naming(id).is_empty() => {
                tracing::debug!(nodebalancer = id.0, event.action, "changed by somebody else");
                knowledge.distrust(id);
                self.rereads.details(id, true);
                self.wake_services_naming(id);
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

    /// Also prunes expired echoes, and the details of NodeBalancers that no Service holds.
    fn poll_secrets(&mut self) {
        self.state.writer.echoes.prune();
        self.state.knowledge.keep_details_of(&self.state.services.recorded_ids());
        self.is_polling_secrets = true;
        let certificates = &self.state.certificates;
        self.running.push(Box::pin(async { Ended::SecretPoll(certificates.poll().await) }));
    }

    fn start_reread(&mut self, reread: Reread) {
        let knowledge = &self.state.knowledge;
        self.running.push(Box::pin(async move { Ended::Reread(reread, reread.make(knowledge).await) }));
    }

    fn start_pass(&mut self, key: Key) {
        self.passes += 1;
        self.alarms.cancel(&key);
        self.edited.remove(&key);
        let state = self.state;
        self.running.push(Box::pin(async move {
            let report = pass::run(state, &key).await;
            Ended::Pass(key, report)
        }));
    }

    fn end(&mut self, ended: Ended) {
        match ended {
            Ended::Pass(key, report) => self.end_pass(key, report),
            Ended::Reread(reread, result) => {
                self.rereads.end(reread, &result);
                let concerned =
                    reread.balancer().map_or_else(|| self.state.services.keys(), |id| self.state.services.naming(id));
                // A read that follows a failed write must not cut that Service's rest short.
                for key in concerned {
                    self.queue.add(key);
                }
            }
            Ended::SecretPoll(keys) => {
                self.is_polling_secrets = false;
                for key in keys {
                    self.edited.insert(key.clone());
                    self.queue.add_now(key);
                }
            }
        }
    }

    fn end_pass(&mut self, key: Key, report: Report) {
        self.passes -= 1;
        self.refused.remove(&key);
        let is_pressing = self.pressing.remove(&key);
        match report {
            Report::Gone => {
                self.edited.remove(&key);
                self.reports.clear(&key);
                self.state.certificates.forget(&key);
                self.state.knowledge.keep_details_of(&self.state.services.recorded_ids());
                self.queue.done(key);
            }
            Report::Overtaken => {
                self.pressing.extend(is_pressing.then(|| key.clone()));
                self.queue.done(key);
            }
            Report::Made(findings) => {
                if let Some(id) = findings.unread {
                    self.rereads.details(id, is_pressing);
                }
                if let Some((id, after)) = findings.recheck {
                    self.rereads.recheck(id, after);
                }
                self.reports.set(&key, &findings);
                if findings.retry == Retry::Never {
                    return self.queue.done(key);
                }
                self.queue.failed(key.clone());
                if self.edited.contains(&key) {
                    self.queue.add_now(key);
                } else if findings.retry == Retry::Soon {
                    self.alarms.set(key, Instant::now() + LONGEST_REST_AFTER_OUTAGE);
                } else if findings.retry == Retry::RefusedCreation {
                    self.refused.insert(key);
                }
            }
        }
    }
}
