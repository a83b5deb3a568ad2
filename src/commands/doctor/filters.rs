//! Whether Linode honours the kinds of `X-Filter` that the controller sends.

use serde_json::{Value, json};

use super::{
    Account, Finding,
    account::{id_of, members},
    finding::{REPORT_IT, kind_of},
    instances::Survey,
};
use crate::linode::{CONDITIONS_PER_FILTER, Call, Error};

const LONGEST_LABEL: usize = 64;

/// A filter that one known row passes.
pub struct Trial<'a> {
    pub name: &'static str,
    pub call: Call,
    pub filter: Value,
    pub passes: &'a dyn Fn(&Value) -> bool,
    /// Rows from an unfiltered listing.
    pub known: &'a [Value],
}

pub async fn check(account: &mut Account, survey: &Survey) -> Vec<Finding> {
    let mut findings = match &survey.newest {
        Ok(instances) => of_instances(account, instances).await,
        Err(error) => vec![Finding::unanswered("filter instances", error)],
    };
    let rows = survey.vpc_addresses.as_deref().unwrap_or_default();
    if let Some(id) = rows.iter().find_map(|row| row["linode_id"].as_u64()) {
        let filter = json!({"+or": [{"linode_id": id}]});
        let passes = &|row: &Value| row["linode_id"] == id;
        findings.push(
            Trial { name: "VPC addresses by instance", call: Call::VpcIpv4s, filter, passes, known: rows }
                .run(account)
                .await,
        );
    }
    findings
}

async fn of_instances(account: &mut Account, known: &[Value]) -> Vec<Finding> {
    let Some(instance) = known.first() else {
        return vec![Finding::skip("filter instances", "the token sees no instance")];
    };
    let (id, label, ipv4) = (&instance["id"], &instance["label"], &instance["ipv4"][0]);
    // The longest header that the controller sends.
    let mut labels: Vec<_> =
        (1..CONDITIONS_PER_FILTER).map(|n| json!({"label": format!("{n:x>LONGEST_LABEL$}")})).collect();
    labels.push(json!({"label": label}));
    let trial = |name, conditions: Value, passes| {
        let filter = json!({"+or": conditions, "+order_by": "id", "+order": "asc"});
        Trial { name, call: Call::Instances, filter, passes, known }
    };
    let has_id = |row: &Value| row["id"] == *id;
    let has_label = |row: &Value| row["label"] == *label;
    let has_ipv4 = |row: &Value| members(&row["ipv4"]).any(|address| address == ipv4);
    let mut findings = vec![
        order("instances", known),
        trial("instances by ID", json!([{"id": id}]), &has_id).run(account).await,
        trial("instances by label", json!(labels), &has_label).run(account).await,
    ];
    if ipv4.is_string() {
        findings.push(trial("instances by address", json!([{"ipv4": ipv4}]), &has_ipv4).run(account).await);
    }
    findings
}

/// `rows` were asked for in falling order of ID.
pub fn order(what: &str, rows: &[Value]) -> Finding {
    let check = format!("order of {what}");
    if rows.len() < 2 {
        Finding::skip(check, "it takes two to tell")
    } else if rows.iter().rev().is_sorted_by_key(id_of) {
        Finding::ok(check, "by ID, as asked")
    } else {
        Finding::warn(check, "not by ID, though asked, so a listing of several pages can miss some", REPORT_IT)
    }
}

impl Trial<'_> {
    pub async fn run(self, account: &mut Account) -> Finding {
        let check = format!("filter {}", self.name);
        match account.filtered(self.call, &self.filter).await {
            Err(error @ (Error::Refused { status: 400..500, .. } | Error::Status(400..500))) => {
                Finding::warn(check, format!("refused with {}", kind_of(&error)), REPORT_IT).because(error)
            }
            Err(error) => Finding::unanswered(check, &error),
            Ok(rows) if !rows.iter().any(self.passes) => {
                Finding::fail(check, "it hides a row that passes it", REPORT_IT)
            }
            Ok(rows) if !rows.iter().all(self.passes) => {
                Finding::warn(check, "ignored, which costs requests but changes no result", REPORT_IT)
            }
            Ok(_) if self.known.iter().all(self.passes) => {
                Finding::skip(check, "accepted, but there is no row for it to leave out")
            }
            Ok(_) => Finding::ok(check, "honoured"),
        }
    }
}
