//! What every topic acts on: the cluster, the account, its event feed and its token.

use std::{fs, path::PathBuf, time::Duration};

use anyhow::Result;
use fastrand::Rng;
use tempfile::TempDir;
use tokio::time::Instant;

use crate::{
    api_server::ApiServer,
    support::{Fault, linode::Simulator, seconds},
    trace,
    weather::{Trouble, Weather},
};

/// More than a page holds.
const FLOOD: usize = 700;

pub struct World {
    pub random: Rng,
    /// Holds the truth about the account. Only its replies mislead.
    pub linode: Simulator,
    pub cluster: ApiServer,
    pub weather: Weather,
    /// How many machines there are at first.
    pub size: usize,
    /// Routes need every Node in one VPC. Without that, there are more kinds of machine.
    pub is_in_vpc: bool,
    /// The value of `--node-status-update-frequency`.
    pub refresh_interval: Duration,
    /// As (action, instance).
    late_events: Vec<(&'static str, u64)>,
    /// One at a time is enough, and each is costly to serve.
    last_flood: Option<Instant>,
    secret: TempDir,
}

impl World {
    pub fn new(mut random: Rng, linode: Simulator, cluster: ApiServer, weather: Weather) -> Result<Self> {
        let for_linode = weather.clone();
        linode.fail(move |request| for_linode.fault(request));
        let world = Self {
            cluster,
            size: random.usize(4..=7),
            is_in_vpc: random.u8(..3) > 0,
            refresh_interval: seconds(if random.u8(..4) == 0 { 60 } else { 300 }),
            late_events: vec![],
            last_flood: None,
            secret: TempDir::new()?,
            random,
            linode,
            weather,
        };
        world.mount_token()?;
        Ok(world)
    }

    /// The limit is then rightly learned from any 429, so none is injected.
    pub fn strip_rate_limit_headers(&self) {
        trace::note("linode", "sends no rate limit headers");
        self.linode.configure(|settings| settings.reports_limits = false);
        let weather = self.weather.clone();
        let is_throttling = |fault: &Fault| matches!(fault, Fault::Reply(reply) if reply.status == 429);
        self.linode.fail(move |request| weather.fault(request).filter(|fault| !is_throttling(fault)));
    }

    pub fn reports_limits(&self) -> bool {
        let mut reports_limits = false;
        self.linode.configure(|settings| reports_limits = settings.reports_limits);
        reports_limits
    }

    pub fn chance(&mut self, percent: u8) -> bool {
        self.random.u8(..100) < percent
    }

    /// Whether the controllers can read Linode's events in this episode.
    pub fn has_feed(&self) -> bool {
        let mut may_read = false;
        self.linode.configure(|settings| may_read = settings.scopes == "*" || settings.scopes.contains("events"));
        may_read && !self.weather.has(Trouble::FeedDown)
    }

    pub fn token_file(&self) -> PathBuf {
        self.secret.path().join("token")
    }

    pub fn revoke_token(&self) {
        self.linode.configure(|settings| settings.token.push('x'));
    }

    /// Puts the token that Linode accepts now in the controllers' file.
    pub fn mount_token(&self) -> Result<()> {
        Ok(fs::write(self.token_file(), self.linode.token())?)
    }

    /// Raises a completed event about an instance, as the weather allows.
    pub fn announce(&mut self, action: &'static str, instance: u64) {
        if self.weather.strikes(Trouble::LateEvents, 70) {
            trace::note("event", format_args!("{action} {instance} is late"));
            self.late_events.push((action, instance));
        } else if let Some(event) = self.announce_start(action, instance) {
            self.linode.finish_event(event);
        }
    }

    /// Raises an event in progress, and returns its id unless it is lost.
    pub fn announce_start(&mut self, action: &'static str, instance: u64) -> Option<u64> {
        if self.weather.strikes(Trouble::LostEvents, 70) {
            trace::note("event", format_args!("{action} {instance} is lost"));
            return None;
        }
        let event = self.linode.start_event(action, instance);
        trace::note("event", format_args!("{action} {instance} is event {event}"));
        let now = Instant::now();
        if self.last_flood != Some(now) && self.weather.strikes(Trouble::EventFlood, 40) {
            self.last_flood = Some(now);
            trace::note("event", format_args!("{FLOOD} others follow"));
            for _ in 0..FLOOD {
                self.linode.event("disk_create", 999_999);
            }
        }
        Some(event)
    }

    pub fn deliver_late_events(&mut self) {
        for (action, instance) in self.late_events.drain(..) {
            trace::note("event", format_args!("{action} {instance} arrives"));
            self.linode.event(action, instance);
        }
    }
}
