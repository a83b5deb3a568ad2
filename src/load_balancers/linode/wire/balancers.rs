//! NodeBalancers with their configs and nodes: what Linode sends, and what it is sent.

use std::{net::SocketAddr, num::NonZeroU64, str::FromStr};

use secrecy::ExposeSecret;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};

use crate::{
    linode::wire::Host,
    load_balancers::model::{
        Algorithm, Backend, Balancer, BalancerId, Check, Config, FirewallId, Health, Kind, Lock, NewBalancer, PortKey,
        PortSettings, PortSpec, Protocol, ProxyProtocol, Stickiness, Stored, Tally, VpcLink,
    },
    model::address::is_linode_private,
};

#[derive(Deserialize)]
pub struct BalancerRow {
    id: BalancerId,
    label: String,
    region: String,
    #[serde(rename = "type")]
    kind: Option<String>,
    hostname: Option<String>,
    #[serde(default)]
    ipv4: Host,
    #[serde(default)]
    ipv6: Host,
    tags: Option<Vec<String>>,
    client_conn_throttle: Option<u8>,
    frontend_vpc_subnet_id: Option<u64>,
    lke_cluster: Option<IgnoredAny>,
    locks: Option<Vec<Value>>,
    backend_connectivity: Option<String>,
}

impl From<BalancerRow> for Balancer {
    fn from(row: BalancerRow) -> Self {
        Self {
            id: row.id,
            label: row.label,
            region: row.region,
            kind: word(row.kind, Kind::Common, Kind::Other),
            hostname: row.hostname.filter(|hostname| !hostname.is_empty()),
            ipv4: row.ipv4.ip(),
            ipv6: row.ipv6.ip(),
            tags: row.tags.unwrap_or_default(),
            throttle: row.client_conn_throttle.unwrap_or(0),
            frontend_subnet: row.frontend_vpc_subnet_id,
            of_lke_cluster: row.lke_cluster.is_some(),
            lock: row.locks.iter().flatten().map(lock).max().unwrap_or(Lock::None),
            connectivity: row.backend_connectivity.and_then(|word| word.parse().ok()),
        }
    }
}

/// A lock of an unknown kind is taken to forbid deletion.
fn lock(name: &Value) -> Lock {
    if name == "cannot_delete_with_subresources" { Lock::WithParts } else { Lock::Balancer }
}

impl From<ConfigRow> for Stored {
    fn from(row: ConfigRow) -> Self {
        let (_, Config { id, settings, fingerprint, .. }) = row.into_config();
        Self::Port { id, settings, fingerprint }
    }
}

fn word<T: FromStr>(text: Option<String>, absent: T, unknown: T) -> T {
    text.filter(|text| !text.is_empty()).map_or(absent, |text| text.to_lowercase().parse().unwrap_or(unknown))
}

#[derive(Deserialize)]
pub struct ConfigRow {
    id: u64,
    port: u16,
    protocol: String,
    proxy_protocol: Option<String>,
    algorithm: Option<String>,
    stickiness: Option<String>,
    check: Option<String>,
    check_interval: Option<u16>,
    check_timeout: Option<u16>,
    check_attempts: Option<u16>,
    check_passive: Option<bool>,
    check_path: Option<String>,
    check_body: Option<String>,
    udp_check_port: Option<u16>,
    ssl_fingerprint: Option<String>,
    nodes_status: Option<NodesStatus>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodesStatus {
    up: u32,
    down: u32,
}

impl ConfigRow {
    pub fn into_config(self) -> (PortKey, Config) {
        // The Go CCM sends an annotation's trailing newline along.
        let trimmed = |text: Option<String>| text.unwrap_or_default().trim().to_owned();
        let settings = PortSettings {
            protocol: word(Some(self.protocol), Protocol::Other, Protocol::Other),
            proxy_protocol: word(self.proxy_protocol, ProxyProtocol::None, ProxyProtocol::Other),
            algorithm: word(self.algorithm, Algorithm::Roundrobin, Algorithm::Other),
            stickiness: word(self.stickiness, Stickiness::None, Stickiness::Other),
            check: word(self.check, Check::None, Check::Other),
            check_interval: self.check_interval.unwrap_or(0),
            check_timeout: self.check_timeout.unwrap_or(0),
            check_attempts: self.check_attempts.unwrap_or(0),
            check_passive: self.check_passive.unwrap_or(false),
            check_path: trimmed(self.check_path),
            check_body: trimmed(self.check_body),
            udp_check_port: self.udp_check_port.unwrap_or(80),
        };
        let key = PortKey { number: self.port, udp: settings.protocol == Protocol::Udp };
        let fingerprint = trimmed(self.ssl_fingerprint).replace(':', "").to_lowercase();
        let NodesStatus { up, down } = self.nodes_status.unwrap_or_default();
        let tally = Tally::new(up, down);
        (key, Config { fingerprint, tally, has_all_backends: false, ..Config::new(self.id, settings) })
    }
}

#[derive(Deserialize)]
pub struct NodeRow {
    pub id: NonZeroU64,
    address: SocketAddr,
    label: String,
    weight: Option<u8>,
    mode: Option<String>,
    vpc_config_id: Option<u64>,
    status: Option<String>,
}

impl NodeRow {
    pub fn is_outside_vpc(&self) -> bool {
        self.vpc_config_id.is_none() && (self.address.is_ipv6() || is_linode_private(self.address.ip()))
    }
}

impl From<NodeRow> for Backend {
    fn from(row: NodeRow) -> Self {
        // UDP has no modes, and reports `none`.
        let accepts = matches!(row.mode.as_deref(), None | Some("accept" | "none"));
        Self {
            id: Some(row.id),
            ip: row.address.ip(),
            port: row.address.port(),
            label: row.label.into(),
            standard: accepts && row.weight == Some(Backend::WEIGHT),
            health: word(row.status, Health::Unknown, Health::Unknown),
        }
    }
}

#[derive(Deserialize)]
pub struct VpcLinkRow {
    pub subnet_id: u64,
    purpose: Option<String>,
}

impl VpcLinkRow {
    /// Rows from before there were frontends have no purpose.
    pub fn is_backend(&self) -> bool {
        self.purpose.as_deref() != Some("frontend")
    }
}

#[derive(Deserialize)]
pub struct ReservedRow {
    assigned_entity: Option<Holder>,
}

#[derive(Deserialize)]
struct Holder {
    id: u64,
    #[serde(rename = "type")]
    kind: String,
    label: String,
}

impl ReservedRow {
    pub fn holder(self) -> Option<String> {
        self.assigned_entity.map(|it| format!("{} {} ({})", it.kind.escape_debug(), it.id, it.label.escape_debug()))
    }
}

/// Any reply with an ID.
#[derive(Deserialize)]
pub struct Created {
    pub id: u64,
}

pub fn balancer_body(new: &NewBalancer, firewall: Option<FirewallId>) -> Value {
    let subnet = new.backend_vpc.as_ref().map(|link| link.subnet);
    let configs = new.ports.iter().map(|(port, spec, backends)| rebuild_body(*port, spec, backends, subnet));
    let mut body = json!({
        "label": new.label,
        "region": new.region,
        "type": new.kind.to_string(),
        "tags": new.tags,
        "client_conn_throttle": new.throttle,
    });
    body["configs"] = configs.collect();
    put(&mut body, "firewall_id", firewall.map(|id| id.0));
    put(&mut body, "ipv4", new.reserved_ipv4.map(|ip| ip.to_string()));
    // `backend_vpcs` is the newer name, but only this one is in the specification of v4.
    put(&mut body, "vpcs", new.backend_vpc.as_ref().map(link_body));
    put(&mut body, "frontend_vpcs", new.frontend_vpc.as_ref().map(link_body));
    body
}

fn link_body(link: &VpcLink) -> Value {
    let mut body = json!({ "subnet_id": link.subnet });
    put(&mut body, "ipv4_range", link.ipv4.map(|range| range.to_string()));
    put(&mut body, "ipv6_range", link.ipv6.map(|range| range.to_string()));
    put(&mut body, "ipv4_range_auto_assign", link.cut.then_some(true));
    json!([body])
}

/// Has every field that is compared later, because Linode's defaults differ from its documentation.
pub fn config_body(port: PortKey, PortSpec { settings, certificate, clears_stickiness }: &PortSpec) -> Value {
    let mut body = json!({
        "port": port.number,
        "proxy_protocol": settings.proxy_protocol.to_string(),
        "algorithm": settings.algorithm.to_string(),
        "check": settings.check.to_string(),
        "check_interval": settings.check_interval,
        "check_timeout": settings.check_timeout,
        "check_attempts": settings.check_attempts,
        "check_passive": settings.check_passive,
    });
    // Naming `https` demands a certificate. Leaving out both keeps the present one.
    let keeps_certificate = settings.protocol == Protocol::Https && certificate.is_none();
    put(&mut body, "protocol", (!keeps_certificate).then(|| settings.protocol.to_string()));
    let has_stickiness = settings.protocol != Protocol::Tcp || *clears_stickiness;
    put(&mut body, "stickiness", has_stickiness.then(|| settings.stickiness.to_string()));
    put(&mut body, "check_path", settings.check.has_path().then_some(settings.check_path.as_str()));
    put(&mut body, "check_body", (settings.check == Check::HttpBody).then_some(settings.check_body.as_str()));
    put(&mut body, "udp_check_port", port.udp.then_some(settings.udp_check_port));
    put(&mut body, "ssl_cert", certificate.as_ref().map(|certificate| certificate.chain.as_str()));
    put(&mut body, "ssl_key", certificate.as_ref().map(|certificate| certificate.key.expose_secret()));
    body
}

pub fn rebuild_body(port: PortKey, spec: &PortSpec, backends: &[Backend], subnet: Option<u64>) -> Value {
    let entry = |backend: &Backend| {
        let mut entry = node_body(port, backend, subnet);
        put(&mut entry, "id", backend.id.map(NonZeroU64::get));
        entry
    };
    let mut body = config_body(port, spec);
    body["nodes"] = backends.iter().map(entry).collect();
    body
}

pub fn node_body(port: PortKey, backend: &Backend, subnet: Option<u64>) -> Value {
    let mut body = json!({ "address": backend.address(), "label": backend.label, "weight": Backend::WEIGHT });
    put(&mut body, "mode", (!port.udp).then_some("accept"));
    put(&mut body, "subnet_id", subnet.filter(|_| backend.ip.is_ipv4()));
    body
}

fn put(body: &mut Value, key: &str, value: Option<impl Into<Value>>) {
    if let Some(value) = value {
        body[key] = value.into();
    }
}
