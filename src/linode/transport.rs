//! Carries one request to the API, and its whole reply back.

use std::time::Duration;

use futures::future::LocalBoxFuture;
use reqwest::{Certificate, redirect};

use crate::causes;

pub(super) const MAX_REPLY_MIB: usize = 16;

pub enum TransportError {
    TooLarge,
    Broken(String),
}

/// The client sets the deadline, so a transport may wait for ever.
pub trait Transport {
    fn send(&self, request: http::Request<Vec<u8>>) -> LocalBoxFuture<'_, Result<Reply, TransportError>>;
}

pub type Reply = http::Response<Vec<u8>>;

/// The real network.
pub(super) struct Http(reqwest::Client);

impl Http {
    /// `roots` replaces the system's.
    pub fn new(base_url: &str, roots: Option<Vec<Certificate>>) -> reqwest::Result<Self> {
        let mut builder = reqwest::Client::builder()
            .user_agent(concat!(env!("CARGO_PKG_NAME"), "/", env!("CARGO_PKG_VERSION")))
            .redirect(redirect::Policy::none())
            // An idle connection keeps the buffer of its largest reply, up to 400 kB.
            .pool_max_idle_per_host(8)
            .pool_idle_timeout(Duration::from_secs(50));
        // Plain HTTP needs no roots, and must work where the system has none.
        if let Some(roots) = roots.or_else(|| base_url.starts_with("http:").then(Vec::new)) {
            builder = builder.tls_certs_only(roots);
        }
        builder.build().map(Self)
    }
}

impl Transport for Http {
    fn send(&self, request: http::Request<Vec<u8>>) -> LocalBoxFuture<'_, Result<Reply, TransportError>> {
        const MAX: usize = MAX_REPLY_MIB << 20;
        Box::pin(async move {
            let mut response = self.0.execute(request.try_into()?).await?;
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
        })
    }
}

impl From<reqwest::Error> for TransportError {
    fn from(error: reqwest::Error) -> Self {
        Self::Broken(causes(&error.without_url()))
    }
}
