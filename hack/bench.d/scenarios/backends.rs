//! Measurements of how the backends of many NodeBalancers follow the Nodes, within Linode's rate limits.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use tokio::time::sleep;

use super::load_balancers::{PORTS, expose, is_about_balancers, services, start};
use crate::{
    account::Account,
    fixtures::Network::{self, Private, Vpc},
    rig::{LONGEST_WAIT, Rig, concurrently, peak},
    scenario::{Scenario, Start, Work},
    support::{Controller, linode::Request, seconds, within},
};

const BETWEEN_WAVES: Duration = seconds(20);
const BETWEEN_REPLACEMENTS: Duration = seconds(3);
/// A thousand ports take minutes at 200 paged reads a minute.
const LONGEST_CATCH_UP: Duration = seconds(1200);

pub fn scenarios() -> Vec<Scenario> {
    [Private, Vpc].into_iter().flat_map(|network| [of_size::<50>(network), of_size::<500>(network)]).flatten().collect()
}

fn of_size<const SERVICES: u64>(network: Network) -> [Scenario; 3] {
    let works = [
        ("lbfailover", Work::new("", |rig| Box::pin(failover(rig, SERVICES))), 20),
        ("lbwaves", Work::new("", |rig| Box::pin(waves(rig, SERVICES))), 20),
        ("lbrolling", Work::new("", |rig| Box::pin(rolling(rig, SERVICES))), 50),
    ];
    works.map(|(name, work, nodes)| {
        let scenario = work.starting(Start::Settled).on(nodes, network).named(&format!("{name}_{SERVICES}_{network}"));
        if SERVICES > 50 || name == "lbrolling" { scenario.slow() } else { scenario }
    })
}

/// Services whose NodeBalancers the controller has made and read, without rate limits. Then the limits begin.
async fn served(rig: &Rig, count: u64) -> Result<(Account, Controller)> {
    let account = rig.account().await?;
    let mut documented = (0, 0);
    account.configure(|settings| {
        documented = (settings.paged_limit, settings.single_limit);
        settings.paged_limit = 1_000_000;
        settings.single_limit = 1_000_000;
    });
    let services = services(rig).await?;
    concurrently(0..count, async |number| expose(&services, number).await.map(drop)).await?;
    let controller = start(rig, &account).await?;
    within(LONGEST_WAIT, async || {
        sleep(seconds(1)).await;
        let read = account.count(|request| !request.is_write() && request.path.ends_with("/nodes"));
        ensure!(rig.contender.is_peer() || read >= usize::try_from(count)? * PORTS.len(), "{read} ports were read");
        ensure!(account.account(|account| account.balancing.balancers.len() as u64) == count, "not all are made");
        Ok(())
    })
    .await?;
    // What was spent on making them must not count against the limits.
    sleep(seconds(62)).await;
    account.configure(|settings| (settings.paged_limit, settings.single_limit) = documented);
    sleep(seconds(6)).await;
    Ok((account, controller))
}

async fn join(rig: &Rig, account: &Account, ids: &[u64]) -> Result<()> {
    account.boot(rig.fleet, ids.iter().copied());
    rig.register(ids.iter().map(|id| rig.fleet.settled_node(*id))).await
}

/// Times `action`, and the wait after it until these Nodes, and no others, are behind every port.
async fn timed(
    rig: &Rig,
    account: &Account,
    ids: impl Iterator<Item = u64>,
    action: impl Future<Output = Result<()>>,
) -> Result<String> {
    let wanted = BTreeSet::from_iter(ids.map(|id| rig.fleet.internal_ip(id)));
    let is_done = || {
        account.account(|account| {
            let mut balancers = account.balancing.balancers.values();
            balancers.all(|balancer| PORTS.iter().all(|port| balancer.backends(port).into_iter().eq(&wanted)))
        })
    };
    let count = |is_write| account.count(|it: &Request| is_about_balancers(it) && it.is_write() == is_write);
    let (writes, reads, started) = (count(true), count(false), Instant::now());
    action.await?;
    while !is_done() {
        ensure!(started.elapsed() < LONGEST_CATCH_UP, "not every port got its backends in time");
        sleep(Duration::from_millis(50)).await;
    }
    let (time, writes, reads) = (started.elapsed(), count(true) - writes, count(false) - reads);
    Ok(format!("{time:.2?}, {writes} writes, {reads} reads, {} got 429", account.throttled()))
}

/// A Node joins just after a new leader has started.
async fn failover(rig: &Rig, count: u64) -> Result<String> {
    let (account, first) = served(rig, count).await?;
    drop(first);
    let controller = start(rig, &account).await?;
    let newcomer = rig.fleet.newcomers::<1>();
    let figures = timed(rig, &account, rig.fleet.members().chain(newcomer), join(rig, &account, &newcomer)).await?;
    Ok(format!("{figures}, {}", peak(&controller)?))
}

/// Two groups of five Nodes join. The second comes before the IDs of the first have all been read.
async fn waves(rig: &Rig, count: u64) -> Result<String> {
    let (account, controller) = served(rig, count).await?;
    let newcomers = rig.fleet.newcomers::<10>();
    let with = |joined: usize| rig.fleet.members().chain(newcomers.into_iter().take(joined));
    let first = timed(rig, &account, with(5), join(rig, &account, &newcomers[..5])).await?;
    sleep(BETWEEN_WAVES).await;
    let second = timed(rig, &account, with(10), join(rig, &account, &newcomers[5..])).await?;
    Ok(format!("first: {first}; second: {second}; {}", peak(&controller)?))
}

/// Every Node is replaced, at a pace that does not wait for the NodeBalancers.
async fn rolling(rig: &Rig, count: u64) -> Result<String> {
    let (account, controller) = served(rig, count).await?;
    let newcomers = rig.fleet.newcomers::<50>();
    let replace_all = async {
        for (old, new) in rig.fleet.members().zip(newcomers) {
            sleep(BETWEEN_REPLACEMENTS).await;
            join(rig, &account, &[new]).await?;
            rig.delete([old]).await?;
        }
        Ok(())
    };
    let figures = timed(rig, &account, newcomers.into_iter(), replace_all).await?;
    Ok(format!("{figures}, {}", peak(&controller)?))
}
