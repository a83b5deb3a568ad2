//! What the store holds, and what it says when it holds nothing new enough.

use super::{Read, Stamp};
use crate::{
    linode,
    model::{InstanceId, Interfaces},
};

/// A value that was true at some moment between `asked` and `answered`.
///
/// So a fact is newer than X when it was asked for after X, and it follows another fact when it is newer than that
/// one's `answered`.
#[derive(Clone, Copy, Debug)]
pub struct Fact<T> {
    pub value: T,
    pub asked: Stamp,
    pub answered: Stamp,
}

impl<T> Fact<T> {
    pub fn is_newer_than(&self, stamp: Stamp) -> bool {
        self.asked > stamp
    }

    /// Another value from the same read.
    pub(super) fn with<U>(&self, value: U) -> Fact<U> {
        Fact { value, asked: self.asked, answered: self.answered }
    }

    /// Replies overtake each other, and the one asked for last wins.
    pub(super) fn replaces(&self, present: Option<&Self>) -> bool {
        present.is_none_or(|present| self.asked >= present.asked)
    }

    pub(super) fn put_in(self, slot: &mut Option<Self>) {
        if self.replaces(slot.as_ref()) {
            *slot = Some(self);
        }
    }
}

/// A read that must be made after a stamp.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MissingRead {
    pub read: Read,
    pub after: Stamp,
}

/// An instance's interfaces, and how much of them was looked at.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Wiring {
    pub interfaces: Interfaces,
    pub basis: Basis,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Basis {
    /// The instance is in no VLAN or VPC listing. A listing can be incomplete.
    Listings,
    /// Only the booted config profile was read. Another could vouch for an address.
    BootedProfile,
    Complete,
}

/// The instances that a search turned up.
#[derive(Clone, Debug, Default)]
pub struct Finding {
    pub ids: Vec<InstanceId>,
    /// The whole account was looked through.
    pub thorough: bool,
}

/// How the latest attempts at a read ended.
#[derive(Clone, Debug)]
pub struct Failure {
    pub error: linode::Error,
    pub count: u32,
}

impl Failure {
    /// Whether it is worth telling the operator about.
    pub fn is_lasting(&self) -> bool {
        self.count > 1 || !self.error.is_transient()
    }
}
