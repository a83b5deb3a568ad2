//! Proofs of the right to write. Every [`Write`](crate::load_balancers::rules::Write) to something that exists
//! takes one, and only the `ownership` module can make them.

use std::{fmt, ops::Deref};

use crate::load_balancers::model::{Balancer, BalancerId, FirewallId};

/// A NodeBalancer that the Service holds, or is adopting.
pub type HeldId = Right<BalancerId, Writable>;
/// One that has also had the Service's label, or been in its status.
pub type DeletableId = Right<BalancerId, Deletable>;
/// A firewall that was made for the Service, and protects nothing else.
pub type OwnFirewallId = Right<FirewallId, Deletable>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Right<Id, Extent>(Id, Extent);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Writable;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Deletable;

impl<Id, Extent: Default> Right<Id, Extent> {
    pub(super) fn grant(id: Id) -> Self {
        Self(id, Extent::default())
    }

    #[cfg(test)]
    pub fn unchecked(id: Id) -> Self {
        Self::grant(id)
    }

    pub fn id(self) -> Id {
        self.0
    }
}

impl<Id: fmt::Display, Extent> fmt::Display for Right<Id, Extent> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A NodeBalancer with the right to write to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Held<'a>(pub(super) &'a Balancer);

impl Held<'_> {
    pub fn right(self) -> HeldId {
        HeldId::grant(self.0.id)
    }
}

impl Deref for Held<'_> {
    type Target = Balancer;

    fn deref(&self) -> &Balancer {
        self.0
    }
}

impl fmt::Display for Held<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
