//! The truth about one machine on the VLAN, and what has been claimed for it.

use std::collections::BTreeSet;

use tokio::time::Instant;

use crate::support::Instance;

/// How the operator means to tell the controller the VLAN address.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Habit {
    Nothing,
    NodeIp,
    Annotation,
}

pub struct Host {
    pub id: u64,
    /// The address that the machine really has on the VLAN.
    pub address: String,
    pub has_ipam: bool,
    pub has_private_ip: bool,
    pub is_rebooting: bool,
    pub habit: Habit,
    pub node_ip: Option<String>,
    pub declared: Option<String>,
    /// Addresses that it lacks, as the API can show.
    pub refuted: BTreeSet<String>,
    pub history: Vec<Moment>,
}

pub struct Moment {
    from: Instant,
    pub claim: Option<String>,
    listed: Vec<String>,
}

impl Moment {
    pub fn could_lead(&self, address: &str) -> bool {
        self.claim.as_deref() == Some(address) || self.lists(address)
    }

    /// Whether a Node with this first InternalIP has no reason to move.
    pub fn keeps(&self, address: &str) -> bool {
        self.claim.as_deref().map_or(self.lists(address), |claim| claim == address)
    }

    fn lists(&self, address: &str) -> bool {
        self.listed.iter().any(|listed| listed == address)
    }
}

impl Host {
    pub fn name(&self) -> String {
        format!("node-{}", self.id)
    }

    pub fn private_ip(&self) -> String {
        Instance::private_ipv4(self.id)
    }

    pub fn instance(&self) -> Instance {
        let ipam_address = if self.has_ipam { format!("{}/16", self.address) } else { String::new() };
        let instance = Instance::new(self.id).on_vlan(&ipam_address);
        let instance = instance.status(if self.is_rebooting { "rebooting" } else { "running" });
        if self.has_private_ip { instance.private() } else { instance }
    }

    /// The one that comes first.
    pub fn claim(&self) -> Option<&String> {
        self.node_ip.as_ref().or(self.declared.as_ref())
    }

    /// The node-ip and the declaration that its habit calls for.
    pub fn right_claims(&self) -> (Option<String>, Option<String>) {
        let address = |habit| (self.habit == habit).then(|| self.address.clone());
        (address(Habit::NodeIp), address(Habit::Annotation))
    }

    /// What a new Node with the right claims gets. Without a claim, the order depends on the flags.
    pub fn fresh_internal_ips(&self) -> Vec<String> {
        let on_vlan = (self.has_ipam || self.habit != Habit::Nothing).then(|| self.address.clone());
        let private = (self.has_private_ip && self.habit != Habit::NodeIp).then(|| self.private_ip());
        on_vlan.into_iter().chain(private).collect()
    }

    pub fn record(&mut self) {
        let listed = [self.has_ipam.then(|| self.address.clone()), self.has_private_ip.then(|| self.private_ip())];
        let listed = listed.into_iter().flatten().collect();
        self.history.push(Moment { from: Instant::now(), claim: self.claim().cloned(), listed });
    }

    /// Every moment from `since` on.
    pub fn since(&self, since: Instant) -> impl Iterator<Item = &Moment> {
        let current_then = self.history.iter().rposition(|moment| moment.from < since).unwrap_or_default();
        self.history[current_then..].iter()
    }

    /// Whether the API has stopped listing the address for it at some time.
    pub fn has_lost(&self, address: &str) -> bool {
        self.history.windows(2).any(|pair| pair[0].lists(address) && !pair[1].lists(address))
    }
}
