//! Measurements of the approver of kubelet serving certificates.

use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::certificates::v1::CertificateSigningRequest;
use kube::Api;
use nix::sys::signal::Signal;
use serde_json::json;

use crate::{
    fixtures::{self, Network::Private},
    rig::{Rig, concurrently, peak},
    scenario::{Scenario, Start, Work},
    support::signing_request::{APPROVER_ROLE, KUBELET_ROLE, SIGNING_REQUESTS, conditions, file, signing_request},
    timing::time_until_all,
};

pub fn scenarios() -> Vec<Scenario> {
    let approve = Work::new("csr", |rig| Box::pin(approve(rig))).starting(Start::Settled).ours_only();
    vec![approve.on(10, Private), approve.on(1000, Private)]
}

/// A request from every Node, all pending at once, against approving them without a look.
async fn approve(rig: &Rig) -> Result<String> {
    rig.cluster.apply(KUBELET_ROLE)?;
    rig.cluster.apply(APPROVER_ROLE)?;
    file_all(rig).await?;
    let blindly = concurrently(rig.fleet.members(), async |id| {
        let path = format!("{SIGNING_REQUESTS}/{}/approval", fixtures::name(id));
        rig.patch_path(&path, json!({"status": {"conditions": [{"type": "Approved", "status": "True"}]}})).await
    });
    let direct = time_approvals(rig, blindly).await?;

    let account = rig.account().await?;
    let flags = ["--controllers=*,serving-csr-approver", "--leader-elect=false"];
    let controller = rig.started(rig.controller(&account).args(&flags)).await?;
    // Filing takes as long as approving, so the controller is held until all are there.
    controller.signal(Signal::SIGSTOP)?;
    file_all(rig).await?;
    let earlier_requests = account.count(|_| true);
    let time = time_approvals(rig, async { controller.signal(Signal::SIGCONT) }).await?;
    Ok(format!(
        "{time:.2?}, {:.2}x direct approvals ({direct:.2?}), {} Linode requests, {}",
        time.div_duration_f64(direct),
        account.count(|_| true) - earlier_requests,
        peak(&controller)?,
    ))
}

/// Replaces any earlier requests.
async fn file_all(rig: &Rig) -> Result<()> {
    let client = rig.cluster.client().await?;
    let requests = Api::<CertificateSigningRequest>::all(client.clone());
    requests.delete_collection(&Default::default(), &Default::default()).await?;
    concurrently(rig.fleet.members(), async |id| {
        let (name, internal, [ipv4, ipv6]) =
            (fixtures::name(id), rig.fleet.internal_ip(id), rig.fleet.external_ips(id));
        file(&client, &signing_request(&name, &name, &[&name, &internal, &ipv4, &ipv6])).await
    })
    .await
}

async fn time_approvals(rig: &Rig, action: impl Future<Output = Result<()>>) -> Result<Duration> {
    let requests = Api::<CertificateSigningRequest>::all(rig.cluster.client().await?);
    time_until_all(requests, rig.fleet.nodes, |request| conditions(request) == ["Approved"], action).await
}
