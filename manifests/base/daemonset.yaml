# Rendered from manifests/chart by hack/manifests. Edit the chart, not this file.
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: linode-node-ccm
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: linode-node-ccm
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: linode-node-ccm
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
        app.kubernetes.io/name: linode-node-ccm
    spec:
      serviceAccountName: linode-node-ccm
      priorityClassName: "system-node-critical"
      # The CNI and cluster DNS wait for this controller, so it uses the host's network and resolver.
      hostNetwork: true
      dnsPolicy: Default
      enableServiceLinks: false
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - key: "node-role.kubernetes.io/control-plane"
                    operator: Exists
              - matchExpressions:
                  - key: "node-role.kubernetes.io/controlplane"
                    operator: Exists
      tolerations:
        - operator: Exists
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: controller
          image: "localhost/linode-node-ccm:0.3.0"
          imagePullPolicy: IfNotPresent
          args:
            - --http-address=127.0.0.1:10264
            - --leader-elect-resource-namespace=kube-system
            - --logging-format=text
          ports:
            - name: http
              containerPort: 10264
              hostPort: 10264
          # The probes name a host because the pod has no IP until its Node has an address.
          livenessProbe:
            httpGet:
              host: "127.0.0.1"
              port: http
              path: /healthz
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet:
              host: "127.0.0.1"
              port: http
              path: /readyz
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests:
              cpu: 10m
              memory: 48Mi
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
      volumes:
        - name: linode-token
          secret:
            secretName: "ccm-linode"
            defaultMode: 288 # 0440
            items:
              - key: "apiToken"
                path: api-token
