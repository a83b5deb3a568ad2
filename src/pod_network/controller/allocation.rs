//! Gives pod CIDRs to the Nodes that were initialized without them, and says why a Node waits.

use std::{collections::BTreeMap, rc::Rc, sync::Arc};

use super::{
    BACKOFF,
    allocator::{Allocator, Failure},
    conditions::Conditions,
    shared_among,
};
use crate::{
    inventory::News,
    kubernetes::{Notice, Problems},
    model::{Node, Provider, node::NetworkCondition},
    nodes::KnownNode,
    pod_network::{kubernetes::set_pod_cidrs, metrics::Counted, rules::NoBlock},
    runtime::{Queue, Step, term::Shared},
};

type Served = Result<(), (Rc<Node>, Failure)>;

struct Waiting {
    uid: Box<str>,
    why: NoBlock,
    _counted: Counted,
}

struct Controller<'a> {
    shared: &'a Shared,
    queue: Queue<'a, Arc<str>, Served>,
    waiting: BTreeMap<Arc<str>, Waiting>,
    problems: Problems<Arc<str>>,
    conditions: Conditions<'a>,
}

pub async fn run(shared: &Shared, allocator: &Allocator) {
    let mut changes = shared.nodes.subscribe();
    let mut news = shared.inventory.subscribe();
    let mut controller = Controller {
        shared,
        queue: Queue::new(shared.settings.concurrent_writes, BACKOFF),
        waiting: BTreeMap::new(),
        problems: Problems::new(shared.recorder.clone()),
        conditions: Conditions::new(shared),
    };
    let mut is_open = false;
    loop {
        tokio::select! {
            biased;
            Some(name) = changes.recv() => {
                allocator.catch_up(shared);
                controller.observe(name);
            }
            () = shared.nodes.listed(), if !is_open => {
                allocator.open(shared);
                is_open = true;
            }
            Some(item) = news.recv() => controller.hear(&item),
            () = controller.conditions.step() => {}
            step = controller.queue.next() => match step {
                Step::Due(name) => {
                    controller.queue.start(name.clone(), async move { serve(shared, allocator, &name).await });
                }
                Step::Ended(name, result) => controller.finish(name, result),
            },
        }
    }
}

fn is_accepted(known: &KnownNode) -> bool {
    let is_matched = matches!(known.node.provider, Provider::Linode(_)) && !known.node.deleting;
    is_matched && known.settled().is_some_and(|settled| settled.choice.refusal.is_none())
}

async fn serve(shared: &Shared, allocator: &Allocator, name: &str) -> Served {
    let known = shared.nodes.all().get(name).cloned();
    let Some(known) = known.filter(|known| known.node.pod_cidrs.is_empty()) else { return Ok(()) };
    let node = &known.node;
    if node.is_new() || !known.is_current || !is_accepted(&known) {
        // A failure is reported if it still stands when the Node needs its blocks.
        return allocator.prepare(shared, name).await.or(Ok(()));
    }
    let blocks = allocator.blocks(shared, node).await.map_err(|failure| (node.clone(), failure))?;
    let version = match shared.nodes.all().get(name) {
        Some(now) if Rc::ptr_eq(&now.node, node) && is_accepted(now) => now.version.clone(),
        // That change has queued the Node again.
        _ => return Ok(()),
    };
    set_pod_cidrs(&shared.kube, name, &version, &blocks)
        .await
        .map_err(|error| (node.clone(), Failure::Kubernetes(error)))
}

impl Controller<'_> {
    fn observe(&mut self, name: Arc<str>) {
        let known = self.shared.nodes.all().get(&name).cloned();
        let Some(known) = known else {
            self.stop_waiting(&name);
            return self.wake(|why| matches!(why, NoBlock::Exhausted { .. }));
        };
        let needs_blocks = known.node.pod_cidrs.is_empty();
        let still_waits = |waiting: &Waiting| waiting.uid == known.node.uid && needs_blocks && is_accepted(&known);
        if !self.waiting.get(&name).is_some_and(still_waits) {
            self.stop_waiting(&name);
        }
        if needs_blocks {
            self.queue.add_now(name);
        }
    }

    fn hear(&mut self, news: &News) {
        let News::Event(event) = news else { return };
        let may_free_block = event.concerns_addresses() || event.action == "nodebalancer_delete";
        self.wake(|why| match why {
            NoBlock::Exhausted { .. } => may_free_block,
            NoBlock::NoIpv6Range(id) => event.instances().any(|other| other == *id),
            NoBlock::LinodeUnavailable(_) => false,
        });
    }

    fn wake(&mut self, may_be_over: impl Fn(&NoBlock) -> bool) {
        for (name, _) in self.waiting.iter().filter(|(_, waiting)| may_be_over(&waiting.why)) {
            self.queue.reset(name.clone());
        }
    }

    fn stop_waiting(&mut self, name: &Arc<str>) {
        self.waiting.remove(name);
        self.problems.clear(name);
        self.conditions.want(name, None);
    }

    fn finish(&mut self, name: Arc<str>, result: Served) {
        match result {
            Ok(()) | Err((_, Failure::NotWanted)) => self.queue.done(name),
            Err((_, Failure::Kubernetes(error))) => {
                if self.queue.failed(name.clone()).is_power_of_two() && !error.is_outdated() {
                    tracing::warn!(node = %name, %error, "cannot give the Node its pod CIDRs; retrying");
                }
            }
            Err((node, Failure::NoBlock(why))) => {
                let is_unchanged = |now: &KnownNode| now.node.uid == node.uid && now.node.pod_cidrs.is_empty();
                if self.shared.nodes.all().get(&name).is_some_and(is_unchanged) {
                    self.wait(&node, why);
                } else {
                    self.queue.done(name);
                }
            }
        }
    }

    fn wait(&mut self, node: &Node, why: NoBlock) {
        let name = &node.name;
        // Only this retry costs a read for each Node. The others share one survey.
        let stuck = if matches!(why, NoBlock::NoIpv6Range(_)) { self.waiting.len() } else { 0 };
        self.queue.failed_with(name.clone(), shared_among(stuck));
        self.problems.set(name.clone(), [Notice::warning(node, why.reason(), &why.message())]);
        if matches!(node.network, NetworkCondition::Unavailable(_)) && !matches!(why, NoBlock::LinodeUnavailable(_)) {
            self.conditions.want(name, Some(NetworkCondition::Unavailable(why.message().into())));
        }
        let counted = self.shared.metrics.pod_network.count_waiting(&why);
        self.waiting.insert(name.clone(), Waiting { uid: node.uid.clone(), why, _counted: counted });
    }
}
