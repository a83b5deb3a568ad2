//! Which ranges end up where, and what the Node says of them.

use super::*;
use crate::{
    scenario::{more_requests, total_requests},
    support::{Fault, NodeView, linode::Request, node::NODE_IP, seconds, within},
};

#[tokio::test]
async fn both_generations_are_routed_with_nothing_lost_and_a_restart_writes_nothing() -> Result<()> {
    let world = World::new().await?;
    let unbooted = [Nic::vpc("10.7.0.99")];
    join(&world, in_vpc(1, &[FOREIGN, "10.7.200.0/24"]).unbooted_profile(unbooted), POD_1).await?;
    join(&world, in_vpc(2, &[]).linode_interfaces(), POD_2).await?;
    let controller = world.start(ROUTING)?;
    let nodes = [is_routed(&world, "node-1").await?, is_routed(&world, "node-2").await?];
    controller.reports("pod_routes", &[("state", "routed")], 2.0).await?;

    let mut bodies: Vec<_> = world.linode.writes().into_iter().map(|write| (write.path, write.body)).collect();
    bodies.sort_by(|a, b| a.0.cmp(&b.0));
    let wanted = [
        ("/linode/instances/1/configs/11/interfaces/220".into(), json!({"ip_ranges": [FOREIGN, POD_1]})),
        ("/linode/instances/2/interfaces/400".into(), json!({"vpc": {"ipv4": {"ranges": [{"range": POD_2}]}}})),
    ];
    assert_eq!(bodies, wanted);
    let conditions = nodes[0].status.iter().flat_map(|status| status.conditions.iter().flatten());
    assert_eq!(conditions.count(), 2, "kubelet's condition is kept");

    controller.terminate().await?;
    let node_writes = world.node_writes()?;
    let controller = world.start(ROUTING)?;
    controller.reports("pod_routes", &[("state", "routed")], 2.0).await?;
    more_requests(&world, 1, Request::is_event_poll).await?;
    assert_eq!((world.linode.writes().len(), world.node_writes()?), (2, node_writes));
    Ok(())
}

#[tokio::test]
async fn a_range_that_someone_adds_is_kept_and_one_that_is_removed_comes_back() -> Result<()> {
    let world = World::new().await?;
    world.linode.add(in_vpc(1, &[]));
    world.register(joining(1)).await?;
    let _controller = world.start(ROUTING)?;
    world.initialized("node-1").await?;
    more_requests(&world, 1, Request::is_event_poll).await?;

    world.linode.add(in_vpc(1, &[FOREIGN]));
    give_pod_cidr(&world, "node-1", POD_1).await?;
    gets_ranges(&world, 1, &[FOREIGN, POD_1]).await?;

    more_requests(&world, 2, Request::is_event_poll).await?;
    world.linode.add(in_vpc(1, &[]));
    world.linode.event("linode_config_update", 1);
    gets_ranges(&world, 1, &[POD_1]).await
}

#[tokio::test]
async fn what_was_read_as_a_node_appeared_is_not_used_once_it_has_had_to_wait() -> Result<()> {
    let world = World::new().await?;
    let controller = world.start(ROUTING)?;
    controller.ready().await?;
    world.linode.add(in_vpc(1, &[]));
    world.register(joining(1).provider_id("linode://1").node_ip("10.9.9.9").pod_cidr(POD_1)).await?;
    world.warned("node-1", "AddressNotOnInstance", &[]).await?;
    total_requests(&world, 1, |request| request.path == "/linode/instances/1/ips").await?;
    tokio::time::sleep(seconds(1)).await;

    world.linode.add(in_vpc(1, &[FOREIGN]));
    world.annotate("node-1", NODE_IP, "10.7.0.1").await?;
    gets_ranges(&world, 1, &[FOREIGN, POD_1]).await
}

#[tokio::test]
async fn a_deleted_nodes_range_goes_to_the_next_even_from_an_instance_that_is_off() -> Result<()> {
    let world = World::new().await?;
    join(&world, in_vpc(1, &[FOREIGN]), POD_1).await?;
    let _controller = world.start(ROUTING)?;
    is_routed(&world, "node-1").await?;

    world.linode.update(1, |instance| instance.status = "offline".into());
    world.delete("node-1").await?;
    let registered = join(&world, in_vpc(2, &[]), POD_1).await?;
    is_routed(&world, "node-2").await?;
    gets_ranges(&world, 1, &[FOREIGN]).await?;
    gets_ranges(&world, 2, &[POD_1]).await?;
    let history = world.history(&registered).await?;
    let mut messages = history.iter().filter_map(|node| network_condition(node)?.message.as_ref());
    assert!(messages.all(|message| !message.contains("in use")));
    Ok(())
}

#[tokio::test]
async fn two_instances_that_have_each_others_range_swap() -> Result<()> {
    let world = World::new().await?;
    join(&world, in_vpc(1, &[POD_2]), POD_1).await?;
    join(&world, in_vpc(2, &[POD_1]), POD_2).await?;
    let _controller = world.start(ROUTING)?;
    gets_ranges(&world, 1, &[POD_1]).await?;
    gets_ranges(&world, 2, &[POD_2]).await
}

#[tokio::test]
async fn a_strangers_range_is_named_and_left_until_it_is_given_up() -> Result<()> {
    let world = World::new().await?;
    join(&world, in_vpc(2, &[]), POD_2).await?;
    let controller = world.start(ROUTING)?;
    is_routed(&world, "node-2").await?;

    // The controller's survey does not have it, so Linode's refusal is the first sign.
    world.linode.add(in_vpc(9, &[POD_1]));
    join(&world, in_vpc(1, &[]), POD_1).await?;
    is_unrouted(&world, "node-1", "in use by Linode 9").await?;
    controller.reports("pod_routes", &[("state", "unrouted")], 1.0).await?;
    assert_eq!(first_nic(&world, 9).ranges, [POD_1]);

    world.linode.remove(9);
    is_routed(&world, "node-1").await?;
    controller.reports("pod_routes", &[("state", "unrouted")], 0.0).await
}

#[tokio::test]
async fn a_node_outside_the_vpc_or_the_cluster_cidr_gets_an_event_and_no_condition() -> Result<()> {
    let world = World::new().await?;
    world.linode.add(Instance::new(1).nics([Nic::vpc("10.90.0.1").subnet(9, 90)]));
    world.register(joining(1).provider_id("linode://1").pod_cidr(POD_1)).await?;
    join(&world, in_vpc(2, &[]), "10.7.60.0/24").await?;
    let controller = world.start(ROUTING)?;
    world.warned("node-1", "NodeOutsideVPC", &["Linode 1", "--vpc-names"]).await?;
    world.warned("node-2", "PodCIDROutsideCluster", &["--cluster-cidr"]).await?;
    controller.reports("pod_routes", &[("state", "outside")], 2.0).await?;
    for name in ["node-1", "node-2"] {
        assert_eq!(network_condition(&world.node(name).await?), None);
    }
    assert!(world.linode.writes().is_empty());
    Ok(())
}

#[tokio::test]
async fn a_failed_read_leaves_the_condition_and_holds_up_no_other_node() -> Result<()> {
    let world = World::new().await?;
    join(&world, in_vpc(1, &[]), POD_1).await?;
    let _controller = world.start(ROUTING)?;
    let routed = is_routed(&world, "node-1").await?;

    world.linode.fail_path("/instances/1/ips", Fault::status(500, "Oops"));
    world.linode.event("linode_config_update", 1);
    more_requests(&world, 4, |request| request.status == 500).await?;
    join(&world, in_vpc(2, &[]), POD_2).await?;
    is_routed(&world, "node-2").await?;
    world.stays_untouched(&routed, seconds(1)).await
}

#[tokio::test]
async fn a_node_that_names_a_strangers_instance_removes_none_of_its_ranges() -> Result<()> {
    let world = World::new().await?;
    world.linode.add(in_vpc(9, &[POD_2, "10.7.200.0/24"]).label("database"));
    world.register(NodeFixture::initialized("intruder", 9).ready("True").pod_cidr(POD_2)).await?;
    join(&world, in_vpc(1, &["10.7.201.0/24"]), POD_1).await?;
    let _controller = world.start(ROUTING)?;
    is_routed(&world, "intruder").await?;
    world.warned("node-1", "RangeRemoved", &["10.7.201.0/24"]).await?;

    world.delete("intruder").await?;
    more_requests(&world, 1, Request::is_event_poll).await?;
    assert_eq!(first_nic(&world, 9).ranges, [POD_2, "10.7.200.0/24"]);
    Ok(())
}

#[tokio::test]
async fn a_younger_node_with_an_overlapping_pod_cidr_waits_until_the_older_is_gone() -> Result<()> {
    let world = World::new().await?;
    // The older one has no instance, so nothing but its age keeps the range free.
    world.register(joining(1).pod_cidr(POD_1)).await?;
    join(&world, in_vpc(2, &[]), "10.7.128.0/22").await?;
    let _controller = world.start(ROUTING)?;
    is_unrouted(&world, "node-2", "Node node-1").await?;
    assert!(world.linode.writes().is_empty());

    world.delete("node-1").await?;
    gets_ranges(&world, 2, &["10.7.128.0/22"]).await
}

#[tokio::test]
async fn odd_rows_of_other_vpcs_are_logged_and_stop_no_route() -> Result<()> {
    let world = World::new().await?;
    join(&world, in_vpc(1, &[]), POD_1).await?;
    let vpcs = json!({"pages": 1, "data": [
        {"id": 7, "label": "cluster", "subnets": [{"id": 70, "label": "default", "ipv4": "10.7.0.0/16"}]},
        {"id": 8, "label": "unused", "subnets": [{"id": 80, "ipv4": "pending"}]},
        {"id": 9, "label": "broken", "subnets": 5},
    ]});
    world.linode.fail(move |request| (request.path == "/vpcs").then(|| Fault::body(&vpcs)));
    let controller = world.start(ROUTING)?;
    is_routed(&world, "node-1").await?;
    controller.logs("subnet 80").await?;
    controller.logs("broken").await
}

#[tokio::test]
async fn a_new_node_takes_no_pods_until_its_route_exists() -> Result<()> {
    let world = World::new().await?;
    world.linode.add(Instance::new(1).nics([Nic::vpc("10.7.0.1").nat("203.0.113.1"), Nic::vlan("10.9.0.1/24")]));
    let registered =
        world.register(joining(1).internal_ip("10.7.0.1").external_ip("198.51.100.9").pod_cidr(POD_1)).await?;
    let _controller = world.start(ROUTING)?;
    let routed = is_routed(&world, "node-1").await?;

    let history = world.history(&registered).await?;
    let states = history.iter().map(|node| (node.is_initialized(), network_condition(node).map(|it| &*it.status)));
    assert_eq!(Vec::from_iter(states), [(false, Some("True")), (true, Some("True")), (true, Some("False"))]);
    assert_eq!(routed.internal_ips(), ["10.7.0.1", "10.9.0.1"]);
    assert_eq!(routed.external_ips(), ["203.0.113.1"]);
    Ok(())
}

#[tokio::test]
async fn the_true_is_taken_back_from_a_node_that_needs_no_route_of_ours() -> Result<()> {
    let world = World::new().await?;
    let _controller = world.start(ROUTING)?;
    for (id, cidr) in [(1, "10.7.60.0/24"), (2, "fd00:2::/64")] {
        let name = format!("node-{id}");
        world.linode.add(in_vpc(id, &[]));
        world.register(joining(id)).await?;
        world.initialized(&name).await?;
        gets_condition(&world, &name, "True", "NoRouteCreated").await?;

        give_pod_cidr(&world, &name, cidr).await?;

        let node = world.until(&name, |node| network_condition(node).is_none()).await?;
        assert_eq!(node.status.and_then(|status| status.conditions).map(|all| all.len()), Some(1), "Ready is kept");
    }
    Ok(())
}

#[tokio::test]
async fn a_node_for_which_no_block_is_left_takes_no_pods_and_says_why() -> Result<()> {
    let world = World::new().await?;
    join(&world, in_vpc(1, &[]), POD_1).await?;
    world.linode.add(in_vpc(2, &[]));
    world.register(joining(2)).await?;
    let one_block = ["--cluster-cidr=10.7.129.0/24", "--allocate-node-cidrs", "--disable-ipv6-node-cidr-allocation"];
    let _controller = world.start(&[&ROUTING[..2], &one_block].concat())?;
    let says_why = |found: &NodeCondition| found.message.as_ref().is_some_and(|it| it.contains("no free /24"));
    world.until("node-2", |node| network_condition(node).is_some_and(says_why)).await?;

    world.delete("node-1").await?;

    is_routed(&world, "node-2").await.map(drop)
}

#[tokio::test]
async fn the_true_is_taken_back_from_a_node_that_nobody_gives_a_pod_cidr() -> Result<()> {
    let world = World::new().await?;
    world.linode.add(in_vpc(1, &[]));
    world.register(joining(1)).await?;
    let _controller = world.start(ROUTING)?;
    gets_condition(&world, "node-1", "True", "NoRouteCreated").await?;

    within(seconds(120), async || world.until("node-1", |node| network_condition(node).is_none()).await).await.map(drop)
}

#[tokio::test]
async fn of_two_overlapping_nodes_the_first_to_register_is_routed_whatever_their_names() -> Result<()> {
    let world = World::new().await?;
    join(&world, in_vpc(2, &[]), POD_1).await?;
    world.linode.add(in_vpc(1, &[]));
    world.register(NodeFixture::initialized("node-1", 1).pod_cidr(POD_1)).await?;
    let _controller = world.start(ROUTING)?;
    is_unrouted(&world, "node-1", "Node node-2").await?;
    gets_ranges(&world, 2, &[POD_1]).await
}
