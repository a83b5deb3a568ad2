//! The controller's flags. They arrive as text, because clap would stop at the first bad value.

use std::{net::SocketAddr, path::PathBuf};

use clap::{Args, FromArgMatches};

use super::{Environment, Mistakes, Rules, Settings, controllers::ControllerFlags, inert::InertFlags, values};
use crate::{
    kubernetes::{Access, LeaseSettings},
    linode::Connection,
    load_balancers::flags::LoadBalancerFlags,
    nodes::rules::{Policy, policy::Selector},
    pod_network::flags::PodNetworkFlags,
    runtime::telemetry::logging::Logging,
};

#[derive(Debug, clap::Args)]
pub struct Flags {
    /// A kubeconfig [default: KUBECONFIG, ~/.kube/config, then the pod's service account]
    #[arg(long, value_name = "FILE", help_heading = "Cluster")]
    kubeconfig: Option<String>,
    /// The kubeconfig context to use
    #[arg(long, value_name = "NAME", help_heading = "Cluster")]
    context: Option<String>,
    /// Address of the API server, in place of the configured one
    #[arg(long, value_name = "URL", help_heading = "Cluster")]
    master: Option<String>,

    #[command(flatten)]
    controllers: ControllerFlags,
    #[command(flatten)]
    policy: PolicyFlags,
    #[command(flatten)]
    pod_network: PodNetworkFlags,
    #[command(flatten)]
    load_balancers: LoadBalancerFlags,
    #[command(flatten)]
    process: ProcessFlags,
    #[command(flatten)]
    election: ElectionFlags,
    #[command(flatten)]
    inert: InertFlags,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Addresses")]
struct PolicyFlags {
    /// Overlay networks (WireGuard, Tailscale) whose node-ips are accepted unchecked
    #[arg(long, value_name = "CIDRS")]
    trusted_node_cidrs: Vec<String>,
    /// Networks whose addresses are never published: as in --prefer-networks, or ipv4 or ipv6
    #[arg(long, value_name = "LIST")]
    exclude_networks: Vec<String>,
    /// Another name for --exclude-networks
    #[arg(long, value_name = "LIST")]
    exclude_cidrs: Vec<String>,
    /// Which networks come first: vpc, vpc:LABEL, vlan, vlan:LABEL, private, public (as InternalIPs too) or CIDRs
    #[arg(long, value_name = "LIST")]
    prefer_networks: Vec<String>,
    /// A new Node waits until its first InternalIP is in one of these: as in --prefer-networks
    #[arg(long, value_name = "LIST")]
    require_networks: Vec<String>,
    /// Order of the families, such as ipv6,ipv4 [default: the first node-ip's, else ipv4]
    #[arg(long, value_name = "LIST")]
    ip_families: Vec<String>,
    /// Publish other addresses of a node-ip's type too
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true)]
    #[arg(default_value = "false", default_missing_value = "true")]
    keep_secondary_addresses: String,
    /// The cluster's VPCs: their addresses come first, and only their instances match by name
    #[arg(long, value_name = "LABELS", alias = "vpc-name")]
    vpc_names: Vec<String>,
    /// The same, by ID
    #[arg(long, value_name = "IDS")]
    vpc_ids: Vec<String>,
    /// The subnets of those VPCs whose addresses come first [default: all]
    #[arg(long, value_name = "LABELS")]
    subnet_names: Vec<String>,
    /// The same, by ID
    #[arg(long, value_name = "IDS")]
    subnet_ids: Vec<String>,
    /// Only instances with a tag that contains this match by name
    #[arg(long, value_name = "TAG")]
    linode_tag_filter: Option<String>,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Controller")]
struct ProcessFlags {
    /// Time between the two 404s that must come before a Node is deleted
    #[arg(long, value_name = "DURATION", default_value = "30s", allow_hyphen_values = true)]
    node_deletion_grace: String,
    /// Time between bulk listings, which catch what the event feed misses
    #[arg(long, value_name = "DURATION", default_value = "5m", allow_hyphen_values = true)]
    node_status_update_frequency: String,
    /// How many Nodes are written at once
    #[arg(long, value_name = "COUNT", default_value = "32", allow_hyphen_values = true)]
    concurrent_node_syncs: String,
    /// Where /healthz, /readyz and /metrics are served; port 0 picks a free one
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:10264")]
    http_address: String,
    /// Log verbosity: 4 adds each Linode request, 8 the libraries' logs
    #[arg(long = "v", short = 'v', value_name = "LEVEL", default_value = "0", allow_hyphen_values = true)]
    verbosity: String,
    /// text or json
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    logging_format: String,
    /// Must be linode
    #[arg(long, value_name = "NAME", default_value = "linode")]
    cloud_provider: String,
    /// Stand in for the Go CCM: * includes service, and this port answers TCP probes
    #[arg(long, value_name = "PORT")]
    secure_port: Option<String>,
    /// The address of that port
    #[arg(long, value_name = "IP", default_value = "0.0.0.0")]
    bind_address: String,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Leader election")]
struct ElectionFlags {
    /// Work only while holding the Lease
    #[arg(long = "leader-elect", value_name = "BOOL", num_args = 0..=1, require_equals = true)]
    #[arg(default_value = "true", default_missing_value = "true")]
    elect: String,
    /// How long a standby waits after the last renewal that it saw
    #[arg(long = "leader-elect-lease-duration", value_name = "DURATION", default_value = "15s")]
    lease_duration: String,
    /// How long the leader works on without a renewal
    #[arg(long = "leader-elect-renew-deadline", value_name = "DURATION", default_value = "10s")]
    renew_deadline: String,
    /// Time between attempts to take or renew the Lease
    #[arg(long = "leader-elect-retry-period", value_name = "DURATION", default_value = "2s")]
    retry_period: String,
    /// Name of the Lease [default: linode-node-ccm; with service and no class, routes or pod CIDRs, cloud-controller-manager]
    #[arg(long = "leader-elect-resource-name", value_name = "NAME")]
    lease_name: Option<String>,
    /// Namespace of the Lease
    #[arg(long = "leader-elect-resource-namespace", value_name = "NAME", default_value = "kube-system")]
    lease_namespace: String,
    /// Must be leases
    #[arg(long = "leader-elect-resource-lock", value_name = "KIND", default_value = "leases")]
    lock: String,
}

impl Flags {
    /// Reads a list of arguments, such as a container's, that does not start with the program's name.
    pub fn from_arguments(arguments: &[impl AsRef<str>]) -> Result<Self, Mistakes> {
        let command = clap::Command::new("").no_binary_name(true).args_override_self(true).disable_help_flag(true);
        let matches = Self::augment_args(command).try_get_matches_from(arguments.iter().map(AsRef::as_ref));
        matches.and_then(|matches| Self::from_arg_matches(&matches)).map_err(|error| {
            // What follows the first line is advice on this program's own command line.
            let message = error.to_string();
            Mistakes(vec![message.lines().next().unwrap_or_default().trim_start_matches("error: ").into()])
        })
    }

    /// The settings and the way to Linode, under this process's environment.
    pub fn resolve(&self) -> Result<(Settings, Connection), Mistakes> {
        let environment = Environment::of_process();
        let mut mistakes = Mistakes::default();
        let settings = self.parse(&environment, &mut mistakes);
        let connection = environment.connection(None, &mut mistakes);
        mistakes.or(settings.zip(connection))
    }

    /// The settings alone, which need no token and read no file.
    pub fn settings(&self, environment: &Environment) -> Result<Settings, Mistakes> {
        let mut mistakes = Mistakes::default();
        let settings = self.parse(environment, &mut mistakes);
        mistakes.or(settings)
    }

    /// What a command needs before it can look for the controller's other flags in the cluster.
    pub fn of_command(&self) -> Result<(Access, Logging), Mistakes> {
        let mut mistakes = Mistakes::default();
        let access = self.access(&mut mistakes);
        let logging = self.process.logging(&mut mistakes);
        mistakes.or(access.zip(logging))
    }

    fn access(&self, m: &mut Mistakes) -> Option<Access> {
        Some(Access {
            kubeconfig: given(&self.kubeconfig).map(PathBuf::from),
            context: given(&self.context).map(String::from),
            server: m.check("--master", given(&self.master).map(values::server_url).transpose())?,
        })
    }

    fn parse(&self, environment: &Environment, m: &mut Mistakes) -> Option<Settings> {
        let process = &self.process;
        let mut notes = self.inert.notes(environment);
        let controllers = self.controllers.parse(given(&process.secure_port).is_some(), &mut notes, m);
        let access = self.access(m);
        let policy = self.policy.parse(environment, m);
        let pod_network = self.pod_network.parse(controllers, &policy, m);
        let load_balancers = self.load_balancers.parse(&policy, self.pod_network.ranges(), environment, m);
        // Whoever forgets that on a laptop would start the Node controllers instead, beside the cluster's own.
        if !load_balancers.class.is_default() && !controllers.service {
            m.add("--load-balancer-class: the service controller is off. Add --controllers=service to run it alone");
        }
        let lease = self.election.parse(controllers.default_lease(&load_balancers.class), m);
        let probe_address = process.probe_address(m);
        let deletion_grace = m.check("--node-deletion-grace", values::duration(&process.node_deletion_grace));
        let refresh =
            m.check("--node-status-update-frequency", values::interval(&process.node_status_update_frequency));
        let writes = m.check("--concurrent-node-syncs", values::number(&process.concurrent_node_syncs, 1..=1000));
        let http_address = m.check("--http-address", values::listen_address(&process.http_address));
        let logging = process.logging(m);
        let metrics_node =
            m.check("METRICS_NODE", environment.get("METRICS_NODE").map(values::object_name).transpose());
        m.check("--cloud-provider", values::lookup("provider", &[("linode", ())], &process.cloud_provider));
        Some(Settings {
            access: access?,
            rules: Rules {
                controllers,
                policy,
                pod_network,
                load_balancers,
                deletion_grace: deletion_grace?,
                refresh_interval: refresh?,
            },
            lease,
            logging: logging?,
            http_address: http_address?,
            metrics_node: metrics_node?,
            concurrent_writes: writes?.try_into().ok()?,
            probe_address,
            notes,
        })
    }
}

impl ProcessFlags {
    fn logging(&self, m: &mut Mistakes) -> Option<Logging> {
        let verbosity = m.check("--v", values::number(&self.verbosity, 0..=255));
        let format = values::lookup("format", &[("text", false), ("json", true)], &self.logging_format);
        Some(Logging { json: m.check("--logging-format", format)?, verbosity: verbosity?.try_into().ok()? })
    }

    /// As in Go, port 0 means no listener.
    fn probe_address(&self, m: &mut Mistakes) -> Option<SocketAddr> {
        let ip = m.check("--bind-address", values::ip_address(&self.bind_address));
        let port = m.check("--secure-port", values::number(given(&self.secure_port)?, 0..=65535))?;
        Some(SocketAddr::new(ip?, port.try_into().ok()?)).filter(|address| address.port() != 0)
    }
}

impl PolicyFlags {
    fn parse(&self, environment: &Environment, m: &mut Mistakes) -> Policy {
        let mut selectors = |kind: &str, names: &[String], ids: &[String]| {
            let id = |text: &str| text.parse().map(Selector::Id).map_err(|_| format!("{text:?} is not a numeric ID"));
            let names = values::entries(names).map(|name| Selector::Name(name.into()));
            names.chain(m.list(&format!("--{kind}-ids"), ids, id)).collect::<Vec<_>>()
        };
        let vpcs = selectors("vpc", &self.vpc_names, &self.vpc_ids);
        let subnets = selectors("subnet", &self.subnet_names, &self.subnet_ids);
        if [&self.vpc_names, &self.vpc_ids].iter().all(|list| values::entries(list).next().is_some()) {
            m.add("--vpc-names and --vpc-ids: give only one of the two");
        }
        let external = environment.get("LINODE_EXTERNAL_SUBNET");
        Policy {
            trusted: m.list("--trusted-node-cidrs", &self.trusted_node_cidrs, values::cidr),
            excluded: [
                m.list("--exclude-networks", &self.exclude_networks, values::exclusion),
                m.list("--exclude-cidrs", &self.exclude_cidrs, values::exclusion),
            ]
            .concat(),
            external_subnet: external.and_then(|text| m.check("LINODE_EXTERNAL_SUBNET", values::cidr(text))),
            preferences: m.list("--prefer-networks", &self.prefer_networks, values::preference),
            required: m.list("--require-networks", &self.require_networks, values::preference),
            leading_family: m.list("--ip-families", &self.ip_families, values::family).first().copied(),
            keep_secondary: m.check("--keep-secondary-addresses", values::boolean(&self.keep_secondary_addresses))
                == Some(true),
            vpcs,
            subnets,
            tag: given(&self.linode_tag_filter).map(String::from),
        }
    }
}

impl ElectionFlags {
    /// `None` when election is off.
    fn parse(&self, default_name: &str, m: &mut Mistakes) -> Option<LeaseSettings> {
        let name = given(&self.lease_name).unwrap_or(default_name);
        let elect = m.check("--leader-elect", values::boolean(&self.elect));
        let duration = m.check("--leader-elect-lease-duration", values::interval(&self.lease_duration));
        let renew_deadline = m.check("--leader-elect-renew-deadline", values::interval(&self.renew_deadline));
        let retry_period = m.check("--leader-elect-retry-period", values::interval(&self.retry_period));
        let name = m.check("--leader-elect-resource-name", values::object_name(name));
        let namespace = m.check("--leader-elect-resource-namespace", values::object_name(&self.lease_namespace));
        m.check("--leader-elect-resource-lock", values::lookup("lock", &[("leases", ())], &self.lock));
        let (duration, renew_deadline, retry_period) = (duration?, renew_deadline?, retry_period?);
        if duration <= renew_deadline {
            m.add("--leader-elect-lease-duration: must be longer than --leader-elect-renew-deadline");
        }
        if renew_deadline <= retry_period {
            m.add("--leader-elect-renew-deadline: must be longer than --leader-elect-retry-period");
        }
        let lease = LeaseSettings { name: name?, namespace: namespace?, duration, renew_deadline, retry_period };
        elect?.then_some(lease)
    }
}

/// Charts render an unset value as an empty one.
#[expect(clippy::ref_option, reason = "every caller has a field of this type")]
fn given(flag: &Option<String>) -> Option<&str> {
    flag.as_deref().map(str::trim).filter(|value| !value.is_empty())
}
