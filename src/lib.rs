//! The node controller of a Kubernetes cloud-controller-manager for Linode.
//!
//! Facts flow one way: [`linode`] → [`inventory`] → [`planner`], which applies the pure rules in [`decision`] →
//! [`controller`], which writes through [`kubernetes`].

// Those macros panic on a closed stderr and block on a full one: see the `stderr` module.
#![warn(clippy::print_stderr)]

mod addr;
mod backoff;
pub mod cli;
mod commands;
#[allow(clippy::pedantic)]
mod controller;
#[allow(dead_code, unused_imports)]
mod controllers;
mod decision;
pub mod embedded;
#[allow(clippy::pedantic)]
mod inventory;
mod kubernetes;
#[allow(dead_code, unused_imports)]
mod linode;
mod model;
#[allow(clippy::pedantic)]
mod planner;
mod service_addresses;
mod settings;
mod stderr;
mod telemetry;
#[allow(dead_code)]
mod timers;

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
