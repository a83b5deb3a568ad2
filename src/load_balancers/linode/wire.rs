//! What Linode sends, and what it is sent.

pub mod balancers;
pub mod firewalls;
