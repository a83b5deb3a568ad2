//! Cloud Firewalls, as far as they bear on a NodeBalancer.

use std::{collections::BTreeSet, fmt};

use ipnet::{IpNet, Ipv4Net, Ipv6Net};
use serde::{Deserialize, Serialize};

use super::{Admits, BalancerId, Inbound, PortKey};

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
    /// Ports that a deny list drops for everyone, until they have been closed.
    pub shut: BTreeSet<PortKey>,
}

impl Filter {
    pub const MAX_RULES: usize = 25;
    pub const SOURCES_PER_RULE: usize = 255;
    pub const PORTS_PER_RULE: usize = 15;

    /// Without ports or without sources there are no rules, and all such filters of a mode are equal.
    pub fn new(mode: Mode, ports: BTreeSet<PortKey>, sources: BTreeSet<IpNet>) -> Self {
        if ports.is_empty() || sources.is_empty() {
            return Self { mode, ports: BTreeSet::new(), sources: BTreeSet::new(), shut: BTreeSet::new() };
        }
        Self { mode, ports, sources, shut: BTreeSet::new() }
    }

    pub fn everyone() -> BTreeSet<IpNet> {
        [Ipv4Net::default().into(), Ipv6Net::default().into()].into()
    }

    /// Also keeps everyone from these other ports, as an allow list does anyway.
    pub fn shutting(mut self, mut others: BTreeSet<PortKey>) -> Self {
        if self.mode == Mode::Allow || others.is_empty() {
            return self;
        }
        // Equal rules must read back as an equal filter.
        if self.sources.is_empty() || self.sources == Self::everyone() {
            others.append(&mut self.ports);
            return Self::new(Mode::Deny, others, Self::everyone());
        }
        Self { shut: others, ..self }
    }

    /// The ports and the sources of each rule.
    pub fn rules(&self) -> Vec<(Vec<PortKey>, Vec<IpNet>)> {
        let mut rules = Vec::new();
        for (ports, sources) in [(&self.ports, &self.sources), (&self.shut, &Self::everyone())] {
            let sources = Vec::from_iter(sources.iter().copied());
            for ports in port_groups(ports) {
                rules.extend(sources.chunks(Self::SOURCES_PER_RULE).map(|sources| (ports.clone(), sources.into())));
            }
        }
        rules
    }

    pub fn rule_count(&self) -> usize {
        port_groups(&self.ports).len() * self.sources.len().div_ceil(Self::SOURCES_PER_RULE)
            + port_groups(&self.shut).len()
    }
}

/// Each fits one rule.
fn port_groups(ports: &BTreeSet<PortKey>) -> Vec<Vec<PortKey>> {
    let (udp, tcp): (Vec<_>, Vec<_>) = ports.iter().partition(|port| port.udp);
    tcp.chunks(Filter::PORTS_PER_RULE).chain(udp.chunks(Filter::PORTS_PER_RULE)).map(Vec::from).collect()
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
        let list = |ports: &BTreeSet<PortKey>| Vec::from_iter(ports.iter().map(ToString::to_string)).join(", ");
        write!(f, " on {}", list(&self.ports))?;
        if !self.shut.is_empty() {
            write!(f, ", and everyone on {}", list(&self.shut))?;
        }
        Ok(())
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
    /// Counts only without a `filter`, which follows our own writes.
    pub inbound: Inbound,
    pub balancers: BTreeSet<BalancerId>,
    /// It is attached to an instance or an interface too.
    pub has_other_devices: bool,
}

impl Firewall {
    /// All that is known is that we have attached it.
    pub fn is_unread(&self) -> bool {
        self.label.is_empty()
    }

    pub fn admits(&self, port: PortKey) -> Admits {
        match &self.filter {
            _ if !self.enabled => Admits::Everyone,
            Some(filter) if filter.ports.contains(&port) => Admits::Some,
            Some(filter) if filter.mode == Mode::Allow || filter.shut.contains(&port) => Admits::Nobody,
            Some(_) => Admits::Everyone,
            None => self.inbound.admits(port),
        }
    }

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

/// The firewall that Linode attaches to a NodeBalancer that is created without one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DefaultFirewall {
    #[default]
    Unread,
    /// Or the token may not see it.
    Absent,
    Is(FirewallId),
}
