//! Instances: whether the token sees the cluster's, and whether they say which interfaces are in use.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{
    Account, Finding,
    account::{Rows, id_of, members},
    finding::REPORT_IT,
};
use crate::linode::{CONDITIONS_PER_FILTER, Call};

/// Each costs a request.
const INSTANCES_PER_GENERATION: usize = 5;

/// A sample of the account.
pub struct Survey {
    /// The newest page of instances.
    pub newest: Rows,
    /// The IDs of some of the cluster's instances, and those that Linode lists.
    of_nodes: Vec<u64>,
    found_of_nodes: Rows,
    pub vpc_addresses: Rows,
    /// Instances that have a VLAN or VPC interface, where knowing the active ones matters most.
    networked: BTreeSet<u64>,
}

impl Survey {
    pub async fn read(account: &mut Account, of_nodes: &[u64]) -> Self {
        let newest = account.filtered(Call::Instances, &json!({"+order_by": "id", "+order": "desc"})).await;
        let of_nodes: Vec<_> = of_nodes.iter().copied().take(CONDITIONS_PER_FILTER).collect();
        let listed: Vec<_> = newest.iter().flatten().filter(|row| of_nodes.contains(&id_of(row))).cloned().collect();
        let found_of_nodes = if listed.len() == of_nodes.len() {
            Ok(listed)
        } else {
            let ids: Vec<_> = of_nodes.iter().map(|id| json!({"id": id})).collect();
            account.filtered(Call::Instances, &json!({"+or": ids})).await
        };
        let vlans = account.get(Call::Vlans).await;
        let vpc_addresses = account.get(Call::VpcIpv4s).await;
        let on_vlans = vlans.iter().flatten().flat_map(|vlan| members(&vlan["linodes"]));
        let in_vpcs = vpc_addresses.iter().flatten().map(|row| &row["linode_id"]);
        let networked = on_vlans.chain(in_vpcs).filter_map(Value::as_u64).collect();
        Self { newest, of_nodes, found_of_nodes, vpc_addresses, networked }
    }

    /// The most telling first.
    fn running(&self) -> Vec<&Value> {
        let all = self.found_of_nodes.iter().chain(&self.newest).flatten();
        let mut running: Vec<_> = all.filter(|row| row["status"] == "running").collect();
        let rank = |id| (!self.of_nodes.contains(&id), !self.networked.contains(&id), id);
        running.sort_by_key(|row| rank(id_of(row)));
        running.dedup_by_key(|row| id_of(row));
        running
    }
}

pub async fn check(account: &mut Account, survey: &Survey) -> Vec<Finding> {
    let running = survey.running();
    let (new, legacy): (Vec<&Value>, Vec<&Value>) =
        running.iter().partition(|row| row["interface_generation"] == "linode");
    // These are read for the checks of replies and rate limits.
    for instance in new.iter().take(INSTANCES_PER_GENERATION) {
        let _ = account.get(Call::Interfaces(id_of(instance))).await;
    }
    if let Some(instance) = running.first() {
        let _ = account.get(Call::Instance(id_of(instance))).await;
        let _ = account.get(Call::Ips(id_of(instance))).await;
    }
    vec![
        visible(survey),
        generations(&running),
        active_profiles(account, &legacy).await,
        active_vpc_rows(survey, &running),
    ]
}

fn visible(survey: &Survey) -> Finding {
    const CHECK: &str = "instances of Nodes";
    let found = match &survey.found_of_nodes {
        Ok(rows) => survey.of_nodes.iter().filter(|id| rows.iter().any(|row| id_of(row) == **id)).count(),
        Err(error) => return Finding::unanswered(CHECK, error),
    };
    let detail = format!("the token sees {found} of the {} that were tried", survey.of_nodes.len());
    if survey.of_nodes.is_empty() {
        Finding::skip(CHECK, "no Node with a Linode providerID is known")
    } else if found == 0 {
        Finding::fail(CHECK, detail, "Use a token of the account that the cluster is in")
    } else if found < survey.of_nodes.len() {
        Finding::warn(CHECK, detail, "Grant its user the others, unless they were deleted; `plan` names them")
    } else {
        Finding::ok(CHECK, detail)
    }
}

fn generations(running: &[&Value]) -> Finding {
    const CHECK: &str = "interface generation";
    let count = |wanted: Value| running.iter().filter(|row| row["interface_generation"] == wanted).count();
    let (legacy, new, absent) = (count(json!("legacy_config")), count(json!("linode")), count(Value::Null));
    let total = running.len();
    let unknown = total - legacy - new - absent;
    if total == 0 {
        Finding::skip(CHECK, "no running instance is known")
    } else if unknown > 0 {
        Finding::fail(CHECK, format!("{unknown} of {total} running instances have one that is not known"), REPORT_IT)
    } else if absent > 0 {
        let detail = format!("{absent} of {total} running instances show none, and are read as config profiles");
        Finding::warn(CHECK, detail, "If any uses Linode interfaces, set LINODE_API_VERSION=v4beta")
    } else {
        Finding::ok(CHECK, format!("{legacy} running instances use config profiles, and {new} Linode interfaces"))
    }
}

/// Only `active` tells which profile an instance has booted.
async fn active_profiles(account: &mut Account, legacy: &[&Value]) -> Finding {
    const CHECK: &str = "active interfaces";
    let mut active = Vec::new();
    let mut inactive = Vec::new();
    for instance in legacy.iter().take(INSTANCES_PER_GENERATION).map(|row| id_of(row)) {
        let configs = match account.get(Call::Configs(instance)).await {
            Ok(configs) => configs,
            Err(error) => return Finding::unanswered(CHECK, &error),
        };
        let is_booted = |config: &&Value| members(&config["interfaces"]).any(|row| row["active"] == true);
        // A profile without rows has none to be active, and may be the booted one.
        let all_have_rows = configs.iter().all(|config| members(&config["interfaces"]).next().is_some());
        match configs.iter().find(is_booted) {
            Some(config) => active.push(Call::Config { instance, config: id_of(config) }),
            None if all_have_rows && !configs.is_empty() => inactive.push(instance),
            None => {}
        }
    }
    // For the check of rate limits: one profile should not count as a collection.
    if let Some(&call) = active.first() {
        let _ = account.get(call).await;
    }
    judge_activity(CHECK, "config profile", active.len(), &inactive)
}

fn active_vpc_rows(survey: &Survey, running: &[&Value]) -> Finding {
    const CHECK: &str = "active VPC addresses";
    let rows = match &survey.vpc_addresses {
        Ok(rows) => rows,
        Err(error) => return Finding::unanswered(CHECK, error),
    };
    let mut active = 0;
    let mut inactive = Vec::new();
    for instance in running.iter().map(|row| id_of(row)) {
        let own: Vec<_> = rows.iter().filter(|row| row["linode_id"] == instance).collect();
        if own.iter().any(|row| row["active"] == true) {
            active += 1;
        } else if !own.is_empty() {
            inactive.push(instance);
        }
    }
    judge_activity(CHECK, "VPC address", active, &inactive)
}

fn judge_activity(check: &str, thing: &str, active: usize, inactive: &[u64]) -> Finding {
    let total = active + inactive.len();
    match inactive.first() {
        None if total == 0 => Finding::skip(check, format!("no running instance that was read lists a {thing} in use")),
        None => Finding::ok(check, format!("all {total} running instances that were read show an active {thing}")),
        Some(id) => Finding::warn(
            check,
            format!(
                "{} of {total} running instances show no active {thing}, so those addresses go unused",
                inactive.len()
            ),
            "Reboot each, if its interfaces were edited since it booted; otherwise report it, with `doctor -o json`",
        )
        .because(format_args!("such as Linode {id}")),
    }
}
