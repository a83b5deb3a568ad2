//! Runs seeds on all cores, and reports those that fail.

use std::{
    num::NonZero,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Mutex, mpsc},
    thread,
    time::Duration,
};

use tokio::runtime::{Builder, LocalOptions};

use crate::{
    run::{Run, Topics},
    trace,
};

/// Real time. A paused clock stands still for as long as any task is busy, so a busy loop would never end.
const STUCK_AFTER: Duration = Duration::from_secs(300);
const MOST_FAILURES: usize = 10;
const LINES_SHOWN: usize = 200;

pub struct Outcome {
    pub failure: Option<String>,
    pub trace: Vec<String>,
}

pub fn run(seed: u64, topics: Topics) -> Outcome {
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || {
        // The jitter of the controllers' retries comes from this thread's generator.
        fastrand::seed(seed);
        let runtime =
            Builder::new_current_thread().enable_time().start_paused(true).build_local(LocalOptions::default());
        let runtime = runtime.expect("a runtime without I/O can be built");
        let result = catch_unwind(AssertUnwindSafe(|| {
            runtime.block_on(async {
                trace::start();
                Run::new(seed, topics)?.all().await
            })
        }));
        let failure = match result {
            Ok(result) => result.err().map(|error| format!("{error:#}")),
            Err(_) => Some("the simulation panicked".into()),
        };
        let _ = sender.send(Outcome { failure, trace: trace::finish() });
    });
    let stuck = || Outcome { failure: Some("a task never waits, so the clock stands still".into()), trace: vec![] };
    receiver.recv_timeout(STUCK_AFTER).unwrap_or_else(|_| stuck())
}

/// Panics unless every seed passes.
pub fn check(default_count: u64, topics: Topics) {
    let (first, count) = (number("SIMULATION_SEED"), number("SIMULATION_COUNT"));
    if let (Some(seed), None) = (first, count) {
        let outcome = run(seed, topics);
        println!("{}", outcome.trace.join("\n"));
        assert!(outcome.failure.is_none(), "seed {seed}: {}", outcome.failure.unwrap_or_default());
        return;
    }
    let (first, count) = (first.unwrap_or(1), count.unwrap_or(default_count));
    let failed = failures(first..first + count, topics);
    let Some((seed, Outcome { trace, .. })) = failed.first() else { return };
    println!("The end of seed {seed}:\n{}\n", trace[trace.len().saturating_sub(LINES_SHOWN)..].join("\n"));
    for (seed, outcome) in &failed {
        println!("seed {seed}: {}", outcome.failure.as_deref().unwrap_or_default());
    }
    panic!("the seeds above failed; SIMULATION_SEED={seed} replays the first");
}

fn failures(seeds: std::ops::Range<u64>, topics: Topics) -> Vec<(u64, Outcome)> {
    let (seeds, failed) = (Mutex::new(seeds), Mutex::new(vec![]));
    let has_enough = || failed.lock().expect("no holder panics").len() >= MOST_FAILURES;
    let next = || seeds.lock().expect("no holder panics").next().filter(|_| !has_enough());
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, NonZero::get) {
            scope.spawn(|| {
                while let Some(seed) = next() {
                    let outcome = run(seed, topics);
                    if outcome.failure.is_some() {
                        failed.lock().expect("no holder panics").push((seed, outcome));
                    }
                }
            });
        }
    });
    let mut failed = failed.into_inner().expect("no holder panics");
    failed.sort_by_key(|(seed, _)| *seed);
    failed
}

fn number(variable: &str) -> Option<u64> {
    let text = std::env::var(variable).ok().filter(|text| !text.trim().is_empty())?;
    Some(text.trim().parse().unwrap_or_else(|_| panic!("{variable}: {text:?} is not a whole number")))
}
