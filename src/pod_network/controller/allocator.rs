//! Chooses a Node's pod CIDRs, for whichever controller writes them.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt, stream};
use ipnet::{IpNet, Ipv6Net};
use tokio::{
    sync::{Mutex, mpsc::UnboundedReceiver, watch},
    time::timeout,
};

use super::{
    assignments::{Assignments, may_await_block},
    vpc_cache::VpcCache,
};
use crate::{
    inventory::Stamp,
    kubernetes,
    linode::{self, Lane, Turn},
    model::{InstanceId, Interfaces, Node},
    nodes::{Nodes, Standing, rules::Policy},
    pod_network::{
        kubernetes::fence,
        rules::{BlockSizes, NoBlock, PodNetwork, Pool, ipv6},
    },
    runtime::term::Shared,
};

/// How long a Node's initialization waits for its blocks.
const LONGEST_OFFER_WAIT: Duration = Duration::from_secs(2);
/// A survey that began after a Node appeared serves that Node for this long.
const SURVEY_SERVES: Duration = Duration::from_secs(5);

pub enum Failure {
    NoBlock(NoBlock),
    Kubernetes(kubernetes::Error),
    /// The Node has gone, has its blocks, or is not accepted.
    NotWanted,
}

impl From<linode::Error> for Failure {
    fn from(error: linode::Error) -> Self {
        Self::NoBlock(NoBlock::LinodeUnavailable(error.to_string().into()))
    }
}

pub struct Allocator {
    network: PodNetwork,
    sizes: BlockSizes,
    state: RefCell<State>,
    /// True once every Node of the term's first list is in the assignments.
    is_open: watch::Sender<bool>,
    fencing: Mutex<()>,
    /// The last Node waited in vain, so the others of its wave do not wait.
    is_stalled: Cell<bool>,
}

struct State {
    assignments: Assignments,
    changes: UnboundedReceiver<Arc<str>>,
    /// Nodes that an earlier leader's block could still reach, with the version that its write needs.
    unfenced: BTreeMap<Arc<str>, Box<str>>,
    /// When Nodes without blocks appeared.
    appeared: BTreeMap<Arc<str>, Stamp>,
    /// The survey under which the pool last began its pass.
    pass_began: Stamp,
}

impl Allocator {
    /// Before any Node is in `nodes`. `None` if allocation is off.
    pub fn new(network: PodNetwork, nodes: &Nodes) -> Option<Self> {
        let sizes = network.allocation?;
        let state = State {
            assignments: Assignments::new(Pool::new(network.cluster_cidr, sizes.ipv4)),
            changes: nodes.subscribe(),
            unfenced: BTreeMap::new(),
            appeared: BTreeMap::new(),
            pass_began: Stamp::ANY,
        };
        let is_open = watch::Sender::new(false);
        Some(Self { network, sizes, state: state.into(), is_open, fencing: Mutex::new(()), is_stalled: false.into() })
    }

    /// Brings the assignments up to the watch.
    pub(super) fn catch_up(&self, shared: &Shared) {
        let state = &mut *self.state.borrow_mut();
        let nodes = shared.nodes.all();
        while let Ok(name) = state.changes.try_recv() {
            let Some(known) = nodes.get(&name) else {
                state.assignments.forget(&name);
                state.appeared.remove(&name);
                continue;
            };
            let node = &known.node;
            if !node.pod_cidrs.is_empty() {
                state.appeared.remove(&name);
            } else if !state.assignments.knows(node) {
                state.appeared.insert(name.clone(), shared.inventory.now());
                if !*self.is_open.borrow() && may_await_block(node) {
                    state.unfenced.insert(name.clone(), known.version.clone());
                }
            }
            if state.assignments.observe(node) {
                tracing::info!(node = %name, "gave the Node its pod CIDRs {:?}", node.pod_cidrs);
                shared.metrics.pod_network.allocated.inc();
            }
        }
    }

    pub(super) fn open(&self, shared: &Shared) {
        self.catch_up(shared);
        self.is_open.send_replace(true);
    }

    /// Surveys the VPC for a Node that has just appeared, while its instance is still being read.
    pub(super) async fn prepare(&self, shared: &Shared, name: &str) -> Result<(), linode::Error> {
        match self.appeared_lately(shared, name) {
            Some(moment) => shared.vpc_cache.refresh(moment, Lane::Backlog).await,
            None => Ok(()),
        }
    }

    fn appeared_lately(&self, shared: &Shared, name: &str) -> Option<Stamp> {
        let appeared = *self.state.borrow().appeared.get(name)?;
        (shared.inventory.now().since(appeared) < SURVEY_SERVES).then_some(appeared)
    }

    /// The blocks for the write that removes a Node's taint, if they can be had in time.
    pub async fn offer(&self, shared: &Shared, node: &Node) -> Option<Vec<IpNet>> {
        if self.is_stalled.get() {
            return None;
        }
        let result = timeout(LONGEST_OFFER_WAIT, self.blocks(shared, node)).await;
        self.is_stalled.set(result.is_err());
        result.ok()?.ok()
    }

    pub(super) async fn blocks(&self, shared: &Shared, node: &Node) -> Result<Vec<IpNet>, Failure> {
        self.is_open.subscribe().wait_for(|is_open| *is_open).await.map_err(|_| Failure::NotWanted)?;
        let standing = shared.nodes.all().get(&node.name).map(|known| known.standing.clone());
        let Some(Standing::Settled(settled)) = standing else { return Err(Failure::NotWanted) };
        let (vpc_cache, id) = (&shared.vpc_cache, settled.instance.id);

        vpc_cache.add_vpcs_of_node(settled.interfaces.subnets().map(|subnet| subnet.vpc));
        let after = self.appeared_lately(shared, &node.name).unwrap_or(shared.inventory.now());
        vpc_cache.refresh(after, Lane::Backlog).await?;
        let mut ipv6 = None;
        if let Some(size) = self.sizes.ipv6 {
            let policy = &shared.settings.rules.policy;
            // A new Node's initialization should not wait for a read that seldom finds anything.
            let client = Some(shared.inventory.client()).filter(|_| !node.is_new());
            let block = ipv6_block(client, vpc_cache, policy, id, &settled.interfaces, size).await?;
            ipv6 = Some(block.ok_or(Failure::NoBlock(NoBlock::NoIpv6Range(id)))?);
        }
        self.fence_all_but(shared, &node.name).await.map_err(Failure::Kubernetes)?;
        self.is_stalled.set(false);

        self.catch_up(shared);
        let state = &mut *self.state.borrow_mut();
        if !state.assignments.needs_block(node) {
            return Err(Failure::NotWanted);
        }
        let mut ipv4 = state.assignments.promise(&node.name, |block| vpc_cache.obstacle(block));
        if ipv4.is_none() && state.pass_began != vpc_cache.asked() {
            // The VPC may have given up a block that the pass has left behind.
            state.pass_began = vpc_cache.asked();
            state.assignments.pool.start_over();
            ipv4 = state.assignments.promise(&node.name, |block| vpc_cache.obstacle(block));
        }
        let Some(ipv4) = ipv4 else {
            state.appeared.remove(&node.name);
            let (cluster, size) = (self.network.cluster_cidr, self.sizes.ipv4);
            return Err(Failure::NoBlock(NoBlock::Exhausted { cluster, size }));
        };
        Ok([ipv4.into()].into_iter().chain(ipv6.map(IpNet::V6)).collect())
    }

    /// Makes sure that no block of an earlier leader lands on another Node after we have given that block away.
    ///
    /// The Node that is being served needs no fence: of two writes that are guarded by one version, only one lands.
    async fn fence_all_but(&self, shared: &Shared, served: &str) -> Result<(), kubernetes::Error> {
        let _alone = self.fencing.lock().await;
        let unfenced: Vec<_> = {
            let nodes = shared.nodes.all();
            let unfenced = &mut self.state.borrow_mut().unfenced;
            unfenced.retain(|name, version| nodes.get(name).is_some_and(|known| known.version == *version));
            unfenced.clone().into_iter().filter(|(name, _)| **name != *served).collect()
        };
        let send = async |(name, version): (Arc<str>, Box<str>)| (fence(&shared.kube, &name, &version).await, name);
        let mut replies = stream::iter(unfenced).map(send).buffer_unordered(shared.settings.concurrent_writes);
        let mut result = Ok(());
        while let Some((reply, name)) = replies.next().await {
            let mut state = self.state.borrow_mut();
            match reply {
                Ok(node) if state.assignments.knows(&node) => drop(state.assignments.observe(&node)),
                Ok(_) => {}
                // The Node is gone, or admission refuses writes to it, and so would refuse the earlier one too.
                Err(error) if matches!(error.code(), Some(400 | 403 | 404 | 422)) => {}
                Err(error) => {
                    result = Err(error);
                    continue;
                }
            }
            state.unfenced.remove(&name);
        }
        result
    }
}

/// From the interface's SLAAC address. Failing that, `client` looks for an IPv6 range that has none.
pub async fn ipv6_block(
    client: Option<&linode::Client>,
    vpc_cache: &VpcCache,
    policy: &Policy,
    id: InstanceId,
    interfaces: &Interfaces,
    size: u8,
) -> Result<Option<Ipv6Net>, linode::Error> {
    let known = ipv6::block(ipv6::slaac_prefixes(interfaces), size, policy, &vpc_cache.survey().vpcs);
    let Some(client) = client.filter(|_| known.is_none()) else { return Ok(known) };
    let read = client.vpc_interfaces(&Turn::waiting(Lane::FollowUp), id).await?;
    let prefixes = read.iter().filter(|it| it.active).filter_map(|it| Some((it.subnet, *it.ipv6.first()?)));
    Ok(ipv6::block(prefixes, size, policy, &vpc_cache.survey().vpcs))
}
