//! The HTTP stack under kube's client. kube's own has neither HTTP/2 nor `TCP_NODELAY`.

use std::{error::Error, time::Duration};

use http::Uri;
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder};
use hyper_timeout::TimeoutConnector;
use hyper_util::{
    client::{
        legacy::{
            self,
            connect::{
                Connection, HttpConnector,
                proxy::{SocksV5, Tunnel},
            },
        },
        proxy::matcher::Intercept,
    },
    rt::{TokioExecutor, TokioTimer},
};
use kube::{
    Client, Config,
    client::{Body, ConfigExt, retry::RetryPolicy},
};
use tower::{BoxError, Service, ServiceBuilder, retry::RetryLayer};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A connection that has brought no byte for this long is closed, in use or not.
const SILENT_AFTER: Duration = Duration::from_secs(15);
/// Answered pings keep a connection open while the server is merely slow, as behind an admission webhook.
const PING_INTERVAL: Duration = Duration::from_secs(5);
/// What a watch that nobody reads can hold in memory. It must not use up the connection's window of 5 MiB.
const STREAM_WINDOW_BYTES: u32 = 256 * 1024;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    /// HTTP/2 where the server has it, and retries after 429, 503 and 504.
    General,
    /// Calls that must end on time rather than succeed. With HTTP/1.1, one that is given up takes its connection
    /// with it, so the next starts on a new one.
    Punctual,
}

pub(super) fn client(config: &Config, proxy: Option<&Intercept>, purpose: Purpose) -> Result<Client, BoxError> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    // Without it, the first request waits 40 ms for the server to acknowledge the end of the TLS handshake.
    tcp.set_nodelay(true);
    let Some(proxy) = proxy else { return client_over(tcp, config, purpose) };
    match proxy.uri().scheme_str().unwrap_or_default() {
        "http" | "https" => {
            let mut tunnel = Tunnel::new(proxy.uri().clone(), config.rustls_https_connector_with_connector(tcp)?);
            if let Some(credentials) = proxy.basic_auth() {
                tunnel = tunnel.with_auth(credentials.clone());
            }
            client_over(tunnel, config, purpose)
        }
        "socks5" | "socks5h" => {
            let mut socks = SocksV5::new(proxy.uri().clone(), tcp);
            if let Some((user, password)) = proxy.raw_auth() {
                socks = socks.with_auth(user.into(), password.into());
            }
            client_over(socks, config, purpose)
        }
        scheme => Err(format!("a proxy must be http, https or socks5, not {scheme}").into()),
    }
}

fn client_over<C>(route: C, config: &Config, purpose: Purpose) -> Result<Client, BoxError>
where
    C: Service<Uri> + Clone + Send + Sync + 'static,
    C::Response: Connection + hyper::rt::Read + hyper::rt::Write + Send + Unpin + 'static,
    C::Future: Send + 'static,
    C::Error: Error + Send + Sync + 'static,
{
    let mut tls = HttpsConnectorBuilder::new().with_tls_config(config.rustls_client_config()?).https_or_http();
    if let Some(name) = &config.tls_server_name {
        tls = tls.with_server_name_resolver(FixedServerNameResolver::new(name.clone().try_into()?));
    }
    let mut connector = TimeoutConnector::new(match purpose {
        Purpose::General => tls.enable_all_versions().wrap_connector(route),
        Purpose::Punctual => tls.enable_http1().wrap_connector(route),
    });
    connector.set_connect_timeout(Some(CONNECT_TIMEOUT));
    connector.set_read_timeout((purpose == Purpose::General).then_some(SILENT_AFTER));
    let http = legacy::Client::builder(TokioExecutor::new())
        .timer(TokioTimer::new())
        .pool_timer(TokioTimer::new())
        .http2_keep_alive_interval(PING_INTERVAL)
        .http2_keep_alive_while_idle(true)
        .http2_initial_stream_window_size(STREAM_WINDOW_BYTES)
        .build::<_, Body>(connector);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer((purpose == Purpose::General).then(|| RetryLayer::new(RetryPolicy::server_retry())))
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(http);
    Ok(Client::new(service, config.default_namespace.clone()))
}
