//! The difference between a Node and what it should be. An empty one means no request.

use std::{collections::BTreeSet, net::IpAddr};

use super::{
    Candidate, Choice, LeftOut, Policy,
    claims::users_private_ip,
    sources::{History, Sources},
};
use crate::model::{
    Address, AddressType, Field, Instance, InstanceId, Node, Power, Provider, Taint,
    address::{is_linode_private, parse_host},
    node::{SHUTDOWN_TAINT, UNINITIALIZED_TAINT},
};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Change {
    pub addresses: Option<Vec<Address>>,
    /// Written with `addresses`.
    pub hostname: Option<Box<str>>,
    /// `None` removes the label or annotation.
    pub fields: Vec<(Field, Option<String>)>,
    pub provider: Option<InstanceId>,
    pub initialize: bool,
    pub shutdown_taint: Option<bool>,
}

impl Change {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// For a Node whose choice was not refused.
    pub fn accept(&mut self, node: &Node, instance: &Instance, choice: &Choice, history: &History) {
        if node.is_new() || instance.power == Power::Running {
            self.publish(node, instance, choice);
            self.record_claims(node, choice, history);
        }
        self.set(node, Field::InstanceId, None);
        self.provider = (node.provider == Provider::Unset).then_some(instance.id);
        self.initialize = node.is_new();
    }

    fn publish(&mut self, node: &Node, instance: &Instance, choice: &Choice) {
        let addresses = choice.addresses();
        let label = is_dns_name(&instance.label).then(|| (*instance.label).into());
        let hostname = node.hostname.clone().filter(|name| !name.is_empty()).or(label);
        if !node.has_addresses(&addresses) || hostname != node.hostname || node.irregular_addresses {
            // `describe` has left this annotation alone for the sake of an address that now goes.
            let goes = |ip| !instance.ipv4.contains(&ip) && addresses.iter().all(|address| address.ip != ip);
            let untouched = self.fields.iter().all(|(field, _)| *field != Field::PrivateIp);
            if untouched && present_private_ip(node).is_some_and(|ip| is_linode_private(ip) && goes(ip)) {
                self.set(node, Field::PrivateIp, None);
            }
            self.addresses = Some(addresses);
            self.hostname = hostname;
        }
    }

    /// These go in the same request as the addresses, so the two never disagree.
    fn record_claims(&mut self, node: &Node, choice: &Choice, history: &History) {
        if choice.claims.from_private_ip {
            let declared: Vec<_> = choice.claims.declared.iter().map(IpAddr::to_string).collect();
            let copy = (!declared.is_empty()).then(|| declared.join(","));
            self.set(node, Field::VlanIp, copy.as_deref());
        }
        self.set(node, Field::AddressSources, Sources::after(node, choice, history).text().as_deref());
    }

    /// For a Node whose choice was refused.
    pub fn refuse(&mut self, node: &Node, instance: &Instance, choice: &Choice) {
        if node.is_new() {
            // It never gets a providerID, so only this lets it be deleted with its instance.
            self.set(node, Field::InstanceId, Some(&instance.id.to_string()));
            return;
        }
        // The refusal casts doubt on a match by name, so such a Node is not adopted at all.
        if node.provider == Provider::Unset {
            return;
        }
        self.label(node, instance);

        // Linode gives a released public address to a stranger, so the ExternalIPs cannot wait for the fix.
        let (internal, present): (Vec<Address>, Vec<Address>) =
            node.addresses.iter().partition(|address| address.kind == AddressType::Internal);
        let external = external_while_refused(&present, choice);
        if external != present && instance.power == Power::Running {
            self.addresses = Some([internal, external].concat());
            self.hostname.clone_from(&node.hostname);
        }
    }

    /// Labels and annotations, with the Go CCM's values so that the two never fight over them.
    pub fn describe(&mut self, node: &Node, instance: &Instance, policy: &Policy) {
        self.label(node, instance);
        if users_private_ip(node).is_none() {
            self.set(node, Field::PrivateIp, private_ip(node, instance, policy).map(|ip| ip.to_string()).as_deref());
        }
    }

    /// The fields that depend on the instance alone.
    fn label(&mut self, node: &Node, instance: &Instance) {
        let labels = [
            (Field::Region, &instance.region),
            (Field::BetaRegion, &instance.region),
            (Field::Plan, &instance.plan),
            (Field::BetaPlan, &instance.plan),
            (Field::HostUuid, &instance.host_uuid),
        ];
        for (field, value) in labels.into_iter().filter(|(_, value)| is_label_value(value)) {
            self.set(node, field, Some(value));
        }
        if let Some(slaac) = instance.slaac {
            self.set(node, Field::PublicIpv6, Some(&format!("{slaac}/128")));
        }
    }

    pub fn mark_shut_down(&mut self, node: &Node, shut_down: bool) {
        self.shutdown_taint = (node.has_taint(SHUTDOWN_TAINT) != shut_down).then_some(shut_down);
    }

    /// The whole new list, if it differs.
    pub fn taints(&self, node: &Node) -> Option<Vec<Taint>> {
        (self.initialize || self.shutdown_taint.is_some()).then(|| {
            let stays = |taint: &&Taint| match &*taint.key {
                UNINITIALIZED_TAINT => !self.initialize,
                SHUTDOWN_TAINT => self.shutdown_taint.is_none(),
                _ => true,
            };
            let added = (self.shutdown_taint == Some(true)).then(|| Taint::no_schedule(SHUTDOWN_TAINT));
            node.taints.iter().filter(stays).cloned().chain(added).collect()
        })
    }

    pub fn changes_hostname(&self, node: &Node) -> bool {
        self.addresses.is_some() && self.hostname != node.hostname
    }

    /// What changes, one item per kind, for logs and `plan`.
    pub fn summary(&self, node: &Node) -> Vec<String> {
        let list = |addresses: &[Address], kind| {
            let ips: Vec<_> = addresses.iter().filter(|a| a.kind == kind).map(|a| a.ip.to_string()).collect();
            if ips.is_empty() { "none".into() } else { ips.join(",") }
        };
        let mut items = Vec::from_iter(self.provider.map(|id| format!("providerID {}", Provider::format(id))));
        if let Some(addresses) = &self.addresses {
            let lists = [AddressType::Internal, AddressType::External]
                .map(|k| (k, list(&node.addresses, k), list(addresses, k)));
            if self.changes_hostname(node) {
                let [before, after] = [&node.hostname, &self.hostname].map(|name| name.as_deref().unwrap_or("none"));
                items.push(format!("Hostname {} -> {}", before.escape_debug(), after.escape_debug()));
            } else if !self.initialize && lists.iter().all(|(_, before, after)| before == after) {
                items.push("addresses tidied (spelling or extra entries)".into());
            }
            let differing = lists.into_iter().filter(|(_, before, after)| before != after || self.initialize);
            items.extend(differing.map(|(kind, before, after)| {
                if before == after { format!("{kind} {after}") } else { format!("{kind} {before} -> {after}") }
            }));
        }
        // A beta label only repeats its twin.
        let sets = |field| self.fields.iter().any(|(other, _)| *other == field);
        let repeats =
            |field| field == Field::BetaRegion && sets(Field::Region) || field == Field::BetaPlan && sets(Field::Plan);
        items.extend(self.fields.iter().filter(|(field, _)| !repeats(*field)).map(|(field, value)| match value {
            Some(value) => format!("{}={value}", field.key()),
            None => format!("{} removed", field.key()),
        }));
        items.extend(self.initialize.then(|| "uninitialized taint off".into()));
        items.extend(self.shutdown_taint.map(|on| format!("shutdown taint {}", if on { "on" } else { "off" })));
        items
    }

    fn set(&mut self, node: &Node, field: Field, value: Option<&str>) {
        self.fields.retain(|(earlier, _)| *earlier != field);
        if node.field(field) != value {
            self.fields.push((field, value.map(String::from)));
        }
    }
}

/// A refused Node gains ExternalIPs as any other does, but loses only those that its instance has lost.
fn external_while_refused(present: &[Address], choice: &Choice) -> Vec<Address> {
    let present: BTreeSet<_> = present.iter().collect();
    let stays = |candidate: &&Candidate| match candidate.left_out {
        None => true,
        Some(LeftOut::Excluded | LeftOut::DisplacedByNodeIp | LeftOut::HeldBy(_)) => {
            present.contains(&candidate.address)
        }
        Some(_) => false,
    };
    choice.candidates.iter().filter(|c| !c.is_internal()).filter(stays).map(|c| c.address).collect()
}

/// The present value while it is still right, since the API's order is not stable.
fn private_ip(node: &Node, instance: &Instance, policy: &Policy) -> Option<IpAddr> {
    let private = || {
        instance.ipv4.iter().filter(|ip| matches!(ip, IpAddr::V4(v4) if v4.is_private()) && !policy.is_external(**ip))
    };
    let present = present_private_ip(node);
    (private().find(|ip| Some(**ip) == present).or_else(|| private().next()).copied())
        // A VLAN may use the private block too; an address that the Node still has is not ours to take away.
        .or(present.filter(|ip| node.position(*ip).is_some() && !instance.ipv4.contains(ip)))
}

fn present_private_ip(node: &Node) -> Option<IpAddr> {
    node.field(Field::PrivateIp).and_then(parse_host).map(|host| host.addr())
}

/// A Linode label may also hold `_`, or run past the 63 characters of one part of a name.
fn is_dns_name(label: &str) -> bool {
    label.split('.').all(|part| is_label_value(part) && !part.contains('_'))
}

/// The API server would refuse the whole write for one bad label.
fn is_label_value(value: &str) -> bool {
    let plain = |c: char| c.is_ascii_alphanumeric();
    value.len() <= 63
        && value.starts_with(plain)
        && value.ends_with(plain)
        && value.chars().all(|c| plain(c) || "-_.".contains(c))
}
