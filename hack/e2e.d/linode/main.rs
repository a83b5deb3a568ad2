//! Serves the tests' Linode simulator for hack/e2e, and prints its loopback port.

mod firewall;
mod haproxy;
#[path = "../../../tests/support/mod.rs"]
mod support;

use std::{
    fs::File,
    io::{BufRead, BufReader},
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use anyhow::{Result, bail, ensure};
use clap::Parser;
use support::{Instance, Linode, Nic, linode::Simulator};

const POLL_INTERVAL: Duration = Duration::from_millis(200);

#[derive(Parser)]
struct Arguments {
    /// The only token that the API accepts.
    token: String,
    /// A named pipe of lines: `create ID LABEL VLAN-ADDRESS/PREFIX [VPC-ADDRESS]` or `delete ID`.
    orders: PathBuf,
    /// Carry the NodeBalancers' traffic, and keep the files for that here. This changes the network namespace.
    #[arg(long, value_name = "DIRECTORY")]
    balancers: Option<PathBuf>,
}

#[tokio::main]
async fn main() -> Result<()> {
    let Arguments { token, orders, balancers } = Arguments::parse();
    let linode = Linode::start().await;
    linode.configure(|settings| settings.token = token);
    println!("{}", linode.port());

    let (ended, end) = std::sync::mpsc::channel();
    if let Some(directory) = balancers {
        let (simulator, ended) = (Simulator::clone(&linode), ended.clone());
        std::thread::spawn(move || ended.send(carry_traffic(&simulator, &directory)));
    }
    let simulator = Simulator::clone(&linode);
    std::thread::spawn(move || ended.send(take_orders(&simulator, &orders)));
    end.recv()?
}

fn take_orders(linode: &Simulator, pipe: &Path) -> Result<()> {
    for line in BufReader::new(File::open(pipe)?).lines() {
        let line = line?;
        match Vec::from_iter(line.split_whitespace())[..] {
            ["create", id, label, vlan_address, ref vpc_addresses @ ..] => {
                let mut nics = vec![Nic::public(), Nic::vlan(vlan_address)];
                nics.extend(vpc_addresses.iter().copied().map(Nic::vpc));
                linode.add(Instance::new(id.parse()?).label(label).private().nics(nics));
                linode.event("linode_create", id.parse()?);
            }
            ["delete", id] => {
                linode.event("linode_delete", id.parse()?);
                linode.remove(id.parse()?);
            }
            _ => bail!("unknown order {line:?}"),
        }
    }
    Ok(())
}

/// Keeps nftables and HAProxy in line with the account.
fn carry_traffic(linode: &Simulator, directory: &Path) -> Result<()> {
    let mut rules_in_force = String::new();
    let mut proxies = haproxy::Proxies::new(directory);
    loop {
        let (rules, ports) =
            linode.account(|account| (firewall::rules(&account.balancing), haproxy::ports(&account.balancing)));
        if rules != rules_in_force {
            let file = directory.join("firewalls.nft");
            std::fs::write(&file, &rules)?;
            run(Command::new("nft").arg("--file").arg(file))?;
            rules_in_force = rules;
        }
        proxies.serve(ports)?;
        let health = proxies.health()?;
        linode.account(|account| haproxy::report(&mut account.balancing, &health));
        std::thread::sleep(POLL_INTERVAL);
    }
}

fn run(command: &mut Command) -> Result<()> {
    ensure!(command.status()?.success(), "{command:?} failed");
    Ok(())
}

fn text(value: &serde_json::Value) -> &str {
    value.as_str().unwrap_or_default()
}
