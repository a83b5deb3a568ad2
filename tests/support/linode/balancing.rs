//! The account's NodeBalancers, Cloud Firewalls and reserved addresses, and what a test asks about them.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use ipnet::IpNet;
use serde_json::Value;

use super::{Account, Quirk, Reply, Request, Settings, routes::Route};

/// Real IDs no longer fit 31 bits.
const FIRST_ID: u64 = 2_200_000_001;

const STRANGER: [u8; 4] = [192, 0, 2, 66];

#[derive(Default)]
pub struct Balancing {
    pub balancers: BTreeMap<u64, Balancer>,
    /// As Linode shows them, but for `entities`.
    pub firewalls: BTreeMap<u64, Value>,
    pub reserved: BTreeSet<String>,
    /// The first row of every NodeBalancer that there has been.
    pub created: Vec<Value>,
    /// Those that have had a port open to [`STRANGER`], if only between two writes.
    pub once_open: BTreeSet<u64>,
    pub quirks: BTreeSet<Quirk>,
    pub default_firewall: Option<u64>,
    /// Every NodeBalancer has the lock `cannot_delete_with_subresources`, and no row shows it.
    pub hidden_lock: bool,
    ids_used: u64,
}

#[derive(Clone, Debug)]
pub struct Balancer {
    pub id: u64,
    pub row: Value,
    pub vpcs: Vec<Value>,
    pub configs: BTreeMap<u64, Config>,
    pub firewall: Option<u64>,
}

#[derive(Clone, Debug)]
pub struct Config {
    pub row: Value,
    /// The PEM chain, which Linode never shows.
    pub certificate: String,
    pub key: String,
    pub nodes: BTreeMap<u64, Backend>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Backend {
    pub address: String,
    pub label: String,
    pub weight: u64,
    pub mode: String,
    /// Otherwise its status is `Unknown`.
    pub is_up: bool,
}

impl Balancing {
    pub(super) fn next_id(&mut self) -> u64 {
        self.ids_used += 1;
        FIRST_ID + self.ids_used - 1
    }

    pub(super) fn has(&self, quirk: Quirk) -> bool {
        self.quirks.contains(&quirk)
    }

    /// The reply to a rebuild, or to the deletion of a config or node, that a lock forbids.
    pub(super) fn lock_refusal(&self, id: u64) -> Option<Reply> {
        let is_shown = list(&self.balancers.get(&id)?.row["locks"]).contains(&"cannot_delete_with_subresources".into());
        let status = if self.has(Quirk::LockIsForbidden) { 403 } else { 400 };
        (is_shown || self.hidden_lock).then(|| Reply::error(status, "Resource is locked"))
    }

    /// After each write.
    pub(super) fn note_exposure(&mut self, id: u64) {
        let Some(balancer) = self.balancers.get(&id) else { return };
        if balancer.ports().iter().any(|port| self.admits(balancer, port, STRANGER.into())) {
            self.once_open.insert(id);
        }
    }

    /// Whether a client at `source` gets through to a port, such as `80/tcp`.
    pub fn admits(&self, balancer: &Balancer, port: &str, source: IpAddr) -> bool {
        if balancer.port(port).is_none() {
            return false;
        }
        let firewall = balancer.firewall.map(|id| &self.firewalls[&id]).filter(|it| it["status"] == "enabled");
        let Some(rules) = firewall.map(|firewall| &firewall["rules"]) else { return true };
        let (number, protocol) = port.split_once('/').expect("a port like 80/tcp");
        let matches = |rule: &&Value| {
            let mut sources = ["ipv4", "ipv6"].into_iter().flat_map(|family| list(&rule["addresses"][family]));
            text(&rule["protocol"]).eq_ignore_ascii_case(protocol)
                && text(&rule["ports"]).split(',').any(|listed| listed.trim() == number)
                && sources.any(|network| text(network).parse::<IpNet>().is_ok_and(|it| it.contains(&source)))
        };
        list(&rules["inbound"]).iter().find(matches).map_or(&rules["inbound_policy"], |rule| &rule["action"])
            == "ACCEPT"
    }
}

impl Balancer {
    pub fn text(&self, key: &str) -> &str {
        text(&self.row[key])
    }

    /// Like `80/tcp` and `53/udp`, in order of number.
    pub fn ports(&self) -> Vec<String> {
        let mut configs = Vec::from_iter(self.configs.values());
        configs.sort_by_key(|config| (config.row["port"].as_u64(), config.is_udp()));
        configs.into_iter().map(Config::name).collect()
    }

    pub fn port(&self, port: &str) -> Option<&Config> {
        self.configs.values().find(|config| config.name() == port)
    }

    /// The IP addresses behind a port, sorted as text.
    pub fn backends(&self, port: &str) -> Vec<&str> {
        let nodes = self.port(port).into_iter().flat_map(|config| config.nodes.values());
        let mut ips = Vec::from_iter(nodes.filter_map(|node| Some(node.address.rsplit_once(':')?.0)));
        ips.sort_unstable();
        ips
    }
}

impl Config {
    pub fn is_udp(&self) -> bool {
        self.row["protocol"] == "udp"
    }

    pub fn name(&self) -> String {
        format!("{}/{}", self.row["port"], if self.is_udp() { "udp" } else { "tcp" })
    }
}

impl Account {
    /// A write by somebody else, such as a person or the Go CCM. It raises its event, and is not in the request log.
    pub fn edit(&mut self, method: &str, path: &str, body: &Value) -> Value {
        let request = http::Request::builder().method(method).uri(format!("/v4{path}")).body(body.to_string());
        let request = Request::new(&request.expect("the method and path are valid"));
        let route = Route::find(&request.method, path).unwrap_or_else(|| panic!("there is no {method} {path}"));
        let Reply { status, body, .. } = route.reply(&request, self, &Settings::default());
        assert_eq!(status, 200, "{method} {path}: {body}");
        serde_json::from_str(&body).expect("replies are JSON")
    }
}

pub(super) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub(super) fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}
