# Run by hack/manifests --test. Samples are one minute apart.
rule_files: [alerts.yaml]
tests:
  # A handover is quiet; two standbys are not.
  - interval: 1m
    input_series:
      - series: linode_node_ccm_leader{pod="a"}
        values: 1x10 0x30
      - series: linode_node_ccm_leader{pod="b"}
        values: 0x12 1x8 0x20
    alert_rule_test:
      - {alertname: LinodeNodeCCMNoLeader, eval_time: 20m, exp_alerts: []}
      - alertname: LinodeNodeCCMNoLeader
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No linode-node-ccm pod leads, so new Nodes cannot join. Check the pods and that they are scraped.

  # One hand-over did its job; repeated ones did not.
  - interval: 1m
    input_series:
      - series: linode_node_ccm_handovers_total{pod="a",cause="linode_unreachable"}
        values: 0x5 1x20 2+1x10
    alert_rule_test:
      - {alertname: LinodeNodeCCMLeadersCutOff, eval_time: 15m, exp_alerts: []}
      - alertname: LinodeNodeCCMLeadersCutOff
        eval_time: 32m
        exp_alerts:
          - exp_labels: {severity: critical, cause: linode_unreachable}
            exp_annotations:
              summary: Leaders keep giving up the Lease (linode_unreachable). Check the control plane's path to both APIs.

  # A standby that has never used the token is quiet.
  - interval: 1m
    input_series:
      - series: linode_node_ccm_token_state{pod="a",state="rejected"}
        values: 0x10 1x10
      - series: linode_node_ccm_token_state{pod="a",state="valid"}
        values: 1x10 0x10
      - series: linode_node_ccm_token_state{pod="b",state="unknown"}
        values: 1x21
    alert_rule_test:
      - {alertname: LinodeNodeCCMTokenUnusable, eval_time: 10m, exp_alerts: []}
      - alertname: LinodeNodeCCMTokenUnusable
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, state: rejected}
            exp_annotations:
              summary: The Linode token's state is rejected. Put a token with linodes:read_only in the Secret.

  # The refusal outlasts a change of leader.
  - interval: 1m
    input_series:
      - series: linode_node_ccm_nodes{pod="a",state="refused",reason="AddressInUse"}
        values: 1x6 0x10
      - series: linode_node_ccm_nodes{pod="b",state="refused",reason="AddressInUse"}
        values: 0x6 1x10
      - series: linode_node_ccm_nodes{pod="a",state="ignored",reason="ForeignProviderID"}
        values: 1x17
    alert_rule_test:
      - {alertname: LinodeNodeCCMNodesRefused, eval_time: 5m, exp_alerts: []}
      - alertname: LinodeNodeCCMNodesRefused
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, reason: AddressInUse}
            exp_annotations:
              summary: Nodes are refused with AddressInUse. Run linode-node-ccm plan to list them.

  # A burst that clears is quiet.
  - interval: 1m
    input_series:
      - series: linode_node_ccm_nodes{state="pending"}
        values: 200x5 0x10 1x20
      - series: linode_node_ccm_nodes{state="initialized"}
        values: 3x37
    alert_rule_test:
      - {alertname: LinodeNodeCCMNodesPending, eval_time: 16m, exp_alerts: []}
      - alertname: LinodeNodeCCMNodesPending
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Nodes have been waiting for 15 minutes. Check their Events and the Linode request budget.

  # Only a reason that holds a Node fires.
  - interval: 1m
    input_series:
      - series: linode_node_ccm_deletions_blocked{reason="a"}
        values: 2x40
      - series: linode_node_ccm_deletions_blocked{reason="b"}
        values: 0x40
    alert_rule_test:
      - {alertname: LinodeNodeCCMDeletionsBlocked, eval_time: 20m, exp_alerts: []}
      - alertname: LinodeNodeCCMDeletionsBlocked
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning, reason: a}
            exp_annotations:
              summary: Nodes whose instance seems gone are kept (a). See their DeletionBlocked Events.

  # A 404 is an answer, not a failure.
  - interval: 1m
    input_series:
      - series: linode_node_ccm_linode_requests_total{outcome="not_found"}
        values: 0+10x60
      - series: linode_node_ccm_linode_requests_total{outcome="error"}
        values: 0x25 0+50x35
    alert_rule_test:
      - {alertname: LinodeNodeCCMRequestsFailing, eval_time: 25m, exp_alerts: []}
      - alertname: LinodeNodeCCMRequestsFailing
        eval_time: 55m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Most Linode requests fail or are throttled. Nodes keep their addresses, but new ones wait.

  # The optional controllers: each alert is quiet at first, and for the states that are healthy.
  - interval: 1m
    input_series:
      - series: linode_node_ccm_pod_routes{state="unrouted"}
        values: 0x10 1x20
      - series: linode_node_ccm_pod_routes{state="pending"}
        values: 9x31
    alert_rule_test:
      - {alertname: LinodeNodeCCMNodesUnrouted, eval_time: 12m, exp_alerts: []}
      - alertname: LinodeNodeCCMNodesUnrouted
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: Pods on some Nodes have no VPC route. See those Nodes' NetworkUnavailable condition.

  - interval: 1m
    input_series:
      - series: linode_node_ccm_route_writes_stopped{pod="a"}
        values: 0x10 1x5
      - series: linode_node_ccm_route_writes_stopped{pod="b"}
        values: 0x16
    alert_rule_test:
      - {alertname: LinodeNodeCCMRouteWritesStopped, eval_time: 10m, exp_alerts: []}
      - alertname: LinodeNodeCCMRouteWritesStopped
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: A route write changed an interface's address or NAT, so route writes have stopped. Read the leader's log.

  - interval: 1m
    input_series:
      - series: linode_node_ccm_pod_cidr_waiting{reason="no_block_left"}
        values: 3x20
      - series: linode_node_ccm_pod_cidr_waiting{reason="no_ipv6_range"}
        values: 0x20
    alert_rule_test:
      - {alertname: LinodeNodeCCMPodCIDRsWaiting, eval_time: 5m, exp_alerts: []}
      - alertname: LinodeNodeCCMPodCIDRsWaiting
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, reason: no_block_left}
            exp_annotations:
              summary: Nodes have no pod CIDR (no_block_left). See their Events.

  - interval: 1m
    input_series:
      - series: linode_node_ccm_load_balancers{state="waiting"}
        values: 1x30
      - series: linode_node_ccm_load_balancers{state="deleting"}
        values: 2x3 0x27
      - series: linode_node_ccm_load_balancers{state="ready"}
        values: 5x30
    alert_rule_test:
      - {alertname: LinodeNodeCCMLoadBalancersStuck, eval_time: 10m, exp_alerts: []}
      - alertname: LinodeNodeCCMLoadBalancersStuck
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, state: waiting}
            exp_annotations:
              summary: LoadBalancer Services have been waiting for 15 minutes. See their Events.

  - interval: 1m
    input_series:
      - series: linode_node_ccm_load_balancers{state="degraded"}
        values: 1x40
      - series: linode_node_ccm_load_balancers{state="ready"}
        values: 5x40
    alert_rule_test:
      - {alertname: LinodeNodeCCMLoadBalancersDegraded, eval_time: 20m, exp_alerts: []}
      - alertname: LinodeNodeCCMLoadBalancersDegraded
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: NodeBalancers serve, but a setting or a write keeps failing. See their Services' Events.

  - interval: 1m
    input_series:
      - series: linode_node_ccm_serving_csrs_pending
        values: 50x2 0x8 1x40
    alert_rule_test:
      - {alertname: LinodeNodeCCMCertificatesPending, eval_time: 30m, exp_alerts: []}
      - alertname: LinodeNodeCCMCertificatesPending
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Kubelet serving certificates are not approved. See the Nodes' ServingCertificateNotApproved Events.
