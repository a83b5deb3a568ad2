# Routes each Node's pod CIDR in the VPC. Add --cluster-cidr, and --vpc-names or --vpc-ids, in your own patch.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [rbac.yaml]
patches:
  - target: {kind: DaemonSet, name: linode-node-ccm}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: "--enable-route-controller=true"}
