//! Whether an address that the API does not list belongs to the machine.

use std::{net::IpAddr, sync::Arc};

use ipnet::IpNet;

use super::{Candidate, LeftOut, Level, Need, Network, Source, addresses::Case};
use crate::model::{
    Address, AddressType, Link,
    address::{LINODE_PRIVATE, is_linode_private, is_private, is_public, is_unusable},
};

impl Case<'_> {
    pub(super) fn unlisted(&self, ip: IpAddr, source: Source) -> Result<Candidate, Need> {
        let is_stale = source == Source::Status && self.is_stale(ip)?;
        let standing = if is_stale { Err(LeftOut::Stale) } else { self.level(ip)? };
        let level = standing.as_ref().ok().copied();
        let vlan = match level {
            Some(Level::Declared | Level::Inferred) => self.vlan_for(ip),
            _ => None,
        };
        Ok(Candidate {
            address: Address { kind: AddressType::Internal, ip },
            source,
            network: vlan.map_or(Network::Unknown, |label| Network::Vlan(label.clone())),
            level,
            primary: false,
            left_out: standing.err(),
        })
    }

    /// For a status address that the API does not list: whether the API would list it if the machine still had it.
    fn is_stale(&self, ip: IpAddr) -> Result<bool, Need> {
        let was_private = is_linode_private(ip) && !self.policy.trusts_within(ip, LINODE_PRIVATE.into());
        let was_public = self.policy.prefers_public()
            && self.status.has(Address { kind: AddressType::External, ip })
            && is_public(ip)
            && !self.policy.trusts(ip);
        Ok(was_private || was_public || self.is_replaced(ip)?)
    }

    /// For an address that no active interface lists: whether one of them has another address in the same prefix.
    pub(super) fn is_replaced(&self, ip: IpAddr) -> Result<bool, Need> {
        let replaces = |prefix: IpNet| prefix.contains(&ip) && !self.policy.trusts_within(ip, prefix);
        let on_vlan =
            self.machine.interfaces.vlans().any(|(row, _, prefix)| row.active && prefix.is_some_and(replaces));
        Ok(on_vlan || self.vpc_prefix_around(ip)?.is_some_and(replaces))
    }

    /// The longest prefix of an active VPC interface that holds the address.
    pub(super) fn vpc_prefix_around(&self, ip: IpAddr) -> Result<Option<IpNet>, Need> {
        // The prefixes come from another read, which may have seen a boot that these rows have not.
        if !self.machine.interfaces.rows.iter().any(|row| row.active && matches!(row.link, Link::Vpc { .. })) {
            return Ok(None);
        }
        let around = self.routes()?.vpc_prefixes.iter().filter(|prefix| prefix.contains(&ip));
        Ok(around.copied().max_by_key(IpNet::prefix_len))
    }

    fn level(&self, ip: IpAddr) -> Result<Result<Level, LeftOut>, Need> {
        let interfaces = self.machine.interfaces;
        if is_unusable(ip) {
            return Ok(Err(LeftOut::Unusable));
        }
        if interfaces.rows.iter().any(|row| row.link == Link::Shared { address: ip }) {
            return Ok(Err(LeftOut::Shared));
        }
        if ip.is_ipv6() && self.routes()?.ipv6_ranges.iter().any(|range| range.contains(&ip)) {
            return Ok(Ok(Level::Verified));
        }
        let mut failure = LeftOut::NotOnInstance;
        if self.claims.declared.contains(&ip) && interfaces.has_vlan() {
            let owner = if is_public(ip) { self.others.owner(ip)? } else { None };
            match owner {
                Some(owner) => failure = LeftOut::OwnedBy(Box::new(owner)),
                None => return Ok(Ok(Level::Declared)),
            }
        }
        Ok(if is_private(ip) && self.open_vlan(ip).is_some() {
            Ok(Level::Inferred)
        } else if self.policy.trusts(ip) {
            Ok(Level::Trusted)
        } else {
            Err(failure)
        })
    }

    /// A VLAN on which the API has no address of this family. Unbooted rows count only when none is active.
    fn open_vlan(&self, ip: IpAddr) -> Option<&Arc<str>> {
        let vlans = || self.machine.interfaces.vlans();
        let any_active = vlans().any(|(row, ..)| row.active);
        vlans()
            .filter(|(row, _, net)| row.active == any_active && net.is_none_or(|n| n.addr().is_ipv4() != ip.is_ipv4()))
            .map(|(_, label, _)| label)
            .min()
    }

    /// Among several the least label, so that the API's order decides nothing.
    fn vlan_for(&self, ip: IpAddr) -> Option<&Arc<str>> {
        let around = self.machine.interfaces.vlans().filter(|(.., net)| net.is_some_and(|net| net.contains(&ip)));
        around.map(|(_, label, _)| label).min().or_else(|| self.open_vlan(ip))
    }
}
