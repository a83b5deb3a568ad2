//! A real kube-apiserver behind the methods of the simulation's, so that the same topics run against both.
//!
//! Reads come from watches. Writes block, and return once the watch has them.

#[path = "../../tests/simulation/api_server/write.rs"]
mod write;

use std::{
    collections::{BTreeMap, BTreeSet},
    pin::pin,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use anyhow::{Result, bail};
use futures::StreamExt;
use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject, GroupVersionKind},
    runtime::watcher::{Event, watcher},
};
use serde_json::{Value, json};
use tokio::{
    runtime::Handle,
    task::block_in_place,
    time::{Instant, sleep},
};
pub use write::{Object, Write, merged};

use crate::support::{eventually, signing_request};

/// As (collection, group, kind).
const KINDS: [(&str, &str, &str); 6] = [
    ("nodes", "", "Node"),
    ("services", "", "Service"),
    ("secrets", "", "Secret"),
    ("events", "events.k8s.io", "Event"),
    ("endpointslices", "discovery.k8s.io", "EndpointSlice"),
    ("certificatesigningrequests", "certificates.k8s.io", "CertificateSigningRequest"),
];
/// Each of our patches changes it, so that the version in its reply is ours and no controller's.
const EDIT: &str = "example.com/edit";

#[derive(Default)]
struct Seen {
    /// By collection and name.
    objects: BTreeMap<String, BTreeMap<String, Object>>,
    /// By resource version, which orders the writes of all collections.
    writes: BTreeMap<u64, Write>,
    own_versions: BTreeSet<u64>,
    own_deletions: BTreeSet<String>,
}

#[derive(Clone)]
pub struct ApiServer {
    client: Client,
    seen: Arc<Mutex<Seen>>,
}

fn version(object: &Value) -> u64 {
    object["metadata"]["resourceVersion"].as_str().and_then(|text| text.parse().ok()).unwrap_or_default()
}

fn name_of(object: &Value) -> String {
    Vec::from_iter(["namespace", "name"].iter().filter_map(|part| object["metadata"][part].as_str())).join("/")
}

/// `name` is `NAME` or `NAMESPACE/NAME`, and `NAME` may be empty.
fn path(collection: &str, name: &str) -> String {
    let (_, group, _) = KINDS.iter().find(|kind| kind.0 == collection).expect("the collection is known");
    let root = if group.is_empty() { "/api/v1".into() } else { format!("/apis/{group}/v1") };
    let path = match name.split_once('/') {
        Some((namespace, name)) => format!("{root}/namespaces/{namespace}/{collection}/{name}"),
        None => format!("{root}/{collection}/{name}"),
    };
    path.trim_end_matches('/').into()
}

fn block_on<T>(work: impl Future<Output = Result<T>>) -> T {
    block_in_place(|| Handle::current().block_on(work)).expect("the API server takes the run's own writes")
}

impl Seen {
    fn observe(&mut self, collection: &str, name: String, at_version: u64, after: Option<Object>) {
        let objects = self.objects.entry(collection.into()).or_default();
        let before = match &after {
            Some(after) => objects.insert(name.clone(), after.clone()),
            None => objects.remove(&name),
        };
        if collection != "events" && before.as_ref().is_some_and(|before| Some(before) != after.as_ref()) {
            let all = objects.values().cloned().collect();
            let write = Write { at: Instant::now(), collection: collection.into(), name, before, after, all };
            self.writes.insert(at_version, write);
        }
    }
}

impl ApiServer {
    pub fn new(client: Client) -> Self {
        let server = Self { client, seen: Arc::default() };
        for kind in KINDS {
            tokio::spawn(server.clone().follow(kind));
        }
        server
    }

    async fn follow(self, (collection, group, kind): (&'static str, &'static str, &'static str)) {
        let resource = ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group, "v1", kind), collection);
        let mut events =
            pin!(watcher(Api::<DynamicObject>::all_with(self.client.clone(), &resource), Default::default()));
        let mut unlisted = BTreeMap::new();
        loop {
            let Some(Ok(event)) = events.next().await else {
                // Brief, since versions written before the watch is back are seen as one.
                sleep(Duration::from_millis(100)).await;
                continue;
            };
            let mut seen = self.seen();
            let is_deleted = matches!(event, Event::Delete(_));
            match event {
                Event::Init => unlisted = seen.objects.get(collection).cloned().unwrap_or_default(),
                Event::InitApply(mut object) | Event::Apply(mut object) | Event::Delete(mut object) => {
                    object.metadata.managed_fields = None;
                    object.types = None;
                    let object = json!(object);
                    unlisted.remove(&name_of(&object));
                    seen.observe(collection, name_of(&object), version(&object), (!is_deleted).then(|| object.into()));
                }
                Event::InitDone => {
                    while let Some((name, last)) = unlisted.pop_first() {
                        // The version of a deletion that was missed is not known, so it counts as the latest.
                        seen.observe(collection, name, u64::MAX - version(&last), None);
                    }
                }
            }
        }
    }

    fn seen(&self) -> MutexGuard<'_, Seen> {
        self.seen.lock().expect("no holder panics")
    }

    /// The controllers' writes that the watches have shown.
    pub fn take_writes(&self) -> Vec<Write> {
        // A write that comes back through a watch has pushed all earlier ones through it.
        self.patch("services", "default/kubernetes", &json!({}));
        let until = self.get("services", "default/kubernetes").map_or(0, |it| version(&it));
        self.patch("nodes", "on-premises", &json!({}));
        let seen = &mut *self.seen();
        let is_due = |at: &u64, write: &mut Write| *at <= until || write.after.is_none();
        let is_own = |(at, write): &(u64, Write)| match (&write.before, &write.after) {
            (Some(before), None) => seen.own_deletions.contains(&before["metadata"]["uid"].to_string()),
            _ => seen.own_versions.contains(at),
        };
        seen.writes.extract_if(.., is_due).filter(|it| !is_own(it)).map(|(_, write)| write).collect()
    }

    pub fn list(&self, collection: &str) -> Vec<Object> {
        self.seen().objects.get(collection).into_iter().flat_map(BTreeMap::values).cloned().collect()
    }

    pub fn get(&self, collection: &str, name: &str) -> Option<Object> {
        self.seen().objects.get(collection)?.get(name).cloned()
    }

    pub fn create(&self, collection: &str, object: impl serde::Serialize) {
        let object = json!(object);
        let name = name_of(&object);
        if collection == "certificatesigningrequests" {
            block_on(async { signing_request::file(&self.client, &serde_json::from_value(object)?).await });
            return self.await_watch(collection, &name, |found| found.is_some());
        }
        let parent = name.split_once('/').map_or(String::new(), |(namespace, _)| format!("{namespace}/"));
        let created = self.send("POST", &path(collection, &parent), &object).expect("the name is free");
        let mut last = version(&created);
        // As a restore does it. A controller that was faster keeps its own status.
        if collection == "services" && !object["status"].is_null() {
            let patch = json!({"metadata": {"resourceVersion": last.to_string()}, "status": object["status"]});
            last = self.send("PATCH", &(path(collection, &name) + "/status"), &patch).map_or(last, |it| version(&it));
        }
        self.await_watch(collection, &name, |found| found.is_some_and(|it| version(it) >= last));
    }

    pub fn patch(&self, collection: &str, name: &str, patch: &Value) {
        self.edit(collection, name, |_| patch.clone());
    }

    /// Of the spec or of the status. The server itself clears a status that no longer fits the spec.
    pub fn edit(&self, collection: &str, name: &str, patch: impl Fn(&Value) -> Value) {
        while let Some(before) = self.get(collection, name) {
            let mut patch = patch(&before);
            patch["metadata"]["resourceVersion"] = before["metadata"]["resourceVersion"].clone();
            patch["metadata"]["annotations"][EDIT] = before["metadata"]["resourceVersion"].clone();
            let subresource = match collection {
                "certificatesigningrequests" => "/approval",
                _ if patch["spec"].is_null() && !patch["status"].is_null() => "/status",
                _ => "",
            };
            let is_done = self.send("PATCH", &(path(collection, name) + subresource), &patch).is_some();
            self.await_watch(collection, name, |found| found != Some(&before));
            if is_done {
                return;
            }
        }
    }

    pub fn delete(&self, collection: &str, name: &str) {
        let Some(before) = self.get(collection, name) else { return };
        self.seen().own_deletions.insert(before["metadata"]["uid"].to_string());
        self.send("DELETE", &path(collection, name), &json!({}));
        self.await_watch(collection, name, |found| {
            found.is_none_or(|it| !it["metadata"]["deletionTimestamp"].is_null())
        });
    }

    /// `None` if the object is gone or has changed.
    fn send(&self, method: &str, path: &str, body: &Value) -> Option<Value> {
        let kind = if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
        let reply = block_on(eventually(async || {
            let request = http::Request::builder().method(method).uri(path).header("Content-Type", kind);
            match self.client.request::<Value>(request.body(body.to_string().into())?).await {
                Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => Ok(None),
                reply => Ok(Some(reply?)),
            }
        }))?;
        self.seen().own_versions.insert(version(&reply));
        Some(reply)
    }

    fn await_watch(&self, collection: &str, name: &str, has_it: impl Fn(Option<&Object>) -> bool) {
        block_on(async {
            for _ in 0..30_000 {
                if has_it(self.get(collection, name).as_ref()) {
                    return Ok(());
                }
                sleep(Duration::from_millis(2)).await;
            }
            bail!("the watch of {collection} does not show our write of {name}")
        });
    }
}
