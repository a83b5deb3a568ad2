//! Flags and environment, read once. Every mistake is reported together, by name.

mod controllers;
mod environment;
mod flags;
mod inert;
#[cfg(test)]
mod tests;
pub mod values;

use std::{fmt, net::SocketAddr, time::Duration};

pub use controllers::Controllers;
pub use environment::Environment;
pub use flags::Flags;

use crate::{
    kubernetes::{Access, LeaseSettings},
    load_balancers::rules::Options,
    nodes::rules::Policy,
    pod_network::rules::PodNetwork,
    runtime::telemetry::logging::Logging,
};

pub struct Settings {
    pub access: Access,
    pub rules: Rules,
    /// `None` when leader election is off.
    pub lease: Option<LeaseSettings>,
    pub logging: Logging,
    pub http_address: SocketAddr,
    /// The Node on whose InternalIP metrics are served too.
    pub metrics_node: Option<String>,
    pub concurrent_writes: usize,
    /// `--bind-address` and `--secure-port`, where TCP probes are answered.
    pub probe_address: Option<SocketAddr>,
    /// One log line each: settings that have no effect, or one that is easy to miss.
    pub notes: Vec<String>,
}

/// The settings that bear on what happens to a Node.
#[derive(Clone, Debug)]
pub struct Rules {
    pub controllers: Controllers,
    pub policy: Policy,
    /// `None` when routes and pod CIDR allocation are both off.
    pub pod_network: Option<PodNetwork>,
    pub load_balancers: Options,
    pub deletion_grace: Duration,
    pub refresh_interval: Duration,
}

#[derive(Debug, Default, thiserror::Error)]
#[error("invalid settings:{}", .0.iter().flat_map(|mistake| ["\n  ", mistake]).collect::<String>())]
pub struct Mistakes(Vec<String>);

impl Mistakes {
    pub fn add(&mut self, mistake: impl fmt::Display) {
        self.0.push(mistake.to_string());
    }

    pub fn check<T>(&mut self, name: &str, result: Result<T, String>) -> Option<T> {
        result.map_err(|why| self.add(format_args!("{name}: {why}"))).ok()
    }

    /// The entries of a flag that takes comma lists and may be repeated.
    pub fn list<T>(&mut self, name: &str, given: &[String], parse: impl Fn(&str) -> Result<T, String>) -> Vec<T> {
        values::entries(given).filter_map(|entry| self.check(name, parse(entry))).collect()
    }

    /// `value` is whatever could be built, and counts only if nothing was wrong.
    pub fn or<T>(self, value: Option<T>) -> Result<T, Self> {
        value.filter(|_| self.0.is_empty()).ok_or(self)
    }
}
