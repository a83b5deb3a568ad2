//! The rules, as pure functions over [`crate::model`]: no kube, HTTP, clock or environment.

pub mod addresses;
mod advice;
pub mod candidate;
pub mod certificates;
pub mod change;
pub mod claims;
pub mod eligibility;
pub mod go_ccm;
pub mod lifecycle;
pub mod load_balancers;
pub mod matching;
mod membership;
mod order;
pub mod pod_network;
pub mod policy;
pub mod problem;
pub mod service;
mod status;
#[cfg(test)]
mod tests;

pub use addresses::{Choice, Machine, Need, NoOthers, Others, Owner, choose};
pub use candidate::{Candidate, LeftOut, Level, Network, Source};
pub use change::Change;
pub use policy::{Networks, Policy};
pub use problem::Problem;
