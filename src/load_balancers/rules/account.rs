//! What is known of the account's NodeBalancers and firewalls, and how each write changes that.

use std::{collections::BTreeMap, num::NonZeroU64};

use super::{
    FirewallRef, PortWrite, Write,
    read_back::{Target, Unheeded},
};
use crate::{
    fingerprint,
    load_balancers::model::{
        Backend, Balancer, BalancerId, Certificate, Config, DefaultFirewall, Details, Firewall, FirewallId,
        NewBalancer, Origin, PortKey, PortSpec, Stored,
    },
    model::Vpc,
};

#[derive(Clone, Debug, Default)]
pub struct Account {
    pub balancers: BTreeMap<BalancerId, Balancer>,
    /// Only for those that a Service holds, once they have been read.
    pub details: BTreeMap<BalancerId, Details>,
    pub firewalls: BTreeMap<FirewallId, Firewall>,
    pub vpcs: Vec<Vpc>,
    pub default_firewall: DefaultFirewall,
    pub unheeded: BTreeMap<Target, Unheeded>,
}

/// What a write's reply tells beyond what was sent.
#[derive(Debug)]
pub enum Outcome {
    AsSent,
    Balancer(Balancer),
    /// Of a new firewall, port or backend.
    Id(u64),
    Stored(Stored),
}

impl Account {
    pub fn firewalls_of(&self, balancer: BalancerId) -> impl Iterator<Item = &Firewall> {
        self.firewalls.values().filter(move |firewall| firewall.balancers.contains(&balancer))
    }

    pub fn firewall_id(&self, firewall: &FirewallRef) -> Option<FirewallId> {
        match firewall {
            FirewallRef::Existing(id) => Some(*id),
            FirewallRef::New(label) => {
                self.firewalls.values().find(|known| known.label == *label).map(|known| known.id)
            }
        }
    }

    pub fn config_mut(&mut self, balancer: BalancerId, port: PortKey) -> Option<&mut Config> {
        self.details.get_mut(&balancer)?.configs.get_mut(&port)
    }

    /// Takes a port whose first certificate is one of these to have its whole chain, so that a later change shows.
    pub fn recognize<'a>(&mut self, balancer: BalancerId, certificates: impl Iterator<Item = &'a Certificate>) {
        let Some(details) = self.details.get_mut(&balancer) else { return };
        for certificate in certificates {
            for config in details.configs.values_mut().filter(|config| config.fingerprint == certificate.fingerprint) {
                config.chain.get_or_insert_with(|| fingerprint(&certificate.chain));
            }
        }
    }

    pub fn forget(&mut self, balancer: BalancerId) {
        self.balancers.remove(&balancer);
        self.details.remove(&balancer);
        self.forget_unheeded(balancer);
        self.attach_only(balancer, &[]);
    }

    pub fn attach_only(&mut self, balancer: BalancerId, firewalls: &[FirewallId]) {
        for firewall in self.firewalls.values_mut() {
            if firewalls.contains(&firewall.id) {
                firewall.balancers.insert(balancer);
            } else {
                firewall.balancers.remove(&balancer);
            }
        }
    }

    /// Applying a write that a read has already shown changes nothing.
    pub fn apply(&mut self, write: &Write, outcome: Outcome) {
        match (write, outcome) {
            (_, Outcome::Stored(stored)) => {
                self.apply(write, if let Stored::Port { id, .. } = stored { Outcome::Id(id) } else { Outcome::AsSent });
                self.take_reply(write, stored);
            }
            (Write::Create(new, firewall), Outcome::Balancer(balancer)) => {
                self.attach(balancer.id, firewall.as_slice());
                self.details.entry(balancer.id).or_insert_with(|| as_created(new));
                self.balancers.insert(balancer.id, balancer);
            }
            (Write::Update { balancer, tags, throttle }, _) => {
                if let Some(balancer) = self.balancers.get_mut(&balancer.id()) {
                    balancer.tags.clone_from(tags);
                    balancer.throttle = *throttle;
                }
            }
            (Write::Transfer { balancer, tags, .. }, _) => {
                self.balancers.entry(balancer.id()).and_modify(|balancer| balancer.tags.clone_from(tags));
            }
            (Write::Delete(balancer), _) => self.forget(balancer.id()),
            (Write::Port { balancer, port, write }, outcome) => {
                if let Some(details) = self.details.get_mut(&balancer.id()) {
                    apply_to_port(details, *port, write, &outcome);
                }
            }
            (Write::CreateFirewall(new), Outcome::Id(id)) => {
                let firewall = Firewall {
                    label: new.label.clone(),
                    marked: true,
                    filter: Some(new.filter.clone()),
                    ..unlisted_firewall(FirewallId(id))
                };
                self.firewalls.insert(firewall.id, firewall);
            }
            (Write::SetRules(own, filter), _) => {
                self.firewalls.entry(own.id()).and_modify(|firewall| firewall.filter = Some(filter.clone()));
            }
            (Write::EnableFirewall(own), _) => {
                self.firewalls.entry(own.id()).and_modify(|firewall| firewall.enabled = true);
            }
            (Write::DeleteFirewall(own), _) => _ = self.firewalls.remove(&own.id()),
            (Write::AttachFirewall(balancer, firewall), _) => {
                self.attach(balancer.id(), std::slice::from_ref(firewall));
            }
            (Write::ReplaceFirewalls(balancer, firewalls), _) => self.attach(balancer.id(), firewalls),
            (Write::Unreserve(..) | Write::Create(..) | Write::CreateFirewall(_), _) => {}
        }
    }

    fn attach(&mut self, balancer: BalancerId, firewalls: &[FirewallRef]) {
        let ids = Vec::from_iter(firewalls.iter().filter_map(|firewall| self.firewall_id(firewall)));
        for id in &ids {
            self.firewalls.entry(*id).or_insert_with(|| unlisted_firewall(*id));
        }
        self.attach_only(balancer, &ids);
    }
}

/// One that is newer than the last listing.
fn unlisted_firewall(id: FirewallId) -> Firewall {
    Firewall {
        id,
        label: String::new(),
        enabled: true,
        marked: false,
        filter: None,
        inbound: Default::default(),
        balancers: [].into(),
        has_other_devices: false,
    }
}

fn as_created(new: &NewBalancer) -> Details {
    let config = |(port, spec, backends): &(PortKey, PortSpec, Vec<Backend>)| {
        let mut config = Config { backends: backends.clone(), ..Config::new(0, spec.settings.clone()) };
        configure(&mut config, spec);
        (*port, config)
    };
    Details {
        backend_subnet: new.backend_vpc.as_ref().map(|link| link.subnet),
        configs: new.ports.iter().map(config).collect(),
        origin: Origin::Creation,
        ..Details::default()
    }
}

fn apply_to_port(details: &mut Details, port: PortKey, write: &PortWrite, outcome: &Outcome) {
    let new_id = if let Outcome::Id(id) = outcome { *id } else { 0 };
    if let PortWrite::Open(spec) = write {
        details.configs.entry(port).or_insert_with(|| Config::new(new_id, spec.settings.clone()));
    }
    let Some(config) = details.configs.get_mut(&port) else { return };
    super::health::note_write(config, write);
    match write {
        PortWrite::Open(spec) | PortWrite::Configure(spec) => configure(config, spec),
        PortWrite::Close => _ = details.configs.remove(&port),
        PortWrite::Rebuild(spec, backends) => {
            configure(config, spec);
            config.backends.clone_from(backends);
        }
        PortWrite::Add(backend) => put(config, Backend { id: NonZeroU64::new(new_id), ..backend.clone() }),
        PortWrite::Restore(backend) => put(config, backend.clone()),
        PortWrite::Remove { backend, .. } => config.backends.retain(|known| known.id != backend.id),
    }
}

fn put(config: &mut Config, backend: Backend) {
    if let Some(known) = config.backends.iter_mut().find(|known| known.id == backend.id) {
        *known = backend;
    } else {
        // The lists are most of the memory in use, and doubling each for one more would show.
        config.backends.reserve_exact(1);
        config.backends.push(backend);
    }
}

fn configure(config: &mut Config, spec: &PortSpec) {
    config.settings = spec.settings.clone();
    if let Some(certificate) = &spec.certificate {
        config.fingerprint.clone_from(&certificate.fingerprint);
        config.chain = Some(fingerprint(&certificate.chain));
    }
}
