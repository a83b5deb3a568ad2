use super::stage::{OFFICE, Stage};
use crate::load_balancers::{
    model::FirewallId,
    rules::{Directory, forecast, plan, risks, unnamed_firewalls},
};

fn listed(stage: &Stage) -> Vec<String> {
    let risks = stage.with_scene(|scene| risks(scene.service, scene.account, &forecast(scene, plan(scene))));
    risks.iter().map(|risk| format!("{}: {} -> {}", risk.kind, risk.before, risk.after)).collect()
}

#[test]
fn each_risk_comes_with_its_old_value_whatever_the_backends_do() {
    type Edit = fn(&mut Stage) -> &mut Stage;
    let cases: [(Edit, &[&str]); 7] = [
        (|stage| stage.annotate("throttle", "5"), &[]),
        (|stage| stage.annotate("hostname-only-ingress", "true"), &["address: 203.0.113.1 -> nb-1.example.test"]),
        (
            |stage| stage.annotate("firewall-acl", OFFICE),
            &["firewall: open to everyone -> a new firewall: allow only 198.51.100.0/24 on 80/TCP"],
        ),
        (|stage| stage.annotate("firewall-id", "7"), &["firewall: open to everyone -> firewall 7"]),
        (|stage| stage.set_ports(&["81"]), &["deletion: port 80/TCP of NodeBalancer 1 -> gone"]),
        (Stage::delete, &["deletion: NodeBalancer 1 at 203.0.113.1 -> gone"]),
        (
            |stage| stage.annotate("nodebalancer-id", "9"),
            &["address: 203.0.113.1 -> 203.0.113.9", "deletion: NodeBalancer 1 at 203.0.113.1 -> gone"],
        ),
    ];
    for (edit, wanted) in cases {
        for nodes in [1..=2, 2..=3] {
            let mut stage = Stage::serving(&["80"], &[]);
            stage.add_balancer(9);
            stage.add_firewall(7, &[]);
            assert_eq!(listed(edit(stage.set_nodes(nodes))), wanted);
        }
    }
}

#[test]
fn a_creation_is_billed_and_a_recreation_also_moves_the_address() {
    let billed = "billed: none -> a common NodeBalancer";
    let mut stage = Stage::new(&["80"], &[]);
    assert_eq!(listed(&stage), [billed]);
    stage.settle();
    let id = stage.balancer().id;
    stage.account.forget(id);
    assert_eq!(listed(&stage), ["address: 203.0.113.1 -> a new address", billed]);
}

#[test]
fn a_firewall_is_an_orphan_once_no_service_has_it() {
    let mut stage = Stage::serving(&["80"], &[("firewall-acl", OFFICE)]);
    stage.add_firewall(7, &[]);
    let orphans = |stage: &Stage, services: Directory| -> Vec<FirewallId> {
        unnamed_firewalls(&stage.account, &services, &stage.options).iter().map(|firewall| firewall.id).collect()
    };
    let own = Vec::from_iter(stage.service.marks.record.own_firewalls.iter().copied());
    assert_eq!(orphans(&stage, [stage.service.clone()].into_iter().collect()), []);
    assert_eq!(orphans(&stage, Directory::default()), own);
    stage.balancer().tags = vec!["another-cluster".into()];
    assert_eq!(orphans(&stage, Directory::default()), []);
}
