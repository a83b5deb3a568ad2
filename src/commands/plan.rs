//! `plan`: what the controller would change, and how to put it in the Go CCM's place.

mod certificates;
mod going_back;
mod networks;
mod nodes;

use going_back::GoingBack;
use nodes::Nodes;
use serde::Serialize;

use super::{
    Format, Output,
    dry_run::{DryRun, Error},
    pod_network::Preview,
    section::{Action, Section},
    switch::{self, Switch},
    target,
};

/// Show what the controller would change, and the commands to leave the Go CCM. Only reads
#[derive(Debug, clap::Args)]
#[command(
    args_override_self = true,
    after_help = "\
Flags and token default to the running DaemonSet's. Exits 0 for no changes, 1 for changes or refusals, 2 for an error.

Example, before leaving the Go CCM:
  linode-node-ccm plan --context prod --image registry.example.com/linode-node-ccm:1.0"
)]
pub struct Args {
    /// How to print the result
    #[arg(short, long, value_name = "FORMAT", default_value = "table", ignore_case = true)]
    output: Format,
    #[command(flatten)]
    switch: switch::Args,
    #[command(flatten)]
    target: target::Args,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Plan<'a> {
    #[serde(flatten)]
    nodes: Nodes<'a>,
    sections: Vec<Section>,
    warnings: Vec<String>,
    going_back: GoingBack<'a>,
    switch: Option<Switch>,
}

pub async fn run(args: &Args) -> Result<Output, Error> {
    let run = DryRun::of(&args.target, None).await?;
    let mut plan = Plan {
        nodes: Nodes::of(&run),
        sections: sections(&run).await?,
        warnings: warnings(&run),
        going_back: GoingBack::of(&run),
        switch: None,
    };
    let status = plan.actions().map(Action::status).max().unwrap_or(0);
    if let Some(error) = run.results().find_map(|(_, assessment)| Some(&assessment.failure.as_ref()?.error)) {
        crate::stderr::line(format_args!("error: the plan is incomplete: {error}"));
    }
    plan.switch = plan.prepare_switch(&args.switch, &run).await;
    Ok(Output { text: args.output.render(&plan, Plan::text), status })
}

/// One for each controller that is on and writes to more than a Node's addresses.
async fn sections(run: &DryRun) -> Result<Vec<Section>, Error> {
    let mut sections: Vec<_> = Preview::of(run).await?.into_sections().collect();
    if run.rules.controllers.service {
        sections.push(run.reading(super::load_balancers::section(run)).await?);
    }
    Ok(sections)
}

/// They do not affect the exit status.
fn warnings(run: &DryRun) -> Vec<String> {
    let mut warnings = networks::moves(run);
    warnings.extend(certificates::new_names(run));
    warnings
}

impl Plan<'_> {
    fn actions(&self) -> impl Iterator<Item = Action> {
        let of_sections = self.sections.iter().flat_map(|section| &section.rows).map(|row| row.action);
        self.nodes.actions().chain(of_sections)
    }

    async fn prepare_switch(&self, args: &switch::Args, run: &DryRun) -> Option<Switch> {
        let mut switch = Switch::prepare(args, &run.kube, &run.settings, run.origin.as_ref()?).await?;
        if self.actions().any(|action| action == Action::Error) {
            switch.hold_back("The plan is incomplete.");
        }
        if self.nodes.has_marks() || self.actions().any(|action| matches!(action, Action::Refuse | Action::Delete)) {
            switch.caution("First read the refusals, deletions and rows marked ! above.");
        }
        Some(switch)
    }

    fn text(&self) -> String {
        let mut text = self.nodes.details();
        text.extend(self.sections.iter().map(Section::details));
        text.extend(self.warnings.iter().map(|warning| format!("Warning: {warning}\n\n")));
        text += &self.going_back.text();
        text += &self.nodes.summary();
        text.extend(self.sections.iter().map(Section::summary));
        text.extend(self.switch.iter().map(|switch| format!("\n{}", switch.text())));
        text
    }
}
