apiVersion: v2
name: linode-node-ccm
description: Kubernetes node controller for Linode that verifies VLAN, VPC and kubelet addresses
type: application
version: 0.2.0
appVersion: "0.2.0"
