//! A leader that cannot do its work.

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::{coordination::v1::Lease, rbac::v1::ClusterRole};
use kube::{Api, api::Patch};
use serde_json::json;

use crate::{
    scenario::{PUBLIC_1, new_node},
    support::{Cluster, Controller, Fault, Instance, Launch, Linode, World, eventually, seconds, throughout, within},
};

/// Outlasts any wait in these tests, so a takeover proves a release.
const LONG: &[&str] = &[
    "--leader-elect=true",
    "--leader-elect-lease-duration=5m0s",
    "--leader-elect-renew-deadline=4m",
    "--leader-elect-retry-period=500ms",
];

async fn is_unready(controller: &Controller, cause: &str) -> Result<()> {
    let (status, body) = controller.get("/readyz").await?;
    ensure!(status == 503 && body.contains(cause), "/readyz answers {status}: {body}");
    Ok(())
}

async fn hands_over(controller: &Controller, cause: &str) -> Result<()> {
    within(seconds(90), async || {
        ensure!(controller.metrics().await?.sum("handovers_total", &[("cause", cause)]) >= 1.0, "it has not");
        Ok(())
    })
    .await
}

async fn holder(world: &World) -> Result<String> {
    let lease = Api::<Lease>::namespaced(world.client.clone(), "kube-system").get("linode-node-ccm").await?;
    lease.spec.and_then(|spec| spec.holder_identity).context("the Lease is free")
}

#[tokio::test]
async fn a_leader_hands_over_when_linode_is_silent_but_not_when_it_answers_errors() -> Result<()> {
    let world = World::new().await?;
    let (silent, failing) = (Linode::start().await, Linode::start().await);
    silent.fail_path("", Fault::hang());
    failing.fail_path("", Fault::html(502));
    world.linode.add(Instance::new(1));
    world.register(new_node()).await?;
    let elsewhere = format!("--kubeconfig={}", world.cluster.admin_kubeconfig().display());
    let answered = Launch::new(&world.cluster, &failing).args(LONG).arg(elsewhere);
    let answered = answered.arg("--leader-elect-resource-name=another").spawn()?;
    answered.reports("leader", &[], 1.0).await?;
    let cut_off = Launch::new(&world.cluster, &silent).args(LONG).echo_log().spawn()?;
    cut_off.reports("leader", &[], 1.0).await?;
    let standbys = [world.start(LONG)?, world.start(LONG)?];
    let first_holder = holder(&world).await?;

    hands_over(&cut_off, "linode_unreachable").await?;

    world.becomes("node-1", &[], PUBLIC_1).await?;
    throughout(seconds(2), async || is_unready(&cut_off, "Linode does not answer").await).await?;
    assert_eq!(cut_off.get("/healthz").await?.0, 200);
    assert!(answered.metrics().await?.leads() && answered.get("/readyz").await?.0 == 200);
    // One standby names the second holder as itself, and the other as the new leader.
    for standby in &standbys {
        standby.logs(&first_holder).await?;
        standby.logs(&holder(&world).await?).await?;
    }
    assert!(cut_off.terminate().await?.success());
    Ok(())
}

#[tokio::test]
async fn a_lone_leader_that_cannot_watch_nodes_waits_and_leads_again() -> Result<()> {
    // Its own cluster, since the role is changed.
    let cluster = Cluster::start().await?;
    let linode = Linode::start().await;
    let roles = Api::<ClusterRole>::all(cluster.client().await?);
    let only_list = json!({"rules": [{"apiGroups": [""], "resources": ["nodes"], "verbs": ["list"]}]});
    roles.patch("linode-node-ccm", &Default::default(), &Patch::Merge(only_list)).await?;
    let controller = Launch::new(&cluster, &linode).without("--leader-elect").echo_log().spawn()?;

    hands_over(&controller, "nodes_unwatched").await?;

    throughout(seconds(3), async || is_unready(&controller, "Nodes cannot be watched").await).await?;
    assert!(!controller.metrics().await?.leads());
    cluster.apply("manifests/base/rbac.yaml")?;
    controller.reports("leader", &[], 1.0).await?;
    controller.ready().await
}

#[tokio::test]
async fn a_leader_is_not_ready_while_its_token_is_refused() -> Result<()> {
    for flags in [LONG, &[]] {
        let world = World::new().await?;
        world.register(new_node()).await?;
        let launch = world.launch().args(flags);
        let token = world.linode.token();
        world.linode.configure(|settings| settings.token = "another".into());
        let controller = launch.spawn()?;

        eventually(async || is_unready(&controller, "token").await).await?;

        world.linode.configure(|settings| settings.token = token);
        controller.ready().await?;
    }
    Ok(())
}
