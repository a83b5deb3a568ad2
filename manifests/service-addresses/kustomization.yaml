# The base with one component. To keep your own image and flags, list the component in your own kustomization instead.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../base]
components: [../components/service-addresses]
