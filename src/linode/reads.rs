//! The questions that we ask of the Linode API.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    net::IpAddr,
    sync::Arc,
};

use ipnet::Ipv4Net;
use serde_json::json;

use super::{Client, Coverage, Error, Scope, Turn, endpoint::Endpoint, paging::Listing, wire};
use crate::model::{Generation, Instance, InstanceId, Interface, Interfaces, Routes, Subnet, Vpc};

const INSTANCES: &str = "/linode/instances";

/// One way for an instance to be wanted.
#[derive(Clone, Debug)]
pub enum Condition {
    Id(InstanceId),
    Label(Arc<str>),
    Ipv4(IpAddr),
}

#[derive(Debug, Default)]
pub struct VlanListing {
    pub labels: BTreeSet<String>,
    pub members: BTreeSet<InstanceId>,
    /// A row could not be read, so absence from this listing proves nothing.
    pub has_gaps: bool,
}

#[derive(Debug, Default)]
pub struct VpcListing {
    pub vpcs: Vec<Vpc>,
    /// Each instance with the VPC that it has an interface in, booted or not.
    pub members: BTreeSet<(InstanceId, u64)>,
    /// The config profile of each instance that has an active VPC interface on one.
    pub booted_profiles: BTreeMap<InstanceId, u64>,
    pub subnets: Vec<(Subnet, Ipv4Net)>,
    /// The range of each NodeBalancer, with the ID of its VPC and its own.
    pub balancer_ranges: Vec<(u64, Ipv4Net, u64)>,
    /// A row could not be read, so absence from this listing proves nothing.
    pub has_gaps: bool,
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
        let as_filter = |condition: &Condition| match condition {
            Condition::Id(id) => json!({ "id": id }),
            Condition::Label(label) => json!({ "label": label }),
            Condition::Ipv4(ip) => json!({ "ipv4": ip }),
        };
        let mut convert = |rows: Vec<wire::Instance>| on_page(rows.into_iter().map(Instance::from).collect());
        self.instance_listing(turn, &mut convert).any_of(conditions, as_filter, expected).await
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

    pub async fn interfaces(&self, turn: &Turn, id: InstanceId, generation: Generation) -> Result<Interfaces, Error> {
        match generation {
            Generation::ConfigProfiles => self.config_profiles(turn, id).await.map(|(interfaces, _)| interfaces),
            Generation::LinodeInterfaces => self.linode_interfaces(turn, id).await,
        }
    }

    /// The interfaces of all profiles, and the ID of the one that shows as booted. It is a paged request.
    pub async fn config_profiles(&self, turn: &Turn, id: InstanceId) -> Result<(Interfaces, Option<u64>), Error> {
        let endpoint = Endpoint::paged("/linode/instances/{id}/configs", Scope::Linodes).at(id);
        let configs: Vec<wire::Config> = self.collect(turn, endpoint).await?;
        let booted = configs.iter().find(|config| config.is_booted()).and_then(|config| config.id);
        Ok((wire::from_configs(configs), booted))
    }

    /// The interfaces of one profile, or `None` unless an active row shows that it is the booted one.
    pub async fn booted_profile(&self, turn: &Turn, id: InstanceId, profile: u64) -> Result<Option<Interfaces>, Error> {
        let endpoint = Endpoint::single("/linode/instances/{id}/configs/{id}", Scope::Linodes).at(id).at(profile);
        let config: wire::Config = self.object(turn, endpoint).await?;
        Ok(config.is_booted().then(|| wire::from_configs(vec![config])))
    }

    pub async fn linode_interfaces(&self, turn: &Turn, id: InstanceId) -> Result<Interfaces, Error> {
        let endpoint = Endpoint::single("/linode/instances/{id}/interfaces", Scope::Linodes).at(id);
        self.object::<wire::InterfaceList>(turn, endpoint).await.map(Interfaces::from)
    }

    pub async fn routes(&self, turn: &Turn, id: InstanceId) -> Result<Routes, Error> {
        let endpoint = Endpoint::single("/linode/instances/{id}/ips", Scope::Linodes).at(id);
        self.object::<wire::Ips>(turn, endpoint).await.map(Routes::from)
    }

    /// Only the VLANs whose label `is_wanted`.
    pub async fn vlans(&self, turn: &Turn, is_wanted: impl Fn(&str) -> bool) -> Result<VlanListing, Error> {
        let endpoint = Endpoint::paged("/networking/vlans", Scope::Linodes);
        let (vlans, odd_rows) = self.collect_readable::<wire::Vlan>(turn, endpoint, json!({})).await?;
        let mut listing = VlanListing { has_gaps: !odd_rows.is_empty(), ..VlanListing::default() };
        for vlan in vlans.into_iter().filter(|vlan| is_wanted(&vlan.label)) {
            listing.labels.insert(vlan.label);
            listing.members.extend(vlan.linodes);
        }
        Ok(listing)
    }

    /// A controller asks the inventory instead, which shares one listing among all.
    pub async fn vpcs(&self, turn: &Turn) -> Result<VpcListing, Error> {
        let endpoint = Endpoint::paged("/vpcs", None);
        let (rows, odd_rows) = self.collect_readable(turn, endpoint.clone(), json!({})).await?;
        let (listing, odd_ranges) = wire::from_vpcs(rows);
        self.log_odd_rows(&endpoint, &odd_ranges);
        Ok(VpcListing { has_gaps: !odd_rows.is_empty(), ..listing })
    }

    /// The VPC addresses of at least these instances. An unreadable row is left out, so absence proves nothing.
    pub async fn vpc_addresses(
        &self,
        turn: &Turn,
        ids: &[InstanceId],
    ) -> Result<HashMap<InstanceId, Vec<Interface>>, Error> {
        let list = async |route, expected| {
            let endpoint = Endpoint::paged(route, Scope::Ips);
            let mut rows = Vec::new();
            let mut keep = |page: Vec<wire::VpcIp>| rows.extend(page.into_iter().flat_map(wire::VpcIp::interfaces));
            let listing = Listing::new(self, turn, endpoint, &mut keep).skipping_odd_rows();
            listing.any_of(ids, |id| json!({ "linode_id": id }), expected).await?;
            Ok(rows)
        };
        let (ipv4, ipv6) = futures::join!(list("/vpcs/ips", ids.len()), list("/vpcs/ipv6s", 0));
        let ipv6 = match ipv6 {
            // VPC IPv6 is not open to every account.
            Err(Error::NotFound | Error::Forbidden(_) | Error::Refused { status: 400, .. }) => Vec::new(),
            result => result?,
        };
        let mut found = HashMap::<_, Vec<_>>::new();
        for (id, row) in ipv4?.into_iter().chain(ipv6) {
            found.entry(id).or_insert_with(|| Vec::with_capacity(1)).push(row);
        }
        Ok(found)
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
