//! A write of the controllers, as the invariants and the trace see it.

use std::fmt;

use tokio::time::Instant;

use super::Object;

pub struct Write {
    pub at: Instant,
    pub collection: String,
    /// `NAME` or `NAMESPACE/NAME`.
    pub name: String,
    /// `None` for a creation.
    pub before: Option<Object>,
    /// `None` for a deletion.
    pub after: Option<Object>,
    /// The whole collection just afterwards.
    pub all: Vec<Object>,
}

impl fmt::Display for Write {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Self { collection, name, .. } = self;
        match &self.after {
            Some(after) => write!(formatter, "{collection}/{name} at version {}", after["metadata"]["resourceVersion"]),
            None => write!(formatter, "the deletion of {collection}/{name}"),
        }
    }
}
