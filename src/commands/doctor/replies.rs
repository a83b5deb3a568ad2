//! What all the replies together show: failures, rows that cannot be read, and the rate limits.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    Account, Finding,
    finding::{REPORT_IT, kind_of},
};
use crate::linode::{Bucket, Call, Error, Sample};

pub async fn check(account: &mut Account) -> Vec<Finding> {
    // No other check reads these.
    for call in [Call::Vpcs, Call::VpcIpv6s] {
        let _ = account.get(call).await;
    }
    let mut findings = decoding(account.samples());
    for (bucket, kind) in [(Bucket::Paged, "collections"), (Bucket::Single, "single objects")] {
        let samples = account.samples().iter().filter(|sample| sample.bucket == bucket && sample.rows.is_ok());
        findings.push(rate_limit(kind, bucket.documented_limit(), samples));
    }
    findings
}

fn decoding(samples: &[Sample]) -> Vec<Finding> {
    let mut by_route = BTreeMap::new();
    for sample in samples {
        let check = format!("GET {}", sample.route);
        let finding = match &sample.rows {
            Ok(rows) if sample.unreadable > 0 => {
                Finding::fail(check, format!("{} of {} rows cannot be read", sample.unreadable, rows.len()), REPORT_IT)
            }
            // The check of scopes has said whether that matters.
            Ok(_) | Err(Error::MissingScope(_)) => continue,
            // VPC IPv6 is not open to every account.
            Err(Error::NotFound | Error::Forbidden(_) | Error::Refused { status: 400, .. })
                if sample.route == "/vpcs/ipv6s" =>
            {
                continue;
            }
            Err(error @ Error::Forbidden(_)) => Finding::fail(check, kind_of(error), "Grant the token's user access"),
            Err(error @ Error::Throttled) => {
                Finding::warn(check, kind_of(error), "Give the controller a Linode user of its own")
            }
            Err(error) => {
                Finding::fail(check, kind_of(error), "Run again; if it stays, report it with `doctor -o json`")
                    .because(error)
            }
        };
        by_route.entry(sample.route).or_insert(finding);
    }
    if !by_route.is_empty() {
        return by_route.into_values().collect();
    }
    let read: Vec<_> = samples.iter().filter_map(|sample| sample.rows.as_ref().ok()).collect();
    let rows: usize = read.iter().map(|rows| rows.len()).sum();
    vec![Finding::ok("replies", format!("all {rows} rows of {} replies can be read", read.len()))]
}

fn rate_limit<'a>(kind: &str, documented: u32, samples: impl Iterator<Item = &'a Sample>) -> Finding {
    let check = format!("rate limit of {kind}");
    let mut routes = BTreeMap::<_, BTreeSet<_>>::new();
    for sample in samples {
        routes.entry(sample.rate_limit).or_default().insert(sample.route);
    }
    let mut parts = Vec::new();
    for (limit, sharing) in &routes {
        let limit = limit.map_or("not stated".into(), |limit| format!("{limit} a window"));
        let names = sharing.iter().copied().collect::<Vec<_>>().join(", ");
        parts.push(if routes.len() == 1 { limit } else { format!("{limit} on {names}") });
    }
    let detail = format!("{}; Linode documents {documented} a minute", parts.join("; "));
    match routes.keys().next() {
        None => Finding::skip(check, "no such request succeeded"),
        Some(None) => {
            Finding::warn(check, detail, "Let any proxy pass X-RateLimit headers, or the limit is learned from 429s")
        }
        Some(&Some(lowest)) if lowest < documented => Finding::warn(
            check,
            detail,
            "The controller keeps within it, but more slowly; ask Linode's support to raise it",
        ),
        Some(_) => Finding::ok(check, detail),
    }
}
