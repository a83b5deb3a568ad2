//! One term as leader. Each controller is its own future, and all end with the term.

use std::{rc::Rc, sync::Arc};

use futures::{
    StreamExt,
    future::{LocalBoxFuture, join3},
    stream::FuturesUnordered,
};
use tokio_util::sync::CancellationToken;

use super::{
    drain::{self, Drained},
    service_watch::ServiceWatch,
    telemetry::{Health, Metrics},
};
use crate::{
    certificates,
    inventory::{Driver, Inventory},
    kubernetes::{Outage, Recorder},
    linode, load_balancers, nodes,
    nodes::Nodes,
    pod_network,
    pod_network::controller::{Allocator, VpcCache},
    service_addresses,
    settings::Settings,
};

/// What outlives a term as leader.
pub struct Context {
    pub settings: Rc<Settings>,
    pub kube: kube::Client,
    pub linode: Rc<linode::Client>,
    pub identity: String,
    pub metrics: Arc<Metrics>,
    pub health: Arc<Health>,
    /// Of the watch on Nodes.
    pub node_outage: Outage,
}

/// What the controllers of one term share. Nothing that an earlier term learned is in it.
pub struct Shared {
    pub settings: Rc<Settings>,
    pub kube: kube::Client,
    pub metrics: Arc<Metrics>,
    pub recorder: Recorder,
    pub inventory: Rc<Inventory>,
    pub nodes: Nodes,
    pub services: ServiceWatch,
    pub vpc_cache: VpcCache,
    /// `None` unless we give Nodes their pod CIDRs.
    pub allocator: Option<Allocator>,
}

/// One term. It returns after `stop`, once the writes in flight have ended. Dropping it stops every request at once.
pub async fn lead(context: &Context, stop: &CancellationToken) -> Drained {
    let rules = &context.settings.rules;
    let nodes = Nodes::default();
    let inventory = Rc::new(Inventory::new(context.linode.clone()));
    let shared = Shared {
        settings: context.settings.clone(),
        kube: context.kube.clone(),
        metrics: context.metrics.clone(),
        recorder: Recorder::new(context.kube.clone(), context.identity.clone()),
        vpc_cache: VpcCache::new(inventory.clone(), rules.policy.clone()),
        inventory,
        allocator: rules.pod_network.and_then(|network| Allocator::new(network, &nodes)),
        nodes,
        services: ServiceWatch::default(),
    };
    let others = FuturesUnordered::from_iter(optional(&shared));
    if shared.settings.rules.controllers.read_linode() {
        others.push(Box::pin(Driver::keeping_current(&shared.inventory, shared.settings.rules.refresh_interval).run()));
    }
    drain::run(stop, join3(nodes::controller::run(&shared, context), others.count(), shared.recorder.run())).await
}

/// The controllers that are on, besides that for Nodes.
fn optional(shared: &Shared) -> Vec<LocalBoxFuture<'_, ()>> {
    let controllers = shared.settings.rules.controllers;
    let mut running = Vec::<LocalBoxFuture<'_, ()>>::new();
    if controllers.certificates {
        running.push(Box::pin(certificates::controller::run(shared)));
    }
    if controllers.service_addresses {
        running.push(Box::pin(service_addresses::controller::run(shared)));
    }
    if let Some(allocator) = &shared.allocator {
        running.push(Box::pin(pod_network::controller::allocation::run(shared, allocator)));
    }
    if let Some(network) = shared.settings.rules.pod_network.filter(|network| network.routes) {
        running.push(Box::pin(pod_network::controller::routes::run(shared, network.cluster_cidr)));
    }
    if controllers.service {
        running.push(Box::pin(load_balancers::controller::run(shared)));
    }
    // It comes last, so that both controllers have their mirrors before its first event.
    if controllers.service || controllers.service_addresses {
        running.push(Box::pin(shared.services.run(&shared.kube)));
    }
    running
}
