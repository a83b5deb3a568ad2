//! Measurements of a running controller. Each returns one line of figures.

#![expect(clippy::cast_precision_loss, reason = "the counts are far below 2^52")]

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::Node;
use serde_json::json;
use tokio::time::sleep;

use crate::{
    fixtures,
    rig::{Rig, concurrently},
    support::{Controller, Instance, Linode, Nic, NodeFixture, NodeView, linode::Request, seconds, usage, within},
};

/// Time for the first listings of Nodes and instances.
const START_UP: Duration = seconds(3);
const STEADY_PERIOD: Duration = seconds(20);

/// A backlog of new Nodes, timed from the start of the process.
pub async fn burst(rig: &Rig) -> Result<String> {
    let (fleet, linode) = (rig.fleet, rig.fleet.account().await);
    let ids: Vec<_> = fleet.members().collect();
    let register = || rig.register(ids.iter().map(|id| fleet.new_node(*id)));

    register().await?;
    let ((), direct) = initialize(rig, &ids, concurrently(&ids, async |id| write_directly(rig, *id).await)).await?;
    rig.delete(fleet.members()).await?;

    register().await?;
    let before = rig.writes().await?;
    let launch = async {
        let (started, controller) = (Instant::now(), rig.controller(&linode).spawn()?);
        // The watch keeps the time meanwhile. A mistaken flag should not look like a slow controller.
        sleep(seconds(1)).await;
        controller.ensure_running().map(|()| (started, controller))
    };
    let ((started, controller), time) = initialize(rig, &ids, launch).await?;
    let requests = linode.count(|request| request.at.into_std() <= started + time);
    // Writes that follow the untainting count too.
    sleep(seconds(2)).await;
    let after = rig.writes().await?;
    Ok(format!(
        "{time:.2?}, {:.2}x direct writes ({direct:.2?}), {:.2} writes per Node ({} got 429), {}, {}",
        time.div_duration_f64(direct),
        (after.0 - before.0) / fleet.nodes as f64,
        after.1 - before.1,
        peak(&controller)?,
        spending(requests, &linode),
    ))
}

/// The least that initializes a Node.
async fn write_directly(rig: &Rig, id: u64) -> Result<()> {
    let addresses = json!([{"type": "InternalIP", "address": rig.fleet.internal_ip(id)}]);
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
pub async fn steady(rig: &Rig) -> Result<String> {
    let (linode, before) = (rig.fleet.account().await, rig.writes().await?.0);
    let controller = rig.controller(&linode).spawn()?;
    sleep(STEADY_PERIOD).await;
    controller.ensure_running()?;
    let (start_up, requests) = (usage::cpu_seconds(controller.pid())?, linode.count(|_| true));
    let writes = rig.writes().await?.0 - before;

    let heartbeat = json!({"status": {"conditions": fixtures::conditions("True", "2026-01-01T00:05:00Z")}});
    concurrently(rig.fleet.members().take(1000), async |id| rig.patch(id, "/status", heartbeat.clone()).await).await?;
    sleep(seconds(1)).await;
    Ok(format!(
        "{}, first {STEADY_PERIOD:?}: {start_up:.2} s CPU, {writes} writes, {}; {} heartbeats: {:.2} s CPU",
        peak(&controller)?,
        spending(requests, &linode),
        rig.fleet.nodes.min(1000),
        usage::cpu_seconds(controller.pid())? - start_up,
    ))
}

/// Nodes join a running cluster one by one, timed from the request that registers each.
pub async fn join(rig: &Rig) -> Result<String> {
    let (fleet, linode, ids) = (rig.fleet, rig.fleet.account().await, rig.fleet.newcomers::<5>());
    let _controller = start(rig, &linode).await?;
    for id in ids {
        linode.add(fleet.instance(id));
        linode.event("linode_create", id);
    }
    // A real machine boots for longer than either. The Go CCM's cache lasts 15 s.
    sleep(seconds(if rig.contender.is_peer() { 16 } else { 5 })).await;
    let mut times = vec![];
    for id in ids {
        times.push(initialize(rig, &[id], rig.register(vec![fleet.new_node(id)])).await?.1);
        sleep(Duration::from_millis(500)).await;
    }
    rig.delete(ids).await?;
    times.sort();
    Ok(format!("median {:.0?}, slowest of 5 {:.0?}, {} got 429", times[2], times[4], linode.throttled()))
}

/// Three instances change just after a poll of the event feed, which is the worst moment.
pub async fn change(rig: &Rig) -> Result<String> {
    const ADDED_IP: &str = "198.51.100.7";
    const ADDED_VLAN_IP: &str = "10.200.0.7";
    const NEW_PLAN: &str = "g6-standard-8";

    let (fleet, linode, ids) = (rig.fleet, rig.fleet.account().await, rig.fleet.newcomers());
    let [with_ip, with_interface, with_plan] = ids;
    for id in ids {
        linode.add(fleet.instance(id));
    }
    let _controller = start(rig, &linode).await?;
    // They have no node-ip, which would hide a second InternalIP.
    let register = rig.register(ids.iter().map(|id| NodeFixture::new(&fixtures::name(*id)).ready("True").build()));
    rig.time(ids, |_, node| node.is_initialized(), register).await?;
    let polls = linode.count(Request::is_event_poll);
    // A peer may never poll.
    let _ = within(seconds(6), async || {
        ensure!(linode.count(Request::is_event_poll) > polls);
        Ok(())
    })
    .await;

    let shows_change = |id, node: &Node| match id {
        _ if id == with_ip => node.external_ips().contains(&ADDED_IP),
        _ if id == with_interface => node.internal_ips().contains(&ADDED_VLAN_IP),
        _ => node.label("node.kubernetes.io/instance-type") == Some(NEW_PLAN),
    };
    let make_changes = async {
        linode.update(with_ip, |instance| instance.ipv4.push(ADDED_IP.into()));
        linode.event("linode_addip", with_ip);
        linode.update(with_interface, |Instance { nics, .. }| {
            nics.extend(nics.is_empty().then(Nic::public));
            nics.push(Nic::vlan(&format!("{ADDED_VLAN_IP}/24")).label("storage"));
        });
        linode.event("linode_config_update", with_interface);
        linode.event("linode_reboot", with_interface);
        linode.update(with_plan, |instance| instance.plan = NEW_PLAN.into());
        linode.event("linode_resize", with_plan);
        Ok(())
    };
    let ((), times) = rig.time(ids, shows_change, make_changes).await?;
    rig.delete(ids).await?;
    let [ip, interface, plan] = ids.map(|id| times.get(&id).map_or("not seen".into(), |time| format!("{time:.1?}")));
    let figures = format!("IP {ip}, interface {interface}, plan {plan}, {} got 429", linode.throttled());
    ensure!(rig.contender.is_peer() || times.len() == ids.len(), figures);
    Ok(figures)
}

/// Linode requests while nothing changes.
pub async fn rest(rig: &Rig, period: Duration) -> Result<String> {
    let linode = rig.fleet.account().await;
    let controller = start(rig, &linode).await?;
    sleep(START_UP).await;
    let before = linode.count(|_| true);
    sleep(period).await;
    controller.ensure_running()?;
    let rate = (linode.count(|_| true) - before) as f64 / period.div_duration_f64(seconds(60));
    Ok(format!("{rate:.1} Linode requests a minute over {period:?} ({} got 429)", linode.throttled()))
}

async fn start(rig: &Rig, linode: &Linode) -> Result<Controller> {
    let controller = rig.controller(linode).spawn()?;
    if !rig.contender.is_peer() {
        controller.ready().await?;
    }
    sleep(START_UP).await;
    controller.ensure_running()?;
    Ok(controller)
}

fn peak(controller: &Controller) -> Result<String> {
    Ok(format!("peak {:.1} MiB", usage::memory_mib(controller.pid(), "VmHWM")?))
}

fn spending(requests: usize, linode: &Linode) -> String {
    format!("{requests} Linode requests ({} got 429)", linode.throttled())
}
