//! CertificateSigningRequests, as a kubelet files them.

use anyhow::Result;
use http::HeaderValue;
use k8s_openapi::{
    ByteString,
    api::certificates::v1::{CertificateSigningRequest, CertificateSigningRequestSpec},
};
use kube::{Client, api::ObjectMeta};
use serde_json::Value;

use super::pkcs10::Pkcs10;

pub const SIGNING_REQUESTS: &str = "/apis/certificates.k8s.io/v1/certificatesigningrequests";
pub const KUBELET_ROLE: &str = "tests/fixtures/kubelet-rbac.yaml";
pub const APPROVER_ROLE: &str = "manifests/components/serving-csr-approver/rbac.yaml";

/// For a serving certificate with these DNS names and IP addresses.
pub fn signing_request(name: &str, node: &str, names: &[&str]) -> CertificateSigningRequest {
    CertificateSigningRequest {
        metadata: ObjectMeta { name: Some(name.into()), ..ObjectMeta::default() },
        spec: CertificateSigningRequestSpec {
            request: ByteString(Pkcs10::kubelet(node, names).pem().into()),
            signer_name: "kubernetes.io/kubelet-serving".into(),
            usages: Some(vec!["digital signature".into(), "server auth".into()]),
            username: Some(format!("system:node:{node}")),
            groups: Some(vec!["system:nodes".into()]),
            ..Default::default()
        },
        status: None,
    }
}

/// The API server sets the user and groups itself, so the administrator's `client` impersonates those in the spec.
pub async fn file(client: &Client, request: &CertificateSigningRequest) -> Result<()> {
    let mut post = http::Request::post(SIGNING_REQUESTS)
        .header("Content-Type", "application/json")
        .header("Impersonate-User", request.spec.username.as_deref().unwrap_or_default())
        .body(serde_json::to_vec(request)?)?;
    for group in request.spec.groups.iter().flatten() {
        post.headers_mut().append("Impersonate-Group", HeaderValue::from_str(group)?);
    }
    client.request::<Value>(post).await?;
    Ok(())
}

/// The types of its conditions.
pub fn conditions(request: &CertificateSigningRequest) -> Vec<&str> {
    let conditions = request.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.map(|condition| condition.type_.as_str()).collect()
}
