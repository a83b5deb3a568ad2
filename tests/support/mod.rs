//! What surrounds the real binary in tests, the demo and the benchmark: a simulated Linode API, a real
//! kube-apiserver, Node fixtures and a process runner. Everything listens on loopback.
//!
//! Include it with `#[path = "../support/mod.rs"] mod support;`. [`World`] ties the parts together for a test.

// Each program that includes this module uses a different part of it.
#![allow(dead_code, unused_imports)]

pub mod audit;
pub mod calendar;
pub mod cluster;
pub mod controller;
pub mod link;
pub mod linode;
pub mod metrics;
pub mod node;
pub mod pkcs10;
pub mod pool;
pub mod process;
pub mod proxy;
pub mod relay;
pub mod services;
pub mod signing_request;
pub mod tls;
pub mod usage;
pub mod wait;
pub mod world;

pub use calendar::Calendar;
pub use cluster::{Cluster, ClusterOptions};
pub use controller::{Controller, Launch};
pub use link::{Link, LinkOptions};
pub use linode::{Fault, Instance, Linode, Nic, Visibility};
pub use metrics::Metrics;
pub use node::{NodeFixture, NodeView};
pub use relay::{Flow, Relay};
pub use wait::{eventually, seconds, throughout, within};
pub use world::World;

/// Neither kube nor reqwest can build a client until rustls has a provider.
#[expect(deprecated, reason = "ring has no post-quantum algorithms, but it is the provider that the binary uses")]
pub fn install_tls_provider() {
    // Fails only when one is installed already.
    let _ = rustls::crypto::ring::default_provider().install_default();
}

/// The absolute path of a file in the repository.
pub fn repository_path(relative: &str) -> std::path::PathBuf {
    std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join(relative)
}
