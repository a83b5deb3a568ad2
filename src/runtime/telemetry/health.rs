//! What `/healthz` and `/readyz` answer. The first never depends on an API: a restart would not bring it back.

use std::{
    sync::{
        Mutex, MutexGuard,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::time::Instant;

const STUCK_AFTER: Duration = Duration::from_secs(60);
const NOT_RECONCILING: u64 = u64::MAX;

/// Why a leader cannot do its work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Impairment {
    #[error("Linode does not answer. Check this machine's network and DNS, LINODE_URL and any proxy")]
    LinodeUnreachable,
    #[error("Nodes cannot be watched. Check the API server, and that the role may list and watch them")]
    NodesUnwatched,
    #[error("Linode refuses the API token, or it lacks the scope linodes:read_only")]
    TokenRefused,
}

impl Impairment {
    /// Whether a replica on another machine might do better. All share one token.
    pub fn may_be_local(self) -> bool {
        self != Self::TokenRefused
    }
}

pub struct Health {
    started: Instant,
    last_pass: AtomicU64,
    ready: AtomicBool,
    impairment: Mutex<Option<Impairment>>,
}

impl Default for Health {
    fn default() -> Self {
        Self {
            started: Instant::now(),
            last_pass: NOT_RECONCILING.into(),
            ready: false.into(),
            impairment: None.into(),
        }
    }
}

impl Health {
    /// The reconcile loop has come round.
    pub fn beat(&self) {
        self.last_pass.store(self.started.elapsed().as_secs(), Relaxed);
    }

    /// A standby has no loop that could be stuck.
    pub fn rest(&self) {
        self.last_pass.store(NOT_RECONCILING, Relaxed);
    }

    pub fn is_live(&self) -> bool {
        self.started.elapsed().as_secs().saturating_sub(self.last_pass.load(Relaxed)) < STUCK_AFTER.as_secs()
    }

    pub fn mark_ready(&self) {
        self.ready.store(true, Relaxed);
    }

    /// Another replica holds the Lease. A standby asks Linode nothing, so it cannot tell whether it is still impaired.
    pub fn stand_by(&self) {
        self.set_impairment(None);
        self.mark_ready();
    }

    pub fn set_impairment(&self, impairment: Option<Impairment>) {
        *self.impairment() = impairment;
    }

    pub fn why_not_ready(&self) -> Option<String> {
        match *self.impairment() {
            Some(impairment) => Some(impairment.to_string()),
            None if self.ready.load(Relaxed) => None,
            None => Some("waiting for the Kubernetes API".into()),
        }
    }

    fn impairment(&self) -> MutexGuard<'_, Option<Impairment>> {
        self.impairment.lock().expect("nothing panics with the impairment locked")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn only_a_loop_that_stopped_coming_round_is_unhealthy() {
        let health = Health::default();
        health.beat();
        tokio::time::advance(STUCK_AFTER / 2).await;
        assert!(health.is_live());
        tokio::time::advance(STUCK_AFTER).await;
        assert!(!health.is_live());
        health.rest();
        assert!(health.is_live());
    }
}
