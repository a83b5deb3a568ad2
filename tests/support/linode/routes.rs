//! The table of endpoints. A topic is one file below this one, one line in [`TOPICS`], and its state in [`Account`].

#![expect(clippy::unnecessary_wraps, reason = "every handler has one signature")]

mod account;
mod balancer_configs;
mod balancers;
mod firewalls;
mod instances;
mod networks;
mod ranges;

use http::Method;
use serde_json::Value;

use super::{
    Account, Budget, Reply, Request, Settings,
    filter::{Filter, Scalar},
};

const TOPICS: &[&[Route]] = &[
    // One line for each file.
    account::ROUTES,
    balancer_configs::ROUTES,
    balancers::ROUTES,
    firewalls::ROUTES,
    instances::ROUTES,
    networks::ROUTES,
    ranges::ROUTES,
];

/// `None` is Linode's own 404.
type Handler = fn(&mut Account, &Call) -> Option<Reply>;

pub struct Route {
    method: &'static str,
    /// Each segment in braces, such as `{id}`, matches a number; `{address}` matches an IPv4 address.
    pub path: &'static str,
    pub budget: Budget,
    scope: Option<&'static str>,
    filterable: &'static [&'static str],
    handler: Handler,
}

impl Route {
    /// A GET of one object.
    const fn single(path: &'static str, handler: Handler) -> Self {
        Self { method: "GET", path, budget: Budget::Single, scope: None, filterable: &["id"], handler }
    }

    /// A GET of a collection.
    const fn paged(path: &'static str, handler: Handler) -> Self {
        Self { budget: Budget::Paged, ..Self::single(path, handler) }
    }

    const fn write(method: &'static str, path: &'static str, handler: Handler) -> Self {
        Self { method, ..Self::single(path, handler) }
    }

    /// Such as `linodes`. A GET needs it as `read_only`, and a write as `read_write`.
    const fn scope(self, scope: &'static str) -> Self {
        Self { scope: Some(scope), ..self }
    }

    const fn filterable(self, filterable: &'static [&'static str]) -> Self {
        Self { filterable, ..self }
    }

    pub fn find(method: &Method, path: &str) -> Option<&'static Self> {
        TOPICS.iter().copied().flatten().find(|route| method == route.method && route.ids(path).is_some())
    }

    /// The numbers in `path`, if it matches.
    fn ids(&self, path: &str) -> Option<Vec<u64>> {
        let mut segments = path.split('/');
        let mut ids = vec![];
        for expected in self.path.split('/') {
            let segment = segments.next()?;
            if expected == "{address}" {
                segment.parse::<std::net::Ipv4Addr>().ok()?;
            } else if expected.starts_with('{') {
                ids.push(segment.parse().ok()?);
            } else if segment != expected {
                return None;
            }
        }
        segments.next().is_none().then_some(ids)
    }

    pub fn needed_scope(&self) -> Option<String> {
        let access = if self.method == "GET" { "read_only" } else { "read_write" };
        self.scope.map(|scope| format!("{scope}:{access}"))
    }

    pub fn reply(&self, request: &Request, account: &mut Account, settings: &Settings) -> Reply {
        let header = if settings.ignore_filters { "{}" } else { &request.filter };
        let json = serde_json::from_str(header).unwrap_or(Value::Null);
        let filter = match Filter::parse(&json, self.filterable) {
            Ok(filter) => filter,
            Err(reason) => return Reply::bad_field("X-Filter", &reason),
        };
        let call = Call {
            request,
            settings,
            ids: self.ids(&request.path).expect("the route was found by this path"),
            filter,
            order_by: json["+order_by"].as_str(),
            descending: json["+order"] == "desc",
        };
        (self.handler)(account, &call).unwrap_or_else(|| Reply::error(404, "Not found"))
    }
}

/// A request that has found its route.
pub struct Call<'a> {
    request: &'a Request,
    settings: &'a Settings,
    /// The numbers in the path, in order.
    ids: Vec<u64>,
    filter: Filter<'a>,
    order_by: Option<&'a str>,
    descending: bool,
}

impl Call<'_> {
    /// Filters and orders rows as plain data, so that only the page asked for becomes JSON.
    fn page<'a, Row, Json: ToString>(
        &self,
        rows: impl Iterator<Item = Row>,
        values: impl Fn(&Row, &str) -> Vec<Scalar<'a>>,
        render: impl Fn(Row) -> Json,
    ) -> Reply {
        let Request { page, page_size, .. } = *self.request;
        if !(25..=500).contains(&page_size) {
            return Reply::bad_field("page_size", "Must be 25-500");
        }
        if page == 0 {
            return Reply::bad_field("page", "Must be at least 1");
        }
        let mut rows: Vec<_> = rows.filter(|row| self.filter.matches(&|field| values(row, field))).collect();
        if let Some(field) = self.order_by {
            rows.sort_by_cached_key(|row| values(row, field).first().copied());
            if self.descending {
                rows.reverse();
            }
        }
        let (results, pages) = (rows.len(), rows.len().div_ceil(page_size).max(1));
        let wanted = rows.into_iter().skip((page - 1) * page_size).take(page_size);
        let data = wanted.map(|row| render(row).to_string()).collect::<Vec<_>>().join(",");
        Reply::json(format!(r#"{{"data":[{data}],"page":{page},"pages":{pages},"results":{results}}}"#))
    }

    /// For small collections. A filter tests the rows' own keys, and any member of a list.
    fn page_of_json(&self, rows: impl IntoIterator<Item = Value>) -> Reply {
        let rows: Vec<_> = rows.into_iter().collect();
        self.page(rows.iter(), |row, field| json_values(&row[field]), |row| row)
    }
}

fn json_values(json: &Value) -> Vec<Scalar<'_>> {
    let members = json.as_array().map_or(std::slice::from_ref(json), Vec::as_slice);
    members.iter().filter_map(Scalar::from_json).collect()
}
