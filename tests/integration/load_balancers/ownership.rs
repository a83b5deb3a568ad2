//! Whose a NodeBalancer is: what an editor of a Service types, restored backups, and other controllers.

use anyhow::Result;
use serde_json::{Value, json};

use super::stage::Stage;
use crate::support::services::{FINALIZER, RECORD};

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
