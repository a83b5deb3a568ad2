//! What we keep of a CertificateSigningRequest, and how it is approved.

use k8s_openapi::api::certificates::v1::CertificateSigningRequest;
use kube::{Api, Client};
use serde_json::json;

use crate::{
    certificates::{model::SigningRequest, pkcs10, rules::Application},
    kubernetes::{self, Key, Mirror, Versioned, Watch},
};

const SIGNER: &str = "kubernetes.io/kubelet-serving";
const ONLY_OUR_SIGNER: &str = "spec.signerName=kubernetes.io/kubelet-serving";

/// A request to our signer that nobody has approved or denied.
#[derive(PartialEq)]
pub struct Undecided {
    pub version: Box<str>,
    pub application: Application,
}

pub type Requests = Mirror<Undecided>;

impl Versioned for Undecided {
    fn version(&self) -> &str {
        &self.version
    }
}

pub fn follow(client: Client) -> Requests {
    Mirror::new(Watch { fields: Some(ONLY_OUR_SIGNER), ..Watch::default() }.follow(Api::all(client)), undecided)
}

fn undecided(CertificateSigningRequest { metadata, spec, status }: CertificateSigningRequest) -> Option<Undecided> {
    // Approving replaces the list of conditions, so a request with one of any kind is someone else's business.
    let has_conditions = status.and_then(|status| status.conditions).is_some_and(|conditions| !conditions.is_empty());
    if spec.signer_name != SIGNER || has_conditions {
        return None;
    }
    let request = SigningRequest {
        user: spec.username.unwrap_or_default(),
        groups: spec.groups.unwrap_or_default(),
        usages: spec.usages.unwrap_or_default(),
        contents: pkcs10::read(&spec.request.0),
    };
    Some(Undecided { version: metadata.resource_version?.into(), application: Application::of(request) })
}

/// The version keeps the approval from landing on a request that has been denied or replaced meanwhile.
pub async fn approve(client: Client, key: Key, version: Box<str>) -> Result<Box<str>, kubernetes::Error> {
    let condition = json!({
        "type": "Approved",
        "status": "True",
        "reason": "NamesVerified",
        "message": "linode-node-ccm found that every name and address belongs to the requesting Node.",
    });
    let patch = json!({ "status": { "conditions": [condition] } });
    kubernetes::patch_version::<CertificateSigningRequest>(&client, &key, Some("approval"), &version, patch).await?;
    Ok(version)
}
