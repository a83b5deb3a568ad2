//! The account's event feed: its filters, and how late it is.

use std::time::Duration;

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{
    Account, Finding,
    account::id_of,
    filters::{Trial, order},
    finding::REPORT_IT,
    instances::Survey,
};
use crate::{
    commands::note,
    linode::{Call, EVENT_POLL_INTERVAL},
};

pub const LONGEST_WATCH: Duration = Duration::from_secs(120);
const DELAY: &str = "event delay";
const TOLERABLE_DELAY: SignedDuration = SignedDuration::from_secs(30);

pub async fn check(account: &mut Account, survey: &Survey, watch: Duration) -> Vec<Finding> {
    let events = match account.filtered(Call::Events, &newest_first(json!({}))).await {
        Ok(events) => events,
        Err(error) => return vec![Finding::unanswered("event feed", &error)],
    };
    let mut findings = vec![order("events", &events)];
    let newest = events.iter().max_by_key(|event| id_of(event));
    if let Some(newest) = newest {
        let (id, created) = (id_of(newest), &newest["created"]);
        let trial = |name, filter, passes| Trial {
            name,
            call: Call::Events,
            filter: newest_first(filter),
            passes,
            known: &events,
        };
        let is_as_high = |event: &Value| id_of(event) >= id;
        let is_as_recent = |event: &Value| event["created"].as_str() >= created.as_str();
        findings
            .push(trial("events by ID", json!({"id": {"+gt": id.saturating_sub(1)}}), &is_as_high).run(account).await);
        findings.push(trial("events by time", json!({"created": {"+gte": created}}), &is_as_recent).run(account).await);
    }
    findings.push(if watch.is_zero() {
        delay_on_record(&events, survey)
    } else {
        delay_observed(account, newest.map_or(0, id_of), watch).await
    });
    findings
}

fn newest_first(mut filter: Value) -> Value {
    filter["+order_by"] = json!("id");
    filter["+order"] = json!("desc");
    filter
}

/// How long after an instance's creation its event is dated. That shows no delay in the event's becoming visible.
fn delay_on_record(events: &[Value], survey: &Survey) -> Finding {
    let delay = events.iter().filter(|event| event["action"] == "linode_create").find_map(|event| {
        let instance = survey.newest.iter().flatten().find(|instance| instance["id"] == event["entity"]["id"])?;
        Some(created(event)?.duration_since(created(instance)?))
    });
    let hint = "--watch-events=1m measures when one appears";
    match delay {
        Some(delay) => {
            judge(delay, &format!("the latest creation's event is dated {} s after it; {hint}", delay.as_secs()))
        }
        None => Finding::skip(DELAY, format!("no recent event can be dated by its instance; {hint}")),
    }
}

async fn delay_observed(account: &mut Account, floor: u64, watch: Duration) -> Finding {
    note(format_args!("waiting up to {watch:?} for an event; to cause one, add a tag to any Linode"));
    let end = Instant::now() + watch;
    while Instant::now() < end {
        sleep(EVENT_POLL_INTERVAL.min(end - Instant::now())).await;
        let events = match account.filtered(Call::Events, &newest_first(json!({"id": {"+gt": floor}}))).await {
            Ok(events) => events,
            Err(error) => return Finding::unanswered(DELAY, &error),
        };
        let oldest = events.iter().filter(|event| id_of(event) > floor).filter_map(created).min();
        if let Some((created, sample)) = oldest.zip(account.samples().last()) {
            let delay = sample.sent.duration_since(created);
            return judge(delay, &format!("a new event was visible within {} s", delay.as_secs().max(1)));
        }
    }
    Finding::skip(DELAY, "no event came while it was watched")
}

fn judge(delay: SignedDuration, detail: &str) -> Finding {
    if delay > TOLERABLE_DELAY { Finding::warn(DELAY, detail, REPORT_IT) } else { Finding::ok(DELAY, detail) }
}

/// Linode's times are UTC, and do not say so.
fn created(row: &Value) -> Option<Timestamp> {
    format!("{}Z", row["created"].as_str()?).parse().ok()
}
