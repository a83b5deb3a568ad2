//! Keeps two controllers running, as kubelet would.

use std::{os::unix::process::ExitStatusExt, time::Instant};

use anyhow::{Result, bail, ensure};
use nix::sys::signal::Signal;

use crate::support::{Controller, Launch, seconds, usage, within};

pub struct Replica {
    pub controller: Controller,
    pub started: Instant,
}

impl Replica {
    /// Leaves out the program's own pages, which become resident as more of its code runs.
    pub fn heap_mib(&self) -> Result<f64> {
        usage::memory_mib(self.controller.pid(), "RssAnon")
    }
}

pub struct Replicas {
    launch: Launch,
    running: Vec<Replica>,
    ended: Vec<Replica>,
}

impl Replicas {
    pub fn new(launch: Launch) -> Self {
        // Every wait is shorter than its default, so that each one runs out several times.
        let launch = launch.env("LINODE_REQUEST_TIMEOUT_SECONDS", "3").args(&[
            "--leader-elect=true",
            // The base role has no right to the Go CCM's Lease, which these controllers make the default.
            "--leader-elect-resource-name=linode-node-ccm",
            "--leader-elect-lease-duration=7s",
            "--leader-elect-renew-deadline=5s",
            "--leader-elect-retry-period=1s",
            "--node-deletion-grace=3s",
            "--node-status-update-frequency=15s",
        ]);
        Self { launch, running: vec![], ended: vec![] }
    }

    /// Replaces a replica that was killed. Any other exit is a failure.
    pub fn keep_running(&mut self) -> Result<()> {
        for index in (0..self.running.len()).rev() {
            let controller = &self.running[index].controller;
            let Some(status) = controller.exit_status()? else { continue };
            ensure!(status.signal() == Some(Signal::SIGKILL as i32), "a controller ended by itself: {status}");
            self.ended.push(self.running.remove(index));
        }
        while self.running.len() < 2 {
            self.running.push(Replica { controller: self.launch.spawn()?, started: Instant::now() });
        }
        Ok(())
    }

    pub async fn leader(&mut self) -> Result<&Replica> {
        let index = within(seconds(90), async || {
            self.keep_running()?;
            for (index, replica) in self.running.iter().enumerate() {
                if replica.controller.metrics().await?.leads() {
                    return Ok(index);
                }
            }
            bail!("no replica leads")
        });
        let index = index.await?;
        Ok(&self.running[index])
    }

    pub fn logs(&self) -> String {
        let section = |it: &Replica| format!("--- controller {} ---\n{}", it.controller.pid(), it.controller.log());
        self.ended.iter().chain(&self.running).map(section).collect()
    }
}
