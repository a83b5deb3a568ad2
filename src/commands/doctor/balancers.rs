//! NodeBalancers and firewalls. After a reply is lost, the controller finds what it made by label.

use serde_json::{Value, json};

use super::{Account, Finding, account::id_of, filters::Trial};
use crate::linode::Call;

pub async fn check(account: &mut Account) -> Vec<Finding> {
    let mut findings = Vec::new();
    let balancers = account.get(Call::NodeBalancers).await.unwrap_or_default();
    if let Some(first) = balancers.first() {
        let filter = json!({"label": first["label"]});
        let passes = &|row: &Value| row["label"] == first["label"];
        let trial =
            Trial { name: "NodeBalancers by label", call: Call::NodeBalancers, filter, passes, known: &balancers };
        findings.push(trial.run(account).await);

        // These are read for the checks of replies and rate limits.
        let balancer = id_of(first);
        if let Some(config) = account.get(Call::BalancerConfigs(balancer)).await.unwrap_or_default().first() {
            let _ = account.get(Call::Backends { balancer, config: id_of(config) }).await;
        }
    }
    let firewalls = account.get(Call::Firewalls).await.unwrap_or_default();
    if let Some(first) = firewalls.first() {
        let filter = json!({"+or": [{"label": first["label"]}]});
        let passes = &|row: &Value| row["label"] == first["label"];
        let trial = Trial { name: "firewalls by label", call: Call::Firewalls, filter, passes, known: &firewalls };
        findings.push(trial.run(account).await);
    }
    findings
}
