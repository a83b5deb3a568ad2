//! Carries one request to the API, and its whole reply back.

use std::{
    cell::{Cell, RefCell},
    time::Duration,
};

use futures::future::LocalBoxFuture;
use reqwest::{Certificate, redirect};
use tokio::time::Instant;

use crate::causes;

pub(super) const MAX_REPLY_MIB: usize = 16;
/// A connection that is quiet for this long is pinged, and closed after as long again. Polls come more often.
const PING_AFTER: Duration = Duration::from_secs(8);
/// With no reply at all for this long, the next request starts on a new connection.
const POOL_SUSPECT_AFTER: Duration = Duration::from_secs(5);

pub enum TransportError {
    TooLarge,
    Broken(String),
}

/// The client sets the deadline, so a transport may wait for ever.
pub trait Transport {
    fn send(&self, request: http::Request<Vec<u8>>) -> LocalBoxFuture<'_, Result<Reply, TransportError>>;
}

pub type Reply = http::Response<Vec<u8>>;

/// The real network. With HTTP/2, a burst of requests shares the connection that the event feed's polls keep open.
pub(super) struct Http {
    roots: Option<Vec<Certificate>>,
    pool: RefCell<reqwest::Client>,
    /// When the first request was sent that no reply has followed.
    unanswered_since: Cell<Option<Instant>>,
}

impl Http {
    /// `roots` replaces the system's.
    pub fn new(base_url: &str, roots: Option<Vec<Certificate>>) -> reqwest::Result<Self> {
        // Plain HTTP needs no roots, and must work where the system has none.
        let roots = roots.or_else(|| base_url.starts_with("http:").then(Vec::new));
        Ok(Self { pool: new_pool(roots.as_deref())?.into(), roots, unanswered_since: Cell::default() })
    }

    /// Connections go silent together, as when a NAT restarts, and each retry would find another of them.
    fn pool_for_request(&self) -> reqwest::Result<reqwest::Client> {
        let since = self.unanswered_since.get().unwrap_or_else(Instant::now);
        if since.elapsed() < POOL_SUSPECT_AFTER {
            self.unanswered_since.set(Some(since));
        } else {
            self.unanswered_since.set(Some(Instant::now()));
            self.pool.replace(new_pool(self.roots.as_deref())?);
        }
        Ok(self.pool.borrow().clone())
    }
}

fn new_pool(roots: Option<&[Certificate]>) -> reqwest::Result<reqwest::Client> {
    let mut builder = reqwest::Client::builder()
        .user_agent(concat!(env!("CARGO_PKG_NAME"), "/", env!("CARGO_PKG_VERSION")))
        .redirect(redirect::Policy::none())
        .http2_keep_alive_interval(PING_AFTER)
        .http2_keep_alive_timeout(PING_AFTER)
        .http2_keep_alive_while_idle(true)
        // For HTTP/1.1, which has no pings.
        .tcp_keepalive(PING_AFTER)
        .tcp_keepalive_interval(PING_AFTER / 4)
        .tcp_keepalive_retries(4)
        // An idle HTTP/1.1 connection keeps the buffer of its largest reply, up to 400 kB.
        .pool_max_idle_per_host(8)
        .pool_idle_timeout(Duration::from_secs(50));
    #[cfg(target_os = "linux")]
    {
        builder = builder.tcp_user_timeout(PING_AFTER * 2);
    }
    if let Some(roots) = roots {
        builder = builder.tls_certs_only(roots.to_vec());
    }
    builder.build()
}

impl Transport for Http {
    fn send(&self, request: http::Request<Vec<u8>>) -> LocalBoxFuture<'_, Result<Reply, TransportError>> {
        Box::pin(async move {
            let pool = self.pool_for_request()?;
            let response = pool.execute(request.try_into()?).await?;
            self.unanswered_since.set(None);
            read_whole(response).await
        })
    }
}

/// Chunks arrive decompressed, so the limit holds for what a small compressed reply grows into.
async fn read_whole(mut response: reqwest::Response) -> Result<Reply, TransportError> {
    const MAX: usize = MAX_REPLY_MIB << 20;
    let announced = response.content_length().map_or(0, |length| usize::try_from(length).unwrap_or(usize::MAX));
    if announced > MAX {
        return Err(TransportError::TooLarge);
    }
    let mut reply = Reply::new(Vec::with_capacity(announced));
    *reply.status_mut() = response.status();
    *reply.headers_mut() = std::mem::take(response.headers_mut());
    while let Some(chunk) = response.chunk().await? {
        if reply.body().len() + chunk.len() > MAX {
            return Err(TransportError::TooLarge);
        }
        reply.body_mut().extend_from_slice(&chunk);
    }
    Ok(reply)
}

impl From<reqwest::Error> for TransportError {
    fn from(error: reqwest::Error) -> Self {
        Self::Broken(causes(&error.without_url()))
    }
}
