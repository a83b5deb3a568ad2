//! Turns reads into calls to the client, and their replies into arrivals.

use std::collections::{BTreeMap, BTreeSet};

use tokio::sync::mpsc::UnboundedSender;

use super::{
    search::Search,
    strategy::{self, Strategy},
};
use crate::{
    inventory::{Basis, Finding, Inventory, Read, Stamp, Wiring, record::BootHint, store::Learned},
    linode::{self, Client, Condition, Coverage, EventPage, Scope, Turn},
    model::{Generation, Instance, InstanceId, Interface},
};

pub(super) enum Arrival {
    /// `ended` are the reads that this request has done all it can for.
    Learned {
        facts: Vec<Learned>,
        asked: Stamp,
        ended: Vec<Read>,
    },
    NotListed(InstanceId),
    VpcAddresses {
        rows: Vec<(InstanceId, Vec<Interface>)>,
        asked: Stamp,
    },
    Failed {
        reads: Vec<Read>,
        error: linode::Error,
    },
    Events {
        result: Result<EventPage, linode::Error>,
        asked: Stamp,
    },
}

pub(super) struct Fetch<'a> {
    inventory: &'a Inventory,
    client: &'a Client,
    turn: Turn,
    asked: Stamp,
    arrivals: UnboundedSender<Arrival>,
}

impl<'a> Fetch<'a> {
    pub fn new(inventory: &'a Inventory, turn: Turn, arrivals: UnboundedSender<Arrival>) -> Self {
        Self { inventory, client: inventory.client(), turn, asked: inventory.now(), arrivals }
    }

    pub async fn run(self, strategy: Strategy, reads: Vec<Read>) {
        // The futures are boxed so that each of many small reads does not carry room for the largest.
        let result = match strategy {
            Strategy::Instances => return Box::pin(self.instances(&reads)).await,
            Strategy::Search | Strategy::Scan => return Box::pin(self.search(strategy, &reads)).await,
            Strategy::VpcAddresses => return Box::pin(self.vpc_addresses(reads)).await,
            Strategy::BootEvents => Ok(Box::pin(self.boot_hints(&reads)).await),
            Strategy::Owners => Box::pin(self.owners(&reads)).await,
            Strategy::Deletions => Box::pin(self.deletions(&reads)).await,
            _ => Box::pin(self.one(&reads[0])).await,
        };
        self.end(result, reads);
    }

    async fn one(&self, read: &Read) -> Result<Vec<Learned>, linode::Error> {
        let (client, turn) = (self.client, &self.turn);
        let learned = match *read {
            Read::Wiring(id) | Read::CompleteWiring(id) => return self.wiring(id, read).await,
            Read::Instance(id) => client.instance(turn, id).await?.map_or(Learned::Gone(id), Learned::Instance),
            Read::Routes(id) => Learned::Routes(id, client.routes(turn, id).await?),
            Read::Vlans => Learned::Vlans(Box::pin(client.vlans(turn, |_| true)).await?),
            Read::Vpcs => Learned::Vpcs(Box::pin(client.vpcs(turn)).await?),
            Read::Profile => Learned::Restricted(client.is_restricted(turn).await?),
            Read::Search(_) | Read::Scan(_) | Read::Owner(_) | Read::Deletion(..) | Read::VpcAddresses(_) => {
                unreachable!("these have strategies of their own")
            }
        };
        Ok(vec![learned])
    }

    async fn wiring(&self, id: InstanceId, read: &Read) -> Result<Vec<Learned>, linode::Error> {
        let (generation, profile) = {
            let store = self.inventory.store();
            (
                store.record(id).and_then(|r| r.last_known()).map(|i| i.generation),
                strategy::profile_to_read(read, &store),
            )
        };
        let learned = |interfaces, basis| Learned::Wiring(id, Wiring { interfaces, basis });
        Ok(match (generation, profile) {
            (None, _) => Vec::new(),
            (Some(Generation::LinodeInterfaces), _) => {
                vec![learned(self.client.linode_interfaces(&self.turn, id).await?, Basis::Complete)]
            }
            (Some(Generation::ConfigProfiles), Some(profile)) => {
                match self.client.booted_profile(&self.turn, id, profile).await {
                    Ok(Some(interfaces)) => vec![learned(interfaces, Basis::BootedProfile)],
                    Err(error @ (linode::Error::Throttled | linode::Error::BadToken)) => return Err(error),
                    // The job goes back in line, for the list of all profiles.
                    Ok(None) | Err(_) => vec![Learned::BootHint(id, BootHint::Unavailable)],
                }
            }
            (Some(Generation::ConfigProfiles), None) => {
                let (interfaces, booted) = Box::pin(self.client.config_profiles(&self.turn, id)).await?;
                let hint = booted.map_or(BootHint::Unavailable, BootHint::Profile);
                vec![learned(interfaces, Basis::Complete), Learned::BootHint(id, hint)]
            }
        })
    }

    /// A failure only means that there are no hints.
    async fn boot_hints(&self, reads: &[Read]) -> Vec<Learned> {
        let ids = Vec::from_iter(reads.iter().filter_map(Read::instance));
        let booted = self.client.booted_profiles(&self.turn, &ids).await.unwrap_or_default();
        let store = self.inventory.store();
        // The feed may have brought a later boot meanwhile.
        let unasked = ids.into_iter().filter(|id| store.record(*id).is_some_and(|r| r.boot_hint == BootHint::Unasked));
        let hint = |id| booted.get(&id).map_or(BootHint::Unavailable, |profile| BootHint::Profile(*profile));
        unasked.map(|id| Learned::BootHint(id, hint(id))).collect()
    }

    async fn instances(&self, reads: &[Read]) {
        let mut missing = BTreeSet::from_iter(reads.iter().filter_map(Read::instance));
        let conditions = Vec::from_iter(missing.iter().copied().map(Condition::Id));
        let on_page = |mut page: Vec<Instance>| {
            page.retain(|instance| missing.remove(&instance.id));
            let ended = page.iter().map(|instance| Read::Instance(instance.id)).collect();
            self.end(Ok(page.into_iter().map(Learned::Instance).collect()), ended);
        };
        match self.client.find_instances(&self.turn, &conditions, on_page).await {
            Ok(_) => {
                for id in missing {
                    self.send(Arrival::NotListed(id));
                }
            }
            Err(error) => self.end(Err(error), missing.into_iter().map(Read::Instance).collect()),
        }
    }

    async fn search(&self, strategy: Strategy, reads: &[Read]) {
        let mut search = Search::new(reads);
        let conditions = search.conditions();
        let on_page = |page| {
            let (facts, ended) = search.take_page(page);
            self.end(Ok(facts), ended);
        };
        let result = if strategy == Strategy::Scan {
            self.client.list_instances(&self.turn, None, on_page).await.map(|()| Coverage::WholeAccount)
        } else {
            self.client.find_instances(&self.turn, &conditions, on_page).await
        };
        let (facts, ended) = search.finish(result == Ok(Coverage::WholeAccount));
        self.end(result.map(|_| facts), ended);
    }

    async fn owners(&self, reads: &[Read]) -> Result<Vec<Learned>, linode::Error> {
        let mut findings = BTreeMap::from_iter(reads.iter().map(|read| (read.clone(), Finding::default())));
        let wanted = reads.iter().filter_map(|read| if let Read::Owner(ip) = read { Some(*ip) } else { None });
        let conditions = Vec::from_iter(wanted.map(Condition::Ipv4));
        let mut facts = Vec::new();
        let on_page = |page: Vec<Instance>| {
            for instance in page {
                for ip in &instance.ipv4 {
                    if let Some(finding) = findings.get_mut(&Read::Owner(*ip)) {
                        finding.ids.push(instance.id);
                        facts.push(Learned::Instance(instance.clone()));
                    }
                }
            }
        };
        self.client.find_instances(&self.turn, &conditions, on_page).await?;
        facts.extend(findings.into_iter().map(|(read, finding)| Learned::Finding(read, finding)));
        Ok(facts)
    }

    async fn deletions(&self, reads: &[Read]) -> Result<Vec<Learned>, linode::Error> {
        let wanted = || {
            reads.iter().filter_map(|read| match read {
                Read::Deletion(label, since) => Some((read, &**label, *since)),
                _ => None,
            })
        };
        let earliest = wanted().map(|(.., since)| since).min().unwrap_or_default();
        let mut deletions = BTreeMap::new();
        if !self.client.lacks(Scope::Events) {
            deletions = self.client.deletions(&self.turn, earliest).await?;
        }
        let mut facts = Vec::new();
        for (read, label, since) in wanted() {
            let id = deletions.get(label).filter(|(at, _)| *at >= since).map(|(_, id)| *id);
            facts.extend(id.map(Learned::DeletionAnnounced));
            facts.push(Learned::Finding(read.clone(), Finding { ids: Vec::from_iter(id), thorough: true }));
        }
        Ok(facts)
    }

    async fn vpc_addresses(&self, reads: Vec<Read>) {
        let ids = Vec::from_iter(reads.iter().filter_map(Read::instance));
        match self.client.vpc_addresses(&self.turn, &ids).await {
            Ok(mut found) => {
                let rows = ids.into_iter().map(|id| (id, found.remove(&id).unwrap_or_default())).collect();
                self.send(Arrival::VpcAddresses { rows, asked: self.asked });
            }
            Err(error) => self.end(Err(error), reads),
        }
    }

    fn end(&self, result: Result<Vec<Learned>, linode::Error>, reads: Vec<Read>) {
        self.send(match result {
            Ok(facts) => Arrival::Learned { facts, asked: self.asked, ended: reads },
            Err(error) => Arrival::Failed { reads, error },
        });
    }

    fn send(&self, arrival: Arrival) {
        // The receiver outlives every fetch.
        let _ = self.arrivals.send(arrival);
    }
}
