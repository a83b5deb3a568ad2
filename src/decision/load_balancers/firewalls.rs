//! The writes that put the right firewall on a NodeBalancer, and touch no other.

use std::collections::BTreeSet;

use super::{FirewallRef, Problem, Reason, Scene, Write, identity, wish::Access};
use crate::model::balancing::{BalancerId, Filter, Firewall, FirewallId, NewFirewall, PortKey};

/// What a Service's NodeBalancer should be behind.
pub(super) enum Goal {
    /// Unreadable, or past Linode's limits.
    Unknown,
    Open,
    Users(FirewallId),
    Own(Filter),
}

impl Goal {
    pub fn new(scene: &Scene<'_>, ports: BTreeSet<PortKey>, problems: &mut Vec<Problem>) -> Self {
        let filter = match &scene.wish.access {
            None => return Self::Unknown,
            Some(Access::Open) => return Self::Open,
            Some(Access::Firewall(id)) => return Self::Users(*id),
            Some(Access::List(mode, sources)) => Filter::new(*mode, ports, sources.clone()),
        };
        if filter.rule_count() > Filter::MAX_RULES {
            let message = format!(
                "{} sources on {} ports need {} firewall rules. Linode allows {}, each of {} sources and {} ports. \
                 Shorten the list",
                filter.sources.len(),
                filter.ports.len(),
                filter.rule_count(),
                Filter::MAX_RULES,
                Filter::SOURCES_PER_RULE,
                Filter::PORTS_PER_RULE,
            );
            problems.push(Problem::new(Reason::FirewallNotApplied, message));
            return Self::Unknown;
        }
        if filter.ports.iter().any(|port| port.udp) {
            problems.push(Problem::new(
                Reason::SettingIgnored,
                "the firewall has rules for UDP, but Linode does not document that it filters a NodeBalancer's UDP. \
                 Test it from an address that should be shut out",
            ));
        }
        Self::Own(filter)
    }
}

/// Whether we or the Go CCM made this firewall for the Service, whose NodeBalancers are `held`.
pub(super) fn is_own(scene: &Scene<'_>, firewall: &Firewall, held: &[BalancerId]) -> bool {
    let record = &scene.service.marks.record;
    let is_users =
        scene.wish.access == Some(Access::Firewall(firewall.id)) || record.attached_firewalls.contains(&firewall.id);
    // An unreadable `firewall-id` may be meant for this one.
    let may_be_users = scene.wish.access.is_none() && scene.service.annotations.contains_key("firewall-id");
    let inherited = firewall.marked && !may_be_users && !firewall.balancers.is_empty() && firewall.protects_only(held);
    !is_users
        && (inherited
            || record.own_firewalls.contains(&firewall.id)
            || identity::has_label_of(&firewall.label, scene.service))
}

/// Those of the Service's own that protect nothing but `balancers`, if anything.
pub(super) fn own_on<'a>(scene: &Scene<'a>, balancers: &[BalancerId]) -> Vec<&'a Firewall> {
    let all = scene.account.firewalls.values();
    all.filter(|firewall| firewall.protects_only(balancers) && is_own(scene, firewall, balancers)).collect()
}

/// Gets an unattached firewall ready. One that an interrupted attempt left behind is used again.
pub(super) fn prepare(
    scene: &Scene<'_>,
    filter: &Filter,
    balancer: Option<BalancerId>,
    writes: &mut Vec<Write>,
) -> FirewallRef {
    if let Some(spare) = own_on(scene, &[]).first() {
        writes.extend(mend(spare, filter));
        return FirewallRef::Existing(spare.id);
    }
    let [first, second] = identity::firewall_labels(scene.service, scene.options, balancer);
    let label = if scene.account.firewalls.values().any(|taken| taken.label == first) { second } else { first };
    let tags = scene.wish.tags.clone().unwrap_or_else(|| scene.options.common_tags().map(String::from).collect());
    writes.push(Write::CreateFirewall(NewFirewall { label: label.clone(), tags, filter: filter.clone() }));
    FirewallRef::New(label)
}

fn mend(firewall: &Firewall, filter: &Filter) -> Vec<Write> {
    let mut writes = Vec::new();
    if firewall.filter.as_ref() != Some(filter) {
        writes.push(Write::SetRules(firewall.id, filter.clone()));
    }
    if !firewall.enabled {
        writes.push(Write::EnableFirewall(firewall.id));
    }
    writes
}

/// The writes for an existing NodeBalancer, in order. An error means that it cannot be protected as asked.
pub(super) fn writes(scene: &Scene<'_>, balancer: BalancerId, goal: &Goal) -> Result<Vec<Write>, Problem> {
    let attached = Vec::from_iter(scene.account.firewalls_of(balancer));
    let recorded = &scene.service.marks.record.attached_firewalls;
    let own = |firewall: &Firewall| is_own(scene, firewall, &[balancer]);
    let detachable = |firewall: &Firewall| own(firewall) || recorded.contains(&firewall.id);
    let mut writes = Vec::new();

    let present = match goal {
        Goal::Unknown => return Ok(writes),
        Goal::Open => None,
        Goal::Users(id) => attached.iter().find(|firewall| firewall.id == *id),
        Goal::Own(filter) => attached.iter().find(|firewall| {
            own(firewall) || (firewall.marked && !detachable(firewall) && firewall.filter.as_ref() == Some(filter))
        }),
    };
    let wanted = match (goal, present) {
        (Goal::Open | Goal::Unknown, _) => None,
        (Goal::Own(filter), Some(firewall)) => {
            writes = mend(firewall, filter);
            if !writes.is_empty() && !firewall.protects_only(&[balancer]) {
                return Err(not_applied(format!("{firewall} protects other things too. Detach it from them")));
            }
            Some(FirewallRef::Existing(firewall.id))
        }
        (_, None) if !attached.iter().all(|firewall| detachable(firewall)) => {
            let foreign = Vec::from_iter(attached.iter().filter(|firewall| !detachable(firewall)));
            return Err(not_applied(format!(
                "Linode allows a NodeBalancer one firewall, and {} was attached by someone else. Detach it, or name \
                 it in firewall-id",
                foreign[0]
            )));
        }
        (Goal::Users(id), _) => Some(FirewallRef::Existing(*id)),
        (Goal::Own(filter), None) => Some(prepare(scene, filter, Some(balancer), &mut writes)),
    };

    let is_wanted = |firewall: &Firewall| wanted == Some(FirewallRef::Existing(firewall.id));
    let (going, staying): (Vec<&Firewall>, Vec<_>) =
        attached.iter().partition(|firewall| detachable(firewall) && !is_wanted(firewall));
    let obsolete = Vec::from_iter(own_on(scene, &[balancer]).into_iter().filter(|firewall| !is_wanted(firewall)));
    match wanted.clone().filter(|_| present.is_none()) {
        Some(firewall) if attached.is_empty() => writes.push(Write::AttachFirewall(balancer, firewall)),
        Some(firewall) => writes.push(Write::ReplaceFirewalls(balancer, vec![firewall])),
        // Deleting a firewall detaches it.
        None if going.iter().all(|firewall| obsolete.contains(firewall)) => {}
        None => {
            let staying = staying.iter().map(|firewall| FirewallRef::Existing(firewall.id));
            writes.push(Write::ReplaceFirewalls(balancer, staying.collect()));
        }
    }
    writes.extend(obsolete.iter().map(|firewall| Write::DeleteFirewall(firewall.id)));
    Ok(writes)
}

fn not_applied(cause: impl std::fmt::Display) -> Problem {
    Problem::new(
        Reason::FirewallNotApplied,
        format!("access is not restricted as asked, and no new port opens: {cause}"),
    )
}
