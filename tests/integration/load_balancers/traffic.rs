//! A Service with an address carries traffic, or says why not.

use anyhow::Result;
use serde_json::json;

use super::stage::{OFFICE, Stage};
use crate::support::{
    Fault,
    linode::Reply,
    seconds,
    services::{PREFIX, load_balancer},
    within,
};

#[tokio::test]
async fn the_spec_decides_the_family_the_address_and_the_check_of_a_local_port() -> Result<()> {
    let stage = Stage::new().await?;
    stage.account(|account| account.reserved.insert("203.0.113.50".into()));
    let spec = json!({"ipFamilies": ["IPv6"], "externalTrafficPolicy": "Local", "loadBalancerIP": "203.0.113.50"});
    let made = stage.expose_with("web", &["53/udp"], json!({"nodebalancer-type": "premium"}), spec).await?;
    stage.expose("four", &["80/tcp"], json!({"enable-ipv6-backends": "true"})).await?;
    let _controller = stage.run(&[])?;

    let web = stage.balancer("web").await?;
    assert_eq!((web.text("ipv4"), web.backends("53/udp")), ("203.0.113.50", vec!["[2001:db8::1]", "[2001:db8::2]"]));
    assert_eq!(web.port("53/udp").map(|port| &port.row["udp_check_port"]), Some(&made["spec"]["healthCheckNodePort"]));
    assert_eq!(stage.service("web").await?["status"]["loadBalancer"]["ingress"][1]["ip"], web.row["ipv6"]);
    stage.warned("four", "WrongIpFamily", &["spec.ipFamilies"]).await?;
    assert_eq!(stage.writes(), ["POST /nodebalancers"]);
    Ok(())
}

#[tokio::test]
async fn what_would_be_too_open_or_too_large_waits() -> Result<()> {
    let stage = Stage::new().await?;
    let keys = [
        ("prefix", "service.beta.kubernetes.io/linode-load-balancer-firewall-acl".into()),
        ("letters", format!("{PREFIX}Firewall-ACL")),
    ];
    for (name, key) in &keys {
        let mut service = load_balancer(name, &["80/tcp"], &json!({}));
        service["metadata"]["annotations"][key] = OFFICE.into();
        stage.services.create(&Default::default(), &serde_json::from_value(service)?).await?;
    }
    stage.expose("large", &["80/tcp"], json!({"backend-ipv4-range": "10.7.128.0/24"})).await?;
    let _controller =
        stage.run(&["--vpc-names=cluster", "--cluster-cidr=10.7.0.0/16", "--node-cidr-mask-size-ipv4=26"])?;
    for (name, key) in &keys {
        stage.warned(name, "InvalidAnnotation", &[key, &format!("Write {PREFIX}firewall-acl")]).await?;
    }
    stage.warned("large", "InvalidAnnotation", &["at most a /26"]).await?;
    assert_eq!(stage.writes(), [""; 0]);
    Ok(())
}

#[tokio::test]
async fn the_event_names_the_label_that_excludes_every_node() -> Result<()> {
    const LABEL: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
    let stage = Stage::new().await?;
    for node in ["node-1", "node-2"] {
        stage.patch(node, json!({"metadata": {"labels": {LABEL: ""}}})).await?;
    }
    stage.expose("web", &["80/tcp"], json!({})).await?;
    let _controller = stage.run(&[])?;
    stage.warned("web", "NoBackends", &[LABEL, "node-1, node-2"]).await?;
    Ok(())
}

#[tokio::test]
async fn a_refusal_is_quoted_whole_with_what_may_lie_behind_it() -> Result<()> {
    let stage = Stage::new().await?;
    stage.account(|account| account.reserved.insert("203.0.113.50".into()));
    stage.expose("web", &["53/udp"], json!({"nodebalancer-type": "premium", "reserved-ipv4": "203.0.113.50"})).await?;
    let errors = json!({"errors": [
        {"field": "configs[0].protocol", "reason": "Invalid protocol"},
        {"field": "configs[0].stickiness", "reason": "Invalid stickiness"},
    ]});
    let refusal = Reply { status: 400, ..Reply::json(errors) };
    stage.linode.fail(move |request| request.is_write().then(|| Fault::Reply(refusal.clone())));
    let _controller = stage.run(&["--vpc-names=cluster"])?;
    let reasons = "configs[0].protocol: Invalid protocol; configs[0].stickiness: Invalid stickiness";
    stage.warned("web", "LinodeRequestFailed", &[reasons, "UDP may need LINODE_API_VERSION=v4beta"]).await?;

    stage.edit("POST", "/nodebalancers", &json!({"label": "other", "region": "us-ord", "ipv4": "203.0.113.50"}));
    stage.warned("web", "LinodeRequestFailed", &["203.0.113.50 is in use by nodebalancer", "(other)"]).await?;
    Ok(())
}

#[tokio::test]
async fn backends_that_are_all_down_degrade_the_service_until_one_is_up() -> Result<()> {
    let quick = json!({"check-interval": "2", "check-timeout": "1", "check-attempts": "1"});
    let (controller, stage) = Stage::serving(&["80/tcp"], quick).await?;
    let report = |up: u8, down: u8| {
        stage.account(|account| {
            for config in account.balancers.values_mut().flat_map(|balancer| balancer.configs.values_mut()) {
                config.row["nodes_status"] = json!({"up": up, "down": down});
            }
        });
    };
    report(0, 2);
    stage.warned("web", "BackendsDown", &["80/TCP", "no ready endpoint", "--nodeport-addresses"]).await?;
    controller.reports("load_balancers", &[("state", "degraded")], 1.0).await?;
    report(1, 1);
    within(seconds(60), async || controller.reports("load_balancers", &[("state", "ready")], 1.0).await).await
}

#[tokio::test]
async fn the_accounts_default_firewall_is_reported_and_gives_way() -> Result<()> {
    let stage = Stage::new().await?;
    let _controller = stage.run(&[])?;
    stage.expose("first", &["80/tcp"], json!({})).await?;
    stage.balancer("first").await?;
    let default = stage.users_firewall();
    stage.account(|account| account.default_firewall = Some(default));
    stage.expose("web", &["80/tcp"], json!({})).await?;
    stage.warned("web", "PortShutByFirewall", &[&format!("firewall {default}"), "80/TCP", "default"]).await?;
    stage.set(json!({"firewall-acl": OFFICE})).await?;
    let web = stage.web(|it, account| account.admits(it, "80/tcp", [198, 51, 100, 1].into())).await?;
    assert!(stage.account(|account| account.firewalls.contains_key(&default) && !account.once_open.contains(&web.id)));
    Ok(())
}
