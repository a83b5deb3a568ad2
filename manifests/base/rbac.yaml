# Rendered from manifests/chart by hack/manifests. Edit the chart, not this file.
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: linode-node-ccm
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: linode-node-ccm
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: linode-node-ccm
  labels:
    app.kubernetes.io/name: linode-node-ccm
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch, patch, delete]
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: linode-node-ccm
  labels:
    app.kubernetes.io/name: linode-node-ccm
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: linode-node-ccm
subjects:
  - kind: ServiceAccount
    name: linode-node-ccm
    namespace: "kube-system"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: linode-node-ccm-events
  namespace: "default"
  labels:
    app.kubernetes.io/name: linode-node-ccm
rules:
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: linode-node-ccm-lease
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: linode-node-ccm
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [linode-node-ccm]
    verbs: [get, update]
  # RBAC cannot limit create by name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: linode-node-ccm-events
  namespace: "default"
  labels:
    app.kubernetes.io/name: linode-node-ccm
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: linode-node-ccm-events
subjects:
  - kind: ServiceAccount
    name: linode-node-ccm
    namespace: "kube-system"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: linode-node-ccm-lease
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: linode-node-ccm
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: linode-node-ccm-lease
subjects:
  - kind: ServiceAccount
    name: linode-node-ccm
    namespace: "kube-system"
