apiVersion: v2
name: linode-node-ccm
description: Kubernetes cloud-controller-manager for Linode, with verified Node addresses, pod routes and NodeBalancers
type: application
version: 0.3.0
appVersion: "0.3.0"
