//! A simulated Linode account as a client meets it: behind TLS, at the far end of a slow link.

use std::{fs, ops::Deref, path::PathBuf, time::Duration};

use anyhow::Result;
use k8s_openapi::jiff::Timestamp;

use crate::{
    fixtures::Fleet,
    support::{
        Calendar, Cluster, Launch, Link, LinkOptions, Linode,
        linode::{Https, Offer},
        process::Scratch,
    },
};

const SYSTEM_ROOTS: &str = "/etc/ssl/certs/ca-certificates.crt";

/// What lies between the controller and Linode.
#[derive(Clone, Copy, clap::Args)]
pub struct Route {
    /// The time of one round trip to Linode
    #[arg(long, value_name = "MS", default_value_t = 100, value_parser = clap::value_parser!(u64).range(1..))]
    round_trip_ms: u64,
    /// The bandwidth to Linode in each direction, in Mbit/s
    #[arg(long, value_name = "RATE", default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..))]
    megabits: u32,
    /// Linode offers only HTTP/1.1
    #[arg(long)]
    no_http2: bool,
    /// Linode compresses nothing
    #[arg(long)]
    no_gzip: bool,
}

impl Route {
    pub fn round_trip(self) -> Duration {
        Duration::from_millis(self.round_trip_ms)
    }
}

pub struct Account {
    pub link: Link,
    linode: Linode,
    round_trip: Duration,
    roots: PathBuf,
    _https: Https,
    _scratch: Scratch,
}

impl Account {
    pub async fn start(cluster: &Cluster, route: Route) -> Result<Self> {
        let linode = Linode::start().await;
        let https = Https::start(&linode, cluster, Offer { http2: !route.no_http2, gzip: !route.no_gzip }).await?;
        let round_trip = route.round_trip();
        let link = Link::to(https.port(), LinkOptions { round_trip, megabits: Some(route.megabits) }).await?;
        // With the system's roots, whose loading costs users time and memory too.
        let scratch = Scratch::new()?;
        let pem = [fs::read(cluster.certificate())?, fs::read(SYSTEM_ROOTS).unwrap_or_default()].concat();
        Ok(Self { link, linode, round_trip, roots: scratch.write("roots.pem", pem)?, _https: https, _scratch: scratch })
    }

    /// Points a program at this account.
    pub fn direct(&self, launch: Launch) -> Launch {
        launch.env("LINODE_URL", format!("https://127.0.0.1:{}/v4", self.link.port())).env("SSL_CERT_FILE", &self.roots)
    }

    /// Adds instances, with the events that a real scale-up leaves.
    pub fn boot(&self, fleet: Fleet, ids: impl Iterator<Item = u64>) {
        self.account(|account| {
            for id in ids {
                account.add(fleet.instance(id));
                account.record_event("linode_create", id, "finished");
                account.record_event("linode_boot", id, "finished");
            }
        });
    }

    /// Backdates the events that `action` records.
    pub fn a_day_ago(&self, action: impl FnOnce()) {
        self.account(|account| account.calendar = Calendar::starting_at(Timestamp::now() - Duration::from_hours(24)));
        action();
        self.account(|account| account.calendar = Calendar::today());
    }

    /// What has been asked of Linode so far.
    pub fn spending(&self) -> String {
        format!(
            "{} Linode requests ({} got 429) on {} connections, {} kB up, {} kB down",
            self.count(|_| true),
            self.throttled(),
            self.link.connections(),
            self.link.bytes_up() / 1000,
            self.link.bytes_down() / 1000,
        )
    }

    /// The longest chain of requests in which each arrived after the reply to the one before.
    pub fn round_trips(&self) -> usize {
        let mut arrivals: Vec<_> = self.requests().iter().map(|request| request.at).collect();
        arrivals.dedup_by(|later, kept| *later < *kept + self.round_trip);
        arrivals.len()
    }
}

impl Deref for Account {
    type Target = Linode;

    fn deref(&self) -> &Linode {
        &self.linode
    }
}
