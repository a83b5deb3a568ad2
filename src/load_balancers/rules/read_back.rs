//! Writes that Linode accepts, and then stores in another form. Sending them again would change nothing.

use std::num::NonZeroU64;

use super::{Account, HeldId, PortWrite, Problem, Reason, Write};
use crate::{
    fingerprint,
    load_balancers::model::{BalancerId, Filter, FirewallId, PortKey, PortSettings, PortSpec, Protocol, Stored},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Target {
    Balancer(BalancerId),
    Port(BalancerId, PortKey),
    Backend(BalancerId, PortKey, NonZeroU64),
    Firewall(FirewallId),
}

/// A write that did not read back. It is sent again only when the desired or the stored value has changed.
#[derive(Clone, Debug)]
pub struct Unheeded {
    sent: u64,
    stored: u64,
    difference: String,
}

/// By Linode's names. A write and a reading that are equal in these have the same effect.
type Fields = Vec<(&'static str, String)>;

fn balancer_fields(tags: &[String], throttle: u8) -> Fields {
    let mut tags = Vec::from_iter(tags.iter().map(|tag| tag.trim().to_lowercase()));
    tags.sort_unstable();
    tags.dedup();
    vec![("tags", tags.join(",")), ("client_conn_throttle", throttle.to_string())]
}

fn port_fields(spec: &PortSpec, settings: &PortSettings, fingerprint: &str) -> Fields {
    let mut fields = settings.in_effect();
    if spec.clears_stickiness && settings.protocol == Protocol::Tcp {
        fields.push(("stickiness", settings.stickiness.to_string()));
    }
    if spec.certificate.is_some() {
        fields.push(("ssl_fingerprint", fingerprint.into()));
    }
    fields
}

fn backend_fields(standard: bool) -> Fields {
    vec![("weight and mode", if standard { "100 and accept" } else { "others" }.into())]
}

fn rules_fields(filter: Option<&Filter>) -> Fields {
    // The text of a long list is cut short, so the hash tells two such apart.
    let describe = |filter: &Filter| format!("{filter} ({:x})", fingerprint(&filter.sources));
    vec![("rules", filter.map_or("of another shape".into(), describe))]
}

struct Comparison {
    target: Target,
    sent: Fields,
    /// A hash of the certificate's chain, which Linode never shows.
    chain: Option<u64>,
    stored: Fields,
}

impl Comparison {
    fn of(write: &Write, account: &Account) -> Option<Self> {
        let config = |balancer: &HeldId, port| account.details.get(&balancer.id())?.configs.get(port);
        let mut chain = None;
        let (target, sent, stored) = match write {
            Write::Update { balancer, tags, throttle } => {
                let now = account.balancers.get(&balancer.id())?;
                (
                    Target::Balancer(balancer.id()),
                    balancer_fields(tags, *throttle),
                    balancer_fields(&now.tags, now.throttle),
                )
            }
            Write::Port {
                balancer,
                port,
                write: PortWrite::Open(spec) | PortWrite::Configure(spec) | PortWrite::Rebuild(spec, _),
            } => {
                let now = config(balancer, port)?;
                let certificate = spec.certificate.as_deref();
                chain = certificate.map(|certificate| fingerprint(&certificate.chain));
                let sent = port_fields(spec, &spec.settings, certificate.map_or("", |it| &it.fingerprint));
                (Target::Port(balancer.id(), *port), sent, port_fields(spec, &now.settings, &now.fingerprint))
            }
            Write::Port { balancer, port, write: PortWrite::Restore(backend) } => {
                let now = config(balancer, port)?.backends.iter().find(|known| known.id == backend.id)?;
                (Target::Backend(balancer.id(), *port, backend.id?), backend_fields(true), backend_fields(now.standard))
            }
            Write::SetRules(own, filter) => {
                let now = account.firewalls.get(&own.id())?;
                (Target::Firewall(own.id()), rules_fields(Some(filter)), rules_fields(now.filter.as_ref()))
            }
            _ => return None,
        };
        Some(Self { target, sent, chain, stored })
    }

    fn hashes(&self) -> (u64, u64) {
        (fingerprint(&(&self.sent, self.chain)), fingerprint(&self.stored))
    }

    fn difference(&self) -> String {
        let place = match self.target {
            Target::Balancer(id) => format!("NodeBalancer {id}"),
            Target::Port(_, port) => format!("port {port}"),
            Target::Backend(_, port, _) => format!("a backend of port {port}"),
            Target::Firewall(id) => format!("firewall {id}"),
        };
        let differing = self.sent.iter().filter(|field| !self.stored.contains(field)).map(|(name, sent)| {
            let stored = self.stored.iter().find(|(other, _)| other == name).map_or("", |(_, stored)| stored);
            format!("{name} {sent:?} as {stored:?}")
        });
        format!("on {place}, Linode stored {}", Vec::from_iter(differing).join(", and "))
    }
}

impl Account {
    /// Call it after the write has been applied as it was sent.
    pub(super) fn take_reply(&mut self, write: &Write, stored: Stored) {
        self.store(write, stored);
        let Some(comparison) = Comparison::of(write, self) else { return };
        if comparison.sent == comparison.stored {
            self.unheeded.remove(&comparison.target);
            return;
        }
        let (sent, stored) = comparison.hashes();
        self.unheeded.insert(comparison.target, Unheeded { sent, stored, difference: comparison.difference() });
    }

    fn store(&mut self, write: &Write, stored: Stored) -> Option<()> {
        match (write, stored) {
            (Write::Update { balancer, .. }, Stored::Balancer { tags, throttle }) => {
                let balancer = self.balancers.get_mut(&balancer.id())?;
                balancer.tags = tags;
                balancer.throttle = throttle;
            }
            (Write::Port { balancer, port, .. }, Stored::Port { settings, fingerprint, .. }) => {
                let config = self.config_mut(balancer.id(), *port)?;
                config.settings = settings;
                config.fingerprint = fingerprint;
            }
            (Write::Port { balancer, port, write: PortWrite::Restore(backend) }, Stored::Backend { standard }) => {
                let backends = &mut self.config_mut(balancer.id(), *port)?.backends;
                backends.iter_mut().find(|known| known.id == backend.id)?.standard = standard;
            }
            (Write::SetRules(own, _), Stored::Rules(filter)) => self.firewalls.get_mut(&own.id())?.filter = filter,
            _ => {}
        }
        Some(())
    }

    pub(super) fn forget_unheeded(&mut self, gone: BalancerId) {
        self.unheeded.retain(|target, _| match target {
            Target::Balancer(id) | Target::Port(id, _) | Target::Backend(id, ..) => *id != gone,
            Target::Firewall(id) => self.firewalls.contains_key(id),
        });
    }
}

/// Takes out each write that has been sent in vain, and reports it instead.
pub(super) fn drop_repeats(account: &Account, chain: &mut Vec<Write>, problems: &mut Vec<Problem>) {
    if account.unheeded.is_empty() {
        return;
    }
    chain.retain(|write| {
        let Some(problem) = repeat(account, write) else { return true };
        if !problems.contains(&problem) {
            problems.push(problem);
        }
        false
    });
}

fn repeat(account: &Account, write: &Write) -> Option<Problem> {
    // These are for the port's sake or the backends', and the settings only come along.
    if matches!(write, Write::Port { write: PortWrite::Open(_) | PortWrite::Rebuild(..), .. }) {
        return None;
    }
    let comparison = Comparison::of(write, account)?;
    let earlier = account.unheeded.get(&comparison.target)?;
    if (earlier.sent, earlier.stored) != comparison.hashes() {
        return None;
    }
    let reason =
        if matches!(write, Write::SetRules(..)) { Reason::FirewallNotApplied } else { Reason::SettingNotStored };
    let message = format!(
        "{}. It is not sent again. Check the result in Cloud Manager, or set another value",
        earlier.difference
    );
    Some(Problem::new(reason, message))
}
