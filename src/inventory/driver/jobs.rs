//! The reads that are queued, running or backing off after a failure.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Bound,
    time::Duration,
};

use tokio::time::Instant;

use super::strategy::Strategy;
use crate::{
    inventory::{MissingRead, Read, Stamp},
    linode::Lane,
    runtime::{backoff, timers::Timers},
};

const FIRST_BACKOFF: Duration = Duration::from_millis(500);
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);
const FEW_JOBS: usize = 16;

/// Jobs that wait for the same thing. Lines are served in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Line {
    pub lane: Lane,
    pub strategy: Strategy,
}

#[derive(Clone, Copy)]
enum State {
    Queued(Line),
    Running,
    BackingOff { wanted_again: bool },
}

struct Job {
    /// Jobs keep their order from line to line.
    ticket: u64,
    after: Stamp,
    /// The most pressing lane that anyone has asked for.
    lane: Lane,
    /// It has failed, and so goes in [`Lane::Retry`] at best.
    is_suspect: bool,
    state: State,
}

#[derive(Default)]
pub(super) struct Jobs {
    by_read: BTreeMap<Read, Job>,
    lines: BTreeMap<Line, BTreeSet<(u64, Read)>>,
    backoffs: Timers<Read>,
    tickets: u64,
    changes: u64,
}

impl Jobs {
    pub fn add(&mut self, MissingRead { read, after }: MissingRead, lane: Lane) {
        let Some(job) = self.by_read.get_mut(&read) else {
            self.tickets += 1;
            let job = Job { ticket: self.tickets, after, lane, is_suspect: false, state: State::Running };
            self.by_read.insert(read.clone(), job);
            return self.requeue(&read, Strategy::Undecided);
        };
        let is_more_pressing = lane < job.lane;
        job.lane = job.lane.min(lane);
        job.after = job.after.max(after);
        match &mut job.state {
            State::BackingOff { wanted_again } => *wanted_again = true,
            State::Queued(_) if is_more_pressing => self.requeue(&read, Strategy::Undecided),
            State::Queued(_) | State::Running => {}
        }
    }

    /// Puts a job in line, wherever it was.
    pub fn requeue(&mut self, read: &Read, strategy: Strategy) {
        self.leave_line(read);
        self.backoffs.cancel(read);
        let Some(job) = self.by_read.get_mut(read) else { return };
        // Only a strategy that costs requests is held to the share for retries.
        let is_retry = job.is_suspect && strategy != Strategy::Undecided;
        let line = Line { lane: if is_retry { job.lane.max(Lane::Retry) } else { job.lane }, strategy };
        job.state = State::Queued(line);
        self.lines.entry(line).or_default().insert((job.ticket, read.clone()));
        self.changes += 1;
    }

    fn leave_line(&mut self, read: &Read) {
        let Some(&Job { ticket, state: State::Queued(line), .. }) = self.by_read.get(read) else { return };
        if let Some(queued) = self.lines.get_mut(&line) {
            queued.remove(&(ticket, read.clone()));
            if queued.is_empty() {
                self.lines.remove(&line);
            }
        }
    }

    pub fn remove(&mut self, read: &Read) {
        self.leave_line(read);
        self.by_read.remove(read);
    }

    /// Rises whenever a job joins a line.
    pub fn changes(&self) -> u64 {
        self.changes
    }

    pub fn line_after(&self, line: Option<Line>) -> Option<Line> {
        let start = line.map_or(Bound::Unbounded, Bound::Excluded);
        self.lines.range((start, Bound::Unbounded)).next().map(|(line, _)| *line)
    }

    pub fn first(&self, line: Line) -> Option<MissingRead> {
        let (_, read) = self.lines.get(&line)?.first()?;
        Some(MissingRead { read: read.clone(), after: self.by_read.get(read)?.after })
    }

    pub fn length(&self, line: Line) -> usize {
        self.lines.get(&line).map_or(0, BTreeSet::len)
    }

    pub fn any_queued(&self) -> bool {
        !self.lines.is_empty()
    }

    pub fn is_quiet(&self) -> bool {
        self.by_read.len() <= FEW_JOBS
    }

    /// Marks the first jobs of a line as running.
    pub fn start(&mut self, line: Line, most: usize) -> Vec<Read> {
        let reads = Vec::from_iter(self.lines.get(&line).into_iter().flatten().take(most).map(|(_, r)| r.clone()));
        for read in &reads {
            self.leave_line(read);
            if let Some(job) = self.by_read.get_mut(read) {
                job.state = State::Running;
            }
        }
        reads
    }

    pub fn back_off(&mut self, read: &Read, failures: u32, is_suspect: bool) {
        if let Some(job) = self.by_read.get_mut(read) {
            job.state = State::BackingOff { wanted_again: false };
            job.is_suspect = is_suspect;
            self.backoffs
                .set(read.clone(), Instant::now() + backoff::delay(FIRST_BACKOFF, LONGEST_BACKOFF, failures - 1));
        }
    }

    /// Waits for a backoff to end. Safe to cancel.
    pub async fn backoff_ended(&mut self) -> Read {
        self.backoffs.next().await
    }

    pub fn is_wanted_again(&self, read: &Read) -> bool {
        self.by_read.get(read).is_some_and(|job| matches!(job.state, State::BackingOff { wanted_again: true }))
    }

    /// For when the cause of all failures may have gone.
    pub fn end_backoffs(&mut self) {
        let mut failed = Vec::new();
        for (read, job) in &mut self.by_read {
            let was_suspect = std::mem::take(&mut job.is_suspect);
            if matches!((job.state, was_suspect), (State::BackingOff { .. }, _) | (State::Queued(_), true)) {
                failed.push(read.clone());
            }
        }
        for read in failed {
            self.requeue(&read, Strategy::Undecided);
        }
    }
}
