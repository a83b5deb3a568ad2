use std::time::Duration;

use super::Scope;

/// Why a request has no answer. No variant holds the token: text from the server is scrubbed first.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error(
        "Linode rejected the API token as invalid or expired. Replace it in LINODE_API_TOKEN_FILE or LINODE_API_TOKEN"
    )]
    BadToken,
    #[error("the API token lacks the scope {0}. Create one that has it")]
    MissingScope(Scope),
    #[error("the token's user may not do this ({0:?}). Grant that user access")]
    Forbidden(String),
    /// Linode's own 404. A proxy's is [`Self::Status`].
    #[error("Linode answered 404 Not found. Check LINODE_URL and LINODE_API_VERSION")]
    NotFound,
    #[error("Linode's rate limit is spent (429)")]
    Throttled,
    #[error("the Linode API is under maintenance")]
    Maintenance,
    #[error("Linode answered {status}: {reason:?}")]
    Refused { status: u16, reason: String },
    #[error(
        "got HTTP {0} with a body that is not the Linode API's. Linode may be down; if this lasts, check LINODE_URL and any proxy"
    )]
    Status(u16),
    #[error("got a redirect ({0}), which is never followed with the token. Set LINODE_URL to the final address")]
    Redirect(u16),
    #[error("no reply within {0:?} (LINODE_REQUEST_TIMEOUT_SECONDS)")]
    Timeout(Duration),
    #[error("the request failed: {0}")]
    Transport(String),
    #[error("the reply could not be read: {0}")]
    Decode(String),
    #[error("the reply is over the limit of {0} MiB")]
    TooLarge(usize),
    #[error("the listing is over the limit of {0} pages")]
    TooManyPages(u32),
}

impl Error {
    /// Whether the same request may succeed a moment later.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Throttled | Self::Timeout(_) | Self::Transport(_) | Self::Decode(_) => true,
            Self::Refused { status, reason } => matches!(status, 408 | 500..) || reason.ends_with("Linode busy."),
            // Linode's load balancer answers 400 with an HTML page when it is overloaded.
            Self::Status(status) => matches!(status, 400 | 408 | 500..),
            _ => false,
        }
    }

    /// Whether the request is known to have had no effect. A gateway's error says nothing of what happened behind it.
    pub(super) fn is_refusal(&self) -> bool {
        match self {
            Self::BadToken
            | Self::MissingScope(_)
            | Self::Forbidden(_)
            | Self::NotFound
            | Self::Throttled
            | Self::Redirect(_) => true,
            Self::Refused { status, .. } => !matches!(status, 408 | 500..),
            _ => false,
        }
    }

    pub(super) fn could_be_the_filters_fault(&self) -> bool {
        !matches!(
            self,
            Self::BadToken | Self::MissingScope(_) | Self::Throttled | Self::Maintenance | Self::Redirect(_)
        )
    }
}
