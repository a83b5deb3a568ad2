use std::time::Duration;

use super::*;
use crate::{
    model::{Field, InstanceId, Power, Provider, Ready},
    nodes::rules::lifecycle::{Absence, Blocker, Deletion, TokenView, is_shut_down, judge, subject},
};

const GRACE: Duration = Duration::from_secs(30);

const GONE: Absence = Absence { misses: 3, span: GRACE, announced: false, seen_earlier: false };
const SEEING: TokenView = TokenView { sees_ready_node: Some(true), missed_since: true, restricted: Some(false) };

struct Silent(Absence, TokenView);

impl Silent {
    fn outcome(&self) -> Deletion {
        judge(Ready::Unknown, self.0, self.1, GRACE)
    }
}

table! {
    two_404s_a_grace_apart_a_witness_and_a_last_404_delete: Silent(GONE, SEEING) => Deletion::Delete;
    an_early_404_confirms_nothing: Silent(Absence { span: GRACE / 2, ..GONE }, SEEING) => Deletion::Confirm;
    a_404_from_before_the_witness_is_not_the_last:
        Silent(GONE, TokenView { missed_since: false, ..SEEING }) => Deletion::NeedLastMiss;
    the_confirming_404_is_not_the_last: Silent(Absence { misses: 2, ..GONE }, SEEING) => Deletion::NeedLastMiss;
    a_delete_event_stands_in_for_the_first_404:
        Silent(Absence { misses: 2, span: Duration::ZERO, announced: true, ..GONE }, SEEING) => Deletion::Delete;
    an_unread_witness_is_asked_for: Silent(GONE, TokenView { sees_ready_node: None, ..SEEING }) => Deletion::NeedWitness;
    no_event_makes_up_for_a_witness:
        Silent(Absence { announced: true, ..GONE }, TokenView { sees_ready_node: Some(false), ..SEEING })
        => Deletion::Blocked(Blocker::NoWitness);
    an_unread_profile_is_asked_for: Silent(GONE, TokenView { restricted: None, ..SEEING }) => Deletion::NeedProfile;
    a_restricted_token_may_only_lack_a_grant:
        Silent(GONE, TokenView { restricted: Some(true), ..SEEING }) => Deletion::Blocked(Blocker::RestrictedToken);
    a_restricted_token_that_saw_the_instance_deletes:
        Silent(Absence { seen_earlier: true, ..GONE }, TokenView { restricted: Some(true), ..SEEING })
        => Deletion::Delete;
}

/// The inputs are few enough to try them all.
#[test]
fn a_node_is_deleted_exactly_when_every_condition_holds() {
    let answers = [None, Some(false), Some(true)];
    let mut absences = Vec::new();
    for (misses, seconds) in [(1, 0), (2, 0), (2, 29), (2, 30), (3, 29), (3, 30), (9, 31)] {
        for (announced, seen_earlier) in [(false, false), (false, true), (true, false), (true, true)] {
            absences.push(Absence { misses, span: Duration::from_secs(seconds), announced, seen_earlier });
        }
    }
    let mut views = Vec::new();
    for (sees_ready_node, restricted) in answers.into_iter().flat_map(|sees| answers.map(|r| (sees, r))) {
        views.extend([false, true].map(|missed_since| TokenView { sees_ready_node, missed_since, restricted }));
    }
    for ready in [Ready::True, Ready::False, Ready::Unknown] {
        for (&absence, &token) in absences.iter().flat_map(|absence| views.iter().map(move |view| (absence, view))) {
            let conditions = [
                ready == Ready::Unknown,
                (absence.announced && absence.misses >= 2) || (absence.span >= GRACE && absence.misses >= 3),
                token.sees_ready_node == Some(true) && token.missed_since,
                token.restricted == Some(false) || absence.announced || absence.seen_earlier,
            ];
            let deletes = judge(ready, absence, token, GRACE) == Deletion::Delete;
            assert_eq!(deletes, conditions == [true; 4], "{ready:?} {absence:?} {token:?}");
        }
    }
}

#[test]
fn a_grace_of_zero_still_takes_two_404s() {
    let absence = Absence { misses: 1, ..Absence::default() };
    assert_eq!(judge(Ready::Unknown, absence, SEEING, Duration::ZERO), Deletion::Confirm);
}

#[test]
fn the_shutdown_taint_needs_an_unready_node_and_an_instance_that_is_off() {
    assert_eq!(is_shut_down(Ready::Unknown, Some(Power::Off)), Some(true));
    assert_eq!(is_shut_down(Ready::False, Some(Power::Off)), Some(true));
    assert_eq!(is_shut_down(Ready::True, Some(Power::Off)), Some(false));
    assert_eq!(is_shut_down(Ready::True, None), Some(false));
    assert_eq!(is_shut_down(Ready::Unknown, Some(Power::Changing)), Some(false));
    assert_eq!(is_shut_down(Ready::Unknown, None), None);
}

#[test]
fn a_recorded_match_counts_only_on_a_tainted_node_without_provider_id() {
    let of = |scene: Scene, provider| {
        subject(&scene.field(Field::InstanceId, "7").with(|s| s.node.provider = Provider::parse(provider)).node)
    };
    assert_eq!(of(plain(), ""), Some(InstanceId(7)));
    assert_eq!(of(plain(), "linode://8"), Some(InstanceId(8)));
    assert_eq!(of(plain().initialized(""), ""), None);
    assert_eq!(of(plain(), "aws:///i-1"), None);
    assert_eq!(of(plain(), "linode://x"), None);
}
