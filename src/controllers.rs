//! The controllers. Each is its own future under the Lease.

mod queue;

pub use queue::Queue;
