//! `doctor --write`.

use std::{process::Stdio, time::Duration};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use nix::sys::signal::Signal;
use serde_json::{Value, json};
use tokio::{process::Command, time::timeout};

use crate::{
    command_line::Run,
    scenario::settled_node,
    support::{
        Fault, Instance, Launch, Linode, Nic, World, eventually,
        linode::{Account, Entity, Quirk, Request, balancing::Balancer},
        process::Scratch,
        seconds, tls,
    },
};

const EVERYTHING: [&str; 3] = ["--yes", "--tls-secret=default/tls", "--ranges-of=node-1"];
const NAT: &str = "203.0.113.9";

async fn cluster() -> Result<World> {
    let world = World::new().await?;
    world.register(settled_node(1).ready("True")).await?;
    let pair = tls::self_signed();
    let secret = json!({"metadata": {"name": "tls"}, "stringData": {"tls.crt": pair.certificate, "tls.key": pair.key}});
    let secrets = Api::<Secret>::default_namespaced(world.client.clone());
    // An earlier test may have left one in this cluster.
    _ = secrets.delete("tls", &Default::default()).await;
    secrets.create(&Default::default(), &serde_json::from_value(secret)?).await?;
    Ok(world)
}

async fn account() -> Linode {
    let linode = Linode::start().await;
    linode.add(Instance::new(1).private().ip(NAT).nics([Nic::vpc("10.7.0.1").nat(NAT).range("10.7.1.0/24")]));
    linode
}

fn doctor(world: &World, linode: &Linode, flags: &[&str]) -> Launch {
    Launch::bare(linode).env("KUBECONFIG", world.cluster.admin_kubeconfig()).args(&["doctor", "--write"]).args(flags)
}

/// With more patience than [`Run::of`], since it may wait half a minute for events.
async fn finish(launch: Launch, stdin: Stdio) -> Result<Run> {
    let home = Scratch::new()?;
    let mut command = Command::from(launch.command(home.path()));
    command.stdin(stdin).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    let output = timeout(seconds(180), command.spawn()?.wait_with_output()).await??;
    let (stdout, stderr) = (String::from_utf8(output.stdout)?, String::from_utf8(output.stderr)?);
    Ok(Run { status: output.status.code(), stdout, stderr })
}

/// The labels of the NodeBalancers and firewalls.
fn remains(linode: &Linode) -> Vec<Value> {
    linode.account(|account| {
        let balancers = account.balancing.balancers.values().map(|balancer| &balancer.row);
        balancers.chain(account.balancing.firewalls.values()).map(|row| row["label"].clone()).collect()
    })
}

#[tokio::test]
async fn a_sound_account_passes_with_nobody_let_in_and_nothing_left() -> Result<()> {
    let world = cluster().await?;
    for flags in [&[][..], &["--vpc-names=cluster", "--default-nodebalancer-type=premium"]] {
        let linode = account().await;
        let body = json!({"label": "office", "rules": {"inbound_policy": "DROP", "outbound_policy": "ACCEPT"}});
        linode.account(|account| account.edit("POST", "/networking/firewalls", &body));
        linode.account(|account| account.edit("POST", "/nodebalancers", &json!({"label": "api", "region": "us-ord"})));
        linode.configure(|settings| settings.ignore_filters = flags.is_empty());

        let run = finish(doctor(&world, &linode, &EVERYTHING).args(flags), Stdio::null()).await?;

        let checks =
            "create,duplicate label,backend,rebuild,firewall rules,firewall swap,certificate,deletion,events,ranges";
        for check in checks.split(',') {
            run.shows(0, &[&format!("ok write: {check}")]);
        }
        assert!(run.stderr.contains("billed") && run.stderr.contains("private key"), "{}", run.stderr);
        assert_eq!(remains(&linode), ["api", "office"]);
        assert!(linode.account(|account| account.balancing.once_open.is_empty()));
        let create = linode.writes().into_iter().find(|write| write.path == "/nodebalancers").context("no create")?;
        assert_eq!(create.body["vpcs"].is_array() && create.body["type"] == "premium", !flags.is_empty());
    }
    Ok(())
}

/// A write or read, what the API does about it, and the line that the report must then have.
type Case = (&'static str, fn(&mut Account) -> Option<Fault>, &'static str);

fn change(account: &mut Account, change: impl FnMut(&mut Balancer)) -> Option<Fault> {
    account.balancing.balancers.values_mut().for_each(change);
    None
}

fn change_firewalls(account: &mut Account, key: &str, value: &str) -> Option<Fault> {
    account.balancing.firewalls.values_mut().for_each(|firewall| firewall[key] = value.into());
    None
}

fn quirk(account: &mut Account, quirk: Quirk) -> Option<Fault> {
    account.balancing.quirks.insert(quirk);
    None
}

/// Gives the backends of a rebuilt port new IDs.
fn renumber(balancer: &mut Balancer) {
    for config in balancer.configs.values_mut().filter(|config| config.row["algorithm"] == "leastconn") {
        config.nodes = (1..).zip(config.nodes.values().cloned()).collect();
    }
}

fn fail_to_apply(account: &mut Account) -> Option<Fault> {
    let firewall = Entity::new("firewall", *account.balancing.firewalls.keys().next()?, "firewall");
    account.record_event_about("firewall_apply", firewall, None, "failed");
    None
}

const REFUSAL: &str = "Customer acme-corp may not use 198.51.100.7";
const CONFIGS: &str = "GET /nodebalancers/{id}/configs";
const RANGES: &str = "PUT /linode/instances/{id}/configs/{id}/interfaces/{id}";

#[rustfmt::skip]
const CASES: &[Case] = &[
    ("POST /networking/firewalls", |_| Some(Fault::ReplyLost), "fail write: create: a request failed: HTTP 504"),
    ("GET /networking/firewalls/{id}", |it| change_firewalls(it, "status", "disabled"), "fail write: create: a firewall's rules"),
    ("POST /nodebalancers", |_| Some(Fault::status(400, REFUSAL)), "fail write: create: a request failed: HTTP 400"),
    ("POST /nodebalancers", |_| Some(Fault::ReplyLost), "fail write: create: a request failed: HTTP 504"),
    ("POST /nodebalancers", |it| quirk(it, Quirk::FailedCreateLeavesBalancer), "fail write: create: a request failed"),
    ("GET /nodebalancers/{id}/firewalls", |it| change(it, |nb| nb.firewall = None), "fail write: create: the firewall that was named"),
    (
        "GET /nodebalancers/{id}",
        |it| change(it, |nb| nb.row["client_conn_throttle"] = 0.into()),
        "fail write: create: these do not read back as sent: client_conn_throttle",
    ),
    (
        CONFIGS,
        |it| change(it, |nb| nb.configs.values_mut().for_each(|port| port.row["check_attempts"] = 3.into())),
        "fail write: create: these do not read back as sent: check_attempts",
    ),
    ("POST /nodebalancers", |it| change(it, |nb| nb.row["label"] = "other".into()), "fail write: duplicate label: a second NodeBalancer"),
    ("POST /networking/firewalls", |it| change_firewalls(it, "label", "other"), "fail write: duplicate label: a second firewall"),
    ("POST /nodebalancers/{id}/configs/{id}/nodes", |_| Some(Fault::body(r#"{"id": 5}"#)), "fail write: backend: an added"),
    ("DELETE /nodebalancers/{id}/configs/{id}/nodes/{id}", |_| Some(Fault::body("{}")), "fail write: backend: a removal"),
    (CONFIGS, |it| change(it, renumber), "fail write: rebuild: the port or a backend has a new ID"),
    ("PUT /networking/firewalls/{id}/rules", |_| Some(Fault::body("{}")), "fail write: firewall rules: a firewall's rules"),
    ("PUT /networking/firewalls/{id}/rules", fail_to_apply, "fail write: firewall rules: Linode accepted the rules"),
    ("PUT /nodebalancers/{id}/firewalls", |_| Some(Fault::body("{}")), "fail write: firewall swap: the firewall that was named"),
    ("POST /nodebalancers", |it| quirk(it, Quirk::FingerprintsText), "fail write: certificate: the fingerprint"),
    ("DELETE /nodebalancers/{id}", |_| Some(Fault::ReplyLost), "ok write: deletion"),
    ("DELETE /nodebalancers/{id}", |_| Some(Fault::status(400, REFUSAL)), "fail write: deletion: a request failed: HTTP 400"),
    ("DELETE /networking/firewalls/{id}", |_| Some(Fault::body("{}")), "fail write: deletion: what Linode said"),
    (
        "GET /account/events",
        |_| Some(Fault::body(r#"{"data": [], "page": 1, "pages": 1, "results": 0}"#)),
        "warn write: events: within 30s there was no nodebalancer_create",
    ),
    (RANGES, |_| Some(Fault::status(400, REFUSAL)), "fail write: ranges: a request failed: HTTP 400"),
    (RANGES, |it| { it.update(1, |linode| linode.nics[0].nat = None); None }, "fail write: ranges: the interface's addresses or NAT"),
];

async fn try_case(world: &World, (call, answer, expected): Case) -> Result<()> {
    let linode = account().await;
    linode.intercept(
        move |request, account| {
            if format!("{} {}", request.method, request.route) == call { answer(account) } else { None }
        },
    );
    let run = finish(doctor(world, &linode, &EVERYTHING).args(&["-o", "json"]), Stdio::null()).await?;

    let report = run.json().with_context(|| run.stderr.clone())?;
    let word = |check: &Value, key: &str| check[key].as_str().unwrap_or_default().to_owned();
    let line = |check: &Value| format!("{} {}: {}", word(check, "status"), word(check, "check"), word(check, "detail"));
    let checks = report["checks"].as_array().context("no checks")?;
    let found = checks.iter().find(|check| line(check).starts_with(expected)).with_context(|| run.stdout.clone())?;
    ensure!(run.status == Some(expected.starts_with("fail").into()), "the exit status is {:?}", run.status);
    ensure!(found["fix"].is_string() != expected.starts_with("ok"), "it does not say what that means");

    let left = remains(&linode);
    ensure!(report["leftBehind"] == json!(left), "{left:?} is left, and it names {}", report["leftBehind"]);
    ensure!(left.is_empty() != expected.starts_with("fail write: deletion"), "{left:?} is left");
    let is_guarded = |balancer: &Balancer| balancer.firewall.is_some();
    ensure!(linode.account(|it| it.balancing.once_open.is_empty() && it.balancing.balancers.values().all(is_guarded)));
    let token = linode.token();
    for private in [&*token, "PRIVATE KEY", "acme-corp", "198.", "192.168.", "10.7.", NAT, "node-1", "22000000"] {
        ensure!(!run.stdout.contains(private), "the report has {private:?}");
    }
    Ok(())
}

#[tokio::test]
async fn each_check_fails_against_an_api_that_answers_otherwise() -> Result<()> {
    let world = cluster().await?;
    let attempt = async |case: &Case| try_case(&world, *case).await.with_context(|| format!("{}: {}", case.0, case.2));
    stream::iter(CASES).map(attempt).buffer_unordered(6).try_collect().await
}

#[tokio::test]
async fn ctrl_c_deletes_what_was_made_also_while_a_reply_is_outstanding() -> Result<()> {
    let world = cluster().await?;
    let interrupt_at = async |path: &'static str| {
        let linode = account().await;
        let is_held = move |request: &Request| request.method == "POST" && request.path.ends_with(path);
        linode.fail(move |request| is_held(request).then_some(Fault::Delay(Duration::from_secs(3600))));
        let process = doctor(&world, &linode, &["--yes"]).echo_log().spawn()?;
        eventually(async || (linode.count(is_held) > 0).then_some(()).context("no such write yet")).await?;

        process.signal(Signal::SIGINT)?;

        ensure!(process.exited().await?.code() == Some(1) && process.log().contains("interrupted"));
        ensure!(remains(&linode).is_empty(), "at {path}, {:?} is left", remains(&linode));
        Ok(())
    };
    futures::future::try_join_all(["/firewalls", "/nodebalancers", "/rebuild"].map(interrupt_at)).await.map(drop)
}

#[tokio::test]
async fn nothing_is_written_without_a_yes_or_with_a_wrong_name() -> Result<()> {
    let (world, linode) = (cluster().await?, account().await);
    let without_terminal = async |flags: &[&str]| finish(doctor(&world, &linode, flags), Stdio::null()).await;
    let answering = async |answer: &str| {
        let terminal = nix::pty::openpty(None, None)?;
        nix::unistd::write(&terminal.master, answer.as_bytes())?;
        finish(doctor(&world, &linode, &[]), terminal.slave.into()).await
    };

    without_terminal(&[]).await?.fails(2, &["billed", "--yes"]);
    without_terminal(&["--yes", "--ranges-of=node-9"]).await?.fails(2, &["no Node \"node-9\""]);
    without_terminal(&["--yes", "--tls-secret=default/none"]).await?.fails(2, &["default/none: it does not exist"]);
    let declined = answering("\n").await?;
    assert!(declined.stderr.contains("Go ahead?") && declined.stdout.contains("you did not agree"));
    Run::of(Launch::bare(&linode).arg("doctor")).await?.shows(0, &["skip writes no write was tested"]);
    assert!(linode.writes().is_empty());

    assert!(answering(" Yes\n").await?.stdout.contains("all that was made is gone"));
    Ok(())
}
