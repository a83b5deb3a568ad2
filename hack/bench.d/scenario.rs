//! A scenario is one kind of work on one fleet.

use std::fmt;

use anyhow::{Result, ensure};
use futures::future::LocalBoxFuture;

use crate::{
    fixtures::{Fleet, Network},
    rig::Rig,
};

/// Returns one line of figures.
type Measure = for<'a> fn(&'a Rig) -> LocalBoxFuture<'a, Result<String>>;

/// The cluster that a measurement finds.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Start {
    /// No Nodes yet.
    Empty,
    /// No Nodes yet, and an API server that answers 429 beyond four writes at once.
    Overloaded,
    /// The fleet's Nodes, with nothing to change.
    Settled,
    /// Settled, and to be left so for the next measurement.
    Shared,
}

#[derive(Clone, Copy)]
pub struct Work {
    name: &'static str,
    measure: Measure,
    start: Start,
    for_peer: bool,
}

impl Work {
    pub fn new(name: &'static str, measure: Measure) -> Self {
        Self { name, measure, start: Start::Shared, for_peer: true }
    }

    pub fn starting(self, start: Start) -> Self {
        Self { start, ..self }
    }

    /// For work that another controller cannot do.
    pub fn ours_only(self) -> Self {
        Self { for_peer: false, ..self }
    }

    pub fn on(self, nodes: u64, network: Network) -> Scenario {
        let Self { name, measure, start, for_peer } = self;
        let fleet = Fleet { nodes, instances: nodes, network };
        Scenario { name: format!("{name}_{nodes}_{network}"), measure, start, for_peer, fleet, slow: false }
    }
}

pub struct Scenario {
    name: String,
    pub measure: Measure,
    pub start: Start,
    pub for_peer: bool,
    pub fleet: Fleet,
    /// Left out unless it is named in full.
    pub slow: bool,
}

impl Scenario {
    pub fn slow(self) -> Self {
        Self { slow: true, ..self }
    }

    /// The same Nodes in a larger account.
    pub fn among(self, instances: u64) -> Self {
        let network = format!("_{}", self.fleet.network);
        let name = self.name.replace(&network, &format!("_of_{instances}{network}"));
        Self { name, fleet: Fleet { instances, ..self.fleet }, ..self }
    }

    /// For work whose size is not the number of Nodes.
    pub fn named(self, name: &str) -> Self {
        Self { name: name.into(), ..self }
    }

    pub fn shares_cluster_with(&self, next: &Self) -> bool {
        self.fleet == next.fleet && self.start == Start::Shared && next.start == Start::Shared
    }

    fn answers_to(&self, name: &str) -> bool {
        let name = name.trim().to_lowercase();
        self.name == name || (!self.slow && self.name.contains(&name))
    }
}

impl fmt::Display for Scenario {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.name)
    }
}

pub fn select(mut scenarios: Vec<Scenario>, names: &[String]) -> Result<Vec<Scenario>> {
    for name in names {
        ensure!(
            scenarios.iter().any(|it| it.answers_to(name)),
            "{name:?} selects nothing; --list gives the names, and a slow scenario needs its whole name"
        );
    }
    scenarios.retain(|it| if names.is_empty() { !it.slow } else { names.iter().any(|name| it.answers_to(name)) });
    Ok(scenarios)
}
