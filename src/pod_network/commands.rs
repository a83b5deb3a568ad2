//! What the pod network's controllers would do, for `plan` and `explain`.

use std::{collections::BTreeMap, sync::Arc};

use ipnet::{IpNet, Ipv4Net};

use super::{
    controller::{VpcCache, ipv6_block},
    model::Holder,
    rules::{
        BlockSizes, NoBlock, NoRoute, PodNetwork, Pool, Seniority,
        routes::{Demand, Resident, Route, Router},
    },
};
use crate::{
    commands::{
        dry_run::{DryRun, Error},
        section::{Action, Row, Section},
    },
    inventory::Stamp,
    linode::Lane,
    model::{InstanceId, Interfaces, Node, Provider, node::NetworkCondition, risk::Risk},
    nodes::controller::{Assessment, Outcome},
};

/// A Node that is initialized, or would be.
struct PlannedNode<'a> {
    node: &'a Node,
    instance: InstanceId,
    /// `None` unless the run has assessed the Node and accepts it.
    interfaces: Option<Interfaces>,
    /// That of its instance, if the run has read it.
    label: Option<Arc<str>>,
    is_assessed: bool,
    /// Its own, or the one that it would be given.
    pod_cidr: Option<Ipv4Net>,
}

/// Each is `None` while its controller is off.
#[derive(Default)]
pub struct Preview {
    pub pod_cidrs: Option<Section>,
    pub routes: Option<Section>,
}

impl Preview {
    pub async fn of(run: &DryRun) -> Result<Self, Error> {
        let Some(network) = run.rules.pod_network else { return Ok(Self::default()) };
        let assessed = run.results().filter_map(|(node, assessment)| member(run, node, Some(assessment)));
        let mut members: Vec<_> = assessed.chain(run.others().filter_map(|node| member(run, node, None))).collect();
        members.sort_by_key(|member| (member.node.created, &member.node.name));

        let vpc_cache = VpcCache::new(run.inventory.clone(), run.rules.policy.clone());
        let subnets = members.iter().filter_map(|member| member.interfaces.as_ref()).flat_map(Interfaces::subnets);
        vpc_cache.add_vpcs_of_node(subnets.map(|subnet| subnet.vpc));
        run.reading(vpc_cache.refresh(Stamp::ANY, Lane::FollowUp)).await?;

        let mut preview = Self::default();
        if let Some(sizes) = network.allocation {
            preview.pod_cidrs = Some(allocate(run, &vpc_cache, network, sizes, &mut members).await?);
        }
        if network.routes {
            let router =
                Router { cluster: network.cluster_cidr, policy: &run.rules.policy, survey: &vpc_cache.survey() };
            preview.routes = Some(route(run, &router, &members));
        }
        Ok(preview)
    }

    pub fn into_sections(self) -> impl Iterator<Item = Section> {
        self.pod_cidrs.into_iter().chain(self.routes)
    }

    /// For the one Node of `explain`, as (heading, text).
    pub fn lines(self, node: &Node) -> Vec<(&'static str, String)> {
        let mut lines = Vec::new();
        if self.pod_cidrs.is_none() && self.routes.is_none() {
            return lines;
        }
        let of_rows = |rows: Vec<Row>| rows.into_iter().flat_map(|row| row.changes.into_iter().chain(row.problems));
        let mut blocks: Vec<_> = self.pod_cidrs.into_iter().flat_map(|section| of_rows(section.rows)).collect();
        if blocks.is_empty() {
            blocks.push(if node.pod_cidrs.is_empty() { "none".into() } else { list(&node.pod_cidrs) });
        }
        lines.extend(blocks.into_iter().map(|text| ("Pod CIDRs", text)));
        if let Some(Section { rows, unchanged, .. }) = self.routes {
            if rows.is_empty() {
                let is_routed = unchanged > 0 && node.ipv4_pod_cidr().is_some();
                let text = if is_routed { "the VPC interface has the range" } else { "none is due" };
                lines.push(("Route", text.into()));
            }
            lines.extend(of_rows(rows).map(|text| ("Route", text)));
        }
        lines
    }
}

fn member<'a>(run: &DryRun, node: &'a Node, assessment: Option<&Assessment>) -> Option<PlannedNode<'a>> {
    let accepted = assessment.filter(|assessment| matches!(assessment.outcome, Outcome::Accepted { .. }));
    let instance = match (&node.provider, assessment.map(|assessment| &assessment.outcome)) {
        (_, Some(Outcome::Delete(_) | Outcome::Gone | Outcome::Kept(..))) => return None,
        (Provider::Linode(id), _) if !node.is_new() => *id,
        _ => accepted?.matched?.0,
    };
    let interfaces = accepted.and_then(|accepted| run.with_machine(accepted, |machine| machine.interfaces.clone()));
    let label =
        assessment.and_then(|assessment| run.with_machine(assessment, |machine| machine.instance.label.clone()));
    Some(PlannedNode {
        node,
        instance,
        interfaces,
        label,
        is_assessed: assessment.is_some(),
        pod_cidr: node.ipv4_pod_cidr(),
    })
}

async fn allocate(
    run: &DryRun,
    vpc_cache: &VpcCache,
    network: PodNetwork,
    sizes: BlockSizes,
    members: &mut [PlannedNode<'_>],
) -> Result<Section, Error> {
    let mut section = Section::new("Pod CIDRs", "Node");
    let mut pool = Pool::new(network.cluster_cidr, sizes.ipv4);
    for cidr in run.results().map(|(node, _)| node).chain(run.others()).filter_map(Node::ipv4_pod_cidr) {
        pool.hold(cidr);
    }
    for member in members.iter_mut().filter(|member| member.is_assessed) {
        let needs_blocks = member.node.pod_cidrs.is_empty() && !member.node.deleting;
        let Some(interfaces) = member.interfaces.as_ref().filter(|_| needs_blocks) else {
            section.unchanged += 1;
            continue;
        };
        let mut ipv6 = Ok(None);
        if let Some(size) = sizes.ipv6 {
            let block = ipv6_block(Some(&run.linode), vpc_cache, &run.rules.policy, member.instance, interfaces, size);
            ipv6 = block.await?.map(Some).ok_or(NoBlock::NoIpv6Range(member.instance));
        }
        let blocks = ipv6.and_then(|ipv6| {
            member.pod_cidr = pool.take(|block| vpc_cache.obstacle(block));
            let ipv4 = member.pod_cidr.ok_or(NoBlock::Exhausted { cluster: network.cluster_cidr, size: sizes.ipv4 })?;
            Ok([ipv4.into()].into_iter().chain(ipv6.map(IpNet::V6)).collect::<Vec<_>>())
        });
        let name = member.node.name.to_string();
        section.rows.push(match blocks {
            Ok(blocks) => Row::new(name, Action::Create, vec![format!("set to {}", list(&blocks))], vec![]),
            Err(why) => Row::new(name, Action::Refuse, vec![], vec![why.message()]),
        });
    }
    section.rows.sort_by(|one, other| one.name.cmp(&other.name));
    Ok(section)
}

fn route(run: &DryRun, router: &Router<'_>, members: &[PlannedNode<'_>]) -> Section {
    let mut seniority = Seniority::default();
    for node in run.results().map(|(node, _)| node).chain(run.others()) {
        let pod_cidr = node.ipv4_pod_cidr().filter(|cidr| router.cluster.contains(cidr));
        seniority.set(&node.name, pod_cidr.map(|cidr| (cidr, node.created)));
    }
    let mut demands = BTreeMap::<_, Demand>::new();
    for member in members {
        let demand = demands.entry(member.instance).or_default();
        let name = member.node.name.clone();
        demand.nodes.push(Resident { older: seniority.older_than(&name), name, pod_cidr: member.pod_cidr });
        demand.label = demand.label.take().or(member.label.clone());
    }
    let mut section = Section::new("Routes", "Node");
    for member in members.iter().filter(|member| member.is_assessed) {
        match route_row(router, &demands, member) {
            Some(row) => section.rows.push(row),
            None => section.unchanged += 1,
        }
    }
    section.rows.sort_by(|one, other| one.name.cmp(&other.name));
    section
}

fn route_row(router: &Router<'_>, demands: &BTreeMap<InstanceId, Demand>, member: &PlannedNode<'_>) -> Option<Row> {
    let demand = &demands[&member.instance];
    let plan = router.plan(member.instance, demand);
    let mut changes: Vec<_> = plan.edits.iter().map(|edit| format!("Linode {}, {edit}", member.instance)).collect();
    let mut problems = Vec::new();
    let mut action = Action::Update;
    let is_given_up = |holder, range| demands.get(&holder).is_some_and(|other| other.may_reject(range, router.cluster));
    match demand.pod_cidrs().zip(plan.routes).find(|(cidr, _)| Some(*cidr) == member.pod_cidr) {
        Some((_, Route::ToAdd)) => action = Action::Create,
        Some((cidr, Route::Missing(NoRoute::InUse { network, holder: Holder::Instance(holder) })))
            if is_given_up(holder, network) =>
        {
            action = Action::Create;
            changes.push(format!("Linode {}: range {cidr} on, once it is off Linode {holder}", member.instance));
        }
        Some((cidr, Route::Missing(why))) => {
            problems.push(why.message(cidr));
            if !why.is_outside() {
                action = Action::Refuse;
            } else if changes.is_empty() {
                action = Action::Warn;
            }
        }
        Some((_, Route::Present)) if member.node.network != NetworkCondition::Available => {
            changes.push("the range is there; condition NetworkUnavailable becomes False".into());
        }
        _ => {}
    }
    let has_news = !changes.is_empty() || !problems.is_empty();
    let removed = plan.edits.iter().flat_map(|edit| edit.removed().collect::<Vec<_>>());
    let risks = removed.map(|range| Risk::deletion(format!("range {range} on Linode {}", member.instance))).collect();
    has_news.then(|| Row { risks, ..Row::new(member.node.name.to_string(), action, changes, problems) })
}

fn list(blocks: &[IpNet]) -> String {
    blocks.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")
}
