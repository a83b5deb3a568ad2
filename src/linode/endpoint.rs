//! A path of the API, with the budget that it draws on and the scope that it takes.

use super::{Bucket, Scope};
use crate::model::InstanceId;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    /// The path with its parameters unfilled, which is also the metric label.
    pub route: &'static str,
    pub path: String,
    /// Of a GET. Every write draws on [`Bucket::Single`].
    pub bucket: Bucket,
    /// `None` for a path that any valid token may read.
    pub scope: Option<Scope>,
    /// Its rate-limit headers and its 429 say nothing about the bucket.
    pub has_own_limit: bool,
}

impl Endpoint {
    /// A collection.
    pub fn paged(route: &'static str, scope: impl Into<Option<Scope>>) -> Self {
        Self { route, path: route.into(), bucket: Bucket::Paged, scope: scope.into(), has_own_limit: false }
    }

    /// One object.
    pub fn single(route: &'static str, scope: impl Into<Option<Scope>>) -> Self {
        Self { bucket: Bucket::Single, ..Self::paged(route, scope) }
    }

    /// Fills the next `{id}`.
    pub fn at(mut self, id: impl Segment) -> Self {
        self.path = self.path.replacen("{id}", &id.to_string(), 1);
        self
    }
}

/// A value that needs no escaping in a path. Users' text is never one.
pub trait Segment: ToString + Copy {}

impl Segment for u64 {}
impl Segment for InstanceId {}
impl Segment for std::net::IpAddr {}
impl Segment for std::net::Ipv4Addr {}
