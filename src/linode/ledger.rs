//! What is left of one rate limit.
//!
//! The limit is per user and shared with other programs, so it is taken from the headers. Each lane stops at its own
//! floor, which leaves the rest to the lanes above it.

use std::time::Duration;

use strum::EnumCount;
use tokio::time::Instant;

use super::{EVENT_POLL_INTERVAL, Lane};
use crate::runtime::backoff;

pub(super) const WINDOW: Duration = Duration::from_secs(60);
/// Requests in flight until a reply tells us how much of a new window others have spent.
const PROBES: u32 = 8;
/// What the lanes below keep free for Nodes that have yet to join, and for changes that users have yet to make.
const NODE_REQUESTS_PER_MINUTE: u32 = 40;
const CHANGE_REQUESTS_PER_MINUTE: u32 = 20;
/// For a 429 that does not say how long to wait. It doubles while they keep coming.
const FIRST_PAUSE: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);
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
        let seconds_left = u32::try_from(self.ends.saturating_duration_since(now).as_secs()).unwrap_or(u32::MAX);
        let poll_interval = u32::try_from(EVENT_POLL_INTERVAL.as_secs()).unwrap_or(u32::MAX);
        let polls = (seconds_left / poll_interval + 2).min(self.limit / 4);
        let share = |percent: u32| self.limit.saturating_mul(percent) / 100;
        // What is kept for later shrinks as the window runs out, so that none of it goes to waste.
        let still_to_come = |per_minute: u32| per_minute.min(share(per_minute / 2)) * seconds_left.min(60) / 60;
        let for_nodes = polls + share(10) + still_to_come(NODE_REQUESTS_PER_MINUTE);
        let for_changes = for_nodes + share(2) + still_to_come(CHANGE_REQUESTS_PER_MINUTE);
        let within_a_tenth = self.by_lane[lane as usize] < share(10).max(1);
        match lane {
            Lane::EventPoll => 0,
            Lane::Urgent => polls,
            Lane::Backlog => polls + share(6),
            Lane::FollowUp => polls + share(10),
            Lane::Retry | Lane::Recheck if within_a_tenth => polls + share(10),
            Lane::Retry | Lane::Recheck => self.limit,
            Lane::Change => for_nodes,
            Lane::Backends => for_changes,
            // A tenth goes on even when other programs use more than half.
            Lane::Background if within_a_tenth => for_changes.max(polls + share(20)),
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
    /// How many pauses in a row have been guesses.
    guessed_pauses: u32,
    pub in_flight: [u32; Lane::COUNT],
}

impl Ledger {
    pub fn new(documented: u32) -> Self {
        Self {
            documented,
            source: Source::Docs,
            reported: Vec::new(),
            counted: None,
            paused_until: None,
            guessed_pauses: 0,
            in_flight: Default::default(),
        }
    }

    fn windows(&self, now: Instant) -> impl Iterator<Item = &Window> {
        let counted = self.counted.iter().filter(|_| self.source != Source::Headers);
        self.reported.iter().map(|(_, window)| window).chain(counted).filter(move |window| window.ends > now)
    }

    pub fn has_room(&self, lane: Lane, now: Instant) -> bool {
        let most_in_flight = match self.windows(now).next() {
            _ if self.guessed_pauses > 0 => 1,
            None => PROBES,
            Some(_) => u32::MAX,
        };
        self.has_budget(lane, now) && self.in_flight_down_to(lane) < most_in_flight
    }

    /// Lower lanes do not count, so that their slow requests never hold up a higher one.
    pub fn in_flight_down_to(&self, lane: Lane) -> u32 {
        self.in_flight[..=lane as usize].iter().sum()
    }

    pub fn has_budget(&self, lane: Lane, now: Instant) -> bool {
        let in_flight: u32 = self.in_flight.iter().sum();
        self.paused_until.is_none_or(|until| until <= now)
            && self.windows(now).all(|window| window.remaining() > in_flight + window.floor(lane, now))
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
        self.guessed_pauses = 0;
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

    /// For a 429 without `Retry-After`. One request then finds out whether the limit has ended.
    pub fn guess_pause(&mut self, now: Instant) -> Duration {
        // The requests that were in flight together all get a 429, which counts once.
        if let Some(until) = self.paused_until.filter(|until| *until > now) {
            return until - now;
        }
        self.guessed_pauses = self.guessed_pauses.saturating_add(1);
        backoff::delay(FIRST_PAUSE, LONGEST_PAUSE, self.guessed_pauses - 1)
    }

    pub fn pause(&mut self, until: Instant) {
        self.paused_until = self.paused_until.max(Some(until));
    }
}
