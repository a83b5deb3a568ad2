{{- $probeHost := ternary "::1" "127.0.0.1" (contains ":" .Values.http.host) -}}
{{- $env := .Values.env | default list -}}
{{- /* Not status.hostIP: kubelet starts no container that asks for it until the Node has an address. */ -}}
{{- if eq .Values.http.host "InternalIP" -}}
{{- $env = append $env (dict "name" "METRICS_NODE" "valueFrom" (dict "fieldRef" (dict "fieldPath" "spec.nodeName"))) -}}
{{- end -}}
{{- if not (or .Values.controlPlaneLabels .Values.nodeSelector) -}}
{{- fail "without controlPlaneLabels the pod and its token would be on every Node: set nodeSelector" -}}
{{- end -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: linode-node-ccm
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "linode-node-ccm.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "linode-node-ccm.labels" . | nindent 6 }}
  # A release that crashes soon after it starts stops the rollout at the first Node.
  minReadySeconds: 5
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      # The old pod holds the host port, so it must stop before the new one starts.
      maxSurge: 0
      # An old pod that is not ready is replaced whatever this allows, so a refused token blocks no fix.
      maxUnavailable: 1
  template:
    metadata:
      labels:
        {{- merge (include "linode-node-ccm.labels" . | fromYaml) (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: linode-node-ccm
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ . | quote }}
      {{- end }}
      # The CNI and cluster DNS wait for this controller, so it uses the host's network and resolver.
      hostNetwork: true
      dnsPolicy: Default
      enableServiceLinks: false
      {{- with .Values.nodeSelector }}
      nodeSelector:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.controlPlaneLabels }}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              {{- range . }}
              - matchExpressions:
                  - key: {{ . | quote }}
                    operator: Exists
              {{- end }}
      {{- end }}
      {{- with .Values.tolerations }}
      tolerations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: controller
          image: {{ include "linode-node-ccm.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            {{- include "linode-node-ccm.args" . | nindent 12 }}
          {{- with $env }}
          env:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - name: http
              containerPort: {{ .Values.http.port }}
              hostPort: {{ .Values.http.port }}
          # The probes name a host because the pod has no IP until its Node has an address.
          livenessProbe:
            httpGet:
              host: {{ $probeHost | quote }}
              port: http
              path: /healthz
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet:
              host: {{ $probeHost | quote }}
              port: http
              path: /readyz
            periodSeconds: 5
            timeoutSeconds: 5
          {{- with .Values.resources }}
          resources:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          # `kubectl logs` may not reach a Node that has no address; `kubectl describe` shows this.
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            # The whole directory: kubelet does not refresh a subPath when the Secret changes.
            - name: linode-token
              mountPath: /var/run/secrets/linode
              readOnly: true
            {{- with .Values.volumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: linode-token
          secret:
            secretName: {{ .Values.secret.name | quote }}
            defaultMode: 288 # 0440
            items:
              - key: {{ .Values.secret.key | quote }}
                path: api-token
        {{- with .Values.volumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
