//! The certificate of an `https` port. No message here holds any of the Secret's data.

use std::fmt::Write;

use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client};
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use rustls::{
    SignatureAlgorithm,
    crypto::ring::sign::any_supported_type,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};

use crate::{
    kubernetes::call,
    load_balancers::model::{Certificate, SecretError},
};

/// Uses `get`, since the Go CCM's role may neither list nor watch Secrets. The error names the fix.
pub async fn certificate(client: &Client, namespace: &str, name: &str) -> Result<Certificate, SecretError> {
    let secret = call(Api::<Secret>::namespaced(client.clone(), namespace).get(name)).await;
    let secret = secret.map_err(|error| match error.code() {
        Some(404) => "it does not exist. Create it in the Service's namespace".into(),
        Some(403) => format!("we may not read it. Grant `get` on Secrets in namespace {namespace}"),
        _ => error.to_string(),
    });
    read(secret.map_err(SecretError::Unavailable)?).map_err(SecretError::Invalid)
}

fn read(secret: Secret) -> Result<Certificate, String> {
    let data = secret.data.unwrap_or_default();
    let text = |key: &str| {
        let text = data.get(key).and_then(|bytes| str::from_utf8(&bytes.0).ok());
        text.ok_or_else(|| format!("it has no PEM text under {key}. Make it with `kubectl create secret tls`"))
    };
    parse(text("tls.crt")?, text("tls.key")?)
}

fn parse(chain: &str, key: &str) -> Result<Certificate, String> {
    let clean = |text: &str| text.trim_start_matches('\u{feff}').trim().replace("\r\n", "\n");
    let chain = clean(chain);
    let key = clean(key);
    let unreadable = "tls.crt does not start with a readable PEM certificate. Replace it";
    let leaf = CertificateDer::from_pem_slice(chain.as_bytes()).map_err(|_| unreadable)?;
    let (_, parsed) = x509_parser::parse_x509_certificate(&leaf).map_err(|_| unreadable)?;
    let signer = PrivateKeyDer::from_pem_slice(key.as_bytes()).ok().and_then(|der| any_supported_type(&der).ok());
    let signer = signer.ok_or(
        "tls.key is no usable private key. Give it in PEM, without a passphrase: RSA of 2048 to 4096 bits, P-256 or P-384",
    )?;
    if signer.public_key().is_none_or(|public| public.as_ref() != parsed.public_key().raw) {
        return Err("tls.key does not fit the first certificate in tls.crt. Store the matching pair".into());
    }
    let mut fingerprint = String::new();
    for byte in digest(&SHA1_FOR_LEGACY_USE_ONLY, &leaf).as_ref() {
        _ = write!(fingerprint, "{byte:02x}");
    }
    Ok(Certificate { chain, key: key.into(), fingerprint, is_rsa: signer.algorithm() == SignatureAlgorithm::RSA })
}
