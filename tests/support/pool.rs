//! API servers take seconds to start, so tests borrow one each and the next borrower empties it.

use std::{
    ops::{Deref, DerefMut},
    sync::Mutex,
};

use anyhow::Result;
use k8s_openapi::api::{
    certificates::v1::CertificateSigningRequest,
    coordination::v1::Lease,
    core::v1::{Event, Node, Secret, Service},
    discovery::v1::EndpointSlice,
};
use kube::{
    ResourceExt,
    api::{Api, DeleteParams, ListParams, Patch},
};
use tokio::sync::{Semaphore, SemaphorePermit};

use super::{Cluster, ClusterOptions};

/// Each server holds about 300 MiB.
static SLOTS: Semaphore = Semaphore::const_new(6);
static IDLE: Mutex<Vec<Idle>> = Mutex::new(Vec::new());

struct Idle {
    cluster: Cluster,
    manifests: Vec<String>,
}

/// A cluster with no Nodes, and no Events, Services, Secrets or EndpointSlices in `default`, for one test's sole use.
pub struct BorrowedCluster {
    inner: Option<Idle>,
    _slot: SemaphorePermit<'static>,
}

impl BorrowedCluster {
    pub async fn take() -> Result<Self> {
        let slot = SLOTS.acquire().await?;
        let idle = IDLE.lock().expect("no holder panics").pop();
        let cluster = match idle {
            Some(idle) => idle.emptied().await?,
            None => Cluster::start_with(ClusterOptions { audit: true, ..Default::default() }).await?,
        };
        Ok(Self { inner: Some(Idle { cluster, manifests: vec![] }), _slot: slot })
    }

    /// Applies a manifest, named relative to the repository, for this test only.
    pub fn apply(&mut self, manifest: &str) -> Result<()> {
        let inner = self.inner.as_mut().expect("present until drop");
        inner.manifests.push(manifest.into());
        inner.cluster.apply(manifest)
    }
}

impl Idle {
    async fn emptied(self) -> Result<Cluster> {
        for manifest in &self.manifests {
            self.cluster.kubectl(&["delete", "--ignore-not-found", "--wait=false", "-f", manifest])?;
        }
        let client = self.cluster.client().await?;
        let (now, all) = (DeleteParams::default(), ListParams::default());
        let not_built_in = ListParams::default().fields("metadata.name!=kubernetes");
        let not_the_servers = ListParams::default().labels("!apiserver.kubernetes.io/identity");
        Api::<Node>::all(client.clone()).delete_collection(&now, &all).await?;
        Api::<CertificateSigningRequest>::all(client.clone()).delete_collection(&now, &all).await?;
        Api::<Event>::default_namespaced(client.clone()).delete_collection(&now, &all).await?;
        let services = Api::<Service>::default_namespaced(client.clone());
        for service in services.list(&not_built_in).await?.iter().filter(|it| !it.finalizers().is_empty()) {
            let released = Patch::Merge(serde_json::json!({"metadata": {"finalizers": null}}));
            services.patch(&service.name_any(), &Default::default(), &released).await?;
        }
        services.delete_collection(&now, &not_built_in).await?;
        Api::<Secret>::default_namespaced(client.clone()).delete_collection(&now, &all).await?;
        Api::<EndpointSlice>::default_namespaced(client.clone()).delete_collection(&now, &all).await?;
        Api::<Lease>::namespaced(client, "kube-system").delete_collection(&now, &not_the_servers).await?;
        Ok(self.cluster)
    }
}

impl Deref for BorrowedCluster {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.inner.as_ref().expect("present until drop").cluster
    }
}

impl DerefMut for BorrowedCluster {
    fn deref_mut(&mut self) -> &mut Cluster {
        &mut self.inner.as_mut().expect("present until drop").cluster
    }
}

impl Drop for BorrowedCluster {
    fn drop(&mut self) {
        if self.is_running() {
            IDLE.lock().expect("no holder panics").extend(self.inner.take());
        }
    }
}
