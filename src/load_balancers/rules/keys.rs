//! The keys of the annotations, and what was probably meant by one that is not among them.
//!
//! Keys are exact, as they are for the Go CCM and for admission policies.

use super::{Problem, Reason, problem::quote};
use crate::{
    load_balancers::model::{ANNOTATION_PREFIX, Service},
    nodes::rules::eligibility::NODE_SELECTOR,
};

/// Each suffix but `port-N`, with its default where no flag bears on it.
pub(super) const KNOWN: [(&str, &str); 34] = [
    ("default-protocol", "the port's"),
    ("default-proxy-protocol", "none"),
    ("proxy-protocol", ""),
    ("default-algorithm", "roundrobin"),
    ("default-stickiness", "table; on UDP session"),
    ("check-type", "connection; on UDP none"),
    ("check-path", "/"),
    ("check-body", ""),
    ("check-interval", "5"),
    ("check-timeout", "3"),
    ("check-attempts", "2"),
    ("check-passive", "true"),
    ("udp-check-port", "80"),
    ("throttle", "0"),
    ("tags", ""),
    ("nodebalancer-type", "common"),
    ("reserved-ipv4", ""),
    ("retain-reserved-ipv4", "true"),
    ("preserve", "false"),
    ("nodebalancer-id", ""),
    ("hostname-only-ingress", "false"),
    ("enable-ipv6-ingress", "false"),
    ("enable-ipv6-backends", "false"),
    ("backend-subnet-id", ""),
    ("backend-vpc-name", ""),
    ("backend-subnet-name", ""),
    ("backend-ipv4-range", ""),
    ("frontend-subnet-id", ""),
    ("frontend-vpc-name", ""),
    ("frontend-subnet-name", ""),
    ("frontend-ipv4-range", ""),
    ("frontend-ipv6-range", ""),
    ("firewall-id", ""),
    ("firewall-acl", ""),
];

/// The older form of `spec.loadBalancerSourceRanges`, which Kubernetes still reads.
pub(super) const SOURCE_RANGES: &str = "service.beta.kubernetes.io/load-balancer-source-ranges";

/// Names that the Go CCM once had or that guides still teach, each with its successor.
const OLD_NAMES: [(&str, &str); 10] = [
    ("tls", TLS_SUCCESSOR),
    ("tls-ports", TLS_SUCCESSOR),
    ("ssl-cert", TLS_SUCCESSOR),
    ("ssl-key", TLS_SUCCESSOR),
    ("protocol", "default-protocol"),
    ("algorithm", "default-algorithm"),
    ("stickiness", "default-stickiness"),
    ("vpc-name", "backend-vpc-name"),
    ("subnet-name", "backend-subnet-name"),
    ("backend-ipv6-range", "enable-ipv6-backends, which needs no range"),
];
const TLS_SUCCESSOR: &str = r#"port-N, as in port-443: '{"protocol": "https", "tls-secret-name": "my-tls"}'"#;

/// Slips that leave out a whole word.
const SHORT_FORMS: [(&str, &str); 3] =
    [("id", "nodebalancer-id"), ("firewall", "firewall-id"), ("acl", "firewall-acl")];

/// How people write the part of the prefix that follows the slash.
const STEMS: [&str; 2] = ["linode-loadbalancer-", "linode-nodebalancer-"];
const SHORT_STEMS: [&str; 4] = ["linode-lb-", "linode-", "loadbalancer-", "load-balancer-"];
const MOST_SLIPS: usize = 2;

/// Whether a NodeBalancer that was made without this setting would be the wrong one for life, or too open.
fn is_fixed_or_access(setting: &str) -> bool {
    ["firewall-", "frontend-", "backend-", "nodebalancer-"].iter().any(|group| setting.starts_with(group))
        || matches!(setting, "reserved-ipv4" | "enable-ipv6-backends" | SOURCE_RANGES)
}

/// Whether a new Service waits while this setting is unreadable.
pub(super) fn holds_creation(setting: &str) -> bool {
    is_fixed_or_access(setting) || setting.ends_with("protocol") || port_of(setting).is_some()
}

/// Whether taking this setting for unset could open a port or lose an address.
fn is_guard(setting: &str) -> bool {
    is_fixed_or_access(setting) || matches!(setting, "preserve" | "retain-reserved-ipv4")
}

/// The N of `port-N`.
pub(super) fn port_of(suffix: &str) -> Option<u16> {
    let digits = suffix.strip_prefix("port-")?;
    digits.parse().ok().filter(|_| !digits.starts_with(['0', '+']))
}

/// A key that means nothing.
pub(super) struct Miss {
    pub problem: Problem,
    /// The setting that counts as unreadable for it: a suffix, or a whole key that has no prefix of ours.
    pub spoils: Option<String>,
}

pub(super) fn misses(service: &Service) -> Vec<Miss> {
    let is_known = |suffix: &str| KNOWN.iter().any(|(known, _)| *known == suffix) || port_of(suffix).is_some();
    let unknown = service.annotations.keys().filter(|suffix| !is_known(suffix));
    let keys = unknown.map(|suffix| full_key(suffix)).chain(service.stray_keys.iter().cloned());
    keys.map(|key| miss(service, &key)).collect()
}

pub(super) fn is_set_or_missed(service: &Service, suffix: &str) -> bool {
    service.annotations.contains_key(suffix)
        || misses(service).iter().any(|miss| miss.spoils.as_deref() == Some(suffix))
}

/// Whether a key that lacks the exact prefix was probably meant for us.
pub fn is_stray_key(key: &str) -> bool {
    !key.starts_with(ANNOTATION_PREFIX) && ![SOURCE_RANGES, NODE_SELECTOR].contains(&key) && meaning(key).is_some()
}

enum Meaning {
    Slip(String),
    OldName { successor: &'static str },
    Unknown,
}

fn miss(service: &Service, key: &str) -> Miss {
    let unknown = format!("there is no annotation {}", quote(key));
    let advice = |message| Miss { problem: Problem::new(Reason::UnknownAnnotation, message), spoils: None };
    let setting = match meaning(key) {
        Some(Meaning::Slip(setting)) => setting,
        Some(Meaning::OldName { successor }) => {
            return advice(format!("{} is no longer read. Write {ANNOTATION_PREFIX}{successor}", quote(key)));
        }
        Some(Meaning::Unknown) | None => return advice(format!("{unknown}, so it has no effect")),
    };
    let right_key = if setting.contains('/') { setting.clone() } else { full_key(&setting) };
    let message = format!("{unknown}. Write {right_key}");
    let is_set = match setting.as_str() {
        SOURCE_RANGES => !service.source_ranges.is_empty(),
        suffix => service.annotations.contains_key(suffix),
    };
    if is_set {
        return advice(message);
    }
    if is_guard(&setting) {
        let problem = Problem::new(Reason::InvalidAnnotation, format!("{message}. Until then it counts as unreadable"));
        return Miss { problem: problem.holding_creation(holds_creation(&setting)), spoils: Some(setting) };
    }
    // Release 0.2.0 read keys in any letter case, so a running NodeBalancer may depend on this one.
    if key.eq_ignore_ascii_case(&full_key(&setting)) && !service.marks.ingress.is_empty() {
        return Miss { spoils: Some(setting), ..advice(format!("{message}. Until then that setting stays as it is")) };
    }
    advice(message)
}

fn full_key(suffix: &str) -> String {
    format!("{ANNOTATION_PREFIX}{suffix}")
}

/// `None` for a key that is somebody else's.
fn meaning(key: &str) -> Option<Meaning> {
    let key = key.to_lowercase().replace('_', "-");
    if let Some(whole) = nearest(&key, [SOURCE_RANGES, NODE_SELECTOR]) {
        return Some(Meaning::Slip(whole.into()));
    }
    if let Some(suffix) = after(&key, ANNOTATION_PREFIX) {
        return Some(meaning_of_suffix(suffix));
    }
    let (domain, name) = key.split_once('/').unwrap_or(("", &key));
    if !domain.is_empty() && !["kubernetes", "k8s", "linode"].iter().any(|word| domain.contains(word)) {
        return None;
    }
    // With so little of the prefix, only a known suffix shows that the key is for us.
    let is_about_linode = key.contains("linode") || domain == "service.beta.kubernetes.io";
    let suffixes = SHORT_STEMS.iter().filter_map(|stem| name.strip_prefix(stem));
    let mut exact =
        suffixes.filter(|suffix| port_of(suffix).is_some() || KNOWN.iter().any(|(known, _)| known == suffix));
    if is_about_linode && let Some(suffix) = exact.next() {
        return Some(Meaning::Slip(suffix.into()));
    }
    STEMS.iter().find_map(|stem| after(name, stem)).map(meaning_of_suffix)
}

/// The rest of `text`, if it starts with something close to `prefix`.
fn after<'a>(text: &'a str, prefix: &str) -> Option<&'a str> {
    let lengths = prefix.len() - MOST_SLIPS..=prefix.len() + MOST_SLIPS;
    let splits = lengths.filter_map(|length| text.split_at_checked(length));
    let (slips, rest) =
        splits.map(|(head, rest)| (strsim::osa_distance(head, prefix), rest)).min_by_key(|(slips, _)| *slips)?;
    (slips <= MOST_SLIPS).then_some(rest)
}

fn meaning_of_suffix(suffix: &str) -> Meaning {
    if let Some((_, successor)) = OLD_NAMES.iter().find(|(old, _)| *old == suffix) {
        return Meaning::OldName { successor };
    }
    if let Some((_, setting)) = SHORT_FORMS.iter().find(|(short, _)| *short == suffix) {
        return Meaning::Slip((*setting).into());
    }
    if nearest(suffix, ["source-ranges"]).is_some() {
        return Meaning::Slip(SOURCE_RANGES.into());
    }
    let word = suffix.trim_end_matches(|c: char| c.is_ascii_digit());
    if let Ok(port @ 1..) = suffix[word.len()..].parse::<u16>()
        && nearest(word, ["port-"]).is_some()
    {
        return Meaning::Slip(format!("port-{port}"));
    }
    nearest(suffix, KNOWN.map(|(known, _)| known)).map_or(Meaning::Unknown, |known| Meaning::Slip(known.into()))
}

/// The closest of the names, if one is close.
pub(super) fn nearest(text: &str, names: impl IntoIterator<Item = &'static str>) -> Option<&'static str> {
    /// Two slips would turn a name this short into any other word.
    const SHORT: usize = 5;
    let slips = |name: &'static str| {
        let most = if name.len() <= SHORT { 1 } else { MOST_SLIPS };
        if text.len().abs_diff(name.len()) > most {
            return None;
        }
        let slips = strsim::osa_distance(text, name);
        (slips <= most).then_some((slips, name))
    };
    names.into_iter().filter_map(slips).min().map(|(_, name)| name)
}
