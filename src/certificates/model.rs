//! A request for a kubelet serving certificate.

use std::net::IpAddr;

/// Kubelet's requests are under 1 KiB, and one with an RSA key of 8,192 bits is about 3 KiB.
pub const MAX_REQUEST_BYTES: usize = 16 * 1024;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SigningRequest {
    /// The API server fills in the user and the groups, so they cannot be forged.
    pub user: String,
    pub groups: Vec<String>,
    pub usages: Vec<String>,
    pub contents: Result<Contents, Flaw>,
}

/// Everything that a well-formed request, signed with its own key, would put in the certificate.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Contents {
    pub common_name: String,
    pub organization: String,
    pub dns_names: Vec<String>,
    pub ips: Vec<IpAddr>,
}

/// Why the PEM text is not a request such as kubelet makes.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Flaw {
    #[error("it is larger than {MAX_REQUEST_BYTES} bytes")]
    TooLarge,
    #[error("it is not exactly one well-formed PKCS #10 request")]
    Malformed,
    #[error("its signature is wrong, or its key is not ECDSA P-256, P-384, Ed25519 or RSA of at least 2,048 bits")]
    Signature,
    #[error("its subject is not one common name and one organization")]
    Subject,
    #[error("it repeats an extension, or has attributes other than one list of extensions")]
    Ambiguous,
    #[error("it asks for the CA bit")]
    Authority,
    #[error("it asks for {0}")]
    Unwanted(&'static str),
}
