//! The part of `plan` for one controller besides those of Nodes.

use std::collections::BTreeMap;

use serde::Serialize;

use super::table;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Action {
    Initialize,
    Create,
    Update,
    Refuse,
    Delete,
    /// Nothing changes, but there is a Warning.
    Warn,
    /// It cannot be told what would happen.
    Error,
}

impl Action {
    /// The exit status is the highest of all rows.
    pub fn status(self) -> u8 {
        match self {
            Self::Warn => 0,
            Self::Error => 2,
            _ => 1,
        }
    }
}

/// Such as `update 2, delete 1`.
pub fn tally(actions: impl Iterator<Item = Action>) -> String {
    let mut counts = BTreeMap::<_, usize>::new();
    for action in actions {
        *counts.entry(action).or_default() += 1;
    }
    let counts: Vec<_> = counts.iter().map(|(action, count)| format!("{action} {count}")).collect();
    if counts.is_empty() { "no changes".into() } else { counts.join(", ") }
}

#[derive(Serialize)]
pub struct Section {
    /// Such as `Routes`.
    pub title: &'static str,
    /// What a row is about, such as `Service`.
    pub kind: &'static str,
    pub rows: Vec<Row>,
    pub unchanged: usize,
    /// They do not affect the exit status.
    pub warnings: Vec<String>,
}

#[derive(Serialize)]
pub struct Row {
    pub name: String,
    pub action: Action,
    /// One line for each write.
    pub changes: Vec<String>,
    /// The text of each Warning Event, or the error.
    pub problems: Vec<String>,
}

impl Section {
    pub fn new(title: &'static str, kind: &'static str) -> Self {
        Self { title, kind, rows: Vec::new(), unchanged: 0, warnings: Vec::new() }
    }

    /// What ends in a blank line, above the summaries.
    pub fn details(&self) -> String {
        let mut paragraphs = Vec::new();
        if !self.rows.is_empty() {
            let cells = self.rows.iter().map(|row| [row.name.clone(), row.action.to_string(), row.changes.join("\n")]);
            paragraphs.push(table([&self.kind.to_uppercase(), "ACTION", &self.title.to_uppercase()], cells));
        }
        for row in &self.rows {
            paragraphs.extend(row.problems.iter().map(|problem| format!("{}: {problem}\n", row.name)));
        }
        paragraphs.extend(self.warnings.iter().map(|warning| format!("Warning: {warning}\n")));
        paragraphs.into_iter().map(|paragraph| paragraph + "\n").collect()
    }

    pub fn summary(&self) -> String {
        let actions = tally(self.rows.iter().map(|row| row.action));
        format!("{}: {actions}; {} {}(s) unchanged.\n", self.title, self.unchanged, self.kind)
    }
}
