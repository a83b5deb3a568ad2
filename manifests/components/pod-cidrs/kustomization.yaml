# Gives each Node a pod CIDR. Add --cluster-cidr in your own patch.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [rbac.yaml]
patches:
  - target: {kind: DaemonSet, name: linode-node-ccm}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: "--allocate-node-cidrs=true"}
