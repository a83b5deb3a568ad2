//! Which events the writes raise. The controller learns of somebody else's edits by the same ones.

use std::{collections::BTreeSet, time::Duration};

use tokio::time::{Instant, sleep};

use super::{
    check::{Check, Failure},
    cleanup::{Kind, Made},
    turn,
};
use crate::{
    commands::doctor::{Finding, finding::REPORT_IT},
    linode::{Client, Error, Event, EventRange},
};

/// As long as the check of the feed's delay allows.
const LONGEST_WAIT: Duration = Duration::from_secs(30);
const POLL_INTERVAL: Duration = Duration::from_secs(2);

/// A check that has passed should have raised one of these.
const EXPECTED: [(Check, &[&str]); 7] = [
    (Check::Create, &["nodebalancer_create"]),
    (Check::Backend, &["nodebalancer_node_create"]),
    (Check::Backend, &["nodebalancer_node_delete"]),
    (Check::Rebuild, &["nodebalancer_config_update"]),
    (Check::Rules, &["firewall_rules_update"]),
    (Check::Swap, &["firewall_device_remove", "nodebalancer_update"]),
    (Check::Deletion, &["nodebalancer_delete"]),
];

/// The ID of the newest event before the first write.
pub struct Feed(Result<u64, Error>);

impl Feed {
    pub async fn from_now(client: &Client) -> Self {
        let page = client.events(&turn(), &EventRange::Latest).await;
        Self(page.map(|page| page.events.iter().map(|event| event.id).max().unwrap_or(0)))
    }

    pub async fn check(self, client: &Client, made: &Made, findings: &[Finding]) -> Finding {
        if !Check::Create.has_passed(findings) {
            return Finding::skip(Check::Events, "the create has not passed");
        }
        let expected = Vec::from_iter(EXPECTED.into_iter().filter(|(check, _)| check.has_passed(findings)));
        let missing = |events: &[Event]| {
            let has_come = |actions: &[&str]| events.iter().any(|event| actions.contains(&event.action.as_str()));
            Vec::from_iter(expected.iter().filter(|(_, actions)| !has_come(actions)).map(|(_, actions)| actions[0]))
        };
        let events = match self.wait(client, made, |events| missing(events).is_empty()).await {
            Ok(events) => events,
            Err(error) => return Finding::unanswered(Check::Events, &error),
        };
        if events.iter().any(|event| event.action == "firewall_apply" && event.status.as_deref() == Some("failed")) {
            let how = "Linode accepted the rules, and then reported that it failed to apply them";
            return Check::Rules.finding(Err::<&str, _>(Failure::Differs(how.into())));
        }
        let (came, missing) = (actions(&events), missing(&events).join(", "));
        if missing.is_empty() {
            return Finding::ok(Check::Events, came);
        }
        let detail = format!("within {LONGEST_WAIT:?} there was no {missing}; there was {came}");
        Finding::warn(Check::Events, detail, format!("{}. {REPORT_IT}", Check::Events.consequence()))
    }

    /// Returns the events about what was made.
    async fn wait(self, client: &Client, made: &Made, is_all: impl Fn(&[Event]) -> bool) -> Result<Vec<Event>, Error> {
        let range = match self.0? {
            0 => EventRange::Latest,
            above => EventRange::Above { above, also: Vec::new() },
        };
        let deadline = Instant::now() + LONGEST_WAIT;
        loop {
            let mut events = client.events(&turn(), &range).await?.events;
            events.retain(|event| is_about(made, event));
            if is_all(&events) || Instant::now() >= deadline {
                return Ok(events);
            }
            sleep(POLL_INTERVAL).await;
        }
    }
}

fn is_about(made: &Made, event: &Event) -> bool {
    event.entity.as_ref().is_some_and(|entity| match entity.kind.as_str() {
        "nodebalancer" => made.includes(Kind::NodeBalancer, entity.id),
        "firewall" => made.includes(Kind::Firewall, entity.id),
        _ => false,
    })
}

/// They go into a public report, so only plain words pass.
fn actions(events: &[Event]) -> String {
    let is_plain = |action: &&str| action.len() <= 40 && action.chars().all(|c| c.is_ascii_lowercase() || c == '_');
    let actions = BTreeSet::from_iter(events.iter().map(|event| event.action.as_str()).filter(is_plain));
    if actions.is_empty() { "none".into() } else { Vec::from_iter(actions).join(", ") }
}
