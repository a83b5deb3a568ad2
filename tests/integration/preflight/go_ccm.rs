//! A cluster in which the Go CCM is installed. No pod runs: there is no kubelet.

use std::{env, process::Command};

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::{
    command_line::Run,
    support::{Launch, World, cluster::asset, process::Scratch, repository_path},
};

pub const OLD_IMAGE: &str = "linode/linode-cloud-controller-manager:latest";
/// The tag would be 1.1 if anything read it as a number.
pub const NEW_IMAGE: &str = "registry.example.com:5000/linode-node-ccm:1.10";

pub struct GoCcm {
    pub world: World,
    pub files: Scratch,
}

impl GoCcm {
    pub async fn new() -> Result<Self> {
        Ok(Self { world: World::new().await?, files: Scratch::new()? })
    }

    /// A plain DaemonSet whose container has these fields.
    pub fn daemon_set(namespace: &str, mut container: Value) -> Value {
        for (key, default) in [("name", "ccm-linode"), ("image", OLD_IMAGE)] {
            if container[key].is_null() {
                container[key] = json!(default);
            }
        }
        let labels = json!({"app": "ccm-linode"});
        let containers = json!([{"name": "sidecar", "image": "sidecar:1"}, container]);
        json!({
            "apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": "ccm-linode", "namespace": namespace},
            "spec": {
                "selector": {"matchLabels": labels},
                "template": {"metadata": {"labels": labels}, "spec": {"containers": containers}},
            },
        })
    }

    pub fn url_variable(&self) -> Value {
        json!({"name": "LINODE_URL", "value": self.world.linode.url()})
    }

    /// Installs or upgrades the stand-in for its chart, with the simulator's URL and token.
    pub fn install(&self, release: &str, mut values: Value) -> Result<()> {
        values["apiToken"] = json!(self.world.linode.token());
        values["env"] = json!([self.url_variable()]);
        self.files.write("values.json", values.to_string())?;
        let chart = repository_path("tests/fixtures/go-ccm");
        let upgrade = format!("helm upgrade --install {release} '{}' -n kube-system -f values.json", chart.display());
        self.shell(&upgrade).map(drop)
    }

    pub fn apply(&self, object: &Value) -> Result<()> {
        self.files.write("object.json", object.to_string())?;
        self.shell("kubectl apply --validate=false -f object.json").map(drop)
    }

    /// Puts a pod spec in the DaemonSet's history, which no controller keeps here.
    pub fn remember(&self, pod: &Value) -> Result<()> {
        let uid = self.get("daemonset ccm-linode")?["metadata"]["uid"].take();
        let owner = json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "ccm-linode", "uid": uid});
        self.apply(&json!({
            "apiVersion": "apps/v1", "kind": "ControllerRevision", "revision": 1,
            "metadata": {"name": "ccm-linode-1", "namespace": "kube-system", "ownerReferences": [owner]},
            "data": {"spec": {"template": {"spec": pod}}},
        }))
    }

    pub fn get(&self, arguments: &str) -> Result<Value> {
        Ok(serde_json::from_str(&self.shell(&format!("kubectl -n kube-system get {arguments} -o json"))?)?)
    }

    /// As the administrator, with no token and no `LINODE_URL`. Every pod spec in these tests names the simulator.
    pub fn command(&self, arguments: &[&str]) -> Launch {
        let launch = Launch::bare(&self.world.linode).without_token_and_url();
        launch.env("KUBECONFIG", self.world.cluster.admin_kubeconfig()).args(arguments)
    }

    pub async fn run(&self, arguments: &[&str]) -> Result<Run> {
        Run::of(self.command(arguments)).await
    }

    pub fn shell(&self, script: &str) -> Result<String> {
        let mut search_path = vec![asset("")?];
        search_path.extend(env::var_os("PATH").iter().flat_map(env::split_paths));
        let output = Command::new("bash")
            .args(["-ec", script])
            .env_clear()
            .env("PATH", env::join_paths(search_path)?)
            .env("HOME", self.files.path())
            .env("KUBECONFIG", self.world.cluster.admin_kubeconfig())
            .current_dir(self.files.path())
            .output()?;
        ensure!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
        Ok(String::from_utf8(output.stdout)?)
    }
}

/// The next test borrows the same cluster.
impl Drop for GoCcm {
    fn drop(&mut self) {
        let removal = "for release in $(helm list -q -n kube-system); do helm uninstall $release -n kube-system; done
            kubectl delete daemonsets,controllerrevisions,secrets,customresourcedefinitions --all --all-namespaces";
        if let Err(error) = self.shell(removal) {
            println!("{error}");
            self.world.cluster.stop_api_server();
        }
    }
}
