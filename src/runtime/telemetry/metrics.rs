//! Every label value comes from a closed set, so the number of series does not grow with the cluster.

use std::time::Duration;

use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};
use strum::IntoStaticStr;

use super::Impairment;
use crate::{
    linode::{Bucket, Observer, RequestOutcome, TokenState},
    nodes::rules::{lifecycle::Blocker, problem::Reason},
    pod_network::metrics::PodNetworkMetrics,
};

pub type Labels<const N: usize> = [(&'static str, &'static str); N];

#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum WriteOutcome {
    Ok,
    Conflict,
    Error,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum NodeState {
    Initialized,
    Pending,
    Refused,
    Ignored,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, strum::VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum BalancerState {
    Ready,
    Degraded,
    Waiting,
    Deleting,
}

pub struct Metrics {
    registry: Registry,
    nodes: Family<Labels<2>, Gauge>,
    initialization: Histogram,
    requests: Family<Labels<2>, Counter>,
    budget: Family<Labels<1>, Gauge>,
    token: Family<Labels<1>, Gauge>,
    deletions_blocked: Family<Labels<1>, Gauge>,
    writes: Family<Labels<1>, Counter>,
    balancers: Family<Labels<1>, Gauge>,
    balancer_writes: Family<Labels<2>, Counter>,
    pub deleted: Counter,
    pub leader: Gauge,
    pub serving_csrs_approved: Counter,
    pub serving_csrs_pending: Gauge,
    service_address_writes: Family<Labels<1>, Counter>,
    handovers: Family<Labels<1>, Counter>,
    pub event_feed_up: Gauge,
    pub pod_network: PodNetworkMetrics,
}

pub fn add<M: prometheus_client::registry::Metric + Clone + Default>(to: &mut Registry, name: &str, help: &str) -> M {
    let metric = M::default();
    to.register(name, help, metric.clone());
    metric
}

impl Default for Metrics {
    fn default() -> Self {
        let mut registry = Registry::with_prefix("linode_node_ccm");
        let initialization = Histogram::new(exponential_buckets(0.05, 2.0, 14));
        registry.register(
            "initialization_seconds",
            "From first sight of a Node to its untainting",
            initialization.clone(),
        );
        let metrics = Self {
            nodes: add(&mut registry, "nodes", "Nodes by state and by the reason of their Warning"),
            requests: add(&mut registry, "linode_requests", "Requests to the Linode API"),
            budget: add(&mut registry, "linode_budget_remaining", "Requests left in Linode's rate-limit window"),
            token: add(&mut registry, "token_state", "1 for the state that the API token is in"),
            deletions_blocked: add(
                &mut registry,
                "deletions_blocked",
                "Nodes kept although their instance is not found",
            ),
            writes: add(&mut registry, "node_writes", "Changes sent for Nodes"),
            balancers: add(&mut registry, "load_balancers", "Services of type LoadBalancer by state"),
            balancer_writes: add(&mut registry, "load_balancer_writes", "Changes sent for NodeBalancers and firewalls"),
            deleted: add(&mut registry, "nodes_deleted", "Nodes deleted because their instance is gone"),
            event_feed_up: add(&mut registry, "event_feed_up", "1 while the leader receives Linode's events"),
            leader: add(&mut registry, "leader", "1 while this replica does the work"),
            serving_csrs_approved: add(&mut registry, "serving_csrs_approved", "Kubelet serving certificates approved"),
            serving_csrs_pending: add(&mut registry, "serving_csrs_pending", "Undecided kubelet serving CSRs"),
            service_address_writes: add(&mut registry, "service_address_writes", "Address lists sent for Services"),
            handovers: add(&mut registry, "handovers", "Terms given up because the leader was cut off"),
            pod_network: PodNetworkMetrics::register(&mut registry),
            initialization,
            registry,
        };
        metrics.token_is(TokenState::Unknown);
        metrics.clear_nodes();
        // From zero, so that the first hand-over shows as an increase.
        for cause in [Impairment::LinodeUnreachable, Impairment::NodesUnwatched] {
            metrics.handovers.get_or_create(&[("cause", cause.into())]).inc_by(0);
        }
        metrics
    }
}

impl Observer for Metrics {
    fn request_ended(&self, route: &'static str, outcome: RequestOutcome, bucket: Bucket, remaining: u32) {
        self.requests.get_or_create(&[("endpoint", route), ("outcome", outcome.into())]).inc();
        self.budget.get_or_create(&[("budget", bucket.into())]).set(remaining.into());
    }

    fn token_is(&self, present: TokenState) {
        for state in [TokenState::Unknown, TokenState::Valid, TokenState::Rejected, TokenState::MissingScope] {
            self.token.get_or_create(&[("state", state.into())]).set((state == present).into());
        }
    }
}

impl Metrics {
    pub fn encode(&self) -> String {
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.registry).expect("writing to a String");
        text
    }

    pub fn count_node(&self, state: NodeState, reason: Option<Reason>, blocker: Option<Blocker>, delta: i64) {
        self.nodes.get_or_create(&[("state", state.into()), ("reason", reason.map_or("", Into::into))]).inc_by(delta);
        if let Some(blocker) = blocker {
            self.deletions_blocked.get_or_create(&[("reason", blocker.into())]).inc_by(delta);
        }
    }

    /// A standby counts no Nodes, so that sums over replicas are right.
    pub fn clear_nodes(&self) {
        self.nodes.clear();
        self.serving_csrs_pending.set(0);
        for state in [NodeState::Initialized, NodeState::Pending, NodeState::Refused, NodeState::Ignored] {
            self.count_node(state, None, None, 0);
        }
        for blocker in [Blocker::NoWitness, Blocker::RestrictedToken] {
            self.deletions_blocked.get_or_create(&[("reason", blocker.into())]).set(0);
        }
    }

    pub fn handed_over(&self, cause: Impairment) {
        self.handovers.get_or_create(&[("cause", cause.into())]).inc();
    }

    pub fn count_balancers(&self, state: BalancerState, delta: i64) {
        self.balancers.get_or_create(&[("state", state.into())]).inc_by(delta);
    }

    pub fn balancer_write(&self, action: &'static str, outcome: &'static str) {
        self.balancer_writes.get_or_create(&[("action", action), ("outcome", outcome)]).inc();
    }

    pub fn node_initialized(&self, after: Duration) {
        self.initialization.observe(after.as_secs_f64());
    }

    pub fn service_address_write(&self, outcome: WriteOutcome) {
        self.service_address_writes.get_or_create(&[("outcome", outcome.into())]).inc();
    }

    pub fn node_write(&self, outcome: WriteOutcome) {
        self.writes.get_or_create(&[("outcome", outcome.into())]).inc();
    }
}
