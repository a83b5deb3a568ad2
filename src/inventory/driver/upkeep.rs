//! The reads that nobody asks for, which catch what the event feed misses.

use std::{collections::BTreeSet, net::IpAddr, time::Duration};

use super::events::FeedState;
use crate::{
    inventory::{Basis, MissingRead, Read, Record, Stamp, Store},
    linode::{Client, Scope},
    model::{InstanceId, Interface, Interfaces, Link},
};

/// One instance's interfaces are read again this often, since no listing shows a VLAN address.
const ROTATION_INTERVAL: Duration = Duration::from_secs(20);
/// Without the event feed, everything is read again at this age, as far as the background budget allows.
const UNWATCHED_MAX_AGE: Duration = Duration::from_secs(30);
const UNWATCHED_ROTATION_INTERVAL: Duration = Duration::from_secs(5);
/// A stream of events that name no instance causes a refresh no more often than this.
const SHORTEST_REFRESH_GAP: Duration = Duration::from_secs(20);

pub(super) struct Upkeep {
    refresh_interval: Duration,
    refreshed: Stamp,
    is_refresh_wanted: bool,
    rotated: Stamp,
    last_in_rotation: InstanceId,
}

impl Upkeep {
    pub fn new(refresh_interval: Duration, now: Stamp) -> Self {
        Self {
            refresh_interval,
            refreshed: now,
            is_refresh_wanted: false,
            rotated: now,
            last_in_rotation: InstanceId(0),
        }
    }

    pub fn refresh_soon(&mut self) {
        self.is_refresh_wanted = true;
    }

    pub fn due(&mut self, store: &Store, feed: FeedState, client: &Client, now: Stamp) -> Vec<MissingRead> {
        let is_watched = feed != FeedState::Down;
        let mut reads = self.rotation(store, is_watched, now);
        let wait = match (self.is_refresh_wanted, is_watched) {
            (true, _) => SHORTEST_REFRESH_GAP,
            (false, false) => UNWATCHED_MAX_AGE,
            (false, true) => self.refresh_interval,
        };
        if now.since(self.refreshed) >= wait.min(self.refresh_interval) {
            self.refreshed = now;
            self.is_refresh_wanted = false;
            reads.extend(refresh(store, is_watched && !client.lacks(Scope::Ips)));
        }
        reads.into_iter().map(|read| MissingRead { read, after: now }).collect()
    }

    fn rotation(&mut self, store: &Store, is_watched: bool, now: Stamp) -> Vec<Read> {
        let interval = if is_watched { ROTATION_INTERVAL } else { UNWATCHED_ROTATION_INTERVAL };
        if now.since(self.rotated) < interval.min(self.refresh_interval) {
            return Vec::new();
        }
        self.rotated = now;
        let max_age = if is_watched { self.refresh_interval / 5 } else { UNWATCHED_MAX_AGE.min(self.refresh_interval) };
        let is_old = |record: &Record| record.wiring.as_ref().is_some_and(|wiring| now.since(wiring.asked) >= max_age);
        let mut due =
            Vec::from_iter(store.in_use().filter(|(_, record)| record.has_private_network() && is_old(record)));
        if is_watched {
            let next = due.iter().find(|(id, _)| *id > self.last_in_rotation).or(due.first()).copied();
            self.last_in_rotation = next.map_or(self.last_in_rotation, |(id, _)| id);
            due = Vec::from_iter(next);
        }
        due.into_iter().map(|(id, record)| same_wiring_read(id, record)).collect()
    }
}

/// The booted profile alone would drop the rows of the others, and a Node that they vouch for would ask for them again.
fn same_wiring_read(id: InstanceId, record: &Record) -> Read {
    let has_other_profiles = record
        .last_wiring()
        .is_some_and(|wiring| wiring.basis == Basis::Complete && wiring.interfaces.rows.iter().any(|row| !row.active));
    if has_other_profiles { Read::CompleteWiring(id) } else { Read::Wiring(id) }
}

fn refresh(store: &Store, with_vpc_addresses: bool) -> Vec<Read> {
    let mut reads = Vec::new();
    for (id, record) in store.in_use() {
        reads.push(Read::Instance(id));
        if with_vpc_addresses && record.last_wiring().is_some_and(|wiring| wiring.interfaces.has_vpc()) {
            reads.push(Read::VpcAddresses(id));
        }
    }
    if !reads.is_empty() {
        reads.extend([Read::Vlans, Read::Vpcs]);
    }
    reads
}

/// After the VLAN or VPC listing: the instances that it shows in a network which their older wiring lacks.
///
/// One that has left a network is in rotation, and absence from a listing would prove nothing.
pub(super) fn doubt_membership(read: &Read, store: &Store) -> Vec<MissingRead> {
    let doubts = |asked, is_unexplained: &dyn Fn(InstanceId, &Interfaces) -> bool| {
        let is_doubtful = |(id, record): &(InstanceId, &Record)| {
            let older = record.wiring.as_ref().filter(|wiring| !wiring.is_newer_than(asked));
            older.is_some_and(|wiring| is_unexplained(*id, &wiring.value.interfaces))
        };
        store
            .in_use()
            .filter(is_doubtful)
            .map(|(id, _)| MissingRead { read: Read::CompleteWiring(id), after: asked })
            .collect()
    };
    match (read, store.vlans(Stamp::ANY), store.vpcs(Stamp::ANY)) {
        (Read::Vlans, Ok(vlans), _) => {
            doubts(vlans.asked, &|id, known| vlans.value.members.contains(&id) && !known.has_vlan())
        }
        (Read::Vpcs, _, Ok(vpcs)) => doubts(vpcs.asked, &|id, known| {
            vpcs.value.vpcs_of(id).any(|vpc| known.subnets().all(|subnet| subnet.vpc != vpc))
        }),
        _ => Vec::new(),
    }
}

/// After a listing of VPC addresses: a read of the instance's wiring, if that is older and disagrees.
pub(super) fn doubt_vpc_addresses(
    id: InstanceId,
    rows: &[Interface],
    asked: Stamp,
    store: &Store,
) -> Option<MissingRead> {
    let record = store.record(id)?;
    let older = record.wiring.as_ref().filter(|wiring| !wiring.is_newer_than(asked))?;
    (active_vpc_links(&older.value.interfaces.rows) != active_vpc_links(rows))
        .then(|| MissingRead { read: same_wiring_read(id, record), after: asked })
}

fn active_vpc_links(rows: &[Interface]) -> BTreeSet<(IpAddr, Option<IpAddr>)> {
    let link = |row: &Interface| match row.link {
        Link::Vpc { address, nat, .. } if row.active => Some((address, nat)),
        _ => None,
    };
    rows.iter().filter_map(link).collect()
}
