/// Who is asking, most pressing first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::EnumCount)]
pub enum Lane {
    EventPoll,
    /// A lone new Node or changed instance.
    Urgent,
    /// The same, when many come at once.
    Backlog,
    /// No Node's initialization waits for it: routes, load balancers, periodic listings, commands.
    FollowUp,
    /// A read that has failed before. Its failures have a small share of the budget.
    Retry,
    /// Another look at a refused or unmatched Node. It has a small share too.
    Recheck,
    /// Verification of what already works.
    Background,
}

impl Lane {
    /// The lane starts no request while this many, of all lanes, are in flight.
    pub(super) fn connections(self) -> u32 {
        match self {
            Self::EventPoll => 104,
            Self::Urgent => 96,
            Self::Backlog => 80,
            Self::FollowUp => 64,
            Self::Retry | Self::Recheck => 16,
            Self::Background => 8,
        }
    }
}
