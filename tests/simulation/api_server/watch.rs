//! A watch: the history from one resource version on, until its timeout.

use std::{io, sync::Arc};

use axum::body::Body;
use futures::stream;
use serde_json::json;
use tokio::{
    sync::Notify,
    time::{Instant, sleep, timeout_at},
};

use super::{
    ApiServer,
    http::Target,
    store::{Refusal, Revision},
};
use crate::{support::seconds, trace, weather::Trouble};

struct Watch {
    server: ApiServer,
    target: Target,
    /// How much of the history it has passed.
    position: usize,
    changed: Arc<Notify>,
    deadline: Instant,
}

impl ApiServer {
    pub(super) fn watch(&self, target: Target) -> Body {
        let position = target.query["resourceVersion"].parse().expect("the version is ours");
        let deadline = Instant::now() + seconds(target.query["timeoutSeconds"].parse().expect("a number"));
        let changed = self.store().changed.clone();
        let watch = Watch { server: self.clone(), target, position, changed, deadline };
        Body::from_stream(stream::unfold(watch, async |mut watch| Some((watch.next_line().await?, watch))))
    }
}

impl Watch {
    async fn next_line(&mut self) -> Option<io::Result<String>> {
        let deadline = self.deadline;
        if Instant::now() >= deadline {
            return None;
        }
        let Revision { kind, object, .. } = timeout_at(deadline, self.next_revision()).await.ok()?;
        let weather = self.server.weather.clone();
        if weather.has(Trouble::KubeDown) || weather.strikes(Trouble::BrokenWatches, 30) {
            self.deadline = Instant::now();
            return Some(self.breakdown(weather.below(3)).await);
        }
        sleep(weather.latency(Trouble::SlowKube, seconds(2)) / 2).await;
        Some(Ok(format!("{}\n", json!({"type": kind, "object": object}))))
    }

    async fn breakdown(&self, way: u64) -> io::Result<String> {
        let note = |what| trace::note("kube", format_args!("the watch of {} {what}", self.target.collection));
        match way {
            0 => {
                note("is cut");
                Err(io::ErrorKind::ConnectionReset.into())
            }
            1 => {
                note("expires");
                Ok(format!("{}\n", json!({"type": "ERROR", "object": Refusal::EXPIRED.json()})))
            }
            _ => {
                note("goes silent");
                std::future::pending().await
            }
        }
    }

    async fn next_revision(&mut self) -> Revision {
        loop {
            let revision = self.server.store().history.get(self.position).cloned();
            let Some(revision) = revision else {
                self.changed.notified().await;
                continue;
            };
            self.position += 1;
            if revision.collection == self.target.collection && self.target.selects(&revision.object) {
                return revision;
            }
        }
    }
}
