//! The ranges that are routed to VPC interfaces.

pub mod wire;

use std::{cell::RefCell, collections::BTreeSet, rc::Rc};

use futures::{StreamExt, TryStreamExt, future::try_join_all, stream};
use http::Method;
use ipnet::Ipv4Net;
use serde_json::{Value, json};

use super::model::{Survey, VpcInterface};
use crate::{
    linode::{
        Client, Error, Scope, Turn, VpcListing, Written,
        endpoint::Endpoint,
        paging::Listing,
        writes::{Repeat, Write},
    },
    model::{InstanceId, Vpc},
};
use wire as ranges;
use wire::{InstanceUse, UseRow, VpcUse, WrittenInterface};

const PARALLEL_READS: usize = 32;

impl Client {
    /// In every config profile and either generation, for one request outside the budget of listings.
    pub async fn vpc_interfaces(&self, turn: &Turn, id: InstanceId) -> Result<Vec<VpcInterface>, Error> {
        let endpoint = Endpoint::single("/linode/instances/{id}/ips", Scope::Linodes).at(id);
        self.object::<InstanceUse>(turn, endpoint).await.map(Vec::from)
    }

    /// Surveys the VPCs that `pick` chooses. Those in `likely` are read beside `listing`, which saves a round trip.
    pub async fn survey(
        &self,
        turn: &Turn,
        listing: impl Future<Output = Result<Rc<VpcListing>, Error>>,
        likely: &BTreeSet<u64>,
        pick: impl Fn(&Vpc) -> bool,
    ) -> Result<Survey, Error> {
        let used = RefCell::new(VpcUse::default());
        let (listing, head_start) = futures::join!(listing, self.list_use(turn, likely.iter().copied(), &used));
        let listing = listing?;
        let picked = Vec::from_iter(listing.vpcs.iter().filter(|vpc| pick(vpc)).map(|vpc| vpc.id));
        let unread = picked.iter().copied().filter(|id| head_start.is_err() || !likely.contains(id));
        let listed = self.list_use(turn, unread, &used).await;
        let mut used = used.into_inner();
        match listed {
            Err(Error::MissingScope(_)) => {
                let members: BTreeSet<_> =
                    listing.members.iter().filter(|(_, vpc)| picked.contains(vpc)).map(|(id, _)| *id).collect();
                let read = async |id| match self.vpc_interfaces(turn, id).await {
                    // It was deleted meanwhile, or the token's user has no grant on it.
                    Err(Error::NotFound | Error::Forbidden(_)) => Ok((id, Vec::new())),
                    Err(error @ Error::Decode(_)) => {
                        tracing::warn!(%error, "left out the VPC ranges of Linode {id}");
                        Ok((id, Vec::new()))
                    }
                    result => result.map(|interfaces| (id, interfaces)),
                };
                used.instances = stream::iter(members).map(read).buffer_unordered(PARALLEL_READS).try_collect().await?;
            }
            result => result?,
        }
        Ok(ranges::survey(&listing, used))
    }

    async fn list_use(
        &self,
        turn: &Turn,
        vpcs: impl Iterator<Item = u64>,
        used: &RefCell<VpcUse>,
    ) -> Result<(), Error> {
        let list = async |vpc: u64| {
            if self.lacks(Scope::Ips) {
                return Err(Error::MissingScope(Scope::Ips));
            }
            let mut keep = |page: Vec<UseRow>| {
                for row in page {
                    used.borrow_mut().add(vpc, row);
                }
            };
            Listing::new(self, turn, Endpoint::paged("/vpcs/{id}/ips", Scope::Ips).at(vpc), &mut keep)
                .skipping_odd_rows()
                .all(json!({}))
                .await
        };
        try_join_all(vpcs.map(list)).await.map(drop)
    }

    /// Replaces the interface's whole list, and returns the interface as the reply shows it.
    ///
    /// The body holds nothing but the ranges: an address that is sent without its NAT loses it, and a `subnet_id` can
    /// reset the addresses.
    pub async fn set_ranges(
        &self,
        turn: &Turn,
        instance: InstanceId,
        interface: &VpcInterface,
        ranges: &[Ipv4Net],
    ) -> Written<VpcInterface> {
        let put = async |endpoint: Endpoint, body: Value| {
            let write =
                Write { method: Method::PUT, endpoint: endpoint.at(interface.id.id), body, repeat: Repeat::Never };
            self.write::<WrittenInterface>(turn, write).await.map(|reply| reply.replacing(interface))
        };
        if let Some(config) = interface.id.config {
            let endpoint = Endpoint::single("/linode/instances/{id}/configs/{id}/interfaces/{id}", Scope::Linodes);
            return put(endpoint.at(instance).at(config), json!({ "ip_ranges": ranges })).await;
        }
        let endpoint = Endpoint::single("/linode/instances/{id}/interfaces/{id}", Scope::Linodes).at(instance);
        let ranges: Value = ranges.iter().map(|range| json!({ "range": range })).collect();
        put(endpoint, json!({ "vpc": { "ipv4": { "ranges": ranges } } })).await
    }
}
