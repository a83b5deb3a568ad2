//! Proof that an address belongs to the instance, and what a refusal does.

use anyhow::{Result, ensure};

use crate::{
    scenario::{PUBLIC_1, PUBLIC_2, Scenario, new_node, settled_node},
    support::{
        Fault, Instance, Nic, NodeFixture, NodeView, World, eventually,
        node::{INSTANCE_ID, NODE_IP, VLAN_IP},
        seconds, throughout,
    },
};

#[tokio::test]
async fn a_refusal_names_the_address_what_the_instance_has_and_the_fix_once() -> Result<()> {
    let scenario =
        Scenario::start(Instance::new(1).on_vlan("10.9.0.1/24"), new_node().node_ip("10.9.0.77"), &[]).await?;
    let world = &scenario.world;

    world.refused("node-1", "AddressNotOnInstance", &["10.9.0.77", "10.9.0.1", VLAN_IP]).await?;
    let node = world.until("node-1", |node| node.annotation(INSTANCE_ID) == Some("1")).await?;
    world.stays_untouched(&node, seconds(3)).await?;
    let event_writes = world.api_requests()?.iter().filter(|request| request.resource == "events").count();
    assert_eq!(event_writes, 1);

    world.annotate("node-1", VLAN_IP, "10.9.0.77").await?;
    assert_eq!(scenario.gives(&["10.9.0.77"], PUBLIC_1).await?.provider_id(), Some("linode://1"));
    Ok(())
}

#[tokio::test]
async fn an_unspecified_node_ip_counts_as_absent() -> Result<()> {
    for unspecified in ["0.0.0.0", "::"] {
        let node = new_node().annotation(NODE_IP, unspecified).internal_ip("203.0.113.1");
        Scenario::start(Instance::new(1).private(), node, &[]).await?.gives(&["192.168.130.1"], PUBLIC_1).await?;
    }
    Ok(())
}

#[tokio::test]
async fn an_address_in_a_routed_ipv6_range_is_verified_and_internal() -> Result<()> {
    let instance = Instance::new(1).ipv6_range("2001:db8:5::/64").nics([Nic::public()]);
    for instance in [instance.clone(), instance.linode_interfaces()] {
        let scenario = Scenario::start(instance, new_node().node_ip("2001:db8:5::9"), &[]).await?;
        scenario.gives(&["2001:db8:5::9"], &["2001:db8::1", "203.0.113.1"]).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_declaration_needs_a_vlan_interface() -> Result<()> {
    let scenario = Scenario::start(Instance::new(1), new_node().annotation(VLAN_IP, "10.9.0.1"), &[]).await?;
    scenario.world.refused("node-1", "AddressNotOnInstance", &["10.9.0.1"]).await.map(drop)
}

#[tokio::test]
async fn a_public_address_can_be_declared_unless_another_instance_owns_it() -> Result<()> {
    let world = World::new().await?;
    (1..=3).for_each(|id| world.linode.add(Instance::new(id).on_vlan("")));
    world.register(new_node().annotation(VLAN_IP, "198.51.100.1")).await?;
    world.register(NodeFixture::new("node-2").annotation(VLAN_IP, "203.0.113.3")).await?;
    let _controller = world.start(&[])?;

    world.becomes("node-1", &["198.51.100.1"], PUBLIC_1).await?;
    world.refused("node-2", "AddressNotOnInstance", &["203.0.113.3"]).await.map(drop)
}

#[tokio::test]
async fn only_a_private_address_of_a_family_that_the_vlan_lacks_is_inferred() -> Result<()> {
    let world = World::new().await?;
    for (id, ipam_address, node_ip) in [
        (1, "10.9.0.1/24", "10.9.0.1,fd00:9::1"),
        (2, "", "100.64.0.2"),
        (3, "", "172.32.0.3"),
        (4, "10.9.0.4/24", "172.16.0.4"),
    ] {
        world.linode.add(Instance::new(id).on_vlan(ipam_address));
        world.register(NodeFixture::new(&format!("node-{id}")).node_ip(node_ip)).await?;
    }
    let _controller = world.start(&[])?;

    world.becomes("node-1", &["10.9.0.1", "fd00:9::1"], PUBLIC_1).await?;
    world.becomes("node-2", &["100.64.0.2"], PUBLIC_2).await?;
    world.refused("node-3", "AddressNotOnInstance", &["172.32.0.3"]).await?;
    world.refused("node-4", "AddressNotOnInstance", &["172.16.0.4"]).await.map(drop)
}

#[tokio::test]
async fn both_addresses_of_a_pair_must_belong() -> Result<()> {
    let node = new_node().node_ip("192.168.130.1,2001:db8::2");
    let scenario = Scenario::start(Instance::new(1).private(), node, &[]).await?;
    scenario.world.refused("node-1", "AddressNotOnInstance", &["2001:db8::2"]).await.map(drop)
}

#[tokio::test]
async fn a_shared_failover_address_is_no_node_ip() -> Result<()> {
    let instance = Instance::new(1).shared_ip("198.51.100.9", 9);
    let scenario = Scenario::start(instance, new_node().node_ip("198.51.100.9"), &[]).await?;
    scenario.world.refused("node-1", "AddressNotOnInstance", &["198.51.100.9"]).await.map(drop)
}

#[tokio::test]
async fn loopback_link_local_and_multicast_are_refused_even_when_trusted() -> Result<()> {
    let world = World::new().await?;
    let addresses = ["127.0.0.1", "169.254.0.2", "224.0.0.3", "::1", "fe80::5", "ff02::6"];
    for (id, address) in (1..).zip(addresses) {
        world.linode.add(Instance::new(id).on_vlan(""));
        world.register(NodeFixture::new(&format!("node-{id}")).node_ip(address)).await?;
    }
    let _controller = world.start(&["--trusted-node-cidrs=0.0.0.0/0,::/0"])?;

    for (id, address) in (1..).zip(addresses) {
        world.refused(&format!("node-{id}"), "AddressUnusable", &[address]).await?;
    }
    Ok(())
}

#[tokio::test]
async fn an_initialized_nodes_unproven_first_address_is_reported_and_kept() -> Result<()> {
    let scenario = Scenario::start(Instance::new(1).private(), settled_node(1).internal_ip("100.64.0.1"), &[]).await?;
    let world = &scenario.world;

    world.warned("node-1", "AddressNotOnInstance", &["100.64.0.1", "--trusted-node-cidrs"]).await?;

    throughout(seconds(1), async || world.has("node-1", &["100.64.0.1"], PUBLIC_1).await).await.map(drop)
}

#[tokio::test]
async fn a_refused_node_gives_up_a_public_address_that_its_instance_lacks() -> Result<()> {
    let node = settled_node(1).internal_ip("100.64.0.1").external_ip("198.51.100.7");
    let scenario = Scenario::start(Instance::new(1).private(), node, &[]).await?;
    scenario.world.warned("node-1", "AddressNotOnInstance", &["100.64.0.1"]).await?;
    scenario.world.becomes("node-1", &["100.64.0.1"], PUBLIC_1).await.map(drop)
}

#[tokio::test]
async fn the_instance_is_read_afresh_before_a_refusal() -> Result<()> {
    let scenario =
        Scenario::start(Instance::new(1).on_vlan("10.9.0.1/24"), new_node().node_ip("10.9.0.1"), &[]).await?;
    let world = &scenario.world;
    scenario.gives(&["10.9.0.1"], PUBLIC_1).await?;

    world.linode.add(Instance::new(1).on_vlan("10.9.0.11/24"));
    world.annotate("node-1", NODE_IP, "10.9.0.11").await?;

    world.becomes("node-1", &["10.9.0.11"], PUBLIC_1).await?;
    world.warned("node-1", "InternalIPMoved", &["10.9.0.1", "10.9.0.11"]).await?;
    assert_eq!(world.events("node-1").await?.len(), 1, "a refusal came first");
    Ok(())
}

/// node-2 holds 10.9.0.2 as its first InternalIP, and the API lists that address for instance 1 as well.
async fn with_a_holder(holder_status: &str, instance: Instance, node: NodeFixture) -> Result<Scenario> {
    let world = World::new().await?;
    world.linode.add(Instance::new(2).on_vlan("").status(holder_status));
    world.linode.add(instance.on_vlan("10.9.0.2/24"));
    let node = world.register(node).await?;
    world.register(settled_node(2).internal_ip("10.9.0.2")).await?;
    Ok(Scenario { controller: world.start(&[])?, world, node })
}

#[tokio::test]
async fn an_initialized_node_keeps_its_address_against_an_older_verified_claim() -> Result<()> {
    let scenario = with_a_holder("running", Instance::new(1), new_node()).await?;
    scenario.world.refused("node-1", "AddressInUse", &["10.9.0.2", "node-2"]).await?;
    scenario.world.has("node-2", &["10.9.0.2"], PUBLIC_2).await?;

    scenario.world.delete("node-2").await?;

    scenario.gives(&["10.9.0.2"], PUBLIC_1).await.map(drop)
}

#[tokio::test]
async fn another_nodes_address_is_left_out_where_it_would_not_come_first() -> Result<()> {
    let scenario = with_a_holder("running", Instance::new(1).private(), new_node()).await?;
    scenario.gives(&["192.168.130.1"], PUBLIC_1).await.map(drop)
}

#[tokio::test]
async fn the_address_of_a_node_that_is_off_and_not_ready_can_be_taken() -> Result<()> {
    let scenario = with_a_holder("offline", Instance::new(1), new_node().node_ip("10.9.0.2")).await?;
    scenario.world.set_ready("node-2", "Unknown").await?;
    scenario.gives(&["10.9.0.2"], PUBLIC_1).await.map(drop)
}

#[tokio::test]
async fn between_new_nodes_the_higher_level_wins_and_then_the_older() -> Result<()> {
    let world = World::new().await?;
    for (id, ipam_address) in [(1, ""), (2, "10.9.0.2/24"), (3, ""), (4, "")] {
        world.linode.add(Instance::new(id).on_vlan(ipam_address));
    }
    let claim = |name, address| NodeFixture::new(name).node_ip(address);
    world.register_all([claim("node-1", "10.9.0.2"), claim("node-4", "10.9.0.4")]).await?;
    // Creation times are in whole seconds.
    tokio::time::sleep(seconds(1)).await;
    world.register_all([claim("node-2", "10.9.0.2"), claim("node-3", "10.9.0.4")]).await?;
    let _controller = world.start(&[])?;

    world.refused("node-1", "AddressNotOnInstance", &["node-2"]).await?;
    world.refused("node-3", "AddressInUse", &["node-4"]).await?;
    world.becomes("node-2", &["10.9.0.2"], PUBLIC_2).await?;
    assert_eq!(world.initialized("node-4").await?.internal_ips(), ["10.9.0.4"]);
    Ok(())
}

#[tokio::test]
async fn an_unreadable_node_ip_is_a_refusal_that_quotes_it() -> Result<()> {
    let scenario = Scenario::start(Instance::new(1), new_node().annotation(NODE_IP, "eth1"), &[]).await?;
    scenario.world.refused("node-1", "AnnotationInvalid", &["eth1"]).await.map(drop)
}

#[tokio::test]
async fn an_initialized_node_cannot_declare_anothers_first_address() -> Result<()> {
    let scenario = with_a_holder("running", Instance::new(1).private(), new_node()).await?;
    let world = &scenario.world;
    world.becomes("node-1", &["192.168.130.1"], PUBLIC_1).await?;

    world.annotate("node-1", VLAN_IP, "10.9.0.2").await?;

    world.warned("node-1", "AddressInUse", &["node-2"]).await?;
    world.has("node-1", &["192.168.130.1"], PUBLIC_1).await?;
    world.has("node-2", &["10.9.0.2"], PUBLIC_2).await.map(drop)
}

#[tokio::test]
async fn of_many_new_nodes_with_one_address_exactly_one_gets_it() -> Result<()> {
    let world = World::new().await?;
    world.linode.configure(|settings| settings.latency = seconds(1) / 20);
    (1..=12).for_each(|id| world.linode.add(Instance::new(id).on_vlan("10.9.0.1/24")));
    let controller = world.start(&[])?;
    controller.ready().await?;

    world.register_all((1..=12).map(|id| NodeFixture::new(&format!("node-{id}")))).await?;

    controller.reports("nodes", &[("reason", "AddressInUse")], 11.0).await?;
    controller.reports("nodes", &[("state", "initialized")], 1.0).await?;
    let nodes = world.nodes.list(&Default::default()).await?;
    assert_eq!(nodes.iter().filter(|node| node.internal_ips() == ["10.9.0.1"]).count(), 1);
    Ok(())
}

#[tokio::test]
async fn another_instances_address_is_named_with_its_owner_and_only_the_node_ip_is_to_be_fixed() -> Result<()> {
    let world = World::new().await?;
    world.linode.add(Instance::new(1).private().on_vlan("10.9.0.1/24"));
    world.linode.add(Instance::new(2).private().label("database"));
    world.register(new_node().node_ip("192.168.130.2")).await?;
    let _controller = world.start(&[])?;

    let message = world.warned("node-1", "AddressNotOnInstance", &["192.168.130.2", "database", "--node-ip"]).await?;

    assert!(!message.contains(VLAN_IP) && !message.contains("trusted"), "{message}");
    Ok(())
}

#[tokio::test]
async fn a_problem_that_clears_and_returns_is_logged_again() -> Result<()> {
    let node = settled_node(1).internal_ip("10.9.0.1").annotation(VLAN_IP, "eth1");
    let Scenario { controller, world, .. } =
        &Scenario::start(Instance::new(1).on_vlan("10.9.0.1/24"), node, &[]).await?;
    let is_logged = async |times| {
        eventually(async || {
            let found = controller.log().lines().filter(|line| line.contains("eth1")).count();
            ensure!(found == times, "the problem is logged {found} times, not {times}");
            Ok(())
        })
        .await
    };
    is_logged(1).await?;

    world.annotate("node-1", VLAN_IP, "10.9.0.11").await?;
    world.becomes("node-1", &["10.9.0.11"], PUBLIC_1).await?;
    world.annotate("node-1", VLAN_IP, "eth1").await?;

    is_logged(2).await
}

#[tokio::test]
async fn a_holders_address_is_taken_only_once_its_404_is_shown_to_be_its_own() -> Result<()> {
    let scenario = with_a_holder("running", Instance::new(1), new_node()).await?;
    let world = &scenario.world;
    world.refused("node-1", "AddressInUse", &["node-2"]).await?;

    // The API loses everything just after it has shown instance 1 once more.
    let mut is_lost = false;
    world.linode.fail(move |request| {
        is_lost |= request.instance() == Some(2);
        (is_lost && request.instance().is_some()).then(|| Fault::status(404, "Not found"))
    });
    world.linode.event("linode_update", 2);
    world.warned("node-2", "InstanceGone", &[]).await?;
    throughout(seconds(2), async || world.refused("node-1", "AddressInUse", &[]).await).await?;

    world.linode.remove(2);
    world.linode.heal();
    world.linode.event("linode_update", 1);
    scenario.gives(&["10.9.0.2"], PUBLIC_1).await.map(drop)
}
