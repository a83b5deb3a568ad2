//! The one watch on Services, for both controllers that serve them.

use futures::{StreamExt, stream};
use k8s_openapi::{NamespaceResourceScope, api::core::v1::Service};
use kube::{Api, Client, api::ObjectMeta, runtime::watcher::Event};
use serde::Deserialize;

use super::subscribers::Subscribers;
use crate::{
    kubernetes::{self, Mirror},
    load_balancers::kubernetes::balanced_service,
    load_balancers::model as balancing,
    service_addresses::controller::OurService,
};

#[derive(Default)]
pub struct ServiceWatch(Subscribers<Event<ServiceObject>>);

impl ServiceWatch {
    /// Never returns. A mirror that is made after it has begun misses the first list.
    pub async fn run(&self, client: &Client) {
        let mut events = kubernetes::follow(Api::all(client.clone()));
        while let Some(event) = events.next().await {
            self.0.tell(&event);
        }
    }

    pub fn for_load_balancers(&self, class: balancing::Class) -> Mirror<balancing::Service> {
        self.mirror(move |object| balanced_service(*object.whole, &class))
    }

    pub fn for_node_addresses(&self) -> Mirror<OurService> {
        self.mirror(|object| object.ours)
    }

    fn mirror<T: PartialEq + 'static>(&self, trim: impl Fn(ServiceObject) -> Option<T> + 'static) -> Mirror<T> {
        let mut events = self.0.add();
        Mirror::new(stream::poll_fn(move |context| events.poll_recv(context)).boxed_local(), trim)
    }
}

/// Trimmed as it is decoded. A page of whole Services that each list 3,000 Nodes would take 60 MB.
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "Service")]
struct ServiceObject {
    metadata: ObjectMeta,
    ours: Option<OurService>,
    /// Without the parts that can be large.
    whole: Box<Service>,
}

impl From<Service> for ServiceObject {
    fn from(mut service: Service) -> Self {
        let metadata = ObjectMeta {
            namespace: service.metadata.namespace.clone(),
            name: service.metadata.name.clone(),
            resource_version: service.metadata.resource_version.clone(),
            ..ObjectMeta::default()
        };
        let ours = OurService::of(&service);
        service.metadata.managed_fields = None;
        if let Some(status) = service.status.as_mut().filter(|_| ours.is_some()) {
            status.load_balancer = None;
        }
        Self { metadata, ours, whole: Box::new(service) }
    }
}

impl k8s_openapi::Resource for ServiceObject {
    const API_VERSION: &str = Service::API_VERSION;
    const GROUP: &str = Service::GROUP;
    const KIND: &str = Service::KIND;
    const VERSION: &str = Service::VERSION;
    const URL_PATH_SEGMENT: &str = Service::URL_PATH_SEGMENT;
    type Scope = NamespaceResourceScope;
}

impl k8s_openapi::Metadata for ServiceObject {
    type Ty = ObjectMeta;

    fn metadata(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn metadata_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}
