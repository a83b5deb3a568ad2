//! The questions that we ask of the Linode API.

use std::{
    collections::{BTreeSet, HashMap},
    net::IpAddr,
    sync::Arc,
};

use serde_json::{Value, json};

use super::{
    Client, Coverage, Error, Event, Scope, Turn, Vlan,
    client::Request,
    endpoint::Endpoint,
    paging::{Listing, PAGE_SIZE},
    wire::{self, Page},
};
use crate::model::{Generation, Instance, InstanceId, Interface, Interfaces, Routes, Vpc};

const INSTANCES: &str = "/linode/instances";

/// One way for an instance to be wanted.
#[derive(Clone, Debug)]
pub enum Condition {
    Id(InstanceId),
    Label(Arc<str>),
    Ipv4(IpAddr),
}

#[derive(Debug, Default)]
pub struct VpcListing {
    pub vpcs: Vec<Vpc>,
    /// Each instance with the VPC that it has an interface in, booted or not.
    pub members: BTreeSet<(InstanceId, u64)>,
}

impl VpcListing {
    pub fn vpcs_of(&self, id: InstanceId) -> impl Iterator<Item = u64> {
        self.members.range((id, 0)..=(id, u64::MAX)).map(|(_, vpc)| *vpc)
    }
}

impl Client {
    /// `None` is Linode's own 404.
    pub async fn instance(&self, turn: &Turn, id: InstanceId) -> Result<Option<Instance>, Error> {
        let endpoint = Endpoint::single("/linode/instances/{id}", Scope::Linodes).at(id);
        match self.object::<wire::Instance>(turn, endpoint).await.map(Instance::from) {
            Ok(instance) if instance.id == id => Ok(Some(instance)),
            Ok(other) => Err(Error::Decode(format!("asked for Linode {id}, got {}", other.id))),
            Err(Error::NotFound) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Hands over, page by page, at least the instances that meet a condition. The caller picks its own.
    pub async fn find_instances(
        &self,
        turn: &Turn,
        conditions: &[Condition],
        mut on_page: impl FnMut(Vec<Instance>),
    ) -> Result<Coverage, Error> {
        let expected = conditions.iter().filter(|condition| !matches!(condition, Condition::Ipv4(_))).count();
        let conditions = conditions.iter().map(|condition| match condition {
            Condition::Id(id) => json!({ "id": id }),
            Condition::Label(label) => json!({ "label": label }),
            Condition::Ipv4(ip) => json!({ "ipv4": ip }),
        });
        let mut convert = |rows: Vec<wire::Instance>| on_page(rows.into_iter().map(Instance::from).collect());
        self.instance_listing(turn, &mut convert).any_of(&Vec::from_iter(conditions), expected).await
    }

    /// Hands over every instance, or those of one region and maybe others.
    pub async fn list_instances(
        &self,
        turn: &Turn,
        region: Option<&str>,
        mut on_page: impl FnMut(Vec<Instance>),
    ) -> Result<(), Error> {
        let filter = region.map_or(json!({}), |region| json!({ "region": region }));
        let mut convert = |rows: Vec<wire::Instance>| on_page(rows.into_iter().map(Instance::from).collect());
        self.instance_listing(turn, &mut convert).all(filter).await
    }

    /// What listing the whole account last cost.
    pub fn pages_of_instances(&self) -> u32 {
        self.known_pages.borrow().get(INSTANCES).copied().unwrap_or_default().max(1)
    }

    pub async fn owner(&self, turn: &Turn, ip: IpAddr) -> Result<Option<InstanceId>, Error> {
        let mut owner = None;
        let pick = |page: Vec<Instance>| owner = owner.or(page.iter().find(|i| i.ipv4.contains(&ip)).map(|i| i.id));
        self.find_instances(turn, &[Condition::Ipv4(ip)], pick).await?;
        Ok(owner)
    }

    pub async fn interfaces(&self, turn: &Turn, id: InstanceId, generation: Generation) -> Result<Interfaces, Error> {
        match generation {
            Generation::ConfigProfiles => {
                let endpoint = Endpoint::paged("/linode/instances/{id}/configs", Scope::Linodes).at(id);
                self.collect(turn, endpoint).await.map(wire::from_configs)
            }
            Generation::LinodeInterfaces => {
                let endpoint = Endpoint::single("/linode/instances/{id}/interfaces", Scope::Linodes).at(id);
                self.object::<wire::InterfaceList>(turn, endpoint).await.map(Interfaces::from)
            }
        }
    }

    pub async fn routes(&self, turn: &Turn, id: InstanceId) -> Result<Routes, Error> {
        let endpoint = Endpoint::single("/linode/instances/{id}/ips", Scope::Linodes).at(id);
        self.object::<wire::Ips>(turn, endpoint).await.map(Routes::from)
    }

    pub async fn vlans(&self, turn: &Turn) -> Result<Vec<Vlan>, Error> {
        self.collect(turn, Endpoint::paged("/networking/vlans", Scope::Linodes)).await
    }

    pub async fn vpcs(&self, turn: &Turn) -> Result<VpcListing, Error> {
        self.collect(turn, Endpoint::paged("/vpcs", None)).await.map(wire::from_vpcs)
    }

    /// The VPC addresses of at least these instances.
    pub async fn vpc_addresses(
        &self,
        turn: &Turn,
        ids: &[InstanceId],
    ) -> Result<(HashMap<InstanceId, Vec<Interface>>, Coverage), Error> {
        let conditions: Vec<_> = ids.iter().map(|id| json!({ "linode_id": id })).collect();
        let list = async |route, expected| {
            let endpoint = Endpoint::paged(route, Scope::Ips);
            let mut rows = Vec::new();
            let mut keep = |page: Vec<wire::VpcIp>| rows.extend(page.into_iter().flat_map(wire::VpcIp::interfaces));
            let coverage = Listing::new(self, turn, endpoint, &mut keep).any_of(&conditions, expected).await?;
            Ok((rows, coverage))
        };
        let (ipv4, ipv6) = futures::join!(list("/vpcs/ips", ids.len()), list("/vpcs/ipv6s", 0));
        let (ipv4, coverage) = ipv4?;
        let (ipv6, ipv6_coverage) = match ipv6 {
            // VPC IPv6 is not open to every account.
            Err(Error::NotFound | Error::Forbidden(_) | Error::Refused { status: 400, .. }) => (Vec::new(), coverage),
            result => result?,
        };
        let mut found = HashMap::<_, Vec<_>>::new();
        for (id, row) in ipv4.into_iter().chain(ipv6) {
            found.entry(id).or_insert_with(|| Vec::with_capacity(1)).push(row);
        }
        Ok((found, if coverage == ipv6_coverage { coverage } else { Coverage::Requested }))
    }

    /// One page of events, newest first: those above `floor` and those in `unfinished`, or else the latest few.
    /// The flag says that the page was too short for them all.
    pub async fn events(
        &self,
        turn: &Turn,
        floor: Option<u64>,
        unfinished: &[u64],
    ) -> Result<(Vec<Event>, bool), Error> {
        let mut filter = json!({ "+order_by": "id", "+order": "desc" });
        match floor {
            Some(floor) if unfinished.is_empty() => filter["id"] = json!({ "+gt": floor }),
            Some(floor) => {
                let again = unfinished.iter().map(|id| json!({ "id": id }));
                filter["+or"] = again.chain([json!({ "id": { "+gt": floor } })]).collect::<Value>();
            }
            None => {}
        }
        let (filter, size) = (filter.to_string(), if floor.is_some() { PAGE_SIZE } else { 100 });
        let endpoint = Endpoint::paged("/account/events", Scope::Events);
        let request = Request { filter: Some(&filter), page: Some((1, size)), ..Request::get(&endpoint) };
        let page = self.get(turn, request, |body| Page::<Event>::decode(body, true)).await?;
        let overflow = page.pages > 1 && floor.is_some_and(|floor| page.rows.iter().all(|event| event.id > floor));
        Ok((page.rows, overflow))
    }

    /// Whether the token's user sees only the instances that it was granted.
    pub async fn is_restricted(&self, turn: &Turn) -> Result<bool, Error> {
        self.object::<wire::Profile>(turn, Endpoint::single("/profile", None)).await.map(|profile| profile.restricted)
    }

    /// Pages are offsets into a live list. In order of ID, a new instance shifts none of them.
    fn instance_listing<'a>(
        &'a self,
        turn: &'a Turn,
        on_page: &'a mut dyn FnMut(Vec<wire::Instance>),
    ) -> Listing<'a, wire::Instance> {
        Listing::new(self, turn, Endpoint::paged(INSTANCES, Scope::Linodes), on_page)
            .within(json!({ "+order_by": "id", "+order": "asc" }))
            .skipping_odd_rows()
    }
}
