//! Reading just the booted config profile is far cheaper than listing them all. Its id is only ever a hint.

use std::ops::RangeInclusive;

use anyhow::Result;

use crate::{
    scenario::{initialized_nodes, served, settled_node},
    support::{Instance, Nic, NodeFixture, NodeView, World, seconds},
};

/// More than one window's paged requests could verify.
const WAVE: RangeInclusive<u64> = 1..=60;
const LIST: &str = "/linode/instances/{id}/configs";
const SINGLE: &str = "/linode/instances/{id}/configs/{id}";

/// One window outlasts the test, so nothing can wait for the next.
async fn world_with_few_paged_requests() -> Result<World> {
    let world = World::new().await?;
    world.linode.configure(|settings| {
        settings.paged_limit = 50;
        settings.window = seconds(600);
    });
    Ok(world)
}

/// Booted into its second profile. The first is on another VLAN.
fn boot_on_vlan(world: &World, id: u64) {
    let spare = [Nic::public(), Nic::vlan(&format!("10.8.0.{id}/24")).label("spare")];
    world.linode.add(Instance::new(id).on_vlan(&format!("10.9.0.{id}/24")).unbooted_profile(spare));
    world.linode.event("linode_boot", id);
}

fn new_node(id: u64) -> NodeFixture {
    NodeFixture::new(&format!("node-{id}"))
}

fn reads(world: &World, route: &str, ids: RangeInclusive<u64>) -> usize {
    world.linode.count(|request| request.route == route && request.instance().is_some_and(|id| ids.contains(&id)))
}

/// One read for each instance, and a few for the slow rotation.
fn assert_each_was_read_by_hint(world: &World) {
    let (singles, lists) = (reads(world, SINGLE, WAVE), reads(world, LIST, WAVE));
    assert!(lists <= 3 && singles + lists <= WAVE.count() + 3, "{singles} profiles and {lists} lists were read");
    assert_eq!(world.linode.throttled(), 0);
}

#[tokio::test]
async fn a_wave_of_vlan_nodes_is_verified_by_the_profiles_that_their_boot_events_name() -> Result<()> {
    let world = world_with_few_paged_requests().await?;
    WAVE.for_each(|id| boot_on_vlan(&world, id));
    world.register_all(WAVE.map(new_node)).await?;
    let controller = world.start(&[])?;

    initialized_nodes(&world, &controller, WAVE.count()).await?;

    for id in WAVE {
        assert_eq!(world.node(&format!("node-{id}")).await?.internal_ips(), [format!("10.9.0.{id}")]);
    }
    assert_each_was_read_by_hint(&world);
    Ok(())
}

#[tokio::test]
async fn a_wave_of_vpc_nodes_needs_no_event_for_that() -> Result<()> {
    let world = world_with_few_paged_requests().await?;
    for id in WAVE {
        let nics = [Nic::public(), Nic::vpc(&format!("10.7.0.{id}"))];
        world.linode.add(Instance::new(id).nics(nics).unbooted_profile([Nic::vpc(&format!("10.7.1.{id}"))]));
    }
    world.register_all(WAVE.map(new_node)).await?;
    let _controller = world.start(&[])?;

    for id in WAVE {
        let node = world.until(&format!("node-{id}"), |node| node.external_ips().len() == 2).await?;
        assert_eq!(node.internal_ips(), [format!("10.7.0.{id}")]);
    }
    assert_each_was_read_by_hint(&world);
    Ok(())
}

#[tokio::test]
async fn after_a_restart_old_boot_events_serve_as_well() -> Result<()> {
    let world = world_with_few_paged_requests().await?;
    WAVE.for_each(|id| boot_on_vlan(&world, id));
    (0..600).for_each(|_| world.linode.event("disk_create", 1000));
    world.register_all(WAVE.map(|id| settled_node(id).internal_ip(&format!("10.9.0.{id}")))).await?;
    let _controller = world.start(&[])?;

    for id in WAVE {
        assert_eq!(served(&world, &format!("node-{id}")).await?.internal_ips(), [format!("10.9.0.{id}")]);
    }
    assert_each_was_read_by_hint(&world);
    Ok(())
}

#[tokio::test]
async fn a_hint_that_is_inactive_or_gone_or_would_lead_to_a_refusal_yields_to_the_list() -> Result<()> {
    let world = world_with_few_paged_requests().await?;
    WAVE.for_each(|id| boot_on_vlan(&world, id));
    world.linode.update(58, |instance| instance.boot_profile(0));
    world.linode.update(59, |instance| instance.first_profile_id = 9000);
    // Only the profile that is not booted vouches for this address.
    let vouched_for = new_node(60).node_ip("10.8.0.60");
    world.register_all((1..=59).map(new_node).chain([vouched_for])).await?;
    let _controller = world.start(&[])?;

    for (id, address) in [(58, "10.8.0.58"), (59, "10.9.0.59"), (60, "10.8.0.60")] {
        let name = format!("node-{id}");
        assert_eq!(world.initialized(&name).await?.internal_ips(), [address]);
        assert_eq!((reads(&world, SINGLE, id..=id), reads(&world, LIST, id..=id)), (1, 1), "{name}");
        let events = world.events(&name).await?;
        assert!(events.iter().all(|event| event.type_.as_deref() != Some("Warning")), "{events:?}");
    }
    Ok(())
}
