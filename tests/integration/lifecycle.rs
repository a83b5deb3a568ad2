//! Deleting Nodes, and above all which Nodes must not be deleted.

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::Node;
use tokio::time::sleep;

use crate::{
    scenario::{
        PUBLIC_1, PUBLIC_2, conflict, more_requests, new_node, served, settled_node, start_behind_relay, total_requests,
    },
    support::{
        Controller, Fault, Flow, Instance, NodeFixture, NodeView, Relay, Visibility, World, eventually,
        linode::Request,
        node::{INSTANCE_ID, SHUTDOWN_TAINT},
        process::Scratch,
        seconds, throughout,
    },
};

const SHORT_GRACE: &str = "--node-deletion-grace=1s";
const ENDLESS_GRACE: &str = "--node-deletion-grace=1h";

/// A cluster with a Ready node-9 whose instance the token can see.
async fn healthy_cluster() -> Result<World> {
    let world = World::new().await?;
    world.linode.add(Instance::new(9));
    world.register(settled_node(9)).await?;
    Ok(world)
}

fn silent_node(id: u64) -> NodeFixture {
    settled_node(id).ready("Unknown")
}

/// Checks, for several grace periods, that the controller runs and never even asks to delete the Node.
async fn assert_survives(world: &World, controller: &Controller, name: &str) -> Result<()> {
    throughout(seconds(4), async || world.node(name).await).await?;
    let attempts = world.api_requests()?.into_iter().filter(|it| it.verb == "delete" && it.name == name);
    assert_eq!(attempts.count(), 0);
    controller.ensure_running()
}

/// Shows that deletion is at work in this very run, by having it remove node-8, and that it spares node-1.
async fn assert_spared(world: &World, flags: &[&str]) -> Result<()> {
    world.register(silent_node(8)).await?;
    let controller = world.launch().arg(SHORT_GRACE).args(flags).spawn()?;
    world.deleted("node-8").await?;
    assert_survives(world, &controller, "node-1").await
}

/// Checks that node-1 survives, and that an Event and the metric say that its deletion is blocked.
async fn assert_blocked(world: &World, controller: &Controller) -> Result<()> {
    world.warned("node-1", "DeletionBlocked", &[]).await?;
    controller.reports("deletions_blocked", &[], 1.0).await?;
    assert_survives(world, controller, "node-1").await
}

#[tokio::test]
async fn deletion_takes_two_direct_404s_a_grace_period_apart() -> Result<()> {
    let world = healthy_cluster().await?;
    world.register(silent_node(1)).await?;
    let controller = world.start(&["--node-deletion-grace=3s"])?;

    world.deleted("node-1").await?;

    let mut misses = world.linode.requests();
    misses.retain(|request| request.path == "/linode/instances/1" && request.status == 404);
    assert!(misses.len() >= 2 && misses[misses.len() - 1].at - misses[0].at >= seconds(3), "{misses:?}");
    controller.reports("nodes_deleted_total", &[], 1.0).await?;
    eventually(async || {
        ensure!(world.events("node-1").await?.iter().any(|event| event.reason.as_deref() == Some("DeletingNode")));
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_delete_event_waives_the_grace_period() -> Result<()> {
    let world = healthy_cluster().await?;
    world.linode.add(Instance::new(1));
    world.register_all([silent_node(1), silent_node(2)]).await?;
    let _controller = world.start(&[ENDLESS_GRACE])?;
    served(&world, "node-1").await?;
    more_requests(&world, 1, Request::is_event_poll).await?;

    world.linode.remove(1);
    world.linode.event("linode_delete", 1);

    world.deleted("node-1").await?;
    world.node("node-2").await.map(drop)
}

#[tokio::test]
async fn a_delete_event_alone_deletes_nothing() -> Result<()> {
    let world = healthy_cluster().await?;
    world.linode.add(Instance::new(1));
    world.register(silent_node(1)).await?;
    let controller = world.start(&[SHORT_GRACE])?;
    more_requests(&world, 1, Request::is_event_poll).await?;

    world.linode.event("linode_delete", 1);

    more_requests(&world, 1, Request::is_event_poll).await?;
    assert_survives(&world, &controller, "node-1").await
}

#[tokio::test]
async fn one_passing_404_deletes_nothing() -> Result<()> {
    let world = healthy_cluster().await?;
    world.linode.add(Instance::new(1).visibility(Visibility::NotFound));
    let mut first = true;
    world.linode.intercept(move |request, account| {
        (request.path == "/linode/instances/1" && std::mem::take(&mut first)).then(|| {
            account.add(Instance::new(1));
            Fault::status(404, "Not found")
        })
    });
    world.register(silent_node(1)).await?;
    assert_spared(&world, &[]).await
}

#[tokio::test]
async fn a_kubelet_that_still_reports_is_alive() -> Result<()> {
    for ready in ["False", "True"] {
        let world = healthy_cluster().await?;
        world.register(settled_node(1).ready(ready)).await?;
        assert_spared(&world, &[]).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_joining_node_missing_from_the_cache_is_initialized_not_deleted() -> Result<()> {
    let world = healthy_cluster().await?;
    let controller = world.start(&[SHORT_GRACE])?;
    served(&world, "node-9").await?;

    world.linode.add(Instance::new(1));
    world.register(new_node().provider_id("linode://1").ready("Unknown")).await?;

    world.becomes("node-1", &[], PUBLIC_1).await?;
    assert_survives(&world, &controller, "node-1").await
}

#[tokio::test]
async fn an_instance_that_lost_its_tag_or_left_the_vpc_still_exists() -> Result<()> {
    let world = healthy_cluster().await?;
    world.linode.add(Instance::new(1));
    world.register(silent_node(1)).await?;
    assert_spared(&world, &["--linode-tag-filter=k8s", "--vpc-names=cluster"]).await
}

#[tokio::test]
async fn an_instance_skipped_by_paging_still_exists() -> Result<()> {
    let world = healthy_cluster().await?;
    world.linode.add(Instance::new(1).visibility(Visibility::Unlisted));
    world.register(silent_node(1)).await?;
    assert_spared(&world, &[]).await
}

#[tokio::test]
async fn nodes_that_are_not_ours_are_never_deleted() -> Result<()> {
    let world = healthy_cluster().await?;
    let silent = |name| NodeFixture::new(name).ready("Unknown");
    let on_premises = silent("node-1").untainted();
    let others = [
        silent("foreign").provider_id("metal://1"),
        silent("unmatched"),
        silent("annotated-but-untainted").untainted().annotation(INSTANCE_ID, "5"),
    ];
    world.register_all(others.into_iter().chain([on_premises])).await?;

    assert_spared(&world, &[]).await?;

    assert_eq!(world.nodes.list(&Default::default()).await?.items.len(), 5);
    Ok(())
}

#[tokio::test]
async fn only_linodes_own_404_means_gone() -> Result<()> {
    let world = healthy_cluster().await?;
    let faults =
        [Fault::html(404), Fault::status(403, "Unauthorized"), Fault::status(500, "Not found"), Fault::body("{}")];
    world.register_all((1..=4).map(silent_node)).await?;
    world.linode.fail(move |request| faults.get(usize::try_from(request.instance()?).ok()? - 1).cloned());

    assert_spared(&world, &[]).await?;

    for id in 1..=4 {
        world.node(&format!("node-{id}")).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_token_of_another_account_deletes_nothing() -> Result<()> {
    let world = World::new().await?;
    world.linode.add(Instance::new(77));
    world.register_all([silent_node(1), settled_node(9)]).await?;
    assert_blocked(&world, &world.start(&[SHORT_GRACE])?).await
}

#[tokio::test]
async fn a_token_rotated_to_another_account_deletes_nothing() -> Result<()> {
    let world = healthy_cluster().await?;
    world.linode.add(Instance::new(1));
    world.register(settled_node(1)).await?;
    let controller = world.start(&[SHORT_GRACE])?;
    served(&world, "node-1").await?;
    served(&world, "node-9").await?;

    // Instance 9 is still in the controller's cache, which must not pass for proof that the token sees it.
    world.linode.remove(1);
    world.linode.remove(9);
    world.set_ready("node-1", "Unknown").await?;

    assert_blocked(&world, &controller).await
}

#[tokio::test]
async fn deletion_waits_for_a_ready_node_whose_instance_the_token_sees() -> Result<()> {
    let world = healthy_cluster().await?;
    world.set_ready("node-9", "False").await?;
    world.register(silent_node(1)).await?;
    let controller = world.start(&[SHORT_GRACE])?;
    assert_blocked(&world, &controller).await?;

    world.set_ready("node-9", "True").await?;

    world.deleted("node-1").await?;
    controller.reports("deletions_blocked", &[], 0.0).await
}

#[tokio::test]
async fn a_restricted_user_deletes_only_what_it_saw_earlier() -> Result<()> {
    let world = healthy_cluster().await?;
    world.linode.configure(|settings| settings.restricted = true);
    world.linode.add(Instance::new(1).visibility(Visibility::NotFound));
    world.linode.add(Instance::new(2));
    world.register_all([silent_node(1), settled_node(2)]).await?;
    let controller = world.start(&[SHORT_GRACE])?;
    served(&world, "node-2").await?;

    world.linode.remove(2);
    world.set_ready("node-2", "Unknown").await?;

    world.deleted("node-2").await?;
    assert_blocked(&world, &controller).await
}

#[tokio::test]
async fn an_unreadable_profile_is_not_taken_for_an_unrestricted_one() -> Result<()> {
    let world = healthy_cluster().await?;
    world.linode.fail_path("/profile", Fault::html(502));
    world.register(silent_node(1)).await?;
    let controller = world.start(&[SHORT_GRACE])?;

    total_requests(&world, 1, |request| request.path == "/profile").await?;

    assert_survives(&world, &controller, "node-1").await
}

#[tokio::test]
async fn a_refused_node_is_cleaned_up_through_its_recorded_instance() -> Result<()> {
    let world = healthy_cluster().await?;
    world.linode.add(Instance::new(1));
    world.register(new_node().node_ip("10.9.0.77")).await?;
    let _controller = world.start(&[SHORT_GRACE])?;
    world.until("node-1", |node| node.annotation(INSTANCE_ID) == Some("1")).await?;

    world.linode.remove(1);
    world.set_ready("node-1", "Unknown").await?;

    world.deleted("node-1").await
}

/// Has the controller ask to delete node-1 before it has heard of `change`, and waits until it is turned down.
async fn lose_instance_after_unseen(
    world: &World,
    relay: &Relay,
    change: impl AsyncFnOnce() -> Result<Node>,
) -> Result<()> {
    served(world, "node-1").await?;
    served(world, "node-9").await?;
    more_requests(world, 1, Request::is_event_poll).await?;

    relay.set(Flow::RepliesStalled);
    change().await?;
    world.linode.remove(1);
    world.linode.event("linode_delete", 1);
    conflict(world).await?;
    relay.set(Flow::Open);
    Ok(())
}

#[tokio::test]
async fn a_node_replaced_under_the_same_name_while_we_delete_it_survives() -> Result<()> {
    let world = healthy_cluster().await?;
    (1..=2).for_each(|id| world.linode.add(Instance::new(id)));
    world.register(silent_node(1)).await?;
    let (_controller, relay) = start_behind_relay(&world, &[SHORT_GRACE]).await?;

    lose_instance_after_unseen(&world, &relay, async || {
        world.delete("node-1").await?;
        world.register(new_node().provider_id("linode://2").ready("Unknown")).await
    })
    .await?;

    world.becomes("node-1", &[], PUBLIC_2).await.map(drop)
}

#[tokio::test]
async fn a_kubelet_that_speaks_up_while_we_delete_its_node_survives() -> Result<()> {
    let world = healthy_cluster().await?;
    world.linode.add(Instance::new(1));
    world.register(silent_node(1)).await?;
    let (_controller, relay) = start_behind_relay(&world, &[SHORT_GRACE]).await?;

    lose_instance_after_unseen(&world, &relay, async || world.set_ready("node-1", "False").await).await?;

    throughout(seconds(2), async || world.node("node-1").await).await.map(drop)
}

#[tokio::test]
async fn a_restricted_user_can_rely_on_a_delete_event() -> Result<()> {
    let world = healthy_cluster().await?;
    world.linode.configure(|settings| settings.restricted = true);
    world.register(silent_node(1)).await?;
    let _controller = world.start(&[SHORT_GRACE])?;
    world.warned("node-1", "DeletionBlocked", &["restricted"]).await?;
    more_requests(&world, 1, Request::is_event_poll).await?;

    world.linode.event("linode_delete", 1);

    world.deleted("node-1").await
}

#[tokio::test]
async fn what_an_earlier_token_saw_is_no_proof_for_a_restricted_successor() -> Result<()> {
    let (world, secret) = (healthy_cluster().await?, Scratch::new()?);
    world.linode.add(Instance::new(1));
    world.register(settled_node(1)).await?;
    let file = secret.write("token", world.linode.token())?;
    let controller = world.launch().arg(SHORT_GRACE).env("LINODE_API_TOKEN_FILE", file).spawn()?;
    served(&world, "node-1").await?;

    world.linode.configure(|settings| (settings.token, settings.restricted) = ("successor".into(), true));
    world.linode.update(1, |instance| instance.visibility = Visibility::NotFound);
    secret.write("token", "successor")?;
    world.set_ready("node-1", "Unknown").await?;

    assert_blocked(&world, &controller).await
}

#[tokio::test]
async fn the_lifecycle_controller_can_be_turned_off() -> Result<()> {
    let world = healthy_cluster().await?;
    world.linode.add(Instance::new(2).status("offline"));
    world.register_all([silent_node(1), silent_node(2)]).await?;
    let controller = world.start(&[SHORT_GRACE, "--controllers=*,-cloud-node-lifecycle"])?;

    served(&world, "node-9").await?;

    assert_survives(&world, &controller, "node-1").await?;
    assert!(!world.node("node-2").await?.has_taint(SHUTDOWN_TAINT));
    Ok(())
}

#[tokio::test]
async fn the_lifecycle_controller_can_run_alone() -> Result<()> {
    let world = healthy_cluster().await?;
    world.linode.add(Instance::new(2));
    world.register(silent_node(1)).await?;
    let new = world.register(NodeFixture::new("node-2")).await?;
    let _controller = world.start(&[SHORT_GRACE, "--controllers=cloud-node-lifecycle-controller"])?;

    world.deleted("node-1").await?;

    world.stays_untouched(&new, seconds(1)).await
}

#[tokio::test]
async fn the_last_404_follows_the_sight_of_a_ready_nodes_instance() -> Result<()> {
    let world = World::new().await?;
    world.linode.add(Instance::new(9));
    world.register_all([settled_node(9), silent_node(1)]).await?;
    // Instance 1 is back as soon as its second 404 is followed by a read of the witness.
    let mut first_miss = None;
    let mut is_confirmed = false;
    world.linode.intercept(move |request, account| {
        match request.path.as_str() {
            "/linode/instances/1" => is_confirmed = first_miss.get_or_insert(request.at).elapsed() >= seconds(1),
            "/linode/instances/9" if is_confirmed => account.add(Instance::new(1)),
            _ => {}
        }
        None
    });
    let controller = world.start(&[SHORT_GRACE])?;

    served(&world, "node-1").await?;

    assert_survives(&world, &controller, "node-1").await
}

#[tokio::test]
async fn a_node_that_was_never_matched_goes_only_by_a_delete_event_for_its_name_since_it_appeared() -> Result<()> {
    let world = healthy_cluster().await?;
    let delete = |id, label| {
        world.linode.add(Instance::new(id).label(label));
        world.linode.remove(id);
        world.linode.event("linode_delete", id);
    };
    delete(2, "node-2");
    // Both kinds of date are in whole seconds.
    sleep(seconds(2)).await;
    world.register_all(["node-1", "node-2", "node-3"].map(|name| NodeFixture::new(name).ready("Unknown"))).await?;
    delete(1, "node-1");
    delete(3, "Node_3");
    let controller = world.start(&[SHORT_GRACE])?;

    world.deleted("node-1").await?;

    assert_survives(&world, &controller, "node-2").await?;
    world.node("node-3").await.map(drop)
}
