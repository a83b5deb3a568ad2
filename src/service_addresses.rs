//! Publishes Node addresses in the status of LoadBalancer Services of our class.

mod mirror;
mod objects;

use std::{
    collections::{HashMap, HashSet},
    net::IpAddr,
    time::Duration,
};

use futures::{StreamExt, future::LocalBoxFuture, stream::FuturesUnordered};
use k8s_openapi::api::{core::v1::Service, discovery::v1::EndpointSlice};
use kube::{
    Api, Client,
    api::{Patch, PatchParams},
};
use serde_json::{Value, json};
use tokio::time::Instant;

use self::{
    mirror::{Key, Mirror},
    objects::{Backends, OurService},
};
use crate::{
    controllers::{Nodes, Shared},
    decision::service::{Wish, ingress},
    kubernetes,
};

/// Each pass looks at every Node, so changes that come together share one.
const PASS_INTERVAL: Duration = Duration::from_millis(250);
const RETRY_AFTER: Duration = Duration::from_secs(2);
const CONCURRENT_WRITES: usize = 8;

pub async fn run(shared: &Shared) {
    let mut changes = shared.nodes.subscribe();
    let mut services = ServiceAddresses::new(shared.kube.clone(), true);
    shared.nodes.listed().await;
    loop {
        let (next_pass, changed) = (services.next_pass, services.changed);
        tokio::select! {
            biased;
            () = tokio::time::sleep_until(next_pass), if changed && next_pass > Instant::now() => {}
            () = services.wait() => {}
            Some(_) = changes.recv() => services.nodes_changed(),
        }
        services.step(&shared.nodes, Instant::now());
    }
}

pub struct ServiceAddresses {
    client: Client,
    services: Mirror<Service, OurService>,
    slices: Mirror<EndpointSlice, Backends>,
    /// The version that a write in flight or done is based on. Such a Service waits for its next one.
    written: HashMap<Key, String>,
    running: FuturesUnordered<LocalBoxFuture<'static, Option<Key>>>,
    changed: bool,
    next_pass: Instant,
}

impl ServiceAddresses {
    /// When not `enabled` it makes no request, and so needs no permission.
    pub fn new(client: Client, enabled: bool) -> Self {
        Self {
            services: Mirror::new(enabled.then(|| Api::all(client.clone())), OurService::of),
            slices: Mirror::new(enabled.then(|| Api::all(client.clone())), Backends::of),
            client,
            written: HashMap::new(),
            running: FuturesUnordered::new(),
            changed: false,
            next_pass: Instant::now(),
        }
    }

    pub fn nodes_changed(&mut self) {
        self.changed = true;
    }

    /// Safe to cancel.
    pub async fn wait(&mut self) {
        self.changed |= tokio::select! {
            changed = self.services.next() => changed,
            changed = self.slices.next() => changed,
            Some(failed) = self.running.next() => {
                failed.inspect(|key| drop(self.written.remove(key)));
                true
            }
        };
    }

    pub fn step(&mut self, nodes: &Nodes, now: Instant) {
        if !self.changed || now < self.next_pass {
            return;
        }
        let (Some(services), Some(slices)) = (self.services.items(), self.slices.items()) else { return };
        (self.changed, self.next_pass) = (false, now + PASS_INTERVAL);
        self.written.retain(|key, version| services.get(key).is_some_and(|service| service.version == *version));
        let mut backends = HashMap::<_, HashSet<&str>>::new();
        for slice in slices.values().filter(|slice| services.get(&slice.service).is_some_and(|service| service.local)) {
            backends.entry(&slice.service).or_default().extend(slice.nodes.iter().map(String::as_str));
        }
        let none = HashSet::new();
        for (key, service) in services {
            let Some(kind) = service.kind.filter(|_| !self.written.contains_key(key)) else { continue };
            let only_on = service.local.then(|| backends.get(key).unwrap_or(&none));
            let ips = ingress(
                nodes.all().values().map(|known| &*known.node),
                &Wish { kind, families: &service.families, only_on },
            );
            if service.published.as_ref() != Some(&ips) && self.running.len() < CONCURRENT_WRITES {
                self.written.insert(key.clone(), service.version.clone());
                self.running.push(Box::pin(write(self.client.clone(), key.clone(), service.version.clone(), ips)));
            }
        }
    }
}

/// Returns the Service if it should be tried again.
async fn write(client: Client, key: Key, version: String, ips: Vec<IpAddr>) -> Option<Key> {
    // Without Proxy, kube-proxy would capture traffic to the Nodes' own addresses.
    let ingress: Value = ips.iter().map(|ip| json!({ "ip": ip, "ipMode": "Proxy" })).collect();
    let patch =
        json!({ "metadata": { "resourceVersion": version }, "status": { "loadBalancer": { "ingress": ingress } } });
    let (api, service) = (Api::<Service>::namespaced(client, &key.0), format!("{}/{}", key.0, key.1));
    match kubernetes::call(api.patch_status(&key.1, &PatchParams::default(), &Patch::Merge(patch))).await {
        Ok(_) => tracing::info!(service, addresses = ips.len(), "published Node addresses"),
        Err(error) if error.is_outdated() => {}
        Err(error) => {
            tracing::warn!(service, %error, "cannot write the Service's status; retrying");
            tokio::time::sleep(RETRY_AFTER).await;
            return Some(key);
        }
    }
    None
}
