//! The labels and tags that say at Linode whose something is. They are stored data.

use super::Options;
use crate::load_balancers::model::{Balancer, Service};

const UID_DIGITS: usize = 12;
const LONGEST_LABEL: usize = 32;
/// Whoever had the NodeBalancer has let go of it.
pub const RELEASED: &str = "ccm-released";
/// Followed by the digits of the Service that has adopted it.
const HELD_BY: &str = "held-by-";

/// The last group of the Service's UID.
pub(super) fn digits(service: &Service) -> &str {
    &service.uid[service.uid.ceil_char_boundary(service.uid.len().saturating_sub(UID_DIGITS))..]
}

/// The part of a label that may be a Service's digits. The prefix may have changed since, and does not count.
pub(super) fn digits_in(label: &str) -> Option<&str> {
    label.rsplit_once('-').map(|(_, digits)| digits)
}

pub fn is_for(label: &str, service: &Service) -> bool {
    digits_in(label) == Some(digits(service))
}

pub(super) fn has_prefix(label: &str, options: &Options) -> bool {
    label.strip_prefix(&options.prefix).is_some_and(|rest| rest.starts_with('-'))
}

/// The usual label, and then those for when it is taken.
pub fn for_balancer(service: &Service, options: &Options) -> impl Iterator<Item = String> {
    numbered(&options.prefix, digits(service))
}

/// The same, with a prefix that Linode allows for a firewall.
pub fn for_firewall(service: &Service, options: &Options) -> impl Iterator<Item = String> {
    let prefix = options.prefix.as_str();
    let is_legal = prefix.starts_with(|c: char| c.is_ascii_alphabetic())
        && !prefix.ends_with('-')
        && !prefix.contains("--")
        && !prefix.contains("__");
    numbered(if is_legal { prefix } else { "ccm" }, digits(service))
}

fn numbered(prefix: &str, digits: &str) -> impl Iterator<Item = String> {
    (1..u32::MAX).map(move |number| {
        let ending = if number == 1 { format!("-{digits}") } else { format!("-{number}-{digits}") };
        let room = LONGEST_LABEL - ending.len();
        let start = if prefix.len() > room { prefix[..room].trim_end_matches('-') } else { prefix };
        format!("{start}{ending}")
    })
}

pub(super) fn held_by(service: &Service) -> String {
    format!("{HELD_BY}{}", digits(service))
}

/// Linode takes tags that differ only in case for one.
fn holder_in(tag: &str) -> Option<String> {
    let (start, digits) = tag.trim().split_at_checked(HELD_BY.len())?;
    // `held-by-platform-team` is somebody's own tag.
    let are_digits = digits.len() == UID_DIGITS && digits.chars().all(|c| c.is_ascii_hexdigit());
    (start.eq_ignore_ascii_case(HELD_BY) && are_digits).then(|| digits.to_lowercase())
}

fn is_release(tag: &str) -> bool {
    tag.trim().eq_ignore_ascii_case(RELEASED)
}

/// Whether a tag grants or takes away the right to write. No annotation or flag may set such a one.
pub fn is_ownership_tag(tag: &str) -> bool {
    is_release(tag) || holder_in(tag).is_some()
}

pub(super) fn is_released(balancer: &Balancer) -> bool {
    balancer.tags.iter().any(|tag| is_release(tag))
}

/// The digits in each `held-by-` tag.
pub(super) fn holders(balancer: &Balancer) -> impl Iterator<Item = String> {
    balancer.tags.iter().filter_map(|tag| holder_in(tag))
}

pub(super) fn is_tagged_for(balancer: &Balancer, service: &Service) -> bool {
    holders(balancer).any(|holder| holder == digits(service))
}
