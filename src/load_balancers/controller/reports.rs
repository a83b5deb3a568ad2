//! The standing Events and the metric of each Service.

use std::collections::BTreeMap;

use super::{reconcile::Findings, services::Uid};
use crate::{
    kubernetes::{Notice, Problems},
    runtime::{
        telemetry::{BalancerState, Metrics},
        term::Shared,
    },
};

/// A Service can have a mistake in each of hundreds of annotations.
const MOST_EVENTS: usize = 20;

pub(super) struct Reports<'a> {
    metrics: &'a Metrics,
    problems: Problems<Uid>,
    states: BTreeMap<Uid, BalancerState>,
}

impl<'a> Reports<'a> {
    pub fn new(shared: &'a Shared) -> Self {
        for state in <BalancerState as strum::VariantArray>::VARIANTS {
            shared.metrics.count_balancers(*state, 0);
        }
        Self { metrics: &shared.metrics, problems: Problems::new(shared.recorder.clone()), states: BTreeMap::new() }
    }

    pub fn set(&mut self, key: &Uid, findings: &Findings) {
        let mut problems = Vec::from_iter(&findings.problems);
        problems.sort_by_key(|problem| !problem.reason.is_failure());
        let notices = problems
            .into_iter()
            .take(MOST_EVENTS)
            .map(|problem| Notice::warning(findings.subject.clone(), problem.reason.into(), &problem.message));
        self.problems.set(key.clone(), notices);
        self.metrics.count_balancers(findings.state, 1);
        if let Some(before) = self.states.insert(key.clone(), findings.state) {
            self.metrics.count_balancers(before, -1);
        }
    }

    pub fn clear(&mut self, key: &Uid) {
        self.problems.clear(key);
        if let Some(before) = self.states.remove(key) {
            self.metrics.count_balancers(before, -1);
        }
    }
}

/// A standby counts no Services, so that sums over replicas are right.
impl Drop for Reports<'_> {
    fn drop(&mut self) {
        for state in self.states.values() {
            self.metrics.count_balancers(*state, -1);
        }
    }
}
