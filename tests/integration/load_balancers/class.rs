//! `--load-balancer-class`, beside a controller for the Services that have none.

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt};
use kube::api::{Patch, WatchEvent, WatchParams};
use serde_json::{Value, json};

use super::{stage::Stage, takeover::inherit};
use crate::{
    command_line::{Run, command},
    support::{
        Controller, eventually,
        services::{FINALIZER, RECORD},
    },
};

const CLASS: &str = "example.com/trial";
const TRIAL: [&str; 2] = ["--controllers=service", "--load-balancer-class=example.com/trial"];

async fn expose_trial(stage: &Stage, name: &str, annotations: Value) -> Result<Value> {
    stage.expose_with(name, &["80/tcp"], annotations, json!({"loadBalancerClass": CLASS})).await
}

/// Returns once the controller has seen every change so far, and has had the time to serve a Service since.
async fn catch_up(stage: &Stage, spec: Value) -> Result<()> {
    stage.expose_with("probe", &["80/tcp"], json!({}), spec).await?;
    stage.balancer("probe").await?;
    stage.remove("probe").await
}

async fn until_balancers(stage: &Stage, ids: &[u64]) -> Result<()> {
    eventually(async || {
        let found = stage.account(|account| Vec::from_iter(account.balancers.keys().copied()));
        ensure!(found == ids, "the account has {found:?}, not {ids:?}");
        Ok(())
    })
    .await
}

async fn id_of(stage: &Stage, name: &str) -> Result<u64> {
    Ok(stage.balancer(name).await?.row["id"].as_u64().expect("it has an ID"))
}

async fn serving_a_trial() -> Result<(Controller, Stage)> {
    let stage = Stage::new().await?;
    expose_trial(&stage, "web", json!({})).await?;
    let controller = stage.start(&TRIAL)?;
    stage.balancer("web").await?;
    Ok((controller, stage))
}

#[tokio::test]
async fn a_trial_leaves_the_other_services_and_their_nodebalancers_alone() -> Result<()> {
    let stage = Stage::new().await?;
    for name in ["production", "leaving", "vanishing"] {
        inherit(&stage, &stage.expose(name, &["80/tcp"], json!({})).await?, &[json!({})], json!({})).await?;
    }
    stage.expose("new", &["80/tcp"], json!({})).await?;
    let ids = stage.account(|account| Vec::from_iter(account.balancers.keys().copied()));
    // Without backends it would be free, were it not in another Service's status.
    stage.account(|account| account.balancers.values_mut().for_each(|balancer| balancer.configs.clear()));
    expose_trial(&stage, "copy", json!({"nodebalancer-id": ids[0].to_string()})).await?;

    let _controller = stage.start(&TRIAL)?;
    stage.warned("copy", "NodeBalancerInUse", &["default/production"]).await?;
    stage.services.delete("leaving", &Default::default()).await?;
    let unmark = Patch::Merge(json!({"metadata": {"finalizers": null}}));
    stage.services.patch("vanishing", &Default::default(), &unmark).await?;
    stage.remove("vanishing").await?;
    stage.remove("copy").await?;
    catch_up(&stage, json!({"loadBalancerClass": CLASS})).await?;

    assert_eq!(stage.writes(), ["POST /nodebalancers", "DELETE /nodebalancers/{id}"]);
    until_balancers(&stage, &ids).await?;
    let written = stage.api_requests()?.into_iter().filter(|it| it.is_write() && it.resource != "events");
    assert!(written.map(|request| request.name).all(|name| name == "probe"));
    Ok(())
}

#[tokio::test]
async fn a_trial_service_has_no_address_when_its_deletion_is_announced() -> Result<()> {
    let (_controller, stage) = serving_a_trial().await?;
    let metadata = &stage.service("web").await?["metadata"];
    assert_eq!(metadata["finalizers"], json!([RECORD]));
    let version = metadata["resourceVersion"].as_str().unwrap_or_default();
    let mut changes = stage.services.watch(&WatchParams::default(), version).await?.boxed();

    stage.remove("web").await?;

    until_balancers(&stage, &[]).await?;
    while let Some(change) = changes.try_next().await? {
        if let WatchEvent::Deleted(last) = change {
            assert_eq!(json!(last)["status"]["loadBalancer"], json!({}));
            return Ok(());
        }
    }
    anyhow::bail!("the watch ended early")
}

#[tokio::test]
async fn a_service_that_loses_its_class_is_cleaned_up_by_that_class_alone() -> Result<()> {
    let (trial, stage) = serving_a_trial().await?;
    let first = id_of(&stage, "web").await?;
    trial.terminate().await?;
    let _default = stage.run(&[])?;

    stage.change(json!({"spec": {"type": "NodePort"}})).await?;
    catch_up(&stage, json!({})).await?;
    stage.change(json!({"spec": {"type": "LoadBalancer"}})).await?;
    stage.warned("web", "NodeBalancerInUse", &[CLASS, RECORD]).await?;
    until_balancers(&stage, &[first]).await?;

    let _trial = stage.start(&TRIAL)?;
    let second = id_of(&stage, "web").await?;
    assert_ne!(first, second);
    until_balancers(&stage, &[second]).await?;
    assert_eq!(stage.service("web").await?["metadata"]["finalizers"], json!([FINALIZER]));
    Ok(())
}

#[tokio::test]
async fn a_trial_service_that_loses_its_finalizer_with_its_type_takes_its_nodebalancer_along() -> Result<()> {
    let (_controller, stage) = serving_a_trial().await?;
    stage.change(json!({"metadata": {"finalizers": null}, "spec": {"type": "NodePort"}})).await?;
    until_balancers(&stage, &[]).await
}

#[tokio::test]
async fn the_commands_see_one_class_and_call_no_nodebalancer_of_another_an_orphan() -> Result<()> {
    let (_controller, stage) = serving_a_trial().await?;
    stage.expose("production", &["80/tcp"], json!({})).await?;
    let run = async |arguments: &[&str], flags: &[&str]| Run::of(command(&stage, arguments).args(flags)).await;

    run(&["plan"], &TRIAL).await?.shows(0, &["1 Service(s) unchanged"]);
    run(&["explain", "service/web"], &TRIAL).await?.shows(0, &["has NodeBalancer"]);
    run(&["explain", "service/production"], &TRIAL).await?.fails(2, &["of class example.com/trial"]);
    // The shipped role for NodeBalancers covers the Go CCM's Lease, and not this one.
    run(&["doctor"], &TRIAL).await?.shows(1, &["FAIL RBAC for the Lease", "ok RBAC for service"]);
    let plan = run(&["plan"], &TRIAL[..1]).await?;
    plan.shows(1, &["default/production"]);
    assert!(!plan.stdout.contains("default/web") && !plan.stdout.contains("this cluster's prefix"), "{}", plan.stdout);
    Ok(())
}
