/// Who is asking, most pressing first. The lanes up to [`Self::Recheck`] are the Nodes' own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::EnumCount)]
pub enum Lane {
    EventPoll,
    /// A lone new Node or changed instance.
    Urgent,
    /// The same, when many come at once.
    Backlog,
    /// No Node's initialization waits for it: lifecycle, certificates, periodic listings, commands.
    FollowUp,
    /// A read that has failed before. Its failures have a small share of the budget.
    Retry,
    /// Another look at a refused or unmatched Node. It has a small share too.
    Recheck,
    /// What a user has just changed, or a route.
    Change,
    /// The backends of NodeBalancers, as they follow the Nodes.
    Backends,
    /// Reading that nobody waits for.
    Background,
}

impl Lane {
    /// The lane starts no request while this many are in flight, in it and in the lanes above it.
    pub(super) fn connections(self) -> u32 {
        match self {
            Self::EventPoll => 104,
            Self::Urgent => 96,
            Self::Backlog => 80,
            Self::FollowUp | Self::Change | Self::Backends => 64,
            Self::Retry | Self::Recheck => 16,
            Self::Background => 8,
        }
    }
}
