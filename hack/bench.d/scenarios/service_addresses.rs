//! Measurements of the controller that publishes Node addresses on Services.

use std::time::{Duration, Instant};

use anyhow::Result;
use k8s_openapi::api::{core::v1::Service, discovery::v1::EndpointSlice};
use kube::api::{Api, Patch, PatchParams};
use serde_json::{Value, from_value, json};
use tokio::time::{interval, sleep};

use crate::{
    account::Account,
    fixtures::{self, Network::Private},
    rig::{Rig, concurrently, peak},
    scenario::{Scenario, Start, Work},
    support::{Controller, Instance, seconds, usage},
    timing::time_until_all,
};

const CHANGES_PER_SECOND: u32 = 5;
const CHURN_SECONDS: u32 = 20;
const ENDPOINTS_PER_SLICE: usize = 100;

pub fn scenarios() -> Vec<Scenario> {
    let slices = Work::new("slices", |rig| Box::pin(slices(rig, 200))).starting(Start::Settled).ours_only();
    let failover = Work::new("failover", |rig| Box::pin(failover(rig, 100))).starting(Start::Settled).ours_only();
    vec![slices.on(10, Private), slices.on(3000, Private).slow(), failover.on(10, Private), failover.on(500, Private)]
}

/// Endpoints of another Service move between Nodes, which concerns none of ours.
async fn slices(rig: &Rig, services: u64) -> Result<String> {
    let account = rig.account().await?;
    let controller = publish(rig, &account, services).await?;
    let slices = Api::<EndpointSlice>::default_namespaced(rig.cluster.client().await?);
    let nodes: Vec<_> = rig.fleet.members().map(fixtures::name).collect();
    let writes_before = status_writes(rig).await?;
    let cpu_before = usage::cpu_seconds(controller.pid())?;
    let started = Instant::now();
    let mut ticks = interval(seconds(1) / CHANGES_PER_SECOND);
    for change in 0..(CHANGES_PER_SECOND * CHURN_SECONDS) as usize {
        ticks.tick().await;
        let endpoint = |pod: usize| {
            let node = &nodes[(change + pod / 20) % nodes.len()];
            json!({"addresses": [format!("10.2.0.{}", pod + 1)], "nodeName": node, "conditions": {"ready": true}})
        };
        let slice = json!({
            "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "addressType": "IPv4",
            "metadata": {"name": "other", "labels": {"kubernetes.io/service-name": "other"}},
            "endpoints": (0..ENDPOINTS_PER_SLICE).map(endpoint).collect::<Value>(),
        });
        slices.patch("other", &PatchParams::apply("bench"), &Patch::Apply(slice)).await?;
    }
    let share = (usage::cpu_seconds(controller.pid())? - cpu_before) / started.elapsed().as_secs_f64();
    Ok(format!(
        "{services} Services, {CHANGES_PER_SECOND} changes a second: {:.1}% of a core, {} writes, {}",
        100.0 * share,
        status_writes(rig).await? - writes_before,
        peak(&controller)?,
    ))
}

/// A Node fails while four others join each second. Timed until the last Service has dropped it.
async fn failover(rig: &Rig, services: u64) -> Result<String> {
    let account = rig.account().await?;
    let controller = publish(rig, &account, services).await?;
    let failed = rig.fleet.members().next().unwrap_or_default();
    let failed_ip = Instance::public_ipv4(failed);

    let join = async {
        for id in rig.fleet.newcomers::<2000>() {
            account.boot(rig.fleet, [id].into_iter());
            rig.register([rig.fleet.settled_node(id)]).await?;
            sleep(Duration::from_millis(250)).await;
        }
        Ok(())
    };
    let measure = async {
        sleep(seconds(2)).await;
        let not_ready = json!({"status": {"conditions": fixtures::conditions("Unknown", "2026-01-01T00:05:00Z")}});
        let dropped = |service: &Service| !listed(service).is_empty() && !listed(service).contains(&failed_ip.as_str());
        time_until_all(api(rig).await?, services, dropped, rig.patch(failed, "/status", not_ready)).await
    };
    let time = tokio::select! {
        Err(error) = join => return Err(error),
        time = measure => time?,
    };
    let figures = format!("gone from {services} Services in {time:.2?}");
    let peak = peak(&controller)?;
    controller.terminate().await?;

    let entry = |id| json!({"ip": Instance::public_ipv4(id), "ipMode": "Proxy"});
    let status = json!({"status": {"loadBalancer": {"ingress": rig.fleet.members().map(entry).collect::<Value>()}}});
    let write_each = concurrently(0..services, async |number| {
        rig.patch_path(&format!("/api/v1/namespaces/default/services/web-{number}/status"), status.clone()).await
    });
    let restored = |service: &Service| listed(service).contains(&failed_ip.as_str());
    let direct = time_until_all(api(rig).await?, services, restored, write_each).await?;
    Ok(format!("{figures}, {:.2}x one direct write of each ({direct:.2?}), {peak}", time.div_duration_f64(direct)))
}

/// Creates the Services, and returns a controller that has given each its addresses.
async fn publish(rig: &Rig, account: &Account, services: u64) -> Result<Controller> {
    rig.cluster.apply("manifests/components/service-addresses/rbac.yaml")?;
    let controller = rig.started(rig.controller(account).arg("--controllers=*,service-addresses")).await?;
    let api = api(rig).await?;
    let create = concurrently(0..services, async |number| {
        let spec = json!({
            "type": "LoadBalancer", "loadBalancerClass": "node.k8s.linode.com/node-addresses",
            "ports": [{"port": 80}], "allocateLoadBalancerNodePorts": false,
        });
        let service = from_value(json!({"metadata": {"name": format!("web-{number}")}, "spec": spec}))?;
        api.create(&Default::default(), &service).await?;
        Ok(())
    });
    time_until_all(api.clone(), services, |service| listed(service).len() as u64 == rig.fleet.nodes, create).await?;
    sleep(seconds(1)).await;
    Ok(controller)
}

async fn api(rig: &Rig) -> Result<Api<Service>> {
    Ok(Api::default_namespaced(rig.cluster.client().await?))
}

fn listed(service: &Service) -> Vec<&str> {
    let entries = service.status.as_ref().and_then(|status| status.load_balancer.as_ref()?.ingress.as_ref());
    entries.into_iter().flatten().filter_map(|entry| entry.ip.as_deref()).collect()
}

async fn status_writes(rig: &Rig) -> Result<f64> {
    Ok(rig.cluster.metrics().await?.sum("request_total", &[("resource", "services"), ("verb", "PATCH")]))
}
