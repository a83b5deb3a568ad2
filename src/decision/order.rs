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
        candidates.sort_by_cached_key(|candidate| self.rank(candidate));
        // A first address that has lost its place falls back to its class now, not in a second write.
        let firsts = [AddressType::Internal, AddressType::External]
            .map(|kind| candidates.iter().find(|c| c.is_published() && c.address.kind == kind).map(|c| c.address));
        candidates
            .sort_by_cached_key(|c| Rank { not_present_first: !firsts.contains(&Some(c.address)), ..self.rank(c) });
    }

    fn rank(&self, candidate: &Candidate) -> Rank {
        let (ip, kind) = (candidate.ip(), candidate.address.kind);
        let or_last = |place: Option<usize>| place.unwrap_or(usize::MAX);
        let node_ips = &self.claims.node_ips;
        let leading = self.policy.leading_family.or(node_ips.first().copied().map(Family::of)).unwrap_or(Family::V4);
        Rank {
            node_ip: or_last(node_ips.iter().position(|node_ip| *node_ip == ip)),
            kind,
            other_family: Family::of(ip) != leading,
            undeclared: !self.claims.declared.contains(&ip),
            preference: or_last(self.policy.preference(candidate, self.machine.vpcs)),
            named_vpc: or_last(self.named_vpc(candidate)),
            not_present_first: self.status.established(kind) != Some(ip),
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
