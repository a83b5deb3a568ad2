//! Cloud Firewalls, as far as they bear on a NodeBalancer.

use std::{collections::BTreeSet, fmt};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::{BalancerId, PortKey};

/// In the description of each rule that we or the Go CCM write.
pub const FIREWALL_MARKER: &str = "Created by linode-ccm";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize, Serialize)]
pub struct FirewallId(pub u64);

impl fmt::Display for FirewallId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Everything else is dropped.
    Allow,
    /// Everything else is accepted.
    Deny,
}

/// One list of sources, applied to one set of ports.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Filter {
    pub mode: Mode,
    pub ports: BTreeSet<PortKey>,
    pub sources: BTreeSet<IpNet>,
}

impl Filter {
    pub const MAX_RULES: usize = 25;
    pub const SOURCES_PER_RULE: usize = 255;
    pub const PORTS_PER_RULE: usize = 15;

    /// Without ports or without sources there are no rules, and all such filters of a mode are equal.
    pub fn new(mode: Mode, ports: BTreeSet<PortKey>, sources: BTreeSet<IpNet>) -> Self {
        if ports.is_empty() || sources.is_empty() {
            return Self { mode, ports: BTreeSet::new(), sources: BTreeSet::new() };
        }
        Self { mode, ports, sources }
    }

    /// The ports, in groups that fit one rule.
    pub fn port_groups(&self) -> Vec<Vec<PortKey>> {
        let (udp, tcp): (Vec<_>, Vec<_>) = self.ports.iter().partition(|port| port.udp);
        tcp.chunks(Self::PORTS_PER_RULE).chain(udp.chunks(Self::PORTS_PER_RULE)).map(Vec::from).collect()
    }

    pub fn rule_count(&self) -> usize {
        self.port_groups().len() * self.sources.len().div_ceil(Self::SOURCES_PER_RULE)
    }
}

impl fmt::Display for Filter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 4;
        let verb = if self.mode == Mode::Allow { "allow only" } else { "deny" };
        if self.sources.is_empty() {
            return f.write_str(if self.mode == Mode::Allow { "allow nobody" } else { "deny nobody" });
        }
        let sources = Vec::from_iter(self.sources.iter().take(SHOWN).map(ToString::to_string));
        write!(f, "{verb} {}", sources.join(", "))?;
        if self.sources.len() > SHOWN {
            write!(f, " and {} more", self.sources.len() - SHOWN)?;
        }
        write!(f, " on {}", Vec::from_iter(self.ports.iter().map(ToString::to_string)).join(", "))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Firewall {
    pub id: FirewallId,
    pub label: String,
    pub enabled: bool,
    /// A rule has [`FIREWALL_MARKER`].
    pub marked: bool,
    /// `None` for rules of any other shape.
    pub filter: Option<Filter>,
    pub balancers: BTreeSet<BalancerId>,
    /// It is attached to an instance or an interface too.
    pub has_other_devices: bool,
}

impl Firewall {
    pub fn protects_only(&self, balancers: &[BalancerId]) -> bool {
        !self.has_other_devices && self.balancers.iter().all(|id| balancers.contains(id))
    }
}

impl fmt::Display for Firewall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "firewall {} ({})", self.id, self.label.escape_debug())
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NewFirewall {
    pub label: String,
    pub tags: Vec<String>,
    pub filter: Filter,
}
