//! What to do about one Service's NodeBalancer.
//!
//! The annotations become the [`Desired`] state, and `ownership` says what the Service may write to. [`plan`] goes from
//! those, the Nodes and the [`Account`] to a [`Plan`], whose writes the controller carries out and the commands print.

mod account;
mod annotations;
mod backends;
mod creation;
mod desired;
mod directory;
mod firewalls;
mod forecast;
mod frontend;
mod going_back;
mod health;
mod keys;
pub mod labels;
mod locks;
mod marks;
mod member;
mod moving;
mod networks;
mod options;
mod other_firewalls;
mod overview;
mod ownership;
mod partial;
mod plan;
mod ports;
mod problem;
mod read_back;
mod retirement;
mod risks;
mod serving;
#[cfg(test)]
mod tests;
mod write;

use super::model::Path;
pub use account::{Account, Outcome};
pub use annotations::{Setting, settings};
pub use desired::Desired;
pub use directory::{Directory, named_firewall, named_id};
pub use forecast::forecast;
pub use going_back::{GoCcm, Harm, harms};
pub use keys::is_stray_key;
pub use member::Member;
pub use options::{Options, PodRanges};
pub use overview::{PortOverview, overview};
pub use ownership::{DeletableId, HeldId, OwnFirewallId, unnamed_balancers, unnamed_firewalls};
pub use partial::{Cause, Part, Urgency};
pub use plan::{MOST_ROUNDS, Need, Plan, Scene, plan};
pub use problem::{Problem, Reason};
pub use risks::risks;
pub use write::{FirewallRef, PortWrite, Transfer, Write};
