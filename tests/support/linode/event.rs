//! Entries of the account's event feed.

use serde_json::{Value, json};

/// What an event is about.
#[derive(Debug, Clone)]
pub struct Entity {
    /// Such as `linode` or `nodebalancer`.
    pub kind: &'static str,
    /// A number, but for images.
    pub id: Value,
    pub label: String,
}

impl Entity {
    pub fn new(kind: &'static str, id: impl Into<Value>, label: &str) -> Self {
        Self { kind, id: id.into(), label: label.into() }
    }

    fn json(&self) -> Value {
        json!({"type": self.kind, "id": self.id, "label": self.label})
    }
}

pub(super) struct Event {
    pub id: u64,
    pub action: String,
    pub status: &'static str,
    pub created: String,
    pub entity: Entity,
    pub secondary: Option<Entity>,
}

impl Event {
    /// The instance that either entity names.
    pub fn instance(&self) -> Option<u64> {
        [&self.entity].into_iter().chain(&self.secondary).find(|entity| entity.kind == "linode")?.id.as_u64()
    }

    pub fn json(&self) -> Value {
        let percent_complete = match self.status {
            "started" => Some(40),
            "finished" => Some(100),
            _ => None,
        };
        json!({
            "id": self.id, "action": self.action, "status": self.status, "created": self.created,
            "entity": self.entity.json(), "secondary_entity": self.secondary.as_ref().map(Entity::json),
            "percent_complete": percent_complete, "duration": percent_complete.map(|_| 1.5),
            "username": null, "message": null, "seen": false, "read": false,
        })
    }
}
