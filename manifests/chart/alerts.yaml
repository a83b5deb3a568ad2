# Prometheus alert rules for one cluster. For prometheus-operator, this is a PrometheusRule's spec.
# Each rule aggregates over the pods, so that a change of leader does not reset it.
groups:
  - name: linode-node-ccm
    rules:
      - alert: LinodeNodeCCMNoLeader
        expr: absent(linode_node_ccm_leader == 1)
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: No linode-node-ccm pod leads, so new Nodes cannot join. Check the pods and that they are scraped.

      # NoLeader stays quiet while replicas take the Lease and give it up in turn.
      - alert: LinodeNodeCCMLeadersCutOff
        expr: sum by (cause) (increase(linode_node_ccm_handovers_total[15m])) > 2
        labels:
          severity: critical
        annotations:
          summary: Leaders keep giving up the Lease ({{ $labels.cause }}). Check the control plane's path to both APIs.

      - alert: LinodeNodeCCMTokenUnusable
        expr: max by (state) (linode_node_ccm_token_state{state=~"rejected|missing_scope"}) == 1
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: The Linode token's state is {{ $labels.state }}. Put a token with linodes:read_only in the Secret.

      - alert: LinodeNodeCCMNodesRefused
        expr: max by (reason) (linode_node_ccm_nodes{state="refused"}) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Nodes are refused with {{ $labels.reason }}. Run linode-node-ccm plan to list them.

      - alert: LinodeNodeCCMNodesPending
        expr: sum(linode_node_ccm_nodes{state="pending"}) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Nodes have been waiting for 15 minutes. Check their Events and the Linode request budget.

      - alert: LinodeNodeCCMDeletionsBlocked
        expr: max by (reason) (linode_node_ccm_deletions_blocked) > 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: Nodes whose instance seems gone are kept ({{ $labels.reason }}). See their DeletionBlocked Events.

      - alert: LinodeNodeCCMRequestsFailing
        expr: |
          sum(rate(linode_node_ccm_linode_requests_total{outcome=~"error|throttled"}[10m]))
            / sum(rate(linode_node_ccm_linode_requests_total[10m])) > 0.5
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Most Linode requests fail or are throttled. Nodes keep their addresses, but new ones wait.

      - alert: LinodeNodeCCMNodesUnrouted
        expr: max(linode_node_ccm_pod_routes{state="unrouted"}) > 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: Pods on some Nodes have no VPC route. See those Nodes' NetworkUnavailable condition.

      - alert: LinodeNodeCCMRouteWritesStopped
        expr: max(linode_node_ccm_route_writes_stopped) == 1
        labels:
          severity: critical
        annotations:
          summary: A route write changed an interface's address or NAT, so route writes have stopped. Read the leader's log.

      - alert: LinodeNodeCCMPodCIDRsWaiting
        expr: max by (reason) (linode_node_ccm_pod_cidr_waiting) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Nodes have no pod CIDR ({{ $labels.reason }}). See their Events.

      - alert: LinodeNodeCCMLoadBalancersStuck
        expr: max by (state) (linode_node_ccm_load_balancers{state=~"waiting|deleting"}) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: LoadBalancer Services have been {{ $labels.state }} for 15 minutes. See their Events.

      - alert: LinodeNodeCCMLoadBalancersDegraded
        expr: max(linode_node_ccm_load_balancers{state="degraded"}) > 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: NodeBalancers serve, but a setting or a write keeps failing. See their Services' Events.

      - alert: LinodeNodeCCMCertificatesPending
        expr: max(linode_node_ccm_serving_csrs_pending) > 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: Kubelet serving certificates are not approved. See the Nodes' ServingCertificateNotApproved Events.
