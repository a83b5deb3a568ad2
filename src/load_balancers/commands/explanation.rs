//! What `explain service/NAMESPACE/NAME` prints. Its first lines answer "why is there no traffic?".

use std::{net::IpAddr, sync::Arc};

use serde::Serialize;

use crate::{
    commands::{or_dash, table},
    load_balancers::{
        model::Service,
        rules::{self, Account, Desired, Member, Options, Plan, PortOverview, Setting},
    },
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Explanation {
    service: String,
    node_balancer: Option<String>,
    /// From the Service's status.
    addresses: Vec<String>,
    ports: Vec<PortOverview>,
    problems: Vec<String>,
    changes: Vec<String>,
    nodes: Vec<NodeRow>,
    settings: Vec<Setting>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct NodeRow {
    node: Arc<str>,
    backend: Option<IpAddr>,
    left_out: Option<String>,
}

impl Explanation {
    pub fn new<'a>(
        service: &Service,
        options: &Options,
        account: &Account,
        members: impl Iterator<Item = &'a Member>,
        plan: &Plan,
    ) -> Self {
        let desired = Desired::of(service, options);
        let balancer = plan.balancer.and_then(|id| account.balancers.get(&id));
        let node_row = |member: &Member| {
            let (backend, left_out) = match plan.backend(&desired, member) {
                Some(Ok(ip)) => (Some(ip), None),
                Some(Err(absence)) => (None, Some(absence.to_string())),
                None => (None, Some("the Service gets no backends at present".into())),
            };
            NodeRow { node: member.name.clone(), backend, left_out }
        };
        let mut problems = Vec::from_iter(plan.problems.iter().chain(&plan.notices));
        problems.sort_by_key(|problem| !problem.reason.is_failure());
        let mut settings = rules::settings(service, options);
        settings.sort_by_key(Setting::is_default);
        Self {
            service: service.to_string(),
            node_balancer: balancer.map(ToString::to_string),
            addresses: service.marks.ingress.iter().map(ToString::to_string).collect(),
            ports: rules::overview(service, &desired, account, balancer),
            problems: problems.iter().map(|problem| problem.message.clone()).collect(),
            changes: super::row::changes(service, plan),
            nodes: members.map(node_row).collect(),
            settings,
        }
    }

    pub fn text(&self) -> String {
        let balancer = self.node_balancer.as_deref().unwrap_or("no NodeBalancer");
        let address = match &self.addresses[..] {
            [] => "no address".into(),
            addresses => format!("the address {}", addresses.join(" and ")),
        };
        let mut summary = format!("Service {} has {balancer} and {address}.\n", self.service);
        summary.extend(self.ports.iter().map(port_lines));
        summary.extend(self.problems.iter().map(|problem| format!("Warning: {problem}\n")));
        let changes = if self.changes.is_empty() { "none".into() } else { self.changes.join("\n         ") };
        summary += &format!("Changes: {changes}\n");

        let node =
            |row: &NodeRow| [row.node.to_string(), or_dash(row.backend), row.left_out.clone().unwrap_or_default()];
        let setting = |it: &Setting| [it.name.clone(), it.value.clone(), it.source.into()];
        let nodes = table(["NODE", "BACKEND", "WHY NOT"], self.nodes.iter().map(node));
        let settings = table(["SETTING", "VALUE", "SOURCE"], self.settings.iter().map(setting));
        [summary, nodes, settings].join("\n")
    }
}

fn port_lines(port: &PortOverview) -> String {
    let node_port = port.node_port.map_or("no node port".into(), |number| format!("node port {number}"));
    let state = match &port.backends {
        None => "not open".into(),
        Some(it) if it.unchecked == 0 => format!("backends {} up, {} down; open to {}", it.up, it.down, port.open_to),
        Some(it) => {
            format!("backends {} up, {} down, {} not checked; open to {}", it.up, it.down, it.unchecked, port.open_to)
        }
    };
    let settings = port.settings.as_ref().map_or_else(String::new, |settings| format!("  {settings}\n"));
    format!("Port {}: {node_port}; {state}\n{settings}", port.port)
}
