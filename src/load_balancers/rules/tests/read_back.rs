//! Values that Linode accepts and stores in another form.

use super::stage::{OFFICE, Stage};
use crate::load_balancers::{
    model::{PortSettings, Stored},
    rules::{Outcome, Reason},
};

/// Carries out the first planned write, with this reply.
fn reply(stage: &mut Stage, stored: Stored) {
    let plan = stage.plan();
    stage.account.apply(plan.writes().next().unwrap(), Outcome::Stored(stored));
}

#[test]
fn a_ports_setting_is_sent_again_only_when_the_wish_or_the_port_changes() {
    let mut stage = Stage::serving(&["80"], &[]);
    let settings = PortSettings { check_attempts: 10, ..PortSettings::standard(false) };
    let id = stage.config("80").id;
    reply(stage.annotate("check-attempts", "30"), Stored::Port { id, settings, fingerprint: String::new() });
    assert_eq!(stage.writes(), [""; 0]);
    stage.assert_problem(Reason::SettingNotStored, r#"on port 80/TCP, Linode stored check_attempts "30" as "10""#);
    assert_eq!(stage.set_nodes(1..=3).settle().len(), 1);

    assert_eq!(stage.clone().annotate("check-attempts", "20").writes().len(), 1);
    assert_eq!(stage.clone().annotate("check-attempts", "10").plan().problems, []);
    stage.config("80").settings.check_interval = 99;
    assert_eq!(stage.writes().len(), 1);
}

#[test]
fn tags_a_backends_weight_and_rules_are_sent_once_too() {
    let mut stage = Stage::serving(&["80"], &[("firewall-acl", OFFICE)]);
    reply(stage.annotate("tags", "é"), Stored::Balancer { tags: vec!["kubernetes".into(), "e".into()], throttle: 0 });
    stage.assert_problem(Reason::SettingNotStored, "tags");
    stage.config("80").backends[0].standard = false;
    reply(&mut stage, Stored::Backend { standard: false });
    stage.assert_problem(Reason::SettingNotStored, "a backend of port 80/TCP");
    assert_eq!(stage.writes(), [""; 0]);

    reply(stage.set_ports(&["80", "81"]), Stored::Rules(None));
    stage.assert_problem(Reason::FirewallNotApplied, "of another shape");
    assert_eq!(stage.writes(), [""; 0]);
}
