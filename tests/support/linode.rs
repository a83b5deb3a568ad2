//! A stateful simulation of Linode's API v4: [`Simulator`] in memory, and [`Linode`] on a loopback port.
//!
//! Changing the account raises no event by itself, since the real feed can miss changes too: call
//! [`Simulator::event`]. New endpoints go in `routes`.

mod account;
pub mod balancing;
mod event;
mod fault;
mod filter;
mod https;
mod instance;
mod quirks;
mod render;
mod request;
mod routes;
mod server;
mod simulator;

use std::ops::Deref;

pub use account::{Account, Vpc};
pub use event::Entity;
pub use fault::{Fault, Reply};
pub use https::{Https, Offer};
pub use instance::{Instance, Nic, Purpose, Visibility};
pub use quirks::Quirk;
pub use request::{Budget, Request};
pub use server::Settings;
pub use simulator::Simulator;
use wiremock::{Mock, MockServer, ResponseTemplate, matchers};

use super::Calendar;

/// A [`Simulator`] served by wiremock.
pub struct Linode {
    server: MockServer,
    simulator: Simulator,
}

impl Linode {
    pub async fn start() -> Self {
        let server = MockServer::builder().disable_request_recording().start().await;
        let simulator = Simulator::new(Calendar::today());
        let shared = simulator.clone();
        Mock::given(matchers::any()).respond_with(move |request: &_| respond(&shared, request)).mount(&server).await;
        Self { server, simulator }
    }

    /// The value for `LINODE_URL`.
    pub fn url(&self) -> String {
        format!("{}/v4", self.server.uri())
    }

    pub fn port(&self) -> u16 {
        self.server.address().port()
    }
}

impl Deref for Linode {
    type Target = Simulator;

    fn deref(&self) -> &Simulator {
        &self.simulator
    }
}

fn respond(simulator: &Simulator, received: &wiremock::Request) -> ResponseTemplate {
    let mut request = http::Request::new(&received.body);
    *request.method_mut() = received.method.clone();
    *request.uri_mut() = received.url.as_str().parse().expect("a URL is a URI");
    *request.headers_mut() = received.headers.clone();
    let (reply, delay) = simulator.answer(&request);
    let template = ResponseTemplate::new(reply.status).append_headers(reply.headers);
    template.set_body_raw(reply.body, reply.content_type).set_delay(delay)
}
