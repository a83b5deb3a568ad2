//! The controllers' requests, and what goes wrong with them.

use std::{collections::BTreeMap, io};

use axum::body::Body;
use http::{Method, Request, Response, header::CONTENT_TYPE};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{
    ApiServer, Object, Write, merged,
    store::{Key, Refusal},
};
use crate::{support::seconds, trace, weather::Trouble};

/// A server may return fewer objects than the limit, so even a small cluster is paged.
const PAGE_SIZE: usize = 5;

/// What a URL names.
pub struct Target {
    pub collection: String,
    namespace: Option<String>,
    name: Option<String>,
    subresource: Option<String>,
    pub query: BTreeMap<String, String>,
}

impl Target {
    fn parse(uri: &http::Uri) -> Self {
        let segments: Vec<_> = uri.path().split('/').skip(1).collect();
        let (["api", _, rest @ ..] | ["apis", _, _, rest @ ..]) = &segments[..] else { panic!("no API has {uri}") };
        let (namespace, rest) = match rest {
            ["namespaces", namespace, rest @ ..] if !rest.is_empty() => (Some((*namespace).into()), rest),
            _ => (None, rest),
        };
        let part = |index: usize| rest.get(index).map(|text| (*text).to_owned());
        let url = reqwest::Url::parse(&format!("http://cluster.invalid{uri}")).expect("kube builds valid URLs");
        let query: BTreeMap<_, _> = url.query_pairs().into_owned().collect();
        Self { collection: rest[0].into(), namespace, name: part(1), subresource: part(2), query }
    }

    fn key(&self) -> Key {
        Key::of(&self.collection, &json!({"metadata": {"namespace": self.namespace, "name": self.name}}))
    }

    /// Selectors may test equality, and a label's existence.
    pub fn selects(&self, object: &Value) -> bool {
        let terms = |selector: &str| self.query.get(selector).into_iter().flat_map(|text| text.split_terminator(','));
        let has_field = |term: &str| {
            let (path, value) = term.split_once('=').expect("a field selector compares");
            path.split('.').fold(object, |object, key| &object[key]) == value
        };
        let labels = &object["metadata"]["labels"];
        let has_label =
            |term: &str| term.split_once('=').map_or(!labels[term].is_null(), |(key, value)| labels[key] == value);
        self.namespace.as_ref().is_none_or(|namespace| object["metadata"]["namespace"] == **namespace)
            && terms("fieldSelector").all(has_field)
            && terms("labelSelector").all(has_label)
    }
}

impl ApiServer {
    pub(super) async fn serve(self, request: Request<kube::client::Body>) -> io::Result<Response<Body>> {
        let (head, body) = request.into_parts();
        let body = body.collect_bytes().await.map_err(io::Error::other)?;
        let mut body: Value = serde_json::from_slice(&body).unwrap_or_default();
        let (method, path, target) = (&head.method, head.uri.path(), Target::parse(&head.uri));
        let has_type = |name: &str| head.headers.get(CONTENT_TYPE).is_some_and(|found| found == name);
        let is_strategic = has_type("application/strategic-merge-patch+json");
        let is_known = is_strategic || has_type("application/merge-patch+json");
        assert!(method != Method::PATCH || is_known, "only merge patches are simulated");

        sleep(self.weather.latency(Trouble::SlowKube, seconds(3))).await;
        if self.weather.has(Trouble::KubeDown) {
            return Err(io::ErrorKind::ConnectionRefused.into());
        }
        let result = if self.weather.strikes(Trouble::KubeErrors, 30) {
            Err(Refusal { code: 500, reason: "InternalError" })
        } else if !target.query.contains_key("watch") {
            if is_strategic {
                self.keep_other_conditions(&target, &mut body);
            }
            self.answer(method, &target, &body)
        } else if self.weather.strikes(Trouble::BrokenWatches, 25) {
            Err(Refusal::EXPIRED)
        } else {
            return Ok(Response::new(self.watch(target)));
        };
        let status = result.as_ref().map_or_else(|refusal| refusal.code, |_| 200);
        let is_lost = self.weather.strikes(Trouble::KubeErrors, 15);
        let ending = if is_lost { ", but the reply is lost" } else { "" };
        if target.collection == "events" {
            let note = if body["note"].is_null() { &body["message"] } else { &body["note"] };
            trace::note("kube", format_args!("Event {} {note}: {status}{ending}", body["reason"]));
        } else {
            trace::note("kube", format_args!("{method} {path} {body}: {status}{ending}"));
        }

        sleep(self.weather.latency(Trouble::SlowKube, seconds(3))).await;
        if is_lost {
            return Err(io::ErrorKind::ConnectionReset.into());
        }
        let text = result.map_or_else(|refusal| refusal.json().to_string(), |object| object.to_string());
        Response::builder().status(status).body(text.into()).map_err(io::Error::other)
    }

    /// Of a strategic merge patch, only what we send is simulated: conditions by type, and whole lists of addresses.
    fn keep_other_conditions(&self, target: &Target, patch: &mut Value) {
        let Ok(object) = self.store().get(&target.key()) else { return };
        let conditions = patch["status"]["conditions"].as_array_mut().expect("it patches conditions");
        for old in object["status"]["conditions"].as_array().into_iter().flatten() {
            if conditions.iter().all(|new| new["type"] != old["type"]) {
                conditions.push(old.clone());
            }
        }
        conditions.retain(|condition| condition["$patch"] != "delete");
        if let Some(addresses) = patch["status"].get_mut("addresses").and_then(Value::as_array_mut) {
            assert_eq!(addresses.pop(), Some(json!({"$patch": "replace"})), "addresses would be merged by type");
        }
    }

    fn answer(&self, method: &Method, target: &Target, body: &Value) -> Result<Object, Refusal> {
        match (method, &target.name) {
            (&Method::GET, None) => Ok(self.page(target).into()),
            (&Method::GET, Some(_)) => self.store().get(&target.key()),
            _ => self.write(method, target, body),
        }
    }

    fn page(&self, target: &Target) -> Value {
        let mut store = self.store();
        let (version, mut objects) = match target.query.get("continue") {
            Some(token) => store.listings[token.parse::<usize>().expect("the token is ours")].clone(),
            None => (store.history.len(), store.list(&target.collection)),
        };
        objects.retain(|object| target.selects(object));
        let mut metadata = json!({"resourceVersion": version.to_string()});
        if target.query.contains_key("limit") && objects.len() > PAGE_SIZE {
            metadata["continue"] = store.listings.len().to_string().into();
            store.listings.push((version, objects.split_off(PAGE_SIZE)));
        }
        json!({"metadata": metadata, "items": objects})
    }

    fn write(&self, method: &Method, target: &Target, body: &Value) -> Result<Object, Refusal> {
        let mut store = self.store();
        let (key, before, reply) = if method == Method::POST {
            let object = merged(body, &json!({"metadata": {"namespace": target.namespace}}));
            (Key::of(&target.collection, &object), None, store.create(&target.collection, object)?)
        } else {
            let key = target.key();
            let before = store.get(&key)?;
            let reply = match *method {
                Method::DELETE => store.delete(&key, &body["preconditions"]),
                Method::PUT => store.update(&key, confined(target, &before, body.clone())),
                _ => store.update(&key, confined(target, &before, merged(&before, body))),
            };
            (key, Some(before), reply?)
        };
        let (after, all) = (store.get(&key).ok(), store.list(&key.collection));
        let write = Write { at: Instant::now(), collection: key.collection, name: key.name, before, after, all };
        self.writes.lock().expect("no holder panics").push(write);
        Ok(reply)
    }
}

/// A subresource cannot change the spec, and the object itself cannot change its status.
fn confined(target: &Target, before: &Value, mut after: Value) -> Value {
    let kept = if target.subresource.is_some() { "spec" } else { "status" };
    match before.get(kept) {
        Some(value) => after[kept] = value.clone(),
        None => after = merged(&after, &json!({kept: null})),
    }
    after
}
