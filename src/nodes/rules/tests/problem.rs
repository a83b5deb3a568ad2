use super::*;
use crate::{
    model::{Family, Field, InstanceId},
    nodes::rules::{
        Networks, Policy, Problem,
        lifecycle::Blocker,
        matching::{Clues, Suspect, identify},
    },
};

const EVENT_NOTE_BYTES: usize = 1024;

fn refusal(scene: &Scene) -> Problem {
    scene.choose().unwrap().refusal.unwrap()
}

fn long_ipv6(first: &str, n: usize) -> String {
    format!("{first}:ffff:ffff:ffff:ffff:ffff:ffff:ff{n:02}")
}

/// The longest names that Kubernetes and Linode allow, and many addresses.
fn longest() -> Scene {
    let scene = (0..20).fold(plain(), |scene, n| scene.vpc(BLUE, &long_ipv6("fd08", n)));
    scene.no_public_interface().with(|s| {
        s.node.name = format!("{}.{}", "n".repeat(64), "n".repeat(188)).into();
        (s.instance.id, s.instance.label) = (InstanceId(u64::MAX), "N".repeat(64).into());
        s.vpcs[0].label = "v".repeat(64).into();
    })
}

#[track_caller]
fn assert_fits(problem: Problem, fix: &str) {
    let message = problem.message;
    assert!(message.len() <= EVENT_NOTE_BYTES, "{} bytes: {message}", message.len());
    assert!(message.contains(fix), "no {fix:?} in: {message}");
}

#[test]
fn the_suggested_annotation_keeps_the_other_family_and_works() {
    let scene = plain().vlan("k8s", "10.5.0.2/24").declare("fd00::1").node_ip("10.5.0.1,fd00::1");
    let command = refusal(&scene).command.unwrap();
    assert_eq!(scene.declare(command.rsplit('=').next().unwrap()).outcome(), "I 10.5.0.1, I fd00::1, E 203.0.113.10");
}

#[test]
fn an_unreadable_value_is_quoted_and_stays_out_of_the_command() {
    let problem = refusal(&plain().declare("$(x)\n"));
    assert!(problem.message.contains(r#""$(x)\n""#), "{}", problem.message);
    assert_eq!(problem.command, refusal(&plain().declare("ten")).command);
}

#[test]
fn address_refusals_fit_an_event_with_their_fix() {
    let (stranger, own) = (long_ipv6("2001", 0), long_ipv6("fd08", 0));
    let on_vlan = || longest().vlan(&"l".repeat(64), "10.9.0.1/24");
    assert_fits(refusal(&longest().node_ip(&stranger)), "--trusted-node-cidrs");
    assert_fits(refusal(&on_vlan().declare("100.100.100.100").node_ip(&stranger)), "correct kubelet's --node-ip.");
    assert_fits(refusal(&longest().initialized(&format!("I {stranger}"))), "restart kubelet.");
    assert_fits(refusal(&on_vlan().initialized(&format!("I {stranger}"))), "--trusted-node-cidrs.");
    assert_fits(refusal(&on_vlan().field(Field::PrivateIp, &long_ipv6("fe80", 0))), "correct annotation");
    assert_fits(refusal(&longest().exclude("::/0")), "Set kubelet's --node-ip");
    let ula = long_ipv6("fd99", 0);
    let on_ipv6_vlan = longest().vlan("k8s", "fd09::1/64").declare("100.100.100.100").leading(Family::V6);
    assert_fits(refusal(&on_ipv6_vlan.initialized(&format!("I {ula}"))), "real network.");
    let bare = || longest().vlan(&"l".repeat(64), "");
    assert_fits(refusal(&bare().require(Networks::Vlan(None))), "vlan-ip=ADDRESS");
    let clone = on_vlan().node_ip("10.9.0.1").with(|s| s.others.held.push((ip("10.9.0.1"), "h".repeat(253).into())));
    assert_fits(refusal(&clone), "--node-ip.");
    let mut owned = longest().node_ip(&stranger).owned(&stranger, &"o".repeat(64));
    owned.others.owned[0].1.node = Some("h".repeat(253).into());
    assert_fits(refusal(&owned), "correct kubelet's --node-ip.");
    let held = longest().with(|s| s.others.held.push((ip(&own), "h".repeat(253).into())));
    assert_fits(refusal(&held), "another address");
}

#[test]
fn quoted_values_fit_an_event_with_their_fix() {
    let node = longest().node;
    for unit in ["x", "\u{10ffff}", "\u{1f600}", "\""] {
        let value = unit.repeat(5000);
        assert_fits(refusal(&longest().node_ip(&value)), "Set kubelet's --node-ip");
        assert_fits(Problem::foreign(&value), "--cloud-provider=external");
        assert_fits(Problem::malformed(&node, &value), "restart kubelet");
    }
}

#[test]
fn matching_and_lifecycle_problems_fit_an_event_with_their_fix() {
    let Scene { node, instance, .. } = longest();
    let clues = Clues { public: (0..20).map(|n| ip(&long_ipv6("2001", n))).collect(), ..Clues::of(&node) };
    let suspect = |held_by| Suspect { instance: &instance, in_named_vpc: true, held_by, has_reported_address: false };
    let miss = |suspects: &[Suspect<'_>], tag| identify(&clues, suspects, &Policy { tag, ..Policy::default() });
    assert_fits(miss(&[suspect(Some("h".repeat(253).into()))], None).unwrap_err(), "--provider-id");
    assert_fits(miss(&[suspect(None)], Some("t".repeat(2000))).unwrap_err(), "--provider-id");
    assert_fits(miss(&[(); 20].map(|()| suspect(None)), None).unwrap_err(), "spec.providerID");
    assert_fits(Problem::gone(&node, instance.id), "restart kubelet");
    assert_fits(Problem::booting(&instance), "--node-ip");
    assert_fits(Problem::deletion_blocked(&node, instance.id, Blocker::RestrictedToken), "Check the token");
}
