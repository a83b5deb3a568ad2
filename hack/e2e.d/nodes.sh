# shellcheck shell=bash
# Network namespaces that play Nodes, their pods and a client. The namespace around them is Linode's network, with the
# NodeBalancers and the API server.
#
#   client --- (here) --- bridge "public" --- node-N --- pod-N
#                     \-- bridge "vlan" -----/
#
# Each Node runs the real kube-proxy. The script does the work of kubelet, the CNI and the EndpointSlice controller.

inside=198.51.100.10
inside6=2001:db8:a::10
outside=192.0.2.66
outside6=2001:db8:b::66
# Backends see a NodeBalancer under this address.
balancer_source=192.168.255.1
last_node=6

# within NAMESPACE COMMAND...
within() { nsenter "--net=/run/netns/$1" "${@:2}"; }

# A new IPv6 address would be unusable for its first seconds.
skip_duplicate_detection='echo 0 >/proc/sys/net/ipv6/conf/default/accept_dad'
forward_packets='echo 1 >/proc/sys/net/ipv4/ip_forward; echo 1 >/proc/sys/net/ipv6/conf/all/forwarding'

add_namespace() {
  ip netns add "$1"
  within "$1" sh -c "$skip_duplicate_detection; ip link set lo up"
}

set_up_data_center() {
  sh -c "$skip_duplicate_detection"
  add_namespace client
  ip -batch - <<END
link set lo up
link add public up type bridge
address add 203.0.113.254/24 dev public
address add $balancer_source/17 dev public
address add 2001:db8::ffff/64 dev public
link add vlan up type bridge
address add ${vlan_ip:?}/24 dev vlan
link add client up type veth peer name eth0 netns client
address add fe80::1/64 dev client
route add $inside dev client
route add $outside dev client
route add $inside6 dev client
route add $outside6 dev client
END
  ip -netns client -batch - <<END
link set eth0 up
address add $inside dev eth0
address add $outside dev eth0
address add $inside6 dev eth0
address add $outside6 dev eth0
route add 0.0.0.0/0 dev eth0
route add ::/0 via fe80::1 dev eth0
END
}

# wire_node N: with the addresses that the simulator derives from the instance's ID.
wire_node() {
  local other
  add_namespace "node-$1"
  within "node-$1" sh -c "$forward_packets"
  ip link add "public-$1" up master public type veth peer name eth0 netns "node-$1"
  ip link add "vlan-$1" up master vlan type veth peer name eth1 netns "node-$1"
  ip -netns "node-$1" -batch - <<END
link set eth0 up
link set eth1 up
address add 203.0.113.$1/24 dev eth0
address add 192.168.130.$1/17 dev eth0
address add 2001:db8::$1/64 dev eth0
address add 10.0.0.1$1/24 dev eth1
route add 0.0.0.0/0 via 203.0.113.254
route add ::/0 via 2001:db8::ffff
END
  for ((other = 1; other <= last_node; other++)); do
    ((other != $1)) || continue
    ip -netns "node-$1" route add "10.244.$other.0/24" via "10.0.0.1$other"
    ip -netns "node-$1" route add "fd00:244:$other::/64" via "2001:db8::$other"
  done
}

# start_pod N: a web server that answers with its name and the client's address. Port 8081 takes the PROXY protocol.
start_pod() {
  add_namespace "pod-$1"
  ip -netns "node-$1" -batch - <<END
link add pod up type veth peer name eth0 netns pod-$1
address add 10.244.$1.1/24 dev pod
address add fd00:244:$1::1/64 dev pod
END
  ip -netns "pod-$1" -batch - <<END
link set eth0 up
address add 10.244.$1.2/24 dev eth0
address add fd00:244:$1::2/64 dev eth0
route add 0.0.0.0/0 via 10.244.$1.1
route add ::/0 via fd00:244:$1::1
END
  cat >"${state:?}/pod-$1.cfg" <<END
global
  nbthread 1
  maxconn 200
frontend web
  mode http
  timeout client 60s
  bind :::8080 v4v6
  bind :::8081 v4v6 accept-proxy
  http-request return status 200 content-type text/plain lf-string "pod-$1 %[src,regsub(^::ffff:,)]\n"
END
  start "pod-$1" within "pod-$1" haproxy -f "$state/pod-$1.cfg"
  eventually "pod-$1 answers" within "node-$1" curl --silent --show-error --fail "http://10.244.$1.2:8080"
}

# As kubelet registers it with --cloud-provider=external and --node-ip on the VLAN.
register_node() {
  quietly kubectl create --filename - <<END
apiVersion: v1
kind: Node
metadata:
  name: node-$1
  annotations: {alpha.kubernetes.io/provided-node-ip: 10.0.0.1$1}
spec:
  taints: [{key: ${uninitialized:?}, value: "true", effect: NoSchedule}]
status:
  conditions: [{type: Ready, status: "True"}]
  addresses: [{type: InternalIP, address: 10.0.0.1$1}, {type: Hostname, address: node-$1}]
END
}

provider_id() { kubectl get node "$1" --output jsonpath='{.spec.providerID}'; }

# In nftables mode, node ports open only on the first InternalIP unless --nodeport-addresses says otherwise. Here that
# is the VLAN's, which no NodeBalancer reaches. The last two flags keep kube-proxy's hands off the host.
start_kube_proxy() {
  start "kube-proxy-$1" within "node-$1" kube-proxy --kubeconfig="$KUBECONFIG" --hostname-override="node-$1" \
    --proxy-mode=nftables --nodeport-addresses=0.0.0.0/0,::/0 --cluster-cidr=10.244.0.0/16,fd00:244::/32 \
    --conntrack-max-per-core=0 --oom-score-adj=0
}

# The Node is a backend before its kube-proxy runs, as in a real cluster.
add_node() {
  tell_linode create "$1" "node-$1" "10.0.0.1$1/24"
  wire_node "$1"
  register_node "$1"
  eventually "node-$1 is initialized" prints "linode://$1" provider_id "node-$1"
  start_kube_proxy "$1"
  start_pod "$1"
}

# destroy_node N: whatever still goes there is lost.
destroy_node() {
  ip link delete "public-$1"
  ip link delete "vlan-$1"
  # One of kube-proxy's short-lived children may have ended already.
  { ip netns pids "node-$1" && ip netns pids "pod-$1"; } | xargs kill 2>/dev/null || true
  tell_linode delete "$1"
}

# endpoint_slice SERVICE FAMILY PORT N...: the pods of those Nodes.
endpoint_slice() {
  local number address endpoints=()
  for number in "${@:4}"; do
    address=10.244.$number.2
    [[ $2 == IPv4 ]] || address=fd00:244:$number::2
    endpoints+=("{addresses: [\"$address\"], nodeName: node-$number, conditions: {ready: true}},")
  done
  cat <<END
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: $1, labels: {kubernetes.io/service-name: $1}}
addressType: $2
ports: [{name: "", port: $3}]
endpoints: [${endpoints[*]}]
END
}

# pods_known_to N: the numbers of the pods that this Node's kube-proxy sends to. Unused chains linger, empty.
pods_known_to() {
  within "node-$1" nft list ruleset | grep -w dnat | grep -oE '(10\.244\.[0-9]\.|fd00:244:[0-9]::)2' |
    sed -E 's/.*244.([0-9]).*/\1/' | sort -u | paste -sd ' '
}
