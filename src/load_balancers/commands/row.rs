//! One Service's row in `plan`.

use std::collections::BTreeMap;

use crate::{
    commands::section::{Action, Row},
    load_balancers::{
        model::{Ingress, Service},
        rules::{self, Account, Plan, PortWrite, Write},
    },
};

/// `None` when there is nothing to say.
pub fn of(service: &Service, account: &Account, plan: &Plan) -> Option<Row> {
    let status = new_status(service, plan);
    let has_writes = plan.writes().next().is_some();
    let problems = Vec::from_iter(plan.problems.iter().chain(&plan.notices).map(|problem| problem.message.clone()));
    let action = if plan.writes().any(|write| matches!(write, Write::Delete(_))) {
        Action::Delete
    } else if plan.writes().any(|write| matches!(write, Write::Create(..))) {
        Action::Create
    } else if plan.has_failure() {
        Action::Refuse
    } else if has_writes || (status.is_some() && !only_gains_ip_mode(service, plan)) {
        Action::Update
    } else if status.is_some() {
        Action::Note
    } else if !problems.is_empty() {
        Action::Warn
    } else {
        return None;
    };
    Some(Row {
        follows_nodes: status.is_none() && plan.writes().all(|write| counted_as(write).is_some()),
        brief: brief(plan).into_iter().chain(status).collect(),
        risks: rules::risks(service, account, plan),
        ..Row::new(service.to_string(), action, changes(service, plan), problems)
    })
}

/// The record and the finalizer are left out: every Service gets them, and they change nothing that it does.
pub fn changes(service: &Service, plan: &Plan) -> Vec<String> {
    plan.writes().map(ToString::to_string).chain(new_status(service, plan)).collect()
}

fn new_status(service: &Service, plan: &Plan) -> Option<String> {
    if !service.wants_balancer || plan.marks.ingress == service.marks.ingress {
        return None;
    }
    let entries = Vec::from_iter(plan.marks.ingress.iter().map(ToString::to_string)).join(", ");
    let mode = if plan.marks.ingress.iter().any(|entry| entry.proxy) { " with ipMode Proxy" } else { "" };
    Some(format!("set the Service's status to {entries}{mode}"))
}

fn only_gains_ip_mode(service: &Service, plan: &Plan) -> bool {
    let without_mode = plan.marks.ingress.iter().map(|entry| Ingress { proxy: false, ..entry.clone() });
    Vec::from_iter(without_mode) == service.marks.ingress
}

/// The writes, with those to single backends as counts.
fn brief(plan: &Plan) -> Vec<String> {
    let mut lines = Vec::new();
    let mut counts = BTreeMap::<_, usize>::new();
    for write in plan.writes() {
        match counted_as(write) {
            Some(verb) => *counts.entry(verb).or_default() += 1,
            None => lines.push(write.to_string()),
        }
    }
    if !counts.is_empty() {
        let counts = Vec::from_iter(counts.iter().map(|(verb, count)| format!("{verb} {count}")));
        lines.push(format!("backends: {}", counts.join(", ")));
    }
    lines
}

fn counted_as(write: &Write) -> Option<&'static str> {
    match write {
        Write::Port { write: PortWrite::Add(_), .. } => Some("add"),
        Write::Port { write: PortWrite::Remove { .. }, .. } => Some("remove"),
        Write::Port { write: PortWrite::Restore(_), .. } => Some("restore"),
        _ => None,
    }
}
