# shellcheck shell=bash
# Turns fresh namespaces into a machine with a public interface, a VLAN, a resolver and a CA.

node=control-1
instance_id=101
public_ip=203.0.113.101 # The simulator derives it from the ID.
vlan_ip=10.0.0.5
vpc_ip=10.7.0.5
linode_host=api.linode.test
linode_ip=198.51.100.1
resolver_ip=198.51.100.53

# State lives on a tmpfs that only this mount namespace sees.
state=/run/e2e

# start NAME COMMAND...: runs a server until the namespace ends.
start() {
  "${@:2}" &>"${logs:?}/$1.log" &
}

set_up_state() {
  local directory
  # /var/lib holds the state of any kubelet or containerd that the host runs.
  for directory in /run /var/log /var/lib; do
    mount -t tmpfs -o mode=755 tmpfs "$directory"
  done
  mkdir -p "$state"
}

set_up_mounts() {
  local setting
  # A copy, because the Go CCM's pod mounts /etc/kubernetes, which would be created on the host.
  cp -a /etc "$state/etc"
  mount --bind "$state/etc" /etc
  # Kubelet writes these host-wide settings unless they already have the values that it wants.
  for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    echo "${setting#*=}" >"$state/${setting##*/}"
    mount --bind "$state/${setting##*/}" "/proc/sys/${setting%=*}"
  done
  has_cgroup_v2 || remount_cgroups
}

# A fresh mount is rooted at our own cgroup, which keeps containers within its limits.
remount_cgroups() {
  local hierarchies target type options
  hierarchies=$(findmnt --noheadings --raw --types cgroup,cgroup2 --output TARGET,FSTYPE,FS-OPTIONS)
  while read -r target type options; do
    umount "$target"
    mount -t "$type" -o "$options" "$type" "$target"
  done <<<"$hierarchies"
}

set_up_network() {
  hostname "$node"
  ip link set lo up
  add_interface eth0 "$public_ip/24"
  add_interface eth1 "$vlan_ip/24"
  ip route add default dev eth0
  # Stand-ins for hosts on the internet.
  ip address add "$linode_ip/32" dev lo
  ip address add "$resolver_ip/32" dev lo

  echo "nameserver $resolver_ip" >"$state/resolv.conf"
  start dnsmasq dnsmasq --no-daemon --conf-file=/dev/null --no-resolv --no-hosts --log-queries \
    --bind-interfaces --listen-address="$resolver_ip" --local=/#/ --host-record="$linode_host,$linode_ip"
}

# A veth pair, since not every kernel has dummy devices.
add_interface() {
  ip link add name "$1" type veth peer name "$1-peer"
  ip address add "$2" dev "$1"
  ip link set "$1" up
  ip link set "$1-peer" up
}

# certificate NAME SUBJECT [OPENSSL-FLAG...]: writes NAME.crt and NAME.key. Set key=rsa for an RSA key.
certificate() {
  local new_key=(-newkey ec -pkeyopt ec_paramgen_curve:P-256)
  [[ ${key-} != rsa ]] || new_key=(-newkey rsa:2048)
  openssl req -x509 "${new_key[@]}" -nodes -days 1 -subj "$2" \
    -keyout "$state/$1.key" -out "$state/$1.crt" "${@:3}" 2>>"$logs/openssl.log"
}

# issue NAME SUBJECT [ALTERNATIVE-NAMES]: a certificate signed by the CA, which is named "ca".
issue() {
  certificate "$1" "$2" -CA "$state/ca.crt" -CAkey "$state/ca.key" \
    -addext basicConstraints=CA:FALSE ${3:+-addext "subjectAltName=$3"}
}

set_up_machine() {
  set_up_state
  set_up_mounts
  set_up_network
  certificate ca /CN=e2e
}

# start_simulator SIMULATOR TOKEN [FLAG...]: sets linode_port.
start_simulator() {
  mkfifo "$state/orders"
  # Held open, or the simulator would see the pipe end after the first order.
  exec {orders}<>"$state/orders"
  start linode "$1" "$2" "$state/orders" "${@:3}"
  eventually "the simulator listens" grep -xE '[0-9]+' "$logs/linode.log"
  linode_port=$(head -1 "$logs/linode.log")
}

# tell_linode ORDER...: creates or deletes an instance.
tell_linode() { echo "$*" >&"$orders"; }

# start_linode SIMULATOR TOKEN: the simulator speaks plain HTTP, so socat puts TLS in front of it.
start_linode() {
  start_simulator "$1" "$2"
  tell_linode create "$instance_id" "$node" "$vlan_ip/24" "$vpc_ip"
  issue linode /CN=linode "DNS:$linode_host"
  start linode-tls socat \
    "OPENSSL-LISTEN:443,bind=$linode_ip,fork,reuseaddr,verify=0,cert=$state/linode.crt,key=$state/linode.key" \
    "TCP:127.0.0.1:$linode_port"
}
