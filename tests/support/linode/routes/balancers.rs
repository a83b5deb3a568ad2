//! NodeBalancers and reserved addresses, with the validation that Linode documents.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use serde_json::{Value, json};

use super::super::{
    Account, Entity, Quirk, Reply,
    balancing::{Balancer, Balancing, list, text},
    quirks,
};
use super::{Call, Route, balancer_configs, firewalls};

const SCOPE: &str = "nodebalancers";

pub const ROUTES: &[Route] = &[
    Route::paged("/nodebalancers", list_all).scope(SCOPE).filterable(&["label", "tags", "ipv4", "region"]),
    Route::single("/nodebalancers/{id}", get).scope(SCOPE),
    Route::paged("/nodebalancers/{id}/vpcs", list_vpcs).scope(SCOPE),
    Route::write("POST", "/nodebalancers", create).scope(SCOPE),
    Route::write("PUT", "/nodebalancers/{id}", update).scope(SCOPE),
    Route::write("DELETE", "/nodebalancers/{id}", delete).scope(SCOPE),
    Route::single("/networking/reserved/ips/{address}", get_reserved).scope("ips"),
    Route::write("DELETE", "/networking/reserved/ips/{address}", unreserve).scope("ips"),
];

/// The reason of a 400.
pub(super) type Checked<T = ()> = Result<T, &'static str>;

pub(super) fn require(condition: bool, reason: &'static str) -> Checked {
    if condition { Ok(()) } else { Err(reason) }
}

pub(super) fn answer(result: Checked<Value>) -> Option<Reply> {
    Some(result.map_or_else(|reason| Reply::error(400, reason), Reply::json))
}

pub(super) fn is_label(label: &str, punctuation: &str) -> bool {
    (3..=32).contains(&label.len()) && label.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}

pub(super) fn entity(id: u64) -> Entity {
    Entity::new("nodebalancer", id, "balancer")
}

pub(super) fn announce(account: &mut Account, action: &str, balancer: u64) {
    account.balancing.note_exposure(balancer);
    account.record_event_about(&format!("nodebalancer_{action}"), entity(balancer), None, "notification");
}

fn list_all(account: &mut Account, call: &Call) -> Option<Reply> {
    Some(call.page_of_json(account.balancing.balancers.values().map(|balancer| balancer.row.clone())))
}

fn get(account: &mut Account, call: &Call) -> Option<Reply> {
    Some(Reply::json(&account.balancing.balancers.get(&call.ids[0])?.row))
}

fn list_vpcs(account: &mut Account, call: &Call) -> Option<Reply> {
    Some(call.page_of_json(account.balancing.balancers.get(&call.ids[0])?.vpcs.clone()))
}

fn create(account: &mut Account, call: &Call) -> Option<Reply> {
    let mut balancer = match build(account, &call.request.body) {
        Ok(balancer) => balancer,
        Err(reason) => return answer(Err(reason)),
    };
    let fails_halfway = account.balancing.has(Quirk::FailedCreateLeavesBalancer) && !balancer.configs.is_empty();
    if fails_halfway {
        balancer.configs.clear();
    }
    if account.balancing.has(Quirk::Respells) {
        quirks::respell_tags(&mut balancer.row);
    }
    let (id, row) = (balancer.id, balancer.row.clone());
    announce(account, "create", id);
    // Which events a nested create raises is not documented. These are some that it could.
    for _ in 0..balancer.configs.len() {
        announce(account, "config_create", id);
        announce(account, "node_create", id);
    }
    if let Some(firewall) = balancer.firewall {
        firewalls::announce(account, "device_add", firewall, Some(id));
    }
    balancer.firewall = balancer.firewall.or(account.balancing.default_firewall);
    account.balancing.balancers.insert(id, balancer);
    account.balancing.created.push(row.clone());
    account.balancing.note_exposure(id);
    answer(if fails_halfway { Err("The configs could not be created") } else { Ok(row) })
}

fn build(account: &mut Account, body: &Value) -> Checked<Balancer> {
    let id = account.balancing.next_id();
    let number = u32::try_from(id % 100_000).expect("five digits");
    let kind = body["type"].as_str().unwrap_or("common");
    let state = &account.balancing;
    let is_taken = |key: &str| state.balancers.values().any(|other| other.row[key] == body[key]);
    require(body["region"].is_string(), "region is required")?;
    require(is_label(text(&body["label"]), "-_"), "Label must be 3-32 letters, digits, dashes or underscores")?;
    require(!is_taken("label"), "Label must be unique")?;
    require(["common", "premium", "premium_40gb"].contains(&kind), "Invalid type")?;
    require(body["ipv4"].is_null() || state.reserved.contains(text(&body["ipv4"])), "IPv4 address is not reserved")?;
    require(!is_taken("ipv4"), "Invalid IPv4 address")?;
    let firewall = body["firewall_id"].as_u64();
    require(firewall.is_none_or(|id| state.firewalls.contains_key(&id)), "Firewall not found")?;

    let ipv4 = Ipv4Addr::from_bits(Ipv4Addr::new(198, 18, 0, 0).to_bits() + number).to_string();
    let ipv4 = body["ipv4"].as_str().unwrap_or(&ipv4);
    let row = json!({
        "id": id, "label": body["label"], "region": body["region"], "type": kind, "ipv4": ipv4,
        "ipv6": format!("2001:db8:1b::{:x}", number % 0x10000), "hostname": format!("nb-{number}.example.test"),
        "tags": [], "locks": [], "lke_cluster": null, "client_conn_throttle": 0, "client_udp_sess_throttle": 0,
        "frontend_address_type": "public", "frontend_vpc_subnet_id": null,
    });
    let mut balancer = Balancer { id, row, vpcs: vec![], configs: [].into(), firewall };
    set_mutable_fields(&mut balancer.row, body)?;
    for (key, purpose) in [("vpcs", "backend"), ("backend_vpcs", "backend"), ("frontend_vpcs", "frontend")] {
        if account.balancing.has(if purpose == "frontend" { Quirk::IgnoresFrontend } else { Quirk::IgnoresBackendVpc })
        {
            continue;
        }
        for link in list(&body[key]) {
            join_vpc(account, &mut balancer, link, purpose)?;
        }
    }
    for fields in list(&body["configs"]) {
        require(!list(&fields["nodes"]).is_empty(), "nodes is required")?;
        let config = balancer_configs::rebuilt(&mut account.balancing, &balancer, None, fields)?;
        balancer.configs.insert(config.row["id"].as_u64().expect("it was just given one"), config);
    }
    Ok(balancer)
}

fn join_vpc(account: &mut Account, balancer: &mut Balancer, link: &Value, purpose: &str) -> Checked {
    let mut subnets = account.vpcs.iter().flat_map(|vpc| vpc.subnets.iter().map(|subnet| (vpc.id, subnet)));
    let (vpc, (subnet, _, cidr)) =
        subnets.find(|(_, subnet)| link["subnet_id"] == subnet.0).ok_or("Subnet not found")?;
    let whole: Ipv4Net = cidr.parse().expect("a subnet is a CIDR");
    let asked = link["ipv4_range"].as_str().map(str::parse::<Ipv4Net>).transpose().map_err(|_| "Invalid range")?;
    require(asked.is_none_or(|asked| asked == asked.trunc() && whole.contains(&asked)), "Range is not in the subnet")?;
    let range = match asked {
        Some(asked) if link["ipv4_range_auto_assign"] != true => asked,
        _ => {
            let mut blocks = asked.unwrap_or(whole).subnets(30).map_err(|_| "Range is too small")?;
            blocks.find(|block| is_free(&account.balancing, *block)).ok_or("No free range")?
        }
    };
    require(is_free(&account.balancing, range), "Range is in use")?;
    if purpose == "frontend" {
        require(balancer.row["type"] != "common", "NodeBalancer with frontend VPC IP must be premium")?;
        balancer.row["frontend_address_type"] = "vpc".into();
        balancer.row["frontend_vpc_subnet_id"] = json!(subnet);
        balancer.row["ipv4"] = json!(range.hosts().next());
    }
    let mut row = json!({"vpc_id": vpc, "subnet_id": subnet, "ipv4_range": range, "purpose": purpose});
    row["id"] = account.balancing.next_id().into();
    balancer.vpcs.push(row);
    Ok(())
}

fn is_free(state: &Balancing, range: Ipv4Net) -> bool {
    let links = state.balancers.values().flat_map(|balancer| &balancer.vpcs);
    let mut taken = links.filter_map(|link| text(&link["ipv4_range"]).parse::<Ipv4Net>().ok());
    taken.all(|taken| !taken.contains(&range) && !range.contains(&taken))
}

fn set_mutable_fields(row: &mut Value, body: &Value) -> Checked {
    require(list(&body["tags"]).iter().all(|tag| (1..=50).contains(&text(tag).chars().count())), "Invalid tag")?;
    let throttle = &body["client_conn_throttle"];
    require(throttle.is_null() || throttle.as_u64().is_some_and(|limit| limit <= 20), "Must be between 0 and 20")?;
    for key in ["label", "tags", "client_conn_throttle"].into_iter().filter(|key| !body[key].is_null()) {
        row[key] = body[key].clone();
    }
    Ok(())
}

fn update(account: &mut Account, call: &Call) -> Option<Reply> {
    let row = &mut account.balancing.balancers.get_mut(&call.ids[0])?.row;
    let result = set_mutable_fields(row, &call.request.body).map(|()| row.clone());
    answer(result.inspect(|_| announce(account, "update", call.ids[0])))
}

fn delete(account: &mut Account, call: &Call) -> Option<Reply> {
    let id = call.ids[0];
    if !list(&account.balancing.balancers.get(&id)?.row["locks"]).is_empty() {
        return answer(Err("This NodeBalancer is locked"));
    }
    if let Some(firewall) = account.balancing.balancers.remove(&id)?.firewall {
        firewalls::announce(account, "device_remove", firewall, Some(id));
    }
    announce(account, "delete", id);
    answer(Ok(json!({})))
}

fn get_reserved(account: &mut Account, call: &Call) -> Option<Reply> {
    let address = account.balancing.reserved.get(call.request.path.rsplit('/').next()?)?;
    let holder = account.balancing.balancers.values().find(|balancer| balancer.text("ipv4") == address);
    let entity = holder.map(|it| json!({"id": it.id, "type": "nodebalancer", "label": it.row["label"]}));
    Some(Reply::json(json!({"address": address, "reserved": true, "assigned_entity": entity})))
}

fn unreserve(account: &mut Account, call: &Call) -> Option<Reply> {
    account.balancing.reserved.take(call.request.path.rsplit('/').next()?)?;
    answer(Ok(json!({})))
}
