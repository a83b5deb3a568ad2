//! Serves the tests' Linode simulator for hack/e2e, with one instance on a VLAN and in a VPC, and prints its loopback port.

#[path = "../../tests/support/mod.rs"]
mod support;

use clap::Parser;
use support::{Instance, Linode, Nic};

#[derive(Parser)]
struct Arguments {
    /// The only token that the API accepts.
    token: String,
    id: u64,
    label: String,
    /// With its prefix.
    vlan_address: String,
    /// In 10.7.0.0/16, the simulator's subnet.
    vpc_address: String,
}

#[tokio::main]
async fn main() {
    let Arguments { token, id, label, vlan_address, vpc_address } = Arguments::parse();
    let linode = Linode::start().await;
    linode.configure(|settings| settings.token = token);
    let nics = [Nic::public(), Nic::vlan(&vlan_address), Nic::vpc(&vpc_address)];
    linode.add(Instance::new(id).label(&label).private().nics(nics));
    println!("{}", linode.port());
    std::future::pending::<()>().await;
}
