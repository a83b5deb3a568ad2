//! The service-addresses controller, under the shipped roles.

use anyhow::{Result, ensure};
use k8s_openapi::api::{core::v1::Service, discovery::v1::EndpointSlice};
use kube::api::{Api, Patch, PatchParams};
use serde_json::{Value, from_value, json};

use crate::{
    scenario::{served, settled_node},
    support::{Controller, Instance, NodeFixture, World, eventually, seconds, throughout},
};

const CLASS: &str = "node.k8s.linode.com/node-addresses";
const ADDRESS_TYPE: &str = "node.k8s.linode.com/address-type";
const ROLE: &str = "manifests/components/service-addresses/rbac.yaml";
const ENABLED: &str = "--controllers=*,service-addresses";
const PUBLIC: &[&str] = &["203.0.113.4", "203.0.113.29"];

/// Two Ready Nodes, whose names and addresses sort differently as text and as numbers.
async fn two_nodes() -> Result<World> {
    let world = World::new().await?;
    for id in [4, 29] {
        world
            .linode
            .add(Instance::new(id).ip(&format!("198.51.100.{id}")).private().on_vlan(&format!("10.9.0.{id}/24")));
        world.register(settled_node(id).internal_ip(&format!("10.9.0.{id}"))).await?;
    }
    Ok(world)
}

async fn start() -> Result<(Controller, World)> {
    let mut world = two_nodes().await?;
    world.cluster.apply(ROLE)?;
    Ok((world.start(&[ENABLED])?, world))
}

fn services(world: &World) -> Api<Service> {
    Api::default_namespaced(world.client.clone())
}

/// A Service of our class, unless `spec` says otherwise.
async fn create(world: &World, name: &str, mut spec: Value) -> Result<Service> {
    let defaults =
        [("type", json!("LoadBalancer")), ("loadBalancerClass", json!(CLASS)), ("ports", json!([{"port": 80}]))];
    for (key, value) in defaults {
        spec.as_object_mut().expect("an object").entry(key).or_insert(value);
    }
    let service = from_value(json!({"metadata": {"name": name}, "spec": spec}))?;
    Ok(services(world).create(&Default::default(), &service).await?)
}

async fn set_address_type(world: &World, value: &str) -> Result<Service> {
    let patch = Patch::Merge(json!({"metadata": {"annotations": {ADDRESS_TYPE: value}}}));
    Ok(services(world).patch("web", &Default::default(), &patch).await?)
}

async fn has(world: &World, name: &str, ips: &[&str]) -> Result<()> {
    let status = services(world).get(name).await?.status;
    let found = json!(status.and_then(|status| status.load_balancer?.ingress).unwrap_or_default());
    let wanted: Value = ips.iter().map(|ip| json!({"ip": ip, "ipMode": "Proxy"})).collect();
    ensure!(found == wanted, "{name} has {found}, not {wanted}");
    Ok(())
}

async fn gets(world: &World, name: &str, ips: &[&str]) -> Result<()> {
    eventually(async || has(world, name, ips).await).await
}

/// The names of the Services written so far.
fn writes(world: &World) -> Result<Vec<String>> {
    let requests = world.api_requests()?.into_iter();
    Ok(requests.filter(|r| r.is_write() && r.resource.starts_with("services")).map(|r| r.name).collect())
}

#[tokio::test]
async fn first_addresses_are_ordered_by_the_services_families_and_then_by_number() -> Result<()> {
    let (_controller, world) = start().await?;
    world.becomes("node-4", &["10.9.0.4", "192.168.130.4"], &["203.0.113.4", "198.51.100.4", "2001:db8::4"]).await?;
    let ipv6 = &["2001:db8::4", "2001:db8::1d"][..];
    let dual = |families| json!({"ipFamilyPolicy": "RequireDualStack", "ipFamilies": families});
    for (name, spec, wanted) in [
        ("web", json!({}), PUBLIC.to_vec()),
        ("six", json!({"ipFamilies": ["IPv6"]}), ipv6.to_vec()),
        ("four-six", dual(["IPv4", "IPv6"]), [PUBLIC, ipv6].concat()),
        ("six-four", dual(["IPv6", "IPv4"]), [ipv6, PUBLIC].concat()),
    ] {
        create(&world, name, spec).await?;
        gets(&world, name, &wanted).await?;
    }
    Ok(())
}

#[tokio::test]
async fn the_annotation_selects_internal_addresses_and_a_bad_one_changes_nothing() -> Result<()> {
    let (controller, world) = start().await?;
    create(&world, "web", json!({})).await?;
    set_address_type(&world, " internalIP").await?;
    gets(&world, "web", &["10.9.0.4", "10.9.0.29"]).await?;
    set_address_type(&world, "Internal").await?;
    controller.logs("must be InternalIP or ExternalIP").await?;
    throughout(seconds(1), async || has(&world, "web", &["10.9.0.4", "10.9.0.29"]).await).await?;
    set_address_type(&world, "ExternalIP").await?;
    gets(&world, "web", PUBLIC).await
}

#[tokio::test]
async fn only_ready_initialized_nodes_that_are_not_excluded_count() -> Result<()> {
    let (_controller, world) = start().await?;
    world.register(NodeFixture::new("unmatched").ready("True").external_ip("203.0.113.99")).await?;
    create(&world, "web", json!({})).await?;
    gets(&world, "web", PUBLIC).await?;
    world.set_ready("node-4", "False").await?;
    gets(&world, "web", &PUBLIC[1..]).await?;
    let excluded = json!({"metadata": {"labels": {"node.kubernetes.io/exclude-from-external-load-balancers": ""}}});
    world.patch("node-29", excluded).await?;
    gets(&world, "web", &[]).await?;
    world.set_ready("node-4", "True").await?;
    gets(&world, "web", &PUBLIC[..1]).await?;
    world.delete("node-4").await?;
    gets(&world, "web", &[]).await
}

#[tokio::test]
async fn a_local_traffic_policy_follows_the_ready_endpoints() -> Result<()> {
    let (_controller, world) = start().await?;
    create(&world, "web", json!({"externalTrafficPolicy": "Local"})).await?;
    let slices = Api::<EndpointSlice>::default_namespaced(world.client.clone());
    let put = async |name: &str, service: &str, node: &str, ready: bool| {
        let slice = json!({
            "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "addressType": "IPv4",
            "metadata": {"name": name, "labels": {"kubernetes.io/service-name": service}},
            "endpoints": [{"addresses": ["10.2.0.1"], "nodeName": node, "conditions": {"ready": ready}}],
        });
        slices.patch(name, &PatchParams::apply("test"), &Patch::Apply(slice)).await
    };
    put("other", "other", "node-4", true).await?;
    put("web-a", "web", "node-4", false).await?;
    put("web-b", "web", "node-29", true).await?;
    gets(&world, "web", &PUBLIC[1..]).await?;
    put("web-a", "web", "node-4", true).await?;
    gets(&world, "web", PUBLIC).await?;
    slices.delete("web-b", &Default::default()).await?;
    gets(&world, "web", &PUBLIC[..1]).await
}

#[tokio::test]
async fn a_status_with_the_right_addresses_but_a_wrong_or_missing_ip_mode_is_repaired() -> Result<()> {
    let (_controller, world) = start().await?;
    create(&world, "web", json!({})).await?;
    gets(&world, "web", PUBLIC).await?;
    for extra in [json!({"ipMode": "VIP"}), json!({}), json!({"ipMode": "Proxy", "hostname": "lb.example.com"})] {
        let mut spoiled = extra;
        spoiled["ip"] = PUBLIC[1].into();
        let status = json!({"status": {"loadBalancer": {"ingress": [{"ip": PUBLIC[0], "ipMode": "Proxy"}, spoiled]}}});
        services(&world).patch_status("web", &Default::default(), &Patch::Merge(status)).await?;
        gets(&world, "web", PUBLIC).await?;
    }
    Ok(())
}

#[tokio::test]
async fn it_writes_once_and_to_no_other_service_even_across_a_restart() -> Result<()> {
    let (controller, world) = start().await?;
    served(&world, "node-4").await?;
    served(&world, "node-29").await?;
    create(&world, "no-class", json!({"loadBalancerClass": null})).await?;
    create(&world, "other-class", json!({"loadBalancerClass": "example.com/other"})).await?;
    create(&world, "web", json!({})).await?;
    gets(&world, "web", PUBLIC).await?;
    set_address_type(&world, "ExternalIP").await?;
    controller.terminate().await?;
    let restarted = world.start(&[ENABLED])?;
    restarted.ready().await?;
    create(&world, "later", json!({})).await?;
    gets(&world, "later", PUBLIC).await?;
    throughout(seconds(1), async || has(&world, "web", PUBLIC).await).await?;
    assert_eq!(writes(&world)?, ["web", "later"]);
    Ok(())
}

#[tokio::test]
async fn more_services_than_are_written_at_once_all_get_addresses() -> Result<()> {
    let mut world = two_nodes().await?;
    world.cluster.apply(ROLE)?;
    for index in 0..20 {
        create(&world, &format!("web-{index}"), json!({})).await?;
    }
    let _controller = world.start(&["--controllers=service-addresses"])?;
    for index in 0..20 {
        gets(&world, &format!("web-{index}"), PUBLIC).await?;
    }
    assert_eq!(world.node_writes()?, 0);
    Ok(())
}

#[tokio::test]
async fn it_is_off_by_default_and_without_its_role_it_holds_up_no_node() -> Result<()> {
    let mut world = two_nodes().await?;
    create(&world, "web", json!({})).await?;
    let controller = world.start(&[])?;
    served(&world, "node-4").await?;
    controller.terminate().await?;
    let asked: Vec<_> = world.api_requests()?.into_iter().map(|request| request.resource).collect();
    assert!(!asked.iter().any(|resource| resource.starts_with("services") || resource == "endpointslices"));

    let controller = world.start(&[ENABLED])?;
    controller.logs("cannot watch services").await?;
    world.linode.add(Instance::new(1));
    world.register(NodeFixture::new("node-1")).await?;
    world.initialized("node-1").await?;
    world.cluster.apply(ROLE)?;
    gets(&world, "web", PUBLIC).await
}
