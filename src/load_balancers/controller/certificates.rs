//! The certificates of `https` ports. Their Secrets are polled, since the Go CCM's role may not watch them.

use std::{cell::RefCell, collections::BTreeMap, sync::Arc};

use futures::{StreamExt, stream};

use super::services::Uid;
use crate::load_balancers::kubernetes::certificate;
use crate::load_balancers::model::{Certificate, SecretError};

const PARALLEL_READS: usize = 8;

/// By the name of the Secret.
type Found = BTreeMap<String, Result<Arc<Certificate>, SecretError>>;

pub async fn certificates_of<'a>(
    kube: &kube::Client,
    namespace: &str,
    names: impl IntoIterator<Item = &'a str>,
) -> Found {
    let read = async |name: &str| (name.to_owned(), certificate(kube, namespace, name).await.map(Arc::new));
    stream::iter(names).map(read).buffered(PARALLEL_READS).collect().await
}

pub(super) struct Certificates<'a> {
    kube: &'a kube::Client,
    /// With the namespace.
    by_service: RefCell<BTreeMap<Uid, (String, Found)>>,
}

impl<'a> Certificates<'a> {
    pub fn new(kube: &'a kube::Client) -> Self {
        Self { kube, by_service: RefCell::default() }
    }

    /// Reads the Secrets unless all of them are known and good.
    pub async fn get(&self, service: &Uid, namespace: &str, names: &[&str]) -> Found {
        let is_enough = |known: &&Found| known.keys().eq(names) && known.values().all(Result::is_ok);
        if let Some(known) = self.by_service.borrow().get(service).map(|(_, known)| known).filter(is_enough) {
            return known.clone();
        }
        let found = certificates_of(self.kube, namespace, names.iter().copied()).await;
        if found.is_empty() {
            self.forget(service);
        } else {
            self.by_service.borrow_mut().insert(service.clone(), (namespace.into(), found.clone()));
        }
        found
    }

    pub fn forget(&self, service: &Uid) {
        self.by_service.borrow_mut().remove(service);
    }

    /// Returns the Services that have a changed Secret. Their next reconcile reads it for itself.
    pub async fn poll(&self) -> Vec<Uid> {
        let known = self.by_service.borrow().clone();
        let changed = async |(service, (namespace, before)): (Uid, (String, Found))| {
            let now = certificates_of(self.kube, &namespace, before.keys().map(String::as_str)).await;
            (now != before).then_some(service)
        };
        let results: Vec<_> = stream::iter(known).map(changed).buffered(PARALLEL_READS).collect().await;
        results.into_iter().flatten().inspect(|service| self.forget(service)).collect()
    }
}
