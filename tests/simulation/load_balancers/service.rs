//! The truth about one Service: what its owner asks for, and what may therefore happen to its address.

use std::collections::BTreeSet;

use base64::{Engine, engine::general_purpose::STANDARD};
use fastrand::Rng;
use serde_json::{Value, json};

use crate::{
    api_server::merged,
    support::{
        services::{RECORD, annotations},
        tls::self_signed,
    },
    trace,
    world::World,
};

/// Clients are numbered. Lists name one of the first four, and the last is in no firewall's rules.
pub const CLIENTS: std::ops::Range<u8> = 0..7;
pub const CLIENT_OF_USERS_FIREWALL: u8 = 4;
pub const CLIENT_OF_OTHER_CLUSTER: u8 = 5;
pub const HTTPS: u16 = 85;
/// Its Secret does not exist, so it holds a move up.
const UNSERVABLE: u16 = 86;
pub const PORTS: std::ops::RangeInclusive<u16> = 80..=UNSERVABLE;
const FIRST_NODE_PORT: u16 = 30_000;
const NODE_PORTS_EACH: u16 = 8;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Access {
    Open,
    List(u8),
    UsersFirewall(u64),
}

/// What is happening to its NodeBalancer. A Service is in one story an episode, so that the outcome can be told.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Story {
    /// It has had its NodeBalancer since before this episode.
    Settled,
    /// It only has to come right.
    Settling,
    /// It names an idle NodeBalancer. That may still be called off.
    Moving,
    /// It asks for what it cannot have, until its editor takes that back.
    Stuck,
    NodePort,
    /// It waits for the NodeBalancer of a Service that is `Awaited`.
    Waiting,
    Awaited {
        successor: usize,
    },
    /// Another cluster has tagged its NodeBalancer.
    HandedOver,
    Deleted,
    /// Deleted, and its finalizer removed by hand.
    Vanished,
}

#[derive(Debug)]
pub struct Service {
    pub serial: usize,
    /// The end of its UID, which is also the end of our labels for it.
    pub digits: String,
    pub story: Story,
    pub ports: BTreeSet<u16>,
    pub access: Access,
    pub algorithm: &'static str,
    pub throttle: u8,
    /// Fixed for life.
    pub preserves: bool,
    pub named: Option<u64>,
    /// Annotations that an editor has typed over the others.
    pub typos: Value,
    pub certificate: String,

    /// The NodeBalancer that its status last named.
    pub balancer: Option<u64>,
    /// The one that it must end up with, if that is known.
    pub due: Option<u64>,
    /// How many more NodeBalancers may be made for it.
    pub entitlement: usize,
    pub may_leak: bool,
    /// The clients that it has let in at some time in this episode.
    pub lately_allowed: BTreeSet<u8>,
    /// The NodeBalancers that it has asked for in this episode.
    pub lately_named: BTreeSet<u64>,
    /// Whether it has done without a NodeBalancer at some time in this episode.
    pub lately_unwanted: bool,
}

impl Access {
    pub fn admits(self, client: u8) -> bool {
        match self {
            Self::Open => true,
            Self::List(allowed) => client == allowed,
            Self::UsersFirewall(_) => client == CLIENT_OF_USERS_FIREWALL,
        }
    }
}

pub fn network(client: u8) -> String {
    format!("10.200.{client}.0/24")
}

pub fn random_ports(random: &mut Rng) -> BTreeSet<u16> {
    (0..random.u8(1..=3)).map(|_| random.u16(80..=HTTPS)).collect()
}

/// Each Service has node ports of its own, so a backend tells which one it leads to.
pub fn serial_behind(backend: &str) -> Option<usize> {
    let port: u16 = backend.rsplit_once(':')?.1.parse().ok()?;
    Some((port.checked_sub(FIRST_NODE_PORT)? / NODE_PORTS_EACH).into())
}

impl Service {
    pub fn new(serial: usize, random: &mut Rng) -> Self {
        Self {
            serial,
            digits: String::new(),
            story: Story::Settling,
            ports: random_ports(random),
            access: if random.u8(..3) == 0 { Access::Open } else { Access::List(random.u8(..4)) },
            algorithm: "roundrobin",
            throttle: 0,
            preserves: random.u8(..3) == 0,
            named: None,
            typos: Value::Null,
            certificate: String::new(),
            balancer: None,
            due: None,
            entitlement: 1,
            may_leak: false,
            lately_allowed: BTreeSet::new(),
            lately_named: BTreeSet::new(),
            lately_unwanted: false,
        }
    }

    pub fn key(&self) -> String {
        format!("default/web-{}", self.serial)
    }

    pub fn exists(&self) -> bool {
        !matches!(self.story, Story::Deleted | Story::Vanished)
    }

    pub fn wants_balancer(&self) -> bool {
        self.exists() && self.story != Story::NodePort
    }

    pub fn node_port(&self, port: u16) -> u16 {
        FIRST_NODE_PORT + NODE_PORTS_EACH * u16::try_from(self.serial).expect("there are few") + (port - 80)
    }

    /// All has come right, so what was excused no longer is.
    pub fn settle(&mut self) {
        if matches!(self.story, Story::Settling | Story::Moving) && self.balancer.is_some() {
            self.story = Story::Settled;
        }
        if self.balancer.is_some() {
            self.entitlement = 0;
        }
        self.lately_allowed.clear();
        self.lately_named.clear();
        self.lately_unwanted = false;
        self.remember();
    }

    fn remember(&mut self) {
        self.lately_allowed.extend(CLIENTS.filter(|client| self.access.admits(*client)));
        self.lately_named.extend(self.named);
        self.lately_unwanted |= !self.wants_balancer();
    }

    /// As a merge patch.
    pub fn manifest(&self) -> Value {
        let name = format!("web-{}", self.serial);
        let https = |port, secret: &str| {
            self.ports.contains(&port).then(|| json!({"protocol": "https", "tls-secret-name": secret}).to_string())
        };
        let mut given = json!({
            "tags": name, "default-algorithm": self.algorithm, "throttle": self.throttle.to_string(),
            "preserve": self.preserves.to_string(), "nodebalancer-id": self.named.map(|id| id.to_string()),
            "port-85": https(HTTPS, &name), "port-86": https(UNSERVABLE, "missing"),
            "firewall-acl": null, "firewall-id": null,
        });
        match self.access {
            Access::Open => {}
            Access::List(client) => {
                given["firewall-acl"] = json!({"allowList": {"ipv4": [network(client)]}}).to_string().into();
            }
            Access::UsersFirewall(id) => given["firewall-id"] = id.to_string().into(),
        }
        for (key, typed) in self.typos.as_object().into_iter().flatten() {
            given[key] = typed.clone();
        }
        let port = |port: &u16| json!({"name": format!("p{port}"), "port": port, "nodePort": self.node_port(*port)});
        let kind = if self.story == Story::NodePort { "NodePort" } else { "LoadBalancer" };
        json!({
            "apiVersion": "v1", "kind": "Service",
            "metadata": {"namespace": "default", "name": name, "annotations": annotations(&given)["metadata"]["annotations"]},
            "spec": {"type": kind, "ports": Vec::from_iter(self.ports.iter().map(port))},
        })
    }

    /// `more` is merged into its manifest.
    pub fn create(&mut self, world: &World, more: &Value) {
        self.renew_certificate(world);
        self.note("is created");
        let manifest = merged(&merged(&json!({}), &self.manifest()), more);
        world.cluster.create("services", manifest);
        self.digits = self.uid(world).rsplit('-').next().unwrap_or_default().into();
    }

    pub fn uid(&self, world: &World) -> String {
        let stored = world.cluster.get("services", &self.key());
        stored.and_then(|it| it["metadata"]["uid"].as_str().map(String::from)).unwrap_or_default()
    }

    pub fn apply(&mut self, world: &World, what: &str) {
        self.note(what);
        let mut patch = self.manifest();
        // As the real API server does.
        if self.story == Story::NodePort {
            patch["status"] = json!({"loadBalancer": {"ingress": null}});
        }
        world.cluster.patch("services", &self.key(), &patch);
    }

    pub fn delete(&mut self, world: &World) {
        self.story = Story::Deleted;
        self.note("is deleted");
        world.cluster.delete("services", &self.key());
    }

    pub fn type_record(&mut self, world: &World, record: &Value) {
        self.note(&format!("has {record} typed over its annotation"));
        world.cluster.patch(
            "services",
            &self.key(),
            &json!({"metadata": {"annotations": {RECORD: record.to_string()}}}),
        );
    }

    pub fn hold_up_move(&mut self) {
        self.ports.insert(UNSERVABLE);
        self.story = Story::Stuck;
    }

    /// A move that was not held up may have gone through, and then stays.
    pub fn call_off(&mut self, world: &World) {
        if self.story == Story::Moving {
            self.due = None;
        }
        self.story = Story::Settling;
        self.named = None;
        self.typos = Value::Null;
        self.ports.remove(&UNSERVABLE);
        self.apply(world, "takes back what it asked for");
    }

    pub fn renew_certificate(&mut self, world: &World) {
        let pair = self_signed();
        let data = json!({"tls.crt": STANDARD.encode(&pair.certificate), "tls.key": STANDARD.encode(&pair.key)});
        if self.certificate.is_empty() {
            let metadata = json!({"namespace": "default", "name": format!("web-{}", self.serial)});
            world
                .cluster
                .create("secrets", json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data}));
        } else {
            self.note("has its certificate renewed");
            world.cluster.patch("secrets", &self.key(), &json!({"data": data}));
        }
        self.certificate = pair.certificate;
    }

    pub fn note(&mut self, what: &str) {
        self.remember();
        let Self { serial, story, ports, access, preserves, named, typos, balancer, .. } = self;
        let asked = format_args!("{ports:?} {access:?}, preserve {preserves}, names {named:?}, typed {typos}");
        trace::note("BALANCE", format_args!("web-{serial} on {balancer:?} {what}: {story:?} {asked}"));
    }
}
