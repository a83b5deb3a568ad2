//! Where Linode's documentation is silent, the simulated account gives one answer, and with a quirk the other.

use std::net::SocketAddr;

use serde_json::Value;

use super::balancing::{list, text};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Quirk {
    /// A create's `frontend_vpcs` is skipped as an unknown key.
    IgnoresFrontend,
    /// The same for the backends' `vpcs`.
    IgnoresBackendVpc,
    /// A create with configs is refused, and leaves the NodeBalancer without them.
    FailedCreateLeavesBalancer,
    /// A rebuild gives the fields that it leaves out their defaults.
    RebuildResetsFields,
    /// A rebuild raises an event for each node.
    RebuildAnnouncesNodes,
    /// `stickiness` is accepted on `tcp`.
    TcpTakesStickiness,
    /// `ssl_fingerprint` is of the PEM text.
    FingerprintsText,
    /// Tags, IPv6 backends, and a rule's sources and ports read back spelt another way.
    Respells,
    /// Two nodes of a config cannot share a label.
    NeedsUniqueLabels,
    /// A lock is answered with 403.
    LockIsForbidden,
}

/// With every group written out.
pub(super) fn respell_address(address: &str) -> String {
    let Ok(SocketAddr::V6(address)) = address.parse() else { return address.into() };
    let groups = address.ip().segments().map(|group| format!("{group:04X}"));
    format!("[{}]:{}", groups.join(":"), address.port())
}

pub(super) fn respell_tags(row: &mut Value) {
    row["tags"] = list(&row["tags"]).iter().rev().map(|tag| text(tag).to_uppercase()).collect();
}

/// Two ports in a row become a range, and a network of one an address.
pub(super) fn respell_rules(rules: &mut Value) {
    for rule in rules.get_mut("inbound").and_then(Value::as_array_mut).into_iter().flatten() {
        let ports = Vec::from_iter(text(&rule["ports"]).split(',').filter_map(|port| port.parse::<u32>().ok()));
        rule["ports"] = match ports[..] {
            [first, second] if second == first + 1 => format!("{first}-{second}").into(),
            _ => text(&rule["ports"]).replace(',', ", ").into(),
        };
        let addresses = &mut rule["addresses"];
        addresses["ipv4"] = list(&addresses["ipv4"]).iter().map(|it| text(it).trim_end_matches("/32")).collect();
        addresses["ipv6"] = list(&addresses["ipv6"]).iter().map(|it| text(it).to_uppercase()).collect();
    }
}
