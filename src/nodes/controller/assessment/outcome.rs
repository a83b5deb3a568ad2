use std::{net::IpAddr, sync::Arc};

use crate::{
    model::InstanceId,
    nodes::rules::{Level, Problem, lifecycle::Blocker},
};

/// Where a Node stands. The writer, the Events, `plan` and `explain` all go by this.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// Another provider's Node, or one that no running controller concerns.
    NotOurs(Option<Problem>),
    /// It has no providerID, no taint and no match.
    Unclaimed,
    /// A fact that its addresses rest on is missing or too old.
    Lacking,
    /// It would gain a first InternalIP that an undecided Node may have a better right to.
    Contested {
        ip: IpAddr,
        level: Level,
        rival: Arc<str>,
    },
    /// It is new, and its instance does not yet show which interfaces are in use.
    Booting(Problem),
    /// A new Node keeps its taint, and an initialized one its InternalIPs.
    Refused(Problem),
    /// It is initialized, and its addresses stay as they are while its instance is not running.
    NotRunning,
    /// `gains` is a first InternalIP that it does not have yet.
    Accepted {
        gains: Option<IpAddr>,
        warning: Option<Problem>,
    },
    /// Its kubelet is silent and its instance is not found, which is not yet proof enough.
    Gone,
    /// The same, but this token cannot give that proof.
    Kept(Blocker, Problem),
    Delete(InstanceId),
}

impl Outcome {
    pub fn problem(&self) -> Option<&Problem> {
        match self {
            Self::Booting(problem) | Self::Refused(problem) | Self::Kept(_, problem) => Some(problem),
            Self::NotOurs(problem) | Self::Accepted { warning: problem, .. } => problem.as_ref(),
            _ => None,
        }
    }

    /// Whether somebody is likely to be fixing it on Linode's side, perhaps in a way that raises no event.
    pub(in crate::nodes) fn may_be_mended_unannounced(&self) -> bool {
        matches!(self, Self::Unclaimed | Self::Booting(_) | Self::Refused(_))
    }

    /// For when addresses are settled only for other controllers, and another program writes them.
    pub(super) fn without_addresses(self) -> Self {
        match self {
            Self::Lacking | Self::NotRunning | Self::Gone => self,
            Self::NotOurs(_) | Self::Unclaimed => Self::NotOurs(None),
            _ => Self::Accepted { gains: None, warning: None },
        }
    }
}
