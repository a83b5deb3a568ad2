//! The `addr` command: picks among this machine's own addresses, with no token and no network call.

mod attribute;
mod filter;
mod host;
mod math;
mod node_ip;
mod rfc;
mod sort;
mod template;

use std::time::{Duration, Instant};
use std::{io, thread};

use ipnet::IpNet;

use crate::settings::values::{cidr as network, lookup};
use host::Host;

const POLL_INTERVAL: Duration = Duration::from_millis(100);

const EXAMPLES: &str = r#"Examples:
  A value for kubelet's --node-ip, once the VLAN is configured:
    linode-node-ccm addr --in 10.0.0.0/8 --wait 60s

  The name of the interface that has it:
    linode-node-ccm addr --in 10.0.0.0/8 --print interface

  The first address of whichever subnet eth1 is in:
    linode-node-ccm addr '{{ GetAllInterfaces | include "name" "^eth1$" | math "network" "+1" | attr "address" }}'"#;

/// Print this machine's address in a network, or evaluate go-sockaddr templates
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// go-sockaddr templates, with or without their outer {{ }}; each prints a line, and an empty action is a failure
    #[arg(value_name = "TEMPLATE", required_unless_present = "networks", conflicts_with = "networks")]
    templates: Vec<String>,

    /// Print the one address of each family in these comma-separated networks, as a value for --node-ip
    #[arg(long = "in", value_name = "CIDR", value_delimiter = ',', value_parser = network)]
    networks: Vec<IpNet>,

    /// What --in prints
    #[arg(long, value_name = "WHAT", default_value = "address", ignore_case = true, conflicts_with = "templates")]
    print: node_ip::Print,

    /// How long to wait for a missing address to appear, such as 60s
    #[arg(long, value_name = "DURATION", default_value = "0s", value_parser = crate::settings::values::duration)]
    wait: Duration,
}

/// Why there is nothing to print.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot list this machine's interfaces")]
    Interfaces(#[source] nix::Error),
    #[error("cannot read {0}; is /proc mounted?")]
    Proc(&'static str, #[source] io::Error),
    /// The only kind that waiting can cure.
    #[error("{0}")]
    Missing(String),
    #[error("{0}")]
    Ambiguous(String),
    #[error("{0}")]
    Template(String),
}

/// Returns the whole of stdout, so that a failure prints no partial result.
pub fn run(args: &Args) -> Result<String, Error> {
    let started = Instant::now();
    loop {
        match lines(args, &Host::read()?) {
            Err(Error::Missing(_)) if started.elapsed() < args.wait => thread::sleep(POLL_INTERVAL),
            result => return result.map(|lines| lines.join("\n") + "\n"),
        }
    }
}

fn lines(args: &Args, host: &Host) -> Result<Vec<String>, Error> {
    if args.templates.is_empty() {
        return Ok(vec![node_ip::choose(&args.networks, args.print, host)?]);
    }
    // A mistake in a later template is reported at once, not after waiting for an earlier one.
    let (missing, settled): (Vec<_>, Vec<_>) = (args.templates.iter())
        .map(|source| template::render(source, host))
        .partition(|result| matches!(result, Err(Error::Missing(_))));
    settled.into_iter().chain(missing).collect()
}
