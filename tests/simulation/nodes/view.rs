//! Reads a stored Node. Decoding it whole at every check would take most of a run's time.

use serde_json::Value;

use crate::support::node::UNINITIALIZED_TAINT;

/// Tells apart the Nodes that have borne one name.
pub const MACHINE: &str = "example.com/machine";

#[derive(Clone, Copy)]
pub struct View<'a>(pub &'a Value);

impl<'a> View<'a> {
    /// `None` for a Node that is no Linode.
    pub fn machine(self) -> Option<u64> {
        self.annotation(MACHINE)?.parse().ok()
    }

    pub fn annotation(self, key: &str) -> Option<&'a str> {
        self.0["metadata"]["annotations"][key].as_str()
    }

    pub fn label(self, key: &str) -> Option<&'a str> {
        self.0["metadata"]["labels"][key].as_str()
    }

    pub fn provider_id(self) -> Option<&'a str> {
        self.0["spec"]["providerID"].as_str()
    }

    pub fn taints(self) -> impl Iterator<Item = &'a str> {
        members(&self.0["spec"]["taints"]).filter_map(|taint| taint["key"].as_str())
    }

    pub fn has_taint(self, key: &str) -> bool {
        self.taints().any(|taint| taint == key)
    }

    pub fn is_initialized(self) -> bool {
        !self.has_taint(UNINITIALIZED_TAINT)
    }

    /// The status of the Ready condition.
    pub fn ready(self) -> &'a str {
        self.condition("Ready")
    }

    pub fn condition(self, kind: &str) -> &'a str {
        let condition = members(&self.0["status"]["conditions"]).find(|condition| condition["type"] == kind);
        condition.and_then(|condition| condition["status"].as_str()).unwrap_or_default()
    }

    pub fn addresses(self, kind: &str) -> Vec<&'a str> {
        let entries = members(&self.0["status"]["addresses"]).filter(|entry| entry["type"] == kind);
        entries.filter_map(|entry| entry["address"].as_str()).collect()
    }

    /// The first InternalIP, once the Node is initialized.
    pub fn first(self) -> Option<&'a str> {
        self.addresses("InternalIP").first().copied().filter(|_| self.is_initialized())
    }
}

fn members(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
