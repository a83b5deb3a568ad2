//! Carries out a change. Every request is guarded by the resource version that the change was decided on.

use std::{sync::Arc, time::Duration};

use futures::future::LocalBoxFuture;
use ipnet::IpNet;
use k8s_openapi::api::core::v1::Node as NodeResource;
use kube::{
    Api, Client,
    api::{DeleteParams, Patch, Preconditions},
};
use serde_json::{Value, json};

use super::rules::Change;
use crate::{
    kubernetes::{Error, Key, Superseded, call_within, patch::patch_version_as},
    model::{InstanceId, Node, Provider},
    pod_network::kubernetes::{put_awaiting_route, put_pod_cidrs},
    runtime::drain,
};

/// The proof for a deletion goes stale, so it is gathered again rather than retried for long.
const DELETE_DEADLINE: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    Change(Change),
    /// Because this instance is gone.
    Delete(InstanceId),
}

pub struct Write {
    name: Arc<str>,
    version: Box<str>,
    requests: Requests,
}

enum Requests {
    /// The status goes first, so that no Node is schedulable before it has addresses.
    Patch {
        status: Option<Value>,
        object: Option<Value>,
    },
    Delete {
        uid: Box<str>,
    },
}

/// Awaited just before the patch of the spec.
pub type PodCidrs<'a> = LocalBoxFuture<'a, Option<Vec<IpNet>>>;

pub struct Written {
    pub superseded: Superseded,
    pub result: Result<(), Error>,
}

impl Write {
    pub fn new(node: &Node, version: &str, action: &Action) -> Self {
        let requests = match action {
            Action::Change(change) => patches(node, change),
            Action::Delete(_) => Requests::Delete { uid: node.uid.clone() },
        };
        Self { name: node.name.clone(), version: version.into(), requests }
    }

    /// Also sets `NetworkUnavailable`, in the first request, so that no pod lands on the Node before its route exists.
    pub fn await_route(&mut self) {
        if let Requests::Patch { status, object } = &mut self.requests {
            let status = status.get_or_insert_with(|| take_metadata(object).unwrap_or_default());
            put_awaiting_route(status);
        }
    }

    pub async fn send(self, client: Client, pod_cidrs: Option<PodCidrs<'_>>) -> Written {
        let _hold = drain::hold();
        let mut superseded = Superseded::default();
        let result = self.run(&client, pod_cidrs, &mut superseded).await;
        Written { superseded, result }
    }

    async fn run(
        self,
        client: &Client,
        mut pod_cidrs: Option<PodCidrs<'_>>,
        superseded: &mut Superseded,
    ) -> Result<(), Error> {
        let Self { name, mut version, requests } = self;
        match requests {
            Requests::Patch { mut status, mut object } => {
                // The labels must land before a block is sent: they tell the next leader that one may be on its way.
                if pod_cidrs.is_some() && status.is_none() {
                    status = take_metadata(&mut object);
                }
                for (subresource, patch) in [(Some("status"), status), (None, object)] {
                    let Some(mut patch) = patch else { continue };
                    if let Some(offer) = pod_cidrs.take_if(|_| subresource.is_none())
                        && let Some(blocks) = offer.await
                    {
                        put_pod_cidrs(&mut patch, &blocks);
                    }
                    superseded.add(&version);
                    // Only a strategic patch can set one condition and leave kubelet's alone.
                    let kind = if patch["status"]["conditions"].is_null() { Patch::Merge } else { Patch::Strategic };
                    let key = Key::new("", &name);
                    version =
                        patch_version_as::<NodeResource>(kind, client, &key, subresource, &version, patch).await?;
                    superseded.remove(&version);
                }
            }
            Requests::Delete { uid } => {
                superseded.add(&version);
                let preconditions = Preconditions { uid: Some(uid.into()), resource_version: Some(version.into()) };
                let params = DeleteParams::default().preconditions(preconditions);
                call_within(DELETE_DEADLINE, Api::<NodeResource>::all(client.clone()).delete(&name, &params)).await?;
            }
        }
        Ok(())
    }
}

/// Moves the labels and annotations of a patch into one of their own.
fn take_metadata(patch: &mut Option<Value>) -> Option<Value> {
    Some(json!({ "metadata": patch.as_mut()?.as_object_mut()?.remove("metadata")? }))
}

/// JSON merge patches, which replace a list whole. The status subresource takes metadata too, but no spec.
fn patches(node: &Node, change: &Change) -> Requests {
    let mut status = change.addresses.as_ref().map(|addresses| {
        let hostname = change.hostname.iter().map(|name| json!({ "type": "Hostname", "address": name }));
        let list: Value = addresses.iter().map(|address| json!(address)).chain(hostname).collect();
        json!({ "status": { "addresses": list } })
    });
    let mut object = None::<Value>;
    for (field, value) in &change.fields {
        let patch = status.as_mut().unwrap_or_else(|| object.get_or_insert_default());
        patch["metadata"][if field.is_label() { "labels" } else { "annotations" }][field.key()] = json!(value);
    }
    if let Some(id) = change.provider {
        object.get_or_insert_default()["spec"]["providerID"] = Provider::format(id).into();
    }
    if let Some(taints) = change.taints(node) {
        object.get_or_insert_default()["spec"]["taints"] = json!(taints);
    }
    Requests::Patch { status, object }
}
