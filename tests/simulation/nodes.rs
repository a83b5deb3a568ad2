//! The Node controller's topic: machines that come, change and go, and the address and lifecycle rules.

mod always;
mod corrections;
mod fleet;
mod in_the_end;
mod machine;
mod operations;
mod view;

use anyhow::Result;
pub use corrections::Corrections;
use fleet::Fleet;
pub use fleet::{WITNESS, foreign_range};
use operations::Operation;
use strum::VariantArray;
pub use view::View;

use crate::{
    api_server::Write,
    support::linode::Purpose,
    topic::{Topic, Unsettled},
    weather::Trouble,
    world::World,
};

pub struct Nodes {
    fleet: Fleet,
    /// What this episode draws from.
    operations: Vec<Operation>,
    /// Whether the API loses everything for a part of this episode.
    has_amnesia: bool,
    ledger: always::Ledger,
}

impl Nodes {
    pub fn new(world: &mut World) -> Self {
        Self { fleet: Fleet::new(world), operations: vec![], has_amnesia: false, ledger: always::Ledger::default() }
    }
}

impl Topic for Nodes {
    fn flags(&mut self, world: &mut World) -> Vec<String> {
        let prefers_vlan = world.chance(30);
        self.fleet.prefer_vlan(prefers_vlan);
        let flags = [prefers_vlan.then_some("--prefer-networks=vlan"), world.is_in_vpc.then_some("--vpc-ids=7")];
        flags.into_iter().flatten().map(String::from).collect()
    }

    fn weight(&self) -> usize {
        5
    }

    fn begin(&mut self, world: &mut World) {
        self.operations =
            (0..world.size.clamp(4, 50)).filter_map(|_| world.random.choice(Operation::VARIANTS).copied()).collect();
        // A VPC address that changes during a write of ranges rightly stops all routes, so it changes only now.
        if world.is_in_vpc && world.chance(20) {
            operations::readdress(&mut self.fleet, world, Purpose::Vpc);
        }
        self.has_amnesia = world.weather.has(Trouble::Amnesia);
        if self.has_amnesia {
            operations::silence_one(&self.fleet, world);
        }
    }

    fn act(&mut self, world: &mut World) {
        if self.has_amnesia && !world.weather.has(Trouble::Amnesia) {
            operations::stir_silent_nodes(&mut self.fleet, world);
        } else if !(world.chance(30) && operations::continue_one(&mut self.fleet, world)) {
            let operation = self.operations[world.random.usize(..self.operations.len())];
            operation.apply(&mut self.fleet, world);
        }
    }

    fn surge(&mut self, world: &mut World) {
        Operation::Delete.apply(&mut self.fleet, world);
        operations::join_at_once(&mut self.fleet, world, 4);
    }

    fn finish(&mut self, world: &mut World) {
        while operations::continue_one(&mut self.fleet, world) {}
    }

    fn check_write(&mut self, _: &World, write: &Write) -> Result<()> {
        if write.collection == "nodes" { self.ledger.check(&self.fleet, write) } else { Ok(()) }
    }

    fn unsettled(&self, world: &World) -> Vec<Unsettled> {
        in_the_end::unsettled(&self.fleet, world)
    }
}
