//! Creates, changes and deletes LoadBalancer Services, and checks their NodeBalancers and firewalls each second.

use anyhow::{Result, ensure};
use fastrand::Rng;
use futures::future::LocalBoxFuture;
use k8s_openapi::api::core::v1::{Node, Service};
use kube::{
    Api, Client,
    api::{ListParams, Patch},
};
use serde_json::{Value, from_value, json};

use crate::{
    machine::Machine,
    support::{
        Cluster, Launch, Linode, NodeView,
        services::{ENABLED, Ledger, Order, ROLE},
    },
    topic::{Stage, Topic},
};

pub struct LoadBalancers<'a> {
    linode: &'a Linode,
    random: Rng,
    nodes: Api<Node>,
    services: Api<Service>,
    ledger: Ledger,
    /// One that the API server has not confirmed, because it was down.
    pending: Option<(String, Order)>,
}

impl<'a> LoadBalancers<'a> {
    pub async fn new(cluster: &Cluster, stage: &Stage<'a>) -> Result<Self> {
        cluster.apply(ROLE)?;
        let client: Client = cluster.client().await?;
        Ok(Self {
            linode: stage.linode,
            random: stage.random.clone(),
            nodes: Api::all(client.clone()),
            services: Api::default_namespaced(client),
            ledger: Ledger::default(),
            pending: None,
        })
    }

    async fn send_pending(&mut self) -> Result<()> {
        let Some((name, order)) = &self.pending else { return Ok(()) };
        let result = match order {
            Order::Create(service) => {
                self.services.create(&Default::default(), &from_value(service.clone())?).await.map(drop)
            }
            Order::Patch(patch) => self.services.patch(name, &Default::default(), &Patch::Merge(patch)).await.map(drop),
            Order::Delete => self.services.delete(name, &Default::default()).await.map(drop),
        };
        match result {
            // An earlier attempt took effect.
            Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => self.pending = None,
            Ok(()) => self.pending = None,
            Err(_) => {}
        }
        Ok(())
    }

    /// The Linode private address of each initialized Node whose instance exists and has one.
    async fn backends(&self) -> Result<std::collections::BTreeSet<String>> {
        let nodes = self.nodes.list(&ListParams::default()).await?;
        let counts =
            |node: &&Node| node.is_initialized() && node.provider_id().is_some_and(|id| id.starts_with("linode://"));
        Ok(self.linode.account(|account| {
            let instances = nodes.iter().filter(counts).filter_map(|node| account.get(Machine::id_of(node)));
            let private = instances.filter_map(|instance| instance.ipv4.iter().find(|ip| ip.starts_with("192.168.")));
            private.cloned().collect()
        }))
    }
}

impl Topic for LoadBalancers<'_> {
    fn launch(&self, launch: Launch) -> Launch {
        launch
            .arg(ENABLED)
            .arg("--disable-nodebalancer-vpc-backends")
            .arg("--leader-elect-resource-name=linode-node-ccm")
    }

    fn change(&mut self) -> LocalBoxFuture<'_, Result<()>> {
        Box::pin(async {
            self.pending.get_or_insert_with(|| self.ledger.next_order(&mut self.random));
            self.send_pending().await?;
            self.linode.account(|account| self.ledger.check(&account.balancing))
        })
    }

    fn unsettled(&mut self) -> LocalBoxFuture<'_, Result<Vec<String>>> {
        Box::pin(async {
            self.send_pending().await?;
            let services: Vec<Value> =
                self.services.list(&ListParams::default()).await?.iter().map(|it| json!(it)).collect();
            let backends = self.backends().await?;
            self.linode.account(|account| {
                self.ledger.check(&account.balancing)?;
                Ok(self.ledger.unsettled(&account.balancing, &Vec::from_iter(&services), &backends))
            })
        })
    }

    fn conclude(&self) -> Result<String> {
        let (created, left) = self.linode.account(|it| (it.balancing.created.len(), it.balancing.balancers.len()));
        ensure!(created > 0, "no NodeBalancer was created, so none was checked");
        let writes = self.linode.count(|request| request.is_write() && request.path.starts_with("/n"));
        Ok(format!("Services: {created} NodeBalancers created and {} deleted, in {writes} writes", created - left))
    }
}
