//! What a controller brings to the simulation: operations that concern it, and its invariants.

use std::time::Duration;

use anyhow::Result;

use crate::{api_server::Write, world::World};

/// Sets up a run's first objects, and returns its topics.
pub type Topics = fn(&mut World) -> Vec<Box<dyn Topic>>;

pub trait Topic {
    /// For a term that is about to start. The last one has ended.
    fn flags(&mut self, world: &mut World) -> Vec<String>;

    /// An episode begins. A few kinds of operation at a time meet each other more often than all kinds at once.
    fn begin(&mut self, _world: &mut World) {}

    /// Makes one random change to the cluster or the account, and notes it in the trace.
    fn act(&mut self, world: &mut World);

    /// The episode's operations are over: completes those that take several steps.
    fn finish(&mut self, _world: &mut World) {}

    /// What must always hold. Sees each write of the controllers that the API server accepts, before the next `act`.
    fn check_write(&mut self, world: &World, write: &Write) -> Result<()>;

    /// The same for the account, after the writes to the cluster have been checked.
    fn check_account(&mut self, _world: &World) -> Result<()> {
        Ok(())
    }

    /// What must hold in the end, and does not yet. Asked every second once the operations are over.
    fn unsettled(&self, world: &World) -> Vec<Unsettled>;
}

pub struct Unsettled {
    pub what: String,
    /// How long it may take when nothing goes wrong. The episode's troubles add to it.
    pub limit: Duration,
}
