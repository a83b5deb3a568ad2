//! What every controller runs on: the work queue, the process and its terms as leader, and telemetry.

pub mod allowance;
pub mod backoff;
pub mod drain;
mod index;
pub mod process;
mod queue;
mod reverts;
mod service_watch;
pub mod subscribers;
pub mod telemetry;
pub mod term;
pub mod timers;

pub use index::Index;
pub use queue::{Backoff, Priority, Queue, Step};
pub use reverts::Reverts;
