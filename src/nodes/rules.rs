//! The rules for Nodes, as pure functions over [`crate::model`]: no kube, HTTP, clock or environment.

pub mod addresses;
mod advice;
pub mod candidate;
pub mod change;
pub mod claims;
pub mod eligibility;
pub mod go_ccm;
pub mod lifecycle;
pub mod matching;
mod membership;
mod order;
mod others;
pub mod policy;
pub mod problem;
mod requirement;
pub mod sources;
mod status;
#[cfg(test)]
pub mod tests;
mod warnings;

pub use addresses::{Choice, Machine, Need, choose};
pub use candidate::{Candidate, LeftOut, Level, Network, Source};
pub use change::Change;
pub use others::{NoOthers, Others, Owner};
pub use policy::{Networks, Policy};
pub use problem::Problem;
