//! Requests that change the account. Linode has no idempotency key, so each one says whether it may be repeated.

use std::cell::Cell;

use backon::Retryable;
use http::Method;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{
    Bucket, Client, Error, Scope, Turn,
    client::{RETRIES, Request},
    endpoint::Endpoint,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Repeat {
    /// Sending it twice leaves the account as sending it once does.
    Safe,
    /// It is sent again only when Linode is known to have turned it away.
    IfRefused,
    /// Not even then: the body was built from a read, and is out of date after any wait.
    Never,
}

pub struct Write {
    pub method: Method,
    pub endpoint: Endpoint,
    /// `Value::Null` sends none.
    pub body: Value,
    pub repeat: Repeat,
}

#[derive(Debug, PartialEq, Eq)]
#[must_use]
pub enum Written<T> {
    Done(T),
    /// Nothing has changed.
    Refused(Error),
    /// It may have happened, so read before writing again. The error is that of the last attempt.
    Unknown(Error),
}

impl<T> Written<T> {
    pub fn map<U>(self, convert: impl FnOnce(T) -> U) -> Written<U> {
        match self {
            Self::Done(reply) => Written::Done(convert(reply)),
            Self::Refused(error) => Written::Refused(error),
            Self::Unknown(error) => Written::Unknown(error),
        }
    }
}

impl Client {
    pub async fn write<T: DeserializeOwned>(&self, turn: &Turn, write: Write) -> Written<T> {
        let Write { method, endpoint, body, repeat } = write;
        let endpoint = Endpoint { bucket: Bucket::Single, scope: endpoint.scope.map(Scope::for_writing), ..endpoint };
        let request = Request { method, body: Some(&body).filter(|body| !body.is_null()), ..Request::get(&endpoint) };
        let token = self.token_generation();
        let in_doubt = Cell::new(false);
        let attempt = || async {
            let result = self.attempt(turn, &request, &|reply| serde_json::from_slice(reply)).await;
            result.inspect_err(|error| in_doubt.set(in_doubt.get() || !error.is_refusal()))
        };
        let may_retry = |error: &Error| {
            let may_repeat = match repeat {
                Repeat::Safe => true,
                Repeat::IfRefused => !in_doubt.get(),
                Repeat::Never => false,
            };
            may_repeat && (error.is_transient() || self.token_generation() != token)
        };
        match attempt.retry(RETRIES).when(may_retry).await {
            Ok(reply) => Written::Done(reply),
            Err(error) if in_doubt.get() => Written::Unknown(error),
            Err(error) => Written::Refused(error),
        }
    }
}
