//! The Nodes on which each Service has endpoints.

use std::{collections::BTreeSet, net::IpAddr, sync::Arc};

use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::{Api, Client};

use crate::{
    decision::service::Reach,
    kubernetes::{self, Changed, Key, Mirror},
};

const SERVICE_NAME: &str = "kubernetes.io/service-name";

/// Has every Service's slices, since a slice can arrive before its Service, or before its policy turns Local.
pub struct Endpoints {
    slices: Mirror<EndpointSlice, Slice>,
    /// Each Service with the name of each of its slices.
    by_service: BTreeSet<(Key, Arc<str>)>,
}

/// Pods and their addresses are left out, so that a pod replaced on the same Node is no change.
#[derive(PartialEq)]
struct Slice {
    service: Key,
    ready: Box<[Box<str>]>,
    /// Not ready but still serving, as a pod is while it terminates.
    draining: Box<[Box<str>]>,
}

impl Endpoints {
    pub fn new(client: Client) -> Self {
        Self { slices: Mirror::new(kubernetes::follow(Api::all(client)), Slice::of), by_service: BTreeSet::new() }
    }

    pub fn is_listed(&self) -> bool {
        self.slices.is_listed()
    }

    /// Waits for a change, and returns the Services that it concerns. Safe to cancel.
    pub async fn changed(&mut self) -> Vec<Key> {
        let mut services = Vec::new();
        for Changed { key, before } in self.slices.changed().await {
            if let Some(before) = before {
                self.by_service.remove(&(before.service.clone(), key.name.clone()));
                services.push(before.service);
            }
            if let Some(now) = self.slices.get(&key) {
                self.by_service.insert((now.service.clone(), key.name));
                services.push(now.service.clone());
            }
        }
        services
    }

    pub fn reach(&self, service: &Key, listed: &[IpAddr]) -> Reach<'_> {
        let mut ready = BTreeSet::new();
        let mut draining = BTreeSet::new();
        let own = self.by_service.range((service.clone(), Arc::default())..).take_while(|(owner, _)| owner == service);
        for (_, name) in own {
            if let Some(slice) = self.slices.get(&Key { namespace: service.namespace.clone(), name: name.clone() }) {
                ready.extend(slice.ready.iter().map(|node| &**node));
                draining.extend(slice.draining.iter().map(|node| &**node));
            }
        }
        Reach::local(ready, draining, listed)
    }
}

impl Slice {
    fn of(slice: EndpointSlice) -> Option<Self> {
        let service = Key::new(&slice.metadata.namespace?, slice.metadata.labels?.get(SERVICE_NAME)?);
        let mut ready = BTreeSet::new();
        let mut draining = BTreeSet::new();
        for endpoint in slice.endpoints {
            let Some(node) = endpoint.node_name else { continue };
            let conditions = endpoint.conditions.unwrap_or_default();
            // kube-proxy takes an absent `ready` for true, and an absent `serving` too once the pod terminates.
            if conditions.ready.unwrap_or(true) {
                ready.insert(node.into());
            } else if conditions.serving.or(conditions.terminating).unwrap_or(false) {
                draining.insert(node.into());
            }
        }
        Some(Self { service, ready: ready.into_iter().collect(), draining: draining.into_iter().collect() })
    }
}
