use std::{io, net::SocketAddr, sync::Arc};

use axum::{
    Router,
    http::{StatusCode, header::CONTENT_TYPE},
    routing::get,
};
use tokio::net::TcpListener;

use super::{Health, Metrics};

const OPENMETRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// Serves `/healthz`, `/readyz` and `/metrics` until the process ends.
pub async fn start(address: SocketAddr, health: Arc<Health>, metrics: Arc<Metrics>) -> io::Result<()> {
    let listener = TcpListener::bind(address).await?;
    tracing::info!(address = %listener.local_addr()?, "serving health and metrics");
    let probe = |check: fn(&Health) -> bool, failure: &'static str| {
        let health = health.clone();
        get(
            async move || {
                if check(&health) { (StatusCode::OK, "ok\n") } else { (StatusCode::SERVICE_UNAVAILABLE, failure) }
            },
        )
    };
    let router = metrics_router(metrics)
        .route("/healthz", probe(Health::is_live, "the reconcile loop is stuck\n"))
        .route("/readyz", probe(Health::is_ready, "waiting for the Kubernetes API\n"));
    tokio::spawn(axum::serve(listener, router).into_future());
    Ok(())
}

pub fn metrics_router(metrics: Arc<Metrics>) -> Router {
    Router::new().route("/metrics", get(async move || ([(CONTENT_TYPE, OPENMETRICS)], metrics.encode())))
}
