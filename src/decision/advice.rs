//! What to tell an operator about a claimed address that cannot be published.
//!
//! People paste what they are shown. So the likeliest fix leads, and no fix may adopt another machine's address.

use std::net::{IpAddr, Ipv6Addr};

use ipnet::{IpNet, Ipv6Net};

use super::{
    Candidate, LeftOut, Machine, Owner, Policy, Problem,
    claims::Claims,
    matching::resembles,
    problem::{Reason, listed_addresses},
};
use crate::model::{
    Field, Node, Provider,
    address::{CARRIER_NAT, is_linode_private, is_private},
};

/// The two blocks that Tailscale assigns from. Other overlays use the first too.
const OVERLAYS: [IpNet; 2] =
    [IpNet::V4(CARRIER_NAT), IpNet::V6(Ipv6Net::new_assert(Ipv6Addr::new(0xfd7a, 0x115c, 0xa1e0, 0, 0, 0, 0, 0), 48))];

/// Who says that the address is the Node's.
#[derive(Clone, Copy, PartialEq, Eq, strum::Display)]
enum Role {
    #[strum(serialize = "node-ip")]
    NodeIp,
    #[strum(serialize = "Declared address")]
    Declared,
    #[strum(serialize = "InternalIP")]
    Status,
}

pub(super) struct Rejection<'a> {
    pub ip: IpAddr,
    pub node: &'a Node,
    pub claims: &'a Claims,
    pub machine: Machine<'a>,
    pub policy: &'a Policy,
    pub candidates: &'a [Candidate],
}

impl Rejection<'_> {
    /// For an address that no annotation or flag should make acceptable.
    pub fn ruled_out(&self, why: &LeftOut) -> Problem {
        let reason = match why {
            LeftOut::OwnedBy(owner) if self.is_really_on(owner) => {
                return Problem::wrong_instance(self.node, self.ip, self.machine.instance, owner);
            }
            LeftOut::OwnedBy(_) | LeftOut::HeldBy(_) => Reason::AddressNotOnInstance,
            _ => Reason::AddressUnusable,
        };
        let message = format!(
            "{} {} is refused: {why}. {} has {}. To fix it, {}.",
            self.role(),
            self.ip,
            self.machine.instance,
            listed_addresses(&self.machine, self.candidates),
            self.correction()
        );
        Problem::new(reason, message)
    }

    /// For an address that no other machine is known to have. `in_vpc`: it lies in a VPC subnet of the instance.
    pub fn unproven(&self, in_vpc: bool) -> Problem {
        let (ip, interfaces) = (self.ip, self.machine.interfaces);
        let on_vlan = interfaces.vlans().any(|(.., net)| net.is_some_and(|net| net.contains(&ip)));
        let known_overlay = OVERLAYS.into_iter().find(|overlay| overlay.contains(&ip));
        // Linode hands these out, and may have given this one to an account that the token cannot see.
        let assignable = in_vpc || !is_private(ip) || (is_linode_private(ip) && !on_vlan);
        let otherwise = format!("Otherwise {}.", self.correction());
        let trust = self.how_to_trust(known_overlay.unwrap_or_else(|| usual_subnet(ip)));

        if self.role() == Role::Declared {
            let key = Field::VlanIp.key();
            let remove = format!("Remove annotation {key}, which needs a VLAN interface, or give the Linode one.");
            self.not_on_instance(&[&remove]).fixed_by(format!("kubectl annotate node {} {key}-", self.node.name))
        } else if assignable {
            let correct = format!("To fix it, {}.", self.correction());
            let trust = "If it is an overlay address, add its network to --trusted-node-cidrs.";
            self.not_on_instance(&[&correct, &self.how_to_declare(), trust])
        } else if on_vlan || (interfaces.has_vlan() && known_overlay.is_none()) {
            let command = format!("kubectl annotate --overwrite node {} {}", self.node.name, self.declaration());
            self.not_on_instance(&[&self.how_to_declare(), &trust, &otherwise]).fixed_by(command)
        } else {
            self.not_on_instance(&[&trust, &self.how_to_declare(), &otherwise])
        }
    }

    fn role(&self) -> Role {
        if self.claims.node_ips.contains(&self.ip) {
            Role::NodeIp
        } else if self.claims.declared.contains(&self.ip) {
            Role::Declared
        } else {
            Role::Status
        }
    }

    /// The name and the node-ip agree on another machine than the providerID does.
    fn is_really_on(&self, owner: &Owner) -> bool {
        self.role() == Role::NodeIp
            && matches!(self.node.provider, Provider::Linode(_))
            && resembles(&self.node.name, &owner.label)
    }

    fn not_on_instance(&self, fixes: &[&str]) -> Problem {
        let message = format!(
            "{} {} does not belong to {}, which has {}. {}",
            self.role(),
            self.ip,
            self.machine.instance,
            listed_addresses(&self.machine, self.candidates),
            fixes.join(" ")
        );
        Problem::new(Reason::AddressNotOnInstance, message)
    }

    fn correction(&self) -> String {
        match self.role() {
            Role::NodeIp => "correct kubelet's --node-ip".into(),
            Role::Declared if self.claims.from_private_ip => format!("correct annotation {}", Field::PrivateIp.key()),
            Role::Declared => format!("correct annotation {}", Field::VlanIp.key()),
            Role::Status => "delete the Node and restart kubelet".into(),
        }
    }

    fn how_to_declare(&self) -> String {
        if self.machine.interfaces.has_vlan() {
            format!("If it is a VLAN address, annotate the Node with {}.", self.declaration())
        } else {
            format!("The Linode has no VLAN interface, which annotation {} needs.", Field::VlanIp.key())
        }
    }

    /// Keeps what is declared for the other family.
    fn declaration(&self) -> String {
        let key = Field::VlanIp.key();
        match self.claims.declared.iter().find(|declared| declared.is_ipv4() != self.ip.is_ipv4()) {
            Some(other) => format!("{key}={},{other}", self.ip),
            None => format!("{key}={}", self.ip),
        }
    }

    /// A chart value rather than a patch, which Helm would undo or conflict with at the next upgrade.
    fn how_to_trust(&self, network: IpNet) -> String {
        let step = if self.policy.trusted.is_empty() {
            format!(r#"set the chart value trustedNodeCIDRs: ["{network}"]"#)
        } else {
            format!(r#"add "{network}" to the chart value trustedNodeCIDRs"#)
        };
        format!("If it is an overlay address, {step} (flag --trusted-node-cidrs), or the overlay's real network.")
    }
}

fn usual_subnet(ip: IpAddr) -> IpNet {
    IpNet::new_assert(ip, if ip.is_ipv4() { 24 } else { 64 }).trunc()
}
