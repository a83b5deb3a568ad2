//! The first step of the migration guide, and the same trial from the chart.

use anyhow::Result;
use kube::Api;

use super::{
    END_TRIAL, START_TRIAL,
    operator::{Operator, Section},
    page,
};
use crate::{
    scenario::settled_node,
    support::{Instance, Linode},
};

fn commands((page, heading): Section) -> Result<String> {
    let blocks = page::blocks(page)?.into_iter().filter(|block| block.heading == heading);
    Ok(Vec::from_iter(blocks.map(|block| block.text)).join("\n"))
}

#[tokio::test]
async fn a_trial_from_a_laptop_leaves_nothing_behind() -> Result<()> {
    let operator = Operator::new().await?;
    let linode = Linode::start().await;
    linode.add(Instance::new(1).private());
    let nodes = Api::all(operator.cluster.client().await?);
    nodes.create(&Default::default(), &settled_node(1).ready("True").build()).await?;
    let install = format!("helm template tests/fixtures/go-ccm --set apiToken={} | kubectl apply -f -", linode.token());
    operator.run(&install).await?;
    // No controller runs here to remove what is in the deleted namespace.
    let snapshot = "kubectl get nodes -o yaml
                    kubectl get leases,services,events -A -o name --field-selector=metadata.namespace!=ccm-trial
                    kubectl -n ccm-trial get services -o name";
    let before = operator.run(snapshot).await?;

    let script = format!(
        "export LINODE_URL={url}
         linode-node-ccm() {{ exec {binary} \"$@\" --http-address=127.0.0.1:0; }}
         trap 'kill $(jobs -p) || true' EXIT
         {start}
         {end}
         wait $TRIAL",
        url = linode.url(),
        binary = env!("CARGO_BIN_EXE_linode-node-ccm"),
        start = commands(START_TRIAL)?,
        end = commands(END_TRIAL)?,
    );
    let output = operator.run(&script).await?;

    let made = linode.account(|account| account.balancing.created.clone());
    assert!(made.len() == 1 && made[0]["ipv4"].as_str().is_some_and(|ip| output.contains(ip)), "{output}");
    assert!(linode.account(|account| account.balancing.balancers.is_empty()));
    assert_eq!(operator.run(snapshot).await?, before);
    Ok(())
}

#[tokio::test]
async fn a_trial_from_the_chart_may_write_no_node_and_take_only_its_own_lease() -> Result<()> {
    let operator = Operator::new().await?;
    let values = "--set loadBalancerClass=example.com/trial --set controllers.nodes=false";
    operator.run(&format!("helm install linode-node-ccm manifests/chart -n kube-system {values}")).await?;

    assert_eq!(operator.controllers().await?, ["service"]);
    let lease = |name| ["update", "coordination.k8s.io", "leases", name];
    assert!(operator.controller_may(lease("linode-node-ccm-service")).await?);
    for request in [lease("cloud-controller-manager"), ["patch", "", "nodes", ""], ["delete", "", "nodes", ""]] {
        assert!(!operator.controller_may(request).await?, "{request:?}");
    }
    Ok(())
}
