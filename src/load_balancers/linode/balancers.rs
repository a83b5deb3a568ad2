//! Reading and changing NodeBalancers.

use std::{collections::BTreeMap, net::IpAddr, num::NonZeroU64};

use futures::{StreamExt, TryStreamExt, stream};
use http::Method;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};

use super::wire::{
    balancers as wire,
    balancers::{BalancerRow, ConfigRow, Created, NodeRow, VpcLinkRow},
};
use crate::{
    linode::{
        Client, Error, Scope, Turn, Written,
        endpoint::Endpoint,
        paging::ensure_none_mentions,
        writes::{Repeat, Write},
    },
    load_balancers::model::{
        Backend, Balancer, BalancerId, Config, Details, FirewallId, NewBalancer, PortKey, PortSpec, Stored,
    },
};

const PARALLEL_PORTS: usize = 4;

/// A port of an existing NodeBalancer, with what its requests must carry.
#[derive(Clone, Copy)]
pub struct PortAddress {
    pub balancer: BalancerId,
    pub config: u64,
    pub key: PortKey,
    pub backend_subnet: Option<u64>,
}

impl PortAddress {
    fn endpoint(self, route: &'static str) -> Endpoint {
        endpoint(route, self.balancer).at(self.config)
    }

    fn backend(self, backend: &Backend) -> Endpoint {
        self.endpoint("/nodebalancers/{id}/configs/{id}/nodes/{id}").at(backend.id.map_or(0, NonZeroU64::get))
    }
}

fn endpoint(route: &'static str, balancer: BalancerId) -> Endpoint {
    Endpoint::single(route, Scope::NodeBalancers).at(balancer.0)
}

fn collection(route: &'static str, balancer: BalancerId) -> Endpoint {
    Endpoint::paged(route, Scope::NodeBalancers).at(balancer.0)
}

/// Linode allows ten of these requests a minute.
fn reserved(ip: IpAddr) -> Endpoint {
    Endpoint { has_own_limit: true, ..Endpoint::single("/networking/reserved/ips/{id}", Scope::Ips).at(ip) }
}

fn backends_in(mut rows: Vec<NodeRow>) -> Vec<Backend> {
    // A row on two pages would look like a duplicate backend, and be removed.
    rows.sort_by_key(|row| row.id);
    rows.dedup_by_key(|row| row.id);
    let mut backends = Vec::from_iter(rows.into_iter().map(Backend::from));
    backends.shrink_to_fit();
    backends
}

impl Client {
    /// Every NodeBalancer, or at least the one with this label.
    ///
    /// An unreadable one is left out, unless it mentions one of `clues`, such as a Service's label or address.
    pub async fn balancers(&self, turn: &Turn, label: Option<&str>, clues: &[String]) -> Result<Vec<Balancer>, Error> {
        let filter = label.map_or(json!({}), |label| json!({ "label": label }));
        let endpoint = Endpoint::paged("/nodebalancers", Scope::NodeBalancers);
        let (rows, odd_rows) = self.collect_readable::<BalancerRow>(turn, endpoint, filter).await?;
        ensure_none_mentions(&odd_rows, clues)?;
        Ok(rows.into_iter().map(Balancer::from).collect())
    }

    /// `None` is Linode's own 404.
    pub async fn balancer(&self, turn: &Turn, id: BalancerId) -> Result<Option<Balancer>, Error> {
        match self.object::<BalancerRow>(turn, endpoint("/nodebalancers/{id}", id)).await.map(Balancer::from) {
            Ok(balancer) if balancer.id == id => Ok(Some(balancer)),
            Ok(other) => Err(Error::Decode(format!("asked for NodeBalancer {id}, got {}", other.id))),
            Err(Error::NotFound) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// The ports with their settings, and without their backends. It is one request, however many there are.
    pub async fn ports(&self, turn: &Turn, id: BalancerId) -> Result<BTreeMap<PortKey, Config>, Error> {
        let rows: Vec<ConfigRow> = self.collect(turn, collection("/nodebalancers/{id}/configs", id)).await?;
        Ok(rows.into_iter().map(ConfigRow::into_config).collect())
    }

    pub async fn backends(&self, turn: &Turn, id: BalancerId, config: u64) -> Result<Vec<Backend>, Error> {
        Ok(backends_in(self.node_rows(turn, id, config).await?))
    }

    async fn node_rows(&self, turn: &Turn, id: BalancerId, config: u64) -> Result<Vec<NodeRow>, Error> {
        self.collect(turn, collection("/nodebalancers/{id}/configs/{id}/nodes", id).at(config)).await
    }

    pub async fn balancer_details(&self, turn: &Turn, id: BalancerId) -> Result<Details, Error> {
        let configs = self.ports(turn, id).await?;
        let with_backends = async |(key, mut config): (PortKey, Config)| {
            let rows = self.node_rows(turn, id, config.id).await?;
            let outside_vpc = rows.iter().any(NodeRow::is_outside_vpc);
            config.set_backends(backends_in(rows));
            Ok::<_, Error>((key, config, outside_vpc))
        };
        let ports: Vec<_> = stream::iter(configs).map(with_backends).buffered(PARALLEL_PORTS).try_collect().await?;
        let mut backend_subnet = None;
        // No NodeBalancer mixes kinds of backend, so one that is outside a VPC saves this request.
        if !ports.iter().any(|(.., outside_vpc)| *outside_vpc) {
            let links: Vec<VpcLinkRow> = self.collect(turn, collection("/nodebalancers/{id}/vpcs", id)).await?;
            backend_subnet = links.iter().find(|link| link.is_backend()).map(|link| link.subnet_id);
        }
        let configs = ports.into_iter().map(|(key, config, _)| (key, config)).collect();
        Ok(Details { backend_subnet, configs, ..Details::default() })
    }

    pub async fn create_balancer(
        &self,
        turn: &Turn,
        new: &NewBalancer,
        firewall: Option<FirewallId>,
    ) -> Written<Balancer> {
        let endpoint = Endpoint::single("/nodebalancers", Scope::NodeBalancers);
        let write = Write {
            method: Method::POST,
            endpoint,
            body: wire::balancer_body(new, firewall),
            repeat: Repeat::IfRefused,
        };
        self.write::<BalancerRow>(turn, write).await.map(Balancer::from)
    }

    pub async fn update_balancer(&self, turn: &Turn, id: BalancerId, tags: &[String], throttle: u8) -> Written<Stored> {
        let body = json!({ "tags": tags, "client_conn_throttle": throttle });
        let written = self.put_for::<BalancerRow>(turn, endpoint("/nodebalancers/{id}", id), body).await;
        written.map(Balancer::from).map(|Balancer { tags, throttle, .. }| Stored::Balancer { tags, throttle })
    }

    pub async fn tag_balancer(&self, turn: &Turn, id: BalancerId, tags: &[String]) -> Written<()> {
        self.put(turn, endpoint("/nodebalancers/{id}", id), json!({ "tags": tags })).await
    }

    pub async fn delete_balancer(&self, turn: &Turn, id: BalancerId) -> Written<()> {
        self.delete(turn, endpoint("/nodebalancers/{id}", id)).await
    }

    /// What a reserved address is assigned to, in words.
    pub async fn holder_of(&self, turn: &Turn, ip: IpAddr) -> Result<Option<String>, Error> {
        Ok(self.object::<wire::ReservedRow>(turn, reserved(ip)).await?.holder())
    }

    /// An address that is not reserved counts as done.
    pub async fn unreserve(&self, turn: &Turn, ip: IpAddr) -> Written<()> {
        match self.delete(turn, reserved(ip)).await {
            Written::Refused(Error::NotFound) => Written::Done(()),
            other => other,
        }
    }

    pub async fn open_port(&self, turn: &Turn, balancer: BalancerId, key: PortKey, spec: &PortSpec) -> Written<Stored> {
        let endpoint = endpoint("/nodebalancers/{id}/configs", balancer);
        self.post_for::<ConfigRow>(turn, endpoint, wire::config_body(key, spec)).await.map(Stored::from)
    }

    pub async fn configure_port(&self, turn: &Turn, port: PortAddress, spec: &PortSpec) -> Written<Stored> {
        let endpoint = port.endpoint("/nodebalancers/{id}/configs/{id}");
        self.put_for::<ConfigRow>(turn, endpoint, wire::config_body(port.key, spec)).await.map(Stored::from)
    }

    pub async fn close_port(&self, turn: &Turn, port: PortAddress) -> Written<()> {
        self.delete(turn, port.endpoint("/nodebalancers/{id}/configs/{id}")).await
    }

    pub async fn rebuild_port(
        &self,
        turn: &Turn,
        port: PortAddress,
        spec: &PortSpec,
        backends: &[Backend],
    ) -> Written<Stored> {
        let body = wire::rebuild_body(port.key, spec, backends, port.backend_subnet);
        self.post_for::<ConfigRow>(turn, port.endpoint("/nodebalancers/{id}/configs/{id}/rebuild"), body)
            .await
            .map(Stored::from)
    }

    pub async fn add_backend(&self, turn: &Turn, port: PortAddress, backend: &Backend) -> Written<u64> {
        let body = wire::node_body(port.key, backend, port.backend_subnet);
        self.post(turn, port.endpoint("/nodebalancers/{id}/configs/{id}/nodes"), body).await
    }

    pub async fn restore_backend(&self, turn: &Turn, port: PortAddress, backend: &Backend) -> Written<Stored> {
        let body = wire::node_body(port.key, backend, port.backend_subnet);
        let written = self.put_for::<NodeRow>(turn, port.backend(backend), body).await;
        written.map(|row| Stored::Backend { standard: Backend::from(row).standard })
    }

    pub async fn remove_backend(&self, turn: &Turn, port: PortAddress, backend: &Backend) -> Written<()> {
        self.delete(turn, port.backend(backend)).await
    }

    /// Returns the ID of what was made.
    pub async fn post(&self, turn: &Turn, endpoint: Endpoint, body: Value) -> Written<u64> {
        self.post_for::<Created>(turn, endpoint, body).await.map(|created| created.id)
    }

    async fn post_for<T: DeserializeOwned>(&self, turn: &Turn, endpoint: Endpoint, body: Value) -> Written<T> {
        self.write(turn, Write { method: Method::POST, endpoint, body, repeat: Repeat::IfRefused }).await
    }

    pub async fn put(&self, turn: &Turn, endpoint: Endpoint, body: Value) -> Written<()> {
        self.put_for::<IgnoredAny>(turn, endpoint, body).await.map(drop)
    }

    pub async fn put_for<T: DeserializeOwned>(&self, turn: &Turn, endpoint: Endpoint, body: Value) -> Written<T> {
        self.write(turn, Write { method: Method::PUT, endpoint, body, repeat: Repeat::Safe }).await
    }

    /// A 404 stays an error: in another account everything is absent.
    pub async fn delete(&self, turn: &Turn, endpoint: Endpoint) -> Written<()> {
        let write = Write { method: Method::DELETE, endpoint, body: Value::Null, repeat: Repeat::Safe };
        self.write::<IgnoredAny>(turn, write).await.map(drop)
    }
}
