mod allocation;
mod routes;

use ipnet::Ipv4Net;

use crate::{
    model::{Subnet, Vpc},
    nodes::rules::{Policy, policy::Selector},
};

const SUBNET: Subnet = Subnet { vpc: 7, id: 70 };
const SIBLING_SUBNET: Subnet = Subnet { vpc: 7, id: 71 };
const OTHER_VPC: Subnet = Subnet { vpc: 9, id: 90 };

fn net(text: &str) -> Ipv4Net {
    text.parse().unwrap()
}

/// Separated by spaces.
fn nets(text: &str) -> Vec<Ipv4Net> {
    text.split_whitespace().map(net).collect()
}

fn vpcs() -> Vec<Vpc> {
    vec![
        Vpc { id: 7, label: "cluster".into(), subnets: vec![(70, "default".into()), (71, "other".into())] },
        Vpc { id: 9, label: "storage".into(), subnets: vec![(90, "default".into())] },
    ]
}

fn policy() -> Policy {
    Policy { vpcs: vec![Selector::Name("cluster".into())], subnets: vec![Selector::Id(70)], ..Policy::default() }
}
