//! Each port's settings: `port-N` over the Service-wide annotations over the defaults.

use std::{collections::BTreeMap, fmt};

use serde_json::{Map, Value};

use crate::{
    decision::load_balancers::{
        Reason,
        annotations::{Given, Reader, boolean, nearest, number, port_of, word},
        problem::{quote, some_of},
    },
    model::balancing::{
        ANNOTATION_PREFIX, Algorithm, Check, PortKey, PortSettings, Protocol, ProxyProtocol, ServicePort, Stickiness,
    },
};

const MAX_PORTS: usize = 1000;
const KEYS: [&str; 6] = ["protocol", "proxy-protocol", "algorithm", "stickiness", "udp-check-port", "tls-secret-name"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PortWish {
    pub key: PortKey,
    pub node_port: Option<u16>,
    pub protocol: Option<Protocol>,
    proxy_protocol: Option<ProxyProtocol>,
    algorithm: Option<Algorithm>,
    stickiness: Option<Stickiness>,
    udp_check_port: Option<u16>,
    checks: Checks,
    /// Only on a port that is, or may be, `https`.
    pub secret: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Checks {
    kind: Given<Check>,
    interval: Option<u16>,
    timeout: Option<u16>,
    attempts: Option<u16>,
    passive: Option<bool>,
    path: Option<String>,
    body: Option<String>,
}

impl PortWish {
    /// What could not be read comes from `current`. `None` if there is none, or if the mixture is not valid.
    pub fn settings(&self, current: Option<&PortSettings>) -> Option<PortSettings> {
        let checks = &self.checks;
        let default_check = if self.key.udp { Check::None } else { Check::Connection };
        let settings = PortSettings {
            protocol: self.protocol.or(current.map(|now| now.protocol))?,
            proxy_protocol: self.proxy_protocol.or(current.map(|now| now.proxy_protocol))?,
            algorithm: self.algorithm.or(current.map(|now| now.algorithm))?,
            stickiness: self.stickiness.or(current.map(|now| now.stickiness))?,
            udp_check_port: self.udp_check_port.or(current.map(|now| now.udp_check_port))?,
            check: checks.kind.or(default_check).or(current.map(|now| now.check))?,
            check_interval: checks.interval.or(current.map(|now| now.check_interval))?,
            check_timeout: checks.timeout.or(current.map(|now| now.check_timeout))?,
            check_attempts: checks.attempts.or(current.map(|now| now.check_attempts))?,
            check_passive: !self.key.udp && checks.passive.or(current.map(|now| now.check_passive))?,
            check_path: checks.path.as_ref().or(current.map(|now| &now.check_path))?.clone(),
            check_body: checks.body.as_ref().or(current.map(|now| &now.check_body))?.clone(),
        };
        settings.is_valid().then_some(settings)
    }
}

/// The settings that exist both Service-wide and for one port number.
#[derive(Clone)]
struct Layer {
    protocol: Given<Protocol>,
    proxy_protocol: Given<ProxyProtocol>,
    algorithm: Given<Algorithm>,
    stickiness: Given<Stickiness>,
    udp_check_port: Given<u16>,
    secret: Given<String>,
}

pub(super) fn read(reader: &mut Reader<'_>) -> Option<Vec<PortWish>> {
    let all = &reader.service.ports;
    if all.len() > MAX_PORTS {
        let message = format!("the Service has {} ports and the limit is {MAX_PORTS}. Split it", all.len());
        reader.note(Reason::UnsupportedPort, message);
        return None;
    }
    let ports = usable_ports(reader);
    let checks = checks(reader);
    let wide = service_layer(reader);
    let own = port_layers(reader, &ports);

    let protocols = protocols(reader, &ports, &wide, &own);
    let fit = Fit { ports: &ports, protocols: &protocols, wide: &wide, own: &own };
    let proxies = fit.resolve(reader, "proxy-protocol", |layer| layer.proxy_protocol, Protocol::proxy_protocols);
    let algorithms = fit.resolve(reader, "algorithm", |layer| layer.algorithm, Protocol::algorithms);
    let stickinesses = fit.resolve(reader, "stickiness", |layer| layer.stickiness, Protocol::stickinesses);

    let mut wishes = BTreeMap::new();
    for (index, port) in ports.iter().enumerate() {
        let protocol = protocols[index];
        let key = PortKey { udp: protocol.map_or(port.key.udp, |protocol| protocol == Protocol::Udp), ..port.key };
        let own = own.get(&key.number);
        let udp_check_port = own.map_or(Given::Absent, |own| own.udp_check_port).or_given(wide.udp_check_port);
        let secret = own.map_or(Given::Absent, |own| own.secret.clone());
        if protocol == Some(Protocol::Https) && secret == Given::Absent {
            let message = format!(
                "port {0} is https and has no certificate. Add \"tls-secret-name\" to {ANNOTATION_PREFIX}port-{0}",
                key.number
            );
            reader.note(Reason::InvalidAnnotation, message);
        }
        let wish = PortWish {
            key,
            node_port: port.node_port,
            protocol,
            proxy_protocol: proxies[index].or(ProxyProtocol::None),
            algorithm: algorithms[index].or(Algorithm::Roundrobin),
            stickiness: stickinesses[index].or(if key.udp { Stickiness::Session } else { Stickiness::Table }),
            udp_check_port: if key.udp { udp_check_port.or(80) } else { Some(80) },
            checks: checks.clone(),
            secret: secret.value().filter(|_| protocol.is_none_or(|protocol| protocol == Protocol::Https)),
        };
        wishes.entry(key).or_insert(wish);
    }
    Some(wishes.into_values().collect())
}

fn usable_ports(reader: &mut Reader<'_>) -> Vec<ServicePort> {
    let (sctp, ports): (Vec<ServicePort>, Vec<_>) = reader.service.ports.iter().partition(|port| port.sctp);
    if !sctp.is_empty() {
        let numbers = some_of(&Vec::from_iter(sctp.iter().map(|port| port.key.number)));
        reader.note(Reason::UnsupportedPort, format!("a NodeBalancer cannot carry SCTP. Remove port {numbers}"));
    }
    let unreachable = Vec::from_iter(ports.iter().filter(|port| port.node_port.is_none()).map(|port| port.key));
    if !unreachable.is_empty() {
        let message = format!(
            "port {} has no nodePort for the NodeBalancer to send to. Set one, or set allocateLoadBalancerNodePorts",
            some_of(&unreachable)
        );
        reader.note(Reason::UnsupportedPort, message);
    }
    ports
}

fn checks(reader: &mut Reader<'_>) -> Checks {
    let mut checks = Checks {
        kind: reader.read("check-type", word(&Check::ALL)),
        interval: reader.read("check-interval", number(2..=3600)).or(5),
        timeout: reader.read("check-timeout", number(1..=30)).or(3),
        attempts: reader.read("check-attempts", number(1..=30)).or(2),
        passive: reader.read("check-passive", boolean).or(true),
        path: Some("/".into()),
        body: reader.read("check-body", |text| Ok(text.into())).or(String::new()),
    };
    if checks.kind.or(Check::None).is_none_or(Check::has_path) {
        checks.path = reader.read("check-path", path).or("/".into());
    }
    if checks.kind == Given::Value(Check::HttpBody) && checks.body.as_deref() == Some("") {
        reader.refuse("check-type", "that needs check-body, the text to look for");
        checks.kind = Given::Unreadable;
        checks.body = None;
    }
    if checks.kind == Given::Unreadable {
        checks.body = checks.body.filter(|body| !body.is_empty());
    }
    if let (Some(timeout), Some(interval)) = (checks.timeout, checks.interval)
        && timeout >= interval
    {
        let message = format!("check-timeout is \"{timeout}\" and must be below check-interval, \"{interval}\"");
        reader.note(Reason::InvalidAnnotation, message);
        checks.timeout = None;
        checks.interval = None;
    }
    checks
}

fn path(text: &str) -> Result<String, String> {
    let valid = text.chars().all(|c| c.is_ascii_alphanumeric() || "/-%?&=.".contains(c));
    valid.then(|| text.into()).ok_or_else(|| "Linode allows only letters, digits and /-%?&=. (write _ as %5F)".into())
}

fn service_layer(reader: &mut Reader<'_>) -> Layer {
    let mut proxy_protocol = reader.read("default-proxy-protocol", word(&ProxyProtocol::ALL));
    if proxy_protocol == Given::Absent {
        proxy_protocol = reader.read("proxy-protocol", word(&ProxyProtocol::ALL));
    }
    Layer {
        protocol: reader.read("default-protocol", word(&Protocol::ALL)),
        proxy_protocol,
        algorithm: reader.read("default-algorithm", word(&Algorithm::ALL)),
        stickiness: reader.read("default-stickiness", word(&Stickiness::ALL)),
        udp_check_port: reader.read("udp-check-port", number(1..=u16::MAX)),
        secret: Given::Absent,
    }
}

fn port_layers(reader: &mut Reader<'_>, ports: &[ServicePort]) -> BTreeMap<u16, Layer> {
    let mut layers = BTreeMap::new();
    for suffix in reader.service.annotations.keys() {
        let Some(port) = port_of(suffix) else { continue };
        if !ports.iter().any(|known| known.key.number == port) {
            let message = format!("{ANNOTATION_PREFIX}{suffix} has no effect: the Service has no port {port}");
            reader.note(Reason::SettingIgnored, message);
            continue;
        }
        let fields = reader.read(suffix, fields).or(BTreeMap::new());
        for key in fields.iter().flat_map(BTreeMap::keys).filter(|key| !KEYS.contains(&key.as_str())) {
            let nearest = nearest(key, KEYS);
            let message = format!("{ANNOTATION_PREFIX}{suffix} has no key {}. The nearest is {nearest}", quote(key));
            reader.note(Reason::UnknownAnnotation, message);
        }
        let mut json = PortJson { reader, suffix, fields };
        let layer = Layer {
            protocol: json.read("protocol", word(&Protocol::ALL)),
            proxy_protocol: json.read("proxy-protocol", word(&ProxyProtocol::ALL)),
            algorithm: json.read("algorithm", word(&Algorithm::ALL)),
            stickiness: json.read("stickiness", word(&Stickiness::ALL)),
            udp_check_port: json.read("udp-check-port", number(1..=u16::MAX)),
            secret: json.read("tls-secret-name", secret_name),
        };
        layers.insert(port, layer);
    }
    layers
}

/// The keys in lower case, and every value as text, so that `80` is as good as `"80"`.
fn fields(text: &str) -> Result<BTreeMap<String, String>, String> {
    let object: Map<String, Value> = serde_json::from_str(text)
        .map_err(|error| format!(r#"{error}; write it like {{"protocol": "https", "tls-secret-name": "tls"}}"#))?;
    let as_text = |value: Value| match value {
        Value::Null => String::new(),
        Value::String(text) => text.trim().into(),
        other => other.to_string(),
    };
    Ok(object.into_iter().map(|(key, value)| (key.trim().to_lowercase(), as_text(value))).collect())
}

struct PortJson<'a, 'b> {
    reader: &'a mut Reader<'b>,
    suffix: &'a str,
    fields: Option<BTreeMap<String, String>>,
}

impl PortJson<'_, '_> {
    fn read<T>(&mut self, key: &str, parse: impl FnOnce(&str) -> Result<T, String>) -> Given<T> {
        let Some(fields) = &self.fields else { return Given::Unreadable };
        let Some(text) = fields.get(key).filter(|text| !text.is_empty()) else { return Given::Absent };
        match parse(text) {
            Ok(value) => Given::Value(value),
            Err(fix) => {
                let message = format!("{key} in {ANNOTATION_PREFIX}{} is {}: {fix}", self.suffix, quote(text));
                self.reader.note(Reason::InvalidAnnotation, message);
                Given::Unreadable
            }
        }
    }
}

/// The name goes into a URL, and must not reach another namespace.
fn secret_name(text: &str) -> Result<String, String> {
    let name = text.to_lowercase();
    let valid = name.len() <= 253
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-' || c == '.');
    valid.then_some(name).ok_or_else(|| "use the name of a Secret in the Service's namespace".into())
}

/// Among TCP and UDP ports, a protocol goes to those that can carry it. If none can, it stands, as in the Go CCM.
fn protocols(
    reader: &mut Reader<'_>,
    ports: &[ServicePort],
    wide: &Layer,
    own: &BTreeMap<u16, Layer>,
) -> Vec<Option<Protocol>> {
    let carries = |port: &ServicePort, protocol: Protocol| port.key.udp == (protocol == Protocol::Udp);
    let mut protocols = Vec::new();
    for port in ports {
        let applying = |given: Given<Protocol>, covers: &dyn Fn(&ServicePort) -> bool| match given {
            Given::Value(protocol)
                if !carries(port, protocol) && ports.iter().any(|other| covers(other) && carries(other, protocol)) =>
            {
                Given::Absent
            }
            given => given,
        };
        let number = port.key.number;
        let from_port = own.get(&number).map_or(Given::Absent, |own| own.protocol);
        let given =
            applying(from_port, &|other| other.key.number == number).or_given(applying(wide.protocol, &|_| true));
        if let Given::Value(protocol) = given
            && !carries(port, protocol)
        {
            let message = format!(
                "port {} has the protocol \"{protocol}\", which its nodePort does not carry. Change one of the two",
                port.key
            );
            reader.note(Reason::SettingIgnored, message);
        }
        protocols.push(given.or(if port.key.udp { Protocol::Udp } else { Protocol::Tcp }));
    }
    protocols
}

/// Gives each port the first value that its protocol allows. A value that suits none of its ports is a mistake.
struct Fit<'a> {
    ports: &'a [ServicePort],
    protocols: &'a [Option<Protocol>],
    wide: &'a Layer,
    own: &'a BTreeMap<u16, Layer>,
}

impl Fit<'_> {
    fn resolve<T: Copy + PartialEq + fmt::Display>(
        &self,
        reader: &mut Reader<'_>,
        name: &str,
        field: impl Fn(&Layer) -> Given<T>,
        allowed: fn(Protocol) -> &'static [T],
    ) -> Vec<Given<T>> {
        let ports = || self.ports.iter().map(|port| port.key.number).zip(self.protocols);
        let mut resolved = Vec::new();
        for (number, protocol) in ports() {
            let mut fitting = |given: Given<T>, only: Option<u16>| {
                let (Given::Value(value), Some(protocol)) = (given, *protocol) else { return given };
                if allowed(protocol).contains(&value) {
                    return given;
                }
                let mut covered = ports().filter(|(other, _)| only.is_none_or(|only| only == *other));
                if covered.any(|(_, other)| other.is_some_and(|other| allowed(other).contains(&value))) {
                    return Given::Absent;
                }
                let place = match only {
                    Some(number) => format!("{name} in {ANNOTATION_PREFIX}port-{number}"),
                    None => format!("{ANNOTATION_PREFIX}default-{name}"),
                };
                let choices = some_of(allowed(protocol));
                reader.note(Reason::InvalidAnnotation, format!("{place} is \"{value}\": {protocol} takes {choices}"));
                Given::Unreadable
            };
            let from_port = fitting(self.own.get(&number).map_or(Given::Absent, &field), Some(number));
            resolved.push(if from_port == Given::Absent { fitting(field(self.wide), None) } else { from_port });
        }
        resolved
    }
}
