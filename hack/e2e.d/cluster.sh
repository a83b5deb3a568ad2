# shellcheck shell=bash
# A one-machine cluster as it is before any add-on: no CNI, no cluster DNS, no kube-proxy.

api_server=https://${vlan_ip:?}:6443
sandbox_image=localhost/sandbox:1

# kubeconfig NAME SUBJECT
kubeconfig() {
  issue "$1" "$2"
  cat >"${state:?}/$1.kubeconfig" <<EOF
apiVersion: v1
kind: Config
current-context: e2e
contexts: [{name: e2e, context: {cluster: e2e, user: e2e}}]
clusters: [{name: e2e, cluster: {server: "$api_server", certificate-authority: $state/ca.crt}}]
users: [{name: e2e, user: {client-certificate: $state/$1.crt, client-key: $state/$1.key}}]
EOF
}

start_api_server() {
  kubeconfig admin /O=system:masters/CN=admin
  export KUBECONFIG=$state/admin.kubeconfig KUBECACHEDIR=$state/kubectl-cache
  issue api-server /CN=kube-apiserver "IP:$vlan_ip"
  openssl genrsa -out "$state/service-accounts.key" 2048

  start etcd etcd --data-dir="$state/etcd"
  start kube-apiserver kube-apiserver --etcd-servers=http://127.0.0.1:2379 \
    --advertise-address="$vlan_ip" --service-cluster-ip-range=10.96.0.0/16,fd00:96::/112 \
    --tls-cert-file="$state/api-server.crt" --tls-private-key-file="$state/api-server.key" \
    --client-ca-file="$state/ca.crt" --authorization-mode=Node,RBAC --enable-admission-plugins=NodeRestriction \
    --service-account-issuer=https://kubernetes.default.svc \
    --service-account-key-file="$state/service-accounts.key" \
    --service-account-signing-key-file="$state/service-accounts.key" \
    --kubelet-client-certificate="$state/admin.crt" --kubelet-client-key="$state/admin.key" \
    --kubelet-certificate-authority="$state/ca.crt" --kubelet-preferred-address-types=InternalIP
  eventually "the API server is ready" kubectl get --raw /readyz
}

start_controllers() {
  start kube-controller-manager kube-controller-manager --kubeconfig="$KUBECONFIG" --leader-elect=false \
    --cluster-signing-cert-file="$state/ca.crt" --cluster-signing-key-file="$state/ca.key" \
    --secure-port=0 --cloud-provider=external --root-ca-file="$state/ca.crt" --flex-volume-plugin-dir="$state/volume-plugins"
  start kube-scheduler kube-scheduler --kubeconfig="$KUBECONFIG" --leader-elect=false --secure-port=0
}

start_containerd() {
  cat >"$state/containerd.toml" <<EOF
version = 2
[plugins."io.containerd.internal.v1.opt"]
  path = "$state/opt"
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "$sandbox_image"
  # These three let it run inside another container.
  restrict_oom_score_adj = true
  disable_apparmor = true
  disable_hugetlb_controller = true
  containerd.snapshotter = "native"
  cni.conf_dir = "$state/cni"
EOF
  start containerd containerd --config "$state/containerd.toml"
  eventually "containerd is ready" ctr version

  install -D "$(command -v busybox)" "$state/sandbox/sleep"
  hack/image.d/pack "$state/sandbox" "$sandbox_image" "$state/sandbox.tar" /sleep 86400
  import_image "$state/sandbox.tar"
}

# Enough for kubelet to report Ready. No pod here leaves the host's network, so the plugin never runs.
configure_cni() {
  # Written in place: containerd overlooks a file that is moved in.
  echo '{"cniVersion": "0.4.0", "name": "e2e", "plugins": [{"type": "loopback"}]}' >"$state/cni/e2e.conflist"
}

import_image() {
  ctr --namespace k8s.io images import --snapshotter native "$1" >>"${logs:?}/ctr.log"
}

start_kubelet() {
  kubeconfig kubelet "/O=system:nodes/CN=system:node:${node:?}"
  cat >"$state/kubelet.yaml" <<EOF
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {x509: {clientCAFile: $state/ca.crt}}
serverTLSBootstrap: true
registerWithTaints: [{key: node-role.kubernetes.io/control-plane, effect: NoSchedule}]
resolvConf: $state/resolv.conf
# Nothing answers here, as before CoreDNS runs.
clusterDNS: [10.96.0.10]
# How soon a changed Secret reaches a pod, and how often kubelet could overwrite the addresses.
syncFrequency: 3s
nodeStatusUpdateFrequency: 2s
nodeStatusReportFrequency: 2s
# The rest keeps kubelet's hands off the host.
cgroupsPerQOS: false
enforceNodeAllocatable: []
failSwapOn: false
makeIPTablesUtilChains: false
evictionHard: {memory.available: "0%"}
imageGCHighThresholdPercent: 100
oomScoreAdj: 0
volumePluginDir: $state/volume-plugins
EOF
  start kubelet kubelet --config="$state/kubelet.yaml" --kubeconfig="$state/kubelet.kubeconfig" \
    --cloud-provider=external --node-ip="$vlan_ip"
  # Kubelet may not give itself this label; kubeadm adds it in the same way.
  eventually "kubelet registers" kubectl label node "$node" node-role.kubernetes.io/control-plane=
}
