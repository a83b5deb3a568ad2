//! Finds what installed a DaemonSet. A change made anywhere else would be undone.

use std::fmt;

use k8s_openapi::api::core::v1::Node;
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind, ListParams, PartialObjectMeta},
};
use serde_json::Value;

use super::{Args, GO_CHART, Release};
use crate::{
    commands::{
        installation::{Installation, Name},
        shell,
    },
    kubernetes::{self, Access},
};

pub enum Owner {
    /// A plain manifest.
    Nobody,
    Helm(Name, Option<Release>),
    HelmChart(HelmChart, Option<Release>),
    HelmChartProxy(HelmChartProxy),
}

/// k3s's and RKE2's.
pub struct HelmChart {
    pub name: Name,
    pub set: Value,
    is_from_a_file: bool,
}

/// Cluster API's. It lives in the management cluster.
pub struct HelmChartProxy {
    pub name: Name,
    pub access: Access,
    pub template: Option<String>,
    clusters: usize,
}

impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Nobody => f.write_str("the DaemonSet itself"),
            Self::Helm(name, _) => write!(f, "Helm release {name}"),
            Self::HelmChart(chart, _) => write!(f, "HelmChart {}", chart.name),
            Self::HelmChartProxy(proxy) => write!(f, "HelmChartProxy {}", proxy.name),
        }
    }
}

impl Owner {
    pub fn caution(&self) -> Option<String> {
        Some(match self {
            Self::Nobody => "Make the same change in the manifest that you apply.".into(),
            Self::Helm(_, None) => "The release cannot be read. Set CHART_VERSION to what `helm list` shows.".into(),
            Self::Helm(_, Some(release)) if release.is_unpublished() => {
                "The release came from a source tree. Set CHART to that chart's directory.".into()
            }
            Self::HelmChart(chart, _) if chart.is_from_a_file => {
                "The HelmChart comes from a file in each server's manifests directory. Make the same change there."
                    .into()
            }
            Self::HelmChartProxy(proxy) if proxy.clusters > 1 => {
                format!(
                    "The HelmChartProxy serves {} clusters and switches them all. Run plan on each.",
                    proxy.clusters
                )
            }
            _ => return None,
        })
    }
}

/// The error says why the owner is in doubt.
pub async fn find(args: &Args, kube: &Client, access: &Access, installation: &Installation) -> Result<Owner, String> {
    let Some(name) = installation.annotation("meta.helm.sh/release-name") else { return Ok(Owner::Nobody) };
    let namespace = installation.annotation("meta.helm.sh/release-namespace").unwrap_or(&installation.name.namespace);
    let release = Name::parse(&format!("{namespace}/{name}")).map_err(|why| format!("Its Helm release: {why}."))?;
    if let Some(chart) = helm_chart(kube, &release).await? {
        return Ok(Owner::HelmChart(chart, Release::read(kube, &release).await));
    }

    let cluster = cluster_api_name(kube).await?;
    let is_given = args.management_kubeconfig.is_some() || args.management_context.is_some();
    let management = if is_given {
        let kubeconfig = args.management_kubeconfig.clone().or(access.kubeconfig.clone());
        Access { kubeconfig, context: args.management_context.clone(), server: None }
    } else {
        access.clone()
    };
    match helm_chart_proxy(&management, &release, cluster.as_ref()).await? {
        Some(proxy) => Ok(Owner::HelmChartProxy(proxy)),
        None if cluster.is_some() && !is_given => Err(format!(
            "Cluster API made this cluster, so a HelmChartProxy may own release {release}. Name the management cluster \
             with --management-kubeconfig or --management-context."
        )),
        None => Ok(Owner::Helm(release.clone(), Release::read(kube, &release).await)),
    }
}

async fn helm_chart(kube: &Client, release: &Name) -> Result<Option<HelmChart>, String> {
    let installs_it = |chart: &DynamicObject| {
        let own = Name::of(chart);
        let target = chart.data["spec"]["targetNamespace"].as_str().filter(|target| !target.is_empty());
        own.name == release.name && target.unwrap_or(&own.namespace) == release.namespace
    };
    let charts = list(kube, &GroupVersionKind::gvk("helm.cattle.io", "v1", "HelmChart")).await?;
    Ok(charts.into_iter().find(installs_it).map(|chart| HelmChart {
        name: Name::of(&chart),
        set: chart.data["spec"]["set"].clone(),
        is_from_a_file: chart.annotations().contains_key("objectset.rio.cattle.io/owner-name"),
    }))
}

async fn helm_chart_proxy(
    management: &Access,
    release: &Name,
    cluster: Option<&Name>,
) -> Result<Option<HelmChartProxy>, String> {
    let kube = management.client().await.map_err(|error| format!("The management cluster: {error}."))?;
    let clusters =
        |proxy: &DynamicObject| proxy.data["status"]["matchingClusters"].as_array().cloned().unwrap_or_default();
    let installs_it = |proxy: &DynamicObject| {
        let spec = &proxy.data["spec"];
        let has_its_name = match spec["releaseName"].as_str().filter(|name| !name.is_empty()) {
            Some(name) => name == release.name,
            // Helm makes up a name from the chart's and the time.
            None => release.name.starts_with(&format!("{GO_CHART}-")),
        };
        let serves = |cluster: &Name| {
            proxy.namespace().as_ref() == Some(&cluster.namespace)
                && clusters(proxy).iter().any(|served| served["name"] == cluster.name)
        };
        spec["chartName"] == GO_CHART
            && spec["reconcileStrategy"] != "InstallOnce"
            && has_its_name
            && cluster.map_or(clusters(proxy).is_empty(), serves)
    };
    let proxies = list(&kube, &GroupVersionKind::gvk("addons.cluster.x-k8s.io", "v1alpha1", "HelmChartProxy")).await?;
    match proxies.into_iter().filter(installs_it).collect::<Vec<_>>().as_slice() {
        [] => Ok(None),
        [proxy] => Ok(Some(HelmChartProxy {
            name: Name::of(proxy),
            access: shell::pinned(management),
            template: proxy.data["spec"]["valuesTemplate"].as_str().map(String::from),
            clusters: clusters(proxy).len(),
        })),
        [first, second, ..] => Err(format!(
            "HelmChartProxy {} and {} could both own release {release}.",
            Name::of(first),
            Name::of(second)
        )),
    }
}

/// The name of this cluster in its management cluster, which Cluster API writes on every Node.
async fn cluster_api_name(kube: &Client) -> Result<Option<Name>, String> {
    let api = Api::<PartialObjectMeta<Node>>::all(kube.clone());
    let nodes = kubernetes::call(api.list(&ListParams::default().limit(20))).await;
    Ok(nodes.map_err(|error| format!("Cannot list Nodes: {error}."))?.iter().find_map(|node| {
        let get = |key| node.annotations().get(key).cloned();
        Some(Name {
            namespace: get("cluster.x-k8s.io/cluster-namespace")?,
            name: get("cluster.x-k8s.io/cluster-name")?,
        })
    }))
}

/// A kind that the cluster does not have has no objects.
async fn list(kube: &Client, kind: &GroupVersionKind) -> Result<Vec<DynamicObject>, String> {
    let doubt = |error| format!("Cannot tell whether a {} owns the release: {error}.", kind.kind);
    // Anyone may ask this, whereas a listing can be forbidden even for a kind that does not exist.
    match kubernetes::call(kube.list_api_group_resources(&kind.api_version())).await {
        Ok(group) if group.resources.iter().any(|resource| resource.kind == kind.kind) => {}
        Err(error) if error.code() != Some(404) => return Err(doubt(error)),
        _ => return Ok(Vec::new()),
    }
    let api = Api::<DynamicObject>::all_with(kube.clone(), &ApiResource::from_gvk(kind));
    kubernetes::call(api.list(&ListParams::default())).await.map(|list| list.items).map_err(doubt)
}
