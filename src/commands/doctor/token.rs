//! The token: whether it works, and whether its scopes fit the controllers that are on.

use super::{
    Account, Finding,
    finding::{REPORT_IT, kind_of},
};
use crate::{
    commands::target::TokenOwner,
    linode::{Call, Error, Scope},
    settings::Controllers,
};

const NEW_TOKEN: &str = "Scopes cannot be added later, so create a token that has it";

enum Need {
    /// What fails without it.
    Required(&'static str),
    /// What is lost without it.
    Useful(&'static str),
}

pub fn whose(owner: TokenOwner) -> Finding {
    let check = "whose token";
    match owner {
        TokenOwner::DaemonSet => Finding::ok(check, "the DaemonSet's"),
        TokenOwner::User(source) => Finding::ok(check, format!("yours, from {source}; no DaemonSet's is checked")),
        TokenOwner::UserInsteadOfDaemonSet(source) => Finding::warn(
            check,
            format!("yours, from {source}; the DaemonSet's is not checked"),
            format!("To check that one, run without {source} as a user who may read its Secret"),
        ),
    }
}

pub async fn check(account: &mut Account, controllers: Controllers) -> Vec<Finding> {
    let mut findings = vec![match account.get(Call::Profile).await {
        Ok(profile) if profile.iter().any(|profile| profile["restricted"] == true) => Finding::warn(
            "token",
            "its user is restricted, so a Linode without a grant looks absent, and deleting its Node takes more proof",
            "Grant that user every Linode of the cluster, new ones too",
        ),
        Ok(_) => Finding::ok("token", "Linode accepts it, and its user is not restricted"),
        Err(Error::BadToken) => {
            return vec![Finding::fail("token", "Linode rejects it as invalid or expired", "Create a new token")];
        }
        Err(error) => {
            let detail = format!("the Linode API cannot be read: {}", kind_of(&error));
            return vec![
                Finding::fail("token", detail, "Check LINODE_URL and any proxy, and run again").because(error),
            ];
        }
    }];
    match account.samples().last().and_then(|sample| sample.scopes.as_deref()) {
        Some(held) => findings.extend(needs(controllers).into_iter().map(|(scope, need)| judge(held, scope, &need))),
        None => findings.push(Finding::warn("scopes", "the reply has no X-OAuth-Scopes to tell them by", REPORT_IT)),
    }
    findings
}

fn needs(on: Controllers) -> Vec<(Scope, Need)> {
    let mut needs = Vec::new();
    if on.routes {
        needs.push((Scope::LinodesWrite, Need::Required("reading instances and writing their routes")));
    } else {
        needs.push((Scope::Linodes, Need::Required("reading instances")));
    }
    if on.pod_cidrs {
        needs.push((Scope::Ips, Need::Useful("finding free pod CIDRs in the VPC")));
    } else {
        needs.push((Scope::Ips, Need::Useful("reading VPC addresses in bulk")));
    }
    needs.push((Scope::Events, Need::Useful("seeing changes in seconds, not minutes")));
    if on.service {
        needs.push((Scope::NodeBalancersWrite, Need::Required("NodeBalancers")));
        needs.push((Scope::FirewallsWrite, Need::Useful("Services that have a firewall or source ranges")));
    }
    needs
}

fn judge(held: &str, scope: Scope, need: &Need) -> Finding {
    let check = format!("scope {scope}");
    let enough = [scope.to_string(), scope.to_string().replace(":read_only", ":read_write"), "*".into()];
    let is_held = held.split([' ', ',']).any(|one| enough.iter().any(|it| it == one));
    match need {
        Need::Required(purpose) | Need::Useful(purpose) if is_held => {
            Finding::ok(check, format!("held, for {purpose}"))
        }
        Need::Required(purpose) => Finding::fail(check, format!("missing, and needed for {purpose}"), NEW_TOKEN),
        Need::Useful(purpose) => Finding::warn(check, format!("missing; it is for {purpose}"), NEW_TOKEN),
    }
}
