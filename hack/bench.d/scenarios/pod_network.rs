//! Measurements of pod CIDR allocation and routes.

use std::ops::Range;

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::Node;
use tokio::time::sleep;

use crate::{
    fixtures::Network::Vpc,
    rig::{Rig, peak},
    scenario::{Scenario, Start, Work},
    support::{Instance, seconds},
};

const ROUTING: &[&str] = &["--enable-route-controller=true", "--cluster-cidr=10.192.0.0/10"];
const ALLOCATING: &[&str] = &["--allocate-node-cidrs=true", "--disable-ipv6-node-cidr-allocation=true"];
const FIRST_NEWCOMER: u64 = 5000;

pub fn scenarios() -> Vec<Scenario> {
    let works = [
        Work::new("routes_1", |rig| Box::pin(join(rig, 1, Blocks::Given))),
        Work::new("routes_200", |rig| Box::pin(join(rig, 200, Blocks::Given))),
        Work::new("podcidrs_1", |rig| Box::pin(join(rig, 1, Blocks::Allocated))),
        Work::new("podcidrs_200", |rig| Box::pin(join(rig, 200, Blocks::Allocated))),
    ];
    let named = |work: Work| {
        let scenario = work.starting(Start::Settled).on(1, Vpc);
        let name = scenario.to_string().replace("_1_vpc", "_vpc");
        scenario.named(&name)
    };
    works.map(named).into()
}

#[derive(Clone, Copy, PartialEq)]
enum Blocks {
    Given,
    Allocated,
}

/// Nodes join a running cluster, 16 s after their instances booted. Timed until each has `NetworkUnavailable=False`.
async fn join(rig: &Rig, count: u64, blocks: Blocks) -> Result<String> {
    let account = rig.account().await?;
    account.account(|account| account.vpcs[0].subnets = vec![(70, "default".into(), "10.0.0.0/8".into())]);
    let allocating = if blocks == Blocks::Allocated { ALLOCATING } else { &[] };
    let controller = rig.started(rig.controller(&account).args(ROUTING).args(allocating)).await?;
    let ids: Range<u64> = FIRST_NEWCOMER..FIRST_NEWCOMER + count;
    account.boot(rig.fleet, ids.clone());
    sleep(seconds(16)).await;

    let new_node = |id| {
        let mut node = rig.fleet.new_node(id);
        if blocks == Blocks::Given {
            let cidr = format!("{}/24", Instance::nth_address([10, 192, 0, 0], (id - FIRST_NEWCOMER) << 8));
            node.spec.get_or_insert_default().pod_cidr = Some(cidr);
        }
        node
    };
    let requests = account.count(|_| true);
    let node_writes = rig.writes().await?.0;
    let register = rig.register(ids.clone().map(new_node));
    let ((), times) = rig.time(ids.clone(), |_, node| is_network_available(node), register).await?;
    let is_routed = |id: &u64| account.account(|it| it.get(*id).is_some_and(|it| !it.nics[0].ranges.is_empty()));
    let routed = times.keys().filter(|id| is_routed(id)).count();
    ensure!(routed as u64 == count, "only {routed} of {count} Nodes were routed in time");

    let time = times.into_values().max().unwrap_or_default();
    Ok(format!(
        "{time:.2?}, {:.1} round trips, {} Linode requests ({} got 429), {:.2} writes per Node, {}",
        time.div_duration_f64(rig.route.round_trip()),
        account.count(|_| true) - requests,
        account.throttled(),
        (rig.writes().await?.0 - node_writes) / count as f64,
        peak(&controller)?,
    ))
}

fn is_network_available(node: &Node) -> bool {
    let mut conditions = node.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|condition| condition.type_ == "NetworkUnavailable" && condition.status == "False")
}
