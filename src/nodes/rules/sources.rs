//! The annotation `address-sources`: why we published each address that the API does not list.
//!
//! Without it, an address that we wrote for a mistyped claim would look like kubelet's own report, and stay for good.
//! Kubelet can write the annotation too, so it never vouches for an address: it only says which ones may go.

use std::{collections::BTreeSet, net::IpAddr};

use super::{Candidate, Choice, Level, Source, claims::Claims};
use crate::model::{
    AddressType, Field, Node,
    address::{is_linode_private, parse_host},
};

/// We write a few at most.
const MOST_ENTRIES: usize = 32;

/// The names are stored on Nodes, and must never change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display, strum::EnumString)]
#[strum(serialize_all = "kebab-case")]
enum Origin {
    NodeIp,
    VlanIp,
    /// `vlan-ip` is our copy of this `private-ip`.
    PrivateIp,
    /// The Node had the address before a claim named it, so it outlives the claim.
    Status,
}

#[derive(Debug, Default)]
pub struct Sources(BTreeSet<(Origin, IpAddr)>);

impl Sources {
    /// Reads `vlan-ip=10.9.0.1,node-ip=fd00::1`. Anything else is skipped, since a later release may add kinds.
    pub fn of(node: &Node) -> Self {
        let entry = |text: &str| {
            let (origin, ip) = text.split_once('=')?;
            Some((origin.trim().parse().ok()?, parse_host(ip)?.addr().to_canonical()))
        };
        let text = node.field(Field::AddressSources).unwrap_or_default();
        Self(text.split(',').filter_map(entry).take(MOST_ENTRIES).collect())
    }

    /// What to store with the addresses of an accepted choice.
    pub(super) fn after(node: &Node, choice: &Choice, history: &History) -> Self {
        let (before, claims) = (Self::of(node), &choice.claims);
        let mut entries = BTreeSet::new();
        for candidate in choice.published() {
            let ip = candidate.ip();
            // A node-ip that is only removed leaves its address, which the next one then replaces.
            let outlives_node_ip = before.has(Origin::NodeIp, ip) && !claims.has_node_ip_like(ip);
            if outlives_node_ip {
                entries.insert((Origin::NodeIp, ip));
            }
            if !claims.contains(ip) || !before.needs_entry(node, candidate) {
                continue;
            }
            if claims.node_ips.contains(&ip) {
                entries.insert((Origin::NodeIp, ip));
            }
            if claims.declared.contains(&ip) {
                entries.insert((Origin::VlanIp, ip));
            }
            // Kubelet copies its node-ip into a new Node's status, so that is no report.
            let is_reported = node.is_new() && node.position(ip).is_some() && !claims.node_ips.contains(&ip);
            let came_first = !before.is_claimed(ip) && (is_reported || history.unclaimed.contains(&ip));
            if came_first || before.has(Origin::Status, ip) {
                entries.insert((Origin::Status, ip));
            }
        }
        if claims.from_private_ip {
            entries.extend(claims.declared.iter().map(|ip| (Origin::PrivateIp, *ip)));
        }
        Self(entries)
    }

    fn needs_entry(&self, node: &Node, candidate: &Candidate) -> bool {
        let ip = candidate.ip();
        // This may be a Linode private address that the instance has lost. An entry would say that it never was one.
        let may_be_lost = candidate.level == Some(Level::Inferred)
            && is_linode_private(ip)
            && node.established(AddressType::Internal) == Some(ip);
        // An entry stays when the API lists the address after all, since not every read shows the unbooted profiles.
        self.is_claimed(ip) || (candidate.source != Source::Api && !may_be_lost)
    }

    /// `None` when there is nothing to store.
    pub(super) fn text(&self) -> Option<String> {
        let entries = Vec::from_iter(self.0.iter().map(|(origin, ip)| format!("{origin}={ip}")));
        (!entries.is_empty()).then(|| entries.join(","))
    }

    fn has(&self, origin: Origin, ip: IpAddr) -> bool {
        self.0.contains(&(origin, ip))
    }

    /// Whether a node-ip or a declaration named the address while the API did not list it.
    pub fn is_claimed(&self, ip: IpAddr) -> bool {
        self.has(Origin::NodeIp, ip) || self.has(Origin::VlanIp, ip)
    }

    /// For an address that no claim names now: whether it is on the Node only because one did.
    pub(super) fn is_withdrawn(&self, ip: IpAddr, claims: &Claims) -> bool {
        let is_replaced = self.has(Origin::NodeIp, ip) && claims.has_node_ip_like(ip);
        (is_replaced || self.has(Origin::VlanIp, ip)) && !self.has(Origin::Status, ip)
    }

    /// Whether this value of `vlan-ip` is the one that we copied from `private-ip`.
    pub(super) fn is_copy(&self, declared: &[IpAddr]) -> bool {
        !declared.is_empty() && declared.iter().all(|ip| self.has(Origin::PrivateIp, *ip))
    }
}

/// What earlier choices showed of a Node. Storing it would take a write to every Node, so a restart forgets it.
#[derive(Clone, Debug, Default)]
pub struct History {
    listed_first: Option<IpAddr>,
    /// Unlisted addresses that were published for being in the status, with no claim behind them.
    unclaimed: Vec<IpAddr>,
}

impl History {
    pub fn record(&mut self, node: &Node, choice: &Choice) {
        let first = node.established(AddressType::Internal);
        if choice.candidates.iter().any(|c| Some(c.ip()) == first && c.source == Source::Api) {
            self.listed_first = first;
        }
        let sources = Sources::of(node);
        let is_unclaimed = |candidate: &&Candidate| match candidate.source {
            Source::Status => !sources.is_claimed(candidate.ip()),
            _ => self.unclaimed.contains(&candidate.ip()),
        };
        if choice.refusal.is_none() {
            self.unclaimed = choice.published().filter(is_unclaimed).map(Candidate::ip).take(MOST_ENTRIES).collect();
        }
    }

    /// Whether the API was seen to list this first InternalIP for the Node's instance.
    pub fn was_listed(&self, ip: IpAddr) -> bool {
        self.listed_first == Some(ip)
    }
}
