//! The way to the simulated Linode API, and what goes wrong on it.

use std::collections::BTreeSet;

use futures::future::LocalBoxFuture;
use linode_node_ccm::embedded::{self, Transport, TransportError};
use serde_json::Value;
use tokio::time::sleep;

use crate::{
    api_server::ApiServer,
    support::{
        Calendar,
        linode::{Reply, Simulator},
        seconds,
    },
    trace,
    weather::{Trouble, Weather},
};

#[derive(Clone)]
pub struct Link {
    pub linode: Simulator,
    pub cluster: ApiServer,
    pub weather: Weather,
    pub calendar: Calendar,
}

impl Transport for Link {
    fn send(&self, request: http::Request<Vec<u8>>) -> LocalBoxFuture<'_, Result<embedded::Reply, TransportError>> {
        Box::pin(async move {
            let path = request.uri().path().trim_start_matches("/v4");
            let is_poll = path == "/account/events";
            let mut way_there = self.weather.latency(Trouble::SlowReplies, seconds(5));
            let way_back = self.weather.latency(Trouble::SlowReplies, seconds(9));
            if is_poll && self.weather.has(Trouble::SlowFeed) {
                way_there += seconds(3 + self.weather.below(8));
            }
            sleep(way_there).await;
            if self.weather.strikes(Trouble::LinodeErrors, 5) {
                trace::note("linode", format_args!("{} {path}: connection reset", request.method()));
                return Err(TransportError::Broken("connection reset".into()));
            }
            let (mut reply, delay) = self.linode.answer(&request);
            let spoiled = self.spoil(path, &mut reply).unwrap_or_default();
            // A poll's filter can hold a date, which differs from run to run.
            let filter = request.headers().get("X-Filter").filter(|_| !is_poll).and_then(|text| text.to_str().ok());
            let (method, filter, status) = (request.method(), filter.unwrap_or_default(), reply.status);
            let results = reply.body.rsplit_once(r#""results":"#).map_or("", |(_, count)| count.trim_end_matches('}'));
            let (sent, due) = (way_there.as_secs_f64(), (way_back + delay).as_secs_f64());
            trace::note(
                "linode",
                format_args!("{method} {path} {filter}: {status} {results}{spoiled} (-{sent:.2} s, +{due:.2} s)"),
            );
            let reply = reply.header("Date", self.calendar.now().strftime("%a, %d %b %Y %H:%M:%S GMT"));
            sleep(way_back + delay).await;
            Ok(reply.into_http().map(String::into_bytes))
        })
    }
}

impl Link {
    /// Makes a true reply a misleading one, and says how.
    fn spoil(&self, path: &str, reply: &mut Reply) -> Option<&'static str> {
        if reply.status != 200 {
            return None;
        }
        if path.starts_with("/linode/instances") && self.weather.strikes(Trouble::UnreadableAddresses, 50) {
            for key in [r#""ipv4":[""#, r#""ipam_address":""#] {
                reply.body = reply.body.replacen(key, &format!("{key}x"), 1);
            }
            return Some(", unreadable");
        }
        let is_listing = matches!(path, "/linode/instances" | "/networking/vlans" | "/vpcs/ips");
        if is_listing && self.weather.strikes(Trouble::IncompleteListings, 60) {
            let mut page: Value = serde_json::from_str(&reply.body).ok()?;
            self.thin_out(path, page["data"].as_array_mut()?);
            reply.body = page.to_string();
            return Some(", incomplete");
        }
        None
    }

    /// The rules let a new Node rely on its absence from a network's listing, so only older Nodes go missing there.
    fn thin_out(&self, path: &str, rows: &mut Vec<Value>) {
        let provider_id = |node: &Value| node["spec"]["providerID"].as_str()?.strip_prefix("linode://")?.parse().ok();
        let nodes = self.cluster.list("nodes");
        let initialized: BTreeSet<u64> = nodes.iter().filter_map(|node| provider_id(node)).collect();
        let stays = |id: &Value| !id.as_u64().is_some_and(|id| initialized.contains(&id)) || self.weather.below(2) == 0;
        match path {
            "/linode/instances" => rows.retain(|_| self.weather.below(2) == 0),
            "/vpcs/ips" => rows.retain(|row| stays(&row["linode_id"])),
            _ => {
                for members in rows.iter_mut().filter_map(|vlan| vlan["linodes"].as_array_mut()) {
                    members.retain(stays);
                }
            }
        }
    }
}
