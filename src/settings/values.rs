//! Parsers for single values, in the forms that Go programs accept.

use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr},
    ops::RangeInclusive,
    time::Duration,
};

use ipnet::{IpNet, Ipv4Net, Ipv6Net};

use crate::{
    model::{Family, address::parse_host},
    nodes::rules::Networks,
};

const NETWORKS: &str = "vpc, vpc:LABEL, vlan, vlan:LABEL, private, public";
const LONGEST: Duration = Duration::from_hours(24 * 365);

pub fn entries(given: &[String]) -> impl Iterator<Item = &str> {
    given.iter().flat_map(|list| list.split(',')).map(str::trim).filter(|entry| !entry.is_empty())
}

pub fn duration(text: &str) -> Result<Duration, String> {
    let parsed = text.trim().to_lowercase().parse::<kube::core::Duration>().ok();
    // That parser reads "" as zero, and its conversion drops the sign.
    (parsed.filter(|duration| !duration.is_negative() && !text.trim().is_empty()).map(Duration::from))
        .filter(|duration| *duration <= LONGEST)
        .ok_or_else(|| format!("{text:?} is not a duration of up to a year; write it like 30s or 5m0s"))
}

pub fn interval(text: &str) -> Result<Duration, String> {
    Some(duration(text)?).filter(|duration| !duration.is_zero()).ok_or_else(|| "must be longer than zero".into())
}

pub fn boolean(text: &str) -> Result<bool, String> {
    match text.trim().to_lowercase().as_str() {
        "true" | "t" | "1" => Ok(true),
        "false" | "f" | "0" => Ok(false),
        _ => Err(format!("{text:?} is neither true nor false")),
    }
}

pub fn number(text: &str, range: RangeInclusive<u32>) -> Result<u32, String> {
    (text.trim().parse().ok().filter(|number| range.contains(number)))
        .ok_or_else(|| format!("{text:?} is not a whole number from {} to {}", range.start(), range.end()))
}

/// Finds `name` in `table` whatever its case, or says which names there are.
pub fn lookup<T: Copy>(kind: &str, table: &[(&str, T)], name: &str) -> Result<T, String> {
    let entry = table.iter().find(|(known, _)| known.eq_ignore_ascii_case(name.trim()));
    entry.map(|&(_, value)| value).ok_or_else(|| {
        let names: Vec<_> = table.iter().map(|&(known, _)| known).collect();
        format!("unknown {kind} {name:?}; use one of: {}", names.join(", "))
    })
}

/// A bare address stands for the network that holds only it.
pub fn cidr(text: &str) -> Result<IpNet, String> {
    parse_host(text).ok_or_else(|| format!("{text:?} is not a network; write it like 10.0.0.0/8 or fd00::/8"))
}

pub fn family(text: &str) -> Result<Family, String> {
    lookup("family", &[("ipv4", Family::V4), ("ipv6", Family::V6)], text)
}

pub fn preference(text: &str) -> Result<Networks, String> {
    networks(text).ok_or_else(|| format!("{text:?} is none of {NETWORKS} or a CIDR"))
}

pub fn exclusion(text: &str) -> Result<Networks, String> {
    match family(text) {
        Ok(Family::V4) => Ok(Networks::Cidr(Ipv4Net::default().into())),
        Ok(Family::V6) => Ok(Networks::Cidr(Ipv6Net::default().into())),
        Err(_) => networks(text).ok_or_else(|| format!("{text:?} is none of {NETWORKS}, ipv4, ipv6 or a CIDR")),
    }
}

fn networks(text: &str) -> Option<Networks> {
    let (kind, label) =
        text.split_once(':').map_or((text, None), |(kind, label)| (kind, Some(label.trim().to_owned())));
    match (kind.trim().to_lowercase().as_str(), label) {
        ("vpc", label) if label.as_deref() != Some("") => Some(Networks::Vpc(label)),
        ("vlan", label) if label.as_deref() != Some("") => Some(Networks::Vlan(label)),
        ("private", None) => Some(Networks::Private),
        ("public", None) => Some(Networks::Public),
        _ => parse_host(text).map(Networks::Cidr),
    }
}

pub fn ip_address(text: &str) -> Result<IpAddr, String> {
    text.trim().parse().map_err(|_| format!("{text:?} is not an IP address"))
}

pub fn listen_address(text: &str) -> Result<SocketAddr, String> {
    let on = |ip: Ipv4Addr, port: &str| port.parse().map(|port| SocketAddr::new(IpAddr::V4(ip), port)).ok();
    match text.trim().rsplit_once(':') {
        Some(("", port)) => on(Ipv4Addr::UNSPECIFIED, port),
        Some(("localhost", port)) => on(Ipv4Addr::LOCALHOST, port),
        _ => text.trim().parse().ok(),
    }
    .ok_or_else(|| format!("{text:?} is not an IP address and port; write it like 127.0.0.1:10264"))
}

/// A name that is safe in a URL path, as Kubernetes requires of a Lease and a namespace.
pub fn object_name(text: &str) -> Result<String, String> {
    let (name, plain) = (text.trim(), |c: char| c.is_ascii_lowercase() || c.is_ascii_digit());
    let valid = name.len() <= 253 && name.starts_with(plain) && name.chars().all(|c| plain(c) || c == '-' || c == '.');
    valid.then(|| name.into()).ok_or_else(|| format!("{text:?} is not a Kubernetes name: use a-z, 0-9, - and ."))
}

/// As in Go, a bare host means HTTPS. The error does not quote the text, which may hold a password.
pub fn server_url(text: &str) -> Result<http::Uri, String> {
    let url = if text.contains("://") { text.trim().into() } else { format!("https://{}", text.trim()) };
    (url.parse::<http::Uri>().ok().filter(|url| matches!(url.scheme_str(), Some("http" | "https"))))
        .ok_or_else(|| "this is not a server address; write it like https://10.0.0.1:6443".into())
}
