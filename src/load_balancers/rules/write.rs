//! One request that changes the account.

use std::{fmt, net::IpAddr};

use super::{DeletableId, HeldId, OwnFirewallId, labels, problem::some_of};
use crate::load_balancers::model::{Backend, Filter, FirewallId, NewBalancer, NewFirewall, PortKey, PortSpec, Service};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FirewallRef {
    Existing(FirewallId),
    /// The one with this label, which an earlier write of the chain creates.
    New(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Write {
    Create(Box<NewBalancer>, Option<FirewallRef>),
    Update {
        balancer: HeldId,
        tags: Vec<String>,
        throttle: u8,
    },
    /// Sets the tags that say whose it is.
    Transfer {
        balancer: HeldId,
        tags: Vec<String>,
        transfer: Transfer,
    },
    Delete(DeletableId),
    Unreserve(DeletableId, IpAddr),
    Port {
        balancer: HeldId,
        port: PortKey,
        write: PortWrite,
    },
    CreateFirewall(NewFirewall),
    SetRules(OwnFirewallId, Filter),
    EnableFirewall(OwnFirewallId),
    DeleteFirewall(OwnFirewallId),
    /// To a NodeBalancer that has none.
    AttachFirewall(HeldId, FirewallRef),
    /// In one step, so that there is no moment without one.
    ReplaceFirewalls(HeldId, Vec<FirewallRef>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Transfer {
    Adopt {
        tag: String,
    },
    /// With what is kept beside the NodeBalancer.
    Preserve {
        address: Option<IpAddr>,
        firewall: Option<FirewallId>,
    },
    /// The tag puts the successor before any other Service that asks.
    HandOver {
        successor: String,
        tag: String,
    },
    /// The target of a move that was called off.
    Abandon {
        release: bool,
    },
}

impl Transfer {
    pub(super) fn to(successor: &Service) -> Self {
        Self::HandOver { successor: successor.to_string(), tag: labels::held_by(successor) }
    }

    pub(super) fn tags(&self) -> Vec<String> {
        match self {
            Self::Adopt { tag } => vec![tag.clone()],
            Self::HandOver { tag, .. } => vec![labels::RELEASED.into(), tag.clone()],
            Self::Preserve { .. } | Self::Abandon { release: true } => vec![labels::RELEASED.into()],
            Self::Abandon { release: false } => Vec::new(),
        }
    }

    fn describe(&self, balancer: HeldId, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let id = balancer.id();
        match self {
            Self::Adopt { tag } => write!(f, "adopt NodeBalancer {id} with the tag {tag}"),
            Self::HandOver { successor, .. } => write!(f, "pass NodeBalancer {id} to Service {successor}"),
            Self::Abandon { .. } => write!(f, "let go of NodeBalancer {id}, which never served the Service"),
            Self::Preserve { address, firewall } => {
                write!(f, "preserve NodeBalancer {id}")?;
                address.map_or(Ok(()), |address| write!(f, " at {address}"))?;
                firewall.map_or(Ok(()), |firewall| write!(f, " behind firewall {firewall}"))?;
                write!(f, " with the tag {}", labels::RELEASED)
            }
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PortWrite {
    Open(PortSpec),
    Configure(PortSpec),
    Close,
    /// The settings and the whole list of backends.
    Rebuild(PortSpec, Vec<Backend>),
    Add(Backend),
    /// Back to the standard weight and mode.
    Restore(Backend),
    /// `replaced` says that no backend stays, so that this one must if an addition fails.
    Remove {
        backend: Backend,
        replaced: bool,
    },
}

impl Write {
    /// The metric label.
    pub fn action(&self) -> &'static str {
        match self {
            Self::Create(..) => "create",
            Self::Update { .. } | Self::Transfer { .. } => "update",
            Self::Delete(_) => "delete",
            Self::Unreserve(..) => "unreserve",
            Self::Port { write: PortWrite::Open(_) | PortWrite::Configure(_) | PortWrite::Close, .. } => "port",
            Self::Port { write: PortWrite::Rebuild(..), .. } => "rebuild",
            Self::Port { .. } => "backend",
            _ => "firewall",
        }
    }

    pub fn follows_nodes(&self) -> bool {
        matches!(self.action(), "backend" | "rebuild")
    }

    pub(super) fn concerns_firewall(&self) -> bool {
        self.action() == "firewall"
    }

    /// Whether it leaves the NodeBalancer's ports, and who may reach them, as they are.
    pub fn is_routine(&self) -> bool {
        matches!(self, Self::Port { write, .. } if !matches!(write, PortWrite::Open(_) | PortWrite::Close))
    }

    /// Whether this must be left out once an earlier write of its chain has failed.
    pub fn depends_on(&self, earlier: &Self) -> bool {
        match (earlier, self) {
            (Self::Port { write: PortWrite::Add(_), .. }, Self::Port { write, .. }) => {
                matches!(write, PortWrite::Remove { replaced: true, .. })
            }
            // Backends follow the Nodes even when Linode refuses a setting.
            (
                Self::Port {
                    write: PortWrite::Configure(_) | PortWrite::Restore(_) | PortWrite::Remove { .. }, ..
                },
                _,
            ) => false,
            _ => true,
        }
    }
}

impl fmt::Display for FirewallRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Existing(id) => write!(f, "firewall {id}"),
            Self::New(label) => write!(f, "firewall {label}"),
        }
    }
}

impl fmt::Display for Write {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Create(new, firewall) => {
                let ports = some_of(&Vec::from_iter(new.ports.iter().map(|(port, ..)| port)));
                write!(f, "create {} NodeBalancer {} in {} for {ports}", new.kind, new.label, new.region)?;
                firewall.as_ref().map_or(Ok(()), |firewall| write!(f, " behind {firewall}"))
            }
            Self::Update { balancer, tags, throttle } => {
                write!(f, "set tags {tags:?} and throttle {throttle} on NodeBalancer {balancer}")
            }
            Self::Transfer { balancer, transfer, .. } => transfer.describe(*balancer, f),
            Self::Delete(balancer) => write!(f, "delete NodeBalancer {balancer}"),
            Self::Unreserve(_, ip) => write!(f, "give up the reserved address {ip}"),
            Self::Port { balancer, port, write } => {
                write.describe(&format!("port {port} of NodeBalancer {balancer}"), f)
            }
            Self::CreateFirewall(new) => write!(f, "create firewall {} to {}", new.label, new.filter),
            Self::SetRules(firewall, filter) => write!(f, "set firewall {firewall} to {filter}"),
            Self::EnableFirewall(firewall) => write!(f, "enable firewall {firewall}"),
            Self::DeleteFirewall(firewall) => write!(f, "delete firewall {firewall}"),
            Self::AttachFirewall(balancer, firewall) => write!(f, "attach {firewall} to NodeBalancer {balancer}"),
            Self::ReplaceFirewalls(balancer, firewalls) if firewalls.is_empty() => {
                write!(f, "detach the firewall of NodeBalancer {balancer}")
            }
            Self::ReplaceFirewalls(balancer, firewalls) => {
                write!(f, "leave only {} on NodeBalancer {balancer}", some_of(firewalls))
            }
        }
    }
}

impl PortWrite {
    fn describe(&self, port: &str, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let with = |spec: &PortSpec| match &spec.certificate {
            Some(certificate) => format!("{} certificate={}", spec.settings, certificate.fingerprint),
            None => spec.settings.to_string(),
        };
        match self {
            Self::Open(spec) => write!(f, "open {port} with {}", with(spec)),
            Self::Configure(spec) => write!(f, "set {port} to {}", with(spec)),
            Self::Close => write!(f, "close {port}"),
            Self::Rebuild(_, backends) => {
                let new = backends.iter().filter(|backend| backend.id.is_none()).count();
                write!(f, "rebuild {port} with {} backends, {new} of them new", backends.len())
            }
            Self::Add(backend) => write!(f, "add backend {} ({}) to {port}", backend.address(), backend.label),
            Self::Restore(backend) => write!(f, "restore weight and mode of backend {} on {port}", backend.address()),
            Self::Remove { backend, .. } => write!(f, "remove backend {} from {port}", backend.address()),
        }
    }
}
