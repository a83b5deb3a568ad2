//! The one way in which objects are changed.

use http::{HeaderValue, header::ACCEPT};
use kube::{
    Client, Resource,
    api::{Patch, PatchParams},
    core::Request,
};
use serde::Deserialize;
use serde_json::Value;

use super::{Error, Key, call};
use crate::runtime::drain;

/// Spares the server encoding the whole object in each reply.
const METADATA_ONLY: HeaderValue =
    HeaderValue::from_static("application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1");

#[derive(Deserialize)]
struct Reply {
    metadata: Metadata,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    resource_version: Box<str>,
}

/// Sends a JSON merge patch that the server applies only to this `version` of the object.
///
/// Returns the new version. It is the same one if the patch changed nothing, and then no watch event follows.
pub async fn patch_version<K: Resource<DynamicType = ()>>(
    client: &Client,
    key: &Key,
    subresource: Option<&str>,
    version: &str,
    patch: Value,
) -> Result<Box<str>, Error> {
    patch_version_as::<K>(Patch::Merge, client, key, subresource, version, patch).await
}

/// [`patch_version`] for any kind of patch.
pub async fn patch_version_as<K: Resource<DynamicType = ()>>(
    kind: fn(Value) -> Patch<Value>,
    client: &Client,
    key: &Key,
    subresource: Option<&str>,
    version: &str,
    mut patch: Value,
) -> Result<Box<str>, Error> {
    let _hold = drain::hold();
    patch["metadata"]["resourceVersion"] = version.into();
    let namespace = Some(&*key.namespace).filter(|namespace| !namespace.is_empty());
    let objects = Request::new(K::url_path(&(), namespace));
    let (params, patch) = (PatchParams::default(), kind(patch));
    let request = match subresource {
        Some(subresource) => objects.patch_subresource(subresource, &key.name, &params, &patch),
        None => objects.patch(&key.name, &params, &patch),
    };
    // The request holds it as text now, in a fraction of the memory.
    drop(patch);
    let mut request = request.map_err(kube::Error::BuildRequest)?;
    request.headers_mut().insert(ACCEPT, METADATA_ONLY);
    let reply: Reply = call(client.request(request)).await?;
    Ok(reply.metadata.resource_version)
}
