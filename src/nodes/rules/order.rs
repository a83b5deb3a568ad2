//! The order of one Node's addresses.

use super::{Candidate, Network, Source, addresses::Case};
use crate::model::{AddressType, Family};

/// Compared field by field; less comes first. A stable sort leaves equals in the API's order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
#[expect(clippy::struct_excessive_bools, reason = "each is a sort key, not a state")]
struct Rank {
    node_ip: usize,
    kind: AddressType,
    other_family: bool,
    undeclared: bool,
    preference: usize,
    required: usize,
    named_vpc: usize,
    not_present_first: bool,
    class: Class,
    on_node: usize,
    secondary: bool,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Class {
    Assigned,
    Vpc,
    Vlan,
    Kept,
}

impl Case<'_> {
    pub(super) fn sort(&self, candidates: &mut [Candidate]) {
        let present = self.status.established(AddressType::Internal);
        let present_stays = candidates.iter().any(|c| c.is_published() && c.is_internal() && Some(c.ip()) == present);
        candidates.sort_by_cached_key(|candidate| {
            let is_first = self.status.established(candidate.address.kind) == Some(candidate.ip());
            let mut rank = self.rank(candidate, is_first);
            // `--require-networks` keeps an initialized Node on such a network, but never moves one there.
            if present_stays && !is_first {
                rank.required = usize::MAX;
            }
            rank
        });
        // A first address that has lost its place falls back to its class now, not in a second write.
        let firsts = [AddressType::Internal, AddressType::External]
            .map(|kind| candidates.iter().find(|c| c.is_published() && c.address.kind == kind).map(|c| c.address));
        candidates.sort_by_cached_key(|candidate| {
            let is_first = firsts.contains(&Some(candidate.address));
            let mut rank = self.rank(candidate, is_first);
            if is_first && !self.policy.required.is_empty() {
                rank.required = 0;
                rank.named_vpc = 0;
            }
            rank
        });
    }

    fn rank(&self, candidate: &Candidate, is_first: bool) -> Rank {
        let (ip, kind) = (candidate.ip(), candidate.address.kind);
        let or_last = |place: Option<usize>| place.unwrap_or(usize::MAX);
        let node_ips = &self.claims.node_ips;
        let leading = self.policy.leading_family.or(node_ips.first().copied().map(Family::of)).unwrap_or(Family::V4);
        Rank {
            node_ip: or_last(node_ips.iter().position(|node_ip| *node_ip == ip)),
            kind,
            other_family: Family::of(ip) != leading,
            undeclared: !self.claims.declared.contains(&ip),
            preference: or_last(self.place(&self.policy.preferences, candidate, is_first)),
            required: or_last(self.required_place(candidate, is_first)),
            named_vpc: or_last(self.named_vpc(candidate)),
            not_present_first: !is_first,
            class: match (candidate.source, &candidate.network) {
                (Source::Api, Network::Public | Network::Private) => Class::Assigned,
                (Source::Api, Network::Vpc(_)) => Class::Vpc,
                (Source::Api, Network::Vlan(_)) => Class::Vlan,
                _ => Class::Kept,
            },
            on_node: or_last(self.status.position(candidate.address)),
            secondary: !candidate.primary,
        }
    }

    pub(super) fn named_vpc(&self, candidate: &Candidate) -> Option<usize> {
        match candidate.network {
            Network::Vpc(subnet) => self.policy.subnet_rank(subnet, self.machine.vpcs),
            _ => None,
        }
    }
}
