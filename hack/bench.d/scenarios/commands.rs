//! Measurements of the commands that end by themselves. Each returns one line of figures.

use std::time::Instant;

use anyhow::{Result, ensure};

use crate::{
    fixtures::{
        self, Fleet,
        Network::{Private, Vlan, Vpc},
    },
    rig::Rig,
    scenario::{Scenario, Work},
    support::Launch,
};

const RUNS: usize = 3;

pub fn scenarios() -> Vec<Scenario> {
    let plan = Work::new("plan", |rig| Box::pin(plan(rig))).ours_only();
    let explain = Work::new("explain", |rig| Box::pin(explain(rig))).ours_only();
    let discover = Work::new("discover", |rig| Box::pin(discover(rig))).ours_only();
    let addr = Work::new("addr", |rig| Box::pin(addr(rig))).ours_only();
    vec![
        plan.on(10, Vlan),
        plan.on(10, Vpc).among(10_000),
        plan.on(500, Private),
        plan.on(5000, Private),
        explain.on(10, Vlan),
        explain.on(500, Vlan),
        explain.on(5000, Vlan),
        discover.on(10, Private),
        discover.on(10, Vpc),
        discover.on(10, Vlan),
        discover.on(5000, Private),
        discover.on(5000, Vpc).slow(),
        addr.on(10, Private).named("addr"),
    ]
}

/// It succeeds only if there is nothing to change.
async fn plan(rig: &Rig) -> Result<String> {
    median(rig, &["plan", &kubeconfig(rig)], |output| !output.is_empty()).await
}

async fn explain(rig: &Rig) -> Result<String> {
    let id = rig.fleet.members().last().unwrap_or_default();
    let arguments = ["explain", &fixtures::name(id), &kubeconfig(rig)];
    median(rig, &arguments, |output| output.contains(&rig.fleet.internal_ip(id))).await
}

async fn discover(rig: &Rig) -> Result<String> {
    let Fleet { instances, network, .. } = rig.fleet;
    let arguments = ["discover", "provider=linode", &format!("address_type={network}_v4")];
    median(rig, &arguments, |output| output.split_whitespace().count() as u64 == instances).await
}

async fn addr(rig: &Rig) -> Result<String> {
    median(rig, &["addr", "--in", "127.0.0.1/32"], |output| output.trim() == "127.0.0.1").await
}

fn kubeconfig(rig: &Rig) -> String {
    format!("--kubeconfig={}", rig.cluster.admin_kubeconfig().display())
}

async fn median(rig: &Rig, arguments: &[&str], is_right: impl Fn(&str) -> bool) -> Result<String> {
    let mut runs = vec![];
    for _ in 0..RUNS {
        let account = rig.account().await?;
        let launch = account.direct(Launch::bare(&account)).binary(&rig.contender.binary).args(arguments);
        let started = Instant::now();
        let output = launch.output().await?;
        runs.push((started.elapsed(), account.round_trips(), account.spending()));
        let [stdout, stderr] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
        ensure!(output.status.success() && is_right(&stdout), "{}: {stdout:.500}{stderr:.500}", output.status);
    }
    runs.sort();
    let (time, round_trips, spending) = &runs[RUNS / 2];
    Ok(format!("{time:.1?}, {round_trips} round trips after the handshake, {spending}"))
}
