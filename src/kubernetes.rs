//! Everything that talks to the Kubernetes API. Objects are converted to [`crate::model`] here, at the edge.

mod access;
mod connection;
mod events;
mod lease;
mod mirror;
mod node;
pub mod patch;
mod watch;

use std::time::Duration;

pub use access::{Access, AccessError};
pub use events::{Notice, Problems, Recorder, Subject};
pub use lease::{Elector, LeaseSettings};
pub use mirror::{Changed, Key, Mirror, Superseded, Versioned};
pub use node::NodeObject;
pub use patch::patch_version;
pub use watch::{Outage, Watch, follow, list_all};

use crate::causes;

pub const NODES_PATH: &str = "/api/v1/nodes";
/// Covers kube's own retries of 429 and 503.
const CALL_DEADLINE: Duration = Duration::from_secs(30);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the Kubernetes API answered {}: {}", .0.code, .0.message)]
    Status(Box<kube::core::Status>),
    #[error("cannot reach the Kubernetes API: {0}")]
    Transport(String),
    #[error("cannot read the Kubernetes API's reply: {0}")]
    Unreadable(serde_json::Error),
    #[error("the Kubernetes API gave no answer within {0:?}")]
    Timeout(Duration),
}

impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::Status(status),
            kube::Error::SerdeError(error) => Self::Unreadable(error),
            other => Self::Transport(describe(&other)),
        }
    }
}

impl Error {
    pub fn code(&self) -> Option<u16> {
        if let Self::Status(status) = self { Some(status.code) } else { None }
    }

    /// The object has changed or gone since we saw it, which the watch will report.
    pub fn is_outdated(&self) -> bool {
        matches!(self.code(), Some(404 | 409))
    }
}

/// kube's errors quote the lines around a mistake in a kubeconfig, and what a credential plugin printed.
/// Either can hold a token.
fn describe(error: &(dyn std::error::Error + 'static)) -> String {
    for cause in std::iter::successors(Some(error), |cause| cause.source()) {
        if let Some(kube::client::AuthError::AuthExecRun { cmd, out }) = cause.downcast_ref() {
            let complaint = String::from_utf8_lossy(&out.stderr);
            return format!("the credential plugin {cmd:?} failed ({}): {:?}", out.status, complaint.trim());
        }
    }
    causes(error).lines().next().unwrap_or_default().into()
}

/// The part of a Node's or pod's condition that we read.
#[derive(Default, serde::Deserialize)]
#[serde(default)]
pub struct Condition {
    pub r#type: String,
    pub status: String,
    pub reason: String,
    pub message: String,
}

/// kube sets no deadline of its own.
pub async fn call<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T, Error> {
    call_within(CALL_DEADLINE, request).await
}

pub async fn call_within<T>(deadline: Duration, request: impl Future<Output = kube::Result<T>>) -> Result<T, Error> {
    Ok(tokio::time::timeout(deadline, request).await.map_err(|_| Error::Timeout(deadline))??)
}
