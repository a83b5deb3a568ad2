//! Taking a NodeBalancer into service: tag it, get it ready, and only then publish it. Or undo all that.

use super::{
    FirewallRef, Need, Plan, PortWrite, Scene, Transfer, Write, labels,
    ownership::{self, Held, Ownership},
    partial, serving,
};
use crate::load_balancers::model::{Backend, Details, Origin};

/// Changes whose a NodeBalancer is, and leaves its other tags.
pub(super) fn transfer(balancer: Held<'_>, transfer: Transfer) -> Write {
    let others = balancer.tags.iter().filter(|tag| !labels::is_ownership_tag(tag)).cloned();
    Write::Transfer { balancer: balancer.right(), tags: others.chain(transfer.tags()).collect(), transfer }
}

/// The tag comes before any other write, so that a cluster which had the NodeBalancer before stops writing to it.
pub(super) fn adopt(scene: &Scene<'_>, balancer: Held<'_>, plan: &mut Plan) {
    plan.marks.finalizer = true;
    plan.add_chain(vec![transfer(balancer, Transfer::Adopt { tag: labels::held_by(scene.service) })]);
}

/// The Service stays on the NodeBalancer that it has until the target has every port, behind its firewall.
pub(super) fn advance(scene: &Scene<'_>, ownership: &Ownership<'_>, target: Held<'_>, plan: &mut Plan) {
    // Both NodeBalancers could pick the same spare firewall or label.
    if plan.writes().any(Write::concerns_firewall) {
        return;
    }
    // Its firewall may be newer than the last listing, since nothing followed its events before it was adopted.
    plan.needs.insert(Need::Firewalls);
    // What its last holder recorded says nothing of this Service's ports and backends.
    let is_presumed =
        |details: &Details| details.origin != Origin::Read || details.configs.values().any(|it| !it.has_all_backends);
    if scene.account.details.get(&target.id).is_some_and(is_presumed) {
        partial::whole(scene, target.id, plan);
        return;
    }
    let earlier_chains = plan.chains.len();
    let all_open = serving::converge(scene, ownership, target, plan);
    let record = &mut plan.marks.record;
    let writes = &plan.chains[earlier_chains..];
    if all_open && writes.is_empty() {
        record.leaving.extend(ownership.serving.map(|old| old.id));
        record.leaving.remove(&target.id);
        record.id = Some(target.id);
        record.label = None;
        record.backends = None;
        record.ports.clear();
        record.target = None;
        plan.marks.ingress = serving::ingress(scene, &target);
    } else if let Some(recorded) = &mut record.target {
        for write in writes.iter().flatten() {
            if let Write::Port { port, write: PortWrite::Open(_), .. } = write {
                recorded.opened.insert(*port);
            }
        }
    }
}

/// Takes what is ours off the target of a move that was called off. The firewall stays for as long as any backend.
pub(super) fn undo(scene: &Scene<'_>, ownership: &Ownership<'_>, plan: &mut Plan) {
    let Some(target) = ownership.abandoned else { return };
    let Some(details) = partial::whole(scene, target.id, plan) else { return };
    plan.needs.extend([Need::Balancers, Need::Firewalls]);
    let mut chain = withdrawal(scene, ownership, target, details);
    if chain.is_empty() {
        // One that came with the target still guards the backends that did.
        let is_empty = details.backends().next().is_none();
        let going =
            ownership.firewalls_on(target).filter(|(_, it)| is_empty || labels::is_for(&it.label, scene.service));
        chain.extend(going.map(|(own, _)| Write::DeleteFirewall(own)));
        let users = scene.account.firewalls_of(target.id).filter(|firewall| !ownership.is_own(firewall));
        let (ours, staying): (Vec<_>, Vec<_>) = users.partition(|firewall| ownership.may_detach(firewall));
        if !ours.is_empty() {
            let staying = staying.iter().map(|firewall| FirewallRef::Existing(firewall.id));
            chain.push(Write::ReplaceFirewalls(target.right(), staying.collect()));
        }
        // Under its own label the Service would hold it again.
        let release = labels::is_for(&target.label, scene.service);
        if release || labels::is_tagged_for(&target, scene.service) {
            chain.push(transfer(target, Transfer::Abandon { release }));
        }
    }
    if chain.is_empty() {
        plan.marks.record.target = None;
    }
    plan.add_chain(chain);
}

/// Closes the ports that we opened, and takes our backends off the others.
fn withdrawal(scene: &Scene<'_>, ownership: &Ownership<'_>, target: Held<'_>, details: &Details) -> Vec<Write> {
    let is_ours = |backend: &&Backend| {
        scene.service.has_node_port(backend.port) || ownership::is_node(scene, &target, details, backend)
    };
    let mut writes = Vec::new();
    for (&port, config) in &details.configs {
        let on_port = |write| Write::Port { balancer: target.right(), port, write };
        if ownership.record.target.as_ref().is_some_and(|recorded| recorded.opened.contains(&port)) {
            writes.push(on_port(PortWrite::Close));
        } else {
            let remove = |backend: &Backend| on_port(PortWrite::Remove { backend: backend.clone(), replaced: false });
            writes.extend(config.backends.iter().filter(is_ours).map(remove));
        }
    }
    writes
}
