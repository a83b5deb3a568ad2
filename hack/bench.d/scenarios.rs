//! Everything that can be measured, one file per topic. A new file needs a `mod` line and an entry in [`all`].

mod backends;
mod certificates;
mod commands;
mod load_balancers;
mod nodes;
mod pod_network;
mod service_addresses;

use crate::scenario::Scenario;

/// In an order that puts those side by side which can share a cluster.
pub fn all() -> Vec<Scenario> {
    let topics = [
        nodes::scenarios,
        commands::scenarios,
        certificates::scenarios,
        service_addresses::scenarios,
        pod_network::scenarios,
        load_balancers::scenarios,
        backends::scenarios,
    ];
    let mut scenarios: Vec<_> = topics.iter().flat_map(|topic| topic()).collect();
    scenarios.sort_by_key(|scenario| (scenario.fleet, scenario.start));
    scenarios
}
