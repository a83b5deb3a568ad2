//! What every Service must come to, and what may be left in the account.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::{
    LoadBalancers,
    always::{published, ways},
    service::{CLIENTS, HTTPS, Service, Story},
};
use crate::{
    nodes::View,
    service_addresses::EXCLUDED,
    support::{
        linode::{Account, Purpose, balancing::Balancer},
        services::FINALIZER,
    },
    world::World,
};

impl LoadBalancers {
    pub(super) fn faults(&self, world: &World) -> Vec<String> {
        let nodes = world.cluster.list("nodes");
        let nodes = Vec::from_iter(nodes.iter().map(|node| View(node)));
        let mut faults = vec![];
        for service in &self.services {
            let stored = world.cluster.get("services", &service.key());
            let outcome = match service.story {
                Story::Waiting | Story::HandedOver => check_refusal(world, stored.as_deref()),
                _ if !service.wants_balancer() => check_released(service, stored.as_deref()),
                _ => world.linode.account(|account| check_served(service, stored.as_deref(), account, &nodes)),
            };
            faults.extend(outcome.err().map(|fault| format!("{}: {fault}", service.key())));
        }
        faults.extend(world.linode.account(|account| self.check_leaks(account)).err().map(|fault| fault.to_string()));
        faults
    }

    fn check_leaks(&self, account: &Account) -> Result<()> {
        let account = &account.balancing;
        for balancer in account.balancers.values() {
            let id = balancer.id;
            if let Some(holder) = self.holders.get(&id).map(|serial| &self.services[*serial]) {
                let serves = holder.wants_balancer() && holder.balancer == Some(id);
                let is_kept = holder.preserves || holder.may_leak || self.promised.contains(&id);
                ensure!(serves || is_kept, "{id} of {} is left behind", holder.key());
            } else if balancer.text("label").starts_with("terraform") && !self.was_published(id) {
                let is_clean = ways(account, Some(id)).is_empty() && balancer.firewall.is_none();
                ensure!(is_clean, "{id} was the target of a move, and still has our backends or firewall");
            }
        }
        for (id, firewall) in &account.firewalls {
            let is_attached = account.balancers.values().any(|balancer| balancer.firewall == Some(*id));
            let label = firewall["label"].as_str().unwrap_or_default();
            let may_be_its = |service: &Service| label.ends_with(&service.digits) || !label.starts_with("ccm");
            let may_leak = self.services.iter().any(|service| service.may_leak && may_be_its(service));
            ensure!(is_attached || may_leak, "firewall {id} is left behind");
        }
        Ok(())
    }

    fn was_published(&self, id: u64) -> bool {
        self.untouchable.contains(&id) || self.services.iter().any(|service| service.balancer == Some(id))
    }
}

fn check_refusal(world: &World, stored: Option<&Value>) -> Result<()> {
    let uid = &stored.context("it is gone")?["metadata"]["uid"];
    let says_why = |event: &Value| event["reason"] == "NodeBalancerInUse" && event["regarding"]["uid"] == *uid;
    ensure!(world.cluster.list("events").iter().any(|event| says_why(event)), "no Event says why it is not served");
    Ok(())
}

fn check_released(service: &Service, stored: Option<&Value>) -> Result<()> {
    ensure!(service.exists() == stored.is_some(), "it still exists");
    let is_unmarked = |it: &Value| it["metadata"]["finalizers"][0].is_null() && it["status"]["conditions"][0].is_null();
    ensure!(stored.is_none_or(is_unmarked), "it still has our finalizer or record");
    Ok(())
}

fn check_served(service: &Service, stored: Option<&Value>, account: &Account, nodes: &[View]) -> Result<()> {
    let stored = stored.context("it is gone")?;
    let id = published(stored).filter(|id| service.balancer == Some(*id)).context("it has no address of its own")?;
    ensure!(service.due.is_none_or(|due| due == id), "it has the address of {id}, not that of {:?}", service.due);
    ensure!(stored["metadata"]["finalizers"][0] == FINALIZER, "it has no finalizer");
    let balancer = account.balancing.balancers.get(&id).context("its NodeBalancer is gone")?;
    ensure!(balancer.row["client_conn_throttle"] == service.throttle, "the throttle differs");
    ensure!(balancer.configs.len() == service.ports.len(), "it has the ports {:?}", balancer.ports());

    // What is known of an instance that is off stays as it was, so its Node may be a backend at any address, or none.
    let is_off = |node: &View| node.machine().and_then(|id| account.get(id)).is_some_and(|it| it.status != "running");
    let (off, others): (Vec<View>, Vec<View>) = nodes.iter().copied().partition(is_off);
    let ips = BTreeSet::from_iter(others.iter().filter_map(|node| backend_ip(*node, account, balancer)));
    for &number in &service.ports {
        let port = format!("{number}/tcp");
        let config = balancer.port(&port).with_context(|| format!("{port} is closed"))?;
        let found = BTreeSet::from_iter(config.nodes.values().map(|backend| backend.address.clone()));
        let due = BTreeSet::from_iter(ips.iter().map(|ip| format!("{ip}:{}", service.node_port(number))));
        let is_right = found.is_superset(&due) && config.nodes.len() <= due.len() + off.len();
        ensure!(
            is_right,
            "{port} of {id} differs in the backends {:?}",
            Vec::from_iter(found.symmetric_difference(&due))
        );
        ensure!(config.row["algorithm"] == service.algorithm, "the algorithm of {port} differs");
        let has_certificate = config.certificate.trim() == service.certificate.trim();
        ensure!(number != HTTPS || has_certificate, "{port} lacks the present certificate");
        for client in CLIENTS {
            let is_admitted = account.balancing.admits(balancer, &port, [10, 200, client, 1].into());
            ensure!(
                is_admitted == service.access.admits(client),
                "{port} of {id} admits client {client}: {is_admitted}"
            );
        }
    }
    Ok(())
}

fn backend_ip(node: View, account: &Account, balancer: &Balancer) -> Option<String> {
    let instance = account.get(node.provider_id()?.strip_prefix("linode://")?.parse().ok()?)?;
    if !node.is_initialized() || node.label(EXCLUDED) == Some("") {
        None
    } else if balancer.vpcs.is_empty() {
        instance.ipv4.iter().find(|ip| ip.starts_with("192.168.")).cloned()
    } else {
        instance.nics.iter().find(|nic| nic.purpose == Purpose::Vpc).map(|nic| nic.address.clone())
    }
}
