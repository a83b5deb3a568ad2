//! Which Nodes are ours, and which instance each one is.

use anyhow::Result;

use crate::{
    scenario::{PUBLIC_1, PUBLIC_2, Scenario, more_requests, new_node, served, settled_node},
    support::{Instance, Nic, NodeFixture, NodeView, World, linode::Request, seconds},
};

async fn assert_matches(world: &World, name: &str, id: u64) -> Result<()> {
    let node = world.until(name, |node| node.is_initialized() && node.provider_id().is_some()).await?;
    assert_eq!(node.provider_id(), Some(format!("linode://{id}").as_str()), "{name}");
    Ok(())
}

#[tokio::test]
async fn provider_id_beats_label_which_beats_address_which_beats_loose_label() -> Result<()> {
    let world = World::new().await?;
    (1..=6).for_each(|id| world.linode.add(Instance::new(id)));
    world.register(NodeFixture::new("node-1").provider_id("linode://2")).await?;
    world.register(NodeFixture::new("node-3").external_ip("203.0.113.4").external_ip("2001:db8::3")).await?;
    world.register(NodeFixture::new("node-5.example.test").node_ip("203.0.113.6")).await?;
    let _controller = world.start(&[])?;

    world.becomes("node-1", &[], PUBLIC_2).await?;
    assert_matches(&world, "node-3", 3).await?;
    assert_matches(&world, "node-5.example.test", 6).await
}

#[tokio::test]
async fn a_loose_label_forgives_case_underscores_and_a_domain() -> Result<()> {
    let world = World::new().await?;
    let pairs = [("Web-A", "web-a"), ("web_b", "web-b"), ("web-c", "web-c.example.test"), ("WEB_D", "web-d.example")];
    for (id, (label, name)) in (1..).zip(pairs) {
        world.linode.add(Instance::new(id).label(label));
        world.register(NodeFixture::new(name)).await?;
    }
    let _controller = world.start(&[])?;

    for (id, (_, name)) in (1..).zip(pairs) {
        assert_matches(&world, name, id).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_loose_label_never_takes_another_nodes_instance() -> Result<()> {
    let world = World::new().await?;
    world.linode.add(Instance::new(1));
    world.register_all([settled_node(1), NodeFixture::new("node-1.example.test")]).await?;
    let _controller = world.start(&[])?;

    world.refused("node-1.example.test", "InstanceNotFound", &[]).await.map(drop)
}

#[tokio::test]
async fn two_matches_are_a_refusal_that_names_both() -> Result<()> {
    let world = World::new().await?;
    world.linode.add(Instance::new(4101).label("Web-A"));
    world.linode.add(Instance::new(4102).label("web_a"));
    let [first, second] = [4101, 4102].map(Instance::public_ipv4);
    world.register(NodeFixture::new("web-a")).await?;
    world.register(NodeFixture::new("two-faced").external_ip(&first).external_ip(&second)).await?;
    let _controller = world.start(&[])?;

    world.refused("web-a", "InstanceAmbiguous", &["4101", "4102"]).await?;
    world.refused("two-faced", "InstanceAmbiguous", &["4101", "4102"]).await.map(drop)
}

#[tokio::test]
async fn a_private_address_identifies_nothing() -> Result<()> {
    let instance = Instance::new(1).label("another-name").private();
    let scenario = Scenario::start(instance, new_node().node_ip("192.168.130.1"), &[]).await?;
    scenario.world.refused("node-1", "InstanceNotFound", &[]).await.map(drop)
}

#[tokio::test]
async fn a_node_of_another_provider_is_never_written_and_warned_only_if_tainted() -> Result<()> {
    let world = World::new().await?;
    (1..=2).for_each(|id| world.linode.add(Instance::new(id)));
    let tainted = world.register(new_node().provider_id("aws:///us-east-1a/i-1")).await?;
    world.register(NodeFixture::new("node-2").provider_id("k3s://node-2").untainted()).await?;
    let _controller = world.start(&[])?;

    world.warned("node-1", "ForeignProviderID", &["aws:///us-east-1a/i-1"]).await?;
    world.stays_untouched(&tainted, seconds(2)).await?;
    assert_eq!(world.node_writes()?, 0);
    assert_eq!((world.events("node-1").await?.len(), world.events("node-2").await?.len()), (1, 0));
    Ok(())
}

#[tokio::test]
async fn a_malformed_provider_id_is_quoted_and_does_not_fall_back_to_the_label() -> Result<()> {
    let Scenario { world, node, controller: _controller } =
        &Scenario::start(Instance::new(1), new_node().provider_id("linode://1/../2"), &[]).await?;
    world.warned("node-1", "InvalidProviderID", &["linode://1/../2"]).await?;
    world.stays_untouched(node, seconds(1)).await
}

#[tokio::test]
async fn an_untainted_node_is_adopted_by_exact_label_or_public_address_only() -> Result<()> {
    let world = World::new().await?;
    (1..=3).for_each(|id| world.linode.add(Instance::new(id)));
    world.register(new_node().untainted()).await?;
    world.register(NodeFixture::new("renamed").untainted().external_ip("203.0.113.2")).await?;
    let loose = world.register(NodeFixture::new("node-3.example.test").untainted()).await?;
    let _controller = world.start(&[])?;

    assert_matches(&world, "node-1", 1).await?;
    assert_matches(&world, "renamed", 2).await?;
    world.stays_untouched(&loose, seconds(2)).await?;
    assert_eq!(world.events("node-3.example.test").await?.len(), 0);
    Ok(())
}

/// Instance 1 is `inside` the flag's scope. Instances 2 and 3 are outside, but node-3 has a providerID.
async fn assert_narrows_names_only(flag: &str, inside: Instance) -> Result<()> {
    let world = World::new().await?;
    world.linode.add(inside);
    world.linode.add(Instance::new(2).tag("other").nics([Nic::public(), Nic::vpc("10.90.0.2").subnet(9, 90)]));
    world.linode.add(Instance::new(3));
    world.register_all([new_node(), NodeFixture::new("node-2")]).await?;
    world.register(NodeFixture::new("node-3").provider_id("linode://3")).await?;
    let _controller = world.start(&[flag])?;

    assert_matches(&world, "node-1", 1).await?;
    world.refused("node-2", "InstanceNotFound", &[]).await?;
    world.becomes("node-3", &[], &["203.0.113.3", "2001:db8::3"]).await.map(drop)
}

#[tokio::test]
async fn a_tag_narrows_matching_by_name_and_stays_text() -> Result<()> {
    assert_narrows_names_only(r#"--linode-tag-filter=k8s "é"}"#, Instance::new(1).tag(r#"k8s "é"}"#)).await
}

#[tokio::test]
async fn a_vpc_narrows_matching_by_name() -> Result<()> {
    for flag in ["--vpc-names=cluster", "--vpc-ids=7"] {
        assert_narrows_names_only(flag, Instance::new(1).nics([Nic::vpc("10.7.0.1")])).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_node_that_registers_before_its_instance_is_listed_is_asked_about_again() -> Result<()> {
    let scenario = Scenario::start(Instance::new(2), new_node(), &[]).await?;
    scenario.world.refused("node-1", "InstanceNotFound", &["node-1"]).await?;

    scenario.world.linode.add(Instance::new(1));

    scenario.gives(&[], PUBLIC_1).await.map(drop)
}

#[tokio::test]
async fn a_cached_label_of_a_replaced_machine_is_not_believed() -> Result<()> {
    let scenario = Scenario::start(Instance::new(1), new_node(), &[]).await?;
    let world = &scenario.world;
    assert_matches(world, "node-1", 1).await?;

    world.delete("node-1").await?;
    world.linode.remove(1);
    world.linode.add(Instance::new(2).label("node-1"));
    world.register(new_node()).await?;

    assert_matches(world, "node-1", 2).await
}

#[tokio::test]
async fn a_new_nodes_interfaces_are_read_after_it_appears() -> Result<()> {
    let mut scenario = Scenario::start(Instance::new(1).on_vlan("10.9.0.1/24"), new_node(), &[]).await?;
    scenario.gives(&["10.9.0.1"], PUBLIC_1).await?;

    scenario.world.delete("node-1").await?;
    scenario.world.linode.add(Instance::new(1).on_vlan("10.9.0.11/24"));
    scenario.node = scenario.world.register(new_node()).await?;

    scenario.gives(&["10.9.0.11"], PUBLIC_1).await.map(drop)
}

#[tokio::test]
async fn absence_from_a_vlan_or_vpc_listing_made_before_the_node_proves_nothing() -> Result<()> {
    for (nic, address) in [(Nic::vlan("10.9.0.1/24"), "10.9.0.1"), (Nic::vpc("10.7.0.1"), "10.7.0.1")] {
        let world = World::new().await?;
        (1..=2).for_each(|id| world.linode.add(Instance::new(id)));
        world.register(settled_node(2)).await?;
        let controller = world.start(&[])?;
        served(&world, "node-2").await?;

        world.linode.add(Instance::new(1).nics([Nic::public(), nic]));
        let node = world.register(new_node()).await?;

        Scenario { controller, world, node }.gives(&[address], PUBLIC_1).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_live_kubelet_whose_instance_is_gone_is_told_what_to_do() -> Result<()> {
    let scenario = Scenario::start(Instance::new(2).label("node-1"), new_node().provider_id("linode://1"), &[]).await?;

    let advice = scenario.world.warned("node-1", "InstanceGone", &["kubelet"]).await?.to_lowercase();

    assert!(advice.contains("delete") && advice.contains("restart"), "{advice}");
    scenario.world.stays_untouched(&scenario.node, seconds(1)).await
}

#[tokio::test]
async fn two_new_nodes_cannot_share_one_loose_label() -> Result<()> {
    let world = World::new().await?;
    world.linode.add(Instance::new(1));
    world.register_all(["node-1.a.test", "node-1.b.test"].map(NodeFixture::new)).await?;
    let controller = world.start(&[])?;

    controller.reports("nodes", &[], 2.0).await?;
    controller.reports("nodes", &[("state", "pending")], 0.0).await?;

    let nodes = world.nodes.list(&Default::default()).await?;
    assert!(nodes.iter().filter(|node| node.provider_id().is_some()).count() <= 1);
    Ok(())
}

#[tokio::test]
async fn a_refused_node_follows_its_label_to_a_replacement_machine() -> Result<()> {
    let scenario = Scenario::start(Instance::new(1), new_node().node_ip("10.9.0.1"), &[]).await?;
    let world = &scenario.world;
    world.refused("node-1", "AddressNotOnInstance", &[]).await?;
    more_requests(world, 1, Request::is_event_poll).await?;

    world.linode.remove(1);
    world.linode.add(Instance::new(2).label("node-1").on_vlan("10.9.0.1/24"));
    world.linode.event("linode_delete", 1);
    world.linode.event("linode_create", 2);

    assert_matches(world, "node-1", 2).await
}

#[tokio::test]
async fn an_unknown_vpc_name_is_reported() -> Result<()> {
    let instance = Instance::new(1).nics([Nic::vpc("10.7.0.1")]);
    Scenario::start(instance, new_node(), &["--vpc-names=clutser"]).await?.controller.logs("clutser").await
}

#[tokio::test]
async fn a_provider_id_that_the_name_and_node_ip_both_contradict_is_reported() -> Result<()> {
    let world = World::new().await?;
    world.linode.add(Instance::new(1).private());
    world.linode.add(Instance::new(2).private());
    world.register(NodeFixture::initialized("node-1", 2).node_ip("192.168.130.1")).await?;
    let _controller = world.start(&[])?;
    let mentions = ["Linode 2", "Linode 1", "delete the Node and restart kubelet"];
    world.warned("node-1", "InstanceMismatch", &mentions).await.map(drop)
}

#[tokio::test]
async fn an_instance_that_is_found_late_is_not_judged_by_listings_from_before() -> Result<()> {
    let world = World::new().await?;
    let node = world.register(NodeFixture::new("node-1")).await?;
    // The label has the VLANs listed at the start, while the token sees no instance.
    let _controller = world.start(&["--prefer-networks=vlan:k8s"])?;
    world.refused("node-1", "InstanceNotFound", &[]).await?;
    crate::scenario::total_requests(&world, 1, |request| request.path.ends_with("/vlans")).await?;

    world.linode.add(Instance::new(1).private().on_vlan("10.9.0.1/24"));

    world.initialized("node-1").await?;
    let first_write = world.history(&node).await?.into_iter().find(NodeView::is_initialized);
    assert_eq!(first_write.as_ref().map(NodeView::internal_ips), Some(vec!["10.9.0.1", "192.168.130.1"]));
    Ok(())
}
