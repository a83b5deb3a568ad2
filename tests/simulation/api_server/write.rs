//! A write of the controllers, as the invariants and the trace see it.

use std::{fmt, sync::Arc};

use serde_json::Value;
use tokio::time::Instant;

pub type Object = Arc<Value>;

pub struct Write {
    pub at: Instant,
    pub collection: String,
    /// `NAME` or `NAMESPACE/NAME`.
    pub name: String,
    /// `None` for a creation.
    pub before: Option<Object>,
    /// `None` for a deletion.
    pub after: Option<Object>,
    /// The whole collection just afterwards.
    pub all: Vec<Object>,
}

impl fmt::Display for Write {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Self { collection, name, .. } = self;
        match &self.after {
            Some(after) => write!(formatter, "{collection}/{name} at version {}", after["metadata"]["resourceVersion"]),
            None => write!(formatter, "the deletion of {collection}/{name}"),
        }
    }
}

/// The result of a JSON merge patch (RFC 7386).
pub fn merged(target: &Value, patch: &Value) -> Value {
    let Value::Object(changes) = patch else { return patch.clone() };
    let mut result = target.as_object().cloned().unwrap_or_default();
    for (key, change) in changes {
        if change.is_null() {
            result.remove(key);
        } else {
            result.insert(key.clone(), merged(&target[key], change));
        }
    }
    result.into()
}
