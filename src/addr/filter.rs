//! The selectors of `include` and `exclude`.
//!
//! go-sockaddr tests each `a|b` alternative of `network`, `rfc` and `type` on its own and concatenates the results, so
//! an address can come out twice, and `exclude` drops only what every alternative matches. Templates must mean the same
//! here as in Consul, so that is kept.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;
use nix::net::if_::InterfaceFlags;
use regex_lite::RegexBuilder;

use super::{attribute, host::Address, lookup, math, network, rfc};
use crate::model::address::is_link_local;

/// Alternatives multiply a list at every step.
const MAX_ADDRESSES: usize = 65_536;
const MAX_ALTERNATIVES: usize = 64;
/// Matching takes memory for each group in each state, so both the text and what it expands to are capped.
const MAX_PATTERN_BYTES: usize = 1024;
const MAX_COMPILED_BYTES: usize = 32 << 10;

/// Takes the selector's value, the addresses, and whether to keep those that match or the others.
pub type Selector = fn(&str, &[Address], bool) -> Result<Vec<Address>, String>;
type Test = fn(&Address) -> bool;

pub const SELECTORS: &[(&str, Selector)] = &[
    ("address", |pattern, list, keep| by_pattern(pattern, attribute::string, list, keep)),
    ("flag", by_flags),
    ("flags", by_flags),
    ("name", by_name),
    ("network", |value, list, keep| by_blocks(value, |text| Ok(vec![network(text)?]), list, keep)),
    ("port", |pattern, list, keep| by_pattern(pattern, attribute::port, list, keep)),
    ("rfc", by_rfc),
    ("rfcs", by_rfc),
    ("size", by_size),
    ("type", by_type),
];

const TYPES: &[(&str, Test)] =
    &[("IP", |_| true), ("IPv4", Address::is_ipv4), ("IPv6", |a| !a.is_ipv4()), ("unix", |_| false)];

/// What a flag asks of the interface, and what it asks of the address.
type Flag = (Option<InterfaceFlags>, Option<Test>);

const FLAGS: &[(&str, Flag)] = &[
    ("broadcast", (Some(InterfaceFlags::IFF_BROADCAST), None)),
    ("down", (Some(InterfaceFlags::empty()), None)),
    ("forwardable", (None, Some(|a| rfc::is_forwardable(&a.net)))),
    ("global unicast", (None, Some(|a| is_global_unicast(a.ip())))),
    ("interface-local multicast", (None, Some(|a| multicast_scope(a.ip()) == Some(1)))),
    ("link-local multicast", (None, Some(|a| multicast_scope(a.ip()) == Some(2)))),
    ("link-local unicast", (None, Some(|a| is_link_local(a.ip())))),
    ("loopback", (Some(InterfaceFlags::IFF_LOOPBACK), Some(|a| a.ip().is_loopback()))),
    ("multicast", (Some(InterfaceFlags::IFF_MULTICAST), Some(|a| a.ip().is_multicast()))),
    ("point-to-point", (Some(InterfaceFlags::IFF_POINTOPOINT), None)),
    ("unspecified", (None, Some(|a| a.ip().is_unspecified()))),
    ("up", (Some(InterfaceFlags::IFF_UP), None)),
];

pub fn those(list: &[Address], test: impl Fn(&Address) -> bool) -> Vec<Address> {
    list.iter().filter(|address| test(address)).cloned().collect()
}

pub fn by_name(pattern: &str, list: &[Address], keep: bool) -> Result<Vec<Address>, String> {
    by_pattern(pattern, attribute::name, list, keep)
}

fn by_pattern(
    pattern: &str,
    text: fn(&Address) -> String,
    list: &[Address],
    keep: bool,
) -> Result<Vec<Address>, String> {
    if pattern.len() > MAX_PATTERN_BYTES {
        return Err(format!("a regular expression can be at most {MAX_PATTERN_BYTES} bytes long"));
    }
    let regex = RegexBuilder::new(pattern).size_limit(MAX_COMPILED_BYTES).build().map_err(|error| {
        format!("this is not a regular expression that compiles to at most {MAX_COMPILED_BYTES} bytes: {error}")
    })?;
    // A long list repeats few texts, and each is matched once.
    let mut matches = BTreeMap::new();
    let mut is_match = |address| *matches.entry(text(address)).or_insert_with_key(|text| regex.is_match(text));
    Ok(list.iter().filter(|address| is_match(address) == keep).cloned().collect())
}

fn by_size(value: &str, list: &[Address], keep: bool) -> Result<Vec<Address>, String> {
    let length = math::prefix_length(value, list)?;
    Ok(those(list, |address| (address.net.prefix_len() == length) == keep))
}

fn by_rfc(value: &str, list: &[Address], keep: bool) -> Result<Vec<Address>, String> {
    by_blocks(value, rfc::blocks, list, keep)
}

fn by_blocks(
    value: &str,
    parse: fn(&str) -> Result<Vec<IpNet>, String>,
    list: &[Address],
    keep: bool,
) -> Result<Vec<Address>, String> {
    let alternatives = alternatives(value)?.map(parse).collect::<Result<Vec<_>, _>>()?;
    capped(alternatives.iter().flat_map(|blocks| list.iter().filter(|a| rfc::covers(blocks, &a.net) == keep)))
}

fn by_type(value: &str, list: &[Address], keep: bool) -> Result<Vec<Address>, String> {
    let tests = alternatives(value)?.map(|name| lookup("type", TYPES, name)).collect::<Result<Vec<_>, _>>()?;
    capped(list.iter().flat_map(|a| tests.iter().filter(|test| test(a) == keep).map(move |_| a)))
}

/// An address matches if its interface has all the interface flags, or if it passes any one of the address tests.
fn by_flags(value: &str, list: &[Address], keep: bool) -> Result<Vec<Address>, String> {
    let mut required = None;
    let mut tests = Vec::new();
    for name in alternatives(value)? {
        let (flag, test) = lookup("flag", FLAGS, name)?;
        if let Some(flag) = flag {
            let required = required.get_or_insert(InterfaceFlags::empty());
            required.insert(flag);
            // In go-sockaddr "down" only withdraws an earlier "up", so alone it matches everything.
            if flag.is_empty() {
                required.remove(InterfaceFlags::IFF_UP);
            }
        }
        tests.extend(test);
    }
    Ok(those(list, |a| (required.is_some_and(|flags| a.flags.contains(flags)) || tests.iter().any(|t| t(a))) == keep))
}

fn alternatives(value: &str) -> Result<impl Iterator<Item = &str>, String> {
    if value.split('|').count() > MAX_ALTERNATIVES {
        return Err(format!("a selector can have at most {MAX_ALTERNATIVES} alternatives"));
    }
    Ok(value.split('|'))
}

fn capped<'a>(addresses: impl Iterator<Item = &'a Address>) -> Result<Vec<Address>, String> {
    let list: Vec<_> = addresses.take(MAX_ADDRESSES + 1).cloned().collect();
    if list.len() > MAX_ADDRESSES {
        return Err(format!("this gives more than {MAX_ADDRESSES} addresses; remove alternatives that overlap"));
    }
    Ok(list)
}

fn is_global_unicast(ip: IpAddr) -> bool {
    let is_broadcast = matches!(ip, IpAddr::V4(ip) if ip.is_broadcast());
    !(is_broadcast || ip.is_unspecified() || ip.is_loopback() || ip.is_multicast() || is_link_local(ip))
}

/// In IPv6's numbering: 1 is the interface and 2 the link.
fn multicast_scope(ip: IpAddr) -> Option<u8> {
    match ip {
        IpAddr::V4(ip) => matches!(ip.octets(), [224, 0, 0, _]).then_some(2),
        IpAddr::V6(ip) => ip.is_multicast().then_some(ip.octets()[1] & 0xf),
    }
}
