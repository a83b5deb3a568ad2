//! Reads single annotations, as people write them, and notes a problem for each that cannot be read.

use std::{collections::BTreeSet, fmt, ops::RangeInclusive};

use ipnet::IpNet;

use super::{
    Options, Problem, Reason,
    desired::{is_ipv6_only, needs_ipv6_address},
    keys::{self, KNOWN, port_of},
    problem::{quote, some_of},
};
use crate::{
    load_balancers::model::{ANNOTATION_PREFIX, Service},
    model::{Family, address::parse_host},
    nodes::rules::policy::Selector,
};

/// To take a blank one of these for unset could open a port or lose an address, so it is unreadable.
const NEVER_BLANK: [&str; 4] = ["firewall-id", "firewall-acl", "preserve", "retain-reserved-ipv4"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Given<T> {
    Absent,
    Unreadable,
    Value(T),
}

impl<T> Given<T> {
    /// `None` means that the setting stays as it is.
    pub fn or(self, default: T) -> Option<T> {
        match self {
            Self::Absent => Some(default),
            Self::Unreadable => None,
            Self::Value(value) => Some(value),
        }
    }

    pub fn or_given(self, other: Self) -> Self {
        if matches!(self, Self::Absent) { other } else { self }
    }

    pub fn value(self) -> Option<T> {
        if let Self::Value(value) = self { Some(value) } else { None }
    }
}

/// Where settings are looked up: the annotations, or the JSON in one of them.
pub(super) trait Lookup {
    /// `parse` gets the trimmed text, and its error says what to write instead.
    fn read<T>(&mut self, name: &str, parse: impl FnOnce(&str) -> Result<T, String>) -> Given<T>;
}

pub(super) struct Reader<'a> {
    pub service: &'a Service,
    pub problems: Vec<Problem>,
    /// The settings that count as unreadable because a key narrowly misses them.
    missed: BTreeSet<String>,
}

impl<'a> Reader<'a> {
    /// Notes the keys that mean nothing.
    pub fn new(service: &'a Service) -> Self {
        let mut reader = Self { service, problems: Vec::new(), missed: BTreeSet::new() };
        for miss in keys::misses(service) {
            reader.problems.push(miss.problem);
            reader.missed.extend(miss.spoils);
        }
        reader
    }

    pub fn is_missed(&self, setting: &str) -> bool {
        self.missed.contains(setting)
    }

    /// Whether it is set, readably or not.
    pub fn is_given(&self, suffix: &str) -> bool {
        self.is_missed(suffix) || self.service.annotations.get(suffix).is_some_and(|text| !text.trim().is_empty())
    }

    pub fn refuse(&mut self, suffix: &str, fix: impl fmt::Display) {
        let text = self.service.annotations.get(suffix).map_or("", |text| text.trim());
        self.note_invalid(suffix, format!("{ANNOTATION_PREFIX}{suffix} is {}: {fix}", quote(text)));
    }

    /// Whether a new Service waits depends on the setting.
    pub fn note_invalid(&mut self, setting: &str, message: impl fmt::Display) {
        self.add(Problem::new(Reason::InvalidAnnotation, message).holding_creation(keys::holds_creation(setting)));
    }

    pub fn note(&mut self, reason: Reason, message: impl fmt::Display) {
        self.add(Problem::new(reason, message));
    }

    fn add(&mut self, problem: Problem) {
        if !self.problems.contains(&problem) {
            self.problems.push(problem);
        }
    }
}

impl Lookup for Reader<'_> {
    fn read<T>(&mut self, suffix: &str, parse: impl FnOnce(&str) -> Result<T, String>) -> Given<T> {
        let Some(text) = self.service.annotations.get(suffix) else {
            return if self.is_missed(suffix) { Given::Unreadable } else { Given::Absent };
        };
        // Charts render an unset value as an empty one.
        if text.trim().is_empty() && !NEVER_BLANK.contains(&suffix) {
            return Given::Absent;
        }
        match parse(text.trim()) {
            Ok(value) => Given::Value(value),
            Err(fix) => {
                self.refuse(suffix, fix);
                Given::Unreadable
            }
        }
    }
}

pub(super) fn word<T: Copy + fmt::Display>(choices: &[T]) -> impl Fn(&str) -> Result<T, String> {
    move |text| {
        let choice = choices.iter().find(|choice| choice.to_string().eq_ignore_ascii_case(text));
        choice.copied().ok_or_else(|| format!("use one of {}", some_of(choices)))
    }
}

pub(super) fn boolean(text: &str) -> Result<bool, String> {
    match text.to_lowercase().as_str() {
        "true" | "t" | "1" | "yes" => Ok(true),
        "false" | "f" | "0" | "no" => Ok(false),
        _ => Err("use true or false".into()),
    }
}

pub(super) fn number(range: RangeInclusive<u16>) -> impl Fn(&str) -> Result<u16, String> {
    move |text| {
        let number = text.parse().ok().filter(|number| range.contains(number));
        number.ok_or_else(|| format!("use a whole number from {} to {}", range.start(), range.end()))
    }
}

pub(super) fn id(text: &str) -> Result<u64, String> {
    text.parse().ok().filter(|id| *id > 0).ok_or_else(|| "use the numeric ID, or remove the annotation".into())
}

/// Host bits are cleared, and a bare address is a network of one.
pub(super) fn network(family: Family) -> impl Fn(&str) -> Result<IpNet, String> {
    move |text| {
        let example = if family == Family::V4 { "10.100.0.0/30" } else { "2001:db8::/64" };
        let network = parse_host(text).filter(|network| Family::of(network.addr()) == family);
        network.map(|network| network.trunc()).ok_or_else(|| format!("write a network like {example}"))
    }
}

/// One line of `explain`.
#[derive(Debug, PartialEq, Eq, serde::Serialize)]
pub struct Setting {
    pub name: String,
    pub value: String,
    pub source: &'static str,
}

impl Setting {
    pub fn is_default(&self) -> bool {
        self.source == "default"
    }
}

/// Each setting that has a value, with where that comes from.
pub fn settings(service: &Service, options: &Options) -> Vec<Setting> {
    let mut settings = Vec::new();
    let ports = service.annotations.keys().filter(|suffix| port_of(suffix).is_some());
    for (name, default) in KNOWN.into_iter().chain(ports.map(|suffix| (suffix.as_str(), ""))) {
        let given = service.annotations.get(name).map(|text| text.trim()).filter(|text| !text.is_empty());
        let from_flag = from_spec(name, service)
            .or(flag_for(name, options))
            .filter(|(value, _)| value != default && !value.is_empty());
        let mut add = |value, source| settings.push(Setting { name: name.into(), value, source });
        match from_flag {
            Some((value, flag)) if given.is_none() || name == "tags" => add(value, flag),
            None if given.is_none() && !default.is_empty() => add(default.into(), "default"),
            _ => {}
        }
        if let Some(text) = given {
            add(quote(text), "annotation");
        }
    }
    if let Some(selector) = &service.node_selector {
        settings.push(Setting { name: "node-selector".into(), value: quote(selector), source: "annotation" });
    }
    if !service.source_ranges.is_empty() {
        let value = quote(&service.source_ranges.join(","));
        settings.push(Setting { name: "loadBalancerSourceRanges".into(), value, source: "spec" });
    }
    if let Some(requested) = &service.requested_ip {
        settings.push(Setting { name: "loadBalancerIP".into(), value: quote(requested), source: "spec" });
    }
    settings
}

fn from_spec(suffix: &str, service: &Service) -> Option<(String, &'static str)> {
    let is_implied = match suffix {
        "enable-ipv6-backends" => is_ipv6_only(service),
        "enable-ipv6-ingress" => needs_ipv6_address(service),
        _ => false,
    };
    is_implied.then(|| ("true".into(), "spec.ipFamilies"))
}

fn flag_for(suffix: &str, options: &Options) -> Option<(String, &'static str)> {
    Some(match (suffix, &options.backend_subnet) {
        ("tags", _) => (Vec::from_iter(options.common_tags()).join(","), "--cluster-name, --nodebalancer-tags"),
        ("nodebalancer-type", _) => (options.kind.to_string(), "--default-nodebalancer-type"),
        ("hostname-only-ingress", _) => (options.hostname_only.to_string(), "LINODE_HOSTNAME_ONLY_INGRESS"),
        ("enable-ipv6-ingress", _) => (options.ipv6_ingress.to_string(), "--enable-ipv6-for-loadbalancers"),
        ("enable-ipv6-backends", _) => (options.ipv6_backends.to_string(), "--enable-ipv6-for-nodebalancer-backends"),
        ("backend-subnet-id", Some(Selector::Id(id))) => (id.to_string(), "--nodebalancer-backend-ipv4-subnet-id"),
        ("backend-subnet-name", Some(Selector::Name(name))) => {
            (name.clone(), "--nodebalancer-backend-ipv4-subnet-name")
        }
        ("backend-subnet-name", None) => (describe(options.cluster_subnet.as_ref()?), "--subnet-names, --subnet-ids"),
        ("backend-vpc-name", _) => (describe(options.vpc.as_ref()?), "--vpc-names, --vpc-ids"),
        ("backend-ipv4-range", _) => {
            (format!("a /30 of {}", options.backend_range?), "--nodebalancer-backend-ipv4-subnet")
        }
        _ => return None,
    })
}

pub(super) fn describe(selector: &Selector) -> String {
    match selector {
        Selector::Name(name) => quote(name),
        Selector::Id(id) => id.to_string(),
    }
}
