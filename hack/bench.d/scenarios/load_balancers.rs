//! Measurements of the controller for NodeBalancers.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::Service;
use kube::api::{Api, Patch};
use serde_json::{Value, from_value, json};
use tokio::time::sleep;

use crate::{
    account::Account,
    fixtures::{self, Network::Private},
    rig::{LONGEST_WAIT, Rig, concurrently, peak},
    scenario::{Scenario, Start, Work},
    support::{
        Controller, Instance,
        linode::Request,
        seconds,
        services::{ENABLED, FINALIZER, ROLE, load_balancer},
        usage, within,
    },
    timing::time_until_all,
};

pub(super) const PORTS: [&str; 2] = ["80/tcp", "443/tcp"];
/// Longer than a window of the rate limit, so that reads which wait for the next one are not taken for the end.
const RATE_WINDOW: Duration = seconds(65);
/// Two polls of the event feed.
const TWO_POLLS: Duration = seconds(11);

pub fn scenarios() -> Vec<Scenario> {
    let settled = |work: Work, nodes, name| work.starting(Start::Settled).on(nodes, Private).named(name);
    vec![
        settled(Work::new("lbcreate", |rig| Box::pin(create(rig, 30))), 20, "lbcreate_30_private"),
        settled(Work::new("lbrestart", |rig| Box::pin(restart(rig, 50))), 20, "lbrestart_50_private"),
        settled(Work::new("lbjoin", |rig| Box::pin(join(rig, 50))), 20, "lbjoin_50_private"),
        settled(Work::new("lbothers", |rig| Box::pin(others(rig, 3000))), 20, "lbothers_3000_private"),
        // Each has five times the backends of the one before.
        settled(Work::new("lbscale", |rig| Box::pin(scale(rig, 100))).ours_only(), 200, "lbscale_100_on_200").slow(),
        settled(Work::new("lbscale", |rig| Box::pin(scale(rig, 100))).ours_only(), 1000, "lbscale_100_on_1000").slow(),
        settled(Work::new("lbscale", |rig| Box::pin(scale(rig, 500))).ours_only(), 1000, "lbscale_500_on_1000").slow(),
    ]
}

pub(super) async fn services(rig: &Rig) -> Result<Api<Service>> {
    Ok(Api::default_namespaced(rig.cluster.client().await?))
}

pub(super) async fn start(rig: &Rig, account: &Account) -> Result<Controller> {
    rig.cluster.apply(ROLE)?;
    rig.started(rig.controller(account).arg(ENABLED)).await
}

pub(super) async fn expose(services: &Api<Service>, number: u64) -> Result<Service> {
    let service = from_value(load_balancer(&format!("web-{number}"), &PORTS, &json!({})))?;
    Ok(services.create(&Default::default(), &service).await?)
}

pub(super) fn is_about_balancers(request: &Request) -> bool {
    request.path.starts_with("/nodebalancers") || request.path.starts_with("/networking/firewalls")
}

/// Services appear at once. Timed until each has its address.
async fn create(rig: &Rig, count: u64) -> Result<String> {
    let account = rig.account().await?;
    let controller = start(rig, &account).await?;
    let services = services(rig).await?;
    let has_address = |service: &Service| json!(service.status)["loadBalancer"]["ingress"][0].is_object();
    let expose_all = concurrently(0..count, async |number| expose(&services, number).await.map(drop));
    let time = time_until_all(services.clone(), count, has_address, expose_all).await?;
    let round_trips = time.div_duration_f64(rig.route.round_trip());
    let writes = account.count(Request::is_write);
    Ok(format!(
        "{time:.2?}, {round_trips:.1} round trips, {writes} writes, {} got 429, {}",
        account.throttled(),
        peak(&controller)?
    ))
}

/// Services with the NodeBalancers that the Go CCM would have left for them.
async fn inherit(rig: &Rig, account: &Account, count: u64) -> Result<()> {
    let services = services(rig).await?;
    concurrently(0..count, async |number| {
        let service = json!(expose(&services, number).await?);
        let config = |port: &Value| {
            let node = |id| {
                let address = format!("{}:{}", Instance::private_ipv4(id), port["nodePort"]);
                json!({"address": address, "label": fixtures::name(id), "weight": 100})
            };
            json!({
                "port": port["port"], "protocol": "tcp", "check": "connection", "check_interval": 5, "check_timeout": 3,
                "check_attempts": 2, "nodes": rig.fleet.members().map(node).collect::<Value>(),
            })
        };
        let configs: Value = service["spec"]["ports"].as_array().into_iter().flatten().map(config).collect();
        let body = json!({"label": format!("ccm-{number:012x}"), "region": "us-ord", "tags": ["kubernetes"], "configs": configs});
        let mut row = Value::Null;
        account.a_day_ago(|| row = account.account(|account| account.edit("POST", "/nodebalancers", &body)));
        let ingress = json!([{"hostname": row["hostname"], "ip": row["ipv4"]}]);
        let patch = json!({"metadata": {"finalizers": [FINALIZER]}, "status": {"loadBalancer": {"ingress": ingress}}});
        services.patch_status(&format!("web-{number}"), &Default::default(), &Patch::Merge(patch)).await?;
        Ok(())
    })
    .await
}

/// Returns the controller, and how long it took to read the backends of every port.
async fn take_over(rig: &Rig, account: &Account, count: u64) -> Result<(Controller, Duration)> {
    inherit(rig, account, count).await?;
    let started = tokio::time::Instant::now();
    let controller = start(rig, account).await?;
    let reads_backends =
        |request: &Request| request.path.ends_with("/nodes") && request.status == 200 && request.page == 1;
    within(LONGEST_WAIT, async || {
        sleep(seconds(1)).await;
        let read = account.count(reads_backends);
        ensure!(read as u64 >= count * PORTS.len() as u64, "only {read} ports were read");
        Ok(())
    })
    .await?;
    let last = account.requests().into_iter().rfind(reads_backends).map_or(started, |request| request.at);
    Ok((controller, last - started))
}

async fn restart(rig: &Rig, count: u64) -> Result<String> {
    let account = rig.account().await?;
    let (controller, time) = take_over(rig, &account, count).await?;
    sleep(RATE_WINDOW).await;
    Ok(format!(
        "all read in {time:.1?} with {} requests, {} writes, {} got 429, {}",
        account.count(is_about_balancers),
        account.count(Request::is_write),
        account.throttled(),
        peak(&controller)?,
    ))
}

/// One Node joins right after a restart, when the least of the budget is left.
async fn join(rig: &Rig, count: u64) -> Result<String> {
    let account = rig.account().await?;
    let (controller, _) = take_over(rig, &account, count).await?;
    sleep(if rig.contender.is_peer() { RATE_WINDOW } else { seconds(1) }).await;
    let [newcomer] = rig.fleet.newcomers();
    account.boot(rig.fleet, [newcomer].into_iter());
    let joined = follow(&account, rig.fleet.nodes + 1, rig.register([rig.fleet.settled_node(newcomer)])).await?;
    Ok(format!("{joined}, {} got 429, {}", account.throttled(), peak(&controller)?))
}

/// Times `action` until every port has `backends`, and counts the reads that the events of those writes cause.
async fn follow(account: &Account, backends: u64, action: impl Future<Output = Result<()>>) -> Result<String> {
    let is_done = || {
        account.account(|account| {
            let mut configs = account.balancing.balancers.values().flat_map(|balancer| balancer.configs.values());
            configs.all(|config| config.nodes.len() as u64 == backends)
        })
    };
    let requests = account.count(|_| true);
    let started = Instant::now();
    action.await?;
    while !is_done() {
        ensure!(started.elapsed() < LONGEST_WAIT, "not every port got its backends in time");
        sleep(Duration::from_millis(10)).await;
    }
    let time = started.elapsed();
    let requests = account.count(|_| true) - requests;
    let is_read = |request: &Request| is_about_balancers(request) && !request.is_write();
    let reads = account.count(is_read);
    sleep(TWO_POLLS).await;
    Ok(format!("{time:.2?}, {requests} Linode requests, {} reads afterwards", account.count(is_read) - reads))
}

/// The rate limits are lifted, since they alone would set the time. A Node leaves, as the ports may be full.
async fn scale(rig: &Rig, count: u64) -> Result<String> {
    let account = rig.account().await?;
    account.configure(|settings| {
        settings.paged_limit = 100_000;
        settings.single_limit = 100_000;
    });
    let (controller, time) = take_over(rig, &account, count).await?;
    sleep(seconds(2)).await;
    let at_rest = usage::cpu_seconds(controller.pid())?;
    let writes = account.count(Request::is_write);
    let left = follow(&account, rig.fleet.nodes - 1, rig.delete(rig.fleet.members().take(1))).await?;
    Ok(format!(
        "restart: {time:.1?}, {at_rest:.2} s of CPU, {writes} writes; a Node leaves: {left}, {:.2} s of CPU; {}",
        usage::cpu_seconds(controller.pid())? - at_rest,
        peak(&controller)?,
    ))
}

/// Memory beside Services that are not ours, each with the annotation that `kubectl apply` leaves.
async fn others(rig: &Rig, count: u64) -> Result<String> {
    let account = rig.account().await?;
    let without = peak(&start(rig, &account).await?)?;
    let services = services(rig).await?;
    concurrently(0..count, async |number| {
        let annotations = json!({"kubectl.kubernetes.io/last-applied-configuration": "x".repeat(1000)});
        let metadata = json!({"name": format!("other-{number}"), "annotations": annotations});
        let service = json!({"metadata": metadata, "spec": {"clusterIP": "None", "ports": [{"port": 80}]}});
        services.create(&Default::default(), &from_value(service)?).await?;
        Ok(())
    })
    .await?;
    let controller = start(rig, &account).await?;
    sleep(seconds(5)).await;
    Ok(format!("{} with them, {without} without", peak(&controller)?))
}
