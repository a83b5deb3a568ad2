//! The NodeBalancers in `plan`, and `explain service/NAMESPACE/NAME`. They plan as the controller does, and only read.

mod explanation;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use explanation::Explanation;
use futures::{StreamExt, stream};

use super::{
    Format, Output,
    dry_run::{DryRun, Error},
    section::{Action, Row, Section},
};
use crate::{
    controllers::{
        Standing,
        load_balancers::{Cache, Resolver, Unmet, certificates_of, member, witness},
        node::Assessment,
    },
    decision::load_balancers::{self as decision, Cause, Directory, Member, Plan, Scene, Wish, Write},
    kubernetes,
    linode::{self, Lane},
    model::{InstanceId, balancing::Service},
    stderr,
};

const CONCURRENT_SERVICES: usize = 8;
/// Past this many, reading them all is likely to wait for the rate limit.
const SERVICES_PER_MINUTE: usize = 50;

struct Preview<'a> {
    run: &'a DryRun,
    services: Directory,
    members: BTreeMap<Arc<str>, Member>,
    witnesses: Vec<InstanceId>,
    cache: Cache<'a>,
}

impl<'a> Preview<'a> {
    async fn new(run: &'a DryRun) -> Result<Self, Error> {
        let mut services = Vec::new();
        let keep = |service| services.extend(kubernetes::balanced_service(service, &run.rules.load_balancers.class));
        kubernetes::list_all(&run.kube, "/api/v1/services", Default::default(), keep).await.map_err(Error::Services)?;
        let standing = |(node, assessment): (_, &Assessment)| {
            (node, assessment.standing(&run.inventory.store()).unwrap_or(Standing::Unknown))
        };
        let nodes = Vec::from_iter(run.results().map(standing));
        Ok(Self {
            run,
            services: services.into_iter().collect(),
            members: nodes.iter().map(|(node, standing)| (node.name.clone(), member(node, standing))).collect(),
            witnesses: nodes.iter().filter_map(|(node, _)| witness(node)).collect(),
            cache: Cache::new(&run.inventory, &run.rules.load_balancers),
        })
    }

    async fn plan(&self, service: &Service, wish: &Wish) -> Result<Plan, linode::Error> {
        let secrets = wish.secrets().into_iter().filter(|_| service.wants_balancer);
        let certificates = certificates_of(&self.run.kube, &service.namespace, secrets).await;
        let with_scene = |decide: fn(&Scene<'_>) -> Plan| {
            decide(&Scene {
                service,
                wish,
                options: &self.run.rules.load_balancers,
                age: Duration::ZERO,
                services: &self.services,
                members: &self.members,
                members_at_start: &self.members,
                cause: Cause::Routine,
                account: &self.cache.account(),
                certificates: &certificates,
            })
        };
        let witnesses = || self.witnesses.clone();
        let mut resolver = Resolver::new(&self.cache, &witnesses);
        let mut read = BTreeSet::new();
        loop {
            let resolved = resolver.resolve(service, || Some(with_scene(decision::plan))).await;
            let mut plan = with_scene(|scene| decision::forecast(scene, decision::plan(scene)));
            match resolved {
                Ok(_) => {}
                Err(Unmet::Read(error)) => return Err(error),
                Err(unmet) => {
                    plan.chains.clear();
                    plan.problems.push(unmet.problem());
                }
            }
            // The controller reads these in the background, and then plans again.
            let Some(&part) = plan.unread.keys().find(|part| !read.contains(*part)) else { return Ok(plan) };
            self.cache.read_missing(part, Lane::FollowUp).await?;
            read.insert(part);
        }
    }

    async fn row(&self, service: &Service) -> Option<Row> {
        let name = service.to_string();
        let plan = match self.plan(service, &Wish::of(service, &self.run.rules.load_balancers)).await {
            Ok(plan) => plan,
            Err(error) => {
                return Some(Row {
                    name,
                    action: Action::Error,
                    changes: Vec::new(),
                    problems: vec![error.to_string()],
                });
            }
        };
        let changes = changes(service, &plan);
        let action = if plan.writes().any(|write| matches!(write, Write::Delete(_))) {
            Action::Delete
        } else if plan.writes().any(|write| matches!(write, Write::Create(..))) {
            Action::Create
        } else if plan.has_failure() {
            Action::Refuse
        } else if !changes.is_empty() {
            Action::Update
        } else if !plan.problems.is_empty() || !plan.notices.is_empty() {
            Action::Warn
        } else {
            return None;
        };
        Some(Row {
            name,
            action,
            changes,
            problems: plan.problems.into_iter().chain(plan.notices).map(|problem| problem.message).collect(),
        })
    }
}

/// The record and the finalizer are left out: every Service gets them, and they change nothing that it does.
fn changes(service: &Service, plan: &Plan) -> Vec<String> {
    let mut changes = Vec::from_iter(plan.writes().map(ToString::to_string));
    if service.wants_balancer && plan.marks.ingress != service.marks.ingress {
        let entries = Vec::from_iter(plan.marks.ingress.iter().map(ToString::to_string)).join(", ");
        let mode = if plan.marks.ingress.iter().any(|entry| entry.proxy) { " with ipMode Proxy" } else { "" };
        changes.push(format!("set the Service's status to {entries}{mode}"));
    }
    changes
}

/// What the controller would do for a Service that is not in the cluster.
pub async fn plan_for(run: &DryRun, service: &Service) -> Result<Plan, Error> {
    let preview = Preview::new(run).await?;
    preview.cache.list(Lane::Change).await?;
    Ok(preview.plan(service, &Wish::of(service, &run.rules.load_balancers)).await?)
}

pub async fn section(run: &DryRun) -> Result<Section, Error> {
    let preview = Preview::new(run).await?;
    let mut section = Section::new("NodeBalancers", "Service");
    if let Err(error) = preview.cache.list(Lane::FollowUp).await {
        let problems = vec![format!("cannot list NodeBalancers: {error}")];
        section.rows.push(Row { name: "all Services".into(), action: Action::Error, changes: Vec::new(), problems });
        return Ok(section);
    }
    let count = preview.services.ours().count();
    if count > SERVICES_PER_MINUTE {
        stderr::line(format_args!("note: under Linode's rate limit, {count} NodeBalancers take minutes to read"));
    }
    let rows = stream::iter(preview.services.ours()).map(|service| preview.row(service)).buffered(CONCURRENT_SERVICES);
    section.rows.extend(rows.collect::<Vec<_>>().await.into_iter().flatten());
    section.unchanged = count - section.rows.len();
    let account = preview.cache.account();
    for balancer in decision::unnamed_balancers(&account, &preview.services, &run.rules.load_balancers) {
        section.warnings.push(format!(
            "{balancer} has this cluster's prefix and tag, and no Service names it. It is never deleted: it may be \
             preserved, or another cluster's"
        ));
    }
    Ok(section)
}

/// The part after `service/`, however kubectl lets people spell that.
pub fn service_name(argument: &str) -> Option<String> {
    let (kind, name) = argument.trim().split_once('/')?;
    matches!(kind.to_lowercase().as_str(), "service" | "services" | "svc").then(|| name.to_lowercase())
}

/// `name` is `NAMESPACE/NAME`, or a name in the kubeconfig's namespace.
pub async fn explain(run: &DryRun, name: &str, format: Format) -> Result<Output, Error> {
    if !run.rules.controllers.service {
        return Err(Error::ServiceControllerOff);
    }
    let name = if name.contains('/') { name.into() } else { format!("{}/{name}", run.kube.default_namespace()) };
    let preview = Preview::new(run).await?;
    let service = preview.services.ours().find(|service| service.to_string() == name);
    let service = service.ok_or_else(|| Error::NoSuchService(name.clone(), run.rules.load_balancers.class.clone()))?;
    preview.cache.list(Lane::FollowUp).await?;
    let options = &run.rules.load_balancers;
    let plan = preview.plan(service, &Wish::of(service, options)).await?;
    // To a token without their scope, the listing shows no firewalls, and the ports would look open to everyone.
    Resolver::new(&preview.cache, &Vec::new).read_firewalls(service, &plan.balancer.into_iter().collect()).await?;
    let explanation = Explanation::new(service, options, &preview.cache.account(), preview.members.values(), &plan);
    Ok(format.render(&explanation, Explanation::text).into())
}
