//! A Service's life: creation, changes, moves and deletion.

use anyhow::{Result, ensure};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::stage::{HTTPS, OFFICE, Stage, TWO_NODES, is_balancer_read};
use crate::{
    scenario::{more_requests, total_requests},
    support::{
        eventually,
        linode::{Request, balancing::Balancer},
        seconds,
        services::{FINALIZER, RECORD},
        throughout, tls, within,
    },
};

const OFFICE_CLIENT: [u8; 4] = [198, 51, 100, 9];

#[tokio::test]
async fn a_service_gets_one_balancer_and_a_change_of_type_leaves_nothing() -> Result<()> {
    let (controller, stage) = Stage::serving(&["80/tcp", "443/tcp"], json!({"firewall-acl": OFFICE})).await?;
    let balancer = stage.web(|it, _| it.backends("443/tcp") == TWO_NODES).await?;
    let service = stage.service("web").await?;
    let uid = service["metadata"]["uid"].as_str().unwrap_or_default();
    let record = format!(r#"{{"uid":"{uid}","id":{},"ownFirewalls":[{}]}}"#, balancer.id, json!(balancer.firewall));
    assert_eq!(balancer.text("label"), format!("ccm-{}", &uid[24..]));
    assert_eq!(service["metadata"]["annotations"][RECORD], record);
    assert_eq!(service["metadata"]["finalizers"], json!([FINALIZER]));
    assert_eq!(service["status"]["loadBalancer"]["ingress"][0]["ip"], balancer.row["ipv4"]);
    assert_eq!(stage.writes(), ["POST /networking/firewalls", "POST /nodebalancers"]);
    controller.reports("load_balancers", &[("state", "ready")], 1.0).await?;

    stage
        .change(json!({"metadata": {"finalizers": [FINALIZER, "example.test/other"]}, "spec": {"type": "ClusterIP"}}))
        .await?;
    eventually(async || {
        let metadata = stage.service("web").await?["metadata"].take();
        ensure!(metadata["finalizers"] == json!(["example.test/other"]) && metadata["annotations"][RECORD].is_null());
        Ok(())
    })
    .await?;
    assert!(stage.account(|it| it.balancers.is_empty() && it.firewalls.is_empty() && it.once_open.is_empty()));
    controller.reports("load_balancers", &[], 0.0).await?;
    controller.reports("load_balancer_writes_total", &[("outcome", "ok")], 4.0).await?;
    let requests = stage.api_requests()?.into_iter().filter(|it| it.is_write() && it.resource.starts_with("services"));
    assert!(requests.into_iter().all(|request| request.resource == "services/status" && request.status != 403));
    Ok(())
}

#[tokio::test]
async fn a_node_is_one_write_a_port_a_wave_one_rebuild_and_their_events_cause_no_read() -> Result<()> {
    let (controller, stage) = Stage::serving(&["80/tcp", "443/tcp"], json!({"firewall-acl": OFFICE})).await?;
    total_requests(&stage, 2, |request| request.path.ends_with("/nodes")).await?;
    let reads = stage.linode.count(is_balancer_read);
    stage.join([3]).await?;
    let before = stage.web(|it, _| it.configs.values().all(|config| config.nodes.len() == 3)).await?;
    stage.delete("node-2").await?;
    stage.web(|it, _| it.configs.values().all(|config| config.nodes.len() == 2)).await?;
    more_requests(&stage, 2, Request::is_event_poll).await?;
    assert_eq!(stage.linode.count(is_balancer_read), reads);
    assert_eq!(stage.writes().len(), 2 + 4);

    // A busy API server would spread the Nodes over several waves.
    controller.signal(Signal::SIGSTOP)?;
    stage.join(4..=23).await?;
    controller.signal(Signal::SIGCONT)?;
    let after = stage.web(|it, _| it.configs.values().all(|config| config.nodes.len() == 22)).await?;
    let wave = &stage.writes()[6..];
    assert!(wave.len() < 20 && wave.iter().any(|write| write.ends_with("/rebuild")), "{wave:?}");
    let first = |balancer: &Balancer| balancer.port("80/tcp")?.nodes.first_key_value().map(|(id, _)| *id);
    assert_eq!(first(&after), first(&before));
    Ok(())
}

#[tokio::test]
async fn each_changed_setting_reaches_linode() -> Result<()> {
    let premium = json!({"nodebalancer-type": "premium", "backend-vpc-name": "cluster"});
    let (_controller, stage) = Stage::serving(&["80/tcp", "53/udp"], premium).await?;
    stage.store_secret(&tls::self_signed()).await?;
    let table = [
        (json!({"default-proxy-protocol": "v2"}), "80/tcp", json!({"proxy_protocol": "v2"})),
        (json!({"port-80": r#"{"proxy-protocol": "v1"}"#}), "80/tcp", json!({"proxy_protocol": "v1"})),
        (
            json!({"port-80": HTTPS, "default-proxy-protocol": null}),
            "80/tcp",
            json!({"protocol": "https", "stickiness": "table"}),
        ),
        (
            json!({"port-80": null}),
            "80/tcp",
            json!({"protocol": "tcp", "proxy_protocol": "none", "stickiness": "none"}),
        ),
        (json!({"check-type": "http", "check-path": "/up"}), "80/tcp", json!({"check": "http", "check_path": "/up"})),
        (
            json!({"check-type": "http_body", "check-body": "ok"}),
            "80/tcp",
            json!({"check": "http_body", "check_body": "ok"}),
        ),
        (
            json!({"check-interval": "10", "check-timeout": "5"}),
            "80/tcp",
            json!({"check_interval": 10, "check_timeout": 5}),
        ),
        (
            json!({"check-attempts": "4", "check-passive": "false"}),
            "80/tcp",
            json!({"check_attempts": 4, "check_passive": false}),
        ),
        (json!({"udp-check-port": "4500"}), "53/udp", json!({"udp_check_port": 4500})),
        (json!({"default-algorithm": "ring_hash"}), "53/udp", json!({"algorithm": "ring_hash"})),
        (json!({"default-stickiness": "source_ip"}), "53/udp", json!({"stickiness": "source_ip"})),
    ];
    for (annotations, port, fields) in table {
        stage.set(annotations).await?;
        let has_fields = |row: &Value| fields.as_object().into_iter().flatten().all(|(key, value)| row[key] == *value);
        stage.web(|it, _| it.port(port).is_some_and(|config| has_fields(&config.row))).await?;
    }
    stage.set(json!({"throttle": "9", "tags": "a, b"})).await?;
    stage.set_ports(&["53/tcp", "53/udp"]).await?;
    let balancer = stage.web(|it, _| it.ports() == ["53/tcp", "53/udp"] && it.backends("53/tcp").len() == 2).await?;
    assert_eq!(balancer.backends("53/tcp"), ["10.7.0.1", "10.7.0.2"]);
    assert!(balancer.port("53/udp").is_some_and(|udp| udp.nodes.values().all(|node| node.mode == "none")));
    stage.web(|it, _| it.row["client_conn_throttle"] == 9 && it.row["tags"] == json!(["kubernetes", "a", "b"])).await?;
    assert!(stage.linode.writes().iter().all(|write| write.status == 200));
    Ok(())
}

#[tokio::test]
async fn flags_and_variables_set_the_defaults() -> Result<()> {
    let stage = Stage::new().await?;
    stage.expose("web", &["80/tcp"], json!({"hostname-only-ingress": "no"})).await?;
    stage.expose_with("six", &["80/tcp"], json!({}), json!({"ipFamilies": ["IPv6"]})).await?;
    let frontend = json!({"frontend-vpc-name": "storage", "frontend-subnet-name": "default", "frontend-ipv4-range": "10.90.0.8/30"});
    stage.expose("inner", &["80/tcp"], frontend).await?;
    let flags = [
        "--controllers=*,service",
        "--nodebalancer-prefix=blue",
        "--cluster-name=prod",
        "--nodebalancer-tags=a,b",
        "--default-nodebalancer-type=premium_40GB",
        "--enable-ipv6-for-loadbalancers",
        "--vpc-names=cluster",
        "--nodebalancer-backend-ipv4-subnet=10.7.200.0/24",
        "--nodebalancer-backend-ipv4-subnet-id=0",
    ];
    let _controller = stage.launch().args(&flags).env("LINODE_HOSTNAME_ONLY_INGRESS", "true").spawn()?;

    let web = stage.web(|it, _| it.backends("80/tcp") == ["10.7.0.1", "10.7.0.2"]).await?;
    assert!(web.text("label").starts_with("blue-") && web.vpcs[0]["ipv4_range"].to_string().contains("10.7.200."));
    assert_eq!((&web.row["tags"], web.text("type")), (&json!(["prod", "a", "b"]), "premium_40gb"));
    assert_eq!(stage.service("web").await?["status"]["loadBalancer"]["ingress"][1]["ip"], web.row["ipv6"]);
    let six = stage.balancer("six").await?;
    assert!(six.vpcs.is_empty() && six.backends("80/tcp").contains(&"[2001:db8::1]"));
    assert_eq!(
        stage.service("six").await?["status"]["loadBalancer"]["ingress"],
        json!([{"hostname": six.row["hostname"]}])
    );
    assert_eq!(stage.balancer("inner").await?.text("ipv4"), "10.90.0.9");
    Ok(())
}

#[tokio::test]
async fn a_certificate_is_checked_renewed_within_a_minute_and_its_key_never_shown() -> Result<()> {
    let stage = Stage::new().await?;
    let (first, second) = (tls::self_signed(), tls::self_signed());
    stage.expose("web", &["443/tcp"], json!({"port-443": HTTPS})).await?;
    let controller = stage.run(&["--v=4"])?;
    stage.warned("web", "SecretUnavailable", &["tls: it does not exist"]).await?;
    stage.store_secret(&tls::KeyedCertificate { key: second.key.clone(), ..first.clone() }).await?;
    stage.warned("web", "InvalidCertificate", &["does not fit"]).await?;
    assert_eq!(stage.writes(), [""; 0]);

    let from_windows = |pem: &str| format!("\u{feff}{}\r\n", pem.replace('\n', "\r\n"));
    stage
        .store_secret(&tls::KeyedCertificate {
            certificate: from_windows(&first.certificate),
            key: from_windows(&first.key),
        })
        .await?;
    let has = |balancer: &Balancer, pair: &tls::KeyedCertificate| {
        balancer.configs.values().all(|config| config.certificate == pair.certificate.trim())
    };
    stage.web(|it, _| has(it, &first)).await?;
    assert_eq!(stage.service("web").await?["status"]["loadBalancer"]["ingress"][0]["ipMode"], "Proxy");
    stage.store_secret(&second).await?;
    within(seconds(60), async || stage.web(|it, _| has(it, &second)).await).await?;
    assert_eq!(stage.writes(), ["POST /nodebalancers", "PUT /nodebalancers/{id}/configs/{id}"]);

    let said = format!("{} {}", controller.log(), json!(stage.events("web").await?));
    for pair in [first, second] {
        assert!(pair.key.lines().all(|line| !said.contains(line)));
    }
    Ok(())
}

#[tokio::test]
async fn access_moves_from_ranges_to_a_list_to_the_users_firewall_and_is_never_open_between() -> Result<()> {
    let stage = Stage::new().await?;
    stage.expose("web", &["80/tcp"], json!({})).await?;
    stage.change(json!({"spec": {"loadBalancerSourceRanges": [" 203.0.113.0/24"]}})).await?;
    let _controller = stage.run(&[])?;
    stage.web(|it, account| account.admits(it, "80/tcp", [203, 0, 113, 5].into())).await?;

    stage.set(json!({"firewall-acl": OFFICE})).await?;
    stage.set_ports(&["80/tcp", "81/tcp"]).await?;
    stage.web(|it, account| account.admits(it, "81/tcp", OFFICE_CLIENT.into())).await?;
    stage.warned("web", "SettingIgnored", &["loadBalancerSourceRanges has no effect"]).await?;
    let users = stage.users_firewall();
    stage.set(json!({"firewall-id": users.to_string()})).await?;
    stage.web(|it, account| it.firewall == Some(users) && account.firewalls.len() == 1).await?;
    assert!(stage.account(|account| account.once_open.is_empty()));

    stage.change(json!({"spec": {"loadBalancerSourceRanges": null}})).await?;
    stage.set(json!({"firewall-id": null, "firewall-acl": null})).await?;
    stage.web(|it, _| it.firewall.is_none()).await?;
    stage.remove("web").await?;
    assert!(stage.account(|account| account.firewalls.contains_key(&users)));
    Ok(())
}

#[tokio::test]
async fn a_reserved_address_is_used_at_creation_only_and_given_up_only_on_request() -> Result<()> {
    let stage = Stage::new().await?;
    stage.expose("web", &["80/tcp"], json!({"reserved-ipv4": "203.0.113.200"})).await?;
    let _controller = stage.run(&[])?;
    stage.warned("web", "LinodeRequestFailed", &["IPv4 address is not reserved"]).await?;
    stage.account(|account| account.reserved.extend(["203.0.113.200".into(), "203.0.113.201".into()]));
    stage.web(|it, _| it.text("ipv4") == "203.0.113.200").await?;
    stage.set(json!({"reserved-ipv4": "203.0.113.201"})).await?;
    stage.warned("web", "SettingFixedForLife", &["stays 203.0.113.200", "\"203.0.113.201\""]).await?;

    let second = json!({"reserved-ipv4": "203.0.113.200", "retain-reserved-ipv4": "false"});
    stage.expose("second", &["80/tcp"], second).await?;
    stage.warned("second", "AddressInUse", &["Service default/web"]).await?;
    stage.remove("web").await?;
    assert_eq!(stage.balancer("second").await?.text("ipv4"), "203.0.113.200");
    stage.remove("second").await?;
    assert_eq!(stage.account(|account| Vec::from_iter(account.reserved.clone())), ["203.0.113.201"]);
    Ok(())
}

#[tokio::test]
async fn a_named_balancer_replaces_the_old_one_which_goes_unless_it_is_preserved() -> Result<()> {
    let (_controller, stage) = Stage::serving(&["80/tcp"], json!({})).await?;
    let by_hand =
        |label: &str| stage.edit("POST", "/nodebalancers", &json!({"label": label, "region": "us-ord"}))["id"].clone();
    let (second, third) = (by_hand("second"), by_hand("third"));

    stage.set(json!({"nodebalancer-id": second.to_string()})).await?;
    let moved = stage.web(|it, account| it.id == second && account.balancers.len() == 2).await?;
    assert_eq!(moved.backends("80/tcp"), TWO_NODES);
    stage.warned("web", "AddressChanged", &[&format!("is now {}", moved.text("ipv4"))]).await?;

    stage.set(json!({"nodebalancer-id": third.to_string(), "preserve": "true"})).await?;
    stage.web(|it, _| it.id == third).await?;
    stage.expose("copy", &["81/tcp"], json!({"nodebalancer-id": third.to_string()})).await?;
    stage.warned("copy", "NodeBalancerInUse", &["Service default/web"]).await?;
    stage.remove("web").await?;
    assert_eq!(stage.balancer("copy").await?.ports(), ["81/tcp"]);
    stage.remove("copy").await?;
    assert_eq!(json!(stage.account(|account| Vec::from_iter(account.balancers.keys().copied()))), json!([second]));
    Ok(())
}

#[tokio::test]
async fn services_of_another_class_or_type_are_left_alone() -> Result<()> {
    let stage = Stage::new().await?;
    let metadata = json!({"name": "other", "finalizers": [FINALIZER]});
    let spec = json!({"type": "LoadBalancer", "loadBalancerClass": "example.test/other", "ports": [{"port": 80}]});
    stage
        .services
        .create(&Default::default(), &serde_json::from_value(json!({"metadata": metadata, "spec": spec}))?)
        .await?;
    stage.services.delete("other", &Default::default()).await?;
    stage.expose("web", &["80/tcp"], json!({})).await?;
    let _controller = stage.run(&[])?;
    stage.balancer("web").await?;
    throughout(seconds(1), async || stage.service("other").await).await?;
    let written = stage.api_requests()?.into_iter().filter(|it| it.is_write() && it.resource.starts_with("services"));
    assert!(written.into_iter().all(|request| request.name == "web"));
    Ok(())
}
