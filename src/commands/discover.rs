//! `discover key=value...`: peers' addresses, in go-discover's syntax.

mod instances;
mod pods;
mod query;

use super::Output;
use crate::{
    kubernetes::{self, AccessError},
    linode::{self, TokenError},
    model::{Family, address::sort_across_machines},
    settings::Mistakes,
};
use query::Query;

/// Print the addresses of Linodes or pods, one per line, for go-netaddrs' exec= and scripts
#[derive(Debug, clap::Args)]
#[command(after_help = r#"Keys:
  provider=linode  region, tag_name, api_token, vlan_label,
                   address_type (private_v4, public_v4, public_v6, vpc_v4, vlan_v4)
  provider=k8s     kubeconfig, namespace, label_selector, field_selector, host_network

Examples:
  linode-node-ccm discover provider=linode tag_name=consul-server address_type=vlan_v4
  linode-node-ccm discover provider=k8s namespace=consul label_selector="app=consul,component=server""#)]
pub struct Args {
    /// The query, as one argument or several
    #[arg(value_name = "KEY=VALUE", required = true)]
    query: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Query(String),
    #[error(transparent)]
    Token(#[from] TokenError),
    #[error(transparent)]
    Settings(#[from] Mistakes),
    #[error("cannot read the Linode API: {0}")]
    Linode(#[from] linode::Error),
    #[error(transparent)]
    Access(#[from] AccessError),
    #[error("cannot list pods: {0}")]
    Pods(#[from] kubernetes::Error),
}

pub async fn run(args: &Args) -> Result<Output, Error> {
    let query = Query::parse(&args.query)?;
    let (mut ips, pods) = match query.get("provider").map(str::to_lowercase).as_deref() {
        Some("linode") => (instances::addresses(&query).await?, 0),
        Some("k8s") => pods::addresses(&query).await?,
        _ => return Err(Error::Query("the query needs provider=linode or provider=k8s".into())),
    };
    if ips.is_empty() {
        let why = match pods {
            0 => "no address matches the query".into(),
            _ => format!("{pods} pod(s) match the query, but none is Running and Ready with an address"),
        };
        crate::stderr::line(why);
    }
    sort_across_machines(&mut ips, Family::V4);
    Ok(ips.iter().map(|ip| format!("{ip}\n")).collect::<String>().into())
}
