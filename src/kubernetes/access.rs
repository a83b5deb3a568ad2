//! Finds the cluster as kubectl does, or else as a pod does.

use std::{path::PathBuf, time::Duration};

use hyper_timeout::TimeoutConnector;
use hyper_util::{
    client::legacy::{self, connect::HttpConnector},
    rt::{TokioExecutor, TokioTimer},
};
use kube::{
    Client, Config,
    client::{Body, ConfigExt, retry::RetryPolicy},
    config::{KubeConfigOptions, Kubeconfig},
};
use tower::{BoxError, ServiceBuilder, retry::RetryLayer};

use crate::causes;

#[derive(Clone, Debug, Default)]
pub struct Access {
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
    pub server: Option<http::Uri>,
}

#[derive(Debug, thiserror::Error)]
pub enum AccessError {
    #[error("cannot use the kubeconfig: {0}. Check --kubeconfig, KUBECONFIG and --context")]
    Kubeconfig(String),
    #[error("no cluster found: pass --kubeconfig, set KUBECONFIG, or run in a pod with a service account ({0})")]
    NotFound(String),
    #[error("cannot set up the Kubernetes client: {0}")]
    Client(String),
}

impl Access {
    pub async fn client(&self) -> Result<Client, AccessError> {
        build(self.config().await?)
    }

    /// For calls that must end on time rather than succeed.
    pub async fn client_without_retries(&self) -> Result<Client, AccessError> {
        let mut config = self.config().await?;
        config.default_retry = false;
        build(config)
    }

    async fn config(&self) -> Result<Config, AccessError> {
        let named_in_environment = std::env::var_os("KUBECONFIG").is_some_and(|paths| !paths.is_empty());
        let mut config = if self.kubeconfig.is_some() || self.context.is_some() || named_in_environment {
            let unusable = |error| AccessError::Kubeconfig(causes(&error));
            let file =
                self.kubeconfig.as_ref().map_or_else(Kubeconfig::read, Kubeconfig::read_from).map_err(unusable)?;
            let options = KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
            Config::from_custom_kubeconfig(file, &options).await.map_err(unusable)?
        } else {
            match (Config::infer().await, &self.server) {
                (Ok(config), _) => config,
                (Err(_), Some(server)) => Config::new(server.clone()),
                (Err(error), None) => return Err(AccessError::NotFound(causes(&error))),
            }
        };
        config.cluster_url = self.server.clone().unwrap_or(config.cluster_url);
        config.connect_timeout = Some(Duration::from_secs(10));
        // Ends a listing that hangs inside kube's watcher, where we can set no deadline.
        config.read_timeout = Some(Duration::from_secs(u64::from(super::watch::WATCH_SECONDS) + 30));
        let agent = http::HeaderValue::from_static(concat!(env!("CARGO_PKG_NAME"), "/", env!("CARGO_PKG_VERSION")));
        config.headers.push((http::header::USER_AGENT, agent));
        Ok(config)
    }
}

fn build(config: Config) -> Result<Client, AccessError> {
    let client = if config.proxy_url.is_some() { Client::try_from(config) } else { build_without_delay(config) };
    client.map_err(|error| AccessError::Client(causes(&error)))
}

/// kube's own stack, but with `TCP_NODELAY`. Without it the first request on each connection waits 40 ms for the
/// server to acknowledge the end of the TLS handshake, and a Node that joins a quiet cluster always needs a new one.
fn build_without_delay(config: Config) -> kube::Result<Client> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    let mut connector = TimeoutConnector::new(config.rustls_https_connector_with_connector(tcp)?);
    connector.set_connect_timeout(config.connect_timeout);
    connector.set_read_timeout(config.read_timeout);
    let http = legacy::Client::builder(TokioExecutor::new()).pool_timer(TokioTimer::new()).build::<_, Body>(connector);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.default_retry.then(|| RetryLayer::new(RetryPolicy::server_retry())))
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(http);
    Ok(Client::new(service, config.default_namespace))
}
