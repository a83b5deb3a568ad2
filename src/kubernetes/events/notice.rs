//! What an Event says, and its form in each of the two APIs.

use std::{fmt, sync::Arc};

use k8s_openapi::{
    api::{core::v1 as core, events::v1 as events},
    apimachinery::pkg::apis::meta::v1::{MicroTime, Time},
    jiff::Timestamp,
};
use kube::{
    Api, Client,
    api::{ObjectMeta, PostParams},
};

use crate::{
    fingerprint,
    kubernetes::{Error, call},
    load_balancers::model::Service,
    model::Node,
};

const MAX_NOTE_BYTES: usize = 1024;
/// Leaves room for the fingerprint in a name of 253 bytes.
const MAX_PREFIX_BYTES: usize = 230;
const COMPONENT: &str = env!("CARGO_PKG_NAME");

/// The object that an Event is about.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Subject {
    kind: Kind,
    name: Arc<str>,
    uid: Box<str>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Kind {
    Node,
    Service { namespace: Box<str> },
}

impl Subject {
    pub fn node(name: &str, uid: &str) -> Self {
        Self { kind: Kind::Node, name: name.into(), uid: uid.into() }
    }

    pub fn service(namespace: &str, name: &str, uid: &str) -> Self {
        Self { kind: Kind::Service { namespace: namespace.into() }, name: name.into(), uid: uid.into() }
    }

    fn reference(&self) -> core::ObjectReference {
        let (kind, namespace) = match &self.kind {
            Kind::Node => ("Node", None),
            Kind::Service { namespace } => ("Service", Some(namespace.to_string())),
        };
        core::ObjectReference {
            api_version: Some("v1".into()),
            kind: Some(kind.into()),
            namespace,
            name: Some(self.name.to_string()),
            uid: Some(self.uid.to_string()),
            ..Default::default()
        }
    }
}

impl From<&Node> for Subject {
    fn from(node: &Node) -> Self {
        Self::node(&node.name, &node.uid)
    }
}

impl From<&Service> for Subject {
    fn from(service: &Service) -> Self {
        Self::service(&service.namespace, &service.name, &service.uid)
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.kind {
            Kind::Node => write!(f, "{}", self.name),
            Kind::Service { namespace } => write!(f, "{namespace}/{}", self.name),
        }
    }
}

/// Both store the same objects, but RBAC grants them apart: our role has the first, the Go CCM's the second.
#[derive(Clone, Copy, Default)]
pub(super) enum EventsApi {
    #[default]
    Events,
    Core,
}

impl EventsApi {
    pub fn other(self) -> Self {
        match self {
            Self::Events => Self::Core,
            Self::Core => Self::Events,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Notice {
    pub(super) subject: Subject,
    severity: &'static str,
    reason: &'static str,
    note: Box<str>,
}

impl Notice {
    pub fn warning(subject: impl Into<Subject>, reason: &'static str, note: &str) -> Self {
        Self { subject: subject.into(), severity: "Warning", reason, note: note.into() }
    }

    pub fn normal(subject: impl Into<Subject>, reason: &'static str, note: &str) -> Self {
        Self { subject: subject.into(), severity: "Normal", reason, note: note.into() }
    }

    pub(super) fn log(&self) {
        let Self { subject, reason, note, .. } = self;
        match subject.kind {
            Kind::Node => tracing::warn!(node = %subject, reason, "{note}"),
            Kind::Service { .. } => tracing::warn!(service = %subject, reason, "{note}"),
        }
    }

    /// The Event is named after its content, so a restart or a new leader does not repeat one that still exists.
    /// Our role cannot update Events, so one that is about to expire is followed by another `edition`.
    pub(super) async fn create(
        &self,
        client: &Client,
        api: EventsApi,
        reporter: &str,
        edition: u32,
    ) -> Result<(), Error> {
        let prefix = truncated(&self.subject.name, MAX_PREFIX_BYTES).trim_end_matches(['.', '-']);
        let name = format!("{prefix}.{:016x}", fingerprint(&(self, edition)));
        let metadata = ObjectMeta { name: Some(name), ..ObjectMeta::default() };
        let regarding = self.subject.reference();
        let namespace = regarding.namespace.clone().unwrap_or("default".into());
        let note = Some(truncated(&self.note, MAX_NOTE_BYTES).into());
        let now = Timestamp::now();
        let params = PostParams::default();
        match api {
            EventsApi::Events => {
                let event = events::Event {
                    metadata,
                    regarding: Some(regarding),
                    type_: Some(self.severity.into()),
                    reason: Some(self.reason.into()),
                    note,
                    action: Some("Reconcile".into()),
                    event_time: Some(MicroTime(now)),
                    reporting_controller: Some(COMPONENT.into()),
                    reporting_instance: Some(reporter.into()),
                    ..Default::default()
                };
                call(Api::namespaced(client.clone(), &namespace).create(&params, &event)).await?;
            }
            EventsApi::Core => {
                let event = core::Event {
                    metadata,
                    involved_object: regarding,
                    type_: Some(self.severity.into()),
                    reason: Some(self.reason.into()),
                    message: note,
                    count: Some(1),
                    first_timestamp: Some(Time(now)),
                    last_timestamp: Some(Time(now)),
                    source: Some(core::EventSource { component: Some(COMPONENT.into()), host: None }),
                    reporting_component: Some(COMPONENT.into()),
                    reporting_instance: Some(reporter.into()),
                    ..Default::default()
                };
                call(Api::namespaced(client.clone(), &namespace).create(&params, &event)).await?;
            }
        }
        Ok(())
    }
}

fn truncated(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}
