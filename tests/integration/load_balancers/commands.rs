//! NodeBalancers in `plan` and `explain`.

use anyhow::Result;
use serde_json::json;

use super::{
    stage::{HTTPS, OFFICE, Stage},
    takeover::inherit,
};
use crate::{
    command_line::{Run, command},
    support::{Fault, services::ENABLED, tls},
};

#[tokio::test]
async fn plan_lists_the_writes_that_the_controller_then_makes() -> Result<()> {
    let stage = Stage::new().await?;
    let pair = tls::self_signed();
    stage.store_secret(&pair).await?;
    for (name, annotations) in
        [("same", json!({})), ("web", json!({"port-80": HTTPS})), ("left", json!({})), ("lost", json!({}))]
    {
        inherit(&stage, &stage.expose(name, &["80/tcp"], annotations).await?, &[json!({})], json!({})).await?;
    }
    let lost = stage.service("lost").await?["status"]["loadBalancer"]["ingress"][0]["ip"].take();
    let lost = lost.as_str().unwrap_or_default();
    let unmark = kube::api::Patch::Merge(json!({"metadata": {"finalizers": null}}));
    stage.services.patch("lost", &Default::default(), &unmark).await?;
    stage.remove("lost").await?;
    stage.services.delete("left", &Default::default()).await?;
    stage.expose("new", &["80/tcp"], json!({"firewall-acl": OFFICE})).await?;
    stage.expose("wrong", &["80/tcp"], json!({"default-protocol": "lots"})).await?;

    let plan = Run::of(command(&stage, &["plan", ENABLED])).await?;
    let mentions = [
        "default/left delete delete NodeBalancer",
        "default/new create create firewall ccm-",
        "default/web update set port 80/TCP of NodeBalancer",
        "with ipMode Proxy",
        "default/wrong refuse",
        "default-protocol is \"lots\"",
        "ORPHAN ADDRESS TYPE\nNodeBalancer ",
        &format!("(ccm-078clost) {lost} common\n"),
        "RISK OF NOW THEN\ndeletion Service default/left NodeBalancer ",
        "firewall Service default/new none a new firewall: allow only 198.51.100.0/24 on 80/TCP\n",
        "billed Service default/new none a common NodeBalancer\n",
        "NodeBalancers: create 1, update 1, refuse 1, delete 1; 1 Service(s) unchanged.",
    ];
    plan.shows(1, &mentions);
    assert!(pair.key.lines().all(|line| !plan.stdout.contains(line)));
    assert!(stage.writes().is_empty() && stage.api_requests()?.iter().all(|request| !request.is_write()));

    let controller = stage.run(&[])?;
    controller.reports("load_balancer_writes_total", &[], 4.0).await?;
    stage.gone("left").await?;
    stage.balancer("new").await?;
    Run::of(command(&stage, &["plan", ENABLED]))
        .await?
        .shows(1, &["default/web warn", "not RSA", "2 Service(s) unchanged."]);

    stage.linode.fail_path("/nodes", Fault::status(403, "Unauthorized"));
    Run::of(command(&stage, &["plan", ENABLED])).await?.shows(2, &["default/same error", "Unauthorized"]);
    Ok(())
}

#[tokio::test]
async fn plan_exits_0_on_what_the_go_ccm_left_right_and_puts_a_risk_before_the_backends() -> Result<()> {
    let stage = Stage::new().await?;
    let service = stage.expose("web", &["80/tcp"], json!({"default-proxy-protocol": "v2"})).await?;
    inherit(&stage, &service, &[json!({"proxy_protocol": "v2"})], json!({})).await?;
    let plan = async |more: &[&str]| Run::of(command(&stage, &["plan", "--controllers=service"]).args(more)).await;
    plan(&[]).await?.shows(0, &["default/web note", "with ipMode Proxy"]);

    stage.join(3..=3).await?;
    stage.set(json!({"hostname-only-ingress": "true"})).await?;
    let run = plan(&[]).await?;
    run.shows(1, &["RISK OF NOW THEN\naddress Service default/web ", "backends: add 1\n"]);
    assert!(run.stdout.starts_with("RISK") && !run.stdout.contains("add backend"));
    let report = plan(&["-o", "json"]).await?.shows(1, &["add backend 192.168.130.3:"]).json()?;
    assert_eq!(report["risks"][0]["before"], stage.service("web").await?["status"]["loadBalancer"]["ingress"][0]["ip"]);
    Ok(())
}

#[tokio::test]
async fn explain_gives_each_settings_source_and_each_nodes_backend() -> Result<()> {
    let stage = Stage::new().await?;
    inherit(&stage, &stage.expose("web", &["80/tcp"], json!({"throttle": " 5\n"})).await?, &[json!({})], json!({}))
        .await?;
    stage.change(json!({"metadata": {"annotations": {"node.k8s.linode.com/node-selector": "!spare"}}})).await?;
    stage.patch("node-2", json!({"metadata": {"labels": {"spare": ""}}})).await?;
    let explain = async |arguments: &[&str]| Run::of(command(&stage, &["explain"]).args(arguments)).await;

    let mentions = [
        "Service default/web has NodeBalancer",
        "throttle \"5\" annotation",
        "check-interval 5 default",
        "enable-ipv6-ingress true --enable-ipv6-for-loadbalancers",
        "node-1 192.168.130.1",
        "node-2 - the node-selector leaves it out",
        "remove backend 192.168.130.2:",
    ];
    explain(&["service/default/web", ENABLED, "--enable-ipv6-for-loadbalancers"]).await?.shows(0, &mentions);
    let report = explain(&[" SVC/Web", ENABLED, "-o", "json"]).await?.json()?;
    assert_eq!(report["nodes"][0], json!({"node": "node-1", "backend": "192.168.130.1", "leftOut": null}));
    explain(&["service/default/kubernetes", ENABLED])
        .await?
        .fails(2, &["no Service \"default/kubernetes\" of type LoadBalancer"]);
    explain(&["service/default/web"]).await?.fails(2, &["--controllers='*,service'"]);
    Ok(())
}

#[tokio::test]
async fn explain_starts_with_why_there_is_no_traffic() -> Result<()> {
    let (controller, stage) =
        Stage::serving(&["80/tcp"], json!({"firewall-acl": OFFICE, "check-type": "http"})).await?;
    drop(controller);
    stage.set_ports(&["80/tcp", "53/udp"]).await?;
    stage.account(|account| {
        for config in account.balancers.values_mut().flat_map(|balancer| balancer.configs.values_mut()) {
            config.row["nodes_status"] = json!({"up": 0, "down": 2});
        }
    });
    let web = stage.balancer("web").await?;
    let ports = stage.service("web").await?["spec"]["ports"].take();
    let run = Run::of(command(&stage, &["explain", "service/default/web", ENABLED])).await?;
    let lines = Vec::from_iter(run.stdout.lines());
    assert!(lines[0].ends_with(&format!("and the address {}.", web.text("ipv4"))), "{lines:#?}");
    assert_eq!(lines[1], format!("Port 53/UDP: node port {}; not open", ports[1]["nodePort"]));
    let open =
        format!("Port 80/TCP: node port {}; backends 0 up, 2 down; open to 198.51.100.0/24, by", ports[0]["nodePort"]);
    assert!(lines[3].starts_with(&open) && lines[4].contains("check=http"), "{lines:#?}");
    assert!(lines[5].starts_with("Warning: port 53/UDP needs a premium"), "{lines:#?}");
    let sources = Vec::from_iter(lines.iter().filter_map(|line| line.split(' ').next_back()));
    assert!(sources.iter().rposition(|it| *it == "annotation") < sources.iter().position(|it| *it == "default"));

    let report = Run::of(command(&stage, &["explain", "service/default/web", ENABLED, "-o", "json"])).await?.json()?;
    assert_eq!(report["ports"][1]["backends"], json!({"up": 0, "down": 2, "unchecked": 0}));
    Ok(())
}
