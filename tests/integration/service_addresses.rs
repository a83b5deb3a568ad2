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
const NODE_SELECTOR: &str = "node.k8s.linode.com/node-selector";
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
fn our_service(name: &str, mut spec: Value) -> Result<Service> {
    let defaults =
        [("type", json!("LoadBalancer")), ("loadBalancerClass", json!(CLASS)), ("ports", json!([{"port": 80}]))];
    for (key, value) in defaults {
        spec.as_object_mut().expect("an object").entry(key).or_insert(value);
    }
    Ok(from_value(json!({"metadata": {"name": name}, "spec": spec}))?)
}

async fn create(world: &World, name: &str, spec: Value) -> Result<Service> {
    Ok(services(world).create(&Default::default(), &our_service(name, spec)?).await?)
}

async fn annotate(world: &World, key: &str, value: &str) -> Result<Service> {
    let patch = Patch::Merge(json!({"metadata": {"annotations": {key: value}}}));
    Ok(services(world).patch("web", &Default::default(), &patch).await?)
}

/// A slice with one endpoint, for the Service whose name comes before the dash.
async fn put_slice(world: &World, name: &str, node: &str, conditions: Value) -> Result<()> {
    let slice = json!({
        "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "addressType": "IPv4",
        "metadata": {"name": name, "labels": {"kubernetes.io/service-name": name.split('-').next()}},
        "endpoints": [{"addresses": ["10.2.0.1"], "nodeName": node, "conditions": conditions}],
    });
    slices(world).patch(name, &PatchParams::apply("test"), &Patch::Apply(slice)).await?;
    Ok(())
}

fn slices(world: &World) -> Api<EndpointSlice> {
    Api::default_namespaced(world.client.clone())
}

async fn has(world: &World, name: &str, ips: &[&str]) -> Result<()> {
    lists(services(world).get(name).await?, ips)
}

fn lists(Service { metadata, status, .. }: Service, ips: &[&str]) -> Result<()> {
    let found = json!(status.and_then(|status| status.load_balancer?.ingress).unwrap_or_default());
    let wanted: Value = ips.iter().map(|ip| json!({"ip": ip, "ipMode": "Proxy"})).collect();
    ensure!(found == wanted, "{:?} has {found}, not {wanted}", metadata.name);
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
    let (_controller, world) = start().await?;
    create(&world, "web", json!({})).await?;
    annotate(&world, ADDRESS_TYPE, " internalIP").await?;
    gets(&world, "web", &["10.9.0.4", "10.9.0.29"]).await?;
    annotate(&world, ADDRESS_TYPE, "Internal").await?;
    world.warned("web", "InvalidAnnotation", &["must be InternalIP or ExternalIP", "\"Internal\""]).await?;
    throughout(seconds(1), async || has(&world, "web", &["10.9.0.4", "10.9.0.29"]).await).await?;
    annotate(&world, ADDRESS_TYPE, "ExternalIP").await?;
    gets(&world, "web", PUBLIC).await
}

#[tokio::test]
async fn only_ready_initialized_nodes_that_are_not_excluded_or_leaving_count() -> Result<()> {
    let (_controller, world) = start().await?;
    world.register(NodeFixture::new("unmatched").ready("True").external_ip("203.0.113.99")).await?;
    create(&world, "web", json!({})).await?;
    gets(&world, "web", PUBLIC).await?;
    world.set_ready("node-4", "False").await?;
    gets(&world, "web", &PUBLIC[1..]).await?;
    world.set_ready("node-4", "True").await?;
    let exclude =
        |value| json!({"metadata": {"labels": {"node.kubernetes.io/exclude-from-external-load-balancers": value}}});
    world.patch("node-29", exclude("")).await?;
    gets(&world, "web", &PUBLIC[..1]).await?;
    world.patch("node-29", exclude("false")).await?;
    gets(&world, "web", PUBLIC).await?;
    let scaled_down = json!({"spec": {"taints": [{"key": "ToBeDeletedByClusterAutoscaler", "effect": "NoSchedule"}]}});
    world.patch("node-29", scaled_down).await?;
    gets(&world, "web", &PUBLIC[..1]).await?;
    world.delete("node-4").await?;
    gets(&world, "web", &[]).await?;
    world.warned("web", "NoNodeAddresses", &["No Node counts"]).await.map(drop)
}

#[tokio::test]
async fn when_every_node_is_silent_those_whose_instance_runs_are_listed() -> Result<()> {
    let (_controller, world) = start().await?;
    create(&world, "web", json!({})).await?;
    world.set_ready("node-4", "Unknown").await?;
    gets(&world, "web", &PUBLIC[1..]).await?;
    world.set_ready("node-29", "Unknown").await?;
    gets(&world, "web", PUBLIC).await?;
    world.linode.update(29, |instance| instance.status = "offline".into());
    world.linode.event("linode_shutdown", 29);
    gets(&world, "web", &PUBLIC[..1]).await
}

#[tokio::test]
async fn the_node_selector_follows_labels_and_a_bad_one_changes_nothing() -> Result<()> {
    let (_controller, world) = start().await?;
    create(&world, "web", json!({"loadBalancerIP": "198.51.100.1"})).await?;
    world.warned("web", "LoadBalancerIPIgnored", &["spec.loadBalancerIP"]).await?;
    gets(&world, "web", PUBLIC).await?;
    annotate(&world, NODE_SELECTOR, "pool in (edge, dmz)\n").await?;
    world.warned("web", "NoNodeAddresses", &[NODE_SELECTOR]).await?;
    world.patch("node-29", json!({"metadata": {"labels": {"pool": "edge"}}})).await?;
    gets(&world, "web", &PUBLIC[1..]).await?;
    annotate(&world, NODE_SELECTOR, "pool: edge").await?;
    world.warned("web", "InvalidAnnotation", &[NODE_SELECTOR, "\"pool: edge\""]).await?;
    throughout(seconds(1), async || has(&world, "web", &PUBLIC[1..]).await).await
}

#[tokio::test]
async fn a_local_traffic_policy_follows_ready_then_serving_endpoints_and_then_keeps_the_list() -> Result<()> {
    let (_controller, world) = start().await?;
    put_slice(&world, "other", "node-4", json!({})).await?;
    put_slice(&world, "web-a", "node-4", json!({"ready": false})).await?;
    put_slice(&world, "web-b", "node-29", json!({})).await?;
    create(&world, "web", json!({"externalTrafficPolicy": "Local"})).await?;
    gets(&world, "web", &PUBLIC[1..]).await?;
    // Once all is quiet, only the slice can prompt the next write.
    throughout(seconds(2), async || has(&world, "web", &PUBLIC[1..]).await).await?;
    put_slice(&world, "web-a", "node-4", json!({"ready": true})).await?;
    gets(&world, "web", PUBLIC).await?;
    put_slice(&world, "web-a", "node-4", json!({"ready": false, "serving": true, "terminating": true})).await?;
    gets(&world, "web", &PUBLIC[1..]).await?;
    slices(&world).delete("web-b", &Default::default()).await?;
    gets(&world, "web", &PUBLIC[..1]).await?;
    slices(&world).delete("web-a", &Default::default()).await?;
    throughout(seconds(1), async || has(&world, "web", &PUBLIC[..1]).await).await
}

#[tokio::test]
async fn a_role_without_events_loses_only_them() -> Result<()> {
    let (controller, world) = start().await?;
    let role = ["patch", "clusterrole", "linode-node-ccm-service-addresses", "--type=merge", "-p"];
    let rule = |group, resource, verbs: &[&str]| json!({"apiGroups": [group], "resources": [resource], "verbs": verbs});
    let rules_of_first_release = json!({"rules": [
        rule("", "services", &["list", "watch"]),
        rule("", "services/status", &["patch"]),
        rule("discovery.k8s.io", "endpointslices", &["list", "watch"]),
    ]});
    world.cluster.kubectl(&[&role[..], &[&rules_of_first_release.to_string()]].concat())?;
    // The base role allows Events in `default`.
    let elsewhere = Api::<Service>::namespaced(world.client.clone(), "kube-public");
    let service = our_service("web", json!({"loadBalancerIP": "198.51.100.1"}))?;
    elsewhere.create(&Default::default(), &service).await?;
    let outcome = async {
        controller.logs("spec.loadBalancerIP").await?;
        eventually(async || lists(elsewhere.get("web").await?, PUBLIC)).await?;
        world.register(NodeFixture::new("unmatched")).await?;
        world.warned("unmatched", "InstanceNotFound", &[]).await.map(drop)
    };
    let outcome = outcome.await;
    elsewhere.delete("web", &Default::default()).await?;
    outcome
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
    annotate(&world, ADDRESS_TYPE, "ExternalIP").await?;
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
