{{- /*
`helm upgrade --reuse-values` keeps the older chart's defaults, so any value that 0.1.0 lacked may be missing here.
*/}}

{{- define "linode-node-ccm.labels" -}}
app.kubernetes.io/name: linode-node-ccm
{{- end }}

{{- define "linode-node-ccm.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- with .Values.image.digest }}@{{ . }}{{ end }}
{{- end }}

{{/* The value `controllers` as YAML, with what `wholeCCM` and `loadBalancerClass` turn on. */}}
{{- define "linode-node-ccm.controllers" -}}
{{- $on := deepCopy .Values.controllers }}
{{- $hasVPC := or .Values.vpcNames .Values.vpcIDs }}
{{- $_ := set $on "nodes" (ne (toString $on.nodes) "false") }}
{{- if not $on.nodes }}{{ $_ := set $on "nodeLifecycle" false }}{{ end }}
{{- if .Values.loadBalancerClass }}{{ $_ := set $on "loadBalancers" true }}{{ end }}
{{- if .Values.wholeCCM }}
{{- $_ := set $on "loadBalancers" true }}
{{- if and .Values.clusterCIDR $hasVPC }}{{ $_ := set $on "routes" true }}{{ end }}
{{- end }}
{{- if and $on.routes (not (and .Values.clusterCIDR $hasVPC)) }}
{{- fail "controllers.routes needs clusterCIDR, and vpcNames or vpcIDs" }}
{{- end }}
{{- if and $on.podCIDRs (not .Values.clusterCIDR) }}{{ fail "controllers.podCIDRs needs clusterCIDR" }}{{ end }}
{{- if and (not $on.nodes) (or $on.routes $on.podCIDRs) }}
{{- fail "routes and pod CIDRs write to Nodes, so they need controllers.nodes" }}
{{- end }}
{{- toYaml $on }}
{{- end }}

{{/* The address that the pod listens on from its start. With InternalIP, the controller adds that one later. */}}
{{- define "linode-node-ccm.host" -}}
{{ ternary "127.0.0.1" .Values.http.host (eq .Values.http.host "InternalIP") }}
{{- end }}
