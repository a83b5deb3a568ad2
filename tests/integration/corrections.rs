//! Histories: claims that are mistyped and corrected, clones, and networks that change under a Node.

use anyhow::Result;
use serde_json::json;

use crate::{
    scenario::{PUBLIC_1, PUBLIC_2, Scenario, more_requests, new_node, served, settled_node},
    support::{
        Instance, Nic, NodeFixture, NodeView, World,
        node::{ADDRESS_SOURCES, NODE_IP, PRIVATE_IP, VLAN_IP},
        seconds, throughout,
    },
};

async fn remove_annotation(world: &World, name: &str, key: &str) -> Result<()> {
    world.patch(name, json!({"metadata": {"annotations": {key: null}}})).await.map(drop)
}

async fn leads_with(world: &World, id: u64, address: &str) -> Result<()> {
    let leads = |node: &k8s_openapi::api::core::v1::Node| node.internal_ips().first() == Some(&address);
    world.until(&format!("node-{id}"), |node| node.is_initialized() && leads(node)).await.map(drop)
}

#[tokio::test]
async fn a_corrected_annotation_replaces_a_typo_outside_the_prefix() -> Result<()> {
    let node = new_node().annotation(VLAN_IP, "10.90.0.5");
    let Scenario { world, .. } = &Scenario::start(Instance::new(1).on_vlan("10.9.0.1/24"), node, &[]).await?;
    leads_with(world, 1, "10.90.0.5").await?;

    world.annotate("node-1", VLAN_IP, "10.9.0.5").await?;

    world.becomes("node-1", &["10.9.0.5"], PUBLIC_1).await.map(drop)
}

#[tokio::test]
async fn a_verified_node_ip_wins_after_a_renumbering_and_after_a_move_to_a_vpc() -> Result<()> {
    let node = new_node().node_ip("10.9.0.1");
    let Scenario { world, .. } = &Scenario::start(Instance::new(1).on_vlan("10.9.0.1/24"), node, &[]).await?;
    leads_with(world, 1, "10.9.0.1").await?;

    for (nic, address) in [(Nic::vlan("10.20.0.1/24"), "10.20.0.1"), (Nic::vpc("10.7.0.1"), "10.7.0.1")] {
        world.linode.add(Instance::new(1).nics([Nic::public(), nic]));
        world.annotate("node-1", NODE_IP, address).await?;
        world.becomes("node-1", &[address], PUBLIC_1).await?;
    }
    Ok(())
}

#[tokio::test]
async fn an_annotation_that_is_removed_between_two_leaders_takes_its_address_along() -> Result<()> {
    let node = new_node().annotation(VLAN_IP, "10.90.0.5");
    let Scenario { controller, world, node } =
        Scenario::start(Instance::new(1).private().on_vlan(""), node, &[]).await?;
    world.becomes("node-1", &["10.90.0.5", "192.168.130.1"], PUBLIC_1).await?;
    for version in world.history(&node).await? {
        assert_eq!(version.annotation(ADDRESS_SOURCES), Some("vlan-ip=10.90.0.5"), "it is part of the first write");
    }
    drop(controller);

    remove_annotation(&world, "node-1", VLAN_IP).await?;
    let _controller = world.start(&[])?;

    let node = world.becomes("node-1", &["192.168.130.1"], PUBLIC_1).await?;
    assert_eq!(node.annotation(ADDRESS_SOURCES), None);
    Ok(())
}

#[tokio::test]
async fn nodes_of_0_2_0_keep_their_addresses_and_can_then_be_corrected() -> Result<()> {
    let world = World::new().await?;
    (1..=2).for_each(|id| world.linode.add(Instance::new(id).on_vlan("")));
    world.register(settled_node(1).internal_ip("10.9.0.1").annotation(VLAN_IP, "10.9.0.1")).await?;
    world.register(settled_node(2).internal_ip("10.9.0.2")).await?;
    let _controller = world.start(&[])?;

    world.until("node-1", |node| node.annotation(ADDRESS_SOURCES).is_some()).await?;
    world.has("node-1", &["10.9.0.1"], PUBLIC_1).await?;
    served(&world, "node-2").await?;
    throughout(seconds(1), async || world.has("node-2", &["10.9.0.2"], PUBLIC_2).await).await?;

    remove_annotation(&world, "node-1", VLAN_IP).await?;
    world.becomes("node-1", &[], PUBLIC_1).await.map(drop)
}

#[tokio::test]
async fn claims_that_are_crossed_among_two_or_three_nodes_can_be_put_right() -> Result<()> {
    for (key, count) in [(VLAN_IP, 2), (NODE_IP, 2), (VLAN_IP, 3)] {
        let world = World::new().await?;
        let crossed = |id| format!("10.9.0.{}", id % count + 1);
        for id in 1..=count {
            world.linode.add(Instance::new(id).on_vlan(""));
            world.register(NodeFixture::new(&format!("node-{id}")).annotation(key, &crossed(id))).await?;
        }
        let _controller = world.start(&[])?;
        for id in 1..=count {
            leads_with(&world, id, &crossed(id)).await?;
        }

        for id in 1..=count {
            world.annotate(&format!("node-{id}"), key, &format!("10.9.0.{id}")).await?;
            if id < count {
                world.warned(&format!("node-{id}"), "AddressInUse", &[]).await?;
                leads_with(&world, id, &crossed(id)).await?;
            }
        }

        for id in 1..=count {
            leads_with(&world, id, &format!("10.9.0.{id}")).await?;
        }
    }
    Ok(())
}

#[tokio::test]
async fn crossed_annotations_over_ipam_addresses_can_be_removed() -> Result<()> {
    let world = World::new().await?;
    for id in 1..=2 {
        let crossed = format!("10.9.0.{}", 3 - id);
        world.linode.add(Instance::new(id).on_vlan(&format!("10.9.0.{id}/24")));
        world.register(NodeFixture::new(&format!("node-{id}")).annotation(VLAN_IP, &crossed)).await?;
    }
    let _controller = world.start(&[])?;
    leads_with(&world, 1, "10.9.0.2").await?;
    leads_with(&world, 2, "10.9.0.1").await?;

    for name in ["node-1", "node-2"] {
        remove_annotation(&world, name, VLAN_IP).await?;
    }

    leads_with(&world, 1, "10.9.0.1").await?;
    leads_with(&world, 2, "10.9.0.2").await
}

#[tokio::test]
async fn a_clone_stays_out_until_the_holder_is_off_and_not_ready() -> Result<()> {
    let world = World::new().await?;
    (1..=2).for_each(|id| world.linode.add(Instance::new(id).on_vlan("10.9.0.1/24")));
    world.register_all([new_node(), settled_node(2).internal_ip("10.9.0.1")]).await?;
    let _controller = world.start(&[])?;
    let is_refused = async || world.refused("node-1", "AddressInUse", &["node-2", "IPAM address"]).await;
    is_refused().await?;

    for (status, ready) in [("rebooting", "Unknown"), ("migrating", "True"), ("offline", "True")] {
        world.set_ready("node-2", ready).await?;
        world.linode.update(2, |instance| instance.status = status.into());
        world.linode.event("linode_reboot", 2);
        more_requests(&world, 1, |request| request.instance() == Some(2)).await?;
        throughout(seconds(1), is_refused).await?;
    }

    world.set_ready("node-2", "Unknown").await?;
    leads_with(&world, 1, "10.9.0.1").await
}

#[tokio::test]
async fn no_claim_takes_another_nodes_private_or_secondary_vlan_address() -> Result<()> {
    let world = World::new().await?;
    let nics = [Nic::public(), Nic::vlan("10.9.0.2/24"), Nic::vlan("10.6.0.2/24").label("storage")];
    world.linode.add(Instance::new(2).private().nics(nics));
    world.register(NodeFixture::new("node-2").node_ip("10.9.0.2")).await?;
    let _controller = world.start(&[])?;
    leads_with(&world, 2, "10.9.0.2").await?;

    for (id, key, address) in [(1, NODE_IP, "192.168.130.2"), (3, NODE_IP, "10.6.0.2"), (4, VLAN_IP, "10.6.0.2")] {
        let name = format!("node-{id}");
        world.linode.add(Instance::new(id).on_vlan(""));
        world.register(NodeFixture::new(&name).annotation(key, address)).await?;
        world
            .refused(&name, "AddressNotOnInstance", &[address, "belongs to Linode 2", "VLAN k8s without IPAM"])
            .await?;
    }

    world.linode.add(Instance::new(2).on_vlan("10.9.0.2/24"));
    world.linode.event("linode_deleteip", 2);
    leads_with(&world, 1, "192.168.130.2").await?;
    world.warned("node-1", "AddressDoubtful", &["192.168.130.2"]).await.map(drop)
}

#[tokio::test]
async fn a_holder_lets_go_only_of_an_address_that_the_api_once_listed_for_it() -> Result<()> {
    for (ipam_address, address, lets_go) in
        [("10.9.0.2/24", "10.9.0.2", true), ("", "10.9.0.2", false), ("", "192.168.200.2", false)]
    {
        let world = World::new().await?;
        world.linode.add(Instance::new(2).on_vlan(ipam_address));
        let holder = world.register(NodeFixture::new("node-2").node_ip(address).ready("True")).await?;
        let _controller = world.start(&[])?;
        leads_with(&world, 2, address).await?;

        world.linode.add(Instance::new(2).on_vlan(""));
        world.linode.add(Instance::new(1).on_vlan(&format!("{address}/24")));
        world.register(new_node()).await?;

        if lets_go {
            leads_with(&world, 1, address).await?;
        } else {
            world.refused("node-1", "AddressInUse", &[holder.metadata.name.as_deref().unwrap_or_default()]).await?;
        }
    }
    Ok(())
}

#[tokio::test]
async fn both_nodes_that_share_a_first_ipv6_address_are_told() -> Result<()> {
    let world = World::new().await?;
    let _controller = world.start(&[])?;
    for id in 1..=2 {
        world.linode.add(Instance::new(id).on_vlan(""));
        world.register(NodeFixture::new(&format!("node-{id}")).node_ip(&format!("10.9.0.{id},fd00::1"))).await?;
        leads_with(&world, id, &format!("10.9.0.{id}")).await?;
    }
    world.warned("node-1", "AddressInUse", &["fd00::1", "node-2"]).await?;
    world.warned("node-2", "AddressInUse", &["fd00::1", "node-1"]).await.map(drop)
}

#[tokio::test]
async fn a_subnet_in_the_annotation_is_a_refusal() -> Result<()> {
    let node = new_node().annotation(VLAN_IP, "10.9.0.0/24");
    let scenario = Scenario::start(Instance::new(1).on_vlan("10.9.0.1/24"), node, &[]).await?;
    scenario.world.refused("node-1", "AnnotationInvalid", &["10.9.0.0/24", "network or broadcast"]).await.map(drop)
}

#[tokio::test]
async fn one_linodes_label_with_anothers_public_address_gets_no_provider_id() -> Result<()> {
    for address in PUBLIC_2 {
        let world = World::new().await?;
        (1..=2).for_each(|id| world.linode.add(Instance::new(id).private()));
        world.register(new_node().internal_ip(address)).await?;
        let _controller = world.start(&[])?;
        world.refused("node-1", "InstanceAmbiguous", &["Linode 1 (node-1)", "Linode 2 (node-2)", address]).await?;
    }
    Ok(())
}

#[tokio::test]
async fn excluding_one_of_two_vlans_without_ipam_keeps_the_claimed_address() -> Result<()> {
    for key in [NODE_IP, VLAN_IP] {
        let instance = Instance::new(1).nics([Nic::public(), Nic::vlan(""), Nic::vlan("").label("backup")]);
        let node = new_node().annotation(key, "10.9.0.1");
        let scenario = Scenario::start(instance, node, &["--exclude-networks=vlan:backup"]).await?;
        scenario.gives(&["10.9.0.1"], PUBLIC_1).await?;
    }
    Ok(())
}

#[tokio::test]
async fn an_instance_that_is_still_rebooting_after_the_last_event_is_read_until_it_runs() -> Result<()> {
    let node = new_node().ready("True");
    let Scenario { world, .. } = &Scenario::start(Instance::new(1).on_vlan("10.9.0.1/24"), node, &[]).await?;
    leads_with(world, 1, "10.9.0.1").await?;

    // A changed label shows that the controller has seen the instance in this state.
    world.linode.update(1, |instance| (instance.status, instance.plan) = ("rebooting".into(), "seen".into()));
    world.linode.event("linode_reboot", 1);
    world.until("node-1", |node| node.label(crate::scenario::PLAN) == Some("seen")).await?;
    world.linode.add(Instance::new(1).on_vlan("10.9.0.5/24"));

    leads_with(world, 1, "10.9.0.5").await
}

#[tokio::test]
async fn with_a_required_network_a_new_node_waits_for_its_annotation() -> Result<()> {
    let instance = Instance::new(1).private().on_vlan("");
    let scenario = Scenario::start(instance, new_node(), &["--require-networks=vlan:k8s"]).await?;
    let command = format!("kubectl annotate --overwrite node node-1 {VLAN_IP}=");
    scenario.world.refused("node-1", "RequiredNetworkMissing", &[&command]).await?;

    scenario.world.annotate("node-1", VLAN_IP, "10.9.0.1").await?;

    scenario.gives(&["10.9.0.1", "192.168.130.1"], PUBLIC_1).await.map(drop)
}

#[tokio::test]
async fn with_a_preferred_network_it_is_initialized_with_a_warning() -> Result<()> {
    let instance = Instance::new(1).private().on_vlan("");
    let scenario = Scenario::start(instance, new_node(), &["--prefer-networks=vlan"]).await?;
    scenario.gives(&["192.168.130.1"], PUBLIC_1).await?;
    scenario.world.warned("node-1", "PreferredNetworkMissing", &["VLAN k8s", VLAN_IP]).await.map(drop)
}

#[tokio::test]
async fn a_node_that_differs_only_in_the_order_of_types_gets_no_write() -> Result<()> {
    let Scenario { world, .. } = &Scenario::start(Instance::new(1).private(), new_node(), &[]).await?;
    let node = world.becomes("node-1", &["192.168.130.1"], PUBLIC_1).await?;
    let mut addresses = node.status.and_then(|status| status.addresses).unwrap_or_default();
    addresses.sort_by_key(|address| (address.type_ != "Hostname", address.type_ != "ExternalIP"));

    let node = world.patch_status("node-1", json!({"addresses": addresses})).await?;

    world.stays_untouched(&node, seconds(2)).await
}

#[tokio::test]
async fn a_new_leader_does_not_let_in_a_node_that_claims_anothers_private_address() -> Result<()> {
    let world = World::new().await?;
    world.linode.add(Instance::new(1).on_vlan(""));
    world.linode.add(Instance::new(2).private().on_vlan(""));
    let owner = settled_node(2).node_ip("10.9.0.2").annotation(PRIVATE_IP, "192.168.130.2");
    world.register_all([new_node().node_ip("192.168.130.2"), owner]).await?;
    let _controller = world.start(&[])?;
    world.refused("node-1", "AddressNotOnInstance", &["belongs to Linode 2"]).await.map(drop)
}
