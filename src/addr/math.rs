//! The operations of `math`.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;

use super::host::Address;

pub type Operation = fn(&str, Vec<Address>) -> Result<Vec<Address>, String>;

pub const OPERATIONS: &[(&str, Operation)] = &[
    ("address", |value, list| shift(value, list, |net, step| number(net.addr()).wrapping_add(step))),
    ("mask", mask),
    // In two's complement, a negative step counts back from the end of the subnet.
    ("network", |value, list| shift(value, list, |net, step| number(net.network()) | (step & number(net.hostmask())))),
];

pub fn number(ip: IpAddr) -> u128 {
    match ip {
        IpAddr::V4(ip) => ip.to_bits().into(),
        IpAddr::V6(ip) => ip.to_bits(),
    }
}

/// The address of `net`'s family with that number, wrapping round.
#[expect(clippy::cast_possible_truncation, reason = "that is the wrapping")]
pub fn ip_like(net: IpNet, number: u128) -> IpAddr {
    match net {
        IpNet::V4(_) => Ipv4Addr::from_bits(number as u32).into(),
        IpNet::V6(_) => Ipv6Addr::from_bits(number).into(),
    }
}

/// Parses a prefix length that suits every address in `list`.
pub fn prefix_length(value: &str, list: &[Address]) -> Result<u8, String> {
    match value.parse() {
        Ok(33..=128) if list.iter().any(Address::is_ipv4) => {
            Err(format!(r#"{value} is too long a prefix for IPv4; put include "type" "IPv6" first"#))
        }
        Ok(length @ 0..=128) if !value.starts_with('+') => Ok(length),
        _ => Err(format!(r#"{value:?} is not a prefix length; write one from "0" to "128", without a sign"#)),
    }
}

fn shift(value: &str, mut list: Vec<Address>, moved: fn(IpNet, u128) -> u128) -> Result<Vec<Address>, String> {
    let step = (value.parse::<i64>().ok().filter(|_| value.starts_with(['+', '-'])))
        .ok_or_else(|| format!(r#"{value:?} is not a 64-bit number with a sign; write one such as "+1" or "-2""#))?;
    for Address { net, .. } in &mut list {
        if net.addr().is_ipv4() && !(-1 << 32..1 << 32).contains(&step) {
            return Err(format!(r#"{value} is too large a step for IPv4; put include "type" "IPv6" first"#));
        }
        *net = IpNet::new_assert(ip_like(*net, moved(*net, i128::from(step).cast_unsigned())), net.prefix_len());
    }
    Ok(list)
}

/// Clears the bits past the given length, and keeps the shorter of the two prefixes.
fn mask(value: &str, mut list: Vec<Address>) -> Result<Vec<Address>, String> {
    let length = prefix_length(value, &list)?;
    for Address { net, .. } in &mut list {
        *net = IpNet::new_assert(IpNet::new_assert(net.addr(), length).network(), length.min(net.prefix_len()));
    }
    Ok(list)
}
