//! Lists and watches, in pages small enough to keep memory low.
//!
//! kube's own watcher retries an unusable version for ever after an HTTP error, sets no deadline on a list, and hides
//! a watch that times out. So the loop is ours, and only its events are kube's.

mod outage;
#[cfg(test)]
mod tests;

use std::{fmt::Debug, time::Duration};

use futures::{StreamExt, stream::LocalBoxStream};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{ListParams, WatchEvent, WatchParams},
    core::{ListMeta, Request},
    runtime::watcher::Event,
};
use serde::{Deserialize, de::DeserializeOwned};
use tokio::time::{Instant, sleep, timeout};

use super::{Error, call, call_within};
use crate::runtime::backoff;
pub use outage::Outage;

/// The server ends each watch after this, which shows that it still works. The next resumes at the same version.
const WATCH_SECONDS: u32 = 10;
const SILENT_AFTER: Duration = Duration::from_secs(14);
/// A page of real Nodes is then about 0.5 MB, and kube holds three copies of it at its peak.
const PAGE_SIZE: u32 = 64;
/// A command has memory to spare, and may be far from the API server.
const COMMAND_PAGE_SIZE: u32 = 1000;
/// Short, because Nodes wait this long after every restart of the API server.
const PAUSE: Duration = Duration::from_secs(1);
/// Between lists, while every watch fails.
const LONGEST_PAUSE: Duration = Duration::from_secs(15);

/// Every object of a kind, and then every change. See [`Watch::follow`].
pub fn follow<K>(api: Api<K>) -> LocalBoxStream<'static, Event<K>>
where
    K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + 'static,
{
    Watch::default().follow(api)
}

#[derive(Default)]
pub struct Watch {
    /// A field selector.
    pub fields: Option<&'static str>,
    /// Keep a clone to learn for how long the watch has been failing.
    pub outage: Outage,
}

impl Watch {
    /// Never ends, whatever fails. `Init` starts a new list, also in the middle of one.
    pub fn follow<K>(self, api: Api<K>) -> LocalBoxStream<'static, Event<K>>
    where
        K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + 'static,
    {
        let follower = Follower { api, watch: self, state: State::Unlisted, unwatched_lists: 0, logged: None };
        let next = async |mut follower: Follower<K>| Some((follower.next().await, follower));
        futures::stream::unfold(follower, next).boxed_local()
    }
}

enum State<K> {
    Unlisted,
    /// About to ask for the first page, or for the one that this token names.
    Listing(Option<String>),
    Page {
        objects: std::vec::IntoIter<K>,
        metadata: ListMeta,
    },
    Resuming {
        version: String,
    },
    Watching {
        version: String,
        changes: LocalBoxStream<'static, kube::Result<WatchEvent<K>>>,
        opened: Instant,
        has_delivered: bool,
    },
}

struct Follower<K> {
    api: Api<K>,
    watch: Watch,
    state: State<K>,
    /// Lists completed since a watch last worked.
    unwatched_lists: u32,
    logged: Option<String>,
}

impl<K> Follower<K>
where
    K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + 'static,
{
    async fn next(&mut self) -> Event<K> {
        loop {
            match self.step().await {
                Ok(Some(event)) => return event,
                Ok(None) => {}
                Err(error) => self.recover(&error).await,
            }
        }
    }

    async fn step(&mut self) -> Result<Option<Event<K>>, Error> {
        let field_selector = || self.watch.fields.map(String::from);
        match &mut self.state {
            State::Unlisted => {
                self.state = State::Listing(None);
                Ok(Some(Event::Init))
            }
            State::Listing(token) => {
                let params =
                    ListParams { field_selector: field_selector(), continue_token: token.take(), ..Default::default() };
                let page = call(self.api.list(&params.limit(PAGE_SIZE))).await?;
                self.state = State::Page { objects: page.items.into_iter(), metadata: page.metadata };
                Ok(None)
            }
            State::Page { objects, metadata } => {
                if let Some(object) = objects.next() {
                    return Ok(Some(Event::InitApply(object)));
                }
                if let Some(token) = metadata.continue_.take().filter(|token| !token.is_empty()) {
                    self.state = State::Listing(Some(token));
                    return Ok(None);
                }
                self.state = State::Resuming { version: metadata.resource_version.take().unwrap_or_default() };
                // Lists that follow one another do not make up for a watch.
                if self.unwatched_lists == 0 {
                    self.watch.outage.end();
                }
                self.unwatched_lists += 1;
                Ok(Some(Event::InitDone))
            }
            State::Resuming { version } => {
                let params = WatchParams { field_selector: field_selector(), ..Default::default() };
                let params = params.timeout(WATCH_SECONDS);
                let changes = call_within(SILENT_AFTER, self.api.watch(&params, version)).await?.boxed_local();
                let version = std::mem::take(version);
                self.state = State::Watching { version, changes, opened: Instant::now(), has_delivered: false };
                Ok(None)
            }
            State::Watching { version, changes, opened, has_delivered } => {
                let change = timeout(SILENT_AFTER, changes.next()).await.map_err(|_| Error::Timeout(SILENT_AFTER))?;
                let event = match change.transpose()? {
                    Some(change) => {
                        let event = advance(version, change)?;
                        *has_delivered |= event.is_some();
                        event
                    }
                    // In a burst the server ends a watch that has fallen behind, maybe many times. That is no fault.
                    None if opened.elapsed() < PAUSE && !*has_delivered => {
                        return Err(Error::Transport("the watch ended at once".into()));
                    }
                    None => {
                        self.state = State::Resuming { version: std::mem::take(version) };
                        None
                    }
                };
                self.confirm();
                Ok(event)
            }
        }
    }

    fn confirm(&mut self) {
        self.watch.outage.end();
        self.unwatched_lists = 0;
        if self.logged.take().is_some() {
            tracing::info!("watching {} again", K::plural(&()));
        }
    }

    /// Only a fault of the connection, or throttling, leaves the version beyond doubt.
    async fn recover(&mut self, error: &Error) {
        self.watch.outage.begin(if let Error::Timeout(waited) = error { *waited } else { Duration::ZERO });
        let text = error.to_string();
        if self.logged.as_ref() != Some(&text) {
            tracing::warn!(%error, "cannot watch {}; retrying", K::plural(&()));
            self.logged = Some(text);
        }
        let can_resume = matches!(error, Error::Transport(_) | Error::Timeout(_)) || error.code() == Some(429);
        match &mut self.state {
            State::Resuming { version } | State::Watching { version, .. } if can_resume => {
                self.state = State::Resuming { version: std::mem::take(version) };
                sleep(PAUSE).await;
            }
            _ => {
                self.state = State::Unlisted;
                sleep(backoff::delay(PAUSE, LONGEST_PAUSE, self.unwatched_lists.saturating_sub(1))).await;
            }
        }
    }
}

/// Moves `version` past the change. Bookmarks keep it recent while nothing changes.
fn advance<K: Resource>(version: &mut String, change: WatchEvent<K>) -> Result<Option<Event<K>>, Error> {
    let (reached, event) = match change {
        WatchEvent::Added(object) | WatchEvent::Modified(object) => {
            (object.resource_version(), Some(Event::Apply(object)))
        }
        WatchEvent::Deleted(object) => (object.resource_version(), Some(Event::Delete(object))),
        WatchEvent::Bookmark(bookmark) => (Some(bookmark.metadata.resource_version), None),
        WatchEvent::Error(status) => return Err(Error::Status(status.boxed())),
    };
    if let Some(reached) = reached {
        *version = reached;
    }
    Ok(event)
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
    let mut params = params.limit(COMMAND_PAGE_SIZE);
    loop {
        let request = Request::new(path).list(&params).map_err(kube::Error::BuildRequest)?;
        let page: Page<T> = call(client.request(request)).await?;
        for item in page.items {
            on_item(item);
        }
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(());
        }
    }
}
