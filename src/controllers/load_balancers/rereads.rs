//! When the account is read outside a Service's pass: at the start, after an event, and slowly all the time.

use std::{ops::Bound, time::Duration};

use tokio::time::{Instant, sleep_until};

use super::Knowledge;
use crate::{
    controllers::Queue,
    linode::{Error, Lane},
    model::balancing::{BalancerId, FirewallId},
};

/// Of each queue. Few wait for budget at a time, so that a pressing read finds a place.
const CONCURRENT_READS: usize = 12;
const FIRST_REST: Duration = Duration::from_secs(1);
const LONGEST_REST: Duration = Duration::from_secs(60);
/// The slow pass catches what the event feed misses, at one request in this time.
const SLOW_PACE: Duration = Duration::from_secs(30);
const LISTING_INTERVAL: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Target {
    Listing,
    /// Unless they are known by then.
    Details(BalancerId),
    /// Although they are known.
    Audit(BalancerId),
    Firewall(FirewallId),
    /// How many backends of each port are up.
    Tallies(BalancerId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Origin {
    Pressing,
    Survey,
    SlowPass,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Reread {
    target: Target,
    origin: Origin,
}

impl Reread {
    pub fn balancer(self) -> Option<BalancerId> {
        if let Target::Details(id) | Target::Audit(id) | Target::Tallies(id) = self.target { Some(id) } else { None }
    }

    pub async fn make(self, knowledge: &Knowledge<'_>) -> Result<(), Error> {
        let lane = if self.origin == Origin::SlowPass { Lane::Background } else { Lane::FollowUp };
        match self.target {
            Target::Listing => knowledge.list(lane).await,
            Target::Details(id) if knowledge.account().has_details(id) => Ok(()),
            Target::Details(id) | Target::Audit(id) => knowledge.read_details(id, lane).await,
            Target::Tallies(id) => knowledge.read_tallies(id, lane).await,
            Target::Firewall(id) => {
                while !knowledge.read_firewall(id).await? {}
                Ok(())
            }
        }
    }
}

struct Line {
    queue: Queue<Target>,
    running: usize,
}

impl Line {
    fn new() -> Self {
        Self { queue: Queue::new(FIRST_REST, LONGEST_REST), running: 0 }
    }
}

pub(super) struct Rereads {
    pressing: Line,
    /// The first reading of every NodeBalancer, which takes minutes when there are hundreds.
    survey: Line,
    next_listing: Instant,
    next_audit: Instant,
    last_audited: Option<BalancerId>,
    rechecks: crate::timers::Timers<BalancerId>,
}

impl Rereads {
    pub fn new() -> Self {
        let mut pressing = Line::new();
        pressing.queue.add(Target::Listing);
        let now = Instant::now();
        Self {
            pressing,
            survey: Line::new(),
            next_listing: now + LISTING_INTERVAL,
            next_audit: now + 2 * SLOW_PACE,
            last_audited: None,
            rechecks: Default::default(),
        }
    }

    pub fn details(&mut self, id: BalancerId, is_pressing: bool) {
        let line = if is_pressing { &mut self.pressing } else { &mut self.survey };
        line.queue.add(Target::Details(id));
    }

    /// A later call never puts it off, or Nodes that keep changing would.
    pub fn recheck(&mut self, id: BalancerId, after: Duration) {
        let at = Instant::now() + after;
        self.rechecks.set(id, self.rechecks.due(&id).map_or(at, |due| due.min(at)));
    }

    pub fn firewall(&mut self, id: FirewallId) {
        self.pressing.queue.add(Target::Firewall(id));
    }

    /// For when events may have been missed.
    pub fn everything(&mut self, knowledge: &Knowledge<'_>) {
        self.pressing.queue.add_now(Target::Listing);
        for id in knowledge.account().details.keys() {
            self.survey.queue.add_now(Target::Audit(*id));
        }
    }

    /// Each must come back through [`Self::end`]. Safe to cancel.
    pub async fn next(&mut self, knowledge: &Knowledge<'_>) -> Reread {
        loop {
            let (target, origin) = tokio::select! {
                biased;
                target = self.pressing.queue.next(), if self.pressing.running < CONCURRENT_READS => {
                    self.pressing.running += 1;
                    (Some(target), Origin::Pressing)
                }
                target = self.survey.queue.next(), if self.survey.running < CONCURRENT_READS => {
                    self.survey.running += 1;
                    (Some(target), Origin::Survey)
                }
                () = sleep_until(self.next_listing) => {
                    self.next_listing = Instant::now() + LISTING_INTERVAL;
                    (Some(Target::Listing), Origin::SlowPass)
                }
                id = self.rechecks.next() => (Some(Target::Tallies(id)), Origin::SlowPass),
                () = sleep_until(self.next_audit) => (self.next_to_audit(knowledge), Origin::SlowPass),
            };
            if let Some(target) = target {
                return Reread { target, origin };
            }
        }
    }

    fn next_to_audit(&mut self, knowledge: &Knowledge<'_>) -> Option<Target> {
        let details = &knowledge.account().details;
        let after = self.last_audited.map_or(Bound::Unbounded, Bound::Excluded);
        let next = details.range((after, Bound::Unbounded)).next().or(details.first_key_value());
        let requests = next.map_or(1, |(_, it)| 2 + it.configs.len() + usize::from(it.backend_subnet.is_some()));
        // One with hundreds of ports must not put off all the others for hours.
        self.next_audit = Instant::now() + SLOW_PACE * u32::try_from(requests).unwrap_or(u32::MAX).min(20);
        self.last_audited = next.map(|(id, _)| *id);
        self.last_audited.map(Target::Audit)
    }

    pub fn end(&mut self, Reread { target, origin }: Reread, result: &Result<(), Error>) {
        if let Err(error) = result {
            tracing::debug!(?target, %error, "cannot read NodeBalancers");
        }
        let line = match origin {
            Origin::Pressing => &mut self.pressing,
            Origin::Survey => &mut self.survey,
            Origin::SlowPass => return,
        };
        line.running -= 1;
        if result.is_ok() {
            line.queue.done(target);
        } else if line.queue.failed(target) == 1 && target == Target::Listing {
            tracing::warn!(
                error = result.as_ref().err().map(tracing::field::display),
                "cannot list NodeBalancers; retrying"
            );
        }
    }
}
