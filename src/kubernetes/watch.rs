//! Lists and watches, in pages small enough to keep memory low.

use std::{fmt::Debug, time::Duration};

use futures::{StreamExt, stream::LocalBoxStream};
use kube::{
    Api, Client, Resource,
    api::ListParams,
    core::{ListMeta, Request},
    runtime::watcher::{self, Event, watcher},
};
use serde::{Deserialize, de::DeserializeOwned};

use super::{Error, call};
use crate::causes;

pub(super) const WATCH_SECONDS: u32 = 60;
/// A page of real Nodes is then about 1 MB, and kube holds three copies of it at its peak.
const PAGE_SIZE: u32 = 125;
/// kube's own backoff grows to 30 s, which Nodes would wait after every API server restart.
const RECONNECT_AFTER: Duration = Duration::from_secs(1);

/// Never ends. An error is logged once, however often it repeats.
pub fn follow<K>(api: Api<K>) -> LocalBoxStream<'static, Event<K>>
where
    K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + 'static,
{
    let events = watcher(api, watcher::Config::default().page_size(PAGE_SIZE).timeout(WATCH_SECONDS)).boxed();
    let next = async |(mut events, mut logged): (futures::stream::BoxStream<'static, _>, String)| loop {
        match events.next().await? {
            Ok(Event::Init) => return Some((Event::Init, (events, logged))),
            Ok(event) => return Some((event, (events, String::new()))),
            Err(error) => {
                let error = causes(&error as &watcher::Error);
                if error != logged {
                    tracing::warn!(%error, "cannot watch {}; retrying", K::plural(&()));
                    logged = error;
                }
                tokio::time::sleep(RECONNECT_AFTER).await;
            }
        }
    };
    futures::stream::unfold((events, String::new()), next).boxed_local()
}

/// `T` may be any part of the objects at `path`.
pub async fn list_all<T: DeserializeOwned>(
    client: &Client,
    path: &str,
    params: ListParams,
    mut on_item: impl FnMut(T),
) -> Result<(), Error> {
    #[derive(Deserialize)]
    struct Page<T> {
        metadata: ListMeta,
        items: Vec<T>,
    }
    let mut params = params.limit(8 * PAGE_SIZE);
    loop {
        let request = Request::new(path).list(&params).map_err(kube::Error::BuildRequest)?;
        let page: Page<T> = call(client.request(request)).await?;
        page.items.into_iter().for_each(&mut on_item);
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(());
        }
    }
}
