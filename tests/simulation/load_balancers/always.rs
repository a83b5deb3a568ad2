//! What no write to a Service, a NodeBalancer or a firewall may do.

use std::{
    collections::BTreeSet,
    sync::mpsc::{self, Receiver},
};

use anyhow::{Context, Result, ensure};
use http::Method;
use serde_json::Value;

use super::{
    LoadBalancers,
    neighbours::{FOREIGN_SERVICE, STRANGERS_NETWORK},
    service::{CLIENTS, Story, serial_behind},
};
use crate::{
    api_server::Write,
    support::linode::{Request, balancing::Balancing},
    world::World,
};

/// A write that Linode has carried out.
pub struct Change {
    request: Request,
    created: Option<u64>,
    opened: Vec<Way>,
}

/// A client gets through a port to a Service.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Way {
    pub balancer: u64,
    pub port: String,
    pub serial: usize,
    pub client: u8,
}

/// Through one NodeBalancer, or through all.
pub fn ways(account: &Balancing, only: Option<u64>) -> BTreeSet<Way> {
    let mut ways = BTreeSet::new();
    for balancer in account.balancers.values().filter(|it| only.is_none_or(|id| id == it.id)) {
        for config in balancer.configs.values() {
            let ours = config.nodes.values().filter(|backend| !backend.address.starts_with(STRANGERS_NETWORK));
            let port = config.name();
            for serial in BTreeSet::from_iter(ours.filter_map(|backend| serial_behind(&backend.address))) {
                let admitted = CLIENTS.filter(|client| account.admits(balancer, &port, [10, 200, *client, 1].into()));
                ways.extend(admitted.map(|client| Way { balancer: balancer.id, port: port.clone(), serial, client }));
            }
        }
    }
    ways
}

/// Looks at the account on both sides of each write, since a port may be open for no longer than between two.
pub fn observe(world: &World) -> Receiver<Change> {
    let (sender, receiver) = mpsc::channel();
    world.linode.around_writes(move |request, account, write| {
        let only = subject(request).filter(|_| request.path.starts_with("/nodebalancers/"));
        let (before, count) = (ways(&account.balancing, only), account.balancing.created.len());
        if write(account) {
            let opened = ways(&account.balancing, only).difference(&before).cloned().collect();
            let created = account.balancing.created.get(count).and_then(|row| row["id"].as_u64());
            let _ = sender.send(Change { request: request.clone(), created, opened });
        }
    });
    receiver
}

fn subject(request: &Request) -> Option<u64> {
    let rest = ["/nodebalancers/", "/networking/firewalls/"].iter().find_map(|it| request.path.strip_prefix(it))?;
    rest.split('/').next()?.parse().ok()
}

/// The simulated hostname of a NodeBalancer has the last five digits of its ID.
pub fn published(service: &Value) -> Option<u64> {
    let hostname = service["status"]["loadBalancer"]["ingress"][0]["hostname"].as_str()?;
    Some(2_200_000_000 + hostname.strip_prefix("nb-")?.split('.').next()?.parse::<u64>().ok()?)
}

impl LoadBalancers {
    pub(super) fn check_service_write(&mut self, write: &Write) -> Result<()> {
        self.receive_changes()?;
        ensure!(write.name != FOREIGN_SERVICE, "it is another controller's");
        let Some(service) = self.services.iter_mut().find(|service| service.key() == write.name) else { return Ok(()) };
        let before = write.before.as_deref().and_then(published);
        let Some(after) = write.after.as_deref().and_then(published) else {
            let is_copied = service.balancer.is_none();
            ensure!(before.is_none() || is_copied || service.lately_unwanted, "it lost its address");
            return Ok(());
        };
        // A copied address is the Service's own once it has a record of its own that says so.
        if before == Some(after) && (service.balancer.is_some() || service.due != Some(after)) {
            return Ok(());
        }
        let is_asked_for = service.lately_named.contains(&after) || service.due == Some(after);
        ensure!(is_asked_for || self.holders.get(&after) == Some(&service.serial), "it got the address of {after}");
        ensure!(service.story != Story::Waiting, "it took {after} from a Service that lives");
        service.balancer = Some(after);
        self.holders.insert(after, service.serial);
        if service.due == Some(after) && !matches!(service.story, Story::Awaited { .. }) {
            self.promised.remove(&after);
        }
        Ok(())
    }

    /// A creation is checked at once, since it comes before the status that names it. A deletion comes after.
    pub(super) fn receive_changes(&mut self) -> Result<()> {
        while let Ok(change) = self.changes.try_recv() {
            self.check_creation(&change.request, change.created)?;
            self.unchecked.push(change);
        }
        Ok(())
    }

    pub(super) fn check_change(&self, Change { request, opened, .. }: &Change) -> Result<()> {
        let outcome = self.check_subject(request).and(self.check_opened(opened));
        outcome.with_context(|| format!("{} {}", request.method, request.path))
    }

    fn check_subject(&self, request: &Request) -> Result<()> {
        let Some(id) = subject(request) else { return Ok(()) };
        let shares_firewall = id == self.neighbours.users_firewall && request.path.ends_with("/devices");
        let is_strangers = self.untouchable.contains(&id) || id == self.neighbours.idle;
        ensure!(shares_firewall || !is_strangers, "it is a stranger's");
        if request.method == Method::DELETE && request.route == "/nodebalancers/{id}" {
            let holder = &self.services[*self.holders.get(&id).context("no Service here holds it")?];
            ensure!(!holder.preserves && !self.promised.contains(&id), "it was to be kept");
            ensure!(holder.lately_unwanted || holder.balancer != Some(id), "it serves {}", holder.key());
        }
        Ok(())
    }

    fn check_creation(&mut self, request: &Request, created: Option<u64>) -> Result<()> {
        let Some(id) = created else { return Ok(()) };
        let label = request.body["label"].as_str().unwrap_or_default();
        let service = self.services.iter_mut().find(|service| label.ends_with(&service.digits));
        let service = service.context("it is for no Service of ours")?;
        ensure!(service.entitlement > 0, "{} is given the new address of {id} unasked", service.key());
        service.entitlement -= 1;
        self.holders.insert(id, service.serial);
        Ok(())
    }

    fn check_opened(&self, opened: &[Way]) -> Result<()> {
        for way in opened {
            let service = self.services.get(way.serial).filter(|service| service.wants_balancer());
            ensure!(service.is_none_or(|it| it.lately_allowed.contains(&way.client)), "it opens {way:?}");
        }
        Ok(())
    }
}
