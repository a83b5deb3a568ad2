//! Initialized Nodes keep their first address, which can hide that their replacements would get another kind.

use std::collections::BTreeMap;

use crate::{
    commands::dry_run::DryRun,
    model::{AddressType, Node, Taint, node::UNINITIALIZED_TAINT},
    nodes::{
        controller::{Assessment, Outcome},
        rules::{self, Candidate, Machine, Network, NoOthers, Policy},
    },
};

/// One warning for each pair of networks.
pub fn moves(run: &DryRun) -> Vec<String> {
    let mut moves = BTreeMap::<_, Vec<&str>>::new();
    for (node, assessment) in run.results() {
        let found =
            run.with_machine(assessment, |machine| today_and_if_new(node, assessment, machine, &run.rules.policy));
        if let Some(networks) = found.flatten().filter(|(today, if_new)| today != if_new) {
            moves.entry(networks).or_default().push(&node.name);
        }
    }
    let warning = |((today, if_new), nodes): ((String, String), Vec<&str>)| {
        format!(
            "New Nodes would land on a different network: {if_new} instead of {today}, which {} Node(s) such as {} use \
             today. Choose with --prefer-networks or kubelet's --node-ip.",
            nodes.len(),
            nodes[0]
        )
    };
    moves.into_iter().map(warning).collect()
}

/// The network of the Node's first InternalIP, and the one that it would get if it joined now.
fn today_and_if_new(
    node: &Node,
    assessment: &Assessment,
    machine: Machine<'_>,
    policy: &Policy,
) -> Option<(String, String)> {
    if node.is_new() || matches!(assessment.outcome, Outcome::Refused(_)) {
        return None;
    }
    let candidates = &assessment.choice.as_ref()?.candidates;
    let present = candidates.iter().find(|candidate| Some(candidate.ip()) == node.first(AddressType::Internal));
    if present.is_some_and(|candidate| !candidate.is_published()) {
        return None;
    }
    let joining = Node { taints: vec![Taint::no_schedule(UNINITIALIZED_TAINT)], ..node.clone() };
    let if_new = rules::choose(&joining, machine, &NoOthers, policy).ok()?;
    let network = |first: Option<&Candidate>| first.map_or(&Network::Public, |it| &it.network).describe(machine.vpcs);
    Some((network(present), network(if_new.first_internal())))
}
