//! The events that our own writes will raise. They are no reason to read anything again.

use std::{cell::RefCell, collections::BTreeMap, time::Duration};

use tokio::time::Instant;

use super::knowledge::Entity;
use crate::{
    decision::load_balancers::{Account, PortWrite, Write},
    linode::Event,
    model::balancing::{BalancerId, FirewallId, NewBalancer},
};

/// Four polls of the feed. An event that comes later costs one needless read.
const LIFETIME: Duration = Duration::from_secs(20);
/// Enough for the rest of one poll's events.
const SAME_POLL: Duration = Duration::from_secs(1);

struct Echo {
    action: &'static str,
    count: usize,
    until: Instant,
    /// Linode does not document whether the parts of a larger write raise events of their own.
    certain: bool,
}

#[derive(Default)]
pub(super) struct Echoes(RefCell<BTreeMap<Entity, Vec<Echo>>>);

impl Echoes {
    /// Before it is sent, since its event can come before its reply.
    pub fn expect(&self, write: &Write, account: &Account) {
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
        self.add(entity, "nodebalancer_create", 1, true);
        self.add(entity, "nodebalancer_config_create", new.ports.len(), false);
        self.add(entity, "nodebalancer_node_create", new.backend_count(), false);
    }

    pub fn expect_firewall(&self, id: FirewallId) {
        self.add(Entity::Firewall(id), "firewall_create", 1, false);
    }

    fn add(&self, entity: Entity, action: &'static str, count: usize, certain: bool) {
        let echo = Echo { action, count, until: Instant::now() + LIFETIME, certain };
        self.0.borrow_mut().entry(entity).or_default().push(echo);
    }

    /// After a write that failed: an event that comes all the same is news.
    pub fn cancel(&self, entity: Entity) {
        self.0.borrow_mut().remove(&entity);
    }

    /// Uses up the echo that explains the event, if there is one.
    pub fn explain(&self, event: &Event) -> bool {
        let now = Instant::now();
        let mut all = self.0.borrow_mut();
        let Some(echoes) = Entity::of(event).and_then(|entity| all.get_mut(&entity)) else { return false };
        let fits = |echo: &&mut Echo| echo.action == event.action && echo.count > 0 && echo.until > now;
        let Some(echo) = echoes.iter_mut().find(fits) else { return false };
        echo.count -= 1;
        if echo.certain {
            // What has not come with this poll is not coming, and would hide somebody else's change.
            for other in echoes.iter_mut().filter(|other| !other.certain) {
                other.until = other.until.min(now + SAME_POLL);
            }
        }
        true
    }

    pub fn prune(&self) {
        let now = Instant::now();
        self.0.borrow_mut().retain(|_, echoes| {
            echoes.retain(|echo| echo.count > 0 && echo.until > now);
            !echoes.is_empty()
        });
    }
}
