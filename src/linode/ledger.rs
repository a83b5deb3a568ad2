//! What is left of one rate limit.
//!
//! The limit is per user and shared with other programs, so it is taken from the headers. Each lane stops at its own
//! floor, which leaves the rest to the lanes above it.

use std::time::Duration;

use strum::EnumCount;
use tokio::time::Instant;

use super::{EVENT_POLL_INTERVAL, Lane};

pub(super) const WINDOW: Duration = Duration::from_secs(60);
/// Requests in flight until a reply tells us how much of a new window others have spent.
const PROBES: u32 = 8;
/// The event polls of a minute must fit into a limit that was learned.
const LOWEST_LEARNED_LIMIT: u32 = 20;

/// The rate-limit headers of one reply.
#[derive(Clone, Copy, Debug)]
pub(super) struct Report {
    pub limit: u32,
    pub remaining: u32,
    /// `X-RateLimit-Reset`. It only tells windows apart, since our clock may differ from Linode's.
    pub window: u64,
    pub ends_in: Option<Duration>,
}

struct Window {
    limit: u32,
    used: u32,
    ends: Instant,
    by_lane: [u32; Lane::COUNT],
}

impl Window {
    fn new(limit: u32, length: Duration, now: Instant) -> Self {
        // Headers are in whole seconds, which may be rounded down.
        Self { limit, used: 0, ends: now + length + Duration::from_secs(1), by_lane: Default::default() }
    }

    fn remaining(&self) -> u32 {
        self.limit.saturating_sub(self.used)
    }

    fn floor(&self, lane: Lane, now: Instant) -> u32 {
        let polls_left = self.ends.saturating_duration_since(now).as_secs() / EVENT_POLL_INTERVAL.as_secs() + 2;
        let polls = u32::try_from(polls_left).unwrap_or(u32::MAX).min(self.limit / 4);
        let share = |percent: u32| self.limit.saturating_mul(percent) / 100;
        let within_a_tenth = self.by_lane[lane as usize] < share(10).max(1);
        match lane {
            Lane::EventPoll => 0,
            Lane::Urgent => polls,
            Lane::Backlog => polls + share(6),
            Lane::FollowUp => polls + share(10),
            Lane::Retry | Lane::Recheck if within_a_tenth => polls + share(10),
            Lane::Retry | Lane::Recheck => self.limit,
            // A tenth goes on even when other programs use more than half.
            Lane::Background if within_a_tenth => polls + share(20),
            Lane::Background => polls + share(50),
        }
    }
}

/// Where the limit is known from.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Source {
    Docs,
    Headers,
    /// A 429 that no header foretold came after this many requests.
    Throttling(u32),
}

pub(super) struct Ledger {
    documented: u32,
    source: Source,
    /// By `X-RateLimit-Reset`. Usually one; Linode may count routes apart, and then the tightest binds.
    reported: Vec<(u64, Window)>,
    /// Our own count, which binds unless the headers have proved enough.
    counted: Option<Window>,
    paused_until: Option<Instant>,
    pub in_flight: u32,
}

impl Ledger {
    pub fn new(documented: u32) -> Self {
        Self { documented, source: Source::Docs, reported: Vec::new(), counted: None, paused_until: None, in_flight: 0 }
    }

    fn windows(&self, now: Instant) -> impl Iterator<Item = &Window> {
        let counted = self.counted.iter().filter(|_| self.source != Source::Headers);
        self.reported.iter().map(|(_, window)| window).chain(counted).filter(move |window| window.ends > now)
    }

    pub fn has_room(&self, lane: Lane, now: Instant) -> bool {
        self.has_budget(lane, now) && (self.in_flight < PROBES || self.windows(now).next().is_some())
    }

    pub fn has_budget(&self, lane: Lane, now: Instant) -> bool {
        self.paused_until.is_none_or(|until| until <= now)
            && self.windows(now).all(|window| window.remaining() > self.in_flight + window.floor(lane, now))
    }

    pub fn remaining(&self, now: Instant) -> u32 {
        self.windows(now).map(Window::remaining).min().unwrap_or(self.documented)
    }

    /// Adds to a lane's use of its share, or takes back from it.
    pub fn charge(&mut self, lane: Lane, requests: i32) {
        for window in self.reported.iter_mut().map(|(_, window)| window).chain(&mut self.counted) {
            let used = &mut window.by_lane[lane as usize];
            *used = used.saturating_add_signed(requests);
        }
    }

    /// Counts a request that got past the rate limit.
    pub fn count(&mut self, now: Instant) {
        if self.counted.take_if(|window| window.ends <= now).is_some()
            && let Source::Throttling(limit) = &mut self.source
        {
            // The 429 may have been another program's doing, so try a little more each minute.
            *limit = limit.saturating_add(*limit / 20);
        }
        let limit = if let Source::Throttling(limit) = self.source { limit } else { self.documented };
        self.counted.get_or_insert_with(|| Window::new(limit, WINDOW, now)).used += 1;
    }

    pub fn believe(&mut self, report: Report, now: Instant) {
        if !matches!(self.source, Source::Throttling(limit) if limit < report.limit) {
            self.source = Source::Headers;
        }
        self.reported.retain(|(_, window)| window.ends > now);
        let used = report.limit.saturating_sub(report.remaining);
        let is_same = |(id, window): &&mut (u64, Window)| *id == report.window && window.limit == report.limit;
        if let Some((_, window)) = self.reported.iter_mut().find(is_same) {
            // Replies arrive out of order.
            window.used = window.used.max(used);
        } else {
            let length = report.ends_in.unwrap_or(WINDOW).min(2 * WINDOW);
            self.reported.push((report.window, Window { used, ..Window::new(report.limit, length, now) }));
        }
    }

    /// Takes the requests that went through before an unforetold 429 for the limit.
    pub fn learn_limit(&mut self, now: Instant) {
        // Where headers work, a 429 after a few requests is more likely a hiccup than a hidden limit.
        let least = if self.reported.is_empty() { LOWEST_LEARNED_LIMIT } else { self.documented / 2 };
        if let Some(window) = self.counted.take_if(|window| window.ends > now && window.used >= least) {
            self.source = Source::Throttling(window.used);
        }
    }

    pub fn pause(&mut self, until: Instant) {
        self.paused_until = self.paused_until.max(Some(until));
    }
}
