//! A small Kubernetes API server in memory. It knows no kinds: a collection is whatever a path names.
//!
//! The controllers reach it through [`ApiServer::client`]. Topics play every other actor, through its own methods.

#![allow(dead_code, reason = "each topic uses a different part")]

mod http;
mod store;
mod watch;
mod write;

use std::sync::{Arc, Mutex, MutexGuard};

use serde_json::Value;
use store::{Key, Store};
pub use write::{Object, Write, merged};

use crate::{support::Calendar, weather::Weather};

#[derive(Clone)]
pub struct ApiServer {
    store: Arc<Mutex<Store>>,
    /// The controllers' writes that no topic has checked yet.
    writes: Arc<Mutex<Vec<Write>>>,
    weather: Weather,
}

impl ApiServer {
    pub fn new(calendar: Calendar, weather: Weather) -> Self {
        Self { store: Arc::new(Mutex::new(Store::new(calendar))), writes: Arc::default(), weather }
    }

    fn store(&self) -> MutexGuard<'_, Store> {
        self.store.lock().expect("no holder panics")
    }

    pub fn client(&self) -> kube::Client {
        let server = self.clone();
        kube::Client::new(tower::service_fn(move |request| server.clone().serve(request)), "default")
    }

    pub fn take_writes(&self) -> Vec<Write> {
        std::mem::take(&mut self.writes.lock().expect("no holder panics"))
    }

    /// How many changes, by anyone and to anything but Events, have left an object that `counts`.
    pub fn changes(&self, counts: impl Fn(&Value) -> bool) -> usize {
        self.store().history.iter().filter(|it| it.collection != "events" && counts(&it.object)).count()
    }

    /// `collection` is a plural such as `nodes`. All namespaces, by namespace and name.
    pub fn list(&self, collection: &str) -> Vec<Object> {
        self.store().list(collection)
    }

    /// `name` is `NAME` or `NAMESPACE/NAME`, here and below.
    pub fn get(&self, collection: &str, name: &str) -> Option<Object> {
        self.store().get(&Key::new(collection, name)).ok()
    }

    /// Stores the object with its status.
    pub fn create(&self, collection: &str, object: impl serde::Serialize) {
        let object = serde_json::to_value(object).expect("an object is JSON");
        self.store().create(collection, object).expect("the name is free");
    }

    /// A JSON merge patch of any part, the status included. Does nothing if the object is gone.
    pub fn patch(&self, collection: &str, name: &str, patch: &Value) {
        self.edit(collection, name, |_| patch.clone());
    }

    /// The same, with a patch that depends on the object.
    pub fn edit(&self, collection: &str, name: &str, patch: impl Fn(&Value) -> Value) {
        let key = Key::new(collection, name);
        let mut store = self.store();
        if let Ok(before) = store.get(&key) {
            store.update(&key, merged(&before, &patch(&before))).expect("the patch is valid");
        }
    }

    /// Waits for finalizers, like the real one. Does nothing if the object is gone.
    pub fn delete(&self, collection: &str, name: &str) {
        let _ = self.store().delete(&Key::new(collection, name), &Value::Null);
    }
}
