//! `plan`.

use anyhow::{Result, ensure};
use serde_json::json;

use crate::{
    command_line::{Run, command},
    scenario::{PUBLIC_1, new_node, served, settled_node},
    support::{
        Fault, Instance, Launch, Nic, NodeFixture, World, eventually, linode::Budget, node::ADDRESS_SOURCES, seconds,
    },
};

async fn plan(world: &World, flags: &[&str]) -> Result<Run> {
    Run::of(command(world, &["plan"]).args(flags)).await
}

/// Instances with a private and a VLAN address, whose Nodes run on the VLAN.
async fn on_vlan(count: u64) -> Result<World> {
    let world = World::new().await?;
    (1..=count).for_each(|id| world.linode.add(Instance::new(id).private().on_vlan(&format!("10.9.0.{id}/24"))));
    world.register_all((1..=count).map(|id| settled_node(id).internal_ip(&format!("10.9.0.{id}")))).await?;
    Ok(world)
}

/// `script` gives the command a terminal, and copies what appears there to stdout.
fn on_terminal(world: &World) -> Launch {
    let line = r#"script --quiet --return --command '"$BINARY" plan' /dev/null </dev/null"#;
    command(world, &["-c", line]).binary("/bin/sh").env("BINARY", env!("CARGO_BIN_EXE_linode-node-ccm"))
}

#[tokio::test]
async fn it_lists_every_kind_of_change_and_only_reads() -> Result<()> {
    let world = World::new().await?;
    (1..=4).for_each(|id| world.linode.add(Instance::new(id).private()));
    let nodes = [
        new_node(),
        settled_node(2).internal_ip("192.168.130.2"),
        settled_node(3).internal_ip("192.168.200.9"),
        NodeFixture::new("node-4").node_ip("10.1.1.1"),
        settled_node(5).ready("Unknown"),
        NodeFixture::new("foreign").untainted().provider_id("aws:///i-1"),
    ];
    world.register_all(nodes).await?;
    let lines = [
        "RISK OF NOW THEN\naddress Node node-3 first InternalIP 192.168.200.9 192.168.130.3\ndeletion Node node-5 ",
        "node-1 initialize 192.168.130.1 providerID linode://1\n",
        "node-2 update 192.168.130.2 ",
        "node-3 update ! 192.168.200.9 -> 192.168.130.3 ",
        "node-4 refuse 10.1.1.1 AddressNotOnInstance\n",
        "node-5 delete - Linode 5 is gone\n",
        "node-4: node-ip 10.1.1.1 does not belong",
        "linode-node-ccm explain node-4",
        "first InternalIP of 1 initialized Node(s) would change",
        "Plan: initialize 1, update 2, refuse 1, delete 1; 1 Node(s) unchanged.\n",
    ];
    plan(&world, &[]).await?.shows(1, &lines);

    let report = plan(&world, &["-o", "json"]).await?.shows(1, &[]).json()?;
    let moved = report["nodes"].as_array().unwrap().iter().filter(|row| row["firstInternalIPChanges"] == true);
    assert_eq!(moved.map(|row| &row["node"]).collect::<Vec<_>>(), ["node-3"]);
    assert_eq!(report["nodes"][2]["after"][0], json!({"type": "InternalIP", "address": "192.168.130.3"}));

    let kept = plan(&world, &["--controllers=*,-cloud-node-lifecycle"]).await?;
    kept.shows(1, &["Plan: initialize 1, update 2, refuse 1; 2 Node(s) unchanged.\n"]);
    let requests = world.api_requests()?;
    assert!(!requests.is_empty() && requests.iter().all(|request| request.verb == "list"), "{requests:?}");
    Ok(())
}

#[tokio::test]
async fn it_exits_0_once_the_controller_has_done_what_it_showed() -> Result<()> {
    let world = World::new().await?;
    plan(&world, &[]).await?.shows(0, &["no changes; 0 Node(s)"]);
    world.linode.add(Instance::new(1).private().on_vlan("10.9.0.1/24"));
    world.register(new_node()).await?;
    plan(&world, &[]).await?.shows(1, &["InternalIP none -> 192.168.130.1,10.9.0.1\n"]);
    let _controller = world.start(&[])?;
    world.becomes("node-1", &["192.168.130.1", "10.9.0.1"], PUBLIC_1).await?;
    assert_eq!(plan(&world, &[]).await?.shows(0, &[]).stdout, "Plan: no changes; 1 Node(s) unchanged.\n");
    Ok(())
}

#[tokio::test]
async fn a_record_that_the_go_ccm_never_writes_is_only_noted() -> Result<()> {
    let world = World::new().await?;
    world.linode.add(Instance::new(1).nics([Nic::public(), Nic::vlan("")]));
    world.register(new_node().node_ip("10.9.0.1")).await?;
    let controller = world.start(&[])?;
    world.initialized("node-1").await?;
    drop(controller);
    world.patch("node-1", json!({"metadata": {"annotations": {ADDRESS_SOURCES: null}}})).await?;
    plan(&world, &[]).await?.shows(0, &["node-1 note 10.9.0.1", ADDRESS_SOURCES]);
    Ok(())
}

#[tokio::test]
async fn it_folds_changes_of_order_and_spells_out_hostnames_and_lost_external_ips() -> Result<()> {
    let world = World::new().await?;
    (1..=5).for_each(|id| world.linode.add(Instance::new(id)));
    world.register_all((1..=5).map(settled_node)).await?;
    let controller = world.start(&[])?;
    for id in 1..=5 {
        served(&world, &format!("node-{id}")).await?;
    }
    drop(controller);
    let list = |id, hostname: bool| {
        let mut addresses =
            Vec::from_iter(hostname.then(|| json!({"type": "Hostname", "address": format!("node-{id}")})));
        addresses.extend(
            [format!("203.0.113.{id}"), format!("2001:db8::{id}")]
                .map(|ip| json!({"type": "ExternalIP", "address": ip})),
        );
        json!({"addresses": addresses})
    };
    // The Go CCM puts the Hostname first.
    for id in 1..=5 {
        world.patch_status(&format!("node-{id}"), list(id, true)).await?;
    }
    assert_eq!(plan(&world, &[]).await?.shows(0, &[]).stdout, "Plan: no changes; 5 Node(s) unchanged.\n");

    for id in 1..=5 {
        let (mut status, second_ipv4) = (list(id, true), format!("198.51.100.{id}"));
        status["addresses"].as_array_mut().unwrap().push(json!({"type": "ExternalIP", "address": second_ipv4}));
        world.linode.add(Instance::new(id).ip(&second_ipv4));
        world.patch_status(&format!("node-{id}"), status).await?;
    }
    let folded = "5 Node(s) change only the order of their addresses, and keep the first of each type: node-1, node-2, \
                  node-3, ...\n\nNo Hostname changes.\n\nPlan: update 5; 0 Node(s) unchanged.\n";
    assert_eq!(plan(&world, &[]).await?.shows(1, &[]).stdout, folded);

    world.linode.add(Instance::new(1));
    world.patch_status("node-1", list(1, false)).await?;
    world.linode.add(Instance::new(2).nics([Nic::vpc("10.7.0.2")]));
    world.linode.update(3, |instance| instance.ipv4 = vec!["203.0.113.33".into()]);
    let lines = [
        "node-1 update - Hostname none -> node-1\n",
        "! loses every ExternalIP\n",
        "node-3 update - ! loses its first ExternalIP\n",
        "2 Node(s) change only the order",
        "! 2 initialized Node(s) would lose their first or every ExternalIP.\nThe Hostname of 1 Node(s) would change.\n",
    ];
    plan(&world, &["--vpc-names=cluster"]).await?.shows(1, &lines);
    let reordered = plan(&world, &["--ip-families=ipv6", "-o", "json"]).await?.json()?;
    assert_eq!(
        (&reordered["nodes"][4]["losesExternalIP"], &reordered["nodes"][4]["orderOnly"]),
        (&json!("first"), &json!(false))
    );
    Ok(())
}

#[tokio::test]
async fn it_warns_when_new_nodes_would_land_on_another_network_until_a_flag_settles_it() -> Result<()> {
    let world = on_vlan(2).await?;
    let warning = "different network: Linode private instead of VLAN k8s, which 2 Node(s) such as node-1 use";
    plan(&world, &[]).await?.shows(1, &[warning, "--prefer-networks"]);
    assert!(!plan(&world, &["--prefer-networks=vlan"]).await?.shows(1, &[]).stdout.contains("different network"));

    let _controller = world.start(&[])?;
    served(&world, "node-2").await?;
    let caught_up = async || {
        let run = plan(&world, &[]).await?;
        ensure!(run.status == Some(0));
        Ok(run)
    };
    eventually(caught_up).await?.shows(0, &[warning]);
    Ok(())
}

#[tokio::test]
async fn it_warns_a_cluster_on_public_addresses_too() -> Result<()> {
    let world = World::new().await?;
    world.linode.add(Instance::new(1).on_vlan("10.9.0.1/24"));
    world.register(settled_node(1)).await?;
    plan(&world, &[]).await?.shows(1, &["VLAN k8s instead of public"]);
    Ok(())
}

#[tokio::test]
async fn one_unreadable_instance_is_an_error_beside_the_rest_of_the_plan() -> Result<()> {
    let world = on_vlan(2).await?;
    world.linode.fail_path("/instances/2/configs", Fault::status(500, "Oops"));
    let run = plan(&world, &[]).await?;
    assert_eq!(run.status, Some(2));
    assert!(run.stdout.contains("Plan: update 1, error 1;") && run.stderr.contains("incomplete"), "{run:?}");
    Ok(())
}

#[tokio::test]
async fn it_gives_up_when_reads_of_many_instances_fail() -> Result<()> {
    let world = on_vlan(9).await?;
    world.linode.fail_path("/configs", Fault::status(500, "Oops"));
    plan(&world, &[]).await?.fails(2, &["cannot read the Linode API", "500"]);
    Ok(())
}

#[tokio::test]
async fn a_wait_is_reported_terminal_or_not_but_only_for_the_rate_limit() -> Result<()> {
    let world = on_vlan(2).await?;
    world.linode.configure(|settings| settings.window = seconds(6));
    world.linode.spend(Budget::Paged, 200);
    Run::of(on_terminal(&world)).await?.shows(1, &["0 of 2 Nodes checked", "rate limit", "Plan: update 2"]);

    world.linode.spend(Budget::Paged, 200);
    let piped = plan(&world, &[]).await?;
    assert_eq!(piped.stderr.matches("0 of 2 Nodes checked; waiting for Linode's rate limit\n").count(), 1);
    assert!(piped.stdout.contains("Plan: update 2") && !piped.stdout.contains("checked"));

    world.linode.fail_path("/configs", Fault::Delay(seconds(4)));
    assert!(!Run::of(on_terminal(&world)).await?.shows(1, &["Plan: update 2"]).stdout.contains("checked"));
    Ok(())
}
