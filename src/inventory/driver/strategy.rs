//! The cheapest way to answer a read.
//!
//! Paged requests are limited to 200 a minute and others to 1,600. So many reads share a listing, and an instance's
//! booted config profile is read alone, as a single object, whenever its ID is known.

use crate::{
    inventory::{Basis, Fact, MissingRead, Read, Record, Stamp, Store, Wiring, record::BootHint, store::Learned},
    linode::{Bucket, Lane},
    model::{Generation, InstanceId, Interfaces},
};

/// Within a lane, strategies are served in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Strategy {
    Undecided,
    /// The store has the answer, or there can be none.
    Done,
    /// The listings show the instance in no VLAN and no VPC.
    Unlisted,
    /// Waits for those listings.
    Listings,

    // Each of these is one listing, shared by the whole line.
    Search,
    Instances,
    Vlans,
    Vpcs,
    BootEvents,
    Owners,
    Deletions,
    VpcAddresses,
    Scan,

    /// One request for each read.
    Own(Bucket),
}

pub(super) struct Situation {
    pub lane: Lane,
    pub present: Strategy,
    /// There are so few jobs that sharing a request would save little.
    pub is_quiet: bool,
    pub has_events: bool,
    /// The start of the present token.
    pub token: Stamp,
}

pub(super) fn choose(job: &MissingRead, store: &Store, situation: &Situation) -> Strategy {
    let is_gone = job.read.instance().and_then(|id| store.record(id)).is_some_and(Record::is_gone);
    match job.read {
        _ if store.has(&job.read, job.after) => Strategy::Done,
        // No listing can show that an instance is gone, and one that has missed it is not asked again.
        Read::Instance(_)
            if is_gone || situation.lane == Lane::Urgent || matches!(situation.present, Strategy::Own(_)) =>
        {
            Strategy::Own(Bucket::Single)
        }
        Read::Instance(_) => Strategy::Instances,
        _ if is_gone => Strategy::Done,
        Read::Search(_) => Strategy::Search,
        Read::Scan(_) => Strategy::Scan,
        Read::Owner(_) => Strategy::Owners,
        Read::Deletion(..) => Strategy::Deletions,
        Read::VpcAddresses(_) => Strategy::VpcAddresses,
        Read::Vlans => Strategy::Vlans,
        Read::Vpcs => Strategy::Vpcs,
        Read::Routes(_) | Read::Profile => Strategy::Own(Bucket::Single),
        Read::Wiring(id) | Read::CompleteWiring(id) => wiring(id, job, store, situation),
    }
}

fn wiring(id: InstanceId, job: &MissingRead, store: &Store, situation: &Situation) -> Strategy {
    let Some(record) = store.record(id) else { return Strategy::Done };
    let Some(instance) = record.last_known() else { return Strategy::Done };
    let is_complete = matches!(job.read, Read::CompleteWiring(_));
    let is_lone = situation.lane == Lane::Urgent;

    // A lone instance's own interfaces cost no more than the listings, and are certain.
    if !is_complete && !is_lone && !store.was_on_private_network(id) {
        let missing = missing_listings(job, store, situation.token);
        // A restricted user's listings leave out the networks that it has no grant on.
        let is_restricted = store.restricted(situation.token).is_ok_and(|restricted| restricted.value);
        let has_gaps =
            store.last_vlans().is_some_and(|it| it.has_gaps) || store.last_vpcs().is_some_and(|it| it.has_gaps);
        if !is_restricted && !has_gaps && missing.iter().all(|lack| store.failure(&lack.read).is_none()) {
            return if missing.is_empty() { Strategy::Unlisted } else { Strategy::Listings };
        }
    }
    if instance.generation == Generation::LinodeInterfaces || profile_to_read(&job.read, store).is_some() {
        return Strategy::Own(Bucket::Single);
    }
    let is_worth_asking = !is_lone && (situation.lane == Lane::Backlog || !situation.is_quiet);
    if !is_complete && record.boot_hint == BootHint::Unasked && situation.has_events && is_worth_asking {
        return Strategy::BootEvents;
    }
    Strategy::Own(Bucket::Paged)
}

/// The config profile that is likely to answer a read by itself.
pub(super) fn profile_to_read(read: &Read, store: &Store) -> Option<u64> {
    let Read::Wiring(id) = *read else { return None };
    let record = store.record(id)?;
    // A profile without interfaces has no row to show that it is the booted one.
    let is_restricted = store.restricted(Stamp::ANY).is_ok_and(|restricted| restricted.value);
    if !store.was_on_private_network(id) && !is_restricted {
        return None;
    }
    match record.boot_hint {
        BootHint::Profile(profile) => Some(profile),
        BootHint::Unavailable => None,
        BootHint::Unasked => store.last_vpcs()?.booted_profiles.get(&id).copied(),
    }
}

pub(super) fn missing_listings(job: &MissingRead, store: &Store, token: Stamp) -> Vec<MissingRead> {
    let after = job.after.max(store.last_change(&job.read));
    [store.vlans(after).err(), store.vpcs(after).err(), store.restricted(token).err()].into_iter().flatten().collect()
}

/// The wiring of an instance on [`Strategy::Unlisted`], and the read that it rests on.
pub(super) fn unlisted(job: &MissingRead, store: &Store) -> Option<(Learned, Fact<()>)> {
    let (vlans, vpcs) = (store.vlans(job.after).ok()?, store.vpcs(job.after).ok()?);
    let listings = Fact { value: (), asked: vlans.asked.min(vpcs.asked), answered: vlans.answered.max(vpcs.answered) };
    let wiring = Wiring { interfaces: Interfaces::public_only(), basis: Basis::Listings };
    Some((Learned::Wiring(job.read.instance()?, wiring), listings))
}
