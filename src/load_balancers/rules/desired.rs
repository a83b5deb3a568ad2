//! All that a Service asks for, as one typed value.
//!
//! Throughout, `None` stands for a setting that could not be read. An existing NodeBalancer keeps what it has for
//! that setting. A new one gets the default, unless a problem holds its creation.

mod access;
mod checks;
mod json;
mod port_json;
mod ports;

use std::{
    collections::BTreeSet,
    net::{IpAddr, Ipv4Addr},
    num::IntErrorKind,
};

pub(super) use access::Access;
pub(super) use checks::LOCAL_PATH;
use ipnet::IpNet;
pub(super) use ports::DesiredPort;

use super::{
    Options, Problem, Reason,
    annotations::{Given, Lookup, Reader, boolean, id, network, word},
    keys::KNOWN,
    labels,
    problem::quote,
};
use crate::{
    load_balancers::model::{BalancerId, Kind, Service},
    model::{Family, LabelSelector, address::parse_host},
    nodes::rules::{eligibility::NODE_SELECTOR, policy::Selector},
};

const MAX_THROTTLE: u8 = 20;
const MAX_TAGS: usize = 100;

#[derive(Debug)]
pub struct Desired {
    pub(super) ports: Option<Vec<DesiredPort>>,
    pub(super) selector: Option<LabelSelector>,
    pub(super) access: Option<Access>,
    pub(super) throttle: Option<u8>,
    pub(super) tags: Option<Vec<String>>,
    pub(super) hostname_only: Option<bool>,
    pub(super) ipv6_ingress: Option<bool>,
    pub(super) preserve: bool,
    pub(super) retain_address: bool,
    pub(super) named: Option<BalancerId>,
    // The rest counts only at creation, which no unreadable setting gets past. So `None` here is "not given".
    pub(super) kind: Option<Kind>,
    pub(super) reserved_ipv4: Option<IpAddr>,
    pub(super) ipv6_backends: Option<bool>,
    pub(super) backend: Side,
    pub(super) frontend: Side,
    /// A frontend in a VPC is asked for, if only by a setting that is unreadable.
    pub(super) is_private: bool,
    pub(super) problems: Vec<Problem>,
}

/// What the `backend-*` or `frontend-*` annotations say.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Side {
    pub vpc: Option<Selector>,
    pub subnet: Option<Selector>,
    pub ipv4: Option<IpNet>,
    pub ipv6: Option<IpNet>,
}

impl Desired {
    pub fn of(service: &Service, options: &Options) -> Self {
        let mut reader = Reader::new(service);
        let ports = ports::read(&mut reader);
        let ipv6_ingress = options.ipv6_ingress || needs_ipv6_address(service);
        let mut desired = Self {
            access: access::read(&mut reader),
            selector: selector(&mut reader),
            throttle: reader.read("throttle", throttle).or(0),
            tags: reader.read("tags", |text| tags(options, text)).or(tags(options, "").unwrap_or_default()),
            hostname_only: reader.read("hostname-only-ingress", boolean).or(options.hostname_only),
            ipv6_ingress: reader.read("enable-ipv6-ingress", boolean).or(ipv6_ingress),
            preserve: reader.read("preserve", boolean).or(false).unwrap_or(true),
            retain_address: reader.read("retain-reserved-ipv4", boolean).or(true).unwrap_or(true),
            named: reader.read("nodebalancer-id", id).value().map(BalancerId),
            kind: reader.read("nodebalancer-type", word(&Kind::ALL)).value(),
            reserved_ipv4: reserved_ipv4(&mut reader),
            ipv6_backends: reader
                .read("enable-ipv6-backends", boolean)
                .value()
                .or(is_ipv6_only(service).then_some(true)),
            backend: backend(&mut reader, options),
            frontend: frontend(&mut reader),
            is_private: KNOWN.iter().any(|(suffix, _)| suffix.starts_with("frontend-") && reader.is_given(suffix)),
            ports,
            problems: reader.problems,
        };
        if !service.wants_balancer {
            desired.problems = problems_at_deletion(service);
        }
        desired
    }

    /// For something new, which has no tags to keep if the annotation is unreadable.
    pub(super) fn first_tags(&self, options: &Options) -> Vec<String> {
        self.tags.clone().unwrap_or_else(|| options.common_tags().map(String::from).collect())
    }

    /// The TLS Secrets, in the Service's namespace, that its ports name.
    pub fn secrets(&self) -> BTreeSet<&str> {
        self.ports.iter().flatten().filter_map(|port| port.secret.as_deref()).collect()
    }
}

pub(super) fn is_ipv6_only(service: &Service) -> bool {
    service.families == [Family::V6]
}

/// One that is taken over with IPv4 alone keeps that status, to which DNS may be tied.
pub(super) fn needs_ipv6_address(service: &Service) -> bool {
    let ingress = &service.marks.ingress;
    is_ipv6_only(service) && (ingress.is_empty() || ingress.iter().any(|entry| entry.ip.is_some_and(|ip| ip.is_ipv6())))
}

/// A Service that is leaving has no use for its other settings, and as a ClusterIP it has no node ports.
fn problems_at_deletion(service: &Service) -> Vec<Problem> {
    const SETTINGS: [&str; 2] = ["preserve", "retain-reserved-ipv4"];
    let mut reader = Reader::new(service);
    for setting in SETTINGS {
        reader.read(setting, boolean);
    }
    reader.problems.retain(|problem| SETTINGS.iter().any(|setting| problem.message.contains(setting)));
    reader.problems
}

fn selector(reader: &mut Reader<'_>) -> Option<LabelSelector> {
    let text = reader.service.node_selector.as_deref().unwrap_or_default();
    let refuse = |error| reader.note(Reason::InvalidAnnotation, format!("{NODE_SELECTOR} is {}: {error}", quote(text)));
    text.parse::<LabelSelector>().map_err(refuse).ok()
}

fn throttle(text: &str) -> Result<u8, String> {
    match text.parse::<i8>() {
        Ok(number) => Ok(u8::try_from(number).unwrap_or(0).min(MAX_THROTTLE)),
        Err(error) if *error.kind() == IntErrorKind::PosOverflow => Ok(MAX_THROTTLE),
        Err(error) if *error.kind() == IntErrorKind::NegOverflow => Ok(0),
        Err(_) => Err(format!("use a whole number from 0 (off) to {MAX_THROTTLE}")),
    }
}

/// The whole set. Linode takes tags that differ only in case for one.
fn tags(options: &Options, text: &str) -> Result<Vec<String>, String> {
    let given = Vec::from_iter(text.split([',', '\n']).map(str::trim).filter(|tag| !tag.is_empty()));
    if given.len() > MAX_TAGS || given.iter().any(|tag| tag.chars().count() > Options::MAX_TAG_LENGTH) {
        return Err(format!("give at most {MAX_TAGS} tags of up to {} characters", Options::MAX_TAG_LENGTH));
    }
    if let Some(tag) = given.iter().find(|tag| labels::is_ownership_tag(tag)) {
        return Err(format!("leave out {}, which says whose a NodeBalancer is", quote(tag)));
    }
    let mut seen = BTreeSet::new();
    Ok(options.common_tags().chain(given).filter(|tag| seen.insert(tag.to_lowercase())).map(String::from).collect())
}

fn reserved_ipv4(reader: &mut Reader<'_>) -> Option<IpAddr> {
    let annotated = reader.read("reserved-ipv4", address);
    let Some(requested) = &reader.service.requested_ip else { return annotated.value() };
    match (annotated, address(requested)) {
        (Given::Absent, Ok(ip)) => return Some(ip),
        (Given::Absent, Err(fix)) => {
            reader.note(Reason::InvalidAnnotation, format!("spec.loadBalancerIP is {}: {fix}", quote(requested)));
        }
        (Given::Value(ip), Ok(same)) if ip == same => {}
        _ => {
            let message = "spec.loadBalancerIP has no effect, because reserved-ipv4 is set. Remove one of them";
            reader.note(Reason::SettingIgnored, message);
        }
    }
    annotated.value()
}

fn address(text: &str) -> Result<IpAddr, String> {
    let host = parse_host(text).filter(|host| host.addr().is_ipv4() && u32::from(host.prefix_len()) == Ipv4Addr::BITS);
    host.map(|host| host.addr()).ok_or_else(|| "write one reserved IPv4 address, like 203.0.113.10".into())
}

fn side(reader: &mut Reader<'_>, side: &str) -> Side {
    let name = |text: &str| Ok(Selector::Name(text.into()));
    let by_id = reader.read(&format!("{side}-subnet-id"), |text| id(text).map(Selector::Id));
    let by_name = reader.read(&format!("{side}-subnet-name"), name);
    Side {
        vpc: reader.read(&format!("{side}-vpc-name"), name).value().filter(|_| by_id == Given::Absent),
        subnet: by_id.or_given(by_name).value(),
        ipv4: reader.read(&format!("{side}-ipv4-range"), network(Family::V4)).value(),
        ipv6: None,
    }
}

fn backend(reader: &mut Reader<'_>, options: &Options) -> Side {
    let backend = side(reader, "backend");
    let Some(range) = backend.ipv4 else { return backend };
    if let Some(outer) = options.backend_range
        && !outer.contains(&range)
    {
        reader.refuse("backend-ipv4-range", format!("use a range inside --nodebalancer-backend-ipv4-subnet, {outer}"));
    } else if let Some(pods) = options.pod_ranges
        && pods.would_lose_much_to(range)
    {
        let fix = format!(
            "that would take the pods' addresses in --cluster-cidr, {}. Use a /30, or at most a /{}",
            pods.cluster, pods.block_length
        );
        reader.refuse("backend-ipv4-range", fix);
    }
    backend
}

fn frontend(reader: &mut Reader<'_>) -> Side {
    let ipv6 = reader.read("frontend-ipv6-range", network(Family::V6)).value();
    let frontend = Side { ipv6, ..side(reader, "frontend") };
    let placed = matches!((&frontend.vpc, &frontend.subnet), (_, Some(Selector::Id(_))) | (Some(_), Some(_)));
    if placed || frontend == Side::default() {
        return frontend;
    }
    reader.note(
        Reason::InvalidAnnotation,
        "the frontend-* annotations name no subnet: give frontend-subnet-id, or frontend-vpc-name with \
         frontend-subnet-name",
    );
    Side::default()
}
