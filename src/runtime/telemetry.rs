//! Logs, metrics and health, and the HTTP endpoints that serve them.

mod health;
pub mod logging;
pub mod metrics;
pub mod probe;
pub mod server;

pub use health::{Health, Impairment};
pub use metrics::{BalancerState, Metrics, NodeState, WriteOutcome};
