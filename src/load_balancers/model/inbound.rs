//! A firewall's inbound rules of any shape, reduced to whether they let anybody reach a port.

use std::ops::RangeInclusive;

use super::PortKey;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Admits {
    Nobody,
    Some,
    Everyone,
}

/// The first rule that matches counts. The firewall's policy is the last rule.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Inbound(pub Vec<InboundRule>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InboundRule {
    pub accepts: bool,
    /// `None` for both TCP and UDP.
    pub udp: Option<bool>,
    pub ports: Vec<RangeInclusive<u16>>,
    /// Its sources include every IPv4 address.
    pub is_for_everyone: bool,
}

impl InboundRule {
    pub fn for_all_ports(accepts: bool, is_for_everyone: bool) -> Self {
        Self { accepts, udp: None, ports: vec![0..=u16::MAX], is_for_everyone }
    }

    fn covers(&self, port: PortKey) -> bool {
        self.udp.is_none_or(|udp| udp == port.udp) && self.ports.iter().any(|range| range.contains(&port.number))
    }
}

impl Inbound {
    pub fn admits(&self, port: PortKey) -> Admits {
        let mut accepts_some = false;
        let mut drops_some = false;
        for rule in self.0.iter().filter(|rule| rule.covers(port)) {
            accepts_some |= rule.accepts;
            drops_some |= !rule.accepts;
            if rule.is_for_everyone {
                break;
            }
        }
        match (accepts_some, drops_some) {
            (_, false) => Admits::Everyone,
            (true, true) => Admits::Some,
            (false, true) => Admits::Nobody,
        }
    }
}
