//! `explain NODE`: why a Node gets the addresses that it gets.

use serde::Serialize;

use super::{
    Format, Output,
    dry_run::{DryRun, Error},
    or_dash, shell, table, target,
};
use crate::{
    load_balancers::commands as load_balancers,
    model::{Address, InstanceId, Node, Vpc},
    nodes::{
        controller::{Assessment, Outcome},
        rules::{Candidate, Choice, Level, Problem, Source},
    },
    pod_network::commands::Preview,
};

/// Show how a Node is matched and why each address is in or out. Only reads
#[derive(Debug, clap::Args)]
#[command(
    args_override_self = true,
    after_help = "\
Flags and token default to the running DaemonSet's.

Example:
  linode-node-ccm explain worker-1"
)]
pub struct Args {
    /// The Node's name, or service/NAMESPACE/NAME for a Service's NodeBalancer
    node: String,
    /// How to print the result
    #[arg(short, long, value_name = "FORMAT", default_value = "table", ignore_case = true)]
    output: Format,
    #[command(flatten)]
    target: target::Args,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Explanation<'a> {
    node: &'a str,
    instance: Option<Match<'a>>,
    outcome: String,
    candidates: Vec<Row>,
    changes: Vec<String>,
    topics: Vec<Topic>,
    problem: Option<Problem>,
}

/// A line from another controller than that of addresses.
#[derive(Serialize)]
struct Topic {
    /// One short word, such as `Route`.
    heading: &'static str,
    text: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Match<'a> {
    id: InstanceId,
    /// `None` when the instance is not found.
    label: Option<&'a str>,
    matched_by: &'static str,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    #[serde(flatten)]
    address: Address,
    source: String,
    level: Option<Level>,
    /// Among the addresses of its type, from 1.
    place: Option<usize>,
    left_out: Option<String>,
}

pub async fn run(args: &Args) -> Result<Output, Error> {
    if let Some(name) = load_balancers::service_name(&args.node) {
        let run = DryRun::of(&args.target, None).await?;
        return run.reading(load_balancers::explain(&run, &name, args.output)).await;
    }
    let run = DryRun::of(&args.target, Some(&args.node)).await?;
    let (node, assessment) = run.results().next().ok_or_else(|| Error::NoSuchNode(args.node.clone()))?;
    if let Some(failure) = &assessment.failure {
        return Err(failure.error.clone().into());
    }
    let instance = run.instance(assessment);
    let topics = topics(&run, node).await?;
    let kubectl = shell::line(shell::kubectl(&run.settings.access));
    let store = run.inventory.store();
    let vpcs = store.vpc_names();
    let explanation = Explanation {
        node: &node.name,
        instance: (assessment.matched).map(|(id, way)| Match {
            id,
            label: instance.as_ref().map(|instance| &*instance.label),
            matched_by: way.into(),
        }),
        outcome: outcome(node, assessment),
        candidates: assessment.choice.as_ref().map(|choice| rows(choice, vpcs)).unwrap_or_default(),
        changes: assessment.change.summary(node),
        topics,
        problem: (assessment.problem().cloned()).map(|problem| Problem {
            command: problem.command.map(|fix| fix.replacen("kubectl", &kubectl, 1)),
            ..problem
        }),
    };
    Ok(args.output.render(&explanation, Explanation::text).into())
}

/// What each other controller that is on makes of the Node, which is the only one in `run`.
async fn topics(run: &DryRun, node: &Node) -> Result<Vec<Topic>, Error> {
    Ok(Preview::of(run).await?.lines(node).into_iter().map(|(heading, text)| Topic { heading, text }).collect())
}

fn outcome(node: &Node, assessment: &Assessment) -> String {
    match assessment.outcome {
        Outcome::Delete(id) => return format!("to be deleted: Linode {id} is gone and kubelet is silent"),
        Outcome::Refused(_) if node.is_new() => "refused; the Node keeps its taint",
        Outcome::Refused(_) => "refused; the Node keeps its InternalIPs",
        Outcome::NotOurs(_) | Outcome::Unclaimed => {
            "left alone: it has another provider's ID, or no ID, no taint and no match"
        }
        Outcome::Gone | Outcome::Kept(..) => "kept, although its instance is not found",
        Outcome::Lacking | Outcome::Contested { .. } | Outcome::Booting(_) => "waiting",
        Outcome::NotRunning => "its addresses stay as they are while the instance is not running",
        Outcome::Accepted { .. } if assessment.change.initialize => "to be initialized",
        Outcome::Accepted { .. } if assessment.change.is_empty() => "up to date",
        Outcome::Accepted { .. } => "to be updated",
    }
    .into()
}

fn rows(choice: &Choice, vpcs: &[Vpc]) -> Vec<Row> {
    let source = |candidate: &Candidate| {
        let ip = candidate.ip();
        let sources = [
            choice.claims.node_ips.contains(&ip).then(|| "node-ip".into()),
            choice.claims.declared.contains(&ip).then(|| "annotation".into()),
            (candidate.source == Source::Status).then(|| "Node status".into()),
            Some(candidate.network.describe(vpcs)),
        ];
        sources.into_iter().flatten().collect::<Vec<String>>().join(", ")
    };
    let row = |(candidate, place): (&Candidate, _)| Row {
        address: candidate.address,
        source: source(candidate),
        level: candidate.level,
        place,
        left_out: candidate.left_out.as_ref().map(ToString::to_string),
    };
    choice.places().map(row).collect()
}

impl Explanation<'_> {
    fn text(&self) -> String {
        let instance = self.instance.as_ref().map_or("none".into(), |Match { id, label, matched_by }| {
            format!("Linode {id} ({}), matched by {matched_by}", label.unwrap_or("not found").escape_debug())
        });
        let mut text = format!("Node:      {}\nInstance:  {instance}\nOutcome:   {}\n", self.node, self.outcome);
        text.extend(self.changes.iter().map(|change| format!("Change:    {change}\n")));
        text.extend(self.topics.iter().map(|Topic { heading, text }| format!("{:10} {text}\n", format!("{heading}:"))));
        if !self.candidates.is_empty() {
            let cells = self.candidates.iter().map(|Row { address, source, level, place, left_out }| {
                let fate = match place {
                    Some(place) => format!("{} #{place}", address.kind),
                    None => format!("left out: {}", or_dash(left_out.as_ref())),
                };
                [address.ip.to_string(), source.clone(), or_dash(*level), fate]
            });
            text += &format!("\n{}", table(["ADDRESS", "SOURCE", "LEVEL", "PLACE"], cells));
        }
        if let Some(Problem { reason, message, command }) = &self.problem {
            text += &format!("\n{reason:?}: {message}\n");
            text.extend(command.iter().map(|command| format!("\nTo fix it:\n  {command}\n")));
        }
        text
    }
}
