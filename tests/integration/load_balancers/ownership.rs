//! Whose a NodeBalancer is: what an editor of a Service types, restored backups, and other controllers.

use anyhow::{Result, ensure};
use kube::api::Patch;
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::{
    stage::{OFFICE, Stage, TWO_NODES},
    takeover::inherit,
};
use crate::support::{
    Instance, Nic, eventually, seconds,
    services::{self, FINALIZER, RECORD},
};

fn by_hand(stage: &Stage, label: &str) -> Value {
    stage.edit("POST", "/nodebalancers", &json!({"label": label, "region": "us-ord"}))
}

#[tokio::test]
async fn a_typed_record_gets_nothing_written_or_deleted() -> Result<()> {
    let stage = Stage::new().await?;
    let (idle, firewall) = (by_hand(&stage, "kept-for-later"), stage.users_firewall());
    let uid = stage.expose("web", &["80/tcp"], json!({})).await?["metadata"]["uid"].take();
    let typed = json!({"uid": uid, "id": idle["id"], "leaving": [idle["id"]], "ownFirewalls": [firewall]});
    let metadata = json!({"finalizers": [FINALIZER], "annotations": {RECORD: typed.to_string()}});
    stage.change(json!({"metadata": metadata, "spec": {"type": "ClusterIP"}})).await?;
    let _controller = stage.run(&[])?;
    stage.remove("web").await?;
    assert_eq!(stage.writes(), [""; 0]);
    Ok(())
}

#[tokio::test]
async fn annotations_at_their_size_limit_keep_no_balancer_from_being_published_or_deleted() -> Result<()> {
    let stage = Stage::new().await?;
    stage.expose("web", &["80/tcp"], json!({})).await?;
    stage.change(json!({"metadata": {"annotations": {"filler": "x".repeat(256 * 1024 - 10)}}})).await?;
    let _controller = stage.run(&[])?;
    stage.balancer("web").await?;
    stage.warned("web", "SettingIgnored", &["size limit"]).await?;
    stage.remove("web").await?;
    assert!(stage.account(|account| account.balancers.is_empty()));
    Ok(())
}

/// A NodeBalancer in front of Linode 9, which is no Node.
fn in_use_elsewhere(stage: &Stage, label: &str, in_vpc: bool) -> Value {
    stage.linode.add(Instance::new(9).private().nics([Nic::public(), Nic::vpc("10.7.0.9")]));
    let mut body = json!({"label": label, "region": "us-ord"});
    let mut node = json!({"address": "192.168.130.9:30080", "label": "database"});
    if in_vpc {
        body["vpcs"] = json!([{"subnet_id": 70}]);
        node = json!({"address": "10.7.0.9:30080", "label": "database", "subnet_id": 70});
    }
    body["configs"] = json!([{"port": 5432, "protocol": "tcp", "nodes": [node]}]);
    stage.edit("POST", "/nodebalancers", &body)
}

#[tokio::test]
async fn a_balancer_in_use_is_adopted_only_once_it_is_released_or_its_linodes_are_gone() -> Result<()> {
    let stage = Stage::new().await?;
    let (private, vpc) = (in_use_elsewhere(&stage, "private", false), in_use_elsewhere(&stage, "in-vpc", true));
    stage.expose("web", &["80/tcp"], json!({"nodebalancer-id": private["id"].to_string()})).await?;
    stage.expose("inner", &["80/tcp"], json!({"nodebalancer-id": vpc["id"].to_string()})).await?;
    let _controller = stage.run(&[])?;
    stage.warned("web", "NodeBalancerInUse", &["192.168.130.9:30080 on Linode 9", "--tags ccm-released"]).await?;
    stage.warned("inner", "NodeBalancerInUse", &["10.7.0.9:30080 on Linode 9"]).await?;
    assert_eq!(stage.writes(), [""; 0]);

    stage.edit("PUT", &format!("/nodebalancers/{}", private["id"]), &json!({"tags": ["ccm-released"]}));
    assert_eq!(stage.balancer("web").await?.backends("80/tcp"), TWO_NODES);
    stage.linode.account(|account| account.remove(9));
    stage.linode.event("linode_delete", 9);
    assert_eq!(stage.balancer("inner").await?.id, vpc["id"]);
    Ok(())
}

#[tokio::test]
async fn a_restored_service_keeps_its_address_unless_the_original_lives() -> Result<()> {
    let stage = Stage::new().await?;
    let (living, lost) = (in_use_elsewhere(&stage, "ccm-0123456789ab", false), by_hand(&stage, "ccm-ba9876543210"));
    for (name, original) in [("beside", &living), ("web", &lost)] {
        let mut service = services::load_balancer(name, &["80/tcp"], &json!({}));
        service["metadata"]["annotations"][RECORD] = json!({"uid": "earlier", "id": original["id"]}).to_string().into();
        service["metadata"]["finalizers"] = json!([FINALIZER]);
        stage.services.create(&Default::default(), &serde_json::from_value(service)?).await?;
    }
    let _controller = stage.run(&[])?;
    assert_eq!(stage.balancer("web").await?.id, lost["id"]);
    assert_ne!(stage.balancer("beside").await?.id, living["id"]);
    stage.warned("beside", "NodeBalancerLeft", &[&living["id"].to_string()]).await?;
    stage.remove("beside").await?;
    assert_eq!(stage.linode.count(|it| it.is_write() && it.path.contains(&living["id"].to_string())), 0);
    Ok(())
}

#[tokio::test]
async fn the_annotation_of_0_2_0_becomes_a_record_without_a_write_to_linode() -> Result<()> {
    let stage = Stage::new().await?;
    let service = stage.expose("web", &["80/tcp"], json!({})).await?;
    inherit(&stage, &service, &[json!({})], json!({})).await?;
    let id = stage.balancer("web").await?.id;
    let format_2 = format!(r#"{{"uid":{},"id":{id}}}"#, service["metadata"]["uid"]);
    stage.change(json!({"metadata": {"annotations": {RECORD: format_2}}})).await?;
    let theirs = json!({"type": "Other", "status": "True", "reason": "Kept", "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"});
    stage.patch_status(json!({"conditions": [theirs]})).await?;

    let controller = stage.run(&[])?;
    let service = eventually(async || {
        let service = stage.service("web").await?;
        ensure!(service["status"]["conditions"][1]["type"] == RECORD);
        Ok(service)
    })
    .await?;
    assert_eq!(service["status"]["conditions"][0], theirs);
    assert_eq!(service["metadata"]["annotations"][RECORD], format_2);
    assert_eq!(stage.writes(), [""; 0]);

    drop(controller);
    stage.change(json!({"metadata": {"annotations": {RECORD: null}}, "spec": {"type": "ClusterIP"}})).await?;
    let _controller = stage.run(&[])?;
    stage.remove("web").await?;
    assert_eq!(stage.writes(), ["DELETE /nodebalancers/{id}"]);
    Ok(())
}

#[tokio::test]
async fn a_service_that_loses_its_finalizer_as_it_goes_takes_its_balancer_along() -> Result<()> {
    let (controller, stage) = Stage::serving(&["80/tcp"], json!({"firewall-acl": OFFICE})).await?;
    stage.expose("replaced", &["80/tcp"], json!({})).await?;
    stage.balancer("replaced").await?;
    controller.signal(Signal::SIGSTOP)?;
    stage.change(json!({"metadata": {"finalizers": null, "annotations": null}})).await?;
    stage.remove("web").await?;
    let as_cluster_ip = json!({"metadata": {"finalizers": null}, "spec": {"type": "ClusterIP"}});
    stage.services.patch("replaced", &Default::default(), &Patch::Merge(as_cluster_ip)).await?;
    controller.signal(Signal::SIGCONT)?;
    eventually(async || {
        ensure!(stage.account(|account| account.balancers.is_empty() && account.firewalls.is_empty()));
        ensure!(stage.service("replaced").await?["status"]["conditions"].is_null());
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_fight_over_the_status_slows_down_and_backends_still_follow() -> Result<()> {
    let (_controller, stage) = Stage::serving(&["80/tcp"], json!({})).await?;
    let other_controller = async {
        loop {
            stage.patch_status(json!({"loadBalancer": {"ingress": [{"ip": "192.0.2.9"}]}})).await?;
            tokio::time::sleep(seconds(1) / 20).await;
        }
    };
    let ours = async {
        stage.warned("web", "ChangeReverted", &["another writer"]).await?;
        stage.join([3]).await?;
        eventually(async || {
            ensure!(stage.account(|account| account.balancers.values().all(|it| it.backends("80/tcp").len() == 3)));
            Ok(())
        })
        .await
    };
    tokio::select! {
        result = other_controller => result,
        result = ours => result,
    }?;
    let patches = stage.api_requests()?.into_iter().filter(|it| it.resource == "services/status" && it.status == 200);
    assert!(patches.count() < 15);
    assert_eq!(stage.account(|account| account.created.len()), 1);
    Ok(())
}

#[tokio::test]
async fn a_copy_with_a_restored_status_that_waits_can_be_deleted() -> Result<()> {
    let stage = Stage::new().await?;
    let living = in_use_elsewhere(&stage, "ccm-0123456789ab", false);
    stage.expose("web", &["80/tcp"], json!({"nodebalancer-id": living["id"].to_string()})).await?;
    stage.change(json!({"metadata": {"finalizers": [FINALIZER]}})).await?;
    let record = json!({"uid": "earlier", "id": living["id"]}).to_string();
    let condition = json!({
        "type": RECORD, "status": "True", "reason": "Recorded", "message": record,
        "lastTransitionTime": "2026-01-01T00:00:00Z",
    });
    stage.patch_status(json!({"conditions": [condition]})).await?;
    let _controller = stage.run(&[])?;
    stage.warned("web", "NodeBalancerInUse", &["on Linode 9"]).await?;
    stage.remove("web").await?;
    assert_eq!(stage.writes(), [""; 0]);
    Ok(())
}
