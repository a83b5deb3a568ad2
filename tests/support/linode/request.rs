//! One request, as the routes, fault hooks and the log see it.

use http::Method;
use serde_json::Value;
use tokio::time::Instant;

use super::routes::Route;

/// Which rate limit a request counts against.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Budget {
    Paged,
    /// Single objects, and all writes.
    Single,
}

#[derive(Debug, Clone)]
pub struct Request {
    pub at: Instant,
    pub method: Method,
    /// `v4` or `v4beta`; empty if the path starts with neither.
    pub version: String,
    /// What follows the version, such as `/linode/instances/1/configs`.
    pub path: String,
    /// The matching route's path, such as `/linode/instances/{id}/configs`; empty if there is none.
    pub route: &'static str,
    pub page: usize,
    pub page_size: usize,
    /// The `X-Filter` header, or `{}`.
    pub filter: String,
    /// Null if the body is empty or not JSON.
    pub body: Value,
    pub token: Option<String>,
    pub budget: Budget,
    /// Of the reply. A fault hook sees 0 in both.
    pub status: u16,
    pub reply_bytes: usize,
}

impl Request {
    pub(super) fn new(http: &http::Request<impl AsRef<[u8]>>) -> Self {
        let header = |name| Some(String::from_utf8_lossy(http.headers().get(name)?.as_bytes()).into_owned());
        let number = |name, default| {
            let mut pairs = http.uri().query().unwrap_or_default().split('&').filter_map(|pair| pair.split_once('='));
            pairs.find(|(key, _)| *key == name).map_or(default, |(_, value)| value.parse().unwrap_or(0))
        };
        let (version, path) = match http.uri().path()[1..].split_once('/') {
            Some((version @ ("v4" | "v4beta"), rest)) => (version, format!("/{rest}")),
            _ => ("", http.uri().path().into()),
        };
        let route = Route::find(http.method(), &path);
        Self {
            at: Instant::now(),
            method: http.method().clone(),
            version: version.into(),
            path,
            route: route.map_or("", |route| route.path),
            page: number("page", 1),
            page_size: number("page_size", 100),
            filter: header("X-Filter").unwrap_or_else(|| "{}".into()),
            body: serde_json::from_slice(http.body().as_ref()).unwrap_or_default(),
            token: header("Authorization").and_then(|value| Some(value.strip_prefix("Bearer ")?.into())),
            budget: route.map_or(Budget::Single, |route| route.budget),
            status: 0,
            reply_bytes: 0,
        }
    }

    /// The id in `/linode/instances/ID` and the routes below it.
    pub fn instance(&self) -> Option<u64> {
        self.path.strip_prefix("/linode/instances/")?.split('/').next()?.parse().ok()
    }

    /// Whether it asks for instance objects, in a listing or by id.
    pub fn is_instance_read(&self) -> bool {
        matches!(self.route, "/linode/instances" | "/linode/instances/{id}")
    }

    /// Whether it asks for an instance's config profiles, all of them or one.
    pub fn is_profile_read(&self) -> bool {
        matches!(self.route, "/linode/instances/{id}/configs" | "/linode/instances/{id}/configs/{id}")
    }

    pub fn is_event_poll(&self) -> bool {
        self.path == "/account/events"
    }

    pub fn is_write(&self) -> bool {
        self.method != Method::GET
    }
}
