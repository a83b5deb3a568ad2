//! The real controllers, in memory and under a paused clock, against a seeded schedule of operations and faults.
//!
//! `SIMULATION_SEED` is the first seed, and `SIMULATION_COUNT` how many to run. A seed without a count runs alone and
//! prints its whole trace:
//!
//! ```sh
//! SIMULATION_COUNT=500 hack/test --test simulation
//! SIMULATION_SEED=17 hack/test --test simulation every_controller -- --nocapture
//! ```
//!
//! A controller joins with a [`topic::Topic`] of its own, and a line in [`topic::all`]. `hack/faults` shares the topics.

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

#[test]
fn every_controller_is_never_wrong_and_ends_up_right() {
    seeds::check(24, topic::all);
}

#[test]
fn corrected_claims_end_as_a_fresh_registration_would() {
    seeds::check(25, |world| vec![Box::new(nodes::Corrections::new(world))]);
}

#[test]
fn one_seed_gives_one_trace() {
    // Dates and keys differ from run to run, so only the start of each line counts.
    let start = |line: &String| String::from_iter(line.chars().take_while(|c| *c != '{').take(80));
    let trace = |seed| Vec::from_iter(seeds::run(seed, topic::all).trace.iter().map(start));
    let mut earlier = vec![];
    for seed in 1..=2 {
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
        assert_ne!(first, earlier);
        earlier = first;
    }
}
