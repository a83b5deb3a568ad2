//! The metrics of pod CIDRs and routes.

use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge},
    registry::Registry,
};
use strum::{EnumIter, IntoEnumIterator, IntoStaticStr};

use super::rules::NoBlock;
use crate::{
    linode::Written,
    runtime::telemetry::metrics::{Labels, add},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumIter, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum RouteState {
    Routed,
    Pending,
    Unrouted,
    Outside,
}

pub struct PodNetworkMetrics {
    routes: Family<Labels<1>, Gauge>,
    route_writes: Family<Labels<1>, Counter>,
    waiting: Family<Labels<1>, Gauge>,
    pub route_writes_stopped: Gauge,
    pub allocated: Counter,
}

/// One Node in a gauge, until it is dropped.
pub struct Counted(Gauge);

impl Counted {
    fn new(gauge: Gauge) -> Self {
        gauge.inc();
        Self(gauge)
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.dec();
    }
}

impl PodNetworkMetrics {
    pub fn register(registry: &mut Registry) -> Self {
        let metrics = Self {
            routes: add(registry, "pod_routes", "Nodes by the state of their pod CIDR's route"),
            route_writes: add(registry, "route_writes", "Writes of a VPC interface's ranges"),
            waiting: add(registry, "pod_cidr_waiting", "Nodes that cannot be given a pod CIDR"),
            route_writes_stopped: add(registry, "route_writes_stopped", "1 once a write has changed an address or NAT"),
            allocated: add(registry, "pod_cidrs_allocated", "Nodes that were given their pod CIDRs"),
        };
        // An alert needs its series before the first Node is in that state.
        for state in RouteState::iter() {
            drop(metrics.count_route(state));
        }
        metrics
    }

    pub fn count_route(&self, state: RouteState) -> Counted {
        Counted::new(self.routes.get_or_create(&[("state", state.into())]).clone())
    }

    pub fn count_waiting(&self, why: &NoBlock) -> Counted {
        Counted::new(self.waiting.get_or_create(&[("reason", why.into())]).clone())
    }

    pub fn route_write<T>(&self, written: &Written<T>) {
        let outcome = match written {
            Written::Done(_) => "done",
            Written::Refused(_) => "refused",
            Written::Unknown(_) => "unknown",
        };
        self.route_writes.get_or_create(&[("outcome", outcome)]).inc();
    }
}
