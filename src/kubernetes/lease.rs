//! Leader election on a Lease, with client-go's guarantees.
//!
//! No other host's clock is trusted: a Lease expires on our monotonic clock, counted from when we last saw it change.
//! The leader counts its shorter renew deadline from before it sent the renewal, so it stops first.

use std::{fmt, time::Duration};

use k8s_openapi::{api::coordination::v1::Lease, apimachinery::pkg::apis::meta::v1::MicroTime, jiff::Timestamp};
use kube::{
    Api, Client,
    api::{ObjectMeta, PostParams},
};
use tokio::time::{Instant, sleep_until};

use super::{Error, call_within};

#[derive(Clone, Debug)]
pub struct LeaseSettings {
    pub name: String,
    pub namespace: String,
    pub duration: Duration,
    pub renew_deadline: Duration,
    pub retry_period: Duration,
}

impl fmt::Display for LeaseSettings {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

pub struct Elector {
    api: Api<Lease>,
    settings: LeaseSettings,
    identity: String,
    /// The Lease as last seen, and when it first looked like that.
    observed: Option<(Lease, Instant)>,
    last_error: String,
}

enum Attempt {
    Holding,
    /// Somebody else holds it, until then at the latest.
    Taken(Instant),
}

impl Elector {
    pub fn new(client: Client, settings: LeaseSettings, identity: String) -> Self {
        let api = Api::namespaced(client, &settings.namespace);
        Self { api, settings, identity, observed: None, last_error: String::new() }
    }

    pub fn lease_duration(&self) -> Duration {
        self.settings.duration
    }

    /// Waits until we lead, and returns the moment that our term counts from.
    pub async fn acquire(&mut self, on_contact: impl Fn()) -> Instant {
        let mut announced = String::new();
        loop {
            let started = Instant::now();
            // Twice per retry period, so that a released Lease is taken well within one.
            let mut next = started + self.settings.retry_period / 2;
            match self.attempt().await {
                Ok(Attempt::Holding) => return started,
                Ok(Attempt::Taken(expiry)) => {
                    on_contact();
                    next = next.min(expiry);
                    if announced != self.holder() {
                        announced = self.holder().into();
                        tracing::info!(lease = %self.settings, leader = announced, "standing by");
                    }
                }
                Err(error) => self.log(&error),
            }
            sleep_until(next).await;
        }
    }

    /// Renews until leadership is lost or in doubt. The caller must stop writing when this returns.
    pub async fn hold(&mut self, mut renewed: Instant) {
        let mut next = renewed + self.settings.retry_period;
        loop {
            let deadline = renewed + self.settings.renew_deadline;
            let renewal = async {
                sleep_until(next).await;
                (Instant::now(), self.renew().await)
            };
            let (started, result) = tokio::select! {
                biased;
                () = sleep_until(deadline) => return,
                outcome = renewal => outcome,
            };
            next = started + self.settings.retry_period;
            match result {
                Ok(Attempt::Holding) => renewed = started,
                Ok(Attempt::Taken(_)) => return,
                Err(error) => {
                    self.log(&error);
                    next = started + self.settings.retry_period / 2;
                }
            }
        }
    }

    /// Lets a standby take over at once. Call it only when no write is in flight.
    pub async fn release(&mut self) {
        // Read first: a renewal that was cut off may have gone through.
        let result = async {
            let Some(mut lease) = self.read().await?.filter(|_| self.holder() == self.identity) else { return Ok(()) };
            let spec = lease.spec.get_or_insert_default();
            spec.holder_identity = None;
            spec.lease_duration_seconds = Some(1);
            self.write(&lease).await.map(drop)
        };
        if let Err(error) = result.await {
            tracing::warn!(%error, "cannot release the Lease; a standby takes over when it expires");
        }
    }

    async fn renew(&mut self) -> Result<Attempt, Error> {
        match self.take(self.observed.as_ref().map(|(lease, _)| lease.clone())).await {
            Err(error) if error.is_outdated() => self.attempt().await,
            result => result,
        }
    }

    async fn attempt(&mut self) -> Result<Attempt, Error> {
        let lease = self.read().await?;
        // A Lease that was deleted under its holder runs out like any other.
        if let Some((last, seen)) = self.observed.as_ref().filter(|_| !["", &self.identity].contains(&self.holder())) {
            let seconds = last.spec.as_ref().and_then(|spec| spec.lease_duration_seconds?.try_into().ok());
            let expiry = *seen + seconds.map_or(self.settings.duration, Duration::from_secs);
            if Instant::now() < expiry {
                return Ok(Attempt::Taken(expiry));
            }
        }
        self.take(lease).await
    }

    async fn take(&mut self, lease: Option<Lease>) -> Result<Attempt, Error> {
        let metadata = ObjectMeta { name: Some(self.settings.name.clone()), ..ObjectMeta::default() };
        let mut lease = lease.unwrap_or(Lease { metadata, spec: None });
        let spec = lease.spec.get_or_insert_default();
        let now = Some(MicroTime(Timestamp::now()));
        if spec.holder_identity.as_ref() != Some(&self.identity) {
            spec.holder_identity = Some(self.identity.clone());
            spec.acquire_time.clone_from(&now);
            spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
        }
        spec.renew_time = now;
        let seconds = self.settings.duration.as_millis().div_ceil(1000);
        spec.lease_duration_seconds = Some(seconds.try_into().unwrap_or(i32::MAX));
        self.observed = Some((self.write(&lease).await?, Instant::now()));
        self.last_error.clear();
        Ok(Attempt::Holding)
    }

    async fn read(&mut self) -> Result<Option<Lease>, Error> {
        let lease = call_within(self.call_deadline(), self.api.get_opt(&self.settings.name)).await?;
        if let Some(lease) =
            lease.as_ref().filter(|lease| self.observed.as_ref().is_none_or(|(last, _)| last != *lease))
        {
            self.observed = Some((lease.clone(), Instant::now()));
        }
        Ok(lease)
    }

    async fn write(&self, lease: &Lease) -> Result<Lease, Error> {
        let (params, deadline) = (PostParams::default(), self.call_deadline());
        match lease.metadata.resource_version {
            Some(_) => call_within(deadline, self.api.replace(&self.settings.name, &params, lease)).await,
            None => call_within(deadline, self.api.create(&params, lease)).await,
        }
    }

    /// Short enough that one call which hangs leaves time for another.
    fn call_deadline(&self) -> Duration {
        self.settings.renew_deadline.saturating_sub(self.settings.retry_period) / 2
    }

    fn holder(&self) -> &str {
        self.observed
            .as_ref()
            .and_then(|(lease, _)| lease.spec.as_ref()?.holder_identity.as_deref())
            .unwrap_or_default()
    }

    fn log(&mut self, error: &Error) {
        if error.code() != Some(409) && self.last_error != error.to_string() {
            tracing::warn!(%error, lease = %self.settings, "cannot take or renew the Lease; retrying");
            self.last_error = error.to_string();
        }
    }
}
