//! Which addresses a Node can have, and of what type.

use anyhow::Result;

use crate::{
    scenario::{PUBLIC_1, Scenario, more_requests, new_node, served, settled_node},
    support::{
        Instance, Nic, NodeFixture, NodeView, World,
        linode::Request,
        node::{PRIVATE_IP, VLAN_IP},
        seconds, throughout,
    },
};

async fn check(instance: Instance, node: NodeFixture, internal: &[&str], external: &[&str]) -> Result<()> {
    Scenario::start(instance, node, &[]).await?.gives(internal, external).await.map(drop)
}

async fn check_both_generations(instance: Instance, internal: &[&str], external: &[&str]) -> Result<()> {
    check(instance.clone(), new_node(), internal, external).await?;
    check(instance.linode_interfaces(), new_node(), internal, external).await
}

#[tokio::test]
async fn a_vlan_only_instance_has_no_external_address() -> Result<()> {
    check_both_generations(Instance::new(1).nics([Nic::vlan("10.9.0.1/24")]), &["10.9.0.1"], &[]).await
}

#[tokio::test]
async fn nat_carries_only_its_own_public_address_and_routed_ranges_never_appear() -> Result<()> {
    let nic = Nic::vpc("10.7.0.1").nat("198.51.100.1").range("10.192.0.0/24").range("10.7.0.99/32");
    check_both_generations(Instance::new(1).ip("198.51.100.1").nics([nic]), &["10.7.0.1"], &["198.51.100.1"]).await
}

#[tokio::test]
async fn a_vpc_ipv6_address_is_typed_by_its_flag_not_its_prefix() -> Result<()> {
    let instance = |is_public| Instance::new(1).nics([Nic::vpc("10.7.0.1").ipv6("2001:db8:7::1", is_public)]);
    check_both_generations(instance(true), &["10.7.0.1"], &["2001:db8:7::1"]).await?;
    check_both_generations(instance(false), &["10.7.0.1", "2001:db8:7::1"], &[]).await
}

#[tokio::test]
async fn the_private_address_needs_a_public_interface() -> Result<()> {
    check(Instance::new(1).private().nics([Nic::vlan("10.9.0.1/24")]), new_node(), &["10.9.0.1"], &[]).await
}

#[tokio::test]
async fn shared_link_local_and_rdma_addresses_are_never_candidates() -> Result<()> {
    let instance = Instance::new(1).shared_ip("198.51.100.9", 9).shared_ip("192.168.130.9", 9);
    let nics = [Nic::rdma("192.168.0.2"), Nic::public(), Nic::vlan("169.254.0.1/16"), Nic::vpc("10.7.0.1")];
    check_both_generations(instance.nics(nics), &["10.7.0.1"], PUBLIC_1).await
}

#[tokio::test]
async fn a_public_node_ip_is_the_only_external_address_and_keeps_the_node_off_its_vlan() -> Result<()> {
    let instance = Instance::new(1).nics([Nic::public(), Nic::vlan("10.9.0.1/24"), Nic::vpc("10.7.0.1")]);
    check(instance, new_node().node_ip("203.0.113.1"), &[], &["203.0.113.1"]).await
}

#[tokio::test]
async fn a_node_that_runs_on_public_addresses_gains_only_networks_that_are_named() -> Result<()> {
    let instance = Instance::new(1).nics([Nic::public(), Nic::vlan("10.9.0.1/24"), Nic::vpc("10.7.0.1")]);
    check(instance.clone(), settled_node(1), &[], PUBLIC_1).await?;

    let declared = settled_node(1).annotation(VLAN_IP, "10.9.0.1");
    for (node, flags) in [(declared, &[][..]), (settled_node(1), &["--prefer-networks=vlan:k8s"])] {
        let scenario = Scenario::start(instance.clone(), node, flags).await?;
        scenario.world.until("node-1", |node| node.internal_ips().first() == Some(&"10.9.0.1")).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_status_address_in_the_prefix_of_a_readdressed_interface_is_stale() -> Result<()> {
    check(Instance::new(1).on_vlan("10.9.0.1/24"), settled_node(1).internal_ip("10.9.0.200"), &["10.9.0.1"], PUBLIC_1)
        .await
}

#[tokio::test]
async fn a_status_address_that_the_api_cannot_know_is_kept() -> Result<()> {
    let node = settled_node(1).internal_ip("10.9.0.1");
    check(Instance::new(1).private().on_vlan(""), node, &["10.9.0.1", "192.168.130.1"], PUBLIC_1).await
}

#[tokio::test]
async fn addresses_are_frozen_while_the_instance_is_not_running() -> Result<()> {
    let instance = Instance::new(1).private().ip("198.51.100.1").status("migrating");
    check(instance, settled_node(1).internal_ip("192.168.130.200"), &["192.168.130.200"], PUBLIC_1).await
}

#[tokio::test]
async fn an_interface_that_awaits_a_reboot_volunteers_nothing() -> Result<()> {
    let nics = [Nic::public(), Nic::vlan("10.9.0.1/24").pending(), Nic::vpc("10.7.0.1").pending()];
    check(Instance::new(1).nics(nics), new_node(), &[], PUBLIC_1).await
}

#[tokio::test]
async fn an_unbooted_profile_vouches_for_an_address_that_the_node_reports() -> Result<()> {
    let instance = Instance::new(1).unbooted_profile([Nic::public(), Nic::vlan("10.9.0.1/24")]);
    check(instance, new_node().node_ip("10.9.0.1"), &["10.9.0.1"], PUBLIC_1).await
}

#[tokio::test]
async fn with_no_active_row_there_is_a_public_interface_unless_every_profile_lacks_one() -> Result<()> {
    let vlan_only = [Nic::vlan("10.9.0.1/24").pending()];
    check(Instance::new(1).unbooted_profile(vlan_only.clone()), new_node(), &[], PUBLIC_1).await?;
    check(Instance::new(1).nics(vlan_only), new_node().node_ip("10.9.0.1"), &["10.9.0.1"], &[]).await
}

#[tokio::test]
async fn the_external_subnet_turns_private_addresses_external() -> Result<()> {
    let world = World::new().await?;
    world.linode.add(Instance { ipv4: vec!["172.24.0.1".into()], ..Instance::new(1) }.private());
    world.register(new_node()).await?;
    let _controller = world.launch().env("LINODE_EXTERNAL_SUBNET", "172.24.0.0/16").spawn()?;

    world.becomes("node-1", &["192.168.130.1"], &["172.24.0.1", "2001:db8::1"]).await.map(drop)
}

#[tokio::test]
async fn excluded_ranges_drop_candidates_of_every_type() -> Result<()> {
    let instance = Instance::new(1).private().on_vlan("10.9.0.1/24");
    let scenario = Scenario::start(instance, new_node(), &["--exclude-cidrs=192.168.128.0/17,2001:db8::/32"]).await?;
    scenario.gives(&["10.9.0.1"], &["203.0.113.1"]).await.map(drop)
}

#[tokio::test]
async fn the_label_is_the_hostname_when_kubelet_gave_none() -> Result<()> {
    let node = new_node().provider_id("linode://1").hostname(None);
    let node = Scenario::start(Instance::new(1).label("web-a"), node, &[]).await?.gives(&[], PUBLIC_1).await?;
    assert_eq!(node.addresses().last(), Some(&("Hostname", "web-a")));
    Ok(())
}

#[tokio::test]
async fn the_annotation_takes_prefixes_spaces_and_any_ipv6_spelling() -> Result<()> {
    let node = new_node().annotation(VLAN_IP, " FD00:0009:0:0::0001/64 , 10.9.0.1/24\r\n");
    check(Instance::new(1).on_vlan(""), node, &["10.9.0.1", "fd00:9::1"], PUBLIC_1).await
}

#[tokio::test]
async fn an_unreadable_annotation_is_a_refusal_that_quotes_it() -> Result<()> {
    let world = World::new().await?;
    let values = ["10.9.0.256", "10.9.0.2,10.9.0.22", "eth1", "10.9.0.4/33"];
    for (id, value) in (1..).zip(values) {
        world.linode.add(Instance::new(id).on_vlan(""));
        world.register(NodeFixture::new(&format!("node-{id}")).annotation(VLAN_IP, value)).await?;
    }
    // Far more than an Event can hold.
    world.linode.add(Instance::new(9).on_vlan(""));
    world.register(NodeFixture::new("node-9").annotation(VLAN_IP, &"é".repeat(5000))).await?;
    let _controller = world.start(&[])?;

    for (id, value) in (1..).zip(values) {
        world.refused(&format!("node-{id}"), "AnnotationInvalid", &[value, VLAN_IP]).await?;
    }
    world.refused("node-9", "AnnotationInvalid", &["ééé"]).await.map(drop)
}

#[tokio::test]
async fn a_declared_address_displaces_the_apis_only_within_its_prefix() -> Result<()> {
    let nics = [Nic::public(), Nic::vlan("10.9.0.1/24"), Nic::vlan("10.8.0.1/24").label("storage")];
    let node = new_node().annotation(VLAN_IP, "10.9.0.77");
    check(Instance::new(1).nics(nics), node, &["10.9.0.77", "10.8.0.1"], PUBLIC_1).await
}

#[tokio::test]
async fn a_declared_address_displaces_inferred_ones_of_its_family() -> Result<()> {
    let node = settled_node(1).internal_ip("10.9.0.1").internal_ip("fd00:9::1").annotation(VLAN_IP, "10.5.0.1");
    check(Instance::new(1).on_vlan(""), node, &["10.5.0.1", "fd00:9::1"], PUBLIC_1).await
}

#[tokio::test]
async fn a_users_private_ip_annotation_declares_a_vlan_address_and_is_copied() -> Result<()> {
    let node = new_node().annotation(PRIVATE_IP, "10.9.0.1");
    let scenario = Scenario::start(Instance::new(1).private().on_vlan(""), node, &[]).await?;
    let internal = ["10.9.0.1", "192.168.130.1"];
    let node = scenario.gives(&internal, PUBLIC_1).await?;
    assert_eq!((node.annotation(PRIVATE_IP), node.annotation(VLAN_IP)), (Some("10.9.0.1"), Some("10.9.0.1")));

    // As the Go CCM does when it serves load balancers.
    scenario.world.annotate("node-1", PRIVATE_IP, "192.168.130.1").await?;

    throughout(seconds(1), async || scenario.world.has("node-1", &internal, PUBLIC_1).await).await.map(drop)
}

#[tokio::test]
async fn a_users_private_ip_annotation_is_left_alone_without_a_vlan() -> Result<()> {
    let node = new_node().annotation(PRIVATE_IP, "10.9.0.1");
    let scenario = Scenario::start(Instance::new(1).private(), node, &[]).await?;
    scenario.gives(&["192.168.130.1"], PUBLIC_1).await?;

    let node = served(&scenario.world, "node-1").await?;
    assert_eq!((node.annotation(PRIVATE_IP), node.annotation(VLAN_IP)), (Some("10.9.0.1"), None));
    Ok(())
}

#[tokio::test]
async fn a_node_whose_instance_is_still_booting_gets_the_right_first_address() -> Result<()> {
    let instance = Instance::new(1).private().nics([Nic::public(), Nic::vlan("10.9.0.1/24")]).status("booting");
    let scenario = Scenario::start(instance, new_node(), &["--prefer-networks=vlan"]).await?;
    let world = &scenario.world;
    let boot = world.linode.start_event("linode_boot", 1);
    more_requests(world, 2, Request::is_event_poll).await?;

    world.linode.update(1, |instance| instance.status = "running".into());
    world.linode.finish_event(boot);

    scenario.gives(&["10.9.0.1", "192.168.130.1"], PUBLIC_1).await.map(drop)
}

#[tokio::test]
async fn a_node_with_no_address_left_is_refused() -> Result<()> {
    let scenario = Scenario::start(Instance::new(1), new_node(), &["--exclude-cidrs=0.0.0.0/0,::/0"]).await?;
    scenario.world.refused("node-1", "NoAddress", &["--exclude-networks"]).await.map(drop)
}

#[tokio::test]
async fn a_new_node_sheds_the_addresses_of_an_earlier_machine() -> Result<()> {
    let node = new_node().internal_ip("192.168.130.200").internal_ip("172.17.0.1").external_ip("198.51.100.200");
    check(Instance::new(1).private(), node, &["192.168.130.1"], PUBLIC_1).await
}

#[tokio::test]
async fn networks_are_preferred_and_excluded_by_name() -> Result<()> {
    let flags = ["--prefer-networks=Public", "--exclude-networks=IPv6, private"];
    let scenario = Scenario::start(Instance::new(1).private().on_vlan("10.9.0.1/24"), new_node(), &flags).await?;
    scenario.gives(&["203.0.113.1", "10.9.0.1"], &["203.0.113.1"]).await.map(drop)
}

#[tokio::test]
async fn a_narrower_trusted_network_keeps_an_address_from_being_stale() -> Result<()> {
    let (instance, node) = (Instance::new(1).on_vlan("10.0.0.5/11"), settled_node(1).internal_ip("10.8.0.4"));
    let scenario = Scenario::start(instance, node, &["--trusted-node-cidrs=10.8.0.0/24"]).await?;
    scenario.gives(&["10.8.0.4", "10.0.0.5"], PUBLIC_1).await.map(drop)
}

#[tokio::test]
async fn a_users_private_ip_annotation_moves_no_initialized_node() -> Result<()> {
    let node = settled_node(1).internal_ip("192.168.130.1").annotation(PRIVATE_IP, "10.9.0.200");
    let scenario = Scenario::start(Instance::new(1).private().on_vlan("10.9.0.1/24"), node, &[]).await?;

    let node = scenario.gives(&["192.168.130.1", "10.9.0.1"], PUBLIC_1).await?;

    assert_eq!((node.annotation(PRIVATE_IP), node.annotation(VLAN_IP)), (Some("10.9.0.200"), None));
    Ok(())
}
