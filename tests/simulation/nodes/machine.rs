//! The truth about one machine, and what the address rules make of it. None of this uses the product's code.

use tokio::time::Instant;

use crate::support::{Instance, Nic, linode::Purpose};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Life {
    /// The instance runs, and kubelet has yet to register.
    Joining,
    Running,
    /// With the event that will finish in place, unless it was lost.
    Rebooting(Option<u64>),
    Off,
    /// The instance runs, and its Node has been deleted.
    Left,
    /// The instance is deleted, but the Node's Ready condition does not show it yet.
    Dying,
    Dead,
}

pub struct Machine {
    pub instance: Instance,
    pub life: Life,
    /// A flag names its VPC.
    pub leads_with_vpc: bool,
    /// Kubelet's `--node-ip`.
    pub node_ip: Option<String>,
    /// The `vlan-ip` annotation.
    pub declared: Option<String>,
    pub registered: Option<Instant>,
    /// What its Node should have been from each moment on.
    pub history: Vec<(Instant, Wanted)>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Wanted {
    /// In a new Node's order. Empty when the Node must be refused.
    pub internal: Vec<String>,
    /// A node-ip, a declaration or a flag puts the first one before the Node's present first address.
    pub first_is_fixed: bool,
    pub external: Vec<String>,
    /// The private, VPC and VLAN addresses that the API lists, published or not.
    pub listed: Vec<String>,
    pub exists: bool,
    pub is_off: bool,
}

impl Wanted {
    pub fn of_type(&self, kind: &str) -> &[String] {
        if kind == "InternalIP" { &self.internal } else { &self.external }
    }

    /// The InternalIPs of a Node whose first one is `present`.
    pub fn internal_after(&self, present: Option<&str>) -> Vec<&str> {
        let mut order: Vec<_> = self.internal.iter().map(String::as_str).collect();
        if !self.first_is_fixed {
            order.sort_by_key(|address| Some(*address) != present);
        }
        order
    }

    /// Whether a Node with this first InternalIP would take another.
    pub fn moves_off(&self, address: &str) -> bool {
        self.internal_after(Some(address)).first().is_some_and(|first| *first != address)
    }

    pub fn lists(&self, address: &str) -> bool {
        self.listed.iter().any(|listed| listed == address)
    }
}

impl Machine {
    pub fn exists(&self) -> bool {
        !matches!(self.life, Life::Dying | Life::Dead)
    }

    pub fn nic(&self, purpose: Purpose) -> Option<&Nic> {
        self.instance.nics.iter().find(|nic| nic.purpose == purpose)
    }

    /// Without its prefix. `None` too for a VLAN interface whose address the API does not know.
    pub fn address(&self, purpose: Purpose) -> Option<String> {
        let address = self.nic(purpose)?.address.split('/').next()?;
        (!address.is_empty()).then(|| address.into())
    }

    pub fn private_ip(&self) -> Option<String> {
        self.instance.ipv4.iter().find(|address| is_private(address)).cloned()
    }

    pub fn wanted(&self) -> &Wanted {
        &self.history.last().expect("a machine is recorded when it is made").1
    }

    /// Everything that was wanted at some time from `since` on.
    pub fn wanted_since(&self, since: Instant) -> impl Iterator<Item = &Wanted> {
        let current_then = self.history.iter().rposition(|(from, _)| *from < since).unwrap_or_default();
        self.history[current_then..].iter().map(|(_, wanted)| wanted)
    }

    pub fn record(&mut self, prefers_vlan: bool) {
        let wanted = self.work_out(prefers_vlan);
        if self.history.last().is_none_or(|(_, last)| *last != wanted) {
            self.history.push((Instant::now(), wanted));
        }
    }

    fn work_out(&self, prefers_vlan: bool) -> Wanted {
        let (private, vpc, vlan) = (self.private_ip(), self.address(Purpose::Vpc), self.address(Purpose::Vlan));
        let (early, late) = if self.leads_with_vpc { (vpc, private) } else { (private, vpc) };
        let listed: Vec<_> = [&early, &late, &vlan].into_iter().flatten().cloned().collect();
        let leader = self.declared.clone().or(vlan.clone().filter(|_| prefers_vlan));
        let first_is_fixed = self.node_ip.is_some() || leader.is_some() || self.leads_with_vpc;
        let internal = if let Some(node_ip) = &self.node_ip {
            let is_inferred = self.nic(Purpose::Vlan).is_some() && vlan.is_none();
            let is_accepted = listed.contains(node_ip) || self.declared.as_ref() == Some(node_ip) || is_inferred;
            if is_accepted { vec![node_ip.clone()] } else { vec![] }
        } else if leader.is_some() {
            // All VLAN addresses share a prefix, so a declared one displaces the API's.
            [leader, early, late].into_iter().flatten().collect()
        } else {
            listed.clone()
        };
        let external = if self.instance.nics.is_empty() || self.nic(Purpose::Public).is_some() {
            self.instance
                .ipv4
                .iter()
                .filter(|address| !is_private(address))
                .chain(&self.instance.ipv6)
                .cloned()
                .collect()
        } else {
            self.instance.nics.iter().filter_map(|nic| nic.nat.clone()).collect()
        };
        Wanted { internal, first_is_fixed, external, listed, exists: self.exists(), is_off: self.life == Life::Off }
    }
}

pub fn is_private(address: &str) -> bool {
    address.starts_with("192.168.")
}
