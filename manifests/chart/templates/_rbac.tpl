{{/*
A role and its binding to the controller. Takes (list ROOT NAME NAMESPACE RULES); an empty NAMESPACE means the cluster.
*/}}
{{- define "linode-node-ccm.grant" -}}
{{- $root := index . 0 }}
{{- $name := index . 1 }}
{{- $namespace := index . 2 }}
{{- $rules := index . 3 }}
{{- $kind := ternary "ClusterRole" "Role" (empty $namespace) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ $name }}
  {{- with $namespace }}
  namespace: {{ . | quote }}
  {{- end }}
  labels:
    {{- include "linode-node-ccm.labels" $root | nindent 4 }}
rules:
  {{- include (printf "linode-node-ccm.rules.%s" $rules) $root | trim | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ $name }}
  {{- with $namespace }}
  namespace: {{ . | quote }}
  {{- end }}
  labels:
    {{- include "linode-node-ccm.labels" $root | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ $name }}
subjects:
  - kind: ServiceAccount
    name: linode-node-ccm
    namespace: {{ $root.Release.Namespace | quote }}
{{- end }}

{{- define "linode-node-ccm.rules.nodes" }}
{{- $on := include "linode-node-ccm.controllers" . | fromYaml }}
- apiGroups: [""]
  resources: [nodes]
{{- if $on.nodes }}
  verbs: [list, watch, patch{{ if $on.nodeLifecycle }}, delete{{ end }}]
- apiGroups: [""]
  resources: [nodes/status]
  verbs: [patch]
{{- else }}
  verbs: [list, watch]
{{- end }}
{{- end }}

{{- define "linode-node-ccm.rules.events" }}
- apiGroups: [events.k8s.io]
  resources: [events]
  verbs: [create]
{{- end }}

{{- define "linode-node-ccm.rules.lease" }}
{{- $on := include "linode-node-ccm.controllers" . | fromYaml }}
{{- $name := "linode-node-ccm" }}
{{- if and .Values.loadBalancerClass (not $on.nodes) }}{{ $name = "linode-node-ccm-service" }}{{ end }}
{{- include "linode-node-ccm.leaseRules" $name }}
{{- end }}

{{- define "linode-node-ccm.rules.shared-lease" }}
# The Go CCM's Lease, so that the two programs never do this job at once.
{{- include "linode-node-ccm.leaseRules" "cloud-controller-manager" }}
{{- end }}

{{- define "linode-node-ccm.leaseRules" }}
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [{{ . }}]
  verbs: [get, update]
# RBAC cannot limit create by name.
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create]
{{- end }}

{{- define "linode-node-ccm.rules.services" }}
- apiGroups: [""]
  resources: [services]
  verbs: [list, watch]
- apiGroups: [""]
  resources: [services/status]
  verbs: [patch]
# A Service's Events are kept in its own namespace.
{{- include "linode-node-ccm.rules.events" . }}
{{- end }}

{{- define "linode-node-ccm.rules.service-addresses" }}
{{- include "linode-node-ccm.rules.services" . }}
- apiGroups: [discovery.k8s.io]
  resources: [endpointslices]
  verbs: [list, watch]
{{- end }}

{{- define "linode-node-ccm.rules.tls-secrets" }}
# For ports that name a tls-secret-name.
- apiGroups: [""]
  resources: [secrets]
  verbs: [get]
{{- end }}

{{- define "linode-node-ccm.rules.serving-csr-approver" }}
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
{{- end }}
