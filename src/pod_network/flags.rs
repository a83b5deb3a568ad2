//! The flags of pod CIDRs and routes, under the Go CCM's names.

use std::ops::RangeInclusive;

use ipnet::{IpNet, Ipv4Net};

use super::rules::{BlockSizes, PodNetwork, ipv6};
use crate::{
    load_balancers::rules::PodRanges,
    nodes::rules::Policy,
    settings::{Controllers, Mistakes, values},
};

const DEFAULT_IPV4_SIZE: u8 = 24;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Pod network")]
pub struct PodNetworkFlags {
    /// The IPv4 network of all pods
    #[arg(long, value_name = "CIDR")]
    cluster_cidr: Vec<String>,
    /// Prefix length of each Node's IPv4 pod CIDR
    #[arg(long, value_name = "BITS", default_value = "24", allow_hyphen_values = true)]
    node_cidr_mask_size_ipv4: String,
    /// Prefix length of each Node's IPv6 pod CIDR
    #[arg(long, value_name = "BITS", default_value = "112", allow_hyphen_values = true)]
    node_cidr_mask_size_ipv6: String,
    /// Give Nodes only an IPv4 pod CIDR
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true)]
    #[arg(default_value = "false", default_missing_value = "true")]
    disable_ipv6_node_cidr_allocation: String,
}

impl PodNetworkFlags {
    /// With both controllers off, these flags are not looked at.
    pub fn parse(&self, controllers: Controllers, policy: &Policy, m: &mut Mistakes) -> Option<PodNetwork> {
        if !controllers.routes && !controllers.pod_cidrs {
            return None;
        }
        if controllers.routes && policy.vpcs.is_empty() {
            m.add("--enable-route-controller: name the cluster's VPC with --vpc-names or --vpc-ids");
        }
        let cluster_cidr = m.check("--cluster-cidr", self.cluster_cidr(controllers.pod_cidrs))?;
        let allocation = if controllers.pod_cidrs { Some(self.block_sizes(cluster_cidr, m)?) } else { None };
        Some(PodNetwork { cluster_cidr, routes: controllers.routes, allocation })
    }

    /// For NodeBalancers to keep clear of, even when somebody else runs the pod network.
    pub fn ranges(&self) -> Option<PodRanges> {
        let block_length = prefix_length(&self.node_cidr_mask_size_ipv4, DEFAULT_IPV4_SIZE, 1..=32).ok()?;
        Some(PodRanges { cluster: self.cluster_cidr(false).ok()?.into(), block_length })
    }

    fn cluster_cidr(&self, allocating: bool) -> Result<Ipv4Net, String> {
        let mut ipv4 = Vec::new();
        for entry in values::entries(&self.cluster_cidr) {
            match entry.parse() {
                Ok(IpNet::V4(network)) => ipv4.push(network.trunc()),
                Ok(IpNet::V6(_)) if !allocating => {}
                Ok(IpNet::V6(_)) => {
                    return Err(format!("leave out {entry}: IPv6 pod CIDRs are cut from each VPC interface's own /64"));
                }
                Err(_) => return Err(format!("{entry:?} is not a network; write it like 10.192.0.0/10")),
            }
        }
        ipv4.dedup();
        match ipv4[..] {
            [network] => Ok(network),
            _ => Err("routes and pod CIDR allocation need exactly one IPv4 network, like 10.192.0.0/10".into()),
        }
    }

    fn block_sizes(&self, cluster: Ipv4Net, m: &mut Mistakes) -> Option<BlockSizes> {
        let ipv4 = prefix_length(&self.node_cidr_mask_size_ipv4, DEFAULT_IPV4_SIZE, 1..=32).and_then(|size| {
            let fits = size >= cluster.prefix_len();
            fits.then_some(size).ok_or_else(|| format!("a /{size} does not fit in --cluster-cidr={cluster}"))
        });
        let ipv4 = m.check("--node-cidr-mask-size-ipv4", ipv4);
        let ipv4_only = values::boolean(&self.disable_ipv6_node_cidr_allocation);
        let ipv6 = if m.check("--disable-ipv6-node-cidr-allocation", ipv4_only)? {
            None
        } else {
            let size = prefix_length(&self.node_cidr_mask_size_ipv6, ipv6::DEFAULT_SIZE, ipv6::INTERFACE_PREFIX..=128);
            Some(m.check("--node-cidr-mask-size-ipv6", size)?)
        };
        Some(BlockSizes { ipv4: ipv4?, ipv6 })
    }
}

/// As in the Go CCM, 0 means the default.
fn prefix_length(text: &str, default: u8, allowed: RangeInclusive<u8>) -> Result<u8, String> {
    let digits = text.trim().trim_start_matches('/');
    match digits.parse() {
        Ok(0) => Ok(default),
        Ok(length) if allowed.contains(&length) => Ok(length),
        _ if text.trim().is_empty() => Ok(default),
        _ => Err(format!("{text:?} is not a prefix length from {} to {}", allowed.start(), allowed.end())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::settings::{Environment, Flags};

    fn resolve(arguments: &str) -> Result<Option<PodNetwork>, String> {
        let arguments: Vec<_> = arguments.split('|').collect();
        let settings = Flags::from_arguments(&arguments).and_then(|flags| flags.settings(&Environment::default()));
        settings.map(|settings| settings.rules.pod_network).map_err(|error| error.to_string())
    }

    #[test]
    fn values_are_read_as_people_and_charts_write_them() {
        for (flags, ipv4, ipv6) in [
            ("--cluster-cidr=10.192.0.0/10", 24, Some(112)),
            (
                "--cluster-cidr= 10.192.3.4/10,\r\n|--node-cidr-mask-size-ipv4=/26|--node-cidr-mask-size-ipv6= 64",
                26,
                Some(64),
            ),
            ("--cluster-cidr=10.192.0.0/10|--node-cidr-mask-size-ipv4=0|--node-cidr-mask-size-ipv6=", 24, Some(112)),
            ("--cluster-cidr=10.192.0.0/10|--disable-ipv6-node-cidr-allocation=True", 24, None),
        ] {
            let allocation = Some(BlockSizes { ipv4, ipv6 });
            let wanted = PodNetwork { cluster_cidr: "10.192.0.0/10".parse().unwrap(), routes: false, allocation };
            assert_eq!(resolve(&format!("--allocate-node-cidrs|{flags}")), Ok(Some(wanted)), "{flags}");
        }
        assert_eq!(resolve("--cluster-cidr=anything"), Ok(None));
        assert!(
            resolve("--enable-route-controller|--vpc-ids=7|--cluster-cidr=fd00::/48,10.0.0.0/8").unwrap().is_some()
        );
    }

    #[test]
    fn a_mistake_names_its_flag() {
        for (flags, wanted) in [
            ("--enable-route-controller|--cluster-cidr=10.0.0.0/8", "--vpc-names or --vpc-ids"),
            ("--enable-route-controller|--vpc-ids=7", "--cluster-cidr: routes and pod CIDR allocation need"),
            ("--allocate-node-cidrs|--cluster-cidr=10.0.0.0", "is not a network"),
            ("--allocate-node-cidrs|--cluster-cidr=10.0.0.0/16,10.1.0.0/16", "exactly one IPv4"),
            ("--allocate-node-cidrs|--cluster-cidr=10.0.0.0/16,fd00::/48", "leave out fd00::/48"),
            ("--allocate-node-cidrs|--cluster-cidr=10.0.0.0/25", "--node-cidr-mask-size-ipv4: a /24 does not fit"),
            ("--allocate-node-cidrs|--cluster-cidr=10.0.0.0/8|--node-cidr-mask-size-ipv4=33", "from 1 to 32"),
            ("--allocate-node-cidrs|--cluster-cidr=10.0.0.0/8|--node-cidr-mask-size-ipv6=56", "from 64 to 128"),
        ] {
            let error = resolve(flags).unwrap_err();
            assert!(error.contains(wanted), "{flags}: {error}");
        }
    }
}
