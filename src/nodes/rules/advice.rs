//! What to tell an operator about a claimed address that cannot be published.
//!
//! People paste what they are shown. So the likeliest fix leads, and no fix may adopt another machine's address.

use std::net::{IpAddr, Ipv6Addr};

use ipnet::{IpNet, Ipv6Net};

use super::{
    Candidate, LeftOut, Machine, Network, Owner, Policy, Problem, Source,
    claims::Claims,
    matching::resembles,
    problem::{Reason, listed_addresses},
};
use crate::model::{
    AddressType, Field, Node, Provider,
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

    /// For the first InternalIP of another Node.
    pub fn in_use(&self, holder: &str) -> Problem {
        self.duplicate(&format!("is the first InternalIP of Node {holder}"))
    }

    /// For the first InternalIP of another Node's second family.
    pub fn shared_with(&self, holder: &str) -> Problem {
        self.duplicate(&format!("is also the first InternalIP of its family on Node {holder}"))
    }

    fn duplicate(&self, diagnosis: &str) -> Problem {
        let is_ipam =
            |c: &Candidate| c.ip() == self.ip && c.source == Source::Api && matches!(c.network, Network::Vlan(_));
        let is_ipam = self.candidates.iter().any(is_ipam);
        let change_ipam = "change the IPAM address of its VLAN interface, which a clone inherits, and reboot it";
        let fix = match (is_ipam, self.role()) {
            (true, Role::Status) => change_ipam.into(),
            (true, _) => format!("{change_ipam}; then {}", self.correction()),
            (false, Role::Status) => format!("set kubelet's --node-ip or annotation {}", Field::VlanIp.key()),
            (false, _) => self.correction(),
        };
        let message = format!(
            "{} {diagnosis}, which runs on another machine. {} has {}. One of the two needs another address. For this \
             Node, {fix}.",
            self.ip,
            self.machine.instance,
            listed_addresses(&self.machine, self.candidates),
        );
        let problem = Problem::new(Reason::AddressInUse, message);
        // A declaration would only hide that two machines configure one address.
        if is_ipam { problem } else { problem.fixed_by_declaring(self.node, &self.machine) }
    }

    /// For an address that no other machine is known to have. `in_vpc`: it lies in a VPC subnet of the instance.
    pub fn unproven(&self, in_vpc: bool) -> Problem {
        let (ip, interfaces) = (self.ip, self.machine.interfaces);
        let on_vlan = interfaces.vlans().any(|(.., net)| net.is_some_and(|net| net.contains(&ip)));
        let known_overlay = OVERLAYS.into_iter().find(|overlay| overlay.contains(&ip));
        // Linode hands these out, and may have given this one to an account that the token cannot see.
        let assignable = in_vpc || !is_private(ip) || (is_linode_private(ip) && !on_vlan);
        // The API has other addresses for the interfaces that it could be on, so the machine has probably lost it.
        let is_superseded =
            self.node.established(AddressType::Internal) == Some(ip) && (interfaces.has_vlan() || interfaces.has_vpc());
        let is_on_no_vlan = interfaces.has_vlan() && !on_vlan;
        let otherwise = format!("Otherwise {}.", self.correction());
        let trust = self.how_to_trust(known_overlay.unwrap_or_else(|| usual_subnet(ip)));

        if self.role() == Role::Declared {
            let key = Field::VlanIp.key();
            let remove = format!("Remove annotation {key}, which needs a VLAN interface, or give the Linode one.");
            self.not_on_instance(&[&remove]).fixed_by(format!("kubectl annotate node {} {key}-", self.node.name))
        } else if assignable || ((is_superseded || is_on_no_vlan) && (on_vlan || known_overlay.is_none())) {
            let correct = format!("To fix it, {}.", self.correction());
            let trust = if assignable {
                "If it is an overlay address, add its network to --trusted-node-cidrs."
            } else {
                &trust
            };
            self.not_on_instance(&[&correct, &self.how_to_declare(), trust])
        } else if on_vlan {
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
            Role::Declared => format!("correct annotation {}", self.claims.declaring_field(self.node).key()),
            Role::Status if self.machine.interfaces.has_vlan() => {
                "name the machine's present address in kubelet's --node-ip or annotation vlan-ip".into()
            }
            Role::Status => "set kubelet's --node-ip, or delete the Node and restart kubelet".into(),
        }
    }

    fn how_to_declare(&self) -> String {
        if self.machine.interfaces.has_vlan() {
            format!(
                "If the machine has it on a VLAN, annotate the Node with {}; we cannot tell whether a Linode outside \
                 the cluster has it too.",
                self.declaration()
            )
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
