//! Services of type LoadBalancer, and a ledger that tells whether each has had exactly the NodeBalancers that it should.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use serde_json::{Value, json};

use super::linode::balancing::{Balancer, Balancing};

pub const ROLE: &str = "manifests/components/load-balancers/rbac.yaml";
pub const ENABLED: &str = "--controllers=*,service";
pub const PREFIX: &str = "service.beta.kubernetes.io/linode-loadbalancer-";
pub const FINALIZER: &str = "service.kubernetes.io/load-balancer-cleanup";
pub const RECORD: &str = "node.k8s.linode.com/nodebalancer";

/// A merge patch. The keys lack [`PREFIX`], and null removes one.
pub fn annotations(given: &Value) -> Value {
    let pairs = given.as_object().into_iter().flatten();
    let full: serde_json::Map<_, _> =
        pairs.map(|(suffix, value)| (format!("{PREFIX}{suffix}"), value.clone())).collect();
    json!({"metadata": {"annotations": full}})
}

/// Each like `80/tcp` or `53/udp`. The API server picks the node ports.
pub fn ports(ports: &[impl AsRef<str>]) -> Value {
    let port = |text: &str| {
        let (number, protocol) = text.split_once('/').expect("a port like 80/tcp");
        let number: u16 = number.parse().expect("a port like 80/tcp");
        json!({"name": format!("{protocol}-{number}"), "port": number, "protocol": protocol.to_uppercase()})
    };
    ports.iter().map(|text| port(text.as_ref())).collect()
}

/// In the namespace `default`.
pub fn load_balancer(name: &str, exposed: &[impl AsRef<str>], given: &Value) -> Value {
    let metadata =
        json!({"name": name, "namespace": "default", "annotations": annotations(given)["metadata"]["annotations"]});
    json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": {"type": "LoadBalancer", "ports": ports(exposed)}})
}

/// The one that the Service's status names.
pub fn balancer_of<'a>(account: &'a Balancing, service: &Value) -> Result<&'a Balancer> {
    let hostname = &service["status"]["loadBalancer"]["ingress"][0]["hostname"];
    let named = account.balancers.values().find(|balancer| balancer.row["hostname"] == *hostname);
    named.with_context(|| format!("the status of {} names no NodeBalancer", service["metadata"]["name"]))
}

/// What a test asks of the cluster next.
pub enum Order {
    Create(Value),
    Patch(Value),
    Delete,
}

struct Asked {
    exists: bool,
    is_load_balancer: bool,
    ports: Vec<String>,
    /// The third byte of the only network that is let in. One that has it keeps one for life.
    allowed: Option<u8>,
    /// How many NodeBalancers it may have been given so far.
    entitlement: usize,
}

/// Makes up random changes to Services, each of which tags its NodeBalancers with its name.
#[derive(Default)]
pub struct Ledger {
    services: BTreeMap<String, Asked>,
}

impl Ledger {
    const MOST_AT_ONCE: usize = 5;

    /// The Service's name and what to do to it.
    pub fn next_order(&mut self, random: &mut Rng) -> (String, Order) {
        let live = Vec::from_iter(self.services.iter().filter(|(_, it)| it.exists).map(|(name, _)| name.clone()));
        let ports = |random: &mut Rng| {
            let numbers = BTreeSet::from_iter((0..random.u8(1..=3)).map(|_| random.u16(80..85)));
            Vec::from_iter(numbers.iter().map(|number| format!("{number}/tcp")))
        };
        let Some(name) = live.get(random.usize(..Self::MOST_AT_ONCE)) else {
            let name = format!("web-{}", self.services.len());
            let allowed = random.bool().then_some(0);
            let asked = Asked { exists: true, is_load_balancer: true, ports: ports(random), allowed, entitlement: 1 };
            let mut service = load_balancer(&name, &asked.ports, &json!({"tags": name}));
            if let Some(allowed) = allowed {
                service["metadata"]["annotations"][format!("{PREFIX}firewall-acl")] = acl(allowed).into();
            }
            self.services.insert(name.clone(), asked);
            return (name, Order::Create(service));
        };
        let asked = self.services.get_mut(name).expect("it was just listed");
        let order = match (random.u8(..10), &mut asked.allowed) {
            (0 | 1, _) => {
                asked.exists = false;
                Order::Delete
            }
            (2, _) => {
                asked.is_load_balancer = !asked.is_load_balancer;
                asked.entitlement += usize::from(asked.is_load_balancer);
                Order::Patch(
                    json!({"spec": {"type": if asked.is_load_balancer { "LoadBalancer" } else { "NodePort" }}}),
                )
            }
            (3..6, _) => {
                asked.ports = ports(random);
                Order::Patch(json!({"spec": {"ports": self::ports(&asked.ports)}}))
            }
            (6..8, Some(allowed)) => {
                *allowed = random.u8(..);
                Order::Patch(annotations(&json!({"firewall-acl": acl(*allowed)})))
            }
            _ => {
                let algorithm = ["roundrobin", "leastconn", "source"][random.usize(..3)];
                Order::Patch(annotations(
                    &json!({"default-algorithm": algorithm, "throttle": random.u8(..20).to_string()}),
                ))
            }
        };
        (name.clone(), order)
    }

    /// For a NodeBalancer that is deleted behind the controller's back.
    pub fn allow_another(&mut self, balancer: &Balancer) {
        if let Some(asked) = self.services.get_mut(owner(&balancer.row)) {
            asked.entitlement += 1;
        }
    }

    /// What must hold at any time: no second NodeBalancer, so no new address, and no moment without the firewall.
    pub fn check(&self, account: &Balancing) -> Result<()> {
        for (name, asked) in &self.services {
            let made = Vec::from_iter(account.created.iter().filter(|row| owner(row) == name).map(|row| &row["id"]));
            ensure!(made.len() <= asked.entitlement, "{name} has been given the NodeBalancers {made:?}");
            let existing = account.balancers.values().filter(|balancer| owner(&balancer.row) == name).count();
            ensure!(existing <= 1, "{name} has {existing} NodeBalancers");
            let was_open = made.iter().any(|id| id.as_u64().is_some_and(|id| account.once_open.contains(&id)));
            ensure!(asked.allowed.is_none() || !was_open, "{name} has been open to everyone");
        }
        Ok(())
    }

    /// What must hold in the end, and does not yet. `backends` are the addresses of the Nodes that count.
    pub fn unsettled(&self, account: &Balancing, services: &[&Value], backends: &BTreeSet<String>) -> Vec<String> {
        let mut faults = Vec::new();
        for (name, asked) in &self.services {
            let service = services.iter().find(|service| service["metadata"]["name"] == **name).copied();
            faults.extend(asked.check(name, account, service, backends).err().map(|fault| format!("{name}: {fault}")));
        }
        let is_attached = |id: &u64| account.balancers.values().any(|balancer| balancer.firewall == Some(*id));
        faults.extend(
            account.firewalls.keys().filter(|id| !is_attached(id)).map(|id| format!("firewall {id} is orphaned")),
        );
        faults
    }
}

impl Asked {
    fn check(
        &self,
        name: &str,
        account: &Balancing,
        service: Option<&Value>,
        backends: &BTreeSet<String>,
    ) -> Result<()> {
        if !(self.exists && self.is_load_balancer) {
            ensure!(account.balancers.values().all(|it| owner(&it.row) != name), "its NodeBalancer is orphaned");
            ensure!(self.exists == service.is_some(), "it still exists");
            let metadata = service.map_or(&Value::Null, |service| &service["metadata"]);
            ensure!(
                metadata["finalizers"][0].is_null() && metadata["annotations"][RECORD].is_null(),
                "it is still marked"
            );
            return Ok(());
        }
        let service = service.context("it is gone")?;
        let balancer = balancer_of(account, service)?;
        let annotation = |suffix: &str, default| {
            service["metadata"]["annotations"][format!("{PREFIX}{suffix}")].as_str().unwrap_or(default)
        };
        ensure!(owner(&balancer.row) == name, "its status names another's NodeBalancer");
        ensure!(service["metadata"]["finalizers"][0] == FINALIZER, "it has no finalizer");
        ensure!(
            balancer.row["client_conn_throttle"] == annotation("throttle", "0").parse::<u8>()?,
            "the throttle differs"
        );
        ensure!(balancer.ports() == self.ports, "it has the ports {:?}, not {:?}", balancer.ports(), self.ports);
        for (port, spec) in self.ports.iter().zip(service["spec"]["ports"].as_array().into_iter().flatten()) {
            let config = balancer.port(port).context("the port is there")?;
            let mut found = Vec::from_iter(config.nodes.values().map(|node| node.address.clone()));
            let mut wanted = Vec::from_iter(backends.iter().map(|ip| format!("{ip}:{}", spec["nodePort"])));
            found.sort_unstable();
            wanted.sort_unstable();
            ensure!(found == wanted, "{port} has {} backends for {} Nodes, or other ones", found.len(), wanted.len());
            ensure!(config.row["algorithm"] == annotation("default-algorithm", "roundrobin"), "the algorithm differs");
            let client = [10, 200, self.allowed.unwrap_or(0), 1];
            ensure!(account.admits(balancer, port, client.into()), "{port} shuts out {client:?}");
        }
        Ok(())
    }
}

fn acl(allowed: u8) -> String {
    json!({"allowList": {"ipv4": [format!("10.200.{allowed}.0/24")]}}).to_string()
}

fn owner(row: &Value) -> &str {
    row["tags"][1].as_str().unwrap_or_default()
}
