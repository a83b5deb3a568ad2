//! Replies, and the ways in which one can go wrong.

use std::{fmt::Display, time::Duration};

use serde_json::json;

#[derive(Debug, Clone)]
pub struct Reply {
    pub status: u16,
    pub content_type: &'static str,
    pub headers: Vec<(&'static str, String)>,
    pub body: String,
}

impl Reply {
    pub fn json(body: impl Display) -> Self {
        Self { status: 200, content_type: "application/json", headers: vec![], body: body.to_string() }
    }

    pub fn error(status: u16, reason: &str) -> Self {
        Self { status, ..Self::json(json!({"errors": [{"reason": reason}]})) }
    }

    /// A 400 that names a field of the request.
    pub fn bad_field(field: &str, reason: &str) -> Self {
        Self { status: 400, ..Self::json(json!({"errors": [{"field": field, "reason": reason}]})) }
    }

    /// A proxy's error page.
    pub fn html(status: u16) -> Self {
        let page = format!("<html><head><title>{status}</title></head><body><h1>{status}</h1></body></html>");
        Self { status, content_type: "text/html", ..Self::json(page) }
    }

    pub fn header(mut self, name: &'static str, value: impl Display) -> Self {
        self.headers.push((name, value.to_string()));
        self
    }

    pub fn into_http(self) -> http::Response<String> {
        let mut response = http::Response::builder().status(self.status).header("Content-Type", self.content_type);
        for (name, value) in self.headers {
            response = response.header(name, value);
        }
        response.body(self.body).expect("the status and headers are valid")
    }
}

#[derive(Debug, Clone)]
pub enum Fault {
    /// This reply, in place of the true one. It spends no budget, and a write has no effect.
    Reply(Reply),
    /// A write takes effect, but the client gets a proxy's 504.
    ReplyLost,
    /// The true reply, as of the request's arrival, but late.
    Delay(Duration),
    /// The first half of the true reply's body. A [`crate::support::Relay`] can cut the connection itself.
    CutOff,
    /// The true reply with one more header.
    Header(&'static str, &'static str),
}

impl Fault {
    /// An error in Linode's own format.
    pub fn status(status: u16, reason: &str) -> Self {
        Self::Reply(Reply::error(status, reason))
    }

    /// A proxy's error page.
    pub fn html(status: u16) -> Self {
        Self::Reply(Reply::html(status))
    }

    pub fn throttled(retry_after_seconds: u64) -> Self {
        Self::Reply(Reply::error(429, "Too many requests").header("Retry-After", retry_after_seconds))
    }

    pub fn redirect(location: &str) -> Self {
        Self::Reply(Reply { status: 307, ..Reply::json("") }.header("Location", location))
    }

    /// A 200 with this body.
    pub fn body(body: impl Display) -> Self {
        Self::Reply(Reply::json(body))
    }

    /// No reply for as long as any client waits.
    pub fn hang() -> Self {
        Self::Delay(Duration::from_secs(3600))
    }
}
