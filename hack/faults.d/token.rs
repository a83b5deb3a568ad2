//! Rotates the token under the running controllers, and checks that the event feed goes on.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use fastrand::Rng;
use futures::future::LocalBoxFuture;
use tokio::time::Instant;

use crate::{
    support::{Fault, Launch, Linode, eventually, linode::Request, process::Scratch, seconds},
    topic::{Stage, Topic},
};

/// In calls of `change`. Even a short run has one rotation after the leader was killed.
const ROTATE_EVERY: u32 = 22;

pub struct Token<'a> {
    linode: &'a Linode,
    random: Rng,
    secret: Scratch,
    file: PathBuf,
    calls: u32,
    rotations: u32,
    /// When Linode last revoked a token.
    rotated: Option<Instant>,
}

impl<'a> Token<'a> {
    pub fn new(stage: &Stage<'a>) -> Result<Self> {
        let secret = Scratch::new()?;
        let file = secret.write("token", stage.linode.token())?;
        Ok(Self {
            linode: stage.linode,
            random: stage.random.clone(),
            secret,
            file,
            calls: 0,
            rotations: 0,
            rotated: None,
        })
    }

    fn revoke(&mut self) {
        self.rotations += 1;
        self.linode.configure(|settings| settings.token = format!("token-{}", self.rotations));
        self.rotated = Some(Instant::now());
    }

    fn mount(&self) -> Result<()> {
        self.secret.write("token", self.linode.token()).map(drop)
    }
}

impl Topic for Token<'_> {
    fn launch(&self, launch: Launch) -> Launch {
        launch.env("LINODE_API_TOKEN_FILE", &self.file)
    }

    /// Kubelet updates a mounted Secret some time after the old token was revoked.
    fn change(&mut self) -> LocalBoxFuture<'_, Result<()>> {
        Box::pin(async {
            self.calls += 1;
            if self.calls.is_multiple_of(ROTATE_EVERY) {
                self.revoke();
            }
            if self.random.bool() { self.mount() } else { Ok(()) }
        })
    }

    /// Rotates while a poll is under way, whose reply then belongs to the old token.
    fn change_in_calm(&mut self) -> LocalBoxFuture<'_, Result<()>> {
        Box::pin(async {
            self.linode.fail(|request| request.is_event_poll().then_some(Fault::Delay(seconds(2))));
            let earlier = self.linode.count(Request::is_event_poll);
            eventually(async || {
                ensure!(self.linode.count(Request::is_event_poll) > earlier, "the event feed is not polled");
                Ok(())
            })
            .await?;
            self.linode.heal();
            self.revoke();
            self.mount()
        })
    }

    fn unsettled(&mut self) -> LocalBoxFuture<'_, Result<Vec<String>>> {
        Box::pin(async {
            self.mount()?;
            let Some(rotated) = self.rotated else { return Ok(vec![]) };
            // The poll that discovers the new token proves nothing about the next one.
            let since = (rotated + seconds(10)).max(Instant::now() - seconds(12));
            let polls = self.linode.count(|it| it.is_event_poll() && it.status == 200 && it.at >= since);
            Ok(if polls >= 2 { vec![] } else { vec!["the event feed is not polled with the new token".into()] })
        })
    }

    fn conclude(&self) -> Result<String> {
        ensure!(self.rotated.is_some(), "the token was never rotated");
        Ok(format!("Token:    {} rotations, and the feed is still polled", self.rotations))
    }
}
