//! What we know of the Linode account, and the reads that keep it current.
//!
//! The [`Store`] holds facts, each with the [`Stamp`]s of its read. A rule asks it for a fact newer than some stamp, and
//! gets that or a [`MissingRead`]. A controller hands the lack to [`Inventory::want`], and the [`Driver`] makes the request.
//! Subscribers then hear of it as [`News`].
//!
//! A new kind of read is a variant of [`Read`], a lookup in the store, a strategy in `driver/strategy.rs` and a call in
//! `driver/fetch.rs`.

mod driver;
mod fact;
mod feed;
mod news;
mod read;
mod record;
mod stamp;
mod store;
mod witness;

use std::{
    cell::{Ref, RefCell},
    rc::Rc,
};

pub use driver::Driver;
pub use fact::{Basis, Fact, Failure, Finding, MissingRead, Wiring};
pub use news::News;
pub use read::Read;
pub use record::Record;
use stamp::Clock;
pub use stamp::Stamp;
pub use store::Store;
use tokio::{
    sync::{Notify, mpsc::UnboundedReceiver},
    time::Instant,
};

use crate::{
    linode::{Client, Error, Lane, VpcListing},
    model::InstanceId,
    runtime::subscribers::Subscribers,
};

/// The handle that all controllers share.
pub struct Inventory {
    client: Rc<Client>,
    clock: Clock,
    store: RefCell<Store>,
    /// Those that the driver has yet to pick up.
    wants: RefCell<Vec<(MissingRead, Lane)>>,
    wanted: Notify,
    subscribers: Subscribers<News>,
}

impl Inventory {
    pub fn new(client: Rc<Client>) -> Self {
        Self {
            client,
            clock: Clock::start(),
            store: RefCell::default(),
            wants: RefCell::default(),
            wanted: Notify::new(),
            subscribers: Subscribers::default(),
        }
    }

    /// For writes, and for reads of things that only one controller cares about.
    pub fn client(&self) -> &Client {
        &self.client
    }

    /// Let go of it before awaiting anything.
    pub fn store(&self) -> Ref<'_, Store> {
        self.store.borrow()
    }

    /// Later than every stamp so far.
    pub fn now(&self) -> Stamp {
        self.clock.now(self.client.token_generation())
    }

    pub fn instant_of(&self, stamp: Stamp) -> Instant {
        self.clock.instant_of(stamp)
    }

    /// Has the read made, unless it is on its way. [`News::Answered`] follows, whether it works or fails.
    pub fn want(&self, lack: MissingRead, lane: Lane) {
        self.wants.borrow_mut().push((lack, lane));
        self.wanted.notify_one();
    }

    /// The VPCs, as listed after `after`. All who ask at about the same time share one request.
    pub async fn vpcs(&self, after: Stamp, lane: Lane) -> Result<Fact<Rc<VpcListing>>, Error> {
        loop {
            let lookup = self.store().vpcs(after).cloned();
            match lookup {
                Ok(listing) => return Ok(listing),
                Err(lack) => self.read(lack, lane).await?,
            }
        }
    }

    /// Waits until the [`Driver`] has answered a read. The answer may be older than `lack` asks, so look it up again.
    async fn read(&self, lack: MissingRead, lane: Lane) -> Result<(), Error> {
        let (mut news, read) = (self.subscribe(), lack.read.clone());
        self.want(lack, lane);
        while !matches!(news.recv().await, Some(News::Answered(answered)) if answered == read) {}
        self.store().failure(&read).map_or(Ok(()), |failure| Err(failure.error.clone()))
    }

    pub fn subscribe(&self) -> UnboundedReceiver<News> {
        self.subscribers.add()
    }

    /// Keeps an instance's facts current until [`Self::release`].
    pub fn retain(&self, id: InstanceId) {
        self.store.borrow_mut().retain(id);
    }

    pub fn release(&self, id: InstanceId) {
        self.store.borrow_mut().release(id, self.now());
    }
}
