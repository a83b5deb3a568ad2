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
    let probe = |complaint: fn(&Health) -> Option<String>| {
        let health = health.clone();
        get(async move || match complaint(&health) {
            None => (StatusCode::OK, "ok\n".into()),
            Some(complaint) => (StatusCode::SERVICE_UNAVAILABLE, complaint + "\n"),
        })
    };
    let router = metrics_router(metrics)
        .route("/healthz", probe(|health| (!health.is_live()).then(|| "the reconcile loop is stuck".into())))
        .route("/readyz", probe(Health::why_not_ready));
    tokio::spawn(axum::serve(listener, router).into_future());
    Ok(())
}

pub fn metrics_router(metrics: Arc<Metrics>) -> Router {
    Router::new().route("/metrics", get(async move || ([(CONTENT_TYPE, OPENMETRICS)], metrics.encode())))
}
