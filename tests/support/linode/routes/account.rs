//! The event feed and the user's profile.

use serde_json::json;

use super::{Account, Call, Reply, Route, Scalar};
use crate::support::linode::{Instance, event::Event};

pub const ROUTES: &[Route] = &[
    Route::paged("/account/events", events).scope("events").filterable(EVENT_FIELDS),
    Route::single("/profile", profile),
];

const EVENT_FIELDS: &[&str] = &["id", "created", "action", "entity.id", "entity.type"];

/// Newest first, unless the filter gives an order.
fn events(account: &mut Account, call: &Call) -> Option<Reply> {
    let oldest = *call.filter.bounds("id").start();
    let candidates = account.events.iter().rev().take_while(|event| event.id >= oldest);
    let instance = |event: &Event| account.get(event.instance()?);
    let visible = candidates.filter(|event| instance(event).is_none_or(Instance::is_accessible));
    Some(call.page(visible, |event, field| event_field(event, field), Event::json))
}

fn event_field<'a>(event: &'a Event, field: &str) -> Vec<Scalar<'a>> {
    match field {
        "id" => vec![Scalar::Number(event.id)],
        "created" => vec![Scalar::Text(&event.created)],
        "action" => vec![Scalar::Text(&event.action)],
        "entity.id" => Scalar::from_json(&event.entity.id).into_iter().collect(),
        _ => vec![Scalar::Text(event.entity.kind)],
    }
}

fn profile(_: &mut Account, call: &Call) -> Option<Reply> {
    Some(Reply::json(json!({"uid": 1, "username": "cluster", "restricted": call.settings.restricted})))
}
