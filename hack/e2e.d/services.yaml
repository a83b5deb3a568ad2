# The Services of hack/e2e.d/traffic, which writes their EndpointSlices.
apiVersion: v1
kind: Service
metadata:
  name: tcp
spec:
  type: LoadBalancer
  ports: [{port: 80}]
---
apiVersion: v1
kind: Service
metadata:
  name: https
  annotations:
    service.beta.kubernetes.io/linode-loadbalancer-port-443: '{"protocol": "https", "tls-secret-name": "web-tls"}'
    service.beta.kubernetes.io/linode-loadbalancer-check-type: http
spec:
  type: LoadBalancer
  ports: [{port: 443}]
---
apiVersion: v1
kind: Service
metadata:
  name: proxy
  annotations:
    service.beta.kubernetes.io/linode-loadbalancer-default-proxy-protocol: v2
spec:
  type: LoadBalancer
  ports: [{port: 80}]
---
apiVersion: v1
kind: Service
metadata:
  name: ipv6
spec:
  type: LoadBalancer
  ipFamilies: [IPv6]
  ports: [{port: 80}]
---
apiVersion: v1
kind: Service
metadata:
  name: local
spec:
  type: LoadBalancer
  externalTrafficPolicy: Local
  ports: [{port: 80}]
---
apiVersion: v1
kind: Service
metadata:
  name: guarded
  annotations:
    service.beta.kubernetes.io/linode-loadbalancer-enable-ipv6-ingress: "true"
spec:
  type: LoadBalancer
  loadBalancerSourceRanges: [198.51.100.0/24, "2001:db8:a::/48"]
  ports: [{port: 80}]
