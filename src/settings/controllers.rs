//! Which controllers run: `--controllers`, with the upstream cloud-controller-manager's grammar, and the Go CCM's
//! switches for the pod network.

use super::{Mistakes, values};
use crate::load_balancers::model::Class;

/// A controller's short name, and the long one that upstream also takes.
type Names = [&'static str; 2];

const NODE: Names = ["cloud-node", "cloud-node-controller"];
const LIFECYCLE: Names = ["cloud-node-lifecycle", "cloud-node-lifecycle-controller"];
const SERVICE_ADDRESSES: Names = ["service-addresses", "service-addresses-controller"];
const CERTIFICATES: Names = ["serving-csr-approver", "serving-csr-approver-controller"];
const SERVICE: Names = ["service", "service-lb-controller"];
const ROUTES: Names = ["route", "node-route-controller"];
const POD_CIDRS: Names = ["nodeipam", "node-ipam-controller"];
const ALL: [Names; 7] = [NODE, LIFECYCLE, SERVICE_ADDRESSES, CERTIFICATES, SERVICE, ROUTES, POD_CIDRS];

/// What runs, with every flag that bears on it taken into account.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[expect(clippy::struct_excessive_bools, reason = "each controller is turned on by itself")]
pub struct Controllers {
    pub node: bool,
    pub lifecycle: bool,
    pub service_addresses: bool,
    pub certificates: bool,
    /// NodeBalancers and their firewalls.
    pub service: bool,
    pub routes: bool,
    pub pod_cidrs: bool,
}

impl Controllers {
    /// Under the Go CCM's own Lease, the two programs cannot do the same job at once. A class is a job of its own.
    pub(super) fn default_lease(self, class: &Class) -> &'static str {
        if self.routes || self.pod_cidrs || (self.service && class.is_default()) {
            "cloud-controller-manager"
        } else if self.service && !self.node && !self.lifecycle {
            "linode-node-ccm-service"
        } else {
            "linode-node-ccm"
        }
    }

    fn manage_networks(self) -> bool {
        self.service || self.routes || self.pod_cidrs
    }

    /// Whether one runs that needs to know each Node's verified addresses.
    pub fn settle_addresses(self) -> bool {
        self.node || self.certificates || self.manage_networks()
    }

    pub fn read_linode(self) -> bool {
        self.settle_addresses() || self.lifecycle
    }

    /// Whether one runs that works from what the Node controller publishes.
    pub fn read_nodes(self) -> bool {
        self.service_addresses || self.certificates || self.manage_networks()
    }

    /// The short names of those that run.
    pub fn names(self) -> Vec<&'static str> {
        let all = [
            (NODE, self.node),
            (LIFECYCLE, self.lifecycle),
            (SERVICE_ADDRESSES, self.service_addresses),
            (CERTIFICATES, self.certificates),
            (SERVICE, self.service),
            (ROUTES, self.routes),
            (POD_CIDRS, self.pod_cidrs),
        ];
        all.into_iter().filter(|(_, runs)| *runs).map(|([short, _], _)| short).collect()
    }
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "What runs")]
pub(super) struct ControllerFlags {
    /// * (cloud-node and cloud-node-lifecycle), service, service-addresses, serving-csr-approver; -NAME turns one off
    #[arg(long, value_name = "LIST", default_value = "*", allow_hyphen_values = true)]
    controllers: Vec<String>,
    /// Route each Node's pod CIDR in the VPC
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true)]
    #[arg(default_value = "false", default_missing_value = "true")]
    enable_route_controller: String,
    /// false turns routes off again
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true)]
    #[arg(default_value = "true", default_missing_value = "true")]
    configure_cloud_routes: String,
    /// Give each Node its pod CIDRs
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true)]
    #[arg(default_value = "false", default_missing_value = "true")]
    allocate_node_cidrs: String,
}

impl ControllerFlags {
    /// `in_go_pod` is whether `--secure-port` was given, which only the Go CCM's chart and manifest do.
    pub(super) fn parse(&self, in_go_pod: bool, notes: &mut Vec<String>, m: &mut Mistakes) -> Controllers {
        let mistakes_before = m.0.len();
        let list = List::parse(&self.controllers, m);
        let mut switch = |name, text| m.check(name, values::boolean(text)) == Some(true);
        let route_controller = switch("--enable-route-controller", &self.enable_route_controller);
        let cloud_routes = switch("--configure-cloud-routes", &self.configure_cloud_routes);
        let allocate = switch("--allocate-node-cidrs", &self.allocate_node_cidrs);
        let controllers = Controllers {
            node: list.says(NODE).unwrap_or(list.has_star),
            lifecycle: list.says(LIFECYCLE).unwrap_or(list.has_star),
            service_addresses: list.says(SERVICE_ADDRESSES).unwrap_or(false),
            certificates: list.says(CERTIFICATES).unwrap_or(false),
            service: list.says(SERVICE).unwrap_or(list.has_star && in_go_pod),
            routes: route_controller && cloud_routes && list.says(ROUTES).unwrap_or(true),
            pod_cidrs: allocate && list.says(POD_CIDRS).unwrap_or(true),
        };

        if controllers.service && list.says(SERVICE).is_none() {
            notes.push(
                "--secure-port is set, so * in --controllers includes service, as in the Go CCM; \
                 --controllers=*,-service leaves NodeBalancers alone"
                    .into(),
            );
        }
        if list.says(ROUTES) == Some(true) && !route_controller {
            notes.push("--controllers names route, which runs only with --enable-route-controller".into());
        }
        if list.says(POD_CIDRS) == Some(true) && !allocate {
            notes.push("--controllers names nodeipam, which runs only with --allocate-node-cidrs".into());
        }
        if m.0.len() == mistakes_before && controllers == Controllers::default() {
            m.add("--controllers: this turns every controller off; start the list with * to keep the defaults");
        }
        controllers
    }
}

/// The entries of `--controllers`.
#[derive(Default)]
struct List {
    has_star: bool,
    mentions: Vec<(Names, bool)>,
}

impl List {
    fn parse(given: &[String], m: &mut Mistakes) -> Self {
        let mut list = Self::default();
        for entry in values::entries(given).map(str::to_lowercase) {
            let name = entry.strip_prefix('-').unwrap_or(&entry);
            if entry == "*" {
                list.has_star = true;
            } else if let Some(names) = ALL.into_iter().find(|names| names.contains(&name)) {
                list.mentions.push((names, !entry.starts_with('-')));
            } else {
                m.add(format_args!(
                    "--controllers: there is no controller {name:?}; use * or any of {}, \
                     with - in front to turn one off",
                    ALL.map(|[short, _]| short).join(", ")
                ));
            }
        }
        list
    }

    /// The first mention wins, as upstream.
    fn says(&self, controller: Names) -> Option<bool> {
        self.mentions.iter().find(|(names, _)| *names == controller).map(|(_, on)| *on)
    }
}
