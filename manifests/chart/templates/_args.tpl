{{/* The controller's flags, as a YAML list. */}}
{{- define "linode-node-ccm.args" -}}
{{- $values := .Values }}
{{- $on := include "linode-node-ccm.controllers" . | fromYaml }}
{{- $extraArgs := $values.extraArgs | default list }}

{{- $host := include "linode-node-ccm.host" . }}
{{- if contains ":" $host }}{{ $host = printf "[%s]" $host }}{{ end }}
{{- /* These three share the Go CCM's Lease, which is in kube-system wherever that program runs. */}}
{{- $leaseNamespace := .Release.Namespace }}
{{- $sharesLease := or (and $on.loadBalancers (not $values.loadBalancerClass)) $on.routes $on.podCIDRs }}
{{- if $sharesLease }}{{ $leaseNamespace = "kube-system" }}{{ end }}
{{- $args := list
  (printf "--http-address=%s:%d" $host (int $values.http.port))
  (printf "--leader-elect-resource-namespace=%s" $leaseNamespace) }}

{{- $controllers := list }}
{{- if not $on.nodes }}{{ $controllers = append $controllers "-cloud-node" }}{{ end }}
{{- if not $on.nodeLifecycle }}{{ $controllers = append $controllers "-cloud-node-lifecycle" }}{{ end }}
{{- if $on.serviceAddresses }}{{ $controllers = append $controllers "service-addresses" }}{{ end }}
{{- if $on.servingCSRApprover }}{{ $controllers = append $controllers "serving-csr-approver" }}{{ end }}
{{- if $on.loadBalancers }}
{{- $controllers = append $controllers "service" }}
{{- else if contains "--secure-port" (join " " $extraArgs) }}
{{- /* That flag would turn NodeBalancers on, without their role. */}}
{{- $controllers = append $controllers "-service" }}
{{- end }}
{{- if $controllers }}{{ $controllers = prepend $controllers "*" }}{{ end }}

{{- range $flag, $value := dict
  "allocate-node-cidrs" $on.podCIDRs
  "cluster-cidr" $values.clusterCIDR
  "cluster-name" $values.clusterName
  "controllers" (join "," $controllers)
  "default-nodebalancer-type" $values.defaultNBType
  "disable-ipv6-node-cidr-allocation" $values.disableIPv6NodeCIDRAllocation
  "disable-nodebalancer-vpc-backends" $values.disableNodeBalancerVPCBackends
  "enable-ipv6-for-loadbalancers" $values.enableIPv6ForLoadBalancers
  "enable-ipv6-for-nodebalancer-backends" $values.enableIPv6ForNodeBalancerBackends
  "enable-route-controller" $on.routes
  "exclude-cidrs" (join "," $values.excludeCIDRs)
  "exclude-networks" (join "," $values.excludeNetworks)
  "ip-families" (join "," $values.ipFamilies)
  "keep-secondary-addresses" $values.keepSecondaryAddresses
  "linode-tag-filter" $values.linodeTagFilter
  "load-balancer-class" $values.loadBalancerClass
  "logging-format" $values.loggingFormat
  "master" $values.apiServer
  "node-cidr-mask-size-ipv4" $values.nodeCIDRMaskSizeIPv4
  "node-cidr-mask-size-ipv6" $values.nodeCIDRMaskSizeIPv6
  "nodebalancer-backend-ipv4-subnet" $values.nodeBalancerBackendIPv4Subnet
  "nodebalancer-backend-ipv4-subnet-id" (int64 $values.nodeBalancerBackendIPv4SubnetID)
  "nodebalancer-backend-ipv4-subnet-name" $values.nodeBalancerBackendIPv4SubnetName
  "nodebalancer-prefix" $values.nodeBalancerPrefix
  "nodebalancer-tags" (join "," $values.nodeBalancerTags)
  "prefer-networks" (join "," $values.preferNetworks)
  "require-networks" (join "," $values.requireNetworks)
  "subnet-ids" (include "linode-node-ccm.ids" $values.subnetIDs)
  "subnet-names" (join "," $values.subnetNames)
  "trusted-node-cidrs" (join "," $values.trustedNodeCIDRs)
  "vpc-ids" (include "linode-node-ccm.ids" $values.vpcIDs)
  "vpc-names" (join "," $values.vpcNames) }}
{{- if $value }}{{ $args = append $args (printf "--%s=%v" $flag $value) }}{{ end }}
{{- end }}

{{- /* Roles and probes follow these flags, so they must come from the values. */}}
{{- range $extraArgs }}
{{- $fix := get (dict
  "--allocate-node-cidrs" "set controllers.podCIDRs"
  "--controllers" "set the values under controllers"
  "--enable-route-controller" "set controllers.routes"
  "--http-address" "set http.host and http.port"
  "--leader-elect-resource-name" "the roles allow only the default Lease"
  "--leader-elect-resource-namespace" "the roles allow only the default Lease"
  "--load-balancer-class" "set loadBalancerClass")
  (first (splitList "=" .)) }}
{{- if $fix }}{{ fail (printf "extraArgs cannot hold %s: %s" . $fix) }}{{ end }}
{{- end }}
{{- toYaml (concat $args $extraArgs) }}
{{- end }}

{{/* Helm reads numbers as floats, and would print an ID of a million or more with an exponent. */}}
{{- define "linode-node-ccm.ids" -}}
{{ range $index, $id := . }}{{ if $index }},{{ end }}{{ int64 $id }}{{ end }}
{{- end }}
