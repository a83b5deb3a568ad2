//! Each port as the Go CCM would set it up, beside how we do.

use std::{
    collections::{BTreeMap, BTreeSet},
    str::FromStr,
};

use serde_json::{Map, Value, json};

use super::{Harm, values::go_boolean};
use crate::load_balancers::{
    model::{PortKey, PortSettings, Protocol, ProxyProtocol, Service},
    rules::{Desired, problem::some_of},
};

/// The keys of `port-N` that it knows. It skips others, and fails if one of these is no string.
const GO_KEYS: [&str; 6] =
    ["protocol", "proxy-protocol", "algorithm", "stickiness", "udp-check-port", "tls-secret-name"];

/// The settings that have an effect, by Linode's names.
type Setup = BTreeMap<&'static str, String>;

/// `service` has the fixes for single values already.
pub(super) fn harms(desired: &Desired, mut service: Service) -> Vec<Harm> {
    let mut harms = Vec::new();
    if service.ports.iter().any(|port| port.sctp) {
        harms.push(Harm::new("fail on the SCTP port. Remove it"));
    }
    let mut seen = BTreeSet::new();
    let numbers = service.ports.iter().filter(|port| !port.sctp).map(|port| port.key.number);
    let shared = Vec::from_iter(numbers.filter(|number| !seen.insert(*number)));
    if !shared.is_empty() {
        harms.push(Harm::new(format!(
            "fail on TCP and UDP on port {}, which it takes for one. Move one of the two to a Service of its own",
            some_of(&shared)
        )));
    }

    let mut setups = Vec::new();
    for port in desired.ports.iter().flatten().filter(|port| !shared.contains(&port.key.number)) {
        let declared = service.ports.iter().find(|it| !it.sctp && it.key.number == port.key.number).map(|it| it.key);
        let (Some(key), Some(settings)) = (declared, port.settings(None)) else { continue };
        let ours = setup(&settings, port.secret.as_deref());
        let theirs = go_setup(&service, key);
        let is_alike = |theirs: &Setup| differences(&ours, theirs).all(is_check);
        if !theirs.as_ref().is_some_and(is_alike) {
            let verb = if theirs.is_some() { "change" } else { "fail on" };
            let suffix = format!("port-{}", key.number);
            let json = spelled_out(service.annotations.get(&suffix), &ours);
            let harm = Harm::new(format!("{verb} the settings of port {key}")).fixed_by(&suffix, Some(json));
            let mut mended = service.clone();
            harm.mend(&mut mended);
            // Otherwise the cause is an invalid value, which is reported by itself.
            if go_setup(&mended, key).is_none() {
                continue;
            }
            service = mended;
            harms.push(harm);
        }
        setups.extend(go_setup(&service, key).map(|theirs| (key, ours, theirs)));
    }
    harms.extend(checks(&setups));
    harms
}

/// The Go CCM has one health check for all ports.
fn checks(setups: &[(PortKey, Setup, Setup)]) -> Option<Harm> {
    let changed = Vec::from_iter(setups.iter().filter(|(_, ours, theirs)| ours != theirs).map(|(key, ..)| key));
    if changed.is_empty() {
        return None;
    }
    let effect = format!("change the health check of port {}", some_of(&changed));
    let mut harm = Harm::new(&effect);
    for field in BTreeSet::from_iter(setups.iter().flat_map(|(_, ours, theirs)| differences(ours, theirs))) {
        let values = BTreeSet::from_iter(setups.iter().filter_map(|(_, ours, _)| ours.get(field)));
        if values.len() > 1 {
            return Some(Harm::new(format!(
                "{effect}. It has one check for all ports, so choose one or split the Service"
            )));
        }
        let suffix = if field == "check" { "check-type".into() } else { field.replace('_', "-") };
        harm = harm.fixed_by(&suffix, values.first().copied().cloned());
    }
    Some(harm)
}

fn is_check(field: &str) -> bool {
    field.contains("check")
}

fn differences<'a>(ours: &'a Setup, theirs: &'a Setup) -> impl Iterator<Item = &'static str> + use<'a> {
    ours.iter().filter(|(field, value)| theirs.get(*field) != Some(*value)).map(|(field, _)| *field)
}

fn setup(settings: &PortSettings, secret: Option<&str>) -> Setup {
    let secret = secret.filter(|_| settings.protocol == Protocol::Https);
    settings.in_effect().into_iter().chain(secret.map(|name| ("tls_secret_name", name.into()))).collect()
}

/// A `port-N` that leaves nothing to the Service-wide values, which the Go CCM gives to ports that they do not suit.
fn spelled_out(present: Option<&String>, ours: &Setup) -> String {
    let present: Map<String, Value> = present.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
    let mut fields = BTreeMap::new();
    for (key, value) in present.into_iter().filter(|(_, value)| !value.is_null()) {
        let text = value.as_str().map_or_else(|| value.to_string(), |text| text.trim().into());
        fields.insert(key.trim().to_lowercase(), text);
    }
    fields.remove("tls-secret-name");
    fields.insert("proxy-protocol".into(), ProxyProtocol::None.to_string());
    for (field, value) in ours.iter().filter(|(field, _)| !is_check(field)) {
        fields.insert(field.replace('_', "-"), value.clone());
    }
    json!(fields).to_string()
}

/// `None` if the Go CCM, or Linode, would refuse the port.
fn go_setup(service: &Service, key: PortKey) -> Option<Setup> {
    let wide = |suffix: &str| service.annotations.get(suffix).map(String::as_str);
    let own = wide(&format!("port-{}", key.number)).map_or(Some(BTreeMap::new()), go_fields)?;
    let given = |key: &str, suffix: &str| own.get(key).map(String::as_str).or(wide(suffix));
    let word = |key: &str| given(key, &format!("default-{key}"));

    let declared = PortSettings::standard(key.udp);
    let protocol = parse_or(word("protocol"), declared.protocol)?;
    let udp = protocol == Protocol::Udp;
    let mut settings = PortSettings::standard(udp);
    settings.protocol = protocol;
    settings.proxy_protocol = parse_or(word("proxy-protocol").or(wide("proxy-protocol")), settings.proxy_protocol)?;
    settings.algorithm = parse_or(word("algorithm"), settings.algorithm)?;
    if protocol != Protocol::Tcp {
        settings.stickiness = parse_or(word("stickiness"), settings.stickiness)?;
    }
    settings.check = parse_or(wide("check-type"), declared.check)?;
    settings.check_interval = parse_or(wide("check-interval"), settings.check_interval)?;
    settings.check_timeout = parse_or(wide("check-timeout"), settings.check_timeout)?;
    settings.check_attempts = parse_or(wide("check-attempts"), settings.check_attempts)?;
    settings.check_path = wide("check-path").filter(|path| !path.is_empty()).unwrap_or("/").into();
    settings.check_body = wide("check-body").unwrap_or_default().into();
    if udp {
        settings.udp_check_port = parse_or(given("udp-check-port", "udp-check-port"), settings.udp_check_port)?;
    } else {
        settings.check_passive = wide("check-passive").map_or(Some(true), go_boolean)?;
    }
    let secret = own.get("tls-secret-name").map(String::as_str);
    (settings.is_valid() && !(udp && secret.is_some())).then(|| setup(&settings, secret))
}

fn go_fields(text: &str) -> Option<BTreeMap<String, String>> {
    let mut fields = BTreeMap::new();
    for (key, value) in serde_json::from_str::<Map<String, Value>>(text).ok()? {
        let key = key.to_lowercase();
        if GO_KEYS.contains(&key.as_str()) && !value.is_null() && value != "" {
            fields.insert(key, value.as_str()?.into());
        }
    }
    Some(fields)
}

fn parse_or<T: FromStr>(text: Option<&str>, default: T) -> Option<T> {
    text.map_or(Some(default), |text| text.to_lowercase().parse().ok())
}
