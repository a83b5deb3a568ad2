//! The questions that we ask of the account's events.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::{
    Client, Error, Event, Scope, Turn,
    client::Request,
    endpoint::Endpoint,
    paging::{Listing, PAGE_SIZE},
    wire::{BOOT_ACTIONS, Page},
};
use crate::model::InstanceId;

/// Linode asks that a first request be bounded. A day leaves room for a clock that is set to the wrong time zone.
const FIRST_POLL_REACH: SignedDuration = SignedDuration::from_hours(24);
/// Past this many, reading the instances again is cheaper than reading on.
const MOST_PAGES_PER_POLL: u32 = 8;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum EventRange {
    /// One page.
    Latest,
    Above {
        above: u64,
        also: Vec<u64>,
    },
}

pub struct EventPage {
    pub events: Vec<Event>,
    /// The range holds more than these.
    pub overflowed: bool,
}

impl Client {
    pub async fn events(&self, turn: &Turn, range: &EventRange) -> Result<EventPage, Error> {
        let mut filter = newest_first();
        match range {
            EventRange::Latest => filter["created"] = not_before(Timestamp::now() - FIRST_POLL_REACH),
            EventRange::Above { above, also } if also.is_empty() => filter["id"] = json!({ "+gt": above }),
            EventRange::Above { above, also } => {
                let again = also.iter().map(|id| json!({ "id": id }));
                filter["+or"] = again.chain([json!({ "id": { "+gt": above } })]).collect::<Value>();
            }
        }
        let (endpoint, filter) = (endpoint(), filter.to_string());
        let page = async |number| {
            let request = Request { filter: Some(&filter), page: Some((number, PAGE_SIZE)), ..Request::get(&endpoint) };
            let page = self.get(turn, request, |body| Page::<Event>::decode(body, true)).await;
            page.inspect(|page| self.log_odd_rows(&endpoint, &page.odd))
        };
        let Page { rows: mut events, pages, .. } = page(1).await?;
        let EventRange::Above { above, .. } = range else { return Ok(EventPage { events, overflowed: pages > 1 }) };
        // Linode may ignore a filter, and then the pages go on for 90 days.
        let reaches_back = |events: &[Event]| events.iter().any(|event| event.id <= *above);
        if pages <= 1 || reaches_back(&events) {
            return Ok(EventPage { events, overflowed: false });
        }
        // Events that arrive meanwhile push older ones onto later pages, so these go one after the other.
        let mut last = pages;
        let mut number = 1;
        while number < last && number < MOST_PAGES_PER_POLL && !reaches_back(&events) {
            number += 1;
            let next = page(number).await?;
            events.extend(next.rows);
            last = next.pages;
        }
        Ok(EventPage { overflowed: number < last && !reaches_back(&events), events })
    }

    /// The config profile that each instance was last booted with, as far as 90 days of events tell.
    pub async fn booted_profiles(&self, turn: &Turn, ids: &[InstanceId]) -> Result<BTreeMap<InstanceId, u64>, Error> {
        let mut latest = BTreeMap::from_iter(ids.iter().map(|id| (*id, None)));
        let mut on_page = |events: Vec<Event>| {
            for event in events {
                let boot = event.booted_profile().map(|profile| (event.id, profile));
                if let Some(known) = event.instances().next().and_then(|id| latest.get_mut(&id)) {
                    *known = boot.max(*known);
                }
            }
        };
        let mut boots = newest_first();
        boots["+and"] = json!([{ "+or": BOOT_ACTIONS.map(|action| json!({ "action": action })) }]);
        let listing = Listing::new(self, turn, endpoint(), &mut on_page).within(boots).skipping_odd_rows();
        listing.any_of(ids, |id| json!({ "entity.id": id }), ids.len()).await?;
        Ok(latest.into_iter().filter_map(|(id, boot)| Some((id, boot?.1))).collect())
    }

    /// By label, the last instance that was deleted under it and when, from a time on. Times are seconds since the epoch.
    pub async fn deletions(&self, turn: &Turn, since: i64) -> Result<BTreeMap<String, (i64, InstanceId)>, Error> {
        let mut latest = BTreeMap::new();
        let mut on_page = |events: Vec<Event>| {
            for event in events.iter().filter(|event| event.announces_deletion()) {
                let deletion = event.created().zip(event.instances().next());
                if let Some((label, deletion)) = event.changed_label().zip(deletion) {
                    let known = latest.entry(label.to_owned()).or_insert(deletion);
                    *known = deletion.max(*known);
                }
            }
        };
        let since = not_before(Timestamp::from_second(since).unwrap_or_default());
        let listing = Listing::new(self, turn, endpoint(), &mut on_page).within(newest_first()).skipping_odd_rows();
        listing.all(json!({ "action": "linode_delete", "created": since })).await?;
        Ok(latest)
    }
}

fn endpoint() -> Endpoint {
    Endpoint::paged("/account/events", Scope::Events)
}

fn newest_first() -> Value {
    json!({ "+order_by": "id", "+order": "desc" })
}

fn not_before(time: Timestamp) -> Value {
    json!({ "+gte": time.strftime("%Y-%m-%dT%H:%M:%S").to_string() })
}
