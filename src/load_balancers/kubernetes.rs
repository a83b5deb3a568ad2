//! The Services and TLS Secrets that NodeBalancers are made from.

mod service;
mod tls_secret;

pub use service::{balanced_service, set_marks};
pub use tls_secret::certificate;
