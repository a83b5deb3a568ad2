//! Measurements of the Node controller. Each returns one line of figures.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::Node;
use serde_json::json;
use tokio::time::sleep;

use crate::{
    account::Account,
    fixtures::{
        self,
        Network::{Private, Vlan, Vpc},
    },
    rig::{Rig, START_UP, concurrently, peak},
    scenario::{Scenario, Start, Work},
    support::{Instance, Nic, NodeFixture, NodeView, linode::Request, seconds, usage, within},
};

const STEADY_PERIOD: Duration = seconds(20);
/// Well past ten minutes, since the periodic listing at that moment would open connections for the join.
const IDLE_PERIOD: Duration = seconds(690);
const LONGEST_VERIFICATION: Duration = seconds(4500);

pub fn scenarios() -> Vec<Scenario> {
    let pushback = Work::new("pushback", |rig| Box::pin(burst(rig))).starting(Start::Overloaded);
    let burst = Work::new("burst", |rig| Box::pin(burst(rig))).starting(Start::Empty);
    let steady = Work::new("steady", |rig| Box::pin(steady(rig)));
    let verify = Work::new("verify", |rig| Box::pin(verify(rig))).starting(Start::Settled).ours_only();
    let join = Work::new("join", |rig| Box::pin(join(rig)));
    let idle_join = Work::new("idlejoin", |rig| Box::pin(idle_join(rig)));
    let change = Work::new("change", |rig| Box::pin(change(rig)));
    // Long enough to hold a bulk listing.
    let long_rest = Work::new("longrest", |rig| Box::pin(rest(rig, seconds(300))));
    let rest = Work::new("rest", |rig| Box::pin(rest(rig, seconds(60))));

    let mut all = vec![
        burst.on(10, Vpc).among(10_000),
        burst.on(150, Vlan),
        burst.on(5000, Private),
        burst.on(5000, Vpc).slow(),
        burst.on(20_000, Private).slow(),
        pushback.on(1000, Private),
        pushback.on(5000, Private).slow(),
        steady.on(10, Vpc).among(10_000),
        steady.on(5000, Private).slow(),
        verify.on(500, Vlan),
        verify.on(5000, Vlan).slow(),
        join.on(1000, Vpc),
        join.on(1000, Vlan),
        idle_join.on(10, Vlan).slow(),
        change.on(100, Private),
        rest.on(10, Vpc).among(10_000).slow(),
        rest.on(1000, Private),
        long_rest.on(10, Vpc).among(10_000).slow(),
        long_rest.on(1000, Private).slow(),
        long_rest.on(5000, Private).slow(),
    ];
    for network in [Private, Vpc, Vlan] {
        all.extend([burst.on(10, network), burst.on(1000, network)]);
    }
    for work in [steady, join, change] {
        all.extend([work.on(10, Vlan), work.on(500, Vlan), work.on(5000, Vlan), work.on(20_000, Vlan).slow()]);
    }
    all
}

/// A backlog of new Nodes, whose instances have just booted, timed from the start of the process.
async fn burst(rig: &Rig) -> Result<String> {
    let (fleet, account) = (rig.fleet, rig.empty_account().await?);
    let ids: Vec<_> = fleet.members().collect();
    let register = || rig.register(ids.iter().map(|id| fleet.new_node(*id)));

    register().await?;
    let ((), direct) = initialize(rig, &ids, concurrently(&ids, async |id| write_directly(rig, *id).await)).await?;
    rig.delete(fleet.members()).await?;

    register().await?;
    account.a_day_ago(|| account.boot(fleet, fleet.ids().filter(|id| ids.binary_search(id).is_err())));
    account.boot(fleet, fleet.members());
    let before = rig.writes().await?;
    let launch = async {
        let controller = rig.controller(&account).spawn()?;
        // The watch keeps the time meanwhile. A mistaken flag should not look like a slow controller.
        sleep(seconds(1)).await;
        controller.ensure_running().map(|()| controller)
    };
    let (controller, time) = initialize(rig, &ids, launch).await?;
    let spending = account.spending();
    // Writes that follow the untainting count too.
    sleep(seconds(2)).await;
    let after = rig.writes().await?;
    Ok(format!(
        "{time:.2?}, {:.2}x direct writes ({direct:.2?}), {:.2} writes per Node ({} got 429), {}, {spending}",
        time.div_duration_f64(direct),
        (after.0 - before.0) / fleet.nodes as f64,
        after.1 - before.1,
        peak(&controller)?,
    ))
}

/// The least that initializes a Node.
async fn write_directly(rig: &Rig, id: u64) -> Result<()> {
    let [ipv4, ipv6] = rig.fleet.external_ips(id);
    let addresses = json!([
        {"type": "InternalIP", "address": rig.fleet.internal_ip(id)},
        {"type": "ExternalIP", "address": ipv4},
        {"type": "ExternalIP", "address": ipv6},
    ]);
    let labels = json!({"topology.kubernetes.io/region": "us-ord"});
    rig.patch(id, "/status", json!({"metadata": {"labels": labels}, "status": {"addresses": addresses}})).await?;
    rig.patch(id, "", json!({"spec": {"providerID": format!("linode://{id}"), "taints": []}})).await
}

/// The result of `action`, and the time until the last of the Nodes is initialized.
async fn initialize<T>(rig: &Rig, ids: &[u64], action: impl Future<Output = Result<T>>) -> Result<(T, Duration)> {
    let (result, times) = rig.time(ids.to_vec(), |id, node| rig.fleet.is_initialized(id, node), action).await?;
    ensure!(times.len() == ids.len(), "only {} of {} Nodes were initialized in time", times.len(), ids.len());
    Ok((result, times.into_values().max().unwrap_or_default()))
}

/// A restart on a settled cluster, then a heartbeat from each of up to 1,000 Nodes.
async fn steady(rig: &Rig) -> Result<String> {
    let (account, before) = (rig.account().await?, rig.writes().await?.0);
    let controller = rig.controller(&account).spawn()?;
    sleep(STEADY_PERIOD).await;
    controller.ensure_running()?;
    let (start_up, spending) = (usage::cpu_seconds(controller.pid())?, account.spending());
    let writes = rig.writes().await?.0 - before;

    let heartbeat = json!({"status": {"conditions": fixtures::conditions("True", "2026-01-01T00:05:00Z")}});
    concurrently(rig.fleet.members().take(1000), async |id| rig.patch(id, "/status", heartbeat.clone()).await).await?;
    sleep(seconds(1)).await;
    Ok(format!(
        "{}, first {STEADY_PERIOD:?}: {start_up:.2} s CPU, {writes} writes, {spending}; {} heartbeats: {:.2} s CPU",
        peak(&controller)?,
        rig.fleet.nodes.min(1000),
        usage::cpu_seconds(controller.pid())? - start_up,
    ))
}

/// A restart on a settled cluster, until every instance's interfaces have been read.
async fn verify(rig: &Rig) -> Result<String> {
    let (account, before) = (rig.account().await?, rig.writes().await?.0);
    let started = Instant::now();
    let controller = rig.controller(&account).spawn()?;
    let mut unread: BTreeSet<_> = rig.fleet.members().collect();
    while !unread.is_empty() {
        ensure!(started.elapsed() < LONGEST_VERIFICATION, "{} instances were never read", unread.len());
        sleep(seconds(1)).await;
        controller.ensure_running()?;
        for request in account.requests() {
            if let Some(id) = request.instance().filter(|_| request.is_profile_read() && request.status == 200) {
                unread.remove(&id);
            }
        }
    }
    let time = started.elapsed();
    let writes = rig.writes().await?.0 - before;
    Ok(format!("{time:.0?}, {writes} writes, {}, {}", peak(&controller)?, account.spending()))
}

/// Nodes join a running cluster one by one, timed from the request that registers each.
async fn join(rig: &Rig) -> Result<String> {
    let (account, ids) = (rig.account().await?, rig.fleet.newcomers::<5>());
    let _controller = rig.started(rig.controller(&account)).await?;
    let mut times = join_in_turn(rig, &account, &ids).await?;
    times.sort();
    Ok(format!("median {:.0?}, slowest of 5 {:.0?}, {} got 429", times[2], times[4], account.throttled()))
}

/// One Node joins when every connection that is not kept in use has long been closed.
async fn idle_join(rig: &Rig) -> Result<String> {
    let (account, ids) = (rig.account().await?, rig.fleet.newcomers::<1>());
    let _controller = rig.started(rig.controller(&account)).await?;
    sleep(IDLE_PERIOD).await;
    let before = account.link.connections();
    let time = join_in_turn(rig, &account, &ids).await?[0];
    let round_trips = time.div_duration_f64(rig.route.round_trip());
    Ok(format!("{time:.1?}, {round_trips:.1} round trips, {} new connections", account.link.connections() - before))
}

async fn join_in_turn(rig: &Rig, account: &Account, ids: &[u64]) -> Result<Vec<Duration>> {
    account.boot(rig.fleet, ids.iter().copied());
    // A real machine boots for longer than either. The Go CCM's cache lasts 15 s.
    sleep(seconds(if rig.contender.is_peer() { 16 } else { 8 })).await;
    let mut times = vec![];
    for &id in ids {
        times.push(initialize(rig, &[id], rig.register(vec![rig.fleet.new_node(id)])).await?.1);
        sleep(Duration::from_millis(500)).await;
    }
    rig.delete(ids.to_vec()).await?;
    Ok(times)
}

/// Three instances change just after a poll of the event feed, which is the worst moment.
async fn change(rig: &Rig) -> Result<String> {
    const ADDED_IP: &str = "198.51.100.7";
    const ADDED_VLAN_IP: &str = "10.200.0.7";
    const NEW_PLAN: &str = "g6-standard-8";

    let (fleet, account, ids) = (rig.fleet, rig.account().await?, rig.fleet.newcomers());
    let [with_ip, with_interface, with_plan] = ids;
    for id in ids {
        account.add(fleet.instance(id));
    }
    let _controller = rig.started(rig.controller(&account)).await?;
    // They have no node-ip, which would hide a second InternalIP.
    let register = rig.register(ids.iter().map(|id| NodeFixture::new(&fixtures::name(*id)).ready("True").build()));
    rig.time(ids, |_, node| node.is_initialized(), register).await?;
    let polls = account.count(Request::is_event_poll);
    // A peer may never poll.
    let _ = within(seconds(6), async || {
        ensure!(account.count(Request::is_event_poll) > polls);
        Ok(())
    })
    .await;

    let shows_change = |id, node: &Node| match id {
        _ if id == with_ip => node.external_ips().contains(&ADDED_IP),
        _ if id == with_interface => node.internal_ips().contains(&ADDED_VLAN_IP),
        _ => node.label("node.kubernetes.io/instance-type") == Some(NEW_PLAN),
    };
    let make_changes = async {
        account.update(with_ip, |instance| instance.ipv4.push(ADDED_IP.into()));
        account.event("linode_addip", with_ip);
        account.update(with_interface, |Instance { nics, .. }| {
            nics.extend(nics.is_empty().then(Nic::public));
            nics.push(Nic::vlan(&format!("{ADDED_VLAN_IP}/24")).label("storage"));
        });
        account.event("linode_config_update", with_interface);
        account.event("linode_reboot", with_interface);
        account.update(with_plan, |instance| instance.plan = NEW_PLAN.into());
        account.event("linode_resize", with_plan);
        Ok(())
    };
    let ((), times) = rig.time(ids, shows_change, make_changes).await?;
    rig.delete(ids).await?;
    let [ip, interface, plan] = ids.map(|id| times.get(&id).map_or("not seen".into(), |time| format!("{time:.1?}")));
    let figures = format!("IP {ip}, interface {interface}, plan {plan}, {} got 429", account.throttled());
    ensure!(rig.contender.is_peer() || times.len() == ids.len(), figures);
    Ok(figures)
}

/// Linode requests while nothing changes.
async fn rest(rig: &Rig, period: Duration) -> Result<String> {
    let account = rig.account().await?;
    let controller = rig.started(rig.controller(&account)).await?;
    sleep(START_UP).await;
    let before = account.count(|_| true);
    sleep(period).await;
    controller.ensure_running()?;
    let rate = (account.count(|_| true) - before) as f64 / period.div_duration_f64(seconds(60));
    Ok(format!("{rate:.1} Linode requests a minute over {period:?} ({} got 429)", account.throttled()))
}
