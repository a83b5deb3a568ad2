//! What is worth telling about a Node whose addresses stand.

use super::{
    Candidate, LeftOut, Level, Need, Problem,
    addresses::Case,
    problem::{Reason, annotate_command},
};
use crate::model::{
    AddressType, Field,
    address::{LINODE_PRIVATE, is_linode_private},
};

impl Case<'_> {
    /// The gravest one.
    pub(super) fn warning(&self, candidates: &[Candidate]) -> Result<Option<Problem>, Need> {
        Ok((self.shared_first_address(candidates)?)
            .or_else(|| self.shared_second_family(candidates))
            .or_else(|| self.unused_declaration(candidates))
            .or_else(|| self.doubtful_private_address(candidates))
            .or_else(|| self.preferred_vlan_without_address(candidates)))
    }

    /// Two initialized Nodes with one address both keep it, since we cannot tell which is wrong.
    fn shared_first_address(&self, candidates: &[Candidate]) -> Result<Option<Problem>, Need> {
        let Some(ip) = self.status.established(AddressType::Internal) else { return Ok(None) };
        if !candidates.iter().any(|candidate| candidate.ip() == ip && candidate.is_published()) {
            return Ok(None);
        }
        Ok(self.others.staying_holder(ip)?.map(|holder| self.rejection(ip, candidates).in_use(&holder)))
    }

    fn shared_second_family(&self, candidates: &[Candidate]) -> Option<Problem> {
        let mut internal = candidates.iter().filter(|c| c.is_published() && c.is_internal()).map(Candidate::ip);
        let first = internal.next()?;
        let ip = internal.find(|ip| ip.is_ipv4() != first.is_ipv4())?;
        let holder = self.others.second_family_holder(ip)?;
        Some(self.rejection(ip, candidates).shared_with(&holder))
    }

    fn unused_declaration(&self, candidates: &[Candidate]) -> Option<Problem> {
        let is_published = |ip| candidates.iter().any(|candidate| candidate.ip() == ip && candidate.is_published());
        let declared = candidates.iter().find(|c| self.claims.declared.contains(&c.ip()) && !is_published(c.ip()))?;
        let why = declared.left_out.as_ref()?;
        let other_fix = match why {
            LeftOut::DisplacedByNodeIp => ", or correct kubelet's --node-ip",
            LeftOut::Excluded => ", or narrow the flag",
            _ => "",
        };
        let (ip, key) = (declared.ip(), self.claims.declaring_field(self.node).key());
        let message =
            format!("Declared address {ip} is not published: {why}. Correct or remove annotation {key}{other_fix}.");
        Some(Problem::new(Reason::DeclarationUnused, message))
    }

    fn doubtful_private_address(&self, candidates: &[Candidate]) -> Option<Problem> {
        let inferred = candidates.iter().filter(|c| c.is_published() && c.level == Some(Level::Inferred));
        let ip = inferred.map(Candidate::ip).find(|ip| is_linode_private(*ip))?;
        let message = format!(
            "{ip} is taken for a VLAN address, but it lies in {LINODE_PRIVATE} and may be a Linode private address \
             that {} has lost. If so, correct kubelet's --node-ip. If it is on the VLAN, annotate the Node with {}={ip}.",
            self.machine.instance,
            Field::VlanIp.key()
        );
        Some(Problem::new(Reason::AddressDoubtful, message))
    }

    fn preferred_vlan_without_address(&self, candidates: &[Candidate]) -> Option<Problem> {
        if !self.claims.node_ips.is_empty() || !self.claims.declared.is_empty() {
            return None;
        }
        let internal = candidates.iter().filter(|c| c.is_published() && c.is_internal());
        let best_place =
            internal.enumerate().filter_map(|(n, it)| self.place(&self.policy.preferences, it, n == 0)).min();
        let places = self.machine.interfaces.vlans_without_ipam().into_iter().filter_map(|label| {
            let place = self.policy.preferences.iter().position(|networks| networks.name_vlan(label))?;
            (!self.policy.excluded.iter().any(|networks| networks.name_vlan(label))).then_some((place, label))
        });
        let (place, label) = places.min()?;
        if best_place.is_some_and(|best| best <= place) {
            return None;
        }
        let message = format!(
            "--prefer-networks names VLAN {}, but no address of {} is known there: its interface has no IPAM address. \
             Annotate the Node with {}=ADDRESS, or set kubelet's --node-ip. With --require-networks, new Nodes wait \
             for that.",
            label.escape_debug(),
            self.machine.instance,
            Field::VlanIp.key()
        );
        Some(
            Problem::new(Reason::PreferredNetworkMissing, message).fixed_by(annotate_command(self.node, Field::VlanIp)),
        )
    }
}
