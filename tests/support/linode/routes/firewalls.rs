//! Cloud Firewalls on NodeBalancers, with the validation that Linode documents.

use ipnet::IpNet;
use serde_json::{Value, json};

use super::super::{
    Account, Entity, Quirk, Reply,
    balancing::{Balancing, list, text},
    quirks,
};
use super::{
    Call, Route,
    balancers::{self, Checked, answer, is_label, require},
};

const SCOPE: &str = "firewall";

pub const ROUTES: &[Route] = &[
    Route::paged("/networking/firewalls", list_all).scope(SCOPE).filterable(&["id", "label", "tags"]),
    Route::single("/networking/firewalls/{id}", get).scope(SCOPE),
    Route::single("/networking/firewalls/settings", settings).scope(SCOPE),
    Route::write("POST", "/networking/firewalls", create).scope(SCOPE),
    Route::write("PUT", "/networking/firewalls/{id}", set_status).scope(SCOPE),
    Route::write("PUT", "/networking/firewalls/{id}/rules", set_rules).scope(SCOPE),
    Route::write("POST", "/networking/firewalls/{id}/devices", attach).scope(SCOPE),
    Route::write("DELETE", "/networking/firewalls/{id}", delete).scope(SCOPE),
    Route::paged("/nodebalancers/{id}/firewalls", list_attached).scope("nodebalancers"),
    Route::write("PUT", "/nodebalancers/{id}/firewalls", replace).scope("nodebalancers"),
];

pub(super) fn announce(account: &mut Account, action: &str, firewall: u64, balancer: Option<u64>) {
    for id in Vec::from_iter(account.balancing.balancers.keys().copied()) {
        account.balancing.note_exposure(id);
    }
    let entity = Entity::new("firewall", firewall, "firewall");
    account.record_event_about(&format!("firewall_{action}"), entity, balancer.map(balancers::entity), "notification");
}

fn row(state: &Balancing, id: u64) -> Option<Value> {
    let mut row = state.firewalls.get(&id)?.clone();
    let protected = state.balancers.values().filter(|balancer| balancer.firewall == Some(id));
    row["entities"] = protected.map(|balancer| json!({"id": balancer.id, "type": "nodebalancer"})).collect();
    if state.has(Quirk::Respells) {
        quirks::respell_rules(&mut row["rules"]);
    }
    Some(row)
}

fn settings(account: &mut Account, _: &Call) -> Option<Reply> {
    Some(Reply::json(
        json!({"default_firewall_ids": {"linode": null, "nodebalancer": account.balancing.default_firewall}}),
    ))
}

fn list_all(account: &mut Account, call: &Call) -> Option<Reply> {
    Some(call.page_of_json(account.balancing.firewalls.keys().filter_map(|id| row(&account.balancing, *id))))
}

fn get(account: &mut Account, call: &Call) -> Option<Reply> {
    row(&account.balancing, call.ids[0]).map(Reply::json)
}

fn list_attached(account: &mut Account, call: &Call) -> Option<Reply> {
    let attached = account.balancing.balancers.get(&call.ids[0])?.firewall;
    Some(call.page_of_json(attached.and_then(|id| row(&account.balancing, id))))
}

fn create(account: &mut Account, call: &Call) -> Option<Reply> {
    let body = &call.request.body;
    if let Err(reason) = validate_label(&account.balancing, text(&body["label"])).and(validate_rules(&body["rules"])) {
        return answer(Err(reason));
    }
    let id = account.balancing.next_id();
    let stored =
        json!({"id": id, "label": body["label"], "status": "enabled", "tags": body["tags"], "rules": body["rules"]});
    account.balancing.firewalls.insert(id, stored);
    announce(account, "create", id, None);
    row(&account.balancing, id).map(Reply::json)
}

fn validate_label(state: &Balancing, label: &str) -> Checked {
    let well_formed = is_label(label, "-_.")
        && label.starts_with(|c: char| c.is_ascii_alphabetic())
        && label.ends_with(|c: char| c.is_ascii_alphanumeric())
        && !["--", "__", ".."].iter().any(|pair| label.contains(pair));
    require(well_formed, "Invalid label")?;
    require(state.firewalls.values().all(|it| it["label"] != label), "Label must be unique among your Cloud Firewalls")
}

fn validate_rules(rules: &Value) -> Checked {
    require(rules["inbound_policy"].is_string() && rules["outbound_policy"].is_string(), "Both policies are required")?;
    require(rules.get("outbound").is_none_or(Value::is_array), "outbound must be a list")?;
    require(list(&rules["inbound"]).len() + list(&rules["outbound"]).len() <= 25, "Too many rules")?;
    for rule in list(&rules["inbound"]) {
        let mut addresses = 0;
        for (family, networks) in rule["addresses"].as_object().into_iter().flatten() {
            let fits = |network: IpNet| network == network.trunc() && network.addr().is_ipv4() == (family == "ipv4");
            require(!list(networks).is_empty(), "A family needs an address")?;
            require(list(networks).iter().all(|network| text(network).parse().is_ok_and(fits)), "Invalid address")?;
            addresses += list(networks).len();
        }
        require((1..=255).contains(&addresses), "A rule takes 1-255 addresses")?;
        require(text(&rule["ports"]).split([',', '-']).count() <= 15, "Too many ports")?;
        require(rule["label"].is_null() || is_label(text(&rule["label"]), "-_."), "Invalid rule label")?;
        require(text(&rule["description"]).len() <= 100, "Description is too long")?;
    }
    Ok(())
}

fn set_status(account: &mut Account, call: &Call) -> Option<Reply> {
    let status = &call.request.body["status"];
    account.balancing.firewalls.get_mut(&call.ids[0])?["status"] = status.clone();
    announce(account, if status == "enabled" { "enable" } else { "disable" }, call.ids[0], None);
    get(account, call)
}

fn set_rules(account: &mut Account, call: &Call) -> Option<Reply> {
    let rules = &call.request.body;
    let firewall = account.balancing.firewalls.get_mut(&call.ids[0])?;
    let result = validate_rules(rules).map(|()| firewall["rules"] = rules.clone());
    answer(result.map(|()| rules.clone()).inspect(|_| announce(account, "rules_update", call.ids[0], None)))
}

fn attach(account: &mut Account, call: &Call) -> Option<Reply> {
    account.balancing.firewalls.get(&call.ids[0])?;
    let id = call.request.body["id"].as_u64()?;
    if account.balancing.balancers.get(&id)?.firewall.is_some() {
        return answer(Err("A NodeBalancer can have one firewall"));
    }
    set_attached(account, id, Some(call.ids[0]))?;
    answer(Ok(json!({"id": account.balancing.next_id(), "entity": {"id": id, "type": "nodebalancer"}})))
}

fn replace(account: &mut Account, call: &Call) -> Option<Reply> {
    let firewall = match list(&call.request.body["firewall_ids"]) {
        [] => None,
        [id] => Some(id.as_u64().filter(|id| account.balancing.firewalls.contains_key(id))?),
        _ => return answer(Err("A NodeBalancer can have one firewall")),
    };
    set_attached(account, call.ids[0], firewall)?;
    list_attached(account, call)
}

fn set_attached(account: &mut Account, balancer: u64, firewall: Option<u64>) -> Option<()> {
    let before = std::mem::replace(&mut account.balancing.balancers.get_mut(&balancer)?.firewall, firewall);
    for (action, id) in [("device_remove", before), ("device_add", firewall)] {
        if let Some(id) = id.filter(|_| before != firewall) {
            announce(account, action, id, Some(balancer));
        }
    }
    Some(())
}

fn delete(account: &mut Account, call: &Call) -> Option<Reply> {
    let id = call.ids[0];
    account.balancing.firewalls.remove(&id)?;
    for balancer in account.balancing.balancers.values_mut() {
        balancer.firewall.take_if(|attached| *attached == id);
    }
    announce(account, "delete", id, None);
    answer(Ok(json!({})))
}
