//! The account's NodeBalancers and firewalls as we know them, and the reads that bring that up to date.
//!
//! A reply can be older than a write that ended, or an event that came, while it was on its way. Such a reply is
//! dropped for whatever has changed since it was asked for.

use std::{
    cell::{Ref, RefCell, RefMut},
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use crate::{
    inventory::{Inventory, Stamp},
    linode::{Bucket, Client, Error, Event, Lane, Turn},
    load_balancers::{
        model::{Backend, Balancer, BalancerId, Details, Firewall, FirewallId, PortKey, Record},
        rules::{Account, Directory, Options, Part},
    },
};

/// No reply is this late.
const CHANGES_KEPT_FOR: Duration = Duration::from_mins(30);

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

/// What has changed of an [`Entity`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Aspect {
    Everything,
    /// What a listing shows.
    Row,
    Ports,
    Backends(PortKey),
}

pub struct Cache<'a> {
    pub(super) inventory: &'a Inventory,
    pub(super) options: &'a Options,
    account: RefCell<Account>,
    /// `None` until the first listing has ended. Once one has worked, later failures do not show here.
    listing: RefCell<Option<Result<(), Error>>>,
    /// Why a part of a NodeBalancer is missing.
    failures: RefCell<BTreeMap<BalancerId, Error>>,
    changes: RefCell<BTreeMap<(Entity, Aspect), Stamp>>,
    /// When the reply that the row of each NodeBalancer or firewall is from was asked for.
    rows_asked: RefCell<BTreeMap<Entity, Stamp>>,
    /// For these, a Service's record is older than what this term has learned.
    past_recall: RefCell<BTreeSet<BalancerId>>,
    /// A Node has the same label on every port of every NodeBalancer, so each is kept once.
    labels: RefCell<BTreeSet<Arc<str>>>,
}

/// A read that has its permit.
pub(super) struct Reading<'a> {
    cache: &'a Cache<'a>,
    asked: Stamp,
    pub turn: Turn,
}

impl Reading<'_> {
    /// Whether the reply still counts, if it shows the aspects for which `shows` holds.
    fn is_current(&self, entity: Entity, shows: impl Fn(Aspect) -> bool) -> bool {
        let changes = self.cache.changes.borrow();
        let mut own = changes.range((entity, Aspect::Everything)..).take_while(|((other, _), _)| *other == entity);
        !own.any(|((_, aspect), changed)| *changed > self.asked && (*aspect == Aspect::Everything || shows(*aspect)))
    }

    /// Replies overtake each other, and the one asked for last wins.
    fn claims_row(&self, entity: Entity) -> bool {
        let mut rows_asked = self.cache.rows_asked.borrow_mut();
        let latest = rows_asked.entry(entity).or_default();
        *latest = self.asked.max(*latest);
        *latest == self.asked
    }

    /// Returns whether the reply still counted.
    pub fn set_balancer(&self, id: BalancerId, balancer: Option<Balancer>) -> bool {
        let is_current = self.is_current(Entity::Balancer(id), |aspect| aspect == Aspect::Row);
        match balancer {
            _ if !is_current || !self.claims_row(Entity::Balancer(id)) => {}
            Some(balancer) => _ = self.cache.account_mut().balancers.insert(id, balancer),
            None => self.cache.account_mut().forget(id),
        }
        is_current
    }

    /// Returns whether the reply still counted.
    pub fn set_firewall(&self, id: FirewallId, firewall: Option<Firewall>) -> bool {
        let is_current = self.is_current(Entity::Firewall(id), |_| true);
        match firewall {
            _ if !is_current || !self.claims_row(Entity::Firewall(id)) => {}
            Some(firewall) => _ = self.cache.account_mut().firewalls.insert(id, firewall),
            None => _ = self.cache.account_mut().firewalls.remove(&id),
        }
        is_current
    }

    /// Returns whether the reply still counted.
    pub fn set_details(&self, id: BalancerId, mut details: Details) -> bool {
        let is_current = self.is_current(Entity::Balancer(id), |aspect| aspect != Aspect::Row);
        if is_current {
            details.configs.values_mut().for_each(|config| self.cache.share_labels(&mut config.backends));
            self.cache.past_recall.borrow_mut().insert(id);
            self.cache.account_mut().details.insert(id, details);
        }
        is_current
    }
}

/// What is known.
impl<'a> Cache<'a> {
    pub fn new(inventory: &'a Inventory, options: &'a Options) -> Self {
        Self {
            inventory,
            options,
            account: RefCell::default(),
            listing: RefCell::default(),
            failures: RefCell::default(),
            changes: RefCell::default(),
            rows_asked: RefCell::default(),
            past_recall: RefCell::default(),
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

    /// Takes the ports in a Service's record for true, once in a term.
    pub(super) fn recall(&self, record: &Record) {
        if record.id.is_some_and(|id| self.past_recall.borrow_mut().insert(id)) {
            self.account_mut().recall(record);
        }
    }

    /// Outdates the reads of it that are under way.
    pub(super) fn note_change(&self, entity: Entity, aspect: Aspect) {
        self.changes.borrow_mut().insert((entity, aspect), self.inventory.now());
    }

    /// Its ports get no write until they have been read again.
    pub(super) fn distrust(&self, id: BalancerId) {
        self.note_change(Entity::Balancer(id), Aspect::Everything);
        self.past_recall.borrow_mut().insert(id);
        self.account_mut().details.remove(&id);
    }

    /// Returns the NodeBalancers for which they had been read.
    pub(super) fn forget_hosts(&self) -> Vec<BalancerId> {
        let details = &mut self.account_mut().details;
        details.iter_mut().filter_map(|(id, details)| details.hosts.take().map(|_| *id)).collect()
    }

    pub(super) fn prune(&self, services: &Directory) {
        let Account { balancers, details, .. } = &mut *self.account_mut();
        // Nothing follows the events of a NodeBalancer that no Service holds, so its details would go stale.
        let is_followed = |id: &BalancerId| balancers.get(id).is_some_and(|it| !services.tied_to(it).is_empty());
        details.retain(|id, _| is_followed(id));
        self.failures.borrow_mut().retain(|id, _| is_followed(id));
        self.past_recall.borrow_mut().retain(|id| !services.naming(*id).is_empty());
        let now = self.inventory.now();
        self.changes.borrow_mut().retain(|_, changed| now.since(*changed) < CHANGES_KEPT_FOR);
        self.rows_asked.borrow_mut().retain(|_, asked| now.since(*asked) < CHANGES_KEPT_FOR);
        self.labels.borrow_mut().retain(|label| Arc::strong_count(label) > 1);
    }

    fn share_labels(&self, backends: &mut [Backend]) {
        let mut labels = self.labels.borrow_mut();
        for backend in backends {
            match labels.get(&backend.label) {
                Some(shared) => backend.label = shared.clone(),
                None => _ = labels.insert(backend.label.clone()),
            }
        }
    }
}

/// Reading.
impl Cache<'_> {
    pub(super) fn client(&self) -> &Client {
        self.inventory.client()
    }

    /// The read counts as asked for when it has its permit, however long it has waited for that.
    pub(super) async fn begin(&self, bucket: Bucket, lane: Lane) -> Reading<'_> {
        let turn = self.client().turn(bucket, lane).await;
        Reading { cache: self, asked: self.inventory.now(), turn }
    }

    /// Two requests for each 500 NodeBalancers and firewalls.
    pub async fn list(&self, lane: Lane) -> Result<(), Error> {
        let read = self.begin(Bucket::Paged, lane).await;
        let names_vpc = self.options.vpc.is_some() && self.listing() != Some(Ok(()));
        // Only a new NodeBalancer depends on the VPCs, and its plan asks for them again.
        let vpcs = async { names_vpc && self.list_vpcs(Stamp::ANY, lane).await.is_ok() };
        let (balancers, firewalls, _) = futures::join!(
            self.client().balancers(&read.turn, None, &[]),
            self.client().firewalls(&read.turn, &[]),
            vpcs
        );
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
        result
    }

    pub(super) async fn list_vpcs(&self, after: Stamp, lane: Lane) -> Result<(), Error> {
        let listing = self.inventory.vpcs(after, lane).await?;
        self.account_mut().vpcs.clone_from(&listing.value.vpcs);
        Ok(())
    }

    pub(super) async fn read_balancer(&self, id: BalancerId, lane: Lane) -> Result<(), Error> {
        loop {
            let read = self.begin(Bucket::Single, lane).await;
            if read.set_balancer(id, self.client().balancer(&read.turn, id).await?) {
                return Ok(());
            }
        }
    }

    pub(super) async fn read_firewall(&self, id: FirewallId, lane: Lane) -> Result<(), Error> {
        loop {
            let read = self.begin(Bucket::Single, lane).await;
            if read.set_firewall(id, self.client().firewall(&read.turn, id).await?) {
                return Ok(());
            }
        }
    }

    /// Reads a part, unless it is known by the time that the read has its permit.
    pub async fn read_missing(&self, part: Part, lane: Lane) -> Result<(), Error> {
        let id = part.balancer();
        let is_missing = || self.account().balancers.contains_key(&id) && self.account().unread(id).contains(&part);
        if !is_missing() {
            return Ok(());
        }
        let read = self.begin(Bucket::Paged, lane).await;
        if is_missing() { self.read_part(&read, part, lane).await } else { Ok(()) }
    }

    /// Reads a part although it is known.
    pub(super) async fn audit(&self, part: Part, lane: Lane) -> Result<(), Error> {
        self.read_part(&self.begin(Bucket::Paged, lane).await, part, lane).await
    }

    /// Reads the ports after a wait for their health checks.
    pub(super) async fn recount(&self, id: BalancerId, lane: Lane) -> Result<(), Error> {
        let read = self.begin(Bucket::Paged, lane).await;
        let ports = match self.client().ports(&read.turn, id).await {
            Err(Error::NotFound) => return Ok(()),
            result => result?,
        };
        if read.is_current(Entity::Balancer(id), |aspect| aspect == Aspect::Ports) {
            self.account_mut().set_tallies(id, &ports.iter().map(|(port, config)| (*port, config.tally)).collect());
        }
        Ok(())
    }

    async fn read_part(&self, read: &Reading<'_>, part: Part, lane: Lane) -> Result<(), Error> {
        let id = part.balancer();
        let result = match self.fetch(read, part, lane).await {
            // The NodeBalancer is gone, or the port is.
            Err(Error::NotFound) => {
                self.distrust(id);
                let result = self.read_balancer(id, lane).await;
                let is_unexplained = part == Part::Whole(id) && self.account().balancers.contains_key(&id);
                if is_unexplained { result.and(Err(Error::NotFound)) } else { result }
            }
            result => result,
        };
        match &result {
            Ok(()) => self.failures.borrow_mut().remove(&id),
            Err(error) => self.failures.borrow_mut().insert(id, error.clone()),
        };
        result
    }

    async fn fetch(&self, read: &Reading<'_>, part: Part, lane: Lane) -> Result<(), Error> {
        let entity = Entity::Balancer(part.balancer());
        match part {
            Part::Whole(id) => {
                let details = self.client().balancer_details(&read.turn, id).await?;
                // The row has the tags that say whose it is, and must be no older than what we act on.
                self.read_balancer(id, lane).await?;
                if self.account().balancers.contains_key(&id) {
                    read.set_details(id, details);
                }
            }
            Part::Ports(id) => {
                let ports = self.client().ports(&read.turn, id).await?;
                if read.is_current(entity, |aspect| aspect == Aspect::Ports) {
                    self.account_mut().set_ports(id, ports);
                }
            }
            Part::Backends(id, port) => {
                let Some(config) = self.account_mut().config_mut(id, port).map(|config| config.id) else {
                    return Ok(());
                };
                let mut backends = self.client().backends(&read.turn, id, config).await?;
                self.share_labels(&mut backends);
                if read.is_current(entity, |aspect| aspect == Aspect::Backends(port))
                    && let Some(config) = self.account_mut().config_mut(id, port)
                {
                    config.set_backends(backends);
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::{cell::Cell, rc::Rc};

    use futures::future::LocalBoxFuture;
    use serde_json::json;

    use super::*;
    use crate::linode::{Connection, Reply, Token, Transport, TransportError};

    /// Labels the NodeBalancer with the number of the request, and answers the first one last.
    #[derive(Default)]
    struct Api(Cell<u64>);

    impl Transport for Api {
        fn send(&self, _: http::Request<Vec<u8>>) -> LocalBoxFuture<'_, Result<Reply, TransportError>> {
            let number = self.0.replace(self.0.get() + 1);
            let body = json!({"id": 1, "label": number.to_string(), "region": "us-ord"});
            Box::pin(async move {
                tokio::time::sleep(Duration::from_secs(2 - number)).await;
                Ok(http::Response::new(body.to_string().into()))
            })
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_late_reply_does_not_replace_a_newer_one() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "token").unwrap();
        let token = Token::load(file.path().into(), None).unwrap();
        let timeout = Duration::from_secs(15);
        let connection = Connection { base_url: "http://linode.invalid".into(), token, timeout, roots: None };
        let inventory = Inventory::new(Rc::new(Client::over(Box::new(Api::default()), connection)));
        let options = Options::default();
        let cache = Cache::new(&inventory, &options);
        let read = || cache.read_balancer(BalancerId(1), Lane::Change);
        futures::try_join!(read(), read()).unwrap();
        assert_eq!(cache.account().balancers[&BalancerId(1)].label, "1");
    }
}
