//! `discover key=value...`.

use anyhow::Result;
use k8s_openapi::api::core::v1::{Namespace, Pod};
use kube::api::{Api, Patch};
use serde_json::{from_value, json};

use crate::{
    command_line::Run,
    support::{Fault, Instance, Launch, Linode, Nic, World},
};

/// Splits the query on spaces and leaves its quotes in, as go-netaddrs does.
fn discover(linode: &Linode, query: &str) -> Launch {
    Launch::bare(linode).arg("discover").args(&query.split(' ').collect::<Vec<_>>())
}

async fn found(launch: Launch) -> Result<String> {
    Ok(Run::of(launch).await?.shows(0, &[]).stdout.split_whitespace().collect::<Vec<_>>().join(" "))
}

async fn account() -> Linode {
    let linode = Linode::start().await;
    let nics = [Nic::public(), Nic::vlan("10.9.0.29/24"), Nic::vpc("10.7.0.29")];
    linode.add(Instance::new(29).tag("consul").private().nics(nics));
    let nics = [Nic::public(), Nic::vlan("10.8.0.4/24").label("storage"), Nic::vlan("10.9.0.4/24")];
    linode.add(Instance::new(4).tag("consul").private().nics(nics).linode_interfaces());
    // The API lists public addresses for this one, but no interface carries them.
    linode.add(Instance::new(5).tag("consul").nics([Nic::vpc("10.7.0.5")]));
    linode.add(Instance::new(6).tag("consul-old").tag("two words").private());
    linode.add(Instance { region: "de-fra-2".into(), ..Instance::new(7).tag("consul").private() });
    linode
}

async fn check_address_types(linode: &Linode) -> Result<()> {
    for (keys, wanted) in [
        ("", "192.168.130.4 192.168.130.29"),
        ("address_type=public_v4", "203.0.113.4 203.0.113.29"),
        ("address_type=PUBLIC_V6", "2001:db8::4 2001:db8::1d"),
        ("address_type=vpc_v4", "10.7.0.5 10.7.0.29"),
        ("address_type=vlan_v4", "10.8.0.4 10.9.0.29"),
        ("address_type=vlan_v4 vlan_label=k8s", "10.9.0.4 10.9.0.29"),
    ] {
        let query = format!("provider=linode region=us-ord tag_name=consul {keys}");
        assert_eq!(found(discover(linode, &query)).await?, wanted, "{keys}");
    }
    Ok(())
}

#[tokio::test]
async fn each_address_type_gives_one_address_per_instance_in_numeric_order() -> Result<()> {
    check_address_types(&account().await).await
}

#[tokio::test]
async fn the_narrowest_token_and_ignored_filters_change_nothing() -> Result<()> {
    let linode = account().await;
    linode.configure(|settings| (settings.scopes, settings.ignore_filters) = ("linodes:read_only".into(), true));
    check_address_types(&linode).await
}

#[tokio::test]
async fn a_restricted_user_whose_listings_hide_the_networks_gets_the_same_answers() -> Result<()> {
    let linode = account().await;
    linode.configure(|settings| settings.restricted = true);
    let empty = Fault::body(json!({"data": [], "page": 1, "pages": 1, "results": 0}));
    linode.fail(move |request| {
        (request.path.ends_with("/vlans") || request.path.starts_with("/vpcs")).then(|| empty.clone())
    });
    check_address_types(&linode).await
}

#[tokio::test]
async fn one_unreadable_vpc_address_hides_no_other() -> Result<()> {
    let linode = account().await;
    let row = |id, address| json!({"linode_id": id, "active": true, "address": address});
    let page = json!({"data": [row(5, "10.7.0"), row(29, "10.7.0.29")], "page": 1, "pages": 1, "results": 2});
    linode.fail_path("/vpcs/ips", Fault::body(page));
    assert_eq!(found(discover(&linode, "provider=linode address_type=vpc_v4")).await?, "10.7.0.29");
    Ok(())
}

#[tokio::test]
async fn every_page_of_a_large_account_is_read_and_no_instance_singly() -> Result<()> {
    let linode = Linode::start().await;
    (1..=1200).for_each(|id| linode.add(Instance::new(id).private()));
    let wanted: Vec<_> = (1..=1200).map(Instance::private_ipv4).collect();
    assert_eq!(found(discover(&linode, "provider=linode")).await?, wanted.join(" "));
    assert_eq!(linode.count(|request| request.instance().is_some()), 0);
    Ok(())
}

#[tokio::test]
async fn a_quoted_tag_and_a_token_in_the_query_work_split_or_whole() -> Result<()> {
    let linode = account().await;
    let query = format!(r#"provider=linode tag_name="two words" api_token={}"#, linode.token());
    for launch in [discover(&linode, &query), Launch::bare(&linode).args(&["discover", &query])] {
        assert_eq!(found(launch.env("LINODE_API_TOKEN", "another")).await?, "192.168.130.6");
    }
    for tag in ["'consul-old'", r#"\"consul-old\""#, "'two words'"] {
        assert_eq!(found(discover(&linode, &format!("provider=linode tag_name={tag}"))).await?, "192.168.130.6");
    }
    let none = Run::of(discover(&linode, "provider=linode tag_name=Consul")).await?;
    none.fails(0, &["no address matches"]);
    Ok(())
}

#[tokio::test]
async fn a_failure_is_a_short_message_without_the_token() -> Result<()> {
    let linode = account().await;
    let long = format!("provider={}", "é".repeat(3000));
    for (query, mention) in [
        ("provider=linode tag=consul", "unknown key tag; this provider has region, tag_name"),
        ("provider=k8s region=us-ord", "unknown key region"),
        ("provider=linode address_type=vlan", "vlan_v4"),
        ("provider=linode vlan_label=k8s", "needs address_type=vlan_v4"),
        ("provider=k8s host_network=maybe", "host_network"),
        ("provider=k8s namespace=a/b", "namespace"),
        ("region=us-ord", "provider=linode or provider=k8s"),
        ("provider=linode api_token=revoked-secret", "rejected the API token"),
        (&long, "provider"),
    ] {
        let run = Run::of(discover(&linode, query)).await?;
        assert!(run.fails(1, &[mention]).stderr.len() < 1024 && !run.stderr.contains("revoked-secret"));
    }
    linode.fail_path("/29/configs", Fault::html(502));
    Run::of(discover(&linode, "provider=linode address_type=vlan_v4")).await?.fails(1, &["502"]);
    linode.fail_path("", Fault::hang());
    let impatient = discover(&linode, "provider=linode").env("LINODE_REQUEST_TIMEOUT_SECONDS", "1");
    Run::of(impatient).await?.fails(1, &["no reply within 1s"]);
    Ok(())
}

#[tokio::test]
async fn no_part_of_a_misplaced_token_is_printed() -> Result<()> {
    let linode = account().await;
    let token = "ab12".repeat(16);
    for query in [
        "provider=linode,api_token=TOKEN",
        "provider=TOKEN",
        "provider=linode TOKEN",
        "provider=linode TOKEN=x",
        "provider=linode TOKEN=x TOKEN=y",
        "provider=linode address_type=TOKEN",
        "provider=linode tag_name=web;api_token=TOKEN",
        "provider=k8s host_network=TOKEN",
        "provider=k8s namespace=/TOKEN",
    ] {
        let run = Run::of(discover(&linode, &query.replace("TOKEN", &token))).await?;
        assert!(!run.fails(1, &[]).stderr.contains("ab12"), "{query}: {}", run.stderr);
    }
    Ok(())
}

#[tokio::test]
async fn pods_count_when_selected_running_and_not_unready() -> Result<()> {
    let world = World::new().await?;
    let namespace: Namespace = from_value(json!({"metadata": {"name": "peers"}}))?;
    Api::all(world.client.clone()).create(&Default::default(), &namespace).await?;
    let pods = Api::<Pod>::namespaced(world.client.clone(), "peers");
    for (name, component, ip, phase, ready) in [
        ("a", "server", "fd00::1", "Running", Some("True")),
        ("b", "server", "10.2.0.29", "Running", Some("True")),
        ("c", "server", "10.2.0.4", "Running", None),
        ("d", "server", "10.2.0.5", "Running", Some("False")),
        ("e", "server", "10.2.0.6", "Pending", None),
        ("f", "client", "10.2.0.7", "Running", Some("True")),
    ] {
        let metadata = json!({"name": name, "labels": {"app": "consul", "component": component}});
        let pod = json!({"metadata": metadata, "spec": {"containers": [{"name": "main", "image": "consul"}]}});
        pods.create(&Default::default(), &from_value(pod)?).await?;
        let conditions = Vec::from_iter(ready.map(|status| json!({"type": "Ready", "status": status})));
        let status = json!({"phase": phase, "podIP": ip, "hostIP": "10.9.0.1", "conditions": conditions});
        pods.patch_status(name, &Default::default(), &Patch::Merge(json!({"status": status}))).await?;
    }
    let base = format!("provider=k8s kubeconfig={} namespace=peers", world.cluster.admin_kubeconfig().display());
    for (keys, wanted) in [
        (r#"label_selector="app=consul,component=server""#, "10.2.0.4 10.2.0.29 fd00::1"),
        (r#"label_selector="component in (client, other)""#, "10.2.0.7"),
        ("field_selector=metadata.name=b", "10.2.0.29"),
        ("host_network=true", "10.9.0.1"),
    ] {
        let query = format!("{base} {keys}");
        for launch in [discover(&world.linode, &query), Launch::bare(&world.linode).args(&["discover", &query])] {
            assert_eq!(found(launch.env("LINODE_API_TOKEN", "")).await?, wanted, "{keys}");
        }
    }
    let unready = discover(&world.linode, &format!("{base} field_selector=metadata.name=d"));
    Run::of(unready).await?.fails(0, &["1 pod(s) match the query, but none is Running and Ready"]);
    let unentitled = discover(&world.linode, "provider=k8s").env("KUBECONFIG", world.cluster.controller_kubeconfig());
    Run::of(unentitled).await?.fails(1, &["403", "cannot list resource \"pods\"", "\"default\""]);
    Run::of(discover(&world.linode, &format!("{base} label_selector=a=(b"))).await?.fails(1, &["400"]);
    Ok(())
}
