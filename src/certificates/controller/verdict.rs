//! Gathers facts that are new enough for one request, and hands them to the rules.

use std::time::Duration;

use crate::{
    certificates::rules::{Applicant, Application, Holdings, Objection, judge},
    inventory::{MissingRead, Stamp},
    runtime::term::Shared,
};

/// Between two reads of one instance, so that a flood of requests cannot use up the rate limit.
const READ_INTERVAL: Duration = Duration::from_secs(1);

pub enum Verdict {
    Approve,
    Object(Objection),
    /// Make this read first, but no sooner than `after` from now.
    Read {
        lack: MissingRead,
        after: Duration,
    },
}

pub fn of(application: &Application, arrived: Stamp, holdings: &Holdings, shared: &Shared) -> Verdict {
    let contents = match &application.contents {
        Ok(contents) => contents,
        Err(objection) => return Verdict::Object(objection.clone()),
    };
    let nodes = shared.nodes.all();
    let Some(known) = application.node.as_ref().and_then(|name| nodes.get(name)) else {
        return Verdict::Object(Objection::NoNode);
    };
    let Some(settled) = known.settled().filter(|_| known.is_current) else {
        return Verdict::Object(Objection::NoInstance);
    };

    // A released public address goes to a stranger, and the event that tells of it may be late or lost.
    let store = shared.inventory.store();
    let id = settled.instance.id;
    let instance = match store.instance(id, arrived) {
        Ok(fact) => fact.value.as_ref(),
        Err(lack) => {
            let age = store.instance(id, Stamp::ANY).map(|last| shared.inventory.now().since(last.asked));
            return Verdict::Read { lack, after: READ_INTERVAL.saturating_sub(age.unwrap_or(READ_INTERVAL)) };
        }
    };
    // The Node controller may have yet to take in what was just read or outdated.
    let interfaces = store.wiring(id, Stamp::ANY).ok().map(|wiring| &wiring.value.interfaces);
    if instance != Some(&settled.instance) || interfaces != Some(&settled.interfaces) {
        return Verdict::Object(Objection::NoInstance);
    }

    let policy = &shared.settings.rules.policy;
    let listed = store.last_vpcs().into_iter().flat_map(|listing| listing.vpcs_of(id));
    let mut vpcs = settled.interfaces.subnets().map(|subnet| subnet.vpc).chain(listed);
    let in_named_vpc = policy.vpcs.is_empty() || vpcs.any(|vpc| policy.vpc_rank(vpc, store.vpc_names()).is_some());
    let applicant = Applicant { node: &known.node, instance: &settled.instance, choice: &settled.choice, in_named_vpc };
    match judge(contents, applicant, holdings, policy) {
        Ok(()) => Verdict::Approve,
        Err(objection) => Verdict::Object(objection),
    }
}
