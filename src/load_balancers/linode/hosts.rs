//! Finds the Linodes behind a NodeBalancer's backends.

use std::{collections::BTreeSet, net::IpAddr};

use crate::{
    linode::{Client, Error, Scope, Turn, endpoint::Endpoint, wire},
    load_balancers::model::{Details, Hosts},
    model::{Instance, Link},
};

impl Client {
    pub async fn hosts(&self, turn: &Turn, region: &str, details: &Details) -> Result<Hosts, Error> {
        let wanted = BTreeSet::from_iter(details.backends().map(|backend| backend.ip));
        let mut hosts = Hosts::default();
        if wanted.is_empty() {
            return Ok(hosts);
        }
        hosts.is_complete = !self.is_restricted(turn).await?;
        if let Some(subnet) = details.backend_subnet.filter(|_| wanted.iter().any(IpAddr::is_ipv4)) {
            match self.collect::<wire::VpcIp>(turn, Endpoint::paged("/vpcs/ips", Scope::Ips)).await {
                Ok(rows) => {
                    for (id, interface) in rows.into_iter().flat_map(wire::VpcIp::interfaces) {
                        if let Link::Vpc { subnet: own, address, .. } = interface.link
                            && own.id == subnet
                            && wanted.contains(&address)
                        {
                            hosts.linodes.insert(address, id);
                        }
                    }
                }
                Err(Error::MissingScope(_) | Error::Forbidden(_)) => hosts.is_complete = false,
                Err(error) => return Err(error),
            }
        } else {
            let keep = |page: Vec<Instance>| {
                for instance in page.iter().filter(|instance| *instance.region == *region) {
                    hosts
                        .linodes
                        .extend(instance.addresses().filter(|ip| wanted.contains(ip)).map(|ip| (ip, instance.id)));
                }
            };
            self.list_instances(turn, Some(region), keep).await?;
        }
        Ok(hosts)
    }
}
