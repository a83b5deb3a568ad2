//! Publishes Node addresses in the status of LoadBalancer Services of our class.

mod endpoints;
mod hosts;
mod service;

use std::{collections::BTreeMap, net::IpAddr, time::Duration};

use k8s_openapi::api::core::v1::Service;
use kube::{Api, Client};
use serde_json::{Value, json};
use tokio::{task::yield_now, time::Instant};

use self::{
    endpoints::Endpoints,
    hosts::{HostChanges, host},
    service::{IP_MODE, OurService, ServiceObject, TrafficPolicy},
};
use super::{InFlight, Queue, Shared};
use crate::{
    decision::service::{Reach, ingress},
    kubernetes::{self, Key, Mirror, Notice, Problems, Subject},
    telemetry::WriteOutcome,
};

const CONCURRENT_WRITES: usize = 8;
/// Between two writes of one Service. Changes that come together share a write, and a fight with another writer is slow.
const WRITE_INTERVAL: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(30);
const IP_IGNORED: &str =
    "spec.loadBalancerIP has no effect, since this class lists the Nodes' own addresses. Remove it.";

struct Controller<'a> {
    shared: &'a Shared,
    services: Mirror<ServiceObject, OurService>,
    endpoints: Endpoints,
    queue: Queue<Key>,
    writes: InFlight<Key, Sent>,
    last_writes: BTreeMap<Key, LastWrite>,
    problems: Problems<Key>,
}

struct Sent {
    based_on: Box<str>,
    /// The Service's new version.
    result: Result<Box<str>, kubernetes::Error>,
}

struct LastWrite {
    ended: Instant,
    /// While the mirror still has this version, the watch has yet to show the write.
    superseded: Option<Box<str>>,
}

pub async fn run(shared: &Shared) {
    let mut hosts = HostChanges::new(&shared.nodes);
    let mut controller = Controller {
        shared,
        services: Mirror::new(kubernetes::follow(Api::all(shared.kube.clone())), |object: ServiceObject| object.ours),
        endpoints: Endpoints::new(shared.kube.clone()),
        queue: Queue::new(WRITE_INTERVAL, LONGEST_RETRY),
        writes: InFlight::new(CONCURRENT_WRITES),
        last_writes: BTreeMap::new(),
        problems: Problems::new(shared.recorder.clone()),
    };
    // A part of the Nodes would look like all the others had left.
    shared.nodes.listed().await;
    loop {
        let can_work = controller.endpoints.is_listed() && controller.writes.has_room();
        tokio::select! {
            biased;
            ended = controller.writes.next() => {
                if let Some((key, sent)) = ended {
                    controller.finish(key, sent);
                }
            }
            () = hosts.changed() => controller.enqueue_all(),
            changes = controller.services.changed() => {
                for change in changes {
                    controller.queue.add_now(change.key);
                }
            }
            services = controller.endpoints.changed() => controller.enqueue_local(services),
            key = controller.queue.next(), if can_work => {
                controller.reconcile(key);
                // Each Service looks at every Node, and the other controllers share this thread.
                yield_now().await;
            }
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
        if let Some(last) = self.last_writes.get(&key) {
            if last.superseded.as_ref() == Some(&service.version) {
                return self.queue.done(key);
            }
            if let Some(rest) = WRITE_INTERVAL.checked_sub(last.ended.elapsed()).filter(|rest| !rest.is_zero()) {
                self.queue.add_after(key.clone(), rest);
                return self.queue.done(key);
            }
        }
        let (wanted, warnings) = self.decide(&key, service);
        self.problems.set(key.clone(), warnings);
        match wanted.filter(|ips| !service.publishes(ips)) {
            Some(ips) => {
                self.writes.start(key.clone(), write(self.shared.kube.clone(), key, service.version.clone(), ips));
            }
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
        let wish = match &service.wish {
            Ok(wish) => wish,
            Err(mistake) => {
                warn("InvalidAnnotation", &mistake.to_string());
                return (None, warnings);
            }
        };
        let reach = match &service.policy {
            TrafficPolicy::Cluster => Reach::AnyNode,
            TrafficPolicy::Local { listed } => self.endpoints.reach(key, listed),
        };
        let ips = ingress(self.shared.nodes.all().values().map(host), wish, &reach);
        if let Err(empty) = ips {
            warn("NoNodeAddresses", &empty.to_string());
        }
        (Some(ips.unwrap_or_default()), warnings)
    }

    fn finish(&mut self, key: Key, Sent { based_on, result }: Sent) {
        let has_changed = self.services.get(&key).is_none_or(|service| service.version != based_on);
        let mut superseded = None;
        match result {
            Ok(version) => {
                self.shared.metrics.service_address_write(WriteOutcome::Ok);
                superseded = (version != based_on).then_some(based_on);
                self.queue.done(key.clone());
            }
            Err(error) => {
                let outcome = if error.is_outdated() { WriteOutcome::Conflict } else { WriteOutcome::Error };
                self.shared.metrics.service_address_write(outcome);
                self.queue.failed(key.clone());
                if has_changed {
                    self.queue.add_now(key.clone());
                }
                if !error.is_outdated() {
                    tracing::warn!(service = %key, %error, "cannot write the Service's status; retrying");
                }
            }
        }
        self.last_writes.insert(key, LastWrite { ended: Instant::now(), superseded });
    }
}

async fn write(client: Client, key: Key, based_on: Box<str>, ips: Vec<IpAddr>) -> Sent {
    let ingress: Value = ips.iter().map(|ip| json!({ "ip": ip, "ipMode": IP_MODE })).collect();
    let mut patch = Value::Null;
    // `json!` would copy the list, and keep the original for as long as the request takes.
    patch["status"]["loadBalancer"]["ingress"] = ingress;
    let result = kubernetes::patch_version::<Service>(&client, &key, Some("status"), &based_on, patch).await;
    if result.as_ref().is_ok_and(|version| *version != based_on) {
        tracing::info!(service = %key, addresses = ips.len(), "published Node addresses");
    }
    Sent { based_on, result }
}
