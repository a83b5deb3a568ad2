//! Serves `/metrics` on the first InternalIP of the Node that this pod runs on, where Prometheus looks for it.
//!
//! The downward API cannot pass that address: on a new cluster the Node has none until this pod has run. So the
//! address is polled, and the listener follows it.

use std::{
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use kube::{Api, Client, api::ListParams};
use tokio::{net::TcpListener, time::sleep};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::{
    kubernetes::{self, NodeObject},
    model::AddressType,
    runtime::telemetry::{Metrics, server},
};

const POLL: Duration = Duration::from_secs(10);

struct Listener {
    ip: IpAddr,
    _closes_on_drop: DropGuard,
}

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(transparent)]
    Kubernetes(#[from] kubernetes::Error),
    #[error("cannot listen on {0}: {1}")]
    Listen(SocketAddr, std::io::Error),
}

struct Server {
    nodes: Api<NodeObject>,
    node: String,
    port: u16,
    metrics: Arc<Metrics>,
    listener: Option<Listener>,
}

/// Never returns. A failure is logged and tried again, since metrics must not stop the controller.
pub async fn serve(client: Client, node: String, port: u16, metrics: Arc<Metrics>) {
    let mut server = Server { nodes: Api::all(client), node, port, metrics, listener: None };
    let mut logged = None;
    loop {
        let failure = server.follow_address().await.err().map(|error| error.to_string());
        if let Some(error) = &failure
            && failure != logged
        {
            tracing::warn!(error, "METRICS_NODE: cannot serve metrics on the Node's InternalIP; retrying");
        }
        logged = failure;
        sleep(POLL).await;
    }
}

impl Server {
    async fn follow_address(&mut self) -> Result<(), Error> {
        let wanted = self.internal_ip().await?;
        if wanted == self.listener.as_ref().map(|listener| listener.ip) {
            return Ok(());
        }
        self.listener = None;
        let Some(ip) = wanted else { return Ok(()) };
        let address = SocketAddr::new(ip, self.port);
        let socket = TcpListener::bind(address).await.map_err(|error| Error::Listen(address, error))?;
        let close = CancellationToken::new();
        let serving = axum::serve(socket, server::metrics_router(self.metrics.clone()));
        tokio::spawn(serving.with_graceful_shutdown(close.clone().cancelled_owned()).into_future());
        self.listener = Some(Listener { ip, _closes_on_drop: close.drop_guard() });
        tracing::info!(%address, "serving metrics on the Node's InternalIP");
        Ok(())
    }

    /// None before the Node is initialized, when its InternalIP is kubelet's guess and may be a public address.
    async fn internal_ip(&self) -> Result<Option<IpAddr>, kubernetes::Error> {
        // A list, because our role has no `get`.
        let by_name = ListParams::default().fields(&format!("metadata.name={}", self.node));
        let found = kubernetes::call(self.nodes.list(&by_name)).await?.items.pop();
        Ok(found.and_then(|object| object.into_parts().0.established(AddressType::Internal)))
    }
}
