//! The controller under the Go CCM's arguments and variables.

use std::net::TcpListener;

use anyhow::{Result, ensure};
use k8s_openapi::api::coordination::v1::Lease;
use kube::Api;
use serde_json::{Value, json};
use tokio::{io::AsyncReadExt, net::TcpStream};

use crate::{
    command_line::Run,
    scenario::{PUBLIC_1, new_node},
    support::{
        Instance, Launch, NodeView, World, eventually,
        linode::{Https, Offer},
        process::Scratch,
        seconds, throughout,
    },
};

/// Every flag that the chart can render, but for `--secure-port`. It never renders both names and IDs.
const CHART_FLAGS: &str = r#"--leader-elect-resource-lock=leases --v=3 --webhook-secure-port=0 --linodego-debug=true
    --allocate-node-cidrs=true --disable-ipv6-node-cidr-allocation=true --node-cidr-mask-size-ipv4=25
    --node-cidr-mask-size-ipv6=64 --disable-nodebalancer-vpc-backends=true --enable-route-controller=true
    --configure-cloud-routes=true --route-reconciliation-period=1m --cluster-cidr=10.192.0.0/10
    --bgp-node-selector=bgp=true --ip-holder-suffix=blue --load-balancer-type=cilium-bgp
    --enable-token-health-checker=true --nodebalancer-tags=blue --authorization-always-allow-paths="/metrics"
    --default-nodebalancer-type=premium --enable-ipv6-for-loadbalancers=true
    --enable-ipv6-for-nodebalancer-backends=true --nodebalancer-backend-ipv4-subnet=10.7.200.0/24
    --nodebalancer-prefix=blue --linode-tag-filter=blue"#;
const BY_NAME: &str = "--vpc-names=cluster --subnet-names=default --nodebalancer-backend-ipv4-subnet-name=default";
const BY_ID: &str = "--vpc-ids=7 --subnet-ids=70 --nodebalancer-backend-ipv4-subnet-id=70";
const KOPS_FLAGS: &str = "--leader-elect-resource-lock=leases --allocate-node-cidrs=true --cloud-provider=linode
    --cluster-cidr=100.96.0.0/11 --configure-cloud-routes=false --v=2 --use-service-account-credentials=true
    --controllers=*,service";

/// The shipped default role has no Services, routes or shared Lease.
fn as_admin(world: &World, flags: &str) -> Launch {
    let kubeconfig = format!("--kubeconfig={}", world.cluster.admin_kubeconfig().display());
    world.launch().arg(kubeconfig).args(&flags.split_whitespace().collect::<Vec<_>>())
}

fn free_port() -> Result<u16> {
    Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?.port())
}

#[tokio::test]
async fn every_flag_of_the_chart_is_accepted_and_those_without_effect_are_named_once() -> Result<()> {
    let world = World::new().await?;
    for networks in [BY_NAME, BY_ID] {
        let launch = as_admin(&world, &format!("{CHART_FLAGS} {networks} --secure-port=0"));
        let controller = launch.env("LINODE_REGION", "us-ord").env("LINODE_INSTANCE_CACHE_TTL", "1").spawn()?;
        controller.ready().await?;
        let log = controller.log();
        for line in [
            "* in --controllers includes service",
            "--linodego-debug has no effect",
            "--route-reconciliation-period has no effect",
            "--bgp-node-selector has no effect",
            "--enable-token-health-checker has no effect",
            "--authorization-always-allow-paths has no effect",
            "LINODE_INSTANCE_CACHE_TTL has no effect",
        ] {
            assert_eq!(log.matches(line).count(), 1, "{line}");
        }
        // With cilium-bgp, Services that have a shared IP are left alone.
        assert!(!log.contains("--load-balancer-type has no effect"));
    }
    Ok(())
}

#[tokio::test]
async fn under_kopss_flags_it_waits_for_the_go_ccms_lease_and_names_the_holder() -> Result<()> {
    let world = World::new().await?;
    world.linode.add(Instance::new(1));
    world.register(new_node()).await?;
    let leases = Api::<Lease>::namespaced(world.client.clone(), "kube-system");
    let held = json!({
        "metadata": {"name": "cloud-controller-manager"},
        "spec": {"holderIdentity": "go-ccm-on-node-7", "leaseDurationSeconds": 3600},
    });
    let mut lease = leases.create(&Default::default(), &serde_json::from_value(held)?).await?;
    let flags = format!("{KOPS_FLAGS} --leader-elect=true --disable-ipv6-node-cidr-allocation");
    let controller = as_admin(&world, &flags).spawn()?;

    controller.logs("go-ccm-on-node-7").await?;
    throughout(seconds(2), async || {
        ensure!(!world.node("node-1").await?.is_initialized(), "it works beside the Go CCM");
        Ok(())
    })
    .await?;

    lease.spec = None;
    leases.replace("cloud-controller-manager", &Default::default(), &lease).await?;
    world.becomes("node-1", &[], PUBLIC_1).await.map(drop)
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

#[tokio::test]
async fn ssl_cert_dir_adds_to_the_roots_of_a_kubeconfig_without_a_ca_too() -> Result<()> {
    let world = World::new().await?;
    let (empty, files) = (Scratch::new()?, Scratch::new()?);
    let mut kubeconfig: Value = serde_json::from_slice(&std::fs::read(world.cluster.controller_kubeconfig())?)?;
    kubeconfig["clusters"][0]["cluster"]["certificate-authority"] = Value::Null;
    let plan = Launch::bare(&world.linode).arg("plan").env("SSL_CERT_DIR", empty.path());
    let run =
        |kubeconfig: &Value| anyhow::Ok(plan.clone().env("KUBECONFIG", files.write("it", kubeconfig.to_string())?));

    Run::of(run(&kubeconfig)?).await?.fails(2, &["UnknownIssuer"]);
    Run::of(run(&kubeconfig)?.env("SSL_CERT_FILE", world.cluster.certificate())).await?.shows(0, &["no changes"]);
    kubeconfig["clusters"][0]["cluster"]["insecure-skip-tls-verify"] = json!(true);
    Run::of(run(&kubeconfig)?).await?.shows(0, &["no changes"]);
    Ok(())
}
