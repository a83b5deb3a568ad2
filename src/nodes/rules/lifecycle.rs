//! The shutdown taint, and whether a Node may be deleted.

use std::time::Duration;

use crate::model::{InstanceId, Node, Power, Provider, Ready};

/// Whether the shutdown taint belongs on the Node; `None` when we cannot tell.
pub fn is_shut_down(ready: Ready, power: Option<Power>) -> Option<bool> {
    if ready == Ready::True { Some(false) } else { power.map(|power| power == Power::Off) }
}

/// The instance whose deletion would justify deleting this Node.
pub fn subject(node: &Node) -> Option<InstanceId> {
    match node.provider {
        Provider::Linode(id) => Some(id),
        Provider::Unset if node.is_new() => node.recorded_instance(),
        _ => None,
    }
}

/// What the present token has shown about an instance that answers Linode's own 404.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Absence {
    /// The length of the unbroken run of 404s.
    pub misses: u32,
    /// From the first of them to the latest.
    pub span: Duration,
    /// A `linode_delete` event came before the latest.
    pub announced: bool,
    pub seen_earlier: bool,
}

/// What the present token has shown about itself since the absence was confirmed. `None` is "not read".
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TokenView {
    pub sees_ready_node: Option<bool>,
    /// The latest 404 was asked for after that. An API that had lost everything may have recovered in between.
    pub missed_since: bool,
    pub restricted: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Blocker {
    NoWitness,
    RestrictedToken,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Deletion {
    Delete,
    KubeletAlive,
    /// It takes another 404, once the grace is over.
    Confirm,
    NeedWitness,
    NeedProfile,
    NeedLastMiss,
    Blocked(Blocker),
}

pub fn judge(ready: Ready, absence: Absence, token: TokenView, grace: Duration) -> Deletion {
    let misses_to_confirm = if absence.announced { 1 } else { 2 };
    let could_be_hidden = !absence.announced && !absence.seen_earlier;
    if ready != Ready::Unknown {
        return Deletion::KubeletAlive;
    }
    if absence.misses < misses_to_confirm || (!absence.announced && absence.span < grace) {
        return Deletion::Confirm;
    }
    match (token.sees_ready_node, token.restricted) {
        (None, _) => Deletion::NeedWitness,
        (Some(false), _) => Deletion::Blocked(Blocker::NoWitness),
        (Some(true), None) if could_be_hidden => Deletion::NeedProfile,
        (Some(true), Some(true)) if could_be_hidden => Deletion::Blocked(Blocker::RestrictedToken),
        (Some(true), _) if !token.missed_since || absence.misses == misses_to_confirm => Deletion::NeedLastMiss,
        (Some(true), _) => Deletion::Delete,
    }
}
