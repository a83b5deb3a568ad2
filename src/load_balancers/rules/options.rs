//! The operator's settings for NodeBalancers.

use ipnet::IpNet;

use crate::{
    load_balancers::model::{Class, Kind},
    nodes::rules::policy::Selector,
};

#[derive(Clone, Debug)]
#[expect(clippy::struct_excessive_bools, reason = "each is a flag of its own")]
pub struct Options {
    /// Of the Services that we serve.
    pub class: Class,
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
    pub pod_ranges: Option<PodRanges>,
    /// The Go CCM gave out shared IPs here, under `--load-balancer-type=cilium-bgp`.
    pub had_shared_ips: bool,
}

/// Where pods get their addresses. That is often the whole subnet, so a backend range may lie inside.
#[derive(Clone, Copy, Debug)]
pub struct PodRanges {
    pub cluster: IpNet,
    /// The prefix length of one Node's block.
    pub block_length: u8,
}

impl PodRanges {
    /// Whether `range` takes more than one Node's block, or all that there is.
    pub(super) fn would_lose_much_to(self, range: IpNet) -> bool {
        range.contains(&self.cluster) || (self.cluster.contains(&range) && range.prefix_len() < self.block_length)
    }
}

impl Default for Options {
    fn default() -> Self {
        Self {
            class: Class::default(),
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
            pod_ranges: None,
            had_shared_ips: false,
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
