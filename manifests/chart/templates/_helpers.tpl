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

{{/* The value `controllers` as YAML, with what `wholeCCM` turns on. */}}
{{- define "linode-node-ccm.controllers" -}}
{{- $on := deepCopy .Values.controllers }}
{{- $hasVPC := or .Values.vpcNames .Values.vpcIDs }}
{{- if .Values.wholeCCM }}
{{- $_ := set $on "loadBalancers" true }}
{{- if and .Values.clusterCIDR $hasVPC }}{{ $_ := set $on "routes" true }}{{ end }}
{{- end }}
{{- if and $on.routes (not (and .Values.clusterCIDR $hasVPC)) }}
{{- fail "controllers.routes needs clusterCIDR, and vpcNames or vpcIDs" }}
{{- end }}
{{- if and $on.podCIDRs (not .Values.clusterCIDR) }}{{ fail "controllers.podCIDRs needs clusterCIDR" }}{{ end }}
{{- toYaml $on }}
{{- end }}

{{/* The address that the pod listens on from its start. With InternalIP, the controller adds that one later. */}}
{{- define "linode-node-ccm.host" -}}
{{ ternary "127.0.0.1" .Values.http.host (eq .Values.http.host "InternalIP") }}
{{- end }}
