//! Makes the requests: it turns wants into jobs, starts those that the budget has room for, and stores the replies.

mod events;
mod fetch;
mod jobs;
mod search;
mod strategy;
mod upkeep;

use std::{collections::BTreeMap, time::Duration};

use futures::{StreamExt, future::LocalBoxFuture, stream::FuturesUnordered};
use tokio::{
    sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel},
    time::{Instant, MissedTickBehavior, interval, sleep_until},
};

use super::{Fact, Failure, Inventory, MissingRead, News, Read, Stamp, store::Learned};
use crate::{
    linode::{self, Bucket, Lane, Turn},
    runtime::allowance::Allowance,
};
use events::{Events, FeedState};
use fetch::{Arrival, Fetch};
use jobs::{Jobs, Line};
use strategy::{Situation, Strategy};
use upkeep::Upkeep;

const UPKEEP_INTERVAL: Duration = Duration::from_secs(1);
/// How often a job that the budget or the pacing holds back is looked at again.
const DISPATCH_INTERVAL: Duration = Duration::from_millis(50);
/// Up to this many instances are read one by one, from the larger budget.
const MOST_READ_SINGLY: usize = 8;
/// Each page of a shared listing widens the gap before the next listing, up to this much, so that a stream of Nodes
/// shares them.
const LISTING_COST: Duration = Duration::from_secs(2);
const LISTING_DEBT_PER_GAP: u32 = 20;
const LISTING_MOST_DEBT: Duration = Duration::from_secs(45);
const REPEAT_ERROR_AFTER: Duration = Duration::from_mins(5);

pub struct Driver<'a> {
    inventory: &'a Inventory,
    jobs: Jobs,
    running: FuturesUnordered<LocalBoxFuture<'a, ()>>,
    sender: UnboundedSender<Arrival>,
    arrivals: UnboundedReceiver<Arrival>,
    pacing: BTreeMap<Line, Allowance>,
    /// `None` for a command, which reads each fact once: nothing is polled, paced or logged.
    current: Option<(Events, Upkeep)>,
    token: Stamp,
    last_error: Option<(linode::Error, Instant)>,
}

impl<'a> Driver<'a> {
    /// Reads only what is wanted.
    pub fn one_off(inventory: &'a Inventory) -> Self {
        let (sender, arrivals) = unbounded_channel();
        Self {
            inventory,
            jobs: Jobs::default(),
            running: FuturesUnordered::new(),
            sender,
            arrivals,
            pacing: BTreeMap::new(),
            current: None,
            token: inventory.now().start_of_token(),
            last_error: None,
        }
    }

    /// Also follows the event feed, and lists everything again at `refresh_interval`.
    pub fn keeping_current(inventory: &'a Inventory, refresh_interval: Duration) -> Self {
        let now = inventory.now();
        Self { current: Some((Events::new(now), Upkeep::new(refresh_interval, now))), ..Self::one_off(inventory) }
    }

    /// Never returns.
    pub async fn run(mut self) {
        let mut upkeep = interval(UPKEEP_INTERVAL);
        upkeep.set_missed_tick_behavior(MissedTickBehavior::Skip);
        loop {
            let look_again = Instant::now() + DISPATCH_INTERVAL;
            tokio::select! {
                biased;
                _ = upkeep.tick() => self.keep_current(),
                Some(arrival) = self.arrivals.recv() => self.absorb(arrival),
                () = self.inventory.wanted.notified() => {}
                Some(()) = self.running.next() => {}
                read = self.jobs.backoff_ended() => self.retry_or_drop(&read),
                () = sleep_until(look_again), if self.jobs.any_queued() => {}
            }
            for (lack, lane) in self.inventory.wants.take() {
                self.add(lack, lane);
            }
            self.dispatch();
        }
    }

    fn add(&mut self, lack: MissingRead, lane: Lane) {
        // Only reading interfaces one by one is slow enough to be background work.
        let is_slow = matches!(lack.read, Read::Wiring(_) | Read::CompleteWiring(_));
        let lane = match lane {
            Lane::Background if !is_slow => Lane::FollowUp,
            // A command leaves room for the new Nodes of a controller that runs beside it.
            Lane::Backlog if self.current.is_none() => Lane::FollowUp,
            other => other,
        };
        self.jobs.add(lack, lane);
    }

    fn feed_state(&self) -> FeedState {
        self.current.as_ref().map_or(FeedState::Working, |(events, _)| events.state())
    }

    fn dispatch(&mut self) {
        let mut next = self.jobs.line_after(None);
        while let Some(line) = next {
            // The first poll outdates what was read before it, so all but the most pressing reads wait for it.
            if line.lane > Lane::Urgent && self.feed_state() == FeedState::Starting {
                return;
            }
            let jobs_before = self.jobs.changes();
            while self.advance(line) {}
            // A job may have moved to an earlier line.
            next = self.jobs.line_after(Some(line).filter(|_| self.jobs.changes() == jobs_before));
        }
    }

    /// Ends, moves or starts the first job of a line. Returns false when it has to wait.
    fn advance(&mut self, line: Line) -> bool {
        let Some(job) = self.jobs.first(line) else { return false };
        let situation = Situation {
            lane: line.lane,
            present: line.strategy,
            is_quiet: self.jobs.is_quiet(),
            has_events: !self.inventory.client.lacks(linode::Scope::Events),
            token: self.token,
        };
        let strategy = strategy::choose(&job, &self.inventory.store(), &situation);
        match strategy {
            Strategy::Done => self.end(&job.read),
            Strategy::Unlisted => self.take_as_unlisted(&job),
            _ if strategy != line.strategy => self.jobs.requeue(&job.read, strategy),
            Strategy::Listings => {
                let lacks = strategy::missing_listings(&job, &self.inventory.store(), self.token);
                for lack in lacks {
                    self.add(lack, line.lane);
                }
                return false;
            }
            _ => return self.start(line),
        }
        true
    }

    fn take_as_unlisted(&mut self, job: &MissingRead) {
        let unlisted = strategy::unlisted(job, &self.inventory.store());
        if let Some((learned, listings)) = unlisted {
            self.put(learned, &listings);
        }
        self.end(&job.read);
    }

    fn start(&mut self, line: Line) -> bool {
        let Some((turn, strategy)) = self.turn_for(line) else { return false };
        let reads = self.jobs.start(line, if matches!(strategy, Strategy::Own(_)) { 1 } else { usize::MAX });
        let fetch = Fetch::new(self.inventory, turn, self.sender.clone());
        self.running.push(Box::pin(fetch.run(strategy, reads)));
        true
    }

    fn turn_for(&mut self, line: Line) -> Option<(Turn, Strategy)> {
        let client = &self.inventory.client;
        let singly = line.strategy == Strategy::Instances && self.jobs.length(line) <= MOST_READ_SINGLY;
        let strategy = if singly { Strategy::Own(Bucket::Single) } else { line.strategy };
        if let Strategy::Own(bucket) = strategy {
            return Some((client.try_turn(bucket, line.lane)?, strategy));
        }
        // Lone Nodes are few, but a scan can cost many pages.
        let is_paced = self.current.is_some() && (line.lane > Lane::Urgent || strategy == Strategy::Scan);
        let pacing = self.pacing.entry(line).or_default();
        if is_paced && (pacing.idle() < pacing.debt() / LISTING_DEBT_PER_GAP || pacing.debt() > LISTING_MOST_DEBT) {
            return None;
        }
        let turn = client.try_turn(Bucket::Paged, line.lane)?;
        pacing.spend(LISTING_COST * if strategy == Strategy::Scan { client.pages_of_instances() } else { 1 });
        Some((turn, strategy))
    }

    fn absorb(&mut self, arrival: Arrival) {
        self.notice_new_token();
        match arrival {
            Arrival::Learned { facts, asked, ended } => {
                let read = Fact { value: (), asked, answered: self.inventory.now() };
                for learned in facts {
                    self.put(learned, &read);
                }
                for question in ended {
                    self.inventory.store.borrow_mut().failures.remove(&question);
                    self.jobs.requeue(&question, Strategy::Undecided);
                    self.check_listing(&question);
                    // The job may go on, for a later stamp or by another strategy, but some who wait may be served.
                    self.inventory.subscribers.tell(&News::Answered(question));
                }
            }
            // Absence from a listing proves nothing.
            Arrival::NotListed(id) => self.jobs.requeue(&Read::Instance(id), Strategy::Own(Bucket::Single)),
            Arrival::VpcAddresses { rows, asked } => {
                for (id, rows) in rows {
                    let doubt = upkeep::doubt_vpc_addresses(id, &rows, asked, &self.inventory.store());
                    self.add_all(doubt, Lane::FollowUp);
                    self.end(&Read::VpcAddresses(id));
                }
            }
            Arrival::Failed { reads, error } => {
                self.log(&error);
                for read in reads {
                    self.fail(read, &error);
                }
            }
            Arrival::Events { result, asked } => self.absorb_events(result, asked),
        }
    }

    fn put(&self, learned: Learned, read: &Fact<()>) {
        let news = self.inventory.store.borrow_mut().put(learned, read);
        if let Some(news) = news {
            self.inventory.subscribers.tell(&news);
        }
    }

    fn add_all(&mut self, lacks: impl IntoIterator<Item = MissingRead>, lane: Lane) {
        for lack in lacks {
            self.add(lack, lane);
        }
    }

    fn check_listing(&mut self, read: &Read) {
        let doubts = upkeep::doubt_membership(read, &self.inventory.store());
        self.add_all(doubts, Lane::FollowUp);
    }

    fn end(&mut self, read: &Read) {
        self.jobs.remove(read);
        self.inventory.store.borrow_mut().failures.remove(read);
        self.inventory.subscribers.tell(&News::Answered(read.clone()));
    }

    fn fail(&mut self, read: Read, error: &linode::Error) {
        let count = self.inventory.store().failure(&read).map_or(1, |failure| failure.count.saturating_add(1));
        self.inventory.store.borrow_mut().failures.insert(read.clone(), Failure { error: error.clone(), count });
        self.jobs.back_off(&read, count, self.current.is_some() && *error != linode::Error::Throttled);
        // The instance may be gone, or upgraded to the other interface generation.
        if let Read::Wiring(id) | Read::CompleteWiring(id) | Read::Routes(id) = read {
            let lane = if count == 1 { Lane::FollowUp } else { Lane::Retry };
            self.add(MissingRead { read: Read::Instance(id), after: self.inventory.now() }, lane);
        }
        self.inventory.subscribers.tell(&News::Answered(read));
    }

    /// A read that keeps a Node's instance current is retried although nobody waits for it.
    fn retry_or_drop(&mut self, read: &Read) {
        let is_in_use = |id| self.inventory.store().record(id).is_some_and(|record| record.users > 0);
        let is_upkeep = match *read {
            Read::Instance(id) | Read::Wiring(id) | Read::CompleteWiring(id) => is_in_use(id),
            Read::Vlans | Read::Vpcs | Read::Profile => true,
            _ => false,
        };
        if is_upkeep || self.jobs.is_wanted_again(read) {
            self.jobs.requeue(read, Strategy::Undecided);
        } else {
            self.end(read);
        }
    }

    fn log(&mut self, error: &linode::Error) {
        let is_repeat = |(last, at): &(linode::Error, Instant)| last == error && at.elapsed() < REPEAT_ERROR_AFTER;
        let is_known = matches!(error, linode::Error::MissingScope(linode::Scope::Events | linode::Scope::Ips));
        if self.current.is_some() && !is_known && !self.last_error.as_ref().is_some_and(is_repeat) {
            tracing::warn!(%error, "a Linode read failed and will be retried; no Node changes because of it");
            self.last_error = Some((error.clone(), Instant::now()));
        }
    }

    fn keep_current(&mut self) {
        self.notice_new_token();
        let Some((events, upkeep)) = &mut self.current else { return };
        self.running.extend(events.poll_if_due(self.inventory, &self.sender));
        let now = self.inventory.now();
        let due = upkeep.due(&self.inventory.store(), events.state(), self.inventory.client(), now);
        self.add_all(due, Lane::Background);
        self.inventory.store.borrow_mut().forget_unused(now);
    }

    fn absorb_events(&mut self, result: Result<linode::EventPage, linode::Error>, asked: Stamp) {
        if let Err(error) = &result {
            self.log(error);
        }
        let Some((events, upkeep)) = &mut self.current else { return };
        let outcome = events.absorb(result, asked, self.inventory);
        if outcome.needs_refresh {
            upkeep.refresh_soon();
        }
        if outcome.recovered {
            tracing::info!("the Linode API answers again");
            self.last_error = None;
            self.jobs.end_backoffs();
        }
    }

    /// The new token may see what the old one could not, and its events with it.
    fn notice_new_token(&mut self) {
        let now = self.inventory.now();
        if self.token == now.start_of_token() {
            return;
        }
        self.token = now.start_of_token();
        self.jobs.end_backoffs();
        self.inventory.store.borrow_mut().outdate_all(now);
        self.inventory.subscribers.tell(&News::AllOutdated);
        if let Some((events, _)) = &mut self.current {
            events.restart(now);
        }
    }
}
