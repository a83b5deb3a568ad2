//! A cluster with two Nodes, and shorthand for its Services and their NodeBalancers.

use std::ops::Deref;

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::{Secret, Service};
use kube::api::{Api, Patch, PatchParams};
use serde_json::{Value, from_value, json};

use crate::{
    scenario::settled_node,
    support::{
        Controller, Instance, Nic, World, eventually,
        linode::{
            Request,
            balancing::{Balancer, Balancing},
        },
        services::{self, ENABLED, ROLE},
        tls::KeyedCertificate,
    },
};

pub const OFFICE: &str = r#"{"allowList": {"ipv4": ["198.51.100.0/24"]}}"#;
pub const HTTPS: &str = r#"{"protocol": "https", "tls-secret-name": "tls"}"#;
pub const TWO_NODES: [&str; 2] = ["192.168.130.1", "192.168.130.2"];

pub struct Stage {
    world: World,
    pub services: Api<Service>,
}

impl Deref for Stage {
    type Target = World;

    fn deref(&self) -> &World {
        &self.world
    }
}

pub fn is_balancer_read(request: &Request) -> bool {
    !request.is_write() && (request.path.starts_with("/nodebalancers") || request.path.contains("/firewalls"))
}

impl Stage {
    pub async fn new() -> Result<Self> {
        let mut world = World::new().await?;
        world.cluster.apply(ROLE)?;
        let stage = Self { services: Api::default_namespaced(world.client.clone()), world };
        stage.join(1..=2).await?;
        Ok(stage)
    }

    /// A running controller, and the Service `web` with its NodeBalancer.
    pub async fn serving(ports: &[&str], annotations: Value) -> Result<(Controller, Self)> {
        let stage = Self::new().await?;
        stage.expose("web", ports, annotations).await?;
        let controller = stage.run(&[])?;
        stage.balancer("web").await?;
        Ok((controller, stage))
    }

    pub fn run(&self, flags: &[&str]) -> Result<Controller> {
        self.launch().arg(ENABLED).args(flags).spawn()
    }

    /// Ready Nodes whose first InternalIP is on a VLAN, and so of no use to a NodeBalancer.
    pub async fn join(&self, ids: impl IntoIterator<Item = u64> + Clone) -> Result<()> {
        for id in ids.clone() {
            let nics = [Nic::public(), Nic::vlan(&format!("10.9.0.{id}/24")), Nic::vpc(&format!("10.7.0.{id}"))];
            self.linode.add(Instance::new(id).private().nics(nics));
        }
        let node = |id| settled_node(id).node_ip(&format!("10.9.0.{id}")).ready("True");
        self.register_all(ids.into_iter().map(node)).await.map(drop)
    }

    pub async fn expose(&self, name: &str, ports: &[&str], annotations: Value) -> Result<Value> {
        self.expose_with(name, ports, annotations, json!({})).await
    }

    /// `spec` has more fields of the Service's spec.
    pub async fn expose_with(&self, name: &str, ports: &[&str], annotations: Value, spec: Value) -> Result<Value> {
        let mut service = services::load_balancer(name, ports, &annotations);
        for (key, value) in spec.as_object().into_iter().flatten() {
            service["spec"][key] = value.clone();
        }
        Ok(json!(self.services.create(&Default::default(), &from_value(service)?).await?))
    }

    pub async fn service(&self, name: &str) -> Result<Value> {
        Ok(json!(self.services.get(name).await?))
    }

    /// A merge patch of `web`.
    pub async fn change(&self, patch: Value) -> Result<()> {
        self.services.patch("web", &Default::default(), &Patch::Merge(patch)).await?;
        Ok(())
    }

    /// The same, of its status.
    pub async fn patch_status(&self, status: Value) -> Result<()> {
        self.services.patch_status("web", &Default::default(), &Patch::Merge(json!({"status": status}))).await?;
        Ok(())
    }

    pub async fn set(&self, annotations: Value) -> Result<()> {
        self.change(services::annotations(&annotations)).await
    }

    pub async fn set_ports(&self, ports: &[&str]) -> Result<()> {
        self.change(json!({"spec": {"ports": services::ports(ports)}})).await
    }

    /// Deletes the Service and waits until it is gone.
    pub async fn remove(&self, name: &str) -> Result<()> {
        self.services.delete(name, &Default::default()).await?;
        self.gone(name).await
    }

    pub async fn gone(&self, name: &str) -> Result<()> {
        eventually(async || {
            ensure!(self.services.get_opt(name).await?.is_none(), "{name} still exists");
            Ok(())
        })
        .await
    }

    pub async fn store_secret(&self, pair: &KeyedCertificate) -> Result<()> {
        let secret = json!({
            "apiVersion": "v1", "kind": "Secret", "metadata": {"name": "tls"},
            "stringData": {"tls.crt": pair.certificate, "tls.key": pair.key},
        });
        let secrets = Api::<Secret>::default_namespaced(self.client.clone());
        secrets.patch("tls", &PatchParams::apply("test").force(), &Patch::Apply(secret)).await?;
        Ok(())
    }

    pub fn account<T>(&self, look: impl FnOnce(&mut Balancing) -> T) -> T {
        self.linode.account(|account| look(&mut account.balancing))
    }

    /// A write by somebody else.
    pub fn edit(&self, method: &str, path: &str, body: &Value) -> Value {
        self.linode.account(|account| account.edit(method, path, body))
    }

    /// A firewall of the user's own, which lets nobody in.
    pub fn users_firewall(&self) -> u64 {
        let body = json!({"label": "office", "rules": {"inbound_policy": "DROP", "outbound_policy": "ACCEPT"}});
        self.edit("POST", "/networking/firewalls", &body)["id"].as_u64().expect("it has an ID")
    }

    /// Waits until the Service's status names a NodeBalancer.
    pub async fn balancer(&self, name: &str) -> Result<Balancer> {
        self.until_balancer(name, |_, _| true).await
    }

    /// Waits until the controller has read back the new NodeBalancer of `web`, which the ports in its record show.
    /// An edit that raises no event must wait for this, or a reply from before the edit may arrive after it.
    pub async fn read_back(&self) -> Result<()> {
        eventually(async || {
            let record = self.service("web").await?["status"]["conditions"][0]["message"].to_string();
            ensure!(record.contains("/TCP"), "the record has no port: {record}");
            Ok(())
        })
        .await
    }

    /// Waits until the NodeBalancer of `web` satisfies `condition`.
    pub async fn web(&self, condition: impl Fn(&Balancer, &Balancing) -> bool) -> Result<Balancer> {
        self.until_balancer("web", condition).await
    }

    async fn until_balancer(&self, name: &str, condition: impl Fn(&Balancer, &Balancing) -> bool) -> Result<Balancer> {
        eventually(async || {
            let service = self.service(name).await?;
            self.account(|account| {
                let balancer = services::balancer_of(account, &service)?;
                ensure!(condition(balancer, account), "{name} has {balancer:?}");
                Ok(balancer.clone())
            })
        })
        .await
    }

    /// The method and route of each write so far.
    pub fn writes(&self) -> Vec<String> {
        self.linode.writes().iter().map(|write| format!("{} {}", write.method, write.route)).collect()
    }
}
