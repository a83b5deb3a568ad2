//! What the controller costs in Linode requests.

use std::ops::RangeInclusive;

use anyhow::Result;
use tokio::time::sleep;

use crate::{
    scenario::{initialized_nodes, more_requests, served, settled_node, total_node_writes, total_requests},
    support::{
        Instance, Nic, NodeFixture, NodeView, World,
        linode::{Budget, Request},
        seconds,
    },
};

fn vlan_address(id: u64) -> String {
    Instance::nth_address([10, 9, 0, 0], id)
}

fn on_vlan(id: u64) -> Instance {
    Instance::new(id).on_vlan(&format!("{}/16", vlan_address(id)))
}

fn new_nodes(ids: RangeInclusive<u64>) -> impl Iterator<Item = NodeFixture> {
    ids.map(|id| NodeFixture::new(&format!("node-{id}")))
}

/// The paths of all requests but event polls, whose number depends on how long a test takes.
fn reads(world: &World) -> Vec<String> {
    world.linode.requests().into_iter().filter(|it| !it.is_event_poll()).map(|it| it.path).collect()
}

#[tokio::test]
async fn a_backlog_shares_a_few_listings_and_takes_two_writes_each() -> Result<()> {
    let world = World::new().await?;
    (1..=150).for_each(|id| world.linode.add(Instance::new(id).private()));
    world.register_all(new_nodes(1..=150)).await?;
    let controller = world.start(&[])?;

    initialized_nodes(&world, &controller, 150).await?;

    assert!(reads(&world).len() <= 20, "{:?}", reads(&world));
    more_requests(&world, 1, Request::is_event_poll).await?;
    total_node_writes(&world, 300).await
}

#[tokio::test]
async fn more_new_vlan_nodes_than_the_limit_allows_wait_their_turn() -> Result<()> {
    let world = World::new().await?;
    world.linode.configure(|settings| {
        (settings.paged_limit, settings.window, settings.latency) = (40, seconds(4), seconds(1) / 10);
    });
    (1..=70).for_each(|id| world.linode.add(on_vlan(id)));
    world.register_all(new_nodes(1..=70)).await?;
    let controller = world.start(&[])?;

    for node in initialized_nodes(&world, &controller, 70).await? {
        assert_eq!(node.internal_ips().len(), 1, "{:?}", node.addresses());
    }
    assert_eq!(world.linode.throttled(), 0);
    Ok(())
}

#[tokio::test]
async fn what_other_programs_spent_is_learnt_from_the_headers() -> Result<()> {
    let world = World::new().await?;
    (1..=40).for_each(|id| world.linode.add(on_vlan(id)));
    world.register_all(new_nodes(1..=40)).await?;
    world.linode.configure(|settings| (settings.window, settings.latency) = (seconds(6), seconds(1) / 10));
    world.linode.spend(Budget::Paged, 180);
    let controller = world.start(&[])?;

    initialized_nodes(&world, &controller, 40).await?;

    assert_eq!(world.linode.throttled(), 0);
    Ok(())
}

#[tokio::test]
async fn verification_after_a_restart_takes_at_most_half_and_lets_new_work_pass() -> Result<()> {
    let world = World::new().await?;
    // One window outlasts the test, so nothing here can have waited for the next.
    world.linode.configure(|settings| (settings.paged_limit, settings.window) = (100, seconds(600)));
    (1..=121).for_each(|id| world.linode.add(on_vlan(id)));
    world.register_all((1..=120).map(|id| settled_node(id).internal_ip(&vlan_address(id)))).await?;
    let _controller = world.start(&[])?;
    total_requests(&world, 1, |request| request.path.ends_with("/configs")).await?;
    more_requests(&world, 1, Request::is_event_poll).await?;

    let background = world.linode.count(|request| request.path.ends_with("/configs"));
    assert!(background <= 50, "{background} of 100 requests");

    world.register_all(new_nodes(121..=121)).await?;
    world.linode.add(Instance::new(120).on_vlan("10.9.1.120/16"));
    world.linode.event("linode_config_update", 120);
    assert_eq!(world.initialized("node-121").await?.internal_ips(), ["10.9.0.121"]);
    world.until("node-120", |node| node.internal_ips() == ["10.9.1.120"]).await?;
    assert_eq!(world.linode.throttled(), 0);
    Ok(())
}

#[tokio::test]
async fn a_wave_of_vpc_nodes_larger_than_the_paged_limit_gets_every_address_at_once() -> Result<()> {
    let world = World::new().await?;
    // One window outlasts the test, so nothing here can have waited for the next.
    world.linode.configure(|settings| (settings.paged_limit, settings.window) = (40, seconds(600)));
    for id in 1..=45 {
        world.linode.add(Instance::new(id).nics([Nic::public(), Nic::vpc(&format!("10.7.0.{id}"))]));
    }
    world.register_all(new_nodes(1..=45)).await?;
    let controller = world.start(&["--vpc-names=cluster"])?;

    for node in initialized_nodes(&world, &controller, 45).await? {
        assert_eq!((node.internal_ips().len(), node.external_ips().len()), (1, 2), "{:?}", node.addresses());
    }
    assert_eq!(world.linode.count(|request| request.path.ends_with("/configs")), 0);
    assert_eq!(world.linode.throttled(), 0);
    Ok(())
}

#[tokio::test]
async fn hundreds_of_hopeless_nodes_do_not_drain_the_budget() -> Result<()> {
    let world = World::new().await?;
    (1..=101).for_each(|id| world.linode.add(Instance::new(id)));
    let refused = new_nodes(1..=100).zip(1..).map(|(node, id)| node.node_ip(&vlan_address(id)));
    world.register_all(refused.chain(new_nodes(1001..=1200))).await?;
    let controller = world.start(&[])?;
    controller.reports("nodes", &[("reason", "AddressNotOnInstance")], 100.0).await?;
    controller.reports("nodes", &[("reason", "InstanceNotFound")], 200.0).await?;

    sleep(seconds(10)).await;
    world.register_all(new_nodes(101..=101)).await?;
    world.initialized("node-101").await?;

    let requests = world.linode.requests();
    let minutes = usize::try_from(requests[0].at.elapsed().as_secs())? / 60 + 1;
    let paged = requests.iter().filter(|request| request.budget == Budget::Paged).count();
    assert!(paged <= 100 * minutes, "{paged} paged requests");
    assert_eq!(world.linode.throttled(), 0);
    Ok(())
}

#[tokio::test]
async fn ten_nodes_in_a_huge_account_cost_what_ten_nodes_cost() -> Result<()> {
    let world = World::new().await?;
    let in_vpc = |id| Nic::vpc(&Instance::nth_address([10, 7, 0, 0], id));
    (1..=10_000).for_each(|id| world.linode.add(Instance::new(id).nics([Nic::public(), in_vpc(id)])));
    // Spread over the account, so that no range of ids is a short cut.
    let old = (1..=5).map(|step| step * 2000).map(settled_node);
    let new = (1..=5).map(|step| NodeFixture::new(&format!("node-{}", step * 2000 - 999)));
    world.register_all(old.chain(new)).await?;
    let controller = world.start(&[])?;

    initialized_nodes(&world, &controller, 10).await?;
    served(&world, "node-10000").await?;
    more_requests(&world, 1, Request::is_event_poll).await?;

    assert!(reads(&world).len() <= 30, "{:?}", reads(&world));
    // The account's instance listing alone is over 6 MB.
    let bytes: usize = world.linode.requests().iter().map(|request| request.reply_bytes).sum();
    assert!(bytes < 1_000_000, "{bytes} bytes from {:?}", reads(&world));
    Ok(())
}

#[tokio::test]
async fn at_rest_it_makes_no_more_than_twenty_requests_a_minute() -> Result<()> {
    let world = World::new().await?;
    (1..=60).for_each(|id| world.linode.add(on_vlan(id)));
    world.register_all(new_nodes(1..=60).map(|node| node.ready("True"))).await?;
    let controller = world.start(&[])?;
    initialized_nodes(&world, &controller, 60).await?;

    let (start, before) = (std::time::Instant::now(), world.linode.requests().len());
    sleep(seconds(21)).await;

    let spent = world.linode.requests().split_off(before);
    // Each of two periodic tasks can fall on both edges of the period.
    assert!(spent.len() as u64 <= start.elapsed().as_secs() / 3 + 2, "{spent:#?}");
    Ok(())
}
