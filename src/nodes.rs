//! Node addresses, labels, the shutdown taint and the deletion of Nodes.

pub mod controller;
mod known;
pub mod plan;
pub mod rules;
pub mod writer;

pub use known::{KnownNode, Nodes, Settled, Standing};
