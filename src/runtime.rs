//! What every controller runs on. None of it knows a feature.

pub mod drain;
mod index;
mod queue;
mod reverts;

pub use index::Index;
pub use queue::{Backoff, Priority, Queue, Step};
pub use reverts::Reverts;
