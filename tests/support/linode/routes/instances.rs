//! Instances, and their addresses, config profiles and interfaces.

use super::{
    Account, Call, Reply, Route,
    Scalar::{self, Number, Text},
};
use crate::support::linode::{Instance, Visibility, account::Stored, render};

pub const ROUTES: &[Route] = &[
    Route::paged("/linode/instances", list).scope("linodes").filterable(&["id", "label", "region", "tags", "ipv4"]),
    Route::single("/linode/instances/{id}", itself).scope("linodes"),
    Route::single("/linode/instances/{id}/ips", ips).scope("linodes"),
    Route::paged("/linode/instances/{id}/configs", configs).scope("linodes"),
    Route::single("/linode/instances/{id}/configs/{id}", config).scope("linodes"),
    Route::single("/linode/instances/{id}/interfaces", interfaces).scope("linodes"),
];

fn list(account: &mut Account, call: &Call) -> Option<Reply> {
    let candidates = account.candidates(&call.filter, "id").into_iter();
    let listed = candidates.filter(|stored| stored.instance.visibility == Visibility::Visible);
    Some(call.page(listed, |stored, field| instance_field(&stored.instance, field), Stored::json))
}

fn instance_field<'a>(instance: &'a Instance, field: &str) -> Vec<Scalar<'a>> {
    match field {
        "id" => vec![Number(instance.id)],
        "label" => vec![Text(&instance.label)],
        "region" => vec![Text(&instance.region)],
        "tags" => instance.tags.iter().map(|tag| Text(tag)).collect(),
        _ => instance.ipv4.iter().map(|address| Text(address)).collect(),
    }
}

/// The reply of `part` for the instance that the path names, if the user may see it.
fn with_instance(account: &Account, call: &Call, part: impl FnOnce(&Stored) -> Option<Reply>) -> Option<Reply> {
    let stored = account.stored(call.ids[0])?;
    match stored.instance.visibility {
        Visibility::NotFound => None,
        Visibility::Forbidden => Some(Reply::error(403, "Unauthorized")),
        Visibility::Visible | Visibility::Unlisted => part(stored),
    }
}

fn itself(account: &mut Account, call: &Call) -> Option<Reply> {
    with_instance(account, call, |stored| Some(Reply::json(stored.json())))
}

fn ips(account: &mut Account, call: &Call) -> Option<Reply> {
    with_instance(account, call, |stored| Some(Reply::json(render::ips(&stored.instance))))
}

fn configs(account: &mut Account, call: &Call) -> Option<Reply> {
    with_instance(account, call, |stored| Some(call.page_of_json(render::configs(&stored.instance))))
}

fn config(account: &mut Account, call: &Call) -> Option<Reply> {
    with_instance(account, call, |stored| {
        render::configs(&stored.instance).iter().find(|config| config["id"] == call.ids[1]).map(Reply::json)
    })
}

fn interfaces(account: &mut Account, call: &Call) -> Option<Reply> {
    with_instance(account, call, |stored| {
        Some(if stored.instance.linode_interfaces {
            Reply::json(render::interfaces(&stored.instance))
        } else {
            Reply::error(400, "This Linode uses configuration profile interfaces")
        })
    })
}
