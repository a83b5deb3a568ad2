//! Paged collections, read whole or through a filter, whichever takes fewer requests.

use std::{cell::RefCell, ops::RangeInclusive};

use futures::{StreamExt, TryStreamExt, stream};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{
    Client, Error, Turn,
    client::Request,
    endpoint::Endpoint,
    wire::{OddRow, Page},
};

pub const PAGE_SIZE: u32 = 500;
const MAX_PAGES: u32 = 400;
const PARALLEL_PAGES: u32 = 10;
/// Linode documents no limit. This many of the longest labels fit in half of a common 8 kB header limit.
pub const CONDITIONS_PER_FILTER: usize = 50;

/// What a listing looked at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Coverage {
    Requested,
    WholeAccount,
}

/// One collection, and who takes its rows. Rows may repeat, and a filter may have been ignored.
pub struct Listing<'a, T> {
    client: &'a Client,
    turn: &'a Turn,
    endpoint: Endpoint,
    /// Part of every request's filter.
    base: Value,
    skip_odd_rows: bool,
    odd_rows: RefCell<Vec<OddRow>>,
    on_page: RefCell<&'a mut dyn FnMut(Vec<T>)>,
}

impl Client {
    /// Every row of a collection that belongs to one object. An unreadable row fails the read of that object.
    pub async fn collect<T: DeserializeOwned>(&self, turn: &Turn, endpoint: Endpoint) -> Result<Vec<T>, Error> {
        let mut rows = Vec::new();
        Listing::new(self, turn, endpoint, &mut |page| rows.extend(page)).all(json!({})).await?;
        Ok(rows)
    }

    /// The rows of an account-wide collection that pass `filter` and can be read, and those that cannot.
    pub async fn collect_readable<T: DeserializeOwned>(
        &self,
        turn: &Turn,
        endpoint: Endpoint,
        filter: Value,
    ) -> Result<(Vec<T>, Vec<OddRow>), Error> {
        let mut rows = Vec::new();
        let mut keep = |page| rows.extend(page);
        let listing = Listing::new(self, turn, endpoint, &mut keep).skipping_odd_rows();
        listing.all(filter).await?;
        let odd_rows = listing.odd_rows.into_inner();
        Ok((rows, odd_rows))
    }
}

/// Fails if a row that was left out mentions one of `clues`, since it may be the very one that is looked for.
pub fn ensure_none_mentions(odd_rows: &[OddRow], clues: &[String]) -> Result<(), Error> {
    match clues.iter().find(|clue| odd_rows.iter().any(|row| row.text.contains(*clue))) {
        Some(clue) => Err(Error::Decode(format!("the row with {clue:?} is unreadable; the log says why"))),
        None => Ok(()),
    }
}

impl<'a, T: DeserializeOwned> Listing<'a, T> {
    pub fn new(client: &'a Client, turn: &'a Turn, endpoint: Endpoint, on_page: &'a mut dyn FnMut(Vec<T>)) -> Self {
        Self {
            client,
            turn,
            endpoint,
            base: json!({}),
            skip_odd_rows: false,
            odd_rows: RefCell::default(),
            on_page: RefCell::new(on_page),
        }
    }

    /// `base` is a filter or an order that holds for every request.
    pub fn within(self, base: Value) -> Self {
        Self { base, ..self }
    }

    /// Only for a collection in which a missing row is never taken for an absent thing.
    pub fn skipping_odd_rows(self) -> Self {
        Self { skip_odd_rows: true, ..self }
    }

    /// Every row that passes `filter`.
    pub async fn all(&self, filter: Value) -> Result<(), Error> {
        let whole = filter == json!({});
        let filter = self.header(filter);
        let pages = self.pages(filter.as_deref(), 1..=1).await?;
        if whole {
            self.client.known_pages.borrow_mut().insert(self.endpoint.route, pages);
        }
        self.pages(filter.as_deref(), 2..=pages).await.map(drop)
    }

    /// At least the rows that meet one of `conditions`, of which there are about `expected`.
    ///
    /// `as_filter` runs only for the requests under way, since thousands of JSON objects would take megabytes.
    pub async fn any_of<C>(
        &self,
        conditions: &[C],
        as_filter: fn(&C) -> Value,
        expected: usize,
    ) -> Result<Coverage, Error> {
        let filters = u32::try_from(conditions.len().div_ceil(CONDITIONS_PER_FILTER)).unwrap_or(u32::MAX);
        let known_pages = self.client.known_pages.borrow().get(self.endpoint.route).copied();
        if filters > 1 && known_pages.is_none_or(|pages| pages <= filters) {
            let everything = self.header(json!({}));
            let lead = u32::try_from(expected).unwrap_or(u32::MAX).div_ceil(PAGE_SIZE).clamp(1, PARALLEL_PAGES);
            let pages = self.pages(everything.as_deref(), 1..=lead).await?;
            self.client.known_pages.borrow_mut().insert(self.endpoint.route, pages);
            if pages <= lead + filters {
                return self.pages(everything.as_deref(), lead + 1..=pages).await.map(|_| Coverage::WholeAccount);
            }
        }
        let filtered = stream::iter(conditions.chunks(CONDITIONS_PER_FILTER))
            .map(Ok)
            .try_for_each_concurrent(PARALLEL_PAGES as usize, |chunk| {
                self.all(json!({ "+or": Vec::from_iter(chunk.iter().map(as_filter)) }))
            });
        match filtered.await {
            // How long a filter Linode accepts is unknown, and so is how it fails on a longer one.
            Err(error) if error.could_be_the_filters_fault() => {
                self.all(json!({})).await.map(|()| Coverage::WholeAccount)
            }
            result => result.map(|()| Coverage::Requested),
        }
    }

    fn header(&self, mut filter: Value) -> Option<String> {
        for (key, value) in self.base.as_object().into_iter().flatten() {
            filter[key] = value.clone();
        }
        (filter != json!({})).then(|| filter.to_string())
    }

    /// Returns how many pages there are.
    async fn pages(&self, filter: Option<&str>, numbers: RangeInclusive<u32>) -> Result<u32, Error> {
        let read = async |number| {
            let request = Request { filter, page: Some((number, PAGE_SIZE)), ..Request::get(&self.endpoint) };
            let page = self.client.get(self.turn, request, |body| Page::decode(body, self.skip_odd_rows)).await?;
            if page.pages > MAX_PAGES {
                return Err(Error::TooManyPages(MAX_PAGES));
            }
            self.client.log_odd_rows(&self.endpoint, &page.odd);
            self.odd_rows.borrow_mut().extend(page.odd);
            self.on_page.borrow_mut()(page.rows);
            Ok(page.pages)
        };
        let counts = stream::iter(numbers).map(read).buffer_unordered(PARALLEL_PAGES as usize);
        counts.try_fold(0, async |most, pages| Ok(pages.max(most))).await
    }
}
