//! The part of `plan` for one controller besides those of Nodes.

use std::{collections::BTreeMap, net::IpAddr};

use serde::Serialize;

use super::{or_dash, table};
use crate::model::risk::Risk;

/// Further rows that hold no surprise are only counted.
const ROUTINE_ROWS_SHOWN: usize = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Action {
    Initialize,
    Create,
    Update,
    Refuse,
    Delete,
    /// All that is added is something that the Go CCM never writes, so its absence is no fault.
    Note,
    /// Nothing changes, but there is a Warning.
    Warn,
    /// It cannot be told what would happen.
    Error,
}

impl Action {
    /// The exit status is the highest of all rows.
    pub fn status(self) -> u8 {
        match self {
            Self::Note | Self::Warn => 0,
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

/// Drops the routine rows past the first few, and returns a line that counts them.
pub fn fold<T>(rows: &mut Vec<&T>, kind: &str, is_routine: impl Fn(&T) -> bool) -> String {
    let mut routine = 0;
    rows.retain(|row| {
        routine += usize::from(is_routine(row));
        routine <= ROUTINE_ROWS_SHOWN || !is_routine(row)
    });
    match routine.saturating_sub(ROUTINE_ROWS_SHOWN) {
        0 => String::new(),
        more => format!("... and {more} more {kind}(s) with only routine changes, which -o json lists\n"),
    }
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
    orphans: Vec<Orphan>,
    /// A sentence for each orphan.
    warnings: Vec<String>,
}

#[derive(Serialize)]
pub struct Row {
    pub name: String,
    pub action: Action,
    /// One line for each write.
    pub changes: Vec<String>,
    /// The text of each Warning Event, or the error.
    pub problems: Vec<String>,
    /// The changes as the table has them, where like ones are counted.
    #[serde(skip)]
    pub brief: Vec<String>,
    #[serde(skip)]
    pub risks: Vec<Risk>,
    /// Its changes are of a kind that comes with every new Node.
    #[serde(skip)]
    pub follows_nodes: bool,
}

impl Row {
    pub fn new(name: String, action: Action, changes: Vec<String>, problems: Vec<String>) -> Self {
        Self { name, action, brief: changes.clone(), changes, problems, risks: Vec::new(), follows_nodes: true }
    }

    fn is_routine(&self) -> bool {
        self.follows_nodes && self.risks.is_empty() && self.problems.is_empty()
    }
}

/// Something at Linode that looks like this cluster's, and that no Service names.
#[derive(Serialize)]
pub struct Orphan {
    pub name: String,
    pub address: Option<IpAddr>,
    #[serde(rename = "type")]
    pub kind: String,
}

impl Section {
    pub fn new(title: &'static str, kind: &'static str) -> Self {
        Self { title, kind, rows: Vec::new(), unchanged: 0, orphans: Vec::new(), warnings: Vec::new() }
    }

    pub fn add_orphan(&mut self, orphan: Orphan) {
        self.warnings.push(format!("{} looks like this cluster's, and no Service names it", orphan.name));
        self.orphans.push(orphan);
    }

    /// What ends in a blank line, above the summaries.
    pub fn details(&self) -> String {
        let mut paragraphs = Vec::new();
        if !self.rows.is_empty() {
            let mut shown = Vec::from_iter(&self.rows);
            let more = fold(&mut shown, self.kind, Row::is_routine);
            let cells = shown.iter().map(|row| [row.name.clone(), row.action.to_string(), row.brief.join("\n")]);
            paragraphs.push(table([&self.kind.to_uppercase(), "ACTION", &self.title.to_uppercase()], cells) + &more);
        }
        for row in &self.rows {
            paragraphs.extend(row.problems.iter().map(|problem| format!("{}: {problem}\n", row.name)));
        }
        if !self.orphans.is_empty() {
            let cells = self.orphans.iter().map(|it| [it.name.clone(), or_dash(it.address), it.kind.clone()]);
            let note = "No Service names these. They are never deleted: each may be preserved, or another cluster's.\n";
            paragraphs.push(table(["ORPHAN", "ADDRESS", "TYPE"], cells) + note);
        }
        paragraphs.into_iter().map(|paragraph| paragraph + "\n").collect()
    }

    pub fn summary(&self) -> String {
        let actions = tally(self.rows.iter().map(|row| row.action));
        format!("{}: {actions}; {} {}(s) unchanged.\n", self.title, self.unchanged, self.kind)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn routine_rows_past_the_first_few_are_counted_and_others_are_always_shown() {
        let mut section = Section::new("Routes", "Node");
        let row = |number| Row::new(format!("n{number}."), Action::Create, vec!["range on".into()], Vec::new());
        section.rows.extend((1..=14).map(row));
        section.rows[12].risks.push(Risk::deletion("a range"));
        let text = section.details();
        assert_eq!(["n10.", "n11.", "n13.", "n14."].map(|name| text.contains(name)), [true, false, true, false]);
        assert!(text.contains("and 3 more Node(s)"), "{text}");
    }
}
