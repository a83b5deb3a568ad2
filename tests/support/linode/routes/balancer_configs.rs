//! The configs of a NodeBalancer and their nodes, with the validation that Linode documents.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::SocketAddr,
};

use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use serde_json::{Value, json};

use super::super::{
    Account, Quirk, Reply,
    balancing::{Backend, Balancer, Balancing, Config, list, text},
    quirks,
};
use super::{
    Call, Route,
    balancers::{Checked, announce, answer, is_label, require},
};

const SCOPE: &str = "nodebalancers";

pub const ROUTES: &[Route] = &[
    Route::paged("/nodebalancers/{id}/configs", list_configs).scope(SCOPE),
    Route::paged("/nodebalancers/{id}/configs/{id}/nodes", list_nodes).scope(SCOPE),
    Route::write("POST", "/nodebalancers/{id}/configs", write_config).scope(SCOPE),
    Route::write("PUT", "/nodebalancers/{id}/configs/{id}", write_config).scope(SCOPE),
    Route::write("POST", "/nodebalancers/{id}/configs/{id}/rebuild", write_config).scope(SCOPE),
    Route::write("DELETE", "/nodebalancers/{id}/configs/{id}", delete_config).scope(SCOPE),
    Route::write("POST", "/nodebalancers/{id}/configs/{id}/nodes", write_node).scope(SCOPE),
    Route::write("PUT", "/nodebalancers/{id}/configs/{id}/nodes/{id}", write_node).scope(SCOPE),
    Route::write("DELETE", "/nodebalancers/{id}/configs/{id}/nodes/{id}", delete_node).scope(SCOPE),
];

fn list_configs(account: &mut Account, call: &Call) -> Option<Reply> {
    let configs = account.balancing.balancers.get(&call.ids[0])?.configs.values();
    Some(call.page_of_json(configs.map(|config| config.row.clone())))
}

fn list_nodes(account: &mut Account, call: &Call) -> Option<Reply> {
    let balancer = account.balancing.balancers.get(&call.ids[0])?;
    let nodes = balancer.configs.get(&call.ids[1])?.nodes.iter();
    Some(call.page(
        nodes,
        |_, _| vec![],
        |(id, node)| {
            let mut row = node_row(balancer, *id, node);
            if account.balancing.has(Quirk::Respells) {
                row["address"] = quirks::respell_address(&node.address).into();
            }
            row
        },
    ))
}

fn backend_link(balancer: &Balancer) -> Option<&Value> {
    balancer.vpcs.iter().find(|link| link["purpose"] == "backend")
}

fn node_row(balancer: &Balancer, id: u64, node: &Backend) -> Value {
    json!({
        "id": id, "address": node.address, "label": node.label, "weight": node.weight, "mode": node.mode,
        "status": if node.is_up { "UP" } else { "Unknown" }, "vpc_config_id": backend_link(balancer).map(|link| &link["id"]),
    })
}

fn write_config(account: &mut Account, call: &Call) -> Option<Reply> {
    let (id, body) = (call.ids[0], &call.request.body);
    let state = &mut account.balancing;
    let existing = call.ids.get(1);
    if existing.is_some_and(|config| state.balancers.get(&id).is_none_or(|it| !it.configs.contains_key(config))) {
        return None;
    }
    let is_rebuild = call.request.path.ends_with("/rebuild");
    if let Some(refusal) = state.lock_refusal(id).filter(|_| is_rebuild) {
        return Some(refusal);
    }
    let mut balancer = state.balancers.remove(&id)?;
    let old = existing.map(|config| &balancer.configs[config]);
    let result =
        if is_rebuild { rebuilt(state, &balancer, old, body) } else { configured(state, &balancer, old, body) };
    let result = result.map(|config| {
        let row = config.row.clone();
        balancer.configs.insert(row["id"].as_u64().expect("every config has one"), config);
        row
    });
    state.balancers.insert(id, balancer);
    if is_rebuild && result.is_ok() && state.has(Quirk::RebuildAnnouncesNodes) {
        for _ in list(&body["nodes"]) {
            announce(account, "node_create", id);
        }
    }
    answer(
        result.inspect(|_| announce(account, if existing.is_some() { "config_update" } else { "config_create" }, id)),
    )
}

/// An entry with an ID updates that node, one without makes a new one, and all others go.
pub(super) fn rebuilt(
    state: &mut Balancing,
    balancer: &Balancer,
    old: Option<&Config>,
    body: &Value,
) -> Checked<Config> {
    let mut old = old.cloned();
    if let Some(old) = old.as_mut().filter(|_| state.has(Quirk::RebuildResetsFields)) {
        old.row = new_config(old.row["id"].as_u64().expect("every config has one"), old.is_udp()).row;
    }
    let mut config = configured(state, balancer, old.as_ref(), body)?;
    require(list(&body["nodes"]).len() <= node_limit(balancer), "Too many nodes")?;
    let mut nodes = BTreeMap::new();
    for fields in list(&body["nodes"]) {
        let id = fields["id"].as_u64();
        let before = id.map(|id| config.nodes.get(&id).ok_or("Node not found")).transpose()?;
        nodes.insert(id.unwrap_or_else(|| state.next_id()), node(balancer, &config, before, fields)?);
    }
    let labels = BTreeSet::from_iter(nodes.values().map(|node| &node.label));
    require(labels.len() == nodes.len() || !state.has(Quirk::NeedsUniqueLabels), "Label must be unique")?;
    config.nodes = nodes;
    Ok(config)
}

fn node_limit(balancer: &Balancer) -> usize {
    if balancer.row["type"] == "common" { 1000 } else { 2000 }
}

/// What replies show for fields that were left out, which is not what the documentation says.
fn new_config(id: u64, udp: bool) -> Config {
    let row = json!({
        "id": id, "port": 80, "protocol": "http", "algorithm": "roundrobin", "proxy_protocol": "none",
        "stickiness": if udp { "session" } else { "none" }, "check": "none", "check_interval": 31, "check_timeout": 30,
        "check_attempts": 3, "check_path": "", "check_body": "", "check_passive": !udp, "udp_check_port": 80,
        "cipher_suite": if udp { "none" } else { "recommended" }, "ssl_cert": null, "ssl_key": null, "ssl_fingerprint": "",
    });
    Config { row, certificate: String::new(), key: String::new(), nodes: [].into() }
}

fn configured(state: &mut Balancing, balancer: &Balancer, old: Option<&Config>, body: &Value) -> Checked<Config> {
    let mut config = old.cloned().unwrap_or_else(|| new_config(state.next_id(), body["protocol"] == "udp"));
    for (key, value) in config.row.as_object_mut().expect("a row is an object") {
        if !body[key].is_null() && key != "id" && !key.starts_with("ssl_") {
            *value = body[key].clone();
        }
    }
    validate(&config.row, body, state.has(Quirk::TcpTakesStickiness))?;
    let collides = |other: &Config| other.name() == config.name() && other.row["id"] != config.row["id"];
    require(!balancer.configs.values().any(collides), "Port is already in use")?;
    require(!config.is_udp() || balancer.row["type"] != "common", "UDP needs a premium NodeBalancer")?;

    if body["protocol"] == "https" || !body["ssl_cert"].is_null() {
        require(config.row["protocol"] == "https", "A certificate needs https")?;
        require(text(&body["ssl_key"]).contains("PRIVATE KEY"), "ssl_cert and ssl_key are required")?;
        config.certificate = text(&body["ssl_cert"]).into();
        config.key = text(&body["ssl_key"]).into();
        let leaf = CertificateDer::from_pem_slice(config.certificate.as_bytes()).map_err(|_| "Invalid certificate")?;
        let input = if state.has(Quirk::FingerprintsText) { config.certificate.as_bytes() } else { &leaf };
        let hash = digest(&SHA1_FOR_LEGACY_USE_ONLY, input);
        config.row["ssl_fingerprint"] =
            Vec::from_iter(hash.as_ref().iter().map(|byte| format!("{byte:02X}"))).join(":").into();
        config.row["ssl_cert"] = "<REDACTED>".into();
        config.row["ssl_key"] = "<REDACTED>".into();
    }
    Ok(config)
}

fn validate(row: &Value, sent: &Value, tcp_takes_stickiness: bool) -> Checked {
    let is = |key: &str, allowed: &[&str]| allowed.contains(&text(&row[key]));
    let within = |key: &str, least, most| row[key].as_u64().is_some_and(|number| (least..=most).contains(&number));
    let (algorithm, stickiness): (_, &[_]) = match text(&row["protocol"]) {
        "udp" => ("ring_hash", &["none", "session", "source_ip"]),
        "tcp" if tcp_takes_stickiness => ("source", &["none", "table"]),
        "tcp" => ("source", &[]),
        "http" | "https" => ("source", &["none", "table", "http_cookie"]),
        _ => return Err("Invalid protocol"),
    };
    let path = text(&row["check_path"]);
    require(within("port", 1, 65535) && within("udp_check_port", 1, 65535), "Must be between 1 and 65535")?;
    require(is("algorithm", &["roundrobin", "leastconn", algorithm]), "Invalid algorithm")?;
    require(sent["stickiness"].is_null() || is("stickiness", stickiness), "Invalid stickiness")?;
    require(is("proxy_protocol", &["none", "v1", "v2"]), "Invalid proxy_protocol")?;
    require(is("proxy_protocol", &["none"]) || is("protocol", &["tcp"]), "proxy_protocol needs tcp")?;
    require(is("check", &["none", "connection", "http", "http_body"]), "Invalid check")?;
    require(within("check_interval", 2, 3600) && within("check_timeout", 1, 30), "Invalid check timing")?;
    require(within("check_attempts", 1, 30), "Invalid check_attempts")?;
    require(row["check_timeout"].as_u64() < row["check_interval"].as_u64(), "Timeout must be less than interval")?;
    require(path.chars().all(|c| c.is_ascii_alphanumeric() || "/-%?&=.".contains(c)), "Invalid check_path")?;
    require(!path.is_empty() || !is("check", &["http", "http_body"]), "check_path is required")?;
    require(row["check_body"] != "" || row["check"] != "http_body", "check_body is required")?;
    require(row["protocol"] != "udp" || row["check_passive"] == false, "check_passive is not supported with UDP")
}

fn delete_config(account: &mut Account, call: &Call) -> Option<Reply> {
    if let Some(refusal) = account.balancing.lock_refusal(call.ids[0]) {
        return Some(refusal);
    }
    account.balancing.balancers.get_mut(&call.ids[0])?.configs.remove(&call.ids[1])?;
    announce(account, "config_delete", call.ids[0]);
    answer(Ok(json!({})))
}

fn node(balancer: &Balancer, config: &Config, before: Option<&Backend>, fields: &Value) -> Checked<Backend> {
    let field = |key: &str, old: Option<&String>, default| {
        fields[key].as_str().or(old.map(String::as_str)).unwrap_or(default).to_owned()
    };
    require(!config.is_udp() || fields["mode"].is_null(), "mode is not supported with UDP")?;
    let node = Backend {
        address: field("address", before.map(|node| &node.address), ""),
        label: field("label", before.map(|node| &node.label), ""),
        mode: field("mode", before.map(|node| &node.mode), if config.is_udp() { "none" } else { "accept" }),
        weight: fields["weight"].as_u64().or(before.map(|node| node.weight)).unwrap_or(50),
        is_up: false,
    };
    let address: SocketAddr = node.address.parse().map_err(|_| "Must be in address:port format")?;
    require(is_label(&node.label, "-_."), "Label must be 3-32 characters")?;
    match backend_link(balancer) {
        _ if fields["address"].is_null() => {}
        Some(link) => require(fields["subnet_id"] == link["subnet_id"], "subnet_id must be that of the NodeBalancer")?,
        None => {
            require(fields["subnet_id"].is_null(), "This NodeBalancer is in no VPC")?;
            require(address.is_ipv6() || node.address.starts_with("192.168."), "Must begin with 192.168")?;
            require(address.is_ipv6() || balancer.row["type"] == "common", "Premium takes no private IPv4 backends")?;
        }
    }
    Ok(node)
}

fn write_node(account: &mut Account, call: &Call) -> Option<Reply> {
    let id = call.ids.get(2).copied().unwrap_or_else(|| account.balancing.next_id());
    let needs_unique_labels = account.balancing.has(Quirk::NeedsUniqueLabels);
    let balancer = account.balancing.balancers.get_mut(&call.ids[0])?;
    let config = balancer.configs.get(&call.ids[1])?;
    let before = if call.ids.len() > 2 { Some(config.nodes.get(&id)?) } else { None };
    let action = if before.is_some() { "node_update" } else { "node_create" };
    let has_room = require(before.is_some() || config.nodes.len() < node_limit(balancer), "Too many nodes");
    let node = match has_room.and_then(|()| node(balancer, config, before, &call.request.body)) {
        Ok(node) => node,
        Err(reason) => return answer(Err(reason)),
    };
    if needs_unique_labels && config.nodes.iter().any(|(other, it)| *other != id && it.label == node.label) {
        return answer(Err("Label must be unique"));
    }
    let row = node_row(balancer, id, &node);
    balancer.configs.get_mut(&call.ids[1])?.nodes.insert(id, node);
    announce(account, action, call.ids[0]);
    answer(Ok(row))
}

fn delete_node(account: &mut Account, call: &Call) -> Option<Reply> {
    if let Some(refusal) = account.balancing.lock_refusal(call.ids[0]) {
        return Some(refusal);
    }
    account.balancing.balancers.get_mut(&call.ids[0])?.configs.get_mut(&call.ids[1])?.nodes.remove(&call.ids[2])?;
    announce(account, "node_delete", call.ids[0]);
    answer(Ok(json!({})))
}
