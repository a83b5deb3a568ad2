//! Kubeconfigs as operators have them, and proxies. Names end in `.invalid`, so that only the proxy can reach them.

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::{
    scenario::{PUBLIC_1, new_node},
    support::{
        Cluster, ClusterOptions, Instance, Launch, Linode, World, eventually,
        linode::{Https, Offer},
        process::Scratch,
        proxy::{Proxy, Tunnel},
    },
};

const HOST: &str = "cluster.invalid";

/// The flag for a copy of the controller's kubeconfig, changed by `edit`.
fn kubeconfig(cluster: &Cluster, scratch: &Scratch, edit: impl FnOnce(&mut Value)) -> Result<String> {
    let mut file: Value = serde_json::from_slice(&std::fs::read(cluster.controller_kubeconfig())?)?;
    edit(&mut file);
    let path = scratch.write("kubeconfig", file.to_string())?;
    Ok(format!("--kubeconfig={}", path.display()))
}

#[tokio::test]
async fn a_kubeconfigs_proxy_carries_everything_and_its_password_is_not_logged() -> Result<()> {
    let world = World::new().await?;
    let scratch = Scratch::new()?;
    world.linode.add(Instance::new(1));
    for (start, credentials) in [
        ("socks5://", None),
        ("socks5://me:s3cr%40t@", Some("me:s3cr@t")),
        ("http://", None),
        ("http://me:s3cr%40t@", Some("Basic bWU6czNjckB0")),
    ] {
        let proxy = Proxy::start().await?;
        let flag = kubeconfig(&world.cluster, &scratch, |file| {
            let cluster = &mut file["clusters"][0]["cluster"];
            cluster["server"] = format!("https://{HOST}:{}", world.cluster.port()).into();
            cluster["tls-server-name"] = "kubernetes".into();
            cluster["proxy-url"] = format!("{start}{}", proxy.address()).into();
        })?;
        world.register(new_node()).await?;
        let controller = world.launch().arg(flag).spawn()?;

        world.becomes("node-1", &[], PUBLIC_1).await?;

        let expected =
            Tunnel { host: HOST.into(), port: world.cluster.port(), credentials: credentials.map(String::from) };
        assert_eq!(proxy.tunnels().first(), Some(&expected), "{start}");
        assert!(!controller.log().contains("s3cr"));
        drop(controller);
        world.delete("node-1").await?;
    }
    Ok(())
}

#[tokio::test]
async fn https_proxy_serves_both_apis_unless_no_proxy_names_them() -> Result<()> {
    let world = World::new().await?;
    let linode = Https::start(&world.linode, &world.cluster, Offer { http2: true, gzip: true }).await?;
    world.linode.add(Instance::new(1));
    let cases = [("http", "example.com", true), ("socks5", "", true), ("http", "example.com, 127.0.0.0/8", false)];
    for (scheme, no_proxy, proxied) in cases {
        let proxy = Proxy::start().await?;
        world.register(new_node()).await?;
        let controller = (world.launch())
            .env("LINODE_URL", format!("https://127.0.0.1:{}", linode.port()))
            .env("LINODE_CA", world.cluster.certificate())
            .env("HTTPS_PROXY", format!("{scheme}://{}", proxy.address()))
            .env("NO_PROXY", no_proxy)
            .spawn()?;

        world.becomes("node-1", &[], PUBLIC_1).await?;

        for port in [world.cluster.port(), linode.port()] {
            assert_eq!(proxy.tunnels().iter().any(|tunnel| tunnel.port == port), proxied, "{scheme}, {no_proxy}");
        }
        drop(controller);
        world.delete("node-1").await?;
    }
    Ok(())
}

/// A pod has no kubeconfig either.
#[tokio::test]
async fn https_proxy_holds_without_a_kubeconfig() -> Result<()> {
    let world = World::new().await?;
    let proxy = Proxy::start().await?;
    let _controller = (world.launch().without("--kubeconfig"))
        .arg(format!("--master=https://{HOST}:{}", world.cluster.port()))
        .env("https_proxy", proxy.address())
        .spawn()?;

    eventually(async || {
        ensure!(proxy.tunnels().iter().any(|tunnel| tunnel.host == HOST), "the proxy was not asked");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn an_oidc_kubeconfig_sends_its_id_token() -> Result<()> {
    // Unsigned, and its claims are {"exp":4102444800}. The server knows it as a static token.
    const ID_TOKEN: &str = "e30.eyJleHAiOjQxMDI0NDQ4MDB9.c2ln";
    let scratch = Scratch::new()?;
    let mut cluster = Cluster::start_with(ClusterOptions::default()).await?;
    let tokens = cluster.certificate().with_file_name("tokens.csv");
    std::fs::write(&tokens, std::fs::read_to_string(&tokens)? + ID_TOKEN + ",person,person,system:masters\n")?;
    cluster.start_api_server().await?;
    let flag = kubeconfig(&cluster, &scratch, |file| {
        file["users"][0]["user"] = json!({"auth-provider": {"name": "oidc", "config": {"id-token": ID_TOKEN}}});
    })?;
    let linode = Linode::start().await;

    let output = Launch::bare(&linode).arg("plan").arg(flag).output().await?;

    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}
