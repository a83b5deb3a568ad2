//! Working on a NodeBalancer that has been read only in part.
//!
//! Linode allows 200 paged reads a minute, and each port takes one. So a change reads only the part that it needs, and
//! the rest is read as background work.

use std::{borrow::Cow, collections::BTreeMap};

use super::{Account, Path, Plan, PortWrite, Scene, Write, backends};
use crate::load_balancers::model::{
    Backend, Balancer, BalancerId, Config, Details, Mode, Origin, PortKey, PortSettings, Record,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Part {
    /// Of one about which nothing is known.
    Whole(BalancerId),
    /// With their IDs and settings.
    Ports(BalancerId),
    Backends(BalancerId, PortKey),
}

impl Part {
    pub fn balancer(self) -> BalancerId {
        let (Self::Whole(id) | Self::Ports(id) | Self::Backends(id, _)) = self;
        id
    }
}

/// Who waits for a read, most pressing first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    Change,
    Backends,
    Background,
}

/// Why a Service is being reconciled, most pressing first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    Edit,
    /// An edit of nothing but who may connect.
    AccessEdit,
    /// The Nodes have changed, or somebody has changed the NodeBalancer.
    Drift,
    #[default]
    Routine,
}

impl Cause {
    pub fn urgency(self) -> Urgency {
        match self {
            Self::Edit | Self::AccessEdit => Urgency::Change,
            Self::Drift => Urgency::Backends,
            Self::Routine => Urgency::Background,
        }
    }
}

impl Plan {
    pub(super) fn read(&mut self, part: Part, urgency: Urgency) {
        let known = self.unread.entry(part).or_insert(urgency);
        *known = urgency.min(*known);
    }
}

impl Account {
    /// What has yet to be read of a NodeBalancer.
    pub fn unread(&self, id: BalancerId) -> Vec<Part> {
        let Some(details) = self.details.get(&id) else { return vec![Part::Whole(id)] };
        let mut parts = Vec::from_iter((details.origin != Origin::Read).then_some(Part::Ports(id)));
        if details.origin != Origin::Creation {
            let lacking = details.configs.iter().filter(|(_, config)| !config.has_all_backend_ids());
            parts.extend(lacking.map(|(port, _)| Part::Backends(id, *port)));
        }
        parts
    }

    /// Starts from what the last leader has recorded.
    pub fn recall(&mut self, record: &Record) {
        let (Some(id), Some(path)) = (record.id.filter(|id| self.balancers.contains_key(id)), record.backends) else {
            return;
        };
        let config = |(port, id): (&PortKey, &u64)| {
            (*port, Config { has_all_backends: false, ..Config::new(*id, PortSettings::standard(port.udp)) })
        };
        self.details.entry(id).or_insert_with(|| Details {
            backend_subnet: path.subnet(),
            configs: record.ports.iter().map(config).collect(),
            hosts: None,
            origin: Origin::Record,
            recorded_path: Some(path),
        });
    }

    /// Takes in a reading of [`Part::Ports`]. Other ports than the known ones call for a reading of the whole.
    pub fn set_ports(&mut self, id: BalancerId, read: BTreeMap<PortKey, Config>) {
        let Some(details) = self.details.get_mut(&id) else { return };
        let has_same_id = |(known, read): (&Config, &Config)| details.origin == Origin::Creation || known.id == read.id;
        if !details.configs.keys().eq(read.keys()) || !details.configs.values().zip(read.values()).all(has_same_id) {
            self.details.remove(&id);
            return;
        }
        for (known, read) in details.configs.values_mut().zip(read.into_values()) {
            if details.origin == Origin::Record {
                known.tally = read.tally;
            }
            known.set_settings(read);
        }
        details.origin = Origin::Read;
    }
}

/// For a rule that must see everything. `None` until all has been read.
pub(super) fn whole<'a>(scene: &Scene<'a>, id: BalancerId, plan: &mut Plan) -> Option<&'a Details> {
    let unread = scene.account.unread(id);
    for part in &unread {
        plan.read(*part, scene.cause.urgency());
    }
    scene.account.details.get(&id).filter(|_| unread.is_empty())
}

/// A port's backends. Until they are read, the last leader is taken to have added the Nodes that it knew.
pub(super) fn backends<'a>(
    scene: &Scene<'_>,
    balancer: &Balancer,
    path: Path,
    config: &'a Config,
    node_port: u16,
) -> Cow<'a, [Backend]> {
    if config.has_all_backends {
        return Cow::Borrowed(&config.backends);
    }
    let selector = scene.desired.selector.clone().unwrap_or_default();
    let presumed = scene.members_at_start.values().filter_map(|member| {
        let ip = member.address(&selector, &balancer.region, path).ok()?;
        Some(backends::new_backend(ip, node_port, &member.backend_label))
    });
    config.backends.iter().cloned().chain(presumed).collect()
}

/// Asks for a port's list of backends early if a write waits for it, or if what is presumed may be wrong.
pub(super) fn hurry_backends(
    scene: &Scene<'_>,
    part: Part,
    config: &Config,
    known: usize,
    is_awaited: bool,
    plan: &mut Plan,
) {
    let counted = (config.tally.up + config.tally.down) as usize;
    let is_presumed = !config.has_all_backends;
    if scene.cause == Cause::Edit && (is_awaited || is_presumed) {
        plan.read(part, Urgency::Change);
    } else if is_awaited || (is_presumed && counted != 0 && counted + config.backends.len() < known) {
        plan.read(part, Urgency::Backends);
    }
}

/// Cuts each chain at its first write that rests on ports that have not been read, and asks for what is missing.
pub(super) fn hold_back(
    scene: &Scene<'_>,
    id: BalancerId,
    details: &Details,
    chains: &mut [Vec<Write>],
    plan: &mut Plan,
) {
    for part in scene.account.unread(id) {
        plan.read(part, Urgency::Background);
    }
    if details.origin == Origin::Read {
        return;
    }
    if details.origin == Origin::Record && scene.cause == Cause::Edit {
        plan.read(Part::Ports(id), Urgency::Change);
    }
    for chain in chains {
        if details.origin == Origin::Record {
            // The record has no settings to differ from.
            chain.retain(|write| !matches!(write, Write::Port { write: PortWrite::Configure(_), .. }));
        }
        if let Some(first) = chain.iter().position(|write| !can_be_sent(scene, details.origin, write)) {
            plan.read(Part::Ports(id), if chain[first].follows_nodes() { Urgency::Backends } else { Urgency::Change });
            chain.truncate(first);
        }
    }
}

fn can_be_sent(scene: &Scene<'_>, origin: Origin, write: &Write) -> bool {
    match write {
        Write::Port { write: PortWrite::Add(_) | PortWrite::Remove { .. }, .. } => origin == Origin::Record,
        Write::Port { .. } => false,
        _ if origin == Origin::Creation => true,
        // A deny list that drops a port would expose it, if the record is wrong and the port is still there.
        Write::SetRules(own, new) => {
            let present = scene.account.firewalls.get(&own.id()).and_then(|firewall| firewall.filter.as_ref());
            new.mode == Mode::Allow || present.is_some_and(|present| present.ports.is_subset(&new.ports))
        }
        other => matches!(other, Write::EnableFirewall(_)),
    }
}

/// Keeps in the record what spares the next leader a read before its first write.
pub(super) fn record_ports(details: &Details, path: Path, record: &mut Record) {
    let is_fixed = details.recorded_path.is_some() || path.subnet().is_some() || details.backends().next().is_some();
    if details.origin == Origin::Read && is_fixed {
        record.backends = Some(path);
        record.ports = details.configs.iter().map(|(port, config)| (*port, config.id)).collect();
    }
}
