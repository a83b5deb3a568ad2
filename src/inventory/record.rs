//! What is known of one instance.

use std::collections::BTreeSet;

use super::{Fact, News, Stamp, Wiring};
use crate::{
    model::{Instance, InstanceId, Routes},
    nodes::rules::lifecycle::Absence,
};

/// Which config profile an instance was booted with. It may have been booted again since, so this is a hint.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum BootHint {
    #[default]
    Unasked,
    Unavailable,
    Profile(u64),
}

/// An unbroken run of 404s under one token.
#[derive(Clone, Copy)]
struct Misses {
    first_answered: Stamp,
    count: u32,
}

#[derive(Default)]
pub struct Record {
    /// The inner `None` is Linode's own 404 to a direct GET.
    pub(super) instance: Option<Fact<Option<Instance>>>,
    pub(super) wiring: Option<Fact<Wiring>>,
    pub(super) routes: Option<Box<Fact<Routes>>>,
    /// The last sign that anything about it changed.
    pub(super) changed: Stamp,
    /// When we learned of its present power state and addresses. Other interfaces may have come with them.
    pub(super) rewired: Stamp,
    pub(super) boot_hint: BootHint,
    pub(super) deletion_announced: Stamp,
    pub(super) users: u32,
    last_seen: Stamp,
    misses: Option<Misses>,
}

impl Record {
    /// However old.
    pub fn last_known(&self) -> Option<&Instance> {
        self.instance.as_ref()?.value.as_ref()
    }

    /// However old.
    pub fn last_wiring(&self) -> Option<&Wiring> {
        self.wiring.as_ref().map(|wiring| &wiring.value)
    }

    /// However old.
    pub fn last_routes(&self) -> Option<&Routes> {
        self.routes.as_ref().map(|routes| &routes.value)
    }

    /// When we learned of its present power state and addresses, unless the first read showed them.
    pub fn in_present_state_since(&self) -> Stamp {
        self.rewired
    }

    pub fn is_gone(&self) -> bool {
        self.instance.as_ref().is_some_and(|row| row.value.is_none())
    }

    pub(super) fn has_private_network(&self) -> bool {
        self.last_wiring().is_some_and(|wiring| wiring.interfaces.has_vlan() || wiring.interfaces.has_vpc())
    }

    /// What the token in use `now` has shown of a gone instance, and when its first 404 arrived.
    pub fn absence(&self, now: Stamp) -> Option<(Absence, Stamp)> {
        let token = now.start_of_token();
        let misses = self.misses.filter(|misses| misses.first_answered > token)?;
        let latest = self.instance.as_ref()?;
        let absence = Absence {
            misses: misses.count,
            span: latest.asked.since(misses.first_answered),
            announced: self.deletion_announced > token && latest.is_newer_than(self.deletion_announced),
            seen_earlier: self.last_seen > token,
        };
        Some((absence, misses.first_answered))
    }

    pub(super) fn put_instance(&mut self, id: InstanceId, row: Fact<Option<Instance>>) -> Option<News> {
        self.count_miss_or_sighting(&row);
        if !row.replaces(self.instance.as_ref()) {
            return Some(News::Updated(id));
        }
        let news = match self.instance.as_ref().map(|old| &old.value) {
            Some(old) if *old == row.value => None,
            Some(old) if may_be_rewired(old.as_ref(), row.value.as_ref()) => {
                self.rewired = row.answered;
                Some(News::Outdated(id))
            }
            _ => Some(News::Updated(id)),
        };
        self.instance = Some(row);
        news
    }

    fn count_miss_or_sighting(&mut self, row: &Fact<Option<Instance>>) {
        if row.value.is_some() {
            self.last_seen = self.last_seen.max(row.asked);
            // Even a reply that was overtaken breaks the run, since it may have been served last.
            self.misses = None;
        } else if row.replaces(self.instance.as_ref()) && row.is_newer_than(row.answered.start_of_token()) {
            self.misses.take_if(|misses| misses.first_answered < row.asked.start_of_token());
            self.misses.get_or_insert(Misses { first_answered: row.answered, count: 0 }).count += 1;
        }
    }

    pub(super) fn put_wiring(&mut self, id: InstanceId, wiring: Fact<Wiring>) -> Option<News> {
        if !wiring.replaces(self.wiring.as_ref()) {
            return None;
        }
        let differs = self.last_wiring().is_none_or(|old| *old != wiring.value);
        if differs {
            self.routes.take_if(|routes| !routes.is_newer_than(wiring.asked));
        }
        self.wiring = Some(wiring);
        differs.then_some(News::Updated(id))
    }
}

fn may_be_rewired(old: Option<&Instance>, new: Option<&Instance>) -> bool {
    let outline =
        |instance: &Instance| (instance.power, instance.generation, BTreeSet::from_iter(instance.addresses()));
    old.map(outline) != new.map(outline)
}
