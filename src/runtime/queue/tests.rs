use std::future::pending;

use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::*;

const SECOND: Duration = Duration::from_secs(1);

fn queue<'a>(limit: usize) -> Queue<'a, u32, ()> {
    Queue::new(limit, Backoff { first: 4 * SECOND, longest: 16 * SECOND })
}

/// The key that is due now, if any.
async fn due(queue: &mut Queue<'_, u32, ()>) -> Option<u32> {
    match timeout(Duration::from_millis(5), queue.next()).await.ok()? {
        Step::Due(key) => Some(key),
        Step::Ended(key, ()) => panic!("{key} has ended"),
    }
}

#[tokio::test(start_paused = true)]
async fn a_key_that_keeps_changing_goes_behind_the_others() {
    let mut queue = queue(8);
    for key in [1, 2, 1] {
        queue.add(key);
    }
    assert_eq!(due(&mut queue).await, Some(1));
    queue.add(1);
    assert_eq!([due(&mut queue).await, due(&mut queue).await], [Some(2), None]);
    queue.done(1);
    assert_eq!(due(&mut queue).await, Some(1));
}

#[tokio::test(start_paused = true)]
async fn failures_back_off_with_jitter_and_one_can_be_capped() {
    let mut queue = queue(8);
    queue.add(1);
    queue.next().await;
    let mut shares = BTreeSet::new();
    for (seconds, cap) in [(4, 99), (8, 99), (16, 99), (16, 99), (2, 2)] {
        let started = Instant::now();
        queue.failed_with(1, |backoff| backoff.min(cap * SECOND));
        queue.add(1);
        queue.next().await;
        shares.insert((started.elapsed() * 100 / seconds).as_secs());
    }
    assert!(shares.len() > 2 && shares.iter().all(|percent| (75..=100).contains(percent)), "{shares:?}");
}

#[tokio::test(start_paused = true)]
async fn a_change_is_not_lost_to_the_backoff_but_a_timer_does_not_skip_it() {
    let mut queue = queue(8);
    queue.add(1);
    queue.next().await;
    queue.add_now(1);
    queue.failed(1);
    assert_eq!(due(&mut queue).await, Some(1));

    queue.add_after(1, Duration::ZERO);
    assert_eq!(due(&mut queue).await, None);
    queue.failed(1);
    assert_eq!(due(&mut queue).await, None);
    queue.add_now(1);
    assert_eq!(due(&mut queue).await, Some(1));
}

#[tokio::test(start_paused = true)]
async fn a_pressing_key_goes_first_and_waits_for_no_slot() {
    let mut queue = queue(1);
    (1..=3).for_each(|key| queue.add(key));
    assert_eq!(due(&mut queue).await, Some(1));
    queue.start(1, pending());
    assert_eq!(due(&mut queue).await, None);
    queue.add_with(3, Priority::Pressing);
    assert_eq!(due(&mut queue).await, Some(3));
}

#[tokio::test(start_paused = true)]
async fn hanging_items_make_room_up_to_a_bound_and_still_end() {
    let (mut queue, started) = (queue(1), Instant::now());
    (0..20).for_each(|key| queue.add(key));
    for key in 0..16 {
        assert_eq!(queue.next().await, Step::Due(key));
        assert_eq!(started.elapsed().as_secs(), 2 * u64::from(key));
        queue.start(key, sleep(100 * SECOND));
    }
    assert_eq!(queue.next().await, Step::Ended(0, ()));
}

#[tokio::test(start_paused = true)]
async fn it_yields_between_two_keys() {
    let mut queue = queue(8);
    (1..=2).for_each(|key| queue.add(key));
    assert_eq!([queue.next().now_or_never(), queue.next().now_or_never()], [Some(Step::Due(1)), None]);
}

#[tokio::test(start_paused = true)]
async fn after_the_stop_what_runs_ends_and_nothing_starts() {
    let stop = CancellationToken::new();
    let mut steps = Vec::new();
    let controller = async {
        let mut queue = queue(8);
        (1..=2).for_each(|key| queue.add(key));
        queue.next().await;
        let hold = drain::hold();
        queue.start(1, sleep(SECOND).map(move |()| drop(hold)));
        stop.cancel();
        loop {
            steps.push(queue.next().await);
        }
    };
    drain::run(&stop, controller).await;
    assert_eq!(steps, [Step::Ended(1, ())]);
}
