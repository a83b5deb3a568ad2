//! What the client tells about its own work, to whoever keeps count.

use super::{Bucket, Error};

pub trait Observer {
    /// `remaining` is what the reply left of that budget.
    fn request_ended(&self, route: &'static str, outcome: RequestOutcome, bucket: Bucket, remaining: u32);
    fn token_is(&self, state: TokenState);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum RequestOutcome {
    Ok,
    NotFound,
    Throttled,
    Denied,
    Error,
}

impl RequestOutcome {
    pub(super) fn of(error: Option<&Error>) -> Self {
        match error {
            None => Self::Ok,
            Some(Error::NotFound) => Self::NotFound,
            Some(Error::Throttled) => Self::Throttled,
            Some(Error::BadToken | Error::MissingScope(_) | Error::Forbidden(_)) => Self::Denied,
            Some(_) => Self::Error,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum TokenState {
    Unknown,
    Valid,
    Rejected,
    /// It cannot read instances.
    MissingScope,
}
