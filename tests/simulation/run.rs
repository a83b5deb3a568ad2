//! One run: episodes of operations under a few troubles, each followed by a calm in which all must come right.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use fastrand::Rng;
use k8s_openapi::jiff::Timestamp;
use strum::VariantArray;
use tokio::time::{Instant, sleep_until};

use crate::{
    api_server::ApiServer,
    leader::Term,
    support::{
        Calendar,
        linode::Simulator,
        linode::{Budget, Request},
        seconds,
    },
    topic::{self, Topic},
    trace,
    transport::Link,
    weather::{BACKOFF, Trouble, Weather},
    world::World,
};

const EPISODES: usize = 6;
/// How long all must stay right, so that a late reply has its chance to do harm.
const STAYS_SETTLED: Duration = seconds(10);
/// Longer than the interval at which instances are read again.
const REST: Duration = seconds(330);
const LEASE_DURATION: Duration = seconds(15);
/// The documented pace at which interfaces are read again, in case the feed missed a change.
const ROTATION: Duration = seconds(20);
const POLLS_AT_LEAST_EVERY: Duration = seconds(15);

pub type Topics = fn(&mut World) -> Vec<Box<dyn Topic>>;

pub struct Run {
    calendar: Calendar,
    world: World,
    topics: Vec<Box<dyn Topic>>,
    term: Option<Term>,
    flags: Vec<String>,
    has_feed: bool,
    has_learned_low_limit: bool,
    /// What this episode's troubles add to every limit.
    allowance: Duration,
}

impl Run {
    pub fn new(seed: u64, topics: Topics) -> Result<Self> {
        let mut random = Rng::with_seed(seed);
        // Today, as the controllers' wall clock says; on a whole second, so that dates round alike in every run.
        let calendar = Calendar::starting_at(Timestamp::from_second(Timestamp::now().as_second())?);
        let weather = Weather::new(random.fork());
        let cluster = ApiServer::new(calendar, weather.clone());
        let mut world = World::new(random, Simulator::new(calendar), cluster, weather)?;
        let oddity = world.random.usize(..12);
        if oddity == 2 {
            world.strip_rate_limit_headers();
        }
        let withheld = ["events", "ips"].get(oddity).copied();
        if let Some(withheld) = withheld {
            trace::note("TOKEN", format_args!("lacks the scope {withheld}"));
            let scopes = ["linodes", "ips", "events", "vpc", "nodebalancers", "firewall"].into_iter();
            let scopes: Vec<_> = scopes.filter(|it| *it != withheld).map(|it| format!("{it}:read_write")).collect();
            world.linode.configure(|settings| settings.scopes = scopes.join(" "));
        }
        let topics = topics(&mut world);
        Ok(Self {
            calendar,
            world,
            topics,
            term: None,
            flags: vec![],
            has_learned_low_limit: false,
            has_feed: withheld != Some("events"),
            allowance: Duration::ZERO,
        })
    }

    pub async fn all(mut self) -> Result<()> {
        for episode in 1..=EPISODES {
            let troubles = self.forecast();
            trace::note("EPISODE", format_args!("{episode}: {troubles:?}"));
            let outcome = self.episode(&troubles).await;
            outcome.with_context(|| format!("episode {episode}, {troubles:?}"))?;
        }
        if self.topics.iter().all(|topic| topic.has_one_outcome()) { self.rest().await } else { Ok(()) }
    }

    /// Neither time nor a new leader is a reason to write.
    async fn rest(&mut self) -> Result<()> {
        // A new leader fences off its predecessor's writes to each Node that still waits for a pod CIDR.
        let is_fenced = |node: &serde_json::Value| {
            node["metadata"]["annotations"]["node.k8s.linode.com/pod-cidr-fence"].is_string()
                && node["spec"]["podCIDRs"].is_null()
        };
        let writes = |world: &World| world.linode.count(Request::is_write) + world.cluster.changes(|it| !is_fenced(it));
        self.pass(BACKOFF).await?;
        trace::note("EPISODE", "all is at rest");
        let before = writes(&self.world);
        self.term.take().context("no term has begun")?.stop().await?;
        self.start_term(Duration::ZERO);
        self.pass(REST).await?;
        ensure!(writes(&self.world) == before, "something was written at rest");
        Ok(())
    }

    fn forecast(&mut self) -> BTreeSet<Trouble> {
        let random = &mut self.world.random;
        let count = [0, 1, 1, 1, 1, 2, 2, 3][random.usize(..8)];
        (0..count).filter_map(|_| random.choice(Trouble::VARIANTS).copied()).collect()
    }

    async fn episode(&mut self, troubles: &BTreeSet<Trouble>) -> Result<()> {
        self.allowance = Duration::ZERO;
        self.world.weather.set(troubles.clone());
        for topic in &mut self.topics {
            topic.begin(&mut self.world);
        }
        let tests_first_poll = troubles.contains(&Trouble::SlowFeed) && self.world.chance(80);
        if self.term.is_none() || tests_first_poll || self.world.chance(20) {
            self.change_leader().await?;
        }
        if !tests_first_poll && self.world.chance(30) {
            // The troubles then begin between two requests that belong together.
            self.world.weather.set(BTreeSet::new());
            self.step(200).await?;
            trace::note("EPISODE", "the troubles begin");
            self.world.weather.set(troubles.clone());
        }
        if troubles.contains(&Trouble::BudgetSpent) {
            self.world.linode.spend(Budget::Paged, 200 - self.world.random.u32(..6));
        }
        let is_long = self.world.chance(15);
        for _ in 0..self.world.random.u8(3..=10) {
            self.step(if is_long { 30_000 } else { 4_000 }).await?;
        }
        if troubles.contains(&Trouble::Amnesia) && self.world.chance(70) {
            // It must outlast the deletion grace, and the quick polls of a silent Node, to tempt anyone.
            let outage = seconds(self.world.random.u64(70..150));
            self.pass(outage).await?;
        }

        trace::note("EPISODE", "the troubles end");
        self.world.weather.set(troubles.iter().copied().filter(|it| *it == Trouble::FeedDown).collect());
        let aftermath = if troubles.contains(&Trouble::Amnesia) { 6 } else { self.world.random.u8(..3) };
        for _ in 0..aftermath {
            self.step(4_000).await?;
        }
        for topic in &mut self.topics {
            topic.finish(&mut self.world);
        }
        self.world.deliver_late_events();
        self.world.mount_token()?;

        let instances = u32::try_from(self.world.linode.account(|account| account.instances().count()))?;
        let unannounced = self.world.refresh_interval + ROTATION * instances;
        for trouble in troubles {
            self.allow(trouble.allowance(unannounced));
        }
        // Without headers, the little that another program left counts as the limit, and grows back slowly.
        self.has_learned_low_limit |= troubles.contains(&Trouble::BudgetSpent) && !self.world.reports_limits();
        if !self.has_feed || self.has_learned_low_limit {
            self.allow(unannounced);
        }
        trace::note("EPISODE", format_args!("the operations end; limits are {:?} longer", self.allowance));
        self.settle().await?;
        self.await_poll().await
    }

    fn allow(&mut self, more: Duration) {
        self.allowance = self.allowance.max(more);
    }

    /// One operation, and a pause that is often short enough for the next to meet its effects.
    async fn step(&mut self, longest_pause_ms: u64) -> Result<()> {
        match self.world.random.u8(..100) {
            0..3 => self.change_leader().await?,
            3 => {
                // About as long as the reads take that come before a new Node's first write.
                self.topics[0].surge(&mut self.world);
                let pause = Duration::from_millis(self.world.random.u64(50..400));
                self.pass(pause).await?;
                self.change_leader().await?;
            }
            4..9 => self.rotate_token()?,
            9..14 => self.world.deliver_late_events(),
            _ => {
                // Several at one moment meet each other in the controllers' queues.
                for _ in 0..self.world.random.u8(1..=2) {
                    topic::act(&mut self.topics, &mut self.world);
                }
            }
        }
        let longest = [100, longest_pause_ms, longest_pause_ms][self.world.random.usize(..3)];
        let pause = Duration::from_millis(self.world.random.u64(..longest));
        self.pass(pause).await
    }

    fn rotate_token(&mut self) -> Result<()> {
        self.world.revoke_token();
        if self.world.chance(70) {
            trace::note("TOKEN", "is replaced");
            return self.world.mount_token();
        }
        trace::note("TOKEN", "is revoked; the new one is mounted when the operations end");
        self.allow(BACKOFF);
        Ok(())
    }

    async fn change_leader(&mut self) -> Result<()> {
        let mut gap = Duration::ZERO;
        if let Some(term) = self.term.take() {
            if self.world.chance(60) {
                term.stop().await?;
            } else {
                term.kill().await?;
                gap = if self.world.chance(50) { LEASE_DURATION } else { seconds(1) };
            }
        }
        self.check_writes()?;
        self.allow(gap);
        self.flags = vec![format!("--node-status-update-frequency={}s", self.world.refresh_interval.as_secs())];
        for topic in &mut self.topics {
            topic.may_miss_deletions();
            self.flags.extend(topic.flags(&mut self.world));
        }
        self.start_term(gap);
        Ok(())
    }

    fn start_term(&mut self, after: Duration) {
        let World { linode, cluster, weather, .. } = &self.world;
        let link = Link {
            linode: linode.clone(),
            cluster: cluster.clone(),
            weather: weather.clone(),
            calendar: self.calendar,
        };
        self.has_learned_low_limit = false;
        self.term = Some(Term::start(after, self.flags.clone(), self.world.token_file(), link));
    }

    async fn pass(&mut self, time: Duration) -> Result<()> {
        let term = self.term.as_mut().context("no term has begun")?;
        tokio::select! {
            biased;
            failure = term.failure() => Err(failure),
            () = sleep_until(Instant::now() + time) => self.check_writes(),
        }
    }

    fn check_writes(&mut self) -> Result<()> {
        topic::check_writes(&mut self.topics, &self.world).map(drop)
    }

    async fn settle(&mut self) -> Result<()> {
        let calm = Instant::now();
        let mut last_wrong = calm;
        while last_wrong.elapsed() < STAYS_SETTLED {
            self.pass(seconds(1)).await?;
            for unsettled in self.topics.iter().flat_map(|topic| topic.unsettled(&self.world)) {
                last_wrong = Instant::now();
                if calm.elapsed() > unsettled.limit + self.allowance {
                    bail!("after {} s of calm, {}", calm.elapsed().as_secs(), unsettled.what);
                }
            }
        }
        Ok(())
    }

    async fn await_poll(&mut self) -> Result<()> {
        self.world.weather.set(BTreeSet::new());
        let since = Instant::now();
        let polls = |run: &Self| run.world.linode.count(|it| it.at >= since && it.is_event_poll() && it.status == 200);
        while self.has_feed && polls(self) == 0 {
            let waited = since.elapsed();
            ensure!(waited <= POLLS_AT_LEAST_EVERY + self.allowance, "the feed has not been polled for {waited:?}");
            self.pass(Duration::from_millis(1700)).await?;
        }
        Ok(())
    }
}
