//! Who may connect: `firewall-id`, `firewall-acl` and `loadBalancerSourceRanges`.

use std::collections::BTreeSet;

use ipnet::IpNet;
use serde_json::Value;

use super::json;
use crate::{
    load_balancers::{
        model::{FirewallId, Mode},
        rules::{
            Reason,
            annotations::{Given, Lookup, Reader, id},
            keys,
            problem::quote,
        },
    },
    model::address::parse_host,
};

const ACL_EXAMPLE: &str = r#"write it like {"allowList": {"ipv4": ["198.51.100.0/24"], "ipv6": ["2001:db8::/32"]}}"#;
const SOURCE_RANGES: &str = "spec.loadBalancerSourceRanges";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Access {
    Open,
    /// The user's own.
    Firewall(FirewallId),
    List(Mode, BTreeSet<IpNet>),
}

/// The first source that is given counts, even if it is unreadable.
pub(super) fn read(reader: &mut Reader<'_>) -> Option<Access> {
    let sources = [
        ("firewall-id", reader.read("firewall-id", |text| id(text).map(|id| Access::Firewall(FirewallId(id))))),
        ("firewall-acl", reader.read("firewall-acl", acl)),
        (SOURCE_RANGES, source_ranges(reader)),
    ];
    let mut given = sources.into_iter().filter(|(_, access)| *access != Given::Absent);
    let Some((winner, access)) = given.next() else { return Some(Access::Open) };
    // An equal list loses nothing, and is how source ranges survive a return to the Go CCM.
    for (loser, _) in given.filter(|(_, other)| *other != access) {
        let message = format!("{loser} has no effect on the NodeBalancer, because {winner} is set. Remove one of them");
        reader.note(Reason::SettingIgnored, message);
    }
    access.value()
}

fn source_ranges(reader: &mut Reader<'_>) -> Given<Access> {
    let ranges = &reader.service.source_ranges;
    if ranges.is_empty() {
        return if reader.is_missed(keys::SOURCE_RANGES) { Given::Unreadable } else { Given::Absent };
    }
    match ranges.iter().map(|text| source(text)).collect() {
        Ok(sources) if is_everyone(&sources) => Given::Value(Access::Open),
        Ok(sources) => Given::Value(Access::List(Mode::Allow, sources)),
        Err(fix) => {
            reader.note(Reason::InvalidAnnotation, format!("in {SOURCE_RANGES}, {fix}"));
            Given::Unreadable
        }
    }
}

/// Charts write `0.0.0.0/0` for "no restriction", and Kubernetes then leaves IPv6 open too.
fn is_everyone(sources: &BTreeSet<IpNet>) -> bool {
    let (ipv4, ipv6): (Vec<&IpNet>, Vec<_>) = sources.iter().partition(|source| source.addr().is_ipv4());
    let covers_all = |family: &[&IpNet]| family.iter().any(|source| source.prefix_len() == 0);
    covers_all(&ipv4) && (ipv6.is_empty() || covers_all(&ipv6))
}

/// Any key that is not known is refused: to skip a misspelt one would leave its addresses out.
fn acl(text: &str) -> Result<Access, String> {
    let object = json::object(text).map_err(|error| format!("{error}; {ACL_EXAMPLE}"))?;
    let lists = Vec::from_iter(object.iter().filter(|(_, list)| !list.is_null()));
    let [(name, Value::Object(families))] = lists[..] else {
        return Err(format!("give exactly one of allowList and denyList; {ACL_EXAMPLE}"));
    };
    let mode = match json::fold(name).as_str() {
        "allowlist" => Mode::Allow,
        "denylist" => Mode::Deny,
        _ => return Err(format!("{} is neither allowList nor denyList", quote(name))),
    };
    let mut sources = BTreeSet::new();
    for (family, entries) in families {
        if !matches!(json::fold(family).as_str(), "ipv4" | "ipv6") {
            return Err(format!("{} is neither ipv4 nor ipv6", quote(family)));
        }
        let entries = match entries {
            Value::Null => &[],
            Value::Array(entries) => entries.as_slice(),
            one => std::slice::from_ref(one),
        };
        for entry in entries {
            sources.insert(entry.as_str().map_or_else(|| source(&entry.to_string()), source)?);
        }
    }
    Ok(Access::List(mode, sources))
}

fn source(text: &str) -> Result<IpNet, String> {
    let network = parse_host(text).map(|network| network.trunc());
    network.ok_or_else(|| format!("{} is not an address or a network like 198.51.100.0/24", quote(text)))
}
