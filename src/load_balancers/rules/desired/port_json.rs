//! The keys and values in one `port-N` annotation.

use std::collections::BTreeMap;

use serde_json::Value;

use super::json;
use crate::load_balancers::{
    model::ANNOTATION_PREFIX,
    rules::{
        Reason,
        annotations::{Given, Lookup, Reader},
        keys::nearest,
        problem::quote,
    },
};

const KEYS: [&str; 13] = [
    "protocol",
    "proxy-protocol",
    "algorithm",
    "stickiness",
    "udp-check-port",
    "tls-secret-name",
    "check-type",
    "check-path",
    "check-body",
    "check-interval",
    "check-timeout",
    "check-attempts",
    "check-passive",
];

pub(super) struct PortJson<'a, 'b> {
    reader: &'a mut Reader<'b>,
    suffix: String,
    /// `None` if the annotation is unreadable.
    fields: Option<BTreeMap<String, String>>,
}

impl<'a, 'b> PortJson<'a, 'b> {
    /// Notes the keys that mean nothing.
    pub fn new(reader: &'a mut Reader<'b>, port: u16) -> Self {
        let suffix = format!("port-{port}");
        let fields = reader.read(&suffix, fields).or(BTreeMap::new());
        for key in fields.iter().flat_map(BTreeMap::keys).filter(|key| !KEYS.contains(&key.as_str())) {
            let near = nearest(key.trim_start_matches("default-"), KEYS);
            let fix = near.map_or_else(String::new, |near| format!(". Write {near}"));
            reader
                .note(Reason::UnknownAnnotation, format!("{ANNOTATION_PREFIX}{suffix} has no key {}{fix}", quote(key)));
        }
        Self { reader, suffix, fields }
    }
}

impl Lookup for PortJson<'_, '_> {
    fn read<T>(&mut self, key: &str, parse: impl FnOnce(&str) -> Result<T, String>) -> Given<T> {
        let Some(fields) = &self.fields else { return Given::Unreadable };
        let Some(text) = fields.get(key).filter(|text| !text.is_empty()) else { return Given::Absent };
        match parse(text) {
            Ok(value) => Given::Value(value),
            Err(fix) => {
                let message = format!("{key} in {ANNOTATION_PREFIX}{} is {}: {fix}", self.suffix, quote(text));
                self.reader.note_invalid(key, message);
                Given::Unreadable
            }
        }
    }
}

/// Every value as text, so that `80` is as good as `"80"`.
fn fields(text: &str) -> Result<BTreeMap<String, String>, String> {
    let object = json::object(text)
        .map_err(|error| format!(r#"{error}; write it like {{"protocol": "https", "tls-secret-name": "tls"}}"#))?;
    let as_text = |value: Value| match value {
        Value::Null => String::new(),
        Value::String(text) => text.trim().into(),
        other => other.to_string(),
    };
    Ok(object.into_iter().map(|(key, value)| (json::fold(&key), as_text(value))).collect())
}
