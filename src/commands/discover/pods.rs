//! `provider=k8s`.

use std::{net::IpAddr, path::PathBuf};

use kube::api::ListParams;
use serde::Deserialize;

use super::{Error, Query};
use crate::{
    kubernetes::{self, Access, Condition},
    settings::values,
};

/// The addresses of the pods that are ready, and how many pods match at all.
pub(super) async fn addresses(query: &Query) -> Result<(Vec<IpAddr>, usize), Error> {
    let [kubeconfig, namespace, labels, fields, host_network] =
        query.only(["kubeconfig", "namespace", "label_selector", "field_selector", "host_network"])?;
    let host_network = (host_network.map_or(Ok(false), values::boolean))
        .map_err(|_| Error::Query("host_network must be true or false".into()))?;
    let namespace = values::object_name(namespace.unwrap_or("default"))
        .map_err(|_| Error::Query("namespace must be a Kubernetes name: use a-z, 0-9 and -".into()))?;
    let client = Access { kubeconfig: kubeconfig.map(PathBuf::from), ..Access::default() }.client().await?;
    let params = ListParams {
        label_selector: labels.map(Into::into),
        field_selector: fields.map(Into::into),
        ..Default::default()
    };
    let mut ips = Vec::new();
    let mut matching = 0;
    let keep = |Pod { status }| {
        matching += 1;
        let unready =
            status.conditions.iter().any(|condition| condition.r#type == "Ready" && condition.status != "True");
        let ip = if host_network { status.host_ip } else { status.pod_ip };
        ips.extend(ip.parse::<IpAddr>().ok().filter(|_| status.phase == "Running" && !unready));
    };
    kubernetes::list_all(&client, &format!("/api/v1/namespaces/{namespace}/pods"), params, keep).await?;
    Ok((ips, matching))
}

/// A pod's spec is most of its bytes, and is skipped.
#[derive(Deserialize)]
struct Pod {
    #[serde(default)]
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    phase: String,
    conditions: Vec<Condition>,
    #[serde(rename = "podIP")]
    pod_ip: String,
    #[serde(rename = "hostIP")]
    host_ip: String,
}
