# Publishes Node addresses on Services that ask for them.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [rbac.yaml]
patches:
  - target: {kind: DaemonSet, name: linode-node-ccm}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: "--controllers=*,service-addresses"}
