//! What the status and headers of a reply mean.

use std::{
    str::FromStr,
    time::{Duration, SystemTime},
};

use http::HeaderMap;

use super::{Error, Scope, ledger::Report, token::Bearer, transport::Reply, wire};

pub(super) fn check_status(reply: &Reply, scope: Option<Scope>, bearer: &Bearer) -> Result<(), Error> {
    let (status, headers) = (reply.status().as_u16(), reply.headers());
    // A reply that is served during maintenance may be incomplete even when its status says success.
    if headers.contains_key("X-Maintenance-Mode") {
        return Err(Error::Maintenance);
    }
    if reply.status().is_success() {
        return Ok(());
    }
    let token_is_known = headers.get("X-OAuth-Scopes").is_some_and(|scopes| scopes != "unknown");
    let entries = wire::error_entries(reply.body());
    Err(match (status, entries.first().map(|entry| bearer.scrub(&entry.reason))) {
        (300..=399, _) => Error::Redirect(status),
        (429, _) => Error::Throttled,
        (_, None) => Error::Status(status),
        (401, Some(reason)) if token_is_known || reason.contains("not authorized to use this endpoint") => {
            scope.map_or(Error::Forbidden(reason), Error::MissingScope)
        }
        (401, _) => Error::BadToken,
        (403, Some(reason)) => Error::Forbidden(reason),
        (404, Some(reason)) if reason.eq_ignore_ascii_case("Not found") => Error::NotFound,
        (_, Some(_)) => Error::Refused { status, reason: describe(&entries, bearer) },
    })
}

/// Each reason with its field. A list of backends can have an entry for every one.
fn describe(entries: &[wire::ErrorEntry], bearer: &Bearer) -> String {
    const SHOWN: usize = 8;
    let mut parts = Vec::from_iter(entries.iter().take(SHOWN).map(|entry| bearer.scrub(&entry.to_string())));
    if entries.len() > SHOWN {
        parts.push(format!("and {} more", entries.len() - SHOWN));
    }
    parts.join("; ")
}

pub(super) fn rate_report(headers: &HeaderMap) -> Option<Report> {
    Some(Report {
        limit: number(headers, "X-RateLimit-Limit").filter(|limit| *limit > 0)?,
        remaining: number(headers, "X-RateLimit-Remaining")?,
        window: number(headers, "X-RateLimit-Reset").unwrap_or_default(),
        ends_in: window_left(headers),
    })
}

/// `Retry-After` comes with every reply and does not depend on our clock.
pub(super) fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    number(headers, "Retry-After").map(Duration::from_secs)
}

fn window_left(headers: &HeaderMap) -> Option<Duration> {
    retry_after(headers).or_else(|| {
        let reset = Duration::from_secs(number(headers, "X-RateLimit-Reset")?);
        reset.checked_sub(SystemTime::UNIX_EPOCH.elapsed().ok()?)
    })
}

fn number<T: FromStr>(headers: &HeaderMap, name: &str) -> Option<T> {
    headers.get(name)?.to_str().ok()?.trim().parse().ok()
}
