//! Objects, their resource versions and their history.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::{Value, json};
use tokio::sync::Notify;

use super::Object;
use crate::support::Calendar;

/// Once set, these keys of a Node's spec cannot change.
const IMMUTABLE: [&str; 3] = ["providerID", "podCIDR", "podCIDRs"];

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub collection: String,
    /// `NAME` or `NAMESPACE/NAME`.
    pub name: String,
}

impl Key {
    pub fn new(collection: &str, name: &str) -> Self {
        Self { collection: collection.into(), name: name.into() }
    }

    pub fn of(collection: &str, object: &Value) -> Self {
        let parts = ["namespace", "name"].into_iter().filter_map(|part| object["metadata"][part].as_str());
        Self::new(collection, &parts.collect::<Vec<_>>().join("/"))
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Refusal {
    pub code: u16,
    pub reason: &'static str,
}

impl Refusal {
    const NOT_FOUND: Self = Self { code: 404, reason: "NotFound" };
    const CONFLICT: Self = Self { code: 409, reason: "Conflict" };
    pub const EXPIRED: Self = Self { code: 410, reason: "Expired" };

    pub fn json(self) -> Value {
        let Self { code, reason } = self;
        json!({"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": code, "reason": reason, "message": reason})
    }
}

/// One entry of the history. Its place there, counted from 1, is its resource version.
#[derive(Clone)]
pub struct Revision {
    pub collection: String,
    pub kind: &'static str,
    pub object: Object,
}

pub struct Store {
    calendar: Calendar,
    objects: BTreeMap<Key, Object>,
    pub history: Vec<Revision>,
    /// A `watch` channel would wake its receivers in a random order, and a seed could not be replayed.
    pub changed: Arc<Notify>,
    /// What is left of each paged listing, by continue token, with the version at which it began.
    pub listings: Vec<(usize, Vec<Object>)>,
}

impl Store {
    pub fn new(calendar: Calendar) -> Self {
        Self { calendar, objects: BTreeMap::new(), history: vec![], changed: Arc::default(), listings: vec![] }
    }

    pub fn list(&self, collection: &str) -> Vec<Object> {
        let members =
            self.objects.range(Key::new(collection, "")..).take_while(|(key, _)| key.collection == collection);
        members.map(|(_, object)| object.clone()).collect()
    }

    pub fn get(&self, key: &Key) -> Result<Object, Refusal> {
        self.objects.get(key).cloned().ok_or(Refusal::NOT_FOUND)
    }

    pub fn create(&mut self, collection: &str, mut object: Value) -> Result<Object, Refusal> {
        let key = Key::of(collection, &object);
        if self.objects.contains_key(&key) {
            return Err(Refusal { code: 409, reason: "AlreadyExists" });
        }
        object["metadata"]["uid"] = format!("00000000-0000-4000-8000-{:012}", self.history.len()).into();
        object["metadata"]["creationTimestamp"] = self.date();
        Ok(self.commit(&key, "ADDED", object))
    }

    /// Guarded by the resource version and UID in `after`. A write that changes nothing makes no new version.
    pub fn update(&mut self, key: &Key, after: Value) -> Result<Object, Refusal> {
        let before = self.get(key)?;
        check_preconditions(&before, &after["metadata"])?;
        let is_changed =
            |field: &&str| !before["spec"][field].is_null() && before["spec"][field] != after["spec"][field];
        if key.collection == "nodes" && IMMUTABLE.iter().any(is_changed) {
            return Err(Refusal { code: 422, reason: "Invalid" });
        }
        if after == *before {
            return Ok(before);
        }
        let is_released = !after["metadata"]["deletionTimestamp"].is_null() && !has_finalizers(&after);
        Ok(self.commit(key, if is_released { "DELETED" } else { "MODIFIED" }, after))
    }

    pub fn delete(&mut self, key: &Key, preconditions: &Value) -> Result<Object, Refusal> {
        let mut object = Value::clone(&*self.get(key)?);
        check_preconditions(&object, preconditions)?;
        if !has_finalizers(&object) {
            return Ok(self.commit(key, "DELETED", object));
        }
        if object["metadata"]["deletionTimestamp"].is_null() {
            object["metadata"]["deletionTimestamp"] = self.date();
        }
        self.update(key, object)
    }

    fn commit(&mut self, key: &Key, kind: &'static str, mut object: Value) -> Object {
        object["metadata"]["resourceVersion"] = (self.history.len() + 1).to_string().into();
        let object = Object::new(object);
        if kind == "DELETED" {
            self.objects.remove(key);
        } else {
            self.objects.insert(key.clone(), object.clone());
        }
        self.history.push(Revision { collection: key.collection.clone(), kind, object: object.clone() });
        self.changed.notify_waiters();
        object
    }

    fn date(&self) -> Value {
        self.calendar.now().strftime("%Y-%m-%dT%H:%M:%SZ").to_string().into()
    }
}

fn has_finalizers(object: &Value) -> bool {
    object["metadata"]["finalizers"].as_array().is_some_and(|finalizers| !finalizers.is_empty())
}

fn check_preconditions(object: &Value, given: &Value) -> Result<(), Refusal> {
    let holds = |field: &&str| given[field].is_null() || given[field] == object["metadata"][field];
    if ["uid", "resourceVersion"].iter().all(holds) { Ok(()) } else { Err(Refusal::CONFLICT) }
}
