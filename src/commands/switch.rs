//! The commands that put this program in the Go CCM's place, and that put the Go CCM back.

mod image;
mod owner;
mod release;
mod values_template;
mod way_back;

pub use image::Image;
use k8s_openapi::api::core::v1::Container;
use owner::{HelmChart, HelmChartProxy, Owner};
use release::Release;
use serde::Serialize;
use serde_json::{Map, Value, json};
pub use way_back::WayBack;
use way_back::without;

use super::{
    installation::{Installation, Name, Program},
    shell,
    target::Origin,
};
use crate::{kubernetes::Access, settings::Settings};

const GO_CHART: &str = "ccm-linode";
const GO_CHART_REPOSITORY: &str = "https://linode.github.io/linode-cloud-controller-manager/";

#[derive(Debug, clap::Args)]
#[group(id = "switch")]
#[command(next_help_heading = "Leaving the Go CCM")]
pub struct Args {
    /// Your build of this program's image, for the command that switches to it
    #[arg(long, value_name = "REPOSITORY:TAG", value_parser = Image::parse)]
    image: Option<Image>,
    /// Under Cluster API, the kubeconfig of the cluster that holds the HelmChartProxy
    #[arg(long, value_name = "FILE")]
    management_kubeconfig: Option<std::path::PathBuf>,
    /// The context of that cluster
    #[arg(long, value_name = "NAME")]
    management_context: Option<String>,
}

impl Args {
    /// Our image may have any name, so one that is the same as `--image` is ours.
    fn finds_go_ccm_in(&self, installation: &Installation) -> bool {
        let is_ours = self.image.as_ref().is_some_and(|it| Some(it.to_string()) == installation.container.image);
        installation.program == Program::Go && !is_ours
    }
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Switch {
    daemon_set: String,
    /// What the commands change.
    owner: Option<String>,
    /// While there are any, there are no commands.
    obstacles: Vec<String>,
    cautions: Vec<String>,
    command: Option<String>,
    go_back: Option<String>,
}

/// The command to switch and the one to go back, as words, or why there are none.
type Commands = Result<[Vec<String>; 2], String>;

/// What is to change.
struct Swap<'a> {
    installation: &'a Installation,
    image: Image,
    /// The Go CCM may not know these flags, so they come and go with the image.
    added: &'a [String],
    /// Those that go, on the way back after the switch.
    dropped: &'a [String],
    access: Access,
}

impl Switch {
    /// `None` unless the Go CCM runs in that DaemonSet.
    pub async fn prepare(args: &Args, kube: &kube::Client, settings: &Settings, origin: &Origin) -> Option<Self> {
        let installation = &origin.installation;
        if !args.finds_go_ccm_in(installation) {
            return None;
        }
        let swap = Swap {
            installation,
            image: args.image.clone().unwrap_or_else(Image::blank),
            added: &origin.added,
            dropped: &[],
            access: shell::pinned(&settings.access),
        };
        let mut switch = Self {
            daemon_set: installation.name.to_string(),
            obstacles: obstacles(origin, settings),
            cautions: cautions(installation),
            ..Self::default()
        };
        if args.image.is_none() {
            switch.cautions.push("Pass --image, or set REPOSITORY and TAG, to name your build of this program.".into());
        }
        let commands = owner::find(args, kube, &settings.access, installation).await.and_then(|owner| {
            switch.owner = Some(owner.to_string());
            switch.cautions.extend(owner.caution());
            swap.commands(&owner)
        });
        match commands {
            Ok([command, go_back]) if switch.obstacles.is_empty() => {
                switch.command = Some(shell::line(command));
                switch.go_back = Some(shell::line(go_back));
            }
            Ok(_) => {}
            Err(obstacle) => switch.obstacles.push(obstacle),
        }
        Some(switch)
    }

    /// Takes the commands away.
    pub fn hold_back(&mut self, why: &str) {
        self.obstacles.push(why.into());
        self.command = None;
        self.go_back = None;
    }

    pub fn caution(&mut self, caution: &str) {
        self.cautions.insert(0, caution.into());
    }

    pub fn text(&self) -> String {
        let mut lines = vec![format!("The Go CCM runs as DaemonSet {}.", self.daemon_set)];
        match (&self.owner, &self.command, &self.go_back) {
            (Some(owner), Some(command), Some(go_back)) => {
                lines.extend(self.cautions.iter().map(|caution| format!("- {caution}")));
                lines.push(format!("\nTo switch, through {owner}:\n  {command}\n\nTo go back:\n  {go_back}"));
            }
            _ => lines.extend(self.obstacles.iter().map(|obstacle| format!("Do not switch yet. {obstacle}"))),
        }
        lines.join("\n") + "\n"
    }
}

/// What would keep the new pod from running, or from doing the old one's work.
fn obstacles(origin: &Origin, settings: &Settings) -> Vec<String> {
    let Installation { container, beside, .. } = &*origin.installation;
    let mut obstacles = Vec::new();
    if let Some(kind) = other_load_balancer_type(&origin.arguments) {
        obstacles.push(format!(
            "It runs with --load-balancer-type={}. This program makes only NodeBalancers, so nothing would keep up \
             the shared IPs of that mode. Move those Services to NodeBalancers and remove the flag, or leave them \
             with the Go CCM and run this program beside it.",
            kind.escape_debug()
        ));
    }
    if !settings.rules.load_balancers.class.is_default() {
        obstacles.push(
            "With --load-balancer-class, nothing would serve the Services that have no class. Plan the switch \
             without that flag."
                .into(),
        );
    }
    let probes = [&container.startup_probe, &container.liveness_probe, &container.readiness_probe];
    if probes.into_iter().flatten().any(|probe| probe.tcp_socket.is_none() || settings.probe_address.is_none()) {
        obstacles.push(
            "Its probes would fail. Make each a tcpSocket probe of the port in --secure-port, which both \
             programs answer."
                .into(),
        );
    }
    if container.command.iter().flatten().nth(1).is_some_and(|argument| !argument.starts_with('-')) {
        obstacles.push("Its command starts the Go CCM through another program, which the new image lacks.".into());
    }
    if let Some(beside) = beside.as_ref().filter(|_| !origin.added.iter().any(|it| it.starts_with("--http-address="))) {
        obstacles.push(format!(
            "DaemonSet {beside} already runs this program, and two pods cannot share its port. Remove that one \
             and turn the Go CCM's node controllers back on. Or, to run both, add --daemonset={} \
             --http-address=127.0.0.1:10265.",
            origin.installation.name
        ));
    }
    obstacles
}

/// The Go CCM up to v0.9.7 also had the type `cilium-bgp`. As in Go, the last value counts.
fn other_load_balancer_type(arguments: &[String]) -> Option<&str> {
    let mut kind = "";
    let mut arguments = arguments.iter();
    while let Some(argument) = arguments.next() {
        if argument == "--load-balancer-type" {
            kind = arguments.next()?.trim();
        } else if let Some(value) = argument.strip_prefix("--load-balancer-type=") {
            kind = value.trim();
        }
    }
    if kind.is_empty() || kind.eq_ignore_ascii_case("nodebalancer") { None } else { Some(kind) }
}

fn cautions(installation: &Installation) -> Vec<String> {
    let mut cautions = Vec::new();
    if installation.container.image_pull_policy.as_deref() == Some("Always") {
        cautions.push("Its imagePullPolicy is Always, so the image must be in a registry that the Nodes reach.".into());
    }
    if installation.arguments().iter().any(|argument| argument.starts_with("--kubeconfig")) {
        cautions.push("The new image does not run as root: check that its user can read the --kubeconfig file.".into());
    }
    if installation.arguments().iter().any(|argument| argument.starts_with("--authorization-always-allow-paths")) {
        cautions.push("Its metrics move to --http-address, which is on loopback, and have other names.".into());
    }
    if installation.updates_on_delete {
        cautions.push("Its updateStrategy is OnDelete, so delete each pod after either command.".into());
    }
    cautions.extend(restorers(installation));
    cautions
}

/// A caution for each tool that would undo a command.
fn restorers(installation: &Installation) -> Vec<String> {
    let mut cautions = Vec::new();
    if installation.label("app.kubernetes.io/managed-by") == Some("kops") {
        cautions.push(
            "kOps restores its own manifest on an update. Set cloudControllerManager.image, and its controllers to \
             [\"*\", service], in `kops edit cluster` too."
                .into(),
        );
    }
    let is_flux =
        ["helm", "kustomize"].iter().any(|it| installation.label(&format!("{it}.toolkit.fluxcd.io/name")).is_some());
    if is_flux || installation.annotation("argocd.argoproj.io/tracking-id").is_some() {
        cautions
            .push("Flux or Argo CD manages it and will undo the command. Make the same change at the source.".into());
    }
    cautions
}

impl Swap<'_> {
    fn commands(&self, owner: &Owner) -> Commands {
        match owner {
            Owner::Nobody => Ok(self.by_kubectl()),
            Owner::Helm(name, release) => self.by_helm(name, release.as_ref()),
            Owner::HelmChart(chart, release) => self.by_helm_chart(chart, release.as_ref()),
            Owner::HelmChartProxy(proxy) => self.by_helm_chart_proxy(proxy),
        }
    }

    fn keeps_flags(&self) -> bool {
        self.added.is_empty() && self.dropped.is_empty()
    }

    fn new_arguments(&self, old: &[String]) -> Vec<String> {
        [&without(old, self.dropped), self.added].concat()
    }

    fn by_kubectl(&self) -> [Vec<String>; 2] {
        let Container { name, image, command, args, .. } = &self.installation.container;
        let daemon_set = &self.installation.name;
        let old_image = image.clone().unwrap_or_default();
        if self.keeps_flags() && command.is_none() {
            return [self.image.to_string(), old_image].map(|image| {
                let words = ["set", "image", &format!("daemonset/{}", daemon_set.name), &format!("{name}={image}")];
                [shell::kubectl(&self.access), vec![format!("--namespace={}", daemon_set.namespace)], owned(&words)]
                    .concat()
            });
        }
        // The new image has its program at another path.
        let arguments = self.new_arguments(&self.installation.arguments());
        let new = json!({"name": name, "image": self.image.to_string(), "command": null, "args": arguments});
        let old = json!({"name": name, "image": old_image, "command": command, "args": args});
        [new, old].map(|container| {
            let change = json!({"spec": {"template": {"spec": {"containers": [container]}}}});
            patch(&self.access, "daemonset", daemon_set, "strategic", &change)
        })
    }

    /// Both commands keep the release's chart version and its other values. Without `--reuse-values`, an upgrade would
    /// delete the token's Secret, and `helm rollback` would bring back a token that has been replaced since.
    fn by_helm(&self, name: &Name, release: Option<&Release>) -> Commands {
        let chart = match release {
            Some(release) if release.chart_name() != GO_CHART => {
                return Err(format!(
                    "Release {name} is of the chart {:?}, not of {GO_CHART}, so its values are not known. \
                     Change the image there.",
                    release.chart_name()
                ));
            }
            Some(release) if release.is_unpublished() => owned(&[shell::CHART]),
            _ => {
                let version = release.map_or(shell::CHART_VERSION, Release::chart_version);
                owned(&[GO_CHART, &format!("--repo={GO_CHART_REPOSITORY}"), &format!("--version={version}")])
            }
        };
        let old_image = match release {
            Some(release) => release.image(),
            None => Image::parse(self.installation.container.image.as_deref().unwrap_or_default())?,
        };
        let old_arguments = self.extra_arguments(release)?;
        let new_arguments = self.new_arguments(&old_arguments);
        Ok([(&self.image, new_arguments), (&old_image, old_arguments)].map(|(image, arguments)| {
            let mut words = shell::helm(&self.access);
            words.extend(owned(&["upgrade", &name.name]));
            words.extend(chart.clone());
            words.extend([format!("--namespace={}", name.namespace), "--reuse-values".into()]);
            words.push(format!("--set-string=image.repository={},image.tag={}", image.repository, image.tag));
            if !self.keeps_flags() {
                words.push(format!("--set-json=extraArgs={}", json!(arguments)));
            }
            words
        }))
    }

    /// `spec.set` wins over every other source of values, a HelmChartConfig included.
    fn by_helm_chart(&self, chart: &HelmChart, release: Option<&Release>) -> Commands {
        let mut new = Map::new();
        new.insert("image.repository".into(), self.image.repository.clone().into());
        new.insert("image.tag".into(), self.image.tag.clone().into());
        for (index, argument) in (self.extra_arguments(release)?.len()..).zip(self.added) {
            new.insert(format!("extraArgs[{index}]"), argument.clone().into());
        }
        for (key, value) in chart.set.as_object().into_iter().flatten() {
            if key.starts_with("extraArgs[") && self.dropped.iter().any(|flag| value == flag) {
                new.insert(key.clone(), Value::Null);
            }
        }
        let old = new.keys().map(|key| (key.clone(), chart.set[key].clone())).collect();
        Ok([new, old].map(|set: Map<String, Value>| {
            patch(&self.access, "helmcharts.helm.cattle.io", &chart.name, "merge", &json!({"spec": {"set": set}}))
        }))
    }

    /// The template can only be replaced whole, so each command first tests that nobody has edited it.
    fn by_helm_chart_proxy(&self, proxy: &HelmChartProxy) -> Commands {
        let old = proxy.template.as_deref();
        let new = match self.dropped {
            [] => values_template::with(old.unwrap_or_default(), &self.image, self.added),
            _ => Err("flags have to be taken out of its valuesTemplate"),
        };
        let new = new.map_err(|why| {
            let flags = if self.added.is_empty() { "" } else { ", and add the flags above to extraArgs" };
            format!(
                "No command can be given for HelmChartProxy {}: {why}. \
                 Set image.repository and image.tag there by hand{flags}.",
                proxy.name
            )
        })?;
        let path = "/spec/valuesTemplate";
        let replace = |from: Option<&str>, to: Option<&str>| {
            let operations = json!([
                {"op": "test", "path": path, "value": from},
                {"op": "add", "path": path, "value": to.unwrap_or_default()},
            ]);
            patch(&proxy.access, "helmchartproxies.addons.cluster.x-k8s.io", &proxy.name, "json", &operations)
        };
        Ok([replace(old, Some(&new)), replace(Some(&new), old)])
    }

    /// The release's `extraArgs`, which matter only when flags are to change.
    fn extra_arguments(&self, release: Option<&Release>) -> Result<Vec<String>, String> {
        match release {
            Some(release) => Ok(release.extra_arguments()),
            None if self.keeps_flags() => Ok(Vec::new()),
            None => Err("Changing flags takes the release's extraArgs, and its Secret cannot be read.".into()),
        }
    }
}

fn patch(access: &Access, kind: &str, name: &Name, style: &str, change: &Value) -> Vec<String> {
    let mut words = shell::kubectl(access);
    words.push(format!("--namespace={}", name.namespace));
    words.extend(owned(&["patch", kind, &name.name]));
    words.extend([format!("--type={style}"), format!("--patch={change}")]);
    words
}

fn owned(words: &[&str]) -> Vec<String> {
    words.iter().map(ToString::to_string).collect()
}
