//! The Linode client against an API that is slow, broken, odd or suspicious.

use anyhow::Result;
use serde_json::json;

use crate::{
    scenario::{PUBLIC_1, PUBLIC_2, Scenario, more_requests, new_node, served, settled_node, total_requests},
    support::{
        Fault, Flow, Instance, Linode, Nic, NodeFixture, NodeView, Relay, World, linode::Request, process::Scratch,
        seconds, throughout,
    },
};

fn is_listing(request: &Request) -> bool {
    request.path == "/linode/instances"
}

async fn world_with_new_node() -> Result<World> {
    let world = World::new().await?;
    world.linode.add(Instance::new(1));
    world.register(new_node()).await?;
    Ok(world)
}

#[tokio::test]
async fn an_ignored_filter_is_rechecked_on_every_page() -> Result<()> {
    let world = World::new().await?;
    world.linode.configure(|settings| settings.ignore_filters = true);
    (1..=1100).for_each(|id| world.linode.add(Instance::new(id)));
    world.linode.add(Instance::new(2).nics([Nic::vpc("10.7.0.2")]));
    world.register_all([NodeFixture::new("node-1100"), NodeFixture::new("stranger")]).await?;
    let _controller = world.start(&[])?;

    let node = world.becomes("node-1100", &[], &[&Instance::public_ipv4(1100), "2001:db8::44c"]).await?;
    assert_eq!(node.provider_id(), Some("linode://1100"));
    world.refused("stranger", "InstanceNotFound", &[]).await.map(drop)
}

#[tokio::test]
async fn one_odd_instance_does_not_spoil_its_page() -> Result<()> {
    let world = World::new().await?;
    let sparse = Instance::new(1).field("type", json!(null)).field("ipv6", json!("")).field("tags", json!(null));
    world.linode.add(sparse.field("interface_generation", json!(null)).field("novelty", json!({"a": [1]})));
    world.linode.add(Instance::new(2));
    world.linode.add(Instance::new(3).field("ipv4", json!({"unexpected": true})).field("label", json!(3)));
    world.linode.add(Instance::new(4).status("hibernating"));
    world
        .register_all((1..=4).map(|id| NodeFixture::new(&format!("node-{id}")).provider_id(&format!("linode://{id}"))))
        .await?;
    let _controller = world.start(&[])?;

    world.becomes("node-1", &[], &["203.0.113.1"]).await?;
    world.becomes("node-2", &[], PUBLIC_2).await?;
    world.becomes("node-4", &[], &["203.0.113.4", "2001:db8::4"]).await?;
    world.warned("node-3", "LinodeUnavailable", &[]).await.map(drop)
}

#[tokio::test]
async fn an_unreadable_address_is_a_failed_read_of_its_instance() -> Result<()> {
    let world = World::new().await?;
    let unreadable = |id| Instance::new(id).field("ipv4", json!(["not an address"]));
    world.linode.add(unreadable(1));
    world.linode.add(Instance::new(2));
    world.linode.add(Instance::new(3).private().on_vlan("10.9.0.x/24"));
    world.linode.add(unreadable(4));
    let old = world.register(settled_node(1)).await?;
    let on_vlan = world.register(settled_node(3).internal_ip("10.9.0.3").internal_ip("192.168.130.3")).await?;
    world.register_all([NodeFixture::new("node-2"), NodeFixture::new("node-4").provider_id("linode://4")]).await?;
    let _controller = world.start(&[])?;

    world.becomes("node-2", &[], PUBLIC_2).await?;
    world.warned("node-4", "LinodeUnavailable", &[]).await?;

    assert!(!world.node("node-4").await?.is_initialized());
    assert_eq!(world.node("node-1").await?.addresses(), old.addresses());
    assert_eq!(world.node("node-3").await?.addresses(), on_vlan.addresses());
    Ok(())
}

#[tokio::test]
async fn an_instance_that_cannot_be_decoded_costs_its_node_nothing() -> Result<()> {
    let world = World::new().await?;
    world.linode.add(Instance::new(1).private().field("ipv4", json!({"unexpected": true})));
    world.linode.add(Instance::new(2));
    world.register_all([settled_node(1).internal_ip("192.168.130.1").ready("Unknown"), settled_node(2)]).await?;
    let _controller = world.start(&["--node-deletion-grace=1s"])?;

    served(&world, "node-2").await?;

    throughout(seconds(3), async || world.has("node-1", &["192.168.130.1"], PUBLIC_1).await).await.map(drop)
}

#[tokio::test]
async fn every_kind_of_passing_failure_is_retried() -> Result<()> {
    for fault in [
        Fault::status(500, "Internal error"),
        Fault::status(408, "Request timeout"),
        Fault::html(502),
        Fault::html(400),
        Fault::html(200),
        Fault::CutOff,
        Fault::hang(),
    ] {
        let world = world_with_new_node().await?;
        let mut once = Some(fault);
        world.linode.fail(move |request| once.take_if(|_| is_listing(request)));
        let _controller = world.launch().env("LINODE_REQUEST_TIMEOUT_SECONDS", "2").spawn()?;

        world.becomes("node-1", &[], PUBLIC_1).await?;

        let events = world.events("node-1").await?;
        assert!(events.iter().all(|event| event.reason.as_deref() != Some("InstanceNotFound")), "{events:?}");
    }
    Ok(())
}

#[tokio::test]
async fn a_connection_cut_in_the_middle_of_a_body_is_retried() -> Result<()> {
    let world = world_with_new_node().await?;
    let relay = Relay::to(world.linode.port()).await?;
    relay.set(Flow::CutAfter(700));
    let _controller = world.launch().env("LINODE_URL", format!("http://127.0.0.1:{}/v4", relay.port())).spawn()?;
    total_requests(&world, 2, is_listing).await?;
    assert!(!world.node("node-1").await?.is_initialized());

    relay.set(Flow::Open);

    world.becomes("node-1", &[], PUBLIC_1).await.map(drop)
}

#[tokio::test]
async fn an_outage_is_reported_as_such_backed_off_from_and_survived() -> Result<()> {
    let world = world_with_new_node().await?;
    world.linode.fail_path("", Fault::html(503));
    let controller = world.start(&[])?;

    world.refused("node-1", "LinodeUnavailable", &["503"]).await?;
    let requests = world.linode.requests();
    let allowed = 20 + 5 * usize::try_from(requests[0].at.elapsed().as_secs())?;
    assert!(requests.len() <= allowed, "{} requests", requests.len());
    assert_eq!(controller.get("/healthz").await?.0, 200);

    world.linode.heal();
    world.becomes("node-1", &[], PUBLIC_1).await.map(drop)
}

#[tokio::test]
async fn retry_after_is_honoured_on_a_429() -> Result<()> {
    let world = world_with_new_node().await?;
    let mut once = Some(Fault::throttled(4));
    world.linode.fail(move |request| once.take_if(|_| is_listing(request)));
    let _controller = world.start(&[])?;

    world.becomes("node-1", &[], PUBLIC_1).await?;

    let listings: Vec<_> = world.linode.requests().into_iter().filter(is_listing).collect();
    let retry = listings[1..].iter().find(|request| request.filter == listings[0].filter).unwrap_or(&listings[1]);
    assert!(retry.at - listings[0].at >= seconds(4), "{listings:?}");
    Ok(())
}

#[tokio::test]
async fn a_failed_read_of_any_endpoint_removes_no_address() -> Result<()> {
    let internal = ["192.168.130.1", "10.7.0.1", "10.9.0.1", "fd00:7::1"];
    let nics = [Nic::public(), Nic::vpc("10.7.0.1").ipv6("fd00:7::1", false), Nic::vlan("10.9.0.1/24")];
    let check = async |path: &'static str, fault: Fault| {
        // One profile is read below the path of the list.
        let is_failing = move |request: &Request| {
            request.path.ends_with(path) || request.path.contains("/configs/") && path == "/configs"
        };
        let world = World::new().await?;
        world.linode.add(Instance::new(1).private().nics(nics.clone()));
        world.linode.fail(move |request| is_failing(request).then(|| fault.clone()));
        let node = world.register(internal.into_iter().fold(settled_node(1), NodeFixture::internal_ip)).await?;
        // With company, the Node is served from listings rather than from reads by id.
        (2..=30).for_each(|id| world.linode.add(Instance::new(id)));
        world.register_all((2..=30).map(settled_node)).await?;
        let controller = world.start(&["--node-status-update-frequency=1s"])?;
        total_requests(&world, 1, is_failing).await?;
        throughout(seconds(2), async || controller.ensure_running()).await?;
        for version in world.history(&node).await? {
            assert_eq!(version.internal_ips(), internal, "with {path} failing");
            assert_eq!(version.external_ips(), PUBLIC_1, "with {path} failing");
        }
        anyhow::Ok(())
    };
    check("/configs", Fault::CutOff).await?;
    check("/configs", Fault::body("{}")).await?;
    check("/configs", Fault::status(404, "Not found")).await?;
    check("/networking/vlans", Fault::html(404)).await?;
    check("/vpcs/ips", Fault::status(403, "Unauthorized")).await?;
    check("/vpcs/ipv6s", Fault::status(500, "Internal error")).await?;
    check("/linode/instances", Fault::body(r#"{"data":[],"page":1,"pages":0,"results":0}"#)).await
}

#[tokio::test]
async fn a_failed_interface_read_neither_initializes_nor_blames_a_vlan_node() -> Result<()> {
    let world = World::new().await?;
    world.linode.add(Instance::new(1).on_vlan("10.9.0.1/24"));
    world.linode.fail_path("/configs", Fault::html(502));
    let node = world.register(new_node()).await?;
    let scenario = Scenario { controller: world.start(&[])?, world, node };
    scenario.world.refused("node-1", "LinodeUnavailable", &[]).await?;

    scenario.world.linode.heal();

    scenario.gives(&["10.9.0.1"], PUBLIC_1).await.map(drop)
}

#[tokio::test]
async fn an_account_without_vpc_ipv6_works() -> Result<()> {
    let world = World::new().await?;
    world.linode.add(Instance::new(1).nics([Nic::public(), Nic::vpc("10.7.0.1")]));
    world.linode.fail_path("/vpcs/ipv6s", Fault::status(404, "Not found"));
    world.register(new_node()).await?;
    let _controller = world.start(&[])?;

    world.becomes("node-1", &["10.7.0.1"], PUBLIC_1).await.map(drop)
}

#[tokio::test]
async fn an_oversized_reply_is_not_believed() -> Result<()> {
    let world = world_with_new_node().await?;
    let empty_page = json!({"data": [], "page": 1, "pages": 1, "results": 0});
    world.linode.fail_path("/linode/instances", Fault::body(empty_page.to_string() + &" ".repeat(40 << 20)));
    let _controller = world.start(&[])?;

    world.refused("node-1", "LinodeUnavailable", &[]).await.map(drop)
}

#[tokio::test]
async fn a_listing_that_never_ends_is_given_up() -> Result<()> {
    let world = world_with_new_node().await?;
    world.linode.fail(|request| {
        let page =
            json!({"data": [{"id": 1000 + request.page, "label": "filler"}], "page": request.page, "pages": u32::MAX});
        is_listing(request).then(|| Fault::body(page))
    });
    world.linode.configure(|settings| settings.paged_limit = 100_000);
    let _controller = world.start(&[])?;

    world.refused("node-1", "LinodeUnavailable", &[]).await.map(drop)
}

#[tokio::test]
async fn the_token_does_not_follow_a_redirect_to_another_server() -> Result<()> {
    let (world, elsewhere) = (world_with_new_node().await?, Linode::start().await);
    world.linode.fail_path("", Fault::redirect(&format!("{}/linode/instances", elsewhere.url())));
    let _controller = world.start(&[])?;

    world.refused("node-1", "LinodeUnavailable", &[]).await?;

    assert_eq!(elsewhere.count(|request| request.token.is_some()), 0);
    Ok(())
}

#[tokio::test]
async fn a_token_that_an_error_reply_echoes_appears_in_no_log_or_event() -> Result<()> {
    let world = world_with_new_node().await?;
    let token = world.linode.token();
    world.linode.fail_path("", Fault::status(400, &format!("Bad header Authorization: Bearer {token}")));
    let controller = world.launch().arg("--v=10").env("RUST_LOG", "trace").spawn()?;

    world.warned("node-1", "LinodeUnavailable", &[]).await?;

    assert!(!controller.log().contains(&token));
    assert!(!json!(world.events("node-1").await?).to_string().contains(&token));
    assert!(!controller.metrics().await?.text.contains(&token));
    Ok(())
}

#[tokio::test]
async fn a_bad_token_is_named_as_such_and_a_new_file_mends_it() -> Result<()> {
    let (world, secret) = (world_with_new_node().await?, Scratch::new()?);
    let file = secret.write("token", "revoked")?;
    // LINODE_API_TOKEN holds the good token, and the file must win over it.
    let controller = world.launch().env("LINODE_API_TOKEN_FILE", file).spawn()?;

    controller.reports("token_state", &[("state", "rejected")], 1.0).await?;
    controller.logs("token").await?;
    world.refused("node-1", "LinodeUnavailable", &["token"]).await?;
    assert_eq!(controller.get("/healthz").await?.0, 200);

    secret.write("token", format!(" {}\r\n", world.linode.token()))?;

    world.becomes("node-1", &[], PUBLIC_1).await?;
    controller.reports("token_state", &[("state", "valid")], 1.0).await?;
    controller.reports("token_state", &[], 1.0).await
}

#[tokio::test]
async fn a_changed_token_file_is_used_while_the_old_token_still_works_and_the_feed_goes_on() -> Result<()> {
    let (world, secret) = (world_with_new_node().await?, Scratch::new()?);
    let file = secret.write("token", world.linode.token())?;
    let _controller = world.launch().env("LINODE_API_TOKEN_FILE", file).spawn()?;
    world.initialized("node-1").await?;
    world.linode.fail(|request| request.is_event_poll().then_some(Fault::Delay(seconds(3))));
    more_requests(&world, 1, Request::is_event_poll).await?;
    world.linode.heal();

    // The poll that is under way belongs to the old token.
    secret.write("token", "successor")?;

    more_requests(&world, 1, |request| request.token.as_deref() == Some("successor")).await?;
    world.linode.configure(|settings| settings.token = "successor".into());
    // By then, whatever the rotation itself caused to be read again has been read.
    more_requests(&world, 2, |request| request.is_event_poll() && request.status == 200).await?;
    world.linode.add(Instance::new(1).private());
    world.linode.event("linode_addip", 1);
    world.becomes("node-1", &["192.168.130.1"], PUBLIC_1).await.map(drop)
}

#[tokio::test]
async fn a_missing_scope_is_told_apart_from_a_bad_token() -> Result<()> {
    let world = world_with_new_node().await?;
    world.linode.configure(|settings| settings.scopes = "events:read_only ips:read_only".into());
    let controller = world.start(&[])?;

    world.refused("node-1", "LinodeUnavailable", &["linodes:read_only"]).await?;

    controller.reports("token_state", &[("state", "missing_scope")], 1.0).await
}

#[tokio::test]
async fn the_linodes_scope_alone_is_enough() -> Result<()> {
    let world = World::new().await?;
    world.linode.configure(|settings| settings.scopes = "linodes:read_only".into());
    let vpc = |id| Nic::vpc(&format!("10.7.0.{id}")).ipv6(&format!("fd00:7::{id}"), false);
    world.linode.add(Instance::new(1).private().nics([Nic::public(), vpc(1)]));
    world.linode.add(Instance::new(2).linode_interfaces().nics([vpc(2).nat("203.0.113.2")]));
    world.register_all([new_node(), NodeFixture::new("node-2")]).await?;
    let controller = world.start(&["--vpc-names=cluster"])?;

    world.becomes("node-1", &["10.7.0.1", "192.168.130.1", "fd00:7::1"], PUBLIC_1).await?;
    world.becomes("node-2", &["10.7.0.2", "fd00:7::2"], &["203.0.113.2"]).await?;
    controller.reports("token_state", &[("state", "valid")], 1.0).await
}

#[tokio::test]
async fn linode_ca_decides_which_certificate_is_trusted() -> Result<()> {
    let world = world_with_new_node().await?;
    // The API server stands in as a TLS server with a private CA. It is no Linode API, so it answers 401.
    let launch = world.launch().env("LINODE_URL", format!("https://127.0.0.1:{}/v4", world.cluster.port()));
    let untrusting = launch.spawn()?;
    untrusting.logs("certificate").await?;
    drop(untrusting);

    let trusting = launch.env("LINODE_CA", world.cluster.certificate()).spawn()?;

    trusting.logs("401").await
}

#[tokio::test]
async fn listings_are_not_believed_while_it_is_unknown_whether_they_are_cut_down() -> Result<()> {
    let world = World::new().await?;
    world.linode.add(Instance::new(1).on_vlan("10.9.0.1/24"));
    world.linode.fail(|request| match request.path.as_str() {
        "/profile" => Some(Fault::html(500)),
        "/networking/vlans" => Some(Fault::body(json!({"data": [], "page": 1, "pages": 1, "results": 0}))),
        _ => None,
    });
    world.register(new_node()).await?;
    let _controller = world.start(&[])?;
    world.becomes("node-1", &["10.9.0.1"], PUBLIC_1).await.map(drop)
}

#[tokio::test]
async fn an_unreadable_former_owner_of_a_label_does_not_block_its_replacement() -> Result<()> {
    let world = World::new().await?;
    world.linode.add(Instance::new(1));
    world.register(new_node()).await?;
    let _controller = world.start(&[])?;
    world.initialized("node-1").await?;
    world.delete("node-1").await?;

    world.linode.remove(1);
    world.linode.fail_path("/instances/1", Fault::status(403, "Unauthorized"));
    world.linode.add(Instance::new(2).label("node-1"));
    world.register(new_node()).await?;
    world.becomes("node-1", &[], PUBLIC_2).await.map(drop)
}

#[tokio::test]
async fn an_instance_deleted_before_the_network_listings_is_not_taken_for_a_public_one() -> Result<()> {
    let world = World::new().await?;
    world.linode.add(Instance::new(1));
    // The instance goes once it has been matched, while the listing is still on its way.
    let mut is_matched = false;
    world.linode.intercept(move |request, account| {
        if is_matched {
            account.remove(1);
        }
        is_matched |= is_listing(request);
        (request.path == "/networking/vlans").then_some(Fault::Delay(seconds(5)))
    });
    // Only a wave is served from the listings.
    for id in 2..=20 {
        world.linode.add(Instance::new(id));
    }
    world.register_all((1..=20).map(|id| NodeFixture::new(&format!("node-{id}")))).await?;
    let _controller = world.start(&[])?;
    world.refused("node-1", "InstanceNotFound", &["node-1"]).await.map(drop)
}

#[tokio::test]
async fn absence_from_a_network_listing_removes_nothing_until_the_interfaces_confirm_it() -> Result<()> {
    let world = World::new().await?;
    // In Linode's private block, so it would be stale on an instance without that VLAN.
    world.linode.add(Instance::new(1).on_vlan("192.168.200.1/24"));
    world.linode.add(Instance::new(2));
    world.linode.fail_path("/networking/vlans", Fault::body(json!({"data": [], "page": 1, "pages": 1, "results": 0})));
    let node = world.register(settled_node(1).internal_ip("192.168.200.1")).await?;
    world.register(settled_node(2).internal_ip("192.168.200.2")).await?;
    let scenario = Scenario { controller: world.start(&[])?, world, node };

    scenario.world.becomes("node-2", &[], PUBLIC_2).await?;
    scenario.gives(&["192.168.200.1"], PUBLIC_1).await.map(drop)
}

#[tokio::test]
async fn absence_from_a_listing_with_an_unreadable_row_puts_no_node_on_its_public_address() -> Result<()> {
    let world = World::new().await?;
    // Enough for a wave, which rests on the listings.
    for id in 1..=20 {
        world.linode.add(Instance::new(id).on_vlan(&format!("10.9.0.{id}/24")));
    }
    let vlans = serde_json::json!({"pages": 1, "data": [{"label": "k8s", "linodes": "many"}]});
    world.linode.fail(move |request| (request.path == "/networking/vlans").then(|| Fault::body(&vlans)));
    world.register_all((1..=20).map(|id| crate::support::NodeFixture::new(&format!("node-{id}")))).await?;
    let controller = world.start(&[])?;

    world.becomes("node-1", &["10.9.0.1"], PUBLIC_1).await?;
    controller.logs("left out a row that cannot be read").await
}
