//! How a write to Linode can end, and that there is none unless a flag asks for it.

use k8s_openapi::api::coordination::v1::Lease;
use kube::{Api, api::Patch};

use super::*;
use crate::{
    scenario::{more_requests, total_requests},
    support::{Fault, linode::Request, seconds},
};

const LEASE: &str = "linode-node-ccm";
const ELECTING: &[&str] = &["--leader-elect=true", "--leader-elect-resource-name=linode-node-ccm"];

fn leases(world: &World) -> Api<Lease> {
    Api::namespaced(world.client.clone(), "kube-system")
}

/// Gives the first write this fault.
fn fail_first_write(world: &World, fault: Fault) {
    let mut fault = Some(fault);
    world.linode.fail(move |request| fault.take_if(|_| request.is_write()));
}

#[tokio::test]
async fn only_gets_are_sent_unless_routes_are_on() -> Result<()> {
    let off = [ROUTING, &["--configure-cloud-routes=false", "--allocate-node-cidrs"]].concat();
    for flags in [&[][..], &off] {
        let world = World::new().await?;
        join(&world, in_vpc(1, &[POD_2]), POD_1).await?;
        let _controller = world.start(flags)?;
        world.initialized("node-1").await?;
        world.delete("node-1").await?;
        more_requests(&world, 1, Request::is_event_poll).await?;
        assert_eq!(world.linode.count(|request| request.method != http::Method::GET), 0, "{flags:?}");
    }
    Ok(())
}

#[tokio::test]
async fn a_write_whose_reply_is_lost_is_confirmed_by_a_read_and_not_repeated() -> Result<()> {
    for fault in [Fault::ReplyLost, Fault::CutOff] {
        let world = World::new().await?;
        join(&world, in_vpc(1, &[]), POD_1).await?;
        fail_first_write(&world, fault);
        let controller = world.start(ROUTING)?;
        is_routed(&world, "node-1").await?;
        controller.reports("route_writes_total", &[("outcome", "unknown")], 1.0).await?;
        assert_eq!(world.linode.writes().len(), 1);
    }
    Ok(())
}

#[tokio::test]
async fn a_write_that_failed_is_built_anew_and_keeps_what_was_added_meanwhile() -> Result<()> {
    for fault in [Fault::html(502), Fault::status(400, "Linode busy."), Fault::throttled(1)] {
        let world = World::new().await?;
        join(&world, in_vpc(1, &[]), POD_1).await?;
        let mut fault = Some(fault);
        world.linode.intercept(move |request, account| {
            fault.take_if(|_| request.is_write()).inspect(|_| account.add(in_vpc(1, &[FOREIGN])))
        });
        let _controller = world.start(ROUTING)?;
        is_routed(&world, "node-1").await?;
        gets_ranges(&world, 1, &[FOREIGN, POD_1]).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_missing_write_scope_is_named_and_blocks_nothing_else() -> Result<()> {
    let world = World::new().await?;
    world.linode.configure(|settings| settings.scopes = "linodes:read_only events:read_only".into());
    join(&world, in_vpc(1, &[]), POD_1).await?;
    let controller = world.start(ROUTING)?;
    is_unrouted(&world, "node-1", "linodes:read_write").await?;
    join(&world, in_vpc(2, &[POD_2]), POD_2).await?;
    is_routed(&world, "node-2").await?;
    controller.reports("token_state", &[("state", "valid")], 1.0).await?;

    world.linode.configure(|settings| settings.scopes = "*".into());
    is_routed(&world, "node-1").await.map(drop)
}

#[tokio::test]
async fn a_running_interface_that_linode_will_not_change_is_explained_and_gets_nothing_but_ranges() -> Result<()> {
    for reason in ["The Linode must be powered off", "subnet_id is required"] {
        let world = World::new().await?;
        join(&world, in_vpc(1, &[]).linode_interfaces(), POD_1).await?;
        world.linode.fail(move |request| request.is_write().then(|| Fault::status(400, reason)));
        let _controller = world.start(ROUTING)?;
        world.warned("node-1", "NoRouteCreated", &[reason, "running instance"]).await?;

        world.linode.heal();
        is_routed(&world, "node-1").await?;
        let only_ranges = json!({"vpc": {"ipv4": {"ranges": [{"range": POD_1}]}}});
        assert!(world.linode.writes().iter().all(|write| write.body == only_ranges));
    }
    Ok(())
}

#[tokio::test]
async fn a_write_stops_all_others_if_it_loses_ipv6_and_not_if_its_reply_only_omits_it() -> Result<()> {
    for (is_lost, linode_interfaces) in [(true, true), (true, false), (false, true), (false, false)] {
        let world = World::new().await?;
        let nic = Nic::vpc("10.7.0.1").ipv6("fd00:7:0:1::1", false);
        join(&world, Instance { linode_interfaces, ..Instance::new(1).nics([nic]) }, POD_1).await?;
        world.linode.intercept(move |request, account| {
            if request.is_write() && is_lost {
                account.update(1, |instance| instance.nics[0].ipv6 = None);
            } else if request.is_write() && !linode_interfaces {
                account.update(1, |instance| instance.nics[0].ranges = vec![POD_1.into()]);
                return Some(Fault::body(json!({"ipv4": {"vpc": "10.7.0.1"}, "ip_ranges": [POD_1]})));
            }
            None
        });
        let controller = world.start(ROUTING)?;
        is_routed(&world, "node-1").await?;
        controller.reports("route_writes_stopped", &[], u8::from(is_lost).into()).await?;
        if is_lost {
            world.warned("node-1", "RouteWritesStopped", &["fd00:7:0:1::/64"]).await?;
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_write_that_loses_a_nat_stops_all_others_even_if_its_reply_is_lost() -> Result<()> {
    for fault in [None, Some(Fault::ReplyLost)] {
        let world = World::new().await?;
        for id in 1..=5 {
            join(&world, in_vpc(id, &[]), &format!("10.7.{}.0/24", 128 + id)).await?;
        }
        world.linode.configure(|settings| settings.latency = std::time::Duration::from_millis(100));
        world.linode.intercept(move |request, account| {
            let id = request.path.split('/').nth(3)?.parse().ok().filter(|_| request.is_write())?;
            account.update(id, |instance| instance.nics[0].nat = None);
            fault.clone()
        });
        let controller = world.start(ROUTING)?;
        controller.reports("route_writes_stopped", &[], 1.0).await?;
        controller.reports("pod_routes", &[("state", "unrouted")], 4.0).await?;

        let without_nat: Vec<_> = (1..=5).filter(|id| first_nic(&world, *id).nat.is_none()).collect();
        let [id] = without_nat[..] else { panic!("{without_nat:?} lost their NAT") };
        let mentions = [&format!("1:1 NAT 203.0.113.{id}"), "no NAT"];
        world.warned(&format!("node-{id}"), "RouteWritesStopped", &mentions).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_stop_waits_for_the_write_in_flight_and_for_its_event() -> Result<()> {
    let world = World::new().await?;
    join(&world, in_vpc(1, &[POD_2]), POD_1).await?;
    // Longer than a stop waits for Kubernetes.
    fail_first_write(&world, Fault::Delay(seconds(6)));
    let controller = world.start(ROUTING)?;
    total_requests(&world, 1, Request::is_write).await?;

    assert!(controller.terminate().await?.success());

    world.warned("node-1", "RangeRemoved", &[POD_2]).await.map(drop)
}

#[tokio::test]
async fn a_stop_keeps_the_lease_while_a_write_may_still_land() -> Result<()> {
    let world = World::new().await?;
    join(&world, in_vpc(1, &[]), POD_1).await?;
    fail_first_write(&world, Fault::hang());
    let launch = world.launch().args(ROUTING).args(ELECTING);
    let controller = launch.env("LINODE_REQUEST_TIMEOUT_SECONDS", "8").spawn()?;
    total_requests(&world, 1, Request::is_write).await?;

    assert!(controller.terminate().await?.success());

    let lease = leases(&world).get(LEASE).await?;
    assert!(lease.spec.and_then(|spec| spec.holder_identity).is_some());
    Ok(())
}

/// The kernel drops a SIGKILL that PID 1 sends to itself, and in a container the controller is PID 1.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_second_signal_ends_the_drain_even_as_pid_1() -> Result<()> {
    use nix::{
        sys::signal::{Signal, kill},
        unistd::Pid,
    };

    let world = World::new().await?;
    join(&world, in_vpc(1, &[]), POD_1).await?;
    fail_first_write(&world, Fault::hang());
    let in_namespace = ["--map-root-user", "--pid", "--kill-child", env!("CARGO_BIN_EXE_linode-node-ccm")];
    let unshare = world.launch().binary("unshare").args(&in_namespace).args(ROUTING).spawn()?;
    total_requests(&world, 1, Request::is_write).await?;
    let child = std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", unshare.pid()))?;

    for signal in [Signal::SIGTERM, Signal::SIGINT] {
        kill(Pid::from_raw(child.trim().parse()?), signal)?;
    }

    assert_eq!(unshare.exited().await?.code(), Some(1));
    Ok(())
}

#[tokio::test]
async fn a_list_that_is_old_when_it_arrives_is_read_again_before_the_write() -> Result<()> {
    let world = World::new().await?;
    world.linode.add(in_vpc(1, &[]));
    world.register(NodeFixture::initialized("node-1", 1).pod_cidr(POD_1)).await?;
    let mut slow = Some(Fault::Delay(seconds(4)));
    world.linode.fail(move |request| slow.take_if(|_| request.path == "/linode/instances/1/ips"));
    let _controller = world.start(ROUTING)?;
    total_requests(&world, 1, |request| request.path == "/linode/instances/1/ips").await?;

    world.linode.add(in_vpc(1, &[FOREIGN]));

    gets_ranges(&world, 1, &[FOREIGN, POD_1]).await
}

#[tokio::test]
async fn a_standby_no_longer_reports_that_route_writes_are_stopped() -> Result<()> {
    let world = World::new().await?;
    join(&world, in_vpc(1, &[]), POD_1).await?;
    world.linode.intercept(|request, account| {
        if request.is_write() {
            account.update(1, |instance| instance.nics[0].nat = None);
        }
        None
    });
    let controller = world.start(&[ROUTING, ELECTING].concat())?;
    controller.reports("route_writes_stopped", &[], 1.0).await?;

    let taken = Patch::Merge(json!({"spec": {"holderIdentity": "stranger", "leaseDurationSeconds": 600}}));
    leases(&world).patch(LEASE, &Default::default(), &taken).await?;

    controller.reports("leader", &[], 0.0).await?;
    controller.reports("route_writes_stopped", &[], 0.0).await
}
