//! Runs the commands that `plan` prints. No controller acts on a HelmChart or HelmChartProxy here, so the tests hand
//! their values to Helm as that controller would.

use anyhow::{Context, Result};
use serde_json::{Value, json};
use wiremock::{Mock, MockServer, ResponseTemplate, matchers::path};

use super::go_ccm::{GoCcm, NEW_IMAGE, OLD_IMAGE};
use crate::{
    scenario::settled_node,
    support::{Fault, Instance, repository_path},
};

const PUBLISHED_CHARTS: &str = "https://linode.github.io/linode-cloud-controller-manager/";
const ADDED: &str = "--trusted-node-cidrs=100.64.0.0/10,fd7a::/48";

/// The command to switch and the one to go back, with which the plan must end.
async fn commands(go: &GoCcm, flags: &[&str]) -> Result<[String; 2]> {
    let run = go.run(&[&["plan"], flags].concat()).await?;
    let (_, end) = run.stdout.split_once("\nTo switch, through ").context("there are no commands")?;
    let lines: Vec<_> = end.lines().collect();
    assert_eq!((lines.len(), lines[3]), (5, "To go back:"));
    // They must name the cluster themselves.
    Ok([lines[1], lines[4]].map(|line| format!("unset KUBECONFIG; {line}")))
}

fn pod(go: &GoCcm) -> Result<Value> {
    Ok(go.get("daemonset ccm-linode")?["spec"]["template"]["spec"].take())
}

/// Checks that the new image and `added` are all that has changed.
fn assert_switched(go: &GoCcm, before: &Value, added: &[&str]) -> Result<()> {
    let mut wanted = before.clone();
    let container = wanted["containers"].as_array_mut().and_then(|all| all.last_mut()).context("no container")?;
    container["image"] = json!(NEW_IMAGE);
    container["args"].as_array_mut().context("no arguments")?.extend(added.iter().map(|flag| json!(flag)));
    assert_eq!(pod(go)?, wanted);
    Ok(())
}

/// A chart repository on loopback. Its newest version does not exist, so a command that asks for none fails.
async fn chart_repository(go: &GoCcm) -> Result<MockServer> {
    go.shell(&format!("helm package '{}'", repository_path("tests/fixtures/go-ccm").display()))?;
    let entry = |it| json!({"apiVersion": "v2", "name": "ccm-linode", "version": it, "urls": [format!("{it}.tgz")]});
    let index = json!({"apiVersion": "v1", "entries": {"ccm-linode": [entry("9.9.9"), entry("0.9.0")]}});
    let server = MockServer::start().await;
    let archive = std::fs::read(go.files.path().join("ccm-linode-0.9.0.tgz"))?;
    Mock::given(path("/index.yaml")).respond_with(ResponseTemplate::new(200).set_body_json(index)).mount(&server).await;
    Mock::given(path("/0.9.0.tgz"))
        .respond_with(ResponseTemplate::new(200).set_body_bytes(archive))
        .mount(&server)
        .await;
    Ok(server)
}

fn define(go: &GoCcm, group: &str, version: &str, kind: &str, plural: &str) -> Result<()> {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    go.apply(&json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {
            "group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural},
            "versions": [{"name": version, "served": true, "storage": true, "schema": schema}],
        },
    }))?;
    go.shell(&format!("kubectl wait --for=condition=Established crd/{plural}.{group}")).map(drop)
}

#[tokio::test]
async fn a_helm_release_keeps_its_version_its_values_and_its_secret() -> Result<()> {
    let go = GoCcm::new().await?;
    go.install("blue", json!({"extraArgs": ["--linode-tag-filter=it's $blue"]}))?;
    let repository = chart_repository(&go).await?;
    let run = |command: &str| {
        assert!(command.contains(PUBLISHED_CHARTS));
        go.shell(&command.replace(PUBLISHED_CHARTS, &repository.uri()))
    };
    let (before, secret) = (pod(&go)?, go.get("secret ccm-linode")?);

    for added in [&[][..], &[ADDED]] {
        let [switch, go_back] =
            commands(&go, &[&["--daemonset=ccm-linode", "--image", NEW_IMAGE], added].concat()).await?;
        run(&switch)?;
        assert_switched(&go, &before, added)?;
        run(&go_back)?;
        assert_eq!(pod(&go)?, before);

        run(&switch)?;
        go.remember(&before)?;
        let afterwards = go.run(&["plan"]).await?.stdout;
        run(afterwards.split_once("To go back, through Helm release kube-system/blue:\n").context("no way back")?.1)?;
        assert_eq!(pod(&go)?, before);
    }
    assert_eq!(go.get("secret ccm-linode")?["data"], secret["data"]);
    Ok(())
}

#[tokio::test]
async fn with_no_image_given_the_command_runs_only_once_one_is_set() -> Result<()> {
    let go = GoCcm::new().await?;
    let variables = json!([go.url_variable(), {"name": "LINODE_API_TOKEN", "value": go.world.linode.token()}]);
    go.apply(&GoCcm::daemon_set("kube-system", json!({"args": ["--secure-port=10253"], "env": variables})))?;
    let before = pod(&go)?;
    let [switch, go_back] = commands(&go, &[]).await?;

    assert!(go.shell(&switch).is_err());
    go.shell(&format!("REPOSITORY=registry.example.com:5000/linode-node-ccm TAG=1.10; {switch}"))?;
    assert_switched(&go, &before, &[])?;
    go.shell(&go_back)?;
    assert_eq!(pod(&go)?, before);

    go.run(&["plan", "--image=registry.example.com:5000/untagged"]).await?.fails(2, &["--image", "with a tag"]);
    Ok(())
}

#[tokio::test]
async fn a_pod_without_the_secure_port_keeps_its_load_balancers_and_loses_its_command() -> Result<()> {
    let go = GoCcm::new().await?;
    let variables = json!([go.url_variable(), {"name": "LINODE_API_TOKEN", "value": go.world.linode.token()}]);
    let command = ["/linode-cloud-controller-manager-linux", "--v=2"];
    let container = json!({"command": command, "args": ["--use-service-account-credentials=true"], "env": variables});
    go.apply(&GoCcm::daemon_set("kube-system", container))?;
    let before = pod(&go)?;
    let [switch, go_back] = commands(&go, &["--image", NEW_IMAGE]).await?;

    go.shell(&switch)?;
    let container = pod(&go)?["containers"][1].take();
    assert_eq!((&container["image"], &container["command"]), (&json!(NEW_IMAGE), &Value::Null));
    assert_eq!(
        container["args"],
        json!(["--v=2", "--use-service-account-credentials=true", "--controllers=*,service"])
    );
    go.shell(&go_back)?;
    assert_eq!(pod(&go)?, before);
    Ok(())
}

#[tokio::test]
async fn a_helm_chart_object_is_changed_in_place_of_its_release() -> Result<()> {
    let go = GoCcm::new().await?;
    go.install("ccm-linode", json!({"extraArgs": ["--v=2"]}))?;
    define(&go, "helm.cattle.io", "v1", "HelmChart", "helmcharts")?;
    let spec = json!({"chart": "ccm-linode", "set": {"image.tag": "latest", "region": "us-ord"}});
    let metadata = json!({"name": "ccm-linode", "namespace": "kube-system"});
    go.apply(&json!({"apiVersion": "helm.cattle.io/v1", "kind": "HelmChart", "metadata": metadata, "spec": spec}))?;
    let before = pod(&go)?;
    let [switch, go_back] = commands(&go, &["--daemonset=ccm-linode", "--image", NEW_IMAGE, ADDED]).await?;

    go.shell(&switch)?;
    let set = go.get("helmchart ccm-linode")?["spec"]["set"].take();
    let flag = |(key, value): (&String, &Value)| {
        Some(format!(" --set-string '{key}={}'", value.as_str()?.replace(',', r"\,")))
    };
    let flags: String = set.as_object().into_iter().flatten().filter_map(flag).collect();
    let chart = repository_path("tests/fixtures/go-ccm");
    go.shell(&format!("helm upgrade ccm-linode '{}' -n kube-system -f values.json{flags}", chart.display()))?;
    assert_switched(&go, &before, &[ADDED])?;

    go.shell(&go_back)?;
    assert_eq!(go.get("helmchart ccm-linode")?["spec"], spec);
    Ok(())
}

#[tokio::test]
async fn under_cluster_api_the_helm_chart_proxy_is_changed_unless_it_was_edited_since() -> Result<()> {
    let go = GoCcm::new().await?;
    go.world.linode.add(Instance::new(1));
    let node = settled_node(1).annotation("cluster.x-k8s.io/cluster-name", "blue");
    go.world.register(node.annotation("cluster.x-k8s.io/cluster-namespace", "kube-system")).await?;
    go.install("ccm-linode-1767225600", json!({}))?;
    let lost = go.run(&["plan"]).await?;
    assert!(!lost.shows(1, &["Do not switch yet", "--management-context"]).stdout.contains("helm "));

    define(&go, "addons.cluster.x-k8s.io", "v1alpha1", "HelmChartProxy", "helmchartproxies")?;
    let template = "vpc: '{{ .InfraCluster.spec.vpcRef.name }}'\nimage:\n  pullPolicy: Always\n";
    for cluster in ["blue", "green"] {
        go.apply(&json!({
            "apiVersion": "addons.cluster.x-k8s.io/v1alpha1", "kind": "HelmChartProxy",
            "metadata": {"name": cluster, "namespace": "kube-system"},
            "spec": {"chartName": "ccm-linode", "valuesTemplate": template},
            "status": {"matchingClusters": [{"name": cluster, "namespace": "kube-system"}]},
        }))?;
    }
    let template_of = |name| anyhow::Ok(go.get(&format!("helmchartproxy {name}"))?["spec"]["valuesTemplate"].take());
    let before = pod(&go)?;
    let [switch, go_back] = commands(&go, &["--management-context=local", "--image", NEW_IMAGE]).await?;

    assert!(go.shell(&go_back).is_err());
    go.shell(&switch)?;
    go.files.write("template.yaml", template_of("blue")?.as_str().context("no template")?)?;
    let chart = repository_path("tests/fixtures/go-ccm");
    go.shell(&format!(
        "helm upgrade ccm-linode-1767225600 '{}' -n kube-system -f values.json -f template.yaml",
        chart.display()
    ))?;
    assert_switched(&go, &before, &[])?;
    assert_eq!(template_of("green")?, template);

    go.shell(&go_back)?;
    assert_eq!(template_of("blue")?, template);
    Ok(())
}

#[tokio::test]
async fn no_command_is_given_for_a_pod_that_would_fail_or_after_an_incomplete_plan() -> Result<()> {
    let go = GoCcm::new().await?;
    let probe = json!({"httpGet": {"port": 10253, "path": "/healthz", "scheme": "HTTPS"}});
    go.install("ccm-linode", json!({"readinessProbe": probe}))?;
    let report = go.run(&["plan", "-o", "json"]).await?.shows(0, &["Its probes would fail"]).json()?;
    assert_eq!(report["switch"]["command"], Value::Null);

    go.install("ccm-linode", json!({"readinessProbe": {"tcpSocket": {"port": 10253}}}))?;
    go.run(&["plan"]).await?.shows(0, &["To switch", &OLD_IMAGE.replace(':', ",image.tag=")]);

    for id in [1, 2] {
        go.world.linode.add(Instance::new(id).on_vlan(&format!("10.9.0.{id}/24")));
        go.world.register(settled_node(id).internal_ip(&format!("10.9.0.{id}"))).await?;
    }
    go.world.linode.fail_path("/instances/2/configs", Fault::status(500, "Oops"));
    let run = go.run(&["plan"]).await?;
    assert!(run.status == Some(2) && run.stdout.ends_with("Do not switch yet. The plan is incomplete.\n"));
    Ok(())
}

#[tokio::test]
async fn no_command_is_given_while_the_go_ccm_hands_out_shared_ips() -> Result<()> {
    let go = GoCcm::new().await?;
    let token = json!({"name": "LINODE_API_TOKEN", "value": go.world.linode.token()});
    let variables = json!([go.url_variable(), token, {"name": "TYPE", "value": "cilium-bgp"}]);
    for (arguments, may_switch) in [
        (json!(["--load-balancer-type=cilium-bgp"]), false),
        (json!(["--load-balancer-type", "cilium-bgp"]), false),
        (json!(["--load-balancer-type=$(TYPE)"]), false),
        (json!(["--load-balancer-type=cilium-bgp", "--load-balancer-type=nodebalancer"]), true),
    ] {
        go.apply(&GoCcm::daemon_set("kube-system", json!({"args": arguments, "env": variables})))?;
        let run = go.run(&["plan"]).await?;
        let refusal = "Do not switch yet. It runs with --load-balancer-type=cilium-bgp.";
        assert_eq!((run.stdout.contains("To switch"), run.stdout.contains(refusal)), (may_switch, !may_switch));
    }
    Ok(())
}
