use std::{collections::BTreeSet, net::IpAddr};

use proptest::{
    collection::{btree_set, vec},
    prelude::*,
    sample::{Index, select, subsequence},
    test_runner::RngSeed,
};

use super::stage::{HTTPS, OFFICE, Stage, key};
use crate::load_balancers::{
    model::{Backend, Config},
    rules::Write,
};

const PORTS: [&str; 5] = ["53", "53/UDP", "80", "443", "8080"];
const CLIENTS: [[u8; 4]; 3] = [[198, 51, 100, 1], [192, 0, 2, 1], [203, 0, 113, 77]];
const VALID: [(&str, &str); 15] = [
    ("firewall-acl", OFFICE),
    ("firewall-acl", r#"{"allowList": {"ipv4": ["192.0.2.0/24"]}}"#),
    ("firewall-acl", r#"{"denyList": {"ipv4": ["192.0.2.0/24"]}}"#),
    ("firewall-acl", r#"{"denyList": {"ipv4": ["198.51.100.0/24"]}}"#),
    ("firewall-acl", r#"{"allowList": {}}"#),
    ("firewall-id", "7"),
    ("firewall-id", "8"),
    ("port-443", HTTPS),
    ("port-80", r#"{"protocol": "http", "stickiness": "http_cookie"}"#),
    ("port-8080", r#"{"proxy-protocol": "v2"}"#),
    ("default-algorithm", "leastconn"),
    ("check-type", "http"),
    ("check-interval", "30"),
    ("throttle", "3"),
    ("tags", "a,b"),
];
const INVALID: [(&str, &str); 4] =
    [("firewall-acl", "{"), ("port-80", "{"), ("check-timeout", "5"), ("default-protocol", "h2")];

#[derive(Clone, Debug)]
struct Setup {
    ports: Vec<&'static str>,
    annotations: Vec<(&'static str, &'static str)>,
    nodes: BTreeSet<u16>,
}

fn setup(choices: Vec<(&'static str, &'static str)>) -> impl Strategy<Value = Setup> {
    let parts = (subsequence(&PORTS, 1..=4), vec(select(choices), 0..5), btree_set(1..12u16, 1..9));
    parts.prop_map(|(ports, annotations, nodes)| Setup { ports, annotations, nodes })
}

impl Setup {
    fn put_on(&self, stage: &mut Stage) {
        stage.service.annotations.clear();
        stage.annotate("nodebalancer-type", "premium").annotate("backend-subnet-id", "70");
        stage.set_ports(&self.ports).set_nodes(self.nodes.clone());
        for (suffix, value) in &self.annotations {
            stage.annotate(suffix, value);
        }
    }

    fn settled(&self) -> Stage {
        let mut stage = Stage::new(&[], &[]);
        stage.add_firewall(7, &[]);
        stage.add_firewall(8, &[]);
        self.put_on(&mut stage);
        stage.settle();
        stage
    }
}

fn admitted(stage: &Stage) -> BTreeSet<(&'static str, [u8; 4])> {
    let pairs = PORTS.into_iter().flat_map(|port| CLIENTS.map(|client| (port, client)));
    pairs.filter(|(port, client)| stage.admits(key(port), IpAddr::from(*client))).collect()
}

/// Each port with its settings and backends.
fn behaviour(stage: &Stage) -> Vec<String> {
    let configs = stage.account.details.values().flat_map(|details| &details.configs);
    let backends = |config: &Config| BTreeSet::from_iter(config.backends.iter().map(Backend::address));
    configs.map(|(port, config)| format!("{port} {} {:?}", config.settings, backends(config))).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 400, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn one_plan_is_enough(old in setup(VALID.into()), new in setup([&VALID[..], &INVALID].concat())) {
        let mut stage = old.settled();
        new.put_on(&mut stage);
        let plan = stage.plan();
        stage.service.marks = plan.marks.clone();
        plan.writes().for_each(|write| stage.apply(write));
        // A deny list stops naming a port once that has closed.
        let has_closed = plan.writes().any(|write| write.to_string().starts_with("close"));
        let later = stage.writes();
        prop_assert!(later.iter().all(|write| has_closed && write.contains(" to deny ")), "{later:?}");
    }

    #[test]
    fn a_changed_service_ends_like_a_new_one_and_leaves_nothing(old in setup(VALID.into()), new in setup(VALID.into())) {
        let mut stage = old.settled();
        new.put_on(&mut stage);
        stage.settle();
        let fresh = new.settled();
        prop_assert_eq!((behaviour(&stage), admitted(&stage)), (behaviour(&fresh), admitted(&fresh)));
        stage.delete().settle();
        prop_assert!(stage.account.balancers.is_empty());
        prop_assert_eq!(Vec::from_iter(stage.account.firewalls.keys().map(|id| id.0)), [7, 8]);
    }

    /// Chains run side by side, any write may fail, and the leader may stop after any of them.
    #[test]
    fn no_prefix_is_more_open_than_the_old_or_the_new_rules(
        old in setup(VALID.into()),
        new in setup([&VALID[..], &INVALID[..3]].concat()),
        schedule in vec((any::<Index>(), prop::bool::weighted(0.15)), 60),
    ) {
        let mut stage = old.settled();
        let mut allowed = admitted(&stage);
        let served = Vec::from_iter(old.ports.iter().map(|port| key(port)));
        new.put_on(&mut stage);
        allowed.extend(admitted(&new.settled()));
        // With a bad value a new Service gets nothing, so what is allowed comes from the good ones.
        let mut readable = new.clone();
        readable.annotations.retain(|pair| pair.0 == "firewall-acl" || !INVALID.contains(pair));
        if readable.annotations.iter().any(|pair| pair.0 == "firewall-id") {
            readable.annotations.retain(|pair| !INVALID.contains(pair));
        }
        allowed.extend(admitted(&readable.settled()));

        let plan = stage.plan();
        stage.service.marks = plan.marks;
        let mut chains = Vec::from_iter(plan.chains.iter().map(|chain| (chain.iter(), Vec::<&Write>::new())));
        for (turn, fails) in schedule.iter().filter(|_| !plan.chains.is_empty()) {
            let (chain, failed) = turn.get_mut(&mut chains);
            let Some(write) = chain.next() else { continue };
            if *fails || failed.iter().any(|earlier| write.depends_on(earlier)) {
                failed.push(write);
                continue;
            }
            stage.apply(write);
            let excess = &admitted(&stage) - &allowed;
            prop_assert!(excess.is_empty(), "{excess:?} after: {write}");
            for (port, config) in stage.account.details.values().flat_map(|details| &details.configs) {
                prop_assert!(!served.contains(port) || !config.backends.is_empty(), "no backend after: {write}");
            }
        }
    }
}
