//! Each port's settings: `port-N` over the Service-wide annotations over the defaults.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use super::{checks::Checks, port_json::PortJson};
use crate::load_balancers::{
    model::{ANNOTATION_PREFIX, Algorithm, PortKey, PortSettings, Protocol, ProxyProtocol, ServicePort, Stickiness},
    rules::{
        Reason,
        annotations::{Given, Lookup, Reader, word},
        keys::port_of,
        problem::some_of,
    },
};

const MAX_PORTS: usize = 1000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DesiredPort {
    pub key: PortKey,
    pub node_port: Option<u16>,
    pub protocol: Option<Protocol>,
    proxy_protocol: Option<ProxyProtocol>,
    algorithm: Option<Algorithm>,
    stickiness: Option<Stickiness>,
    checks: Checks,
    health_check_node_port: Option<u16>,
    /// Only on a port that is, or may be, `https`.
    pub secret: Option<String>,
}

impl DesiredPort {
    /// What could not be read comes from `current`, or else has its default.
    ///
    /// `None` if the mixture is not valid, or for a new port whose protocol is not known.
    pub fn settings(&self, current: Option<&PortSettings>) -> Option<PortSettings> {
        let default = PortSettings::standard(self.key.udp);
        let kept = current.unwrap_or(&default);
        let settings = PortSettings {
            protocol: self.protocol.or(current.map(|now| now.protocol))?,
            proxy_protocol: self.proxy_protocol.or(current.map(|now| now.proxy_protocol))?,
            algorithm: self.algorithm.unwrap_or(kept.algorithm),
            stickiness: self.stickiness.unwrap_or(kept.stickiness),
            ..self.checks.settings(self.key, self.health_check_node_port, current)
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
    checks: Checks,
    secret: Given<String>,
}

pub(super) fn read(reader: &mut Reader<'_>) -> Option<Vec<DesiredPort>> {
    let all = &reader.service.ports;
    if all.len() > MAX_PORTS {
        let message = format!("the Service has {} ports and the limit is {MAX_PORTS}. Split it", all.len());
        reader.note(Reason::UnsupportedPort, message);
        return None;
    }
    let ports = usable_ports(reader);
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
        let checks = own.map_or_else(|| wide.checks.clone(), |own| own.checks.clone().over(wide.checks.clone()));
        let default = PortSettings::standard(key.udp);
        let secret = own.map_or(Given::Absent, |own| own.secret.clone());
        if protocol == Some(Protocol::Https) && secret == Given::Absent {
            let message = format!(
                "port {0} is https and has no certificate. Add \"tls-secret-name\" to {ANNOTATION_PREFIX}port-{0}",
                key.number
            );
            reader.note_invalid("tls-secret-name", message);
        }
        let desired = DesiredPort {
            key,
            node_port: port.node_port,
            protocol,
            proxy_protocol: proxies[index].or(default.proxy_protocol),
            algorithm: algorithms[index].or(default.algorithm),
            stickiness: stickinesses[index].or(default.stickiness),
            checks: checks.validate(reader),
            health_check_node_port: reader.service.health_check_node_port,
            secret: secret.value().filter(|_| protocol.is_none_or(|protocol| protocol == Protocol::Https)),
        };
        wishes.entry(key).or_insert(desired);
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
        checks: Checks::read(reader),
        secret: Given::Absent,
    }
}

fn port_layers(reader: &mut Reader<'_>, ports: &[ServicePort]) -> BTreeMap<u16, Layer> {
    let numbers = BTreeSet::from_iter(ports.iter().map(|port| port.key.number));
    for port in reader.service.annotations.keys().filter_map(|suffix| port_of(suffix)) {
        if !numbers.contains(&port) {
            let message = format!("{ANNOTATION_PREFIX}port-{port} has no effect: the Service has no port {port}");
            reader.note(Reason::SettingIgnored, message);
        }
    }
    let mut layers = BTreeMap::new();
    for port in numbers {
        let mut json = PortJson::new(reader, port);
        let layer = Layer {
            protocol: json.read("protocol", word(&Protocol::ALL)),
            proxy_protocol: json.read("proxy-protocol", word(&ProxyProtocol::ALL)),
            algorithm: json.read("algorithm", word(&Algorithm::ALL)),
            stickiness: json.read("stickiness", word(&Stickiness::ALL)),
            checks: Checks::read(&mut json),
            secret: json.read("tls-secret-name", secret_name),
        };
        layers.insert(port, layer);
    }
    layers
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
                reader.note_invalid(name, format!("{place} is \"{value}\": {protocol} takes {choices}"));
                Given::Unreadable
            };
            let from_port = fitting(self.own.get(&number).map_or(Given::Absent, &field), Some(number));
            resolved.push(if from_port == Given::Absent { fitting(field(self.wide), None) } else { from_port });
        }
        resolved
    }
}
