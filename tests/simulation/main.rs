//! The real controllers, in memory and under a paused clock, against a seeded schedule of operations and faults.
//!
//! `SIMULATION_SEED` is the first seed, and `SIMULATION_COUNT` how many to run. A seed without a count runs alone and
//! prints its whole trace:
//!
//! ```sh
//! SIMULATION_COUNT=5000 hack/test --test simulation
//! SIMULATION_SEED=17 hack/test --test simulation nodes_are -- --nocapture
//! ```
//!
//! A controller joins with a [`topic::Topic`] of its own, and a test here that runs it beside [`nodes::Nodes`].

#[path = "../support/mod.rs"]
mod support;

mod api_server;
mod certificates;
mod leader;
mod load_balancers;
mod nodes;
mod pod_network;
mod run;
mod seeds;
mod service_addresses;
mod topic;
mod trace;
mod transport;
mod weather;
mod world;

use topic::Topic;
use world::World;

fn nodes_alone(world: &mut World) -> Vec<Box<dyn Topic>> {
    vec![Box::new(nodes::Nodes::new(world))]
}

#[test]
fn nodes_are_never_wrong_and_end_up_right() {
    seeds::check(50, nodes_alone);
}

#[test]
fn corrected_claims_end_as_a_fresh_registration_would() {
    seeds::check(50, |world| vec![Box::new(nodes::Corrections::new(world))]);
}

#[test]
fn certificates_name_only_what_the_node_has() {
    seeds::check(15, |world| vec![Box::new(nodes::Nodes::new(world)), Box::<certificates::Certificates>::default()]);
}

#[test]
fn service_addresses_follow_nodes_and_endpoints() {
    seeds::check(15, |world| {
        vec![Box::new(nodes::Nodes::new(world)), Box::new(service_addresses::ServiceAddresses::new(world))]
    });
}

#[test]
fn pod_cidrs_are_never_shared_and_end_up_routed() {
    seeds::check(30, |world| vec![Box::new(pod_network::PodNetwork::new(world))]);
}

#[test]
fn services_keep_their_addresses_and_touch_only_their_own() {
    seeds::check(20, |world| vec![Box::new(load_balancers::LoadBalancers::new(world))]);
}

#[test]
fn one_seed_gives_one_trace() {
    let trace = |seed| seeds::run(seed, nodes_alone).trace;
    for seed in 1..=3 {
        let (first, second) = (trace(seed), trace(seed));
        for (line, (one, other)) in first.iter().zip(&second).enumerate() {
            assert_eq!(
                one,
                other,
                "seed {seed} parts ways with itself after {:#?}",
                &first[line.saturating_sub(5)..line]
            );
        }
        assert_eq!(first.len(), second.len(), "seed {seed}");
    }
    assert_ne!(trace(1), trace(2));
}
