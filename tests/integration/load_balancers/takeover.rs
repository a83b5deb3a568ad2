//! NodeBalancers that the Go CCM has left, and changes that somebody else makes to ours.

use anyhow::Result;
use kube::api::Patch;
use serde_json::{Value, json};

use super::stage::{HTTPS, OFFICE, Stage, TWO_NODES, is_balancer_read};
use crate::{
    scenario::{more_requests, total_requests},
    support::{
        Fault,
        linode::Request,
        services::{FINALIZER, RECORD},
        tls,
    },
};

/// Gives a new Service a NodeBalancer as the Go CCM makes it. `ports` adds to the fields of each config.
pub async fn inherit(stage: &Stage, service: &Value, ports: &[Value], mut more: Value) -> Result<()> {
    let name = service["metadata"]["name"].as_str().unwrap_or_default();
    let config = |(spec, fields): (&Value, &Value)| {
        let node = |ip| json!({"address": format!("{ip}:{}", spec["nodePort"]), "label": "old", "weight": 100, "mode": "accept"});
        let mut config = json!({
            "port": spec["port"], "protocol": "tcp", "proxy_protocol": "none", "algorithm": "roundrobin",
            "check": "connection", "check_interval": 5, "check_timeout": 3, "check_attempts": 2, "check_passive": true,
            "nodes": TWO_NODES.map(node),
        });
        for (key, value) in fields.as_object().into_iter().flatten() {
            config[key] = value.clone();
        }
        config
    };
    more["configs"] = service["spec"]["ports"].as_array().into_iter().flatten().zip(ports).map(config).collect();
    more["label"] = format!("ccm-078c{name}").into();
    more["region"] = "us-ord".into();
    more["tags"] = json!(["kubernetes"]);
    let row = stage.edit("POST", "/nodebalancers", &more);
    let ingress = json!([{"hostname": row["hostname"], "ip": row["ipv4"]}]);
    let patch = json!({"metadata": {"finalizers": [FINALIZER]}, "status": {"loadBalancer": {"ingress": ingress}}});
    stage.services.patch_status(name, &Default::default(), &Patch::Merge(patch)).await?;
    Ok(())
}

#[tokio::test]
async fn what_the_go_ccm_left_right_gets_no_write_and_goes_with_its_service() -> Result<()> {
    let stage = Stage::new().await?;
    let pair = tls::self_signed();
    stage.store_secret(&pair).await?;
    let service =
        stage.expose("web", &["80/tcp", "443/tcp"], json!({"port-443": HTTPS, "firewall-acl": OFFICE})).await?;
    let rule = json!({
        "action": "ACCEPT", "protocol": "TCP", "ports": "443,80", "addresses": {"ipv4": ["198.51.100.0/24"]},
        "label": "ACCEPT-web", "description": "Created by linode-ccm: ccm-078cweb, for web",
    });
    let rules = json!({"inbound": [rule], "inbound_policy": "DROP", "outbound_policy": "ACCEPT"});
    let firewall = stage.edit("POST", "/networking/firewalls", &json!({"label": "ccm-078cweb", "rules": rules}));
    let https = json!({"protocol": "https", "stickiness": "table", "ssl_cert": pair.certificate, "ssl_key": pair.key});
    inherit(&stage, &service, &[json!({}), https], json!({"firewall_id": firewall["id"]})).await?;

    for restarts in 1..=2 {
        let _controller = stage.run(&[])?;
        total_requests(&stage, 2 * restarts, |request| request.path.ends_with("/nodes")).await?;
        more_requests(&stage, 1, Request::is_event_poll).await?;
        assert_eq!(stage.writes(), [""; 0]);
    }
    assert!(stage.service("web").await?["metadata"]["annotations"][RECORD].is_string());

    // The API server wipes the status, and the label is not ours: only the record is left to go by.
    stage.change(json!({"spec": {"type": "NodePort"}})).await?;
    let _controller = stage.run(&[])?;
    stage.remove("web").await?;
    assert!(stage.account(|account| account.balancers.is_empty() && account.firewalls.is_empty()));
    Ok(())
}

#[tokio::test]
async fn many_balancers_are_read_within_the_rate_limit_while_new_nodes_and_services_are_served() -> Result<()> {
    let stage = Stage::new().await?;
    stage.linode.configure(|settings| {
        settings.paged_limit = 80;
        settings.window = crate::support::seconds(100);
    });
    for number in 0..30 {
        let service = stage.expose(&format!("old-{number}"), &["80/tcp", "443/tcp"], json!({})).await?;
        inherit(&stage, &service, &[json!({}), json!({})], json!({})).await?;
    }
    let controller = stage.run(&[])?;
    total_requests(&stage, 12, |request| is_balancer_read(request) && request.path.contains("/configs")).await?;
    stage.linode.add(crate::support::Instance::new(3).private());
    stage.register(crate::support::NodeFixture::new("node-3")).await?;
    stage.expose("web", &["80/tcp"], json!({})).await?;
    stage.initialized("node-3").await?;
    stage.balancer("web").await?;

    let ports_read = stage.linode.count(|request| !request.is_write() && request.path.ends_with("/nodes"));
    assert!(ports_read < 60, "the budget never ran out");
    assert_eq!(stage.linode.throttled(), 0);
    controller.ensure_running()
}

#[tokio::test]
async fn a_new_leader_adds_a_node_and_revokes_a_source_before_it_has_read_a_port() -> Result<()> {
    let (controller, stage) = Stage::serving(&["80/tcp", "443/tcp"], json!({"firewall-acl": OFFICE})).await?;
    stage.read_back().await?;
    drop(controller);
    let reads_ports = |request: &Request| is_balancer_read(request) && request.path.contains("/configs");
    stage.linode.fail(move |request| reads_ports(request).then(Fault::hang));
    let controller = stage.run(&[])?;
    // A Node in its first list would count as one that the last leader has added.
    controller.reports("load_balancers", &[], 1.0).await?;

    stage.join([3]).await?;
    stage.set(json!({"firewall-acl": r#"{"allowList": {}}"#})).await?;
    stage.web(|it, _| it.configs.values().all(|config| config.nodes.len() == 3)).await?;
    stage.web(|it, account| !account.admits(it, "80/tcp", [198, 51, 100, 1].into())).await?;
    assert_eq!(stage.writes().len(), 2 + 3);
    Ok(())
}

#[tokio::test]
async fn edits_in_the_account_are_repaired_and_a_deleted_balancer_is_replaced() -> Result<()> {
    let (_controller, stage) = Stage::serving(&["80/tcp", "443/tcp"], json!({"firewall-acl": OFFICE})).await?;
    let before = stage.balancer("web").await?;
    more_requests(&stage, 2, Request::is_event_poll).await?;
    let path = format!("/nodebalancers/{}", before.id);
    let configs = Vec::from_iter(before.configs.keys().map(|id| format!("{path}/configs/{id}")));
    let firewall = format!("/networking/firewalls/{}", json!(before.firewall));
    stage.edit("POST", &format!("{}/nodes", configs[0]), &json!({"address": "192.168.200.1:80", "label": "stray"}));
    stage.web(|it, _| it.backends("80/tcp") == TWO_NODES).await?;

    stage.edit("DELETE", &configs[1], &Value::Null);
    stage.edit("PUT", &format!("{firewall}/rules"), &json!({"inbound_policy": "ACCEPT", "outbound_policy": "ACCEPT"}));
    stage.edit("PUT", &firewall, &json!({"status": "disabled"}));
    stage
        .web(|it, account| it.backends("443/tcp") == TWO_NODES && !account.admits(it, "80/tcp", [192, 0, 2, 1].into()))
        .await?;

    stage.edit("DELETE", &path, &Value::Null);
    let after = stage.balancer("web").await?;
    assert_eq!(after.firewall, before.firewall);
    stage.warned("web", "AddressChanged", &[before.text("ipv4"), after.text("ipv4")]).await?;
    Ok(())
}

#[tokio::test]
async fn a_firewall_that_was_attached_unannounced_is_found_before_anything_replaces_it() -> Result<()> {
    let (_controller, stage) = Stage::serving(&["80/tcp"], json!({})).await?;
    stage.read_back().await?;
    let users = stage.users_firewall();
    stage.account(|account| account.balancers.values_mut().for_each(|balancer| balancer.firewall = Some(users)));
    stage.set(json!({"firewall-acl": OFFICE})).await?;
    stage.warned("web", "FirewallNotApplied", &[&format!("firewall {users} (office)")]).await?;
    assert_eq!(stage.writes(), ["POST /nodebalancers"]);
    Ok(())
}
