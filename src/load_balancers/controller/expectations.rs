//! The events that our own writes will raise. They are no reason to read anything again.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    time::Duration,
};

use tokio::time::Instant;

use super::cache::Entity;
use crate::{
    linode::Event,
    load_balancers::{
        model::{BalancerId, FirewallId, NewBalancer},
        rules::{Account, PortWrite, Write},
    },
};

/// From the reply: four polls of the feed. An event that comes later costs one needless read.
const LIFETIME: Duration = Duration::from_secs(20);
/// Enough for the rest of one poll's events.
const SAME_POLL: Duration = Duration::from_secs(1);

struct Expectation {
    action: &'static str,
    count: usize,
    /// `None` until the write has its reply, however long it waits for budget.
    until: Option<Instant>,
    ticket: Ticket,
    /// Linode does not document whether the parts of a larger write raise events of their own.
    certain: bool,
}

impl Expectation {
    fn stands(&self, now: Instant) -> bool {
        self.count > 0 && self.until.is_none_or(|until| until > now)
    }
}

/// Stands for one write.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Ticket(u64);

#[derive(Default)]
pub(super) struct Expectations {
    by_entity: RefCell<BTreeMap<Entity, Vec<Expectation>>>,
    latest: Cell<Ticket>,
}

impl Expectations {
    /// Before it is sent, since its event can come before its reply.
    pub fn expect(&self, write: &Write, account: &Account) -> Ticket {
        self.latest.update(|Ticket(number)| Ticket(number + 1));
        let on_firewall = |firewall, action| self.add(Entity::Firewall(firewall), action, 1, false);
        let attaching = |firewalls: &[_]| {
            for firewall in firewalls.iter().filter_map(|firewall| account.firewall_id(firewall)) {
                on_firewall(firewall, "firewall_device_add");
            }
        };
        let detaching = |balancer| {
            for firewall in account.firewalls_of(balancer) {
                on_firewall(firewall.id, "firewall_device_remove");
            }
        };
        match write {
            Write::Create(_, firewall) => attaching(firewall.as_slice()),
            Write::Update { balancer, .. } | Write::Transfer { balancer, .. } => {
                self.add(Entity::Balancer(balancer.id()), "nodebalancer_update", 1, true);
            }
            Write::Delete(balancer) => {
                self.add(Entity::Balancer(balancer.id()), "nodebalancer_delete", 1, true);
                detaching(balancer.id());
            }
            Write::Port { balancer, port, write } => {
                let config = account.details.get(&balancer.id()).and_then(|details| details.configs.get(port));
                self.expect_on_port(balancer.id(), write, config.map_or(0, |config| config.backends.len()));
            }
            Write::SetRules(firewall, _) => on_firewall(firewall.id(), "firewall_rules_update"),
            Write::EnableFirewall(firewall) => on_firewall(firewall.id(), "firewall_enable"),
            Write::DeleteFirewall(firewall) => on_firewall(firewall.id(), "firewall_delete"),
            Write::AttachFirewall(_, firewall) => attaching(std::slice::from_ref(firewall)),
            Write::ReplaceFirewalls(balancer, firewalls) => {
                self.add(Entity::Balancer(balancer.id()), "nodebalancer_update", 1, false);
                detaching(balancer.id());
                attaching(firewalls);
            }
            Write::Unreserve(..) | Write::CreateFirewall(_) => {}
        }
        self.latest.get()
    }

    fn expect_on_port(&self, balancer: BalancerId, write: &PortWrite, backends_before: usize) {
        let entity = Entity::Balancer(balancer);
        let action = match write {
            PortWrite::Open(_) => "nodebalancer_config_create",
            PortWrite::Configure(_) => "nodebalancer_config_update",
            PortWrite::Close => {
                self.add(entity, "nodebalancer_node_delete", backends_before, false);
                "nodebalancer_config_delete"
            }
            PortWrite::Rebuild(_, backends) => {
                let kept = backends.iter().filter(|backend| backend.id.is_some()).count();
                self.add(entity, "nodebalancer_node_create", backends.len() - kept, false);
                self.add(entity, "nodebalancer_node_update", kept, false);
                self.add(entity, "nodebalancer_node_delete", backends_before.saturating_sub(kept), false);
                "nodebalancer_config_update"
            }
            PortWrite::Add(_) => "nodebalancer_node_create",
            PortWrite::Restore(_) => "nodebalancer_node_update",
            PortWrite::Remove { .. } => "nodebalancer_node_delete",
        };
        self.add(entity, action, 1, true);
    }

    /// Once the reply has told the ID.
    pub fn expect_balancer(&self, id: BalancerId, new: &NewBalancer) {
        let entity = Entity::Balancer(id);
        self.latest.update(|Ticket(number)| Ticket(number + 1));
        self.add(entity, "nodebalancer_create", 1, true);
        self.add(entity, "nodebalancer_config_create", new.ports.len(), false);
        self.add(entity, "nodebalancer_node_create", new.backend_count(), false);
        self.confirm(entity, self.latest.get());
    }

    pub fn expect_firewall(&self, id: FirewallId) {
        self.latest.update(|Ticket(number)| Ticket(number + 1));
        self.add(Entity::Firewall(id), "firewall_create", 1, false);
        self.confirm(Entity::Firewall(id), self.latest.get());
    }

    fn add(&self, entity: Entity, action: &'static str, count: usize, certain: bool) {
        let expectation = Expectation { action, count, until: None, ticket: self.latest.get(), certain };
        self.by_entity.borrow_mut().entry(entity).or_default().push(expectation);
    }

    pub fn confirm(&self, entity: Entity, ticket: Ticket) {
        let mut all = self.by_entity.borrow_mut();
        for expectation in all.get_mut(&entity).into_iter().flatten().filter(|it| it.ticket == ticket) {
            expectation.until = Some(Instant::now() + LIFETIME);
        }
    }

    /// After a write that failed: an event that comes all the same is news.
    pub fn cancel(&self, entity: Entity, ticket: Ticket) {
        self.by_entity
            .borrow_mut()
            .entry(entity)
            .and_modify(|expectations| expectations.retain(|it| it.ticket != ticket));
    }

    /// Uses up the expectation that explains the event, if there is one.
    pub fn explain(&self, event: &Event) -> bool {
        let now = Instant::now();
        let mut all = self.by_entity.borrow_mut();
        let Some(expectations) = Entity::of(event).and_then(|entity| all.get_mut(&entity)) else { return false };
        let fits = |expectation: &&mut Expectation| expectation.action == event.action && expectation.stands(now);
        let Some(expectation) = expectations.iter_mut().find(fits) else { return false };
        expectation.count -= 1;
        if expectation.certain {
            // What has not come with this poll is not coming, and would hide somebody else's change.
            for other in expectations.iter_mut().filter(|other| !other.certain) {
                other.until = other.until.map(|until| until.min(now + SAME_POLL));
            }
        }
        true
    }

    pub fn prune(&self) {
        let now = Instant::now();
        self.by_entity.borrow_mut().retain(|_, expectations| {
            expectations.retain(|expectation| expectation.stands(now));
            !expectations.is_empty()
        });
    }
}
