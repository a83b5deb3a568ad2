//! The attributes of `attr`, `join` and `unique`.

use std::net::IpAddr;

use nix::net::if_::InterfaceFlags;

use super::{
    host::Address,
    math::{ip_like, number},
};

/// Gives `None` where the address's family lacks the attribute.
pub type Attribute = fn(&Address) -> Option<String>;

pub const ATTRIBUTES: &[(&str, Attribute)] = &[
    ("address", |a| Some(address(a))),
    ("binary", |a| Some(format!("{:01$b}", number(a.ip()), bits(a)))),
    ("broadcast", |a| a.is_ipv4().then(|| text(a.net.broadcast()))),
    ("first_usable", |a| Some(text(ip_like(a.net, number(a.net.network()) + reserved(a))))),
    ("flags", |a| Some(flags(a))),
    ("hex", |a| Some(format!("{:01$x}", number(a.ip()), bits(a) / 4))),
    ("host", |a| Some(address(a))),
    ("last_usable", |a| Some(text(ip_like(a.net, number(a.net.broadcast()) - reserved(a))))),
    ("mask_bits", |a| Some(a.net.prefix_len().to_string())),
    ("name", |a| Some(name(a))),
    ("netmask", |a| Some(text(a.net.netmask()))),
    ("network", |a| Some(text(a.net.network()))),
    ("octets", |a| Some(octets(a))),
    ("port", |a| Some(port(a))),
    ("size", |a| Some(size(a))),
    ("string", |a| Some(string(a))),
    ("type", |a| Some(if a.is_ipv4() { "IPv4" } else { "IPv6" }.to_owned())),
    ("uint128", |a| (!a.is_ipv4()).then(|| number(a.ip()).to_string())),
    ("uint32", |a| a.is_ipv4().then(|| number(a.ip()).to_string())),
];

/// What `unique` can compare.
pub const IDENTITIES: &[(&str, Attribute)] = &[("address", |a| Some(string(a))), ("name", |a| Some(name(a)))];

pub fn address(address: &Address) -> String {
    text(address.ip())
}

pub fn name(address: &Address) -> String {
    address.interface.clone()
}

/// An interface's address has no port.
pub fn port(_: &Address) -> String {
    "0".to_owned()
}

/// CIDR notation, except for a lone host.
pub fn string(a: &Address) -> String {
    let length = a.net.prefix_len();
    if length == a.net.max_prefix_len() { address(a) } else { format!("{}/{length}", address(a)) }
}

/// Go prints an IPv4-mapped address as IPv4.
fn text(ip: IpAddr) -> String {
    ip.to_canonical().to_string()
}

fn bits(address: &Address) -> usize {
    address.net.max_prefix_len().into()
}

/// How many addresses at each end of the subnet no host may use.
fn reserved(address: &Address) -> u128 {
    (address.is_ipv4() && address.net.prefix_len() < 31).into()
}

fn size(address: &Address) -> String {
    const TWO_TO_THE_128: &str = "340282366920938463463374607431768211456";
    number(address.net.hostmask()).checked_add(1).map_or_else(|| TWO_TO_THE_128.to_owned(), |size| size.to_string())
}

fn octets(address: &Address) -> String {
    let bytes = number(address.ip()).to_be_bytes();
    bytes[bytes.len() - bits(address) / 8..].iter().map(u8::to_string).collect::<Vec<_>>().join(" ")
}

/// As Go's `net.Flags` prints itself.
fn flags(address: &Address) -> String {
    let names = [
        (InterfaceFlags::IFF_UP, "up"),
        (InterfaceFlags::IFF_BROADCAST, "broadcast"),
        (InterfaceFlags::IFF_LOOPBACK, "loopback"),
        (InterfaceFlags::IFF_POINTOPOINT, "pointtopoint"),
        (InterfaceFlags::IFF_MULTICAST, "multicast"),
        (InterfaceFlags::IFF_RUNNING, "running"),
    ];
    let set: Vec<_> =
        names.into_iter().filter_map(|(flag, name)| address.flags.contains(flag).then_some(name)).collect();
    if set.is_empty() { "0".to_owned() } else { set.join("|") }
}
