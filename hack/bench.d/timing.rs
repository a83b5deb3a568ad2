//! Times work on objects of any kind, as a watch sees it.

use std::{
    collections::BTreeSet,
    fmt::Debug,
    pin::pin,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use futures::StreamExt;
use kube::{
    Api, Resource, ResourceExt,
    runtime::watcher::{Config, Event, watcher},
};
use serde::de::DeserializeOwned;
use tokio::time::timeout;

use crate::rig::LONGEST_WAIT;

/// Runs `action`, and returns how long after its start `count` objects had been seen to be done.
/// The action is dropped if it is still running then.
pub async fn time_until_all<K>(
    api: Api<K>,
    count: u64,
    is_done: impl Fn(&K) -> bool,
    action: impl Future<Output = Result<()>>,
) -> Result<Duration>
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    let mut events = pin!(watcher(api, Config::default()));
    while !matches!(events.next().await.context("the watch ended")??, Event::InitDone) {}
    let started = Instant::now();
    let mut done = BTreeSet::new();
    let follow = async {
        while (done.len() as u64) < count {
            // After an error, the watcher lists again.
            if let Some(Ok(Event::Apply(object) | Event::InitApply(object))) = events.next().await
                && is_done(&object)
            {
                done.insert(object.name_any());
            }
        }
    };
    tokio::select! {
        Err(error) = action => Err(error),
        ended = timeout(LONGEST_WAIT, follow) => ended.map(|()| started.elapsed()).context("not all were done in time"),
    }
}
