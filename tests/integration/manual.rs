//! The docs' Helm and kubectl commands, run as they stand against a real API server.

mod operator;
mod page;
mod trial;

use std::fs;

use anyhow::Result;

use self::operator::{OURS, Operator, Section, TOKEN};
use crate::support::repository_path;

const INSTALL: &str = "docs/install.md";
const MIGRATION: &str = "docs/migration.md";

const STORE_TOKEN: Section = (INSTALL, "2. Store a token");
const WITH_HELM: Section = (INSTALL, "With Helm");
const WITH_KUSTOMIZE: Section = (INSTALL, "With kustomize");
const CHECK: Section = (INSTALL, "4. Check");
const WHOLE_CCM: Section = (INSTALL, "Optional controllers");
const PROMETHEUS: Section = (INSTALL, "Prometheus");
const UPGRADE: Section = (INSTALL, "Upgrade");
const UNINSTALL: Section = (INSTALL, "Uninstall");
const START_TRIAL: Section = (MIGRATION, "Start the trial");
const END_TRIAL: Section = (MIGRATION, "End the trial");
const SWAP_RELEASE: Section = (MIGRATION, "In a Helm release");
const SWAP_DAEMON_SET: Section = (MIGRATION, "In a plain DaemonSet");
const RESTORE_RELEASE: Section = (MIGRATION, "From a Helm release");
const RESTORE_DAEMON_SET: Section = (MIGRATION, "From a plain DaemonSet");
const NARROW_RELEASE: Section = (MIGRATION, "Turn off its node controllers");
const NARROW_DAEMON_SET: Section = (MIGRATION, "The same without Helm");
const INSTALL_BESIDE: Section = (MIGRATION, "Install our chart");
const REMOVE_RELEASE: Section = (MIGRATION, "Remove the Go CCM's release");

const OUR_IMAGE: &str = concat!("registry.example.com/linode-node-ccm:", env!("CARGO_PKG_VERSION"));
const GO_CCM: &str = "ccm-linode";
const GO_IMAGE: &str = "linode/linode-cloud-controller-manager:latest";
const WITHOUT_NODE_CONTROLLERS: &str = "--controllers=*,-cloud-node,-cloud-node-lifecycle";
const APPROVE_SERVING: [&str; 4] = ["approve", "certificates.k8s.io", "signers", "kubernetes.io/kubelet-serving"];

#[test]
fn no_section_with_commands_is_left_out_of_these_tests() -> Result<()> {
    let this_file = include_str!("manual.rs");
    for name in ["README.md", "CHANGELOG.md", INSTALL, MIGRATION] {
        for block in page::blocks(name)?.iter().filter(|block| block.runs_helm_or_kubectl()) {
            // A constant that no test uses is a compiler warning.
            assert!(this_file.contains(&format!(", \"{}\");", block.heading)), "{name}: {}", block.heading);
        }
    }
    Ok(())
}

#[tokio::test]
async fn the_chart_installs_grows_and_uninstalls() -> Result<()> {
    let operator = Operator::new().await?;
    let lead = ["update", "coordination.k8s.io", "leases", "cloud-controller-manager"];

    for section in [STORE_TOKEN, WITH_HELM, CHECK] {
        operator.follow(section).await?;
    }
    assert_eq!(operator.image(OURS).await?, OUR_IMAGE);
    assert_eq!(operator.controllers().await?, ["cloud-node", "cloud-node-lifecycle"]);
    for request in [lead, APPROVE_SERVING, ["get", "", "secrets", "ccm-linode"], ["list", "", "services", ""]] {
        assert!(!operator.controller_may(request).await?, "{request:?}");
    }

    operator.follow(WHOLE_CCM).await?;
    assert_eq!(operator.controllers().await?, ["cloud-node", "cloud-node-lifecycle", "service", "route"]);
    assert!(operator.controller_may(lead).await?);

    operator.run("kubectl create -f tests/fixtures/prometheus-operator.yaml").await?;
    operator.run("kubectl wait --for condition=Established crd --all --timeout 2m").await?;
    operator.follow(PROMETHEUS).await?;
    operator.run("kubectl -n kube-system get podmonitor,prometheusrule linode-node-ccm").await?;

    // Other pages change the release too.
    for entry in fs::read_dir(repository_path("docs"))? {
        let name = format!("docs/{}", entry?.file_name().display());
        for block in page::blocks(&name)? {
            if name != INSTALL && block.text.starts_with("helm upgrade linode-node-ccm") {
                operator.run(&block.text).await?;
                operator.controllers().await?;
            }
        }
    }

    operator.follow(UNINSTALL).await?;
    assert!(!operator.has_daemon_set(OURS).await?);
    assert_eq!(operator.token_in("ccm-linode").await?, TOKEN);
    Ok(())
}

#[tokio::test]
async fn components_combine_and_keep_the_users_image_and_flags() -> Result<()> {
    let operator = Operator::new().await?;
    operator.follow(WITH_KUSTOMIZE).await?;
    let everything = "
resources: [../my-cluster]
components:
  - ../manifests/components/service-addresses
  - ../manifests/components/load-balancers
  - ../manifests/components/routes
  - ../manifests/components/pod-cidrs
patches:
  - target: {kind: DaemonSet}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --cluster-cidr=10.192.0.0/10}
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --vpc-names=cluster}";

    operator.save("everything/kustomization.yaml", everything)?;
    operator.run("kubectl apply -k everything").await?;

    assert_eq!(operator.image(OURS).await?, OUR_IMAGE);
    assert!(operator.arguments(OURS).await?.contains(&"--master=https://10.0.0.5:6443".into()));
    assert_eq!(operator.controllers().await?.len(), 7);
    assert!(operator.controller_may(APPROVE_SERVING).await?);
    let approve_clients = ["approve", "certificates.k8s.io", "signers", "kubernetes.io/kube-apiserver-client"];
    assert!(!operator.controller_may(approve_clients).await?);
    Ok(())
}

#[tokio::test]
async fn a_release_of_0_1_0_upgrades_with_its_flags_unchanged() -> Result<()> {
    let operator = Operator::new().await?;
    let install = "helm install linode-node-ccm tests/fixtures/linode-node-ccm-0.1.0.tgz -n kube-system \
                   --set image.repository=registry.example.com/linode-node-ccm";

    for values in ["", "--values tests/fixtures/values-0.1.0.yaml"] {
        operator.run(&format!("{install} {values}")).await?;
        let before = operator.container(OURS).await?;

        operator.follow(UPGRADE).await?;

        let mut after = operator.container(OURS).await?;
        assert_eq!(after.image.as_deref(), Some(OUR_IMAGE));
        after.image.clone_from(&before.image);
        assert_eq!(after, before);
        assert!(!operator.controllers().await?.contains(&"service".into()));

        // The release still has the old chart's defaults, which lack every newer value.
        let switch = "helm upgrade linode-node-ccm manifests/chart -n kube-system --reuse-values --set wholeCCM=true";
        operator.run(switch).await?;
        assert!(operator.controllers().await?.contains(&"service".into()));
        operator.follow(UNINSTALL).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_go_ccm_release_moves_and_returns_and_keeps_its_secret() -> Result<()> {
    let operator = Operator::new().await?;
    let _repository = operator.add_go_ccm_repository().await?;
    let install = "helm install ccm-linode ccm-linode/ccm-linode -n kube-system --version 0.9.0";
    operator.run(&format!("{install} --set apiToken={TOKEN},secretRef.name=linode-token-region")).await?;
    let original = operator.container(GO_CCM).await?;

    operator.follow(SWAP_RELEASE).await?;
    assert_eq!(operator.image(GO_CCM).await?, OUR_IMAGE);
    assert_eq!(operator.container(GO_CCM).await?.env, original.env);
    assert!(operator.run("helm list -n kube-system").await?.contains("ccm-linode-0.9.0"), "the chart's version moved");
    operator.follow(RESTORE_RELEASE).await?;
    assert_eq!(operator.container(GO_CCM).await?, original);

    operator.follow(NARROW_RELEASE).await?;
    assert!(operator.arguments(GO_CCM).await?.contains(&WITHOUT_NODE_CONTROLLERS.into()));
    operator.follow(INSTALL_BESIDE).await?;
    operator.follow(REMOVE_RELEASE).await?;

    assert!(!operator.has_daemon_set(GO_CCM).await?);
    let mounted =
        operator.run("kubectl -n kube-system get daemonset linode-node-ccm -o jsonpath={..secretName}").await?;
    assert_eq!(operator.token_in(&mounted).await?, TOKEN);
    Ok(())
}

#[tokio::test]
async fn a_plain_go_ccm_moves_and_returns() -> Result<()> {
    let operator = Operator::new().await?;
    operator.run("helm template tests/fixtures/go-ccm --set secretRef.mountSecret=true | kubectl apply -f -").await?;
    operator.record_revision(GO_CCM, 1).await?;

    operator.follow(SWAP_DAEMON_SET).await?;
    assert_eq!(operator.image(GO_CCM).await?, OUR_IMAGE);
    operator.record_revision(GO_CCM, 2).await?;
    operator.follow(RESTORE_DAEMON_SET).await?;
    assert_eq!(operator.image(GO_CCM).await?, GO_IMAGE);

    operator.follow(NARROW_DAEMON_SET).await?;
    assert!(operator.arguments(GO_CCM).await?.contains(&WITHOUT_NODE_CONTROLLERS.into()));
    operator.follow(INSTALL_BESIDE).await?;
    Ok(())
}
