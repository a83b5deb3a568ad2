//! `doctor`.

use anyhow::Result;
use serde_json::json;

use crate::{
    command_line::{Run, command},
    scenario::settled_node,
    support::{Fault, Instance, Launch, Linode, Nic, World, linode::Request},
};

/// Instances with IDs that no count in a report could equal.
fn fill(linode: &Linode) {
    linode.add(Instance::new(7101).private().on_vlan("10.9.0.1/24"));
    linode.add(Instance::new(7102).nics([Nic::vpc("10.7.0.2")]));
    linode.add(Instance::new(7103).nics([Nic::public(), Nic::vpc("10.7.0.3")]).linode_interfaces());
    linode.event("linode_boot", 7101);
    linode.event("linode_update", 7102);
}

async fn account() -> Linode {
    let linode = Linode::start().await;
    fill(&linode);
    linode
}

/// With no cluster, which the checks of the account do not need.
async fn doctor(linode: &Linode, flags: &[&str]) -> Result<Run> {
    Run::of(Launch::bare(linode).arg("doctor").args(flags)).await
}

#[tokio::test]
async fn a_sound_account_and_role_pass_on_a_few_gets() -> Result<()> {
    let world = World::new().await?;
    fill(&world.linode);
    (7200..7800).for_each(|id| world.linode.add(Instance::new(id).on_vlan("")));
    world.register_all((7101..=7103).map(settled_node)).await?;

    let lines = [
        "ok scope linodes:read_only held",
        "ok instances of Nodes the token sees 3 of the 3",
        "and 1 Linode interfaces",
        "ok active interfaces all 5",
        "ok active VPC addresses all 2",
        "ok filter instances by label honoured",
        "ok filter VPC addresses by instance honoured",
        "ok filter events by ID honoured",
        "ok rate limit of collections 200 a window",
        "ok rate limit of single objects 1600 a window",
        "ok RBAC for cloud-node-lifecycle",
        "ok RBAC for the Lease",
        "0 failed, 0 warned",
    ];
    let run = Run::of(command(&world, &["doctor"])).await?;

    let requests = world.linode.count(|_| true);
    run.shows(0, &lines).shows(0, &[&format!("; {requests} GETs to Linode")]);
    assert!(requests <= 30 && world.linode.count(Request::is_write) == 0, "{requests}");
    Ok(())
}

#[tokio::test]
async fn scopes_and_rbac_are_held_against_the_controllers_that_are_on() -> Result<()> {
    let world = World::new().await?;
    fill(&world.linode);
    world.linode.configure(|settings| settings.scopes = "linodes:read_write nodebalancers:read_only".into());
    let by_default = ["ok scope linodes:read_only", "warn scope events:read_only missing", "0 failed, 2 warned"];
    Run::of(command(&world, &["doctor"])).await?.shows(0, &by_default);

    let with_more = [
        "FAIL scope nodebalancers:read_write missing",
        "warn scope firewall:read_write missing",
        "FAIL RBAC for service the user of this command may not list services, watch services, patch services/status",
        "approve signers.certificates.k8s.io",
        "FAIL RBAC for the Lease the user of this command may not get leases",
        "ok RBAC for cloud-node the",
    ];
    Run::of(command(&world, &["doctor", "--controllers=*,service,serving-csr-approver"])).await?.shows(1, &with_more);
    Ok(())
}

#[tokio::test]
async fn with_the_service_controller_it_reads_nodebalancers_too() -> Result<()> {
    let linode = account().await;
    for label in ["blue", "green"] {
        let backend = json!({"label": "node", "address": format!("{}:30080", Instance::private_ipv4(7101))});
        let balancer = json!({"label": label, "region": "us-ord", "configs": [{"port": 80, "nodes": [backend]}]});
        linode.account(|account| account.edit("POST", "/nodebalancers", &balancer));
    }
    let lines = ["ok filter NodeBalancers by label honoured", "ok replies"];
    doctor(&linode, &["--controllers=service"]).await?.shows(0, &lines);

    linode.fail_path("/nodes", Fault::body(r#"{"data": [{"id": "seven"}], "pages": 1}"#));
    let line = "FAIL GET /nodebalancers/{id}/configs/{id}/nodes 1 of 1 rows cannot be read";
    doctor(&linode, &["--controllers=service"]).await?.shows(1, &[line]);
    Ok(())
}

#[tokio::test]
async fn a_token_of_another_account_fails() -> Result<()> {
    let world = World::new().await?;
    fill(&world.linode);
    world.register(settled_node(1)).await?;
    Run::of(command(&world, &["doctor"])).await?.shows(1, &["FAIL instances of Nodes the token sees 0 of the 1"]);
    Ok(())
}

#[tokio::test]
async fn each_broken_assumption_gets_its_own_line() -> Result<()> {
    type Case = (fn(&Linode), i32, &'static str);
    let cases: [Case; 11] = [
        (|linode| linode.configure(|it| it.ignore_filters = true), 0, "warn filter instances by ID ignored"),
        (|linode| linode.configure(|it| it.paged_limit = 100), 0, "warn rate limit of collections 100 a window"),
        (|linode| linode.configure(|it| it.restricted = true), 0, "warn token its user is restricted"),
        (
            |linode| linode.add(Instance::new(1).nics([Nic::vpc("10.7.0.9").pending()])),
            0,
            "warn active interfaces 1 of 3 running instances show no active config profile",
        ),
        (
            |linode| linode.add(Instance::new(1).field("interface_generation", json!(null))),
            0,
            "warn interface generation 1 of 4",
        ),
        (
            |linode| linode.add(Instance::new(1).field("interface_generation", json!("third"))),
            1,
            "FAIL interface generation 1 of 4",
        ),
        (
            |linode| linode.add(Instance::new(1).field("ipv4", json!(["soon"]))),
            1,
            "FAIL GET /linode/instances 1 of 4 rows cannot be read",
        ),
        (|linode| linode.fail_path("/interfaces", Fault::body("{}")), 1, "FAIL GET /linode/instances/{id}/interfaces"),
        (|linode| linode.fail_path("/vlans", Fault::html(502)), 1, "FAIL GET /networking/vlans HTTP 502"),
        (
            |linode| linode.fail(|it| it.filter.contains("label").then(|| Fault::body(r#"{"data":[],"pages":1}"#))),
            1,
            "FAIL filter instances by label it hides a row",
        ),
        (
            |linode| linode.fail(|it| (it.filter.len() > 2000).then(|| Fault::html(431))),
            1,
            "warn filter instances by label refused with HTTP 431",
        ),
    ];
    for (spoil, status, line) in cases {
        let linode = account().await;
        spoil(&linode);
        doctor(&linode, &[]).await?.shows(status, &[line, "warn cluster it cannot be read"]);
    }
    Ok(())
}

#[tokio::test]
async fn a_rejected_token_or_an_outage_ends_it_early() -> Result<()> {
    let linode = account().await;
    let run = Run::of(Launch::bare(&linode).arg("doctor").env("LINODE_API_TOKEN", "revoked")).await?;
    run.shows(1, &["FAIL token Linode rejects it", "; 1 GETs"]);

    linode.fail(|request| (request.path != "/profile").then(|| Fault::html(502)));
    doctor(&linode, &[]).await?.shows(1, &["FAIL GET /linode/instances HTTP 502", "; 4 GETs"]);
    Ok(())
}

#[tokio::test]
async fn the_feeds_delay_is_read_from_the_record_or_watched() -> Result<()> {
    let linode = account().await;
    doctor(&linode, &[]).await?.shows(0, &["skip event delay no recent event"]);

    let now = linode.account(|account| account.calendar.now());
    let created = (now - std::time::Duration::from_secs(600)).strftime("%Y-%m-%dT%H:%M:%S").to_string();
    linode.add(Instance::new(7104).field("created", json!(created)));
    linode.event("linode_create", 7104);
    doctor(&linode, &[]).await?.shows(0, &["warn event delay the latest creation's event is dated 6"]);

    linode.intercept(|request, account| {
        if request.is_event_poll() {
            account.record_event("linode_update", 7101, "notification");
        }
        None
    });
    doctor(&linode, &["--watch-events=1s"]).await?.shows(0, &["ok event delay a new event was visible within"]);
    doctor(&linode, &["--watch-events=1h"]).await?.fails(2, &["--watch-events", "2m"]);
    Ok(())
}

#[tokio::test]
async fn the_json_report_holds_nothing_that_names_the_account() -> Result<()> {
    let linode = account().await;
    linode.add(Instance::new(7104).nics([Nic::vpc("10.7.0.4").pending()]));
    linode.fail_path("/vlans", Fault::status(500, "no VLAN for node-7101 at 10.9.0.1"));
    doctor(&linode, &[]).await?.shows(1, &["such as Linode 7104", "no VLAN for node-7101"]);

    let run = doctor(&linode, &["-o", "json", "--vpc-names=cluster-blue"]).await?;

    let report = run.shows(1, &[]).json()?;
    let failed = report["checks"].as_array().unwrap().iter().find(|check| check["status"] == "fail").unwrap();
    assert_eq!((&failed["check"], &failed["detail"]), (&json!("GET /networking/vlans"), &json!("HTTP 500")));
    for private in ["710", "10.7.", "10.9.", "203.0.", "127.0.", "blue", "us-ord", &linode.token()] {
        assert!(!run.stdout.contains(private), "{private}");
    }
    Ok(())
}
