//! A lock that forbids the deletion of ports and backends too. Only an administrator of the account can lift it.

use super::{Need, Plan, PortWrite, Problem, Reason, Write};
use crate::load_balancers::model::{Balancer, Lock};

/// Leaves out the writes that Linode would refuse, and those that depend on them.
pub(super) fn hold_back(balancer: &Balancer, chains: &mut [Vec<Write>], plan: &mut Plan) {
    if balancer.lock != Lock::WithParts {
        return;
    }
    let mut first_forbidden = None;
    for chain in chains {
        let mut left_out: Vec<Write> = Vec::new();
        chain.retain(|write| {
            let is_forbidden = matches!(write, Write::Port { write: PortWrite::Close | PortWrite::Remove { .. }, .. });
            if !is_forbidden && !left_out.iter().any(|earlier| write.depends_on(earlier)) {
                return true;
            }
            left_out.push(write.clone());
            false
        });
        first_forbidden = first_forbidden.or(left_out.into_iter().next());
    }
    if let Some(write) = first_forbidden {
        // No event that we follow says that a lock has been lifted.
        plan.needs.insert(Need::Balancers);
        plan.awaits_silent_change = true;
        let message = format!(
            "cannot {write}: {balancer} has the lock cannot_delete_with_subresources. Have an administrator replace it \
             with cannot_delete"
        );
        plan.problems.push(Problem::new(Reason::NodeBalancerLocked, message));
    }
}
