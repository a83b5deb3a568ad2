# shellcheck shell=bash
# What the checks look at.

uninitialized=node.cloudprovider.kubernetes.io/uninitialized

system() { kubectl --namespace kube-system "$@"; }
node_field() { kubectl get node "${node:?}" --output jsonpath="$1"; }
pod_field() { system get pods --selector app.kubernetes.io/name=linode-node-ccm --output jsonpath="{.items[*].$1}"; }
addresses() { node_field '{range .status.addresses[*]}{.type}={.address},{end}'; }
taint_effect() { node_field "{.spec.taints[?(@.key=='$uninitialized')].effect}"; }
metrics_at() { curl --silent --show-error --fail "http://$1:10264/metrics"; }
metric() { metrics_at 127.0.0.1 | awk -v name="linode_node_ccm_$1" '$1 == name { print $2 }'; }
condition() { node_field "{.status.conditions[?(@.type=='$1')].$2}"; }
heartbeat() { condition Ready lastHeartbeatTime; }
heartbeat_after() { [[ $(heartbeat) > $1 ]]; }
has_event() { kubectl get events --field-selector "involvedObject.name=${2-$node},reason=$1" --output name | grep .; }
has_log_line() { system logs daemonset/linode-node-ccm | grep "$1"; }
rolled_out() { system rollout status "daemonset/${1-linode-node-ccm}" --timeout=5s; }
pod_is_ready() { pod_field 'status.containerStatuses[0].ready'; }
scheduled_nodes() { pod_field spec.nodeName | tr ' ' '\n' | LC_ALL=C sort | paste -sd ' '; }
has_serving_request() { kubectl get csr --field-selector spec.signerName=kubernetes.io/kubelet-serving --output name | grep .; }
lease_holder() { system get lease "$1" --output jsonpath='{.spec.holderIdentity}' | grep .; }
load_balancer_ip() { kubectl get service web --output jsonpath='{.status.loadBalancer.ingress[0].ip}' | grep .; }
forbidden_requests() { system logs "daemonset/$1" | awk 'tolower($0) ~ /forbidden/'; }

# at_linode PATH JQ-FILTER
at_linode() {
  curl --silent --show-error --fail --header "Authorization: Bearer ${token:?}" \
    "http://127.0.0.1:${linode_port:?}/v4$1" | jq --raw-output "$2"
}

serving_certificate_names() {
  { openssl s_client -connect "${vlan_ip:?}:10250" </dev/null 2>/dev/null || true; } |
    openssl x509 -noout -ext subjectAltName | grep -oE '(DNS|Address):[^,]+' | cut -d : -f 2- | LC_ALL=C sort | paste -sd ' '
}

privileges() {
  local pid
  pid=$(ctr --namespace k8s.io tasks list |
    awk -v id="$(pod_field 'status.containerStatuses[0].containerID')" '"containerd://" $1 == id { print $2 }')
  awk '/^(Uid|CapBnd|NoNewPrivs|Seccomp):/ { printf "%s%s ", $1, $2 }' "/proc/$pid/status"
  awk '$5 == "/" { print "root:" substr($6, 1, 2) }' "/proc/$pid/mountinfo"
}
