//! The approver of kubelet serving certificates, under the shipped roles.

use anyhow::{Result, ensure};
use k8s_openapi::{ByteString, api::certificates::v1::CertificateSigningRequest};
use kube::api::{Api, Patch};
use serde_json::json;

use crate::{
    command_line::{Run, command},
    scenario::{new_node, served, settled_node},
    support::{
        Controller, Fault, Instance, Nic, NodeFixture, World, eventually,
        pkcs10::Pkcs10,
        seconds,
        signing_request::{APPROVER_ROLE, KUBELET_ROLE, conditions, file, signing_request},
        throughout,
    },
};

const ENABLED: &str = "--controllers=*,serving-csr-approver";
const NOT_APPROVED: &str = "ServingCertificateNotApproved";

async fn where_kubelets_ask() -> Result<World> {
    let mut world = World::new().await?;
    world.cluster.apply(KUBELET_ROLE)?;
    Ok(world)
}

/// `node-1` and `node-2`, each with a VLAN address that the API lists.
async fn two_nodes() -> Result<World> {
    let mut world = where_kubelets_ask().await?;
    world.cluster.apply(APPROVER_ROLE)?;
    for id in [1, 2] {
        world.linode.add(Instance::new(id).on_vlan(&format!("10.9.0.{id}/24")));
        world.register(settled_node(id).internal_ip(&format!("10.9.0.{id}"))).await?;
    }
    Ok(world)
}

async fn start() -> Result<(Controller, World)> {
    let world = two_nodes().await?;
    Ok((world.start(&[ENABLED])?, world))
}

fn requests(world: &World) -> Api<CertificateSigningRequest> {
    Api::all(world.client.clone())
}

async fn ask(world: &World, name: &str, node: &str, names: &[&str]) -> Result<()> {
    file(&world.client, &signing_request(name, node, names)).await
}

async fn has(world: &World, name: &str, wanted: &[&str]) -> Result<()> {
    let request = requests(world).get(name).await?;
    ensure!(conditions(&request) == wanted, "{name} is {:?}, not {wanted:?}", conditions(&request));
    Ok(())
}

async fn approved(world: &World, name: &str) -> Result<()> {
    eventually(async || has(world, name, &["Approved"]).await).await
}

async fn stays_pending(world: &World, name: &str) -> Result<()> {
    throughout(seconds(1), async || has(world, name, &[]).await).await
}

/// The names of the requests written so far.
fn writes(world: &World) -> Result<Vec<String>> {
    let requests = world.api_requests()?.into_iter();
    Ok(requests.filter(|r| r.is_write() && r.resource.starts_with("certificate")).map(|r| r.name).collect())
}

#[tokio::test]
async fn a_joining_node_gets_its_certificate_with_one_write_and_no_warning() -> Result<()> {
    let mut world = where_kubelets_ask().await?;
    world.cluster.apply(APPROVER_ROLE)?;
    world.linode.add(Instance::new(1).on_vlan("10.9.0.1/24"));
    ask(&world, "first", "node-1", &["node-1", "10.9.0.1"]).await?;
    let controller = world.start(&[ENABLED])?;
    controller.reports("serving_csrs_pending", &[], 1.0).await?;
    world.register(new_node().node_ip("10.9.0.1")).await?;
    approved(&world, "first").await?;
    ask(&world, "whole", "node-1", &["node-1", "10.9.0.1", "203.0.113.1", "2001:db8::1"]).await?;
    approved(&world, "whole").await?;
    controller.reports("serving_csrs_approved_total", &[], 2.0).await?;
    controller.reports("serving_csrs_pending", &[], 0.0).await?;
    assert_eq!(writes(&world)?, ["first", "whole"]);
    assert!(!world.events("node-1").await?.iter().any(|event| event.reason.as_deref() == Some(NOT_APPROVED)));
    Ok(())
}

#[tokio::test]
async fn anything_else_is_left_pending_and_the_node_says_why() -> Result<()> {
    let (_controller, world) = start().await?;
    let honest = |name| signing_request(name, "node-1", &["node-1", "10.9.0.1"]);
    let mut for_a_peer = honest("for-a-peer");
    for_a_peer.spec.request = signing_request("", "node-2", &["node-2", "10.9.0.2"]).spec.request;
    let mut client_auth = honest("client-auth");
    client_auth.spec.usages.get_or_insert_default().push("client auth".into());
    let mut by_an_administrator = honest("by-an-administrator");
    by_an_administrator.spec.username = Some("alice".into());
    by_an_administrator.spec.groups = Some(vec!["system:masters".into()]);
    // The API server accepts this, reading the second block as the signer would.
    let mut two_blocks = honest("two-blocks");
    let first = Pkcs10::kubelet("node-1", &["node-1"]).pem().replace("END CERTIFICATE", "END OTHER");
    two_blocks.spec.request = ByteString((first + &Pkcs10::kubelet("node-1", &["kubernetes"]).pem()).into());

    for (request, cause) in [
        (signing_request("peers-ip", "node-1", &["10.9.0.1", "10.9.0.2"]), "10.9.0.2, which Node node-2 has"),
        (signing_request("service-ip", "node-1", &["10.96.0.1"]), "10.96.0.1, which is not an address of Linode 1"),
        (signing_request("foreign-name", "node-1", &["kubernetes.default.svc"]), "\"kubernetes.default.svc\""),
        (for_a_peer, "\"system:node:node-2\""),
        (client_auth, "its usages"),
        (by_an_administrator, "\"alice\""),
        (two_blocks, "not exactly one"),
    ] {
        file(&world.client, &request).await?;
        world.warned("node-1", NOT_APPROVED, &[cause]).await?;
    }
    file(&world.client, &honest("honest")).await?;
    approved(&world, "honest").await?;
    stays_pending(&world, "two-blocks").await?;
    assert_eq!(writes(&world)?, ["honest"]);
    Ok(())
}

#[tokio::test]
async fn denied_requests_and_other_signers_are_left_alone() -> Result<()> {
    let world = two_nodes().await?;
    ask(&world, "denied", "node-1", &["node-1"]).await?;
    let denial = json!({"status": {"conditions": [{"type": "Denied", "status": "True"}]}});
    requests(&world).patch_approval("denied", &Default::default(), &Patch::Merge(denial)).await?;
    let mut other_signer = signing_request("other-signer", "node-1", &["node-1"]);
    other_signer.spec.signer_name = "example.com/signer".into();
    file(&world.client, &other_signer).await?;
    ask(&world, "honest", "node-1", &["node-1"]).await?;
    let _controller = world.start(&[ENABLED])?;
    approved(&world, "honest").await?;
    stays_pending(&world, "other-signer").await?;
    assert_eq!(writes(&world)?, ["honest"]);
    Ok(())
}

#[tokio::test]
async fn an_inferred_address_is_approved_once_linode_lists_it() -> Result<()> {
    let (_controller, world) = start().await?;
    world.linode.add(Instance::new(3).on_vlan(""));
    world.register(NodeFixture::new("node-3").node_ip("10.9.0.3")).await?;
    // Kubelet asks again every quarter of an hour.
    for name in ["first", "second"] {
        ask(&world, name, "node-3", &["node-3", "10.9.0.3"]).await?;
    }
    world.warned("node-3", NOT_APPROVED, &["10.9.0.3", "IPAM address", "--trusted-node-cidrs"]).await?;
    stays_pending(&world, "second").await?;
    let events = world.events("node-3").await?;
    assert_eq!(events.iter().filter(|event| event.reason.as_deref() == Some(NOT_APPROVED)).count(), 1);

    world.linode.update(3, |instance| instance.nics = vec![Nic::public(), Nic::vlan("10.9.0.3/24")]);
    world.linode.event("linode_config_update", 3);
    approved(&world, "first").await?;
    approved(&world, "second").await
}

#[tokio::test]
async fn a_trusted_address_is_approved_once_no_other_node_has_it() -> Result<()> {
    let world = two_nodes().await?;
    let status = |id| {
        let own = json!({"type": "InternalIP", "address": format!("10.9.0.{id}")});
        json!({"addresses": [own, {"type": "InternalIP", "address": "100.64.0.7"}]})
    };
    world.patch_status("node-1", status(1)).await?;
    world.patch_status("node-2", status(2)).await?;
    let _controller = world.start(&[ENABLED, "--trusted-node-cidrs=100.64.0.0/10"])?;
    ask(&world, "overlay", "node-1", &["100.64.0.7"]).await?;
    world.warned("node-1", NOT_APPROVED, &["100.64.0.7, which Node node-2 has"]).await?;
    has(&world, "overlay", &[]).await?;
    world.delete("node-2").await?;
    approved(&world, "overlay").await
}

#[tokio::test]
async fn a_node_cannot_borrow_another_machines_provider_id() -> Result<()> {
    let (_controller, world) = start().await?;
    world.linode.add(Instance::new(3).label("database"));
    world.register(NodeFixture::initialized("intruder", 3)).await?;
    ask(&world, "borrowed", "intruder", &["203.0.113.3"]).await?;
    world.warned("intruder", NOT_APPROVED, &["label of Linode 3 (database)"]).await?;
    stays_pending(&world, "borrowed").await
}

#[tokio::test]
async fn linode_is_asked_afresh_even_when_no_event_tells_of_a_change() -> Result<()> {
    let (_controller, world) = start().await?;
    served(&world, "node-1").await?;
    served(&world, "node-2").await?;
    world.linode.update(1, |instance| instance.ipv4 = vec!["198.51.100.1".into()]);
    ask(&world, "released", "node-1", &["203.0.113.1"]).await?;
    world.warned("node-1", NOT_APPROVED, &["203.0.113.1"]).await?;
    has(&world, "released", &[]).await?;

    world.linode.update(2, |instance| instance.ipv4.push("198.51.100.2".into()));
    ask(&world, "gained", "node-2", &["198.51.100.2"]).await?;
    approved(&world, "gained").await
}

#[tokio::test]
async fn nothing_is_approved_while_linode_cannot_be_read() -> Result<()> {
    let (_controller, world) = start().await?;
    served(&world, "node-1").await?;
    world.linode.fail(|_| Some(Fault::status(500, "down")));
    ask(&world, "waiting", "node-1", &["node-1"]).await?;
    world.warned("node-1", NOT_APPROVED, &["can be read now"]).await?;
    has(&world, "waiting", &[]).await?;
    world.linode.heal();
    approved(&world, "waiting").await
}

#[tokio::test]
async fn it_works_alone_and_then_writes_no_node() -> Result<()> {
    let world = two_nodes().await?;
    ask(&world, "honest", "node-1", &["node-1", "10.9.0.1"]).await?;
    let _controller = world.start(&["--controllers=serving-csr-approver"])?;
    approved(&world, "honest").await?;
    assert_eq!(world.node_writes()?, 0);
    Ok(())
}

#[tokio::test]
async fn it_is_off_by_default_and_without_its_role_it_holds_up_no_node() -> Result<()> {
    let mut world = where_kubelets_ask().await?;
    world.linode.add(Instance::new(1));
    ask(&world, "honest", "node-1", &["node-1"]).await?;
    let controller = world.start(&[])?;
    controller.ready().await?;
    controller.terminate().await?;
    assert!(!world.api_requests()?.iter().any(|request| request.resource.starts_with("certificate")));

    let controller = world.start(&[ENABLED])?;
    controller.logs("cannot watch certificatesigningrequests").await?;
    world.register(new_node()).await?;
    world.initialized("node-1").await?;
    world.cluster.apply(APPROVER_ROLE)?;
    approved(&world, "honest").await
}

#[tokio::test]
async fn plan_warns_of_added_addresses_unless_the_approver_is_on() -> Result<()> {
    let world = two_nodes().await?;
    let warnings = async |flags: &[&str]| -> Result<String> {
        let run = Run::of(command(&world, &["plan", "-o", "json"]).args(flags)).await?;
        Ok(run.shows(1, &[]).json()?["warnings"].to_string())
    };
    assert_eq!(warnings(&[]).await?, "[]");
    world.linode.update(2, |instance| instance.ipv4.push("198.51.100.2".into()));
    let warned = warnings(&[]).await?;
    assert!(warned.contains("1 Node(s) would gain an address, such as 198.51.100.2 on node-2"), "{warned}");
    assert_eq!(warnings(&[ENABLED]).await?, "[]");
    Ok(())
}
