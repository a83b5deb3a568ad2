//! The health check of a port.

use crate::load_balancers::{
    model::{Check, PortKey, PortSettings},
    rules::{
        annotations::{Given, Lookup, Reader, boolean, number, word},
        problem::quote,
    },
};

/// Where kube-proxy tells, on the `healthCheckNodePort`, whether its Node has an endpoint.
pub const LOCAL_PATH: &str = "/healthz";

/// The settings as they are given, for the whole Service or for one port.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Checks {
    kind: Given<Check>,
    interval: Given<u16>,
    timeout: Given<u16>,
    attempts: Given<u16>,
    passive: Given<bool>,
    path: Given<String>,
    body: Given<String>,
    udp_port: Given<u16>,
}

impl Checks {
    pub fn read(from: &mut impl Lookup) -> Self {
        Self {
            kind: from.read("check-type", word(&Check::ALL)),
            interval: from.read("check-interval", number(2..=3600)),
            timeout: from.read("check-timeout", number(1..=30)),
            attempts: from.read("check-attempts", number(1..=30)),
            passive: from.read("check-passive", boolean),
            path: from.read("check-path", |text| Ok(text.into())),
            body: from.read("check-body", |text| Ok(text.into())),
            udp_port: from.read("udp-check-port", number(1..=u16::MAX)),
        }
    }

    pub fn over(self, wide: Self) -> Self {
        Self {
            kind: self.kind.or_given(wide.kind),
            interval: self.interval.or_given(wide.interval),
            timeout: self.timeout.or_given(wide.timeout),
            attempts: self.attempts.or_given(wide.attempts),
            passive: self.passive.or_given(wide.passive),
            path: self.path.or_given(wide.path),
            body: self.body.or_given(wide.body),
            udp_port: self.udp_port.or_given(wide.udp_port),
        }
    }

    /// Makes unreadable the values that are wrong only together with the port's others.
    pub fn validate(mut self, reader: &mut Reader<'_>) -> Self {
        if let Given::Value(path) = &self.path
            && !path.chars().all(|c| c.is_ascii_alphanumeric() || "/-%?&=.".contains(c))
        {
            if self.kind.or(Check::None).is_none_or(Check::has_path) {
                let fix = "Linode allows only letters, digits and /-%?&=. (write _ as %5F)";
                reader.note_invalid("check-path", format!("check-path is {}: {fix}", quote(path)));
            }
            self.path = Given::Unreadable;
        }
        if self.kind == Given::Value(Check::HttpBody) && self.body == Given::Absent {
            reader
                .note_invalid("check-type", "check-type is \"http_body\": that needs check-body, the text to look for");
            self.kind = Given::Unreadable;
        }
        let defaults = PortSettings::standard(false);
        if let Some(timeout) = self.timeout.or(defaults.check_timeout)
            && let Some(interval) = self.interval.or(defaults.check_interval)
            && timeout >= interval
        {
            let message = format!("check-timeout is \"{timeout}\" and must be below check-interval, \"{interval}\"");
            reader.note_invalid("check-timeout", message);
            self.timeout = Given::Unreadable;
            self.interval = Given::Unreadable;
        }
        self
    }

    /// The check's fields of a port. An unreadable one is as in `current`, or else has its default.
    ///
    /// `local_port` is the Service's `healthCheckNodePort`.
    pub fn settings(&self, port: PortKey, local_port: Option<u16>, current: Option<&PortSettings>) -> PortSettings {
        let default = PortSettings::standard(port.udp);
        let kept = current.unwrap_or(&default);
        // A check that is kept needs its body.
        let body = if self.kind == Given::Unreadable { kept.check_body.clone() } else { String::new() };
        let mut settings = PortSettings {
            check: self.kind.or(default.check).unwrap_or(kept.check),
            check_interval: self.interval.or(default.check_interval).unwrap_or(kept.check_interval),
            check_timeout: self.timeout.or(default.check_timeout).unwrap_or(kept.check_timeout),
            check_attempts: self.attempts.or(default.check_attempts).unwrap_or(kept.check_attempts),
            check_passive: !port.udp && self.passive.or(default.check_passive).unwrap_or(kept.check_passive),
            check_path: self.path.clone().or(default.check_path.clone()).unwrap_or_else(|| kept.check_path.clone()),
            check_body: self.body.clone().or(body).unwrap_or_else(|| kept.check_body.clone()),
            ..default.clone()
        };
        if port.udp {
            settings.udp_check_port = self.udp_port.or(default.udp_check_port).unwrap_or(kept.udp_check_port);
        }
        // One of the two was unreadable, and the other does not go with its stand-in.
        if settings.check_timeout >= settings.check_interval {
            settings.check_timeout = kept.check_timeout;
            settings.check_interval = kept.check_interval;
        }

        // To start checking a port that is open would take it down if a firewall keeps the checks out.
        let is_open_unchecked = current.is_some_and(|current| current.check == Check::None);
        let is_unset = self.kind == Given::Absent && self.udp_port == Given::Absent;
        if let Some(local_port) = local_port
            && port.udp
            && is_unset
            && !is_open_unchecked
        {
            settings.check = Check::Http;
            settings.check_path = LOCAL_PATH.into();
            settings.udp_check_port = local_port;
        }
        settings
    }
}
