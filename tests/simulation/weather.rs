//! The troubles that are in force, shared by the two simulated APIs.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use fastrand::Rng;
use serde_json::json;

use crate::support::{
    Fault,
    linode::{Budget, Request},
    seconds,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::VariantArray)]
pub enum Trouble {
    LinodeErrors,
    LinodeDown,
    /// Replies are old when they arrive, and overtake each other.
    SlowReplies,
    /// Polls take seconds to arrive, so a first one finds events that followed the first reads.
    SlowFeed,
    /// Unlike the others, it lasts until the cluster has settled.
    FeedDown,
    IncompleteListings,
    UnreadableAddresses,
    /// Every instance and NodeBalancer answers 404 and every listing is empty.
    Amnesia,
    /// Another program has used up the rate limit.
    BudgetSpent,
    LostEvents,
    LateEvents,
    /// Hundreds of other events follow ours.
    EventFlood,
    KubeErrors,
    KubeDown,
    SlowKube,
    /// Watches are cut, expire or go silent.
    BrokenWatches,
}

/// The longest wait between two tries of anything, and the try itself.
pub const BACKOFF: Duration = seconds(75);

impl Trouble {
    /// How much longer the cluster may take to settle. `unannounced` is the time to find a change that no event names.
    pub fn allowance(self, unannounced: Duration) -> Duration {
        match self {
            Self::LateEvents | Self::EventFlood => Duration::ZERO,
            Self::SlowReplies | Self::SlowFeed | Self::SlowKube => seconds(15),
            Self::BrokenWatches => seconds(20),
            Self::LinodeErrors
            | Self::LinodeDown
            | Self::FeedDown
            | Self::UnreadableAddresses
            | Self::BudgetSpent
            | Self::KubeErrors
            | Self::KubeDown => BACKOFF,
            // A wrong answer that looks right uses up the event that led to it.
            Self::IncompleteListings | Self::Amnesia | Self::LostEvents => unannounced,
        }
    }
}

#[derive(Clone)]
pub struct Weather(Arc<Mutex<State>>);

struct State {
    troubles: BTreeSet<Trouble>,
    random: Rng,
}

impl Weather {
    pub fn new(random: Rng) -> Self {
        Self(Arc::new(Mutex::new(State { troubles: BTreeSet::new(), random })))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().expect("no holder panics")
    }

    pub fn set(&self, troubles: BTreeSet<Trouble>) {
        self.state().troubles = troubles;
    }

    pub fn has(&self, trouble: Trouble) -> bool {
        self.state().troubles.contains(&trouble)
    }

    pub fn is_calm(&self) -> bool {
        self.state().troubles.is_empty()
    }

    /// Whether the trouble is in force and hits this time.
    pub fn strikes(&self, trouble: Trouble, percent: u64) -> bool {
        self.has(trouble) && self.below(100) < percent
    }

    pub fn below(&self, bound: u64) -> u64 {
        self.state().random.u64(..bound)
    }

    /// What becomes of a request to Linode.
    pub fn fault(&self, request: &Request) -> Option<Fault> {
        if self.has(Trouble::LinodeDown) || (request.is_event_poll() && self.has(Trouble::FeedDown)) {
            return Some(Fault::html(504));
        }
        if self.strikes(Trouble::LinodeErrors, 40) {
            return Some(match self.below(12) {
                0 => Fault::hang(),
                1 => Fault::throttled(2),
                2 | 3 => Fault::CutOff,
                4 | 5 => Fault::html(404),
                6 | 7 => Fault::ReplyLost,
                8 => Fault::Header("X-Maintenance-Mode", "on"),
                _ => Fault::status(500, "Please try again"),
            });
        }
        let forgotten = ["/nodebalancers", "/networking/firewalls", "/linode/", "/networking/vlans", "/vpcs/ip"];
        if !self.has(Trouble::Amnesia) || !forgotten.iter().any(|start| request.path.starts_with(start)) {
            return None;
        }
        if request.budget == Budget::Paged && (request.path.starts_with("/vpcs") || !request.route.contains('{')) {
            return Some(Fault::body(json!({"data": [], "page": 1, "pages": 1, "results": 0})));
        }
        Some(Fault::status(404, "Not found"))
    }

    /// One way of a request: up to 40 ms, or often up to `slow` while the trouble is in force.
    pub fn latency(&self, trouble: Trouble, slow: Duration) -> Duration {
        if self.strikes(trouble, 60) {
            slow * u32::try_from(self.below(1000)).expect("it is below 1000") / 1000
        } else {
            Duration::from_millis(1 + self.below(40))
        }
    }
}
