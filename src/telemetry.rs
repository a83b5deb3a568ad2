//! Logs, metrics and health, and the HTTP endpoints that serve them.

mod health;
pub mod logging;
mod metrics;
pub mod probe;
pub mod server;

pub use health::{Health, Impairment};
pub use metrics::{Metrics, NodeState, WriteOutcome};
