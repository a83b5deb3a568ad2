//! When the account is read outside a reconcile: at the start, after an event, and slowly all the time.

use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use super::Cache;
use crate::{
    linode::{Error, Lane},
    load_balancers::{
        model::{BalancerId, FirewallId, Origin},
        rules::{Account, Part, Urgency},
    },
    runtime::{Backoff, Priority, Queue, Step},
};

const CONCURRENT_READS: usize = 32;
const BACKOFF: Backoff = Backoff { first: Duration::from_secs(1), longest: Duration::from_secs(60) };
/// The slow pass catches what the event feed misses, at one request in this time.
const SLOW_PACE: Duration = Duration::from_secs(30);
const LISTING_INTERVAL: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Reread {
    Listing,
    Firewall(FirewallId),
    /// Unless it is known by then.
    Missing(Part),
    /// Although it is known.
    Audit(Part),
    /// How many backends of each port are up.
    Recount(BalancerId),
}

impl Reread {
    async fn make(self, cache: &Cache<'_>, lane: Lane) -> Result<(), Error> {
        match self {
            Self::Listing => cache.list(lane).await,
            Self::Firewall(id) => cache.read_firewall(id, lane).await,
            Self::Missing(part) => cache.read_missing(part, lane).await,
            Self::Audit(part) => cache.audit(part, lane).await,
            Self::Recount(id) => cache.recount(id, lane).await,
        }
    }

    /// One read of the ports lets every backend be added, so those go before the lists of backends.
    fn priority(self) -> Priority {
        match self {
            Self::Listing | Self::Firewall(_) => Priority::Pressing,
            Self::Missing(Part::Whole(_) | Part::Ports(_)) => Priority::Ranked(0, 0),
            Self::Recount(_) => Priority::Ranked(1, 0),
            Self::Missing(_) | Self::Audit(_) => Priority::Normal,
        }
    }
}

type Line<'a> = Queue<'a, Reread, Result<(), Error>>;

/// Each lane has its own queue, so that a read which waits for budget holds up none in a higher lane.
pub(super) struct Rereads<'a> {
    cache: &'a Cache<'a>,
    change: Line<'a>,
    backends: Line<'a>,
    background: Line<'a>,
    next_listing: Instant,
    next_audit: Instant,
    last_audited: Option<Part>,
}

/// All that has been read of the NodeBalancers, one request each.
fn parts(account: &Account) -> impl Iterator<Item = Part> {
    account.details.iter().filter(|(_, details)| details.origin == Origin::Read).flat_map(|(&id, details)| {
        std::iter::once(Part::Ports(id)).chain(details.configs.keys().map(move |port| Part::Backends(id, *port)))
    })
}

impl<'a> Rereads<'a> {
    pub fn new(cache: &'a Cache<'a>) -> Self {
        let now = Instant::now();
        let mut rereads = Self {
            cache,
            change: Queue::new(CONCURRENT_READS, BACKOFF),
            backends: Queue::new(CONCURRENT_READS, BACKOFF),
            // Few leave the queue to wait for budget, so that the order still holds for the rest.
            background: Queue::new(CONCURRENT_READS / 8, BACKOFF),
            next_listing: now + LISTING_INTERVAL,
            next_audit: now + 2 * SLOW_PACE,
            last_audited: None,
        };
        rereads.add(Reread::Listing, Urgency::Change);
        rereads
    }

    fn line(&mut self, urgency: Urgency) -> (&mut Line<'a>, Lane) {
        match urgency {
            Urgency::Change => (&mut self.change, Lane::Change),
            Urgency::Backends => (&mut self.backends, Lane::Backends),
            Urgency::Background => (&mut self.background, Lane::Background),
        }
    }

    pub fn add(&mut self, reread: Reread, urgency: Urgency) {
        self.line(urgency).0.add_with(reread, reread.priority());
    }

    /// A later call never puts it off, or Nodes that keep changing would.
    pub fn recount(&mut self, id: BalancerId, after: Duration) {
        self.background.add_after(Reread::Recount(id), after);
    }

    /// For when events may have been missed.
    pub fn everything(&mut self) {
        self.change.add_now_with(Reread::Listing, Priority::Pressing);
        for part in parts(&self.cache.account()) {
            self.background.add_now(Reread::Audit(part));
        }
    }

    /// Makes the reads, and returns each that has ended, whether it worked or not. Safe to cancel.
    pub async fn next(&mut self) -> Reread {
        loop {
            let (urgency, step) = tokio::select! {
                biased;
                step = self.change.next() => (Urgency::Change, step),
                step = self.backends.next() => (Urgency::Backends, step),
                step = self.background.next() => (Urgency::Background, step),
                () = sleep_until(self.next_listing) => {
                    self.next_listing = Instant::now() + LISTING_INTERVAL;
                    self.add(Reread::Listing, Urgency::Background);
                    continue;
                }
                () = sleep_until(self.next_audit) => {
                    self.audit_next();
                    continue;
                }
            };
            let cache = self.cache;
            let (line, lane) = self.line(urgency);
            match step {
                Step::Due(reread) => line.start(reread, reread.make(cache, lane)),
                Step::Ended(reread, Ok(())) => {
                    line.done(reread);
                    return reread;
                }
                Step::Ended(reread, Err(error)) => {
                    if line.failed(reread) == 1 && reread == Reread::Listing {
                        tracing::warn!(%error, "cannot list NodeBalancers; retrying");
                    }
                    tracing::debug!(?reread, %error, "cannot read NodeBalancers");
                    return reread;
                }
            }
        }
    }

    fn audit_next(&mut self) {
        self.next_audit = Instant::now() + SLOW_PACE;
        let account = self.cache.account();
        let place = |part: Part| (part.balancer(), part);
        let next = parts(&account).find(|part| Some(place(*part)) > self.last_audited.map(place));
        self.last_audited = next.or_else(|| parts(&account).next());
        if let Some(part) = self.last_audited {
            self.background.add(Reread::Audit(part));
        }
    }
}
