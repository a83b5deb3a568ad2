//! A cluster that is ready for a scenario, and the means to drive and time it.

use std::{
    collections::{HashMap, HashSet},
    path::{Path, PathBuf},
    pin::pin,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::Node;
use kube::{
    Api, Client, Config,
    api::{ListParams, WatchEvent, WatchParams},
    config::Kubeconfig,
};
use serde_json::Value;
use tokio::time::{sleep, timeout};

use crate::{
    account::{Account, Route},
    fixtures::{self, Fleet, Network},
    scenario::{Scenario, Start},
    support::{Cluster, ClusterOptions, Controller, Launch, seconds, usage},
};

/// Longer than the five minutes that a controller may wait between listings.
pub const LONGEST_WAIT: Duration = seconds(400);
pub const START_UP: Duration = seconds(3);
/// The controller's default for `--concurrent-node-syncs`.
const CONCURRENT_WRITES: usize = 32;

#[derive(Clone)]
pub struct Contender {
    pub binary: PathBuf,
    /// `None` for our own controller.
    pub peer_flags: Option<Vec<String>>,
}

impl Contender {
    pub fn is_peer(&self) -> bool {
        self.peer_flags.is_some()
    }
}

pub struct Rig {
    pub cluster: Cluster,
    pub fleet: Fleet,
    pub contender: Contender,
    pub route: Route,
    nodes: Api<Node>,
    writer: Client,
}

impl Rig {
    pub async fn start(scenario: &Scenario, contender: Contender, route: Route) -> Result<Self> {
        let Scenario { fleet, start, .. } = *scenario;
        let flags = match start {
            Start::Overloaded => vec!["--enable-priority-and-fairness=false", "--max-mutating-requests-inflight=4"],
            _ => vec![],
        };
        let cluster = Cluster::start_with(ClusterOptions {
            flags: flags.into_iter().map(String::from).collect(),
            data_parent: Some(Path::new("/dev/shm")).filter(|memory| memory.is_dir()).map(PathBuf::from),
            ..Default::default()
        })
        .await?;
        if contender.is_peer() {
            let account = "--serviceaccount=kube-system:linode-node-ccm";
            cluster.kubectl(&["create", "clusterrolebinding", "peer", "--clusterrole=cluster-admin", account])?;
        }
        let administrator = cluster.client().await?;
        // Direct writes pay for the same authorization as the controller's, but only an administrator escapes 429s.
        let writer =
            if start == Start::Overloaded { administrator.clone() } else { controller_client(&cluster).await? };
        let rig = Self { cluster, fleet, contender, route, nodes: Api::all(administrator), writer };
        if matches!(start, Start::Shared | Start::Settled) {
            rig.register(fleet.members().map(|id| fleet.settled_node(id))).await?;
        }
        Ok(rig)
    }

    /// A new account, so with its whole budget, in which the fleet booted a day ago.
    pub async fn account(&self) -> Result<Account> {
        let account = self.empty_account().await?;
        account.a_day_ago(|| account.boot(self.fleet, self.fleet.ids()));
        Ok(account)
    }

    pub async fn empty_account(&self) -> Result<Account> {
        Account::start(&self.cluster, self.route).await
    }

    /// Starts a controller, and gives it time for its first listings.
    pub async fn started(&self, launch: Launch) -> Result<Controller> {
        let controller = launch.spawn()?;
        if !self.contender.is_peer() {
            controller.ready().await?;
        }
        sleep(START_UP).await;
        controller.ensure_running()?;
        Ok(controller)
    }

    pub fn controller(&self, account: &Account) -> Launch {
        let launch = account.direct(Launch::new(&self.cluster, account)).binary(&self.contender.binary);
        let launch = if self.fleet.network == Network::Vpc { launch.arg("--vpc-names=cluster") } else { launch };
        let Some(flags) = &self.contender.peer_flags else { return launch };
        flags.iter().fold(launch.without("--http-address").env("LINODE_REGION", "us-ord"), Launch::arg)
    }

    pub async fn register(&self, nodes: impl IntoIterator<Item = Node>) -> Result<()> {
        concurrently(nodes, async |node| Ok(self.nodes.create(&Default::default(), &node).await.map(drop)?)).await
    }

    pub async fn delete(&self, ids: impl IntoIterator<Item = u64>) -> Result<()> {
        let delete = async |id| Ok(self.nodes.delete(&fixtures::name(id), &Default::default()).await.map(drop)?);
        concurrently(ids, delete).await
    }

    /// A merge patch of the Node, or with `part` `/status` of its status, that asks for the cheapest reply.
    pub async fn patch(&self, id: u64, part: &str, patch: Value) -> Result<()> {
        self.patch_path(&format!("/api/v1/nodes/{}{part}", fixtures::name(id)), patch).await
    }

    pub async fn patch_path(&self, path: &str, patch: Value) -> Result<()> {
        let request = http::Request::patch(path)
            .header("Content-Type", "application/merge-patch+json")
            .header("Accept", "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1")
            .body(patch.to_string().into_bytes())?;
        Ok(self.writer.request_text(request).await.map(drop)?)
    }

    /// How many writes of Nodes the API server has answered, and how many of those with 429.
    pub async fn writes(&self) -> Result<(f64, f64)> {
        let metrics = self.cluster.metrics().await?;
        let count = |more: &[(&str, &str)]| {
            let of_verb =
                |verb| metrics.sum("request_total", &[&[("resource", "nodes"), ("verb", verb)], more].concat());
            ["PATCH", "PUT", "APPLY"].map(of_verb).iter().sum()
        };
        Ok((count(&[]), count(&[("code", "429")])))
    }

    /// Runs `action`, and returns its result and how long after its start each Node was seen to be done.
    /// A Node that is not done within [`LONGEST_WAIT`] is left out.
    pub async fn time<T>(
        &self,
        ids: impl IntoIterator<Item = u64>,
        is_done: impl Fn(u64, &Node) -> bool,
        action: impl Future<Output = Result<T>>,
    ) -> Result<(T, HashMap<u64, Duration>)> {
        let (mut pending, mut times) = (HashSet::<u64>::from_iter(ids), HashMap::new());
        let listing = self.nodes.list_metadata(&ListParams::default().limit(1)).await?;
        let mut version = listing.metadata.resource_version.context("a listing has no version")?;
        let mut first_watch = Some(self.nodes.watch(&WatchParams::default(), &version).await?);
        let started = Instant::now();
        let follow = async {
            while !pending.is_empty() {
                // The server closes a watch that falls behind or grows old.
                let mut events = pin!(match first_watch.take() {
                    Some(events) => events,
                    None => self.nodes.watch(&WatchParams::default(), &version).await?,
                });
                while !pending.is_empty() {
                    let node = match events.try_next().await? {
                        Some(WatchEvent::Added(node) | WatchEvent::Modified(node)) => node,
                        Some(WatchEvent::Error(error)) => bail!("the watch failed: {error}"),
                        Some(_) => continue,
                        None => break,
                    };
                    if let Some(id) = fixtures::id_of(&node).filter(|id| is_done(*id, &node) && pending.remove(id)) {
                        times.insert(id, started.elapsed());
                    }
                    version = node.metadata.resource_version.unwrap_or_default();
                }
            }
            Ok(())
        };
        let (result, ()) = tokio::try_join!(action, async { timeout(LONGEST_WAIT, follow).await.unwrap_or(Ok(())) })?;
        Ok((result, times))
    }
}

pub fn peak(controller: &Controller) -> Result<String> {
    Ok(format!("peak {:.1} MiB", usage::memory_mib(controller.pid(), "VmHWM")?))
}

pub async fn concurrently<T>(items: impl IntoIterator<Item = T>, work: impl AsyncFn(T) -> Result<()>) -> Result<()> {
    stream::iter(items).map(|item| work(item)).buffer_unordered(CONCURRENT_WRITES).try_collect().await
}

async fn controller_client(cluster: &Cluster) -> Result<Client> {
    let kubeconfig = Kubeconfig::read_from(cluster.controller_kubeconfig())?;
    let mut config = Config::from_custom_kubeconfig(kubeconfig, &Default::default()).await?;
    config.proxy_url = None;
    Ok(config.try_into()?)
}
