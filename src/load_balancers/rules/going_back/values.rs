//! Single values that the Go CCM reads otherwise. It trims nothing, and does not take a blank value for unset.

use super::Harm;
use crate::load_balancers::{
    model::Service,
    rules::{Options, Path, Plan, Scene, annotations::boolean, problem::quote},
};

/// Spaces around one of these, or a blank one, make it fail.
const STRICT: [&str; 15] = [
    "default-protocol",
    "default-proxy-protocol",
    "proxy-protocol",
    "default-algorithm",
    "default-stickiness",
    "check-type",
    "check-interval",
    "check-timeout",
    "check-attempts",
    "check-passive",
    "udp-check-port",
    "backend-subnet-id",
    "backend-vpc-name",
    "backend-subnet-name",
    "backend-ipv4-range",
];
/// It takes an empty one of these for unset.
const MAY_BE_EMPTY: [&str; 6] =
    ["check-path", "check-body", "throttle", "tags", "nodebalancer-id", "frontend-subnet-id"];

/// Go's `strconv.ParseBool`.
pub(super) fn go_boolean(text: &str) -> Option<bool> {
    match text {
        "1" | "t" | "T" | "true" | "TRUE" | "True" => Some(true),
        "0" | "f" | "F" | "false" | "FALSE" | "False" => Some(false),
        _ => None,
    }
}

/// The settings that are on or off. The Go CCM takes any that it cannot read for off.
pub(super) fn switches(scene: &Scene<'_>, plan: &Plan, go: &Options) -> Vec<Harm> {
    let desired = scene.desired;
    let ipv6_backends = plan.placement.as_ref().map(|(_, path)| *path == Path::Ipv6);
    let settings = [
        ("preserve", Some(desired.preserve), false, "delete the NodeBalancer with the Service"),
        ("retain-reserved-ipv4", Some(desired.retain_address), true, "give up the reserved address with the Service"),
        ("hostname-only-ingress", desired.hostname_only, go.hostname_only, "change the addresses in the status"),
        ("enable-ipv6-ingress", desired.ipv6_ingress, go.ipv6_ingress, "change the addresses in the status"),
        ("enable-ipv6-backends", ipv6_backends, go.ipv6_backends, "send backends of the other IP family"),
    ];
    let mut harms = Vec::new();
    for (suffix, ours, default, effect) in settings {
        let theirs = scene.service.annotations.get(suffix).map_or(default, |text| go_boolean(text) == Some(true));
        if let Some(ours) = ours.filter(|ours| *ours != theirs) {
            let harm = Harm::new(format!("take {suffix} for {theirs}, and {effect}"));
            harms.push(harm.fixed_by(suffix, Some(ours.to_string())));
        }
    }
    harms
}

pub(super) fn spellings(service: &Service) -> Vec<Harm> {
    let mut harms = Vec::new();
    for (suffix, text) in &service.annotations {
        let may_be_empty = MAY_BE_EMPTY.contains(&suffix.as_str());
        let is_checked = match suffix.as_str() {
            // To remove a blank one would open the Service.
            "firewall-id" => !text.trim().is_empty(),
            _ if may_be_empty => !text.is_empty(),
            other => STRICT.contains(&other),
        };
        let tidy = Some(tidy(suffix, text.trim())).filter(|tidy| !tidy.is_empty());
        if is_checked && tidy.as_ref() != Some(text) {
            let verb = if may_be_empty { "misread" } else { "fail on" };
            harms.push(Harm::new(format!("{verb} {suffix}: {}", quote(text))).fixed_by(suffix, tidy));
        }
    }
    harms
}

fn tidy(suffix: &str, text: &str) -> String {
    match suffix {
        "check-type" => text.to_lowercase(),
        "check-passive" if go_boolean(text).is_none() => boolean(text).map_or(text.into(), |on| on.to_string()),
        "tags" => Vec::from_iter(text.split([',', '\n']).map(str::trim).filter(|tag| !tag.is_empty())).join(","),
        _ => text.into(),
    }
}
