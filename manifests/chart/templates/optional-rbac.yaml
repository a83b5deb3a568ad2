{{- /* No two controllers share an object, so that their kustomize components can be combined. */}}
{{- $on := include "linode-node-ccm.controllers" . | fromYaml }}

{{- if $on.serviceAddresses }}
{{- include "linode-node-ccm.grant" (list . "linode-node-ccm-service-addresses" "" "service-addresses") }}
{{- end }}

{{- if $on.servingCSRApprover }}
{{- include "linode-node-ccm.grant" (list . "linode-node-ccm-serving-csr-approver" "" "serving-csr-approver") }}
{{- end }}

{{- if $on.loadBalancers }}
{{- include "linode-node-ccm.grant" (list . "linode-node-ccm-load-balancers" "" "services") }}
{{- if not .Values.loadBalancerClass }}
{{- include "linode-node-ccm.grant" (list . "linode-node-ccm-load-balancers-lease" "kube-system" "shared-lease") }}
{{- end }}
{{- /* An upgrade with --reuse-values leaves a newer value unset, which must mean its default. */}}
{{- if ne (toString .Values.readTLSSecrets) "false" }}
{{- range .Values.tlsSecretNamespaces | default (list "") }}
{{- include "linode-node-ccm.grant" (list $ "linode-node-ccm-tls-secrets" . "tls-secrets") }}
{{- end }}
{{- else if .Values.tlsSecretNamespaces }}
{{- fail "readTLSSecrets is false, so tlsSecretNamespaces must be empty" }}
{{- end }}
{{- end }}

{{- if $on.routes }}
{{- include "linode-node-ccm.grant" (list . "linode-node-ccm-routes-lease" "kube-system" "shared-lease") }}
{{- end }}

{{- if $on.podCIDRs }}
{{- include "linode-node-ccm.grant" (list . "linode-node-ccm-pod-cidrs-lease" "kube-system" "shared-lease") }}
{{- end }}
