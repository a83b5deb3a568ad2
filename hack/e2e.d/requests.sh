# shellcheck shell=bash
# Requests through the NodeBalancers. A pod answers with its name and the address that it takes for the client's.

curl=(curl --silent --show-error --fail --globoff --max-time 30 --cacert "${state:?}/ca.crt" --header "Connection: close")

# published SERVICE PATTERN: the address in its status that matches.
published() {
  kubectl get service "$1" --output jsonpath='{range .status.loadBalancer.ingress[*]}{.ip}{"\n"}{end}' | grep -F "$2"
}
ipv4_of() { published "$1" .; }
ipv6_of() { published "$1" :; }

# ask SOURCE URL
ask() { within client "${curl[@]}" --interface "$1" "$2"; }

# answers FIELDS SOURCE URL: the distinct answers to 30 requests, none of which may fail. FIELDS is as for cut.
answers() {
  local urls=() replies
  while ((${#urls[@]} < 30)); do urls+=("$3"); done
  replies=$(within client "${curl[@]}" --fail-early --interface "$2" "${urls[@]}") || return
  cut -d ' ' -f "$1" <<<"$replies" | sort -u | paste -sd ' '
}
pods_behind() { answers 1 "$@"; }
source_seen() { answers 2 "$@"; }

# is_refused SOURCE URL: 7 is curl's status for a refused connection.
is_refused() {
  local status=0
  ask "$@" 2>&1 || status=$?
  ((status == 7))
}

# served_certificate IP:PORT
served_certificate() {
  within client openssl s_client -connect "$1" </dev/null 2>/dev/null | openssl x509 -noout -subject
}

# backends_up IPV4:PORT: the Nodes that pass the health checks of that port.
backends_up() {
  socat - "UNIX-CONNECT:$state/balancers/${1/:/-}.socket" <<<"show stat" |
    awk -F , '$2 ~ /^node-/ && $18 ~ /^UP/ { sub(/:.*/, "", $2); print $2 }' | sort | paste -sd ' '
}

# start_load NAME SOURCE URL: ten requests a second, each on a new connection and with a line in the log.
start_load() {
  within client "${curl[@]}" --no-globoff --rate 10/s --interface "$2" --output /dev/null \
    --write-out '%{stderr}%{http_code}\n' "$3/[1-1000000]" 2>"${logs:?}/load-$1.log" &
}

requests_in() { grep --count '^[0-9]' "$1" || true; }
has_more_requests() { (($(requests_in "$1") > $2)); }

# Returns once every load has ended the request that it is in now, and has made twenty more.
let_load_run() {
  local log
  local -A before
  for log in "$logs"/load-*.log; do before[$log]=$(requests_in "$log"); done
  for log in "$logs"/load-*.log; do
    eventually "the requests in $log go on" has_more_requests "$log" $((before[$log] + 20))
  done
}

# A line that is still being written does not count.
failed_requests() { grep --invert-match --extended-regexp '^(2|20|200)$' "$logs"/load-*.log | head || true; }
