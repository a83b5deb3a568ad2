//! What to do about one Service's NodeBalancer.
//!
//! The annotations become a [`Wish`]. [`plan`] goes from that, the Nodes and the [`Account`] to a [`Plan`], whose
//! writes the controller carries out and the commands print.

mod account;
mod annotations;
mod backends;
mod creation;
mod firewalls;
mod health;
mod identity;
mod keys;
mod marks;
mod member;
mod networks;
mod options;
mod plan;
mod ports;
mod problem;
mod retirement;
mod serving;
#[cfg(test)]
mod tests;
mod wish;
mod write;

pub use account::{Account, Outcome};
pub use annotations::{Setting, settings};
pub use identity::{balancer_label, firewall_labels, named_id, unnamed_balancers};
pub use keys::is_stray_key;
pub use member::{Member, Path};
pub use options::{Options, PodRanges};
pub use plan::{Need, Plan, Scene, plan};
pub use problem::{Problem, Reason};
pub use wish::Wish;
pub use write::{FirewallRef, PortWrite, Write};
