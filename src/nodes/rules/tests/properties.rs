use std::collections::HashSet;

use proptest::{prelude::*, test_runner::RngSeed};

use super::{generate::*, *};
use crate::{
    model::{AddressType, Field, Node, Power, address::is_unusable},
    nodes::rules::{Candidate, Change, Choice, LeftOut, Source},
};

fn accepted(scene: &Scene) -> Option<Choice> {
    scene.choose().ok().filter(|choice| choice.refusal.is_none())
}

fn shuffled(scene: Scene, seed: u64) -> Scene {
    let mut random = fastrand::Rng::with_seed(seed);
    scene.with(|s| {
        random.shuffle(&mut s.instance.ipv4);
        random.shuffle(&mut s.interfaces.rows);
        random.shuffle(&mut s.vpcs);
    })
}

/// `PROPTEST_CASES` and `PROPTEST_RNG_SEED` widen the search.
fn config() -> ProptestConfig {
    let given = ProptestConfig::default();
    ProptestConfig {
        cases: given.cases.max(1000),
        rng_seed: if given.rng_seed == RngSeed::Random { RngSeed::Fixed(1) } else { given.rng_seed },
        failure_persistence: None,
        ..given
    }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn a_second_pass_changes_nothing(scene in scene()) {
        // A refused Node's ExternalIPs change, and a wrong one may have been the cause.
        let scene = if accepted(&scene).is_none() && !scene.node.is_new() { scene.written() } else { scene };
        let settled = scene.clone().written();
        prop_assert_eq!(settled.change(), Change::default(), "after {}", scene.outcome());
        prop_assert_eq!(accepted(&settled).is_some(), accepted(&scene).is_some(), "after {}", scene.outcome());
    }

    #[test]
    fn shuffling_the_api_s_arrays_never_changes_a_settled_node(scene in scene(), seed: u64) {
        if accepted(&scene).is_some() {
            prop_assert_eq!(shuffled(scene.written(), seed).change(), Change::default());
        }
    }

    #[test]
    fn an_accepted_list_has_the_node_ips_first_and_each_usable_address_once(scene in scene()) {
        if let Some(choice) = accepted(&scene) {
            let addresses = choice.addresses();
            let node_ips = &choice.claims.node_ips;
            let (leading, rest) = addresses.split_at(addresses.iter().filter(|a| node_ips.contains(&a.ip)).count());
            let mut leading = Vec::from_iter(leading.iter().map(|address| address.ip));
            leading.dedup();
            prop_assert_eq!(&leading, node_ips);
            prop_assert!(!addresses.is_empty() && rest.is_sorted_by_key(|a| a.kind), "{addresses:?}");
            prop_assert_eq!(addresses.iter().collect::<HashSet<_>>().len(), addresses.len());
            let barred = |c: &Candidate| is_unusable(c.ip()) || scene.policy.excludes(c, &scene.vpcs);
            prop_assert!(!choice.published().any(barred), "{addresses:?}");
        }
    }

    /// So a read that fails leads to no choice at all, never to a shorter list.
    #[test]
    fn a_choice_made_without_a_fact_is_the_choice_made_with_it(scene in scene()) {
        if let Ok(choice) = scene.clone().unread().choose() {
            prop_assert_eq!(Ok(choice), scene.choose());
        }
    }

    #[test]
    fn a_refused_new_node_gets_only_the_recorded_match(scene in scene()) {
        if accepted(&scene).is_none() && scene.node.is_new() {
            let mut after = scene.clone().written().node;
            after.fields[Field::InstanceId as usize] = None;
            prop_assert_eq!(after, scene.node);
        }
    }

    #[test]
    fn a_refused_node_keeps_its_internal_ips_and_no_external_ip_that_its_instance_lacks(scene in scene()) {
        let choice = scene.choose().unwrap();
        if choice.refusal.is_some() && !scene.node.is_new() && scene.instance.power == Power::Running {
            let after = scene.clone().written().node;
            let of = |node: &Node, kind| Vec::from_iter(node.addresses.iter().filter(|a| a.kind == kind).map(|a| a.ip));
            prop_assert_eq!(of(&after, AddressType::Internal), of(&scene.node, AddressType::Internal));
            for ip in of(&after, AddressType::External) {
                prop_assert!(choice.candidates.iter().any(|c| c.ip() == ip && c.source == Source::Api), "{ip}");
            }
        }
    }

    #[test]
    fn private_ip_never_moves_an_initialized_node(scene in scene()) {
        let first = |scene: Scene| scene.written().node.first(AddressType::Internal);
        if !scene.node.is_new() {
            let without = scene.clone().with(|s| s.node.fields[Field::PrivateIp as usize] = None);
            let harmless = [scene.node.first(AddressType::Internal), first(without)];
            prop_assert!(harmless.contains(&first(scene)));
        }
    }

    #[test]
    fn a_first_internal_ip_is_never_dropped_for_want_of_proof(scene in scene()) {
        if let Some((choice, first)) = accepted(&scene).zip(scene.node.established(AddressType::Internal)) {
            let candidate = choice.candidates.iter().find(|candidate| candidate.ip() == first).unwrap();
            let unproven = matches!(candidate.left_out, Some(LeftOut::NotOnInstance | LeftOut::Inactive));
            let is_corrected = choice.first_internal().is_some_and(|first| choice.claims.contains(first.ip()));
            prop_assert!(!unproven || is_corrected, "{candidate:?}");
        }
    }
}
