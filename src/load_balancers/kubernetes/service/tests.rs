use serde_json::json;

use super::*;

const COMMON: &str = "service.kubernetes.io/load-balancer-cleanup";
const CLASSED: &str = "node.k8s.linode.com/nodebalancer";

fn class(name: &str) -> Class {
    Class((!name.is_empty()).then(|| name.into()))
}

/// `requested` is the class of a LoadBalancer, and `writer` that of the controller whose record it has.
fn service(requested: Option<&str>, finalizers: &[&str], writer: Option<&str>) -> core::Service {
    let record = |writer| {
        let stored = StoredRecord::parse(r#"{"uid":"u1","id":41}"#);
        condition(&Message { stored, class: class(writer) })
    };
    let service = json!({
        "metadata": {"namespace": "default", "name": "web", "uid": "u1", "resourceVersion": "1", "finalizers": finalizers},
        "spec": {
            "type": if requested.is_some() { "LoadBalancer" } else { "NodePort" },
            "loadBalancerClass": requested.map(class),
            "ports": [{"port": 80, "nodePort": 30080}],
        },
        "status": {"conditions": Vec::from_iter(writer.map(record))},
    });
    serde_json::from_value(service).unwrap()
}

fn job(service: core::Service, ours: &str) -> &'static str {
    let service = balanced_service(service, &class(ours)).unwrap();
    match service.duty {
        Duty::Leave => "holder",
        Duty::Wait => "wait",
        Duty::Manage if service.wants_balancer => "serve",
        Duty::Manage if service.is_ours() => "clean",
        Duty::Manage => "-",
    }
}

#[test]
fn one_controller_at_most_works_on_a_service() {
    // The jobs are those of the controllers without a class, of class a and of class b.
    for (requested, finalizers, writer, jobs) in [
        (Some(""), &[][..], None, "serve holder holder"),
        (Some(""), &[COMMON], Some(""), "serve holder holder"),
        (Some("a"), &[], None, "- serve -"),
        (Some("a"), &[CLASSED], Some("a"), "holder serve holder"),
        (Some("metallb"), &[COMMON], None, "- - -"),
        // A copy of a manifest brings the other finalizer along.
        (Some("a"), &[COMMON, CLASSED], Some("a"), "holder serve holder"),
        // After a change of type.
        (None, &[COMMON], None, "clean - -"),
        (None, &[COMMON], Some(""), "clean holder holder"),
        (None, &[CLASSED], Some("a"), "holder clean holder"),
        (None, &[COMMON, CLASSED], Some("a"), "holder clean holder"),
        (None, &[], Some("a"), "- clean -"),
        (None, &[], Some(""), "clean - -"),
        // After a change of type and back, with another class.
        (Some(""), &[CLASSED], Some("a"), "wait clean holder"),
        (Some("a"), &[COMMON], Some(""), "clean wait holder"),
        (Some("b"), &[CLASSED], Some("a"), "holder clean wait"),
        (Some(""), &[], Some("a"), "serve holder holder"),
    ] {
        let found = ["", "a", "b"].map(|ours| job(service(requested, finalizers, writer), ours));
        assert_eq!(found.join(" "), jobs, "{requested:?} with {finalizers:?} and the record of {writer:?}");
    }
}

#[test]
fn the_finalizer_of_one_class_revives_no_record_of_another() {
    let service = balanced_service(service(Some(""), &[COMMON], Some("a")), &Class::default()).unwrap();
    assert!(service.marks.record.is_empty() && service.marks.void_record.is_some());
}

#[test]
fn the_record_names_a_class_only_if_there_is_one() {
    for text in [r#"{"uid":"u1","id":41}"#, r#"{"uid":"u1","id":41,"class":"example.com/trial"}"#] {
        let message: Message = serde_json::from_str(text).unwrap();
        assert_eq!(message.stored, StoredRecord::parse(text));
        assert_eq!(condition(&message)["message"], text);
    }
}
