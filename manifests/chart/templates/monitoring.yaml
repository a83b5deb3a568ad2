{{- $monitoring := .Values.monitoring | default dict }}
{{- $labels := merge (include "linode-node-ccm.labels" . | fromYaml) ($monitoring.labels | default dict) }}

{{- if $monitoring.podMonitor }}
{{- if has .Values.http.host (list "127.0.0.1" "::1") }}
{{- fail "monitoring.podMonitor cannot scrape a loopback address: set http.host=InternalIP" }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: linode-node-ccm
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- toYaml $labels | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "linode-node-ccm.labels" . | nindent 6 }}
  podMetricsEndpoints:
    - port: http
      # Otherwise the target's own `endpoint` label displaces that of linode_requests_total.
      honorLabels: true
{{- end }}

{{- if $monitoring.prometheusRule }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: linode-node-ccm
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- toYaml $labels | nindent 4 }}
spec:
  {{- .Files.Get "alerts.yaml" | fromYaml | toYaml | nindent 2 }}
{{- end }}
