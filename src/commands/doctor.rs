//! `doctor`: holds the user's own account and cluster against what the controller assumes of them.

mod account;
mod balancers;
mod feed;
mod filters;
mod finding;
mod instances;
mod permissions;
mod replies;
mod token;
mod write;

use std::time::Duration;

use account::Account;
use finding::{Finding, Status};
use serde::Serialize;

use super::{
    Format, Output,
    dry_run::DryRun,
    table,
    target::{self, Target},
};
use crate::{
    kubernetes::{self, NodeObject},
    linode::{self, Inspector},
    model::Provider,
    settings::{Controllers, values},
};

/// Check the token, the Linode API's behaviour and the cluster's RBAC. Writes only with --write
#[derive(Debug, clap::Args)]
#[command(
    args_override_self = true,
    after_help = "\
Exits 0 when nothing fails, 1 when a check fails, 2 for an error.

Example, for a report without addresses, labels or IDs that can go with a bug:
  linode-node-ccm doctor -o json"
)]
pub struct Args {
    /// How to print the result
    #[arg(short, long, value_name = "FORMAT", default_value = "table", ignore_case = true)]
    output: Format,
    /// Wait up to this long for a new event, to measure the feed's delay; meanwhile, edit a Linode's tags
    #[arg(long, value_name = "DURATION", default_value = "0s", value_parser = watch_time)]
    watch_events: Duration,
    #[command(flatten)]
    writing: write::Args,
    #[command(flatten)]
    target: target::Args,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Target(#[from] target::Error),
    #[error(transparent)]
    Linode(#[from] linode::Error),
    #[error(transparent)]
    Write(#[from] write::Error),
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    version: &'static str,
    controllers: Vec<&'static str>,
    linode_requests: usize,
    checks: Vec<Finding>,
    left_behind: Vec<String>,
}

pub async fn run(args: &Args) -> Result<Output, Error> {
    args.writing.ensure_consent_is_possible()?;
    // The account can be checked before there is a cluster.
    let cluster = Cluster::read(&args.target.begin()?).await;
    let kube = cluster.as_ref().ok().map(|cluster| &cluster.kube);
    let Target { mut settings, connection, token_owner, origin } = args.target.resolve(kube).await?;
    let controllers = settings.rules.controllers;

    let inspector = Inspector::new(connection)?;
    let client = inspector.client();
    let mut account = Account::new(inspector);
    let mut checks = vec![token::whose(token_owner)];
    checks.extend(
        token::check(&mut account, Controllers { service: controllers.service || args.writing.write, ..controllers })
            .await,
    );
    if account.answers() {
        let of_nodes = cluster.as_ref().map_or(&[][..], |cluster| &cluster.instances);
        let survey = instances::Survey::read(&mut account, of_nodes).await;
        checks.extend(instances::check(&mut account, &survey).await);
        checks.extend(filters::check(&mut account, &survey).await);
        checks.extend(feed::check(&mut account, &survey, args.watch_events).await);
        if controllers.service {
            checks.extend(balancers::check(&mut account).await);
        }
        checks.extend(replies::check(&mut account).await);
    }
    match &cluster {
        Ok(cluster) => {
            let installation = origin.as_ref().map(|origin| &*origin.installation);
            checks.extend(permissions::check(&cluster.kube, &settings, installation).await);
        }
        Err(cause) => checks.push(
            Finding::warn(
                "cluster",
                "it cannot be read, so only the account was checked",
                "Check --kubeconfig and --context",
            )
            .because(cause),
        ),
    }

    let writes = if !args.writing.write {
        write::untested("`doctor --write` does that, on a throwaway NodeBalancer")
    } else if !account.answers() {
        write::untested("Linode cannot be read")
    } else {
        // The Nodes are assessed as backends, whether or not that controller is on yet.
        settings.rules.controllers.service = true;
        let kube = cluster.map_err(write::Error::NoCluster)?.kube;
        let run = DryRun::with(kube, client, settings, origin, None).await.map_err(write::Error::from)?;
        write::run(&args.writing, &run).await?
    };
    checks.extend(writes.findings);

    let status = checks.iter().any(|finding| finding.status == Status::Fail).into();
    let report = Report {
        version: env!("CARGO_PKG_VERSION"),
        controllers: controllers.names(),
        linode_requests: account.samples().len(),
        checks,
        left_behind: writes.left_behind,
    };
    Ok(Output { text: args.output.render(&report, Report::text), status })
}

struct Cluster {
    kube: kube::Client,
    /// The IDs in the providerIDs of its Nodes.
    instances: Vec<u64>,
}

impl Cluster {
    async fn read(access: &kubernetes::Access) -> Result<Self, String> {
        let kube = access.client().await.map_err(|error| error.to_string())?;
        let mut instances = Vec::new();
        let keep = |object: NodeObject| {
            if let Provider::Linode(id) = object.into_parts().0.provider {
                instances.push(id.0);
            }
        };
        match kubernetes::list_all(&kube, kubernetes::NODES_PATH, Default::default(), keep).await {
            // The check of RBAC will say so.
            Err(error) if error.code() != Some(403) => Err(error.to_string()),
            _ => Ok(Self { kube, instances }),
        }
    }
}

fn watch_time(text: &str) -> Result<Duration, String> {
    Some(values::duration(text)?).filter(|time| *time <= feed::LONGEST_WATCH).ok_or("the limit is 2m".into())
}

impl Report {
    fn text(&self) -> String {
        let rows =
            self.checks.iter().map(|finding| [finding.status.to_string(), finding.check.clone(), finding.line()]);
        let count = |status| self.checks.iter().filter(|finding| finding.status == status).count();
        format!(
            "{}\n{} failed, {} warned and {} skipped, of {} checks for {}; {} GETs to Linode.\n",
            table(["RESULT", "CHECK", "DETAIL"], rows),
            count(Status::Fail),
            count(Status::Warn),
            count(Status::Skip),
            self.checks.len(),
            self.controllers.join(", "),
            self.linode_requests
        )
    }
}
