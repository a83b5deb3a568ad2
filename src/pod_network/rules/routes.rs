//! The ranges that one instance's VPC interfaces should have.

use std::{fmt, sync::Arc};

use ipnet::Ipv4Net;

use super::NoRoute;
use crate::{
    model::{InstanceId, networks::overlap},
    nodes::rules::{Policy, matching::resembles},
    pod_network::model::{Holder, Survey, VpcInterface},
};

/// What the cluster asks of one instance.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Demand {
    /// Its initialized Nodes. There are two while a machine is registered under two names.
    pub nodes: Vec<Resident>,
    pub departed: Vec<Departed>,
    /// The instance's label, if it has been read. Kubelet can name any instance, but cannot relabel one, so only a Node
    /// whose name matches may have ranges removed.
    pub label: Option<Arc<str>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Resident {
    pub name: Arc<str>,
    pub pod_cidr: Option<Ipv4Net>,
    /// An older Node whose pod CIDR overlaps this one's.
    pub older: Option<Arc<str>>,
}

/// The pod CIDR of a deleted Node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Departed {
    pub name: Arc<str>,
    pub pod_cidr: Ipv4Net,
    /// We put the range there, so it is ours whatever the label.
    pub was_added_by_us: bool,
}

impl Demand {
    pub fn pod_cidrs(&self) -> impl Iterator<Item = Ipv4Net> {
        self.nodes.iter().filter_map(|node| node.pod_cidr)
    }

    /// Whether `range` is ours to remove from this instance.
    pub fn rejects(&self, range: Ipv4Net, cluster: Ipv4Net) -> bool {
        self.is_stale(range, cluster, |name| self.label.as_ref().is_some_and(|label| resembles(name, label)))
    }

    /// Whether it is, or could turn out to be once the label is read.
    pub fn may_reject(&self, range: Ipv4Net, cluster: Ipv4Net) -> bool {
        self.is_stale(range, cluster, |name| self.label.as_ref().is_none_or(|label| resembles(name, label)))
    }

    fn is_stale(&self, range: Ipv4Net, cluster: Ipv4Net, owns_instance: impl Fn(&str) -> bool) -> bool {
        let range = range.trunc();
        let left_it = |node: &Departed| node.pod_cidr == range && (node.was_added_by_us || owns_instance(&node.name));
        let is_ours = self.nodes.iter().any(|node| owns_instance(&node.name)) || self.departed.iter().any(left_it);
        is_ours && cluster.contains(&range) && self.pod_cidrs().all(|cidr| cidr != range)
    }
}

/// How one pod CIDR stands.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Route {
    Present,
    /// It is there when the instance next boots.
    Dormant,
    /// One of the plan's edits adds it.
    ToAdd,
    Missing(NoRoute),
}

/// One PUT.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Edit {
    /// As it was read.
    pub interface: VpcInterface,
    /// The whole new list.
    pub ranges: Vec<Ipv4Net>,
}

impl Edit {
    pub fn added(&self) -> impl Iterator<Item = Ipv4Net> {
        self.ranges.iter().copied().filter(|range| !self.interface.ranges.contains(range))
    }

    pub fn removed(&self) -> impl Iterator<Item = Ipv4Net> {
        self.interface.ranges.iter().copied().filter(|range| !self.ranges.contains(range))
    }

    pub fn is_done_in(&self, after: &VpcInterface) -> bool {
        let has = |range| after.ranges.contains(&range);
        after.id == self.interface.id && self.added().all(has) && !self.removed().any(has)
    }
}

impl fmt::Display for Edit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let added = self.added().map(|range| format!("range {range} on"));
        let removed = self.removed().map(|range| format!("range {range} off"));
        write!(f, "VPC interface {}: {}", self.interface.id.id, added.chain(removed).collect::<Vec<_>>().join(", "))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Plan {
    /// Those that only remove come first, because a range cannot be on two interfaces.
    pub edits: Vec<Edit>,
    /// One for each of [`Demand::pod_cidrs`], in that order.
    pub routes: Vec<Route>,
}

pub struct Router<'a> {
    pub cluster: Ipv4Net,
    pub policy: &'a Policy,
    pub survey: &'a Survey,
}

impl Router<'_> {
    /// Interfaces outside the cluster's VPCs and subnets are never edited.
    pub fn plan(&self, instance: InstanceId, demand: &Demand) -> Plan {
        let mut edits = Vec::new();
        for interface in self.survey.interfaces(instance).iter().filter(|interface| self.rank(interface).is_some()) {
            let kept = interface.ranges.iter().copied().filter(|range| !demand.rejects(*range, self.cluster));
            edits.push(Edit { interface: interface.clone(), ranges: kept.collect() });
        }
        let place = |node: &Resident| Some(self.place(instance, node.pod_cidr?, node.older.as_ref(), &mut edits));
        let routes = demand.nodes.iter().filter_map(place).collect();
        edits.retain(|edit| edit.ranges != edit.interface.ranges);
        edits.sort_by_key(|edit| edit.added().next().is_some());
        Plan { edits, routes }
    }

    /// Whether the plan depends on a label that has not been read.
    pub fn needs_label(&self, instance: InstanceId, demand: &Demand) -> bool {
        let interfaces = self.survey.interfaces(instance).iter().filter(|interface| self.rank(interface).is_some());
        let mut ranges = interfaces.flat_map(|interface| &interface.ranges);
        ranges.any(|range| demand.may_reject(*range, self.cluster) && !demand.rejects(*range, self.cluster))
    }

    fn rank(&self, interface: &VpcInterface) -> Option<usize> {
        self.policy.subnet_rank(interface.subnet, &self.survey.vpcs)
    }

    fn place(&self, instance: InstanceId, cidr: Ipv4Net, older: Option<&Arc<str>>, edits: &mut [Edit]) -> Route {
        if !self.cluster.contains(&cidr) {
            return Route::Missing(NoRoute::OutsideClusterCidr(self.cluster));
        }
        let has_it = |edit: &Edit| edit.ranges.iter().any(|range| range.trunc() == cidr);
        if edits.iter().any(|edit| edit.interface.active && has_it(edit)) {
            return Route::Present;
        }
        let too_narrow =
            |interface: &VpcInterface| self.survey.subnet(interface.subnet).filter(|it| !it.contains(&cidr));
        let active = edits.iter().map(|edit| &edit.interface).filter(|interface| interface.active);
        let Some(target) = active.min_by_key(|it| (too_narrow(it).is_some(), self.rank(it), it.id)).cloned() else {
            return match edits {
                [] => Route::Missing(NoRoute::OutsideVpc(instance)),
                _ if edits.iter().any(has_it) => Route::Dormant,
                _ => Route::Missing(NoRoute::InterfaceNotActive(instance)),
            };
        };
        if let Some(older) = older {
            return Route::Missing(NoRoute::Overlaps(older.clone()));
        }
        if let Some(subnet) = too_narrow(&target) {
            return Route::Missing(NoRoute::OutsideSubnet(subnet));
        }
        if let Some((network, holder)) = self.obstacle(instance, cidr, target.subnet.vpc, edits) {
            return Route::Missing(NoRoute::InUse { network, holder });
        }
        for edit in edits {
            // It may be left in the config profile that was booted before.
            edit.ranges.retain(|range| range.trunc() != cidr);
            if edit.interface.id == target.id {
                edit.ranges.push(cidr);
            }
        }
        Route::ToAdd
    }

    /// What would still overlap `cidr` after the edits.
    fn obstacle(&self, instance: InstanceId, cidr: Ipv4Net, vpc: u64, edits: &[Edit]) -> Option<(Ipv4Net, Holder)> {
        let own = Holder::Instance(instance);
        let goes = |network: Ipv4Net| {
            let edited = |edit: &Edit| edit.interface.ranges.iter().any(|range| range.trunc() == network);
            let kept = |edit: &Edit| edit.ranges.iter().any(|range| range.trunc() == network);
            edits.iter().any(|edit| edited(edit) && (network == cidr || !kept(edit)))
        };
        let mut surveyed = self.survey.uses(vpc, cidr);
        let mut planned = edits.iter().flat_map(Edit::added);
        (surveyed.find(|(network, holder)| *holder != own || !goes(*network)))
            .or_else(|| planned.find(|range| overlap(*range, cidr)).map(|range| (range, own)))
    }
}
