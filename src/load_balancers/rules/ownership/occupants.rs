//! Whom a NodeBalancer serves at present. Where no record or tag tells whose it is, its live backends do.

use std::{collections::BTreeSet, net::SocketAddr, ops::RangeInclusive};

use super::objection::Objection;
use crate::{
    load_balancers::{
        model::{Backend, Balancer, Details, Health},
        rules::{Need, Path, Plan, Scene},
    },
    model::InstanceId,
};

/// Kubernetes' default range.
const NODE_PORTS: RangeInclusive<u16> = 30000..=32767;

/// A backend that is live: Linode reports it up, or a Linode has its address.
pub(super) struct Occupant {
    pub address: SocketAddr,
    pub is_node: bool,
    pub linode: Option<InstanceId>,
}

impl Occupant {
    pub fn is_at_own_port(&self, scene: &Scene<'_>) -> bool {
        scene.service.has_node_port(self.address.port())
    }

    /// Whether it is this Service's, or was left by a Service of this cluster that is gone.
    pub fn may_be_replaced(&self, scene: &Scene<'_>) -> bool {
        let port = self.address.port();
        let is_unused = NODE_PORTS.contains(&port) && scene.services.with_node_port(port).is_empty();
        self.is_node && (self.is_at_own_port(scene) || is_unused)
    }

    pub fn objection(&self) -> Objection {
        Objection::Serves { backend: self.address, linode: self.linode }
    }
}

/// Addresses repeat between VPCs and regions, so only the Nodes in the NodeBalancer's count.
pub fn is_node(scene: &Scene<'_>, balancer: &Balancer, details: &Details, backend: &Backend) -> bool {
    let path =
        if backend.ip.is_ipv6() { Path::Ipv6 } else { details.backend_subnet.map_or(Path::Private, Path::Subnet) };
    scene.members.values().any(|member| member.has_address(&balancer.region, path, backend.ip))
}

/// `None` until the backends, and the Linodes and Nodes that may have their addresses, have been read.
pub(super) fn of(scene: &Scene<'_>, balancer: &Balancer, plan: &mut Plan) -> Option<Vec<Occupant>> {
    let details = scene.account.details.get(&balancer.id);
    let Some((details, hosts)) = details.and_then(|details| Some((details, details.hosts.as_ref()?))) else {
        plan.needs.insert(Need::Occupants(balancer.id));
        return None;
    };
    let unread = scene.members.values().filter(|member| member.is_unknown());
    let undecided = BTreeSet::from_iter(unread.flat_map(|member| &member.unverified));
    let mut occupants = Vec::new();
    for backend in details.backends() {
        if undecided.contains(&backend.ip) {
            return None;
        }
        let is_node = is_node(scene, balancer, details, backend);
        let linode = hosts.linodes.get(&backend.ip).copied();
        let is_reported = match backend.health {
            Health::Up => true,
            Health::Unknown => !hosts.is_complete,
            Health::Down => false,
        };
        if is_node || linode.is_some() || is_reported {
            occupants.push(Occupant { address: backend.address(), is_node, linode });
        }
    }
    Some(occupants)
}
