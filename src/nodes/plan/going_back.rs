//! The Nodes that would not survive a return to the Go CCM unchanged.

use std::{collections::BTreeMap, net::IpAddr};

use serde::Serialize;

use crate::{
    commands::{dry_run::DryRun, or_dash, table},
    load_balancers::rules::GoCcm,
    model::{AddressType, address::first_of},
    nodes::{
        controller::Outcome,
        rules::go_ccm::{self, Return},
    },
};

#[derive(Default, Serialize)]
pub struct GoingBack<'a>(Vec<Row<'a>>);

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row<'a> {
    node: &'a str,
    /// The first InternalIP once the plan is carried out.
    from: Option<IpAddr>,
    to: Option<IpAddr>,
    instance_hidden: bool,
}

impl<'a> GoingBack<'a> {
    /// Empty unless the settings are those of the Go CCM's pod spec, which that image could run in again.
    pub fn of(run: &'a DryRun) -> Self {
        let Some(origin) = run.origin.as_ref().filter(|origin| origin.installation.is_go_pod()) else {
            return Self::default();
        };
        let flags = origin.as_running.as_ref().map_or(&run.rules, |settings| &settings.rules);
        if !flags.controllers.node {
            return Self::default();
        }
        let mut rows = Vec::new();
        for (node, assessment) in run.results() {
            let stays_tainted = node.is_new() && !assessment.change.initialize;
            if stays_tainted || matches!(assessment.outcome, Outcome::Delete(_)) {
                continue;
            }
            let addresses = assessment.change.addresses.as_ref().unwrap_or(&node.addresses);
            let node_ips = assessment.choice.as_ref().map_or(&[][..], |choice| &choice.claims.node_ips);
            let from = first_of(addresses, AddressType::Internal);
            match run
                .with_machine(assessment, |machine| go_ccm::on_return(addresses, node_ips, &machine, &flags.policy))
            {
                None | Some(Return::Keeps) => {}
                Some(Return::Moves(to)) => rows.push(Row { node: &node.name, from, to, instance_hidden: false }),
                Some(Return::LosesTheInstance) => {
                    rows.push(Row { node: &node.name, from, to: from, instance_hidden: true });
                }
            }
        }
        Self(rows)
    }

    /// `None` under our own chart, or for a class, which have no Go CCM to go back to. With flags alone there may be one.
    pub fn go_ccm(&self, run: &'a DryRun) -> Option<GoCcm<'a>> {
        let origin = run.origin.as_ref();
        if origin.is_some_and(|origin| !origin.installation.is_go_pod()) || !run.rules.load_balancers.class.is_default()
        {
            return None;
        }
        let flags = origin.and_then(|origin| origin.as_running.as_ref()).map_or(&run.rules, |settings| &settings.rules);
        let moved = BTreeMap::from_iter(self.0.iter().map(|row| (row.node, row.to)));
        let mut first_internal_ips = BTreeMap::new();
        for (node, assessment) in run.results() {
            let addresses = assessment.change.addresses.as_ref().unwrap_or(&node.addresses);
            let first = moved.get(&*node.name).copied().unwrap_or(first_of(addresses, AddressType::Internal));
            first_internal_ips.extend(first.map(|ip| (node.name.clone(), ip)));
        }
        Some(GoCcm { options: &flags.load_balancers, first_internal_ips })
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn text(&self) -> String {
        if self.is_empty() {
            return String::new();
        }
        let cells = self.0.iter().map(|row| {
            let effect = if row.instance_hidden {
                "its flags hide the instance from the Go CCM, which deletes the Node once it is not Ready".into()
            } else {
                format!("{} -> {}", or_dash(row.from), or_dash(row.to))
            };
            [row.node.into(), effect]
        });
        table(["NODE", "FIRST INTERNALIP ON GOING BACK TO THE GO CCM"], cells) + "\n"
    }
}
