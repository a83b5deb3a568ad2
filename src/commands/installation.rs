//! Finds the DaemonSet that runs this program or the Go CCM.

mod variables;

use std::fmt;

use k8s_openapi::api::{
    apps::v1::DaemonSet,
    core::v1::{Container, PodSpec},
};
use kube::{
    Api, Client, ResourceExt,
    api::{ListParams, ObjectMeta},
};
pub use variables::Variables;

use super::note;
use crate::{kubernetes, settings::values};

const OUR_NAME: &str = env!("CARGO_PKG_NAME");
pub const GO_NAME: &str = "linode-cloud-controller-manager";
const GO_CHART_CONTAINER: &str = "ccm-linode";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read DaemonSets: {0}. Check that `kubectl get nodes` works with the same kubeconfig and context")]
    Cluster(#[from] kubernetes::Error),
    #[error("--daemonset: there is no DaemonSet {0}; `kubectl get daemonsets -A` lists them")]
    Missing(Name),
    #[error("--daemonset: no container of {0} is named after this program or the Go CCM, nor is its image")]
    Unknown(Name),
    #[error("several DaemonSets could be meant: {0}. Choose one with --daemonset")]
    Several(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Name {
    pub namespace: String,
    pub name: String,
}

impl Name {
    /// A bare name is in `kube-system`.
    pub fn parse(text: &str) -> Result<Self, String> {
        let text = text.to_lowercase();
        let (namespace, name) = text.split_once('/').unwrap_or(("kube-system", &text));
        Ok(Self { namespace: values::object_name(namespace)?, name: values::object_name(name)? })
    }

    pub fn of(object: &impl ResourceExt) -> Self {
        Self { namespace: object.namespace().unwrap_or_default(), name: object.name_any() }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum Program {
    #[strum(serialize = "this program")]
    Ours,
    #[strum(serialize = "the Go CCM")]
    Go,
}

pub struct Installation {
    pub name: Name,
    pub program: Program,
    pub metadata: ObjectMeta,
    pub pod: PodSpec,
    pub container: Container,
    /// Whether a change of the pod spec waits until each pod is deleted by hand.
    pub updates_on_delete: bool,
    /// Another DaemonSet, which runs this program beside the Go CCM.
    pub beside: Option<Name>,
}

impl Installation {
    pub fn recognize(daemon_set: DaemonSet) -> Option<Self> {
        let name = Name::of(&daemon_set);
        let is_our_chart = daemon_set.labels().get("app.kubernetes.io/name").is_some_and(|name| name == OUR_NAME);
        let spec = daemon_set.spec?;
        let pod = spec.template.spec?;
        // An image may have been given any name, so the container's name counts too.
        let program = |container: &Container| {
            let image = container.image.as_deref().unwrap_or_default().rsplit('/').next().unwrap_or_default();
            if image.contains(OUR_NAME) || (is_our_chart && container.name == "controller") {
                Some(Program::Ours)
            } else if image.contains(GO_NAME) || [GO_NAME, GO_CHART_CONTAINER].contains(&container.name.as_str()) {
                Some(Program::Go)
            } else {
                None
            }
        };
        let (program, container) = pod.containers.iter().find_map(|it| Some((program(it)?, it.clone())))?;
        let updates_on_delete = spec.update_strategy.and_then(|it| it.type_).is_some_and(|kind| kind == "OnDelete");
        Some(Self { name, program, metadata: daemon_set.metadata, pod, container, updates_on_delete, beside: None })
    }

    /// What follows the program's name, with `$(VARIABLE)` not yet expanded.
    pub fn arguments(&self) -> Vec<String> {
        let command = self.container.command.iter().flatten().skip(1);
        command.chain(self.container.args.iter().flatten()).cloned().collect()
    }

    /// The Go CCM's pod spec, whichever image runs in it.
    pub fn is_go_pod(&self) -> bool {
        self.program == Program::Go || [GO_NAME, GO_CHART_CONTAINER].contains(&self.container.name.as_str())
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.metadata.labels.as_ref()?.get(key).map(String::as_str)
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.metadata.annotations.as_ref()?.get(key).map(String::as_str)
    }
}

/// `None` when there is none, or when the user may not look.
pub async fn find(kube: &Client, wanted: Option<&Name>) -> Result<Option<Installation>, Error> {
    let Some(wanted) = wanted else { return search(kube).await };
    let api = Api::<DaemonSet>::namespaced(kube.clone(), &wanted.namespace);
    let daemon_set = kubernetes::call(api.get_opt(&wanted.name)).await?.ok_or(Error::Missing(wanted.clone()))?;
    let mut installation = Installation::recognize(daemon_set).ok_or(Error::Unknown(wanted.clone()))?;
    let others = list(Api::all(kube.clone())).await?.unwrap_or_default();
    let ours = others.into_iter().find(|other| other.program == Program::Ours && other.name != *wanted);
    installation.beside = ours.map(|other| other.name);
    Ok(Some(installation))
}

/// Takes one only from `kube-system`. Whoever may write to another namespace could otherwise choose the flags and the
/// API that an administrator's command runs with.
async fn search(kube: &Client) -> Result<Option<Installation>, Error> {
    let Some(mut found) = list(Api::namespaced(kube.clone(), "kube-system")).await? else {
        note("you may not list DaemonSets, so no flags or token are taken from the running controller");
        return Ok(None);
    };
    let elsewhere = list(Api::all(kube.clone())).await?.unwrap_or_default();
    let mut others: Vec<_> = elsewhere.into_iter().filter(|other| other.name.namespace != "kube-system").collect();
    // Beside the Go CCM, it is this program that keeps the Nodes.
    if found.iter().any(|installation| installation.program == Program::Ours) {
        others.extend(found.extract_if(.., |installation| installation.program == Program::Go));
    }
    if found.len() > 1 {
        let names: Vec<_> = found.iter().map(|installation| installation.name.to_string()).collect();
        return Err(Error::Several(names.join(", ")));
    }
    if found.is_empty() && !others.is_empty() {
        note("no flags or token are taken from a DaemonSet outside kube-system unless you name it");
    }
    for Installation { name, program, .. } in &others {
        note(format_args!("DaemonSet {name} looks like {program}; if it is yours, --daemonset={name} uses it"));
    }
    let ours = others.into_iter().find(|other| other.program == Program::Ours);
    Ok(found.pop().map(|installation| Installation { beside: ours.map(|other| other.name), ..installation }))
}

/// `None` when it is forbidden.
async fn list(api: Api<DaemonSet>) -> Result<Option<Vec<Installation>>, kubernetes::Error> {
    match kubernetes::call(api.list(&ListParams::default())).await {
        Ok(list) => {
            let staying = list.into_iter().filter(|daemon_set| daemon_set.metadata.deletion_timestamp.is_none());
            Ok(Some(staying.filter_map(Installation::recognize).collect()))
        }
        Err(error) if error.code() == Some(403) => Ok(None),
        Err(error) => Err(error),
    }
}
