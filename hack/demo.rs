//! The program behind `hack/demo`. It fails unless the real binary does everything that it announces.

#[path = "../tests/support/mod.rs"]
mod support;

use anyhow::{Context, Result, bail, ensure};
use clap::Parser;
use comfy_table::{Table, presets};
use k8s_openapi::api::core::v1::{Event, Node, Service};
use kube::{Api, ResourceExt, api::ListParams};
use serde_json::{from_value, json};
use support::{
    Cluster, Controller, Instance, Launch, Linode, Nic, NodeFixture, NodeView,
    cluster::asset,
    eventually,
    node::VLAN_IP,
    services::{ENABLED, ROLE, balancer_of, load_balancer},
};
use tokio::signal::unix::{SignalKind, signal};

/// Runs the controller against a real kube-apiserver and a simulated Linode API, all on loopback.
#[derive(Parser)]
#[command(name = "hack/demo", bin_name = "hack/demo")]
struct Arguments {
    /// Leave everything running until Ctrl-C, and print a KUBECONFIG
    #[arg(long)]
    keep: bool,
}

struct Machine {
    instance: Instance,
    story: &'static str,
    node_ip: Option<&'static str>,
    internal: &'static [&'static str],
    external: &'static [&'static str],
}

const WRONG_NODE: &str = "wrong-ip";
const OFFICE: &str = "198.51.100.0/24";
const WRONG_IP: &str = "10.9.0.77";

/// The last one is refused at first.
fn machines() -> [Machine; 4] {
    let dual_stack_vpc = Nic::vpc("10.7.0.3").ipv6("fd00:7::3", false);
    [
        Machine {
            instance: Instance::new(1).label("vlan").on_vlan("10.9.0.1/24"),
            story: "public interface, VLAN 10.9.0.1/24",
            node_ip: Some("10.9.0.1"),
            internal: &["10.9.0.1"],
            external: &["203.0.113.1", "2001:db8::1"],
        },
        Machine {
            instance: Instance::new(2).label("vpc").nics([Nic::vpc("10.7.0.2").nat("203.0.113.2")]),
            story: "VPC 10.7.0.2 with 1:1 NAT",
            node_ip: None,
            internal: &["10.7.0.2"],
            external: &["203.0.113.2"],
        },
        Machine {
            instance: Instance::new(3).label("dual-stack").linode_interfaces().nics([Nic::public(), dual_stack_vpc]),
            story: "public interface, VPC 10.7.0.3 and fd00:7::3",
            node_ip: Some("10.7.0.3,fd00:7::3"),
            internal: &["10.7.0.3", "fd00:7::3"],
            external: &["203.0.113.3", "2001:db8::3"],
        },
        Machine {
            instance: Instance::new(4).label(WRONG_NODE).on_vlan("10.9.0.4/24"),
            story: "public interface, VLAN 10.9.0.4/24",
            node_ip: Some(WRONG_IP),
            internal: &[WRONG_IP],
            external: &["203.0.113.4", "2001:db8::4"],
        },
    ]
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let mut stopped = async || tokio::select! { _ = interrupt.recv() => (), _ = terminate.recv() => () };

    let demo = tokio::select! {
        demo = Demo::run() => demo?,
        () = stopped() => bail!("interrupted"),
    };
    if arguments.keep {
        println!("\nStill running; Ctrl-C cleans up. In another terminal:\n");
        println!("  export KUBECONFIG={}", demo.cluster.admin_kubeconfig().display());
        println!("  export LINODE_URL={} LINODE_API_TOKEN={}", demo.linode.url(), demo.linode.token());
        println!("  {} get nodes -o wide", asset("kubectl")?.display());
        stopped().await;
    }
    Ok(())
}

struct Demo {
    _controller: Controller,
    cluster: Cluster,
    linode: Linode,
}

impl Demo {
    async fn run() -> Result<Self> {
        println!("1. Start etcd, kube-apiserver and a simulated Linode account with four instances.");
        let (cluster, linode) = (Cluster::start().await?, Linode::start().await);
        let nodes = Api::<Node>::all(cluster.client().await?);
        let machines = machines();
        let [accepted @ .., _] = &machines;
        let describe = |it: &Machine| [&it.instance.label, it.story, it.node_ip.unwrap_or("-")].map(String::from);
        print_table(["INSTANCE", "NETWORK", "KUBELET --node-ip"], machines.iter().map(describe));

        println!("2. Register their Nodes as kubelet --cloud-provider=external does.");
        for machine in &machines {
            linode.add(machine.instance.clone());
            let node =
                machine.node_ip.into_iter().fold(NodeFixture::new(&machine.instance.label), NodeFixture::node_ip);
            nodes.create(&Default::default(), &node.build()).await?;
        }
        print_nodes(&nodes).await?;

        println!("3. Start linode-node-ccm. It initializes three Nodes and refuses {WRONG_NODE}.");
        cluster.apply(ROLE)?;
        let controller = Launch::new(&cluster, &linode).arg(ENABLED).spawn()?;
        let steps = async {
            await_initialized(&nodes, accepted).await?;
            let warning = eventually(async || warning(&cluster).await).await?;
            ensure!(!nodes.get(WRONG_NODE).await?.is_initialized(), "{WRONG_NODE} was not refused");
            print_nodes(&nodes).await?;
            println!("   Warning Event on {WRONG_NODE}: {warning}\n");

            println!("4. Ask why: linode-node-ccm explain {WRONG_NODE} --kubeconfig $KUBECONFIG\n");
            explain(&cluster, &linode).await?;

            let annotation = format!("{VLAN_IP}={WRONG_IP}");
            println!(
                "\n5. The guest does use that address, so say so: kubectl annotate node {WRONG_NODE} {annotation}"
            );
            cluster.kubectl(&["annotate", "node", WRONG_NODE, &annotation])?;
            await_initialized(&nodes, &machines).await?;
            print_nodes(&nodes).await?;

            println!("6. Create a LoadBalancer Service for the VPC that only {OFFICE} may reach.");
            expose(&cluster, &linode).await
        };
        steps.await.with_context(|| format!("the demo failed. The controller's log:\n{}", controller.log()))?;
        println!("All four Nodes are initialized with the expected addresses, and the Service has its NodeBalancer.");
        Ok(Self { _controller: controller, cluster, linode })
    }
}

async fn await_initialized(nodes: &Api<Node>, machines: &[Machine]) -> Result<()> {
    eventually(async || {
        for Machine { instance, internal, external, .. } in machines {
            let node = nodes.get(&instance.label).await?;
            ensure!(node.is_initialized(), "{} is still tainted", instance.label);
            let is_right = node.internal_ips() == *internal && node.external_ips() == *external;
            ensure!(is_right, "{} has {:?}", instance.label, node.addresses());
        }
        Ok(())
    })
    .await
}

async fn expose(cluster: &Cluster, linode: &Linode) -> Result<()> {
    // Nothing is created until the instance of a Ready Node shows that this is the right account.
    let ready = r#"{"status": {"conditions": [{"type": "Ready", "status": "True"}]}}"#;
    cluster.kubectl(&["patch", "node", "vpc", "--subresource=status", "--type=merge", "--patch", ready])?;
    let services = Api::<Service>::default_namespaced(cluster.client().await?);
    let mut service = load_balancer("web", &["443/tcp"], &json!({"backend-vpc-name": "cluster"}));
    service["spec"]["loadBalancerSourceRanges"] = json!([OFFICE]);
    services.create(&Default::default(), &from_value(service)?).await?;
    let row = eventually(async || {
        let service = json!(services.get("web").await?);
        linode.account(|account| {
            let balancer = balancer_of(&account.balancing, &service)?;
            let backends = balancer.backends("443/tcp");
            ensure!(backends == ["10.7.0.2", "10.7.0.3"], "the backends are {backends:?}");
            ensure!(account.balancing.admits(balancer, "443/tcp", [198, 51, 100, 1].into()), "{OFFICE} is shut out");
            ensure!(account.balancing.once_open.is_empty(), "the NodeBalancer was open to everyone");
            Ok(["web", balancer.text("label"), balancer.text("ipv4"), &backends.join(","), OFFICE].map(String::from))
        })
    })
    .await?;
    print_table(["SERVICE", "NODEBALANCER", "EXTERNAL-IP", "BACKENDS", "FIREWALL ALLOWS"], [row].into_iter());
    Ok(())
}

async fn warning(cluster: &Cluster) -> Result<String> {
    let about = ListParams::default().fields(&format!("type=Warning,involvedObject.name={WRONG_NODE}"));
    let events = Api::<Event>::default_namespaced(cluster.client().await?).list(&about).await?;
    let mut messages = events.into_iter().filter_map(|event| event.message);
    messages.find(|message| message.contains(WRONG_IP)).context("no Warning Event names the refused address")
}

async fn explain(cluster: &Cluster, linode: &Linode) -> Result<()> {
    let kubeconfig = cluster.admin_kubeconfig().display().to_string();
    let output = Launch::bare(linode).args(&["explain", WRONG_NODE, "--kubeconfig", &kubeconfig]).output().await?;
    let report = String::from_utf8(output.stdout)?;
    report.lines().for_each(|line| println!("   {line}"));
    let errors = String::from_utf8_lossy(&output.stderr);
    ensure!(report.contains(WRONG_IP) && report.contains(VLAN_IP), "explain names no cause and fix: {errors}");
    Ok(())
}

async fn print_nodes(nodes: &Api<Node>) -> Result<()> {
    let list = |addresses: Vec<&str>| if addresses.is_empty() { "-".into() } else { addresses.join(",") };
    let row = |node: Node| {
        let state = if node.is_initialized() { "initialized" } else { "tainted" };
        let provider_id = node.provider_id().unwrap_or("-").into();
        [node.name_any(), state.into(), provider_id, list(node.internal_ips()), list(node.external_ips())]
    };
    let rows = nodes.list(&Default::default()).await?.into_iter().map(row);
    print_table(["NODE", "STATE", "PROVIDER-ID", "INTERNAL-IP", "EXTERNAL-IP"], rows);
    Ok(())
}

fn print_table<const COLUMNS: usize>(header: [&str; COLUMNS], rows: impl Iterator<Item = [String; COLUMNS]>) {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header).add_rows(rows);
    println!();
    table.lines().for_each(|line| println!("  {}", line.trim_end()));
    println!();
}
