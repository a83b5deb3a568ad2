use std::fmt::Display;

use serde::Serialize;

use crate::linode::Error;

/// The fix when Linode does not behave as this program assumes.
pub const REPORT_IT: &str = "Report it, with the output of `doctor -o json`";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Status {
    Ok,
    /// The controller works, but more slowly or with less.
    Warn,
    #[strum(serialize = "FAIL")]
    Fail,
    /// There was nothing to check it with.
    Skip,
}

/// One line of the report. What is serialized is made of our own words and counts, never of a server's text.
#[derive(Serialize)]
pub struct Finding {
    pub check: String,
    pub status: Status,
    detail: String,
    fix: Option<String>,
    /// May hold names, addresses and IDs, so only the table shows it.
    #[serde(skip)]
    cause: Option<String>,
}

impl Finding {
    pub fn ok(check: impl Display, detail: impl Display) -> Self {
        Self { check: check.to_string(), status: Status::Ok, detail: detail.to_string(), fix: None, cause: None }
    }

    pub fn skip(check: impl Display, detail: impl Display) -> Self {
        Self { status: Status::Skip, ..Self::ok(check, detail) }
    }

    pub fn warn(check: impl Display, detail: impl Display, fix: impl Display) -> Self {
        Self { status: Status::Warn, fix: Some(fix.to_string()), ..Self::ok(check, detail) }
    }

    pub fn fail(check: impl Display, detail: impl Display, fix: impl Display) -> Self {
        Self { status: Status::Fail, ..Self::warn(check, detail, fix) }
    }

    /// A check that could not be made. The failure itself is reported once, by the check of replies or scopes.
    pub fn unanswered(check: impl Display, error: &Error) -> Self {
        Self::skip(check, format!("its request failed: {}", kind_of(error)))
    }

    pub fn because(self, cause: impl Display) -> Self {
        Self { cause: Some(cause.to_string().replace(char::is_control, " ")), ..self }
    }

    pub fn line(&self) -> String {
        let cause = self.cause.as_ref().map(|cause| format!(" ({cause})")).unwrap_or_default();
        let fix = self.fix.as_ref().map(|fix| format!(". {fix}")).unwrap_or_default();
        format!("{}{cause}{fix}", self.detail)
    }
}

/// An error without any text from the server.
pub fn kind_of(error: &Error) -> String {
    match error {
        Error::BadToken => "the token is rejected".into(),
        Error::MissingScope(scope) => format!("no scope {scope}"),
        Error::Forbidden(_) => "forbidden".into(),
        Error::NotFound => "HTTP 404".into(),
        Error::Throttled => "HTTP 429".into(),
        Error::Maintenance => "under maintenance".into(),
        Error::Refused { status, .. } | Error::Status(status) | Error::Redirect(status) => format!("HTTP {status}"),
        Error::Timeout(_) => "no reply in time".into(),
        Error::Transport(_) => "no connection".into(),
        Error::Decode(_) => "unreadable reply".into(),
        Error::TooLarge(_) | Error::TooManyPages(_) => "over a limit on size".into(),
    }
}
