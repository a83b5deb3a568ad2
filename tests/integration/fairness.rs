//! Nodes and instances that cannot be served leave time and budget to those that can.

use anyhow::{Result, bail, ensure};
use k8s_openapi::api::admissionregistration::v1::ValidatingWebhookConfiguration;
use kube::Api;
use serde_json::json;
use tokio::net::TcpListener;

use crate::{
    scenario::{PUBLIC_1, initialized_nodes, more_requests, new_node, settled_node},
    support::{Fault, Instance, NodeFixture, NodeView, World, linode::Request, seconds, throughout},
};

fn on_vlan(id: u64) -> Instance {
    Instance::new(id).on_vlan(&format!("{}/16", Instance::nth_address([10, 9, 0, 0], id)))
}

fn node(id: u64) -> NodeFixture {
    NodeFixture::new(&format!("node-{id}"))
}

#[tokio::test]
async fn a_lone_good_node_overtakes_hundreds_that_will_be_refused() -> Result<()> {
    let world = World::new().await?;
    // One window outlasts the test, and has too few requests to judge them all.
    world.linode.configure(|settings| settings.window = seconds(600));
    (1..=301).for_each(|id| world.linode.add(on_vlan(id)));
    let wrong = |id| node(id).node_ip(&Instance::nth_address([10, 200, 0, 0], id));
    world.register_all((2..=301).map(wrong)).await?;
    let _controller = world.start(&[])?;
    more_requests(&world, 2, Request::is_event_poll).await?;

    world.register(new_node()).await?;

    world.becomes("node-1", &["10.9.0.1"], PUBLIC_1).await?;
    let read = world.linode.count(Request::is_profile_read);
    assert!((50..300).contains(&read), "{read} profile reads, so there was no backlog to overtake");
    assert_eq!(world.linode.throttled(), 0);
    Ok(())
}

#[tokio::test]
async fn instances_that_keep_failing_take_a_small_share_of_the_budget() -> Result<()> {
    let world = World::new().await?;
    (1..=21).for_each(|id| world.linode.add(on_vlan(id)));
    // It is the true reply, cut off, so it spends budget.
    world.linode.fail(|request| (request.is_profile_read() && request.instance() != Some(1)).then_some(Fault::CutOff));
    world.register_all((2..=21).map(node)).await?;
    let _controller = world.start(&[])?;
    world.warned("node-21", "LinodeUnavailable", &[]).await?;
    more_requests(&world, 3, Request::is_event_poll).await?;

    world.register(new_node()).await?;

    world.becomes("node-1", &["10.9.0.1"], PUBLIC_1).await?;
    let minutes = usize::try_from(world.linode.requests()[0].at.elapsed().as_secs())? / 60 + 1;
    let spent = world.linode.count(Request::is_profile_read);
    assert!(spent <= 100 * minutes, "{spent} of 200 requests a minute");
    Ok(())
}

#[tokio::test]
async fn a_node_with_thousands_of_addresses_is_put_right_and_holds_up_no_other() -> Result<()> {
    let world = World::new().await?;
    world.linode.add(Instance::new(1));
    world.linode.add(Instance::new(2).private());
    world.register(settled_node(2)).await?;
    let stale =
        (0..15_000).map(|n| json!({"type": "InternalIP", "address": Instance::nth_address([192, 168, 140, 0], n)}));
    world.patch_status("node-2", json!({"addresses": stale.collect::<Vec<_>>()})).await?;
    world.register(new_node()).await?;
    let _controller = world.start(&[])?;

    world.becomes("node-1", &[], PUBLIC_1).await?;
    world.until("node-2", |node| node.internal_ips() == ["192.168.130.2"]).await.map(drop)
}

#[tokio::test]
async fn a_filter_that_keeps_failing_is_split_or_left_out() -> Result<()> {
    for fault in [Fault::html(504), Fault::status(400, "Filter too long"), Fault::CutOff] {
        let world = World::new().await?;
        (1..=2000).for_each(|id| world.linode.add(Instance::new(id)));
        world.linode.fail(move |request| (request.filter.len() > 300).then(|| fault.clone()));
        world.register_all((1..=40).map(|step| node(step * 50))).await?;
        let controller = world.start(&[])?;

        initialized_nodes(&world, &controller, 40).await?;

        ensure!(world.linode.count(|request| request.filter.len() > 300) > 0, "no filter was long enough to fail");
    }
    Ok(())
}

#[tokio::test]
async fn a_new_node_that_waits_for_the_rate_limit_says_so() -> Result<()> {
    let world = World::new().await?;
    world.linode.add(Instance::new(1));
    world.linode.fail_path("", Fault::throttled(60));
    world.register(new_node()).await?;
    let _controller = world.start(&[])?;

    world.warned("node-1", "LinodeUnavailable", &["rate limit"]).await.map(drop)
}

#[tokio::test]
async fn node_writes_that_hang_in_a_webhook_hold_up_no_other_node() -> Result<()> {
    let world = World::new().await?;
    (1..=3).for_each(|id| world.linode.add(Instance::new(id)));
    world.register_all((2..=3).map(|id| node(id).label("stuck", "yes"))).await?;
    let webhook = TcpListener::bind("127.0.0.1:0").await?;
    let configuration = json!({
        "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": "silent"},
        "webhooks": [{
            "name": "silent.example.test", "admissionReviewVersions": ["v1"], "sideEffects": "None",
            "timeoutSeconds": 30, "clientConfig": {"url": format!("https://{}/", webhook.local_addr()?)},
            "objectSelector": {"matchLabels": {"stuck": "yes"}},
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["nodes/*"]}],
        }],
    });
    let webhooks = Api::<ValidatingWebhookConfiguration>::all(world.client.clone());
    webhooks.create(&Default::default(), &serde_json::from_value(configuration)?).await?;
    // The API server takes a moment to begin calling it.
    tokio::select! {
        accepted = webhook.accept() => drop(accepted?),
        ignored = throughout(seconds(30), async || world.annotate("node-2", "probe", "").await) => bail!("{ignored:?}"),
    }
    let controller = world.start(&["--concurrent-node-syncs=1"])?;
    let _unanswered = tokio::time::timeout(seconds(30), webhook.accept()).await??;

    world.register(new_node()).await?;

    world.becomes("node-1", &[], PUBLIC_1).await?;
    ensure!(!controller.log().contains("cannot write the Node"), "it waited for a hanging write to fail");
    webhooks.delete("silent", &Default::default()).await?;
    Ok(())
}
