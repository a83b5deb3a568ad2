//! The controller under the Go CCM's arguments and variables.

use std::net::TcpListener;

use anyhow::Result;
use tokio::{io::AsyncReadExt, net::TcpStream};

use crate::{
    command_line::Run,
    scenario::{PUBLIC_1, new_node},
    support::{
        Instance, Launch, World, eventually,
        linode::{Https, Offer},
        process::Scratch,
    },
};

/// The shipped default role has no Services, routes or shared Lease.
fn as_admin(world: &World, flags: &str) -> Launch {
    let kubeconfig = format!("--kubeconfig={}", world.cluster.admin_kubeconfig().display());
    world.launch().arg(kubeconfig).args(&flags.split_whitespace().collect::<Vec<_>>())
}

fn free_port() -> Result<u16> {
    Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?.port())
}

#[tokio::test]
async fn the_secure_port_takes_connections_and_says_nothing() -> Result<()> {
    let world = World::new().await?;
    // 127.0.0.2 stands for the Node's own address, which is what kubelet probes.
    for (bind, reaches_other_addresses) in [("", true), ("--bind-address=127.0.0.1", false)] {
        let port = free_port()?;
        let _controller = as_admin(&world, &format!("--secure-port={port} {bind}")).spawn()?;

        let mut connection = eventually(async || Ok(TcpStream::connect(("127.0.0.1", port)).await?)).await?;

        assert_eq!(connection.read_to_end(&mut Vec::new()).await?, 0);
        assert_eq!(TcpStream::connect(("127.0.0.2", port)).await.is_ok(), reaches_other_addresses);
    }
    Ok(())
}

#[tokio::test]
async fn a_secure_port_that_another_program_holds_stops_nothing() -> Result<()> {
    let world = World::new().await?;
    world.linode.add(Instance::new(1));
    world.register(new_node()).await?;
    let controller = world.start(&[&format!("--secure-port={}", world.linode.port()), "--controllers=*,-service"])?;
    controller.logs("--secure-port: cannot listen").await?;
    world.becomes("node-1", &[], PUBLIC_1).await.map(drop)
}

#[tokio::test]
async fn ssl_cert_dir_adds_to_the_roots() -> Result<()> {
    let world = World::new().await?;
    let https = Https::start(&world.linode, &world.cluster, Offer { http2: true, gzip: false }).await?;
    let (almost_empty, with_root) = (Scratch::new()?, Scratch::new()?);
    almost_empty.write("cacert.pem", "")?;
    with_root.write("cacert.pem", std::fs::read(world.cluster.certificate())?)?;
    with_root.write("broken.pem", "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n")?;
    let doctor =
        Launch::bare(&world.linode).arg("doctor").env("LINODE_URL", format!("https://127.0.0.1:{}", https.port()));

    let both = std::env::join_paths([almost_empty.path(), with_root.path()])?;
    Run::of(doctor.clone().env("SSL_CERT_DIR", both)).await?.shows(0, &["ok token"]);
    // The system's roots are loaded, and do not know the server. With none, the client could not be built.
    let as_in_cluster_api = doctor.env("SSL_CERT_DIR", almost_empty.path());
    Run::of(as_in_cluster_api.clone()).await?.shows(1, &["FAIL token", "UnknownIssuer"]);
    Run::of(as_in_cluster_api.env("SSL_CERT_FILE", world.cluster.certificate())).await?.shows(0, &["ok token"]);
    Ok(())
}
