//! Serves the tests' Linode simulator for hack/e2e, with one instance on a VLAN, and prints its loopback port.

#[path = "../../tests/support/mod.rs"]
mod support;

use clap::Parser;
use support::{Instance, Linode};

#[derive(Parser)]
struct Arguments {
    /// The only token that the API accepts.
    token: String,
    id: u64,
    label: String,
    /// With its prefix.
    vlan_address: String,
}

#[tokio::main]
async fn main() {
    let Arguments { token, id, label, vlan_address } = Arguments::parse();
    let linode = Linode::start().await;
    linode.configure(|settings| settings.token = token);
    linode.add(Instance::new(id).label(&label).private().on_vlan(&vlan_address));
    println!("{}", linode.port());
    std::future::pending::<()>().await;
}
