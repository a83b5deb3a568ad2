//! The program behind `hack/faults`.

mod checks;
mod fleet;
mod load_balancers;
mod machine;
mod pod_network;
mod replicas;
#[path = "../../tests/support/mod.rs"]
mod support;
mod token;
mod topic;
mod weather;

use std::{
    fs,
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use checks::{Totals, Watch};
use clap::Parser;
use fastrand::Rng;
use fleet::Fleet;
use load_balancers::LoadBalancers;
use machine::Kind;
use nix::sys::signal::Signal;
use pod_network::PodNetwork;
use replicas::Replicas;
use support::{Cluster, Launch, Linode, repository_path, seconds};
use tokio::time::{MissedTickBehavior, interval, sleep, timeout};
use topic::{Stage, Topic};
use weather::Weather;

const NODES: usize = 500;
const CHANGES_A_SECOND: u32 = 8;
const CONVERGENCE_LIMIT: Duration = seconds(180);
/// Beyond the churn itself, for the whole run.
const OVERTIME: Duration = seconds(900);
/// Room for the allocator's slack and for what is remembered of recently deleted instances.
const MOST_GROWTH_MIB: f64 = 2.0;

/// Churns 500 Nodes under two replicas while Linode, the API server and the leader fail and the token rotates, all on
/// loopback.
///
/// Fails if a live Node is deleted, an address is wrong or wrongly lost, a foreign taint is lost, a Node is untainted
/// without its addresses, the cluster does not converge afterwards, or the leader's memory has grown.
#[derive(Parser)]
#[command(name = "hack/faults", bin_name = "hack/faults")]
struct Arguments {
    /// Fixes the Nodes, their changes and the sequence of faults, though not their timing [default: random]
    #[arg(long)]
    seed: Option<u64>,
    /// Churn for 30 seconds rather than 4 minutes
    #[arg(long)]
    short: bool,
    /// Put every Node in one VPC, with pod CIDRs and routes. Fails too if two share a block, or a range or NAT is lost
    #[arg(long)]
    pod_network: bool,
    /// Churn LoadBalancer Services too. Fails if one gets a second NodeBalancer, is ever open, or leaves one behind
    #[arg(long, conflicts_with = "pod_network")]
    load_balancers: bool,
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

    let mut random = Rng::with_seed(seed);
    let (cluster, linode) = (Cluster::start().await?, Linode::start().await);
    let mut fleet = Fleet::new(cluster.client().await?, &linode, random.fork());
    let (watch, violation) = Watch::start(cluster.client().await?, fleet.truth());
    let stage = Stage { linode: &linode, truth: fleet.truth(), random: random.fork() };
    let mut topics = topic::all(&cluster, &stage)?;
    // Routes need a VPC flag, under which no instance outside that VPC matches a Node by name.
    if arguments.pod_network {
        fleet.kinds = &[Kind::Vpc, Kind::VpcBehindNat];
        topics.push(Box::new(PodNetwork::new(cluster.client().await?, &stage)));
    }
    if arguments.load_balancers {
        topics.push(Box::new(LoadBalancers::new(&cluster, &stage).await?));
    }
    let mut launch = Launch::new(&cluster, &linode);
    if let Some(binary) = arguments.binary {
        launch = launch.binary(binary);
    }
    let replicas = Replicas::new(topics.iter().fold(launch, |launch, topic| topic.launch(launch)));
    let weather = Weather::new(&linode, random.fork());
    let mut run = Run { cluster, fleet, topics, watch, replicas, weather, started: Instant::now() };

    let outcome = tokio::select! {
        outcome = timeout(length + OVERTIME, run.all(length)) => outcome.context("out of time").flatten(),
        violation = violation => Err(violation?),
    };
    if outcome.is_err() {
        let path = repository_path("target").join(format!("faults-{seed}.log"));
        fs::create_dir_all(repository_path("target"))?;
        fs::write(&path, format!("{}\n{}", run.fleet.journal(), run.replicas.logs()))?;
        eprintln!("The changes and the controllers' logs are in {}", path.display());
    }
    outcome.with_context(|| format!("the fault run failed with --seed {seed}"))
}

struct Run<'a> {
    cluster: Cluster,
    fleet: Fleet<'a>,
    topics: Vec<Box<dyn Topic + 'a>>,
    watch: Watch,
    replicas: Replicas,
    weather: Weather<'a>,
    started: Instant,
}

impl Run<'_> {
    async fn all(&mut self, length: Duration) -> Result<()> {
        self.fleet.populate(NODES).await?;
        self.converge().await?;
        let before = self.replicas.leader().await?.heap_mib()?;
        self.say(format!("{NODES} Nodes have converged; Linode starts to fail"));

        self.weather.storm();
        self.churn(length / 10).await?;
        self.say("The API server restarts");
        self.cluster.start_api_server().await?;
        self.churn(length / 10).await?;
        // Early, so that one process lives through most of the churn and would show a leak.
        self.kill_leader_mid_write().await?;
        self.churn(length * 3 / 10).await?;
        self.say("Linode is down");
        self.weather.outage();
        self.churn(length / 5).await?;
        self.say("Linode is back, and still failing");
        self.weather.storm();
        self.churn(length * 3 / 10).await?;

        self.weather.clear();
        self.say("The faults end");
        self.fleet.silence_dead().await?;
        self.converge().await?;
        self.say("Converged; the instances that were shut down boot");
        self.fleet.boot_all().await?;
        for topic in &mut self.topics {
            topic.change_in_calm().await?;
        }
        self.converge().await?;
        self.say("Converged");
        self.conclude(before).await
    }

    fn say(&self, message: impl AsRef<str>) {
        println!("{:>4} s  {}", self.started.elapsed().as_secs(), message.as_ref());
    }

    /// Makes a fixed number of changes, so that a slow machine runs the same ones.
    async fn churn(&mut self, length: Duration) -> Result<()> {
        let mut pace = interval(seconds(1) / CHANGES_A_SECOND);
        pace.set_missed_tick_behavior(MissedTickBehavior::Delay);
        for _ in 0..length.as_secs() {
            for _ in 0..CHANGES_A_SECOND {
                pace.tick().await;
                self.replicas.keep_running()?;
                self.fleet.change().await?;
            }
            for topic in &mut self.topics {
                topic.change().await?;
            }
        }
        Ok(())
    }

    /// Freezes the leader at a first write, and kills it only if that caught it before a Node's second write.
    async fn kill_leader_mid_write(&mut self) -> Result<()> {
        for _ in 0..20 {
            let leader = self.replicas.leader().await?;
            let (earlier, first_write) = (self.fleet.half_written().await?, self.watch.next_first_write());
            let freeze = async {
                let _ = timeout(seconds(10), first_write).await;
                leader.controller.signal(Signal::SIGSTOP)
            };
            tokio::try_join!(self.fleet.replace_wave(), freeze)?;
            // Writes that were already sent still land.
            sleep(Duration::from_millis(300)).await;
            let caught = self.fleet.half_written().await?.difference(&earlier).count();
            if caught > 0 {
                leader.kill().await?;
                self.say(format!("The leader is killed with {caught} Nodes half written"));
                return Ok(());
            }
            leader.controller.signal(Signal::SIGCONT)?;
        }
        bail!("the leader was never caught between the two writes of a Node")
    }

    async fn converge(&mut self) -> Result<()> {
        let deadline = Instant::now() + CONVERGENCE_LIMIT;
        loop {
            self.replicas.keep_running()?;
            let mut faults = self.watch.unsettled();
            for topic in &mut self.topics {
                faults.extend(topic.unsettled().await?);
            }
            if faults.is_empty() {
                return Ok(());
            }
            let (count, first) = (faults.len(), faults[..faults.len().min(10)].join("\n"));
            ensure!(Instant::now() < deadline, "{count} things are wrong after {CONVERGENCE_LIMIT:?}:\n{first}");
            sleep(Duration::from_millis(500)).await;
        }
    }

    async fn conclude(&mut self, before: f64) -> Result<()> {
        let Totals { versions, removals, deletions } = self.watch.totals();
        println!("\nChanges:  {}", self.fleet.summary());
        println!("Linode:   {}", self.weather.summary());
        println!("Checked:  {versions} versions of Nodes, {removals} removed addresses, {deletions} deleted Nodes");
        for topic in &self.topics {
            println!("{}", topic.conclude()?);
        }
        let leader = self.replicas.leader().await?;
        let (after, age) = (leader.heap_mib()?, leader.started.elapsed().as_secs());
        println!("Memory:   {before:.1} MiB of heap before the faults, {after:.1} MiB after, in a leader {age} s old");
        ensure!(deletions > 0, "the controller deleted no Node, so deletion went unchecked");
        ensure!(removals > 0, "the controller removed no address, so removal went unchecked");
        ensure!(after - before <= MOST_GROWTH_MIB, "the leader's memory grew by more than {MOST_GROWTH_MIB} MiB");
        println!("Passed.");
        Ok(())
    }
}
