//! What the Go CCM would do to a Service that this program serves, for users who may go back to it.
//!
//! It reads values more strictly, knows fewer settings, and takes any firewall on a NodeBalancer for its own. After
//! one error it leaves the rest of the Service alone, so that its backends no longer follow the Nodes.

mod access;
mod ports;
mod values;

use std::{collections::BTreeMap, net::IpAddr, sync::Arc};

use super::{Options, Path, Plan, Reason, Scene, member::Absence, networks, problem::some_of};
use crate::{load_balancers::model::Service, model::LabelSelector};

/// The Go CCM as it would run again.
pub struct GoCcm<'a> {
    pub options: &'a Options,
    /// Of each Node, once the Go CCM has written its addresses.
    pub first_internal_ips: BTreeMap<Arc<str>, IpAddr>,
}

/// Annotations by their suffix. `None` removes one.
type Fix = BTreeMap<String, Option<String>>;

#[derive(Debug)]
pub struct Harm {
    /// Follows "the Go CCM would". Without a fix, it also says what to do.
    pub effect: String,
    /// With these, both programs do what this one does now. Empty if no annotation can help.
    pub fix: Fix,
}

impl Harm {
    fn new(effect: impl Into<String>) -> Self {
        Self { effect: effect.into(), fix: Fix::new() }
    }

    fn fixed_by(mut self, suffix: &str, value: Option<String>) -> Self {
        self.fix.insert(suffix.into(), value);
        self
    }

    pub(super) fn mend(&self, service: &mut Service) {
        for (suffix, value) in &self.fix {
            match value {
                Some(value) => service.annotations.insert(suffix.clone(), value.clone()),
                None => service.annotations.remove(suffix),
            };
        }
    }
}

/// `plan` is the Service's whole forecast, which is taken as carried out.
pub fn harms(scene: &Scene<'_>, plan: &Plan, go: &GoCcm<'_>) -> Vec<Harm> {
    if !scene.service.wants_balancer {
        return Vec::new();
    }
    let mut harms = Vec::from_iter(identity(scene, plan));
    harms.extend(ambiguous_address(scene, plan));
    harms.extend(access::harm(scene, plan));
    harms.extend(values::switches(scene, plan, go.options));
    harms.extend(values::spellings(scene.service));

    let mut mended = scene.service.clone();
    for harm in &harms {
        harm.mend(&mut mended);
    }
    harms.extend(ports::harms(scene.desired, mended));

    harms.extend(backends(scene, plan, go));
    if scene.desired.selector.as_ref().is_some_and(|selector| *selector != LabelSelector::default()) {
        harms.push(Harm::new(
            "ignore the node-selector and send to every Node. Check that each may get this traffic, or label it \
             node.kubernetes.io/exclude-from-external-load-balancers, which holds for all Services",
        ));
    }
    if scene.desired.problems.iter().any(|problem| problem.reason == Reason::InvalidAnnotation) {
        harms.push(Harm::new("fail on the invalid value, or take it for another. Correct it"));
    }
    harms
}

/// The Go CCM believes `nodebalancer-id` and the status, and knows nothing of records and tags.
fn identity(scene: &Scene<'_>, plan: &Plan) -> Option<Harm> {
    let record = &scene.service.marks.record;
    if let (Some(named), Some(serving)) = (scene.desired.named, plan.balancer)
        && named != serving
    {
        let effect = format!("try to leave NodeBalancer {serving} for {named}, without asking whose that is");
        return Some(Harm::new(effect).fixed_by("nodebalancer-id", None));
    }
    if plan.problems.iter().any(|problem| problem.reason == Reason::NodeBalancerInUse) {
        return Some(Harm::new("write to a NodeBalancer that is not this Service's. Settle the refusal first"));
    }
    let is_moving = record.target.is_some() || !record.leaving.is_empty();
    is_moving.then(|| Harm::new("not finish the move to another NodeBalancer. Wait until that has ended"))
}

/// An address in a VPC can repeat, and the Go CCM takes the first NodeBalancer that has it.
fn ambiguous_address(scene: &Scene<'_>, plan: &Plan) -> Option<Harm> {
    let balancers = &scene.account.balancers;
    let own = balancers.get(&plan.balancer?)?;
    let subnet = own.frontend_subnet?;
    if scene.desired.named.is_some() || scene.service.annotations.contains_key("frontend-subnet-id") {
        return None;
    }
    let twin = balancers.values().find(|other| other.id != own.id && other.ipv4 == own.ipv4)?;
    let effect = format!("not tell {own} from {twin}, which has the same address");
    Some(Harm::new(effect).fixed_by("frontend-subnet-id", Some(subnet.to_string())))
}

/// The Go CCM takes the kind of backend from its flags, and a Node's address from the Node.
fn backends(scene: &Scene<'_>, plan: &Plan, go: &GoCcm<'_>) -> Vec<Harm> {
    let Some((region, path)) = &plan.placement else { return Vec::new() };
    let names_vpc = go.options.vpc.is_some() && go.options.vpc_backends;
    let uses_vpc = names_vpc || go.options.backend_subnet.is_some();
    let mut harms = Vec::new();
    match (*path, networks::asked_path(&Scene { options: go.options, ..*scene })) {
        (Path::Private, _) if uses_vpc => harms.push(Harm::new(
            "send VPC backends to a NodeBalancer that has private ones. Give it --disable-nodebalancer-vpc-backends, \
             or make a new Service",
        )),
        (Path::Subnet(id), _) if !uses_vpc => harms.push(Harm::new(format!(
            "send private backends to a NodeBalancer that has them in VPC subnet {id}. Give it --vpc-names"
        ))),
        (Path::Subnet(id), Ok(Some(Path::Subnet(asked)))) if asked != id && names_vpc => {
            let effect = format!("put the backends in VPC subnet {asked}, though the NodeBalancer is in {id}");
            harms.push(Harm::new(effect).fixed_by("backend-subnet-id", Some(id.to_string())));
        }
        _ => {}
    }

    let (mut lacking, mut misaddressed) = (Vec::new(), Vec::new());
    for member in scene.members.values() {
        match member.address(&LabelSelector::default(), region, *path) {
            Err(Absence::NoAddress(_) | Absence::OtherRegion) => lacking.push(&member.name),
            Ok(ip) if path.subnet().is_some() && go.first_internal_ips.get(&member.name) != Some(&ip) => {
                misaddressed.push(&member.name);
            }
            _ => {}
        }
    }
    if !lacking.is_empty() {
        harms.push(Harm::new(format!(
            "fail on {}, with no {path} in {region}. Label each node.kubernetes.io/exclude-from-external-load-balancers",
            some_of(&lacking)
        )));
    }
    if !misaddressed.is_empty() {
        harms.push(Harm::new(format!(
            "send to the first InternalIP of {}, which is no {path}. Give kubelet that address as --node-ip",
            some_of(&misaddressed)
        )));
    }
    harms
}
