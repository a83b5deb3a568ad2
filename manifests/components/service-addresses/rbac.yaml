# Rendered from manifests/chart by hack/manifests. Edit the chart, not this file.
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: linode-node-ccm-service-addresses
  labels:
    app.kubernetes.io/name: linode-node-ccm
rules:
  - apiGroups: [""]
    resources: [services]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [services/status]
    verbs: [patch]
  # A Service's Events are kept in its own namespace.
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: linode-node-ccm-service-addresses
  labels:
    app.kubernetes.io/name: linode-node-ccm
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: linode-node-ccm-service-addresses
subjects:
  - kind: ServiceAccount
    name: linode-node-ccm
    namespace: "kube-system"
