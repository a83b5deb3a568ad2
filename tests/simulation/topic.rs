//! What a controller brings to the simulation: operations that concern it, and its invariants.

use std::time::Duration;

use anyhow::{Context, Result};

use crate::{
    api_server::Write, certificates::Certificates, load_balancers::LoadBalancers, nodes::Nodes,
    pod_network::PodNetwork, service_addresses::ServiceAddresses, world::World,
};

/// Sets up a run's first objects, with every controller that the installation allows.
pub fn all(world: &mut World) -> Vec<Box<dyn Topic>> {
    let mut topics: Vec<Box<dyn Topic>> = vec![
        Box::new(Nodes::new(world)),
        Box::new(LoadBalancers::new(world)),
        Box::<Certificates>::default(),
        Box::new(ServiceAddresses::new(world)),
    ];
    if world.is_in_vpc {
        topics.push(Box::new(PodNetwork::new(world)));
    }
    topics
}

/// Makes one random change.
pub fn act(topics: &mut [Box<dyn Topic>], world: &mut World) {
    let lots = topics.iter().enumerate().flat_map(|(index, topic)| vec![index; topic.weight()]);
    let index = world.random.choice(Vec::from_iter(lots)).expect("there is a topic");
    topics[index].act(world);
}

/// What must always hold, for the writes since the last call. Returns those to the cluster.
pub fn check_writes(topics: &mut [Box<dyn Topic>], world: &World) -> Result<Vec<Write>> {
    let writes = world.cluster.take_writes();
    for write in &writes {
        for topic in &mut *topics {
            topic.check_write(world, write).with_context(|| write.to_string())?;
        }
    }
    topics.iter_mut().try_for_each(|topic| topic.check_account(world))?;
    Ok(writes)
}

pub trait Topic {
    /// For a term that is about to start. The last one has ended.
    fn flags(&mut self, world: &mut World) -> Vec<String>;

    /// The leader changes or lists everything anew, in this episode.
    fn may_miss_deletions(&mut self) {}

    /// How often it acts, compared with the others.
    fn weight(&self) -> usize {
        1
    }

    /// An episode begins. A few kinds of operation at a time meet each other more often than all kinds at once.
    fn begin(&mut self, _world: &mut World) {}

    /// Makes one random change to the cluster or the account, and notes it in the trace.
    fn act(&mut self, world: &mut World);

    /// Gives the leader several writes to make at once, so that it can be stopped among them.
    fn surge(&mut self, _world: &mut World) {}

    /// The episode's operations are over: completes those that take several steps.
    fn finish(&mut self, _world: &mut World) {}

    /// What must always hold. Sees each write of the controllers that the API server accepts, before the next `act`.
    fn check_write(&mut self, world: &World, write: &Write) -> Result<()>;

    /// The same for the account, after the writes to the cluster have been checked.
    fn check_account(&mut self, _world: &World) -> Result<()> {
        Ok(())
    }

    /// False while the rules leave the outcome open, so that a new leader may rightly choose another.
    fn has_one_outcome(&self) -> bool {
        true
    }

    /// What must hold in the end, and does not yet. Asked every second once the operations are over.
    fn unsettled(&self, world: &World) -> Vec<Unsettled>;
}

pub struct Unsettled {
    pub what: String,
    /// How long it may take when nothing goes wrong. The episode's troubles add to it.
    pub limit: Duration,
}
