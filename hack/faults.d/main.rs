//! The program behind `hack/faults`: the simulation's topics, against real processes.

#![allow(dead_code, unused_imports, reason = "the simulation uses more of the modules that the two share")]

mod api_server;
mod replicas;
#[path = "../../tests/simulation"]
mod simulation {
    pub mod certificates;
    pub mod load_balancers;
    pub mod nodes;
    pub mod pod_network;
    pub mod service_addresses;
    pub mod topic;
    pub mod trace;
    pub mod weather;
    pub mod world;
}
#[path = "../../tests/support/mod.rs"]
mod support;

use std::{
    fs,
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use api_server::ApiServer;
use clap::Parser;
use fastrand::Rng;
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use nodes::View;
use replicas::Replicas;
use simulation::{certificates, load_balancers, nodes, pod_network, service_addresses, topic, trace, weather, world};
use support::{
    Cluster, Launch, Linode,
    linode::{Request, Simulator},
    repository_path, seconds,
};
use tokio::time::{MissedTickBehavior, interval, sleep, timeout};
use topic::Topic;
use weather::{Trouble, Weather};
use world::World;

const CHANGES_A_SECOND: u32 = 6;
const CONVERGENCE_LIMIT: Duration = seconds(180);
/// Beyond the churn itself, for the whole run.
const OVERTIME: Duration = seconds(900);
/// Room for the allocator's slack, recently deleted instances, and new Services with a backend for each Node.
const MOST_GROWTH_MIB: f64 = 4.0;
const ROLES: [&str; 5] = ["load-balancers", "pod-cidrs", "routes", "service-addresses", "serving-csr-approver"];
const STORM: [Trouble; 2] = [Trouble::LinodeErrors, Trouble::LostEvents];

/// Churns Nodes and Services under two replicas with every controller on, while Linode, the API server and the leader
/// fail and the token rotates, all on loopback.
///
/// Fails if one of the simulation's invariants is broken, the cluster does not converge afterwards, or the leader's
/// memory has grown.
#[derive(Parser)]
#[command(name = "hack/faults", bin_name = "hack/faults")]
struct Arguments {
    /// Fixes the Nodes, their changes and the sequence of faults, though not their timing [default: random]
    #[arg(long)]
    seed: Option<u64>,
    /// Churn for 30 seconds rather than 4 minutes
    #[arg(long)]
    short: bool,
    /// How many Nodes there are at first
    #[arg(long, default_value_t = 500, value_parser = clap::value_parser!(u16).range(4..=1000))]
    nodes: u16,
    /// Run this controller rather than the debug build
    #[arg(long, value_name = "PATH")]
    binary: Option<PathBuf>,
}

#[tokio::main]
async fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let seed = arguments.seed.unwrap_or_else(|| fastrand::u64(..1_000_000));
    let length = seconds(if arguments.short { 30 } else { 240 });
    println!("Seed {seed}");
    trace::start();

    let (cluster, linode) = (Cluster::start().await?, Linode::start().await);
    for role in ROLES {
        cluster.apply(&format!("manifests/components/{role}/rbac.yaml"))?;
    }
    cluster.apply(support::signing_request::KUBELET_ROLE)?;
    linode.configure(|settings| {
        settings.latency = Duration::from_millis(30);
        // At the documented limits, each new leader would spend minutes verifying interfaces.
        settings.paged_limit *= 10;
        settings.single_limit *= 10;
    });
    let mut random = Rng::with_seed(seed);
    let weather = Weather::new(random.fork());
    let mut world = World::new(random, Simulator::clone(&linode), ApiServer::new(cluster.client().await?), weather)?;
    world.size = arguments.nodes.into();
    world.is_in_vpc = true;
    let mut topics = topic::all(&mut world);

    let mut launch = Launch::new(&cluster, &linode).env("LINODE_API_TOKEN_FILE", world.token_file());
    for flag in topics.iter_mut().flat_map(|topic| topic.flags(&mut world)) {
        launch = launch.arg(flag);
    }
    if let Some(binary) = arguments.binary {
        launch = launch.binary(binary);
    }
    let mut run = Run {
        cluster,
        world,
        topics,
        replicas: Replicas::new(launch),
        started: Instant::now(),
        deletions: 0,
        removals: 0,
    };
    let outcome = timeout(length + OVERTIME, run.all(length)).await.context("out of time").flatten();
    if outcome.is_err() {
        let path = repository_path("target").join(format!("faults-{seed}.log"));
        fs::create_dir_all(repository_path("target"))?;
        fs::write(&path, format!("{}\n{}", trace::finish().join("\n"), run.replicas.logs()))?;
        eprintln!("The changes and the controllers' logs are in {}", path.display());
    }
    outcome.with_context(|| format!("the fault run failed with --seed {seed}"))
}

struct Run {
    cluster: Cluster,
    world: World,
    topics: Vec<Box<dyn Topic>>,
    replicas: Replicas,
    started: Instant,
    /// Of Nodes, by the controller.
    deletions: usize,
    /// Of addresses from Nodes, by the controller.
    removals: usize,
}

impl Run {
    async fn all(&mut self, length: Duration) -> Result<()> {
        self.converge().await?;
        let before = self.replicas.leader().await?.heap_mib()?;

        self.set_weather("Converged; Linode starts to fail", &STORM);
        for topic in &mut self.topics {
            topic.begin(&mut self.world);
            topic.may_miss_deletions();
        }
        self.churn(length / 10).await?;
        self.say("The API server restarts");
        self.cluster.start_api_server().await?;
        self.churn(length / 10).await?;
        // Early, so that one process lives through most of the churn and would show a leak.
        self.kill_leader_mid_write().await?;
        self.churn(length * 3 / 10).await?;
        self.set_weather("Linode is down", &[Trouble::LinodeDown]);
        self.churn(length / 5).await?;
        self.set_weather("Linode is back and still failing, and the token is revoked", &STORM);
        self.world.revoke_token();
        self.churn(length / 10).await?;
        self.world.mount_token()?;
        self.churn(length / 5).await?;

        self.set_weather("The faults end", &[]);
        for topic in &mut self.topics {
            topic.finish(&mut self.world);
        }
        self.converge().await?;

        let leader = self.replicas.leader().await?;
        let (after, age) = (leader.heap_mib()?, leader.started.elapsed().as_secs());
        let (requests, writes) = (self.world.linode.count(|_| true), self.world.linode.count(Request::is_write));
        println!("\nLinode: {requests} requests, {writes} of them writes");
        let lost = self.world.linode.count(|it| it.is_write() && it.status == 504);
        println!(
            "Checked: {} deleted Nodes, {} removed addresses, {lost} unanswered writes",
            self.deletions, self.removals
        );
        ensure!(self.deletions > 0 && self.removals > 0 && lost > 0, "one of those never happened, and went unchecked");
        println!("Memory: {before:.1} MiB of heap before the faults, {after:.1} MiB after, in a leader {age} s old");
        ensure!(after - before <= MOST_GROWTH_MIB, "the leader's memory grew by more than {MOST_GROWTH_MIB} MiB");
        println!("Passed.");
        Ok(())
    }

    fn say(&self, message: &str) {
        trace::note("RUN", message);
        println!("{:>4} s  {message}", self.started.elapsed().as_secs());
    }

    fn set_weather(&self, message: &str, troubles: &[Trouble]) {
        self.say(message);
        self.world.weather.set(troubles.iter().copied().collect());
    }

    fn check(&mut self) -> Result<()> {
        self.replicas.keep_running()?;
        for write in topic::check_writes(&mut self.topics, &self.world)? {
            let (Some(before), "nodes") = (&write.before, &*write.collection) else { continue };
            let Some(after) = &write.after else {
                self.deletions += 1;
                continue;
            };
            for kind in ["InternalIP", "ExternalIP"] {
                let kept = View(after).addresses(kind);
                self.removals += View(before).addresses(kind).iter().filter(|it| !kept.contains(it)).count();
            }
        }
        Ok(())
    }

    /// Makes a fixed number of changes, so that a slow machine runs the same ones.
    async fn churn(&mut self, length: Duration) -> Result<()> {
        let mut pace = interval(seconds(1) / CHANGES_A_SECOND);
        pace.set_missed_tick_behavior(MissedTickBehavior::Delay);
        for _ in 0..length.as_secs() * u64::from(CHANGES_A_SECOND) {
            pace.tick().await;
            self.check()?;
            topic::act(&mut self.topics, &mut self.world);
        }
        Ok(())
    }

    /// Nodes that have had the first of the two writes that initialize them.
    fn half_written(&self) -> Vec<u64> {
        let nodes = self.world.cluster.list("nodes");
        let is_half_written =
            |node: &View| !node.is_initialized() && node.label("topology.kubernetes.io/region").is_some();
        nodes.iter().map(|node| View(node)).filter(is_half_written).filter_map(View::machine).collect()
    }

    /// Freezes the leader at a first write, and kills it only if that caught it before a Node's second write.
    async fn kill_leader_mid_write(&mut self) -> Result<()> {
        for _ in 0..20 {
            let earlier = self.half_written();
            let is_caught = |run: &Self| run.half_written().iter().any(|id| !earlier.contains(id));
            let leader = self.replicas.leader().await?.controller.pid();
            let signal = |signal| kill(Pid::from_raw(leader.try_into()?), signal).context("signalling the leader");
            self.topics[0].surge(&mut self.world);
            let deadline = Instant::now() + seconds(10);
            while !is_caught(self) && Instant::now() < deadline {
                sleep(Duration::from_millis(2)).await;
            }
            signal(Signal::SIGSTOP)?;
            // Writes that were already sent still land.
            sleep(Duration::from_millis(300)).await;
            if is_caught(self) {
                self.say("The leader is killed with a Node half written");
                return signal(Signal::SIGKILL);
            }
            signal(Signal::SIGCONT)?;
        }
        bail!("the leader was never caught between the two writes of a Node")
    }

    async fn converge(&mut self) -> Result<()> {
        let deadline = Instant::now() + CONVERGENCE_LIMIT;
        loop {
            self.check()?;
            let mut faults =
                Vec::from_iter(self.topics.iter().flat_map(|it| it.unsettled(&self.world)).map(|it| it.what));
            let is_recent_poll = |it: &Request| it.is_event_poll() && it.status == 200 && it.at.elapsed() < seconds(12);
            if self.world.linode.count(is_recent_poll) < 2 {
                faults.push("the event feed is not polled".into());
            }
            if faults.is_empty() {
                return Ok(());
            }
            let (count, first) = (faults.len(), faults[..faults.len().min(10)].join("\n"));
            ensure!(Instant::now() < deadline, "{count} things are wrong after {CONVERGENCE_LIMIT:?}:\n{first}");
            sleep(seconds(1)).await;
        }
    }
}
