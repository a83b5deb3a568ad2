//! Reading and changing the Cloud Firewalls of NodeBalancers.

use serde_json::json;

use super::wire::firewalls::{FirewallRow, Rules, SettingsRow, rules_body};
use crate::{
    linode::{Client, Error, Scope, Turn, Written, endpoint::Endpoint, paging::ensure_none_mentions},
    load_balancers::model::{BalancerId, DefaultFirewall, Filter, Firewall, FirewallId, NewFirewall, Stored},
};

fn endpoint(route: &'static str, firewall: FirewallId) -> Endpoint {
    Endpoint::single(route, Scope::Firewalls).at(firewall.0)
}

/// A token for NodeBalancers alone is enough for Services that want no firewall.
fn hides_firewalls(error: &Error) -> bool {
    matches!(error, Error::MissingScope(_) | Error::Forbidden(_))
}

impl Client {
    /// Every firewall that the token may see, or at least those with one of these labels.
    pub async fn firewalls(&self, turn: &Turn, labels: &[String]) -> Result<Vec<Firewall>, Error> {
        let conditions = Vec::from_iter(labels.iter().map(|label| json!({ "label": label })));
        let filter = if labels.is_empty() { json!({}) } else { json!({ "+or": conditions }) };
        let endpoint = Endpoint::paged("/networking/firewalls", Scope::Firewalls);
        let (rows, odd_rows) = match self.collect_readable::<FirewallRow>(turn, endpoint, filter).await {
            Err(error) if hides_firewalls(&error) => return Ok(Vec::new()),
            result => result?,
        };
        ensure_none_mentions(&odd_rows, labels)?;
        Ok(rows.into_iter().filter_map(FirewallRow::into_firewall).collect())
    }

    /// `None` is Linode's own 404.
    pub async fn firewall(&self, turn: &Turn, id: FirewallId) -> Result<Option<Firewall>, Error> {
        match self.object::<FirewallRow>(turn, endpoint("/networking/firewalls/{id}", id)).await {
            Ok(row) => Ok(row.into_firewall()),
            Err(Error::NotFound) => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub async fn default_firewall(&self, turn: &Turn) -> Result<DefaultFirewall, Error> {
        match self
            .object::<SettingsRow>(turn, Endpoint::single("/networking/firewalls/settings", Scope::Firewalls))
            .await
        {
            Ok(row) => Ok(row.default_firewall_ids.nodebalancer.map_or(DefaultFirewall::Absent, DefaultFirewall::Is)),
            Err(error) if error == Error::NotFound || hides_firewalls(&error) => Ok(DefaultFirewall::Absent),
            Err(error) => Err(error),
        }
    }

    pub async fn firewalls_of(&self, turn: &Turn, balancer: BalancerId) -> Result<Vec<Firewall>, Error> {
        let endpoint = Endpoint::paged("/nodebalancers/{id}/firewalls", Scope::NodeBalancers).at(balancer.0);
        let rows: Vec<FirewallRow> = self.collect(turn, endpoint).await?;
        Ok(rows.into_iter().filter_map(FirewallRow::into_firewall).collect())
    }

    /// `service` is the name that the rules are labelled with.
    pub async fn create_firewall(&self, turn: &Turn, new: &NewFirewall, service: &str) -> Written<u64> {
        let body =
            json!({ "label": new.label, "tags": new.tags, "rules": rules_body(&new.filter, &new.label, service) });
        self.post(turn, Endpoint::single("/networking/firewalls", Scope::Firewalls), body).await
    }

    pub async fn set_rules(
        &self,
        turn: &Turn,
        id: FirewallId,
        filter: &Filter,
        label: &str,
        service: &str,
    ) -> Written<Stored> {
        let body = rules_body(filter, label, service);
        let written = self.put_for::<Rules>(turn, endpoint("/networking/firewalls/{id}/rules", id), body).await;
        written.map(|rules| Stored::Rules(rules.filter()))
    }

    pub async fn enable_firewall(&self, turn: &Turn, id: FirewallId) -> Written<()> {
        self.put(turn, endpoint("/networking/firewalls/{id}", id), json!({ "status": "enabled" })).await
    }

    pub async fn delete_firewall(&self, turn: &Turn, id: FirewallId) -> Written<()> {
        self.delete(turn, endpoint("/networking/firewalls/{id}", id)).await
    }

    pub async fn attach_firewall(&self, turn: &Turn, id: FirewallId, balancer: BalancerId) -> Written<()> {
        let body = json!({ "type": "nodebalancer", "id": balancer });
        self.post(turn, endpoint("/networking/firewalls/{id}/devices", id), body).await.map(drop)
    }

    pub async fn replace_firewalls(&self, turn: &Turn, balancer: BalancerId, ids: &[FirewallId]) -> Written<()> {
        let endpoint = Endpoint::single("/nodebalancers/{id}/firewalls", Scope::NodeBalancers).at(balancer.0);
        self.put(turn, endpoint, json!({ "firewall_ids": ids })).await
    }
}
