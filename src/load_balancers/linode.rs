//! The Linode client's calls for NodeBalancers and firewalls.

mod balancers;
mod firewalls;
mod hosts;
pub mod wire;

pub use balancers::PortAddress;
