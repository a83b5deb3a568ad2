//! Commands that take their settings from a DaemonSet, and `plan` as the preflight for leaving the Go CCM.

mod go_ccm;
mod going_back;
mod switching;

use anyhow::Result;
use go_ccm::{GoCcm, NEW_IMAGE};
use serde_json::json;

use crate::{
    command_line::Run,
    scenario::settled_node,
    support::{Instance, Linode, Nic},
};

#[tokio::test]
async fn flags_variables_and_token_come_from_the_go_ccm_either_way_that_it_gets_its_token() -> Result<()> {
    for mount in [false, true] {
        let go = GoCcm::new().await?;
        go.world.linode.add(Instance::new(1).private().nics([Nic::public(), Nic::vpc("10.7.0.1")]));
        go.world.register(crate::scenario::new_node()).await?;
        go.install("ccm-linode", json!({"secretRef": {"mountSecret": mount}, "extraArgs": ["--vpc-names=cluster"]}))?;

        let run = go.run(&["explain", "node-1"]).await?;

        run.shows(0, &["10.7.0.1 VPC cluster verified InternalIP #1"]);
        for note in
            ["those of DaemonSet kube-system/ccm-linode (the Go CCM)", "--vpc-names=cluster", "the token is that of"]
        {
            assert!(run.stderr.contains(note), "{note}");
        }
        assert!(!format!("{run:?}").contains(&go.world.linode.token()));

        let own_flags = go.run(&["explain", "node-1", "--ip-families=ipv4"]).await?;
        own_flags.shows(0, &["192.168.130.1 Linode private verified InternalIP #1"]);
        let both = go.run(&["explain", "node-1", "--daemonset=ccm-linode", "--ip-families=ipv6"]).await?;
        both.shows(0, &["10.7.0.1 VPC cluster verified InternalIP #1", "2001:db8::1 public verified ExternalIP #1"]);
        let checks = ["ok RBAC for service the DaemonSet's service account", "ok RBAC for Events", "ok replies"];
        go.run(&["doctor"]).await?.shows(0, &checks);
    }
    Ok(())
}

#[tokio::test]
async fn no_token_goes_to_a_url_from_the_other_side() -> Result<()> {
    let go = GoCcm::new().await?;
    go.world.linode.add(Instance::new(1));
    go.world.register(settled_node(1)).await?;
    go.install("ccm-linode", json!({}))?;
    let other = Linode::start().await;
    other.configure(|settings| settings.token = "the-users-own-token".into());
    other.add(Instance::new(1).label("in-the-other-account"));
    let explain = go.command(&["explain", "node-1"]).env("LINODE_URL", other.url());

    Run::of(explain.clone()).await?.fails(2, &["is sent nowhere else", "Unset LINODE_URL"]);
    assert_eq!(other.count(|_| true), 0);

    let run = Run::of(explain.env("LINODE_API_TOKEN", other.token())).await?;
    assert!(run.shows(0, &["in-the-other-account"]).stderr.contains("your token goes to"));
    assert_eq!(go.world.linode.count(|_| true), 0);
    Ok(())
}

#[tokio::test]
async fn each_command_says_whose_token_it_uses_and_linode_token_is_the_last_resort() -> Result<()> {
    let go = GoCcm::new().await?;
    let linode = &go.world.linode;
    let with = async |variable: &str, token: &str, command: &str| {
        Run::of(go.command(&[command]).env("LINODE_URL", linode.url()).env(variable, token)).await
    };
    let own = "the-users-own-token";
    go.install("ccm-linode", json!({}))?;
    // From here on, the DaemonSet's token is revoked and the user's is good.
    linode.configure(|settings| settings.token = own.into());

    with("LINODE_TOKEN", own, "doctor").await?.shows(1, &["ok whose token the DaemonSet's", "FAIL token"]);
    let notes = with("LINODE_TOKEN", own, "plan").await?.stderr;
    assert!(notes.contains("the token is that of DaemonSet") && notes.contains("your LINODE_TOKEN is not used"));

    let lines = ["warn whose token yours, from LINODE_API_TOKEN; the DaemonSet's is not checked", "ok token"];
    with("LINODE_API_TOKEN", own, "doctor").await?.shows(0, &lines);
    let plan = with("LINODE_API_TOKEN", own, "plan").await?;
    assert!(plan.shows(0, &[]).stderr.contains("yours, from LINODE_API_TOKEN, in place of that of DaemonSet"));

    go.shell("kubectl -n kube-system delete secret ccm-linode")?;
    let doctor = with("LINODE_TOKEN", own, "doctor").await?;
    assert!(doctor.shows(0, &["warn whose token yours, from LINODE_TOKEN;"]).stderr.contains("out of reach"));

    go.shell("kubectl -n kube-system delete daemonset ccm-linode")?;
    let plan = with("LINODE_TOKEN", own, "plan").await?;
    assert!(plan.shows(0, &[]).stderr.contains("the token is yours, from LINODE_TOKEN\n"));
    Ok(())
}

#[tokio::test]
async fn doctor_accepts_a_narrowed_role_that_covers_what_is_in_use() -> Result<()> {
    let go = GoCcm::new().await?;
    go.install("ccm-linode", json!({}))?;
    let narrow = r#"[{"op": "add", "path": "/rules/3/resourceNames", "value": ["web-tls"]},
        {"op": "replace", "path": "/rules/5/verbs", "value": ["get", "update"]}]"#;
    go.shell(&format!("kubectl patch clusterrole ccm-linode-clusterrole --type=json --patch='{narrow}'"))?;
    let lines = ["ok RBAC for https ports the role's access to Secrets is narrowed", "may not create leases"];
    go.run(&["doctor"]).await?.shows(1, &lines);

    let metadata = json!({"name": "cloud-controller-manager", "namespace": "kube-system"});
    go.apply(&json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata}))?;
    let serve_https = |name: &str| {
        let port = json!({"protocol": "https", "tls-secret-name": format!("{name}-tls")}).to_string();
        let annotations = json!({"service.beta.kubernetes.io/linode-loadbalancer-port-443": port});
        go.apply(&json!({
            "apiVersion": "v1", "kind": "Service", "metadata": {"name": name, "annotations": annotations},
            "spec": {"type": "LoadBalancer", "ports": [{"port": 443}]},
        }))
    };
    serve_https("web")?;
    go.run(&["doctor"]).await?.shows(0, &["may get the 1 Secret(s)", "ok RBAC for the Lease"]);

    serve_https("shop")?;
    let lines = ["warn RBAC for https ports", "may not get 1 of the 2 Secret(s) that ports name (default/shop-tls)"];
    go.run(&["doctor"]).await?.shows(0, &lines);
    assert!(!go.run(&["doctor", "-o", "json"]).await?.stdout.contains("shop"));
    Ok(())
}

#[tokio::test]
async fn a_file_that_the_pod_spec_names_is_never_read_here() -> Result<()> {
    let go = GoCcm::new().await?;
    let file = go.files.write("token", "the-users-own-token")?;
    let variables = json!([{"name": "LINODE_API_TOKEN_FILE", "value": file}, go.url_variable()]);
    go.apply(&GoCcm::daemon_set("kube-system", json!({"env": variables})))?;

    go.run(&["plan"]).await?.fails(2, &["no Linode API token", "neither a variable nor a mounted Secret"]);

    assert_eq!(go.world.linode.count(|_| true), 0);
    Ok(())
}

#[tokio::test]
async fn variables_are_put_together_as_kubelet_does_it() -> Result<()> {
    let go = GoCcm::new().await?;
    go.world.linode.add(Instance::new(1).private());
    go.world.register(settled_node(1)).await?;
    go.apply(&json!({
        "apiVersion": "v1", "kind": "Secret", "metadata": {"name": "linode", "namespace": "kube-system"},
        "stringData": {"API_TOKEN": go.world.linode.token() + "\n", "EXTERNAL_SUBNET": "192.168.128.0/17"},
    }))?;
    let container = json!({
        "args": ["--exclude-networks=$(UNWANTED)", "--http-address=[$(HOST_IP)]:10264", "--kubeconfig=/in/the/pod"],
        "envFrom": [{"prefix": "LINODE_", "secretRef": {"name": "linode"}}],
        "env": [
            go.url_variable(),
            {"name": "UNWANTED", "value": "ipv6"},
            {"name": "HOST_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.hostIP"}}},
        ],
    });
    go.apply(&GoCcm::daemon_set("kube-system", container))?;

    let lines = ["192.168.130.1 Linode private verified ExternalIP", "2001:db8::1 public verified left out"];
    go.run(&["explain", "node-1"]).await?.shows(0, &lines);
    Ok(())
}

#[tokio::test]
async fn only_kube_system_is_taken_unasked_and_this_program_before_the_go_ccm() -> Result<()> {
    let go = GoCcm::new().await?;
    let environment = json!([go.url_variable(), {"name": "LINODE_API_TOKEN", "value": go.world.linode.token()}]);
    let chosen = async |flags: &[&str], name: &str| {
        let run = go.run(&[&["plan"], flags].concat()).await?;
        assert!(run.stderr.contains(&format!("those of DaemonSet {name} ")), "{name}");
        anyhow::Ok(run)
    };
    go.apply(&GoCcm::daemon_set("default", json!({"env": environment})))?;
    for command in [&["plan"][..], &["doctor"], &["explain", "node-1"]] {
        go.run(command).await?.fails(2, &["no Linode API token", "--daemonset=default/ccm-linode"]);
    }
    assert_eq!(go.world.linode.count(|_| true), 0);
    chosen(&["--daemonset=default/ccm-linode"], "default/ccm-linode").await?;
    go.apply(&GoCcm::daemon_set("kube-system", json!({"env": environment})))?;
    chosen(&[], "kube-system/ccm-linode").await?.shows(0, &["To switch"]);

    let mut ours =
        GoCcm::daemon_set("kube-system", json!({"name": "controller", "image": NEW_IMAGE, "env": environment}));
    ours["metadata"]["name"] = json!("ours");
    go.apply(&ours)?;
    assert!(!chosen(&[], "kube-system/ours").await?.stdout.contains("switch"));
    let beside = chosen(&["--daemonset=kube-system/ccm-linode"], "kube-system/ccm-linode").await?;
    beside.shows(0, &["Do not switch yet. DaemonSet kube-system/ours already runs this program"]);
    go.run(&["plan", "--daemonset=absent"]).await?.fails(2, &["no DaemonSet kube-system/absent"]);
    ours["metadata"]["name"] = json!("twin");
    go.apply(&ours)?;
    go.run(&["plan"]).await?.fails(2, &["kube-system/ours, kube-system/twin", "--daemonset"]);
    Ok(())
}

#[tokio::test]
async fn a_flag_that_this_program_would_refuse_is_named_before_the_switch() -> Result<()> {
    let go = GoCcm::new().await?;
    go.install("ccm-linode", json!({"extraArgs": ["--from-a-later-release=1"]}))?;
    go.run(&["plan"]).await?.fails(2, &["kube-system/ccm-linode would not start", "--from-a-later-release"]);
    Ok(())
}

#[tokio::test]
async fn it_names_each_node_that_going_back_would_move() -> Result<()> {
    let go = GoCcm::new().await?;
    let on_vlan = |id| Instance::new(id).on_vlan(&format!("10.9.0.{id}/24"));
    let instances =
        [on_vlan(1).private().tag("blue"), on_vlan(2).tag("blue"), on_vlan(3).private().tag("blue"), on_vlan(4)];
    for instance in instances {
        go.world.linode.add(instance);
    }
    let node = |id| settled_node(id).internal_ip(&format!("10.9.0.{id}"));
    go.world.register_all([node(1), node(2), node(3).node_ip("10.9.0.3"), node(4)]).await?;

    // Before the switch, and after it.
    for repository in ["linode/linode-cloud-controller-manager", "registry.example.com/linode-node-ccm"] {
        go.install(
            "ccm-linode",
            json!({"image": {"repository": repository}, "extraArgs": ["--linode-tag-filter=blue"]}),
        )?;
        let lines = ["node-1 10.9.0.1 -> 192.168.130.1\n", "node-4 its flags hide the instance"];
        go.run(&["plan"]).await?.shows(1, &lines);
        let report = go.run(&["plan", "-o", "json"]).await?.json()?;
        let named: Vec<_> = report["goingBack"].as_array().unwrap().iter().map(|row| &row["node"]).collect();
        assert_eq!(named, ["node-1", "node-4"]);
    }
    Ok(())
}
