//! A change that a person should see before it is made.

use serde::Serialize;

/// In the order in which `plan` lists them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum RiskKind {
    Address,
    Deletion,
    /// Who may connect changes.
    Firewall,
    Billed,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Risk {
    pub kind: RiskKind,
    pub before: String,
    pub after: String,
}

impl Risk {
    pub fn new(kind: RiskKind, before: impl Into<String>, after: impl Into<String>) -> Self {
        Self { kind, before: before.into(), after: after.into() }
    }

    pub fn deletion(of: impl Into<String>) -> Self {
        Self::new(RiskKind::Deletion, of, "gone")
    }
}
