//! The write of a route, made harmless: an interface is sent the ranges that it has.

use std::collections::BTreeSet;

use super::{
    check::{Check, Failure, accepted, require},
    turn,
};
use crate::{
    commands::{doctor::Finding, dry_run::DryRun},
    linode::Client,
    model::InstanceId,
    pod_network::{model::VpcInterface, rules::Damage},
};

pub fn instance_of(run: &DryRun, name: &str) -> Result<InstanceId, String> {
    let name = name.trim().to_lowercase();
    let name = name.strip_prefix("node/").unwrap_or(&name);
    let found = run.results().find(|(node, _)| *node.name == *name);
    let (_, assessment) = found.ok_or_else(|| format!("there is no Node {name:?}; `kubectl get nodes` lists them"))?;
    let instance = run.instance(assessment).map(|instance| instance.id);
    instance.ok_or_else(|| format!("Node {name} has no known instance; `explain {name}` says why"))
}

pub async fn check(client: &Client, id: InstanceId) -> Finding {
    let before = match client.vpc_interfaces(&turn(), id).await {
        Ok(interfaces) => interfaces.into_iter().find(|interface| interface.active),
        Err(error) => return Check::Ranges.finding(Err::<&str, _>(error.into())),
    };
    let Some(before) = before else { return Finding::skip(Check::Ranges, "that Node has no active VPC interface") };
    let result = write_back(client, id, &before).await;
    let has_changed = matches!(result, Err(Failure::Differs(_)));
    let finding = Check::Ranges.finding(result);
    if has_changed { finding.because(describe(id, &before)) } else { finding }
}

async fn write_back(client: &Client, id: InstanceId, before: &VpcInterface) -> Result<String, Failure> {
    let written = client.set_ranges(&turn(), id, before, &before.ranges).await;
    // A write without a reply may have done harm too.
    let after = client.vpc_interfaces(&turn(), id).await?.into_iter().find(|it| it.id == before.id);
    let after = after.ok_or_else(|| Failure::Differs("the interface is no longer listed".into()))?;
    require(Damage::between(id, before, &after).is_none(), "the interface's addresses or NAT have changed")?;
    require(BTreeSet::from_iter(&after.ranges) == BTreeSet::from_iter(&before.ranges), "the ranges have changed")?;
    let reply = accepted(written)?;
    require(reply.addresses == before.addresses, "the reply shows other addresses, which stops all route writes")?;
    let generation = if before.id.config.is_some() { "a config profile's interface" } else { "a Linode interface" };
    let nat = if before.addresses.iter().any(|address| address.nat.is_some()) { "with" } else { "without" };
    Ok(format!("{generation} {nat} NAT keeps its addresses and its {} range(s)", before.ranges.len()))
}

/// What somebody needs in order to repair it.
fn describe(id: InstanceId, interface: &VpcInterface) -> String {
    let addresses = interface.addresses.iter().map(ToString::to_string);
    let ranges = interface.ranges.iter().map(ToString::to_string).chain(interface.ipv6.iter().map(ToString::to_string));
    format!("Linode {id} had {}", Vec::from_iter(addresses.chain(ranges)).join(", "))
}
