//! The writes that put the right firewall on a NodeBalancer, and touch no other.

use std::collections::BTreeSet;

use super::{
    FirewallRef, OwnFirewallId, Problem, Reason, Scene, Write,
    desired::Access,
    labels, other_firewalls,
    ownership::{self, Held, Ownership},
};
use crate::load_balancers::model::{BalancerId, Filter, Firewall, FirewallId, NewFirewall, PortKey};

/// What a Service's NodeBalancer should be behind.
pub(super) enum Goal {
    /// Unreadable, or past Linode's limits.
    Unknown,
    Open,
    Users(FirewallId),
    Own(Filter),
}

impl Goal {
    pub fn new(
        scene: &Scene<'_>,
        balancer: Option<BalancerId>,
        ports: BTreeSet<PortKey>,
        problems: &mut Vec<Problem>,
    ) -> Self {
        let filter = match &scene.desired.access {
            None => return Self::Unknown,
            Some(Access::Open) => return Self::Open,
            Some(Access::Firewall(id)) => return Self::users(scene, *id, balancer, problems),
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
        if scene.desired.is_private {
            problems.push(Problem::new(
                Reason::SettingIgnored,
                "Linode does not document that a firewall filters a frontend in a VPC. Test it from an address that \
                 should be shut out",
            ));
        }
        Self::Own(filter)
    }

    /// Changes the goal so that it may be written while ports that are to close are still open, if that can be done.
    /// A source that was removed is then shut out even if they never close, as under a lock.
    pub fn shield(&mut self, closing: &[PortKey]) -> bool {
        match self {
            Self::Unknown | Self::Open => false,
            Self::Users(_) => true,
            Self::Own(filter) => {
                let shielding = filter.clone().shutting(closing.iter().copied().collect());
                let fits = shielding.rule_count() <= Filter::MAX_RULES;
                if fits {
                    *filter = shielding;
                }
                fits
            }
        }
    }

    fn users(scene: &Scene<'_>, id: FirewallId, balancer: Option<BalancerId>, problems: &mut Vec<Problem>) -> Self {
        let is_attached = |firewall: &&Firewall| balancer.is_some_and(|id| firewall.balancers.contains(&id));
        if let Some(firewall) = scene.account.firewalls.get(&id).filter(|firewall| !is_attached(firewall))
            && let Some(owner) = ownership::other_owner(scene, firewall)
        {
            problems.push(not_applied(format!(
                "{firewall} was made for {owner}, which could no longer change or delete it. Use firewall-acl, or \
                 name a firewall of your own in firewall-id"
            )));
            return Self::Unknown;
        }
        Self::Users(id)
    }
}

/// Gets an unattached firewall ready. One that an interrupted attempt left behind is used again.
pub(super) fn prepare(
    scene: &Scene<'_>,
    ownership: &Ownership<'_>,
    filter: &Filter,
    writes: &mut Vec<Write>,
) -> FirewallRef {
    if let Some((own, spare)) = ownership.spare_firewalls().next() {
        writes.extend(mend(own, spare, filter));
        return FirewallRef::Existing(spare.id);
    }
    let is_free = |label: &String| scene.account.firewalls.values().all(|firewall| firewall.label != *label);
    let label = labels::for_firewall(scene.service, scene.options).find(is_free).unwrap_or_default();
    let tags = scene.desired.first_tags(scene.options);
    writes.push(Write::CreateFirewall(NewFirewall { label: label.clone(), tags, filter: filter.clone() }));
    FirewallRef::New(label)
}

fn mend(own: OwnFirewallId, firewall: &Firewall, filter: &Filter) -> Vec<Write> {
    let mut writes = Vec::new();
    if firewall.filter.as_ref() != Some(filter) {
        writes.push(Write::SetRules(own, filter.clone()));
    }
    if !firewall.enabled {
        writes.push(Write::EnableFirewall(own));
    }
    writes
}

/// The writes for an existing NodeBalancer, in order. An error means that it cannot be protected as asked.
pub(super) fn writes(
    scene: &Scene<'_>,
    ownership: &Ownership<'_>,
    balancer: Held<'_>,
    goal: &Goal,
) -> Result<Vec<Write>, Problem> {
    let attached = Vec::from_iter(scene.account.firewalls_of(balancer.id));
    let mut writes = Vec::new();

    let gives_way =
        |firewall: &Firewall| ownership.may_detach(firewall) || other_firewalls::is_default(scene, firewall);
    let present = match goal {
        Goal::Unknown => return Ok(writes),
        Goal::Open => None,
        Goal::Users(id) => attached.iter().find(|firewall| firewall.id == *id),
        Goal::Own(filter) => attached.iter().find(|firewall| {
            let is_equal = firewall.marked && firewall.filter.as_ref() == Some(filter);
            ownership.is_own(firewall) || (is_equal && !ownership.may_detach(firewall))
        }),
    };
    let wanted = match (goal, present) {
        (Goal::Open | Goal::Unknown, _) => None,
        (Goal::Own(filter), Some(firewall)) => {
            match ownership.firewalls_on(balancer).find(|(own, _)| own.id() == firewall.id) {
                Some((own, _)) => writes = mend(own, firewall, filter),
                None if firewall.enabled && firewall.filter.as_ref() == Some(filter) => {}
                None => return Err(not_applied(format!("{firewall} protects other things too. Detach it from them"))),
            }
            Some(FirewallRef::Existing(firewall.id))
        }
        (_, None) if let Some(foreign) = attached.iter().find(|firewall| !gives_way(firewall)) => {
            return Err(not_applied(format!(
                "Linode allows a NodeBalancer one firewall, and {foreign} was attached by someone else. Detach it, \
                 or name it in firewall-id"
            )));
        }
        (Goal::Users(id), _) => Some(FirewallRef::Existing(*id)),
        (Goal::Own(filter), None) => Some(prepare(scene, ownership, filter, &mut writes)),
    };

    let is_wanted = |id: FirewallId| wanted == Some(FirewallRef::Existing(id));
    let (going, staying): (Vec<&Firewall>, Vec<_>) =
        attached.iter().partition(|firewall| ownership.may_detach(firewall) && !is_wanted(firewall.id));
    // During a move, a spare one is for the target.
    let spares = ownership.spare_firewalls().filter(|_| ownership.target.is_none_or(|target| target == balancer));
    let own = ownership.firewalls_on(balancer).chain(spares).map(|(own, _)| own);
    let obsolete = Vec::from_iter(own.filter(|own| !is_wanted(own.id())));
    match wanted.clone().filter(|_| present.is_none()) {
        Some(firewall) if attached.is_empty() => writes.push(Write::AttachFirewall(balancer.right(), firewall)),
        Some(firewall) => writes.push(Write::ReplaceFirewalls(balancer.right(), vec![firewall])),
        // Deleting a firewall detaches it.
        None if going.iter().all(|firewall| obsolete.iter().any(|own| own.id() == firewall.id)) => {}
        None => {
            let staying = staying.iter().map(|firewall| FirewallRef::Existing(firewall.id));
            writes.push(Write::ReplaceFirewalls(balancer.right(), staying.collect()));
        }
    }
    writes.extend(obsolete.into_iter().map(Write::DeleteFirewall));
    Ok(writes)
}

fn not_applied(cause: impl std::fmt::Display) -> Problem {
    Problem::new(
        Reason::FirewallNotApplied,
        format!("access is not restricted as asked, and no new port opens: {cause}"),
    )
}
