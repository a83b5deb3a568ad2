//! Single GETs with their rows and headers as they came, for `doctor` to hold against what this client assumes.

use std::{cell::RefCell, rc::Rc};

use futures::future::LocalBoxFuture;
use http::HeaderMap;
use k8s_openapi::jiff::{Timestamp, fmt::rfc2822};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tracing::{instrument::WithSubscriber, subscriber::NoSubscriber};

use super::{
    Bucket, Client, Connection, Error, Lane, Reply, Scope, Transport, TransportError, Turn,
    client::Request,
    endpoint::Endpoint,
    paging::PAGE_SIZE,
    reply::rate_report,
    transport::Http,
    wire::{self, Page},
};
use crate::{
    causes,
    load_balancers::linode::wire::{
        balancers::{BalancerRow, ConfigRow, NodeRow},
        firewalls::FirewallRow,
    },
};

#[derive(Clone, Copy, Debug)]
pub enum Call {
    Profile,
    Instances,
    Instance(u64),
    Configs(u64),
    Config { instance: u64, config: u64 },
    Interfaces(u64),
    Ips(u64),
    Vlans,
    Vpcs,
    VpcIpv4s,
    VpcIpv6s,
    Events,
    NodeBalancers,
    BalancerConfigs(u64),
    Backends { balancer: u64, config: u64 },
    Firewalls,
}

impl Call {
    /// Its endpoint, and whether the controller could read a row of it.
    fn describe(self) -> (Endpoint, fn(&Value) -> bool) {
        match self {
            Self::Profile => (Endpoint::single("/profile", None), decodes::<wire::Profile>),
            Self::Instances => (Endpoint::paged("/linode/instances", Scope::Linodes), decodes::<wire::Instance>),
            Self::Instance(id) => {
                (Endpoint::single("/linode/instances/{id}", Scope::Linodes).at(id), decodes::<wire::Instance>)
            }
            Self::Configs(id) => {
                (Endpoint::paged("/linode/instances/{id}/configs", Scope::Linodes).at(id), decodes::<wire::Config>)
            }
            Self::Config { instance, config } => {
                let endpoint = Endpoint::single("/linode/instances/{id}/configs/{id}", Scope::Linodes);
                (endpoint.at(instance).at(config), decodes::<wire::Config>)
            }
            Self::Interfaces(id) => (
                Endpoint::single("/linode/instances/{id}/interfaces", Scope::Linodes).at(id),
                decodes::<wire::InterfaceList>,
            ),
            Self::Ips(id) => {
                (Endpoint::single("/linode/instances/{id}/ips", Scope::Linodes).at(id), decodes::<wire::Ips>)
            }
            Self::Vlans => (Endpoint::paged("/networking/vlans", Scope::Linodes), decodes::<wire::Vlan>),
            Self::Vpcs => (Endpoint::paged("/vpcs", None), decodes::<wire::VpcRow>),
            Self::VpcIpv4s => (Endpoint::paged("/vpcs/ips", Scope::Ips), decodes::<wire::VpcIp>),
            Self::VpcIpv6s => (Endpoint::paged("/vpcs/ipv6s", Scope::Ips), decodes::<wire::VpcIp>),
            Self::Events => (Endpoint::paged("/account/events", Scope::Events), decodes::<wire::Event>),
            Self::NodeBalancers => (Endpoint::paged("/nodebalancers", Scope::NodeBalancers), decodes::<BalancerRow>),
            Self::BalancerConfigs(id) => {
                (Endpoint::paged("/nodebalancers/{id}/configs", Scope::NodeBalancers).at(id), decodes::<ConfigRow>)
            }
            Self::Backends { balancer, config } => {
                let endpoint = Endpoint::paged("/nodebalancers/{id}/configs/{id}/nodes", Scope::NodeBalancers);
                (endpoint.at(balancer).at(config), decodes::<NodeRow>)
            }
            Self::Firewalls => (Endpoint::paged("/networking/firewalls", Scope::Firewalls), decodes::<FirewallRow>),
        }
    }
}

fn decodes<T: DeserializeOwned>(row: &Value) -> bool {
    serde_json::from_str::<T>(&row.to_string()).is_ok()
}

/// One reply.
#[derive(Clone)]
pub struct Sample {
    pub route: &'static str,
    pub bucket: Bucket,
    /// The first page of a collection, or the one object.
    pub rows: Result<Vec<Value>, Error>,
    /// How many of them the controller could not read.
    pub unreadable: usize,
    pub rate_limit: Option<u32>,
    /// `X-OAuth-Scopes`.
    pub scopes: Option<String>,
    /// By Linode's clock, if the reply says.
    pub sent: Timestamp,
}

pub struct Inspector {
    client: Rc<Client>,
    last_headers: Rc<RefCell<HeaderMap>>,
}

impl Inspector {
    pub fn new(mut connection: Connection) -> Result<Self, Error> {
        let http = Http::new(&connection.base_url, connection.roots.take());
        let last_headers = Rc::<RefCell<HeaderMap>>::default();
        let tap =
            Tap { http: http.map_err(|error| Error::Transport(causes(&error)))?, last_headers: last_headers.clone() };
        Ok(Self { client: Rc::new(Client::over(Box::new(tap), connection)), last_headers })
    }

    /// For ordinary calls, within the same budget.
    pub fn client(&self) -> Rc<Client> {
        self.client.clone()
    }

    /// Exactly one request: a retry would hide what it is meant to show.
    pub async fn get(&mut self, call: Call, filter: Option<&Value>) -> Sample {
        let (endpoint, is_readable) = call.describe();
        let is_paged = endpoint.bucket == Bucket::Paged;
        let filter = filter.map(Value::to_string);
        let request =
            Request { filter: filter.as_deref(), page: is_paged.then_some((1, PAGE_SIZE)), ..Request::get(&endpoint) };
        let decode = |body: &[u8]| {
            if is_paged { Ok(Page::decode(body, false)?.rows) } else { Ok(vec![serde_json::from_slice(body)?]) }
        };
        // The client's warnings would repeat the report.
        let turn = Turn::waiting(Lane::Urgent);
        let rows = self.client.attempt(&turn, &request, &decode).with_subscriber(NoSubscriber::new()).await;
        tracing::debug!(
            path = endpoint.path,
            error = rows.as_ref().err().map(tracing::field::display),
            "Linode request"
        );
        let headers = self.last_headers.take();
        let text = |name| headers.get(name)?.to_str().ok();
        let sent = text("Date").and_then(|date| rfc2822::DateTimeParser::new().parse_timestamp(date).ok());
        Sample {
            route: endpoint.route,
            bucket: endpoint.bucket,
            unreadable: rows.iter().flatten().filter(|row| !is_readable(row)).count(),
            rows,
            rate_limit: rate_report(&headers).map(|report| report.limit),
            scopes: text("X-OAuth-Scopes").map(String::from),
            sent: sent.unwrap_or_else(Timestamp::now),
        }
    }
}

/// Keeps the headers of each reply, which the client does not hand on.
struct Tap {
    http: Http,
    last_headers: Rc<RefCell<HeaderMap>>,
}

impl Transport for Tap {
    fn send(&self, request: http::Request<Vec<u8>>) -> LocalBoxFuture<'_, Result<Reply, TransportError>> {
        Box::pin(async move {
            let reply = self.http.send(request).await?;
            self.last_headers.replace(reply.headers().clone());
            Ok(reply)
        })
    }
}
