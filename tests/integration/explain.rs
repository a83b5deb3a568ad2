//! `explain NODE`.

use anyhow::{Context, Result};
use serde_json::json;

use crate::{
    command_line::{Run, command},
    scenario::{PUBLIC_1, new_node, served, settled_node},
    support::{Instance, Launch, Nic, NodeFixture, World, cluster::asset, node::VLAN_IP, process::Scratch},
};

async fn explain(world: &World, arguments: &[&str]) -> Result<Run> {
    Run::of(command(world, &["explain"]).args(arguments)).await
}

/// Runs the fix that `explain` prints in a shell that has no cluster of its own.
async fn paste_fix_after(world: &World, name: &str, prelude: &str) -> Result<Run> {
    let scratch = Scratch::new()?;
    let kubeconfig = scratch.write("prod's config", std::fs::read(world.cluster.admin_kubeconfig())?)?;
    let run = explain(world, &[name, &format!("--kubeconfig={}", kubeconfig.display()), "--context=local"]).await?;
    let (_, fix) = run.shows(0, &["Outcome: refused"]).stdout.split_once("To fix it:\n").context("no fix")?;
    // With no kubeconfig, kubectl would try a default address.
    assert!(fix.contains("--kubeconfig=") && fix.contains("--context="), "{fix}");
    let shell = Launch::bare(&world.linode)
        .binary("/bin/sh")
        .env("PATH", asset("")?)
        .args(&["-c", &format!("{prelude}\n{fix}")]);
    Run::of(shell).await
}

#[tokio::test]
async fn a_fix_that_needs_a_value_runs_only_once_it_has_one() -> Result<()> {
    let world = World::new().await?;
    world.linode.add(Instance::new(1).label("another-name"));
    world.register(new_node()).await?;
    assert!(paste_fix_after(&world, "node-1", "").await?.stderr.contains("LINODE_ID"));
    paste_fix_after(&world, "node-1", "LINODE_ID=1").await?.shows(0, &[]);
    let _controller = world.start(&[])?;
    world.becomes("node-1", &[], PUBLIC_1).await.map(drop)
}

#[tokio::test]
async fn each_candidate_has_its_source_level_and_place_or_reason() -> Result<()> {
    let world = World::new().await?;
    let nics = [Nic::public(), Nic::vlan(""), Nic::vpc("10.7.0.1"), Nic::vlan("10.8.0.1/24").label("spare").pending()];
    world.linode.add(Instance::new(1).private().nics(nics));
    world.register(new_node().annotation(VLAN_IP, "10.9.0.1")).await?;
    let flags = ["node-1", "--prefer-networks=vpc", "--exclude-cidrs=2001:db8::/32"];
    let lines = [
        "Instance: Linode 1 (node-1), matched by exact label\nOutcome: to be initialized\n",
        "10.9.0.1 annotation, VLAN k8s declared InternalIP #1\n",
        "10.7.0.1 VPC cluster verified InternalIP #2\n",
        "192.168.130.1 Linode private verified InternalIP #3\n",
        "203.0.113.1 public verified ExternalIP #1\n",
        "10.8.0.1 VLAN spare verified left out: its interface is not active\n",
        "2001:db8::1 public verified left out: --exclude-networks names it\n",
    ];
    explain(&world, &flags).await?.shows(0, &lines);
    assert!(world.api_requests()?.iter().all(|request| request.verb == "list"));

    let _controller = world.start(&flags[1..])?;
    world.becomes("node-1", &["10.9.0.1", "10.7.0.1", "192.168.130.1"], &["203.0.113.1"]).await?;
    explain(&world, &flags).await?.shows(0, &["matched by providerID\nOutcome: up to date\n"]);
    Ok(())
}

#[tokio::test]
async fn json_has_the_same_facts() -> Result<()> {
    let world = World::new().await?;
    world.linode.add(Instance::new(1).label("Node_1").private().on_vlan("10.9.0.1/24"));
    world.register(new_node().node_ip("10.9.0.1")).await?;
    let report = explain(&world, &[" Node/NODE-1 ", "-o", "JSON"]).await?.shows(0, &[]).json()?;
    assert_eq!(report["instance"], json!({"id": 1, "label": "Node_1", "matchedBy": "loose label"}));
    let first = json!({
        "type": "InternalIP", "address": "10.9.0.1", "source": "node-ip, VLAN k8s",
        "level": "verified", "place": 1, "leftOut": null,
    });
    assert_eq!(report["candidates"][0], first);
    let private = report["candidates"].as_array().unwrap().iter().find(|row| row["address"] == "192.168.130.1");
    assert_eq!(private.unwrap()["leftOut"], "the node-ip displaces it");
    Ok(())
}

#[tokio::test]
async fn the_pasted_command_fixes_a_refused_node() -> Result<()> {
    let world = World::new().await?;
    world.linode.add(Instance::new(1).on_vlan("10.9.0.1/24"));
    world.linode.add(Instance::new(2).on_vlan(""));
    world.linode.add(Instance::new(3));
    let nodes = [
        new_node().node_ip("10.9.0.99"),
        NodeFixture::new("node-2").annotation(VLAN_IP, "ten.nine"),
        NodeFixture::new("node-3").annotation(VLAN_IP, "10.9.0.3"),
    ];
    world.register_all(nodes).await?;
    let _controller = world.start(&[])?;
    for (name, reason) in
        [("node-1", "AddressNotOnInstance"), ("node-2", "AnnotationInvalid"), ("node-3", "AddressNotOnInstance")]
    {
        world.refused(name, reason, &[]).await?;
        paste_fix_after(&world, name, "VLAN_IP=10.9.0.2").await?.shows(0, &[]);
        world.initialized(name).await?;
    }
    world.becomes("node-1", &["10.9.0.99"], PUBLIC_1).await.map(drop)
}

#[tokio::test]
async fn the_chart_value_for_an_overlay_address_admits_it() -> Result<()> {
    let world = World::new().await?;
    world.linode.add(Instance::new(1));
    world.register(new_node().node_ip("100.64.0.1")).await?;
    let run = explain(&world, &["node-1"]).await?;
    assert!(!run.stdout.contains("kubectl"), "{}", run.stdout);
    let (_, value) = run.stdout.split_once("trustedNodeCIDRs: [").context("no chart value")?;
    let network = value.split('"').nth(1).context("no network")?;
    let _controller = world.start(&[&format!("--trusted-node-cidrs={network}")])?;
    world.becomes("node-1", &["100.64.0.1"], PUBLIC_1).await.map(drop)
}

#[tokio::test]
async fn a_contested_address_is_explained_as_the_controller_settles_it() -> Result<()> {
    let world = World::new().await?;
    world.linode.add(Instance::new(1).on_vlan(""));
    world.linode.add(Instance::new(2).on_vlan("10.9.0.5/24"));
    world.register_all([new_node().node_ip("10.9.0.5"), NodeFixture::new("node-2").node_ip("10.9.0.5")]).await?;
    explain(&world, &["node-1"])
        .await?
        .shows(0, &["refused; the Node keeps its taint", "AddressNotOnInstance", "node-2"]);
    explain(&world, &["node-2"]).await?.shows(0, &["to be initialized"]);
    let _controller = world.start(&[])?;
    served(&world, "node-2").await?;
    world.refused("node-1", "AddressNotOnInstance", &["node-2"]).await.map(drop)
}

#[tokio::test]
async fn an_inferred_address_is_held_against_the_other_nodes_instances() -> Result<()> {
    let world = World::new().await?;
    world.linode.add(Instance::new(1).on_vlan(""));
    world.linode.add(Instance::new(2).private().on_vlan("10.9.0.2/24"));
    let owner = settled_node(2).node_ip("192.168.130.2");
    world.register_all([new_node().node_ip("10.9.0.2"), owner]).await?;
    explain(&world, &["node-1"]).await?.shows(0, &["refused", "it belongs to Linode 2"]);
    Ok(())
}

#[tokio::test]
async fn nodes_that_get_no_addresses_say_why() -> Result<()> {
    let world = World::new().await?;
    world.linode.add(Instance::new(1));
    world.linode.add(Instance::new(2).status("offline"));
    let others = [NodeFixture::new("stray"), NodeFixture::new("foreign").provider_id("aws:///i-1")];
    let ours = [settled_node(1), settled_node(2).ready("Unknown"), settled_node(3).ready("Unknown"), settled_node(4)];
    world.register_all(ours.into_iter().chain(others)).await?;
    for (name, mentions) in [
        ("node-2", ["not running", "shutdown taint on"]),
        ("node-3", ["Linode 3 (not found)", "to be deleted"]),
        ("node-4", ["InstanceGone", "kubectl delete node node-4"]),
        ("stray", ["Instance: none", "InstanceNotFound"]),
        ("foreign", ["left alone", "ForeignProviderID"]),
    ] {
        explain(&world, &[name]).await?.shows(0, &mentions);
    }
    explain(&world, &["absent"]).await?.fails(2, &["no Node \"absent\"", "kubectl get nodes"]);
    Ok(())
}

#[tokio::test]
async fn another_linodes_address_is_named_with_its_owner_and_no_way_to_take_it() -> Result<()> {
    for address in ["192.168.130.2", "203.0.113.2", "10.9.0.2"] {
        let world = World::new().await?;
        world.linode.add(Instance::new(1).private().on_vlan("10.9.0.1/24"));
        world.linode.add(Instance::new(2).private().on_vlan("10.9.0.2/24"));
        world.register_all([new_node().node_ip(address), settled_node(2).internal_ip("10.9.0.2")]).await?;
        let run = explain(&world, &["node-1"]).await?;
        run.shows(0, &["it belongs to Linode 2 (node-2), which is Node node-2", "correct kubelet's --node-ip"]);
        for unsafe_advice in ["kubectl", "--trusted-node-cidrs", VLAN_IP] {
            assert!(!run.stdout.contains(unsafe_advice), "{}", run.stdout);
        }
    }
    Ok(())
}
