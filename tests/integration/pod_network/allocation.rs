//! Which blocks Nodes are given, and when.

use std::collections::BTreeSet;

use kube::ResourceExt;

use super::*;
use crate::{
    scenario::{REGION, more_requests, total_node_writes},
    support::{Fault, NodeView, linode::Request},
};

const ALLOCATING: &[&str] = &["--allocate-node-cidrs", "--vpc-names=cluster"];
const IPV4_ONLY: &str = "--disable-ipv6-node-cidr-allocation";

fn pod_cidrs(node: &Node) -> &[String] {
    node.spec.as_ref().and_then(|spec| spec.pod_cidrs.as_deref()).unwrap_or_default()
}

async fn gets_blocks(world: &World, name: &str) -> Result<Vec<String>> {
    Ok(pod_cidrs(&world.until(name, |node| !pod_cidrs(node).is_empty()).await?).to_vec())
}

async fn join_without_block(world: &World, instance: Instance) -> Result<Node> {
    let node = joining(instance.id);
    world.linode.add(instance);
    world.register(node).await
}

fn with_ipv6(id: u64) -> Instance {
    Instance::new(id).nics([Nic::vpc(&format!("10.7.0.{id}")).ipv6(&format!("fd00:7:0:{id}::1"), false), Nic::public()])
}

#[tokio::test]
async fn both_blocks_go_with_the_taints_removal_and_the_route_follows() -> Result<()> {
    let world = World::new().await?;
    let registered = join_without_block(&world, with_ipv6(1)).await?;
    let controller = world.start(&[ROUTING, &["--allocate-node-cidrs"]].concat())?;
    is_routed(&world, "node-1").await?;
    gets_ranges(&world, 1, &["10.7.128.0/24"]).await?;
    controller.reports("pod_cidrs_allocated_total", &[], 1.0).await?;

    let [addressed, untainted, _routed] = &world.history(&registered).await?[..] else { panic!("not three versions") };
    assert!(!addressed.is_initialized() && pod_cidrs(addressed).is_empty());
    assert!(untainted.is_initialized());
    assert_eq!(pod_cidrs(untainted), ["10.7.128.0/24", "fd00:7:0:1:0:c::/112"]);
    total_node_writes(&world, 3).await
}

#[tokio::test]
async fn what_the_vpc_uses_is_avoided_with_or_without_its_flag_and_the_ips_scope() -> Result<()> {
    for (vpc_flag, scopes) in [("--vpc-ids=7", "*"), ("--vpc-ids=", "*"), ("--vpc-ids=7", "linodes:read_only")] {
        let world = World::new().await?;
        world.linode.configure(|settings| settings.scopes = scopes.into());
        world.linode.add(Instance::new(8).nics([Nic::vpc("10.7.252.9").range("10.7.253.16/28")]));
        world.linode.add(Instance::new(9).nics([Nic::vpc("10.7.254.9").subnet(9, 90)]));
        join_without_block(&world, in_vpc(1, &[])).await?;
        let controller =
            world.start(&["--allocate-node-cidrs", vpc_flag, "--cluster-cidr=10.7.252.0/22", IPV4_ONLY])?;
        assert_eq!(gets_blocks(&world, "node-1").await?, ["10.7.254.0/24"], "{vpc_flag} {scopes}");

        // The last block holds the subnet's last addresses.
        join_without_block(&world, in_vpc(2, &[])).await?;
        world.warned("node-2", "CIDRNotAvailable", &["--cluster-cidr=10.7.252.0/22"]).await?;
        assert!(pod_cidrs(&world.initialized("node-2").await?).is_empty());
        controller.reports("pod_cidr_waiting", &[("reason", "no_block_left")], 1.0).await?;

        world.delete("node-1").await?;
        assert_eq!(gets_blocks(&world, "node-2").await?, ["10.7.254.0/24"]);
        controller.reports("pod_cidr_waiting", &[], 0.0).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_refused_node_gets_no_block_until_it_is_accepted() -> Result<()> {
    let world = World::new().await?;
    world.linode.add(in_vpc(1, &[]));
    world.register(joining(1).node_ip("10.9.9.9")).await?;
    let _controller = world.start(&[ALLOCATING, &[CLUSTER_CIDR, IPV4_ONLY]].concat())?;
    world.refused("node-1", "AddressNotOnInstance", &[]).await?;
    join_without_block(&world, in_vpc(2, &[])).await?;
    assert_eq!(gets_blocks(&world, "node-2").await?, ["10.7.128.0/24"]);
    assert!(pod_cidrs(&world.node("node-1").await?).is_empty());

    world.annotate("node-1", crate::support::node::NODE_IP, "10.7.0.1").await?;
    assert_eq!(gets_blocks(&world, "node-1").await?, [POD_1]);
    Ok(())
}

#[tokio::test]
async fn a_node_without_ipv6_waits_for_it_and_then_gets_both_blocks() -> Result<()> {
    let world = World::new().await?;
    join_without_block(&world, in_vpc(1, &[])).await?;
    let _controller = world.start(&[ALLOCATING, &[CLUSTER_CIDR, "--node-cidr-mask-size-ipv6=80"]].concat())?;
    world.warned("node-1", "NoIPv6Range", &[IPV4_ONLY]).await?;
    assert!(pod_cidrs(&world.initialized("node-1").await?).is_empty());

    world.linode.update(1, |instance| instance.nics[0].ipv6 = Some(("fd00:7:0:1::1".into(), false)));
    world.linode.event("linode_config_update", 1);
    assert_eq!(gets_blocks(&world, "node-1").await?, ["10.7.128.0/24", "fd00:7:0:1::/80"]);
    Ok(())
}

#[tokio::test]
async fn a_vpc_that_cannot_be_read_delays_the_block_and_not_the_node() -> Result<()> {
    let world = World::new().await?;
    world.linode.fail_path("/vpcs/7/ips", Fault::status(500, "Oops"));
    join_without_block(&world, in_vpc(1, &[])).await?;
    let _controller = world.start(&[ALLOCATING, &[CLUSTER_CIDR, IPV4_ONLY]].concat())?;
    world.warned("node-1", "LinodeUnavailable", &["pod CIDR", "Oops"]).await?;
    assert!(pod_cidrs(&world.initialized("node-1").await?).is_empty());
    world.linode.heal();
    gets_blocks(&world, "node-1").await.map(drop)
}

#[tokio::test]
async fn a_wave_of_nodes_gets_distinct_blocks_across_a_restart() -> Result<()> {
    let world = World::new().await?;
    let flags = [ALLOCATING, &[CLUSTER_CIDR, IPV4_ONLY]].concat();
    for id in 1..=40 {
        world.linode.add(in_vpc(id, &[]));
    }
    world.register_all((1..=40).map(joining)).await?;
    let first = world.start(&flags)?;
    gets_blocks(&world, "node-1").await?;
    drop(first);
    let _second = world.start(&flags)?;
    let mut blocks = BTreeSet::new();
    for id in 1..=40 {
        blocks.extend(gets_blocks(&world, &format!("node-{id}")).await?);
    }
    assert_eq!(blocks.len(), 40);
    Ok(())
}

#[tokio::test]
async fn a_write_of_the_last_leader_cannot_land_once_a_block_has_been_given() -> Result<()> {
    let world = World::new().await?;
    // The last leader had written this Node's status, and its second write is still on the way.
    let half_done = world.register(joining(9).label(REGION, "us-ord")).await?;
    let _controller = world.start(&[ALLOCATING, &[CLUSTER_CIDR, IPV4_ONLY]].concat())?;
    more_requests(&world, 1, Request::is_event_poll).await?;
    join_without_block(&world, in_vpc(1, &[])).await?;
    let blocks = gets_blocks(&world, "node-1").await?;

    let version = half_done.resource_version();
    let late = json!({"metadata": {"resourceVersion": version}, "spec": {"podCIDR": blocks[0], "podCIDRs": blocks}});
    let error = world.patch("node-9", late).await.expect_err("two Nodes have one block");
    assert!(error.to_string().contains("has been modified"), "{error}");
    Ok(())
}
