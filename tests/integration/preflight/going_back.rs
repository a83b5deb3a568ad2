//! Runs the commands that `plan` prints for going back.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::go_ccm::{GoCcm, NEW_IMAGE, OLD_IMAGE};
use crate::{
    scenario::settled_node,
    support::{Instance, services},
};

const PREFIX: &str = "service.beta.kubernetes.io/linode-loadbalancer-";

fn daemon_set(go: &GoCcm, image: &str, arguments: &[&str]) -> Value {
    let variables = json!([go.url_variable(), {"name": "LINODE_API_TOKEN", "value": go.world.linode.token()}]);
    GoCcm::daemon_set("kube-system", json!({"image": image, "args": arguments, "env": variables}))
}

#[tokio::test]
async fn a_service_that_the_go_ccm_would_harm_is_named_until_the_printed_command_is_run() -> Result<()> {
    let go = GoCcm::new().await?;
    go.world.linode.add(Instance::new(1).private());
    go.world.register(settled_node(1).ready("True")).await?;
    let body = "it's ${TAG:?} $(echo x) `echo y`";
    let annotations = json!({"preserve": "yes", "check-type": "http_body", "check-body": format!("{body}\n")});
    let mut web = services::load_balancer("web", &["80/tcp"], &annotations);
    web["spec"]["loadBalancerSourceRanges"] = json!(["198.51.100.0/24"]);
    go.apply(&web)?;
    go.apply(&services::load_balancer("plain", &["80/tcp"], &json!({})))?;

    let mut printed = String::new();
    for image in [OLD_IMAGE, NEW_IMAGE] {
        go.apply(&daemon_set(&go, image, &["--secure-port=10253"]))?;
        let run = go.run(&["plan"]).await?;
        let lines = ["would harm Service default/web", "open to everyone", "take preserve for false", "To go back"];
        assert!(!run.shows(1, &lines).stdout.contains("harm Service default/plain"));
        printed = run.stdout.lines().find(|line| line.contains(" annotate ")).context("no command")?.into();
    }

    go.shell(&format!("unset KUBECONFIG; {printed}"))?;
    let report = go.run(&["plan", "-o", "json"]).await?.json()?;
    assert_eq!(report["goingBackServices"], json!([]));
    let web: Value = serde_json::from_str(&go.shell("kubectl get service web -o json")?)?;
    assert_eq!(web["metadata"]["annotations"][format!("{PREFIX}check-body")], body);
    Ok(())
}

#[tokio::test]
async fn after_the_switch_the_way_back_has_the_former_image_and_no_newer_flag() -> Result<()> {
    let go = GoCcm::new().await?;
    let way_back = async || {
        let report = go.run(&["plan", "-o", "json"]).await?.json()?;
        anyhow::Ok(format!("unset KUBECONFIG; {}", report["wayBack"]["command"].as_str().context("no command")?))
    };
    let pod = || anyhow::Ok(go.get("daemonset ccm-linode")?["spec"]["template"]["spec"].take());
    let former_image = "mirror.example.com/linode-cloud-controller-manager:v0.9.5";
    go.apply(&daemon_set(&go, former_image, &["--secure-port=10253"]))?;
    let before = pod()?;
    let switched = daemon_set(&go, NEW_IMAGE, &["--secure-port=10253", "--prefer-networks=vlan"]);
    go.apply(&switched)?;

    let without_history = way_back().await?;
    assert!(go.shell(&without_history).is_err());
    go.shell(&format!("TAG=latest; {without_history}"))?;
    assert_eq!(pod()?["containers"][1]["image"], OLD_IMAGE);

    go.apply(&switched)?;
    go.remember(&before)?;
    go.shell(&way_back().await?)?;
    assert_eq!(pod()?, before);
    Ok(())
}
