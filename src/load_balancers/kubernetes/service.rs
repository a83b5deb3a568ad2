//! Services that have or want a NodeBalancer: what we read of them, and the one patch that we send.

#[cfg(test)]
mod tests;
mod traces;

use k8s_openapi::{api::core::v1 as core, jiff::Timestamp};
use kube::Client;
use serde_json::{Value, json};
use traces::{Message, Traces};

use crate::{
    kubernetes::{Error, Key, patch_version},
    load_balancers::{
        model::{ANNOTATION_PREFIX, Class, Duty, Ingress, Marks, PortKey, Service, ServicePort, StoredRecord},
        rules::is_stray_key,
    },
    model::Family,
    nodes::rules::eligibility::NODE_SELECTOR,
};

/// The type of the condition, and the key of the annotation.
const RECORD: &str = "node.k8s.linode.com/nodebalancer";
/// The older form of `spec.loadBalancerSourceRanges`, which Kubernetes still reads.
const SOURCE_RANGES: &str = "service.beta.kubernetes.io/load-balancer-source-ranges";

/// The Service as the controller of class `ours` sees it.
///
/// Of one that has nothing to do with NodeBalancers, only the node ports are kept: a NodeBalancer that sends to them is
/// not free.
pub fn balanced_service(service: core::Service, ours: &Class) -> Option<Service> {
    let traces = Traces::of(&service);
    if let Some(class) = traces.in_charge(ours) {
        return in_full(service, traces, class, ours);
    }
    let core::Service { metadata, spec, .. } = service;
    let ports = Vec::from_iter(spec?.ports.iter().flatten().filter_map(port));
    if ports.iter().all(|port| port.node_port.is_none()) {
        return None;
    }
    Some(Service {
        namespace: metadata.namespace?,
        name: metadata.name?,
        uid: metadata.uid?,
        ports,
        ..Service::default()
    })
}

fn in_full(service: core::Service, traces: Traces, class: Class, ours: &Class) -> Option<Service> {
    let core::Service { metadata, spec, status } = service;
    let (spec, status) = (spec?, status.unwrap_or_default());
    let is_wanted_of = |class| traces.requested.as_ref() == Some(class) && metadata.deletion_timestamp.is_none();
    let wants_balancer = is_wanted_of(&class);
    let duty = if class == *ours {
        Duty::Manage
    } else if is_wanted_of(ours) {
        Duty::Wait
    } else {
        Duty::Leave
    };
    let finalizer = traces.has_finalizer_of(&class);
    let is_valid = traces.has_valid_record(&class);
    let mut void_record = traces.message.map(|message| message.stored);
    let record = void_record.take_if(|_| is_valid).map(|stored| stored.record).unwrap_or_default();
    // The status then belongs to the controller of the new class.
    let has_changed_class = traces.requested.is_some_and(|requested| requested != class);

    let mut annotations = metadata.annotations.unwrap_or_default();
    let hint = annotations.remove(RECORD).map(|text| StoredRecord::parse(&text));
    let mut source_ranges = spec.load_balancer_source_ranges.unwrap_or_default();
    if let Some(list) = annotations.get(SOURCE_RANGES).filter(|_| source_ranges.is_empty()) {
        source_ranges = list.split(',').filter(|range| !range.trim().is_empty()).map(String::from).collect();
    }
    let entries =
        status.load_balancer.and_then(|status| status.ingress).filter(|_| !has_changed_class).unwrap_or_default();
    let ingress = entries.into_iter().map(ingress).collect();
    let own_annotation = |(key, value): (String, String)| Some((key.strip_prefix(ANNOTATION_PREFIX)?.into(), value));
    Some(Service {
        namespace: metadata.namespace?,
        name: metadata.name?,
        uid: metadata.uid?,
        version: metadata.resource_version?,
        created: metadata.creation_timestamp.map_or(0, |time| time.0.as_second()),
        duty,
        wants_balancer,
        annotation_bytes: annotations.iter().map(|(key, value)| key.len() + value.len()).sum(),
        node_selector: annotations.remove(NODE_SELECTOR),
        stray_keys: annotations.keys().filter(|key| is_stray_key(key)).cloned().collect(),
        annotations: annotations.into_iter().filter_map(own_annotation).collect(),
        ports: spec.ports.iter().flatten().filter_map(port).collect(),
        families: spec
            .ip_families
            .iter()
            .flatten()
            .map(|it| if it == "IPv6" { Family::V6 } else { Family::V4 })
            .collect(),
        health_check_node_port: spec.health_check_node_port.and_then(|port| port.try_into().ok()),
        source_ranges,
        requested_ip: spec.load_balancer_ip.filter(|ip| !ip.is_empty()),
        marks: Marks { finalizer, record, void_record, hint, ingress },
        other_finalizers: metadata.finalizers.into_iter().flatten().filter(|it| it != class.finalizer()).collect(),
        other_conditions: status
            .conditions
            .iter()
            .flatten()
            .filter(|it| it.type_ != RECORD)
            .map(|it| json!(it))
            .collect(),
        class,
    })
}

impl crate::kubernetes::Versioned for Service {
    fn version(&self) -> &str {
        &self.version
    }
}

fn port(port: &core::ServicePort) -> Option<ServicePort> {
    let protocol = port.protocol.as_deref();
    Some(ServicePort {
        key: PortKey { number: port.port.try_into().ok()?, udp: protocol == Some("UDP") },
        sctp: protocol == Some("SCTP"),
        node_port: port.node_port.and_then(|number| number.try_into().ok()).filter(|number| *number > 0),
    })
}

fn ingress(entry: core::LoadBalancerIngress) -> Ingress {
    Ingress {
        hostname: entry.hostname.filter(|hostname| !hostname.is_empty()),
        ip: entry.ip.and_then(|ip| ip.parse().ok()),
        proxy: entry.ip_mode.as_deref() == Some("Proxy"),
    }
}

/// Returns the Service as it is afterwards. `services/status` takes finalizers and annotations too, and the Go CCM's
/// role allows nothing else.
pub async fn set_marks(client: &Client, service: &Service, marks: Marks) -> Result<Service, Error> {
    let mut patch = json!({ "metadata": {} });
    if marks.finalizer != service.marks.finalizer {
        let others = service.other_finalizers.iter().map(String::as_str);
        patch["metadata"]["finalizers"] = others.chain(marks.finalizer.then_some(service.class.finalizer())).collect();
    }
    if marks.hint != service.marks.hint {
        patch["metadata"]["annotations"] = json!({ RECORD: marks.hint.as_ref().map(StoredRecord::text) });
    }
    if marks.record != service.marks.record || marks.void_record != service.marks.void_record {
        let stored = StoredRecord::new(&service.uid, marks.record.clone()).or(marks.void_record.clone());
        let message = stored.map(|stored| Message { stored, class: service.class.clone() });
        let others = service.other_conditions.iter().cloned();
        patch["status"]["conditions"] = others.chain(message.as_ref().map(condition)).collect();
    }
    if marks.ingress != service.marks.ingress {
        patch["status"]["loadBalancer"]["ingress"] = marks.ingress.iter().map(entry).collect();
    }
    let key = Key::new(&service.namespace, &service.name);
    let version = patch_version::<core::Service>(client, &key, Some("status"), &service.version, patch).await?;
    Ok(Service { version: version.into(), marks, ..service.clone() })
}

fn condition(message: &Message) -> Value {
    json!({
        "type": RECORD,
        "status": "True",
        "reason": "Recorded",
        "message": serde_json::to_string(message).expect("a record has only numbers and strings"),
        "lastTransitionTime": format!("{:.0}", Timestamp::now()),
    })
}

fn entry(ingress: &Ingress) -> Value {
    json!(core::LoadBalancerIngress {
        hostname: ingress.hostname.clone(),
        ip: ingress.ip.map(|ip| ip.to_string()),
        ip_mode: ingress.proxy.then(|| "Proxy".into()),
        ports: None,
    })
}
