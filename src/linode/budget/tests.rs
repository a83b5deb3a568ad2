use super::*;

fn told(remaining: u32) -> Rc<Budget> {
    let budget = Budget::new();
    reply(&budget.try_acquire(Bucket::Paged, Lane::EventPoll).unwrap(), Some(remaining), RequestOutcome::Ok);
    budget
}

fn reply(permit: &Permit, remaining: Option<u32>, outcome: RequestOutcome) {
    let report = remaining.map(|remaining| Report { limit: 200, remaining, window: 1, ends_in: Some(WINDOW) });
    permit.budget.record(permit, report, outcome, false);
}

/// Sends requests one by one until the lane is refused, and returns what is left.
fn drain(budget: &Rc<Budget>, lane: Lane, mut remaining: u32, outcome: RequestOutcome) -> u32 {
    while let Some(permit) = budget.try_acquire(Bucket::Paged, lane) {
        remaining -= 1;
        reply(&permit, Some(remaining), outcome);
    }
    remaining
}

#[tokio::test(start_paused = true)]
async fn each_lane_leaves_room_for_those_above() {
    let budget = told(200);
    let mut remaining = 200;
    let left =
        [Lane::Background, Lane::Backends, Lane::Change, Lane::FollowUp, Lane::Backlog, Lane::Urgent, Lane::EventPoll]
            .map(|lane| {
                remaining = drain(&budget, lane, remaining, RequestOutcome::Ok);
                remaining
            });
    assert_eq!(left, [114, 98, 74, 34, 26, 14, 0]);
}

#[tokio::test(start_paused = true)]
async fn background_work_keeps_a_tenth_beside_a_busy_neighbour() {
    let budget = told(90);
    assert!(budget.try_acquire(Bucket::Paged, Lane::Background).is_none(), "Nodes may yet need it");
    tokio::time::advance(Duration::from_secs(45)).await;
    assert_eq!(drain(&budget, Lane::Background, 90, RequestOutcome::Ok), 70);
}

#[tokio::test(start_paused = true)]
async fn slow_or_failing_requests_of_a_lower_lane_hold_up_no_higher_one() {
    // Before the first reply, and after it.
    for budget in [Budget::new(), told(200)] {
        let slow = Vec::from_iter(std::iter::from_fn(|| budget.try_acquire(Bucket::Paged, Lane::Backends)));
        for lane in [Lane::Change, Lane::Recheck, Lane::FollowUp, Lane::Urgent] {
            assert!(budget.try_acquire(Bucket::Paged, lane).is_some(), "{lane:?} waits for {}", slow.len());
        }
        for _ in 0..OUTAGE_FAILURES {
            budget.record(&slow[0], None, RequestOutcome::Error, true);
        }
        drop(slow);
        assert!(budget.try_acquire(Bucket::Paged, Lane::Backends).is_none());
        assert!(budget.try_acquire(Bucket::Paged, Lane::Backlog).is_some());
    }
}

#[tokio::test(start_paused = true)]
async fn a_429_without_retry_after_is_probed_by_one_request_and_ever_less_often() {
    let (budget, started) = (Budget::new(), Instant::now());
    let mut probes = Vec::new();
    while started.elapsed() < WINDOW {
        let permits = Vec::from_iter(std::iter::from_fn(|| budget.try_acquire(Bucket::Paged, Lane::Urgent)));
        for permit in &permits {
            budget.throttled(Bucket::Paged, None, None);
            reply(permit, None, RequestOutcome::Throttled);
            probes.push(started.elapsed().as_secs());
        }
        tokio::time::advance(Duration::from_secs(1)).await;
    }
    probes.retain(|second| *second > 0);
    assert_eq!(probes, [5, 15, 30, 45]);
}

#[tokio::test(start_paused = true)]
async fn rechecks_and_failing_retries_get_a_tenth_but_retries_that_work_go_on() {
    assert_eq!(drain(&told(200), Lane::Recheck, 200, RequestOutcome::Ok), 180);
    assert_eq!(drain(&told(200), Lane::Retry, 200, RequestOutcome::Error), 180);
    assert_eq!(drain(&told(200), Lane::Retry, 200, RequestOutcome::Ok), 34);
}

#[tokio::test(start_paused = true)]
async fn requests_in_flight_count_as_spent() {
    let budget = told(17);
    let permits: Vec<_> = std::iter::from_fn(|| budget.try_acquire(Bucket::Paged, Lane::Urgent)).collect();
    assert_eq!(permits.len(), 3);
    assert!(budget.try_acquire(Bucket::Single, Lane::Urgent).is_some());
}

#[tokio::test(start_paused = true)]
async fn a_late_reply_gives_no_budget_back_but_the_next_window_does() {
    let (budget, started) = (told(1), Instant::now());
    reply(&budget.try_acquire(Bucket::Paged, Lane::EventPoll).unwrap(), Some(150), RequestOutcome::Ok);
    budget.acquire(Bucket::Paged, Lane::Urgent, Lane::Urgent).await;
    assert_eq!(started.elapsed().as_secs(), 61);
}

#[tokio::test(start_paused = true)]
async fn a_waiter_in_a_lower_lane_holds_up_no_higher_one() {
    let budget = told(30);
    let mut waiter = Box::pin(budget.acquire(Bucket::Paged, Lane::FollowUp, Lane::FollowUp));
    assert!(futures::poll!(&mut waiter).is_pending());
    assert!(budget.try_acquire(Bucket::Paged, Lane::Backlog).is_some());
}

#[tokio::test(start_paused = true)]
async fn an_outage_slows_all_but_urgent_reads_until_one_succeeds() {
    let budget = told(200);
    let permit = budget.try_acquire(Bucket::Paged, Lane::Urgent).unwrap();
    for _ in 0..OUTAGE_FAILURES {
        budget.record(&permit, None, RequestOutcome::Error, true);
    }
    assert!(budget.try_acquire(Bucket::Paged, Lane::Backlog).is_none());
    assert!(budget.try_acquire(Bucket::Paged, Lane::Urgent).is_some());
    reply(&permit, Some(190), RequestOutcome::Ok);
    assert!(budget.try_acquire(Bucket::Paged, Lane::Backlog).is_some());
}

#[tokio::test(start_paused = true)]
async fn without_headers_the_limit_is_learned_from_a_429() {
    let budget = Budget::new();
    let send = |most| {
        let permits = std::iter::from_fn(|| budget.try_acquire(Bucket::Paged, Lane::EventPoll)).take(most);
        permits.inspect(|permit| reply(permit, None, RequestOutcome::Ok)).count()
    };
    assert_eq!(send(60), 60);
    budget.throttled(Bucket::Paged, None, Some(WINDOW));
    assert_eq!(send(200), 0);
    tokio::time::advance(WINDOW).await;
    assert_eq!(send(200), 60);
}
#[tokio::test(start_paused = true)]
async fn where_headers_work_stray_429s_never_cut_the_limit_below_half() {
    let budget = told(200);
    let send = |most| {
        let permits = std::iter::from_fn(|| budget.try_acquire(Bucket::Paged, Lane::EventPoll)).take(most);
        permits.inspect(|permit| reply(permit, Some(200), RequestOutcome::Ok)).count()
    };
    for before_the_429 in [119, 30] {
        send(before_the_429);
        budget.throttled(Bucket::Paged, None, Some(Duration::from_secs(1)));
        tokio::time::advance(2 * WINDOW).await;
    }
    assert_eq!(send(200), 126);
}
