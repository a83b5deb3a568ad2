//! An initialized Node, and what is said about its route.

use std::{rc::Rc, sync::Arc};

use crate::{
    kubernetes::Notice,
    model::{InstanceId, Node, node::NetworkCondition},
    pod_network::{
        metrics::{Counted, PodNetworkMetrics, RouteState},
        rules::{NoRoute, routes::Route},
    },
};

pub struct NodeRoute {
    pub node: Rc<Node>,
    pub instance: InstanceId,
    /// Whether we wrote its range in this term.
    pub was_added_by_us: bool,
    /// `None` until a read has told.
    route: Option<Route>,
    counted: Option<Counted>,
}

impl NodeRoute {
    pub fn new(node: Rc<Node>, instance: InstanceId, metrics: &PodNetworkMetrics) -> Self {
        let counted = node.ipv4_pod_cidr().map(|_| metrics.count_route(RouteState::Pending));
        Self { node, instance, was_added_by_us: false, route: None, counted }
    }

    pub fn route(&self) -> Option<&Route> {
        self.route.as_ref()
    }

    pub fn set_route(&mut self, route: Route, metrics: &PodNetworkMetrics) {
        self.counted = Some(metrics.count_route(match &route {
            Route::Present | Route::Dormant => RouteState::Routed,
            Route::ToAdd => RouteState::Pending,
            Route::Missing(why) if why.is_outside() => RouteState::Outside,
            Route::Missing(_) => RouteState::Unrouted,
        }));
        self.route = Some(route);
    }

    /// Whether it has a pod CIDR of which nobody has said that it is routed, or why not.
    pub fn is_unexplained(&self) -> bool {
        self.counted.is_some() && self.route.is_none() && self.node.network != NetworkCondition::Available
    }

    /// For a Node that [`Self::is_unexplained`] because Linode cannot be read.
    pub fn count_as_unrouted(&mut self, metrics: &PodNetworkMetrics) {
        self.counted = Some(metrics.count_route(RouteState::Unrouted));
    }

    pub fn condition(&self) -> Option<NetworkCondition> {
        match self.route.as_ref()? {
            Route::Present => Some(NetworkCondition::Available),
            Route::Missing(why) if !why.is_outside() => {
                Some(NetworkCondition::Unavailable(why.message(self.node.ipv4_pod_cidr()?).into()))
            }
            Route::Missing(_) => Some(NetworkCondition::Absent),
            Route::Dormant | Route::ToAdd => None,
        }
    }

    /// `older` is a Node that came first with an overlapping pod CIDR.
    pub fn notice(&self, older: Option<Arc<str>>) -> Option<Notice> {
        let cidr = self.node.ipv4_pod_cidr()?;
        if let Route::Missing(why) = self.route.as_ref()? {
            return Some(Notice::warning(&*self.node, why.reason(), &why.message(cidr)));
        }
        let note = format!("Pod CIDR {cidr} keeps the route that it has, but {}.", NoRoute::Overlaps(older?).cause());
        Some(Notice::warning(&*self.node, "PodCIDROverlap", &note))
    }
}
