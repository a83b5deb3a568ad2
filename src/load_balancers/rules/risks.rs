//! The parts of a plan that move an address, delete something, change who may connect, or cost money.

use std::collections::BTreeSet;

use super::{Account, FirewallRef, Plan, PortWrite, Write};
use crate::{
    load_balancers::model::{BalancerId, FirewallId, Ingress, Service},
    model::risk::{Risk, RiskKind},
};

/// `account` is as it was before the plan's writes.
pub fn risks(service: &Service, account: &Account, plan: &Plan) -> Vec<Risk> {
    let of_writes = plan.writes().filter_map(|write| of_write(write, account, plan));
    new_address(service, plan).into_iter().chain(of_writes).collect()
}

fn new_address(service: &Service, plan: &Plan) -> Option<Risk> {
    if !service.wants_balancer || service.marks.ingress.is_empty() {
        return None;
    }
    let created = plan.writes().find_map(|write| if let Write::Create(new, _) = write { Some(new) } else { None });
    let before = addresses(&service.marks.ingress);
    let after = match created {
        Some(new) => new.reserved_ipv4.map_or("a new address".into(), |ip| ip.to_string()),
        None => addresses(&plan.marks.ingress),
    };
    (before != after).then(|| Risk::new(RiskKind::Address, before, after))
}

fn addresses(ingress: &[Ingress]) -> String {
    let sorted = BTreeSet::from_iter(ingress.iter().map(ToString::to_string));
    if sorted.is_empty() { "none".into() } else { Vec::from_iter(sorted).join(", ") }
}

fn of_write(write: &Write, account: &Account, plan: &Plan) -> Option<Risk> {
    let guard = |before: String, after: String| Risk::new(RiskKind::Firewall, before, after);
    Some(match write {
        Write::Create(new, _) => Risk::new(RiskKind::Billed, "none", format!("a {} NodeBalancer", new.kind)),
        Write::Delete(id) => Risk::deletion(balancer(account, id.id())),
        Write::Unreserve(_, ip) => Risk::deletion(format!("the reservation of {ip}")),
        Write::Port { balancer, port, write: PortWrite::Close } => {
            Risk::deletion(format!("port {port} of NodeBalancer {balancer}"))
        }
        Write::DeleteFirewall(id) => Risk::deletion(firewall(account, id.id())),
        Write::CreateFirewall(new) => {
            let before = plan.balancer.map_or("none".into(), |id| protection(account, id));
            guard(before, format!("a new firewall: {}", new.filter))
        }
        Write::SetRules(id, filter) => guard(firewall(account, id.id()), filter.to_string()),
        Write::EnableFirewall(id) => guard(format!("firewall {id} is disabled"), firewall(account, id.id())),
        Write::AttachFirewall(balancer, FirewallRef::Existing(id)) => {
            guard(protection(account, balancer.id()), firewall(account, *id))
        }
        Write::ReplaceFirewalls(balancer, firewalls) => {
            let mut staying = Vec::new();
            for reference in firewalls {
                // A new one is listed with its creation.
                let FirewallRef::Existing(id) = reference else { return None };
                staying.push(*id);
            }
            guard(protection(account, balancer.id()), behind(account, staying))
        }
        Write::AttachFirewall(_, FirewallRef::New(_))
        | Write::Update { .. }
        | Write::Transfer { .. }
        | Write::Port { .. } => return None,
    })
}

fn balancer(account: &Account, id: BalancerId) -> String {
    match account.balancers.get(&id).and_then(|balancer| balancer.ipv4) {
        Some(ip) => format!("NodeBalancer {id} at {ip}"),
        None => format!("NodeBalancer {id}"),
    }
}

fn firewall(account: &Account, id: FirewallId) -> String {
    match account.firewalls.get(&id).and_then(|firewall| firewall.filter.as_ref()) {
        Some(filter) => format!("firewall {id}: {filter}"),
        None => format!("firewall {id}"),
    }
}

fn protection(account: &Account, balancer: BalancerId) -> String {
    behind(account, account.firewalls_of(balancer).map(|firewall| firewall.id).collect())
}

fn behind(account: &Account, firewalls: Vec<FirewallId>) -> String {
    if firewalls.is_empty() {
        return "open to everyone".into();
    }
    Vec::from_iter(firewalls.into_iter().map(|id| firewall(account, id))).join("; ")
}
