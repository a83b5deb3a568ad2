//! Each port of a Service as it is now, for `explain`.

use std::collections::BTreeSet;

use serde::Serialize;

use super::{Account, Desired, problem::some_of};
use crate::load_balancers::model::{Admits, Balancer, Config, Firewall, Health, Mode, PortKey, Service};

#[derive(Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PortOverview {
    pub port: String,
    pub node_port: Option<u16>,
    /// Those that it has, or else those that it would open with.
    pub settings: Option<String>,
    /// `None` for a port that is not open.
    pub backends: Option<BackendCounts>,
    pub open_to: String,
}

#[derive(Debug, PartialEq, Eq, Serialize)]
pub struct BackendCounts {
    pub up: usize,
    pub down: usize,
    pub unchecked: usize,
}

/// The Service's ports, and then any others that its NodeBalancer still has.
pub fn overview(
    service: &Service,
    desired: &Desired,
    account: &Account,
    balancer: Option<&Balancer>,
) -> Vec<PortOverview> {
    let configs = balancer.and_then(|balancer| account.details.get(&balancer.id)).map(|details| &details.configs);
    let open = |key: PortKey, node_port| {
        let config = configs?.get(&key)?;
        Some(PortOverview {
            port: key.to_string(),
            node_port,
            settings: Some(config.settings.to_string()),
            backends: Some(counts(config)),
            open_to: open_to(account, balancer?, key),
        })
    };
    let closed = |port: String, node_port, settings| PortOverview {
        port,
        node_port,
        settings,
        backends: None,
        open_to: "nobody".into(),
    };

    let mut ports = Vec::new();
    let wanted = desired.ports.as_deref().unwrap_or_default();
    for port in wanted {
        let settings = port.settings(None).map(|settings| settings.to_string());
        ports.push(
            open(port.key, port.node_port).unwrap_or_else(|| closed(port.key.to_string(), port.node_port, settings)),
        );
    }
    for port in service.ports.iter().filter(|port| port.sctp) {
        ports.push(closed(format!("{}/SCTP", port.key.number), port.node_port, None));
    }
    let wanted = BTreeSet::from_iter(wanted.iter().map(|port| port.key));
    let others = configs.into_iter().flatten().filter(|(key, _)| !wanted.contains(key));
    ports.extend(others.filter_map(|(key, _)| open(*key, None)));
    ports
}

fn counts(config: &Config) -> BackendCounts {
    let with = |health| config.backends.iter().filter(|backend| backend.health == health).count();
    let (up, down) = match (with(Health::Up), with(Health::Down)) {
        // Only the port's own count tells anything.
        (0, 0) => (config.tally.up as usize, config.tally.down as usize),
        told => told,
    };
    BackendCounts { up, down, unchecked: config.backends.len().saturating_sub(up + down) }
}

fn open_to(account: &Account, balancer: &Balancer, port: PortKey) -> String {
    let limits = account.firewalls_of(balancer.id).filter_map(|firewall| limit(firewall, port));
    let limits = Vec::from_iter(limits);
    let who = if limits.is_empty() { "everyone".into() } else { limits.join(" and ") };
    match balancer.frontend_subnet {
        Some(subnet) => format!("{who}, from the VPC of subnet {subnet} alone"),
        None => who,
    }
}

/// `None` if the firewall keeps nobody from the port.
fn limit(firewall: &Firewall, port: PortKey) -> Option<String> {
    let who = match (firewall.admits(port), &firewall.filter) {
        (Admits::Everyone, _) => return None,
        (Admits::Nobody, _) => "nobody".into(),
        (Admits::Some, None) => "some sources".into(),
        (Admits::Some, Some(filter)) => {
            let sources = some_of(&Vec::from_iter(&filter.sources));
            if filter.mode == Mode::Allow { sources } else { format!("everyone but {sources}") }
        }
    };
    Some(format!("{who}, by {firewall}"))
}
