//! Connections that go silent, and what HTTP/2 and gzip change.

use anyhow::{Result, ensure};
use tokio::time::sleep;

use crate::{
    scenario::{PUBLIC_1, PUBLIC_2, more_requests, new_node},
    support::{
        Fault, Instance, Launch, Link, LinkOptions, NodeFixture, World,
        linode::{Https, Offer, Request},
        seconds, within,
    },
};

const EVERYTHING: Offer = Offer { http2: true, gzip: true };

/// The Linode API behind TLS and a link.
struct Remote {
    launch: Launch,
    link: Link,
    _https: Https,
}

impl Remote {
    async fn start(world: &World, offer: Offer) -> Result<Self> {
        let https = Https::start(&world.linode, &world.cluster, offer).await?;
        let link = Link::to(https.port(), LinkOptions::default()).await?;
        let url = format!("https://127.0.0.1:{}", link.port());
        let launch = world.launch().env("LINODE_URL", url).env("LINODE_CA", world.cluster.certificate());
        Ok(Self { launch, link, _https: https })
    }
}

async fn first_node_joins(world: &World) -> Result<()> {
    world.linode.add(Instance::new(1));
    world.register(new_node()).await?;
    world.becomes("node-1", &[], PUBLIC_1).await.map(drop)
}

/// Takes under 20 s. The limit leaves room for a loaded machine, but not for a second dead connection after the first.
async fn second_node_joins(world: &World) -> Result<()> {
    world.linode.add(Instance::new(2));
    world.register(NodeFixture::new("node-2")).await?;
    within(seconds(29), async || world.has("node-2", &[], PUBLIC_2).await).await.map(drop)
}

#[tokio::test]
async fn silent_connections_to_the_api_server_cost_neither_the_lease_nor_a_new_list() -> Result<()> {
    let world = World::new().await?;
    let link = Link::to(world.cluster.port(), LinkOptions::default()).await?;
    let controller = world.start(&["--leader-elect=true", &format!("--master=https://127.0.0.1:{}", link.port())])?;
    first_node_joins(&world).await?;

    link.forget_connections();

    second_node_joins(&world).await?;
    assert_eq!(controller.log().matches(" leading").count(), 1);
    let lists =
        world.api_requests()?.into_iter().filter(|request| request.verb == "list" && request.resource == "nodes");
    assert_eq!(lists.count(), 1);
    Ok(())
}

#[tokio::test]
async fn a_silent_http2_connection_to_linode_is_replaced_before_any_timeout() -> Result<()> {
    let world = World::new().await?;
    let remote = Remote::start(&world, EVERYTHING).await?;
    let _controller = remote.launch.env("LINODE_REQUEST_TIMEOUT_SECONDS", "120").spawn()?;
    first_node_joins(&world).await?;

    remote.link.forget_connections();

    second_node_joins(&world).await
}

#[tokio::test]
async fn silent_http1_connections_to_linode_are_replaced_together() -> Result<()> {
    let world = World::new().await?;
    let remote = Remote::start(&world, Offer { http2: false, ..EVERYTHING }).await?;
    // Requests that overlap fill the pool.
    world.linode.configure(|settings| settings.latency = seconds(1));
    for id in 11..=18 {
        world.linode.add(Instance::new(id).on_vlan(&format!("10.9.0.{id}/24")));
        world.register(NodeFixture::new(&format!("node-{id}"))).await?;
    }
    let _controller = remote.launch.spawn()?;
    for id in 11..=18 {
        world.initialized(&format!("node-{id}")).await?;
    }
    world.linode.configure(|settings| settings.latency = seconds(0));
    ensure!(remote.link.connections() >= 8, "the pool never filled");

    remote.link.forget_connections();

    second_node_joins(&world).await
}

#[tokio::test]
async fn a_join_opens_no_connection_to_either_api() -> Result<()> {
    let world = World::new().await?;
    let remote = Remote::start(&world, EVERYTHING).await?;
    let link = Link::to(world.cluster.port(), LinkOptions::default()).await?;
    let controller = remote.launch.arg(format!("--master=https://127.0.0.1:{}", link.port())).spawn()?;
    controller.ready().await?;
    more_requests(&world, 2, Request::is_event_poll).await?;
    let before = [link.connections(), remote.link.connections()];
    // Past the end of the first watch, and past the time after which a quiet connection counts as silent.
    sleep(seconds(10)).await;

    first_node_joins(&world).await?;

    assert_eq!([link.connections(), remote.link.connections()], before);
    Ok(())
}

#[tokio::test]
async fn the_limit_on_a_reply_holds_after_decompression() -> Result<()> {
    let world = World::new().await?;
    let remote = Remote::start(&world, EVERYTHING).await?;
    world.linode.fail_path("/linode/instances", Fault::body(" ".repeat(17 << 20)));
    world.register(new_node()).await?;

    let controller = remote.launch.spawn()?;

    controller.logs("over the limit of 16 MiB").await?;
    assert!(remote.link.bytes_down() < 16 << 20, "the reply was not compressed");
    Ok(())
}

#[tokio::test]
async fn a_server_that_retires_an_http2_connection_loses_and_repeats_no_request() -> Result<()> {
    // Each takes a request, and the server allows 1,000 on a connection.
    const INSTANCES: u64 = 1100;
    let world = World::new().await?;
    let remote = Remote::start(&world, EVERYTHING).await?;
    world.linode.configure(|settings| settings.paged_limit = 100_000);
    for id in 1..=INSTANCES {
        world.linode.add(Instance::new(id).on_vlan(&format!("{}/16", Instance::nth_address([10, 9, 0, 0], id))));
    }
    let launch = remote.launch.without("--kubeconfig").without("--http-address").without("--leader-elect");
    let discover = launch.args(&["discover", "provider=linode", "address_type=vlan_v4"]);

    let output = discover.output().await?;

    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert_eq!(String::from_utf8(output.stdout)?.split_whitespace().count() as u64, INSTANCES);
    assert_eq!(world.linode.count(Request::is_profile_read) as u64, INSTANCES);
    Ok(())
}
