//! `plan`: what the controller would change, and how to put it in the Go CCM's place.

mod risks;

use risks::Risks;
use serde::Serialize;

use super::{
    Format, Output,
    dry_run::{DryRun, Error},
    section::{Action, Section},
    shell,
    switch::{self, Switch, WayBack},
    target,
};
use crate::{
    certificates,
    load_balancers::{commands as load_balancers, commands::harmed_services::HarmedService},
    nodes,
    nodes::plan::{Nodes, going_back::GoingBack},
    pod_network::commands::Preview,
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
    risks: Risks,
    #[serde(flatten)]
    nodes: Nodes<'a>,
    sections: Vec<Section>,
    warnings: Vec<String>,
    going_back: GoingBack<'a>,
    going_back_services: Vec<HarmedService>,
    switch: Option<Switch>,
    way_back: Option<WayBack>,
}

pub async fn run(args: &Args) -> Result<Output, Error> {
    let run = DryRun::of(&args.target, None).await?;
    let mut plan = Plan::of(&run).await?;
    let status = plan.actions().map(Action::status).max().unwrap_or(0);
    if let Some(error) = run.results().find_map(|(_, assessment)| Some(&assessment.failure.as_ref()?.error)) {
        crate::stderr::line(format_args!("error: the plan is incomplete: {error}"));
    }
    plan.switch = plan.prepare_switch(&args.switch, &run).await;
    plan.way_back = plan.prepare_way_back(&args.switch, &run).await;
    Ok(Output { text: args.output.render(&plan, Plan::text), status })
}

/// They do not affect the exit status.
fn warnings(run: &DryRun) -> Vec<String> {
    let mut warnings = nodes::plan::networks::moves(run);
    warnings.extend(certificates::plan::new_names(run));
    warnings
}

impl<'a> Plan<'a> {
    async fn of(run: &'a DryRun) -> Result<Self, Error> {
        let (nodes, going_back) = (Nodes::of(run), GoingBack::of(run));
        // One for each controller that is on and writes to more than a Node's addresses.
        let mut sections: Vec<_> = Preview::of(run).await?.into_sections().collect();
        let mut going_back_services = Vec::new();
        if run.rules.controllers.service {
            let go_ccm = going_back.go_ccm(run);
            let (section, harmed) = run.reading(load_balancers::section(run, go_ccm.as_ref())).await?;
            sections.push(section);
            let access = shell::pinned(&run.settings.access);
            going_back_services
                .extend(harmed.into_iter().map(|(service, harms)| HarmedService::new(&service, harms, &access)));
        }
        Ok(Self {
            risks: Risks::of(&nodes, &sections),
            nodes,
            sections,
            warnings: warnings(run),
            going_back,
            going_back_services,
            switch: None,
            way_back: None,
        })
    }

    fn actions(&self) -> impl Iterator<Item = Action> {
        let of_sections = self.sections.iter().flat_map(|section| &section.rows).map(|row| row.action);
        self.nodes.actions().chain(of_sections)
    }

    async fn prepare_switch(&self, args: &switch::Args, run: &DryRun) -> Option<Switch> {
        let mut switch = Switch::prepare(args, &run.kube, &run.settings, run.origin.as_ref()?).await?;
        if self.actions().any(|action| action == Action::Error) {
            switch.hold_back("The plan is incomplete.");
        }
        if !self.risks.is_empty() || self.actions().any(|action| action == Action::Refuse) {
            switch.caution("First read the risks and refusals above.");
        }
        Some(switch)
    }

    async fn prepare_way_back(&self, args: &switch::Args, run: &DryRun) -> Option<WayBack> {
        let installation = &run.origin.as_ref()?.installation;
        let mut way_back = WayBack::prepare(args, &run.kube, &run.settings, installation).await?;
        if self.actions().any(|action| action == Action::Error) {
            way_back.caution("The plan is incomplete, so not all that the Go CCM would do has been checked.");
        }
        if !self.going_back.is_empty() || !self.going_back_services.is_empty() {
            way_back.caution("First see to the Nodes and Services above that going back would change.");
        }
        Some(way_back)
    }

    fn text(&self) -> String {
        let mut text = self.risks.text();
        text += &self.nodes.details();
        text.extend(self.sections.iter().map(Section::details));
        text.extend(self.warnings.iter().map(|warning| format!("Warning: {warning}\n\n")));
        text += &self.going_back.text();
        text.extend(self.going_back_services.iter().map(HarmedService::text));
        text += &self.nodes.summary();
        text.extend(self.sections.iter().map(Section::summary));
        text.extend(self.switch.iter().map(|switch| format!("\n{}", switch.text())));
        text.extend(self.way_back.iter().map(|way_back| format!("\n{}", way_back.text())));
        text
    }
}
