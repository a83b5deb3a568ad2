//! `plan`: what the controller would change on every Node.

use std::{collections::BTreeMap, net::IpAddr};

use serde::Serialize;

use super::{
    Format, Output,
    dry_run::{DryRun, Error},
    or_dash, table,
};
use crate::{
    controllers::node::{Assessment, Outcome},
    decision::{self, Choice, Machine, Network, NoOthers, Problem},
    model::{Address, AddressType, Node, Taint, address::first_of, node::UNINITIALIZED_TAINT},
    settings::Flags,
};

/// Show what the controller would change on every Node. Only reads
#[derive(Debug, clap::Args)]
#[command(
    args_override_self = true,
    after_help = "\
Give it the controller's flags and token. Exits 0 for no changes, 1 for changes or refusals, 2 for an error.

Example, before leaving the Go CCM:
  LINODE_API_TOKEN=... linode-node-ccm plan --context prod --vpc-names=cluster"
)]
pub struct Args {
    /// How to print the result
    #[arg(short, long, value_name = "FORMAT", default_value = "table", ignore_case = true)]
    output: Format,
    #[command(flatten)]
    flags: Flags,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
enum Action {
    Initialize,
    Update,
    Refuse,
    Delete,
    /// Nothing changes, but there is a Warning.
    Warn,
    Error,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Plan<'a> {
    nodes: Vec<Row<'a>>,
    unchanged: usize,
    warnings: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row<'a> {
    node: &'a str,
    action: Action,
    before: &'a [Address],
    after: &'a [Address],
    #[serde(rename = "firstInternalIPChanges")]
    first_internal_changes: bool,
    changes: Vec<String>,
    problem: Option<Problem>,
}

pub async fn run(args: &Args) -> Result<Output, Error> {
    let run = DryRun::of(&args.flags, None).await?;
    let nodes: Vec<_> = run.results().filter_map(|(node, assessment)| row(node, assessment)).collect();
    let status = nodes.iter().map(|row| match row.action {
        Action::Warn => 0,
        Action::Error => 2,
        _ => 1,
    });
    let status = status.max().unwrap_or(0);
    if let Some(error) = run.results().find_map(|(_, assessment)| Some(&assessment.failure.as_ref()?.error)) {
        crate::stderr::line(format_args!("error: the plan is incomplete: {error}"));
    }
    let plan = Plan { unchanged: run.results().count() - nodes.len(), nodes, warnings: network_moves(&run) };
    Ok(Output { text: args.output.render(&plan, Plan::text), status })
}

fn row<'a>(node: &'a Node, assessment: &'a Assessment) -> Option<Row<'a>> {
    let action = match assessment.outcome {
        _ if assessment.failure.is_some() => Action::Error,
        Outcome::Delete(_) => Action::Delete,
        Outcome::Refused(_) => Action::Refuse,
        _ if assessment.change.initialize => Action::Initialize,
        _ if !assessment.change.is_empty() => Action::Update,
        _ => assessment.problem().map(|_| Action::Warn)?,
    };
    let after = assessment.change.addresses.as_ref().unwrap_or(&node.addresses);
    Some(Row {
        node: &node.name,
        action,
        before: &node.addresses,
        after,
        first_internal_changes: !node.is_new() && first_internal(&node.addresses) != first_internal(after),
        changes: match assessment.outcome {
            Outcome::Delete(id) => vec![format!("Linode {id} is gone")],
            _ => assessment.change.summary(node),
        },
        problem: assessment
            .failure
            .as_ref()
            .map(|failure| Problem::unavailable(&failure.error))
            .or(assessment.problem().cloned()),
    })
}

fn first_internal(addresses: &[Address]) -> Option<IpAddr> {
    first_of(addresses, AddressType::Internal)
}

/// Initialized Nodes keep their first address, which can hide that their replacements would get another kind.
fn network_moves(run: &DryRun) -> Vec<String> {
    let store = run.inventory.store();
    let vpcs = store.vpc_names();
    let mut moves = BTreeMap::<_, Vec<&str>>::new();
    for (node, assessment) in
        run.results().filter(|(node, assessment)| !node.is_new() && !matches!(assessment.outcome, Outcome::Refused(_)))
    {
        let Some((choice, as_new)) = assessment.choice.as_ref().zip(choice_if_new(run, node, assessment)) else {
            continue;
        };
        let present =
            choice.candidates.iter().find(|candidate| Some(candidate.ip()) == first_internal(&node.addresses));
        let [today, then] = [present, as_new.first_internal()]
            .map(|first| first.map_or(&Network::Public, |candidate| &candidate.network).describe(vpcs));
        if today != then && present.is_none_or(decision::Candidate::is_published) {
            moves.entry((today, then)).or_default().push(&node.name);
        }
    }
    let warning = |((today, then), nodes): ((String, String), Vec<&str>)| {
        format!(
            "New Nodes would land on a different network: {then} instead of {today}, which {} Node(s) such as {} use \
             today. Choose with --prefer-networks or kubelet's --node-ip.",
            nodes.len(),
            nodes[0]
        )
    };
    moves.into_iter().map(warning).collect()
}

fn choice_if_new(run: &DryRun, node: &Node, assessment: &Assessment) -> Option<Choice> {
    let store = run.inventory.store();
    let record = store.record(assessment.matched?.0)?;
    let machine = Machine {
        instance: record.last_known()?,
        interfaces: &record.last_wiring()?.interfaces,
        routes: record.last_routes(),
        vpcs: store.vpc_names(),
    };
    let joining = Node { taints: vec![Taint::no_schedule(UNINITIALIZED_TAINT)], ..node.clone() };
    decision::choose(&joining, machine, &NoOthers, &run.rules.policy).ok()
}

impl Plan<'_> {
    fn text(&self) -> String {
        let cells = self.nodes.iter().map(|row| {
            let (before, after) = (or_dash(first_internal(row.before)), or_dash(first_internal(row.after)));
            let first = if row.first_internal_changes { format!("! {before} -> {after}") } else { after };
            let problem = row.problem.as_ref().map(|problem| format!("{:?}", problem.reason));
            let details: Vec<_> = problem.into_iter().chain(row.changes.iter().cloned()).collect();
            [row.node.into(), row.action.to_string(), first, details.join("\n")]
        });
        let mut text = String::new();
        if !self.nodes.is_empty() {
            text = table(["NODE", "ACTION", "FIRST INTERNALIP", "CHANGES"], cells) + "\n";
        }
        let mut counts = BTreeMap::<_, usize>::new();
        for row in &self.nodes {
            *counts.entry(row.action).or_default() += 1;
            text.extend(row.problem.iter().map(|problem| format!("{}: {}\n\n", row.node, problem.message)));
        }
        if let Some(row) = self.nodes.iter().find(|row| row.action == Action::Refuse) {
            text +=
                &format!("For details and a fix, run with the same flags: linode-node-ccm explain {}\n\n", row.node);
        }
        text.extend(self.warnings.iter().map(|warning| format!("Warning: {warning}\n\n")));
        let moved = self.nodes.iter().filter(|row| row.first_internal_changes).count();
        if moved > 0 {
            text += &format!("! The first InternalIP of {moved} initialized Node(s) would change.\n\n");
        }
        let counts: Vec<_> = counts.iter().map(|(action, count)| format!("{action} {count}")).collect();
        let counts = if counts.is_empty() { "no changes".into() } else { counts.join(", ") };
        text + &format!("Plan: {counts}; {} Node(s) unchanged.\n", self.unchanged)
    }
}
