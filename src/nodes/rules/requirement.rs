//! `--require-networks`: a new Node waits until its first InternalIP is on one of them.

use super::{
    Candidate, Level, Network, Networks, Problem,
    addresses::Case,
    problem::{Reason, annotate_command, listed_addresses},
};
use crate::model::Field;

impl Case<'_> {
    /// The place of an InternalIP in the flag.
    pub(super) fn required_place(&self, candidate: &Candidate, is_first: bool) -> Option<usize> {
        if !candidate.is_internal() {
            return None;
        }
        // A declared address is on some VLAN, even where the API has other addresses for them all.
        if candidate.level == Some(Level::Declared) && candidate.network == Network::Unknown {
            let labels = self.machine.interfaces.vlans().map(|(_, label, _)| label.clone()).collect();
            return self.place(
                &self.policy.required,
                &Candidate { network: Network::AnyVlan(labels), ..candidate.clone() },
                is_first,
            );
        }
        self.place(&self.policy.required, candidate, is_first)
    }

    pub(super) fn unmet_requirement(&self, candidates: &[Candidate]) -> Option<Problem> {
        let internal = || candidates.iter().filter(|c| c.is_published() && c.is_internal());
        let is_required = |candidate: &Candidate| self.required_place(candidate, false).is_some();
        let first = internal().next();
        if !self.node.is_new() || self.policy.required.is_empty() || first.is_some_and(is_required) {
            return None;
        }
        let key = Field::VlanIp.key();
        let mut command = None;
        let fix = match (first, internal().find(|candidate| is_required(candidate))) {
            (Some(first), _) if self.claims.node_ips.contains(&first.ip()) => "Correct kubelet's --node-ip.".into(),
            (Some(first), _) if self.claims.declared.contains(&first.ip()) => format!("Correct annotation {key}."),
            (_, Some(behind)) => {
                format!("{} would do, but --prefer-networks or --ip-families puts it behind.", behind.ip())
            }
            _ if self.could_declare_a_required_address() => {
                command = Some(annotate_command(self.node, Field::VlanIp));
                let name = &self.node.name;
                format!("Set kubelet's --node-ip, or run: kubectl annotate --overwrite node {name} {key}=ADDRESS")
            }
            _ => "Give the Linode an active interface there, and check --exclude-networks.".into(),
        };
        let message = format!(
            "The Node waits for a first InternalIP in --require-networks, and would get {}. {} has {}. {fix}",
            first.map_or("none".into(), |first| first.ip().to_string()),
            self.machine.instance,
            listed_addresses(&self.machine, candidates),
        );
        Some(Problem { reason: Reason::RequiredNetworkMissing, message, command })
    }

    fn could_declare_a_required_address(&self) -> bool {
        let could_hold =
            |networks: &Networks, label| matches!(networks, Networks::Cidr(_)) || networks.name_vlan(label);
        let labels = self.machine.interfaces.vlans_without_ipam();
        labels.into_iter().any(|label| self.policy.required.iter().any(|networks| could_hold(networks, label)))
    }
}
