# NodeBalancers and their firewalls, for LoadBalancer Services.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [rbac.yaml]
patches:
  - target: {kind: DaemonSet, name: linode-node-ccm}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: "--controllers=*,service"}
