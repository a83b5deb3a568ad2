//! The region of a new NodeBalancer, and the networks on its two sides.

use std::collections::BTreeSet;

use super::{Member, Path, Problem, Reason, Scene, annotations::describe, backends::no_backends, problem::some_of};
use crate::{load_balancers::model::VpcLink, model::Vpc, nodes::rules::policy::Selector};

/// The name that the Go CCM looks for when no flag gives one.
const DEFAULT_SUBNET: &str = "default";

fn counting<'a>(scene: &Scene<'a>) -> impl Iterator<Item = &'a Member> {
    let selector = scene.desired.selector.clone().unwrap_or_default();
    scene.members.values().filter(move |member| member.counts(&selector))
}

/// `None` while no Node's instance is known.
pub(super) fn region<'a>(scene: &Scene<'a>) -> Result<Option<&'a str>, Problem> {
    if let Some(region) = &scene.options.region {
        return Ok(Some(region));
    }
    let regions = Vec::from_iter(BTreeSet::from_iter(counting(scene).filter_map(Member::region)));
    match regions[..] {
        [only] => Ok(Some(only)),
        [] if scene.members.values().any(Member::is_unknown) => Ok(None),
        [] => {
            let selector = scene.desired.selector.clone().unwrap_or_default();
            Err(no_backends(scene, |member| member.absence(&selector)))
        }
        _ => Err(Problem::new(
            Reason::NoRegion,
            format!("the Nodes are in {}. Set LINODE_REGION, or a node-selector on the Service", some_of(&regions)),
        )),
    }
}

/// The kind of backend that annotations or flags ask for, if they do.
pub(super) fn asked_path(scene: &Scene<'_>) -> Result<Option<Path>, Problem> {
    let (desired, options) = (scene.desired, scene.options);
    if desired.ipv6_backends.unwrap_or(options.ipv6_backends) {
        return Ok(Some(Path::Ipv6));
    }
    if !options.vpc_backends {
        return Ok(Some(Path::Private));
    }
    if desired.backend.vpc.is_none() && desired.backend.subnet.is_none() {
        return Ok(flagged_subnet(scene)?.map(Path::Subnet));
    }
    let vpc = desired.backend.vpc.as_ref().or(options.vpc.as_ref());
    let by_name = options.cluster_subnet.as_ref().filter(|subnet| matches!(subnet, Selector::Name(_)));
    subnet_id(vpc, desired.backend.subnet.as_ref().or(by_name), &scene.account.vpcs).map(|id| Some(Path::Subnet(id)))
}

fn flagged_subnet(scene: &Scene<'_>) -> Result<Option<u64>, Problem> {
    let options = scene.options;
    if options.vpc.is_none() && options.backend_subnet.is_none() {
        return Ok(None);
    }
    let subnet = options.backend_subnet.as_ref().or(options.cluster_subnet.as_ref());
    subnet_id(options.vpc.as_ref(), subnet, &scene.account.vpcs).map(Some)
}

/// Linode private addresses, unless no Node has one and they all share one subnet.
pub(super) fn natural_path(scene: &Scene<'_>, region: &str) -> Path {
    let members = Vec::from_iter(counting(scene).filter(|member| member.region() == Some(region)));
    let have = |path: Path| members.iter().filter(|member| member.paths().any(|own| own == path)).count();
    let subnets = members.first().into_iter().flat_map(|member| member.paths()).filter_map(Path::subnet);
    let shared = BTreeSet::from_iter(subnets.filter(|id| have(Path::Subnet(*id)) == members.len()));
    match shared.first() {
        Some(id) if shared.len() == 1 && have(Path::Private) == 0 => Path::Subnet(*id),
        _ => Path::Private,
    }
}

pub(super) fn backend_link(scene: &Scene<'_>, subnet: u64) -> VpcLink {
    let link = VpcLink { subnet, ..VpcLink::default() };
    if scene.desired.backend.ipv4.is_some() {
        return VpcLink { ipv4: scene.desired.backend.ipv4, ..link };
    }
    // The flag's range lies in the flags' subnet, and Linode would refuse it in another.
    let elsewhere = matches!(flagged_subnet(scene), Ok(Some(flagged)) if flagged != subnet);
    let range = scene.options.backend_range.filter(|_| !elsewhere);
    VpcLink { ipv4: range, cut: range.is_some(), ..link }
}

pub(super) fn frontend_subnet(scene: &Scene<'_>) -> Result<Option<u64>, Problem> {
    let side = &scene.desired.frontend;
    side.subnet.as_ref().map(|subnet| subnet_id(side.vpc.as_ref(), Some(subnet), &scene.account.vpcs)).transpose()
}

fn subnet_id(vpc: Option<&Selector>, subnet: Option<&Selector>, vpcs: &[Vpc]) -> Result<u64, Problem> {
    let unknown = |message: String| Problem::new(Reason::InvalidAnnotation, message);
    if let Some(Selector::Id(id)) = subnet {
        return Ok(*id);
    }
    let default = Selector::Name(DEFAULT_SUBNET.into());
    let wanted = subnet.unwrap_or(&default);
    let Some(selector) = vpc else {
        let name = describe(wanted);
        return Err(unknown(format!("subnet {name} is in no named VPC. Set backend-vpc-name or --vpc-names")));
    };
    let Some(vpc) = vpcs.iter().find(|vpc| selector.selects(vpc.id, Some(&vpc.label))) else {
        return Err(unknown(format!("the token sees no VPC {}. Correct the annotation or flag", describe(selector))));
    };
    let named = vpc.subnets.iter().find(|(id, label)| wanted.selects(*id, Some(label)));
    let only = vpc.subnets.first().filter(|_| subnet.is_none() && vpc.subnets.len() == 1);
    named.or(only).map(|(id, _)| *id).ok_or_else(|| {
        let names = some_of(&Vec::from_iter(vpc.subnets.iter().map(|(_, label)| label.escape_debug())));
        unknown(format!("VPC {} has no subnet {}. Name one of: {names}", describe(selector), describe(wanted)))
    })
}
