//! Whether a leader can do its work, and when another replica should try instead.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::{
    linode::TokenState,
    runtime::{telemetry::Impairment, term::Context},
};

const LONGEST_OUTAGE: Duration = Duration::from_secs(45);
const CHECK_INTERVAL: Duration = Duration::from_millis(500);

/// Keeps `/readyz` current, and never returns. For a replica that has nobody to hand over to.
pub async fn report(context: &Context) {
    loop {
        check(context);
        sleep(CHECK_INTERVAL).await;
    }
}

/// Keeps `/readyz` current, and returns when the term should end.
pub async fn until_cut_off(context: &Context) -> Impairment {
    let term = Instant::now();
    loop {
        // An outage may be left over from an earlier term, so each term gets its own time to try.
        if let Some(impairment) = check(context)
            && term.elapsed() >= LONGEST_OUTAGE
            && impairment.may_be_local()
        {
            return impairment;
        }
        sleep(CHECK_INTERVAL).await;
    }
}

fn check(context: &Context) -> Option<Impairment> {
    let linode = &context.linode;
    let impairment = judge(linode.unanswered_for(), context.node_outage.duration(), linode.token_state());
    context.health.set_impairment(impairment);
    impairment
}

fn judge(linode_silent_for: Duration, nodes_unwatched_for: Duration, token: TokenState) -> Option<Impairment> {
    if linode_silent_for >= LONGEST_OUTAGE {
        Some(Impairment::LinodeUnreachable)
    } else if nodes_unwatched_for >= LONGEST_OUTAGE {
        Some(Impairment::NodesUnwatched)
    } else {
        matches!(token, TokenState::Rejected | TokenState::MissingScope).then_some(Impairment::TokenRefused)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_lasting_outage_is_a_reason_to_hand_over() {
        use Impairment::{LinodeUnreachable, NodesUnwatched, TokenRefused};
        for (linode, nodes, token, expected, hands_over) in [
            (44, 44, TokenState::Unknown, None, false),
            (45, 0, TokenState::Valid, Some(LinodeUnreachable), true),
            (0, 45, TokenState::Rejected, Some(NodesUnwatched), true),
            (0, 0, TokenState::Rejected, Some(TokenRefused), false),
            (0, 0, TokenState::MissingScope, Some(TokenRefused), false),
        ] {
            let found = judge(Duration::from_secs(linode), Duration::from_secs(nodes), token);
            assert_eq!((found, found.is_some_and(Impairment::may_be_local)), (expected, hands_over));
        }
    }
}
