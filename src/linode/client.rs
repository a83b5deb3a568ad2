//! One request: its turn in the budget, its token, its deadline and its retries.

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeSet, HashMap},
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use backon::{ExponentialBuilder, Retryable};
use http::{
    Method, StatusCode,
    header::{AUTHORIZATION, CONTENT_TYPE},
};
use reqwest::Certificate;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::Instant;

use super::{
    Bucket, Error, Lane, Observer, RequestOutcome, Scope, Token, TokenState, Turn,
    budget::Budget,
    endpoint::Endpoint,
    reply::{check_status, rate_report, retry_after},
    token::Bearer,
    transport::{Http, MAX_REPLY_MIB, Reply, Transport, TransportError},
    wire::OddRow,
};
use crate::{causes, fingerprint, runtime::drain};

pub(super) const RETRIES: ExponentialBuilder =
    ExponentialBuilder::new().with_min_delay(Duration::from_millis(200)).with_max_times(2).with_jitter();

const MOST_ODD_ROWS_LOGGED: usize = 1000;

/// Where the API is, and how to prove who we are.
pub struct Connection {
    /// Scheme, host and version, such as `https://api.linode.com/v4`.
    pub base_url: String,
    pub token: Token,
    pub timeout: Duration,
    /// Replaces the system's roots.
    pub roots: Option<Vec<Certificate>>,
}

pub(super) struct Request<'a> {
    pub method: Method,
    pub endpoint: &'a Endpoint,
    pub filter: Option<&'a str>,
    /// The page and its size.
    pub page: Option<(u32, u32)>,
    pub body: Option<&'a Value>,
}

impl<'a> Request<'a> {
    pub fn get(endpoint: &'a Endpoint) -> Self {
        Self { method: Method::GET, endpoint, filter: None, page: None, body: None }
    }
}

pub struct Client {
    transport: Box<dyn Transport>,
    base_url: String,
    timeout: Duration,
    token: RefCell<Token>,
    budget: Rc<Budget>,
    observer: Option<Arc<dyn Observer>>,
    /// When the first request since the last HTTP reply of any kind was sent.
    unanswered_since: Cell<Option<Instant>>,
    /// By route, how many pages a collection had when it was last listed whole.
    pub(super) known_pages: RefCell<HashMap<&'static str, u32>>,
    /// Fingerprints of the unreadable rows that have had their log line.
    odd_rows: RefCell<BTreeSet<u64>>,
}

impl Client {
    pub fn new(mut connection: Connection) -> Result<Self, Error> {
        let http = Http::new(&connection.base_url, connection.roots.take());
        Ok(Self::over(Box::new(http.map_err(|error| Error::Transport(causes(&error)))?), connection))
    }

    pub fn over(transport: Box<dyn Transport>, connection: Connection) -> Self {
        Self {
            transport,
            base_url: connection.base_url,
            timeout: connection.timeout,
            token: RefCell::new(connection.token),
            budget: Budget::new(),
            observer: None,
            unanswered_since: Cell::new(None),
            known_pages: RefCell::default(),
            odd_rows: RefCell::default(),
        }
    }

    pub fn observed_by(self, observer: Arc<dyn Observer>) -> Self {
        Self { observer: Some(observer), ..self }
    }

    /// For the inventory: a call whose first request can go at once, if there is budget and a connection for it.
    pub fn try_turn(&self, bucket: Bucket, lane: Lane) -> Option<Turn> {
        self.budget.try_acquire(bucket, lane).map(|permit| Turn::begun(permit).shared_with_nodes())
    }

    /// Waits until a call's first request can go at once.
    pub async fn turn(&self, bucket: Bucket, lane: Lane) -> Turn {
        Turn::begun(self.budget.acquire(bucket, lane, lane).await)
    }

    /// Whether the rate limit itself, and not a lack of connections, holds a lane back.
    pub fn is_rate_limited(&self, lane: Lane) -> bool {
        self.budget.is_spent(lane)
    }

    /// Rises each time that the token file changes.
    pub fn token_generation(&self) -> u32 {
        let mut token = self.token.borrow_mut();
        token.reload_if_due();
        token.generation
    }

    pub fn is_beta(&self) -> bool {
        self.base_url.ends_with("beta")
    }

    pub fn token_state(&self) -> TokenState {
        self.token.borrow().state
    }

    /// Whether the token is known to lack a scope that only saves time.
    pub fn lacks(&self, scope: Scope) -> bool {
        self.token.borrow().missing_scopes.contains(&scope)
    }

    /// For how long requests have got no HTTP reply at all, not even an error.
    pub fn unanswered_for(&self) -> Duration {
        self.unanswered_since.get().map_or(Duration::ZERO, |since| since.elapsed())
    }

    /// Once for each row, although every listing finds it again.
    pub(super) fn log_odd_rows(&self, endpoint: &Endpoint, rows: &[OddRow]) {
        let mut logged = self.odd_rows.borrow_mut();
        for OddRow { name, error, .. } in rows {
            if logged.len() < MOST_ODD_ROWS_LOGGED && logged.insert(fingerprint(&(endpoint.route, name))) {
                let row = self.token.borrow().bearer().scrub(&format!("{name}: {error}"));
                tracing::warn!(listing = endpoint.path, row, "left out a row that cannot be read");
            }
        }
    }

    pub async fn object<T: DeserializeOwned>(&self, turn: &Turn, endpoint: Endpoint) -> Result<T, Error> {
        self.get(turn, Request::get(&endpoint), |body| serde_json::from_slice(body)).await
    }

    pub(super) async fn get<T>(
        &self,
        turn: &Turn,
        request: Request<'_>,
        decode: impl Fn(&[u8]) -> serde_json::Result<T>,
    ) -> Result<T, Error> {
        let token = self.token_generation();
        (|| self.attempt(turn, &request, &decode))
            .retry(RETRIES)
            .when(|error| (error.is_transient() && !turn.is_retry()) || self.token_generation() != token)
            .await
    }

    pub(super) async fn attempt<T>(
        &self,
        turn: &Turn,
        request: &Request<'_>,
        decode: &impl Fn(&[u8]) -> serde_json::Result<T>,
    ) -> Result<T, Error> {
        let endpoint = request.endpoint;
        let permit = turn.permit(&self.budget, endpoint.bucket).await;
        let bearer = self.token.borrow().bearer();
        let send = self.send(request, &bearer);
        let reply =
            if request.method == Method::GET { send.await } else { drain::write_to_linode(Box::pin(send)).await };
        let report =
            reply.as_ref().ok().filter(|_| !endpoint.has_own_limit).and_then(|reply| rate_report(reply.headers()));
        let result = reply.and_then(|reply| {
            if reply.status() == StatusCode::TOO_MANY_REQUESTS && !endpoint.has_own_limit {
                self.budget.throttled(endpoint.bucket, report, retry_after(reply.headers()));
            }
            check_status(&reply, endpoint.scope, &bearer)?;
            decode(reply.body()).map_err(|error| Error::Decode(bearer.scrub(&error.to_string())))
        });

        let error = result.as_ref().err();
        let outcome = RequestOutcome::of(error);
        let failed = outcome == RequestOutcome::Error || error == Some(&Error::BadToken);
        let remaining = self.budget.record(&permit, report, outcome, failed);
        let method = request.method.as_str();
        tracing::debug!(method, path = endpoint.path, error = error.map(tracing::field::display), "Linode request");
        self.token.borrow_mut().learn(&bearer, endpoint.scope, error);
        if let Some(observer) = &self.observer {
            observer.request_ended(endpoint.route, outcome, endpoint.bucket, remaining);
            observer.token_is(self.token_state());
        }
        result
    }

    async fn send(&self, request: &Request<'_>, bearer: &Bearer) -> Result<Reply, Error> {
        let query = request.page.map(|(page, size)| format!("?page={page}&page_size={size}")).unwrap_or_default();
        let mut builder = http::Request::builder()
            .method(&request.method)
            .uri(format!("{}{}{query}", self.base_url, request.endpoint.path))
            .header(AUTHORIZATION, bearer.header());
        if let Some(filter) = request.filter {
            builder = builder.header("X-Filter", filter);
        }
        if request.body.is_some() {
            builder = builder.header(CONTENT_TYPE, "application/json");
        }
        let body = request.body.map(|body| body.to_string().into_bytes()).unwrap_or_default();
        let request = builder.body(body).map_err(|error| Error::Transport(causes(&error)))?;

        self.unanswered_since.set(self.unanswered_since.get().or(Some(Instant::now())));
        let reply = match tokio::time::timeout(self.timeout, self.transport.send(request)).await {
            Err(_) => return Err(Error::Timeout(self.timeout)),
            Ok(Err(TransportError::Broken(cause))) => return Err(Error::Transport(bearer.scrub(&cause))),
            Ok(Err(TransportError::TooLarge)) => Err(Error::TooLarge(MAX_REPLY_MIB)),
            Ok(Ok(reply)) => Ok(reply),
        };
        self.unanswered_since.set(None);
        reply
    }
}
