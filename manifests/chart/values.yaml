# No image is published: build one with hack/image or hack/Containerfile.
# The default is the name that hack/image gives it, for loading straight into containerd.
image:
  repository: localhost/linode-node-ccm
  # Empty means the chart's appVersion.
  tag: ""
  # sha256:..., to pin the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# An existing Secret in the release's namespace. The defaults name the Go CCM's.
secret:
  name: ccm-linode
  key: apiToken

# https://HOST:PORT of the API server, for clusters where the `kubernetes` Service does not work
# until a Node is initialized. HOST must be named in the API server's certificate.
apiServer: ""

# Takes the Go CCM's place: turns on controllers.loadBalancers, and controllers.routes too if clusterCIDR and a VPC
# are set. The token then needs write scopes.
wholeCCM: false

# Turns on controllers.loadBalancers for the Services of this class alone, and without the Go CCM's Lease. For a trial
# beside that program, also set controllers.nodes to false.
loadBalancerClass: ""

# Each adds its role only while it is on.
controllers:
  # Initializes Nodes and keeps their addresses. false turns off nodeLifecycle too, and no Node is written.
  nodes: true
  # Taints Nodes that are powered off and deletes those whose instance is gone.
  nodeLifecycle: true
  # Publishes Node addresses on Services that ask for them.
  serviceAddresses: false
  # Approves kubelet serving certificates whose names are verified.
  servingCSRApprover: false
  # The next three use the Go CCM's Lease: while that program runs, only one of the two does any work.
  # NodeBalancers and their firewalls, for LoadBalancer Services.
  loadBalancers: false
  # Routes each Node's pod CIDR in the VPC. Needs clusterCIDR, and vpcNames or vpcIDs.
  routes: false
  # Gives each Node a pod CIDR out of clusterCIDR. Leave it off if kube-controller-manager does that.
  podCIDRs: false

# Each of these is the flag of the same name.
trustedNodeCIDRs: []
excludeNetworks: []
excludeCIDRs: []
preferNetworks: []
requireNetworks: []
ipFamilies: []
keepSecondaryAddresses: false
vpcNames: []
vpcIDs: []
subnetNames: []
subnetIDs: []
linodeTagFilter: ""
loggingFormat: text

# The pod network and NodeBalancers, under the names of the Go CCM's chart. Empty or 0 means the flag's default.
clusterCIDR: ""
nodeCIDRMaskSizeIPv4: 0
nodeCIDRMaskSizeIPv6: 0
disableIPv6NodeCIDRAllocation: false
clusterName: ""
nodeBalancerTags: []
nodeBalancerPrefix: ""
defaultNBType: ""
enableIPv6ForLoadBalancers: false
enableIPv6ForNodeBalancerBackends: false
disableNodeBalancerVPCBackends: false
nodeBalancerBackendIPv4Subnet: ""
nodeBalancerBackendIPv4SubnetID: 0
nodeBalancerBackendIPv4SubnetName: ""

# Whether controllers.loadBalancers may read Secrets, which only https ports need. With false, the role covers none.
readTLSSecrets: true
# The namespaces in which it may. Empty means all.
tlsSecretNamespaces: []

# /healthz, /readyz and /metrics. InternalIP means 127.0.0.1, and /metrics on the Node's first InternalIP as well.
# The pod shares the host's network, so 0.0.0.0 and :: include its public addresses: firewall the port first.
http:
  host: 127.0.0.1
  port: 10264

# Objects for prometheus-operator.
monitoring:
  # Needs an http.host that is not loopback.
  podMonitor: false
  prometheusRule: false
  # Those by which your Prometheus selects them.
  labels: {}

extraArgs: []
env: []
volumes: []
volumeMounts: []
podLabels: {}
podAnnotations: {}

# There is no memory limit: use grows with the cluster, and no Node can join while the pod is down.
resources:
  requests:
    cpu: 10m
    memory: 48Mi

priorityClassName: system-node-critical

# The pod runs on every Node that has any of these labels, whatever its value.
controlPlaneLabels:
  - node-role.kubernetes.io/control-plane # kubeadm, k3s, RKE2
  - node-role.kubernetes.io/controlplane # RKE

# Narrows those Nodes. With `controlPlaneLabels: []`, it alone chooses them.
nodeSelector: {}

# Every taint: each distribution and CNI adds its own, and some stay until the Node is initialized.
tolerations:
  - operator: Exists
