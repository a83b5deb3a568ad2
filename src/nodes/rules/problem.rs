//! What an operator must fix, in the words of the Warning Event.

use std::{fmt::Display, net::IpAddr};

use super::{Candidate, Change, Machine, Owner, Source, claims::is_subnet, lifecycle::Blocker, matching::Clues};
use crate::model::{Field, Instance, InstanceId, Node, address::parse_host};

/// An Event's note is limited to 1 kB, and must keep room for the fix.
const QUOTED_BYTES: usize = 200;
const LISTED_BYTES: usize = 256;

/// The Event's reason. These names are public interface.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, strum::IntoStaticStr)]
pub enum Reason {
    AddressNotOnInstance,
    AddressInUse,
    AddressUnusable,
    AnnotationInvalid,
    AddressDoubtful,
    DeclarationUnused,
    RequiredNetworkMissing,
    PreferredNetworkMissing,
    NoAddress,
    InstanceNotFound,
    InstanceAmbiguous,
    InstanceGone,
    InstanceMismatch,
    InstanceNotRunning,
    ForeignProviderID,
    InvalidProviderID,
    LinodeUnavailable,
    DeletionBlocked,
    AddressesReverted,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, serde::Serialize)]
pub struct Problem {
    pub reason: Reason,
    pub message: String,
    /// A shell command that fixes it, where one can. It holds only Node names and parsed addresses.
    pub command: Option<String>,
}

impl Problem {
    pub(super) fn new(reason: Reason, message: String) -> Self {
        Self { reason, message, command: None }
    }

    pub(super) fn fixed_by(self, command: String) -> Self {
        Self { command: Some(command), ..self }
    }

    /// No annotation overrides a node-ip, which only the machine can change.
    pub(super) fn fixed_by_declaring(self, node: &Node, machine: &Machine<'_>) -> Self {
        let helps = machine.interfaces.has_vlan() && node.field(Field::NodeIp).is_none();
        Self { command: helps.then(|| annotate_command(node, Field::VlanIp)), ..self }
    }

    pub(super) fn unreadable(node: &Node, field: Field) -> Self {
        let text = node.field(field).unwrap_or_default();
        let (key, value) = (field.key(), quote(text));
        let diagnosis = if text.split(',').filter_map(parse_host).any(is_subnet) {
            format!("has the value {value}, which is the network or broadcast address of its prefix")
        } else {
            format!("has the unreadable value {value}")
        };
        let wanted = "to the machine's own IP address, or to one IPv4 and one IPv6 address separated by a comma";
        if field == Field::NodeIp {
            let message = format!("Annotation {key} {diagnosis}. Set kubelet's --node-ip {wanted}.");
            return Self::new(Reason::AnnotationInvalid, message);
        }
        let message =
            format!("Annotation {key} {diagnosis}. Set it {wanted}. If the Node does not need it, remove it.");
        Self::new(Reason::AnnotationInvalid, message).fixed_by(annotate_command(node, field))
    }

    pub(super) fn name_against_address(clues: &Clues, namesake: &Instance, ip: IpAddr, owner: &Instance) -> Self {
        let message = format!(
            "The Node has the name of {namesake}, but reports {ip}, which belongs to {owner}. Correct the machine's \
             hostname or its address, delete the Node and restart kubelet. Or set spec.providerID to linode://ID."
        );
        Self::new(Reason::InstanceAmbiguous, message).fixed_by(provider_id_command(clues))
    }

    pub(super) fn wrong_instance(node: &Node, node_ip: IpAddr, instance: &Instance, owner: &Owner) -> Self {
        let message = format!(
            "The providerID names {instance}, but the Node's name and its node-ip {node_ip} both point at Linode {} \
             ({}). A providerID cannot be changed: delete the Node and restart kubelet. If kubelet has a \
             --provider-id, correct that first.",
            owner.id,
            owner.label.escape_debug()
        );
        Self::new(Reason::InstanceMismatch, message).fixed_by(delete_command(node))
    }

    pub(super) fn no_address(node: &Node, machine: &Machine<'_>, all: &[Candidate]) -> Self {
        let reasons = list(all.iter().filter_map(|c| Some(format!("{} ({})", c.ip(), c.left_out.as_ref()?))));
        let message = format!(
            "{} has no address to publish. Left out: {reasons}. Set kubelet's --node-ip, or annotation {}.",
            machine.instance,
            Field::VlanIp.key()
        );
        Self::new(Reason::NoAddress, message).fixed_by_declaring(node, machine)
    }

    pub(super) fn not_found(clues: &Clues, near_miss: Option<String>) -> Self {
        let by_address = match &clues.public[..] {
            [] => String::new(),
            public => format!(" or the address {}", list(public)),
        };
        let fix = match near_miss {
            Some(why) => format!("{}. Correct that", clip(why)),
            None => "Give the Linode that label".into(),
        };
        let message = format!(
            "No Linode that the token can see matches the name {}{by_address}. {fix}, or start kubelet with \
             --provider-id=linode://ID.",
            clues.name
        );
        Self::new(Reason::InstanceNotFound, message).fixed_by(provider_id_command(clues))
    }

    pub(super) fn ambiguous(clues: &Clues, found: &[&Instance]) -> Self {
        let message = format!(
            "The Node matches more than one instance: {}. Give the right one the Node's name as its label, or set \
             spec.providerID to linode://ID.",
            list(found)
        );
        Self::new(Reason::InstanceAmbiguous, message).fixed_by(provider_id_command(clues))
    }

    pub fn gone(node: &Node, id: InstanceId) -> Self {
        let message = format!(
            "Linode {id} does not exist, or the token cannot see it, yet kubelet still reports. If the machine was \
             replaced, delete the Node and restart kubelet: a providerID cannot be changed. Otherwise check the token."
        );
        Self::new(Reason::InstanceGone, message).fixed_by(delete_command(node))
    }

    pub fn booting(instance: &Instance) -> Self {
        let message = format!(
            "{instance} is not running, so the API does not say which of its interfaces are in use. The Node is \
             initialized once it runs, or once kubelet has a --node-ip."
        );
        Self::new(Reason::InstanceNotRunning, message)
    }

    pub fn foreign(provider_id: &str) -> Self {
        let message = format!(
            "providerID {} is not linode://ID, so this controller leaves the Node and its uninitialized taint alone. \
             Run that provider's controller, or register the Node without kubelet's --cloud-provider=external.",
            quote(provider_id)
        );
        Self::new(Reason::ForeignProviderID, message)
    }

    pub fn malformed(node: &Node, provider_id: &str) -> Self {
        let message = format!(
            "providerID {} does not end in a Linode's numeric ID, and cannot be changed. Correct kubelet's \
             --provider-id, delete the Node and restart kubelet.",
            quote(provider_id)
        );
        Self::new(Reason::InvalidProviderID, message).fixed_by(delete_command(node))
    }

    pub fn unavailable(cause: &dyn Display) -> Self {
        Self::new(Reason::LinodeUnavailable, format!("The Node waits for an answer from the Linode API: {cause}"))
    }

    pub fn deletion_blocked(node: &Node, id: InstanceId, blocker: Blocker) -> Self {
        let why = match blocker {
            Blocker::NoWitness => "the token sees the instance of no Ready Node, so it may be another account's",
            Blocker::RestrictedToken => "the token's user is restricted, so the instance may only be hidden from it",
        };
        let message = format!(
            "Linode {id} is not found, but the Node is kept: {why}. Check the token, or delete the Node yourself if \
             the instance is gone."
        );
        Self::new(Reason::DeletionBlocked, message).fixed_by(delete_command(node))
    }

    pub fn rate_limited() -> Self {
        Self::unavailable(&"the rate limit of the token's user is spent, by many new Nodes or by other programs")
    }

    pub fn contested(rival: &str) -> Self {
        Self::unavailable(&format_args!(
            "Node {rival} may have a better right to its first InternalIP, and is being read"
        ))
    }

    pub fn reverted(change: &Change) -> Self {
        let field = change.fields.first().filter(|_| change.addresses.is_none());
        let message = format!(
            "Another writer keeps reverting {}, so this controller is backing off. Start kubelet with \
             --cloud-provider=external, and run any other cloud-controller-manager with \
             --controllers=*,-cloud-node,-cloud-node-lifecycle.",
            field.map_or("status.addresses", |(field, _)| field.key())
        );
        Self::new(Reason::AddressesReverted, message)
    }
}

fn delete_command(node: &Node) -> String {
    format!("kubectl delete node {}", node.name)
}

/// A providerID cannot be corrected later, so the shell refuses to run this until the operator has chosen one.
fn provider_id_command(clues: &Clues) -> String {
    let id = r#"'"${LINODE_ID:?set it to the ID of the right Linode}"'"#;
    format!(r#"kubectl patch node {} -p '{{"spec":{{"providerID":"linode://{id}"}}}}'"#, clues.name)
}

/// The shell refuses to run this until the operator has looked the address up.
pub(super) fn annotate_command(node: &Node, field: Field) -> String {
    let value = r#""${VLAN_IP:?set it to the address that the machine has on its VLAN}""#;
    format!("kubectl annotate --overwrite node {} {}={value}", node.name, field.key())
}

/// What the API lists, in an order of its own so that the message is stable.
pub(super) fn listed_addresses(machine: &Machine<'_>, all: &[Candidate]) -> String {
    let mut listed: Vec<_> = all.iter().filter(|candidate| candidate.source == Source::Api).collect();
    listed.sort_by_key(|candidate| (candidate.is_public(), candidate.ip()));
    listed.dedup_by_key(|candidate| candidate.ip());
    let addresses = listed.iter().map(|it| format!("{} ({})", it.ip(), it.network.describe(machine.vpcs)));
    let bare_vlans = machine.interfaces.vlans_without_ipam().into_iter();
    list(bare_vlans.map(|label| format!("VLAN {} without IPAM", label.escape_debug())).chain(addresses))
}

fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    let mut items = items.into_iter().map(|item| clip(item.to_string())).peekable();
    let (mut shown, mut bytes) = (Vec::new(), 0);
    while let Some(item) = items.next_if(|item| bytes + item.len() <= LISTED_BYTES) {
        bytes += item.len() + ", ".len();
        shown.push(item);
    }
    match items.count() {
        _ if shown.is_empty() => "none".into(),
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

pub fn quote(text: &str) -> String {
    clip(format!("{text:?}"))
}

fn clip(text: String) -> String {
    if text.len() <= QUOTED_BYTES { text } else { format!("{}...", &text[..text.floor_char_boundary(QUOTED_BYTES)]) }
}
