//! A snapshot of this machine's addresses and default route.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv6Addr};
use std::{fs, io};

use ipnet::IpNet;
use nix::ifaddrs::getifaddrs;
use nix::net::if_::InterfaceFlags;
use nix::sys::socket::SockaddrStorage;

use super::Error;

const ROUTES: &str = "/proc/net/route";
const IPV6_ADDRESSES: &str = "/proc/net/if_inet6";

/// Why an IPv6 address may not last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Transient {
    Temporary,
    Deprecated,
    /// Duplicate address detection has not passed.
    Tentative,
}

/// The `IFA_F_` flags of linux/if_addr.h. A duplicate address stays tentative.
const TRANSIENT_FLAGS: [(u32, Transient); 3] =
    [(0x01, Transient::Temporary), (0x20, Transient::Deprecated), (0x40, Transient::Tentative)];

/// One address of one interface.
#[derive(Clone, Debug)]
pub struct Address {
    /// The address itself, with its subnet's prefix length.
    pub net: IpNet,
    pub interface: String,
    pub flags: InterfaceFlags,
    pub transient: Option<Transient>,
}

#[derive(Debug)]
pub struct Host {
    /// By interface and then in the kernel's order, as Go lists them.
    pub addresses: Vec<Address>,
    pub default_interface: Option<String>,
}

impl Address {
    pub fn ip(&self) -> IpAddr {
        self.net.addr()
    }

    pub fn is_ipv4(&self) -> bool {
        self.ip().is_ipv4()
    }

    pub fn is_up(&self) -> bool {
        self.flags.contains(InterfaceFlags::IFF_UP)
    }
}

impl Host {
    pub fn read() -> Result<Self, Error> {
        let mut positions = BTreeMap::new();
        let mut addresses = Vec::new();
        let entries = getifaddrs().map_err(Error::Interfaces)?;
        // Read second, so that an address that appears in between is not taken for a lasting one.
        let transient = match read(IPV6_ADDRESSES) {
            Ok(table) => transient_addresses(&table),
            // IPv6 is turned off.
            Err(Error::Proc(_, error)) if error.kind() == io::ErrorKind::NotFound => BTreeMap::new(),
            Err(error) => return Err(error),
        };
        // Every link is listed before any address, which gives the order of the interfaces.
        for (position, entry) in entries.enumerate() {
            // A labelled address, such as eth0:1, is reported under its label.
            let interface = entry.interface_name.split(':').next().unwrap_or_default().to_owned();
            positions.entry(interface.clone()).or_insert(position);
            if let (Some(ip), Some(mask)) = (entry.address.and_then(ip), entry.netmask.and_then(ip))
                && let Ok(net) = IpNet::with_netmask(ip, mask)
            {
                let transient = transient.get(&(ip, interface.clone())).copied();
                addresses.push(Address { net, interface, flags: entry.flags, transient });
            }
        }
        addresses.sort_by_cached_key(|address| positions[&address.interface]);
        Ok(Self { addresses, default_interface: default_interface(&read(ROUTES)?) })
    }

    pub fn is_default(&self, address: &Address) -> bool {
        self.default_interface.as_ref() == Some(&address.interface)
    }
}

fn ip(socket: SockaddrStorage) -> Option<IpAddr> {
    let ipv4 = socket.as_sockaddr_in().map(|socket| socket.ip().into());
    ipv4.or_else(|| socket.as_sockaddr_in6().map(|socket| socket.ip().into()))
}

/// An interface's name need not be UTF-8.
fn read(path: &'static str) -> Result<String, Error> {
    Ok(String::from_utf8_lossy(&fs::read(path).map_err(|error| Error::Proc(path, error))?).into_owned())
}

/// As in go-sockaddr, only an IPv4 route through a gateway counts. The kernel lists the lowest metric first.
fn default_interface(routes: &str) -> Option<String> {
    const ANY: &str = "00000000";
    routes.lines().find_map(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [interface, ANY, gateway, _, _, _, _, ANY, ..] if gateway != ANY => Some(interface.to_owned()),
        _ => None,
    })
}

/// By address and interface.
fn transient_addresses(table: &str) -> BTreeMap<(IpAddr, String), Transient> {
    let entry = |line: &str| {
        let [address, _, _, _, flags, interface] = line.split_whitespace().collect::<Vec<_>>()[..] else { return None };
        let address = Ipv6Addr::from_bits(u128::from_str_radix(address, 16).ok()?);
        let flags = u32::from_str_radix(flags, 16).ok()?;
        let (_, why) = TRANSIENT_FLAGS.into_iter().find(|(flag, _)| flags & flag != 0)?;
        Some(((address.into(), interface.to_owned()), why))
    };
    table.lines().filter_map(entry).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kernel_s_flags_mark_addresses_that_may_not_last() {
        let table = "fd000000000000000000000000000001 02 40 00 80     eth1
            fd000000000000000000000000000002 02 40 00 01     eth1
            fd000000000000000000000000000003 02 40 00 a0     eth1
            fd000000000000000000000000000004 02 40 00 c8     eth1";
        let found = Vec::from_iter(transient_addresses(table).into_iter().map(|((ip, _), why)| format!("{ip} {why}")));
        assert_eq!(found, ["fd00::2 temporary", "fd00::3 deprecated", "fd00::4 tentative"]);
    }
}
