//! Whether an address that the API does not list belongs to the machine.

use std::{collections::BTreeSet, net::IpAddr, sync::Arc};

use ipnet::IpNet;

use super::{Candidate, LeftOut, Level, Need, Network, Owner, Source, addresses::Case};
use crate::model::{
    Address, AddressType, Link,
    address::{LINODE_PRIVATE, is_linode_private, is_private, is_public, is_unusable},
};

impl Case<'_> {
    pub(super) fn unlisted(&self, ip: IpAddr, source: Source) -> Result<Candidate, Need> {
        let standing = match source {
            Source::Status if self.sources.is_withdrawn(ip, self.claims) => Err(LeftOut::Withdrawn),
            Source::Status if self.is_stale(ip)? => Err(LeftOut::Stale),
            _ => self.level(ip)?,
        };
        let level = standing.as_ref().ok().copied();
        let network = match level {
            Some(Level::Declared | Level::Inferred) => self.vlan_for(ip),
            _ => Network::Unknown,
        };
        Ok(Candidate {
            address: Address { kind: AddressType::Internal, ip },
            source,
            network,
            level,
            primary: false,
            left_out: standing.err(),
        })
    }

    /// For a status address that the API does not list: whether the API would list it if the machine still had it.
    fn is_stale(&self, ip: IpAddr) -> Result<bool, Need> {
        let was_private = is_linode_private(ip) && !self.policy.trusts_within(ip, LINODE_PRIVATE.into());
        let was_public = self.status.has(Address { kind: AddressType::External, ip })
            && is_public(ip)
            && self.has_public_internal_ips()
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
        let on_vlan = if self.claims.declared.contains(&ip) && interfaces.has_vlan() {
            Some(Level::Declared)
        } else if is_private(ip) && !self.open_vlans(ip).is_empty() {
            Some(Level::Inferred)
        } else {
            None
        };
        let mut failure = LeftOut::NotOnInstance;
        if let Some(level) = on_vlan {
            match self.other_owner(ip)? {
                Some(owner) => failure = LeftOut::OwnedBy(Box::new(owner)),
                None => return Ok(Ok(level)),
            }
        }
        Ok(if self.policy.trusts(ip) { Ok(Level::Trusted) } else { Err(failure) })
    }

    /// Another instance whose listing of the address outweighs this Node's word.
    fn other_owner(&self, ip: IpAddr) -> Result<Option<Owner>, Need> {
        if is_public(ip) {
            return self.others.owner(ip);
        }
        // A clone or a mistake elsewhere must not take away an address that is in use.
        if self.status.established(AddressType::Internal) == Some(ip) {
            return Ok(None);
        }
        Ok(self.others.carrier(ip))
    }

    /// The VLANs on which the API has no address of this family. Unbooted rows count only when none is active.
    fn open_vlans(&self, ip: IpAddr) -> BTreeSet<&Arc<str>> {
        let lacks_family = |net: Option<IpNet>| net.is_none_or(|net| net.addr().is_ipv4() != ip.is_ipv4());
        self.machine.interfaces.booted_vlans().filter(|(_, net)| lacks_family(*net)).map(|(label, _)| label).collect()
    }

    fn vlan_for(&self, ip: IpAddr) -> Network {
        let around = self.machine.interfaces.vlans().filter(|(.., net)| net.is_some_and(|net| net.contains(&ip)));
        // Among several the least label, so that the API's order decides nothing.
        if let Some(label) = around.map(|(_, label, _)| label).min() {
            return Network::Vlan(label.clone());
        }
        let open = Vec::from_iter(self.open_vlans(ip).into_iter().cloned());
        match &open[..] {
            [] => Network::Unknown,
            [only] => Network::Vlan(only.clone()),
            _ => Network::AnyVlan(open.into()),
        }
    }
}
