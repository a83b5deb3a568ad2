//! Changes in the account reach the Nodes. At default flags only the feed can bring one within a test's patience.

use anyhow::{Result, ensure};

use crate::{
    scenario::{PLAN, PUBLIC_1, REGION, Scenario, initialized_nodes, more_requests, new_node, total_requests},
    support::{
        Controller, Fault, Instance, Nic, NodeFixture, NodeView, World,
        linode::Request,
        node::{PRIVATE_IP, VLAN_IP},
        seconds, within,
    },
};

/// An initialized Node, under a controller that has found its place in the feed.
async fn following(instance: Instance, node: NodeFixture) -> Result<Scenario> {
    let scenario = Scenario::start(instance, node, &[]).await?;
    scenario.world.initialized("node-1").await?;
    more_requests(&scenario.world, 1, Request::is_event_poll).await?;
    Ok(scenario)
}

#[tokio::test]
async fn an_added_address_arrives_and_a_removed_one_leaves() -> Result<()> {
    let scenario = following(Instance::new(1), new_node()).await?;
    let world = &scenario.world;

    world.linode.add(Instance::new(1).private());
    world.linode.event("linode_addip", 1);
    let node = world.becomes("node-1", &["192.168.130.1"], PUBLIC_1).await?;
    assert_eq!(node.annotation(PRIVATE_IP), Some("192.168.130.1"));

    world.linode.add(Instance::new(1));
    world.linode.event("linode_deleteip", 1);
    assert_eq!(world.becomes("node-1", &[], PUBLIC_1).await?.annotation(PRIVATE_IP), None);
    Ok(())
}

#[tokio::test]
async fn an_event_can_name_the_instance_as_its_secondary_entity() -> Result<()> {
    let instance = |address| Instance::new(1).linode_interfaces().on_vlan(address);
    let scenario = following(instance("10.9.0.1/24"), new_node()).await?;

    // Its string id must not spoil the page.
    scenario.world.linode.event("linode_create", 55);
    scenario.world.linode.add(instance("10.9.0.11/24"));
    scenario.world.linode.event("interface_update", 1);

    scenario.world.becomes("node-1", &["10.9.0.11"], PUBLIC_1).await.map(drop)
}

#[tokio::test]
async fn a_reboot_into_new_networks_is_noticed() -> Result<()> {
    let scenario = following(Instance::new(1).private(), new_node()).await?;

    let nics = [Nic::public(), Nic::vlan("10.9.0.1/24"), Nic::vpc("10.7.0.1")];
    scenario.world.linode.add(Instance::new(1).private().nics(nics));
    scenario.world.linode.event("linode_reboot", 1);

    scenario.gives(&["192.168.130.1", "10.7.0.1", "10.9.0.1"], PUBLIC_1).await.map(drop)
}

#[tokio::test]
async fn an_event_that_finishes_in_place_is_followed_to_its_end() -> Result<()> {
    let scenario = following(Instance::new(1), new_node()).await?;
    let world = &scenario.world;
    let migration = world.linode.start_event("linode_migrate_datacenter", 1);
    world.linode.event("linode_boot", 55);
    more_requests(world, 2, Request::is_event_poll).await?;

    world.linode.update(1, |instance| {
        (instance.region, instance.plan) = ("de-fra-2".into(), "g6-standard-4".into());
        instance.ipv4 = vec!["198.51.100.1".into()];
    });
    world.linode.finish_event(migration);

    let node = world.becomes("node-1", &[], &["198.51.100.1", "2001:db8::1"]).await?;
    assert_eq!((node.label(REGION), node.label(PLAN)), (Some("de-fra-2"), Some("g6-standard-4")));
    Ok(())
}

#[tokio::test]
async fn an_event_during_an_outage_or_amid_a_flood_is_not_lost() -> Result<()> {
    let scenario = following(Instance::new(1), new_node()).await?;
    let world = &scenario.world;
    world.linode.fail_path("", Fault::html(502));

    let flood = || (1000..1600).for_each(|id| world.linode.event("linode_boot", id));
    flood();
    world.linode.add(Instance::new(1).private());
    world.linode.event("linode_addip", 1);
    flood();
    more_requests(world, 1, Request::is_event_poll).await?;
    world.linode.heal();

    world.becomes("node-1", &["192.168.130.1"], PUBLIC_1).await.map(drop)
}

#[tokio::test]
async fn mending_the_instance_lifts_a_refusal() -> Result<()> {
    let scenario =
        Scenario::start(Instance::new(1).on_vlan("10.9.0.1/24"), new_node().node_ip("10.9.0.77"), &[]).await?;
    scenario.world.refused("node-1", "AddressNotOnInstance", &[VLAN_IP]).await?;
    more_requests(&scenario.world, 1, Request::is_event_poll).await?;

    scenario.world.linode.add(Instance::new(1).on_vlan("10.9.0.77/24"));
    scenario.world.linode.event("linode_config_update", 1);

    scenario.gives(&["10.9.0.77"], PUBLIC_1).await.map(drop)
}

#[tokio::test]
async fn an_event_rereads_only_its_own_instance_and_history_is_not_replayed() -> Result<()> {
    let world = World::new().await?;
    let instance = |id, host| Instance::new(id).on_vlan(&format!("10.9.0.{host}/24"));
    (1..=20).for_each(|id| world.linode.add(instance(id, id)));
    (0..3000).for_each(|age| world.linode.event("linode_reboot", age % 20 + 1));
    world.register_all((1..=20).map(|id| NodeFixture::new(&format!("node-{id}")))).await?;
    let controller = world.start(&[])?;
    initialized_nodes(&world, &controller, 20).await?;
    more_requests(&world, 1, Request::is_event_poll).await?;

    world.linode.add(instance(1, 101));
    world.linode.event("linode_config_update", 1);
    (1000..1050).for_each(|id| world.linode.event("linode_config_update", id));
    world.becomes("node-1", &["10.9.0.101"], PUBLIC_1).await?;

    assert_eq!(world.linode.count(|request| request.instance().is_some_and(|id| id >= 1000)), 0);
    // One each, one for the change, and a few for the slow rotation.
    let interface_reads = world.linode.count(|request| request.path.ends_with("/configs"));
    assert!(interface_reads <= 20 + 1 + 4, "{interface_reads} reads");
    assert_eq!(world.linode.count(|request| request.is_event_poll() && request.page > 1), 0);
    Ok(())
}

#[tokio::test]
async fn the_periodic_listing_catches_a_change_that_raised_no_event() -> Result<()> {
    let scenario = Scenario::start(Instance::new(1), new_node(), &["--node-status-update-frequency=2s"]).await?;
    scenario.gives(&[], PUBLIC_1).await?;

    scenario.world.linode.add(Instance::new(1).private());

    scenario.world.becomes("node-1", &["192.168.130.1"], PUBLIC_1).await.map(drop)
}

/// The rotation that runs beside a working feed reads one instance in 20 s, so it cannot stand in for this.
async fn assert_interfaces_are_reread(world: &World) -> Result<Controller> {
    let instance = |id, block| Instance::new(id).on_vlan(&format!("10.9.{block}.{id}/16"));
    (1..=12).for_each(|id| world.linode.add(instance(id, 0)));
    world.register_all((1..=12).map(|id| NodeFixture::new(&format!("node-{id}")))).await?;
    let controller = world.start(&[])?;
    initialized_nodes(world, &controller, 12).await?;

    (1..=12).for_each(|id| world.linode.add(instance(id, 1)));

    within(seconds(100), async || {
        let nodes = world.nodes.list(&Default::default()).await?;
        let moved = nodes.iter().filter(|node| node.internal_ips()[0].starts_with("10.9.1.")).count();
        ensure!(moved == 12, "{moved} of 12 Nodes have their new address");
        Ok(())
    })
    .await?;
    Ok(controller)
}

#[tokio::test]
async fn without_the_events_scope_it_says_so_once_and_rereads_interfaces_instead() -> Result<()> {
    let world = World::new().await?;
    world.linode.configure(|settings| settings.scopes = "linodes:read_only ips:read_only".into());

    let controller = assert_interfaces_are_reread(&world).await?;

    assert_eq!(controller.log().lines().filter(|line| line.contains("events:read_only")).count(), 1);
    Ok(())
}

#[tokio::test]
async fn a_feed_that_keeps_failing_counts_as_none_and_the_log_and_a_metric_say_so() -> Result<()> {
    let world = World::new().await?;
    world.linode.fail_path("/account/events", Fault::html(504));

    let controller = assert_interfaces_are_reread(&world).await?;

    controller.logs("event feed keeps failing").await?;
    controller.reports("event_feed_up", &[], 0.0).await?;
    world.linode.heal();
    controller.reports("event_feed_up", &[], 1.0).await
}

#[tokio::test]
async fn the_first_poll_is_bounded_by_a_date_and_later_ones_by_an_id() -> Result<()> {
    let world = World::new().await?;
    world.linode.event("linode_boot", 55);
    let _controller = world.start(&[])?;

    total_requests(&world, 2, Request::is_event_poll).await?;

    let polls: Vec<_> = world.linode.requests().into_iter().filter(Request::is_event_poll).collect();
    assert!(polls[0].filter.contains(r#""created":{"+gte":"#) && polls[0].status == 200, "{polls:?}");
    assert!(polls[1].filter.contains(r#""id":{"+gt":"#), "{polls:?}");
    Ok(())
}

#[tokio::test]
async fn when_there_are_too_many_events_to_read_interfaces_are_read_instead() -> Result<()> {
    let scenario = following(Instance::new(1).on_vlan("10.9.0.1/24"), new_node()).await?;
    let world = &scenario.world;

    world.linode.account(|account| {
        account.add(Instance::new(1).on_vlan("10.9.0.11/24"));
        account.record_event("linode_config_update", 1, "notification");
        for _ in 0..6000 {
            account.record_event("disk_create", 1000, "finished");
        }
    });

    world.becomes("node-1", &["10.9.0.11"], PUBLIC_1).await?;
    assert_eq!(world.linode.count(|request| request.is_event_poll() && request.page > 10), 0);
    Ok(())
}
