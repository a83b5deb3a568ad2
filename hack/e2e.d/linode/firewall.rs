//! nftables as a stand-in for the NodeBalancers' Cloud Firewalls.

use serde_json::Value;

use crate::{support::linode::balancing::Balancing, text};

const FAMILIES: [(&str, &str); 2] = [("ipv4", "ip"), ("ipv6", "ip6")];

/// A file for `nft`, which replaces the earlier rules in one step.
pub fn rules(account: &Balancing) -> String {
    let mut lines = vec![
        "add table inet firewalls".to_owned(),
        "flush table inet firewalls".to_owned(),
        "add chain inet firewalls input { type filter hook input priority filter; }".to_owned(),
    ];
    for balancer in account.balancers.values() {
        let firewall = balancer.firewall.and_then(|id| account.firewalls.get(&id));
        let Some(firewall) = firewall.filter(|firewall| firewall["status"] == "enabled") else { continue };
        let rules = &firewall["rules"];
        for (family, header) in FAMILIES {
            let start = format!("add rule inet firewalls input {header} daddr {}", balancer.text(family));
            for rule in list(&rules["inbound"]).iter().filter(|rule| rule["protocol"] == "TCP") {
                let ports = rule["ports"].as_str().unwrap_or("1-65535");
                for source in list(&rule["addresses"][family]).iter().map(text) {
                    let verdict = verdict(&rule["action"]);
                    lines.push(format!("{start} {header} saddr {source} tcp dport {{ {ports} }} {verdict}"));
                }
            }
            lines.push(format!("{start} meta l4proto tcp {}", verdict(&rules["inbound_policy"])));
        }
    }
    lines.join("\n") + "\n"
}

/// Linode drops the packet. With a reset, a check can tell a firewall from a slow machine.
fn verdict(action: &Value) -> &'static str {
    if action == "ACCEPT" { "accept" } else { "reject with tcp reset" }
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}
