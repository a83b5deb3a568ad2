//! Finds the cluster as kubectl does, or else as a pod does.

use std::{error::Error, net::IpAddr, path::PathBuf};

use http::{HeaderValue, Uri, header::USER_AGENT};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use kube::{
    Client, Config,
    client::AuthError,
    config::{KubeConfigOptions, Kubeconfig, KubeconfigError},
};

use super::{
    connection::{self, Purpose},
    describe,
};
use crate::roots;

const AGENT: &str = concat!(env!("CARGO_PKG_NAME"), "/", env!("CARGO_PKG_VERSION"));

#[derive(Clone, Debug, Default)]
pub struct Access {
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
    pub server: Option<Uri>,
}

#[derive(Debug, thiserror::Error)]
pub enum AccessError {
    #[error("cannot use the kubeconfig: {0}. Check --kubeconfig, KUBECONFIG and --context")]
    Kubeconfig(String),
    #[error("no cluster found: pass --kubeconfig, set KUBECONFIG, or run in a pod with a service account ({0})")]
    NotFound(String),
    #[error("cannot set up the Kubernetes client: {0}")]
    Client(String),
    #[error("the kubeconfig's credential plugin {0:?} cannot be started: {1}. Install it, or put it on the PATH")]
    Plugin(String, String),
}

impl Access {
    pub async fn client(&self) -> Result<Client, AccessError> {
        self.connect(Purpose::General).await
    }

    /// For calls that must end on time rather than succeed.
    pub async fn client_without_retries(&self) -> Result<Client, AccessError> {
        self.connect(Purpose::Punctual).await
    }

    async fn connect(&self, purpose: Purpose) -> Result<Client, AccessError> {
        let (mut config, proxy) = self.locate().await?;
        if let (None, Ok(directories)) = (&config.root_cert, std::env::var("SSL_CERT_DIR")) {
            config.root_cert = Some(roots::of_system_and(&directories));
        }
        config.headers.push((USER_AGENT, HeaderValue::from_static(AGENT)));
        if let Some(proxy) = proxy.as_ref().filter(|_| purpose == Purpose::General) {
            tracing::info!(proxy = %proxy.uri(), server = %config.cluster_url, "using a proxy for the Kubernetes API");
        }
        connection::client(&config, proxy.as_ref(), purpose).map_err(|error| client_error(&config, &*error))
    }

    async fn locate(&self) -> Result<(Config, Option<Intercept>), AccessError> {
        let named_in_environment = std::env::var_os("KUBECONFIG").is_some_and(|paths| !paths.is_empty());
        let is_named = self.kubeconfig.is_some() || self.context.is_some() || named_in_environment;
        let unusable = match self.read_kubeconfig().await {
            Ok(config) => {
                let proxy = proxy_of_kubeconfig(&config)?;
                return Ok((config, proxy));
            }
            Err(error) if is_named => return Err(AccessError::Kubeconfig(describe(&error))),
            Err(error) => describe(&error),
        };
        let config = match (Config::incluster(), self.server.clone()) {
            (Ok(config), None) => config,
            (Ok(mut config), Some(server)) => {
                config.cluster_url = server;
                config
            }
            (Err(_), Some(server)) => Config::new(server),
            (Err(error), None) => return Err(AccessError::NotFound(format!("{unusable}; {}", describe(&error)))),
        };
        let proxy = proxy_unless_loopback(&Matcher::from_env(), &config.cluster_url);
        Ok((config, proxy))
    }

    async fn read_kubeconfig(&self) -> Result<Config, KubeconfigError> {
        let mut file = self.kubeconfig.as_ref().map_or_else(Kubeconfig::read, Kubeconfig::read_from)?;
        // Before loading, so that NO_PROXY is matched against the server that we will call.
        if let Some(server) = &self.server {
            for cluster in file.clusters.iter_mut().filter_map(|named| named.cluster.as_mut()) {
                cluster.server = Some(server.to_string());
            }
        }
        let options = KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        Config::from_custom_kubeconfig(file, &options).await
    }
}

/// kube's error for a plugin that is not installed does not name it.
fn client_error(config: &Config, error: &(dyn Error + 'static)) -> AccessError {
    let plugin = config.auth_info.exec.as_ref().and_then(|exec| exec.command.as_ref());
    for cause in std::iter::successors(Some(error), |&cause| cause.source()) {
        if let (Some(plugin), Some(AuthError::AuthExecStart(why))) = (plugin, cause.downcast_ref()) {
            return AccessError::Plugin(plugin.clone(), why.to_string());
        }
    }
    AccessError::Client(describe(error))
}

/// kube has already chosen between `proxy-url`, `HTTPS_PROXY` and `NO_PROXY`.
fn proxy_of_kubeconfig(config: &Config) -> Result<Option<Intercept>, AccessError> {
    let Some(url) = &config.proxy_url else { return Ok(None) };
    // The URL may hold a password, so it is not quoted.
    let unusable = |_| AccessError::Client("proxy-url or HTTPS_PROXY must be an http, https or socks5 URL".into());
    Ok(Matcher::builder().all(url.to_string()).build_strict().map_err(unusable)?.intercept(&config.cluster_url))
}

/// As in Go, loopback is never proxied: it is where k3s and Talos offer the API to a pod on the host network.
fn proxy_unless_loopback(proxies: &Matcher, server: &Uri) -> Option<Intercept> {
    let host = server.host()?.trim_matches(['[', ']']);
    if host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback()) {
        return None;
    }
    proxies.intercept(server)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pod_uses_the_proxy_for_all_but_loopback_and_no_proxy() {
        let proxies = Matcher::builder().https("proxy.test:3128").no("10.96.0.0/12, .internal").build_lossy();
        for (server, proxied) in [
            ("https://192.0.2.1:6443", true),
            ("https://api.example.com", true),
            ("https://10.96.0.1", false),
            ("https://api.internal:6443", false),
            ("https://127.0.0.1:6443", false),
            ("https://[::1]:6443", false),
            ("https://localhost:7445", false),
        ] {
            assert_eq!(proxy_unless_loopback(&proxies, &server.parse().unwrap()).is_some(), proxied, "{server}");
        }
    }
}
