//! How a decision reaches the Node.

use anyhow::{Result, ensure};
use serde_json::json;
use tokio::time::sleep;

use crate::{
    scenario::{
        PLAN, PUBLIC_1, PUBLIC_2, REGION, Scenario, conflict, more_requests, new_node, settled_node,
        start_behind_relay, total_node_writes, total_requests,
    },
    support::{
        Fault, Flow, Instance, NodeFixture, NodeView, World, eventually,
        node::{PRIVATE_IP, PUBLIC_IPV6, UNINITIALIZED_TAINT},
        seconds, within,
    },
};

#[tokio::test]
async fn initialization_is_two_writes_and_the_taint_goes_last() -> Result<()> {
    let node = new_node().node_ip("10.9.0.1").taint("example.test/other");
    let scenario = Scenario::start(Instance::new(1).private().on_vlan("10.9.0.1/24"), node, &[]).await?;
    scenario.gives(&["10.9.0.1"], PUBLIC_1).await?;

    let [addressed, untainted] = &scenario.world.history(&scenario.node).await?[..] else { panic!("not two versions") };
    assert!(!addressed.is_initialized() && untainted.is_initialized());
    assert_eq!(addressed.addresses(), untainted.addresses());
    assert_eq!(untainted.provider_id(), Some("linode://1"));
    assert_eq!(untainted.annotation(PRIVATE_IP), Some("192.168.130.1"));
    assert!(untainted.has_taint("example.test/other"));
    total_node_writes(&scenario.world, 2).await
}

#[tokio::test]
async fn outdated_labels_and_annotations_are_corrected_and_others_kept() -> Result<()> {
    let labels = [
        (REGION, "us-ord"),
        ("failure-domain.beta.kubernetes.io/region", "us-ord"),
        (PLAN, "g6-standard-2"),
        ("beta.kubernetes.io/instance-type", "g6-standard-2"),
        ("node.k8s.linode.com/host-uuid", "0000000000000000000000000000000000000001"),
    ];
    let node = labels.iter().fold(settled_node(1), |node, (key, _)| node.label(key, "outdated"));
    let node = node.label("team", "web").annotation(PRIVATE_IP, "192.168.130.200").annotation(PUBLIC_IPV6, "::2/128");
    let scenario = Scenario::start(Instance::new(1).private(), node, &[]).await?;

    let node = scenario.gives(&["192.168.130.1"], PUBLIC_1).await?;

    for (key, value) in labels.into_iter().chain([("team", "web")]) {
        assert_eq!(node.label(key), Some(value), "{key}");
    }
    assert_eq!(node.annotation(PRIVATE_IP), Some("192.168.130.1"));
    assert_eq!(node.annotation(PUBLIC_IPV6), Some("2001:db8::1/128"));
    Ok(())
}

#[tokio::test]
async fn heartbeats_and_restarts_cause_no_write() -> Result<()> {
    let scenario = Scenario::start(Instance::new(1).private().on_vlan("10.9.0.1/24"), new_node(), &[]).await?;
    let world = &scenario.world;
    scenario.gives(&["192.168.130.1", "10.9.0.1"], PUBLIC_1).await?;
    let writes = world.node_writes()?;

    for second in 10..20 {
        let beat = format!("2026-01-02T03:04:{second}Z");
        let conditions = json!([{"type": "Ready", "status": "True", "lastHeartbeatTime": beat}]);
        world.patch_status("node-1", json!({"conditions": conditions})).await?;
    }
    scenario.controller.terminate().await?;
    let _restarted = world.start(&[])?;
    total_requests(world, 2, |request| request.path.ends_with("/configs")).await?;
    sleep(seconds(2)).await;

    assert_eq!(world.node_writes()?, writes);
    Ok(())
}

#[tokio::test]
async fn a_taint_added_while_our_write_is_under_way_survives() -> Result<()> {
    let world = World::new().await?;
    world.linode.add(Instance::new(1));
    world.linode.fail_path("", Fault::status(500, "Internal error"));
    world.register(new_node()).await?;
    let (_controller, relay) = start_behind_relay(&world, &[]).await?;
    more_requests(&world, 1, |request| request.filter.contains("node-1")).await?;

    relay.set(Flow::RepliesStalled);
    let taints = [UNINITIALIZED_TAINT, "example.test/late"].map(|key| json!({"key": key, "effect": "NoSchedule"}));
    world.patch("node-1", json!({"spec": {"taints": taints}})).await?;
    world.linode.heal();
    conflict(&world).await?;
    relay.set(Flow::Open);

    assert!(world.becomes("node-1", &[], PUBLIC_1).await?.has_taint("example.test/late"));
    Ok(())
}

#[tokio::test]
async fn a_write_meant_for_a_replaced_node_does_not_touch_its_successor() -> Result<()> {
    let world = World::new().await?;
    (1..=2).for_each(|id| world.linode.add(Instance::new(id)));
    world.register(settled_node(1)).await?;
    let (controller, relay) = start_behind_relay(&world, &["--node-status-update-frequency=1s"]).await?;
    controller.reports("node_writes_total", &[("outcome", "ok")], 1.0).await?;

    relay.set(Flow::RepliesStalled);
    world.delete("node-1").await?;
    let successor = world.register(NodeFixture::new("node-1").provider_id("linode://2")).await?;
    world.linode.add(Instance::new(1).private());
    conflict(&world).await?;
    relay.set(Flow::Open);

    world.becomes("node-1", &[], PUBLIC_2).await?;
    assert!(world.history(&successor).await?.iter().all(|version| version.internal_ips().is_empty()));
    Ok(())
}

#[tokio::test]
async fn a_writer_that_keeps_reverting_our_addresses_is_reported_and_not_raced() -> Result<()> {
    let scenario = Scenario::start(Instance::new(1).private(), settled_node(1), &[]).await?;
    let world = &scenario.world;
    world.becomes("node-1", &["192.168.130.1"], PUBLIC_1).await?;
    let revert = async || {
        world.patch_status("node-1", json!({"addresses": scenario.node.status.as_ref().map(|it| &it.addresses)})).await
    };

    eventually(async || {
        revert().await?;
        ensure!(world.events("node-1").await?.iter().any(|it| it.reason.as_deref() == Some("AddressesReverted")));
        Ok(())
    })
    .await?;

    let writes = world.node_writes()?;
    for _ in 0..20 {
        revert().await?;
        sleep(seconds(1) / 10).await;
    }
    assert!(world.node_writes()? - writes <= 5, "{} writes for 20 reverts", world.node_writes()? - writes);
    Ok(())
}

#[tokio::test]
async fn work_resumes_after_the_api_server_restarts() -> Result<()> {
    let mut scenario = Scenario::start(Instance::new(1), new_node(), &[]).await?;
    scenario.world.initialized("node-1").await?;

    scenario.world.cluster.start_api_server().await?;
    scenario.world.linode.add(Instance::new(2));
    scenario.world.register(NodeFixture::new("node-2")).await?;

    // The watch backs off for as long as the server was away.
    within(seconds(90), async || scenario.world.has("node-2", &[], PUBLIC_2).await).await.map(drop)
}

#[tokio::test]
async fn a_writer_that_knows_better_is_not_reverted() -> Result<()> {
    let scenario = Scenario::start(Instance::new(1), new_node(), &[]).await?;
    let world = &scenario.world;
    scenario.gives(&[], PUBLIC_1).await?;

    world.linode.add(Instance::new(1).private());
    let annotated = world.annotate("node-1", PRIVATE_IP, "192.168.130.1").await?;

    world.becomes("node-1", &["192.168.130.1"], PUBLIC_1).await?;
    assert!(world.history(&annotated).await?.iter().all(|version| version.annotation(PRIVATE_IP).is_some()));
    Ok(())
}

#[tokio::test]
async fn a_move_of_the_first_internal_ip_leaves_an_event() -> Result<()> {
    let node = settled_node(1).internal_ip("10.9.0.77");
    let scenario = Scenario::start(Instance::new(1).on_vlan("10.9.0.1/24"), node, &[]).await?;

    eventually(async || {
        let events = scenario.world.events("node-1").await?;
        let mut messages = events.iter().filter_map(|event| event.message.as_deref());
        ensure!(messages.any(|message| message.contains("from 10.9.0.77 to 10.9.0.1")), "{events:?}");
        Ok(())
    })
    .await
}
