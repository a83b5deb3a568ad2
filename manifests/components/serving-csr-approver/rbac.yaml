# Rendered from manifests/chart by hack/manifests. Edit the chart, not this file.
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: linode-node-ccm-serving-csr-approver
  labels:
    app.kubernetes.io/name: linode-node-ccm
rules:
  - apiGroups: [certificates.k8s.io]
    resources: [certificatesigningrequests]
    verbs: [list, watch]
  - apiGroups: [certificates.k8s.io]
    resources: [certificatesigningrequests/approval]
    verbs: [patch]
  - apiGroups: [certificates.k8s.io]
    resources: [signers]
    resourceNames: [kubernetes.io/kubelet-serving]
    verbs: [approve]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: linode-node-ccm-serving-csr-approver
  labels:
    app.kubernetes.io/name: linode-node-ccm
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: linode-node-ccm-serving-csr-approver
subjects:
  - kind: ServiceAccount
    name: linode-node-ccm
    namespace: "kube-system"
