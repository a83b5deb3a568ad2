//! Flags and variables of the Go CCM that mean nothing here. Each is accepted, so that its pod spec needs no edit, and
//! gets one log line that says why.

use clap::{Arg, ArgAction, ArgMatches, Command};

use super::Environment;

/// Settings that have no effect for the same reason.
struct Group {
    why: &'static str,
    /// Flags that take a value.
    flags: &'static [&'static str],
    /// Go's booleans, which take a value only after `=`.
    switches: &'static [&'static str],
    variables: &'static [&'static str],
}

const NONE: Group = Group { why: "", flags: &[], switches: &[], variables: &[] };

const GROUPS: &[Group] = &[
    Group {
        why: "nothing is served over HTTPS; health and metrics are at --http-address",
        flags: &[
            "authentication-kubeconfig",
            "authentication-token-webhook-cache-ttl",
            "authorization-always-allow-paths",
            "authorization-kubeconfig",
            "authorization-webhook-cache-authorized-ttl",
            "authorization-webhook-cache-unauthorized-ttl",
            "cert-dir",
            "client-ca-file",
            "http2-max-streams-per-connection",
            "requestheader-allowed-names",
            "requestheader-client-ca-file",
            "requestheader-extra-headers-prefix",
            "requestheader-group-headers",
            "requestheader-username-headers",
            "tls-cert-file",
            "tls-cipher-suites",
            "tls-min-version",
            "tls-private-key-file",
            "tls-sni-cert-key",
        ],
        switches: &[
            "authentication-skip-lookup",
            "authentication-tolerate-lookup-failure",
            "contention-profiling",
            "disable-http2-serving",
            "permit-address-sharing",
            "permit-port-sharing",
            "profiling",
        ],
        ..NONE
    },
    Group {
        why: "it set the plain HTTP port of early Go CCM releases; health and metrics are at --http-address",
        flags: &["port"],
        ..NONE
    },
    Group {
        why: "there are no webhooks",
        flags: &[
            "webhook-bind-address",
            "webhook-cert-dir",
            "webhook-secure-port",
            "webhook-tls-cert-file",
            "webhook-tls-private-key-file",
            "webhooks",
        ],
        ..NONE
    },
    Group {
        why: "work starts when a Node, a Service or the Linode account changes, not on a timer",
        flags: &[
            "controller-start-interval",
            "min-resync-period",
            "node-monitor-period",
            "node-sync-period",
            "route-reconciliation-period",
        ],
        ..NONE
    },
    Group {
        why: "Linode's event feed keeps the cache current, and --node-status-update-frequency paces the listings",
        variables: &[
            "K8S_NODECACHE_TTL",
            "LINODE_INSTANCE_CACHE_TTL",
            "LINODE_METADATA_TTL",
            "LINODE_ROUTES_CACHE_TTL_SECONDS",
        ],
        ..NONE
    },
    Group {
        why: "requests are paced by --concurrent-node-syncs and by the limits that each API reports",
        flags: &["concurrent-service-syncs", "kube-api-burst", "kube-api-content-type", "kube-api-qps"],
        ..NONE
    },
    Group {
        why: "every load balancer is a NodeBalancer, as in the Go CCM since it dropped Cilium BGP",
        flags: &["bgp-node-selector", "ip-holder-suffix"],
        ..NONE
    },
    Group {
        why: "the token is always watched: /readyz and the metrics show when Linode refuses it",
        switches: &["enable-token-health-checker"],
        ..NONE
    },
    Group {
        why: "the token file is checked for a change every second",
        variables: &["LINODE_API_TOKEN_CACHE_TTL_SECONDS"],
        ..NONE
    },
    Group {
        why: "logs go to stderr, and --v=4 adds each Linode request, without its headers or body",
        flags: &["log-flush-frequency", "stderrthreshold", "vmodule"],
        switches: &["linodego-debug", "logtostderr"],
        variables: &["LINODE_DEBUG"],
    },
    Group {
        why: "errors go to the log and to Events, never to Sentry",
        variables: &["SENTRY_DSN", "SENTRY_ENVIRONMENT", "SENTRY_RELEASE"],
        ..NONE
    },
    Group {
        why: "every controller works under the pod's own service account",
        switches: &["use-service-account-credentials"],
        ..NONE
    },
    Group {
        why: "it configures a part of Kubernetes' cloud-provider library that has no counterpart here",
        flags: &[
            "cidr-allocator-type",
            "cloud-config",
            "external-cloud-volume-plugin",
            "feature-gates",
            "leader-migration-config",
        ],
        switches: &["allow-untagged-cloud", "enable-leader-migration"],
        ..NONE
    },
];

/// The names of those flags that were given.
#[derive(Debug)]
pub(super) struct InertFlags(Vec<&'static str>);

impl InertFlags {
    /// Values are left out: some, such as a Sentry DSN, are secret.
    pub(super) fn notes(&self, environment: &Environment) -> Vec<String> {
        let mut notes = Vec::new();
        for group in GROUPS {
            for flag in group.flags.iter().chain(group.switches).filter(|flag| self.0.contains(flag)) {
                notes.push(format!("--{flag} has no effect: {}", group.why));
            }
            for variable in group.variables.iter().filter(|variable| environment.get(variable).is_some()) {
                notes.push(format!("{variable} has no effect: {}", group.why));
            }
        }
        notes
    }
}

impl clap::Args for InertFlags {
    fn augment_args(mut command: Command) -> Command {
        let hidden = |name: &&'static str| Arg::new(name).long(name).hide(true).action(ArgAction::Append);
        for group in GROUPS {
            let switches = group.switches.iter().map(|name| hidden(name).num_args(0..=1).require_equals(true));
            command = command.args(group.flags.iter().map(hidden)).args(switches);
        }
        command
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for InertFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let names = GROUPS.iter().flat_map(|group| group.flags.iter().chain(group.switches));
        Ok(Self(names.copied().filter(|name| matches.contains_id(name)).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}
