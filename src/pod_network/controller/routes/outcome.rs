//! What follows from a look at an instance: Events, conditions, and whether to try again.

use std::collections::BTreeMap;

use ipnet::Ipv4Net;

use super::{Controller, Look};
use crate::{
    kubernetes::Notice,
    linode::Error,
    model::InstanceId,
    pod_network::{
        controller::{
            ranges::{Changes, Outcome, Writes},
            shared_among,
        },
        model::Holder,
        rules::{
            Damage, NoRoute,
            routes::{Demand, Route},
        },
    },
};

/// For this many tries, a range that we are about to remove elsewhere is no cause for alarm.
const HAND_OVER_TRIES: u32 = 3;

impl Controller<'_> {
    pub(super) fn finish(&mut self, id: InstanceId, demand: &Demand, result: Result<Outcome, Error>) {
        self.announce_changes(id);
        let tries = self.queue.failures(&id);
        let retry = match result {
            // Nothing can be removed from it. The next survey confirms that it is gone.
            Err(Error::NotFound) if demand.nodes.is_empty() => None,
            Err(error) => Some(self.read_failed(id, &error, tries)),
            Ok(outcome) => self.report(id, demand, &outcome, tries),
        };
        let Some(tracked) = self.instances.get_mut(&id) else { return self.queue.done(id) };
        if let Some(retry) = retry {
            tracked.due = Some(Look::Read);
            let stuck = if retry == Retry::NeedsSomeone { self.queue.failing().len() } else { 0 };
            self.queue.failed_with(id, shared_among(stuck));
            return;
        }
        if tracked.nodes.is_empty() && tracked.departed.is_empty() {
            self.instances.remove(&id);
        }
        self.queue.done(id);
    }

    fn announce_changes(&mut self, id: InstanceId) {
        let Changes { added, mut removed } = self.writer.take_changes(id);
        // It has only moved to another interface.
        removed.retain(|range| !added.contains(range));
        for name in self.instances.get(&id).into_iter().flat_map(|tracked| &tracked.nodes) {
            let Some(member) = self.members.get_mut(name) else { continue };
            member.was_added_by_us |= member.node.ipv4_pod_cidr().is_some_and(|cidr| added.contains(&cidr));
            for range in &removed {
                let note = format!(
                    "Removed range {range} from Linode {id}: it lies in --cluster-cidr, and is not the Node's pod CIDR."
                );
                self.shared.recorder.record(Notice::warning(&*member.node, "RangeRemoved", &note));
            }
        }
    }

    fn read_failed(&mut self, id: InstanceId, error: &Error, tries: u32) -> Retry {
        if *error == Error::NotFound {
            return Retry::Soon;
        }
        if (tries + 1).is_power_of_two() {
            tracing::warn!(%error, "cannot read the VPC ranges of Linode {id}; retrying");
        }
        for name in &self.instances[&id].nodes {
            let Some(member) = self.members.get_mut(name).filter(|member| member.is_unexplained()) else { continue };
            member.count_as_unrouted(&self.shared.metrics.pod_network);
            let note = format!("The pod CIDR's route cannot be checked, because the VPC could not be read: {error}.");
            self.problems.set(name.clone(), [Notice::warning(&*member.node, "LinodeUnavailable", &note)]);
        }
        Retry::Soon
    }

    fn report(&mut self, id: InstanceId, demand: &Demand, outcome: &Outcome, tries: u32) -> Option<Retry> {
        let mut retry = match &outcome.writes {
            Writes::Finished | Writes::Failed { why: NoRoute::WritesStopped(_), .. } => None,
            Writes::Postponed | Writes::Failed { is_lasting: false, .. } => Some(Retry::Soon),
            Writes::Failed { .. } => Some(Retry::NeedsSomeone),
        };
        let mut routes = BTreeMap::new();
        for (cidr, route) in demand.pod_cidrs().zip(&outcome.routes) {
            let leaving =
                held_elsewhere(route).filter(|(holder, range)| self.demand(*holder).may_reject(*range, self.cluster));
            match (leaving, route) {
                (Some((holder, _)), _) if tries < HAND_OVER_TRIES => {
                    if tries == 0 && self.queue.failures(&holder) == 0 {
                        self.look_at(holder, Look::Read);
                    }
                    retry = Some(Retry::Soon);
                    continue;
                }
                (_, Route::Missing(why)) if why.may_end_unannounced() => retry = retry.or(Some(Retry::NeedsSomeone)),
                _ => {}
            }
            routes.insert(cidr, route);
        }

        let tracked = self.instances.get_mut(&id)?;
        let mut about_instance = Vec::from_iter(self.writer.damage_to(id).map(|it| (Damage::REASON, it.to_string())));
        match &outcome.writes {
            Writes::Finished => tracked.departed.retain(|node| !demand.departed.contains(node)),
            Writes::Failed { why, .. } if !outcome.routes.contains(&Route::Missing(why.clone())) => {
                let note = format!("A stale range could not be removed from Linode {id}: {}.", why.cause());
                if tracked.nodes.is_empty() && (tries + 1).is_power_of_two() {
                    tracing::warn!("{note}");
                }
                about_instance.push(("RangeNotRemoved", note));
            }
            _ => {}
        }
        for name in &tracked.nodes {
            let Some(member) = self.members.get_mut(name) else { continue };
            if let Some(route) = member.node.ipv4_pod_cidr().and_then(|cidr| routes.get(&cidr)) {
                member.set_route((*route).clone(), &self.shared.metrics.pod_network);
                self.conditions.want(name, member.condition());
            }
            let others = about_instance.iter().map(|(reason, note)| Notice::warning(&*member.node, reason, note));
            let own = member.notice(self.seniority.older_than(name));
            self.problems.set(name.clone(), others.chain(own));
        }
        retry
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Retry {
    Soon,
    /// It is unlikely to work until somebody changes something.
    NeedsSomeone,
}

pub(super) fn held_elsewhere(route: &Route) -> Option<(InstanceId, Ipv4Net)> {
    match route {
        Route::Missing(NoRoute::InUse { network, holder: Holder::Instance(holder) }) => Some((*holder, *network)),
        _ => None,
    }
}
