//! The other tests prove little unless the simulator pages, filters and throttles, and the cluster enforces RBAC.

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::support::{Instance, Linode, Nic, World, eventually, install_tls_provider};

async fn get(linode: &Linode, path: &str, filter: Value) -> Result<(u16, Value)> {
    install_tls_provider();
    let client = reqwest::Client::builder().tls_certs_only([]).no_proxy().build()?;
    let request = client.get(linode.url() + path).bearer_auth(linode.token()).header("X-Filter", filter.to_string());
    let reply = request.send().await?;
    Ok((reply.status().as_u16(), serde_json::from_slice(&reply.bytes().await?)?))
}

async fn column(linode: &Linode, path: &str, filter: Value, key: &str) -> Result<Value> {
    let (_, page) = get(linode, path, filter).await?;
    Ok(page["data"].as_array().into_iter().flatten().map(|row| row[key].clone()).collect())
}

#[tokio::test]
async fn the_simulator_filters_orders_and_pages() -> Result<()> {
    let linode = Linode::start().await;
    (1..=27).for_each(|id| linode.add(Instance::new(id)));
    linode.update(3, |instance| instance.label = "renamed".into());
    linode.add(Instance::new(4).tag("blue").nics([Nic::vpc("10.7.0.4").range("10.192.0.0/24")]));

    for (filter, ids) in [
        (json!({"+or": [{"id": 9}, {"label": "renamed"}, {"label": "node-3"}, {"ipv4": "203.0.113.5"}]}), [3, 5, 9]),
        (json!({"+and": [{"id": {"+gt": 5}}, {"id": {"+lte": 8}}], "+order_by": "id", "+order": "desc"}), [8, 7, 6]),
        (json!({"+or": [{"tags": "blue"}, {"id": {"+gte": 26}}], "region": "us-ord"}), [4, 26, 27]),
    ] {
        assert_eq!(column(&linode, "/linode/instances", filter, "id").await?, json!(ids));
    }
    assert_eq!(column(&linode, "/linode/instances?page=2&page_size=25", json!({}), "id").await?, json!([26, 27]));
    assert_eq!(column(&linode, "/vpcs/ips", json!({"linode_id": 4}), "address").await?, json!([null, "10.7.0.4"]));
    assert_eq!(get(&linode, "/linode/instances", json!({"status": "running"})).await?.0, 400);
    Ok(())
}

#[tokio::test]
async fn the_simulator_enforces_scopes_and_separate_rate_limits() -> Result<()> {
    let linode = Linode::start().await;
    linode.add(Instance::new(1));
    linode.configure(|settings| (settings.scopes, settings.paged_limit) = ("linodes:read_only".into(), 2));

    for (path, status) in [
        ("/account/events", 401),
        ("/linode/instances", 200),
        ("/linode/instances/1/configs", 429),
        ("/linode/instances/1", 200),
        ("/linode/instances/2", 404),
    ] {
        assert_eq!(get(&linode, path, json!({})).await?.0, status, "{path}");
    }
    assert_eq!(linode.throttled(), 1);
    Ok(())
}

#[tokio::test]
async fn the_simulators_events_name_the_booted_profile_and_outlive_their_instance() -> Result<()> {
    let linode = Linode::start().await;
    linode.add(Instance::new(1).label("worker").on_vlan("10.9.0.1/24").unbooted_profile([Nic::vlan("10.8.0.1/24")]));
    linode.event("linode_boot", 1);
    linode.update(1, |instance| instance.boot_profile(0));
    linode.event("linode_reboot", 1);
    linode.event("linode_boot", 2);

    let boots = json!({"entity.id": 1, "+or": [{"action": "linode_boot"}, {"action": "linode_reboot"}]});
    let profiles = column(&linode, "/account/events", boots, "secondary_entity").await?;
    assert_eq!([&profiles[0]["id"], &profiles[1]["id"]], [10, 11]);
    for (profile, active) in [(10, true), (11, false)] {
        let (_, config) = get(&linode, &format!("/linode/instances/1/configs/{profile}"), json!({})).await?;
        assert_eq!(config["interfaces"][0]["active"], active);
    }
    assert_eq!(get(&linode, "/linode/instances/1/configs/12", json!({})).await?.0, 404);

    linode.remove(1);
    linode.event("linode_delete", 1);
    let deletions = |since| json!({"action": "linode_delete", "created": {"+gte": since}});
    let entities = column(&linode, "/account/events", deletions("2020-01-01T00:00:00"), "entity").await?;
    assert_eq!(entities, json!([{"type": "linode", "id": 1, "label": "worker"}]));
    assert_eq!(column(&linode, "/account/events", deletions("2999-01-01T00:00:00"), "id").await?, json!([]));
    Ok(())
}

#[tokio::test]
async fn the_controllers_account_is_limited_to_its_role_and_audited() -> Result<()> {
    let world = World::new().await?;
    let kubeconfig = format!("--kubeconfig={}", world.cluster.controller_kubeconfig().display());

    world.cluster.kubectl(&[&kubeconfig, "get", "--raw=/api/v1/nodes"])?;
    let denied = world.cluster.kubectl(&[&kubeconfig, "get", "--raw=/api/v1/secrets"]).unwrap_err();

    assert!(denied.to_string().contains("system:serviceaccount:kube-system:linode-node-ccm"), "{denied}");
    eventually(async || {
        let seen: Vec<_> = world.api_requests()?.into_iter().map(|it| (it.resource, it.status)).collect();
        ensure!(seen.ends_with(&[("nodes".into(), 200), ("secrets".into(), 403)]), "{seen:?}");
        Ok(())
    })
    .await
}
