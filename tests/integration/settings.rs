//! Flags and environment, as the Go CCM's manifests pass them and as people mistype them.

use anyhow::Result;

use crate::{
    scenario::{PUBLIC_1, Scenario, new_node},
    support::{Instance, Launch, World, process::Scratch},
};

/// Checks that the binary exits with an error, not a panic, that holds all of `names`.
async fn assert_rejected(launch: Launch, names: &[&str]) -> Result<()> {
    let output = launch.output().await?;
    let message = String::from_utf8(output.stderr)?;
    assert!(output.status.code().is_some_and(|code| code != 0), "{names:?}: {}", output.status);
    assert!(names.iter().all(|name| message.contains(name)) && !message.contains("panicked"), "{names:?}: {message}");
    Ok(())
}

#[tokio::test]
async fn an_invalid_flag_is_reported_by_name() -> Result<()> {
    let world = World::new().await?;
    for flag in [
        "--cloud-provider=aws",
        "--controllers=services",
        "--controllers=route",
        "--secure-port=65536",
        "--bind-address=eth0",
        "--controllers=*,-cloud-nod",
        "--concurrent-node-syncs=0",
        "--exclude-cidrs=10.0.0.0/33",
        "--http-address=nowhere",
        "--ip-families=ipv5",
        "--kubeconfig=/nonexistent/kubeconfig",
        "--leader-elect=maybe",
        "--leader-elect-resource-lock=endpoints",
        "--logging-format=xml",
        "--no-such-flag=1",
        "--node-deletion-grace=-5s",
        "--node-deletion-grace=",
        "--node-deletion-grace=30",
        "--node-status-update-frequency=0s",
        "--prefer-networks=wifi",
        "--prefer-networks=vlan:",
        "--trusted-node-cidrs=100.64.0.0/10,tailscale",
        "--vpc-ids=seven",
        "--v=loud",
    ] {
        assert_rejected(world.launch().arg(flag), &[flag.split('=').next().unwrap_or(flag)]).await?;
    }
    assert_eq!(world.linode.count(|_| true), 0);
    Ok(())
}

#[tokio::test]
async fn an_invalid_variable_is_reported_by_name() -> Result<()> {
    let (world, files) = (World::new().await?, Scratch::new()?);
    let not_pem = files.write("ca.pem", "not a certificate")?.display().to_string();
    for (name, value) in [
        ("LINODE_URL", format!("127.0.0.1:{}", world.linode.port())),
        ("LINODE_REQUEST_TIMEOUT_SECONDS", "soon".into()),
        ("LINODE_REQUEST_TIMEOUT_SECONDS", "0".into()),
        ("LINODE_EXTERNAL_SUBNET", "172.24.0.0/99".into()),
        ("LINODE_CA", "/nonexistent/ca.pem".into()),
        ("LINODE_CA", not_pem),
        ("LINODE_API_TOKEN", String::new()),
    ] {
        assert_rejected(world.launch().env(name, value), &[name]).await?;
    }
    Ok(())
}

#[tokio::test]
async fn several_mistakes_are_all_reported_at_once() -> Result<()> {
    let world = World::new().await?;
    let launch = world.launch().args(&["--exclude-cidrs=x", "--ip-families=y"]).env("LINODE_EXTERNAL_SUBNET", "z");
    assert_rejected(launch, &["--exclude-cidrs", "--ip-families", "LINODE_EXTERNAL_SUBNET"]).await
}

#[tokio::test]
async fn lease_timings_that_would_allow_two_leaders_are_refused() -> Result<()> {
    let world = World::new().await?;
    let elect = world.launch().arg("--leader-elect=true");
    let names = ["--leader-elect-lease-duration", "--leader-elect-renew-deadline"];
    assert_rejected(elect.clone().arg("--leader-elect-lease-duration=10s"), &names).await?;
    assert_rejected(elect.arg("--leader-elect-retry-period=10s"), &["--leader-elect-retry-period"]).await
}

#[tokio::test]
async fn an_http_address_in_use_is_reported() -> Result<()> {
    let world = World::new().await?;
    let taken = format!("--http-address=127.0.0.1:{}", world.linode.port());
    assert_rejected(world.launch().arg(taken), &["--http-address"]).await
}

#[tokio::test]
async fn the_go_ccms_flags_are_accepted_in_gos_forms() -> Result<()> {
    let flags = [
        "--cloud-provider=linode",
        "--controllers=cloud-node-controller,cloud-node-lifecycle",
        "--leader-elect",
        "--leader-elect-resource-lock=leases",
        "--node-status-update-frequency=5m0s",
        "--concurrent-node-syncs",
        "4",
        "--v=3",
        "--secure-port=0",
        "--webhook-secure-port=0",
    ];
    let scenario = Scenario::start(Instance::new(1), new_node(), &flags).await?;

    scenario.gives(&[], PUBLIC_1).await?;

    assert!(scenario.controller.log().contains("secure-port"));
    Ok(())
}

#[tokio::test]
async fn lists_forgive_spaces_and_case() -> Result<()> {
    let flags = ["--ip-families=IPv6, IPv4", "--trusted-node-cidrs=100.64.0.0/10, fd7a::/48", "--vpc-names="];
    let scenario = Scenario::start(Instance::new(1), new_node().node_ip("fd7a::1"), &flags).await?;
    scenario.gives(&["fd7a::1"], &["2001:db8::1", "203.0.113.1"]).await.map(drop)
}

#[tokio::test]
async fn empty_variables_are_unset_and_linodegos_names_work() -> Result<()> {
    let world = World::new().await?;
    world.linode.add(Instance::new(1));
    world.register(new_node()).await?;
    let empty = ["API_TOKEN", "API_TOKEN_FILE", "EXTERNAL_SUBNET", "REQUEST_TIMEOUT_SECONDS", "CA", "API_VERSION"];
    let launch = empty.iter().fold(world.launch(), |launch, name| launch.env(&format!("LINODE_{name}"), ""));
    let _controller = launch.env("LINODE_TOKEN", world.linode.token()).spawn()?;

    world.becomes("node-1", &[], PUBLIC_1).await.map(drop)
}

#[tokio::test]
async fn the_api_version_comes_from_the_url_then_from_its_variable() -> Result<()> {
    for (path, variable, version) in
        [("", "", "v4"), ("/", "v4beta", "v4beta"), ("/v4beta/", "v4", "v4beta"), ("/proxy", "", "v4")]
    {
        let world = World::new().await?;
        world.linode.add(Instance::new(1));
        world.register(new_node()).await?;
        let url = format!("http://127.0.0.1:{}{path}", world.linode.port());
        let _controller = world.launch().env("LINODE_URL", url).env("LINODE_API_VERSION", variable).spawn()?;

        world.initialized("node-1").await?;

        assert_eq!(world.linode.count(|request| request.version != version), 0, "{path:?} and {variable:?}");
    }
    Ok(())
}
