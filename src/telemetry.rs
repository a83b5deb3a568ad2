//! Logs, metrics and health, and the HTTP endpoints that serve them.

mod health;
pub mod logging;
mod metrics;
mod pod_network;
pub mod probe;
pub mod server;

pub use health::{Health, Impairment};
pub use metrics::{BalancerState, Metrics, NodeState, WriteOutcome};
pub use pod_network::{Counted, PodNetworkMetrics, RouteState};
