//! Whether RBAC lets each controller do its work. Access reviews are questions: the API server stores nothing.

use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec, SubjectAccessReview,
    SubjectAccessReviewSpec,
};
use kube::{Api, Client};

use super::Finding;
use crate::{commands::installation::Installation, kubernetes, settings::Settings};

const GRANT_IT: &str = "Add that to its role; the chart does so for each controller that its values turn on";

/// Verbs on a resource, which is written as kubectl does: `leases.coordination.k8s.io`, `nodes/status`.
#[derive(Clone, Copy)]
struct Rule<'a> {
    verbs: &'static [&'static str],
    resource: &'static str,
    /// `None` is every namespace.
    namespace: Option<&'a str>,
    name: Option<&'a str>,
}

const fn rule(verbs: &'static [&'static str], resource: &'static str) -> Rule<'static> {
    Rule { verbs, resource, namespace: None, name: None }
}

const FOLLOW: &[&str] = &["list", "watch"];
const READ_NODES: Rule = rule(FOLLOW, "nodes");
const WRITE_NODES: Rule = rule(&["patch"], "nodes");
const WRITE_NODE_STATUS: Rule = rule(&["patch"], "nodes/status");
const READ_SERVICES: Rule = rule(FOLLOW, "services");
const WRITE_SERVICE_STATUS: Rule = rule(&["patch"], "services/status");

fn rules_of(controller: &str) -> Vec<Rule<'static>> {
    let own = match controller {
        "cloud-node" => vec![WRITE_NODES, WRITE_NODE_STATUS],
        "cloud-node-lifecycle" => vec![rule(&["patch", "delete"], "nodes")],
        "service-addresses" => {
            vec![READ_SERVICES, WRITE_SERVICE_STATUS, rule(FOLLOW, "endpointslices.discovery.k8s.io")]
        }
        "serving-csr-approver" => vec![
            rule(FOLLOW, "certificatesigningrequests.certificates.k8s.io"),
            rule(&["patch"], "certificatesigningrequests.certificates.k8s.io/approval"),
            Rule { name: Some("kubernetes.io/kubelet-serving"), ..rule(&["approve"], "signers.certificates.k8s.io") },
        ],
        "service" => vec![READ_SERVICES, WRITE_SERVICE_STATUS],
        "route" => vec![WRITE_NODE_STATUS],
        _ => vec![WRITE_NODES],
    };
    [vec![READ_NODES], own].concat()
}

pub async fn check(kube: &Client, settings: &Settings, installation: Option<&Installation>) -> Vec<Finding> {
    if installation.is_some_and(|it| it.arguments().iter().any(|argument| argument.starts_with("--kubeconfig"))) {
        return vec![Finding::skip(
            "RBAC",
            "the pod has a --kubeconfig of its own; run doctor with that file and its flags",
        )];
    }
    let account =
        installation.map(|it| (&*it.name.namespace, it.pod.service_account_name.as_deref().unwrap_or("default")));
    let reviewer = Reviewer { kube, account };
    reviewer.check(settings).await.unwrap_or_else(|error| {
        vec![Finding::skip("RBAC", "access reviews cannot be made with your credentials").because(error)]
    })
}

struct Reviewer<'a> {
    kube: &'a Client,
    /// The namespace and name of the DaemonSet's service account. Without one, the question is about the caller.
    account: Option<(&'a str, &'a str)>,
}

impl Reviewer<'_> {
    async fn check(&self, settings: &Settings) -> Result<Vec<Finding>, kubernetes::Error> {
        let on = settings.rules.controllers;
        let mut findings = Vec::new();
        for controller in on.names() {
            let denied = self.denied(&rules_of(controller)).await?;
            findings.push(self.judge(controller, &denied, Finding::fail));
        }
        if let Some(lease) = &settings.lease {
            let create = Rule { namespace: Some(&lease.namespace), ..rule(&["create"], "leases.coordination.k8s.io") };
            let hold = Rule { verbs: &["get", "update"], name: Some(&lease.name), ..create };
            findings.push(self.judge("the Lease", &self.denied(&[create, hold]).await?, Finding::fail));
        }

        // A Node's Events are kept in "default", and a Service's in its own namespace. Either API will do.
        let namespace = if on.service || on.service_addresses { None } else { Some("default") };
        let mut denied = self.denied(&[Rule { namespace, ..rule(&["create"], "events.events.k8s.io") }]).await?;
        if !denied.is_empty() {
            denied = self.denied(&[Rule { namespace, ..rule(&["create"], "events") }]).await?;
        }
        findings.push(self.judge("Events", &denied, Finding::warn));
        if on.service {
            let denied = self.denied(&[rule(&["get"], "secrets")]).await?;
            findings.push(self.judge("https ports", &denied, Finding::warn));
        }
        Ok(findings)
    }

    fn judge(&self, purpose: &str, denied: &[String], trouble: fn(String, String, &'static str) -> Finding) -> Finding {
        let check = format!("RBAC for {purpose}");
        let who = if self.account.is_some() { "the DaemonSet's service account" } else { "the user of this command" };
        if denied.is_empty() {
            Finding::ok(check, format!("{who} has what it takes"))
        } else {
            trouble(check, format!("{who} may not {}", denied.join(", ")), GRANT_IT)
        }
    }

    /// Each as `VERB RESOURCE`.
    async fn denied(&self, rules: &[Rule<'_>]) -> Result<Vec<String>, kubernetes::Error> {
        let mut denied = Vec::new();
        for rule in rules {
            let (kind, subresource) = rule.resource.split_once('/').unwrap_or((rule.resource, ""));
            let (resource, group) = kind.split_once('.').unwrap_or((kind, ""));
            for &verb in rule.verbs {
                let attributes = ResourceAttributes {
                    verb: Some(verb.into()),
                    group: Some(group.into()),
                    resource: Some(resource.into()),
                    subresource: Some(subresource.into()),
                    namespace: rule.namespace.map(String::from),
                    name: rule.name.map(String::from),
                    ..Default::default()
                };
                if !self.allows(attributes).await? {
                    denied.push(format!("{verb} {}", rule.resource));
                }
            }
        }
        Ok(denied)
    }

    async fn allows(&self, attributes: ResourceAttributes) -> Result<bool, kubernetes::Error> {
        let resource_attributes = Some(attributes);
        let status = if let Some((namespace, name)) = self.account {
            let groups =
                ["system:authenticated", "system:serviceaccounts", &format!("system:serviceaccounts:{namespace}")];
            let spec = SubjectAccessReviewSpec {
                user: Some(format!("system:serviceaccount:{namespace}:{name}")),
                groups: Some(groups.map(String::from).into()),
                resource_attributes,
                ..Default::default()
            };
            let review = SubjectAccessReview { spec, ..Default::default() };
            kubernetes::call(Api::all(self.kube.clone()).create(&Default::default(), &review)).await?.status
        } else {
            let spec = SelfSubjectAccessReviewSpec { resource_attributes, ..Default::default() };
            let review = SelfSubjectAccessReview { spec, ..Default::default() };
            kubernetes::call(Api::all(self.kube.clone()).create(&Default::default(), &review)).await?.status
        };
        Ok(status.is_some_and(|status| status.allowed))
    }
}
