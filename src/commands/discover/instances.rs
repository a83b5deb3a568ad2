//! `provider=linode`: for each instance, the address of the asked kind that its Node would get first.

use std::{
    collections::{HashMap, HashSet},
    net::IpAddr,
};

use futures::{StreamExt, TryStreamExt, stream};

use super::{Error, Query};
use crate::{
    linode::{self, Client, Lane, Token, Turn},
    model::{Instance, InstanceId, Interfaces, Node},
    nodes::rules::{self, Machine, Network, NoOthers, Policy},
    settings::{Environment, Mistakes, values},
};

/// Whether a VLAN or VPC instance has a public interface costs a request each. For more than this many, their public
/// and private addresses are printed as the API lists them.
const MOST_CHECKED_FOR_PUBLIC_INTERFACE: usize = 50;
const CONCURRENT_READS: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    PrivateV4,
    PublicV4,
    PublicV6,
    VpcV4,
    VlanV4,
}

const KINDS: [(&str, Kind); 5] = [
    ("private_v4", Kind::PrivateV4),
    ("public_v4", Kind::PublicV4),
    ("public_v6", Kind::PublicV6),
    ("vpc_v4", Kind::VpcV4),
    ("vlan_v4", Kind::VlanV4),
];

pub(super) async fn addresses(query: &Query) -> Result<Vec<IpAddr>, Error> {
    let [region, tag, token, kind, vlan] =
        query.only(["region", "tag_name", "api_token", "address_type", "vlan_label"])?;
    let kind = values::lookup("address_type", &KINDS, kind.unwrap_or("private_v4")).map_err(|_| {
        Error::Query(format!("address_type must be one of: {}", KINDS.map(|(name, _)| name).join(", ")))
    })?;
    if vlan.is_some() && kind != Kind::VlanV4 {
        return Err(Error::Query("vlan_label needs address_type=vlan_v4".into()));
    }
    let region = region.map(|region| values::object_name(&region.to_lowercase())).transpose();
    let region = region.map_err(|_| Error::Query("region must be a region's ID, such as us-ord".into()))?;
    let mut mistakes = Mistakes::default();
    let token = token.map(|token| Token::fixed(token, "api_token")).transpose()?;
    let connection = Environment::of_process().connection(token, &mut mistakes);
    let finder = Finder { client: Client::new(mistakes.or(connection)?)?, kind, vlan };
    let (instances, members) = futures::try_join!(finder.instances(region.as_deref(), tag), finder.members())?;
    let may_be_member = |instance: &&Instance| members.as_ref().is_none_or(|members| members.contains(&instance.id));
    let known = finder.interfaces(instances.iter().filter(may_be_member).collect(), members.is_some()).await?;
    let plain = Interfaces::public_only();
    Ok(instances
        .iter()
        .filter_map(|instance| finder.first(instance, known.get(&instance.id).unwrap_or(&plain)))
        .collect())
}

struct Finder<'a> {
    client: Client,
    kind: Kind,
    vlan: Option<&'a str>,
}

impl Finder<'_> {
    fn turn() -> Turn {
        Turn::waiting(Lane::Backlog)
    }

    fn is_wanted_vlan(&self, label: &str) -> bool {
        self.vlan.is_none_or(|wanted| wanted.eq_ignore_ascii_case(label))
    }

    async fn instances(&self, region: Option<&str>, tag: Option<&str>) -> Result<Vec<Instance>, linode::Error> {
        let mut found = Vec::new();
        let fits = |instance: &Instance| {
            region.is_none_or(|region| *instance.region == *region)
                && tag.is_none_or(|tag| instance.tags.iter().any(|other| **other == *tag))
        };
        self.client.list_instances(&Self::turn(), region, |page| found.extend(page.into_iter().filter(fits))).await?;
        Ok(found)
    }

    /// The instances whose interfaces bear on the answer. `None` when the listings cannot tell.
    async fn members(&self) -> Result<Option<HashSet<InstanceId>>, linode::Error> {
        let vlans = async {
            if self.kind == Kind::VpcV4 {
                Ok(Default::default())
            } else {
                self.client.vlans(&Self::turn(), |label| self.is_wanted_vlan(label)).await
            }
        };
        let vpcs = async {
            if self.kind == Kind::VlanV4 { Ok(Default::default()) } else { self.client.vpcs(&Self::turn()).await }
        };
        let (vlans, vpcs) =
            match futures::try_join!(vlans, vpcs, async { self.client.is_restricted(&Self::turn()).await }) {
                Ok((vlans, vpcs, _)) if vlans.has_gaps || vpcs.has_gaps => return Ok(None),
                Ok((vlans, vpcs, false)) => (vlans, vpcs),
                // A restricted user's listings leave out the networks that it has no grant on.
                Ok((_, _, true)) | Err(linode::Error::Forbidden(_)) => return Ok(None),
                Err(error) => return Err(error),
            };
        Ok(Some(vlans.members.into_iter().chain(vpcs.members.into_iter().map(|(id, _)| id)).collect()))
    }

    /// `listed` says that the account's listings can be relied on.
    async fn interfaces(
        &self,
        members: Vec<&Instance>,
        listed: bool,
    ) -> Result<HashMap<InstanceId, Interfaces>, linode::Error> {
        match self.kind {
            Kind::VlanV4 => {}
            Kind::VpcV4 if !listed => {}
            Kind::VpcV4 => {
                match self.client.vpc_addresses(&Self::turn(), &Vec::from_iter(members.iter().map(|i| i.id))).await {
                    Err(linode::Error::MissingScope(_)) => {}
                    result => {
                        let rows = result?.into_iter();
                        return Ok(rows
                            .map(|(id, rows)| (id, Interfaces { rows: rows.into(), has_public: false }))
                            .collect());
                    }
                }
            }
            _ if members.len() > MOST_CHECKED_FOR_PUBLIC_INTERFACE => return Ok(HashMap::new()),
            _ => {}
        }
        let read = async |instance: &Instance| match self
            .client
            .interfaces(&Self::turn(), instance.id, instance.generation)
            .await
        {
            // It was deleted since the listing.
            Err(linode::Error::NotFound) => Ok((instance.id, Interfaces { rows: Box::default(), has_public: false })),
            result => Ok((instance.id, result?)),
        };
        stream::iter(members).map(read).buffer_unordered(CONCURRENT_READS).try_collect().await
    }

    fn first(&self, instance: &Instance, interfaces: &Interfaces) -> Option<IpAddr> {
        let machine = Machine { instance, interfaces, routes: None, vpcs: &[] };
        let choice = rules::choose(&Node::default(), machine, &NoOthers, &Policy::default()).ok()?;
        let of_kind = choice.published().filter(|candidate| match (self.kind, &candidate.network) {
            (Kind::VlanV4, Network::Vlan(label)) => self.is_wanted_vlan(label),
            (Kind::PrivateV4, Network::Private)
            | (Kind::VpcV4, Network::Vpc(_))
            | (Kind::PublicV4 | Kind::PublicV6, Network::Public) => true,
            _ => false,
        });
        of_kind.map(rules::Candidate::ip).find(|ip| ip.is_ipv6() == (self.kind == Kind::PublicV6))
    }
}
