//! The pod network's writes to a Node.

use ipnet::IpNet;
use k8s_openapi::jiff::Timestamp;
use kube::{
    Api, Client,
    api::{Patch, PatchParams},
};
use serde_json::{Value, json};

use super::{Error, Key, NodeObject, call, patch_version};
use crate::{
    model::{Node, node::NetworkCondition},
    runtime::drain,
};

const FENCE: &str = "node.k8s.linode.com/pod-cidr-fence";

/// Adds to a merge patch of a Node.
pub(super) fn put_pod_cidrs(patch: &mut Value, blocks: &[IpNet]) {
    patch["spec"]["podCIDR"] = json!(blocks.first());
    patch["spec"]["podCIDRs"] = json!(blocks);
}

/// Guarded by the resource version, which [`fence`] relies on.
pub async fn set_pod_cidrs(client: &Client, name: &str, version: &str, blocks: &[IpNet]) -> Result<(), Error> {
    let mut patch = Value::Null;
    put_pod_cidrs(&mut patch, blocks);
    patch_version::<NodeObject>(client, &Key::new("", name), None, version, patch).await.map(drop)
}

/// Moves the Node past `version`, so that no write that was guarded by it can still land. Returns the Node as it is then.
pub async fn fence(client: &Client, name: &str, version: &str) -> Result<Node, Error> {
    let _hold = drain::hold();
    let patch = Patch::Merge(json!({ "metadata": { "annotations": { FENCE: version } } }));
    let fenced = call(Api::<NodeObject>::all(client.clone()).patch(name, &PatchParams::default(), &patch)).await?;
    Ok(fenced.into_parts().0)
}

/// A strategic patch merges conditions by type, so it leaves kubelet's alone and needs no resource version.
pub async fn set_network_condition(client: &Client, node: &Node, wanted: &NetworkCondition) -> Result<(), Error> {
    let (status, reason, message) = match wanted {
        NetworkCondition::Absent => return Ok(()),
        NetworkCondition::Available => ("False", "RouteCreated", "The pod CIDR is routed to the VPC interface"),
        NetworkCondition::Unavailable(cause) => ("True", "NoRouteCreated", &**cause),
    };
    let now = Timestamp::now().strftime("%Y-%m-%dT%H:%M:%SZ").to_string();
    let mut condition = json!({
        "type": "NetworkUnavailable", "status": status, "reason": reason, "message": message, "lastHeartbeatTime": now,
    });
    if std::mem::discriminant(wanted) != std::mem::discriminant(&node.network) {
        condition["lastTransitionTime"] = now.into();
    }
    let patch = Patch::Strategic(json!({ "metadata": { "uid": node.uid }, "status": { "conditions": [condition] } }));
    let _hold = drain::hold();
    let nodes = Api::<NodeObject>::all(client.clone());
    call(nodes.patch_status(&node.name, &PatchParams::default(), &patch)).await.map(drop)
}
