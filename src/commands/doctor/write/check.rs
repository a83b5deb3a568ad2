//! The checks of `doctor --write`, and what the failure of each means for the cluster.

use std::fmt::Display;

use crate::{
    commands::doctor::finding::{Finding, REPORT_IT, Status, kind_of},
    linode::{Error, Written},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum Check {
    #[strum(serialize = "write: create")]
    Create,
    #[strum(serialize = "write: duplicate label")]
    DuplicateLabel,
    #[strum(serialize = "write: backend")]
    Backend,
    #[strum(serialize = "write: rebuild")]
    Rebuild,
    #[strum(serialize = "write: firewall rules")]
    Rules,
    #[strum(serialize = "write: firewall swap")]
    Swap,
    #[strum(serialize = "write: certificate")]
    Certificate,
    #[strum(serialize = "write: deletion")]
    Deletion,
    #[strum(serialize = "write: events")]
    Events,
    #[strum(serialize = "write: ranges")]
    Ranges,
}

pub enum Failure {
    Request(Error),
    /// In our own words, since it goes into a public report.
    Differs(String),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Request(error)
    }
}

pub fn accepted<T>(written: Written<T>) -> Result<T, Failure> {
    match written {
        Written::Done(reply) => Ok(reply),
        Written::Refused(error) | Written::Unknown(error) => Err(error.into()),
    }
}

pub fn require(condition: bool, otherwise: impl Display) -> Result<(), Failure> {
    if condition { Ok(()) } else { Err(Failure::Differs(otherwise.to_string())) }
}

impl Check {
    /// In the order in which they run.
    pub const ON_BALANCER: [Self; 7] =
        [Self::Create, Self::DuplicateLabel, Self::Backend, Self::Rebuild, Self::Rules, Self::Swap, Self::Certificate];

    pub fn consequence(self) -> &'static str {
        match self {
            Self::Create => "A new Service would get no NodeBalancer, or one that is not as it asked",
            Self::DuplicateLabel => "A lost reply could leave a second NodeBalancer or firewall, and its bill",
            Self::Backend => "Nodes that join would get no traffic, or those that leave would keep getting it",
            Self::Rebuild => "A change of many Nodes at once could fail, or cut open connections",
            Self::Rules => "A changed firewall-acl or source range would not apply, and a removed source would stay in",
            Self::Swap => "A changed firewall-id would not apply, or would leave its Service open",
            Self::Certificate => "An https port would not open, or would not get its renewed certificate",
            Self::Deletion => "A deleted Service would wait on its finalizer, and its NodeBalancer stay billed",
            Self::Events => "Such an edit by somebody else would be undone after minutes, not seconds",
            Self::Ranges => "Routes would not be written, or could cut a Node off. Leave them to the Go CCM or the CNI",
        }
    }

    /// `Ok` says what was seen.
    pub fn finding(self, result: Result<impl Display, Failure>) -> Finding {
        let consequence = self.consequence();
        match result {
            Ok(seen) => Finding::ok(self, seen),
            Err(Failure::Differs(how)) => Finding::fail(self, how, format!("{consequence}. {REPORT_IT}")),
            Err(Failure::Request(error)) => {
                Finding::fail(self, format!("a request failed: {}", kind_of(&error)), consequence).because(error)
            }
        }
    }

    pub fn is_in(self, findings: &[Finding]) -> bool {
        findings.iter().any(|finding| finding.check == self.to_string())
    }

    pub fn has_passed(self, findings: &[Finding]) -> bool {
        findings.iter().any(|finding| finding.check == self.to_string() && finding.status == Status::Ok)
    }
}
