# shellcheck shell=bash
# Three ways to put the image in the cluster.

# One CA signs everything here, and every pod is given its certificate.
linode_ca=/var/run/secrets/kubernetes.io/serviceaccount/ca.crt

# set_token SECRET TOKEN
set_token() {
  system create secret generic "$1" --from-literal=apiToken="$2" --dry-run=client --output yaml | system apply --filename -
}

# install_manifests SECRET CA-FILE [COMPONENT]: applies the shipped manifests under an overlay like docs/install.md's.
install_manifests() {
  cp -r manifests/base manifests/components "${state:?}/"
  cat >"$state/kustomization.yaml" <<EOF
resources: [base]
components: [${3:+components/$3}]
patches:
  - target: {kind: DaemonSet, name: linode-node-ccm}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: "--master=${api_server:?}"}
      - {op: replace, path: /spec/template/spec/volumes/0/secret/secretName, value: $1}
      - op: add
        path: /spec/template/spec/containers/0/env
        value: [{name: LINODE_URL, value: "https://${linode_host:?}"}, {name: LINODE_CA, value: "$2"}]
EOF
  kubectl apply --kustomize "$state"
}

# install_chart SECRET
install_chart() {
  helm install linode-node-ccm manifests/chart --namespace kube-system \
    --values manifests/chart/ci/all-values.yaml --values - <<EOF
apiServer: $api_server
secret: {name: $1}
env: [{name: LINODE_URL, value: "https://$linode_host"}, {name: LINODE_CA, value: $linode_ca}]
EOF
}

# install_as_go_ccm [HELM-FLAG...]: our image under a stand-in for the Go CCM's chart, with values like Cluster API's.
install_as_go_ccm() {
  local version
  version=$(awk '$1 == "version:" { print $2 }' manifests/chart/Chart.yaml)
  # The pod can trust the simulator only through its host path.
  install -D -m 644 "$state/ca.crt" /etc/kubernetes/e2e/ca.crt
  helm upgrade --install ccm-linode tests/fixtures/go-ccm --namespace kube-system "$@" --values - <<EOF
image: {repository: localhost/linode-node-ccm, tag: "$version", pullPolicy: Never}
apiToken: ${token:?}
secretRef: {name: linode-token-region}
k8sServiceHost: ${vlan_ip:?}
k8sServicePort: 6443
readinessProbe: {tcpSocket: {port: 10253}, periodSeconds: 1}
env:
  - {name: LINODE_URL, value: "https://$linode_host"}
  - {name: LINODE_API_VERSION, value: v4beta}
  - {name: SSL_CERT_DIR, value: /etc/kubernetes/e2e}
EOF
}
