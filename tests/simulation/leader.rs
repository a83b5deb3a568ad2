//! The controllers, one term after another.

use std::{path::PathBuf, time::Duration};

use anyhow::{Result, bail};
use linode_node_ccm::embedded;
use tokio::{
    task::{JoinHandle, spawn_local},
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use crate::{support::seconds, trace, transport::Link};

/// Kubelet's default grace period, after which it kills the process.
const STOP_LIMIT: Duration = seconds(30);

pub struct Term {
    task: JoinHandle<Result<()>>,
    stop: CancellationToken,
}

impl Term {
    pub fn start(after: Duration, flags: Vec<String>, token_file: PathBuf, link: Link) -> Self {
        let stop = CancellationToken::new();
        let stopped = stop.clone();
        let task = spawn_local(async move {
            if stopped.run_until_cancelled(sleep(after)).await.is_none() {
                return Ok(());
            }
            trace::note("LEADER", format_args!("starts with {flags:?}"));
            embedded::lead(&flags, &token_file, link.cluster.client(), Box::new(link), &stopped).await
        });
        Self { task, stop }
    }

    /// Resolves only if the term ends without being told to.
    pub async fn failure(&mut self) -> anyhow::Error {
        match (&mut self.task).await {
            Ok(Ok(())) => anyhow::anyhow!("the controllers stopped by themselves"),
            Ok(Err(error)) => error,
            Err(panic) => panic.into(),
        }
    }

    pub async fn stop(self) -> Result<()> {
        trace::note("LEADER", "is told to stop");
        self.stop.cancel();
        match timeout(STOP_LIMIT, self.task).await {
            Ok(ended) => ended?,
            Err(_) => bail!("the controllers still run {STOP_LIMIT:?} after they were told to stop"),
        }
    }

    pub async fn kill(self) -> Result<()> {
        trace::note("LEADER", "is killed");
        self.task.abort();
        match self.task.await {
            Err(error) if error.is_cancelled() => Ok(()),
            ended => ended?,
        }
    }
}
