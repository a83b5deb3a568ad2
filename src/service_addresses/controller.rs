//! Publishes Node addresses in the status of LoadBalancer Services of our class.

mod endpoints;
mod hosts;
mod service;

use std::{collections::BTreeMap, net::IpAddr, rc::Rc, time::Duration};

use k8s_openapi::api::core::v1::Service;
use kube::Client;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::rules::{Reach, ingress};
use crate::{
    kubernetes::{self, Key, Mirror, Notice, Problems, Subject},
    runtime::{Backoff, Queue, Step, telemetry::WriteOutcome, term::Shared},
};
use endpoints::Endpoints;
use hosts::{HostChanges, host};
pub use service::OurService;
use service::{IP_MODE, TrafficPolicy};

const CONCURRENT_WRITES: usize = 8;
/// Between two writes of one Service. Changes that come together share a write, and a fight with another writer is slow.
const WRITE_INTERVAL: Duration = Duration::from_millis(250);
const BACKOFF: Backoff = Backoff { first: WRITE_INTERVAL, longest: Duration::from_secs(30) };
const IP_IGNORED: &str =
    "spec.loadBalancerIP has no effect, since this class lists the Nodes' own addresses. Remove it.";

struct Controller<'a> {
    shared: &'a Shared,
    services: &'a Mirror<OurService>,
    endpoints: Endpoints,
    queue: Queue<'a, Key, Result<(), kubernetes::Error>>,
    /// When each Service's last write ended.
    last_writes: BTreeMap<Key, Instant>,
    problems: Problems<Key>,
}

pub async fn run(shared: &Shared) {
    let mut hosts = HostChanges::new(&shared.nodes);
    let services = shared.services.for_node_addresses();
    let mut controller = Controller {
        shared,
        services: &services,
        endpoints: Endpoints::new(shared.kube.clone()),
        queue: Queue::new(CONCURRENT_WRITES, BACKOFF),
        last_writes: BTreeMap::new(),
        problems: Problems::new(shared.recorder.clone()),
    };
    let mut has_nodes = false;
    loop {
        // With a part of the Nodes or endpoints, it would look as if all the others had left.
        let can_work = has_nodes && controller.endpoints.is_listed();
        tokio::select! {
            biased;
            () = shared.nodes.listed(), if !has_nodes => has_nodes = true,
            () = hosts.changed() => controller.enqueue_all(),
            changes = services.changed() => {
                for change in changes {
                    controller.queue.add_now(change.key);
                }
            }
            services = controller.endpoints.changed() => controller.enqueue_local(services),
            step = controller.queue.next_if(can_work) => match step {
                Step::Due(key) => controller.reconcile(key),
                Step::Ended(key, result) => controller.finish(key, result),
            },
        }
    }
}

impl Controller<'_> {
    fn enqueue_all(&mut self) {
        for key in self.services.items().keys() {
            self.queue.add(key.clone());
        }
    }

    fn enqueue_local(&mut self, services: Vec<Key>) {
        for key in services {
            if self.services.get(&key).is_some_and(|service| service.policy != TrafficPolicy::Cluster) {
                self.queue.add(key);
            }
        }
    }

    fn reconcile(&mut self, key: Key) {
        let Some(service) = self.services.get(&key) else {
            self.last_writes.remove(&key);
            self.problems.clear(&key);
            return self.queue.done(key);
        };
        let since_last_write = self.last_writes.get(&key).map_or(WRITE_INTERVAL, Instant::elapsed);
        if since_last_write < WRITE_INTERVAL {
            self.queue.add_after(key.clone(), WRITE_INTERVAL.saturating_sub(since_last_write));
            return self.queue.done(key);
        }
        let (wanted, warnings) = self.decide(&key, &service);
        self.problems.set(key.clone(), warnings);
        match wanted.filter(|ips| !service.publishes(ips)) {
            Some(ips) => self.queue.start(key.clone(), write(&self.shared.kube, self.services, key, service, ips)),
            None => self.queue.done(key),
        }
    }

    /// The list, unless the status must be left as it is, and the Service's Warnings.
    fn decide(&self, key: &Key, service: &OurService) -> (Option<Vec<IpAddr>>, Vec<Notice>) {
        let mut warnings = Vec::new();
        let mut warn = |reason, note: &str| {
            warnings.push(Notice::warning(Subject::service(&key.namespace, &key.name, &service.uid), reason, note));
        };
        if service.asks_for_ip {
            warn("LoadBalancerIPIgnored", IP_IGNORED);
        }
        let selection = match &service.selection {
            Ok(selection) => selection,
            Err(mistake) => {
                warn("InvalidAnnotation", &mistake.to_string());
                return (None, warnings);
            }
        };
        let slices = self.endpoints.slices_of(key);
        let reach = match &service.policy {
            TrafficPolicy::Cluster => Reach::AnyNode,
            TrafficPolicy::Local { listed } => endpoints::reach(&slices, listed),
        };
        let ips = ingress(self.shared.nodes.all().values().map(host), selection, &reach);
        if let Err(empty) = ips {
            warn("NoNodeAddresses", &empty.to_string());
        }
        (Some(ips.unwrap_or_default()), warnings)
    }

    fn finish(&mut self, key: Key, result: Result<(), kubernetes::Error>) {
        self.last_writes.insert(key.clone(), Instant::now());
        let Err(error) = result else {
            self.shared.metrics.service_address_write(WriteOutcome::Ok);
            return self.queue.done(key);
        };
        if error.is_outdated() {
            self.shared.metrics.service_address_write(WriteOutcome::Conflict);
        } else {
            self.shared.metrics.service_address_write(WriteOutcome::Error);
            tracing::warn!(service = %key, %error, "cannot write the Service's status; retrying");
        }
        self.queue.failed(key);
    }
}

async fn write(
    client: &Client,
    services: &Mirror<OurService>,
    key: Key,
    service: Rc<OurService>,
    ips: Vec<IpAddr>,
) -> Result<(), kubernetes::Error> {
    let ingress: Value = ips.iter().map(|ip| json!({ "ip": ip, "ipMode": IP_MODE })).collect();
    let mut patch = Value::Null;
    // `json!` would copy the list, and keep the original for as long as the request takes.
    patch["status"]["loadBalancer"]["ingress"] = ingress;
    let version = kubernetes::patch_version::<Service>(client, &key, Some("status"), &service.version, patch).await?;
    if version != service.version {
        tracing::info!(service = %key, addresses = ips.len(), "published Node addresses");
    }
    services.wrote(&key, &service.version, Some(service.after_write(version, ips)));
    Ok(())
}
