//! Plans, makes the reads that the plan needs, and plans again until it needs none. `plan` and `explain` do the same.

use std::{collections::BTreeSet, time::Duration};

use super::Cache;
use crate::{
    inventory::Stamp,
    linode::{Bucket, Error, Lane, Turn},
    load_balancers::{
        model::{BalancerId, DefaultFirewall, Service},
        rules::{Need, Plan, Problem, Reason, labels, named_firewall},
    },
    model::{InstanceId, Node, Provider, Ready},
};

/// A write waits for these reads.
const LANE: Lane = Lane::Change;
/// Services that come at once share one listing of the VPCs.
const VPCS_SHARED_FOR: Duration = Duration::from_secs(5);
/// A later label is used only while firewalls that the Service had earlier live on.
const FIREWALL_LABELS_SEARCHED: usize = 8;

/// The instance that would show the token to be of the cluster's account.
pub fn witness(node: &Node) -> Option<InstanceId> {
    match node.provider {
        Provider::Linode(id) if node.ready == Ready::True => Some(id),
        _ => None,
    }
}

/// Why a need could not be met.
pub enum Unmet {
    Read(Error),
    NoWitness(String),
}

impl From<Error> for Unmet {
    fn from(error: Error) -> Self {
        Self::Read(error)
    }
}

impl Unmet {
    pub fn problem(&self) -> Problem {
        match self {
            Self::Read(error) => Problem::new(Reason::LinodeRequestFailed, format!("cannot read from Linode: {error}")),
            Self::NoWitness(cause) => Problem::new(
                Reason::AccountNotConfirmed,
                format!("nothing is created or let go of until the instance of a Ready Node is seen: {cause}"),
            ),
        }
    }
}

/// For one reconcile of one Service.
pub struct Resolver<'a> {
    cache: &'a Cache<'a>,
    witnesses: &'a dyn Fn() -> Vec<InstanceId>,
    satisfied: BTreeSet<Need>,
    /// Reads that a failed write has made necessary, whatever the plan.
    pub(super) doubts: BTreeSet<Need>,
}

impl<'a> Resolver<'a> {
    pub fn new(cache: &'a Cache<'a>, witnesses: &'a dyn Fn() -> Vec<InstanceId>) -> Self {
        Self { cache, witnesses, satisfied: BTreeSet::new(), doubts: BTreeSet::new() }
    }

    /// `Ok(None)` if `plan` gives up.
    pub async fn resolve(&mut self, service: &Service, plan: impl Fn() -> Option<Plan>) -> Result<Option<Plan>, Unmet> {
        loop {
            let Some(plan) = plan() else { return Ok(None) };
            let Some(need) = self.first_unmet(&plan) else { return Ok(Some(plan)) };
            self.satisfy(need, service, &plan).await?;
            self.satisfied.remove(&Need::Witness);
            self.satisfied.insert(need);
            self.doubts.remove(&need);
        }
    }

    pub(super) fn first_unmet(&self, plan: &Plan) -> Option<Need> {
        // The cache forgets a NodeBalancer's hosts every few seconds, also during a reconcile.
        let is_forgotten = |need: &Need| match need {
            Need::Occupants(id) => self.cache.account().details.get(id).is_some_and(|details| details.hosts.is_none()),
            _ => false,
        };
        plan.needs.union(&self.doubts).find(|need| !self.satisfied.contains(need) || is_forgotten(need)).copied()
    }

    pub(super) fn doubt(&mut self, need: Need) {
        self.satisfied.remove(&need);
        self.doubts.insert(need);
    }

    /// Linode has confirmed a deletion, which says more than any search or witness could.
    pub(super) fn note_deletion(&mut self) {
        self.satisfied.extend([Need::Balancers, Need::Search, Need::Witness]);
    }

    async fn satisfy(&self, need: Need, service: &Service, plan: &Plan) -> Result<(), Unmet> {
        let cache = self.cache;
        let now = cache.inventory.now();
        match need {
            Need::Vpcs => cache.list_vpcs(now.minus(VPCS_SHARED_FOR), LANE).await?,
            Need::Balancers => self.read_balancers(&plan.involved).await?,
            Need::Search => {
                // An API that has lost everything may recover at any time, so an absence needs a witness on both sides.
                if plan.needs.contains(&Need::Witness) {
                    self.confirm_account(now).await?;
                }
                self.read_balancers(&plan.involved).await?;
                self.search(service).await?;
            }
            Need::Occupants(id) => self.read_occupants(id).await?,
            Need::DefaultFirewall => {
                // No write depends on knowing it, so a failure must not keep a new Service from its address.
                if let Err(error) = self.read_default_firewall().await {
                    tracing::debug!(%error, "cannot read the account's default firewall");
                }
            }
            Need::Firewall(id) => cache.read_firewall(id, LANE).await?,
            Need::Firewalls => self.read_firewalls(service, &plan.involved).await?,
            Need::Witness => self.confirm_account(if self.satisfied.is_empty() { Stamp::ANY } else { now }).await?,
        }
        Ok(())
    }

    async fn confirm_account(&self, after: Stamp) -> Result<(), Unmet> {
        let witnesses = (self.witnesses)();
        if witnesses.is_empty() {
            return Err(Unmet::NoWitness("there is no Ready Node with a providerID".into()));
        }
        match self.cache.inventory.sees_any(witnesses, after, LANE).await {
            Ok(true) => Ok(()),
            Ok(false) => {
                Err(Unmet::NoWitness("the token sees none. Check that it belongs to the cluster's account".into()))
            }
            Err(error) => Err(Unmet::NoWitness(error.to_string())),
        }
    }

    async fn read_balancers(&self, ids: &BTreeSet<BalancerId>) -> Result<(), Error> {
        for id in ids {
            self.cache.read_balancer(*id, LANE).await?;
        }
        Ok(())
    }

    async fn search(&self, service: &Service) -> Result<(), Error> {
        let (client, options, marks) = (self.cache.client(), self.cache.options, &service.marks);
        let read = self.cache.begin(Bucket::Paged, LANE).await;
        let label = marks.record.label.clone().or_else(|| labels::for_balancer(service, options).next());
        let addresses = marks.ingress.iter().flat_map(|it| [it.hostname.clone(), it.ip.map(|ip| ip.to_string())]);
        let clues = Vec::from_iter(addresses.flatten().chain(label.clone()));
        // Linode cannot filter by hostname.
        let filter = label.as_deref().filter(|_| marks.ingress.is_empty());
        let firewall_labels = Vec::from_iter(labels::for_firewall(service, options).take(FIREWALL_LABELS_SEARCHED));
        let (balancers, firewalls) = futures::try_join!(
            client.balancers(&read.turn, filter, &clues),
            client.firewalls(&read.turn, &firewall_labels)
        )?;
        for balancer in balancers {
            read.set_balancer(balancer.id, Some(balancer));
        }
        for firewall in firewalls {
            read.set_firewall(firewall.id, Some(firewall));
        }
        Ok(())
    }

    async fn read_occupants(&self, id: BalancerId) -> Result<(), Error> {
        let client = self.cache.client();
        loop {
            self.cache.read_balancer(id, LANE).await?;
            let Some(region) = self.cache.account().balancers.get(&id).map(|it| it.region.clone()) else {
                return Ok(());
            };
            let read = self.cache.begin(Bucket::Paged, LANE).await;
            let mut details = client.balancer_details(&read.turn, id).await?;
            details.hosts = Some(client.hosts(&read.turn, &region, &details).await?);
            if read.set_details(id, details) {
                return Ok(());
            }
        }
    }

    async fn read_default_firewall(&self) -> Result<(), Error> {
        let default = self.cache.client().default_firewall(&Turn::waiting(LANE)).await?;
        self.cache.account_mut().default_firewall = default;
        if let DefaultFirewall::Is(id) = default { self.cache.read_firewall(id, LANE).await } else { Ok(()) }
    }

    pub async fn read_firewalls(&self, service: &Service, balancers: &BTreeSet<BalancerId>) -> Result<(), Error> {
        let cache = self.cache;
        let mut unread = service.marks.record.own_firewalls.clone();
        unread.extend(named_firewall(service).filter(|id| !cache.account().firewalls.contains_key(id)));
        unread
            .extend(cache.account().firewalls.values().filter(|it| labels::is_for(&it.label, service)).map(|it| it.id));
        let exists = |id: &BalancerId| cache.account().balancers.contains_key(id);
        for &balancer in balancers.iter().filter(|id| exists(id)) {
            let read = cache.begin(Bucket::Paged, LANE).await;
            let attached = match cache.client().firewalls_of(&read.turn, balancer).await {
                Err(Error::NotFound) if !exists(&balancer) => continue,
                result => result?,
            };
            let ids = Vec::from_iter(attached.iter().map(|firewall| firewall.id));
            for firewall in attached {
                let id = firewall.id;
                if read.set_firewall(id, Some(firewall)) {
                    unread.remove(&id);
                } else {
                    unread.insert(id);
                }
            }
            cache.account_mut().attach_only(balancer, &ids);
        }
        for id in unread {
            cache.read_firewall(id, LANE).await?;
        }
        Ok(())
    }
}
