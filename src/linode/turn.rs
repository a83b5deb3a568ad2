use std::{cell::Cell, rc::Rc};

use super::{
    Bucket, Lane,
    budget::{Budget, Permit},
};

/// The right to make one call, which may take several requests.
pub struct Turn {
    /// Whose share the requests count against.
    lane: Lane,
    /// Where they wait for budget.
    waits_in: Lane,
    first: Cell<Option<Permit>>,
}

impl Turn {
    /// A call that waits for budget.
    pub fn waiting(lane: Lane) -> Self {
        Self { lane, waits_in: lane, first: Cell::new(None) }
    }

    pub(super) fn begun(first: Permit) -> Self {
        Self { lane: first.lane, waits_in: first.lane, first: Cell::new(Some(first)) }
    }

    /// A Node may come to depend on this call while it is under way, so its later requests wait in no slow lane.
    pub(super) fn shared_with_nodes(self) -> Self {
        Self { waits_in: self.lane.clamp(Lane::Urgent, Lane::FollowUp), ..self }
    }

    pub(super) fn is_retry(&self) -> bool {
        self.lane == Lane::Retry
    }

    pub(super) async fn permit(&self, budget: &Rc<Budget>, bucket: Bucket) -> Permit {
        match self.first.take().filter(|permit| permit.bucket == bucket) {
            Some(permit) => permit,
            None => budget.acquire(bucket, self.waits_in, self.lane).await,
        }
    }
}
