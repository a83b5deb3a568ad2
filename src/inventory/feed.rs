//! Our place in the account's events. Plain state: it says what to ask for, and which of the answers are new.

use std::{collections::BTreeMap, time::Duration};

use super::Stamp;
use crate::linode::{Event, EventPage, EventRange};

/// Up to this many unfinished events are asked for by ID; more, by range.
const MOST_ASKED_BY_ID: usize = 50;
/// A scheduled migration stays unfinished for days. The periodic listing sees its end.
const FOLLOW_UNFINISHED: Duration = Duration::from_hours(1);
/// The second poll asks for this many of the first one's events again, in case one between them was not yet visible.
const FIRST_OVERLAP: usize = 25;

#[derive(Clone, Copy, Debug)]
enum Position {
    /// No event has been seen under this token. Those up to `history` happened before we looked, or were acted on.
    Start { history: u64 },
    /// The highest IDs after the poll before last and after the last. Asking from the former catches an event that
    /// became visible after a later one.
    Following { settled: u64, newest: u64 },
}

pub(super) struct Feed {
    position: Position,
    /// The status of each event that a poll may return again.
    seen: BTreeMap<u64, Option<String>>,
    unfinished: BTreeMap<u64, Stamp>,
}

/// What a poll brought that no earlier one did, oldest first.
#[derive(Debug, Default)]
pub(super) struct Digest {
    /// These may be days old, or may have happened after our first reads.
    pub history: Vec<Event>,
    pub recent: Vec<Event>,
    /// There were more than could be read.
    pub overflowed: bool,
}

impl Feed {
    pub fn new() -> Self {
        Self { position: Position::Start { history: u64::MAX }, seen: BTreeMap::new(), unfinished: BTreeMap::new() }
    }

    /// For a new token, which may be another account's and so have its own IDs.
    pub fn restart(&mut self) {
        if let Position::Following { newest, .. } = self.position {
            *self = Self { position: Position::Start { history: newest }, ..Self::new() };
        }
    }

    pub fn next_range(&mut self, now: Stamp) -> EventRange {
        let Position::Following { settled: mut above, .. } = self.position else { return EventRange::Latest };
        self.unfinished.retain(|_, since| now.since(*since) < FOLLOW_UNFINISHED);
        let mut unfinished = Vec::from_iter(self.unfinished.keys().copied());
        if let Some(first_left_over) = unfinished.get(MOST_ASKED_BY_ID) {
            above = above.min(first_left_over.saturating_sub(1));
            unfinished.truncate(MOST_ASKED_BY_ID);
        }
        EventRange::Above { above, also: unfinished }
    }

    pub fn digest(&mut self, page: EventPage, now: Stamp) -> Digest {
        let EventPage { mut events, overflowed } = page;
        events.sort_by_key(|event| event.id);
        let highest = events.last().map(|event| event.id);
        let (history, floor, next) = match (self.position, highest) {
            // Whatever comes next is recent.
            (Position::Start { .. }, None) => (0, 0, Position::Start { history: 0 }),
            (Position::Start { history }, Some(newest)) => {
                let settled = events[events.len().saturating_sub(FIRST_OVERLAP)].id;
                (history, 0, Position::Following { settled, newest })
            }
            (Position::Following { settled, newest }, _) => {
                (0, settled, Position::Following { settled: newest, newest: newest.max(highest.unwrap_or(0)) })
            }
        };
        let mut digest = Digest { overflowed, ..Digest::default() };
        for event in events {
            // Linode may ignore a filter.
            let was_asked_for = event.id > floor || self.unfinished.contains_key(&event.id);
            if !was_asked_for || self.seen.insert(event.id, event.status.clone()).as_ref() == Some(&event.status) {
                continue;
            }
            if event.is_unfinished() && event.concerns_addresses() {
                self.unfinished.entry(event.id).or_insert(now);
            } else {
                self.unfinished.remove(&event.id);
            }
            if event.id <= history { &mut digest.history } else { &mut digest.recent }.push(event);
        }
        self.position = next;
        if let Position::Following { settled, .. } = next {
            self.seen.retain(|id, _| *id > settled || self.unfinished.contains_key(id));
        }
        digest
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the IDs of the history and of the recent events. An ID from 1000 on is ID - 1000, unfinished.
    fn poll(feed: &mut Feed, ids: &[u64]) -> (Vec<u64>, Vec<u64>) {
        let event = |id: &u64| {
            let status = if *id >= 1000 { "started" } else { "finished" };
            let entity = serde_json::json!({"id": 1, "type": "linode"});
            let row = serde_json::json!({"id": id % 1000, "action": "linode_boot", "status": status, "entity": entity});
            serde_json::from_value(row).unwrap()
        };
        let digest = feed.digest(EventPage { events: ids.iter().map(event).collect(), overflowed: false }, Stamp::ANY);
        let ids = |events: &[Event]| events.iter().map(|event| event.id).collect();
        (ids(&digest.history), ids(&digest.recent))
    }

    #[test]
    fn each_event_comes_once_even_when_it_becomes_visible_after_a_later_one() {
        let mut feed = Feed::new();
        assert_eq!(poll(&mut feed, &[3, 1]), (vec![1, 3], vec![]));
        assert_eq!(poll(&mut feed, &[6, 4, 3, 2]), (vec![], vec![2, 4, 6]));
        assert_eq!(poll(&mut feed, &[6, 5, 4, 1]), (vec![], vec![5]));
    }

    #[test]
    fn an_unfinished_event_is_asked_for_until_it_ends() {
        let mut feed = Feed::new();
        poll(&mut feed, &[1001]);
        poll(&mut feed, &[2, 1001]);
        assert_eq!(poll(&mut feed, &[2, 1001]), (vec![], vec![]));
        assert_eq!(feed.next_range(Stamp::ANY), EventRange::Above { above: 2, also: vec![1] });
        assert_eq!(poll(&mut feed, &[1]), (vec![], vec![1]));
        assert_eq!(feed.next_range(Stamp::ANY), EventRange::Above { above: 2, also: vec![] });
    }

    #[test]
    fn events_during_a_token_change_or_after_an_empty_first_page_are_recent() {
        let mut feed = Feed::new();
        poll(&mut feed, &[]);
        assert_eq!(poll(&mut feed, &[1]), (vec![], vec![1]));
        feed.restart();
        assert_eq!(feed.next_range(Stamp::ANY), EventRange::Latest);
        assert_eq!(poll(&mut feed, &[2, 1]), (vec![1], vec![2]));
    }
}
