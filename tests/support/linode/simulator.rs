//! The handle through which a test changes the simulated account, injects faults and reads the request log.

use std::{
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use super::{Account, Budget, Calendar, Fault, Instance, Reply, Request, Settings, server::State};

/// Linode's API without a socket. It follows tokio's clock, so it also runs under a paused one.
#[derive(Clone)]
pub struct Simulator {
    state: Arc<Mutex<State>>,
}

impl Simulator {
    /// An account with no instances, and VPCs 7 (`cluster`) and 9 (`storage`).
    pub fn new(calendar: Calendar) -> Self {
        Self { state: Arc::new(Mutex::new(State::new(calendar))) }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no holder panics")
    }

    /// The reply as of now, and how long the caller must hold it back.
    pub fn answer(&self, request: &http::Request<impl AsRef<[u8]>>) -> (Reply, Duration) {
        self.state().answer(Request::new(request))
    }

    pub fn token(&self) -> String {
        self.state().settings.token.clone()
    }

    /// Changes the token, scopes, latency or rate limits.
    pub fn configure(&self, change: impl FnOnce(&mut Settings)) {
        change(&mut self.state().settings);
    }

    /// Reads or changes the account in one step.
    pub fn account<T>(&self, action: impl FnOnce(&mut Account) -> T) -> T {
        action(&mut self.state().account)
    }

    /// Adds an instance, or replaces the one with its id.
    pub fn add(&self, instance: Instance) {
        self.account(|account| account.add(instance));
    }

    pub fn update(&self, id: u64, change: impl FnOnce(&mut Instance)) {
        self.account(|account| account.update(id, change));
    }

    pub fn remove(&self, id: u64) {
        self.account(|account| account.remove(id));
    }

    /// Records a completed event, such as `linode_addip`, for an instance.
    pub fn event(&self, action: &str, instance: u64) {
        self.account(|account| account.record_event(action, instance, "notification"));
    }

    /// Records an event in progress, and returns its id.
    pub fn start_event(&self, action: &str, instance: u64) -> u64 {
        self.account(|account| account.record_event(action, instance, "started"))
    }

    /// Finishes an event in place: no new one appears.
    pub fn finish_event(&self, event: u64) {
        self.account(|account| account.finish_event(event));
    }

    /// Asks `hook` about every later request. It replaces any earlier hook.
    pub fn fail(&self, mut hook: impl FnMut(&Request) -> Option<Fault> + Send + 'static) {
        self.intercept(move |request, _| hook(request));
    }

    /// Answers with `fault` wherever the path ends in `suffix`; `""` is every path.
    pub fn fail_path(&self, suffix: &'static str, fault: Fault) {
        self.fail(move |request| request.path.ends_with(suffix).then(|| fault.clone()));
    }

    /// Like [`Linode::fail`], but the hook can change the account just before the reply is made.
    pub fn intercept(&self, hook: impl FnMut(&Request, &mut Account) -> Option<Fault> + Send + 'static) {
        self.state().hook = Some(Box::new(hook));
    }

    /// Hands `wrapper` each later write, as a function that it must call and that tells whether the write was accepted.
    pub fn around_writes(
        &self,
        wrapper: impl FnMut(&Request, &mut Account, &mut dyn FnMut(&mut Account) -> bool) + Send + 'static,
    ) {
        self.state().around_writes = Some(Box::new(wrapper));
    }

    /// Removes the hook.
    pub fn heal(&self) {
        self.state().hook = None;
    }

    /// Uses up requests of the current window, as another program of the same user would.
    pub fn spend(&self, budget: Budget, requests: u32) {
        self.state().spend(budget, requests);
    }

    /// Every request so far, in order of arrival.
    pub fn requests(&self) -> Vec<Request> {
        self.state().log.clone()
    }

    pub fn count(&self, matching: impl Fn(&Request) -> bool) -> usize {
        self.state().log.iter().filter(|request| matching(request)).count()
    }

    /// Every request so far that was not a GET, failed ones included.
    pub fn writes(&self) -> Vec<Request> {
        self.state().log.iter().filter(|request| request.is_write()).cloned().collect()
    }

    /// How many requests exceeded a rate limit. Injected faults do not count.
    pub fn throttled(&self) -> usize {
        self.state().throttled
    }
}
