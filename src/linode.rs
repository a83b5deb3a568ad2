//! The Linode API client: typed calls that keep within the account's rate limit.

mod budget;
mod client;
pub mod endpoint;
mod error;
mod events;
mod inspection;
mod lane;
mod ledger;
mod observer;
pub mod paging;
mod reads;
mod reply;
mod scope;
mod token;
mod transport;
mod turn;
pub mod wire;
pub mod writes;

pub use budget::{Bucket, EVENT_POLL_INTERVAL};
pub use client::{Client, Connection};
pub use error::Error;
pub use events::{EventPage, EventRange};
pub use inspection::{Call, Inspector, Sample};
pub use lane::Lane;
pub use observer::{Observer, RequestOutcome, TokenState};
pub use paging::{CONDITIONS_PER_FILTER, Coverage};
pub use reads::{Condition, VlanListing, VpcListing};
pub use scope::Scope;
pub use token::{Token, TokenError};
pub use transport::{Reply, Transport, TransportError};
pub use turn::Turn;
pub use wire::Event;
pub use writes::Written;
