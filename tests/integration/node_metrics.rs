//! `METRICS_NODE`. Linux answers on all of 127.0.0.0/8, which stands in for the Node's addresses.
#![cfg(target_os = "linux")]

use std::net::TcpListener;

use anyhow::{Result, ensure};
use serde_json::json;

use crate::support::{NodeFixture, World, eventually, install_tls_provider, seconds, throughout};

async fn answers(ip: &str, port: u16) -> Result<bool> {
    install_tls_provider();
    let client = reqwest::Client::builder().tls_certs_only([]).no_proxy().build()?;
    match client.get(format!("http://{ip}:{port}/metrics")).send().await {
        Ok(reply) => Ok(reply.text().await?.contains("linode_node_ccm_leader")),
        Err(error) if error.is_connect() => Ok(false),
        Err(error) => Err(error.into()),
    }
}

#[tokio::test]
async fn metrics_follow_the_first_internal_ip_of_an_initialized_node() -> Result<()> {
    let world = World::new().await?;
    let port = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
    // Another cloud's Node, so that the controller leaves its addresses to the test.
    world.register(NodeFixture::new("own").provider_id("other://1").internal_ip("127.0.0.2")).await?;
    let served_on = async |wanted: [bool; 2]| {
        let found = [answers("127.0.0.2", port).await?, answers("127.0.0.3", port).await?];
        ensure!(found == wanted, "{found:?}");
        Ok(())
    };

    let controller =
        world.launch().env("METRICS_NODE", "own").arg(format!("--http-address=127.0.0.1:{port}")).spawn()?;
    controller.ready().await?;
    throughout(seconds(1), async || served_on([false, false]).await).await?;

    world.patch("own", json!({"spec": {"taints": []}})).await?;
    eventually(async || served_on([true, false]).await).await?;

    world.patch_status("own", json!({"addresses": [{"type": "InternalIP", "address": "127.0.0.3"}]})).await?;
    eventually(async || served_on([false, true]).await).await
}
