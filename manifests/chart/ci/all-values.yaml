# Sets every value that becomes a flag, but for the names that exclude the IDs. hack/e2e installs it.
apiServer: https://10.0.0.5:6443
wholeCCM: true
controllers: {nodeLifecycle: false, serviceAddresses: true, servingCSRApprover: true, podCIDRs: true}
trustedNodeCIDRs: [100.64.0.0/10, "fd7a:115c:a1e0::/48"]
excludeNetworks: ["vlan:storage", ipv6]
excludeCIDRs: [192.0.2.0/24]
preferNetworks: ["vlan:cluster", private, public]
requireNetworks: ["vlan:cluster"]
ipFamilies: [IPv4, IPv6]
keepSecondaryAddresses: true
vpcIDs: [7, 12345678]
subnetIDs: [70]
linodeTagFilter: "team: a"
loggingFormat: json
clusterCIDR: 10.7.128.0/17
nodeCIDRMaskSizeIPv4: 25
nodeCIDRMaskSizeIPv6: 112
disableIPv6NodeCIDRAllocation: true
clusterName: production
nodeBalancerTags: [team-a, billing]
nodeBalancerPrefix: prod
defaultNBType: premium
enableIPv6ForLoadBalancers: true
enableIPv6ForNodeBalancerBackends: true
disableNodeBalancerVPCBackends: true
nodeBalancerBackendIPv4Subnet: 10.100.0.0/24
nodeBalancerBackendIPv4SubnetID: 23456789
tlsSecretNamespaces: [default]
http: {host: InternalIP}
extraArgs: [--node-deletion-grace=1m]
volumes: [{name: scratch, emptyDir: {}}]
volumeMounts: [{name: scratch, mountPath: /scratch}]
podLabels: {team: a}
podAnnotations: {prometheus.io/port: "10264"}
