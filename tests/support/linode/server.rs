//! What happens around every route: the log, injected faults, authorization and rate limits.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;

use super::{Account, Budget, Calendar, Fault, Reply, Request, routes::Route};

pub struct Settings {
    /// The only token that is accepted.
    pub token: String,
    /// Space-separated, such as `linodes:read_write events:read_only`, or `*`.
    pub scopes: String,
    /// What `/profile` says. [`super::Visibility`] decides what the user sees.
    pub restricted: bool,
    pub latency: Duration,
    pub paged_limit: u32,
    pub single_limit: u32,
    /// How long the limits last, from the first request after a reset.
    pub window: Duration,
    /// Whether replies carry the `X-RateLimit` headers, which a proxy may strip.
    pub reports_limits: bool,
    /// The real API silently ignores some filters.
    pub ignore_filters: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            token: "5ec2e7-simulated-linode-token".into(),
            scopes: "*".into(),
            restricted: false,
            latency: Duration::ZERO,
            paged_limit: 200,
            single_limit: 1600,
            window: Duration::from_secs(60),
            reports_limits: true,
            ignore_filters: false,
        }
    }
}

type Hook = Box<dyn FnMut(&Request, &mut Account) -> Option<Fault> + Send>;
type Wrapper = Box<dyn FnMut(&Request, &mut Account, &mut dyn FnMut(&mut Account) -> bool) + Send>;

pub(super) struct State {
    pub settings: Settings,
    pub account: Account,
    pub hook: Option<Hook>,
    pub around_writes: Option<Wrapper>,
    pub log: Vec<Request>,
    pub throttled: usize,
    window_end: Timestamp,
    /// By [`Budget`].
    spent: [u32; 2],
}

impl State {
    pub fn new(calendar: Calendar) -> Self {
        Self {
            settings: Settings::default(),
            account: Account::new(calendar),
            hook: None,
            around_writes: None,
            log: vec![],
            throttled: 0,
            window_end: Timestamp::UNIX_EPOCH,
            spent: [0; 2],
        }
    }

    pub fn answer(&mut self, request: Request) -> (Reply, Duration) {
        let mut delay = self.settings.latency;
        let reply = match self.hook.as_mut().and_then(|hook| hook(&request, &mut self.account)) {
            None => self.serve(&request),
            Some(Fault::Reply(reply)) => reply,
            Some(Fault::ReplyLost) => {
                self.serve(&request);
                Reply::html(504)
            }
            Some(Fault::Header(name, value)) => self.serve(&request).header(name, value),
            Some(Fault::Delay(extra)) => {
                delay += extra;
                self.serve(&request)
            }
            Some(Fault::CutOff) => {
                let mut reply = self.serve(&request);
                reply.body.truncate(reply.body.floor_char_boundary(reply.body.len() / 2));
                reply
            }
        };
        // The time spent making the reply is part of the latency, not an addition to it.
        let delay = delay.saturating_sub(request.at.elapsed());
        self.log.push(Request { status: reply.status, reply_bytes: reply.body.len(), ..request });
        (reply, delay)
    }

    fn serve(&mut self, request: &Request) -> Reply {
        if request.version.is_empty() {
            return Reply::error(404, "Not found");
        }
        if request.token.as_ref() != Some(&self.settings.token) {
            return Reply::error(401, "Invalid Token").header("X-OAuth-Scopes", "unknown");
        }
        let route = Route::find(&request.method, &request.path);
        let scope = route.and_then(Route::needed_scope);
        let limit = match request.budget {
            Budget::Paged => self.settings.paged_limit,
            Budget::Single => self.settings.single_limit,
        };
        let spent = self.spend(request.budget, 1);
        let reply = if spent > limit {
            self.throttled += 1;
            Reply::error(429, "Too many requests")
        } else if scope.as_ref().is_some_and(|scope| !self.has_scope(scope)) {
            Reply::error(401, "Your OAuth token is not authorized to use this endpoint.")
        } else if let Some(route) = route {
            self.route(route, request)
        } else if request.is_write() {
            Reply::error(405, "Method not allowed")
        } else {
            Reply::error(404, "Not found")
        };
        let mut reply = reply
            .header("X-OAuth-Scopes", &self.settings.scopes)
            .header("X-Accepted-OAuth-Scopes", scope.as_deref().unwrap_or("*"))
            .header("X-RateLimit-Limit", limit)
            .header("X-RateLimit-Remaining", limit.saturating_sub(spent))
            .header("X-RateLimit-Reset", self.window_end.as_second() + 1)
            // The real API sends this with every status, so it is no sign of throttling.
            .header("Retry-After", self.window_end.duration_since(self.account.calendar.now()).as_secs() + 1);
        if !self.settings.reports_limits {
            let is_throttled = reply.status == 429;
            reply
                .headers
                .retain(|(name, _)| !name.starts_with("X-RateLimit") && (is_throttled || *name != "Retry-After"));
        }
        reply
    }

    fn route(&mut self, route: &Route, request: &Request) -> Reply {
        let Some(wrapper) = self.around_writes.as_mut().filter(|_| request.is_write()) else {
            return route.reply(request, &mut self.account, &self.settings);
        };
        let mut reply = None;
        wrapper(request, &mut self.account, &mut |account| {
            reply.insert(route.reply(request, account, &self.settings)).status == 200
        });
        reply.expect("the wrapper makes the write")
    }

    fn has_scope(&self, needed: &str) -> bool {
        let wider = needed.replace(":read_only", ":read_write");
        self.settings.scopes.split(' ').any(|held| held == "*" || held == needed || held == wider)
    }

    /// Returns how much of the budget the current window has used.
    pub fn spend(&mut self, budget: Budget, requests: u32) -> u32 {
        let now = self.account.calendar.now();
        if now >= self.window_end {
            self.window_end = now + self.settings.window;
            self.spent = [0; 2];
        }
        self.spent[budget as usize] += requests;
        self.spent[budget as usize]
    }
}
