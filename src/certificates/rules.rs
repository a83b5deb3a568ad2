//! Whether a kubelet may have the serving certificate that it asks for.
//!
//! A signed name is a power to impersonate, and kubelet can write its own Node's annotations and status. So only what
//! Linode or the operator says counts.

mod holdings;
mod objection;
#[cfg(test)]
mod tests;

use std::{net::IpAddr, sync::Arc};

pub use holdings::Holdings;
pub use objection::Objection;

use super::model::{Contents, SigningRequest};
use crate::{
    model::{Instance, Node},
    nodes::rules::{
        Candidate, Choice, LeftOut, Level, Policy,
        matching::{Suspect, resembles},
    },
};
use holdings::Held;

const USER_PREFIX: &str = "system:node:";
const GROUP: &str = "system:nodes";
const REQUIRED_USAGES: [&str; 2] = ["server auth", "digital signature"];
const OPTIONAL_USAGE: &str = "key encipherment";

/// A request after the checks that need no other facts, and so are made once.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Application {
    /// The requester's Node, or else the subject's. It gets the Event.
    pub node: Option<Arc<str>>,
    pub contents: Result<Contents, Objection>,
}

impl Application {
    pub fn of(request: SigningRequest) -> Self {
        let subject = request.contents.as_ref().map_or("", |contents| &contents.common_name);
        let node = request.user.strip_prefix(USER_PREFIX).or(subject.strip_prefix(USER_PREFIX)).map(Arc::from);
        Self { node, contents: examine(request) }
    }
}

fn examine(request: SigningRequest) -> Result<Contents, Objection> {
    if !request.user.starts_with(USER_PREFIX) || !request.groups.iter().any(|group| group == GROUP) {
        return Err(Objection::Requester(request.user));
    }
    let contents = request.contents?;
    if contents.common_name != request.user || contents.organization != GROUP {
        return Err(Objection::Subject { common_name: contents.common_name, organization: contents.organization });
    }
    let mut usages: Vec<&str> = request.usages.iter().map(String::as_str).collect();
    usages.retain(|usage| *usage != OPTIONAL_USAGE);
    if usages.len() != REQUIRED_USAGES.len() || !REQUIRED_USAGES.iter().all(|usage| usages.contains(usage)) {
        return Err(Objection::Usages);
    }
    if contents.dns_names.is_empty() && contents.ips.is_empty() {
        return Err(Objection::NoNames);
    }
    Ok(contents)
}

/// The Node that asks, with what the address rules made of it.
#[derive(Clone, Copy)]
pub struct Applicant<'a> {
    pub node: &'a Node,
    pub instance: &'a Instance,
    pub choice: &'a Choice,
    /// True too when no flag names a VPC.
    pub in_named_vpc: bool,
}

pub fn judge(
    contents: &Contents,
    applicant: Applicant<'_>,
    holdings: &Holdings,
    policy: &Policy,
) -> Result<(), Objection> {
    let Applicant { node, instance, choice, in_named_vpc } = applicant;
    if choice.refusal.is_some() {
        return Err(Objection::Refused);
    }
    if node.is_new() {
        return Err(Objection::NotInitialized);
    }
    // Kubelet can register with any providerID, or report any public address, but cannot relabel an instance.
    if !resembles(&node.name, &instance.label) {
        return Err(Objection::Label { instance: instance.to_string() });
    }
    if let Some(why) =
        (Suspect { instance, in_named_vpc, held_by: None, has_reported_address: false }).narrowed_out(policy)
    {
        return Err(Objection::OutsideCluster { instance: instance.to_string(), why });
    }
    // A Node that merely names this instance must not block the one whose name proves it.
    let is_rival = |other: &Arc<str>| *other != node.name && resembles(other, &instance.label);
    if let Some(other) = holdings.nodes_on(instance.id).into_iter().find(is_rival) {
        return Err(Objection::SharedInstance { instance: instance.to_string(), other });
    }
    for &ip in &contents.ips {
        judge_address(ip, applicant, holdings, policy)?;
    }
    let is_own = |name: &str| name.eq_ignore_ascii_case(&node.name) || name.eq_ignore_ascii_case(&instance.label);
    for name in &contents.dns_names {
        if !is_own(name) {
            return Err(Objection::DnsName(name.clone()));
        }
        if is_in_cluster_dns(name) {
            return Err(Objection::ClusterDnsName(name.clone()));
        }
    }
    Ok(())
}

/// Kubelet chooses its Node's name, and `vault.vault.svc` loosely matches an instance that is labelled `vault`.
fn is_in_cluster_dns(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    matches!(&*name, "kubernetes" | "kubernetes.default")
        || name.split('.').skip(1).any(|part| matches!(part, "svc" | "pod"))
}

fn judge_address(ip: IpAddr, applicant: Applicant<'_>, holdings: &Holdings, policy: &Policy) -> Result<(), Objection> {
    let Applicant { node, instance, choice, .. } = applicant;
    let verified = choice.candidates.iter().any(|candidate| candidate.ip() == ip && is_verified(candidate));
    let published = choice.published().any(|candidate| candidate.ip() == ip);
    // Another kubelet could block this one by copying its address into its own status.
    if verified && published {
        return Ok(());
    }
    if let Some(other) = holdings.other_holder(Held::Address(ip), &node.name) {
        return Err(Objection::SharedAddress { ip, other });
    }
    if verified || published && policy.trusts(ip) && node.position(ip).is_some() {
        return Ok(());
    }
    let instance = instance.to_string();
    Err(if published { Objection::Unverified { ip, instance } } else { Objection::ForeignAddress { ip, instance } })
}

/// An address that is left out by the operator's choice is still the machine's. One left out for doubt is not.
fn is_verified(candidate: &Candidate) -> bool {
    use LeftOut::{DisplacedByNodeIp, Excluded, NoPublicInterface, PublicCluster};
    candidate.level == Some(Level::Verified)
        && matches!(candidate.left_out, None | Some(DisplacedByNodeIp | Excluded | NoPublicInterface | PublicCluster))
}
