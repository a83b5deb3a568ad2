//! The account's NodeBalancers and firewalls as we know them, and the reads that bring that up to date.
//!
//! A reply can be older than a write that ended, or an event that came, while it was on its way. Such a reply is
//! dropped for the things that were touched meanwhile.

use std::{
    cell::{Cell, Ref, RefCell, RefMut},
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use tokio::{sync::Mutex, time::Instant};

use crate::{
    decision::load_balancers::{Account, Directory, Need, Options, labels},
    linode::{Client, Error, Event, Lane, Turn},
    model::balancing::{Balancer, BalancerId, DefaultFirewall, Details, Firewall, FirewallId, Service},
};

/// Services that come at once share one listing of the VPCs.
const VPCS_SHARED_FOR: Duration = Duration::from_secs(5);
/// A later label is used only while firewalls that the Service had earlier live on.
const FIREWALL_LABELS_SEARCHED: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Entity {
    Balancer(BalancerId),
    Firewall(FirewallId),
}

impl Entity {
    pub fn of(event: &Event) -> Option<Self> {
        let entity = event.entity.as_ref()?;
        match entity.kind.as_str() {
            "nodebalancer" => Some(Self::Balancer(BalancerId(entity.id))),
            "firewall" => Some(Self::Firewall(FirewallId(entity.id))),
            _ => None,
        }
    }
}

pub struct Knowledge<'a> {
    client: &'a Client,
    options: &'a Options,
    account: RefCell<Account>,
    /// `None` until the first listing has ended. Once one has worked, later failures do not show here.
    listing: RefCell<Option<Result<(), Error>>>,
    /// Why a NodeBalancer's details are missing.
    failures: RefCell<BTreeMap<BalancerId, Error>>,
    clock: Cell<u64>,
    touched: RefCell<BTreeMap<Entity, u64>>,
    reads_under_way: Cell<usize>,
    vpcs_listed: Mutex<Option<Instant>>,
    /// A Node has the same label on every port of every NodeBalancer, so each is kept once.
    labels: RefCell<BTreeSet<Arc<str>>>,
}

/// A read that is under way.
struct Reading<'a> {
    knowledge: &'a Knowledge<'a>,
    began: u64,
    turn: Turn,
}

impl Reading<'_> {
    fn is_current(&self, entity: Entity) -> bool {
        self.knowledge.touched.borrow().get(&entity).is_none_or(|touched| *touched <= self.began)
    }

    fn set_balancer(&self, id: BalancerId, balancer: Option<Balancer>) {
        let mut account = self.knowledge.account_mut();
        match balancer {
            _ if !self.is_current(Entity::Balancer(id)) => {}
            Some(balancer) => _ = account.balancers.insert(id, balancer),
            None => account.forget(id),
        }
    }

    fn set_firewall(&self, id: FirewallId, firewall: Option<Firewall>) {
        let mut account = self.knowledge.account_mut();
        match firewall {
            _ if !self.is_current(Entity::Firewall(id)) => {}
            Some(firewall) => _ = account.firewalls.insert(id, firewall),
            None => _ = account.firewalls.remove(&id),
        }
    }
}

impl Drop for Reading<'_> {
    fn drop(&mut self) {
        self.knowledge.reads_under_way.update(|count| count - 1);
        if self.knowledge.reads_under_way.get() == 0 {
            self.knowledge.touched.borrow_mut().clear();
        }
    }
}

impl<'a> Knowledge<'a> {
    pub fn new(client: &'a Client, options: &'a Options) -> Self {
        Self {
            client,
            options,
            account: RefCell::default(),
            listing: RefCell::default(),
            failures: RefCell::default(),
            clock: Cell::new(0),
            touched: RefCell::default(),
            reads_under_way: Cell::new(0),
            vpcs_listed: Mutex::new(None),
            labels: RefCell::default(),
        }
    }

    /// Let go of it before awaiting anything.
    pub fn account(&self) -> Ref<'_, Account> {
        self.account.borrow()
    }

    pub(super) fn account_mut(&self) -> RefMut<'_, Account> {
        self.account.borrow_mut()
    }

    pub(super) fn listing(&self) -> Option<Result<(), Error>> {
        self.listing.borrow().clone()
    }

    pub(super) fn failure(&self, id: BalancerId) -> Option<Error> {
        self.failures.borrow().get(&id).cloned()
    }

    /// Outdates the reads of it that are under way.
    pub(super) fn touch(&self, entity: Entity) {
        if self.reads_under_way.get() > 0 {
            self.clock.update(|clock| clock + 1);
            self.touched.borrow_mut().insert(entity, self.clock.get());
        }
    }

    /// Its ports get no write until they have been read again.
    pub(super) fn distrust(&self, id: BalancerId) {
        self.touch(Entity::Balancer(id));
        self.account_mut().details.remove(&id);
    }

    /// Nothing follows the events of a NodeBalancer that no Service holds, so its details would go stale.
    pub(super) fn keep_details_of(&self, services: &Directory) {
        let Account { balancers, details, .. } = &mut *self.account_mut();
        let is_followed = |id: &BalancerId| balancers.get(id).is_some_and(|it| !services.tied_to(it).is_empty());
        details.retain(|id, _| is_followed(id));
        self.failures.borrow_mut().retain(|id, _| is_followed(id));
    }

    /// Returns the NodeBalancers for which they had been read.
    pub(super) fn forget_hosts(&self) -> Vec<BalancerId> {
        let details = &mut self.account_mut().details;
        details.iter_mut().filter_map(|(id, details)| details.hosts.take().map(|_| *id)).collect()
    }

    fn begin(&self, lane: Lane) -> Reading<'_> {
        self.reads_under_way.update(|count| count + 1);
        Reading { knowledge: self, began: self.clock.get(), turn: Turn::waiting(lane) }
    }

    /// Two requests for each 500 NodeBalancers and firewalls.
    pub async fn list(&self, lane: Lane) -> Result<(), Error> {
        let read = self.begin(lane);
        let names_vpc = self.options.vpc.is_some() && self.listing() != Some(Ok(()));
        // Only a new NodeBalancer depends on the VPCs, and its plan asks for them again.
        let vpcs = async { names_vpc && self.list_vpcs().await.is_ok() };
        let (balancers, firewalls, _) =
            futures::join!(self.client.balancers(&read.turn, None, &[]), self.client.firewalls(&read.turn, &[]), vpcs);
        let result = balancers.and_then(|balancers| {
            let firewalls = firewalls?;
            let mut rows = BTreeMap::from_iter(self.account().balancers.keys().map(|id| (*id, None)));
            rows.extend(balancers.into_iter().map(|balancer| (balancer.id, Some(balancer))));
            for (id, balancer) in rows {
                read.set_balancer(id, balancer);
            }
            let mut rows = BTreeMap::from_iter(self.account().firewalls.keys().map(|id| (*id, None)));
            rows.extend(firewalls.into_iter().map(|firewall| (firewall.id, Some(firewall))));
            for (id, firewall) in rows {
                read.set_firewall(id, firewall);
            }
            Ok(())
        });
        if self.listing() != Some(Ok(())) {
            self.listing.replace(Some(result.clone()));
        }
        self.labels.borrow_mut().retain(|label| Arc::strong_count(label) > 1);
        result
    }

    async fn list_vpcs(&self) -> Result<(), Error> {
        let mut listed = self.vpcs_listed.lock().await;
        if listed.is_none_or(|listed| listed.elapsed() >= VPCS_SHARED_FOR) {
            let listing = self.client.vpcs(&Turn::waiting(Lane::FollowUp)).await?;
            self.account_mut().vpcs = listing.vpcs;
            *listed = Some(Instant::now());
        }
        Ok(())
    }

    /// The NodeBalancer with its ports and backends. The reply is dropped if a write has overtaken it.
    pub async fn read_details(&self, id: BalancerId, lane: Lane) -> Result<(), Error> {
        let read = self.begin(lane);
        let result = match self.client.balancer(&read.turn, id).await {
            Ok(Some(balancer)) => self.client.balancer_details(&read.turn, id).await.map(|it| Some((balancer, it))),
            other => other.map(|_| None),
        };
        self.failures.borrow_mut().remove(&id);
        let found = result.inspect_err(|error| _ = self.failures.borrow_mut().insert(id, error.clone()))?;
        let (balancer, details) = found.unzip();
        read.set_balancer(id, balancer);
        if let Some(details) = details.filter(|_| read.is_current(Entity::Balancer(id))) {
            self.set_details(id, details);
        }
        Ok(())
    }

    pub(super) async fn read_tallies(&self, id: BalancerId, lane: Lane) -> Result<(), Error> {
        let tallies = self.client.port_tallies(&Turn::waiting(lane), id).await?;
        self.account_mut().set_tallies(id, &tallies);
        Ok(())
    }

    fn set_details(&self, id: BalancerId, mut details: Details) {
        let mut labels = self.labels.borrow_mut();
        let mut account = self.account_mut();
        for (port, config) in &mut details.configs {
            for backend in &mut config.backends {
                match labels.get(&backend.label) {
                    Some(shared) => backend.label = shared.clone(),
                    None => _ = labels.insert(backend.label.clone()),
                }
            }
            if let Some(before) = account.config_mut(id, *port) {
                config.inherit(before);
            }
        }
        account.details.insert(id, details);
    }

    /// Returns whether the reply still counted when it came.
    pub(super) async fn read_firewall(&self, id: FirewallId) -> Result<bool, Error> {
        let read = self.begin(Lane::FollowUp);
        read.set_firewall(id, self.client.firewall(&read.turn, id).await?);
        Ok(read.is_current(Entity::Firewall(id)))
    }

    /// Makes any read that a plan can need, except the witness.
    pub async fn satisfy(&self, need: Need, service: &Service, involved: &BTreeSet<BalancerId>) -> Result<(), Error> {
        match need {
            Need::Vpcs => self.list_vpcs().await,
            Need::Balancers => self.read_balancers(involved.clone()).await,
            Need::Search => {
                self.read_balancers(involved.clone()).await?;
                self.search(service).await
            }
            Need::Occupants(id) => self.read_occupants(id).await,
            Need::Firewalls => self.read_firewalls(service, involved.clone()).await,
            Need::DefaultFirewall => {
                // No write depends on knowing it, so a failure must not keep a new Service from its address.
                if let Err(error) = self.read_default_firewall().await {
                    tracing::debug!(%error, "cannot read the account's default firewall");
                }
                Ok(())
            }
            Need::Witness => Ok(()),
        }
    }

    async fn read_occupants(&self, id: BalancerId) -> Result<(), Error> {
        loop {
            let read = self.begin(Lane::FollowUp);
            let Some(balancer) = self.client.balancer(&read.turn, id).await? else {
                read.set_balancer(id, None);
                return Ok(());
            };
            let mut details = self.client.balancer_details(&read.turn, id).await?;
            details.hosts = Some(self.client.hosts(&read.turn, &balancer.region, &details).await?);
            if read.is_current(Entity::Balancer(id)) {
                read.set_balancer(id, Some(balancer));
                self.set_details(id, details);
                return Ok(());
            }
        }
    }

    async fn read_default_firewall(&self) -> Result<(), Error> {
        let default = self.client.default_firewall(&Turn::waiting(Lane::Change)).await?;
        self.account_mut().default_firewall = default;
        if let DefaultFirewall::Is(id) = default {
            while !self.read_firewall(id).await? {}
        }
        Ok(())
    }

    async fn read_balancers(&self, ids: BTreeSet<BalancerId>) -> Result<(), Error> {
        for id in ids {
            loop {
                let read = self.begin(Lane::FollowUp);
                read.set_balancer(id, self.client.balancer(&read.turn, id).await?);
                if read.is_current(Entity::Balancer(id)) {
                    break;
                }
            }
        }
        Ok(())
    }

    async fn search(&self, service: &Service) -> Result<(), Error> {
        let read = self.begin(Lane::FollowUp);
        // Linode cannot filter by hostname.
        let label = service.marks.record.label.clone().or_else(|| labels::for_balancer(service, self.options).next());
        let addresses =
            service.marks.ingress.iter().flat_map(|it| [it.hostname.clone(), it.ip.map(|ip| ip.to_string())]);
        let clues = Vec::from_iter(addresses.flatten().chain(label.clone()));
        let label = label.filter(|_| service.marks.ingress.is_empty());
        let labels = Vec::from_iter(labels::for_firewall(service, self.options).take(FIREWALL_LABELS_SEARCHED));
        let (balancers, firewalls) = futures::try_join!(
            self.client.balancers(&read.turn, label.as_deref(), &clues),
            self.client.firewalls(&read.turn, &labels)
        )?;
        for balancer in balancers {
            read.set_balancer(balancer.id, Some(balancer));
        }
        for firewall in firewalls {
            read.set_firewall(firewall.id, Some(firewall));
        }
        Ok(())
    }

    async fn read_firewalls(&self, service: &Service, mut balancers: BTreeSet<BalancerId>) -> Result<(), Error> {
        let mut unread = service.marks.record.own_firewalls.clone();
        unread
            .extend(self.account().firewalls.values().filter(|it| labels::is_for(&it.label, service)).map(|it| it.id));
        balancers.retain(|id| self.account().balancers.contains_key(id));
        for balancer in balancers {
            let read = self.begin(Lane::FollowUp);
            let attached = match self.client.firewalls_of(&read.turn, balancer).await {
                Err(Error::NotFound) if !self.account().balancers.contains_key(&balancer) => continue,
                result => result?,
            };
            let ids = Vec::from_iter(attached.iter().map(|firewall| firewall.id));
            for firewall in attached {
                if read.is_current(Entity::Firewall(firewall.id)) {
                    unread.remove(&firewall.id);
                } else {
                    unread.insert(firewall.id);
                }
                read.set_firewall(firewall.id, Some(firewall));
            }
            self.account_mut().attach_only(balancer, &ids);
        }
        for id in unread {
            while !self.read_firewall(id).await? {}
        }
        Ok(())
    }
}
