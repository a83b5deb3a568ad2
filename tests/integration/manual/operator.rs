//! Someone at a shell in a checkout, with Helm, kubectl and an empty cluster.

use std::{env, fs, os::unix::fs::symlink};

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::{apps::v1::DaemonSet, authorization::v1::SubjectAccessReview, core::v1::Container};
use kube::{Api, ResourceExt, api::Patch};
use regex_lite::Regex;
use serde_json::json;
use tokio::{
    process::Command,
    time::{sleep, timeout},
};
use wiremock::{Mock, MockServer, ResponseTemplate, matchers::path};

use super::page;
use crate::support::{Cluster, Launch, Linode, cluster::asset, process::Scratch, repository_path, seconds};

pub const OURS: &str = "linode-node-ccm";
pub const TOKEN: &str = "the-operators-token";

/// A page and one of its headings.
pub type Section = (&'static str, &'static str);

pub struct Operator {
    pub cluster: Cluster,
    home: Scratch,
    daemon_sets: Api<DaemonSet>,
}

impl Operator {
    pub async fn new() -> Result<Self> {
        let cluster = Cluster::start().await?;
        cluster.kubectl(&["delete", "-f", "manifests/base/rbac.yaml"])?;
        let home = Scratch::new()?;
        home.write("token.txt", TOKEN)?;
        symlink(repository_path("tests"), home.path().join("tests"))?;
        symlink(repository_path("manifests"), home.path().join("manifests"))?;
        let daemon_sets = Api::namespaced(cluster.client().await?, "kube-system");
        Ok(Self { cluster, home, daemon_sets })
    }

    /// Saves the section's files and runs its commands, as they stand.
    pub async fn follow(&self, (page, heading): Section) -> Result<()> {
        let mut ran = false;
        for block in page::blocks(page)?.iter().filter(|block| block.heading == heading) {
            if let Some(name) = block.file_name() {
                self.save(name, &block.text)?;
            } else if block.runs_helm_or_kubectl() {
                self.run(&block.text).await.with_context(|| format!("following {heading:?} in {page}"))?;
                ran = true;
            }
        }
        ensure!(ran, "{page} has no commands under {heading:?}");
        Ok(())
    }

    pub fn save(&self, name: &str, text: &str) -> Result<()> {
        let file = self.home.path().join(name);
        fs::create_dir_all(file.parent().context("a file has a parent")?)?;
        Ok(fs::write(file, format!("{text}\n"))?)
    }

    /// Returns the script's output.
    pub async fn run(&self, script: &str) -> Result<String> {
        let mut search_path = vec![asset("")?];
        search_path.extend(env::split_paths(&env::var_os("PATH").context("PATH is not set")?));
        let mut shell = Command::new("bash");
        shell.args(["-euo", "pipefail", "-c", script]).current_dir(self.home.path()).kill_on_drop(true);
        shell.env_clear().env("PATH", env::join_paths(search_path)?);
        shell.env("HOME", self.home.path()).env("KUBECONFIG", self.cluster.admin_kubeconfig());
        let output = tokio::select! {
            biased;
            output = timeout(seconds(300), shell.output()) => output.with_context(|| format!("{script}\nhangs"))??,
            Err(error) = self.finish_rollouts() => return Err(error),
        };
        ensure!(output.status.success(), "{script}\n{}", String::from_utf8_lossy(&output.stderr));
        Ok(String::from_utf8(output.stdout)?)
    }

    /// Does the part of the DaemonSet controller that `kubectl rollout` needs, since none runs here.
    async fn finish_rollouts(&self) -> Result<()> {
        loop {
            sleep(seconds(1)).await;
            for daemon_set in self.daemon_sets.list(&Default::default()).await? {
                let status = Patch::Merge(json!({"status": {"observedGeneration": daemon_set.metadata.generation}}));
                // The script may have deleted it meanwhile.
                let _ = self.daemon_sets.patch_status(&daemon_set.name_any(), &Default::default(), &status).await;
            }
        }
    }

    /// Keeps the DaemonSet's present pod template for `kubectl rollout undo`, as its controller would.
    pub async fn record_revision(&self, name: &str, revision: u32) -> Result<()> {
        let daemon_set = self.daemon_sets.get(name).await?;
        let mut template = json!(daemon_set)["spec"]["template"].take();
        template["$patch"] = "replace".into();
        let owner = json!({
            "apiVersion": "apps/v1", "kind": "DaemonSet", "name": name, "uid": daemon_set.uid(), "controller": true,
        });
        let record = json!({
            "apiVersion": "apps/v1",
            "kind": "ControllerRevision",
            "metadata": {
                "name": format!("{name}-{revision}"),
                "labels": template["metadata"]["labels"],
                "ownerReferences": [owner],
            },
            "revision": revision,
            "data": {"spec": {"template": template}},
        });
        self.save("revision.json", &record.to_string())?;
        self.run("kubectl -n kube-system create -f revision.json").await.map(drop)
    }

    /// Adds the Helm repository `ccm-linode`, with versions 0.9.0 and 1.0.0. It lasts as long as the server.
    pub async fn add_go_ccm_repository(&self) -> Result<MockServer> {
        let server = MockServer::builder().start().await;
        self.run(
            "helm package tests/fixtures/go-ccm --destination repository
             helm package tests/fixtures/go-ccm --destination repository --version 1.0.0
             helm repo index repository",
        )
        .await?;
        for file in fs::read_dir(self.home.path().join("repository"))? {
            let file = file?;
            let reply = ResponseTemplate::new(200).set_body_bytes(fs::read(file.path())?);
            Mock::given(path(format!("/{}", file.file_name().display()))).respond_with(reply).mount(&server).await;
        }
        self.run(&format!("helm repo add ccm-linode {}", server.uri())).await?;
        Ok(server)
    }

    pub async fn container(&self, daemon_set: &str) -> Result<Container> {
        let pod = self.daemon_sets.get(daemon_set).await?.spec.and_then(|spec| spec.template.spec);
        pod.and_then(|pod| pod.containers.into_iter().next()).context("the DaemonSet has no container")
    }

    pub async fn arguments(&self, daemon_set: &str) -> Result<Vec<String>> {
        Ok(self.container(daemon_set).await?.args.unwrap_or_default())
    }

    /// Starts the binary with our DaemonSet's arguments, and returns the controllers that it says it runs.
    pub async fn controllers(&self) -> Result<Vec<String>> {
        let linode = Linode::start().await;
        let mut launch = Launch::new(&self.cluster, &linode).echo_log();
        for argument in self.arguments(OURS).await? {
            let is_local =
                ["--master=", "--http-address=", "--logging-format="].iter().any(|it| argument.starts_with(it));
            if !is_local {
                launch = launch.arg(argument);
            }
        }
        let controller = launch.spawn()?;
        controller.logs("starting").await?;
        let log = controller.log();
        let names = Regex::new(r#"controllers="([^"]*)""#)?.captures(&log).context("the log names no controllers")?;
        Ok(names[1].split(',').map(String::from).collect())
    }

    pub async fn image(&self, daemon_set: &str) -> Result<String> {
        self.container(daemon_set).await?.image.context("the container has no image")
    }

    pub async fn has_daemon_set(&self, name: &str) -> Result<bool> {
        Ok(self.daemon_sets.get_opt(name).await?.is_some())
    }

    pub async fn token_in(&self, secret: &str) -> Result<String> {
        let template = "{{ .data.apiToken | base64decode }}";
        self.run(&format!("kubectl -n kube-system get secret {secret} -o go-template='{template}'")).await
    }

    /// Whether our ServiceAccount may do this in kube-system.
    pub async fn controller_may(&self, [verb, group, resource, name]: [&str; 4]) -> Result<bool> {
        let review = serde_json::from_value(json!({"spec": {
            "user": "system:serviceaccount:kube-system:linode-node-ccm",
            "resourceAttributes":
                {"verb": verb, "group": group, "resource": resource, "name": name, "namespace": "kube-system"},
        }}))?;
        let reviews = Api::<SubjectAccessReview>::all(self.cluster.client().await?);
        Ok(reviews.create(&Default::default(), &review).await?.status.context("the review has no answer")?.allowed)
    }
}
