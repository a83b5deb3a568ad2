//! `addr --in`: a value for kubelet's `--node-ip`.

use std::net::IpAddr;

use ipnet::IpNet;

use super::{
    Error,
    host::{Address, Host, Transient},
};
use crate::model::address::is_link_local;

/// How many addresses an error lists.
const MAX_LISTED: usize = 20;

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Print {
    /// The address of each family, separated by a comma
    Address,
    /// The name of the one interface that has them
    Interface,
}

/// One address for each family in `networks`, in the order in which the families first appear.
pub fn choose(networks: &[IpNet], print: Print, host: &Host) -> Result<String, Error> {
    let mut families: [Vec<IpNet>; 2] = Default::default();
    for network in networks {
        let is_second = network.addr().is_ipv4() != networks[0].addr().is_ipv4();
        families[usize::from(is_second)].push(*network);
    }
    let mut chosen = Vec::new();
    for family in families.iter().filter(|family| !family.is_empty()) {
        chosen.extend(only_match(family, host)?);
    }
    let mut words: Vec<_> = match print {
        Print::Address => chosen.iter().map(|address| address.ip().to_string()).collect(),
        Print::Interface => chosen.iter().map(|address| address.interface.clone()).collect(),
    };
    words.dedup();
    if matches!(print, Print::Interface) && words.len() > 1 {
        return Err(Error::Ambiguous(format!("several interfaces match: {}; narrow --in to one", list(&chosen))));
    }
    Ok(words.join(","))
}

/// The one address in `networks`, once for each interface that has it.
fn only_match<'a>(networks: &[IpNet], host: &'a Host) -> Result<Vec<&'a Address>, Error> {
    let inside = host.addresses.iter().filter(|address| networks.iter().any(|network| holds(network, address.ip())));
    let mut matches: Vec<_> = inside.clone().filter(|address| address.transient.is_none()).collect();
    if matches.is_empty() {
        // Duplicate address detection starts only when the interface comes up.
        matches.extend(inside.filter(|address| address.transient == Some(Transient::Tentative) && !address.is_up()));
    }
    let wanted = networks.iter().map(IpNet::to_string).collect::<Vec<_>>().join(" or ");
    match matches.first() {
        Some(first) if matches.iter().all(|other| other.ip() == first.ip()) => Ok(matches),
        Some(_) => {
            Err(Error::Ambiguous(format!("several addresses are in {wanted}: {}; narrow --in to one", list(&matches))))
        }
        None => {
            let all = list(&host.addresses.iter().collect::<Vec<_>>());
            Err(Error::Missing(format!(
                "no address is in {wanted}, or none that lasts; correct --in or raise --wait. This machine has: {all}"
            )))
        }
    }
}

/// kubelet refuses loopback and link-local addresses, so a wide network such as `::/0` passes over them.
fn holds(network: &IpNet, ip: IpAddr) -> bool {
    let is_local = |ip: IpAddr| ip.is_loopback() || is_link_local(ip);
    network.contains(&ip) && (!is_local(ip) || is_local(network.network()))
}

fn list(addresses: &[&Address]) -> String {
    let describe = |address: &&Address| {
        let state = match address.transient {
            _ if !address.is_up() => ", down".to_owned(),
            Some(why) => format!(", {why}"),
            None => String::new(),
        };
        format!("{} ({}{state})", address.ip(), address.interface)
    };
    let listed = addresses.iter().take(MAX_LISTED).map(describe).collect::<Vec<_>>().join(", ");
    match addresses.len() {
        0 => "none".to_owned(),
        1..=MAX_LISTED => listed,
        count => format!("{listed} and {} more", count - MAX_LISTED),
    }
}
