//! The part of `plan` about Nodes and their addresses.

pub mod going_back;
pub mod networks;

use std::{collections::BTreeSet, net::IpAddr};

use serde::Serialize;

use super::{
    controller::{Assessment, Outcome},
    rules::{Change, Problem},
};
use crate::{
    commands::{
        dry_run::DryRun,
        or_dash,
        section::{Action, fold, tally},
        table,
    },
    model::{
        Address, AddressType, Field, Node,
        address::first_of,
        risk::{Risk, RiskKind},
    },
};

const NAMES_IN_A_FOLDED_LINE: usize = 3;

#[derive(Serialize)]
pub struct Nodes<'a> {
    #[serde(rename = "nodes")]
    rows: Vec<Row<'a>>,
    unchanged: usize,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
#[expect(clippy::struct_excessive_bools, reason = "each is a key of the JSON report")]
struct Row<'a> {
    node: &'a str,
    action: Action,
    before: &'a [Address],
    after: &'a [Address],
    #[serde(rename = "firstInternalIPChanges")]
    first_internal_changes: bool,
    #[serde(rename = "losesExternalIP")]
    loses_external: Option<Loss>,
    hostname_changes: bool,
    order_only: bool,
    changes: Vec<String>,
    problem: Option<Problem>,
    #[serde(skip)]
    writes_addresses: bool,
    #[serde(skip)]
    risks: Vec<Risk>,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
enum Loss {
    /// Another comes first, whether or not this one stays.
    First,
    Every,
}

impl<'a> Nodes<'a> {
    pub fn of(run: &'a DryRun) -> Self {
        let rows: Vec<_> = run.results().filter_map(|(node, assessment)| Row::of(node, assessment)).collect();
        Self { unchanged: run.results().count() - rows.len(), rows }
    }

    pub fn actions(&self) -> impl Iterator<Item = Action> {
        self.rows.iter().map(|row| row.action)
    }

    pub fn risks(&self) -> impl Iterator<Item = (&str, &Risk)> {
        self.rows.iter().flat_map(|row| row.risks.iter().map(|risk| (row.node, risk)))
    }

    /// Paragraphs that each end in a blank line.
    pub fn details(&self) -> String {
        let (folded, mut shown): (Vec<&Row>, Vec<&Row>) = self.rows.iter().partition(|row| row.order_only);
        let mut paragraphs = Vec::new();
        if !shown.is_empty() {
            let more = fold(&mut shown, "Node", Row::is_routine);
            let cells = shown.iter().map(|row| row.cells());
            paragraphs.push(table(["NODE", "ACTION", "FIRST INTERNALIP", "CHANGES"], cells) + &more);
        }
        if !folded.is_empty() {
            let names: Vec<_> = folded.iter().take(NAMES_IN_A_FOLDED_LINE).map(|row| row.node).collect();
            paragraphs.push(format!(
                "{} Node(s) change only the order of their addresses, and keep the first of each type: {}{}\n",
                folded.len(),
                names.join(", "),
                if folded.len() > names.len() { ", ..." } else { "" }
            ));
        }
        for row in &shown {
            paragraphs.extend(row.problem.iter().map(|problem| format!("{}: {}\n", row.node, problem.message)));
        }
        if let Some(row) = shown.iter().find(|row| row.action == Action::Refuse) {
            paragraphs.push(format!(
                "For details and a fix, run with the same flags: linode-node-ccm explain {}\n",
                row.node
            ));
        }
        paragraphs.into_iter().map(|paragraph| paragraph + "\n").collect()
    }

    pub fn summary(&self) -> String {
        let count = |test: fn(&Row) -> bool| self.rows.iter().filter(|row| test(row)).count();
        let mut lines = Vec::new();
        if let moved @ 1.. = count(|row| row.first_internal_changes) {
            lines.push(format!("! The first InternalIP of {moved} initialized Node(s) would change."));
        }
        if let losing @ 1.. = count(|row| row.loses_external.is_some()) {
            lines.push(format!("! {losing} initialized Node(s) would lose their first or every ExternalIP."));
        }
        match count(|row| row.hostname_changes) {
            0 if count(|row| row.writes_addresses) == 0 => {}
            0 => lines.push("No Hostname changes.".into()),
            changing => lines.push(format!("The Hostname of {changing} Node(s) would change.")),
        }
        if !lines.is_empty() {
            lines.push(String::new());
        }
        lines.push(format!("Plan: {}; {} Node(s) unchanged.\n", tally(self.actions()), self.unchanged));
        lines.join("\n")
    }
}

impl<'a> Row<'a> {
    /// `None` when there is nothing to say.
    fn of(node: &'a Node, assessment: &'a Assessment) -> Option<Self> {
        let change = &assessment.change;
        let action = match assessment.outcome {
            _ if assessment.failure.is_some() => Action::Error,
            Outcome::Delete(_) => Action::Delete,
            Outcome::Refused(_) => Action::Refuse,
            _ if change.initialize => Action::Initialize,
            _ if only_records_sources(change) => Action::Note,
            _ if !change.is_empty() => Action::Update,
            _ => assessment.problem().map(|_| Action::Warn)?,
        };
        let after = change.addresses.as_ref().unwrap_or(&node.addresses);
        let failure = assessment.failure.as_ref().map(|failure| Problem::unavailable(&failure.error));
        let mut row = Self {
            node: &node.name,
            action,
            before: &node.addresses,
            after,
            first_internal_changes: !node.is_new() && first_internal(&node.addresses) != first_internal(after),
            loses_external: match (node.established(AddressType::External), first_of(after, AddressType::External)) {
                (Some(_), None) => Some(Loss::Every),
                (Some(old), Some(new)) if old != new => Some(Loss::First),
                _ => None,
            },
            hostname_changes: change.changes_hostname(node),
            order_only: false,
            changes: match assessment.outcome {
                Outcome::Delete(id) => vec![format!("Linode {id} is gone")],
                _ => change.summary(node),
            },
            problem: failure.or(assessment.problem().cloned()),
            writes_addresses: change.addresses.is_some(),
            risks: Vec::new(),
        };
        row.risks = row.find_risks(&assessment.outcome);
        let nothing_else = Change { addresses: None, hostname: None, ..change.clone() }.is_empty();
        let same_addresses = row.before.iter().collect::<BTreeSet<_>>() == row.after.iter().collect();
        row.order_only = action == Action::Update
            && nothing_else
            && same_addresses
            && !(row.is_marked() || row.hostname_changes || row.problem.is_some());
        Some(row)
    }

    fn find_risks(&self, outcome: &Outcome) -> Vec<Risk> {
        let moves = |kind| {
            let [before, after] = [self.before, self.after].map(|addresses| or_dash(first_of(addresses, kind)));
            Risk::new(RiskKind::Address, format!("first {kind} {before}"), after)
        };
        let mut risks = Vec::from_iter(self.first_internal_changes.then(|| moves(AddressType::Internal)));
        risks.extend(self.loses_external.map(|_| moves(AddressType::External)));
        if let Outcome::Delete(id) = outcome {
            risks.push(Risk::deletion(format!("the Node of Linode {id}")));
        }
        risks
    }

    fn is_routine(&self) -> bool {
        let keeps_addresses = self.before.iter().all(|address| self.after.contains(address));
        self.risks.is_empty() && self.problem.is_none() && keeps_addresses
    }

    fn is_marked(&self) -> bool {
        self.first_internal_changes || self.loses_external.is_some()
    }

    fn cells(&self) -> [String; 4] {
        let before = or_dash(first_internal(self.before));
        let after = or_dash(first_internal(self.after));
        let first = if self.first_internal_changes { format!("! {before} -> {after}") } else { after };
        let mut details = Vec::from_iter(self.problem.iter().map(|problem| format!("{:?}", problem.reason)));
        details.extend(self.loses_external.map(|loss| match loss {
            Loss::First => "! loses its first ExternalIP".into(),
            Loss::Every => "! loses every ExternalIP".into(),
        }));
        details.extend_from_slice(&self.changes);
        [self.node.into(), self.action.to_string(), first, details.join("\n")]
    }
}

fn only_records_sources(change: &Change) -> bool {
    matches!(change.fields[..], [(Field::AddressSources, _)])
        && Change { fields: Vec::new(), ..change.clone() }.is_empty()
}

fn first_internal(addresses: &[Address]) -> Option<IpAddr> {
    first_of(addresses, AddressType::Internal)
}
