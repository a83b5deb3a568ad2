//! Which class's controller is in charge of a Service, by what controllers have left on it.
//!
//! A Service loses its class when it changes type, and may then get another. The record says who has to clean up.

use k8s_openapi::api::core::v1 as core;
use serde::{Deserialize, Serialize};

use super::RECORD;
use crate::load_balancers::model::{Class, StoredRecord};

/// The message of the condition. This is stored data.
#[derive(Default, Deserialize, Serialize)]
pub(super) struct Message {
    #[serde(flatten)]
    pub stored: StoredRecord,
    /// Of the controller that wrote it.
    #[serde(default, skip_serializing_if = "Class::is_default")]
    pub class: Class,
}

pub(super) struct Traces {
    /// `None` unless the Service is of type LoadBalancer.
    pub requested: Option<Class>,
    pub message: Option<Message>,
    uid: String,
    finalizers: Vec<String>,
}

impl Traces {
    pub fn of(service: &core::Service) -> Self {
        let spec = service.spec.as_ref().filter(|spec| spec.type_.as_deref() == Some("LoadBalancer"));
        let mut conditions = service.status.iter().flat_map(|status| status.conditions.iter().flatten());
        let condition = conditions.find(|condition| condition.type_ == RECORD);
        Self {
            requested: spec.map(|spec| Class(spec.load_balancer_class.clone())),
            // Unreadable text gives one that names nothing.
            message: condition.map(|condition| serde_json::from_str(&condition.message).unwrap_or_default()),
            uid: service.metadata.uid.clone().unwrap_or_default(),
            finalizers: service.metadata.finalizers.clone().unwrap_or_default(),
        }
    }

    pub fn has_finalizer_of(&self, class: &Class) -> bool {
        self.finalizers.iter().any(|finalizer| finalizer == class.finalizer())
    }

    /// A record counts only with the Service's own UID, and with the finalizer of the controller that wrote it.
    pub fn has_valid_record(&self, class: &Class) -> bool {
        let is_own = |message: &Message| message.class == *class && message.stored.uid == self.uid;
        self.message.as_ref().is_some_and(is_own) && self.has_finalizer_of(class)
    }

    /// `None` if neither we nor a controller like us has anything to do. `ours` is this process's class.
    pub fn in_charge(&self, ours: &Class) -> Option<Class> {
        let writer = self.message.as_ref().map(|message| &message.class);
        if let Some(writer) = writer.filter(|writer| self.has_valid_record(writer)) {
            return Some(writer.clone());
        }
        if let Some(requested) = &self.requested {
            // Without our finalizer, another class is MetalLB's or the like.
            let has_nodebalancer = requested == ours || requested.is_default() || self.has_finalizer_of(requested);
            return has_nodebalancer.then(|| requested.clone());
        }
        (self.has_finalizer_of(ours) || writer == Some(ours)).then(|| ours.clone())
    }
}
