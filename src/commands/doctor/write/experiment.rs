//! The writes on the throwaway NodeBalancer. Each is read back, since a reply may only echo the request.

use std::{collections::BTreeSet, net::SocketAddr};

use tokio_util::sync::CancellationToken;

use super::{
    check::{Check, Failure, accepted, require},
    cleanup::Made,
    specimen::{PORT, SERVICE_NAME, Specimen, TLS_PORT, shut_filter},
    turn,
};
use crate::{
    commands::doctor::Finding,
    linode::{Client, Error, Written},
    load_balancers::{
        linode::PortAddress,
        model::{
            Admits, Algorithm, Backend, BalancerId, Config, Filter, Firewall, FirewallId, NewBalancer, NewFirewall,
            PortKey, PortSettings, PortSpec, Protocol,
        },
    },
};

/// `Ok` says what was seen.
type Seen = Result<&'static str, Failure>;

pub struct Experiment<'a> {
    client: &'a Client,
    specimen: &'a Specimen,
    made: &'a mut Made,
}

impl<'a> Experiment<'a> {
    pub fn new(client: &'a Client, specimen: &'a Specimen, made: &'a mut Made) -> Self {
        Self { client, specimen, made }
    }

    /// Adds each finding as it comes, since it may be dropped at any point.
    pub async fn run(&mut self, findings: &mut Vec<Finding>, stop: &CancellationToken) {
        let (id, firewall) = match self.create(stop).await {
            Ok(Some(created)) => created,
            Ok(None) => return,
            Err(failure) => return findings.push(Check::Create.finding(Seen::Err(failure))),
        };
        for check in Check::ON_BALANCER.into_iter().filter(|check| self.specimen.allows(*check)) {
            if stop.is_cancelled() {
                return;
            }
            let seen = match check {
                Check::Create => self.read_back(id, firewall).await,
                Check::DuplicateLabel => self.duplicate_labels().await,
                Check::Backend => self.add_and_remove_backend(id).await,
                Check::Rebuild => self.rebuild(id).await,
                Check::Rules => self.replace_rules(firewall).await,
                Check::Swap => self.swap_firewall(id).await,
                _ => self.upload_certificate(id).await,
            };
            let has_failed = seen.is_err();
            findings.push(check.finding(seen));
            if has_failed && !self.is_shut(id).await {
                return;
            }
        }
    }

    async fn is_shut(&self, id: BalancerId) -> bool {
        let shuts = |firewall: &Firewall| firewall.enabled && firewall.admits(PORT) == Admits::Nobody;
        self.client.firewalls_of(&turn(), id).await.is_ok_and(|attached| attached.iter().any(shuts))
    }

    /// `None` if it was stopped before the part that is billed.
    async fn create(&mut self, stop: &CancellationToken) -> Result<Option<(BalancerId, FirewallId)>, Failure> {
        let firewall = self.create_firewall(&self.specimen.firewalls[0]).await?;
        if stop.is_cancelled() {
            return Ok(None);
        }
        let id = accepted(self.made.balancer(self.client, &self.specimen.balancer, Some(firewall)).await)?;
        Ok(Some((id, firewall)))
    }

    /// Nothing is put behind a firewall before its rules have been seen.
    async fn create_firewall(&mut self, new: &NewFirewall) -> Result<FirewallId, Failure> {
        let id = accepted(self.made.firewall(self.client, new).await)?;
        self.require_rules(id, &new.filter).await?;
        Ok(id)
    }

    async fn require_rules(&self, id: FirewallId, sent: &Filter) -> Result<(), Failure> {
        let found = self.client.firewall(&turn(), id).await?.ok_or(Error::NotFound)?;
        require(found.enabled && found.filter.as_ref() == Some(sent), "a firewall's rules do not read back as sent")
    }

    async fn require_attached(&self, id: BalancerId, firewall: FirewallId) -> Result<(), Failure> {
        let attached = self.client.firewalls_of(&turn(), id).await?;
        require(attached.iter().map(|it| it.id).eq([firewall]), "the firewall that was named is not its only one")?;
        // The controller learns this from the firewall's own row.
        let row = self.client.firewall(&turn(), firewall).await?.ok_or(Error::NotFound)?;
        require(row.balancers.contains(&id), "the firewall does not list the NodeBalancer among its entities")
    }

    async fn port(&self, id: BalancerId, key: PortKey) -> Result<(PortAddress, Config), Failure> {
        let mut details = self.client.balancer_details(&turn(), id).await?;
        let config = details.configs.remove(&key).ok_or_else(|| Failure::Differs(format!("port {key} is missing")))?;
        Ok((PortAddress { balancer: id, config: config.id, key, backend_subnet: details.backend_subnet }, config))
    }

    async fn read_back(&self, id: BalancerId, firewall: FirewallId) -> Seen {
        self.require_attached(id, firewall).await?;
        let sent = &self.specimen.balancer;
        let listed = self.client.balancers(&turn(), Some(&sent.label), &[]).await?;
        require(listed.iter().any(|it| it.id == id), "a search by its label does not find the new NodeBalancer")?;
        let found = self.client.balancer(&turn(), id).await?.ok_or(Error::NotFound)?;
        let (port, config) = self.port(id, PORT).await?;
        let folded = |tags: &[String]| BTreeSet::from_iter(tags.iter().map(|tag| tag.to_lowercase()));
        let fields = [
            ("label", found.label == sent.label),
            ("region", found.region == sent.region),
            ("type", found.kind == sent.kind),
            ("tags", folded(&found.tags) == folded(&sent.tags)),
            ("client_conn_throttle", found.throttle == sent.throttle),
            ("ipv4", found.ipv4.is_some()),
            ("vpcs", port.backend_subnet == sent.backend_vpc.as_ref().map(|link| link.subnet)),
            ("nodes", outline(&config.backends) == outline([&self.specimen.backend])),
        ];
        let differing = fields.into_iter().filter(|(_, is_equal)| !is_equal).map(|(name, _)| name);
        require_none(differing.chain(differences(&self.specimen.spec.settings, &config.settings)))?;
        Ok("the NodeBalancer, its port, its backend and its firewall read back as sent")
    }

    async fn duplicate_labels(&mut self) -> Seen {
        // Without ports, in case Linode accepts it.
        let twin = NewBalancer { ports: Vec::new(), backend_vpc: None, ..self.specimen.balancer.clone() };
        require_refusal(self.made.balancer(self.client, &twin, None).await, "NodeBalancer")?;
        require_refusal(self.made.firewall(self.client, &self.specimen.firewalls[0]).await, "firewall")?;
        Ok("refused, for a NodeBalancer and for a firewall")
    }

    async fn add_and_remove_backend(&self, id: BalancerId) -> Seen {
        let (port, before) = self.port(id, PORT).await?;
        let mut added = self.specimen.other_backend(1);
        added.id = accepted(self.client.add_backend(&turn(), port, &added).await)?.try_into().ok();
        let (_, with) = self.port(id, PORT).await?;
        let is_listed = outline(&with.backends) == outline(before.backends.iter().chain([&added]));
        require(
            is_listed && with.backends.iter().any(|it| it.id == added.id),
            "an added backend is not listed as sent",
        )?;
        accepted(self.client.remove_backend(&turn(), port, &added).await)?;
        let (_, after) = self.port(id, PORT).await?;
        require(outline(&after.backends) == outline(&before.backends), "a removal does not remove that backend alone")?;
        Ok("one is added, and removed again")
    }

    async fn rebuild(&self, id: BalancerId) -> Seen {
        let (port, before) = self.port(id, PORT).await?;
        let mut spec = self.specimen.spec.clone();
        spec.settings.algorithm = Algorithm::Leastconn;
        let sent = [&before.backends[..], &[self.specimen.other_backend(3)]].concat();
        accepted(self.client.rebuild_port(&turn(), port, &spec, &sent).await)?;
        let (_, after) = self.port(id, PORT).await?;
        require(outline(&after.backends) == outline(&sent), "the backends are not those that were sent")?;
        let is_kept = |old: &Backend| after.backends.iter().any(|it| (it.id, it.address()) == (old.id, old.address()));
        require(after.id == before.id && before.backends.iter().all(is_kept), "the port or a backend has a new ID")?;
        require_none(differences(&spec.settings, &after.settings))?;
        Ok("it changes the port, adds a backend and keeps the IDs")
    }

    async fn replace_rules(&self, firewall: FirewallId) -> Seen {
        let (filter, label) = (shut_filter(2), &self.specimen.firewalls[0].label);
        accepted(self.client.set_rules(&turn(), firewall, &filter, label, SERVICE_NAME).await)?;
        self.require_rules(firewall, &filter).await?;
        Ok("the new ones replace the old")
    }

    async fn swap_firewall(&mut self, id: BalancerId) -> Seen {
        let second = self.create_firewall(&self.specimen.firewalls[1]).await?;
        accepted(self.client.replace_firewalls(&turn(), id, &[second]).await)?;
        self.require_attached(id, second).await?;
        Ok("one write puts another firewall in its place")
    }

    async fn upload_certificate(&self, id: BalancerId) -> Seen {
        let mut spec = PortSpec { certificate: self.specimen.certificate.clone(), ..self.specimen.spec.clone() };
        spec.settings.protocol = Protocol::Https;
        accepted(self.client.open_port(&turn(), id, TLS_PORT, &spec).await)?;
        let (port, first) = self.port(id, TLS_PORT).await?;
        let fits = spec.certificate.take().is_some_and(|sent| sent.fingerprint == first.fingerprint);
        require(fits, "the fingerprint is not the SHA-1 of the first certificate")?;
        let backends = [self.specimen.backend.clone()];
        accepted(self.client.rebuild_port(&turn(), port, &spec, &backends).await)?;
        let (_, second) = self.port(id, TLS_PORT).await?;
        let is_kept = second.fingerprint == first.fingerprint && second.settings.protocol == Protocol::Https;
        require(is_kept, "a rebuild that leaves the certificate out loses it")?;
        Ok("it is accepted, has the expected fingerprint and outlasts a rebuild")
    }
}

fn outline<'a>(backends: impl IntoIterator<Item = &'a Backend>) -> BTreeSet<(SocketAddr, bool)> {
    backends.into_iter().map(|backend| (backend.address(), backend.standard)).collect()
}

/// By Linode's names.
fn differences(sent: &PortSettings, found: &PortSettings) -> impl Iterator<Item = &'static str> {
    let found = found.in_effect();
    sent.in_effect().into_iter().filter(move |field| !found.contains(field)).map(|(name, _)| name)
}

fn require_none(differing: impl Iterator<Item = &'static str>) -> Result<(), Failure> {
    let names = Vec::from_iter(differing);
    require(names.is_empty(), format!("these do not read back as sent: {}", names.join(", ")))
}

/// A refusal for another reason, such as the account's limit, shows nothing.
fn require_refusal<T>(written: Written<T>, what: &str) -> Result<(), Failure> {
    match written {
        Written::Done(_) => Err(Failure::Differs(format!("a second {what} with the same label was accepted"))),
        Written::Refused(Error::Refused { reason, .. }) if reason.to_lowercase().contains("label") => Ok(()),
        Written::Refused(error) | Written::Unknown(error) => Err(error.into()),
    }
}
