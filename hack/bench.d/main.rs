//! The program behind `hack/bench`. Scenarios are listed in [`scenarios`].

#![expect(clippy::cast_precision_loss, reason = "the counts are far below 2^52")]

mod account;
mod fixtures;
mod rig;
mod scenario;
mod scenarios;
#[path = "../../tests/support/mod.rs"]
mod support;
mod timing;

use std::{
    path::PathBuf,
    process::{Command, Stdio},
};

use account::Route;
use anyhow::{Context, Result, ensure};
use clap::Parser;
use rig::{Contender, Rig};
use scenario::Scenario;
use serde_json::Value;

/// Measures the controller against a real kube-apiserver and a simulated Linode API, which has the documented rate
/// limits and lies behind TLS and a slow link. All of it is on loopback. Scenarios are named WORK_NODES_NETWORK.
#[derive(Parser)]
#[command(
    name = "hack/bench",
    bin_name = "hack/bench",
    after_help = "\
Example, against Linode's Go CCM:
  hack/bench burst_1000 --peer ./go-ccm --peer-flag=--secure-port=0 --peer-flag=--webhook-secure-port=0"
)]
struct Arguments {
    /// Run only scenarios whose names contain one of these. A slow one needs its whole name
    names: Vec<String>,
    /// Print the scenarios' names
    #[arg(long)]
    list: bool,
    /// Measure this program rather than a fresh release build
    #[arg(long, value_name = "PATH", value_parser = program)]
    binary: Option<PathBuf>,
    /// Also run another controller on the same work
    #[arg(long, value_name = "BINARY", value_parser = program)]
    peer: Option<PathBuf>,
    /// A flag for the peer; can be repeated
    #[arg(long, value_name = "FLAG", requires = "peer", allow_hyphen_values = true)]
    peer_flag: Vec<String>,
    #[command(flatten)]
    route: Route,
}

fn program(path: &str) -> std::io::Result<PathBuf> {
    std::fs::canonicalize(path)
}

#[tokio::main]
async fn main() -> Result<()> {
    let arguments = Arguments::parse();
    if arguments.list {
        for scenario in scenarios::all() {
            println!("{scenario}{}", if scenario.slow { " (slow)" } else { "" });
        }
        return Ok(());
    }
    let scenarios = scenario::select(scenarios::all(), &arguments.names)?;
    let ours = Contender { binary: arguments.binary.map_or_else(build_release, Ok)?, peer_flags: None };
    let peer = arguments.peer.map(|binary| Contender { binary, peer_flags: Some(arguments.peer_flag) });

    let mut failures = 0;
    for group in scenarios.chunk_by(Scenario::shares_cluster_with) {
        for contender in [&ours].into_iter().chain(&peer) {
            failures += run(group, contender, arguments.route).await?;
        }
    }
    ensure!(failures == 0, "{failures} scenarios failed");
    Ok(())
}

/// Prints a line for each scenario, and returns how many failed.
async fn run(group: &[Scenario], contender: &Contender, route: Route) -> Result<usize> {
    let (mut clean_rig, mut failures) = (None, 0);
    for scenario in group.iter().filter(|it| !contender.is_peer() || it.for_peer) {
        let rig = match clean_rig.take() {
            Some(rig) => rig,
            None => {
                Rig::start(scenario, contender.clone(), route).await.with_context(|| format!("preparing {scenario}"))?
            }
        };
        let name = format!("{scenario}{}", if contender.is_peer() { " (peer)" } else { "" });
        match (scenario.measure)(&rig).await {
            Ok(figures) => {
                println!("{name:<36} {figures}");
                clean_rig = Some(rig);
            }
            Err(error) => {
                println!("{name:<36} FAILED: {error:#}");
                failures += 1;
            }
        }
    }
    Ok(failures)
}

fn build_release() -> Result<PathBuf> {
    let output = Command::new(env!("CARGO"))
        .args(["build", "--locked", "--release", "--bin=linode-node-ccm", "--message-format=json-render-diagnostics"])
        .current_dir(support::repository_path(""))
        .stderr(Stdio::inherit())
        .output()?;
    ensure!(output.status.success(), "the release build failed");
    let mut messages = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>().flatten();
    messages.find_map(|message| message["executable"].as_str().map(PathBuf::from)).context("cargo built no program")
}
