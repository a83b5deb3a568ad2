use std::{cell::Cell, iter::from_fn, net::Ipv4Addr};

use proptest::{prelude::*, test_runner::RngSeed};

use super::*;
use crate::{
    model::networks::overlap,
    pod_network::rules::{Pool, ipv6},
};

fn drain(pool: &mut Pool, in_vpc: &[Ipv4Net]) -> Vec<Ipv4Net> {
    from_fn(|| pool.take(|block| in_vpc.iter().copied().find(|used| overlap(*used, block)))).collect()
}

#[test]
fn blocks_come_in_order_and_avoid_what_is_used() {
    for (cluster, size, of_nodes, in_vpc, wanted) in [
        ("10.0.0.0/23", 24, "", "", "10.0.0.0/24 10.0.1.0/24"),
        ("10.0.0.0/24", 24, "", "", "10.0.0.0/24"),
        ("10.0.0.0/22", 24, "10.0.1.0/24", "", "10.0.2.0/24 10.0.3.0/24 10.0.0.0/24"),
        ("10.0.0.0/22", 24, "10.0.0.0/23 10.0.2.128/25", "", "10.0.3.0/24"),
        ("10.0.0.0/22", 24, "", "10.0.0.0/31 10.0.2.4/30 10.0.3.254/31", "10.0.1.0/24"),
        ("10.0.0.0/23", 24, "10.9.0.0/24", "10.0.2.0/24", "10.0.0.0/24 10.0.1.0/24"),
        ("10.0.4.0/22", 24, "10.0.0.0/8", "", ""),
        ("255.255.255.252/30", 31, "", "", "255.255.255.252/31 255.255.255.254/31"),
    ] {
        let mut pool = Pool::new(net(cluster), size);
        for network in nets(of_nodes) {
            pool.hold(network);
        }
        assert_eq!(drain(&mut pool, &nets(in_vpc)), nets(wanted), "{cluster} with {of_nodes} and {in_vpc}");
    }
}

#[test]
fn freed_blocks_go_last_and_the_oldest_first() {
    let mut pool = Pool::new(net("10.0.0.0/22"), 24);
    for network in nets("10.0.2.0/24 10.0.0.0/24") {
        pool.hold(network);
        pool.release(network);
    }
    assert_eq!(drain(&mut pool, &[]), nets("10.0.1.0/24 10.0.3.0/24 10.0.2.0/24 10.0.0.0/24"));
}

#[test]
fn a_block_that_two_nodes_have_is_free_when_both_are_gone() {
    let (mut pool, block) = (Pool::new(net("10.0.0.0/24"), 24), net("10.0.0.0/24"));
    pool.hold(block);
    assert!(!pool.is_contested(block));
    pool.hold(block);
    assert!(pool.is_contested(block));
    pool.release(block);
    assert_eq!(drain(&mut pool, &[]), []);
    pool.release(block);
    assert_eq!(drain(&mut pool, &[]), [block]);
}

#[test]
fn a_slash_8_takes_one_look_at_each_block() {
    let mut pool = Pool::new(net("10.0.0.0/8"), 24);
    let looks = Cell::new(0);
    let every_other = |block: Ipv4Net| {
        looks.set(looks.get() + 1);
        block.addr().octets()[2].is_multiple_of(2).then_some(block)
    };
    assert_eq!(from_fn(|| pool.take(every_other)).count(), 32_768);
    assert_eq!(pool.take(every_other), None);
    assert_eq!(looks.get(), 65_536);
}

#[test]
fn the_ipv6_block_comes_from_the_clusters_interface() {
    let ours = (SUBNET, "fd00:7:0:1::5/64");
    let other = (OTHER_VPC, "fd00:1::/64");
    for (prefixes, size, policy, wanted) in [
        (vec![ours], 112, policy(), Some("fd00:7:0:1:0:c::/112")),
        (vec![ours], 80, policy(), Some("fd00:7:0:1::/80")),
        (vec![ours], 64, policy(), Some("fd00:7:0:1::/64")),
        (vec![other, ours], 112, policy(), Some("fd00:7:0:1:0:c::/112")),
        (vec![other], 112, policy(), None),
        (vec![other], 112, Policy::default(), Some("fd00:1:0:0:0:c::/112")),
        (vec![(SUBNET, "fd00:7::/96")], 112, policy(), None),
        (vec![], 112, policy(), None),
    ] {
        let parsed = prefixes.iter().map(|(subnet, prefix)| (*subnet, prefix.parse().unwrap()));
        assert_eq!(ipv6::block(parsed, size, &policy, &vpcs()), wanted.map(|it| it.parse().unwrap()), "{prefixes:?}");
    }
}

/// In or around 10.0.16.0/20.
fn any_network() -> impl Strategy<Value = Ipv4Net> {
    (12..36_u8, any::<u8>(), 21..=30_u8)
        .prop_map(|(c, d, len)| Ipv4Net::new_assert(Ipv4Addr::new(10, 0, c, d), len).trunc())
}

#[derive(Clone, Debug)]
enum Step {
    Take,
    Hold(Ipv4Net),
    Release(prop::sample::Index),
    VpcChanges(Vec<Ipv4Net>),
}

fn any_step() -> impl Strategy<Value = Step> {
    prop_oneof![
        6 => Just(Step::Take),
        1 => any_network().prop_map(Step::Hold),
        3 => any::<prop::sample::Index>().prop_map(Step::Release),
        1 => prop::collection::vec(any_network(), 0..4).prop_map(Step::VpcChanges),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(10), ..ProptestConfig::default() })]

    #[test]
    fn a_block_is_given_exactly_when_one_is_free(steps in prop::collection::vec(any_step(), 0..80)) {
        let cluster = net("10.0.16.0/20");
        let mut pool = Pool::new(cluster, 24);
        let mut held = Vec::new();
        let mut in_vpc = Vec::new();
        for step in steps {
            match step {
                Step::Take => {
                    let is_free = |block: &Ipv4Net| !held.iter().chain(&in_vpc).any(|used| overlap(*used, *block));
                    let free: Vec<_> = cluster.subnets(24).unwrap().filter(is_free).collect();
                    let taken = pool.take(|block| in_vpc.iter().copied().find(|used| overlap(*used, block)));
                    prop_assert!(taken.map_or(free.is_empty(), |block| free.contains(&block)), "{taken:?} of {free:?}");
                    held.extend(taken);
                }
                Step::Hold(network) => {
                    pool.hold(network);
                    held.push(network);
                }
                Step::Release(_) if held.is_empty() => {}
                Step::Release(index) => pool.release(held.swap_remove(index.index(held.len()))),
                Step::VpcChanges(networks) => {
                    in_vpc = networks;
                    pool.start_over();
                }
            }
        }
    }
}
