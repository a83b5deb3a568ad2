//! The operator's settings for NodeBalancers.

use ipnet::IpNet;

use crate::{decision::policy::Selector, model::balancing::Kind};

#[derive(Clone, Debug)]
#[expect(clippy::struct_excessive_bools, reason = "each is a flag of its own")]
pub struct Options {
    pub prefix: String,
    /// The first tag of every NodeBalancer. It may be empty.
    pub cluster_name: String,
    pub tags: Vec<String>,
    pub region: Option<String>,
    pub kind: Kind,
    pub hostname_only: bool,
    pub ipv6_ingress: bool,
    pub ipv6_backends: bool,
    pub vpc_backends: bool,
    /// The first of `--vpc-names` or `--vpc-ids`.
    pub vpc: Option<Selector>,
    /// The first of `--subnet-names` or `--subnet-ids`.
    pub cluster_subnet: Option<Selector>,
    pub backend_subnet: Option<Selector>,
    pub backend_range: Option<IpNet>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            prefix: "ccm".into(),
            cluster_name: "kubernetes".into(),
            tags: Vec::new(),
            region: None,
            kind: Kind::Common,
            hostname_only: false,
            ipv6_ingress: false,
            ipv6_backends: false,
            vpc_backends: true,
            vpc: None,
            cluster_subnet: None,
            backend_subnet: None,
            backend_range: None,
        }
    }
}

impl Options {
    pub const MAX_TAG_LENGTH: usize = 50;

    /// The tags that every NodeBalancer has.
    pub fn common_tags(&self) -> impl Iterator<Item = &str> {
        std::iter::once(&self.cluster_name).chain(&self.tags).map(String::as_str).filter(|tag| !tag.is_empty())
    }
}
