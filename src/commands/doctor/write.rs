//! `doctor --write`: makes the controller's writes on throwaway objects, and deletes them again.

mod check;
mod cleanup;
mod events;
mod experiment;
mod ranges;
mod specimen;

use std::{
    io::{self, IsTerminal},
    time::Duration,
};

use check::Check;
use cleanup::Made;
use experiment::Experiment;
use specimen::Specimen;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::Finding;
use crate::{
    commands::{
        dry_run::{self, DryRun},
        installation::Name,
        note,
    },
    linode::{Lane, Turn},
    runtime::process,
    stderr,
};

/// After Ctrl-C, the time that a write in flight has to tell what it made.
const GRACE: Duration = Duration::from_secs(5);
const WRITES: &str = "writes";

#[derive(Debug, clap::Args)]
#[group(id = "writing")]
#[command(next_help_heading = "Testing the writes")]
pub struct Args {
    /// Make a NodeBalancer and two firewalls, change them and delete them. Linode bills that
    #[arg(long)]
    pub write: bool,
    /// Do not ask first
    #[arg(long, requires = "write")]
    yes: bool,
    /// Also upload this TLS Secret's certificate and key
    #[arg(long, value_name = "NAMESPACE/NAME", requires = "write", value_parser = secret_name)]
    tls_secret: Option<Name>,
    /// Also write this Node's present VPC ranges back to its interface
    #[arg(long, value_name = "NODE", requires = "write")]
    ranges_of: Option<String>,
}

/// Each comes before the first write.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("--write makes a NodeBalancer, which is billed, and there is no terminal to ask on. Pass --yes to agree")]
    NoTerminal,
    #[error("--write needs the cluster's Nodes for a region and a backend, and cannot read them: {0}")]
    NoCluster(String),
    #[error(transparent)]
    DryRun(#[from] dry_run::Error),
    #[error("--tls-secret: {0}: {1}")]
    Secret(Name, String),
    #[error("--ranges-of: {0}")]
    Node(String),
    #[error("cannot use the terminal or handle signals: {0}")]
    Io(#[from] io::Error),
}

#[derive(Default)]
pub struct Outcome {
    pub findings: Vec<Finding>,
    /// The labels of what may still exist. We chose them, so they give nothing away.
    pub left_behind: Vec<String>,
}

impl From<Finding> for Outcome {
    fn from(finding: Finding) -> Self {
        Self { findings: vec![finding], ..Self::default() }
    }
}

fn secret_name(text: &str) -> Result<Name, String> {
    if text.contains('/') { Name::parse(text) } else { Err("write it as NAMESPACE/NAME".into()) }
}

fn turn() -> Turn {
    Turn::waiting(Lane::Change)
}

pub fn untested(why: &str) -> Outcome {
    Finding::skip(WRITES, format!("no write was tested: {why}")).into()
}

impl Args {
    pub fn ensure_consent_is_possible(&self) -> Result<(), Error> {
        if self.write && !self.yes && !io::stdin().is_terminal() { Err(Error::NoTerminal) } else { Ok(()) }
    }

    fn agrees(&self) -> io::Result<bool> {
        if self.yes {
            return Ok(true);
        }
        stderr::write("Go ahead? [y/N] ");
        stderr::flush();
        let mut answer = String::new();
        io::stdin().read_line(&mut answer)?;
        Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
    }
}

pub async fn run(args: &Args, run: &DryRun) -> Result<Outcome, Error> {
    let node = args.ranges_of.as_deref().map(|name| ranges::instance_of(run, name)).transpose().map_err(Error::Node)?;
    let specimen = match Specimen::plan(run, args.tls_secret.as_ref()).await? {
        Ok(specimen) => specimen,
        Err(problems) => {
            let detail = "no write was tested: a new Service of this cluster would get no NodeBalancer";
            return Ok(Finding::fail(WRITES, detail, "Mend that, and run again").because(problems).into());
        }
    };
    specimen.announce();
    if let Some(id) = node {
        note(format_args!(
            "it writes the present ranges of Linode {id} back to it. If Linode mishandles that, the Node can lose its \
             VPC address or NAT, so name one that you can spare"
        ));
    }
    if !args.agrees()? {
        return Ok(untested("you did not agree"));
    }

    let stop = process::stop_on_signal()?;
    let client = &*run.linode;
    let feed = events::Feed::from_now(client).await;
    let mut made = Made::default();
    let mut experiment = Experiment::new(client, &specimen, &mut made);
    let mut findings = Vec::new();
    with_grace(&stop, experiment.run(&mut findings, &stop)).await;
    let (deletion, left_behind) = made.delete(client).await;
    findings.push(deletion);
    findings.extend(stop.run_until_cancelled(feed.check(client, &made, &findings)).await);
    if let Some(id) = node.filter(|_| !stop.is_cancelled()) {
        findings.extend(with_grace(&stop, ranges::check(client, id)).await);
    }

    let unreached = Check::ON_BALANCER.into_iter().filter(|check| specimen.allows(*check) && !check.is_in(&findings));
    let skipped = Vec::from_iter(unreached.map(|check| Finding::skip(check, "the test ended before it")));
    findings.extend(skipped);
    if stop.is_cancelled() {
        findings.push(Finding::fail(WRITES, "the test was interrupted", "Run it again"));
    }
    Ok(Outcome { findings, left_behind })
}

async fn with_grace<T>(stop: &CancellationToken, work: impl Future<Output = T>) -> Option<T> {
    let deadline = async {
        stop.cancelled().await;
        note("stopping, and deleting what was made. A second Ctrl-C would leave it behind");
        sleep(GRACE).await;
    };
    tokio::select! {
        biased;
        () = deadline => None,
        result = work => Some(result),
    }
}
