//! The NodeBalancers in `plan`, and `explain service/NAMESPACE/NAME`. They plan as the controller does, and only read.

mod explanation;
pub mod harmed_services;
mod row;

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use explanation::Explanation;
use futures::{StreamExt, stream};

use super::{
    controller::{Cache, Resolver, Unmet, certificates_of, member, witness},
    model::{Certificate, SecretError, Service},
    rules::{self, Cause, Desired, Directory, GoCcm, Harm, Member, Plan, Scene},
};
use crate::{
    commands::{
        Format, Output,
        dry_run::{DryRun, Error},
        section::{Action, Orphan, Row, Section},
    },
    kubernetes,
    linode::{self, Lane},
    load_balancers::kubernetes::balanced_service,
    model::InstanceId,
    nodes::{Standing, controller::Assessment},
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
        let keep = |service| services.extend(balanced_service(service, &run.rules.load_balancers.class));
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

    fn with_scene<T>(
        &self,
        service: &Service,
        desired: &Desired,
        certificates: &BTreeMap<String, Result<Arc<Certificate>, SecretError>>,
        decide: impl FnOnce(&Scene<'_>) -> T,
    ) -> T {
        decide(&Scene {
            service,
            desired,
            options: &self.run.rules.load_balancers,
            age: Duration::ZERO,
            services: &self.services,
            members: &self.members,
            members_at_start: &self.members,
            cause: Cause::Routine,
            account: &self.cache.account(),
            certificates,
        })
    }

    async fn plan(&self, service: &Service, desired: &Desired) -> Result<Plan, linode::Error> {
        let secrets = desired.secrets().into_iter().filter(|_| service.wants_balancer);
        let certificates = certificates_of(&self.run.kube, &service.namespace, secrets).await;
        let with_scene = |decide: fn(&Scene<'_>) -> Plan| self.with_scene(service, desired, &certificates, decide);
        let witnesses = || self.witnesses.clone();
        let mut resolver = Resolver::new(&self.cache, &witnesses);
        let mut read = BTreeSet::new();
        loop {
            let resolved = resolver.resolve(service, || Some(with_scene(rules::plan))).await;
            let mut plan = with_scene(|scene| rules::forecast(scene, rules::plan(scene)));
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

    async fn assess(&self, service: &Service, go_ccm: Option<&GoCcm<'_>>) -> (Option<Row>, Vec<Harm>) {
        let desired = Desired::of(service, &self.run.rules.load_balancers);
        let plan = match self.plan(service, &desired).await {
            Ok(plan) => plan,
            Err(error) => return (Some(failure(service.to_string(), error.to_string())), Vec::new()),
        };
        let harms = |go_ccm| self.with_scene(service, &desired, &BTreeMap::new(), |it| rules::harms(it, &plan, go_ccm));
        (row::of(service, &self.cache.account(), &plan), go_ccm.map(harms).unwrap_or_default())
    }

    fn orphans(&self) -> Vec<Orphan> {
        let (account, options) = (self.cache.account(), &self.run.rules.load_balancers);
        let mut orphans = Vec::new();
        for balancer in rules::unnamed_balancers(&account, &self.services, options) {
            orphans.push(Orphan {
                name: balancer.to_string(),
                address: balancer.ipv4,
                kind: balancer.kind.to_string(),
            });
        }
        for firewall in rules::unnamed_firewalls(&account, &self.services, options) {
            let balancer = firewall.balancers.first().and_then(|id| account.balancers.get(id));
            let address = balancer.and_then(|balancer| balancer.ipv4);
            orphans.push(Orphan { name: firewall.to_string(), address, kind: "firewall".into() });
        }
        orphans
    }
}

fn failure(name: String, error: String) -> Row {
    Row::new(name, Action::Error, Vec::new(), vec![error])
}

/// What the controller would do for a Service that is not in the cluster.
pub async fn plan_for(run: &DryRun, service: &Service) -> Result<Plan, Error> {
    let preview = Preview::new(run).await?;
    preview.cache.list(Lane::Change).await?;
    Ok(preview.plan(service, &Desired::of(service, &run.rules.load_balancers)).await?)
}

/// Each Service that the Go CCM would harm, and how.
type Harmed = Vec<(Rc<Service>, Vec<Harm>)>;

pub async fn section(run: &DryRun, go_ccm: Option<&GoCcm<'_>>) -> Result<(Section, Harmed), Error> {
    let preview = Preview::new(run).await?;
    let (mut section, mut harmed) = (Section::new("NodeBalancers", "Service"), Vec::new());
    if let Err(error) = preview.cache.list(Lane::FollowUp).await {
        section.rows.push(failure("all Services".into(), format!("cannot list NodeBalancers: {error}")));
        return Ok((section, harmed));
    }
    let mut services = Vec::from_iter(preview.services.ours());
    services.sort_by_key(ToString::to_string);
    let count = services.len();
    if count > SERVICES_PER_MINUTE {
        stderr::line(format_args!("note: under Linode's rate limit, {count} NodeBalancers take minutes to read"));
    }
    let assessing = stream::iter(&services).map(|service| preview.assess(service, go_ccm));
    let assessments: Vec<_> = assessing.buffered(CONCURRENT_SERVICES).collect().await;
    for (service, (row, harms)) in services.into_iter().zip(assessments) {
        section.rows.extend(row);
        if !harms.is_empty() {
            harmed.push((service.clone(), harms));
        }
    }
    section.unchanged = count - section.rows.len();
    for orphan in preview.orphans() {
        section.add_orphan(orphan);
    }
    Ok((section, harmed))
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
    let plan = preview.plan(service, &Desired::of(service, options)).await?;
    // To a token without their scope, the listing shows no firewalls, and the ports would look open to everyone.
    Resolver::new(&preview.cache, &Vec::new).read_firewalls(service, &plan.balancer.into_iter().collect()).await?;
    let explanation = Explanation::new(service, options, &preview.cache.account(), preview.members.values(), &plan);
    Ok(format.render(&explanation, Explanation::text).into())
}
