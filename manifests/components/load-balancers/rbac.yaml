# Rendered from manifests/chart by hack/manifests. Edit the chart, not this file.
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: linode-node-ccm-load-balancers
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
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: linode-node-ccm-tls-secrets
  labels:
    app.kubernetes.io/name: linode-node-ccm
rules:
  # For ports that name a tls-secret-name.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: linode-node-ccm-load-balancers
  labels:
    app.kubernetes.io/name: linode-node-ccm
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: linode-node-ccm-load-balancers
subjects:
  - kind: ServiceAccount
    name: linode-node-ccm
    namespace: "kube-system"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: linode-node-ccm-tls-secrets
  labels:
    app.kubernetes.io/name: linode-node-ccm
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: linode-node-ccm-tls-secrets
subjects:
  - kind: ServiceAccount
    name: linode-node-ccm
    namespace: "kube-system"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: linode-node-ccm-load-balancers-lease
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: linode-node-ccm
rules:
  # The Go CCM's Lease, so that the two programs never do this job at once.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [cloud-controller-manager]
    verbs: [get, update]
  # RBAC cannot limit create by name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: linode-node-ccm-load-balancers-lease
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: linode-node-ccm
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: linode-node-ccm-load-balancers-lease
subjects:
  - kind: ServiceAccount
    name: linode-node-ccm
    namespace: "kube-system"
