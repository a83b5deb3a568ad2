//! Where Linode's documentation is silent, either answer is safe. All other tests get the simulation's usual answer.

use anyhow::Result;
use serde_json::json;

use super::stage::{HTTPS, Stage};
use crate::{
    scenario::more_requests,
    support::{
        linode::{Quirk, Request},
        tls,
    },
};

async fn stage_with(quirks: &[Quirk]) -> Result<Stage> {
    let stage = Stage::new().await?;
    stage.account(|account| account.quirks.extend(quirks));
    Ok(stage)
}

/// Has the NodeBalancer of `web` and its firewall read again, and returns the writes that follow.
async fn writes_after_a_reread(stage: &Stage) -> Result<Vec<String>> {
    let web = stage.balancer("web").await?;
    more_requests(stage, 2, Request::is_event_poll).await?;
    let before = stage.writes().len();
    stage.edit("PUT", &format!("/nodebalancers/{}", web.id), &json!({}));
    if let Some(firewall) = web.firewall {
        stage.edit("PUT", &format!("/networking/firewalls/{firewall}"), &json!({"status": "enabled"}));
    }
    more_requests(stage, 1, |request| request.method == "GET" && request.path.ends_with("/nodes")).await?;
    more_requests(stage, 1, Request::is_event_poll).await?;
    Ok(stage.writes().split_off(before))
}

#[tokio::test]
async fn other_spellings_and_a_forgetful_rebuild_cause_no_needless_write() -> Result<()> {
    use Quirk::{NeedsUniqueLabels, RebuildAnnouncesNodes, RebuildResetsFields, Respells};
    let stage = stage_with(&[Respells, RebuildResetsFields, RebuildAnnouncesNodes, NeedsUniqueLabels]).await?;
    let annotations = json!({"tags": "a,b", "check-type": "http", "check-path": "/up", "default-algorithm": "source"});
    let spec = json!({"ipFamilies": ["IPv6"], "loadBalancerSourceRanges": ["198.51.100.7/32", "2001:db8:a::/48"]});
    let mut made = stage.expose_with("web", &["80/tcp", "81/tcp"], annotations, spec).await?;
    let _controller = stage.run(&[])?;
    stage.balancer("web").await?;

    // Each Node is a backend at both node ports for a moment.
    let ports = &mut made["spec"]["ports"];
    (ports[0]["nodePort"], ports[1]["nodePort"]) = (ports[1]["nodePort"].clone(), ports[0]["nodePort"].clone());
    stage.change(json!({"spec": {"ports": ports}})).await?;
    let ending = format!(":{}", ports[0]["nodePort"]);
    stage
        .web(|it, _| it.port("80/tcp").is_some_and(|it| it.nodes.values().all(|it| it.address.ends_with(&ending))))
        .await?;
    stage.join(3..=9).await?;
    let web = stage.web(|it, _| it.configs.values().all(|config| config.nodes.len() == 9)).await?;
    assert!(web.configs.values().all(|it| it.row["check_path"] == "/up" && it.row["algorithm"] == "source"));
    assert_eq!(writes_after_a_reread(&stage).await?, [""; 0]);
    assert!(stage.linode.writes().iter().all(|write| write.status == 200));
    assert!(!stage.writes().contains(&"PUT /networking/firewalls/{id}/rules".into()));
    Ok(())
}

#[tokio::test]
async fn a_fingerprint_of_something_else_is_reported_and_the_certificate_not_sent_for_ever() -> Result<()> {
    let stage = stage_with(&[Quirk::FingerprintsText]).await?;
    stage.store_secret(&tls::self_signed()).await?;
    stage.expose("web", &["443/tcp"], json!({"port-443": HTTPS})).await?;
    let _controller = stage.run(&[])?;
    stage.warned("web", "SettingNotStored", &["port 443/TCP", "ssl_fingerprint"]).await?;
    stage.warned("web", "CertificateNotRsa", &["TLS Secret tls"]).await?;
    assert_eq!(writes_after_a_reread(&stage).await?, [""; 0]);
    assert_eq!(stage.writes(), ["POST /nodebalancers", "PUT /nodebalancers/{id}/configs/{id}"]);
    Ok(())
}

#[tokio::test]
async fn stickiness_on_tcp_is_cleared_on_request_or_its_refusal_holds_up_no_backend() -> Result<()> {
    let (_controller, stage) = Stage::serving(&["80/tcp"], json!({})).await?;
    let web = stage.balancer("web").await?;
    more_requests(&stage, 2, Request::is_event_poll).await?;
    for config in web.configs.keys() {
        let path = format!("/nodebalancers/{}/configs/{config}", web.id);
        stage.edit("PUT", &path, &json!({"protocol": "http", "stickiness": "table"}));
        stage.edit("PUT", &path, &json!({"protocol": "tcp"}));
    }
    stage.set(json!({"default-stickiness": "none"})).await?;
    stage.warned("web", "LinodeRequestFailed", &["Invalid stickiness"]).await?;
    stage.join([3]).await?;
    stage.web(|it, _| it.backends("80/tcp").len() == 3).await?;
    stage.account(|account| account.quirks.insert(Quirk::TcpTakesStickiness));
    stage.join([4]).await?;
    stage.web(|it, _| it.configs.values().all(|config| config.row["stickiness"] == "none")).await?;
    Ok(())
}

#[tokio::test]
async fn a_frontend_that_linode_ignores_opens_nothing() -> Result<()> {
    let stage = stage_with(&[Quirk::IgnoresFrontend]).await?;
    let private =
        json!({"nodebalancer-type": "premium", "frontend-vpc-name": "storage", "frontend-subnet-name": "default"});
    stage.expose("web", &["80/tcp"], private).await?;
    let controller = stage.run(&["--vpc-names=cluster"])?;
    stage.warned("web", "FrontendNotConfirmed", &["v4beta"]).await?;
    drop(controller);
    let controller = stage.run(&["--vpc-names=cluster"])?;
    more_requests(&stage, 2, Request::is_event_poll).await?;
    controller.reports("load_balancers", &[("state", "waiting")], 1.0).await?;
    assert!(stage.account(|account| account.once_open.is_empty()));
    assert_eq!(stage.writes(), ["POST /nodebalancers"]);
    stage.remove("web").await?;
    assert!(stage.account(|account| account.balancers.is_empty()));
    Ok(())
}

#[tokio::test]
async fn a_backend_vpc_that_linode_ignores_is_reported() -> Result<()> {
    let stage = stage_with(&[Quirk::IgnoresBackendVpc]).await?;
    stage.expose("web", &["80/tcp"], json!({})).await?;
    let _controller = stage.run(&["--vpc-names=cluster"])?;
    stage.warned("web", "LinodeRequestFailed", &["in no VPC"]).await?;
    assert!(stage.account(|account| account.created.is_empty()));
    Ok(())
}

#[tokio::test]
async fn what_a_refused_create_leaves_is_found_and_finished() -> Result<()> {
    let stage = stage_with(&[Quirk::FailedCreateLeavesBalancer]).await?;
    stage.expose("web", &["80/tcp"], json!({})).await?;
    let _controller = stage.run(&[])?;
    stage.web(|it, _| it.backends("80/tcp").len() == 2).await?;
    assert_eq!(stage.account(|account| account.created.len()), 1);
    Ok(())
}

#[tokio::test]
async fn a_lock_keeps_no_removed_source_allowed_however_it_is_answered() -> Result<()> {
    let list = |kind: &str, third: u8| json!({"firewall-acl": json!({kind: {"ipv4": [format!("10.200.{third}.0/24")]}}).to_string()});
    let (_controller, stage) = Stage::serving(&["80/tcp", "443/tcp"], list("allowList", 1)).await?;
    let lock = |locks| stage.account(|it| it.balancers.values_mut().for_each(|it| it.row["locks"] = json!(locks)));
    let only = async |allowed: u8, refused: u8| {
        let client = |third| [10, 200, third, 1].into();
        stage
            .web(|it, account| {
                account.admits(it, "80/tcp", client(allowed))
                    && !account.admits(it, "80/tcp", client(refused))
                    && it.port("443/tcp").is_some()
                    && !account.admits(it, "443/tcp", client(allowed))
            })
            .await
    };
    stage.read_back().await?;
    // A lock that `v4` does not show is known only by its refusals.
    stage.account(|account| account.hidden_lock = true);
    stage.set_ports(&["80/tcp"]).await?;
    stage.warned("web", "LinodeRequestFailed", &["close port 443/TCP", "400"]).await?;
    stage.set(list("allowList", 2)).await?;
    only(2, 1).await?;
    stage.account(|account| account.quirks.insert(Quirk::LockIsForbidden));
    stage.set(list("denyList", 2)).await?;
    only(1, 2).await?;

    lock(&["cannot_delete_with_subresources"][..]);
    stage.set(list("allowList", 3)).await?;
    only(3, 1).await?;
    stage.warned("web", "NodeBalancerLocked", &["close port 443/TCP"]).await?;
    lock(&[]);
    stage.account(|account| account.hidden_lock = false);
    stage.join([3]).await?;
    stage.web(|it, _| it.ports() == ["80/tcp"]).await?;
    Ok(())
}
