apiVersion: v1
kind: ServiceAccount
metadata:
  name: linode-node-ccm
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "linode-node-ccm.labels" . | nindent 4 }}
{{- include "linode-node-ccm.grant" (list . "linode-node-ccm" "" "nodes") }}
{{- /* A Node has no namespace, so its Events are kept in "default". */}}
{{- include "linode-node-ccm.grant" (list . "linode-node-ccm-events" "default" "events") }}
{{- include "linode-node-ccm.grant" (list . "linode-node-ccm-lease" .Release.Namespace "lease") }}
