//! The life of the controller process: start-up, terms as leader or standby, and signals.

mod fitness;
mod node_metrics;

use std::{
    hash::{BuildHasher, RandomState},
    io,
    net::SocketAddr,
    rc::Rc,
    sync::Arc,
};

use futures::future::join;
use tokio::{
    signal::unix::{SignalKind, signal},
    time::sleep,
};
use tokio_util::sync::CancellationToken;

use super::{
    drain::Drained,
    telemetry::{Health, Impairment, Metrics, probe, server},
    term as controllers,
    term::Context,
};
use crate::{
    kubernetes::{AccessError, Elector},
    linode::{self, Connection},
    settings::Settings,
};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("--http-address: cannot listen on {0}: {1}. Choose another address, or port 0 for a free one")]
    Listen(SocketAddr, io::Error),
    #[error("cannot handle signals: {0}")]
    Signals(io::Error),
    #[error(transparent)]
    Access(#[from] AccessError),
    #[error(transparent)]
    Linode(#[from] linode::Error),
}

/// Returns after SIGTERM or SIGINT.
pub async fn run(settings: Settings, connection: Connection) -> Result<(), Error> {
    let stop = stop_on_signal().map_err(Error::Signals)?;
    let controllers = settings.rules.controllers.names().join(",");
    tracing::info!(version = env!("CARGO_PKG_VERSION"), linode = connection.base_url, controllers, "starting");
    for note in &settings.notes {
        tracing::info!("{note}");
    }
    if let Some(address) = settings.probe_address {
        probe::start(address).await;
    }
    let (metrics, health) = (Arc::<Metrics>::default(), Arc::<Health>::default());
    let kube = settings.access.client().await?;
    let linode = Rc::new(linode::Client::new(connection)?.observed_by(metrics.clone()));
    let address = settings.http_address;
    server::start(address, health.clone(), metrics.clone()).await.map_err(|error| Error::Listen(address, error))?;
    if let Some(node) = settings.metrics_node.clone() {
        tokio::spawn(node_metrics::serve(kube.clone(), node, address.port(), metrics.clone()));
    }
    let context = Context {
        kube,
        linode,
        identity: identity(),
        metrics,
        health,
        settings: Rc::new(settings),
        node_outage: Default::default(),
    };
    if let Some(lease) = context.settings.lease.clone() {
        let client = context.settings.access.client_without_retries().await?;
        take_turns(&context, Elector::new(client, lease, context.identity.clone()), &stop).await;
    } else {
        context.metrics.leader.set(1);
        join(stop.run_until_cancelled(fitness::report(&context)), controllers::lead(&context, &stop)).await;
    }
    tracing::info!("stopped");
    Ok(())
}

async fn take_turns(context: &Context, mut elector: Elector, stop: &CancellationToken) {
    while let Some(since) = stop.run_until_cancelled(elector.acquire(|| context.health.stand_by())).await {
        tracing::info!(identity = context.identity, "leading");
        context.metrics.leader.set(1);
        let (impairment, drained) = tokio::select! {
            // The Lease is looked at first, so that no write starts after the deadline.
            biased;
            () = elector.hold(since) => {
                tracing::warn!("lost the Lease; all writes have stopped");
                (None, Drained::Fully)
            }
            ended = lead_while_fit(context, stop) => ended,
        };
        context.metrics.leader.set(0);
        context.metrics.event_feed_up.set(0);
        context.metrics.pod_network.route_writes_stopped.set(0);
        context.metrics.clear_nodes();
        context.health.rest();
        if drained == Drained::LinodeWriteUnanswered {
            tracing::warn!("a write to Linode has no reply and may still land, so the Lease is left to expire");
            if stop.is_cancelled() {
                return;
            }
        }
        if let Some(impairment) = impairment {
            context.metrics.handed_over(impairment);
            let mut head_start = elector.lease_duration();
            match drained {
                Drained::Fully => elector.release().await,
                // The standbys' head start begins only when the Lease has expired.
                Drained::LinodeWriteUnanswered => head_start *= 2,
            }
            stop.run_until_cancelled(sleep(head_start)).await;
            if stop.is_cancelled() {
                return;
            }
        }
    }
    elector.release().await;
}

/// Returns after `stop`, or with the reason to hand over. Either way, the writes in flight have been drained.
async fn lead_while_fit(context: &Context, stop: &CancellationToken) -> (Option<Impairment>, Drained) {
    let end = stop.child_token();
    let supervise = async {
        let impairment = end.run_until_cancelled(fitness::until_cut_off(context)).await?;
        tracing::warn!("giving up the Lease so that another replica can try: {impairment}");
        end.cancel();
        Some(impairment)
    };
    join(supervise, controllers::lead(context, &end)).await
}

/// The first signal drains, and the second aborts.
pub(crate) fn stop_on_signal() -> io::Result<CancellationToken> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let stop = CancellationToken::new();
    let trigger = stop.clone();
    tokio::spawn(async move {
        loop {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
            if trigger.is_cancelled() {
                let _ = nix::sys::signal::raise(nix::sys::signal::SIGKILL);
                // As PID 1 of a container, a process cannot kill itself.
                std::process::exit(1);
            }
            trigger.cancel();
        }
    });
    Ok(stop)
}

/// The random part keeps a restarted process from taking its predecessor's term for its own.
fn identity() -> String {
    let host = nix::unistd::gethostname().unwrap_or_default();
    format!("{}_{:016x}", host.to_string_lossy(), RandomState::new().hash_one(std::process::id()))
}
