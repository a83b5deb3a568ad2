//! Leader election between replicas.

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use kube::{
    Api,
    api::{Patch, PatchParams},
};
use serde_json::json;

use crate::{
    scenario::{PUBLIC_1, new_node, start_behind_relay, total_node_writes},
    support::{Controller, Flow, Instance, Launch, Linode, World, eventually, seconds, throughout},
};

const NAME: &str = "linode-node-ccm";
const SHORT: &[&str] = &[
    "--leader-elect=true",
    "--leader-elect-lease-duration=7s",
    "--leader-elect-renew-deadline=5s",
    "--leader-elect-retry-period=500ms",
];
/// Outlasts any wait in these tests, so a takeover proves a release.
const LONG: &[&str] = &[
    "--leader-elect=true",
    "--leader-elect-lease-duration=5m0s",
    "--leader-elect-renew-deadline=4m",
    "--leader-elect-retry-period=500ms",
];

fn leases(world: &World) -> Api<Lease> {
    Api::namespaced(world.client.clone(), "kube-system")
}

async fn lease(world: &World) -> Result<LeaseSpec> {
    leases(world).get(NAME).await?.spec.context("the Lease has no spec")
}

async fn leads(controller: &Controller) -> Result<()> {
    controller.reports("leader", &[], 1.0).await
}

async fn is_not_leading(controller: &Controller) -> Result<()> {
    let claims_to = controller.metrics().await.map(|metrics| metrics.leads());
    ensure!(controller.exit_status()?.is_some() || !claims_to?, "the controller leads");
    Ok(())
}

async fn initializes_a_node(world: &World) -> Result<()> {
    world.linode.add(Instance::new(1));
    world.register(new_node()).await?;
    world.becomes("node-1", &[], PUBLIC_1).await.map(drop)
}

/// Writes the Lease as a replica on another machine would, with its own idea of the time.
async fn hold_as_stranger(world: &World, renew_time: &str) -> Result<()> {
    let spec = json!({"holderIdentity": "stranger", "leaseDurationSeconds": 7, "renewTime": renew_time});
    let lease =
        json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": NAME}, "spec": spec});
    leases(world).patch(NAME, &PatchParams::apply("stranger").force(), &Patch::Apply(lease)).await?;
    Ok(())
}

#[tokio::test]
async fn election_is_on_by_default_and_a_standby_is_ready_but_idle() -> Result<()> {
    let (world, standbys_linode) = (World::new().await?, Linode::start().await);
    let leader = world.launch().without("--leader-elect").spawn()?;
    leads(&leader).await?;
    let standby = Launch::new(&world.cluster, &standbys_linode).without("--leader-elect").echo_log().spawn()?;
    standby.ready().await?;

    initializes_a_node(&world).await?;

    throughout(seconds(3), async || is_not_leading(&standby).await).await?;
    assert_eq!(standby.get("/healthz").await?.0, 200);
    assert_eq!(standbys_linode.count(|_| true), 0);
    assert_eq!(lease(&world).await?.lease_duration_seconds, Some(15));
    assert!(world.api_requests()?.iter().all(|request| request.status != 403), "{:?}", world.api_requests()?);
    Ok(())
}

#[tokio::test]
async fn a_clean_stop_releases_the_lease() -> Result<()> {
    let world = World::new().await?;
    let leader = world.start(LONG)?;
    leads(&leader).await?;
    let standby = world.start(LONG)?;
    standby.ready().await?;

    assert!(leader.terminate().await?.success());

    leads(&standby).await?;
    initializes_a_node(&world).await
}

#[tokio::test]
async fn a_standby_that_stops_leaves_the_lease_alone() -> Result<()> {
    let world = World::new().await?;
    let leader = world.start(LONG)?;
    leads(&leader).await?;
    let before = lease(&world).await?;
    let standby = world.start(LONG)?;
    standby.ready().await?;

    assert!(standby.terminate().await?.success());

    let after = lease(&world).await?;
    assert_eq!((after.holder_identity, after.acquire_time), (before.holder_identity, before.acquire_time));
    Ok(())
}

#[tokio::test]
async fn after_a_crash_exactly_one_standby_takes_over_once_the_lease_has_run_out() -> Result<()> {
    let world = World::new().await?;
    let leader = world.start(SHORT)?;
    leads(&leader).await?;
    let standbys = [world.start(SHORT)?, world.start(SHORT)?];

    drop(leader);
    let abandoned = lease(&world).await?;
    initializes_a_node(&world).await?;

    let taken = lease(&world).await?;
    let (renewed, acquired) = abandoned.renew_time.zip(taken.acquire_time).context("the Lease lacks a time")?;
    assert!(acquired.0.duration_since(renewed.0).as_secs() >= 7, "renewed {renewed:?}, taken {acquired:?}");
    assert_eq!(taken.lease_transitions.unwrap_or(0), abandoned.lease_transitions.unwrap_or(0) + 1);
    assert_ne!(standbys[0].metrics().await?.leads(), standbys[1].metrics().await?.leads());
    Ok(())
}

#[tokio::test]
async fn one_slow_renewal_does_not_cost_leadership() -> Result<()> {
    let world = World::new().await?;
    let (leader, relay) =
        start_behind_relay(&world, &["--leader-elect=true", "--leader-elect-retry-period=1s"]).await?;
    leads(&leader).await?;
    let before = lease(&world).await?;

    relay.set(Flow::Stalled);
    throughout(seconds(3), async || {
        ensure!(leader.metrics().await?.leads());
        Ok(())
    })
    .await?;
    relay.set(Flow::Open);

    initializes_a_node(&world).await?;
    // Longer than the default renew deadline, counted from before the stall.
    throughout(seconds(8), async || leader.ensure_running()).await?;
    let after = lease(&world).await?;
    assert!(after.renew_time > before.renew_time);
    assert_eq!((after.holder_identity, after.acquire_time), (before.holder_identity, before.acquire_time));
    Ok(())
}

#[tokio::test]
async fn a_leader_that_is_cut_off_stops_before_another_starts() -> Result<()> {
    let world = World::new().await?;
    let (isolated, relay) = start_behind_relay(&world, SHORT).await?;
    leads(&isolated).await?;
    let standby = world.start(SHORT)?;

    relay.set(Flow::Stalled);
    leads(&standby).await?;
    is_not_leading(&isolated).await?;

    // Its delayed renewals now arrive, and must not win the Lease back.
    let holder = lease(&world).await?.holder_identity;
    relay.set(Flow::Open);
    initializes_a_node(&world).await?;
    total_node_writes(&world, 2).await?;
    throughout(seconds(1), async || {
        assert_eq!((&lease(&world).await?.holder_identity, world.node_writes()?), (&holder, 2));
        Ok(())
    })
    .await
}

#[tokio::test]
async fn expiry_follows_our_own_clock_not_the_holders() -> Result<()> {
    let world = World::new().await?;
    hold_as_stranger(&world, "2001-01-01T00:00:00.000000Z").await?;
    let controller = world.start(SHORT)?;
    controller.ready().await?;

    // A holder whose clock is far behind keeps the Lease while it renews.
    let mut renewals = 0;
    throughout(seconds(9), async || {
        renewals += 1;
        is_not_leading(&controller).await?;
        hold_as_stranger(&world, &format!("2001-01-01T00:00:00.{renewals:06}Z")).await
    })
    .await?;

    // One whose clock is far ahead loses it when it stops.
    hold_as_stranger(&world, "2999-01-01T00:00:00.000000Z").await?;
    leads(&controller).await
}

#[tokio::test]
async fn a_leader_that_finds_another_holder_stops() -> Result<()> {
    let world = World::new().await?;
    let controller = world.start(SHORT)?;
    leads(&controller).await?;

    let mut renewals = 0;
    eventually(async || {
        renewals += 1;
        hold_as_stranger(&world, &format!("2026-01-01T00:00:00.{renewals:06}Z")).await?;
        is_not_leading(&controller).await
    })
    .await?;

    assert_eq!(lease(&world).await?.holder_identity.as_deref(), Some("stranger"));
    Ok(())
}

#[tokio::test]
async fn the_lease_can_be_renamed() -> Result<()> {
    let world = World::new().await?;
    // The shipped role covers only the default name.
    let kubeconfig = format!("--kubeconfig={}", world.cluster.admin_kubeconfig().display());
    let place = ["--leader-elect-resource-name=renamed", "--leader-elect-resource-namespace=kube-public"];
    let controller = world.launch().args(SHORT).args(&place).arg(kubeconfig).spawn()?;

    leads(&controller).await?;

    Api::<Lease>::namespaced(world.client.clone(), "kube-public").get("renamed").await?;
    assert_eq!(leases(&world).get_opt(NAME).await?, None);
    Ok(())
}
