//! The pod network's writes to a Node.

use ipnet::IpNet;
use k8s_openapi::jiff::Timestamp;
use kube::{
    Api, Client,
    api::{Patch, PatchParams},
};
use serde_json::{Value, json};

use super::rules::NO_ROUTE_YET;
use crate::{
    kubernetes::{Error, Key, NodeObject, call, patch_version},
    model::{Node, node::NetworkCondition},
    runtime::drain,
};

pub const NO_ROUTE: &str = "NoRouteCreated";
const FENCE: &str = "node.k8s.linode.com/pod-cidr-fence";

/// Adds to a merge patch of a Node.
pub fn put_pod_cidrs(patch: &mut Value, blocks: &[IpNet]) {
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

/// Turns a merge patch of a new Node's status into a strategic one that also keeps pods away until the route exists.
pub fn put_awaiting_route(patch: &mut Value) {
    // A strategic patch would merge the addresses by type.
    if let Some(addresses) = patch["status"].get_mut("addresses").and_then(Value::as_array_mut) {
        addresses.push(json!({ "$patch": "replace" }));
    }
    let wanted = NetworkCondition::Unavailable(NO_ROUTE_YET.into());
    patch["status"]["conditions"] = json!([condition(&NetworkCondition::Absent, &wanted)]);
}

/// A strategic patch merges conditions by type, so it leaves kubelet's alone and needs no resource version.
pub async fn set_network_condition(client: &Client, node: &Node, wanted: &NetworkCondition) -> Result<(), Error> {
    let status = json!({ "conditions": [condition(&node.network, wanted)] });
    let patch = Patch::Strategic(json!({ "metadata": { "uid": node.uid }, "status": status }));
    let _hold = drain::hold();
    let nodes = Api::<NodeObject>::all(client.clone());
    call(nodes.patch_status(&node.name, &PatchParams::default(), &patch)).await.map(drop)
}

fn condition(present: &NetworkCondition, wanted: &NetworkCondition) -> Value {
    let (status, reason, message) = match wanted {
        NetworkCondition::Available => ("False", "RouteCreated", "The pod CIDR is routed to the VPC interface"),
        NetworkCondition::Unavailable(cause) => ("True", NO_ROUTE, &**cause),
        NetworkCondition::Absent | NetworkCondition::UnavailableByOthers => {
            return json!({ "type": "NetworkUnavailable", "$patch": "delete" });
        }
    };
    let now = Timestamp::now().strftime("%Y-%m-%dT%H:%M:%SZ").to_string();
    let mut condition = json!({
        "type": "NetworkUnavailable", "status": status, "reason": reason, "message": message, "lastHeartbeatTime": now,
    });
    if std::mem::discriminant(wanted) != std::mem::discriminant(present) {
        condition["lastTransitionTime"] = now.into();
    }
    condition
}
