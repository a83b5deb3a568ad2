//! The Go CCM's flags and variables for NodeBalancers. They are accepted while the controller is off, too.

use super::{
    model::{Class, Kind},
    rules::{Options, PodRanges, labels},
};
use crate::{
    model::selector::is_qualified_name,
    nodes::rules::{Policy, policy::Selector},
    service_addresses::rules as service,
    settings::{Environment, Mistakes, values},
};

/// Leaves room in a label of 32 for a dash and 12 digits.
const LONGEST_PREFIX: usize = 19;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Load balancers")]
pub struct LoadBalancerFlags {
    /// Serve the Services of this loadBalancerClass, and not those without one
    #[arg(long, value_name = "NAME", default_value = "", hide_default_value = true)]
    load_balancer_class: String,
    /// The first tag of every NodeBalancer
    #[arg(long, value_name = "NAME", default_value = "kubernetes")]
    cluster_name: String,
    /// What the labels of new NodeBalancers start with
    #[arg(long, value_name = "TEXT", default_value = "ccm")]
    nodebalancer_prefix: String,
    /// More tags for every NodeBalancer
    #[arg(long, value_name = "TAGS")]
    nodebalancer_tags: Vec<String>,
    /// common, premium or premium_40gb
    #[arg(long, value_name = "TYPE", default_value = "common")]
    default_nodebalancer_type: String,
    /// Publish the NodeBalancer's IPv6 address on the Service too
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true)]
    #[arg(default_value = "false", default_missing_value = "true")]
    enable_ipv6_for_loadbalancers: String,
    /// New NodeBalancers send to the Nodes' public IPv6 addresses
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true)]
    #[arg(default_value = "false", default_missing_value = "true")]
    enable_ipv6_for_nodebalancer_backends: String,
    /// New NodeBalancers never send to VPC addresses
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true)]
    #[arg(default_value = "false", default_missing_value = "true")]
    disable_nodebalancer_vpc_backends: String,
    /// The range from which each NodeBalancer in the VPC takes its /30
    #[arg(long, value_name = "CIDR", default_value = "", hide_default_value = true)]
    nodebalancer_backend_ipv4_subnet: String,
    /// The VPC subnet of the backends [default: the first of --subnet-names]
    #[arg(long, value_name = "LABEL", default_value = "", hide_default_value = true)]
    nodebalancer_backend_ipv4_subnet_name: String,
    /// The same, by ID
    #[arg(long, value_name = "ID", default_value = "", hide_default_value = true)]
    nodebalancer_backend_ipv4_subnet_id: String,
    /// With cilium-bgp, Services that have a shared IP from the Go CCM are left as they are
    #[arg(long, value_name = "TYPE", default_value = "", hide = true)]
    load_balancer_type: String,
}

impl LoadBalancerFlags {
    pub fn parse(
        &self,
        policy: &Policy,
        pod_ranges: Option<PodRanges>,
        environment: &Environment,
        m: &mut Mistakes,
    ) -> Options {
        let defaults = Options::default();
        let mut switch = |name, text| m.check(name, values::boolean(text)) == Some(true);
        let hostname_only = environment.get("LINODE_HOSTNAME_ONLY_INGRESS").unwrap_or("false");
        let kinds = [("common", Kind::Common), ("premium", Kind::Premium), ("premium_40gb", Kind::Premium40Gb)];
        Options {
            hostname_only: switch("LINODE_HOSTNAME_ONLY_INGRESS", hostname_only),
            ipv6_ingress: switch("--enable-ipv6-for-loadbalancers", &self.enable_ipv6_for_loadbalancers),
            ipv6_backends: switch(
                "--enable-ipv6-for-nodebalancer-backends",
                &self.enable_ipv6_for_nodebalancer_backends,
            ),
            vpc_backends: !switch("--disable-nodebalancer-vpc-backends", &self.disable_nodebalancer_vpc_backends),
            class: Class(optional(m, "--load-balancer-class", &self.load_balancer_class, class)),
            prefix: optional(m, "--nodebalancer-prefix", &self.nodebalancer_prefix, prefix).unwrap_or(defaults.prefix),
            cluster_name: optional(m, "--cluster-name", &self.cluster_name, tag).unwrap_or_default(),
            tags: m.list("--nodebalancer-tags", &self.nodebalancer_tags, tag),
            region: environment.get("LINODE_REGION").map(str::to_lowercase),
            kind: optional(m, "--default-nodebalancer-type", &self.default_nodebalancer_type, |text| {
                values::lookup("type", &kinds, text)
            })
            .unwrap_or(defaults.kind),
            pod_ranges,
            had_shared_ips: self.load_balancer_type.trim().eq_ignore_ascii_case("cilium-bgp"),
            vpc: policy.vpcs.first().cloned(),
            cluster_subnet: policy.subnets.first().cloned(),
            backend_subnet: self.backend_subnet(m),
            backend_range: optional(
                m,
                "--nodebalancer-backend-ipv4-subnet",
                &self.nodebalancer_backend_ipv4_subnet,
                range,
            ),
        }
    }

    fn backend_subnet(&self, m: &mut Mistakes) -> Option<Selector> {
        let flag = "--nodebalancer-backend-ipv4-subnet";
        let id = |text: &str| text.parse::<u64>().map_err(|_| format!("{text:?} is not a numeric ID"));
        // As in Go, 0 means unset.
        let id = optional(m, &format!("{flag}-id"), &self.nodebalancer_backend_ipv4_subnet_id, id).filter(|id| *id > 0);
        let name = Some(self.nodebalancer_backend_ipv4_subnet_name.trim()).filter(|name| !name.is_empty());
        if id.is_some() && name.is_some() {
            m.add(format_args!("{flag}-id and {flag}-name: give only one of the two"));
        }
        id.map(Selector::Id).or(name.map(|name| Selector::Name(name.into())))
    }
}

/// Charts render an unset value as an empty one.
fn optional<T>(m: &mut Mistakes, name: &str, text: &str, parse: impl Fn(&str) -> Result<T, String>) -> Option<T> {
    Some(text.trim()).filter(|text| !text.is_empty()).and_then(|text| m.check(name, parse(text)))
}

fn class(text: &str) -> Result<String, String> {
    if text == service::CLASS {
        return Err(format!("{text:?} is the class of the service-addresses controller. Choose another"));
    }
    if !is_qualified_name(text) {
        return Err(format!("{text:?} is no class that a Service can have. Write it like example.com/trial"));
    }
    Ok(text.into())
}

fn prefix(text: &str) -> Result<String, String> {
    let valid = text.len() <= LONGEST_PREFIX && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '-' || c == '_');
    valid.then(|| text.into()).ok_or_else(|| format!("{text:?} is not up to {LONGEST_PREFIX} letters, digits, - and _"))
}

fn tag(text: &str) -> Result<String, String> {
    if labels::is_ownership_tag(text) {
        return Err(format!("{text:?} is a tag that says whose a NodeBalancer is. Choose another"));
    }
    let fits = text.chars().count() <= Options::MAX_TAG_LENGTH;
    fits.then(|| text.into())
        .ok_or_else(|| format!("{text:?} is over the {} characters of a tag", Options::MAX_TAG_LENGTH))
}

fn range(text: &str) -> Result<ipnet::IpNet, String> {
    let range = values::cidr(text).ok().filter(|range| range.addr().is_ipv4() && range.prefix_len() <= 30);
    range
        .map(|range| range.trunc())
        .ok_or_else(|| format!("{text:?} is not an IPv4 network of /30 or more, like 10.100.0.0/24"))
}
