//! What every topic acts on: the cluster, the account, its event feed and its token.

use std::{fs, path::PathBuf, time::Duration};

use anyhow::Result;
use fastrand::Rng;
use k8s_openapi::jiff::Timestamp;
use tempfile::TempDir;
use tokio::time::Instant;

use crate::{
    api_server::ApiServer,
    support::{Calendar, Fault, linode::Simulator, seconds},
    trace,
    transport::{self, Link},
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
    pub calendar: Calendar,
    /// The value of `--node-status-update-frequency`.
    pub refresh_interval: Duration,
    /// As (action, instance).
    late_events: Vec<(&'static str, u64)>,
    /// One at a time is enough, and each is costly to serve.
    last_flood: Option<Instant>,
    secret: TempDir,
}

impl World {
    pub fn new(seed: u64) -> Result<Self> {
        let mut random = Rng::with_seed(seed);
        // Today, as the controllers' wall clock says; on a whole second, so that dates round alike in every run.
        let calendar = Calendar::starting_at(Timestamp::from_second(Timestamp::now().as_second())?);
        let weather = Weather::new(random.fork());
        let linode = Simulator::new(calendar);
        let for_linode = weather.clone();
        linode.fail(move |request| transport::fault(&for_linode, request));
        let world = Self {
            cluster: ApiServer::new(calendar, weather.clone()),
            refresh_interval: seconds(if random.u8(..4) == 0 { 60 } else { 300 }),
            late_events: vec![],
            last_flood: None,
            secret: TempDir::new()?,
            random,
            linode,
            weather,
            calendar,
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
        self.linode.fail(move |request| transport::fault(&weather, request).filter(|fault| !is_throttling(fault)));
    }

    pub fn reports_limits(&self) -> bool {
        let mut reports_limits = false;
        self.linode.configure(|settings| reports_limits = settings.reports_limits);
        reports_limits
    }

    pub fn link(&self) -> Link {
        let Self { linode, cluster, weather, calendar, .. } = self;
        Link { linode: linode.clone(), cluster: cluster.clone(), weather: weather.clone(), calendar: *calendar }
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
