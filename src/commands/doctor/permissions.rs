//! Whether RBAC lets each controller do its work. Access reviews are questions: the API server stores nothing.

use std::collections::BTreeSet;

use k8s_openapi::api::{
    authorization::v1::{
        ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec, SubjectAccessReview,
        SubjectAccessReviewSpec,
    },
    coordination::v1::Lease,
};
use kube::{Api, Client};

use super::Finding;
use crate::{
    commands::installation::Installation,
    kubernetes::{self, LeaseSettings},
    load_balancers::kubernetes::balanced_service,
    load_balancers::rules::Desired,
    settings::Settings,
};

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

/// The namespace and name of each Secret that a port of a NodeBalancer needs.
async fn tls_secrets(kube: &Client, settings: &Settings) -> Result<BTreeSet<(String, String)>, kubernetes::Error> {
    let mut services = Vec::new();
    let keep = |service| services.extend(balanced_service(service, &settings.rules.load_balancers.class));
    kubernetes::list_all(kube, "/api/v1/services", Default::default(), keep).await?;
    let mut secrets = BTreeSet::new();
    for service in services.iter().filter(|service| service.is_ours() && service.wants_balancer) {
        for name in Desired::of(service, &settings.rules.load_balancers).secrets() {
            secrets.insert((service.namespace.clone(), name.to_owned()));
        }
    }
    Ok(secrets)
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
            findings.push(self.check_lease(lease).await?);
        }

        // A Node's Events are kept in "default", and a Service's in its own namespace. Either API will do.
        let namespace = if on.service || on.service_addresses { None } else { Some("default") };
        let mut denied = self.denied(&[Rule { namespace, ..rule(&["create"], "events.events.k8s.io") }]).await?;
        if !denied.is_empty() {
            denied = self.denied(&[Rule { namespace, ..rule(&["create"], "events") }]).await?;
        }
        findings.push(self.judge("Events", &denied, Finding::warn));
        if on.service {
            findings.push(self.check_secrets(settings).await?);
        }
        Ok(findings)
    }

    /// RBAC cannot limit `create` by name, so a careful administrator makes the Lease beforehand and leaves that out.
    async fn check_lease(&self, lease: &LeaseSettings) -> Result<Finding, kubernetes::Error> {
        let create = Rule { namespace: Some(&lease.namespace), ..rule(&["create"], "leases.coordination.k8s.io") };
        let mut rules = vec![Rule { verbs: &["get", "update"], name: Some(&lease.name), ..create }];
        let api = Api::<Lease>::namespaced(self.kube.clone(), &lease.namespace);
        let exists = kubernetes::call(api.get(&lease.name)).await.is_ok();
        if !exists {
            rules.push(create);
        }
        Ok(self.judge("the Lease", &self.denied(&rules).await?, Finding::fail))
    }

    /// The role may be narrowed to some namespaces, some names, or no Secrets. Only those that ports name are needed.
    async fn check_secrets(&self, settings: &Settings) -> Result<Finding, kubernetes::Error> {
        let any = rule(&["get"], "secrets");
        if self.denied(&[any]).await?.is_empty() {
            return Ok(self.judge("https ports", &[], Finding::warn));
        }
        let check = "RBAC for https ports";
        let named = match tls_secrets(self.kube, settings).await {
            Ok(named) => named,
            Err(error) => return Ok(Finding::skip(check, "the Services cannot be listed").because(error)),
        };
        let mut closed = Vec::new();
        for (namespace, name) in &named {
            if !self.denied(&[Rule { namespace: Some(namespace), name: Some(name), ..any }]).await?.is_empty() {
                closed.push(format!("{namespace}/{name}"));
            }
        }
        let who = self.who();
        if named.is_empty() {
            return Ok(Finding::ok(check, "the role's access to Secrets is narrowed, and no port names one"));
        }
        if closed.is_empty() {
            return Ok(Finding::ok(check, format!("{who} may get the {} Secret(s) that ports name", named.len())));
        }
        let detail = format!("{who} may not get {} of the {} Secret(s) that ports name", closed.len(), named.len());
        let fix = "Grant `get` on them; the chart's values are readTLSSecrets and tlsSecretNamespaces";
        Ok(Finding::warn(check, detail, fix).because(closed.join(", ")))
    }

    fn who(&self) -> &'static str {
        if self.account.is_some() { "the DaemonSet's service account" } else { "the user of this command" }
    }

    fn judge(&self, purpose: &str, denied: &[String], trouble: fn(String, String, &'static str) -> Finding) -> Finding {
        let check = format!("RBAC for {purpose}");
        let who = self.who();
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
