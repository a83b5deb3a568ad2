//! Polls the account's events, and outdates what they concern. Events carry no addresses, so they are only hints.

use std::{rc::Rc, time::Duration};

use futures::future::LocalBoxFuture;
use tokio::sync::mpsc::UnboundedSender;

use super::fetch::Arrival;
use crate::{
    inventory::{Fact, Inventory, MissingRead, News, Read, Stamp, feed::Feed, record::BootHint, store::Learned},
    linode::{self, EVENT_POLL_INTERVAL, Event, EventPage, Lane, Scope, Turn},
    model::InstanceId,
};

/// Other reads wait for the first poll this long at most.
const FIRST_POLL_PATIENCE: Duration = Duration::from_millis(900);
/// Three polls in a row.
const SILENCE_BEFORE_DOWN: Duration = Duration::from_secs(17);
/// Polls start on the driver's tick, which may come a moment early.
const TICK_TOLERANCE: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum FeedState {
    /// The first poll has only just been sent.
    Starting,
    Working,
    /// The latest poll has failed, or the first is slow. The next one that works brings what was missed.
    Faltering,
    /// The token may not read events, or polls keep failing.
    Down,
}

#[derive(Clone, Copy)]
enum Poll {
    Due(Stamp),
    Running,
}

pub(super) struct Events {
    feed: Feed,
    state: FeedState,
    poll: Poll,
    last_success: Stamp,
    /// The start of the first poll under the present token.
    started: Stamp,
    has_failed: bool,
}

#[derive(Default)]
pub(super) struct PollOutcome {
    /// Something may have changed that no event names.
    pub needs_refresh: bool,
    /// The poll before this one failed.
    pub recovered: bool,
}

impl Events {
    pub fn new(now: Stamp) -> Self {
        let poll = Poll::Due(Stamp::ANY);
        Self { feed: Feed::new(), state: FeedState::Starting, poll, last_success: now, started: now, has_failed: false }
    }

    pub fn state(&self) -> FeedState {
        self.state
    }

    pub fn restart(&mut self, now: Stamp) {
        self.feed.restart();
        self.started = now;
        self.poll = Poll::Due(Stamp::ANY);
    }

    pub fn poll_if_due<'a>(
        &mut self,
        inventory: &'a Inventory,
        arrivals: &UnboundedSender<Arrival>,
    ) -> Option<LocalBoxFuture<'a, ()>> {
        let now = inventory.now();
        let is_denied = inventory.client().lacks(Scope::Events);
        let silence = now.since(self.last_success);
        if is_denied || silence > SILENCE_BEFORE_DOWN {
            self.enter(FeedState::Down, inventory);
        } else if self.state == FeedState::Starting && silence > FIRST_POLL_PATIENCE {
            self.enter(FeedState::Faltering, inventory);
        }
        if is_denied || !matches!(self.poll, Poll::Due(due) if due <= now.plus(TICK_TOLERANCE)) {
            return None;
        }
        self.poll = Poll::Running;
        let range = self.feed.next_range(now);
        let arrivals = arrivals.clone();
        Some(Box::pin(async move {
            let result = inventory.client().events(&Turn::waiting(Lane::EventPoll), &range).await;
            let _ = arrivals.send(Arrival::Events { result, asked: now });
        }))
    }

    pub fn absorb(
        &mut self,
        result: Result<EventPage, linode::Error>,
        asked: Stamp,
        inventory: &Inventory,
    ) -> PollOutcome {
        // It was sent under an earlier token, and `restart` has made room for the next.
        if asked < self.started {
            return PollOutcome::default();
        }
        self.poll = Poll::Due(asked.plus(EVENT_POLL_INTERVAL));
        let Ok(page) = result else {
            self.has_failed = true;
            if self.state != FeedState::Down {
                self.enter(FeedState::Faltering, inventory);
            }
            return PollOutcome::default();
        };
        let poll = Fact { value: (), asked, answered: inventory.now() };
        self.last_success = poll.answered;
        self.enter(FeedState::Working, inventory);

        let digest = self.feed.digest(page, poll.answered);
        if digest.overflowed {
            inventory.store.borrow_mut().outdate_all(poll.answered);
            inventory.subscribers.tell(&News::AllOutdated);
        }
        // Other controllers have read on during a slow first poll, so its events may be newer than what they saw.
        let was_slow = poll.answered.since(self.started) > FIRST_POLL_PATIENCE;
        for event in digest.history {
            apply(&event, &poll, inventory, News::Updated);
            if was_slow {
                inventory.subscribers.tell(&News::Event(Rc::new(event)));
            }
        }
        let needs_refresh = digest.recent.iter().any(Event::is_account_wide);
        for event in digest.recent {
            apply(&event, &poll, inventory, News::Outdated);
            read_ahead(&event, poll.answered, inventory);
            inventory.subscribers.tell(&News::Event(Rc::new(event)));
        }
        PollOutcome { needs_refresh, recovered: std::mem::take(&mut self.has_failed) }
    }

    fn enter(&mut self, state: FeedState, inventory: &Inventory) {
        match (std::mem::replace(&mut self.state, state), state) {
            (before, after) if before == after => return,
            // The client has said so already.
            (_, FeedState::Down) if inventory.client().lacks(Scope::Events) => {}
            (_, FeedState::Down) => {
                tracing::warn!("Linode's event feed keeps failing; reading instances in rotation until it works again");
            }
            (FeedState::Down, _) => tracing::info!("Linode's event feed works again"),
            _ => {}
        }
        inventory.subscribers.tell(&News::FeedWorks(state != FeedState::Down));
    }
}

fn apply(event: &Event, poll: &Fact<()>, inventory: &Inventory, news: fn(InstanceId) -> News) {
    if !event.concerns_addresses() {
        return;
    }
    let mut store = inventory.store.borrow_mut();
    // An instance that we know nothing of gets a record too, since a read of it may be under way.
    for id in event.instances() {
        store.outdate(id, poll.answered);
        if let Some(profile) = event.booted_profile() {
            store.put(Learned::BootHint(id, BootHint::Profile(profile)), poll);
        }
        if event.announces_deletion() {
            store.put(Learned::DeletionAnnounced(id), poll);
        }
        inventory.subscribers.tell(&news(id));
    }
    if let Some(label) = event.changed_label() {
        inventory.subscribers.tell(&News::Label(label.into()));
    }
}

/// Knowing a new instance before its Node joins saves that Node a round trip.
fn read_ahead(event: &Event, now: Stamp, inventory: &Inventory) {
    let is_known = |id| inventory.store().record(id).is_some_and(|record| record.last_known().is_some());
    for id in event.instances() {
        if event.action == "linode_create" || (event.booted_profile().is_some() && is_known(id)) {
            inventory.want(MissingRead { read: Read::Instance(id), after: now }, Lane::FollowUp);
        }
    }
}
