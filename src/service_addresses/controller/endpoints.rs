//! The Nodes on which each Service has endpoints.

use std::{collections::BTreeSet, net::IpAddr, rc::Rc};

use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::{Api, Client};

use crate::{
    kubernetes::{self, Changed, Key, Mirror},
    runtime::Index,
    service_addresses::rules::Reach,
};

const SERVICE_NAME: &str = "kubernetes.io/service-name";

/// Has every Service's slices, since a slice can arrive before its Service, or before its policy turns Local.
pub struct Endpoints {
    slices: Mirror<Slice>,
    by_service: Index<Key, Key>,
}

/// Pods and their addresses are left out, so that a pod replaced on the same Node is no change.
#[derive(PartialEq)]
pub struct Slice {
    service: Key,
    ready: Box<[Box<str>]>,
    /// Not ready but still serving, as a pod is while it terminates.
    draining: Box<[Box<str>]>,
}

impl Endpoints {
    pub fn new(client: Client) -> Self {
        Self { slices: Mirror::new(kubernetes::follow(Api::all(client)), Slice::of), by_service: Index::default() }
    }

    pub fn is_listed(&self) -> bool {
        self.slices.is_listed()
    }

    /// Waits for a change, and returns the Services that it concerns. Safe to cancel.
    pub async fn changed(&mut self) -> Vec<Key> {
        let mut services = Vec::new();
        for Changed { key, before, .. } in self.slices.changed().await {
            if let Some(before) = before {
                self.by_service.remove([before.service.clone()], &key);
                services.push(before.service.clone());
            }
            if let Some(now) = self.slices.get(&key) {
                self.by_service.add([now.service.clone()], &key);
                services.push(now.service.clone());
            }
        }
        services
    }

    pub fn slices_of(&self, service: &Key) -> Vec<Rc<Slice>> {
        self.by_service.get(service.clone()).filter_map(|key| self.slices.get(key)).collect()
    }
}

pub fn reach<'a>(slices: &'a [Rc<Slice>], listed: &[IpAddr]) -> Reach<'a> {
    let ready = slices.iter().flat_map(|slice| &slice.ready).map(|node| &**node).collect();
    let draining = slices.iter().flat_map(|slice| &slice.draining).map(|node| &**node).collect();
    Reach::local(ready, draining, listed)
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
