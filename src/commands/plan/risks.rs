//! The table with which `plan` begins.

use serde::Serialize;

use super::Nodes;
use crate::{
    commands::{section::Section, table},
    model::risk::Risk,
};

#[derive(Serialize)]
pub struct Risks(Vec<Row>);

#[derive(Serialize)]
struct Row {
    /// Such as `Service default/web`.
    of: String,
    #[serde(flatten)]
    risk: Risk,
}

impl Risks {
    pub fn of(nodes: &Nodes<'_>, sections: &[Section]) -> Self {
        let mut rows = Vec::new();
        for (node, risk) in nodes.risks() {
            rows.push(Row { of: format!("Node {node}"), risk: risk.clone() });
        }
        for section in sections {
            for row in &section.rows {
                let of = format!("{} {}", section.kind, row.name);
                rows.extend(row.risks.iter().map(|risk| Row { of: of.clone(), risk: risk.clone() }));
            }
        }
        rows.sort_by_key(|row| row.risk.kind);
        Self(rows)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn text(&self) -> String {
        if self.is_empty() {
            return String::new();
        }
        let cells =
            |Row { of, risk }: &Row| [risk.kind.to_string(), of.clone(), risk.before.clone(), risk.after.clone()];
        table(["RISK", "OF", "NOW", "THEN"], self.0.iter().map(cells)) + "\n"
    }
}
