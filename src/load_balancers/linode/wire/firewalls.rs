//! Cloud Firewalls: what Linode sends, and the rules that it is sent.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::RangeInclusive,
};

use ipnet::IpNet;
use serde::Deserialize;
use serde_json::{Value, json};
use serde_with::{DefaultOnNull, serde_as};

use crate::{
    load_balancers::model::{
        BalancerId, FIREWALL_MARKER, Filter, Firewall, FirewallId, Inbound, InboundRule, Mode, PortKey,
    },
    model::address::parse_host,
};

const RULE_LABEL_BYTES: usize = 32;
const DESCRIPTION_BYTES: usize = 100;

#[derive(Deserialize)]
pub struct FirewallRow {
    id: FirewallId,
    label: String,
    status: Option<String>,
    rules: Option<Rules>,
    entities: Option<Vec<Entity>>,
}

#[derive(Deserialize)]
struct Entity {
    id: u64,
    #[serde(rename = "type")]
    kind: String,
}

#[serde_as]
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Rules {
    inbound_policy: Option<String>,
    #[serde_as(as = "DefaultOnNull")]
    inbound: Vec<Rule>,
}

/// A reference to a rule set has none of these.
#[derive(Deserialize)]
struct Rule {
    action: Option<String>,
    protocol: Option<String>,
    ports: Option<String>,
    description: Option<String>,
    addresses: Option<Addresses>,
}

#[derive(Deserialize)]
struct Addresses {
    ipv4: Option<Vec<String>>,
    ipv6: Option<Vec<String>>,
}

impl FirewallRow {
    /// `None` for one that is deleted.
    pub fn into_firewall(self) -> Option<Firewall> {
        let rules = self.rules.unwrap_or_default();
        let is_marked = |rule: &Rule| rule.description.as_ref().is_some_and(|text| text.contains(FIREWALL_MARKER));
        let marked = rules.inbound.iter().any(is_marked);
        let entities = self.entities.into_iter().flatten();
        let (balancers, others): (Vec<_>, Vec<_>) = entities.partition(|entity| entity.kind == "nodebalancer");
        (self.status.as_deref() != Some("deleted")).then(|| Firewall {
            id: self.id,
            label: self.label,
            enabled: self.status.as_deref() != Some("disabled"),
            marked,
            // Other people's rules can be long, and are never compared.
            filter: if marked || rules.inbound.is_empty() { rules.filter() } else { None },
            inbound: rules.inbound(),
            balancers: balancers.iter().map(|entity| BalancerId(entity.id)).collect(),
            has_other_devices: !others.is_empty(),
        })
    }
}

impl Rule {
    /// `None` for a protocol that no port has. What cannot be understood may let somebody in.
    fn reduced(&self) -> Option<InboundRule> {
        let unknown = InboundRule::for_all_ports(true, false);
        let udp = match self.protocol.as_deref() {
            Some("TCP" | "6") => Some(false),
            Some("UDP" | "17") => Some(true),
            Some("ALL") => None,
            Some(_) => return None,
            None => return Some(unknown),
        };
        let ports = match self.ports.as_deref().map(str::trim) {
            None | Some("") => Some(unknown.ports.clone()),
            Some(pieces) => pieces.split(',').map(port_range).collect(),
        };
        let Some(ports) = ports else { return Some(unknown) };
        let mut ipv4 = self.addresses.iter().flat_map(|addresses| addresses.ipv4.iter().flatten());
        let is_for_everyone = ipv4.any(|text| parse_host(text).is_some_and(|network| network.prefix_len() == 0));
        Some(InboundRule { accepts: self.action.as_deref() != Some("DROP"), udp, ports, is_for_everyone })
    }
}

fn port_range(piece: &str) -> Option<RangeInclusive<u16>> {
    let (first, last) = piece.split_once('-').unwrap_or((piece, piece));
    Some(first.trim().parse().ok()?..=last.trim().parse().ok()?)
}

impl Rules {
    fn inbound(&self) -> Inbound {
        let policy = InboundRule::for_all_ports(self.inbound_policy.as_deref() != Some("DROP"), true);
        Inbound(self.inbound.iter().filter_map(Rule::reduced).chain([policy]).collect())
    }

    /// However the ports and sources are spread over rules.
    pub fn filter(&self) -> Option<Filter> {
        let policy = self.inbound_policy.as_deref()?;
        let mode = [Mode::Allow, Mode::Deny].into_iter().find(|mode| actions(*mode).1 == policy)?;
        let mut by_port = BTreeMap::<PortKey, BTreeSet<IpNet>>::new();
        for rule in &self.inbound {
            let udp = match rule.protocol.as_deref().filter(|_| rule.action.as_deref() == Some(actions(mode).0))? {
                "TCP" => false,
                "UDP" => true,
                _ => return None,
            };
            let addresses = rule.addresses.as_ref()?;
            let texts = addresses.ipv4.iter().chain(&addresses.ipv6).flatten();
            let sources: Vec<_> = texts.map(|text| Some(parse_host(text)?.trunc())).collect::<Option<_>>()?;
            for piece in rule.ports.as_ref()?.split(',') {
                // No longer range can be a spelling of a rule of ours.
                for number in port_range(piece).filter(|range| range.len() <= Filter::PORTS_PER_RULE)? {
                    by_port.entry(PortKey { number, udp }).or_default().extend(&sources);
                }
            }
        }
        let everyone = Filter::everyone();
        let (shut, listed): (BTreeMap<_, _>, BTreeMap<_, _>) =
            by_port.into_iter().partition(|(_, sources)| mode == Mode::Deny && *sources == everyone);
        let sources = listed.values().next().cloned().unwrap_or_default();
        if listed.values().any(|own| *own != sources) {
            return None;
        }
        Some(Filter::new(mode, listed.into_keys().collect(), sources).shutting(shut.into_keys().collect()))
    }
}

#[derive(Deserialize)]
pub struct SettingsRow {
    pub default_firewall_ids: DefaultIds,
}

#[derive(Deserialize)]
pub struct DefaultIds {
    pub nodebalancer: Option<FirewallId>,
}

/// What the rules do, and what happens to everything else.
fn actions(mode: Mode) -> (&'static str, &'static str) {
    match mode {
        Mode::Allow => ("ACCEPT", "DROP"),
        Mode::Deny => ("DROP", "ACCEPT"),
    }
}

/// `label` is the firewall's, and `service` the name of the Service.
pub fn rules_body(filter: &Filter, label: &str, service: &str) -> Value {
    let (action, policy) = actions(filter.mode);
    let cut = |text: String, bytes| text[..text.floor_char_boundary(bytes)].trim_end_matches('-').to_owned();
    let mut inbound = Vec::new();
    for (ports, sources) in filter.rules() {
        // Linode refuses an empty list, so a family without sources has no key.
        let mut addresses = BTreeMap::<_, Vec<_>>::new();
        for source in sources {
            addresses.entry(if source.addr().is_ipv4() { "ipv4" } else { "ipv6" }).or_default().push(source);
        }
        inbound.push(json!({
            "action": action,
            "label": cut(format!("{action}-{service}"), RULE_LABEL_BYTES),
            "description": cut(format!("{FIREWALL_MARKER}: {label}, for {service}"), DESCRIPTION_BYTES),
            "protocol": if ports.iter().any(|port| port.udp) { "UDP" } else { "TCP" },
            "ports": Vec::from_iter(ports.iter().map(|port| port.number.to_string())).join(","),
            "addresses": addresses,
        }));
    }
    json!({ "inbound": inbound, "inbound_policy": policy, "outbound": [], "outbound_policy": "ACCEPT" })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(rules: &Value) -> Firewall {
        let row = json!({ "id": 1, "label": "f", "status": "enabled", "rules": rules });
        serde_json::from_value::<FirewallRow>(row).unwrap().into_firewall().unwrap()
    }

    #[test]
    fn rules_keep_within_linodes_limits_and_read_back_as_they_were_meant() {
        let sources = (0..300u16).map(|n| format!("10.0.{}.{}/32", n / 256, n % 256)).chain(["2001:db8::/32".into()]);
        let ports = (1..=16).map(|number| PortKey { number, udp: false }).chain([PortKey { number: 1, udp: true }]);
        for mode in [Mode::Allow, Mode::Deny] {
            let filter =
                Filter::new(mode, ports.clone().collect(), sources.clone().map(|s| s.parse().unwrap()).collect());
            let body = rules_body(&filter, "ccm-0123456789ab", &"a-".repeat(31));
            let rules = body["inbound"].as_array().unwrap();
            assert_eq!((rules.len(), filter.rule_count()), (6, 6));
            assert!(rules.iter().all(|rule| rule["label"].as_str().unwrap().len() <= 32));
            assert!(rules.iter().all(|rule| rule["description"].as_str().unwrap().len() <= 100));
            assert_eq!(rules[0]["addresses"].as_object().unwrap().len(), 1);
            assert_eq!(read(&body).filter, Some(filter.clone()));

            for sources in [filter.sources, Filter::everyone(), [].into()] {
                let filter = Filter::new(mode, ports.clone().collect(), sources);
                let filter = filter.shutting([PortKey { number: 443, udp: false }].into());
                assert_eq!(read(&rules_body(&filter, "label", "web")).filter, Some(filter));
            }
        }
    }

    #[test]
    fn rules_of_any_shape_tell_whether_anybody_reaches_a_port() {
        use crate::load_balancers::model::Admits::{Everyone, Nobody, Some};
        let rule = |action, protocol, ports: &str, source| json!({ "action": action, "protocol": protocol, "ports": ports, "addresses": { "ipv4": [source] } });
        let (all, office) = ("0.0.0.0/0", "198.51.100.0/24");
        for (policy, inbound, expected) in [
            ("DROP", json!([]), Nobody),
            ("ACCEPT", json!(null), Everyone),
            ("DROP", json!([rule("ACCEPT", "TCP", "22, 400-500", all)]), Everyone),
            ("DROP", json!([rule("ACCEPT", "6", "", office)]), Some),
            ("DROP", json!([rule("ACCEPT", "TCP", "80", all), rule("ACCEPT", "UDP", "443", all)]), Nobody),
            ("DROP", json!([rule("ACCEPT", "ICMP", "", all)]), Nobody),
            ("DROP", json!([rule("DROP", "ALL", "", all), rule("ACCEPT", "TCP", "443", all)]), Nobody),
            ("ACCEPT", json!([rule("DROP", "TCP", "443", office)]), Some),
            ("DROP", json!([{ "ruleset": 5 }]), Some),
        ] {
            let firewall = read(&json!({ "inbound_policy": policy, "inbound": inbound }));
            assert_eq!(firewall.admits(PortKey { number: 443, udp: false }), expected, "{policy} {inbound}");
        }
    }

    #[test]
    fn rules_of_another_shape_are_no_filter() {
        let rule = json!({ "action": "ACCEPT", "protocol": "TCP", "ports": "80, 443",
            "description": "Rule 0, Created by linode-ccm: x", "addresses": { "ipv4": ["198.51.100.7/24"], "ipv6": null } });
        let with = |more: Value| read(&json!({ "inbound_policy": "DROP", "inbound": [rule, more] })).filter;
        assert_eq!(with(rule.clone()).unwrap().to_string(), "allow only 198.51.100.0/24 on 80/TCP, 443/TCP");
        for (key, value) in [("action", "DROP"), ("protocol", "ICMP"), ("ports", "1-65535")] {
            let mut other = rule.clone();
            other[key] = value.into();
            assert_eq!(with(other), None, "{key}");
        }
        assert_eq!(with(json!({ "ruleset": 5 })), None);
        let wider =
            json!({ "action": "ACCEPT", "protocol": "TCP", "ports": "80", "addresses": { "ipv4": ["0.0.0.0/0"] } });
        assert_eq!(with(wider), None);
    }
}
