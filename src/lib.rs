//! The node controller of a Kubernetes cloud-controller-manager for Linode.
//!
//! Each feature is a module with pure `rules` and a `controller`. They share [`linode`], the [`inventory`] of instances,
//! [`kubernetes`] and the [`runtime`]. `docs/architecture.md` has the map.

// Those macros panic on a closed stderr and block on a full one: see the `stderr` module.
#![warn(clippy::print_stderr)]

mod addr;
mod certificates;
pub mod cli;
mod commands;
pub mod embedded;
mod inventory;
mod kubernetes;
mod linode;
mod load_balancers;
mod model;
mod nodes;
mod pod_network;
mod roots;
mod runtime;
mod service_addresses;
mod settings;
mod stderr;

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

/// A short stand-in for a value, the same in every process of one build.
fn fingerprint(value: &impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(value)
}

/// An error with its causes, on one line. Libraries differ in whether a message repeats its cause.
fn causes(error: &dyn std::error::Error) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| cause.source()).map(ToString::to_string) {
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}
