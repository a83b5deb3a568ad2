//! Lost replies, killed leaders, refusals, and tokens that are wrong or too narrow.

use anyhow::{Result, ensure};
use serde_json::json;

use super::stage::{OFFICE, Stage};
use crate::support::{
    Fault, eventually,
    linode::{Reply, Request},
    seconds,
    services::FINALIZER,
    throughout,
};

/// A Service's whole life. `drive` runs controllers for as long as each step takes.
async fn live(stage: &Stage, drive: impl AsyncFn() -> Result<()>) -> Result<()> {
    let life = async {
        stage.expose("web", &["80/tcp"], json!({"firewall-acl": OFFICE})).await?;
        let first = stage.balancer("web").await?;
        stage.set_ports(&["81/tcp"]).await?;
        stage.web(|it, _| it.ports() == ["81/tcp"] && it.backends("81/tcp").len() == 2).await?;
        let users = stage.users_firewall();
        stage.set(json!({"firewall-id": users.to_string()})).await?;
        stage.web(|it, account| it.firewall == Some(users) && account.firewalls.len() == 1).await?;
        stage.set(json!({"firewall-id": null})).await?;
        let last = stage.web(|it, _| it.firewall != Some(users)).await?;
        assert_eq!((last.text("ipv4"), last.backends("81/tcp").len()), (first.text("ipv4"), 2));
        stage.remove("web").await?;
        stage.account(|account| {
            assert_eq!((account.created.len(), account.balancers.len(), account.once_open.len()), (1, 0, 0));
            assert_eq!(Vec::from_iter(account.firewalls.keys()), [&users]);
        });
        Ok(())
    };
    tokio::select! {
        result = life => result,
        Err(error) = drive() => Err(error),
    }
}

#[tokio::test]
async fn a_leader_that_is_killed_after_every_write_leaks_loses_and_exposes_nothing() -> Result<()> {
    let stage = Stage::new().await?;
    stage.linode.fail(|request| request.is_write().then(Fault::hang));
    live(&stage, async || {
        loop {
            let writes = stage.linode.count(Request::is_write);
            let _controller = stage.run(&[])?;
            while stage.linode.count(Request::is_write) == writes {
                tokio::time::sleep(seconds(1) / 50).await;
            }
        }
    })
    .await?;
    assert_eq!(stage.writes().len(), 13, "{:#?}", stage.writes());
    Ok(())
}

#[tokio::test]
async fn a_lost_reply_to_every_write_leaks_loses_and_exposes_nothing() -> Result<()> {
    let stage = Stage::new().await?;
    stage.linode.fail(|request| request.is_write().then_some(Fault::ReplyLost));
    let _controller = stage.run(&[])?;
    live(&stage, async || Ok(())).await?;
    assert_eq!(stage.linode.count(|request| request.method == "POST"), 6, "{:#?}", stage.writes());
    Ok(())
}

#[tokio::test]
async fn in_another_account_nothing_is_created_or_let_go_of() -> Result<()> {
    let (controller, stage) = Stage::serving(&["80/tcp"], json!({})).await?;
    drop(controller);
    let balancers = stage.account(|account| std::mem::take(&mut account.balancers));
    let instances = stage.linode.account(|account| [1, 2].map(|id| account.remove(id)));
    stage.expose("new", &["80/tcp"], json!({})).await?;
    stage.services.delete("web", &Default::default()).await?;
    let controller = stage.run(&[])?;
    stage.warned("web", "AccountNotConfirmed", &["cluster's account"]).await?;
    controller.reports("load_balancers", &[("state", "deleting")], 1.0).await?;
    throughout(seconds(2), async || stage.service("web").await).await?;
    assert_eq!(stage.writes().len(), 1);

    stage.account(|account| account.balancers = balancers);
    for instance in instances.into_iter().flatten() {
        let id = instance.id;
        stage.linode.add(instance);
        stage.linode.event("linode_boot", id);
    }
    stage.gone("web").await?;
    stage.balancer("new").await?;
    assert_eq!(stage.account(|account| account.balancers.len()), 1);
    Ok(())
}

#[tokio::test]
async fn a_backend_that_linode_refuses_blocks_no_other() -> Result<()> {
    let (controller, stage) = Stage::serving(&["80/tcp"], json!({})).await?;
    stage
        .linode
        .fail(|request| request.body.to_string().contains("192.168.130.3:").then(|| Fault::status(400, "Not today")));
    stage.join(3..=9).await?;
    stage.delete("node-1").await?;
    stage.web(|it, _| it.backends("80/tcp").len() == 7 && !it.backends("80/tcp").contains(&"192.168.130.1")).await?;
    stage.warned("web", "LinodeRequestFailed", &["add backend 192.168.130.3", "Not today"]).await?;
    controller.reports("load_balancers", &[("state", "degraded")], 1.0).await?;
    stage.linode.heal();
    stage.web(|it, _| it.backends("80/tcp").len() == 8).await?;
    controller.reports("load_balancers", &[("state", "ready")], 1.0).await
}

#[tokio::test]
async fn a_refused_service_backs_off_and_can_still_be_deleted() -> Result<()> {
    let stage = Stage::new().await?;
    stage
        .linode
        .fail(|request| request.is_write().then(|| Fault::status(400, "You have reached a limit on your account")));
    stage.expose("web", &["80/tcp"], json!({})).await?;
    let _controller = stage.run(&[])?;
    stage.warned("web", "LinodeRequestFailed", &["limit on your account"]).await?;
    for id in 3..=8 {
        stage.join([id]).await?;
        tokio::time::sleep(seconds(1) / 2).await;
    }
    let attempts = Vec::from_iter(stage.linode.writes().iter().map(|write| write.at));
    let rests = attempts.iter().zip(&attempts[1..]).map(|(earlier, later)| *later - *earlier);
    assert!(rests.skip(2).all(|rest| rest >= seconds(2)), "{attempts:?}");
    stage.remove("web").await
}

#[tokio::test]
async fn the_tight_rate_limit_of_reserved_addresses_holds_up_nothing_else() -> Result<()> {
    let (_controller, stage) = Stage::serving(&["80/tcp"], json!({"retain-reserved-ipv4": "false"})).await?;
    let spent = Reply::json("{}").header("X-RateLimit-Limit", 10).header("X-RateLimit-Remaining", 0);
    let spent = spent.header("X-RateLimit-Reset", 1).header("Retry-After", 100);
    stage.linode.fail(move |request| request.path.contains("/reserved/").then(|| Fault::Reply(spent.clone())));
    stage.remove("web").await?;
    assert_eq!(stage.writes()[1..], ["DELETE /networking/reserved/ips/{address}", "DELETE /nodebalancers/{id}"]);
    Ok(())
}

#[tokio::test]
async fn a_lock_keeps_the_finalizer_until_it_is_lifted() -> Result<()> {
    let (_controller, stage) = Stage::serving(&["80/tcp"], json!({})).await?;
    let lock =
        |locks| stage.account(|account| account.balancers.values_mut().for_each(|it| it.row["locks"] = json!(locks)));
    stage.read_back().await?;
    lock(&["cannot_delete"][..]);
    stage.services.delete("web", &Default::default()).await?;
    stage.warned("web", "NodeBalancerLocked", &["preserve"]).await?;
    assert_eq!(stage.service("web").await?["metadata"]["finalizers"], json!([FINALIZER]));
    lock(&[]);
    stage.gone("web").await?;
    assert_eq!(stage.writes(), ["POST /nodebalancers", "DELETE /nodebalancers/{id}"]);
    Ok(())
}

#[tokio::test]
async fn a_missing_scope_is_named_and_holds_only_the_services_that_need_it() -> Result<()> {
    let stage = Stage::new().await?;
    let grant = |more: &str| stage.linode.configure(|settings| settings.scopes = format!("linodes:read_only {more}"));
    grant("");
    stage.expose("web", &["80/tcp"], json!({})).await?;
    stage.expose("guarded", &["80/tcp"], json!({"firewall-acl": OFFICE})).await?;
    let controller = stage.run(&[])?;
    stage.warned("web", "LinodeRequestFailed", &["nodebalancers:read_only"]).await?;
    grant("nodebalancers:read_write");
    stage.balancer("web").await?;
    stage.warned("guarded", "LinodeRequestFailed", &["firewall:read_write"]).await?;
    eventually(async || {
        ensure!(controller.metrics().await?.sum("load_balancers", &[("state", "waiting")]) > 0.0);
        Ok(())
    })
    .await?;
    assert_eq!(stage.account(|account| account.balancers.len()), 1);
    stage.remove("web").await
}

#[tokio::test]
async fn a_source_is_shut_out_while_the_service_cannot_be_patched() -> Result<()> {
    let (_controller, stage) = Stage::serving(&["80/tcp"], json!({"firewall-acl": OFFICE})).await?;
    let read_only = json!({"rules": [{"apiGroups": [""], "resources": ["services"], "verbs": ["list", "watch"]}]});
    let role = "clusterrole/linode-node-ccm-load-balancers";
    stage.cluster.kubectl(&["patch", role, "--type=merge", "--patch", &read_only.to_string()])?;
    stage.set(json!({"firewall-acl": r#"{"allowList": {}}"#, "enable-ipv6-ingress": "true"})).await?;
    stage.web(|it, account| !account.admits(it, "80/tcp", [198, 51, 100, 1].into())).await?;
    stage.warned("web", "ServiceUpdateFailed", &["services/status"]).await?;
    Ok(())
}

#[tokio::test]
async fn a_port_that_linode_refuses_keeps_no_node_from_the_others() -> Result<()> {
    let (_controller, stage) = Stage::serving(&["80/tcp"], json!({})).await?;
    stage.linode.fail(|request| (request.body["port"] == 81).then(|| Fault::status(400, "Not this port")));
    stage.set_ports(&["80/tcp", "81/tcp"]).await?;
    stage.warned("web", "LinodeRequestFailed", &["Not this port"]).await?;
    stage.join(3..=6).await?;
    stage.web(|it, _| it.backends("80/tcp").len() == 6).await.map(drop)
}
